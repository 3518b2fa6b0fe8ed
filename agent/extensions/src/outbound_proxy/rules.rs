//! Which way a request goes: to a mapped server, through the upstream proxy, or straight out.

use std::fmt;
use std::net::IpAddr;

use ipnet::IpNet;
use percent_encoding::percent_decode_str;

#[derive(Debug, thiserror::Error)]
#[error("{what} must look like {form}")]
pub struct Malformed {
    what: &'static str,
    form: &'static str,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Address {
    /// In lower case. An IPv6 address has its brackets.
    pub host: String,
    pub port: u16,
}

impl Address {
    fn ip(&self) -> Option<IpAddr> {
        self.host.trim_matches(['[', ']']).parse().ok()
    }

    pub fn is_loopback(&self) -> bool {
        self.host == "localhost" || self.host.ends_with(".localhost") || self.ip().is_some_and(|ip| ip.is_loopback())
    }
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}:{}", self.host, self.port)
    }
}

/// `[scheme://]host[:port][/path]`, where the host may hold `*`.
struct Parts<'a> {
    scheme: Option<&'a str>,
    host: String,
    port: Option<u16>,
    path: &'a str,
}

impl<'a> Parts<'a> {
    fn of(text: &'a str) -> Option<Self> {
        let (scheme, rest) = text.split_once("://").map_or((None, text), |(scheme, rest)| (Some(scheme), rest));
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let (host, port) = match authority.rsplit_once(':').filter(|_| !authority.ends_with(']')) {
            Some((host, port)) => (host, Some(port.parse().ok().filter(|port| *port > 0)?)),
            None => (authority, None),
        };
        let host = url::Host::parse(host).ok()?.to_string();
        let is_path = path.bytes().all(|byte| byte.is_ascii_graphic() && !b"?#".contains(&byte));
        is_path.then_some(Self { scheme, host, port, path })
    }
}

fn matches_wildcard(pattern: &str, host: &str) -> bool {
    let Some((first, rest)) = pattern.split_once('*') else { return pattern == host };
    let (middle, last) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = host.strip_prefix(first).and_then(|host| host.strip_suffix(last));
    between
        .and_then(|between| middle.split('*').try_fold(between, |rest, part| Some(rest.split_once(part)?.1)))
        .is_some()
}

/// Sends what is asked of one site to another server.
#[derive(Clone, Debug)]
pub struct Mapping {
    pub source: String,
    pub target: String,
    pub source_host: String,
    pub source_path: String,
    source_port: Option<u16>,
    pub address: Address,
    target_path: String,
}

impl Mapping {
    pub fn new(source: &str, target: &str) -> Result<Self, Malformed> {
        let (source, target) = (source.trim(), target.trim());
        let from = Parts::of(source).filter(|from| matches!(from.scheme, None | Some("http" | "https")));
        let from = from.ok_or(Malformed { what: "source", form: "[http://|https://]host[:port][/path]" })?;
        if from.scheme == Some("https") && !from.path.trim_end_matches('*').trim_matches('/').is_empty() {
            return Err(Malformed { what: "an https source, whose paths are encrypted,", form: "https://host[:port]" });
        }
        let is_port_alone =
            target.split('/').next().is_some_and(|port| port.trim_start_matches(':').parse::<u32>().is_ok());
        let whole = if is_port_alone { format!("127.0.0.1:{}", target.trim_start_matches(':')) } else { target.into() };
        let Some(Parts { scheme: None | Some("http"), host, port: Some(port), path }) = Parts::of(&whole) else {
            return Err(Malformed { what: "target", form: "[host:]port[/path]" });
        };
        Ok(Self {
            source: source.to_owned(),
            target: target.to_owned(),
            source_port: from.port.or(from.scheme.map(|scheme| if scheme == "https" { 443 } else { 80 })),
            source_host: from.host,
            source_path: format!("/{}", from.path.trim_end_matches('*').trim_matches('/')),
            address: Address { host, port },
            target_path: path.to_owned(),
        })
    }

    /// What follows the source's path in `path`, if this mapping takes the request.
    fn remainder<'a>(&self, address: &Address, path: &'a str) -> Option<&'a str> {
        let rest = path.strip_prefix(self.source_path.trim_end_matches('/'))?;
        let is_match = (rest.is_empty() || rest.starts_with('/'))
            && self.source_port.is_none_or(|port| port == address.port)
            && matches_wildcard(&self.source_host, &address.host);
        is_match.then_some(rest)
    }

    /// A path in the target takes the place of the source's. Without one the path stays whole.
    fn rewrite(&self, path: &str, remainder: &str) -> String {
        match (self.target_path.as_str(), remainder) {
            ("", _) => path.to_owned(),
            (target, "") => target.to_owned(),
            (target, _) => format!("{}{remainder}", target.trim_end_matches('/')),
        }
    }
}

