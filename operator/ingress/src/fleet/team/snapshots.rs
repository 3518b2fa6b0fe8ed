//! Taking, finding and deleting a team's snapshots, and going back to one.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use kube::api::{DeleteParams, ObjectMeta, PostParams};
use sandyard_crds::{Blueprint, Phase, Reason, SandboxSnapshot, SandboxSnapshotSpec, Span};
use sandyard_protocol::hello;
use serde_json::json;
use tokio::time::Instant;

use super::change::resume_patch;
use super::{CreateRequest, Team, WATCH_TIMEOUT, gone, member, refusal, with_api_timeout};
use crate::fleet::session::{self, SessionError};
use crate::fleet::snapshot_index::team_of;
use crate::hold::{self, INDEX_LAG, Intent};
use crate::record::{MADE_BY_ANNOTATION, Record, SESSION_ANNOTATION, TEAM_LABEL, TITLE_ANNOTATION};
use crate::refusal::{Cause, ErrorCode, Refusal};

/// The annotations of a snapshot that say how its sandbox was made.
const TEMPLATE_ANNOTATION: &str = "sandyard.dev/template";
const IMAGE_ANNOTATION: &str = "sandyard.dev/chosen-image";
/// The annotation that names the session which took it.
const TAKEN_BY_ANNOTATION: &str = "sandyard.dev/taken-by";
/// The label of a snapshot that is part of something else, such as a fork.
const HIDDEN_LABEL: &str = "sandyard.dev/hidden";
/// A first save of many gigabytes takes minutes.
const SNAPSHOT_TIMEOUT: Duration = Duration::from_secs(600);
/// How long the controller may keep trying after a failure, or stay silent, before the caller hears of it.
const RETRY_TIMEOUT: Duration = Duration::from_secs(25);

#[derive(Clone, Default)]
pub struct SnapshotRequest {
    /// A name for people, which need not be unique.
    pub name: Option<String>,
    pub ttl: Option<Span>,
    /// Leaves it out of the fleet's own lists.
    pub hidden: bool,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    pub owners: Vec<OwnerReference>,
}

pub fn annotation<'a>(snapshot: &'a SandboxSnapshot, name: &str) -> Option<&'a str> {
    snapshot.annotations().get(name).map(String::as_str)
}

pub fn is_hidden(snapshot: &SandboxSnapshot) -> bool {
    snapshot.labels().contains_key(HIDDEN_LABEL)
}

/// A sandbox gets root from its snapshot, which must not be a way to root under a template that has none.
pub(super) fn check_root(snapshot: &SandboxSnapshot, template: &str, given: &Blueprint) -> Result<(), Refusal> {
    let has_root = snapshot.status.as_ref().is_some_and(|status| status.image.root);
    let offers_root = given.allow_root.or(given.prefer_root) == Some(true);
    if has_root && !offers_root && annotation(snapshot, TEMPLATE_ANNOTATION) != Some(template) {
        let message = format!("snapshot {} needs root, which template {template} does not give", snapshot.name_any());
        return Err(Refusal::new(Cause::Forbidden, message));
    }
    Ok(())
}

impl Team {
    /// Oldest first, hidden ones included.
    pub fn snapshots(&self) -> Vec<Arc<SandboxSnapshot>> {
        let mut snapshots = self.fleet.snapshots.filter(|snapshot| self.may_see_snapshot(snapshot));
        snapshots
            .sort_by_cached_key(|snapshot| (snapshot.creation_timestamp().map(|time| time.0), snapshot.name_any()));
        snapshots
    }

    /// A session sees those that it took, and those of the sandboxes that it could see.
    fn may_see_snapshot(&self, snapshot: &SandboxSnapshot) -> bool {
        let sessions = [SESSION_ANNOTATION, MADE_BY_ANNOTATION, TAKEN_BY_ANNOTATION].map(|it| annotation(snapshot, it));
        *team_of(snapshot) == *self.name && self.confined_to().is_none_or(|caller| sessions.contains(&Some(caller)))
    }

    pub async fn find_snapshot(&self, id: &str) -> Option<Arc<SandboxSnapshot>> {
        // Another replica may have taken it a moment ago.
        let is_ready = |found: Option<&SandboxSnapshot>| found.is_some_and(SandboxSnapshot::is_ready);
        let found = self.fleet.snapshots.wait_until(id, Instant::now() + INDEX_LAG / 4, is_ready).await;
        found.filter(|snapshot| self.may_see_snapshot(snapshot))
    }

