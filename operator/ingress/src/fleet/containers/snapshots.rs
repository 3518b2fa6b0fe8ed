//! `container_snapshot`, `container_restore` and `container_fork`.

use std::sync::Arc;

use kube::ResourceExt;
use serde_json::{Value, json};

use super::Arguments;
use super::list::status;
use crate::fleet::session::Session;
use crate::fleet::team::{ForkRequest, MAX_FORKS, SnapshotRequest, Team, member};
use crate::record::Record;
use crate::refusal::Refusal;

pub(super) fn wanted(arguments: &Arguments) -> Result<&str, Refusal> {
    let missing = || Refusal::bad_request("give snapshot").hint("container_list shows the snapshots");
    arguments.snapshot.as_deref().ok_or_else(missing)
}

pub(super) async fn take(team: &Team, sandbox: &Record, arguments: &Arguments) -> Result<Value, Refusal> {
    let request = SnapshotRequest { name: arguments.name.clone(), ..SnapshotRequest::default() };
    let snapshot = team.snapshot(sandbox, request).await?;
    Ok(json!({
        "success": true,
        "snapshot": snapshot.name_any(),
        "name": arguments.name,
        "sandboxId": sandbox.label,
        "message": "Snapshot taken",
    }))
}

pub(super) async fn restore(team: &Team, sandbox: &Record, arguments: &Arguments) -> Result<Value, Refusal> {
    let snapshot = team.listed_snapshot(wanted(arguments)?, Some(sandbox)).await?;
    let restored = team.restore(sandbox, &snapshot).await?;
    Ok(json!({
        "success": true,
        "snapshot": snapshot.name_any(),
        "sandboxId": restored.label,
        "status": status(&restored),
        "message": "Files restored. Processes, shell sessions and variables in kernels are gone",
    }))
}

pub(super) async fn fork(team: &Team, sandbox: Arc<Record>, arguments: &Arguments) -> Result<Value, Refusal> {
    // A model that fills in every argument writes 0 for the default.
    let count = arguments.count.filter(|count| *count != 0.).unwrap_or(1.);
    if !(1. ..=MAX_FORKS as f64).contains(&count) || count.fract() != 0. {
        return Err(Refusal::bad_request(format!("count must be a whole number from 1 to {MAX_FORKS}")));
    }
    let sessions = match &arguments.new_session_id {
        None => (0..count as usize).map(|_| Session::random()).collect(),
        Some(_) if count > 1. => return Err(Refusal::bad_request("new_session_id names one copy, so count must be 1")),
        Some(name) => {
            vec![
                Session::new(name.as_bytes())
                    .map_err(|error| Refusal::bad_request(format!("new_session_id {error}")))?,
            ]
        }
    };
    let forks = team.fork(sandbox, ForkRequest { sessions, ..ForkRequest::default() }).await?;
    let entry = |fork: &Arc<Record>| json!({"sandboxId": fork.label, "sessionId": member(fork).session});
    Ok(json!({
        "success": true,
        "forks": forks.iter().map(entry).collect::<Vec<_>>(),
        "message": "A client that sends a fork's sessionId as x-session-id works in that fork",
    }))
}

pub(super) async fn delete(team: &Team, arguments: &Arguments) -> Result<Value, Refusal> {
    if arguments.sandbox_id.is_some() || arguments.session_id.is_some() {
        return Err(Refusal::bad_request("give a sandbox or a snapshot to delete, not both"));
    }
    let snapshot = team.listed_snapshot(wanted(arguments)?, None).await?;
    team.delete_snapshot(&snapshot).await?;
    Ok(json!({"success": true, "snapshot": snapshot.name_any(), "message": "Snapshot deleted"}))
}
