//! Finding credentials in a request, and taking them out of it.

use std::borrow::Cow;

use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderName};

use crate::{cookie, headers};

pub const KEY_PARAMETER: &str = "api_key";
pub const TICKET_PARAMETER: &str = "ticket";

static KEY_HEADERS: [HeaderName; 3] = [AUTHORIZATION, headers::AIO_API_KEY, headers::API_KEY];
static DIRECT_SOURCES: [(Source, Option<HeaderName>); 5] = [
    (Source::TicketHeader, Some(headers::TICKET)),
    (Source::Path, None),
    (Source::Bearer, Some(AUTHORIZATION)),
    (Source::KeyHeader, Some(headers::AIO_API_KEY)),
    (Source::KeyHeader, Some(headers::API_KEY)),
];

/// Where a credential was found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    TicketHeader,
    Path,
    Bearer,
    KeyHeader,
    KeyQuery,
    TicketQuery,
    Cookie,
}

impl Source {
    pub fn may_be_key(self) -> bool {
        matches!(self, Self::Bearer | Self::KeyHeader | Self::KeyQuery)
    }

    /// A ticket also works as a Bearer token, for clients that only have a field for one.
    pub fn may_be_ticket(self) -> bool {
        !matches!(self, Self::KeyHeader | Self::KeyQuery)
    }
}

#[derive(Clone, PartialEq, Eq)]
pub struct Credential<'a> {
    pub source: Source,
    pub value: Cow<'a, str>,
}

/// Splits `/t/{ticket}/rest` into the ticket and `/rest`. Paths of previewed apps such as `/t/1` are left whole.
pub fn split_ticket_prefix(path: &str) -> (Option<&str>, &str) {
    let Some(tail) = path.strip_prefix("/t/") else { return (None, path) };
    let (ticket, rest) = tail.split_at(tail.find('/').unwrap_or(tail.len()));
    let shaped = ticket.len() == 40 && ticket.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    match (shaped, rest) {
        (false, _) => (None, path),
        (true, "") => (Some(ticket), "/"),
        (true, rest) => (Some(ticket), rest),
    }
}

/// Everything in a request that may be a credential. Try each: a previewed app can have a Bearer token or an
/// `api_key` of its own beside our ticket. A cookie counts only if [`cookie::may_use`] agrees.
pub fn candidates<'a>(
    request: &'a HeaderMap,
    query: Option<&'a str>,
    path_ticket: Option<&'a str>,
) -> impl Iterator<Item = Credential<'a>> {
    // Each is looked up only if those before it did not settle the matter.
    let direct = DIRECT_SOURCES.iter().filter_map(move |(source, name)| {
        let value = match name {
            Some(name) => str::from_utf8(request.get(name)?.as_bytes()).ok()?,
            None => path_ticket?,
        };
        let value = match source {
            Source::Bearer => value.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))?.1,
            _ => value,
        };
        Some(Credential { source: *source, value: value.trim().into() })
    });
    let in_query =
        form_urlencoded::parse(query.unwrap_or_default().as_bytes()).filter_map(|(name, value)| match name.as_ref() {
            KEY_PARAMETER => Some(Credential { source: Source::KeyQuery, value }),
            TICKET_PARAMETER => Some(Credential { source: Source::TicketQuery, value }),
            _ => None,
        });
    direct
        .chain(in_query)
        .chain(cookie::tickets(request).map(|value| Credential { source: Source::Cookie, value: value.into() }))
        .take(MAX_CANDIDATES)
}

/// Bounds the work that one request can ask for.
const MAX_CANDIDATES: usize = 12;

/// Removes our credentials from the headers. `is_ours` says which values are; an app's own are kept.
/// Returns whether one that can hold a key was removed.
pub fn strip_headers(request: &mut HeaderMap, is_ours: impl Fn(&str) -> bool) -> bool {
    // One pass over a request's few headers costs less than hashing each name.
    let (mut has_ticket, mut found) = (false, [false; 3]);
    for (name, value) in &*request {
        has_ticket |= name == headers::TICKET;
        if let Some(index) = KEY_HEADERS.iter().position(|known| known == name)
            && let Ok(value) = str::from_utf8(value.as_bytes())
        {
            let token = value.split_once(' ').filter(|_| name == AUTHORIZATION).map_or(value, |(_, token)| token);
            found[index] = found[index] || is_ours(token.trim());
        }
    }
    if has_ticket {
        request.remove(headers::TICKET);
    }
    for (name, _) in KEY_HEADERS.iter().zip(found).filter(|(_, is_found)| *is_found) {
        request.remove(name);
    }
    cookie::strip(request);
    found.contains(&true)
}

/// The query without our credentials. Every other parameter keeps its bytes and its place.
pub fn strip_query(query: &str, is_ours: impl Fn(&str) -> bool) -> String {
    let ours = |pair: &str| {
        form_urlencoded::parse(pair.as_bytes())
            .any(|(name, value)| (name == KEY_PARAMETER || name == TICKET_PARAMETER) && is_ours(&value))
    };
    query.split('&').filter(|pair| !ours(pair)).collect::<Vec<_>>().join("&")
}
