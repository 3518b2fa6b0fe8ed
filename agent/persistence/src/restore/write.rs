//! Makes, fills and removes single files.

use std::ffi::CStr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::{
    self as system, AtFlags, FileType, Gid, Mode, OFlags, Timespec, Timestamps, Uid, XattrFlags, makedev, unlinkat,
};
use rustix::io::{Errno, Result, pwrite};
use rustix::path::Arg;
use sandyard_snapshot::{Content, Extent, Inode, Metadata, Time};

use crate::Mounts;
use crate::fs::{self, NO_FOLLOW, Stat};

/// Until their own mode is set, last of all.
pub const PRIVATE_FILE: u16 = 0o600;
pub const PRIVATE_FOLDER: u16 = 0o700;
pub const CREATE: OFlags = OFlags::CREATE.union(OFlags::EXCL);
const DEFAULT_ACL: &CStr = c"system.posix_acl_default";

pub fn open(folder: BorrowedFd<'_>, name: &[u8], flags: OFlags) -> Result<OwnedFd> {
    let flags = flags | const { OFlags::WRONLY.union(NO_FOLLOW) };
    system::openat(folder, name, flags, Mode::from_raw_mode(PRIVATE_FILE.into()))
}

/// The extents must all lie in `pack`.
pub fn fill(file: BorrowedFd<'_>, extents: &[Extent], pack: &[u8]) -> Result<()> {
    for extent in extents {
        let (mut rest, mut offset) = (extent.chunk.bytes(pack), extent.offset);
        while !rest.is_empty() {
            let written = rustix::io::retry_on_intr(|| pwrite(file, rest, offset))?;
            (rest, offset) = (&rest[written..], offset + written as u64);
        }
    }
    Ok(())
}

/// Makes anything but a file or a folder.
pub fn make_special(folder: BorrowedFd<'_>, name: &[u8], inode: &Inode) -> Result<Stat> {
    let metadata = &inode.metadata;
    let make = |kind, device| system::mknodat(folder, name, kind, Mode::empty(), device);
    match &inode.content {
        Content::Symlink(target) => system::symlinkat(&**target, folder, name),
        Content::CharacterDevice { major, minor } => make(FileType::CharacterDevice, makedev(*major, *minor)),
        Content::BlockDevice { major, minor } => make(FileType::BlockDevice, makedev(*major, *minor)),
        _ => make(FileType::Fifo, 0),
    }?;
    let (owner, group) = owners(metadata);
    if_allowed(system::chownat(folder, name, owner, group, AtFlags::SYMLINK_NOFOLLOW))?;
    if !matches!(inode.content, Content::Symlink(_)) {
        if_allowed(fs::set_mode(folder, name, metadata.mode))?;
    }
    if_allowed(system::utimensat(folder, name, &times(metadata), AtFlags::SYMLINK_NOFOLLOW))?;
    Stat::at(folder, name)
}

/// A new owner clears setuid bits and capabilities, so it comes first.
pub fn set_metadata(file: BorrowedFd<'_>, metadata: &Metadata) -> Result<Stat> {
    let (owner, group) = owners(metadata);
    if_allowed(system::fchown(file, owner, group))?;
    for xattr in metadata.xattrs.iter().filter(|xattr| fs::is_kept_xattr(&xattr.name)) {
        if_allowed(system::fsetxattr(file, &*xattr.name, &xattr.value, XattrFlags::empty()))?;
    }
    if_allowed(system::fchmod(file, Mode::from_raw_mode(metadata.mode.into())))?;
    if_allowed(system::futimens(file, &times(metadata)))?;
    Stat::of(file)
}

/// For what was there before. A folder's default ACL would otherwise pass to the files that are made in it.
pub fn clear_xattrs(file: BorrowedFd<'_>) -> Result<()> {
    let Ok(xattrs) = fs::xattrs(file) else { return if_allowed(system::fremovexattr(file, DEFAULT_ACL)) };
    xattrs.iter().try_for_each(|xattr| if_allowed(system::fremovexattr(file, &*xattr.name)))
}

/// An agent with no root cannot give files away, or set the times of root's, and not every volume has attributes.
fn if_allowed(outcome: Result<()>) -> Result<()> {
    match outcome {
        Err(errno) if fs::is_denial(errno) || matches!(errno, Errno::NOTSUP | Errno::NODATA) => Ok(()),
        outcome => outcome,
    }
}

fn owners(metadata: &Metadata) -> (Option<Uid>, Option<Gid>) {
    (Some(Uid::from_raw(metadata.uid)), Some(Gid::from_raw(metadata.gid)))
}

fn times(metadata: &Metadata) -> Timestamps {
    let convert = |time: Time| Timespec { tv_sec: time.seconds, tv_nsec: time.nanos.into() };
    Timestamps { last_access: convert(metadata.accessed), last_modification: convert(metadata.modified) }
}

/// Opens a folder that is there, so that its content can be changed.
pub fn enter(parent: BorrowedFd<'_>, name: impl Arg + Copy, stat: &Stat) -> Result<OwnedFd> {
    if stat.locks_out(fs::own_uid(), PRIVATE_FOLDER) {
        fs::set_mode(parent, name, stat.mode | PRIVATE_FOLDER)?;
    }
    fs::open(parent, name, OFlags::DIRECTORY)
}

/// Removes a name and all below it, but for mounts and the folders that lead to them.
pub fn remove(parent: BorrowedFd<'_>, name: &[u8], mounts: Option<&Mounts>) -> Result<()> {
    let stat = Stat::at(parent, name)?;
    if Mounts::role(mounts).is_some() || stat.is_mount_root {
        return Ok(());
    } else if !stat.is_folder() {
        return unlinkat(parent, name, AtFlags::empty());
    }
    let folder = enter(parent, name, &stat)?;
    for inner in fs::list(folder.as_fd())? {
        remove(folder.as_fd(), inner.to_bytes(), Mounts::child(mounts, inner.to_bytes()))?;
    }
    if mounts.is_some() { Ok(()) } else { unlinkat(parent, name, AtFlags::REMOVEDIR) }
}
