//! What an agent tells the ingress of its part in a request, as the value of a response header.

use std::time::Duration;

use http::HeaderValue;

const MAX_ROUTE_BYTES: usize = 128;

#[derive(Debug, PartialEq, Eq)]
pub struct Report<'a> {
    /// From the request's arrival to the response's headers.
    pub duration: Duration,
    /// A template such as `/v1/shell/sessions/{id}`.
    pub route: Option<&'a str>,
}

impl<'a> Report<'a> {
    pub fn to_header(&self) -> Option<HeaderValue> {
        format!("{};{}", self.duration.as_micros(), self.route.unwrap_or_default()).try_into().ok()
    }

    /// A sandbox is not trusted. Its route must fit the `path` that it was sent, and its duration the `round_trip`.
    pub fn from_header(header: &'a HeaderValue, path: &str, round_trip: Duration) -> Option<Self> {
        let (microseconds, route) = header.to_str().ok()?.split_once(';')?;
        Some(Self {
            duration: Duration::from_micros(microseconds.parse().ok()?).min(round_trip),
            route: Some(route).filter(|route| route.len() <= MAX_ROUTE_BYTES && fits(route, path)),
        })
    }
}

fn fits(route: &str, path: &str) -> bool {
    let is_name = |name: &str| name.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_');
    let (mut patterns, mut segments) = (route.split('/'), path.split('/'));
    while let Some(pattern) = patterns.next() {
        let Some(segment) = segments.next() else { return false };
        match pattern.strip_prefix('{').and_then(|pattern| pattern.strip_suffix('}')) {
            Some(name) if name.strip_prefix('*').is_some_and(is_name) => return patterns.next().is_none(),
            Some(name) if is_name(name) => {}
            _ if pattern == segment => {}
            _ => return false,
        }
    }
    segments.next().is_none()
}
