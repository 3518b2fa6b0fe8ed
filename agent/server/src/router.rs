//! Finds the endpoint that a request is for, and hands both to the gate.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;

use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use futures::FutureExt;
use http::{Method, Uri};
use sandyard_core::Registry;
use sandyard_protocol::{credentials, headers, hello};
use serde_json::{Value, json};
use tower::ServiceExt;

use crate::endpoint::{Address, Endpoint, Target, join};
use crate::gate::Gate;
use crate::preview;

pub struct Router {
    paths: axum::Router,
    preview: Arc<Endpoint>,
    gate: Arc<Gate>,
}

impl Router {
    pub fn new(registry: &Registry, gate: Arc<Gate>, own_ports: &[u16]) -> Self {
        let mut by_path = BTreeMap::<&str, Vec<Target>>::new();
        for route in &registry.routes {
            let targets = by_path.entry(&route.path).or_default();
            assert!(targets.iter().all(|target| target.method != route.method), "{} is registered twice", route.path);
            targets.push(Target {
                method: route.method.clone(),
                handler: route.handler.clone(),
                is_activity: route.is_activity,
            });
        }
        let endpoint = |pattern: &str, targets| Arc::new(Endpoint { pattern: pattern.to_owned(), targets });
        let service = |endpoint: Arc<Endpoint>| {
            let gate = gate.clone();
            tower::service_fn(move |request| gate.clone().pass(endpoint.clone(), request).map(Ok::<_, Infallible>))
        };
        let mut paths = axum::Router::new().fallback_service(service(endpoint("<unmatched>", Vec::new())));
        for (path, targets) in by_path {
            paths = paths.route_service(path, service(endpoint(path, targets)));
        }
        let preview = Target { method: None, handler: preview::whole_host(own_ports), is_activity: true };
        Self { paths, preview: endpoint("<preview>", vec![preview]), gate }
    }

    pub async fn answer(self: Arc<Self>, mut request: Request) -> Response {
        if request.uri().path() == hello::PATH && request.headers().contains_key(headers::NONCE) {
            self.gate.wait_for_binding().await;
            return self.gate.greet(&request);
        }
        // In a cluster the ingress reads host names, since a sandbox's own name may begin with a number.
        let preview_port = match preview::picked_port(request.headers(), self.gate.is_standalone()) {
            Ok(port) => port,
            Err(error) => return error.into_response(),
        };
        let path_ticket = take_path_ticket(request.uri_mut());
        request.extensions_mut().insert(Address { path_ticket, preview_port });
        match preview_port {
            Some(_) => self.gate.clone().pass(self.preview.clone(), request).await,
            None => self.paths.clone().oneshot(request).await.into_response(),
        }
    }
}

fn take_path_ticket(uri: &mut Uri) -> Option<String> {
    let (ticket, path) = credentials::split_ticket_prefix(uri.path());
    let ticket = ticket?.to_owned();
    *uri = join(path, uri.query().unwrap_or_default()).parse().ok()?;
    Some(ticket)
}

/// Every route. One that takes any method has `null` for it.
pub fn table(registry: &Registry) -> Value {
    let routes = registry.routes.iter();
    routes.map(|route| json!({"method": route.method.as_ref().map(Method::as_str), "path": route.path})).collect()
}
