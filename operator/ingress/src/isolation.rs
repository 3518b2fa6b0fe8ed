//! Keeps what a sandbox sends back from reaching beyond that sandbox, in a browser, a client or a proxy in front.

use http::header::{
    ACCESS_CONTROL_ALLOW_CREDENTIALS, ACCESS_CONTROL_ALLOW_HEADERS, ACCESS_CONTROL_ALLOW_METHODS,
    ACCESS_CONTROL_ALLOW_ORIGIN, ACCESS_CONTROL_MAX_AGE, ACCESS_CONTROL_REQUEST_HEADERS, ACCESS_CONTROL_REQUEST_METHOD,
    CONNECTION, CONTENT_LENGTH, CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY, SET_COOKIE, TRANSFER_ENCODING,
    X_CONTENT_TYPE_OPTIONS,
};
use http::{HeaderMap, HeaderName, HeaderValue};
use sandyard_protocol::cookie;
use url::Url;

/// Without `allow-same-origin`, each page gets an origin of its own that matches no other.
pub const SANDBOX_POLICY: &str =
    "sandbox allow-scripts allow-forms allow-popups allow-modals allow-downloads allow-pointer-lock";
const BUFFERING: HeaderName = HeaderName::from_static("x-accel-buffering");
/// How many headers an answer on the shared origin gains, its request id included.
const ADDED_HEADERS: usize = 5;

/// Where an answer is seen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exposure {
    /// Under `/s/…`, on the origin that all sandboxes and the fleet page share.
    SharedOrigin,
    OwnHost,
}

/// Removes the headers that concern only one connection, and those that `unwanted` picks.
pub fn strip(headers: &mut HeaderMap, unwanted: impl Fn(&str) -> bool) {
    if headers.contains_key(TRANSFER_ENCODING) {
        headers.remove(CONTENT_LENGTH);
    }
    let lists = headers.get_all(CONNECTION);
    let is_listed = |name: &str| {
        let mut names = lists.iter().flat_map(|list| list.as_bytes().split(|byte| *byte == b','));
        names.any(|listed| listed.trim_ascii().eq_ignore_ascii_case(name.as_bytes()))
    };
    let goes = |name: &str| is_hop_by_hop(name) || unwanted(name) || is_listed(name);
    let going: Vec<HeaderName> = headers.keys().filter(|name| goes(name.as_str())).cloned().collect();
    for name in going {
        headers.remove(name);
    }
}

fn is_hop_by_hop(name: &str) -> bool {
    matches!(name, "connection" | "keep-alive" | "te" | "trailer" | "transfer-encoding" | "upgrade")
        || name.starts_with("proxy-")
}

/// Headers that steer a proxy in front, or that browsers apply to a whole domain.
fn affects_domain(name: &str) -> bool {
    matches!(name, "alt-svc" | "clear-site-data" | "nel" | "report-to" | "strict-transport-security" | "x-sendfile")
        || name.starts_with("x-accel-")
        || name.starts_with("x-sandyard-")
}

/// Headers that browsers apply to a whole origin.
fn affects_origin(name: &str) -> bool {
    matches!(name, "set-cookie" | "service-worker-allowed" | "use-as-dictionary" | "set-login" | "accept-ch")
}

/// Makes the headers of a sandbox's answer safe to pass on.
pub fn sanitize_response(headers: &mut HeaderMap, exposure: Exposure) {
    let is_stream = headers.get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream"))
        || headers.get(BUFFERING).is_some_and(|buffering| buffering == "no");
    let shared = exposure == Exposure::SharedOrigin;
    strip(headers, |name| {
        affects_domain(name) || (shared && (affects_origin(name) || name == ACCESS_CONTROL_ALLOW_CREDENTIALS))
    });
    if shared {
        headers.reserve(ADDED_HEADERS);
        // Policies add up, so the sandbox's own can only narrow this one.
        headers.append(CONTENT_SECURITY_POLICY, HeaderValue::from_static(SANDBOX_POLICY));
        headers.insert(REFERRER_POLICY, HeaderValue::from_static("no-referrer"));
        headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
        allow_any_origin(headers);
    } else if headers.contains_key(SET_COOKIE) {
        let cookies: Vec<_> = headers.get_all(SET_COOKIE).iter().filter_map(host_only_cookie).collect();
        headers.remove(SET_COOKIE);
        for cookie in cookies {
            headers.append(SET_COOKIE, cookie);
        }
    }
    if is_stream {
        headers.insert(BUFFERING, HeaderValue::from_static("no"));
    }
}

