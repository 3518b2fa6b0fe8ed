//! The agent's span for a request. A standalone agent exports it, and one in a pod reports it to the ingress.

use std::time::Instant;

use axum::body::Body;
use axum::extract::Request;
use axum::response::Response;
use http_body_util::BodyExt;
use sandyard_protocol::{headers, paths};
use sandyard_telemetry::{Report, Span};

use super::CalledTool;
use crate::endpoint::Endpoint;

pub enum Trace<'a> {
    Exported(Span),
    Reported { route: Option<&'a str>, started: Instant },
}

impl<'a> Trace<'a> {
    pub fn begin(endpoint: &'a Endpoint, request: &mut Request) -> Option<Self> {
        let route = Some(endpoint.pattern.as_str()).filter(|pattern| pattern.starts_with('/'));
        if request.headers_mut().remove(headers::SPAN).is_some() {
            return Some(Self::Reported { route, started: Instant::now() });
        }
        // Probes and page assets would drown the calls.
        if route.is_some_and(|route| paths::is_public(request.method(), route, None)) {
            return None;
        }
        let span = Span::server(request.method(), request.headers())?;
        span.set("url.scheme", "http");
        route.inspect(|route| span.set_route(route));
        span.inject(request.headers_mut());
        Some(Self::Exported(span))
    }

    pub fn finish(self, mut response: Response) -> Response {
        match self {
            Self::Reported { route, started } => {
                if let Some(report) = (Report { duration: started.elapsed(), route }).to_header() {
                    response.headers_mut().insert(headers::SPAN, report);
                }
                response
            }
            Self::Exported(span) => {
                span.set_status(response.status());
                if let Some(CalledTool(tool)) = response.extensions().get() {
                    span.set("gen_ai.tool.name", tool.clone());
                }
                response.map(|body| {
                    Body::new(body.map_err(move |error| {
                        let _lives_with_the_body = &span;
                        error
                    }))
                })
            }
        }
    }
}
