//! Watching files and directories for changes.
//!
//! All watchers share one inotify instance, since the kernel counts instances by uid across every pod of a node.

mod inotify;
mod journal;
mod watcher;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

pub use journal::{ChangeKind, EventPage, WatchEvent};
use parking_lot::Mutex;
use sandyard_core::Context;
use schemars::JsonSchema;
use serde::Serialize;
pub use watcher::{Config, Watcher};

use self::inotify::Inotify;
use crate::error::{Error, Result};
use crate::listing;
use crate::paths::shown;

/// Calls that wait for a change count too.
const MAX_WATCHERS: usize = 128;

/// Cheap to clone, and costs nothing until the first watch.
#[derive(Clone)]
pub struct Watches(Arc<Mutex<State>>);

struct State {
    context: Context,
    inotify: Option<Arc<Inotify>>,
    subscriptions: Vec<Subscription>,
}

struct Subscription {
    watcher: Arc<Watcher>,
    subscribers: usize,
    is_listed: bool,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum WatcherStatus {
    Active,
    Stopped,
}

#[derive(Serialize, JsonSchema)]
pub struct WatcherInfo {
    pub watcher_id: String,
    pub path: String,
    pub recursive: bool,
    pub status: WatcherStatus,
    pub subscriber_count: usize,
    /// How many events it holds.
    pub event_count: usize,
    pub latest_seq: u64,
    /// In seconds since the epoch.
    pub created_at: f64,
}

impl Subscription {
    fn info(&self) -> WatcherInfo {
        let (event_count, latest_seq) = self.watcher.journal.extent();
        WatcherInfo {
            watcher_id: self.watcher.id.clone(),
            path: shown(&self.watcher.config.path),
            recursive: self.watcher.config.recursive,
            status: if self.subscribers > 0 { WatcherStatus::Active } else { WatcherStatus::Stopped },
            subscriber_count: self.subscribers,
            event_count,
            latest_seq,
            created_at: self.watcher.created_at,
        }
    }
}

impl Watches {
    pub fn new(context: Context) -> Self {
        Self(Arc::new(Mutex::new(State { context, inotify: None, subscriptions: Vec::new() })))
    }

    /// Joins the watcher that has this configuration, or starts one. Blocks until changes are being seen.
    pub fn subscribe(&self, config: Config) -> Result<WatcherInfo> {
        self.start(config, true).map(|(_, info)| info)
    }

    /// A watcher of one call's own. The path need not exist yet. Blocks until changes are being seen.
    pub fn temporary(&self, config: Config) -> Result<TemporaryWatcher> {
        self.start(config, false).map(|(watcher, _)| TemporaryWatcher { watches: self.clone(), watcher })
    }

    fn start(&self, config: Config, is_listed: bool) -> Result<(Arc<Watcher>, WatcherInfo)> {
        let mut state = self.0.lock();
        let is_same = |known: &&mut Subscription| is_listed && known.is_listed && known.watcher.config == config;
        let joined = state.subscriptions.iter_mut().find(is_same).map(|known| {
            known.subscribers += 1;
            (known.watcher.clone(), known.info())
        });
        let inotify = match &state.inotify {
            Some(inotify) => inotify.clone(),
            None => Inotify::start(state.context.clone()).inspect(|started| state.inotify = Some(started.clone()))?,
        };
        let (watcher, info) = match joined {
            Some(joined) => joined,
            None if state.subscriptions.len() >= MAX_WATCHERS => {
                return Err(Error::OverLimit(format!("the limit of {MAX_WATCHERS} watchers is reached")));
            }
            None => {
                let watcher = Arc::new(Watcher::new(config)?);
                let subscription = state.subscriptions.push_mut(Subscription { watcher, subscribers: 1, is_listed });
                (subscription.watcher.clone(), subscription.info())
            }
        };
        drop(state);
        inotify.attach(&watcher).inspect_err(|_| drop(self.release(&watcher.id)))?;
        Ok((watcher, info))
    }

    pub fn get(&self, id: &str) -> Option<Arc<Watcher>> {
        self.0.lock().subscriptions.iter().find(|known| known.watcher.id == id).map(|known| known.watcher.clone())
    }

    pub fn list(&self) -> Vec<WatcherInfo> {
        self.0.lock().subscriptions.iter().filter(|known| known.is_listed).map(Subscription::info).collect()
    }

    /// Takes one subscriber away. The watcher stops with its last.
    pub fn release(&self, id: &str) -> Option<WatcherInfo> {
        let mut state = self.0.lock();
        let index = state.subscriptions.iter().position(|known| known.watcher.id == id)?;
        state.subscriptions[index].subscribers -= 1;
        let info = state.subscriptions[index].info();
        if info.subscriber_count == 0 {
            let (watcher, inotify) = (state.subscriptions.remove(index).watcher, state.inotify.clone()?);
            watcher.journal.close();
            tokio::task::spawn_blocking(move || inotify.detach(&watcher));
        }
        Some(info)
    }
}

pub fn ensure_watchable(path: &Path) -> Result<()> {
    if path.metadata()?.is_dir() { listing::ensure_searchable(path) } else { Ok(()) }
}

/// Stops when it is dropped.
pub struct TemporaryWatcher {
    watches: Watches,
    pub watcher: Arc<Watcher>,
}

impl TemporaryWatcher {
    /// Completes once the kernel has told of every change made before the call.
    pub async fn catch_up(&self) {
        let inotify = self.watches.0.lock().inotify.clone();
        let _ = tokio::task::spawn_blocking(move || inotify.as_deref().map(Inotify::catch_up)).await;
    }

    /// Everything that happens for a while, or until the journal is full.
    pub async fn collect(&self, duration: Duration) -> EventPage {
        tokio::time::sleep(duration).await;
        self.watcher.journal.page(0, usize::MAX)
    }

    /// The first change of these kinds to the path itself. One that exists counts as just created.
    pub async fn wait_for(&self, kinds: &[ChangeKind]) -> Option<WatchEvent> {
        let path = &self.watcher.config.path;
        if kinds.contains(&ChangeKind::Create) && path.exists() {
            return Some(self.watcher.describe_target(ChangeKind::Create));
        }
        let path = Some(shown(path));
        // Downloads and careful editors write a file elsewhere, then rename it into place.
        let is_wanted = |event: &WatchEvent| {
            let is_about_path = Some(&event.path) == path.as_ref();
            let counts_as: &[ChangeKind] = match event.kind {
                ChangeKind::Rename if is_about_path => &[ChangeKind::Rename, ChangeKind::Create, ChangeKind::Write],
                ChangeKind::Rename if event.old_path == path => &[ChangeKind::Rename, ChangeKind::Remove],
                _ if is_about_path => &[event.kind],
                _ => &[],
            };
            counts_as.iter().any(|kind| kinds.contains(kind))
        };
        let mut cursor = 0;
        loop {
            let page = self.watcher.journal.next_page(cursor, usize::MAX).await?;
            cursor = page.cursor;
            if let Some(event) = page.events.into_iter().find(is_wanted) {
                return Some(event);
            }
        }
    }
}

impl Drop for TemporaryWatcher {
    fn drop(&mut self) {
        self.watches.release(&self.watcher.id);
    }
}
