//! The routes for snapshots, and for restoring and forking a sandbox.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use sandyard_crds::{SandboxSnapshot, Span};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::SANDBOX_ID;
use super::caller::{Caller, Page};
use super::sandboxes::{check_metadata, check_ttl, session};
use super::table::NoBody;
use super::view::Sandbox;
use crate::fleet::team::{ForkRequest, MAX_FORKS, SnapshotRequest, annotation, is_hidden, member};
use crate::record::{SESSION_ANNOTATION, TITLE_ANNOTATION};
use crate::refusal::Refusal;

#[derive(Deserialize, JsonSchema)]
pub struct CreateSnapshot {
    /// It can be used in place of the id, and then means the latest snapshot of that name.
    name: Option<String>,
    /// It is deleted this long after it is taken, such as `7d`. The default is never.
    #[schemars(with = "Option<String>")]
    ttl: Option<Span>,
}

#[derive(Deserialize, JsonSchema)]
pub struct Restore {
    /// A snapshot's id or name. It may be of another sandbox.
    snapshot: String,
}

/// Each fork has the files and settings of its source, and a key and URL of its own.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Fork {
    /// How many, from 1 to 100. The default is 1, or as many as `sandbox_ids`.
    count: Option<usize>,
    /// One id for each fork. Made up if absent.
    sandbox_ids: Vec<String>,
    /// Added to the source's.
    env: BTreeMap<String, String>,
    /// Added to the source's.
    metadata: BTreeMap<String, String>,
    /// The default is the source's, counted from the fork's creation.
    #[schemars(with = "Option<String>")]
    ttl: Option<Span>,
}

#[derive(Serialize, JsonSchema)]
pub struct Forks {
    sandboxes: Vec<Sandbox>,
    count: usize,
}

#[derive(Serialize, JsonSchema)]
pub struct Snapshot {
    /// Also the name of the SandboxSnapshot resource.
    snapshot_id: String,
    name: Option<String>,
    /// The sandbox that it was taken from, which may have been deleted since.
    sandbox_id: String,
    /// Whether a sandbox can start from it.
    ready: bool,
    /// Why it is not ready.
    message: Option<String>,
    image: Option<String>,
    /// The room that it takes in the store, which it may share with others.
    size_bytes: Option<i64>,
    created_at: Option<String>,
    expires_at: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct SnapshotList {
    snapshots: Vec<Snapshot>,
    /// On this page.
    count: usize,
    /// On all pages.
    total: usize,
    /// The `cursor` of the next page, if there is one.
    next_cursor: Option<String>,
    /// The most snapshots that this key may have.
    limit: Option<usize>,
}

#[derive(Serialize, JsonSchema)]
pub struct SnapshotDeleted {
    ok: bool,
    snapshot_id: String,
}

fn source_of(snapshot: &SandboxSnapshot) -> &str {
    annotation(snapshot, SESSION_ANNOTATION).unwrap_or(&snapshot.spec.sandbox)
}

fn view(snapshot: &SandboxSnapshot) -> Snapshot {
    let (status, ready) = (snapshot.status.clone().unwrap_or_default(), snapshot.is_ready());
    let time = |time: Option<Time>| time.map(|time| time.0.to_string());
    Snapshot {
        snapshot_id: snapshot.name_any(),
        name: annotation(snapshot, TITLE_ANNOTATION).map(str::to_owned),
        sandbox_id: source_of(snapshot).to_owned(),
        ready,
        message: snapshot.ready_condition().filter(|_| !ready).map(|ready| ready.message.clone()),
        image: Some(status.image.image).filter(|image| !image.is_empty()),
        size_bytes: status.size_bytes,
        created_at: time(snapshot.creation_timestamp()),
        expires_at: time(status.expires_at),
    }
}

pub async fn create(caller: Caller, CreateSnapshot { name, ttl }: CreateSnapshot) -> Result<Snapshot, Refusal> {
    let request = SnapshotRequest { name, ttl, ..SnapshotRequest::default() };
    Ok(view(&*caller.team.snapshot(&*caller.sandbox().await?, request).await?))
}

pub async fn restore(caller: Caller, Restore { snapshot }: Restore) -> Result<Sandbox, Refusal> {
    let sandbox = caller.sandbox().await?;
    let snapshot = caller.team.listed_snapshot(&snapshot, Some(&sandbox)).await?;
    caller.show(caller.team.restore(&sandbox, &snapshot).await?).await
}

pub async fn fork(caller: Caller, Fork { count, sandbox_ids, env, metadata, ttl }: Fork) -> Result<Forks, Refusal> {
    let count = count.unwrap_or(sandbox_ids.len().max(1));
    if !(1..=MAX_FORKS).contains(&count) {
        return Err(Refusal::bad_request(format!("count must be from 1 to {MAX_FORKS}")));
    }
    if !sandbox_ids.is_empty() && sandbox_ids.len() != count {
        return Err(Refusal::bad_request(format!("count is {count}, but sandbox_ids has {}", sandbox_ids.len())));
    }
    check_ttl(ttl.as_ref())?;
    check_metadata(metadata.keys())?;
    let sessions = (0..count).map(|index| session(sandbox_ids.get(index).cloned())).collect::<Result<_, _>>()?;
    let forks = caller.team.fork(caller.sandbox().await?, ForkRequest { sessions, env, metadata, ttl }).await?;
    Ok(Forks { sandboxes: caller.show_all(forks).await?, count })
}

pub async fn list(caller: Caller, _: NoBody) -> Result<SnapshotList, Refusal> {
    let mut all = caller.team.snapshots();
    all.retain(|snapshot| !is_hidden(snapshot));
    for id in caller.query.values(SANDBOX_ID.name) {
        let sandbox = caller.team.find(id).await?;
        let source = sandbox.as_ref().map_or(id, |sandbox| &member(sandbox).session);
        all.retain(|snapshot| source_of(snapshot) == source);
    }
    let Page { items, total, next_cursor } = caller.page(all, |snapshot| {
        let second = snapshot.creation_timestamp().map_or(0, |time| time.0.as_second());
        (second, snapshot.metadata.name.as_deref().unwrap_or_default())
    })?;
    let snapshots = items.iter().map(|snapshot| view(snapshot)).collect();
    Ok(SnapshotList { snapshots, count: items.len(), total, next_cursor, limit: caller.team.limits().max_snapshots })
}

pub async fn get(caller: Caller, _: NoBody) -> Result<Snapshot, Refusal> {
    Ok(view(&*caller.team.listed_snapshot(&caller.id, None).await?))
}

pub async fn delete(caller: Caller, _: NoBody) -> Result<SnapshotDeleted, Refusal> {
    let snapshot = caller.team.listed_snapshot(&caller.id, None).await?;
    caller.team.delete_snapshot(&snapshot).await?;
    Ok(SnapshotDeleted { ok: true, snapshot_id: snapshot.name_any() })
}
