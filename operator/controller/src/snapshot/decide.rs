//! The next step for a snapshot: a pure function of its sandbox and the time.

use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use sandyard_crds::{
    FILES_KEPT, Files, FilesAnnotation, READY, Reason, Sandbox, SandboxSnapshot, SandboxSnapshotStatus, labels,
};
use sandyard_protocol::store::{Grant, Save};

use super::is_in_progress;
use crate::facts::{PodFacts, PodState};
use crate::problem::{Problem, stored};
use crate::sandbox::{backup_name, has_served};
use crate::store;

/// The Sandbox that a snapshot names, with the pod that its status names.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    pub sandbox: &'a Sandbox,
    pub pod: Option<&'a Arc<PodFacts>>,
}

#[derive(Debug)]
pub enum Action {
    /// Its `ttl` has passed.
    Delete,
    /// Has the agent of `pod` save, if there is one, and then has the store keep the latest save.
    Take(Box<Taken>),
    /// Why it cannot be taken, now or at all.
    Report(Problem),
    Keep,
}

#[derive(Debug)]
pub struct Taken {
    pub pod: Option<Arc<PodFacts>>,
    pub grant: Grant,
    pub files: Files,
    /// Whether a save that leaves the workspace out will do.
    pub may_lack_workspace: bool,
}

pub fn decide(snapshot: &SandboxSnapshot, source: Option<Source<'_>>, now: Timestamp) -> Action {
    if expires_at(snapshot).is_some_and(|time| now >= time) {
        return Action::Delete;
    }
    if !is_in_progress(snapshot) {
        return Action::Keep;
    }
    match from_backup(snapshot).map_or_else(|| from_sandbox(snapshot, source), Ok) {
        Ok(taken) => Action::Take(Box::new(taken)),
        Err(problem) => Action::Report(problem),
    }
}

/// One that was restored from a backup is looked up in the store, and never taken again.
fn from_backup(snapshot: &SandboxSnapshot) -> Option<Taken> {
    let SandboxSnapshotStatus { id, image, .. } = FilesAnnotation::read(snapshot)?;
    let files = Files { id: id?, team: snapshot.labels().get(labels::TEAM).cloned(), image, ..Files::default() };
    let grant = Grant {
        namespace: snapshot.namespace()?,
        team: files.team.clone(),
        sandbox: snapshot.spec.sandbox.clone(),
        id: files.id.clone(),
        must_exist: true,
        snapshot: Some(files.id.clone()),
        ..Grant::default()
    };
    Some(Taken { pod: None, grant, files, may_lack_workspace: true })
}

