//! Host names in the one form that is compared: lower-case ASCII, with no final dot.

use std::fmt;

use serde::{Deserialize, Serialize};

const MAX_NAME_BYTES: usize = 253;
const MAX_LABEL_BYTES: usize = 63;

/// `None` for an address, and for all else that is not a name. International names become Punycode.
pub fn normalize(name: &str) -> Option<String> {
    // A URL's host may have escapes, which the server behind the gateway would not undo.
    let url::Host::Domain(mut name) = url::Host::parse(name).ok().filter(|_| !name.contains('%'))? else { return None };
    if name.ends_with('.') {
        name.pop();
    }
    let is_label = |label: &str| {
        (1..=MAX_LABEL_BYTES).contains(&label.len())
            && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_'))
    };
    (name.len() <= MAX_NAME_BYTES && name.split('.').all(is_label)).then_some(name)
}

/// What is left of `name` before `.domain`.
pub fn below<'a>(name: &'a str, domain: &str) -> Option<&'a str> {
    name.strip_suffix(domain)?.strip_suffix('.')
}

/// A name, or `*.name` for every name below it at any depth.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct HostPattern(String);

impl HostPattern {
    pub fn parse(text: &str) -> Option<Self> {
        Some(Self(match text.strip_prefix("*.") {
            Some(domain) => format!("*.{}", normalize(domain)?),
            None => normalize(text)?,
        }))
    }

    pub fn is_wildcard(&self) -> bool {
        self.0.starts_with('*')
    }

    /// `name` must come from [`normalize`]. It may also be another pattern, which matches if all of its names do.
    pub fn matches(&self, name: &str) -> bool {
        self.0.strip_prefix("*.").map_or(self.0 == name, |domain| below(name, domain).is_some())
    }

    /// Of two patterns that match a name, the one with the greater value is the narrower.
    pub fn specificity(&self) -> (bool, usize) {
        (!self.is_wildcard(), self.0.len())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for HostPattern {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}
