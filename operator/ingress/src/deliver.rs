//! Sends a request to its sandbox so that it runs at most once, and finds out why when no answer comes.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use bytes::Bytes;
use http::request::Parts;
use http::{HeaderMap, HeaderName, Request, Response};
use http_body::Body as _;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use sandyard_crds::Reason;
use sandyard_protocol::headers;
use tokio::time::Instant;

use crate::auth::{Checker, Proof};
use crate::call::Call;
use crate::gateway::Gateway;
use crate::hold::{self, Intent};
use crate::index::Locator;
use crate::record::Record;
use crate::refusal::{Cause, Refusal, explain};

/// A body up to this size is kept until it is answered, so that it can go to the next pod.
const MAX_KEPT_BYTES: u64 = 64 << 10;
/// How often a request that has not run may go to another connection.
const MAX_SENDS: usize = 5;
/// How long the kubelet and the controller are given to report why a pod broke off.
const CAUSE_TIMEOUT: Duration = Duration::from_secs(10);
const GREETING_INTERVAL: Duration = Duration::from_millis(250);
/// The whole seconds for which a request was held. The agent answers an MCP call that much sooner.
const WAITED: HeaderName = HeaderName::from_static("x-sandyard-waited");

/// A request's body.
pub enum Payload {
    Kept(Bytes),
    /// It can be sent only once, so the pod is first asked whether it takes work.
    Streamed(Body),
}

impl Payload {
    pub async fn read(body: Body) -> Result<Self, Refusal> {
        if body.is_end_stream() {
            return Ok(Self::Kept(Bytes::new()));
        } else if body.size_hint().upper().is_none_or(|length| length > MAX_KEPT_BYTES) {
            return Ok(Self::Streamed(body));
        }
        let whole = body.collect().await.map_err(|error| Refusal::bad_request(explain(&error)))?;
        Ok(Self::Kept(whole.to_bytes()))
    }
}

/// Sends the request with the ticket for `proof`. The connection stays with `call` until the answer has been read.
pub async fn send(
    call: &mut Call,
    mut sandbox: Arc<Record>,
    intent: Intent,
    proof: Option<&Proof>,
    head: Parts,
    payload: Payload,
) -> Result<Response<Incoming>, Refusal> {
    let admitted = sandbox.clone();
    let (kept, mut body) = match payload {
        Payload::Kept(bytes) if bytes.is_empty() => (Some(bytes), Body::empty()),
        Payload::Kept(bytes) => (Some(bytes.clone()), Body::from(bytes)),
        Payload::Streamed(body) => (None, body),
    };
    // hyper reuses a request's map for the response and that one for the next request, so the first send gets the
    // original and a later one is made from a plain list.
    let Parts { method, uri, headers: fields, .. } = head;
    let mut copy = Vec::with_capacity(fields.len());
    copy.extend(fields.iter().map(|(name, value)| (name.clone(), value.clone())));
    let mut fields = Some(fields);
    let mut sends = 0;
    loop {
        let must_stay_awake = intent == Intent::Use && sandbox.can_sleep;
        let route = sandbox.route.as_ref().filter(|_| !sandbox.suspended && kept.is_some() && sends == 0);
        let mut lease = match route.and_then(|route| route.take_fresh(must_stay_awake)) {
            Some(lease) => lease,
            // Boxed, so that the state of waiting adds nothing to the requests that do not wait.
            None => Box::pin(hold::connect_when_ready(call.gateway, &mut sandbox, intent, call.started)).await?,
        };
        let mut request = Request::new(body);
        (*request.method_mut(), *request.uri_mut()) = (method.clone(), uri.clone());
        *request.headers_mut() = fields.take().unwrap_or_else(|| HeaderMap::from_iter(copy.iter().cloned()));
        if let Some(proof) = proof {
            recheck_credential(call.gateway, proof, &admitted, &sandbox)?;
            request.headers_mut().insert(headers::TICKET, lease.ticket_for(proof));
        }
        let waited = call.started.elapsed().as_secs();
        if waited > 0 && call.preview_port.is_none() {
            request.headers_mut().insert(WAITED, waited.into());
        }
        if let Some(trace) = &mut call.trace {
            trace.sending(&mut request);
        }
        sends += 1;
        let outcome = lease.send(request).await;
        if let (Some(trace), Ok(response)) = (&mut call.trace, &outcome) {
            trace.received(&sandbox.key, response);
        }
        body = match outcome {
            // An agent that is draining or falling asleep has run nothing.
            Ok(response) if response.headers().contains_key(headers::ASLEEP) => {
                lease.close_all();
                Body::from(kept.clone().filter(|_| sends < MAX_SENDS).ok_or_else(|| {
                    Refusal::new(Cause::NotReady, format!("the pod of sandbox {} is stopping", sandbox.key))
                        .hint("the request did not run; send it again")
                })?)
            }
            Ok(response) => {
                (call.lease, call.sandbox) = (Some(lease), Some(sandbox));
                return Ok(response);
            }
            Err(mut error) => match error.take_message().filter(|_| sends < MAX_SENDS) {
                Some(unsent) => unsent.into_body(),
                None => {
                    let error = error.into_error();
                    let has_broken = !error.is_user() && !error.is_parse() && intent != Intent::Anonymous;
                    let cause =
                        if has_broken { Box::pin(disconnect_cause(call.gateway, &sandbox)).await } else { None };
                    return Err(no_answer(&sandbox, &cause.unwrap_or_else(|| explain(&error))));
                }
            },
        };
    }
}