    /// By its id, or else the latest of that name. A name means one of the snapshots of `sandbox`, if it has any such.
    pub async fn listed_snapshot(&self, id: &str, sandbox: Option<&Record>) -> Result<Arc<SandboxSnapshot>, Refusal> {
        let by_id = self.find_snapshot(id).await.filter(|snapshot| !is_hidden(snapshot));
        let found = by_id.or_else(|| {
            let own = sandbox.map(|sandbox| &*member(sandbox).session);
            let mut named = self.snapshots();
            named.retain(|it| it.is_ready() && !is_hidden(it) && annotation(it, TITLE_ANNOTATION) == Some(id));
            named.into_iter().max_by_key(|snapshot| own.is_some() && annotation(snapshot, SESSION_ANNOTATION) == own)
        });
        let id = &id[..id.floor_char_boundary(session::MAX_BYTES)];
        found.ok_or_else(|| {
            Refusal::new(Cause::NotFound, format!("there is no snapshot {id:?}")).code(ErrorCode::NotFound)
        })
    }

    /// Returns once a sandbox can start from it. One that fails is deleted.
    pub async fn snapshot(&self, sandbox: &Record, request: SnapshotRequest) -> Result<Arc<SandboxSnapshot>, Refusal> {
        self.check_snapshot_quota(None)?;
        self.take_snapshot(sandbox, request, true).await
    }

    pub(super) async fn take_snapshot(
        &self,
        sandbox: &Record,
        request: SnapshotRequest,
        is_counted: bool,
    ) -> Result<Arc<SandboxSnapshot>, Refusal> {
        let (team, manifest) = (self.clone(), self.snapshot_manifest(sandbox, request)?);
        // A task of its own, so that a caller who leaves does not leave a failed snapshot behind.
        let taking = tokio::spawn(async move {
            let api = &team.fleet.snapshot_api;
            let name =
                with_api_timeout(api.create(&PostParams::default(), &manifest)).await?.map_err(refusal)?.name_any();
            let taken = team.watch_snapshot(&name, is_counted).await;
            if taken.is_err()
                && let Err(error) = team.delete_snapshot(&manifest).await
            {
                tracing::warn!(%error, snapshot = name, "cannot remove a snapshot that failed");
            }
            taken
        });
        taking.await.expect("taking a snapshot does not panic")
    }

    fn snapshot_manifest(&self, sandbox: &Record, request: SnapshotRequest) -> Result<SandboxSnapshot, Refusal> {
        let SnapshotRequest { name, ttl, hidden, mut labels, mut annotations, owners } = request;
        if name.as_ref().is_some_and(|name| name.len() > session::MAX_BYTES) {
            return Err(Refusal::bad_request(format!("name {}", SessionError::TooLong)));
        }
        ttl.as_ref().map(Span::length).transpose().map_err(|error| Refusal::bad_request(format!("ttl: {error}")))?;
        let source = member(sandbox);
        labels.insert(TEAM_LABEL.to_owned(), self.name.to_string());
        labels.extend(hidden.then(|| (HIDDEN_LABEL.to_owned(), "true".to_owned())));
        for (annotation, value) in [
            (TITLE_ANNOTATION, name.as_deref().filter(|name| !name.is_empty())),
            (SESSION_ANNOTATION, Some(&*source.session)),
            (MADE_BY_ANNOTATION, source.made_by.as_deref()),
            (TAKEN_BY_ANNOTATION, self.caller.as_ref().map(|caller| caller.as_str())),
            (TEMPLATE_ANNOTATION, source.template.as_deref()),
            (IMAGE_ANNOTATION, source.chosen_image.as_deref()),
        ] {
            annotations.extend(value.map(|value| (annotation.to_owned(), value.to_owned())));
        }
        // Creation times have whole seconds, so the name orders the snapshots of one second.
        let name = format!("snap-{:011x}{}", Timestamp::now().as_millisecond(), &hello::nonce()[..9]);
        let metadata = ObjectMeta {
            name: Some(name),
            labels: Some(labels),
            annotations: Some(annotations),
            owner_references: Some(owners),
            ..ObjectMeta::default()
        };
        let spec = SandboxSnapshotSpec { sandbox: sandbox.namespace_and_name().1.to_owned(), ttl };
        Ok(SandboxSnapshot { metadata, spec, status: None })
    }

    async fn watch_snapshot(&self, name: &str, is_counted: bool) -> Result<Arc<SandboxSnapshot>, Refusal> {
        let (index, give_up_at) = (&self.fleet.snapshots, Instant::now() + SNAPSHOT_TIMEOUT);
        let seen = index.wait_until(name, Instant::now() + WATCH_TIMEOUT, |found| found.is_some()).await;
        let unseen = || Refusal::new(Cause::ApiServer, "the Kubernetes API server did not report the new snapshot");
        let mut snapshot = seen.ok_or_else(unseen)?;
        if is_counted {
            self.check_snapshot_quota(Some(name))?;
        }
        while !snapshot.is_ready() {
            let reason = reason_of(&snapshot);
            let why = snapshot.ready_condition().map(|ready| format!("{}: {}", ready.reason, ready.message));
            let why = why.unwrap_or_else(|| "the controller does not answer".to_owned());
            let failure = |cause| Refusal::new(cause, format!("the snapshot could not be taken ({why})"));
            let deadline = match reason {
                Some(Reason::SnapshotPending) => give_up_at,
                Some(Reason::SaveFailed) | None => give_up_at.min(Instant::now() + RETRY_TIMEOUT),
                Some(_) => return Err(failure(Cause::Conflict)),
            };
            let moved_on = |now: Option<&SandboxSnapshot>| now.is_none_or(|now| reason_of(now) != reason);
            let latest = index.wait_until(name, deadline, moved_on).await;
            snapshot =
                latest.ok_or_else(|| Refusal::new(Cause::Conflict, "the snapshot was deleted while it was taken"))?;
            if reason_of(&snapshot) == reason {
                return Err(failure(Cause::NotReady).code(ErrorCode::Timeout));
            }
        }
        Ok(snapshot)
    }

