//! One walk over all that can differ from the image.
//!
//! If nothing that it meets has changed since it began, then it shows that one instant, however long it took.

use std::ffi::CStr;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{FileType, OFlags};
use rustix::io::Errno;
use sandyard_snapshot::index::{self, MAX_DEPTH, MAX_ENTRIES};
use sandyard_snapshot::{Entry, Time};

use super::read::Reader;
use crate::fs::{self, Stat, UnlockGuard};
use crate::{Error, Image, Mounts, Result, Role};

#[derive(Default)]
pub struct WalkResult {
    pub entries: Vec<Entry>,
    pub began: Time,
    pub settled_before: Time,
    /// Something has changed since `began`, or within the same tick of the clock.
    pub is_disturbed: bool,
    /// Something changed while it was being read.
    pub is_torn: bool,
    /// The disk space of the files that differ from the image.
    pub bytes: u64,
    /// The first of the changed files that belong to another account and cannot be read.
    pub unreadable: Option<PathBuf>,
}

impl WalkResult {
    pub fn mark_torn(&mut self) {
        (self.is_disturbed, self.is_torn) = (true, true);
    }
}

pub struct Walk<'a, 'b, 'c> {
    image: &'a Image,
    /// Without one, the walk only looks.
    reader: Option<Reader<'b, 'c>>,
    uid: u32,
    result: WalkResult,
}

#[derive(Clone, Copy)]
struct WalkContext<'a> {
    depth: u16,
    mounts: Option<&'a Mounts>,
    parent: Option<&'a Stat>,
    /// Nothing here is the image's, whatever its time.
    is_whole: bool,
}

impl<'a, 'b, 'c> Walk<'a, 'b, 'c> {
    pub fn new(image: &'a Image, reader: Option<Reader<'b, 'c>>, began: Time) -> Self {
        let result = WalkResult { began, settled_before: began, ..WalkResult::default() };
        Self { image, reader, uid: fs::own_uid(), result }
    }

    pub fn run(mut self, root: &Path, mounts: &Mounts) -> Result<WalkResult> {
        let place = WalkContext { depth: 0, mounts: Some(mounts), parent: None, is_whole: false };
        self.visit(fs::open_root(root)?.as_fd(), c".", place)?;
        // Only a root that cannot be looked at leaves no entry.
        if self.result.entries.is_empty() { Err(Error::Unsettled) } else { Ok(self.result) }
    }

    /// Adds the entries of one name, and tells whether any of them differs from the image.
    fn visit(&mut self, parent: BorrowedFd<'_>, name: &CStr, mut place: WalkContext<'_>) -> Result<bool> {
        let (role, index) = (Mounts::role(place.mounts), self.result.entries.len());
        if role == Some(Role::Scratch) || is_unfinished_upload(parent, name) {
            return Ok(false);
        } else if index == MAX_ENTRIES {
            return Err(Error::TooManyEntries);
        } else if place.depth > MAX_DEPTH {
            let path = index::path_of_last(&self.result.entries);
            return Err(Error::TooDeep(path.iter().take(6).collect()));
        }
        let stored_name = if place.depth == 0 { &[] } else { name.to_bytes() };
        self.result.entries.push(Entry { depth: place.depth, name: stored_name.into(), inode: None });
        if role == Some(Role::Foreign) {
            return Ok(false);
        }
        place.is_whole |= role.is_some();
        let mut is_new = false;
        let outcome = Stat::at(parent, name).map_err(Error::from).and_then(|stat| {
            is_new = place.is_whole || self.image.has_changed(&stat);
            match stat.kind {
                _ if stat.is_mount_root && role.is_none() && place.depth > 0 => Ok(false),
                FileType::Directory => self.folder(parent, name, &stat, place),
                // It means nothing without the process that listens on it.
                FileType::Socket | FileType::Unknown => {
                    self.result.entries.pop();
                    Ok(false)
                }
                _ if is_new => self.record(index, parent, name, &stat),
                _ => Ok(false),
            }
        });
        match outcome {
            Err(Error::Os(errno)) if is_from_a_change(errno) => {
                self.result.entries.truncate(index);
                self.result.mark_torn();
                Ok(false)
            }
            Err(Error::Os(Errno::ACCESS | Errno::PERM)) => {
                self.result.entries.truncate(index + 1);
                if is_new && name != c"lost+found" && self.result.unreadable.is_none() {
                    self.result.unreadable = Some(index::path_of_last(&self.result.entries));
                }
                Ok(false)
            }
            outcome => outcome.map_err(|error| error.at(&self.result.entries[..=index])),
        }
    }

    fn folder(&mut self, parent: BorrowedFd<'_>, name: &CStr, found: &Stat, place: WalkContext<'_>) -> Result<bool> {
        if !place.is_whole && place.mounts.is_none() && !self.image.may_hold_changes(found) {
            return Ok(false);
        }
        let index = self.result.entries.len() - 1;
        let unlocked = UnlockGuard::if_needed(parent, name, found, self.uid)?;
        let folder = fs::open(parent, name, OFlags::DIRECTORY)?;
        let names = fs::list(folder.as_fd())?;
        // Taken after the listing, so that it shows any change to it.
        let stat = if unlocked.is_some() { *found } else { Stat::of(&folder)? };
        if stat.id != found.id {
            return Err(Errno::STALE.into());
        }
        let mut differs = place.is_whole || self.image.has_changed(&stat);
        let is_displaced = || place.parent.is_some_and(|parent| self.image.is_displaced(parent, name, &stat));
        let is_whole = place.is_whole || differs && is_displaced();
        for name in names {
            let mounts = Mounts::child(place.mounts, name.to_bytes());
            let inner = WalkContext { depth: place.depth + 1, mounts, parent: Some(&stat), is_whole };
            differs |= self.visit(folder.as_fd(), &name, inner)?;
        }
        if differs {
            return self.record(index, folder.as_fd(), name, &stat);
        }
        self.result.entries.truncate(index + 1);
        Ok(false)
    }

    fn record(&mut self, index: usize, at: BorrowedFd<'_>, name: &CStr, stat: &Stat) -> Result<bool> {
        self.result.is_disturbed |= stat.has_changed_since(self.result.began);
        self.result.bytes += stat.disk_bytes;
        if let Some(reader) = &mut self.reader {
            let inode = reader.read(at, name, stat, &mut self.result)?;
            self.result.entries[index].inode = Some(inode);
        }
        Ok(true)
    }
}

/// How the file API names what it is still writing.
fn is_unfinished_upload(parent: BorrowedFd<'_>, name: &CStr) -> bool {
    let random = name.to_bytes().strip_prefix(b".sandyard-").and_then(|rest| rest.strip_suffix(b".part"));
    random.is_some_and(|random| random.len() == 12 && random.iter().all(u8::is_ascii_alphanumeric))
        && Stat::at(parent, name).is_ok_and(|stat| stat.kind == FileType::RegularFile)
}

/// What a call gives when the name has just been removed, or given to another kind of file.
fn is_from_a_change(errno: Errno) -> bool {
    use Errno as E;
    matches!(errno, E::NOENT | E::NOTDIR | E::ISDIR | E::LOOP | E::STALE | E::NXIO | E::SPIPE | E::RANGE | E::NODATA)
        // `readlink` of what is no longer a link.
        || errno == E::INVAL
}