/// A host, `*.host` or `.host` with all below it, an address, or a network.
#[derive(Clone, Debug)]
pub struct HostPattern {
    pub text: String,
    hosts: Hosts,
}

#[derive(Clone, Debug)]
enum Hosts {
    Network(IpNet),
    Named { pattern: String, port: Option<u16> },
}

impl HostPattern {
    pub fn new(text: &str) -> Result<Self, Malformed> {
        let text = text.trim();
        let network = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)).ok().map(Hosts::Network);
        let named = Parts::of(text).filter(|parts| parts.scheme.is_none() && parts.path.is_empty());
        let hosts = network.or(named.map(|parts| Hosts::Named { pattern: parts.host, port: parts.port }));
        let hosts = hosts.ok_or(Malformed { what: "pattern", form: "example.com, *.example.com or 10.0.0.0/8" })?;
        Ok(Self { text: text.to_owned(), hosts })
    }

    fn matches(&self, address: &Address) -> bool {
        match &self.hosts {
            Hosts::Network(network) => address.ip().is_some_and(|ip| network.contains(&ip)),
            Hosts::Named { port: Some(port), .. } if *port != address.port => false,
            Hosts::Named { pattern, .. } => match pattern.strip_prefix('.') {
                Some(domain) => address.host == domain || address.host.ends_with(pattern),
                None => matches_wildcard(pattern, &address.host),
            },
        }
    }
}

/// Another proxy. It has no `Debug`, so that its password reaches no log.
#[derive(Clone)]
pub struct Upstream {
    pub address: Address,
    pub is_socks: bool,
    /// A user name and a password.
    pub credentials: Option<(String, String)>,
}

impl Upstream {
    pub fn new(server: &str) -> Result<Self, Malformed> {
        let (scheme, rest) = server.trim().split_once("://").unwrap_or(("http", server.trim()));
        let (credentials, place) = rest.rsplit_once('@').map_or((None, rest), |(who, place)| (Some(who), place));
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let credentials = credentials.map(|who| who.split_once(':').unwrap_or((who, "")));
        match (scheme, Parts::of(place)) {
            ("http" | "socks5" | "socks5h", Some(Parts { host, port, path: "" | "/", .. })) => Ok(Self {
                address: Address { host, port: port.unwrap_or(if scheme == "http" { 80 } else { 1080 }) },
                is_socks: scheme != "http",
                credentials: credentials.map(|(user, password)| (decode(user), decode(password))),
            }),
            _ => Err(Malformed { what: "server", form: "[http://|socks5://][user:password@]host[:port]" }),
        }
    }
}

#[derive(Default)]
pub struct Rules {
    pub mappings: Vec<Mapping>,
    pub upstream: Option<Upstream>,
    /// Why the upstream proxy of the settings cannot be used. Its traffic must not go out directly instead.
    pub upstream_error: Option<String>,
    pub excludes: Vec<HostPattern>,
    /// If there are any, only these go through the upstream proxy.
    pub includes: Vec<HostPattern>,
}

pub enum Route {
    Mapped { mapping: Mapping, path: String },
    Upstream(Upstream),
    Refused(String),
    Direct,
}

impl Rules {
    /// Of several mappings, the one with the most exact host wins, then that with the longest path.
    pub fn route(&self, address: &Address, path: &str) -> Route {
        let candidates = self.mappings.iter().filter_map(|mapping| Some((mapping, mapping.remainder(address, path)?)));
        let best = candidates.max_by_key(|(Mapping { source_host, source_path, source_port, .. }, _)| {
            (!source_host.contains('*'), source_host.len(), source_path.len(), source_port.is_some())
        });
        if let Some((mapping, remainder)) = best {
            return Route::Mapped { mapping: mapping.clone(), path: mapping.rewrite(path, remainder) };
        }
        let is_among = |patterns: &[HostPattern]| patterns.iter().any(|pattern| pattern.matches(address));
        let is_included = self.includes.is_empty() || is_among(&self.includes);
        match (&self.upstream, &self.upstream_error) {
            _ if !is_included || is_among(&self.excludes) || address.is_loopback() => Route::Direct,
            (Some(upstream), _) => Route::Upstream(upstream.clone()),
            (None, Some(fault)) => Route::Refused(fault.clone()),
            (None, None) => Route::Direct,
        }
    }
}
