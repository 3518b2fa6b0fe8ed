//! The spans of one call: the ingress's as a server, its span as the sandbox's client, and the one that the agent reports.

use std::sync::Arc;
use std::time::SystemTime;

use axum::Router;
use axum::extract::{MatchedPath, Request};
use axum::middleware::map_request;
use http::header::CONTENT_LENGTH;
use http::{HeaderValue, Method, Response, StatusCode, Uri};
use sandyard_protocol::headers;
use sandyard_telemetry::{Report, Span};

use crate::audit::Line;

/// The template of a sandbox's base path on the shared origin.
pub const SHARED_BASE: &str = "/s/{namespace}/{name}";

pub struct Trace {
    exchange: Option<Exchange>,
    server: Arc<Span>,
    /// What stands before the agent's route in the caller's path.
    base: &'static str,
    route: Option<String>,
}

/// One attempt to send the request to a pod. Its spans end with the response's body.
struct Exchange {
    agent: Option<Span>,
    client: Span,
    method: Method,
    target: Uri,
    sent_at: SystemTime,
    is_answered: bool,
}

impl Trace {
    pub fn new(server: Arc<Span>) -> Box<Self> {
        Box::new(Self { exchange: None, server, base: "", route: None })
    }

    pub fn id(&self) -> String {
        self.server.trace_id()
    }

    pub fn set_scheme(&self, scheme: &'static str) {
        self.server.set("url.scheme", scheme);
    }

    /// `rest` stands until the agent reports its own route.
    pub fn set_route(&mut self, base: &'static str, rest: &str) {
        (self.base, self.route) = (base, Some([base, rest].concat()));
    }

    /// Asks the agent for its report, and passes the trace on to a previewed app.
    pub fn sending(&mut self, request: &mut Request) {
        self.exchange = self.server.client(request.method()).map(|client| {
            client.inject(request.headers_mut());
            request.headers_mut().insert(headers::SPAN, HeaderValue::from_static("1"));
            let (method, target) = (request.method().clone(), request.uri().clone());
            Exchange { agent: None, client, method, target, sent_at: SystemTime::now(), is_answered: false }
        });
    }

    pub fn received<B>(&mut self, sandbox: &str, response: &Response<B>) {
        let Some(exchange) = &mut self.exchange else { return };
        let (status, round_trip) = (response.status(), exchange.sent_at.elapsed().unwrap_or_default());
        exchange.is_answered = true;
        exchange.client.set_status(status);
        let report = response.headers().get(headers::SPAN);
        let Some(report) = report.and_then(|it| Report::from_header(it, exchange.target.path(), round_trip)) else {
            return;
        };
        // The agent's clock is not trusted, so the time on the network is split evenly.
        let start = exchange.sent_at + (round_trip - report.duration) / 2;
        let Some(agent) = exchange.client.agent(&exchange.method, start) else { return };
        agent.set("url.scheme", "http");
        agent.set("sandyard.sandbox", sandbox.to_owned());
        agent.set_status(status);
        if let Some(route) = report.route {
            agent.set_route(route);
            self.route = Some([self.base, route].concat());
        }
        match response.headers().contains_key(CONTENT_LENGTH) {
            true => agent.end_at(start + report.duration),
            // The agent works on for as long as it streams.
            false => exchange.agent = Some(agent),
        }
    }

    /// Of the audit `line`, a span gets no path.
    pub fn finish(self, line: &Line<'_>) {
        let server = self.server;
        if let Some(exchange) = self.exchange {
            if !exchange.is_answered {
                exchange.client.fail("no_response");
            }
            drop(exchange.agent);
        }
        if let Some(route) = &self.route {
            server.set_route(route);
        }
        let status = StatusCode::from_u16(line.status).unwrap_or_default();
        server.set_status(status);
        let reason = line.reason.map(|cause| format!("{cause:?}"));
        let texts = [
            ("client.address", Some(line.client)),
            ("sandyard.request_id", Some(line.request_id)),
            ("sandyard.sandbox", line.sandbox),
            ("sandyard.team", line.team),
            ("sandyard.refusal", reason.as_deref()),
            ("gen_ai.tool.name", line.tool.filter(|name| is_tool_name(name))),
        ];
        for (key, text) in texts {
            if let Some(text) = text {
                server.set(key, text.to_owned());
            }
        }
        // MCP reports a refusal inside a successful response.
        if let Some(reason) = reason.filter(|_| status.is_success()) {
            server.fail(reason);
        }
    }
}

/// A caller can send any text as a tool's name.
fn is_tool_name(name: &str) -> bool {
    name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte))
}

/// Names each call's span after the route that serves it.
pub fn name_routes(router: Router) -> Router {
    router.layer(map_request(async |request: Request| {
        request
            .extensions()
            .get::<MatchedPath>()
            .inspect(|route| sandyard_telemetry::set_current_route(route.as_str()));
        request
    }))
}
