//! `container_list`, and how the tools describe a sandbox.

use kube::ResourceExt;
use sandyard_crds::{Phase, Quantity, Reason};
use serde_json::{Value, json};

use crate::fleet::team::{Team, annotation, is_hidden, member};
use crate::record::{Record, SESSION_ANNOTATION, TITLE_ANNOTATION};

/// Room for all of a list but its entries.
const LIST_FRAME_CHARS: usize = 150;

/// As many whole entries as fit in `max_chars`, and at least one. 0 is no bound. Snapshots follow the sandboxes.
pub fn list(team: &Team, offset: usize, max_chars: usize) -> Value {
    let (mut sandboxes, mut containers, mut sessions) = (Vec::new(), Vec::new(), Vec::new());
    let (all, mut length) = (team.list(), LIST_FRAME_CHARS);
    for sandbox in all.iter().skip(offset) {
        let (member, id, name, status) = (member(sandbox), &sandbox.label, title(sandbox), status(sandbox));
        let (created_at, last_used) =
            (member.created_at.to_string(), member.last_activity.unwrap_or(member.created_at).to_string());
        let amount = |limit: &Option<Box<str>>| {
            Quantity(limit.as_deref()?.to_owned()).millis().map(|millis| millis as f64 / 1000.)
        };
        let mut entry = json!({
            "id": id,
            "name": name,
            "status": status,
            "asleep": sandbox.reason == Reason::Idle,
            "dockerImage": member.image,
            "createdAt": created_at,
            "lastUsed": last_used,
            "timeout": minutes(sandbox),
        });
        if let (Some(cores), Some(bytes)) = (amount(&member.cpu), amount(&member.memory)) {
            entry["resources"] = json!({"cpuCores": cores, "memoryGB": bytes / f64::from(1 << 30)});
        }
        let domain = format!("{id}.{}", team.gateway.site.domain);
        let container = json!({"id": id, "name": name, "status": status, "ports": {}, "domain": domain});
        let session =
            json!({"sessionId": member.session, "sandboxId": id, "createdAt": created_at, "lastActivity": last_used});
        length += json!([entry, container, session]).to_string().chars().count();
        if max_chars != 0 && length > max_chars && !sandboxes.is_empty() {
            break;
        }
        sandboxes.push(entry);
        containers.extend((!sandbox.suspended).then_some(container));
        sessions.extend((!member.stopped).then_some(session));
    }
    let mut all_snapshots = team.snapshots();
    all_snapshots.retain(|snapshot| snapshot.is_ready() && !is_hidden(snapshot));
    let mut snapshots = Vec::new();
    for snapshot in all_snapshots.iter().skip(offset.saturating_sub(all.len())) {
        let entry = json!({
            "id": snapshot.name_any(),
            "name": annotation(snapshot, TITLE_ANNOTATION),
            "sessionId": annotation(snapshot, SESSION_ANNOTATION),
            "createdAt": snapshot.creation_timestamp(),
        });
        length += entry.to_string().chars().count() + 1;
        if max_chars != 0 && length > max_chars && sandboxes.len() + snapshots.len() > 0 {
            break;
        }
        snapshots.push(entry);
    }
    let (next, total) = (offset.saturating_add(sandboxes.len() + snapshots.len()), all.len() + all_snapshots.len());
    let mut list =
        json!({"sandboxes": sandboxes, "containers": containers, "sessions": sessions, "snapshots": snapshots});
    if next < total {
        list["truncated"] = format!("{} more; call again with offset {next}", total - next).into();
    }
    list
}

pub fn title(sandbox: &Record) -> &str {
    member(sandbox).title.as_deref().unwrap_or(sandbox.namespace_and_name().1)
}

pub fn minutes(sandbox: &Record) -> Value {
    match member(sandbox).idle_seconds {
        Some(seconds) if seconds % 60 == 0 => json!(seconds / 60),
        seconds => json!(seconds.map(|seconds| seconds as f64 / 60.)),
    }
}

/// One that is asleep counts as running, since the next call finds its files.
pub fn status(sandbox: &Record) -> &'static str {
    match sandbox.phase {
        _ if sandbox.suspended => "stopped",
        _ if sandbox.reason == Reason::Idle => "running",
        Phase::Running => "running",
        Phase::Pending | Phase::Suspended => "starting",
        Phase::Failed => "error",
    }
}
