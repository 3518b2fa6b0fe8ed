//! A caller's network rules, and whether they open more than its template and `fleet.allow` do.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;
use sandyard_crds::{Blueprint, Egress, EgressRule, Header, HeaderSource, KeyRef, Network};
use sandyard_protocol::egress::AllowedHost;
use sandyard_protocol::egress::name::HostPattern;
use schemars::JsonSchema;
use serde::Deserialize;

use super::shortened;
use crate::fleet::settings::Settings;
use crate::refusal::{Cause, Refusal};

/// Of rules, of ranges to deny and of a rule's ports, as in a Sandbox.
const MAX_ITEMS: usize = 128;

/// It replaces the template's rules.
#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "Network")]
pub struct NetworkRequest {
    /// `Internet` opens public addresses, and `None` only what `allow` names. The default is the template's.
    pub egress: Option<Egress>,
    pub allow: Vec<Rule>,
    /// Ranges or addresses that `Internet` leaves closed.
    pub deny: Vec<String>,
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Rule {
    /// A name such as `api.example.com`, or `*.example.com` for every name below that one.
    pub host: Option<String>,
    /// A range or an address. With `host`, it says where that name may resolve.
    pub cidr: Option<String>,
    /// With `podLabels`, it keeps a rule that the template has for pods.
    pub namespace: Option<String>,
    pub pod_labels: BTreeMap<String, String>,
    /// The default is 80 and 443 for a host, and otherwise all.
    pub ports: Vec<u16>,
    /// Added to each request to `host`, outside the sandbox.
    pub headers: Vec<HeaderRequest>,
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Header")]
pub struct HeaderRequest {
    pub name: String,
    /// Text to put before the value, such as `"Bearer "`.
    pub prefix: Option<String>,
    /// Sends the value as this user's password in HTTP Basic authentication, as git needs.
    pub username: Option<String>,
    /// It is stored in a Secret, never enters the sandbox, and cannot be read back.
    pub value: String,
    /// A Secret's entry in place of `value`. No caller can name one.
    #[serde(skip)]
    pub stored: Option<KeyRef>,
}

impl Settings {
    /// The network for the Sandbox's spec. `store` is given each header's value, and says where it will be kept.
    pub fn network(
        &self,
        wanted: &NetworkRequest,
        template: &Blueprint,
        mut store: impl FnMut(&str) -> KeyRef,
    ) -> Result<Network, Refusal> {
        let given = template.network.as_ref().unwrap_or(&self.default_network);
        let egress = wanted.egress.or(given.egress).unwrap_or_default();
        if egress == Egress::Internet && given.egress == Some(Egress::None) && !self.allow.internet {
            return Err(forbidden("network.egress: Internet", "internet"));
        }
        let mut lengths =
            wanted.allow.iter().map(|rule| rule.ports.len()).chain([wanted.allow.len(), wanted.deny.len()]);
        if lengths.any(|length| length > MAX_ITEMS) {
            return Err(Refusal::bad_request(format!(
                "network has a list that is over the limit of {MAX_ITEMS} items"
            )));
        }
        let mut network = Network { egress: Some(egress), allow: Vec::new(), deny: given.deny.clone() };
        for text in wanted.deny.iter().filter(|text| !given.deny.contains(text)) {
            network.deny.push(checked_range("network.deny", text)?.to_string());
        }
        for (index, rule) in wanted.allow.iter().enumerate() {
            let field = format!("network.allow[{index}]");
            let mut checked = self.permit(&field, rule.normalized(&field)?, given)?;
            for HeaderRequest { name, prefix, username, value, stored } in rule.headers.iter().cloned() {
                if stored.is_none() && (value.trim().is_empty() || value.chars().any(char::is_control)) {
                    let message =
                        format!("{field}: the value of header {:?} must be one line of text", shortened(&name));
                    return Err(Refusal::bad_request(message));
                }
                let value_from = Some(HeaderSource { secret_key_ref: stored.unwrap_or_else(|| store(&value)) });
                checked.headers.push(Header { name, prefix, username, value: None, value_from });
            }
            network.allow.push(checked);
        }
        Ok(network)
    }

    fn permit(&self, field: &str, rule: EgressRule, given: &Network) -> Result<EgressRule, Refusal> {
        if let Some(narrowed) = given.allow.iter().find_map(|outer| narrowing(outer, &rule)) {
            return Ok(narrowed);
        }
        // A rule wins over `deny`, so under a template that has one it could open what that closes.
        let is_open = self.allow.internet || (given.egress != Some(Egress::None) && given.deny.is_empty());
        if let Some(host) = &rule.host
            && !is_open
            && !self.allow.hosts.iter().any(|allowed| allowed.matches(host))
        {
            return Err(forbidden(&format!("{field}: host {host}"), "hosts"));
        }
        if let Some(wanted) = rule.cidr.as_deref().and_then(range) {
            let overlaps = |private: &IpNet| private.contains(&wanted) || wanted.contains(private);
            // The gateway connects to a host's range, and it can reach more than a pod can, such as its own loopback.
            let is_public = rule.host.is_none() && !self.private_ranges.iter().any(overlaps);
            if !((is_open && is_public) || self.allow.cidrs.iter().any(|allowed| allowed.contains(&wanted))) {
                return Err(forbidden(&format!("{field}: cidr {wanted}"), "cidrs"));
            }
        }
        if rule.namespace.is_some() || !rule.pod_labels.is_empty() {
            let message = format!("{field} is not allowed: it names pods that the template does not open");
            return Err(Refusal::new(Cause::Forbidden, message));
        }
        Ok(rule)
    }
}

impl Rule {
    /// Without its headers.
    fn normalized(&self, field: &str) -> Result<EgressRule, Refusal> {
        let names_pods = self.namespace.is_some() || !self.pod_labels.is_empty();
        if (self.host.is_some() || self.cidr.is_some()) == names_pods {
            return Err(Refusal::bad_request(format!("{field} needs host or cidr, or else namespace or podLabels")));
        }
        if self.host.is_none() && !self.headers.is_empty() {
            return Err(Refusal::bad_request(format!("{field}: headers need a host")));
        }
        if self.ports.contains(&0) {
            return Err(Refusal::bad_request(format!("{field}: a port is a number from 1 to 65535")));
        }
        let host = |text: &String| {
            HostPattern::parse(text).map(|pattern| pattern.to_string()).ok_or_else(|| {
                let text = shortened(text);
                let message = format!("{field}: host {text:?} is not a name such as api.example.com or *.example.com");
                Refusal::bad_request(message)
                    .hint("leave out the scheme and path; put a port in ports, an address in cidr")
            })
        };
        let cidr = self.cidr.as_ref().map(|text| checked_range(field, text)).transpose()?;
        Ok(EgressRule {
            host: self.host.as_ref().map(host).transpose()?,
            headers: Vec::new(),
            cidr: cidr.map(|range| range.to_string()),
            namespace: self.namespace.clone(),
            pod_labels: self.pod_labels.clone(),
            ports: self.ports.iter().copied().map(i32::from).collect(),
        })
    }
}

/// `rule`, if it opens nothing that `outer` does not. A host with no range of its own takes `outer`'s.
fn narrowing(outer: &EgressRule, rule: &EgressRule) -> Option<EgressRule> {
    let mut rule = rule.clone();
    let has_destination = match (&outer.host, rule.host.clone()) {
        (Some(outer_host), Some(host)) => {
            let (allowed, wanted) =
                (AllowedHost::new(outer_host, &outer.ports)?, AllowedHost::new(&host, &rule.ports)?);
            rule.cidr = rule.cidr.take().or_else(|| outer.cidr.clone());
            if allowed.pattern == wanted.pattern {
                // The admission policy cannot tell that two spellings of an international name are the same.
                rule.host.clone_from(&outer.host);
            }
            wanted.ports.iter().all(|port| allowed.allows(&host, *port))
        }
        (None, None) => {
            let has_ports = !rule.ports.is_empty() && rule.ports.iter().all(|port| outer.ports.contains(port));
            outer.namespace == rule.namespace
                && outer.pod_labels.iter().all(|(name, value)| rule.pod_labels.get(name) == Some(value))
                && (outer.ports.is_empty() || has_ports)
        }
        _ => false,
    };
    let has_range = match (&outer.cidr, &rule.cidr) {
        (Some(outer), Some(inner)) => range(outer)?.contains(&range(inner)?),
        (outer, inner) => outer == inner,
    };
    (has_destination && has_range).then_some(rule)
}

fn range(text: &str) -> Option<IpNet> {
    text.parse::<IpNet>().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)).ok().map(|range| range.trunc())
}

fn checked_range(field: &str, text: &str) -> Result<IpNet, Refusal> {
    range(text).ok_or_else(|| {
        Refusal::bad_request(format!(
            "{field}: {:?} is not an address, or a range such as 10.0.5.0/24",
            shortened(text)
        ))
    })
}

fn forbidden(what: &str, value: &str) -> Refusal {
    Refusal::new(Cause::Forbidden, format!("{what} is not allowed, as the template does not open it"))
        .hint(format!("an administrator can grant it with the chart value fleet.allow.{value}"))
}
