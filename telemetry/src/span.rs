//! Spans in the form of OpenTelemetry's HTTP conventions. They take route templates, and never a path, query or body.

use std::future::poll_fn;
use std::pin::Pin;
use std::time::SystemTime;

use http::{HeaderMap, HeaderName, Method, StatusCode};
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{FutureExt, Span as _, SpanBuilder, SpanKind, Status, TraceContextExt, Tracer};
use opentelemetry::{Context, KeyValue, Value};
use opentelemetry_http::{HeaderExtractor, HeaderInjector};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::SdkTracer;

use crate::TRACERS;

const METHODS: [&str; 9] = ["GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS", "CONNECT", "TRACE"];
const TRACEPARENT: HeaderName = HeaderName::from_static("traceparent");
const TRACESTATE: HeaderName = HeaderName::from_static("tracestate");
/// What the W3C's standard asks to have passed on. Every span carries a copy.
const MAX_TRACESTATE_BYTES: usize = 512;

/// A span that is being recorded. It ends when dropped.
pub struct Span {
    context: Context,
    kind: SpanKind,
}

/// What the name of an HTTP span starts with, as a value of its context.
struct Verb(&'static str);

impl Span {
    /// For a request that has arrived, in its caller's trace. `None` when traces are off or it is not sampled.
    #[inline]
    pub fn server(method: &Method, headers: &HeaderMap) -> Option<Self> {
        let tracer = &TRACERS.get()?.own;
        Self::http(tracer, &remote_parent(headers), SpanKind::Server, method, SystemTime::now())
    }

    /// For a step of the request that is being served, if that is traced.
    pub fn step(name: &'static str) -> Option<Self> {
        let tracer = &TRACERS.get()?.own;
        let parent = Some(Context::current()).filter(Context::has_active_span)?;
        Self::start(tracer, &parent, SpanKind::Internal, SpanBuilder::from_name(name))
    }

    /// For a request that is sent on.
    pub fn client(&self, method: &Method) -> Option<Self> {
        Self::http(&TRACERS.get()?.own, &self.context, SpanKind::Client, method, SystemTime::now())
    }

    /// For the agent's side of the request that this client span sent.
    pub fn agent(&self, method: &Method, start: SystemTime) -> Option<Self> {
        Self::http(&TRACERS.get()?.agents, &self.context, SpanKind::Server, method, start)
    }

    fn http(tracer: &SdkTracer, parent: &Context, kind: SpanKind, method: &Method, start: SystemTime) -> Option<Self> {
        let known = METHODS.into_iter().find(|known| *known == method);
        let verb = known.unwrap_or("HTTP");
        let method = KeyValue::new("http.request.method", known.unwrap_or("_OTHER"));
        let builder = SpanBuilder::from_name(verb).with_start_time(start).with_attributes([method]);
        Self::start(tracer, &parent.with_value(Verb(verb)), kind, builder)
    }

    fn start(tracer: &SdkTracer, parent: &Context, kind: SpanKind, builder: SpanBuilder) -> Option<Self> {
        let span = tracer.build_with_context(builder.with_kind(kind.clone()), parent);
        span.is_recording().then(|| Self { context: parent.with_span(span), kind })
    }

    pub fn trace_id(&self) -> String {
        self.context.span().span_context().trace_id().to_string()
    }

    pub fn set(&self, key: &'static str, value: impl Into<Value>) {
        self.context.span().set_attribute(KeyValue::new(key, value));
    }

    pub fn set_route(&self, route: &str) {
        set_route(&self.context, route);
    }

    /// Status 4xx is the caller's error, so it fails only a client span.
    pub fn set_status(&self, status: StatusCode) {
        self.set("http.response.status_code", i64::from(status.as_u16()));
        if status.is_server_error() || (status.is_client_error() && self.kind == SpanKind::Client) {
            self.fail(status.as_str().to_owned());
        }
    }

    /// `kind` is one of a few fixed words. A message could quote the request.
    pub fn fail(&self, kind: impl Into<Value>) {
        self.set("error.type", kind);
        self.context.span().set_status(Status::error(""));
    }

    pub fn add_event(&self, name: &'static str) {
        self.context.span().add_event(name, Vec::new());
    }

    /// Makes this span the parent of whoever receives the request.
    pub fn inject(&self, request: &mut HeaderMap) {
        TraceContextPropagator::new().inject_context(&self.context, &mut HeaderInjector(request));
        if request.get(TRACESTATE).is_some_and(|state| state.is_empty()) {
            request.remove(TRACESTATE);
        }
    }

    pub fn end_at(self, end: SystemTime) {
        self.context.span().end_with_timestamp(end);
    }

    /// Runs `future` with `span` as the parent of its steps.
    pub fn scope<F: Future>(span: Option<&Self>, mut future: Pin<&mut F>) -> impl Future<Output = F::Output> {
        poll_fn(move |task| {
            let _current = span.map(|span| span.context.clone().attach());
            future.as_mut().poll(task)
        })
    }
}

impl Drop for Span {
    fn drop(&mut self) {
        self.context.span().end();
    }
}

/// Keeps a future that is about to be spawned in the trace of the request that is being served.
pub fn in_current_trace<F: Future>(future: F) -> impl Future<Output = F::Output> {
    future.with_current_context()
}

/// Names the span of the request that is being served.
pub fn set_current_route(route: &str) {
    set_route(&Context::current(), route);
}

fn set_route(context: &Context, route: &str) {
    let Some(Verb(verb)) = context.get() else { return };
    let span = context.span();
    span.update_name(format!("{verb} {route}"));
    // The conventions require a path, and allow it to be scrubbed.
    span.set_attributes(["http.route", "url.path"].map(|key| KeyValue::new(key, route.to_owned())));
}

fn remote_parent(request: &HeaderMap) -> Context {
    let mut fields = HeaderMap::new();
    for name in [TRACEPARENT, TRACESTATE] {
        let value = request.get(&name).filter(|value| value.len() <= MAX_TRACESTATE_BYTES);
        fields.extend(value.map(|value| (name, value.clone())));
    }
    TraceContextPropagator::new().extract_with_context(&Context::new(), &HeaderExtractor(&fields))
}
