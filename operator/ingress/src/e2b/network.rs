//! E2B's rules for outgoing traffic, as a Sandbox's `network`. What cannot be enforced is refused.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;
use sandyard_crds::{Egress, KeyRef};
use sandyard_protocol::egress::name::HostPattern;
use serde::{Deserialize, Serialize};

use super::error::{Error, Result};
use super::secrets::PLACEHOLDER_START;
use crate::fleet::team::{HeaderRequest, NetworkRequest, Rule};

const ALL_TRAFFIC: &str = "0.0.0.0/0";
/// Shown in place of a header's value, which is kept only in a Secret.
const HIDDEN: &str = "(hidden)";

/// The body of `PUT /sandboxes/{id}/network`, and a part of a new sandbox's.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Rules {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allow_out: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deny_out: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rules: Option<BTreeMap<String, Vec<HostRule>>>,
    #[serde(rename = "allow_internet_access", skip_serializing_if = "Option::is_none")]
    pub allow_internet_access: Option<bool>,
    #[serde(skip_serializing)]
    pub egress_proxy: Option<serde_json::Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dns_servers: Option<Vec<String>>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct HostRule {
    transform: Transform,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
struct Transform {
    headers: BTreeMap<String, String>,
}

impl Rules {
    /// `None` leaves the template's network. `secret` says where a named secret is kept.
    pub fn to_request(&self, secret: impl Fn(&str) -> KeyRef) -> Result<Option<NetworkRequest>> {
        if self.egress_proxy.is_some() {
            return Err(Error::unsupported("network.egressProxy", "the chart can set one proxy for the gateway"));
        } else if self.dns_servers.as_ref().is_some_and(|servers| !servers.is_empty()) {
            return Err(Error::unsupported("network.dnsServers", "allowed names resolve with no DNS server open"));
        }
        let not_a_range = |text: &String| Error::invalid(format!("denyOut takes addresses and ranges, not {text:?}"));
        let denied = self.deny_out.iter().flatten().map(|text| range(text).ok_or_else(|| not_a_range(text)));
        let mut deny = denied.collect::<Result<Vec<_>>>()?;
        let (mut ranges, mut hosts) = (Vec::new(), Vec::new());
        for text in self.allow_out.iter().flatten() {
            match range(text) {
                Some(range) => ranges.push(range),
                None => hosts.push(pattern(text, "allowOut")?),
            }
        }
        let mut is_closed = self.allow_internet_access == Some(false) || deny.iter().any(|it| it == ALL_TRAFFIC);
        if !hosts.is_empty() && !is_closed {
            return Err(Error::invalid(format!(
                "with names in allowOut, denyOut must hold {ALL_TRAFFIC} (ALL_TRAFFIC)"
            )));
        }
        let opens_all = ranges.iter().any(|range| range == ALL_TRAFFIC);
        ranges.retain(|range| range != ALL_TRAFFIC);
        is_closed &= !opens_all;
        if is_closed || opens_all {
            deny.clear();
        }

        let mut injected = Vec::new();
        for (host, rules) in self.rules.iter().flatten() {
            let headers: BTreeMap<_, _> = rules.iter().flat_map(|rule| &rule.transform.headers).collect();
            let headers = headers.into_iter().map(|(name, value)| header(name, value, &secret));
            injected.push((pattern(host, "rules")?, headers.collect::<Result<Vec<_>>>()?));
        }
        if !injected.is_empty() && !deny.is_empty() {
            let instead = format!("deny {ALL_TRAFFIC}, and put the rules' hosts in allowOut");
            return Err(Error::unsupported("network.rules beside a denyOut of some ranges", &instead));
        }
        // A rule opens nothing by itself.
        let is_open = |host: &HostPattern| !is_closed || hosts.iter().any(|open| open.matches(host.as_str()));
        let named = injected.iter().map(|(host, _)| host).filter(|host| is_open(host)).chain(&hosts);
        let named: BTreeMap<&str, _> = named.map(|host| (host.as_str(), closest_headers(&injected, host))).collect();
        let named =
            named.into_iter().map(|(host, headers)| Rule { host: Some(host.into()), headers, ..Rule::default() });
        let allow: Vec<_> =
            ranges.into_iter().map(|cidr| Rule { cidr: Some(cidr), ..Rule::default() }).chain(named).collect();
        let is_narrowed = is_closed || !allow.is_empty() || !deny.is_empty();
        Ok(is_narrowed.then(|| NetworkRequest { egress: is_closed.then_some(Egress::None), allow, deny }))
    }

    /// What may be stored where all who can read the Sandbox see it.
    pub fn without_values(mut self) -> Self {
        let rules = self.rules.iter_mut().flat_map(BTreeMap::values_mut).flatten();
        let values = rules.flat_map(|rule| rule.transform.headers.values_mut());
        values.filter(|value| !value.contains(PLACEHOLDER_START)).for_each(|value| HIDDEN.clone_into(value));
        self
    }
}

fn range(text: &str) -> Option<String> {
    let range = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)).ok()?;
    Some(IpNet::trunc(&range).to_string())
}

fn pattern(text: &str, field: &str) -> Result<HostPattern> {
    let invalid = || Error::invalid(format!("{text:?} in {field} is not a name such as example.com or *.example.com"));
    HostPattern::parse(text).ok_or_else(invalid)
}

/// Those of the rule for the name itself, or else for the longest wildcard that covers it.
fn closest_headers(rules: &[(HostPattern, Vec<HeaderRequest>)], host: &HostPattern) -> Vec<HeaderRequest> {
    let covering = rules.iter().filter(|(pattern, _)| pattern.matches(host.as_str()));
    let closest = covering.max_by_key(|(pattern, _)| (pattern.as_str() == host.as_str(), pattern.as_str().len()));
    closest.map(|(_, headers)| headers.clone()).unwrap_or_default()
}

fn header(name: &str, value: &str, secret: impl Fn(&str) -> KeyRef) -> Result<HeaderRequest> {
    let plain = HeaderRequest { name: name.to_owned(), ..HeaderRequest::default() };
    if value.contains("${e2b.identity.") {
        return Err(Error::unsupported("iam tokens in network.rules", "use a secret"));
    }
    let Some((prefix, rest)) = value.split_once(PLACEHOLDER_START) else {
        return Ok(HeaderRequest { value: value.to_owned(), ..plain });
    };
    let Some((secret_name, "")) = rest.split_once('}') else {
        return Err(Error::unsupported(&format!("text after a secret in the header {name}"), "end it with the secret"));
    };
    let prefix = Some(prefix.to_owned()).filter(|prefix| !prefix.is_empty());
    Ok(HeaderRequest { prefix, stored: Some(secret(secret_name)), ..plain })
}
