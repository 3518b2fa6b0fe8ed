//! From a SandboxSnapshot to files that the store keeps under its UID.
//!
//! [`decide`] says whether it can be taken now, and from where. A running sandbox's agent saves first; for any other,
//! the latest save is the snapshot.

mod decide;
pub(crate) mod reconcile;

pub use decide::{Action, Source, Taken, decide, status};
use kube::ResourceExt;
use sandyard_crds::{Blueprint, Reason, SandboxSnapshot, SandboxSnapshotStatus, labels};

use crate::problem::Problem;

/// The reasons of a snapshot that is not tried again.
const FINAL: [Reason; 3] = [Reason::SnapshotReady, Reason::SnapshotFailed, Reason::FilesNotKept];

/// Whether it is still to be taken.
pub fn is_in_progress(snapshot: &SandboxSnapshot) -> bool {
    snapshot.ready_condition().and_then(Problem::of).is_none_or(|state| !FINAL.contains(&state.reason))
}

/// Once it is ready its label no longer counts, so that nobody can move it to another team.
pub fn team(snapshot: &SandboxSnapshot) -> Option<&str> {
    match &snapshot.status {
        Some(status) if snapshot.is_ready() => status.team.as_deref(),
        _ => snapshot.labels().get(labels::TEAM).map(String::as_str),
    }
}

/// What the snapshot holds, if a pod of `blueprint` can start from it.
pub fn usable<'a>(
    name: &str,
    found: Option<&'a SandboxSnapshot>,
    blueprint: &Blueprint,
) -> Result<&'a SandboxSnapshotStatus, Problem> {
    let missing = || Problem::new(Reason::SnapshotNotFound, format!("the SandboxSnapshot {name} does not exist"));
    let snapshot = found.ok_or_else(missing)?;
    let Some(status) = snapshot.status.as_ref().filter(|_| snapshot.is_ready()) else {
        let cause = snapshot.ready_condition().map(|it| format!(": {}", it.message)).unwrap_or_default();
        return Err(match is_in_progress(snapshot) {
            true => Problem::new(Reason::SnapshotPending, format!("waiting for the snapshot {name}{cause}")),
            false => Problem::new(Reason::SnapshotFailed, format!("the snapshot {name} failed{cause}")),
        });
    };
    if status.image.root && blueprint.allow_root == Some(false) {
        return Err(Problem::invalid(format!("spec.allowRoot is false, and the snapshot {name} needs root")));
    }
    Ok(status)
}
