//! System calls, each relative to an open folder. None follows a link, and no path is too long for them.

use std::ffi::{CStr, CString};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, RawDir, StatxAttributes, StatxFlags, StatxTimestamp};
use rustix::io::{Errno, Result};
use rustix::path::Arg;
use sandyard_snapshot::{Metadata, Time, Xattr};

pub const NO_FOLLOW: OFlags = OFlags::NOFOLLOW.union(OFlags::CLOEXEC).union(OFlags::NOCTTY).union(OFlags::NONBLOCK);
const LISTING_BYTES: usize = 32 << 10;
/// Some file systems keep times to the second, or to two.
const COARSEST_SECONDS: i64 = 2;

/// A device and an inode number.
pub type FileId = (u64, u64);

#[derive(Clone, Copy)]
pub struct Stat {
    pub id: FileId,
    pub kind: FileType,
    pub stamp: Stamp,
    pub mode: u16,
    pub uid: u32,
    pub gid: u32,
    pub accessed: Time,
    pub links: u32,
    pub disk_bytes: u64,
    pub device: (u32, u32),
    /// Linux tells this from 5.8 on.
    pub is_mount_root: bool,
}

/// No change to a file leaves this as it was, since no program can set the change time.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Stamp {
    pub changed: Time,
    pub modified: Time,
    pub size: u64,
}

impl Stat {
    pub fn at(folder: impl AsFd, name: impl Arg) -> Result<Self> {
        let flags = AtFlags::from_bits_retain(
            const { AtFlags::SYMLINK_NOFOLLOW.bits() | AtFlags::NO_AUTOMOUNT.bits() | AtFlags::EMPTY_PATH.bits() },
        );
        let file = fs::statx(folder, name, flags, StatxFlags::BASIC_STATS)?;
        Ok(Self {
            id: (u64::from(file.stx_dev_major) << 32 | u64::from(file.stx_dev_minor), file.stx_ino),
            kind: FileType::from_raw_mode(file.stx_mode.into()),
            stamp: Stamp { changed: time(file.stx_ctime), modified: time(file.stx_mtime), size: file.stx_size },
            mode: file.stx_mode & 0o7777,
            uid: file.stx_uid,
            gid: file.stx_gid,
            accessed: time(file.stx_atime),
            links: file.stx_nlink,
            disk_bytes: file.stx_blocks.saturating_mul(512),
            device: (file.stx_rdev_major, file.stx_rdev_minor),
            is_mount_root: file.stx_attributes.contains(StatxAttributes::MOUNT_ROOT),
        })
    }

    pub fn of(file: impl AsFd) -> Result<Self> {
        Self::at(file, c"")
    }

    pub fn is_folder(&self) -> bool {
        self.kind == FileType::Directory
    }

    /// Whether it may have changed at `instant` or later.
    pub fn has_changed_since(&self, instant: Time) -> bool {
        match self.stamp.changed {
            Time { seconds, nanos: 0 } => seconds.saturating_add(COARSEST_SECONDS) > instant.seconds,
            changed => changed >= instant,
        }
    }

    /// Whether `uid` owns it, and has taken some of these permissions from itself.
    pub fn locks_out(&self, uid: u32, permissions: u16) -> bool {
        uid != 0 && self.uid == uid && self.mode & permissions != permissions
    }

    pub fn metadata(&self, xattrs: Box<[Xattr]>) -> Metadata {
        let (modified, accessed) = (self.stamp.modified, self.accessed);
        Metadata { mode: self.mode, uid: self.uid, gid: self.gid, modified, accessed, xattrs }
    }
}

pub fn time(time: StatxTimestamp) -> Time {
    Time { seconds: time.tv_sec, nanos: time.tv_nsec }
}

pub fn own_uid() -> u32 {
    rustix::process::geteuid().as_raw()
}

pub fn is_denial(errno: Errno) -> bool {
    matches!(errno, Errno::ACCESS | Errno::PERM | Errno::ROFS)
}

