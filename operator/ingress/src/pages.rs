//! Browsers at a sandbox: asking for its key, and taking a credential out of the address bar, where the page that the
//! sandbox serves could read it.

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use http::header::{ACCEPT, CACHE_CONTROL, LOCATION, REFERRER_POLICY, SET_COOKIE, UPGRADE};
use http::request::Parts;
use http::{Method, StatusCode};
use sandyard_protocol::cookie;
use sandyard_protocol::credentials::{self, Credential, Source, TICKET_PARAMETER};
use sandyard_protocol::ticket::{self, LINK_LIFETIME, Scope, Ticket};

use crate::address::port_in_path;
use crate::auth::{AuthRequest, Checker, Denial, Grant, Proof};
use crate::origin::Origin;
use crate::refusal::page::Advice;
use crate::refusal::{Cause, Refusal};

/// Where the key form posts, on a sandbox's own hosts.
pub const SIGN_IN_PATH: &str = "/.sandyard/sign-in";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Navigation {
    WholePage,
    Frame,
}

/// A key is asked for only on the sandbox's own host, where it can become a cookie. `own_url` leads there.
pub fn deny(denial: Denial, own_url: Option<String>, fleet_url: Option<String>) -> Refusal {
    let (title, text) = match denial {
        Denial::Missing => ("Sign in to this sandbox", "Use its key, or open a whole link that you were given for it."),
        Denial::WrongKey => ("That is not this sandbox's key", "It may have been changed. Use the current one."),
        Denial::WrongTicket => (
            "This link is not valid",
            "It was cut short, or the key behind it has been changed. Ask for a new link, or use the sandbox's key.",
        ),
        Denial::Expired => ("This link has expired", "Ask for a new link, or use the sandbox's key."),
        Denial::SignedOut => ("You have signed out", "Open the sandbox from the fleet page again, or use its key."),
        Denial::OutOfScope => {
            ("Your link does not open this page", "It is for another part of the sandbox. Ask for one, or use the key.")
        }
    };
    let has_key_form = own_url.is_none();
    let links = [("Sign in with the sandbox's key", own_url), ("Go to the fleet page", fleet_url)];
    let links = links.into_iter().filter_map(|(text, url)| Some((text, url?))).collect();
    Refusal::new(Cause::Unauthorized, denial).hint("send the key as `Authorization: Bearer KEY`").advise(Advice {
        title,
        text,
        has_key_form,
        links,
    })
}

/// Answers the key form with a cookie.
pub fn sign_in(origin: &Origin, wanted: &AuthRequest<'_>, grant: &Grant, checker: &Checker<'_>) -> Option<Response> {
    let ticket = match grant.proof {
        Proof::Ticket(ticket) => ticket,
        _ => Ticket::lasting(wanted.port.map_or(Scope::All, Scope::Preview), LINK_LIFETIME, ticket::now()),
    };
    let cookie = cookie::set(&ticket.sign(&checker.ticket_secret()?), origin.https, &origin.host);
    Some((StatusCode::NO_CONTENT, [(SET_COOKIE, &*cookie), (CACHE_CONTROL, "no-store")]).into_response())
}

/// The redirect, if a browser asks for a page with a key in its URL, or with a ticket that should become a cookie.
/// `base` is the path of the sandbox at the ingress, which is empty on its own host.
pub fn redirect(
    request: &Parts,
    origin: &Origin,
    base: &str,
    wanted: &AuthRequest<'_>,
    grant: &Grant,
    checker: &Checker<'_>,
) -> Option<Response> {
    let query = request.uri.query()?;
    let navigation = navigation(request)?;
    let candidates = || credentials::candidates(&request.headers, Some(query), None);
    let has_key = candidates().any(|found| found.source == Source::KeyQuery && checker.recognises(&found.value));
    let preview_port = wanted.port.or_else(|| port_in_path(wanted.path));
    let ticket = match grant.proof {
        Proof::Ticket(ticket) => ticket,
        _ => Ticket::lasting(scope_of_page(wanted.path, preview_port), LINK_LIFETIME, ticket::now()),
    };

    // A host has one cookie, which a narrower ticket must not displace; those pages work from their URL. So do
    // frames, which may be on a site where the cookie would be refused.
    let holds_full_cookie = |found: Credential<'_>| {
        found.source == Source::Cookie && checker.ticket(&found.value).is_ok_and(|held| held.scope == Scope::All)
    };
    let suits_cookie = match ticket.scope {
        Scope::All => true,
        Scope::Preview(_) => !candidates().any(holds_full_cookie),
        _ => false,
    };
    let to_cookie = wanted.own_host.is_some() && navigation == Navigation::WholePage && suits_cookie;
    if !(has_key || (to_cookie && grant.source == Source::TicketQuery)) {
        return None;
    }

    let signed = ticket.sign(&checker.ticket_secret()?);
    let mut query = credentials::strip_query(query, |value| checker.recognises(value));
    if has_key {
        // The VNC page's `path` parameter may repeat the key.
        let repeats_key = |pair: &&str| pair.to_ascii_lowercase().contains("api_key%3d");
        query = query.split('&').filter(|pair| !repeats_key(pair)).collect::<Vec<_>>().join("&");
    }
    let mut response = Response::builder().status(StatusCode::SEE_OTHER);
    let mut location = origin.url(base);
    if to_cookie {
        response = response.header(SET_COOKIE, cookie::set(&signed, origin.https, &origin.host));
    } else if preview_port.is_some() {
        // In the path, it also covers what the app's page loads by relative URLs.
        location += &format!("/t/{signed}");
    } else {
        query += &format!("{}{TICKET_PARAMETER}={signed}", if query.is_empty() { "" } else { "&" });
    }
    location += wanted.path;
    if !query.is_empty() {
        location += &format!("?{query}");
    }
    let response = response.header(CACHE_CONTROL, "no-store").header(REFERRER_POLICY, "no-referrer");
    Some(response.header(LOCATION, location).body(Body::empty()).expect("a URL is a header value"))
}

fn navigation(request: &Parts) -> Option<Navigation> {
    let header = |name: &str| request.headers.get(name).and_then(|value| value.to_str().ok());
    if request.method != Method::GET || request.headers.contains_key(UPGRADE) {
        return None;
    }
    match header("sec-fetch-dest") {
        Some("document") => Some(Navigation::WholePage),
        Some("iframe" | "frame" | "embed" | "object") => Some(Navigation::Frame),
        Some(_) => None,
        // Browsers send no fetch metadata over plain HTTP beyond `localhost`.
        None => header(ACCEPT.as_str())?.contains("text/html").then_some(Navigation::WholePage),
    }
}

fn scope_of_page(path: &str, preview_port: Option<u16>) -> Scope {
    let narrow = [Scope::Desktop, Scope::Terminal, Scope::Cdp].into_iter().find(|scope| scope.allows(path, None));
    preview_port.map(Scope::Preview).or(narrow).unwrap_or(Scope::All)
}
