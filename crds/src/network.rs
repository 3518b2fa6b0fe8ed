//! What a sandbox may reach.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::KeyRef;
use crate::env::OBJECT_NAME;

/// Labels of letters, digits, hyphens and underscores, in any script.
const HOST: &str = r"^(\*\.)?([-\w[:^ascii:]]{1,63}\.)*[-\w[:^ascii:]]{1,63}\.?$";
/// A name whose last label is a number is read as an IPv4 address. Two colons make an IPv6 one.
const ADDRESS: &str = r"^([^/]*\.)?([0-9]+|0[xX][0-9a-fA-F]*)\.?$|^[^/]*:[^/]*:[^/]*$";
const NOT_A_URL: &str = "must be a name such as api.example.com, with no scheme or path; put a range in cidr";
const NOT_AN_ADDRESS: &str = "must be a name such as api.example.com; for an address, write {cidr: 203.0.113.7}";
const NO_PORT: &str = "must have no port; write {host: api.example.com, ports: [8443]}";
const NOT_A_NAME: &str = "must be a name such as api.example.com or *.example.com; for all hosts, set egress: Internet";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Network {
    /// What is open besides `allow`. `Internet`, the default, allows DNS and public addresses, and blocks private and
    /// link-local ranges. `None` blocks everything.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub egress: Option<Egress>,
    /// Destinations to allow in addition to `egress`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 128))]
    pub allow: Vec<EgressRule>,
    /// Public ranges or addresses to block when `egress` is `Internet`. A rule in `allow` takes precedence.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 128), inner(length(max = 43)), extend("x-kubernetes-validations" = [{
        "rule": "self.all(range, isCIDR(range) || isIP(range))",
        "message": "each must be a range such as 203.0.113.0/24, or an address",
    }]))]
    pub deny: Vec<String>,
}

impl Network {
    /// Whether its author has spelled out what may be reached, and so relies on all else being closed.
    pub fn is_explicit(&self) -> bool {
        self.egress == Some(Egress::None) || !self.allow.is_empty() || !self.deny.is_empty()
    }

    /// The rules that the gateway enforces. NetworkPolicy enforces the others.
    pub fn host_rules(&self) -> impl Iterator<Item = &EgressRule> {
        self.allow.iter().filter(|rule| rule.host.is_some())
    }

    /// The Secret entries that its headers name.
    pub fn header_secrets(&self) -> impl Iterator<Item = &KeyRef> {
        let headers = self.allow.iter().flat_map(|rule| &rule.headers);
        headers.filter_map(|header| Some(&header.value_from.as_ref()?.secret_key_ref))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Egress {
    #[default]
    Internet,
    None,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {
        "rule": "(has(self.host) || has(self.cidr)) != (has(self.__namespace__) || has(self.podLabels))",
        "message": "needs either cidr, or namespace or podLabels; or host, with or without cidr",
    },
    {"rule": "has(self.host) || !has(self.headers)", "message": "headers need a host"},
]))]
pub struct EgressRule {
    /// A host name such as `api.example.com`, or `*.example.com` for all of its subdomains.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 256), extend("x-kubernetes-validations" = [
        {"rule": "!self.contains('/')", "message": NOT_A_URL},
        {"rule": format!("!self.matches(r'{ADDRESS}')"), "message": NOT_AN_ADDRESS},
        {"rule": "self.contains('/') || !self.matches('^[^:]*:[0-9]*$')", "message": NO_PORT},
        {"rule": format!("self.matches(r'{HOST}') || self.matches('/|^[^:]*:[0-9]*$')"), "message": NOT_A_NAME},
    ]))]
    pub host: Option<String>,
    /// Headers that the egress gateway adds to each HTTP request to `host`. They are sent only over verified TLS, or
    /// also over plain HTTP if `cidr` is set.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub headers: Vec<Header>,
    /// A range such as `10.0.5.0/24`, or one address. Some network plugins cannot match pods by address, so use
    /// `namespace` or `podLabels` for those. Together with `host`, it does not open the range, but says which addresses
    /// that name may resolve to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 43), extend("x-kubernetes-validations" = [
        {"rule": "isCIDR(self) || isIP(self)", "message": "must be a range such as 10.0.5.0/24, or an address"},
    ]))]
    pub cidr: Option<String>,
    /// Allows the pods in this namespace. If only `podLabels` is set, it defaults to the sandbox's namespace.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63), regex(pattern = OBJECT_NAME))]
    pub namespace: Option<String>,
    /// Allows only the pods that have all of these labels.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("minProperties" = 1, "maxProperties" = 32))]
    pub pod_labels: BTreeMap<String, String>,
    /// The TCP and UDP ports to allow; all by default. For a Service, give the ports of its pods. With `host`, only TCP
    /// is allowed, and the default is 80 and 443.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 128), inner(range(min = 1, max = 65535)))]
    pub ports: Vec<i32>,
}

/// An HTTP header that the egress gateway adds after a request has left the sandbox.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "has(self.value) != has(self.valueFrom)", "message": "set exactly one of value and valueFrom"},
    {"rule": "!(has(self.prefix) && has(self.username))", "message": "set prefix or username, not both"},
]))]
pub struct Header {
    /// The header's name, such as `Authorization`. It replaces any header of that name that the sandbox sent.
    #[schemars(length(min = 1, max = 64), regex(pattern = r"^[-!#$%&'*+.^_`|~0-9A-Za-z]+$"))]
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "!(self.lowerAscii() in ['host', 'connection', 'content-length', 'transfer-encoding', 'te', 'trailer', \
                 'upgrade', 'keep-alive', 'proxy-connection'])",
        "message": "is set by HTTP itself, and cannot be added",
    }]))]
    pub name: String,
    /// Text to put before the value, such as `"Bearer "`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 256), regex(pattern = r"^[ -~]*$"))]
    pub prefix: Option<String>,
    /// Sends the value as this user's password in HTTP Basic authentication, as git needs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 256), regex(pattern = r"^[ -9;-~]*$"))]
    pub username: Option<String>,
    /// A literal value. Use `valueFrom` for anything secret.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 4096), regex(pattern = r"^[ -~]*$"))]
    pub value: Option<String>,
    /// Reads the value from a Secret. The value never enters the sandbox, and a change to the Secret applies at once.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub value_from: Option<HeaderSource>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HeaderSource {
    /// A key of a Secret in the same namespace.
    pub secret_key_ref: KeyRef,
}
