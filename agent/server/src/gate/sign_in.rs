//! Browsers at a standalone agent: the form that asks for the key, and the cookie. In a cluster the ingress does both.

use axum::extract::Request;
use axum::response::{IntoResponse, Redirect, Response};
use http::{HeaderMap, HeaderValue, StatusCode, header};
use sandyard_core::assets::opens_page;
use sandyard_core::{ApiError, Origin, assets};
use sandyard_protocol::credentials::{self, Source, TICKET_PARAMETER};
use sandyard_protocol::ticket::{self, LINK_LIFETIME, Scope};
use sandyard_protocol::{cookie, theme};

use super::access::{Access, Grant, Refusal};
use crate::endpoint;

const FORM: &str = include_str!("../../web/sign-in.html");

/// The ticket for a browser that opened a page with a credential in its address.
pub struct BrowserSignIn {
    ticket: String,
    cookie: Option<HeaderValue>,
    came_with_key: bool,
}

pub fn refuse(request: &Request, refusal: Refusal, offer_form: bool) -> Response {
    let reason = match refusal {
        Refusal::Missing => "Send the key as `Authorization: Bearer KEY`, or a ticket as `?ticket=`.",
        Refusal::Wrong => "The key or ticket is not valid for this sandbox.",
        Refusal::Expired => "The ticket or token has expired.",
        Refusal::OutOfScope => "The ticket is for another part of this sandbox.",
    };
    let challenge = [(header::WWW_AUTHENTICATE, "Bearer")];
    if offer_form && opens_page(request) {
        let problem = match refusal {
            Refusal::Missing => "",
            Refusal::Wrong => "That key or link is not valid for this sandbox.",
            Refusal::Expired => "Your link or sign-in has expired.",
            Refusal::OutOfScope => "Your link is for another part of this sandbox.",
        };
        let form = theme::sheet("Sign in", &FORM.replace("{problem}", problem));
        return (StatusCode::UNAUTHORIZED, challenge, assets::page(form)).into_response();
    }
    (challenge, ApiError::new(StatusCode::UNAUTHORIZED, "Unauthorized").hint(reason)).into_response()
}

pub fn browser_sign_in(access: &Access, request: &Request, origin: &Origin, grant: &Grant) -> Option<BrowserSignIn> {
    if !access.is_standalone() || !opens_page(request) {
        return None;
    }
    let held = match grant.source {
        Source::KeyQuery => grant.held.derive(Scope::All, LINK_LIFETIME, ticket::now())?,
        Source::TicketQuery | Source::Path => grant.held,
        _ => return None,
    };
    // Following a link to the desktop must not sign the browser out of everything else.
    let has_wider_cookie = held.scope != Scope::All
        && credentials::candidates(request.headers(), None, None).any(|found| {
            found.source == Source::Cookie && access.read(&found).is_ok_and(|old| old.held.scope == Scope::All)
        });
    let ticket = held.sign(&grant.secret);
    let cookie = cookie::set(&ticket, origin.https, &origin.host).try_into().ok().filter(|_| !has_wider_cookie);
    Some(BrowserSignIn { ticket, cookie, came_with_key: grant.source == Source::KeyQuery })
}

impl BrowserSignIn {
    /// Takes a key out of the address bar, where the page could read it. `request` has lost its credentials.
    pub fn redirect(&self, request: &Request, origin: &Origin) -> Option<Response> {
        if !self.came_with_key {
            return None;
        }
        let ticket = format!("{TICKET_PARAMETER}={}", self.ticket);
        let query = request.uri().query().map_or_else(|| ticket.clone(), |query| format!("{query}&{ticket}"));
        // A path that starts with two slashes would name another host.
        let path = format!("{}/{}", origin.plain_prefix(), request.uri().path().trim_start_matches(['/', '\\']));
        let mut response = Redirect::to(&endpoint::join(&path, &query)).into_response();
        self.set_cookie(response.headers_mut());
        Some(response)
    }

    pub fn set_cookie(&self, fields: &mut HeaderMap) {
        if let Some(cookie) = &self.cookie {
            fields.append(header::SET_COOKIE, cookie.clone());
        }
    }
}
