//! Holds a request until its sandbox exists, is awake and has proved itself, then sends it, once.

use std::ptr;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use http::{Request, Response};
use hyper::body::Incoming;
use k8s_openapi::jiff::Timestamp;
use kube::Api;
use kube::api::{Patch, PatchParams};
use sandyard_crds::{Phase, Reason};
use sandyard_protocol::headers;
use serde_json::json;
use tokio::time::Instant;

use crate::auth::{Checker, Proof};
use crate::call::Call;
use crate::gateway::Gateway;
use crate::index::Locator;
use crate::limits::{Place, Share};
use crate::record::{Record, Stored};
use crate::refusal::{Cause, Refusal, explain};
use crate::upstream::{DialError, Lease};

/// How far the index may be behind what a caller has just written or read.
pub const INDEX_LAG: Duration = Duration::from_secs(1);
/// A binding follows its pod's address by moments, so the first tries come close together.
const SHORTEST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
const WAKE_INTERVAL: Duration = Duration::from_secs(1);
/// How often a request that was never written may go to another connection.
const MAX_SENDS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Intent {
    /// Wakes the sandbox and keeps it awake.
    Use,
    /// Has a credential, and waits for a start, but does not wake.
    Probe,
    /// Has no credential.
    Stranger,
}

/// The sandbox, once there is a key digest to check the caller against, or once waiting for one is pointless.
pub async fn find(
    gateway: &'static Gateway,
    locator: Locator<'_>,
    has_credential: impl Fn() -> bool,
) -> Result<Arc<Record>, Refusal> {
    let mut found = gateway.index.get(locator);
    if found.as_ref().is_none_or(|sandbox| sandbox.digest.is_none())
        && let Some(_place) = gateway.limits.hold_stranger()
    {
        let patience = if has_credential() { gateway.options.hold_timeout } else { INDEX_LAG };
        found = Box::pin(wait_for_digest(gateway, locator, patience)).await;
    }
    match found {
        Some(sandbox) if sandbox.digest.is_none() && has_credential() => {
            Err(obstacle(&sandbox, Intent::Stranger, None))
        }
        Some(sandbox) => Ok(sandbox),
        None => Err(not_found(locator)),
    }
}

async fn wait_for_digest(gateway: &Gateway, locator: Locator<'_>, patience: Duration) -> Option<Arc<Record>> {
    let now = Instant::now();
    gateway.index.wait_until(locator, now + INDEX_LAG, |found| found.is_some()).await?;
    let settled = |sandbox: &Record| sandbox.digest.is_some() || sandbox.phase == Phase::Failed;
    gateway.index.wait_until(locator, now + patience, |found| found.is_none_or(settled)).await
}

/// Sends `request` with the ticket for `proof`. The connection stays with `call` until the answer has been read.
pub async fn send(
    call: &mut Call,
    mut sandbox: Arc<Record>,
    intent: Intent,
    proof: Option<&Proof>,
    mut request: Request<Body>,
) -> Result<Response<Incoming>, Refusal> {
    // Any other proof was checked against this digest, and must not be exchanged for a ticket under a newer one.
    let checked = sandbox.digest.filter(|_| matches!(proof, Some(Proof::Key | Proof::Ticket(_))));
    let mut sends = 0;
    loop {
        let must_stay_awake = intent == Intent::Use && sandbox.can_sleep;
        let route = sandbox.route.as_ref().filter(|_| !sandbox.suspended);
        let mut lease = match route.and_then(|route| route.take_fresh(must_stay_awake)) {
            Some(lease) => lease,
            // Boxed, so that the state of waiting adds nothing to the requests that do not wait.
            None => Box::pin(reach(call.gateway, &mut sandbox, intent, call.started)).await?,
        };
        if checked.is_some() && checked != sandbox.digest {
            return Err(Refusal::new(Cause::Unauthorized, "the sandbox's key was changed while this request waited"));
        }
        if matches!(proof, Some(Proof::FleetKey(team)) if call.gateway.keyring.is_revoked(team)) {
            return Err(Refusal::new(Cause::Unauthorized, "the fleet key was changed while this request waited"));
        }
        if let Some(proof) = proof {
            request.headers_mut().insert(headers::TICKET, lease.ticket_for(proof));
        }
        sends += 1;
        let mut error = match lease.send(request).await {
            Ok(response) => {
                call.lease = Some(lease);
                return Ok(response);
            }
            Err(error) => error,
        };
        request = error.take_message().filter(|_| sends < MAX_SENDS).ok_or_else(|| {
            let (key, error) = (&sandbox.key, explain(error.error()));
            Refusal::new(Cause::BadGateway, format!("sandbox {key} gave no answer: {error}"))
                .hint("the request may have run; the Sandbox's status says whether its pod restarted")
        })?;
    }
}

