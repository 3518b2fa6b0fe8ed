//! Which sandbox a host name or a path stands for. Nothing is decoded or resolved, so each has one reading.

use sandyard_protocol::host;

const MAX_LABEL_LENGTH: usize = 63;

/// The id in a sandbox's host name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct HostId(u64);

impl HostId {
    pub fn of(sandbox_uid: &str) -> Self {
        Self::parse(&host::id(sandbox_uid)).expect("an id is hex digits")
    }

    pub fn parse(text: &str) -> Option<Self> {
        let shaped = text.len() == host::ID_LENGTH && text.bytes().all(|byte| byte.is_ascii_hexdigit());
        u64::from_str_radix(text, 16).ok().filter(|_| shaped).map(Self)
    }
}

/// `{name}-{id}` or `{port}-{name}-{id}`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HostLabel<'a> {
    pub id: HostId,
    label: &'a str,
}

impl<'a> HostLabel<'a> {
    /// `authority` is a `Host` header.
    pub fn parse(authority: &'a str, domain: &str) -> Option<Self> {
        let (name, port) = split_port(authority);
        let label = label_under(name, domain).filter(|_| port.bytes().skip(1).all(|byte| byte.is_ascii_digit()))?;
        Some(Self { id: HostId::parse(label.rsplit_once('-')?.1)?, label })
    }

    /// The previewed port. A name can itself start with digits, so this needs the sandbox's own label.
    pub fn port(&self, own_label: &str) -> Option<u16> {
        parse_port(self.label.split_once('-')?.0).filter(|_| !self.label.eq_ignore_ascii_case(own_label))
    }
}

/// The first label of `name`, if the rest is `domain`.
pub fn label_under<'a>(name: &'a str, domain: &str) -> Option<&'a str> {
    let (label, rest) = name.split_once('.')?;
    rest.strip_suffix('.').unwrap_or(rest).eq_ignore_ascii_case(domain).then_some(label)
}

/// Splits `name:8080` into `name` and `:8080`.
pub fn split_port(authority: &str) -> (&str, &str) {
    let colon = authority.rfind(':').filter(|_| !authority.ends_with(']'));
    authority.split_at(colon.unwrap_or(authority.len()))
}

pub fn parse_port(text: &str) -> Option<u16> {
    text.parse().ok().filter(|port| *port != 0 && !text.starts_with('+'))
}

/// `/s/{namespace}/{name}/…`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SandboxPath<'a> {
    /// `{namespace}/{name}`.
    pub key: &'a str,
    /// Starts with exactly one slash.
    pub rest: &'a str,
}

impl<'a> SandboxPath<'a> {
    pub const ROOT: &'static str = "/s/";

    pub fn parse(path: &'a str) -> Option<Self> {
        let tail = path.strip_prefix(Self::ROOT)?;
        let (namespace, after) = tail.split_once('/')?;
        let name = after.split('/').next()?;
        let (key, rest) = tail.split_at(namespace.len() + 1 + name.len());
        (is_dns_label(namespace) && is_dns_label(name)).then(|| Self { key, rest: with_one_slash(rest) })
    }
}

/// A base URL that ends in a slash, joined to a path that starts with one, doubles it.
pub fn with_one_slash(path: &str) -> &str {
    match path.len() - path.trim_start_matches('/').len() {
        0 => "/",
        slashes => &path[slashes - 1..],
    }
}

pub fn is_dns_label(text: &str) -> bool {
    (1..=MAX_LABEL_LENGTH).contains(&text.len())
        && text.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-')
}

/// Whether a proxy in front, or a server behind, could take the path for another.
pub fn has_dot_segment(path: &str) -> bool {
    const DOTS: [&str; 6] = [".", "..", "%2e", ".%2e", "%2e.", "%2e%2e"];
    let mut suspects = path.split('/').filter(|segment| segment.starts_with(['.', '%']));
    suspects.any(|segment| DOTS.iter().any(|dots| segment.eq_ignore_ascii_case(dots)))
}

/// The port in `/proxy/{port}/…` or `/absproxy/{port}/…`.
pub fn port_in_path(path: &str) -> Option<u16> {
    let tail = path.strip_prefix("/proxy/").or_else(|| path.strip_prefix("/absproxy/"))?;
    parse_port(tail.split('/').next()?)
}
