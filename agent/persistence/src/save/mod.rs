//! Makes a save that shows one instant.
//!
//! A first walk uploads while the processes run. If something changed under it, they are stopped for a second walk,
//! which has to read only that. A walk that would take long is first repeated without stopping them.

mod packer;
mod read;
mod walk;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use rustix::fs::CWD;
use sandyard_protocol::store::{Code, Commit, ObjectId};
use sandyard_snapshot::{FormatError, Hash, Manifest, Origin, Time, VERSION, index};

use self::packer::Packer;
use self::read::Reader;
use self::walk::{Walk, WalkResult};
use crate::cache::chunks_of;
use crate::fs::{self, Stat};
use crate::{Error, Image, Latest, Mounts, Result, Role, Store, Tracker};

/// The longest pause of each attempt. The processes go on after it, whatever the walk or the store is doing.
const PAUSE_LIMITS: [Duration; 4] =
    [Duration::from_millis(500), Duration::from_secs(2), Duration::from_secs(5), Duration::from_secs(15)];
/// A restore fetches the packs of the index first, and again for any content in them.
const MAX_CONTENT_BESIDE_INDEX: usize = 256 << 10;
/// How often a save is made again because the store lacks something that it was given.
const MAX_REPAIRS: usize = 2;

/// Those that can write to the files.
pub trait Processes {
    /// Stops them until the result is dropped.
    fn freeze(&self) -> Box<dyn Send>;

    /// The files that they have mapped, shared and writable.
    fn mapped_files(&self) -> Vec<PathBuf>;
}

pub struct SaveOptions<'a> {
    pub store: Arc<dyn Store>,
    pub processes: &'a dyn Processes,
    pub mounts: &'a Mounts,
    pub origin: Origin,
    /// For the commit: the mounts leave out the workspace.
    pub without_workspace: bool,
    /// Whether there is time to rewrite packs that are small or mostly unused.
    pub compacts: bool,
}

#[derive(Debug, Default)]
pub struct Saved {
    /// The instant that the new save shows. `None` if the latest save is still true, so that nothing was sent.
    pub taken_at: Option<Time>,
    pub entries: usize,
    pub sent_bytes: u64,
    pub paused: Duration,
    /// A changed file that is not in the save, since only another account can read it.
    pub unreadable: Option<PathBuf>,
}

impl Tracker {
    /// After a failure the store's latest save is whole, and the next one goes on from what has been uploaded.
    pub fn save(&mut self, options: &SaveOptions<'_>) -> Result<Saved> {
        let mut repairs = 0;
        loop {
            let packer = Packer::new(&mut self.cache, options.store.clone());
            let mut saving = SaveRun { image: &self.image, options, packer, saved: Saved::default() };
            let error = match saving.run(&mut self.latest) {
                Ok(()) => return Ok(saving.saved),
                Err(error) => error,
            };
            saving.packer.abandon();
            match &error {
                Error::Store(refusal) if refusal.code == Code::Missing && repairs < MAX_REPAIRS => {
                    self.cache.retain_packs(|_, pack| !refusal.missing.contains(&ObjectId(pack.hash.0)));
                    repairs += 1;
                }
                _ if error.is_over_limit() || error.code() == Some(Code::NotOpen) => {
                    self.cache.forget_uncommitted();
                    return Err(error);
                }
                _ => return Err(error),
            }
        }
    }

    /// Reads no file.
    pub fn has_changed_since(&self, instant: Time, mounts: &Mounts) -> Result<bool> {
        Ok(Walk::new(&self.image, None, instant).run(self.image.root(), mounts)?.is_disturbed)
    }

    /// The disk space that the files of a volume take.
    pub(crate) fn measure(&self, volume: &Path) -> Result<u64> {
        let mut whole = Mounts::default();
        whole.set(Path::new("/"), Role::Volume);
        Ok(Walk::new(&self.image, None, self.image.now()).run(volume, &whole)?.bytes)
    }
}

struct SaveRun<'a> {
    image: &'a Image,
    options: &'a SaveOptions<'a>,
    packer: Packer<'a>,
    saved: Saved,
}

