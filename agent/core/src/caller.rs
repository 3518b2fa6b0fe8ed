//! Who is calling, and by which address, so that the URLs we hand out work as given.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::FromRequestParts;
use http::request::Parts;
use http::uri::Authority;
use http::{HeaderMap, HeaderName, header};
use sandyard_protocol::secrets::TicketSecret;
pub use sandyard_protocol::ticket::Scope;
use sandyard_protocol::ticket::{self, LINK_LIFETIME, Ticket};
use sandyard_protocol::{credentials, headers};

use crate::ApiError;

const DEFAULT_HOST: &str = "127.0.0.1:8080";

/// The sandbox's address as one caller reaches it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin {
    pub https: bool,
    /// With the port, if the caller named one.
    pub host: String,
    /// All that stands before the agent's own paths, `/t/{ticket}` included. It has no slash at its end.
    pub prefix: String,
    /// The origin of the sandbox's own host. Only an ingress knows of one.
    pub host_url: Option<String>,
}

impl Origin {
    /// Reads the forwarding headers, and skips any that could not stand in a URL. `path_ticket` is that of a
    /// `/t/{ticket}` which reached the agent itself.
    pub fn from_headers(request: &HeaderMap, path_ticket: Option<&str>) -> Self {
        let first = |name: &HeaderName| Some(request.get(name)?.to_str().ok()?.split(',').next()?.trim());
        let host = [headers::FORWARDED_HOST, header::HOST].iter().filter_map(first).find(|host| is_host(host));
        let prefix = first(&headers::FORWARDED_PREFIX).filter(|prefix| is_prefix(prefix)).unwrap_or_default();
        let prefix = prefix.trim_end_matches('/');
        let host_url = first(&headers::HOST_URL).filter(|url| {
            url.split_once("://").is_some_and(|(scheme, host)| matches!(scheme, "http" | "https") && is_host(host))
        });
        Self {
            https: first(&headers::FORWARDED_PROTO).is_some_and(|scheme| matches!(scheme, "https" | "wss")),
            host: host.unwrap_or(DEFAULT_HOST).to_owned(),
            prefix: path_ticket.map_or_else(|| prefix.to_owned(), |ticket| format!("{prefix}/t/{ticket}")),
            host_url: host_url.map(str::to_owned),
        }
    }

    pub fn scheme(&self) -> &'static str {
        if self.https { "https" } else { "http" }
    }

    /// The prefix without the `/t/{ticket}` at its end.
    pub fn plain_prefix(&self) -> &str {
        let has_ticket =
            |start: &usize| matches!(credentials::split_ticket_prefix(&self.prefix[*start..]), (Some(_), "/"));
        self.prefix.rfind("/t/").filter(has_ticket).map_or(&self.prefix, |start| &self.prefix[..start])
    }

    /// False under the ingress's path form, where pages have neither cookies nor storage.
    pub fn is_own_host(&self) -> bool {
        let own = self.host_url.as_deref().and_then(|url| url.split_once("://"));
        own.is_none_or(|(_, host)| host.eq_ignore_ascii_case(&self.host) && self.plain_prefix().is_empty())
    }
}

fn is_host(text: &str) -> bool {
    let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-._:[]".contains(&byte);
    text.bytes().all(plain) && text.parse::<Authority>().is_ok()
}

fn is_prefix(text: &str) -> bool {
    let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-._~%/@:+=".contains(&byte);
    text.starts_with('/') && !text.starts_with("//") && text.bytes().all(plain)
}

/// Makes the tickets that the holder of one credential may be given.
#[derive(Clone, Debug)]
pub struct TicketIssuer {
    secret: TicketSecret,
    held: Ticket,
}

impl TicketIssuer {
    pub fn new(secret: TicketSecret, held: Ticket) -> Self {
        Self { secret, held }
    }

    /// The signed ticket and what it says. `None` if the caller's own credential does not cover `scope`.
    pub fn issue(&self, scope: Scope, lifetime: Duration) -> Option<(String, Ticket)> {
        let ticket = self.held.derive(scope, lifetime, ticket::now())?;
        Some((ticket.sign(&self.secret), ticket))
    }
}

/// An argument of any handler. Each `path` is below the sandbox's base URL, starts with `/`, and may have a query.
#[derive(Clone, Debug)]
pub struct Caller(Arc<(Origin, Option<TicketIssuer>)>);

impl Caller {
    /// `issuer` is `None` on a public path, and when the agent asks for no credentials.
    pub fn new(origin: Origin, issuer: Option<TicketIssuer>) -> Self {
        Self(Arc::new((origin, issuer)))
    }

    pub fn origin(&self) -> &Origin {
        &self.0.0
    }

    pub fn issuer(&self) -> Option<&TicketIssuer> {
        self.0.1.as_ref()
    }

    /// A ticket for a link. It is never wider than the caller's credential, and outlasts only a key.
    pub fn ticket(&self, scope: Scope) -> Option<String> {
        Some(self.issuer()?.issue(scope, LINK_LIFETIME)?.0)
    }

    /// `path` under the caller's whole prefix, as a redirect or a page's link wants it.
    pub fn path(&self, path: &str) -> String {
        format!("{}{path}", self.origin().prefix)
    }

    /// The URL of `path` under the caller's whole prefix. It needs the credential that the caller used.
    pub fn url(&self, path: &str) -> String {
        format!("{}://{}{}", self.origin().scheme(), self.origin().host, self.path(path))
    }

    /// A URL that works with no headers, by a `?ticket=` of `scope`. A wider ticket in the prefix is left out.
    pub fn link(&self, scope: Scope, path: &str) -> String {
        self.ticket(scope).map_or_else(|| self.url(path), |ticket| with_ticket(&self.plain_url(path), &ticket))
    }

    /// [`Self::link`] with the scheme `ws` or `wss`.
    pub fn ws_link(&self, scope: Scope, path: &str) -> String {
        self.link(scope, path).replacen("http", "ws", 1)
    }

    /// A base URL that ends in `/t/{ticket}`, for clients that append paths and can set no headers.
    pub fn base_link(&self, scope: Scope) -> String {
        self.ticket(scope).map_or_else(|| self.url(""), |ticket| self.plain_url(&format!("/t/{ticket}")))
    }

    /// [`Self::link`] on the sandbox's own host, where a browser trades the ticket for a cookie.
    pub fn host_link(&self, scope: Scope, path: &str) -> String {
        let Some(host_url) = &self.origin().host_url else { return self.link(scope, path) };
        let url = format!("{host_url}{path}");
        self.ticket(scope).map(|ticket| with_ticket(&url, &ticket)).unwrap_or(url)
    }

    /// [`Self::url`] without the `/t/{ticket}` of the prefix.
    pub fn plain_url(&self, path: &str) -> String {
        let origin = self.origin();
        format!("{}://{}{}{path}", origin.scheme(), origin.host, origin.plain_prefix())
    }
}

fn with_ticket(url: &str, ticket: &str) -> String {
    let separator = if url.contains('?') { '&' } else { '?' };
    format!("{url}{separator}{}={ticket}", credentials::TICKET_PARAMETER)
}

impl<S: Sync> FromRequestParts<S> for Caller {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        parts.extensions.get().cloned().ok_or_else(|| ApiError::internal("the request passed no credentials check"))
    }
}