pub fn open_root(path: &Path) -> Result<OwnedFd> {
    fs::open(path, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())
}

/// Opens for reading, and leaves the access time alone where that is allowed.
pub fn open(folder: BorrowedFd<'_>, name: impl Arg + Copy, flags: OFlags) -> Result<OwnedFd> {
    match fs::openat(folder, name, flags | const { NO_FOLLOW.union(OFlags::NOATIME) }, Mode::empty()) {
        Err(Errno::PERM) => fs::openat(folder, name, flags | NO_FOLLOW, Mode::empty()),
        opened => opened,
    }
}

pub fn set_mode(folder: BorrowedFd<'_>, name: impl Arg, mode: u16) -> Result<()> {
    fs::chmodat(folder, name, Mode::from_raw_mode(mode.into()), AtFlags::empty())
}

/// Calls `visit` with each name of a folder that has just been opened, and with its type if the file system tells it.
pub fn for_each_name(folder: BorrowedFd<'_>, mut visit: impl FnMut(&CStr, FileType)) -> Result<()> {
    let mut buffer = Vec::<u8>::with_capacity(LISTING_BYTES);
    let mut listing = RawDir::new(folder, buffer.spare_capacity_mut());
    while let Some(entry) = listing.next() {
        let entry = entry?;
        if !matches!(entry.file_name().to_bytes(), b"." | b"..") {
            visit(entry.file_name(), entry.file_type());
        }
    }
    Ok(())
}

/// In rising order.
pub fn list(folder: BorrowedFd<'_>) -> Result<Vec<CString>> {
    let mut names = Vec::new();
    for_each_name(folder, |name, _| names.push(name.to_owned()))?;
    names.sort_unstable();
    names.dedup();
    Ok(names)
}

/// The others, such as SELinux labels, belong to the node.
pub fn is_kept_xattr(name: &[u8]) -> bool {
    name.starts_with(b"user.") || name.starts_with(b"system.posix_acl_") || name == b"security.capability"
}

pub fn xattrs(file: BorrowedFd<'_>) -> Result<Box<[Xattr]>> {
    let mut names = match fs::flistxattr_query(file) {
        Ok(0) | Err(Errno::NOTSUP) => return Ok(Box::default()),
        length => vec![0; length?],
    };
    let length = fs::flistxattr(file, &mut names[..])?;
    let mut xattrs = Vec::new();
    for name in names[..length].split(|byte| *byte == 0).filter(|name| is_kept_xattr(name)) {
        let mut value = vec![0; fs::fgetxattr_query(file, name)?];
        if fs::fgetxattr(file, name, &mut value[..])? != value.len() {
            return Err(Errno::RANGE);
        }
        xattrs.push(Xattr { name: name.into(), value: value.into() });
    }
    xattrs.sort_unstable();
    Ok(xattrs.into())
}

/// Lets an agent with no root read what its user has made unreadable, until it is dropped.
pub struct UnlockGuard<'a> {
    folder: BorrowedFd<'a>,
    name: &'a CStr,
    locked: Stat,
    mode: u16,
}

impl<'a> UnlockGuard<'a> {
    pub fn if_needed(folder: BorrowedFd<'a>, name: &'a CStr, stat: &Stat, uid: u32) -> Result<Option<Self>> {
        let needed = if stat.is_folder() { 0o500 } else { 0o400 };
        if !stat.locks_out(uid, needed) {
            return Ok(None);
        }
        set_mode(folder, name, stat.mode | needed)?;
        Ok(Some(Self { folder, name, locked: *stat, mode: stat.mode | needed }))
    }
}

impl Drop for UnlockGuard<'_> {
    fn drop(&mut self) {
        // The user may have set another mode meanwhile.
        if Stat::at(self.folder, self.name).is_ok_and(|now| now.id == self.locked.id && now.mode == self.mode) {
            let _ = set_mode(self.folder, self.name, self.locked.mode);
        }
    }
}
