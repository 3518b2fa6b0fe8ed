//! One watcher: which changes it wants, and how it merges a burst of them.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use parking_lot::Mutex;
use sandyard_core::privileges;

use super::journal::{ChangeKind, Journal, WatchEvent};
use crate::error::Result;
use crate::glob::PathFilter;
use crate::paths::{real_path, shown};

#[derive(PartialEq)]
pub struct Config {
    pub path: PathBuf,
    pub recursive: bool,
    /// Changes are held this long from the first, and repeats among them dropped.
    pub debounce: Duration,
    pub exclude: Vec<String>,
    pub include: Vec<String>,
    /// Reports each change as the kernel does: a move is a `Rename` of the old path and a `Create` of the new.
    pub is_raw: bool,
    /// Also sees into directories that only root can read.
    pub is_root: bool,
}

impl Config {
    /// For all changes to a path and its own entries, at once.
    pub fn new(path: PathBuf) -> Self {
        let (exclude, include) = (Vec::new(), Vec::new());
        Self { path, recursive: false, debounce: Duration::ZERO, exclude, include, is_raw: false, is_root: false }
    }

    /// Runs `work` with the watcher's rights.
    pub(super) fn enter<T>(&self, work: impl FnOnce() -> T) -> T {
        if self.is_root { privileges::with_root_if_any(work) } else { work() }
    }
}

pub struct Watcher {
    pub id: String,
    pub config: Config,
    pub created_at: f64,
    pub journal: Journal,
    /// The path as the kernel knows it.
    pub(super) target: PathBuf,
    exclude: PathFilter,
    include: PathFilter,
    burst: Mutex<Burst>,
}

pub(super) struct Change {
    pub kind: ChangeKind,
    pub path: PathBuf,
    pub old_path: Option<PathBuf>,
    pub is_dir: bool,
    /// Ties the two halves of a rename together.
    pub cookie: u32,
    pub at: SystemTime,
}

impl Change {
    pub fn new(kind: ChangeKind, path: PathBuf, is_dir: bool) -> Self {
        Self { kind, path, old_path: None, is_dir, cookie: 0, at: SystemTime::now() }
    }
}

#[derive(Default)]
struct Burst {
    changes: Vec<Change>,
    /// What has happened to each file since it came to be at its path.
    seen: HashMap<PathBuf, Vec<ChangeKind>>,
    due: Option<Instant>,
}

impl Watcher {
    pub(super) fn new(config: Config) -> Result<Self> {
        Ok(Self {
            id: uuid::Uuid::new_v4().simple().to_string()[..12].to_owned(),
            created_at: epoch_seconds(SystemTime::now()),
            journal: Journal::default(),
            target: config.enter(|| real_path(&config.path)),
            exclude: PathFilter::new(&config.exclude)?,
            include: PathFilter::new(&config.include)?,
            burst: Mutex::default(),
            config,
        })
    }

    /// The directories above the target are watched too, so that it can be made, deleted and made again.
    pub(super) fn wants_directory(&self, directory: &Path) -> bool {
        self.target.starts_with(directory) || self.config.recursive && self.covers(directory)
    }

    fn covers(&self, path: &Path) -> bool {
        path == self.target || path.strip_prefix(&self.target).is_ok_and(|below| !self.exclude.matches(below))
    }

    fn reports(&self, path: &Path) -> bool {
        self.covers(path) && (self.include.is_empty() || self.include.matches(self.relative(path)))
    }