/// An app's cookie without its `Domain`, which would send it to other sandboxes.
fn host_only_cookie(value: &HeaderValue) -> Option<HeaderValue> {
    let is_domain = |attribute: &[u8]| {
        attribute
            .split(|byte| *byte == b'=')
            .next()
            .is_some_and(|name| name.trim_ascii().eq_ignore_ascii_case(b"domain"))
    };
    let mut parts = value.as_bytes().split(|byte| *byte == b';');
    // A cookie with no name is sent back as its bare value.
    let pair = parts.next().filter(|pair| !cookie::is_ours(pair.trim_ascii().strip_prefix(b"=").unwrap_or(pair)))?;
    let kept: Vec<_> = [pair].into_iter().chain(parts.filter(|attribute| !is_domain(attribute))).collect();
    HeaderValue::from_bytes(&kept.join(&b';')).ok()
}

/// Pages under the sandbox policy need this to load their own scripts. It gives nothing away, since browsers send
/// no credential of their own accord to the shared origin.
pub fn allow_any_origin(headers: &mut HeaderMap) {
    headers.insert(ACCESS_CONTROL_ALLOW_ORIGIN, HeaderValue::from_static("*"));
}

/// The headers that answer a CORS preflight on the shared origin, if the request's headers ask for one.
pub fn preflight(request: &HeaderMap) -> Option<HeaderMap> {
    let mut answer = HeaderMap::new();
    answer.insert(ACCESS_CONTROL_ALLOW_METHODS, request.get(ACCESS_CONTROL_REQUEST_METHOD)?.clone());
    answer
        .extend(request.get(ACCESS_CONTROL_REQUEST_HEADERS).map(|names| (ACCESS_CONTROL_ALLOW_HEADERS, names.clone())));
    answer.insert(ACCESS_CONTROL_MAX_AGE, HeaderValue::from_static("600"));
    allow_any_origin(&mut answer);
    Some(answer)
}

/// Whether a redirect from `from` leads below one of `bases`, however a client reads it. Clients repeat their
/// headers when they follow one, and would hand their key to another sandbox's route, or to any server.
pub fn stays_within(location: &HeaderValue, from: &str, bases: &[&str]) -> bool {
    let Ok(location) = location.to_str() else { return false };
    let before_query = location.split(['?', '#']).next().unwrap_or_default().to_ascii_lowercase();
    // Clients differ on these, on doubled slashes before a `..`, and on a scheme with no host.
    let climbs = before_query.split('/').any(|segment| segment == "..");
    let has_scheme = before_query.split('/').next().is_some_and(|first| first.contains(':'));
    let ambiguous = before_query.contains(['\\', ' ', '\t'])
        || before_query.contains("%2e")
        || (climbs && (before_query.contains("//") || from.matches("//").count() > 1))
        || (has_scheme && !["http://", "https://"].iter().any(|scheme| before_query.starts_with(scheme)));
    let Some(target) = Url::parse(from).and_then(|from| from.join(location)).ok().filter(|_| !ambiguous) else {
        return false;
    };
    bases.iter().filter_map(|base| Url::parse(base).ok()).any(|base| {
        let below = target.path().strip_prefix(base.path().trim_end_matches('/'));
        target.origin() == base.origin() && below.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    })
}
