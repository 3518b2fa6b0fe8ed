//! Holds a request until its sandbox exists, is awake and has passed the handshake.

use std::ptr;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use kube::Api;
use kube::api::{Patch, PatchParams};
use sandyard_crds::{Phase, Reason};
use sandyard_telemetry::Span;
use serde_json::json;
use tokio::time::Instant;

use crate::auth::Checker;
use crate::gateway::Gateway;
use crate::index::Locator;
use crate::limits::{Permit, SandboxPermit};
use crate::record::{Record, Stored};
use crate::refusal::{Cause, ErrorCode, Refusal};
use crate::upstream::{ConnectError, Lease};

/// How far the index may be behind what a caller has just written or read.
pub const INDEX_LAG: Duration = Duration::from_secs(1);
/// A binding follows its pod's address by moments, so the first tries come close together.
const MIN_BACKOFF: Duration = Duration::from_millis(1);
const MAX_BACKOFF: Duration = Duration::from_millis(500);
const WAKE_INTERVAL: Duration = Duration::from_secs(1);
/// How long a sandbox may take to follow a change of its team's key.
pub const NEW_KEY_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Intent {
    /// Wakes the sandbox and keeps it awake.
    Use,
    /// Has a credential, and waits for a start, but does not wake.
    Probe,
    /// Has no credential.
    Anonymous,
}

/// The sandbox, once there is a key digest to check the caller against, or once waiting for one is pointless.
pub async fn find(
    gateway: &'static Gateway,
    locator: Locator<'_>,
    has_credential: impl Fn() -> bool,
) -> Result<Arc<Record>, Refusal> {
    let mut found = gateway.index.get(locator);
    if found.as_ref().is_none_or(|sandbox| sandbox.digest.is_none())
        && let Some(_permit) = gateway.limits.hold_anonymous()
    {
        let timeout = if has_credential() { gateway.options.hold_timeout } else { INDEX_LAG };
        found = Box::pin(wait_for_digest(gateway, locator, timeout)).await;
    }
    // A ticket that the agent made now would end in a moment.
    let is_current = |found: Option<&Record>| found.is_none_or(|found| gateway.keyring.has_current_tickets(found));
    if !is_current(found.as_deref())
        && let Some(_permit) = gateway.limits.hold_anonymous()
    {
        found = Box::pin(gateway.index.wait_until(locator, Instant::now() + NEW_KEY_TIMEOUT, is_current)).await;
    }
    match found {
        Some(sandbox) if sandbox.digest.is_none() && has_credential() => {
            Err(not_ready_error(&sandbox, Intent::Anonymous, None))
        }
        Some(sandbox) => Ok(sandbox),
        None => Err(not_found(locator)),
    }
}

async fn wait_for_digest(gateway: &Gateway, locator: Locator<'_>, timeout: Duration) -> Option<Arc<Record>> {
    let now = Instant::now();
    gateway.index.wait_until(locator, now + INDEX_LAG, |found| found.is_some()).await?;
    let settled = |sandbox: &Record| sandbox.digest.is_some() || sandbox.phase == Phase::Failed;
    gateway.index.wait_until(locator, now + timeout, |found| found.is_none_or(settled)).await
}

/// A verified connection to the sandbox, whose record is kept up to date during the wait.
pub async fn connect_when_ready(
    gateway: &'static Gateway,
    sandbox: &mut Arc<Record>,
    intent: Intent,
    started: Instant,
) -> Result<Lease, Refusal> {
    let key = sandbox.key.clone();
    let locator = Locator::Key(&key);
    let mut changed_at = Instant::now();
    let mut waiting = HeldRequest { gateway, intent, started, permit: None, span: None };
    loop {
        let seen = sandbox.clone();
        let changed = gateway.index.wait(locator, |now| !now.is_some_and(|now| ptr::eq(now, &*seen)));
        let mut changed = std::pin::pin!(changed);
        // A new address must not wait behind an attempt to connect to the old one.
        let connected = tokio::select! {
            biased;
            connected = try_connect(gateway, &seen, intent) => Ok(connected),
            latest = &mut changed => Err(latest),
        };
        let latest = match connected.map(Option::transpose) {
            Err(latest) => latest,
            Ok(Ok(Some(lease))) => return Ok(lease),
            Ok(failed) => {
                let pause = waiting.next_delay(&seen, failed.err(), changed_at)?;
                let Ok(latest) = tokio::time::timeout(pause, changed).await else { continue };
                latest
            }
        };
        *sandbox = latest.filter(|latest| latest.uid == seen.uid).ok_or_else(|| not_found(locator))?;
        changed_at = Instant::now();
    }
}

