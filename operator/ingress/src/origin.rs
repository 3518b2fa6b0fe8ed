//! The scheme, host and prefix at which a caller sees the ingress.

use std::net::IpAddr;

use http::header::HOST;
use http::uri::Authority;
use http::{HeaderMap, HeaderName, HeaderValue, Uri};
use ipnet::IpNet;
use sandyard_protocol::headers::{FORWARDED_HOST, FORWARDED_PREFIX, FORWARDED_PROTO};

use crate::address::{HostLabel, has_dot_segment, label_under, split_port};

pub const FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
const MAX_HOST_LENGTH: usize = 260;
const MAX_PREFIX_LENGTH: usize = 256;

/// Where the install says that it is, and whom it believes otherwise.
pub struct Site {
    public_https: bool,
    public_host: String,
    public_prefix: String,
    pub domain: String,
    trusted_proxies: Vec<IpNet>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin {
    pub https: bool,
    /// With its port, if the caller gave one.
    pub host: String,
    /// What a proxy in front took off the path: empty, or `/a/b`.
    pub prefix: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum OriginError {
    #[error("the request needs one Host header, with a host name or address and an optional port")]
    Host,
    #[error("X-Forwarded-Prefix is not a plain path")]
    Prefix,
}

impl Site {
    pub fn new(public_url: &Uri, domain: &str, trusted_proxies: &[IpNet]) -> Self {
        Self {
            public_https: public_url.scheme_str() == Some("https"),
            public_host: public_url.authority().map(Authority::as_str).unwrap_or_default().to_ascii_lowercase(),
            public_prefix: public_url.path().trim_end_matches('/').to_owned(),
            domain: domain.trim_matches('.').to_ascii_lowercase(),
            trusted_proxies: trusted_proxies.to_vec(),
        }
    }

    pub fn trusts(&self, address: IpAddr) -> bool {
        self.trusted_proxies.iter().any(|network| network.contains(&address))
    }

    /// The nearest hop that is not a trusted proxy.
    pub fn client(&self, peer: IpAddr, headers: &HeaderMap) -> IpAddr {
        if !self.trusts(peer) {
            return peer;
        }
        let lists = headers.get_all(FORWARDED_FOR).iter().rev().map(|list| list.to_str().unwrap_or_default());
        let hops = lists.flat_map(|list| list.rsplit(',')).map_while(|hop| hop.trim().parse().ok());
        hops.fold(peer, |nearer, hop| if self.trusts(nearer) { hop } else { nearer })
    }

    pub fn origin(&self, peer: IpAddr, tls: bool, headers: &HeaderMap) -> Result<Origin, OriginError> {
        let trusted = self.trusts(peer);
        // Only the last value is the trusted proxy's own.
        let forwarded = |name| {
            let list = trusted.then(|| headers.get_all(name).iter().next_back())??;
            list.to_str().ok()?.rsplit(',').next().map(str::trim)
        };
        let host = forwarded(FORWARDED_HOST).or_else(|| only_host(headers)).filter(|host| is_authority(host));
        let host = host.ok_or(OriginError::Host)?.to_ascii_lowercase();

        let is_public = host == self.public_host;
        let https = match forwarded(FORWARDED_PROTO) {
            Some(scheme) => scheme.eq_ignore_ascii_case("https") || scheme.eq_ignore_ascii_case("wss"),
            None => tls || (self.public_https && (is_public || self.is_public_subdomain(&host))),
        };
        let prefix = match forwarded(FORWARDED_PREFIX) {
            Some(prefix) if is_prefix(prefix) => prefix.trim_end_matches('/'),
            Some(_) => return Err(OriginError::Prefix),
            None if is_public => &self.public_prefix,
            None => "",
        };
        Ok(Origin { https, host, prefix: prefix.to_owned() })
    }

    fn is_public_subdomain(&self, host: &str) -> bool {
        let (name, port) = split_port(host);
        label_under(name, &self.domain).is_some() && port == split_port(&self.public_host).1
    }

    /// The fleet page, for a caller at any of the ingress's hosts.
    pub fn root_url(&self, caller: &Origin) -> String {
        let (name, port) = split_port(&caller.host);
        match HostLabel::parse(name, &self.domain) {
            None => caller.url("/"),
            // The caller may have come through a forwarded port.
            Some(_) if self.domain == "localhost" => {
                let public_name = Some(split_port(&self.public_host).0).filter(|name| *name == "127.0.0.1");
                [caller.scheme(), "://", public_name.unwrap_or("localhost"), port, "/"].concat()
            }
            Some(_) => [scheme(self.public_https), "://", &self.public_host, &self.public_prefix, "/"].concat(),
        }
    }

    /// The origin of a sandbox's own host, by the caller's own way in if that leads there: a forwarded port does.
    pub fn host_url(&self, caller: &Origin, label: &str) -> String {
        let (name, port) = split_port(&caller.host);
        let is_local = self.domain == "localhost" && matches!(name, "127.0.0.1" | "[::1]" | "localhost");
        let (https, port) = if is_local || label_under(name, &self.domain).is_some() {
            (caller.https, port)
        } else {
            (self.public_https, split_port(&self.public_host).1)
        };
        [scheme(https), "://", label, ".", &self.domain, port].concat()
    }
}

impl Origin {
    pub fn scheme(&self) -> &'static str {
        scheme(self.https)
    }

    /// The caller's address for a path of the ingress.
    pub fn url(&self, path: &str) -> String {
        [self.scheme(), "://", &self.host, &self.prefix, path].concat()
    }
}

fn scheme(https: bool) -> &'static str {
    if https { "https" } else { "http" }
}

fn only_host(headers: &HeaderMap) -> Option<&str> {
    let mut hosts = headers.get_all(HOST).iter();
    hosts.next().filter(|_| hosts.next().is_none()).map(HeaderValue::to_str)?.ok()
}

fn is_authority(text: &str) -> bool {
    let (name, port) = split_port(text);
    let plain = match name.strip_prefix('[').and_then(|name| name.strip_suffix(']')) {
        Some(address) => address.parse::<std::net::Ipv6Addr>().is_ok(),
        None => !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte)),
    };
    plain && text.len() <= MAX_HOST_LENGTH && port.bytes().skip(1).all(|byte| byte.is_ascii_digit())
}

fn is_prefix(text: &str) -> bool {
    (text.is_empty() || text.starts_with('/'))
        && text.len() <= MAX_PREFIX_LENGTH
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/-._~%".contains(&byte))
        && !text.contains("//")
        && !has_dot_segment(text)
}
