//! Gives a session its sandbox: creates one if needed, and rolls back one that is over the quota or cannot start.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use kube::api::PostParams;
use sandyard_crds::{Phase, Reason, Sandbox};
use tokio::time::Instant;

use super::change::resume_patch;
use super::request::Prepared;
use super::{CreateRequest, MAX_WRITES, Team, WATCH_TIMEOUT, gone, member, refusal, with_api_timeout};
use crate::fleet::session::Session;
use crate::hold::{self, Intent};
use crate::index::Locator;
use crate::record::Record;
use crate::refusal::{Cause, ErrorCode, Refusal};

/// How long a new sandbox is watched for signs that it will never start. Provisioner clients give up at 30 s.
pub const START_TIMEOUT: Duration = Duration::from_secs(25);
/// How long a failure that is often transient, such as a full node, may last before it is reported to the caller.
const TRANSIENT_FAILURE_TIMEOUT: Duration = Duration::from_secs(15);
/// Each further try follows another caller's creation or deletion of the same sandbox.
const MAX_TRIES: usize = 4;

impl Team {
    /// The session's sandbox, and whether this call made it. One that `container_stop` stopped is resumed.
    pub async fn ensure(&self, session: &Session, request: &CreateRequest) -> Result<(Arc<Record>, bool), Refusal> {
        let key = self.key(session);
        for _ in 0..MAX_TRIES {
            match self.gateway.index.get(Locator::Key(&key)) {
                Some(found) if !self.owns(&found, session) => {
                    return Err(Refusal::new(Cause::Conflict, format!("Sandbox {key} is not this session's")));
                }
                Some(found) if !self.may_see(&found) => {
                    return Err(Refusal::new(Cause::Conflict, "this name belongs to another session")
                        .hint("pick another")
                        .code(ErrorCode::AlreadyExists));
                }
                Some(found) if member(&found).stopped => {
                    match self.update(&found, |now| Ok(member(now).stopped.then(|| resume_patch(now)))).await {
                        Err(refusal) if refusal.cause == Cause::NotFound => {}
                        resumed => return Ok((resumed?, false)),
                    }
                }
                // Its creator may still roll it back, so other callers wait as long as the creator does.
                Some(found) if is_new(&found) => {
                    self.check_quota_order(&found)?;
                    if has_started(&found) {
                        return Ok((found, false));
                    }
                    if let Some(started) = self.watch_start(found).await? {
                        return Ok((started, false));
                    }
                }
                Some(found) => return Ok((found, false)),
                None => {
                    let _span = sandyard_telemetry::Span::step("create sandbox");
                    // A task of its own, so that a caller who leaves does not leave it half done.
                    let (team, session, request) = (self.clone(), session.clone(), request.clone());
                    let making = tokio::spawn(async move { team.create(&session, request).await });
                    if let Some(made) = making.await.expect("creating a sandbox does not panic")? {
                        return Ok((made, true));
                    }
                }
            }
        }
        Err(Refusal::new(Cause::Conflict, format!("sandbox {key} keeps being deleted while it is being created")))
    }

    /// `None` if another caller made or deleted it meanwhile.
    async fn create(&self, session: &Session, request: CreateRequest) -> Result<Option<Arc<Record>>, Refusal> {
        let index = &self.gateway.index;
        let key = self.key(session);
        let whole_team = self.clone().for_session(None, true);
        if whole_team.named(session.as_str()).is_some() {
            let message = format!("{:?} already exists, as the resource name of another sandbox", session.as_str());
            return Err(Refusal::new(Cause::Conflict, message)
                .hint("pick another name")
                .code(ErrorCode::AlreadyExists));
        }
        let image = request.image.clone();
        let Prepared { mut manifest, headers, size } = self.prepare(session, request).await?;
        if let Err(full) = self.check_quota(size) {
            // The quota may have gone to this very sandbox, created by another caller.
            return if index.get(Locator::Key(&key)).is_some() { Ok(None) } else { Err(full) };
        }
        let api = kube::Api::<Sandbox>::namespaced(self.gateway.client.clone(), &self.fleet.namespace);
        let reserved = self.fleet.reserve(&mut manifest);
        let outcome = with_api_timeout(api.create(&PostParams::default(), &manifest)).await;
        if let Some((template, pod)) = reserved.filter(|_| !matches!(outcome, Ok(Ok(_)))) {
            self.fleet.pools.put_back(&template, &pod);
        }
        let uid = match outcome? {
            Ok(made) => made.metadata.uid.unwrap_or_default(),
            Err(kube::Error::Api(status)) if status.code == 409 => {
                index.wait_until(Locator::Key(&key), Instant::now() + WATCH_TIMEOUT / 4, |found| found.is_some()).await;
                return Ok(None);
            }
            Err(error) => return Err(refusal(error)),
        };
        if let Err(error) = self.store_headers(&headers, &key, &uid).await {
            self.roll_back(&key, &uid).await;
            return Err(error);
        }
        let is_made = |found: Option<&Record>| found.is_some_and(|found| *found.uid == uid);
        let seen = index.wait_until(Locator::Key(&key), Instant::now() + WATCH_TIMEOUT, is_made).await;
        let outcome = match seen.filter(|seen| *seen.uid == uid) {
            None => Err(Refusal::new(Cause::ApiServer, "the Kubernetes API server did not report the new sandbox")),
            Some(made) => {
                if let Err(full) = self.check_quota_order(&made) {
                    self.roll_back(&key, &uid).await;
                    return Err(full);
                }
                self.watch_start(made).await
            }
        };
        // Its pending pod is what makes an autoscaler add a node.
        if index.get(Locator::Key(&key)).is_some_and(|made| made.reason == Reason::Unschedulable) {
            let name = session.as_str();
            let hint = format!("it is kept, and waits for a node with room; try {name:?} again in a minute");
            return outcome.map_err(|failure| failure.hint(hint));
        }
        let Err(failure) = outcome else { return outcome };
        match self.remove_unstarted(&key, &uid).await {
            Ok(true) => {
                let remedy = image.map_or_else(|| "try again later".into(), |image| format!("its image was {image:?}"));
                return Err(failure.hint(format!("it was removed; {remedy}")));
            }
            Ok(false) => {}
            Err(error) => tracing::warn!(%error, sandbox = key, "cannot remove a sandbox that did not start"),
        }
        Err(failure)
    }

