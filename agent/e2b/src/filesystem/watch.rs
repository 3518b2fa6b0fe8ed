//! Watching a directory, by a stream or by polling.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures::{StreamExt, stream};
use parking_lot::Mutex;
use sandyard_core::Registry;
use sandyard_files::{ChangeKind, Changes, Files, WatchEvent};
use serde::{Deserialize, Serialize};

use super::Filesystem;
use super::entry::EntryInfo;
use crate::connect::{self, Call, Empty, Messages};
use crate::error::{Error, Kind, Result};

#[derive(Clone)]
struct Watchers {
    filesystem: Filesystem,
    /// Those that are polled, by id. The file service limits their number.
    polled: Arc<Mutex<HashMap<String, Arc<tokio::sync::Mutex<Watcher>>>>>,
}

pub(super) fn register(registry: &mut Registry, filesystem: Filesystem) {
    let api = &mut registry.api(Watchers { filesystem, polled: Arc::default() });
    connect::server_stream(api, "filesystem.Filesystem/WatchDir", || WatchResponse::Keepalive {}, watch);
    connect::unary(api, "filesystem.Filesystem/CreateWatcher", create);
    connect::unary(api, "filesystem.Filesystem/GetWatcherEvents", poll);
    connect::unary(api, "filesystem.Filesystem/RemoveWatcher", remove);
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WatchRequest {
    path: String,
    recursive: bool,
    include_entry: bool,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct WatcherId {
    watcher_id: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
enum WatchResponse {
    Start {},
    Filesystem(Box<Event>),
    Keepalive {},
}

#[derive(Serialize)]
struct EventsResponse {
    events: Vec<Event>,
}

#[derive(Serialize)]
struct Event {
    /// Relative to the watched directory.
    name: String,
    #[serde(rename = "type")]
    kind: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    entry: Option<EntryInfo>,
}

struct Watcher {
    files: Files,
    changes: Changes,
    include_entry: bool,
    /// What was left after a loss, for the poll after the one that reports it.
    held: Vec<WatchEvent>,
}

impl Watcher {
    async fn start(filesystem: &Filesystem, call: &Call, request: WatchRequest) -> Result<Self> {
        let (files, path) = filesystem.open(call, &request.path)?;
        let changes = files.changes(&path, request.recursive).await?;
        Ok(Self { files, changes, include_entry: request.include_entry, held: Vec::new() })
    }

    async fn describe(&self, changes: Vec<WatchEvent>) -> Result<Vec<Event>> {
        let entries = match self.include_entry {
            true => self.files.entries_at(changes.iter().map(|it| PathBuf::from(&it.path)).collect()).await?,
            false => Vec::new(),
        };
        let mut entries = entries.into_iter();
        let events = changes.into_iter().map(|change| {
            let (kind, remains) = match change.kind {
                ChangeKind::Create => ("EVENT_TYPE_CREATE", true),
                ChangeKind::Write => ("EVENT_TYPE_WRITE", true),
                ChangeKind::Chmod => ("EVENT_TYPE_CHMOD", true),
                ChangeKind::Remove => ("EVENT_TYPE_REMOVE", false),
                ChangeKind::Rename => ("EVENT_TYPE_RENAME", false),
            };
            let is_top = Path::new(&change.path) == self.changes.directory();
            let entry = entries.next().flatten().filter(|_| remains).map(EntryInfo::from);
            Event { name: if is_top { ".".to_owned() } else { change.relative_path }, kind, entry }
        });
        Ok(events.collect())
    }
}

fn lost_events() -> Error {
    Kind::Internal.with("the watcher lost events, since too many came or too many directories are watched")
}

async fn watch(watchers: Watchers, call: Call, request: WatchRequest) -> Result<Messages<WatchResponse>> {
    let watcher = Watcher::start(&watchers.filesystem, &call, request).await?;
    let pages = stream::unfold(watcher, |mut watcher| async move {
        let page = watcher.changes.next_page().await?;
        let mut messages: Vec<_> = match watcher.describe(page.events).await {
            Ok(events) => events.into_iter().map(|event| Ok(WatchResponse::Filesystem(Box::new(event)))).collect(),
            Err(error) => vec![Err(error)],
        };
        messages.extend(page.overflow.then(|| Err(lost_events())));
        Some((stream::iter(messages), watcher))
    });
    Ok(stream::iter([Ok(WatchResponse::Start {})]).chain(pages.flatten()).boxed())
}

async fn create(watchers: Watchers, call: Call, request: WatchRequest) -> Result<WatcherId> {
    let watcher = Watcher::start(&watchers.filesystem, &call, request).await?;
    let watcher_id = uuid::Uuid::new_v4().simple().to_string();
    watchers.polled.lock().insert(watcher_id.clone(), Arc::new(watcher.into()));
    Ok(WatcherId { watcher_id })
}

async fn poll(watchers: Watchers, _: Call, WatcherId { watcher_id }: WatcherId) -> Result<EventsResponse> {
    let watcher = watchers.polled.lock().get(&watcher_id).cloned().ok_or_else(|| not_found(&watcher_id))?;
    let mut watcher = watcher.lock().await;
    let page = watcher.changes.drain().await;
    if page.overflow {
        watcher.held = page.events;
        return Err(lost_events());
    }
    let mut changes = std::mem::take(&mut watcher.held);
    changes.extend(page.events);
    Ok(EventsResponse { events: watcher.describe(changes).await? })
}

async fn remove(watchers: Watchers, _: Call, WatcherId { watcher_id }: WatcherId) -> Result<Empty> {
    let removed = watchers.polled.lock().remove(&watcher_id);
    removed.map(|_| Empty {}).ok_or_else(|| not_found(&watcher_id))
}

fn not_found(id: &str) -> Error {
    Kind::NotFound.with(format!("watcher with id {id} not found"))
}
