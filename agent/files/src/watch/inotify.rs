//! The kernel's side of watching: one watch for each directory that some watcher wants, and a thread that reads them.
//! Excluded directories are never entered, so a `node_modules` takes none of the node's watches.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;
use sandyard_core::Context;

use super::journal::{self, ChangeKind, MAX_EVENTS};
use super::watcher::{Change, Watcher};
use crate::error::{Error, Result};

const BUFFER_BYTES: usize = 16 << 10;
/// The bounds of a sandbox's share of the watches that all sandboxes of a node draw on.
const MIN_DIRECTORIES: usize = 4096;
const MAX_DIRECTORIES: usize = 32_768;
/// The changes that wait out their debounce, over all watchers.
const MAX_WAITING_CHANGES: usize = 32_768;
const NAME_CHANGES: WatchFlags = WatchFlags::CREATE.union(WatchFlags::DELETE).union(WatchFlags::MOVE);
const ALL_CHANGES: WatchFlags = NAME_CHANGES.union(WatchFlags::MODIFY).union(WatchFlags::ATTRIB);

fn max_directories() -> usize {
    let quota = std::fs::read_to_string("/proc/sys/fs/inotify/max_user_watches").unwrap_or_default();
    quota.trim().parse().map_or(MAX_DIRECTORIES, |quota: usize| (quota / 8).clamp(MIN_DIRECTORIES, MAX_DIRECTORIES))
}

pub struct Inotify {
    context: Context,
    queue: OwnedFd,
    wakeups: OwnedFd,
    max_directories: usize,
    table: Mutex<Table>,
}

/// Who wants a directory, and under which path.
type Subscribers = Vec<(Arc<Watcher>, Arc<Path>)>;

#[derive(Default)]
struct Table {
    watchers: Vec<Arc<Watcher>>,
    /// By watch descriptor.
    directories: HashMap<i32, Subscribers>,
}

impl Table {
    fn record(&self, watcher: &Watcher, change: Change) {
        if watcher.record(change, (MAX_WAITING_CHANGES / self.watchers.len().max(1)).min(MAX_EVENTS)) {
            self.trim_journals();
        }
    }

    fn trim_journals(&self) {
        journal::trim(self.watchers.iter().map(|watcher| &watcher.journal));
    }
}