/// A credential that was revoked while its request was held must not be exchanged for a ticket under a newer secret.
fn recheck_credential(gateway: &Gateway, proof: &Proof, admitted: &Record, now: &Record) -> Result<(), Refusal> {
    let what = match proof {
        Proof::Key | Proof::Ticket(_) if admitted.digest != now.digest => "the sandbox's key was changed",
        Proof::Ticket(_) if admitted.salt != now.salt => "the fleet key was changed",
        Proof::Ticket(ticket) if now.is_signed_out(ticket) => "its sender signed out",
        Proof::FleetKey(team) if gateway.keyring.is_revoked(team) => "the fleet key was changed",
        _ => return Ok(()),
    };
    Err(Refusal::new(Cause::Unauthorized, format!("{what} while this request waited")))
}

pub fn no_answer(sandbox: &Record, cause: &str) -> Refusal {
    Refusal::new(Cause::BadGateway, format!("sandbox {} gave no answer: {cause}", sandbox.key))
        .hint("the request may have run, in whole or in part")
}

/// Why the pod closed a connection. Status gives the cause for a container or a pod, and the agent for its own restart.
pub async fn disconnect_cause(gateway: &Gateway, before: &Record) -> Option<String> {
    let is_telling = |now: Option<&Record>| {
        let is_vague = now.is_some_and(|now| {
            now.route == before.route && matches!(now.reason, Reason::Starting | Reason::AgentUnreachable)
        });
        !is_vague && change(before, now).is_some()
    };
    let reported = gateway.index.wait_until(Locator::Key(&before.key), Instant::now() + CAUSE_TIMEOUT, is_telling);
    tokio::select! {
        biased;
        now = reported => change(before, now.as_deref()),
        Some(cause) = restart_cause(gateway, before) => Some(format!("its agent was restarted ({cause})")),
    }
}

fn change(before: &Record, now: Option<&Record>) -> Option<String> {
    let Some(now) = now.filter(|now| now.uid == before.uid) else { return Some("it was deleted".into()) };
    match now.reason {
        _ if now.paused => Some("it was paused".into()),
        _ if now.suspended => Some("it was suspended".into()),
        Reason::Running if now.route != before.route => Some("its pod was replaced".into()),
        Reason::Running => (now.restarts != before.restarts).then(|| now.restarts.to_string()),
        _ => Some(now.explanation()),
    }
}

async fn restart_cause(gateway: &Gateway, sandbox: &Record) -> Option<Box<str>> {
    let (route, secret) = (sandbox.route.as_ref()?, Checker::new(&gateway.keyring, sandbox).ticket_secret()?);
    loop {
        if let Ok(mut lease) = route.acquire_connection(secret.clone(), false).await {
            return lease.restart_cause();
        }
        tokio::time::sleep(GREETING_INTERVAL).await;
    }
}
