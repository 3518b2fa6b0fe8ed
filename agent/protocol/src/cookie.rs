//! The cookie that carries a ticket on a sandbox's own host, and when a request may rely on it.

use http::header::{ACCEPT, CONTENT_SECURITY_POLICY, COOKIE, ORIGIN, REFERER};
use http::{HeaderMap, HeaderValue, Method};

/// The prefix keeps a sibling host from setting it.
pub const SECURE_NAME: &str = "__Host-sandyard";
/// For plain HTTP beyond `localhost`, where browsers refuse a `__Host-` cookie.
pub const PLAIN_NAME: &str = "sandyard-ticket";

/// The `Set-Cookie` value for a ticket. `host` may have a port.
pub fn set(ticket: &str, https: bool, host: &str) -> String {
    let name = host.rsplit_once(':').map_or(host, |(name, _)| name);
    if https || name == "localhost" || name.ends_with(".localhost") {
        format!("{SECURE_NAME}={ticket}; Path=/; Secure; HttpOnly; SameSite=Lax")
    } else {
        format!("{PLAIN_NAME}={ticket}; Path=/; HttpOnly; SameSite=Lax")
    }
}

/// Whether the request comes from the host's own pages, or opens one as a whole page.
/// `SameSite` is not enough: sandboxes under a real domain are one site.
pub fn may_use(method: &Method, request: &HeaderMap, host: &str) -> bool {
    let header = |name: &str| request.get(name).map(|value| value.to_str().unwrap_or_default());
    let is_own = |url: &str| {
        let authority = url.split_once("://").and_then(|(_, rest)| rest.split('/').next());
        authority.is_some_and(|authority| authority.eq_ignore_ascii_case(host))
    };
    let opens_page = method == Method::GET
        && header("sec-fetch-mode") == Some("navigate")
        && header("sec-fetch-dest") == Some("document");
    let from_own_page = match header("sec-fetch-site") {
        Some(site) => matches!(site, "same-origin" | "none"),
        // Over plain HTTP beyond `localhost`, this is all that tells a followed link from a sibling's script or image.
        None => {
            header(REFERER.as_str()).is_none_or(is_own)
                || header(ACCEPT.as_str()).is_some_and(|kinds| kinds.contains("text/html"))
        }
    };
    header(ORIGIN.as_str()).is_none_or(is_own) && (opens_page || from_own_page)
}

/// For a response that the cookie authorized: where [`may_use`] cannot identify the requester, this makes the browser
/// withhold it from other origins.
pub fn block_sibling_origins(answer: &mut HeaderMap) {
    answer.insert("cross-origin-resource-policy", HeaderValue::from_static("same-origin"));
    answer.append(CONTENT_SECURITY_POLICY, HeaderValue::from_static("frame-ancestors 'self'"));
}

/// Whether a `name=value` pair, or a `Set-Cookie` value, is our cookie.
pub fn is_ours(pair: &[u8]) -> bool {
    let name = pair.split(|byte| *byte == b'=').next().unwrap_or_default().trim_ascii();
    name == SECURE_NAME.as_bytes() || name == PLAIN_NAME.as_bytes()
}

fn pairs(request: &HeaderMap) -> impl Iterator<Item = &[u8]> {
    request
        .get_all(COOKIE)
        .iter()
        .flat_map(|value| value.as_bytes().split(|byte| *byte == b';'))
        .map(<[u8]>::trim_ascii)
}

pub(crate) fn tickets(request: &HeaderMap) -> impl Iterator<Item = &str> {
    pairs(request).filter(|pair| is_ours(pair)).filter_map(|pair| Some(str::from_utf8(pair).ok()?.split_once('=')?.1))
}

pub(crate) fn strip(request: &mut HeaderMap) {
    if !pairs(request).any(is_ours) {
        return;
    }
    let others = pairs(request).filter(|pair| !is_ours(pair)).collect::<Vec<_>>().join(&b"; "[..]);
    match HeaderValue::from_bytes(&others) {
        Ok(value) if !value.is_empty() => request.insert(COOKIE, value),
        _ => request.remove(COOKIE),
    };
}
