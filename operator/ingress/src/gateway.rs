//! What all requests share, and the choice of who answers each.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use http::header::CONNECTION;
use http::request::Parts;
use http::{HeaderValue, Method, Request};
use hyper::body::{Body as _, Incoming};
use sandyard_protocol::headers::REQUEST_ID;
use sandyard_telemetry::Span;
use serde_json::json;

use crate::address::{HostLabel, SandboxPath, has_dot_segment};
use crate::audit::Audit;
use crate::call::{Answer, Call, NO_CREDENTIAL};
use crate::fleet::Fleet;
use crate::index::Index;
use crate::keyring::Keyring;
use crate::limits::Limits;
use crate::listener::Peer;
use crate::metrics::Metrics;
use crate::origin::Site;
use crate::proxy::{self, AddressForm};
use crate::refusal::{Cause, Refusal, page};
use crate::trace::Trace;
use crate::{Options, isolation};

/// For load balancers, which see only the public port.
const HEALTH_PATH: &str = "/health";

pub struct Gateway {
    pub options: Options,
    pub client: kube::Client,
    pub site: Site,
    pub index: Index,
    pub keyring: Keyring,
    pub limits: Limits,
    pub metrics: Metrics,
    pub audit: Audit,
    pub fleet: Option<Fleet>,
    /// Once the ingress is stopping, each answer tells its client to connect again, and so to another replica.
    pub draining: AtomicBool,
}

impl Gateway {
    pub fn new(options: Options, client: kube::Client, registry: &prometheus::Registry) -> anyhow::Result<Self> {
        let metrics = Metrics::new(registry)?;
        Ok(Self {
            site: Site::new(&options.public_url, &options.domain, &options.trusted_proxies),
            index: Index::default(),
            keyring: Keyring::new(),
            limits: Limits::new(&options, &metrics),
            audit: Audit::new(metrics.audit_lines_dropped.clone()),
            fleet: options.fleet_namespace.as_deref().map(|namespace| Fleet::new(client.clone(), namespace, &options)),
            draining: AtomicBool::new(false),
            metrics,
            options,
            client,
        })
    }

    pub async fn answer(&'static self, peer: Arc<Peer>, request: Request<Incoming>) -> Response<Answer> {
        let (request, body) = request.into_parts();
        let has_body = !body.is_end_stream();
        let (wants_page, may_reload) = (page::is_wanted(&request.headers), request.method == Method::GET);
        let mut call = Call::begin(self, peer, &request);
        let span = (request.uri.path() != HEALTH_PATH).then(|| Span::server(&request.method, &request.headers));
        let span = span.flatten().map(Arc::new);
        call.trace = span.clone().map(Trace::new);
        let outcome = {
            let dispatching = pin!(dispatch(&mut call, request, body));
            Span::scope(span.as_deref(), dispatching).await
        };
        let mut response = outcome.unwrap_or_else(|refusal| {
            call.refused = Some(refusal.cause);
            let mut response = if wants_page { refusal.to_page(may_reload) } else { refusal.to_json() };
            isolation::allow_any_origin(response.headers_mut());
            response
        });
        call.answered(response.status());
        response.headers_mut().insert(REQUEST_ID, call.request_id.clone());
        if let Some(tunnel) = call.tunnel.take() {
            tokio::spawn(tunnel.relay(call));
            return response.map(|body| Answer { body, _call: None });
        }
        // Idle unauthenticated connections must not use up those that callers with a credential need.
        let is_in_the_way = call.credential == NO_CREDENTIAL && self.limits.is_crowded();
        // An unread body ends the connection, and a client that is not told would lose its next request.
        let may_be_unread = has_body && call.refused.is_some();
        if self.draining.load(Ordering::Relaxed) || is_in_the_way || may_be_unread {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        response.map(|body| Answer { body, _call: Some(call) })
    }
}

async fn dispatch(call: &mut Call, request: Parts, body: Incoming) -> Result<Response<Body>, Refusal> {
    let site = &call.gateway.site;
    let uri = request.uri.clone();
    let path = uri.path();
    if request.method == Method::CONNECT || !path.starts_with('/') {
        return Err(Refusal::new(Cause::MethodNotAllowed, "the ingress serves only paths, and is not a forward proxy"));
    }
    if has_dot_segment(path) {
        return Err(Refusal::bad_request("the path has a . or .. segment"));
    }
    let origin = site.origin(call.peer.address, call.peer.tls, &request.headers).map_err(Refusal::bad_request)?;
    if let Some(trace) = &call.trace {
        trace.set_scheme(origin.scheme());
    }
    if let Some(routing) = crate::e2b::E2bRoute::of(call.gateway, &origin, &request) {
        return Ok(Box::pin(crate::e2b::serve(call, &origin, routing, request, body)).await);
    }
    let routing = if let Some(label) = HostLabel::parse(&origin.host, &site.domain) {
        AddressForm::OwnHost(label)
    } else if let Some(path) = SandboxPath::parse(path) {
        AddressForm::SharedPath(path)
    } else if path == HEALTH_PATH {
        return Ok(axum::Json(json!({"status": "ok"})).into_response());
    } else if let Some(fleet) = &call.gateway.fleet {
        if let Some(trace) = call.trace.as_mut().filter(|_| matches!(path, "/mcp" | "/mcp/")) {
            trace.set_route("", "/mcp");
        }
        // Boxed, so that requests for sandboxes do not carry its state.
        return Box::pin(fleet.serve(call, &origin, request, body)).await;
    } else {
        return Err(Refusal::nothing_here());
    };
    proxy::serve(call, &origin, routing, &uri, request, body).await
}
