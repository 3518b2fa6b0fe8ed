//! Reads one file, folder or link, unless the cache has it.

use std::collections::HashSet;
use std::ffi::CStr;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use rustix::fs::{FileType, OFlags, SeekFrom, readlinkat, seek};
use rustix::io::{Errno, pread};
use sandyard_snapshot::{Content, Extent, Inode, Xattr};

use super::packer::Packer;
use super::walk::WalkResult;
use crate::Result;
use crate::cache::CachedInode;
use crate::fs::{self, FileId, Stat, UnlockGuard};

/// Chunks begin at multiples of this. That suits appends and databases, and takes no time to work out.
const CHUNK_BYTES: u64 = 256 << 10;
static ZEROES: [u8; 4096] = [0; 4096];

pub struct Reader<'a, 'b> {
    pub packer: &'a mut Packer<'b>,
    /// A write through a shared mapping need not change the file's stamp.
    pub mapped: HashSet<FileId>,
    pub uid: u32,
}

impl Reader<'_, '_> {
    /// For a folder, `at` is the folder itself. Otherwise it is the parent.
    pub fn read(
        &mut self,
        at: BorrowedFd<'_>,
        name: &CStr,
        stat: &Stat,
        result: &mut WalkResult,
    ) -> Result<Arc<Inode>> {
        let is_mapped = !self.mapped.is_empty() && self.mapped.contains(&stat.id);
        if is_mapped {
            result.settled_before = result.settled_before.min(stat.stamp.changed);
        }
        let walk = self.packer.cache.walk;
        let earlier = match self.packer.cache.inodes.get_mut(&stat.id) {
            Some(known) if known.stamp == stat.stamp && (known.walk == walk || known.is_settled && !is_mapped) => {
                known.walk = walk;
                return Ok(known.inode.clone());
            }
            known => known.map(|known| known.inode.clone()),
        };

        let (major, minor) = stat.device;
        let (mut xattrs, mut stamp, mut is_whole) = (Box::default(), stat.stamp, true);
        let content = match stat.kind {
            FileType::RegularFile => {
                let (file, opened) = self.open(at, name, stat, &mut xattrs)?;
                let extents = self.extents(file.as_fd(), stat, earlier.as_ref().map_or(&[], |it| it.extents()))?;
                let after = Stat::of(&file)?;
                (stamp, is_whole) = (opened.stamp, after.id == stat.id && after.stamp == opened.stamp);
                Content::File { size: stat.stamp.size, extents }
            }
            FileType::Directory => {
                xattrs = fs::xattrs(at)?;
                Content::Folder
            }
            FileType::Symlink => Content::Symlink(readlinkat(at, name, Vec::new())?.into_bytes().into()),
            FileType::CharacterDevice => Content::CharacterDevice { major, minor },
            FileType::BlockDevice => Content::BlockDevice { major, minor },
            _ => Content::Fifo,
        };
        let link_group = match earlier.as_ref().map_or(0, |it| it.link_group) {
            _ if stat.is_folder() || stat.links < 2 => 0,
            0 => self.packer.cache.new_link_group(),
            group => group,
        };
        let inode = Arc::new(Inode { metadata: stat.metadata(xattrs), link_group, content });

        if !is_whole {
            result.mark_torn();
        }
        result.is_disturbed |= is_mapped && earlier.is_none_or(|it| it.content != inode.content);
        let is_settled = is_whole && !is_mapped && !stat.has_changed_since(result.began);
        self.packer.cache.inodes.insert(stat.id, CachedInode { stamp, inode: inode.clone(), is_settled, walk });
        Ok(inode)
    }

    /// Also gives the file's state as it is opened, since unlocking it renews its change time.
    fn open(
        &self,
        folder: BorrowedFd<'_>,
        name: &CStr,
        stat: &Stat,
        xattrs: &mut Box<[Xattr]>,
    ) -> Result<(impl AsFd + use<>, Stat)> {
        let unlocked = UnlockGuard::if_needed(folder, name, stat, self.uid)?;
        let file = fs::open(folder, name, OFlags::RDONLY)?;
        *xattrs = fs::xattrs(file.as_fd())?;
        let mut opened = *stat;
        if let Some(unlocked) = unlocked {
            drop(unlocked);
            opened.stamp.changed = Stat::of(&file)?.stamp.changed;
        }
        Ok((file, opened))
    }

    fn extents(&mut self, file: BorrowedFd<'_>, stat: &Stat, earlier: &[Extent]) -> Result<Box<[Extent]>> {
        let (size, is_sparse) = (stat.stamp.size, stat.disk_bytes < stat.stamp.size);
        let (mut extents, mut offset) = (Vec::new(), 0);
        while let Some(data) = next_data(file, offset..size, is_sparse)? {
            offset = data.start;
            while offset < data.end {
                let length = (CHUNK_BYTES - offset % CHUNK_BYTES).min(data.end - offset) as usize;
                let room = self.packer.room(length)?;
                if !read_exactly(file, room, offset)? {
                    // It has shrunk, which its stamp will show.
                    return Ok(extents.into());
                }
                // Not every file system tells where the holes are.
                if !is_sparse || room.chunks(ZEROES.len()).any(|part| *part != ZEROES[..part.len()]) {
                    let before = earlier.binary_search_by_key(&offset, |it| it.offset).ok();
                    extents
                        .push(Extent { offset, chunk: self.packer.keep(length, before.map(|it| &earlier[it].chunk)) });
                }
                offset += length as u64;
            }
        }
        Ok(extents.into())
    }
}

/// The first run of data within `rest`. Asking also waits for a write that is in progress, which has already set the
/// file's times.
fn next_data(file: BorrowedFd<'_>, rest: Range<u64>, is_sparse: bool) -> Result<Option<Range<u64>>> {
    if rest.is_empty() {
        return Ok(None);
    }
    let start = match seek(file, SeekFrom::Data(rest.start)) {
        Ok(start) if is_sparse => start.max(rest.start),
        Err(Errno::NXIO) if is_sparse => return Ok(None),
        Ok(_) | Err(Errno::NXIO | Errno::INVAL | Errno::NOTSUP) => return Ok(Some(rest)),
        Err(error) => return Err(error.into()),
    };
    let end = seek(file, SeekFrom::Hole(start)).ok().filter(|end| *end > start).unwrap_or(rest.end);
    Ok((start < rest.end).then(|| start..end.min(rest.end)))
}

/// False if the file ends too early.
fn read_exactly(file: BorrowedFd<'_>, buffer: &mut [u8], offset: u64) -> Result<bool> {
    let mut filled = 0;
    while filled < buffer.len() {
        match pread(file, &mut buffer[filled..], offset + filled as u64) {
            Ok(0) => return Ok(false),
            Ok(count) => filled += count,
            Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(true)
}