/// A proven connection to the sandbox, which is kept up to date while it is waited for.
pub async fn reach(
    gateway: &'static Gateway,
    sandbox: &mut Arc<Record>,
    intent: Intent,
    started: Instant,
) -> Result<Lease, Refusal> {
    let key = sandbox.key.clone();
    let locator = Locator::Key(&key);
    let mut changed_at = Instant::now();
    let mut waiting = Waiting { gateway, intent, started, place: None };
    loop {
        let seen = sandbox.clone();
        let changed = gateway.index.wait(locator, |now| !now.is_some_and(|now| ptr::eq(now, &*seen)));
        let mut changed = std::pin::pin!(changed);
        // A new address must not wait behind a dial to the old one.
        let dialled = tokio::select! {
            biased;
            dialled = dial(gateway, &seen, intent) => Ok(dialled),
            latest = &mut changed => Err(latest),
        };
        let latest = match dialled.map(Option::transpose) {
            Err(latest) => latest,
            Ok(Ok(Some(lease))) => return Ok(lease),
            Ok(failed) => {
                let pause = waiting.next_pause(&seen, failed.err(), changed_at)?;
                let Ok(latest) = tokio::time::timeout(pause, changed).await else { continue };
                latest
            }
        };
        *sandbox = latest.filter(|latest| latest.uid == seen.uid).ok_or_else(|| not_found(locator))?;
        changed_at = Instant::now();
    }
}

/// A request that could not be sent at once.
struct Waiting {
    gateway: &'static Gateway,
    intent: Intent,
    started: Instant,
    place: Option<(Option<Share>, Place)>,
}

impl Waiting {
    /// How long to wait before the next dial, unless the sandbox changes first. It asks for a wake where one is due.
    fn next_pause(
        &mut self,
        sandbox: &Arc<Record>,
        failure: Option<DialError>,
        changed_at: Instant,
    ) -> Result<Duration, Refusal> {
        let Self { gateway, intent, .. } = *self;
        let asleep = sandbox.reason == Reason::Idle || matches!(failure, Some(DialError::Asleep));
        let will_start = !sandbox.suspended && sandbox.phase != Phase::Failed && (!asleep || intent == Intent::Use);
        let patience = if will_start && intent != Intent::Stranger { gateway.options.hold_timeout } else { INDEX_LAG };
        if self.place.is_none() {
            self.place = match intent {
                Intent::Stranger => gateway.limits.hold_stranger().map(|place| (None, place)),
                _ => gateway.limits.hold(sandbox).map(|(share, place)| Some((Some(share), place)))?,
            };
        }
        if asleep && will_start {
            wake(gateway, sandbox);
        }
        let left = patience.saturating_sub(self.started.elapsed());
        if left.is_zero() || self.place.is_none() {
            return Err(obstacle(sandbox, intent, failure));
        }
        let pause = if failure.is_some() { changed_at.elapsed() / 8 } else { LONGEST_PAUSE };
        Ok(pause.clamp(SHORTEST_PAUSE, LONGEST_PAUSE).min(left))
    }
}

/// `None` while there is nothing to dial.
async fn dial(gateway: &Gateway, sandbox: &Record, intent: Intent) -> Option<Result<Lease, DialError>> {
    let route = sandbox.route.as_ref().filter(|_| !sandbox.suspended)?;
    let secret = Checker::new(&gateway.keyring, sandbox).ticket_secret()?;
    Some(route.dial(secret, intent == Intent::Use && sandbox.can_sleep).await)
}

/// Asks the controller, by one write however many requests are waiting.
pub fn wake(gateway: &'static Gateway, sandbox: &Arc<Record>) {
    let mut sent_at = sandbox.load.wake_sent_at.lock();
    if sandbox.wake_requested || sent_at.is_some_and(|sent_at| sent_at.elapsed() < WAKE_INTERVAL) {
        return;
    }
    *sent_at = Some(Instant::now());
    gateway.metrics.wake_requests.inc();
    let sandbox = sandbox.clone();
    tokio::spawn(async move {
        let (namespace, name) = sandbox.namespace_and_name();
        let now = Timestamp::now().strftime("%Y-%m-%dT%H:%M:%SZ").to_string();
        let patch = Patch::Merge(json!({"metadata": {"uid": sandbox.uid}, "status": {"wakeRequestedAt": now}}));
        let api = Api::<Stored>::namespaced(gateway.client.clone(), namespace);
        if let Err(error) = api.patch_status(name, &PatchParams::default(), &patch).await {
            tracing::warn!(%error, sandbox = &*sandbox.key, "cannot ask for a wake");
        }
    });
}

fn not_found(locator: Locator<'_>) -> Refusal {
    match locator {
        Locator::Key(key) => Refusal::new(Cause::NotFound, format!("there is no sandbox {key}")),
        Locator::Id(_) => Refusal::new(Cause::NotFound, "no sandbox has this host name"),
    }
}

/// Why the sandbox cannot answer. A stranger is told the one-word reason, and no message.
pub fn obstacle(sandbox: &Record, intent: Intent, failure: Option<DialError>) -> Refusal {
    let key = &sandbox.key;
    if sandbox.suspended {
        return Refusal::new(Cause::Suspended, format!("sandbox {key} is suspended by its owner"))
            .hint("resume it, or set spec.suspended to false");
    }
    let why = match failure {
        _ if intent == Intent::Stranger => sandbox.reason.as_str().to_owned(),
        Some(failure) if sandbox.reason == Reason::Running => failure.to_string(),
        _ => sandbox.explanation(),
    };
    let refusal = Refusal::new(Cause::NotReady, format!("sandbox {key} is not ready ({why})"));
    if sandbox.reason == Reason::Idle && intent != Intent::Use {
        refusal.hint("it is asleep: a call with its key wakes it, and a probe does not")
    } else {
        refusal
    }
}
