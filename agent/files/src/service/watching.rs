//! The calls that start a watcher.
//!
//! None starts one as root: the inotify instance and its thread are shared, and count against the user who makes them.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::Files;
use crate::error::{Failure, Operation};
use crate::listing;
use crate::watch::{self, Config, EventPage, TemporaryWatcher, WatcherInfo};

/// Long enough for the two halves of a rename to meet.
const BRIEF_DEBOUNCE: Duration = Duration::from_millis(10);
const PAGE_EVENTS: usize = 1000;

impl Files {
    /// Joins the watcher that has this configuration, or starts one.
    pub(crate) async fn subscribe(
        &self,
        path: &str,
        configure: impl FnOnce(PathBuf) -> Config + Send + 'static,
    ) -> Result<WatcherInfo, Failure> {
        let watches = self.watches.clone();
        self.spawn(Operation::WATCH, path, move |access, path| {
            let path: PathBuf = path.components().collect();
            access.enter(|| watch::ensure_watchable(&path))?;
            watches.subscribe(Config { is_root: access.is_root, ..configure(path) })
        })
        .await
    }

    /// A watcher of one call's own.
    pub(crate) async fn watch_briefly(&self, path: &str, must_exist: bool) -> Result<TemporaryWatcher, Failure> {
        let watches = self.watches.clone();
        self.spawn(Operation::WATCH, path, move |access, path| {
            if must_exist {
                access.enter(|| watch::ensure_watchable(path))?;
            }
            watches.temporary(Config { debounce: BRIEF_DEBOUNCE, is_root: access.is_root, ..Config::new(path.into()) })
        })
        .await
    }

    /// Every change in a directory from now on, with none merged or held back.
    pub async fn changes(&self, path: &str, recursive: bool) -> Result<Changes, Failure> {
        let watches = self.watches.clone();
        self.spawn(Operation::WATCH, path, move |access, path| {
            access.enter(|| listing::ensure_searchable(path))?;
            let plain = Config::new(path.components().collect());
            let source = watches.temporary(Config { recursive, is_raw: true, is_root: access.is_root, ..plain })?;
            Ok(Changes { source, cursor: 0 })
        })
        .await
    }
}

/// A watcher with one reader, who gets each event once. It stops when it is dropped.
pub struct Changes {
    source: TemporaryWatcher,
    cursor: u64,
}

impl Changes {
    pub fn directory(&self) -> &Path {
        &self.source.watcher.config.path
    }

    /// Waits for new events. Cancel safe.
    pub async fn next_page(&mut self) -> Option<EventPage> {
        let page = self.source.watcher.journal.next_page(self.cursor, PAGE_EVENTS).await?;
        self.cursor = page.cursor;
        Some(page)
    }

    /// All that happened before the call, without waiting for more.
    pub async fn drain(&mut self) -> EventPage {
        self.source.catch_up().await;
        let page = self.source.watcher.journal.page(self.cursor, usize::MAX);
        self.cursor = page.cursor;
        page
    }
}
