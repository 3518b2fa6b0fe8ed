//! Moves a page that cannot work below `/proxy/{port}/` to the port's own host.
//!
//! A dev server's page loads `/src/main.js`, which names the root of the host, and so do its modules, styles and
//! socket. No rewriting catches all of those, but on a host of its own each is right as it stands.

use std::sync::LazyLock;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::Request;
use axum::response::{IntoResponse, Redirect, Response};
use futures::{StreamExt, stream};
use http::{StatusCode, header};
use regex::bytes::Regex;
use sandyard_core::{Caller, Scope, assets};
use sandyard_protocol::credentials::TICKET_PARAMETER;

/// How much of a page is searched, and for how long one that streams is kept back.
const MAX_SEARCHED_BYTES: usize = 256 << 10;
const SEARCH_TIMEOUT: Duration = Duration::from_millis(500);

/// A script element, an import inside one, or a stylesheet, with a path from the root.
static LOADED_FROM_ROOT: LazyLock<Regex> = LazyLock::new(|| {
    let script = r#"<script\b(?:[^>]*\ssrc\s*=\s*["']?|[^>]*>[^<]*?\b(?:import|from)\s*\(?\s*["'])"#;
    let (link, path) = (r#"<link\b[^>]*\shref\s*=\s*["']?"#, r#"/[^/"'\s>][^"'\s>]*"#);
    Regex::new(&format!(r"(?i-u){script}({path})|{link}({path}\.css)")).expect("the pattern is valid")
});

/// The same page on the port's own host, if a browser opens it as a whole page and there is such a host.
pub fn address(caller: &Caller, request: &Request, port: u16, path: &str) -> Option<String> {
    let is_frame = request.headers().get("sec-fetch-dest").is_some_and(|destination| destination != "document");
    if is_frame || !assets::opens_page(request) {
        return None;
    }
    let origin = caller.origin();
    let (name, own_port) = origin.host.split_at(origin.host.rfind(':').unwrap_or(origin.host.len()));
    let is_local = matches!(name, "localhost" | "127.0.0.1" | "[::1]") || name.ends_with(".localhost");
    // Browsers resolve every name under `localhost`, but to their own machine.
    let host_url = match &origin.host_url {
        Some(url) if is_local || !url.split(':').any(|part| part.ends_with(".localhost")) => url.clone(),
        None if is_local && origin.plain_prefix().is_empty() => {
            format!("{}://sandbox.localhost{own_port}", origin.scheme())
        }
        _ => return None,
    };
    let ticket = caller.ticket(Scope::Preview(port)).map(|ticket| format!("{TICKET_PARAMETER}={ticket}"));
    let query = request.uri().query().into_iter().chain(ticket.as_deref()).collect::<Vec<_>>().join("&");
    Some(host_url.replacen("://", &format!("://{port}-"), 1) + &crate::endpoint::join(path, &query))
}

/// A redirect to `address` if the page loads a script or a stylesheet from outside `prefix`, and otherwise the page.
pub async fn redirect_if_needed(page: Response, prefix: &str, address: &str) -> Response {
    let is_html =
        page.headers().get(header::CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"text/html"));
    if page.status() != StatusCode::OK || !is_html {
        return page;
    }
    let (head, body) = page.into_parts();
    let (mut rest, mut start, mut failure) = (body.into_data_stream().fuse(), Vec::new(), None);
    let reading = async {
        while start.len() < MAX_SEARCHED_BYTES && failure.is_none() {
            match rest.next().await {
                Some(Ok(chunk)) => start.extend_from_slice(&chunk),
                Some(Err(error)) => failure = Some(Err(error)),
                None => break,
            }
        }
    };
    let _ = tokio::time::timeout(SEARCH_TIMEOUT, reading).await;
    if LOADED_FROM_ROOT.captures_iter(&start).any(|found| !found.extract::<1>().1[0].starts_with(prefix.as_bytes())) {
        return ([(header::CACHE_CONTROL, "no-store")], Redirect::to(address)).into_response();
    }
    let read = stream::iter([Ok(Bytes::from(start))].into_iter().chain(failure));
    Response::from_parts(head, Body::from_stream(read.chain(rest)))
}
