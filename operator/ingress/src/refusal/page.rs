//! The page that a person's browser gets in place of a refusal's JSON. It says what happened and what to do.

use axum::response::{Html, IntoResponse, Response};
use http::HeaderMap;
use http::header::{ACCEPT, CONTENT_SECURITY_POLICY, REFERRER_POLICY, USER_AGENT, X_CONTENT_TYPE_OPTIONS};
use sandyard_protocol::hello;
use sandyard_protocol::theme::{self, escape};

use super::{Cause, Refusal};

const SCRIPT: &str = include_str!("../../web/refusal.js");
const KEY_FORM: &str = r#"<form>
<label for="key">This sandbox's API key</label>
<input id="key" type="password" autocomplete="off" required autofocus>
<button class="primary">Open</button>
<p class="message error" role="alert"></p>
</form>"#;

/// What a person is told in place of the message, where that is written for programs.
#[derive(Clone, Debug)]
pub struct Advice {
    pub title: &'static str,
    pub text: &'static str,
    pub has_key_form: bool,
    /// Each has its text and its address.
    pub links: Vec<(&'static str, String)>,
}

/// Whether the answer will be shown to a person.
pub fn is_wanted(request: &HeaderMap) -> bool {
    let header = |name| request.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    // Java's own client asks for HTML unless it is told otherwise.
    header(ACCEPT).contains("text/html") && !header(USER_AGENT).starts_with("Java/")
}

/// With `may_reload`, the page reloads once its address answers in another way. A form must not be sent again.
pub(super) fn render(refusal: &Refusal, may_reload: bool) -> (String, String) {
    let (title, text) =
        refusal.advice.as_ref().map_or_else(|| usual_advice(refusal.cause), |advice| (advice.title, advice.text));
    let mut body = format!("<h1>{}</h1>\n<p>{}</p>\n", escape(title), escape(text));
    match &refusal.advice {
        None => body += &format!("<p class=\"message\">{}</p>\n", escape(&refusal.message)),
        Some(advice) => {
            body += if advice.has_key_form { KEY_FORM } else { "" };
            for (text, address) in &advice.links {
                body += &format!("<p><a href=\"{}\">{}</a></p>\n", escape(address), escape(text));
            }
        }
    }
    let (nonce, status) = (hello::nonce(), refusal.cause.status().as_u16());
    if may_reload {
        body +=
            &format!("<p id=\"retry\" class=\"quiet\" data-status=\"{status}\">This page tries again by itself.</p>");
    }
    body += &format!("<script type=\"module\" nonce=\"{nonce}\">{SCRIPT}</script>");
    let policy = format!("script-src 'nonce-{nonce}'; object-src 'none'; base-uri 'none'; form-action 'none'");
    (theme::sheet(title, &body), policy)
}

pub(super) fn response(refusal: &Refusal, may_reload: bool) -> Response {
    let (html, policy) = render(refusal, may_reload);
    let headers =
        [(CONTENT_SECURITY_POLICY, &*policy), (REFERRER_POLICY, "no-referrer"), (X_CONTENT_TYPE_OPTIONS, "nosniff")];
    (headers, Html(html)).into_response()
}

fn usual_advice(cause: Cause) -> (&'static str, &'static str) {
    match cause {
        Cause::BadRequest | Cause::TooLarge => ("This request is not valid", "Check the address, and try again."),
        Cause::Unauthorized => ("You are not signed in", "Open a new link to this page."),
        Cause::Forbidden => ("This address cannot be opened", "Check the address and its port."),
        Cause::MethodNotAllowed => ("This address is for programs", "Give it to your client. It has no page to show."),
        Cause::NotFound => (
            "Nothing is here",
            "If this was a sandbox, it has been deleted or has expired. Check the address, or ask for a new link.",
        ),
        Cause::Timeout => ("The request took too long to arrive", "Check your connection."),
        Cause::Suspended => (
            "This sandbox is suspended",
            "Its owner can resume it on the fleet page, with the command sandyard resume, or in its spec.",
        ),
        Cause::Conflict => ("This cannot be done now", "Try again in a moment."),
        Cause::NotReady => ("This sandbox is not ready yet", "Wait here. If it takes long, tell its owner the cause."),
        Cause::BadGateway => ("The sandbox did not answer properly", "If it has restarted, it will be back soon."),
        Cause::FleetFull => ("There are too many sandboxes", "Delete one that is no longer needed."),
        Cause::SandboxBusy => ("This sandbox is busy", "Close some of its other tabs, or wait here."),
        Cause::TooManyHeld | Cause::TooManyConnections | Cause::TooMuchBuffered | Cause::ApiServer => {
            ("Sandyard cannot answer right now", "Wait here. If it takes long, tell your administrator the cause.")
        }
    }
}
