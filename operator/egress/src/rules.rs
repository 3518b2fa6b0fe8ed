//! One sandbox's host rules: where they let a connection go, and which headers it gets.

use std::cmp::Reverse;
use std::net::{IpAddr, Ipv4Addr};

use ipnet::IpNet;
use sandyard_crds::{Header, Network};
use sandyard_protocol::egress::{AllowedHost, NAT64_PREFIX};

/// The Internet has no address from here up, and some clusters give them to pods.
const RESERVED: Ipv4Addr = Ipv4Addr::new(240, 0, 0, 0);

/// The narrowest patterns come first.
#[derive(Debug, Default, PartialEq)]
pub struct Rules(Vec<Rule>);

#[derive(Debug, PartialEq)]
struct Rule {
    host: AllowedHost,
    range: Option<IpNet>,
    headers: Vec<Header>,
}

/// What a program asked for. The name is normalised.
#[derive(Clone, Debug)]
pub struct Target {
    pub host: String,
    pub port: u16,
}

impl std::fmt::Display for Target {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{}:{}", self.host, self.port)
    }
}

/// Where a name leads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Destination {
    Public(IpAddr),
    Private(IpAddr),
    /// The gateway itself, or no single machine. No rule opens it.
    Forbidden(IpAddr),
    /// Wherever the upstream proxy finds the name.
    Proxy,
}

impl Destination {
    pub fn of(address: IpAddr, private_ranges: &[IpNet]) -> Self {
        let address = address.to_canonical();
        let meant = match address {
            IpAddr::V6(v6) if v6.to_bits() >> 32 == NAT64_PREFIX.to_bits() >> 32 => {
                Ipv4Addr::from_bits(v6.to_bits() as u32).into()
            }
            _ => address,
        };
        let (is_special, is_private) = match meant {
            IpAddr::V4(v4) => {
                (v4.octets()[0] == 0 || v4.is_broadcast(), v4.is_private() || v4.is_link_local() || v4 >= RESERVED)
            }
            IpAddr::V6(v6) => (v6.is_unspecified(), v6.is_unique_local() || v6.is_unicast_link_local()),
        };
        if is_special || meant.is_loopback() || meant.is_multicast() {
            Self::Forbidden(address)
        } else if is_private || private_ranges.iter().any(|range| range.contains(&meant) || range.contains(&address)) {
            Self::Private(address)
        } else {
            Self::Public(address)
        }
    }

    pub fn address(self) -> Option<IpAddr> {
        match self {
            Self::Public(address) | Self::Private(address) | Self::Forbidden(address) => Some(address),
            Self::Proxy => None,
        }
    }
}

impl Rule {
    fn admits(&self, destination: Destination) -> bool {
        match (self.range, destination) {
            (Some(range), Destination::Public(address) | Destination::Private(address)) => range.contains(&address),
            (None, Destination::Public(_) | Destination::Proxy) => true,
            _ => false,
        }
    }
}

impl Rules {
    /// A rule that cannot be read allows nothing.
    pub fn new(network: &Network) -> Self {
        let rules = network.allow.iter().filter_map(|rule| {
            let range =
                rule.cidr.as_ref().map(|it| it.parse::<IpNet>().or_else(|_| it.parse::<IpAddr>().map(IpNet::from)));
            Some(Rule {
                host: AllowedHost::new(rule.host.as_ref()?, &rule.ports)?,
                range: range.transpose().ok()?,
                headers: rule.headers.clone(),
            })
        });
        let mut rules: Vec<_> = rules.collect();
        rules.sort_by_key(|rule| Reverse(rule.host.pattern.specificity()));
        Self(rules)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn covers(&self, target: &Target) -> bool {
        self.matching(target).next().is_some()
    }

    pub fn admits(&self, target: &Target, destination: Destination) -> bool {
        self.matching(target).any(|rule| rule.admits(destination))
    }

    /// Whether a rule admits the destination by its `cidr`.
    pub fn has_range_for(&self, target: &Target, destination: Destination) -> bool {
        self.matching(target).any(|rule| rule.range.is_some() && rule.admits(destination))
    }

    /// A rule's headers go only where that same rule admits, so another rule cannot lead them elsewhere. Of two with one
    /// name, that of the narrower pattern wins.
    pub fn headers(&self, target: &Target, destination: Destination, over_tls: bool) -> Vec<&Header> {
        let rules = self.matching(target).filter(|rule| rule.admits(destination) && (over_tls || rule.range.is_some()));
        let mut chosen = Vec::<&Header>::new();
        for header in rules.flat_map(|rule| &rule.headers) {
            if !chosen.iter().any(|earlier| earlier.name.eq_ignore_ascii_case(&header.name)) {
                chosen.push(header);
            }
        }
        chosen
    }

    fn matching<'a>(&'a self, target: &Target) -> impl Iterator<Item = &'a Rule> {
        self.0.iter().filter(move |rule| rule.host.allows(&target.host, target.port))
    }
}