    /// `own` is one that has just been created. Of two that race for the last place, the first to be stored has it.
    fn check_snapshot_quota(&self, own: Option<&str>) -> Result<(), Refusal> {
        let Some(most) = self.limits().max_snapshots else { return Ok(()) };
        if self.fleet.snapshots.count_before(&self.name, own) < most {
            return Ok(());
        }
        Err(Refusal::new(Cause::FleetFull, format!("this fleet key is at its limit of {most} snapshots"))
            .hint("delete one that is no longer needed"))
    }

    pub async fn delete_snapshot(&self, snapshot: &SandboxSnapshot) -> Result<(), Refusal> {
        let name = snapshot.name_any();
        match with_api_timeout(self.fleet.snapshot_api.delete(&name, &DeleteParams::background())).await? {
            Err(kube::Error::Api(status)) if status.code == 404 => {}
            outcome => drop(outcome.map_err(refusal)?),
        }
        self.fleet.snapshots.wait_until(&name, Instant::now() + WATCH_TIMEOUT, |found| found.is_none()).await;
        Ok(())
    }

    /// Makes `request` start from the snapshot, by default under the template that its sandbox had.
    pub async fn start_from(&self, snapshot_id: &str, request: &mut CreateRequest) -> Result<(), Refusal> {
        if request.image.is_some() {
            return Err(Refusal::bad_request("give image or snapshot, not both: a snapshot has its own image"));
        }
        let snapshot = self.listed_snapshot(snapshot_id, None).await?;
        let recorded = |name| annotation(&snapshot, name).map(str::to_owned);
        request.template = request.template.take().or_else(|| recorded(TEMPLATE_ANNOTATION));
        // It is what a restart, which drops the snapshot, starts from.
        request.image = recorded(IMAGE_ANNOTATION).filter(|image| self.fleet.settings.allows_image(image));
        request.snapshot = Some(snapshot.name_any());
        Ok(())
    }

    /// Replaces all of its files and ends its processes. It returns once the sandbox answers again, or is merely slow.
    pub async fn restore(&self, sandbox: &Record, snapshot: &SandboxSnapshot) -> Result<Arc<Record>, Refusal> {
        let name = snapshot.name_any();
        if !snapshot.is_ready() {
            return Err(Refusal::new(Cause::Conflict, format!("snapshot {name} is not ready")));
        }
        let stored = self.stored(sandbox).await?;
        let template = member(sandbox).template.as_deref().unwrap_or_default();
        check_root(snapshot, template, &self.blueprint_under(&stored).await?)?;
        let restoring = self.update_stored(sandbox, |stored, now| {
            let mut patch = if member(now).stopped { resume_patch(now) } else { json!({}) };
            patch["spec"]["snapshot"] = json!(name);
            patch["spec"]["restoreCount"] = json!(stored.spec["restoreCount"].as_i64().unwrap_or_default() + 1);
            Ok(Some(patch))
        });
        let restoring = restoring.await?;
        let (generation, count) = (member(&restoring).generation, stored.spec["restoreCount"].as_i64());
        let is_seen = |now: &Record| member(now).observed_generation >= generation;
        let is_applied = |now: &Record| is_seen(now) && member(now).restore_count > count.unwrap_or_default();
        let has_failed = |now: &Record| {
            let is_stuck =
                matches!(now.reason, Reason::RestoreFailed | Reason::SnapshotNotFound | Reason::FilesNotKept);
            is_seen(now) && (is_stuck || now.phase == Phase::Failed)
        };
        let is_done =
            |now: &Record| is_applied(now) && (now.suspended || matches!(now.reason, Reason::Running | Reason::Idle));
        let latest =
            self.wait(&restoring, self.gateway.options.hold_timeout, |now| is_done(now) || has_failed(now)).await;
        match latest.ok_or_else(|| gone(sandbox))? {
            failed if has_failed(&failed) => Err(hold::not_ready_error(&failed, Intent::Use, None)),
            latest if is_applied(&latest) => Ok(latest),
            _ => Err(Refusal::new(Cause::NotReady, "the restore is stored, but the controller has not begun it yet")
                .code(ErrorCode::Timeout)),
        }
    }
}

fn reason_of(snapshot: &SandboxSnapshot) -> Option<Reason> {
    let ready = snapshot.ready_condition()?;
    Reason::ALL.iter().copied().find(|reason| reason.as_str() == ready.reason)
}
