//! Previews: a port inside the sandbox, picked by path, header or host name.

mod host_check;
mod own_host;

use std::net::Ipv4Addr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::handler::Handler;
use axum::response::{IntoResponse, Response};
use http::{HeaderMap, HeaderValue, StatusCode, header};
use sandyard_core::routes::RouteHandler;
use sandyard_core::{ApiError, Caller, Origin, Registry, assets};
use sandyard_protocol::{e2b, headers};

use crate::endpoint::Address;
use host_check::HostChecks;

struct Previews {
    /// The agent's own, which a preview never reaches.
    own_ports: Vec<u16>,
    host_checks: HostChecks,
}

pub fn register(registry: &mut Registry, own_ports: &[u16]) {
    let mut api = registry.api(Previews::new(own_ports));
    for root in ["/proxy", "/absproxy"] {
        for rest in ["", "/", "/{*rest}"] {
            api.any(&format!("{root}/{{port}}{rest}"), by_path);
        }
    }
}

/// The handler of every path, once [`picked_port`] has found one.
pub fn whole_host(own_ports: &[u16]) -> RouteHandler {
    let previews = Previews::new(own_ports);
    Arc::new(move |request| Box::pin(by_host.call(request, previews.clone())))
}

/// The port that the header names, or else a host name of the form `{port}-{anything}`.
pub fn picked_port(fields: &HeaderMap, read_host: bool) -> Result<Option<u16>, ApiError> {
    if let Some(port) = fields.get(headers::PROXY_PORT) {
        return parse_port(&String::from_utf8_lossy(port.as_bytes())).map(Some);
    }
    Ok(if read_host { port_in_host(&Origin::from_headers(fields, None).host) } else { None })
}

fn port_in_host(host: &str) -> Option<u16> {
    let label = host.split(['.', ':']).next()?;
    let (port, _) = label.split_once('-')?;
    // Wildcard DNS services spell an address with dashes, as in `10-0-0-1.example`.
    label.replace('-', ".").parse::<Ipv4Addr>().is_err().then(|| parse_port(port).ok())?
}

fn parse_port(text: &str) -> Result<u16, ApiError> {
    let port = text.parse().ok().filter(|port| *port > 0 && text.bytes().all(|byte| byte.is_ascii_digit()));
    port.ok_or_else(|| ApiError::bad_request(format!("a port is a number from 1 to 65535, not {text:?}")))
}

async fn by_host(State(previews): State<Arc<Previews>>, caller: Caller, request: Request) -> Response {
    let port = request.extensions().get::<Address>().and_then(|address| address.preview_port).unwrap_or_default();
    let (path, for_person) = (request.uri().path().to_owned(), assets::opens_page(&request));
    let outcome = previews.forward(&caller, request, port, "", &path).await;
    let is_closed = outcome.as_ref().is_err_and(|error| error.status == StatusCode::BAD_GATEWAY);
    let mut response = answer(outcome, for_person).await;
    if is_closed {
        response.headers_mut().insert(e2b::PORT_CLOSED, HeaderValue::from_static("1"));
    }
    response
}

async fn by_path(State(previews): State<Arc<Previews>>, caller: Caller, request: Request) -> Response {
    let for_person = assets::opens_page(&request);
    answer(previews.forward_by_path(&caller, request).await, for_person).await
}

async fn answer(outcome: Result<Response, ApiError>, for_person: bool) -> Response {
    match outcome {
        Err(error) if for_person => assets::error_as_page(error.into_response()).await,
        outcome => outcome.into_response(),
    }
}

impl Previews {
    fn new(own_ports: &[u16]) -> Arc<Self> {
        Arc::new(Self { own_ports: own_ports.to_vec(), host_checks: HostChecks::default() })
    }

    async fn forward_by_path(&self, caller: &Caller, mut request: Request) -> Result<Response, ApiError> {
        // Taken from the path as it was sent, since the app must see its own escapes.
        let path = request.uri().path().to_owned();
        let mut segments = path.splitn(4, '/').skip(1);
        let [root, port, rest] = [(); 3].map(|()| segments.next().unwrap_or_default());
        let (hidden, port, seen) = (format!("/proxy/{port}"), parse_port(port)?, format!("/{rest}"));
        if root != "proxy" {
            return self.forward(caller, request, port, "", &path).await;
        }
        let Some(address) = own_host::address(caller, &request, port, &seen) else {
            return self.forward(caller, request, port, &hidden, &seen).await;
        };
        // The page is searched, so it must come as text.
        request.headers_mut().remove(header::ACCEPT_ENCODING);
        let page = self.forward(caller, request, port, &hidden, &seen).await?;
        let plain_prefix = caller.origin().plain_prefix();
        let prefix = if plain_prefix.is_empty() { &hidden } else { plain_prefix };
        Ok(own_host::redirect_if_needed(page, prefix, &address).await)
    }

    /// The app sees `path`. `hidden` is what stands between the caller's prefix and that.
    async fn forward(
        &self,
        caller: &Caller,
        mut request: Request,
        port: u16,
        hidden: &str,
        path: &str,
    ) -> Result<Response, ApiError> {
        if self.own_ports.contains(&port) {
            let error =
                ApiError::new(StatusCode::FORBIDDEN, format!("port {port} is the agent's own and cannot be previewed"));
            return Err(error.hint("Start the app on another port."));
        }
        let origin = caller.origin();
        let prefix = format!("{}{hidden}", origin.plain_prefix());
        let fields = request.headers_mut();
        fields.remove(headers::PROXY_PORT);
        for (name, value) in [
            (header::HOST, origin.host.as_str()),
            (headers::FORWARDED_HOST, &origin.host),
            (headers::FORWARDED_PROTO, origin.scheme()),
            (headers::FORWARDED_PREFIX, &prefix),
        ] {
            if let Some(value) = HeaderValue::from_str(value).ok().filter(|value| !value.is_empty()) {
                fields.insert(name, value);
            }
        }
        let mut response = self.host_checks.forward(request, port, path).await.map_err(|error| match error.status {
            StatusCode::BAD_GATEWAY => error.hint(format!("Start the app on port {port}, or wait until it is up.")),
            _ => error,
        })?;
        let location = response.headers().get(header::LOCATION).and_then(|location| location.to_str().ok());
        if let Some(location) = location.and_then(|location| relocate(location, port, &prefix, &caller.path(hidden))) {
            response.headers_mut().insert(header::LOCATION, location);
        }
        Ok(response)
    }
}

/// Keeps a redirect to a path of the app inside the preview, whether or not the app heeded the prefix it was `told`.
fn relocate(location: &str, port: u16, told: &str, whole: &str) -> Option<HeaderValue> {
    let location = location.strip_prefix(&format!("http://localhost:{port}")).unwrap_or(location);
    if !location.starts_with('/') || location.starts_with("//") {
        return None;
    }
    let path = location.strip_prefix(told).filter(|path| path.starts_with('/')).unwrap_or(location);
    format!("{whole}{path}").try_into().ok()
}
