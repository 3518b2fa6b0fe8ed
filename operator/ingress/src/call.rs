//! One request from its arrival to the end of its answer: what it holds, and what is counted and logged of it.

use std::net::IpAddr;
use std::pin::Pin;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock, OnceLock};
use std::task::{Context, Poll};

use axum::body::Body;
use bytes::Bytes;
use http::request::Parts;
use http::{HeaderValue, Method, StatusCode, Uri};
use http_body::{Frame, SizeHint};
use k8s_openapi::jiff::Timestamp;
use sandyard_protocol::{headers, hello};
use tokio::time::Instant;

use crate::audit::{self, Line};
use crate::gateway::Gateway;
use crate::limits::SandboxPermit;
use crate::listener::Peer;
use crate::record::Record;
use crate::refusal::Cause;
use crate::trace::Trace;
use crate::tunnel::Tunnel;
use crate::upstream::Lease;

pub const NO_CREDENTIAL: &str = "none";
const MAX_REQUEST_ID_LENGTH: usize = 128;
/// The status that is counted when the caller leaves before there is an answer.
const CALLER_LEFT: u16 = 499;

pub struct Call {
    pub gateway: &'static Gateway,
    pub peer: Arc<Peer>,
    pub client: IpAddr,
    pub request_id: HeaderValue,
    pub sandbox: Option<Arc<Record>>,
    pub team: Option<Arc<str>>,
    pub preview_port: Option<u16>,
    pub credential: &'static str,
    pub tool: Option<Arc<OnceLock<String>>>,
    pub refused: Option<Cause>,
    pub share: Option<SandboxPermit>,
    pub lease: Option<Lease>,
    pub tunnel: Option<Tunnel>,
    pub started: Instant,
    pub trace: Option<Box<Trace>>,
    method: Method,
    uri: Uri,
    status: Option<StatusCode>,
}

impl Call {
    pub fn begin(gateway: &'static Gateway, peer: Arc<Peer>, request: &Parts) -> Box<Self> {
        let given_id = request.headers.get(headers::REQUEST_ID).filter(|id| is_request_id(id.as_bytes()));
        Box::new(Self {
            gateway,
            client: gateway.site.client(peer.address, &request.headers),
            peer,
            request_id: given_id.cloned().unwrap_or_else(new_request_id),
            sandbox: None,
            team: None,
            preview_port: None,
            credential: NO_CREDENTIAL,
            tool: None,
            refused: None,
            share: None,
            lease: None,
            tunnel: None,
            method: request.method.clone(),
            uri: request.uri.clone(),
            started: Instant::now(),
            trace: None,
            status: None,
        })
    }

    pub fn answered(&mut self, status: StatusCode) {
        let metrics = &self.gateway.metrics;
        self.status = Some(status);
        metrics.count_request(status);
        metrics.duration.observe(self.started.elapsed().as_secs_f64());
        self.refused.inspect(|cause| metrics.count_refusal(*cause));
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        if self.status.is_none() {
            self.answered(StatusCode::from_u16(CALLER_LEFT).expect("it has three digits"));
        }
        let (trace, is_logged) = (self.trace.take(), self.gateway.options.audit_log);
        if !is_logged && trace.is_none() {
            return;
        }
        let trace_id = trace.as_ref().map(|trace| trace.id());
        let line = Line {
            timestamp: Timestamp::now(),
            level: "INFO",
            target: "audit",
            request_id: self.request_id.to_str().unwrap_or_default(),
            trace_id: trace_id.as_deref(),
            client: &self.peer.client_text(self.client),
            sandbox: self.sandbox.as_ref().map(|sandbox| &*sandbox.key),
            team: self.team.as_deref(),
            method: self.method.as_str(),
            route: &audit::route(self.uri.path(), self.preview_port),
            tool: self.tool.as_ref().and_then(|tool| tool.get()).map(String::as_str),
            credential: self.credential,
            status: self.status.map_or(CALLER_LEFT, |status| status.as_u16()),
            reason: self.refused,
            duration_ms: self.started.elapsed().as_micros() as f64 / 1000.,
        };
        if is_logged {
            self.gateway.audit.write(&line);
        }
        if let Some(trace) = trace {
            trace.finish(&line);
        }
    }
}

fn is_request_id(id: &[u8]) -> bool {
    (1..=MAX_REQUEST_ID_LENGTH).contains(&id.len()) && id.iter().all(u8::is_ascii_graphic)
}

/// Unique among replicas, at the cost of one addition.
fn new_request_id() -> HeaderValue {
    static NEXT: LazyLock<AtomicU64> =
        LazyLock::new(|| u64::from_str_radix(&hello::nonce()[..16], 16).expect("a nonce is hex digits").into());
    let mut digits = [0; 16];
    hex::encode_to_slice(NEXT.fetch_add(1, Ordering::Relaxed).to_be_bytes(), &mut digits).expect("16 digits fit");
    HeaderValue::from_bytes(&digits).expect("digits are a header value")
}

/// The body of an answer, which ends its call when it has been sent or given up.
pub struct Answer {
    pub body: Body,
    pub _call: Option<Box<Call>>,
}

impl http_body::Body for Answer {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        Pin::new(&mut self.body).poll_frame(context)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