    /// Deletes a sandbox that no caller has been given.
    pub(super) async fn roll_back(&self, key: &str, uid: &str) {
        if let Err(error) = self.delete_version(key, uid, None).await {
            tracing::warn!(%error, sandbox = key, "cannot remove a sandbox whose creation was refused");
        }
    }

    /// The sandbox once it answers, which does not wake it. It fails as soon as waiting is no use.
    pub async fn until_ready(&self, sandbox: &Record, timeout: Duration) -> Result<Arc<Record>, Refusal> {
        let is_current = |now: &Record| member(now).observed_generation >= member(now).generation;
        let is_ready = |now: &Record| is_current(now) && now.reason == Reason::Running && !now.suspended;
        let is_stuck = |now: &Record| now.suspended || (is_current(now) && now.phase == Phase::Failed);
        let latest = self.wait(sandbox, timeout, |now| is_ready(now) || is_stuck(now)).await;
        let latest = latest.ok_or_else(|| gone(sandbox))?;
        if is_ready(&latest) { Ok(latest) } else { Err(hold::not_ready_error(&latest, Intent::Use, None)) }
    }

    /// Whether it is gone. The index may have stalled while another replica serves the sandbox, so it has no say.
    async fn remove_unstarted(&self, key: &str, uid: &str) -> Result<bool, Refusal> {
        for _ in 0..MAX_WRITES {
            let Some(stored) = self.read(key, uid).await? else { return Ok(true) };
            if has_had_pod(&Record::read(&stored, true)) {
                break;
            }
            if self.delete_version(key, uid, stored.metadata.resource_version).await? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Returns once the sandbox has a pod or is merely slow, and fails if it cannot start.
    async fn watch_start(&self, mut sandbox: Arc<Record>) -> Result<Option<Arc<Record>>, Refusal> {
        let give_up_at = Instant::now() + START_TIMEOUT;
        loop {
            let timeout = failure_timeout(&sandbox);
            if timeout.is_none() && has_started(&sandbox) {
                return Ok(Some(sandbox));
            }
            let deadline = timeout.map_or(give_up_at, |timeout| give_up_at.min(Instant::now() + timeout));
            let moved_on = |now: &Record| {
                now.uid != sandbox.uid || failure_timeout(now) != timeout || (timeout.is_none() && has_started(now))
            };
            let latest =
                self.gateway.index.wait_until(Locator::Key(&sandbox.key), deadline, |now| now.is_none_or(moved_on));
            let Some(latest) = latest.await.filter(|latest| latest.uid == sandbox.uid) else { return Ok(None) };
            match moved_on(&latest) {
                true => sandbox = latest,
                false if timeout.is_none() && latest.digest.is_some() => return Ok(Some(latest)),
                false => return Err(hold::not_ready_error(&latest, Intent::Use, None)),
            }
        }
    }
}

/// Whether its creator may still be watching its start.
fn is_new(sandbox: &Record) -> bool {
    Timestamp::now().duration_since(member(sandbox).created_at).unsigned_abs() < START_TIMEOUT + WATCH_TIMEOUT
}

/// One that is suspended or asleep has given its pod up, and may have files.
fn has_had_pod(sandbox: &Record) -> bool {
    sandbox.route.is_some() || sandbox.suspended || sandbox.reason == Reason::Idle
}

fn has_started(sandbox: &Record) -> bool {
    sandbox.digest.is_some() && has_had_pod(sandbox)
}

/// How long to tolerate a new sandbox's current failure, if it has one.
fn failure_timeout(sandbox: &Record) -> Option<Duration> {
    match sandbox.reason {
        _ if sandbox.phase == Phase::Failed => Some(Duration::ZERO),
        // Other failures to pull, such as a registry's rate limit, are often transient.
        Reason::ImagePullFailed if sandbox.message.ends_with(": not found") => Some(hold::INDEX_LAG),
        Reason::QuotaExceeded
        | Reason::Forbidden
        | Reason::WrongArchitecture
        | Reason::SetupFailed
        | Reason::NetworkPolicyNotEnforced
        | Reason::NetworkPolicyDisabled => Some(hold::INDEX_LAG),
        Reason::Unschedulable
        | Reason::ImagePullFailed
        | Reason::TemplateNotFound
        | Reason::SnapshotNotFound
        | Reason::RestoreFailed
        | Reason::SecretNotFound
        | Reason::ConfigMapNotFound => Some(TRANSIENT_FAILURE_TIMEOUT),
        _ => None,
    }
}