impl SaveRun<'_> {
    fn run(&mut self, latest: &mut Option<Latest>) -> Result<()> {
        let mut result = self.consistent_walk()?;
        self.packer.cache.forget_deleted();
        (self.saved.entries, self.saved.unreadable) = (result.entries.len(), result.unreadable.take());
        if latest.as_ref().is_some_and(|latest| latest.entries == result.entries) {
            // An earlier walk may have read something that has since changed back.
            return self.packer.flush();
        }
        // A commit whose answer is lost may have been taken.
        *latest = None;
        if self.options.compacts && self.packer.cache.compact(&result.entries) {
            drop(result);
            result = self.consistent_walk()?;
        }
        let manifest = self.commit(&result)?;
        (self.saved.taken_at, self.saved.sent_bytes) = (Some(result.began), self.packer.sent_bytes);
        *latest = Some(Latest { manifest, entries: result.entries });
        Ok(())
    }

    fn consistent_walk(&mut self) -> Result<WalkResult> {
        for limit in PAUSE_LIMITS {
            let began = Instant::now();
            let result = self.walk()?;
            if !result.is_disturbed {
                return Ok(result);
            }
            drop(result);
            if (began.elapsed() < limit || Some(&limit) == PAUSE_LIMITS.last())
                && let Some(result) = self.walk_frozen(limit)?
            {
                return Ok(result);
            }
        }
        Err(Error::Unsettled)
    }

    fn walk_frozen(&mut self, limit: Duration) -> Result<Option<WalkResult>> {
        let (began, frozen) = (Instant::now(), self.options.processes.freeze());
        let (finished, ending) = mpsc::channel::<()>();
        let timer = std::thread::Builder::new().name("thaw".into()).spawn(move || {
            let is_in_time = ending.recv_timeout(limit) != Err(mpsc::RecvTimeoutError::Timeout);
            drop(frozen);
            (is_in_time, began.elapsed())
        })?;
        let result = self.walk();
        drop(finished);
        let (is_in_time, paused) = timer.join().expect("thawing does not panic");
        self.saved.paused += paused;
        // The agent's own calls are not stopped, and nor is another pod that shares a volume.
        Ok(Some(result?).filter(|result| !result.is_disturbed || is_in_time && !result.is_torn))
    }

    fn walk(&mut self) -> Result<WalkResult> {
        let began = self.image.now();
        let mapped = self.options.processes.mapped_files();
        let mapped = mapped.iter().filter_map(|path| Some(Stat::at(CWD, path).ok()?.id)).collect();
        self.packer.cache.walk += 1;
        let reader = Reader { packer: &mut self.packer, mapped, uid: fs::own_uid() };
        Walk::new(self.image, Some(reader), began).run(self.image.root(), self.options.mounts)
    }

    fn commit(&mut self, result: &WalkResult) -> Result<Hash> {
        let packer = &mut self.packer;
        if packer.open_bytes() > MAX_CONTENT_BESIDE_INDEX {
            packer.seal()?;
        }
        let mut index = Vec::new();
        index::encode(&result.entries, |bytes| {
            packer.room(bytes.len())?.copy_from_slice(bytes);
            index.push(packer.keep(bytes.len(), None));
            Ok::<_, Error>(())
        })?;
        packer.flush()?;

        let mut packs = BTreeMap::new();
        for chunk in chunks_of(&result.entries, &index) {
            let lost = || FormatError::Damaged(format!("pack {} was never uploaded", chunk.pack));
            packs.insert(chunk.pack, *packer.cache.packs.get(&chunk.pack).ok_or_else(lost)?);
        }
        let (taken_at, settled_before, origin) = (result.began, result.settled_before, self.options.origin.clone());
        let manifest = Manifest { version: VERSION, taken_at, settled_before, origin, packs, index };
        if manifest.index_bytes() > index::MAX_BYTES {
            return Err(Error::TooManyEntries);
        }
        let bytes = manifest.encode();
        let hash = Hash::of(&bytes);
        packer.sent_bytes += bytes.len() as u64;
        self.options.store.put(ObjectId(hash.0), bytes.into())?;

        let mut objects = Vec::from_iter(manifest.packs.values().map(|pack| ObjectId(pack.hash.0)));
        objects.sort_unstable();
        objects.dedup();
        let without_workspace = self.options.without_workspace;
        self.options.store.commit(&Commit { manifest: ObjectId(hash.0), objects, without_workspace })?;
        packer.cache.committed(&manifest);
        Ok(hash)
    }
}
