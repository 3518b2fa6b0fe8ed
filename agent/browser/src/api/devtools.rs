//! The relay to Chromium's DevTools server.

use axum::body::Body;
use axum::extract::Request;
use axum::http::{HeaderValue, header};
use axum::response::Response;
use sandyard_core::proxy::{self, Upstream};
use sandyard_core::{ApiError, Caller, Registry, Scope, extract};
use serde_json::Value;
use url::Url;

use super::{App, State};

const MAX_DISCOVERY_BYTES: usize = 16 << 20;

pub fn register(registry: &mut Registry, browser: &App) {
    let mut api = registry.api(browser.clone());
    for path in ["/cdp/{*rest}", "/json", "/json/{*rest}"] {
        api.any(path, relay);
    }
}

/// One of Chromium's own WebSocket addresses, as the caller can reach it with no headers.
pub fn socket_link(caller: &Caller, local: &str) -> String {
    let path = local.find("/devtools/").map_or("", |start| &local[start..]);
    caller.ws_link(Scope::Cdp, &format!("/cdp{path}"))
}

async fn relay(browser: State, caller: Caller, mut request: Request) -> Result<Response, ApiError> {
    let session = browser.session().await?;
    // Clients expect to find a page.
    session.active_tab().await?;
    let endpoint = Url::parse(&session.endpoint).map_err(ApiError::internal)?;
    let asked = request.uri().path();
    let path = match asked.strip_prefix("/cdp").unwrap_or(asked).trim_end_matches('/') {
        // The id changes with each start. Ignoring it keeps an address valid across restarts.
        path if path.starts_with("/devtools/browser") => endpoint.path().to_owned(),
        path => path.to_owned(),
    };
    // Chromium refuses a foreign host or origin. Our credentials check has taken the place of that one.
    let headers = request.headers_mut();
    headers.insert(header::HOST, HeaderValue::from_static("127.0.0.1"));
    headers.remove(header::ORIGIN);
    let response = proxy::forward(request, &Upstream::Port(endpoint.port().unwrap_or_default()), &path).await?;
    if !path.starts_with("/json") {
        return Ok(response);
    }
    let (mut parts, body) = response.into_parts();
    let mut body = extract::read_body(body, MAX_DISCOVERY_BYTES).await?;
    if let Ok(mut found) = crate::cdp::parse(&String::from_utf8_lossy(&body)) {
        match &mut found {
            Value::Array(targets) => targets.iter_mut().for_each(|target| rewrite(target, &caller)),
            target => rewrite(target, &caller),
        }
        body = found.to_string().into_bytes();
    }
    parts.headers.remove(header::CONTENT_LENGTH);
    Ok(Response::from_parts(parts, Body::from(body)))
}

fn rewrite(target: &mut Value, caller: &Caller) {
    let Some(socket) = target["webSocketDebuggerUrl"].as_str().map(|local| socket_link(caller, local)) else { return };
    if let Some((inspector, (scheme, address))) = target.get_mut("devtoolsFrontendUrl").zip(socket.split_once("://")) {
        // Chromium's own link would hand the ticket to a copy of DevTools on another site.
        let address: String = url::form_urlencoded::byte_serialize(address.as_bytes()).collect();
        *inspector = format!("{}/cdp/devtools/inspector.html?{scheme}={address}", caller.base_link(Scope::Cdp)).into();
    }
    target["webSocketDebuggerUrl"] = socket.into();
}