impl Inotify {
    pub fn start(context: Context) -> Result<Arc<Self>> {
        let queue = match inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK) {
            Err(Errno::MFILE) => {
                let limits = "the node's limit fs.inotify.max_user_instances, or the limit on open files, is reached";
                return Err(Error::OverLimit(limits.into()));
            }
            queue => queue?,
        };
        let wakeups = rustix::event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        let (max_directories, table) = (max_directories(), Mutex::default());
        let inotify = Arc::new(Self { context, queue, wakeups, max_directories, table });
        let reader = inotify.clone();
        std::thread::Builder::new().name("watch".into()).spawn(move || reader.run())?;
        Ok(inotify)
    }

    /// Does nothing for a watcher that is attached already.
    pub fn attach(&self, watcher: &Arc<Watcher>) -> Result<()> {
        let mut table = self.table.lock();
        if watcher.journal.is_closed() || table.watchers.iter().any(|known| Arc::ptr_eq(known, watcher)) {
            return Ok(());
        }
        table.watchers.push(watcher.clone());
        let added = self.add_tree(&mut table, watcher, Path::new("/"), false);
        added.inspect_err(|_| self.remove_tree(&mut table, watcher, Path::new("/")))
    }

    pub fn detach(&self, watcher: &Arc<Watcher>) {
        let mut table = self.table.lock();
        table.watchers.retain(|known| !Arc::ptr_eq(known, watcher));
        self.remove_tree(&mut table, watcher, Path::new("/"));
    }

    /// In a new directory, files can appear before its watch does, so with `is_new` those found are reported.
    fn add_tree(&self, table: &mut Table, watcher: &Arc<Watcher>, top: &Path, is_new: bool) -> Result<()> {
        watcher.config.enter(|| self.walk(table, watcher, top, is_new))
    }

    fn walk(&self, table: &mut Table, watcher: &Arc<Watcher>, top: &Path, is_new: bool) -> Result<()> {
        let mut pending = vec![top.to_owned()];
        while let Some(directory) = pending.pop() {
            if !watcher.wants_directory(&directory) {
                continue;
            }
            let towards_target = watcher.target.strip_prefix(&directory).ok().and_then(|rest| rest.iter().next());
            let is_far_above = towards_target.is_some() && watcher.target.parent() != Some(&directory);
            let changes = if is_far_above { NAME_CHANGES } else { ALL_CHANGES };
            let options = WatchFlags::ONLYDIR | WatchFlags::MASK_ADD | WatchFlags::EXCL_UNLINK;
            match inotify::add_watch(&self.queue, &directory, changes | options) {
                Ok(descriptor)
                    if table.directories.len() >= self.max_directories
                        && !table.directories.contains_key(&descriptor) =>
                {
                    let _ = inotify::remove_watch(&self.queue, descriptor);
                    return Err(Error::OverLimit(format!(
                        "the sandbox's limit of {} watched directories is reached; watch fewer, or exclude some",
                        self.max_directories
                    )));
                }
                Ok(descriptor) => {
                    let interests = table.directories.entry(descriptor).or_default();
                    interests.retain(|(known, _)| !Arc::ptr_eq(known, watcher));
                    let shared = interests.iter().map(|(_, path)| path).find(|path| ***path == *directory).cloned();
                    interests.push((watcher.clone(), shared.unwrap_or_else(|| directory.as_path().into())));
                }
                Err(Errno::NOSPC) => {
                    return Err(Error::OverLimit("the node's limit fs.inotify.max_user_watches is reached".into()));
                }
                // It has gone, is a file, or is closed to us.
                Err(_) => {}
            }
            let children: Vec<PathBuf> = match towards_target {
                Some(name) => vec![directory.join(name)],
                None => directory.read_dir().into_iter().flatten().flatten().map(|child| child.path()).collect(),
            };
            for child in children {
                let Ok(found) = child.symlink_metadata() else { continue };
                if is_new {
                    table.record(watcher, Change::new(ChangeKind::Create, child.clone(), found.is_dir()));
                }
                if is_new && found.is_file() && found.len() > 0 {
                    table.record(watcher, Change::new(ChangeKind::Write, child, false));
                } else if found.is_dir() {
                    pending.push(child);
                }
            }
        }
        Ok(())
    }

    fn remove_tree(&self, table: &mut Table, watcher: &Arc<Watcher>, top: &Path) {
        table.directories.retain(|descriptor, interests| {
            interests.retain(|(known, path)| !(Arc::ptr_eq(known, watcher) && path.starts_with(top)));
            if interests.is_empty() {
                let _ = inotify::remove_watch(&self.queue, *descriptor);
            }
            !interests.is_empty()
        });
    }

    /// Takes in every change that has happened by now.
    pub fn catch_up(&self) {
        let (mut buffer, mut table) = (vec![MaybeUninit::uninit(); BUFFER_BYTES], self.table.lock());
        // No more than that, since a busy program keeps the queue from ever being empty.
        for _ in 0..=rustix::io::ioctl_fionread(&self.queue).unwrap_or(0) as usize / (BUFFER_BYTES / 2) {
            self.read_batch(&mut table, &mut buffer);
        }
        drop(table);
        self.wake();
    }

    /// Makes the thread look again at when the waiting changes are due.
    fn wake(&self) {
        let _ = rustix::io::write(&self.wakeups, &1u64.to_ne_bytes());
    }

    fn run(&self) {
        let mut buffer = vec![MaybeUninit::uninit(); BUFFER_BYTES];
        let mut due: Option<Instant> = None;
        loop {
            let wait = due.and_then(|due| Timespec::try_from(due.saturating_duration_since(Instant::now())).ok());
            let mut sources = [&self.queue, &self.wakeups].map(|source| PollFd::new(source, PollFlags::IN));
            let _ = rustix::event::poll(&mut sources, wait.as_ref());
            let _ = rustix::io::read(&self.wakeups, &mut [0u8; 8]);
            due = self.read_batch(&mut self.table.lock(), &mut buffer);
        }
    }

    /// Publishes what is due, and says when the next changes will be.
    fn read_batch(&self, table: &mut Table, buffer: &mut [MaybeUninit<u8>]) -> Option<Instant> {
        let mut reader = inotify::Reader::new(&self.queue, buffer);
        while let Ok(event) = reader.next() {
            self.dispatch(table, &event);
            if reader.is_buffer_empty() {
                break;
            }
        }
        let due = table.watchers.iter().filter_map(|watcher| watcher.publish_if_due()).min();
        table.trim_journals();
        due
    }

    fn dispatch(&self, table: &mut Table, event: &inotify::Event<'_>) {
        let flags = event.events();
        if flags.contains(ReadFlags::QUEUE_OVERFLOW) {
            for watcher in table.watchers.clone() {
                let _ = self.add_tree(table, &watcher, Path::new("/"), false);
                watcher.journal.note_loss();
            }
        } else if flags.contains(ReadFlags::IGNORED) {
            table.directories.remove(&event.wd());
        }
        // What happens to a directory itself is also told, with its name, by its parent.
        let Some(name) = event.file_name().map(|name| OsStr::from_bytes(name.to_bytes())) else { return };
        let kind = match () {
            () if flags.intersects(ReadFlags::CREATE | ReadFlags::MOVED_TO) => ChangeKind::Create,
            () if flags.intersects(ReadFlags::DELETE | ReadFlags::MOVED_FROM) => ChangeKind::Remove,
            () if flags.contains(ReadFlags::MODIFY) => ChangeKind::Write,
            () => ChangeKind::Chmod,
        };
        let is_dir = flags.contains(ReadFlags::ISDIR);
        for (watcher, directory) in table.directories.get(&event.wd()).cloned().unwrap_or_default() {
            let path = directory.join(name);
            table.record(&watcher, Change { cookie: event.cookie(), ..Change::new(kind, path.clone(), is_dir) });
            if is_dir && flags.contains(ReadFlags::MOVED_FROM) {
                self.remove_tree(table, &watcher, &path);
            }
            let is_new = flags.contains(ReadFlags::CREATE) || watcher.target.starts_with(&path);
            if is_dir
                && kind == ChangeKind::Create
                && let Err(limit) = self.add_tree(table, &watcher, &path, is_new)
            {
                self.context.notices().add(format!("A watcher misses the changes in a new directory: {limit}."));
                watcher.journal.note_loss();
            }
        }
    }
}