    fn relative<'a>(&self, path: &'a Path) -> &'a Path {
        let below = path.strip_prefix(&self.target).ok().filter(|below| !below.as_os_str().is_empty());
        below.unwrap_or_else(|| Path::new(path.file_name().unwrap_or_default()))
    }

    /// Publishes the burst early once it has `max_burst` changes, and says whether it did.
    pub(super) fn record(&self, mut change: Change, max_burst: usize) -> bool {
        // Either half of a rename may be all that this watcher wants of it.
        if change.cookie == 0 && !self.reports(&change.path) {
            return false;
        }
        let mut burst = self.burst.lock();
        if self.config.is_raw {
            if change.cookie != 0 && change.kind == ChangeKind::Remove {
                change.kind = ChangeKind::Rename;
            }
        } else if change.kind == ChangeKind::Remove {
            burst.seen.remove(&change.path);
        } else if change.cookie != 0 {
            if let Some(departure) = burst.changes.iter().rposition(|earlier| earlier.cookie == change.cookie) {
                (change.kind, change.old_path) = (ChangeKind::Rename, Some(burst.changes.remove(departure).path));
            }
            burst.seen.remove(&change.path);
        } else {
            let seen = burst.seen.entry(change.path.clone()).or_default();
            // `touch` and `cp` set a new file's times and mode as part of making it.
            if seen.contains(&change.kind) || change.kind == ChangeKind::Chmod && seen.contains(&ChangeKind::Create) {
                return false;
            }
            seen.push(change.kind);
        }
        // The first half of a rename waits for its second, which never comes for a file that left the tree.
        let is_departure = change.cookie != 0 && change.kind == ChangeKind::Remove;
        burst.changes.push(change);
        burst.due.get_or_insert_with(|| Instant::now() + self.config.debounce);
        let is_full = burst.changes.len() >= if is_departure { 2 * max_burst } else { max_burst };
        if is_full {
            self.publish(&mut burst);
        }
        is_full
    }

    /// Publishes the burst if its time has come, and otherwise says when that will be.
    pub(super) fn publish_if_due(&self) -> Option<Instant> {
        let mut burst = self.burst.lock();
        if burst.due? <= Instant::now() {
            self.publish(&mut burst);
        }
        burst.due
    }

    fn publish(&self, burst: &mut Burst) {
        let wanted = std::mem::take(burst).changes.into_iter().filter_map(|change| self.as_reported(change));
        self.journal.append(self.config.enter(|| wanted.map(|change| self.describe(change)).collect()));
    }

    /// A rename out of the watched directory is a removal, and one into it a creation.
    fn as_reported(&self, change: Change) -> Option<Change> {
        let Some(old_path) = change.old_path.clone() else { return self.reports(&change.path).then_some(change) };
        if !self.reports(&change.path) {
            return self.reports(&old_path).then(|| Change::new(ChangeKind::Remove, old_path, change.is_dir));
        }
        let came_from_outside = change.path != self.target && !old_path.starts_with(&self.target);
        Some(if came_from_outside { Change::new(ChangeKind::Create, change.path, change.is_dir) } else { change })
    }

    pub(super) fn describe_target(&self, kind: ChangeKind) -> WatchEvent {
        self.describe(Change::new(kind, self.target.clone(), self.target.is_dir()))
    }

    fn describe(&self, change: Change) -> WatchEvent {
        let found = change.path.symlink_metadata().ok().filter(|_| change.kind != ChangeKind::Remove);
        WatchEvent {
            seq: 0,
            kind: change.kind,
            path: self.as_asked(&change.path),
            relative_path: shown(self.relative(&change.path)),
            old_path: change.old_path.map(|path| self.as_asked(&path)),
            is_dir: change.is_dir,
            timestamp: epoch_seconds(change.at),
            mtime: found.as_ref().and_then(|found| found.modified().ok()).map(epoch_seconds),
            size: found.as_ref().map(MetadataExt::size),
            inode: found.as_ref().map(MetadataExt::ino),
        }
    }

    /// A path as the caller would write it, with the links that the caller used.
    fn as_asked(&self, path: &Path) -> String {
        match path.strip_prefix(&self.target) {
            Ok(_) if path == self.target => shown(&self.config.path),
            Ok(below) => shown(self.config.path.join(below)),
            Err(_) => shown(path),
        }
    }
}

fn epoch_seconds(time: SystemTime) -> f64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64()
}