fn from_sandbox(snapshot: &SandboxSnapshot, source: Option<Source<'_>>) -> Result<Taken, Problem> {
    let name = &snapshot.spec.sandbox;
    let first_seen = snapshot.status.as_ref().and_then(|status| status.sandbox_uid.as_ref());
    let source = source.filter(|it| first_seen.is_none() || first_seen == it.sandbox.metadata.uid.as_ref());
    let Some(Source { sandbox, pod }) = source else {
        return Err(match first_seen {
            Some(_) => Problem::new(
                Reason::SnapshotFailed,
                format!("the Sandbox {name} was deleted before the snapshot was taken"),
            ),
            None => Problem::new(Reason::SandboxNotFound, format!("the Sandbox {name} does not exist")),
        });
    };
    let waiting =
        |what: &str| Problem::new(Reason::SnapshotPending, format!("waiting for the sandbox {name} to {what}"));
    let status = sandbox.status.as_ref().ok_or_else(|| waiting("start"))?;
    let not_kept = status.condition(FILES_KEPT).and_then(Problem::of);
    if let Some(state) = not_kept.filter(|it| matches!(it.reason, Reason::FilesNotKept | Reason::AgentOutdated)) {
        return Err(Problem::new(Reason::FilesNotKept, format!("the sandbox {name} has no saved files: {state}")));
    }
    let Some(files) = sandbox.files() else {
        let is_stopped = status.pod_name.is_none() && (status.is_asleep() || sandbox.spec.suspended);
        let unsaved =
            format!("the sandbox {name} has not run since saving was turned on: start it, and take another snapshot");
        return Err(if is_stopped { Problem::new(Reason::FilesNotKept, unsaved) } else { waiting("start") });
    };
    if snapshot.labels().get(labels::TEAM).is_some_and(|team| Some(team) != files.team.as_ref()) {
        return Err(Problem::new(Reason::SnapshotFailed, format!("the sandbox {name} belongs to another team")));
    }
    // A pod that has an address may have been bound a moment ago, and may hold changes that are not saved.
    let cannot_have_changes = |pod: &PodFacts| {
        let is = |reason: Reason| status.condition(READY).is_some_and(|it| it.reason == reason.as_str());
        is(Reason::RestoreFailed) || (!has_served(status, pod) && (pod.ip.is_none() || is(Reason::SnapshotPending)))
    };
    let pod = match pod {
        Some(pod) if cannot_have_changes(pod) => None,
        Some(pod) if pod.terminating || matches!(pod.state, PodState::Ended(_)) => return Err(waiting("stop")),
        Some(pod) if has_served(status, pod) => Some(pod.clone()),
        Some(_) => return Err(waiting("start")),
        None if status.pod_name.is_some() && status.binding.is_some() => return Err(waiting("stop")),
        None => None,
    };
    Ok(Taken {
        pod,
        grant: Grant { snapshot: snapshot.uid(), ..store::grant(sandbox, files) },
        files: files.clone(),
        may_lack_workspace: snapshot.name_any() == backup_name(sandbox),
    })
}

fn expires_at(snapshot: &SandboxSnapshot) -> Option<Timestamp> {
    Some(snapshot.creation_timestamp()?.0 + snapshot.spec.ttl.as_ref()?.length().ok()??)
}

/// The status after `outcome`: what was taken and the save that it is, or why nothing was. `None` changes nothing.
pub fn status(
    snapshot: &SandboxSnapshot,
    source: Option<Source<'_>>,
    outcome: Option<Result<(&Taken, Option<Save>), Problem>>,
    now: Timestamp,
) -> SandboxSnapshotStatus {
    let mut status = snapshot.status.clone().unwrap_or_default();
    status.expires_at = expires_at(snapshot).map(stored);
    let Some(outcome) = outcome else { return status };
    if FilesAnnotation::<SandboxSnapshotStatus>::read(snapshot).is_none() {
        status.sandbox_uid = status.sandbox_uid.or_else(|| source?.sandbox.uid());
    }
    let state = match outcome {
        Err(problem) => problem,
        Ok((taken, Some(save))) if save.without_workspace && !taken.may_lack_workspace => Problem::new(
            Reason::SnapshotFailed,
            "the workspace is too large to be saved: raise the chart value store.maxSandboxSize, and take a snapshot \
             while the sandbox runs",
        ),
        Ok((Taken { grant, files, .. }, save)) => {
            let bytes = save.as_ref().map_or(0, |save| save.bytes);
            status.image = save.map_or_else(|| files.image.clone(), |save| store::from_label(&save.image));
            (status.id, status.team, status.base) = (grant.snapshot.clone(), files.team.clone(), files.base.clone());
            (status.size, status.size_bytes) = (Some(size(bytes)), bytes.try_into().ok());
            status.taken_at = Some(stored(now));
            Problem::new(Reason::SnapshotReady, "")
        }
    };
    let is_ready = state.reason == Reason::SnapshotReady;
    status.conditions = vec![state.condition(READY, is_ready, snapshot.metadata.generation, &status.conditions, now)];
    status
}

/// In the largest unit that leaves two digits.
fn size(bytes: u64) -> String {
    let units = [("Gi", 1 << 30), ("Mi", 1 << 20)];
    let (unit, scale): (_, u64) = units.into_iter().find(|(_, scale)| bytes >= 10 * scale).unwrap_or(("Ki", 1 << 10));
    format!("{}{unit}", bytes.div_ceil(scale))
}
