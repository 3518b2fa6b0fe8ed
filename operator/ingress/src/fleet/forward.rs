//! Carries an MCP message to its session's sandbox byte for byte, and streams the answer back.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures::StreamExt;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use http::{HeaderMap, Request, StatusCode};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use serde_json::Value;

use super::session::Session;
use super::team::{CreateRequest, Team};
use crate::address::SandboxPath;
use crate::auth::Proof;
use crate::call::Call;
use crate::deliver::{self, Payload};
use crate::hold::Intent;
use crate::isolation::{self, Exposure};
use crate::origin::Origin;
use crate::proxy;
use crate::record::Record;
use crate::refusal::{Cause, Refusal, explain};

const EVENT_STREAM: &str = "text/event-stream";
const MAX_ERROR_BYTES: usize = 4096;
const ERROR_TIMEOUT: Duration = Duration::from_secs(2);

/// One message on its way.
pub struct Forward<'a> {
    pub origin: &'a Origin,
    pub team: &'a Team,
    pub session: &'a Session,
    /// At the sandbox, with its query.
    pub path: String,
    pub headers: &'a HeaderMap,
    pub body: Bytes,
}

impl Forward<'_> {
    /// `as_failure` makes the message that ends a stream which the sandbox broke off.
    pub async fn call_tool(
        &self,
        call: &mut Call,
        as_failure: impl Fn(&Refusal) -> Value + Clone + Send + 'static,
    ) -> Result<Response, Refusal> {
        let mut may_retry = true;
        let (answer, body) = loop {
            let (sandbox, _) = self.team.ensure(self.session, &CreateRequest::default()).await?;
            match self.send(call, sandbox, Intent::Use).await {
                // It was deleted before anything was sent, so the session gets a new one.
                Err(refusal) if refusal.cause == Cause::NotFound && may_retry => may_retry = false,
                outcome => break outcome?.into_parts(),
            }
        };

        // The client holds the fleet key, so nothing of this hostile answer but its body may steer it.
        if !matches!(answer.status, StatusCode::OK | StatusCode::BAD_REQUEST) {
            let why = message_in(body).await.map(|message| format!(": {message}")).unwrap_or_default();
            let message = format!("the sandbox answered with status {}{why}", answer.status);
            return Err(Refusal::new(Cause::BadGateway, message));
        }
        let is_stream =
            answer.headers.get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(EVENT_STREAM.as_bytes()));
        let (kind, body) = match call.sandbox.clone().filter(|_| is_stream) {
            None => ("application/json", Body::new(body)),
            Some(sandbox) => {
                let gateway = call.gateway;
                let events = body.into_data_stream().then(move |chunk| {
                    let (sandbox, as_failure) = (sandbox.clone(), as_failure.clone());
                    async move {
                        let error = match chunk {
                            Ok(events) => return Ok::<_, Infallible>(events),
                            Err(error) => explain(&error),
                        };
                        let cause = deliver::disconnect_cause(gateway, &sandbox).await.unwrap_or(error);
                        Ok(format!("\n\ndata: {}\n\n", as_failure(&deliver::no_answer(&sandbox, &cause))).into())
                    }
                });
                (EVENT_STREAM, Body::from_stream(events))
            }
        };
        let mut response = (answer.status, [(CONTENT_TYPE, kind)], body).into_response();
        response.headers_mut().remove(CONTENT_LENGTH);
        isolation::sanitize_response(response.headers_mut(), Exposure::SharedOrigin);
        Ok(response)
    }

    /// A session with no pod has nothing to cancel, so none is made or woken.
    pub async fn cancel(&self, call: &mut Call) -> Response {
        if let Some(sandbox) = self.team.indexed(self.session.as_str()).filter(|sandbox| sandbox.route.is_some()) {
            call.refused = self.send(call, sandbox, Intent::Probe).await.err().map(|refusal| refusal.cause);
        }
        StatusCode::ACCEPTED.into_response()
    }

    async fn send(&self, call: &mut Call, sandbox: Arc<Record>, intent: Intent) -> Result<Response<Incoming>, Refusal> {
        let (gateway, origin) = (call.gateway, self.origin);
        call.sandbox = Some(sandbox.clone());
        call.share = Some(gateway.limits.request(&sandbox, false)?);
        let (mut head, ()) = Request::post(&self.path).body(()).map_err(Refusal::bad_request)?.into_parts();
        let passed = self.headers.iter().filter(|(name, _)| is_passed_on(name.as_str()));
        head.headers.extend(passed.map(|(name, value)| (name.clone(), value.clone())));
        let prefix = [origin.prefix.as_str(), SandboxPath::ROOT, &sandbox.key].concat();
        let host_url = gateway.site.host_url(origin, &sandbox.label);
        proxy::set_forwarding_headers(&mut head.headers, call, origin, &prefix, &host_url);
        let proof = Proof::FleetKey(self.team.name.clone());
        deliver::send(call, sandbox, intent, Some(&proof), head, Payload::Kept(self.body.clone())).await
    }
}

fn is_passed_on(header: &str) -> bool {
    matches!(header, "accept" | "content-type" | "traceparent" | "tracestate" | "baggage")
        || (header.starts_with("mcp-") && header != "mcp-session-id")
}

async fn message_in(error: Incoming) -> Option<String> {
    let reading = axum::body::to_bytes(Body::new(error), MAX_ERROR_BYTES);
    let error: Value = serde_json::from_slice(&tokio::time::timeout(ERROR_TIMEOUT, reading).await.ok()?.ok()?).ok()?;
    error["message"].as_str().map(str::to_owned)
}