/// A request that could not be sent at once.
struct HeldRequest {
    gateway: &'static Gateway,
    intent: Intent,
    started: Instant,
    permit: Option<(Option<SandboxPermit>, Permit)>,
    /// With the last status that it recorded.
    span: Option<(Span, Option<Reason>)>,
}

impl HeldRequest {
    /// How long to wait before the next attempt to connect, unless the sandbox changes first. It asks for a wake if one
    /// is due.
    fn next_delay(
        &mut self,
        sandbox: &Arc<Record>,
        failure: Option<ConnectError>,
        changed_at: Instant,
    ) -> Result<Duration, Refusal> {
        let Self { gateway, intent, .. } = *self;
        let asleep = sandbox.reason == Reason::Idle || matches!(failure, Some(ConnectError::Asleep));
        let will_start = !sandbox.suspended && sandbox.phase != Phase::Failed && (!asleep || intent == Intent::Use);
        let timeout = if will_start && intent != Intent::Anonymous { gateway.options.hold_timeout } else { INDEX_LAG };
        if self.permit.is_none() {
            let step = if asleep && will_start { "wake sandbox" } else { "wait for sandbox" };
            self.span = Span::step(step).map(|span| (span, None));
            self.permit = match intent {
                Intent::Anonymous => gateway.limits.hold_anonymous().map(|permit| (None, permit)),
                _ => gateway.limits.hold(sandbox).map(|(share, permit)| Some((Some(share), permit)))?,
            };
        }
        if let Some((span, recorded)) = &mut self.span
            && recorded.replace(sandbox.reason) != Some(sandbox.reason)
        {
            span.add_event(sandbox.reason.as_str());
        }
        if asleep && will_start {
            wake(gateway, sandbox);
        }
        let left = timeout.saturating_sub(self.started.elapsed());
        if left.is_zero() || self.permit.is_none() {
            if let Some((span, _)) = &self.span {
                span.fail(sandbox.reason.as_str());
            }
            return Err(not_ready_error(sandbox, intent, failure));
        }
        let pause = if failure.is_some() { changed_at.elapsed() / 8 } else { MAX_BACKOFF };
        Ok(pause.clamp(MIN_BACKOFF, MAX_BACKOFF).min(left))
    }
}

/// `None` while there is no pod to connect to.
async fn try_connect(gateway: &Gateway, sandbox: &Record, intent: Intent) -> Option<Result<Lease, ConnectError>> {
    let route = sandbox.route.as_ref().filter(|_| !sandbox.suspended)?;
    let secret = Checker::new(&gateway.keyring, sandbox).ticket_secret()?;
    Some(route.acquire_connection(secret, intent == Intent::Use && sandbox.can_sleep).await)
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
        Locator::E2b(id) => Refusal::new(Cause::NotFound, format!("there is no sandbox {id}")),
        Locator::Id(_) => Refusal::new(Cause::NotFound, "no sandbox has this host name"),
    }
}

/// Why the sandbox cannot answer. An unauthenticated caller gets the one-word reason, and no message.
pub fn not_ready_error(sandbox: &Record, intent: Intent, failure: Option<ConnectError>) -> Refusal {
    let key = &sandbox.key;
    if sandbox.paused {
        return Refusal::new(Cause::Suspended, format!("sandbox {key} is paused by its owner"))
            .hint("resume it, or remove spec.pause");
    }
    if sandbox.suspended {
        return Refusal::new(Cause::Suspended, format!("sandbox {key} is suspended by its owner"))
            .hint("resume it, or set spec.suspended to false");
    }
    let why = match failure {
        _ if intent == Intent::Anonymous => sandbox.reason.as_str().to_owned(),
        Some(failure) if sandbox.reason == Reason::Running => failure.to_string(),
        _ => sandbox.explanation(),
    };
    let refusal = Refusal::new(Cause::NotReady, format!("sandbox {key} is not ready ({why})"));
    match sandbox.reason {
        _ if sandbox.phase == Phase::Failed => refusal.code(ErrorCode::SandboxFailed),
        Reason::Idle if intent != Intent::Use => refusal
            .code(ErrorCode::SandboxAsleep)
            .hint("it is asleep: a call with its key wakes it, and a probe does not"),
        Reason::Unschedulable => refusal.hint("it is waiting for a node with room; try again in a minute"),
        _ => refusal,
    }
}
