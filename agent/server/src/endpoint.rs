//! What the router finds for a request, and the gate calls.

use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use http::{Method, StatusCode, header};
use sandyard_core::routes::RouteHandler;
use sandyard_core::{ApiError, ErrorCode};

/// The handlers of one path.
pub struct Endpoint {
    /// What logs and metrics call it. Unlike the path, it holds nothing that a caller chose.
    pub pattern: String,
    pub targets: Vec<Target>,
}

pub struct Target {
    pub method: Option<Method>,
    pub handler: RouteHandler,
    pub is_activity: bool,
}

/// What the router took out of a request's address, in its extensions.
#[derive(Clone, Default)]
pub struct Address {
    pub path_ticket: Option<String>,
    /// Set when a header or the host name picks a port.
    pub preview_port: Option<u16>,
}

impl Endpoint {
    pub fn target(&self, method: &Method) -> Option<&Target> {
        let find = |wanted: Option<&Method>| self.targets.iter().find(|target| target.method.as_ref() == wanted);
        find(Some(method))
            .or_else(|| find(Some(&Method::GET)).filter(|_| method == Method::HEAD))
            .or_else(|| find(None))
    }

    /// The answer to a request that has no target.
    pub fn refusal(&self, request: &Request) -> Response {
        let allowed: Vec<&str> =
            self.targets.iter().filter_map(|target| Some(target.method.as_ref()?.as_str())).collect();
        let (path, allowed) = (request.uri().path(), allowed.join(", "));
        if allowed.is_empty() {
            return ApiError::not_found(format!("no such route: {path}"))
                .code(ErrorCode::RouteNotFound)
                .hint("/v1/docs lists the routes.")
                .into_response();
        }
        let error =
            ApiError::new(StatusCode::METHOD_NOT_ALLOWED, format!("{path} takes {allowed}, not {}", request.method()));
        ([(header::ALLOW, allowed)], error).into_response()
    }
}

impl Target {
    /// Whether the answer comes from another server in the sandbox.
    pub fn is_relay(&self) -> bool {
        self.method.is_none()
    }
}

/// A path with its query, if it has one.
pub fn join(path: &str, query: &str) -> String {
    if query.is_empty() { path.to_owned() } else { format!("{path}?{query}") }
}
