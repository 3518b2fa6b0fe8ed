//! A directory as a tar stream, out and in.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::{Component, Path, PathBuf};

use flate2::bufread::MultiGzDecoder;
use ignore::WalkBuilder;
use rustix::io::Errno;
use schemars::JsonSchema;
use serde::Serialize;
use tar::{EntryType, Header};

use crate::access::Access;
use crate::error::{Error, Result};
use crate::paths::shown;
use crate::staging::StagedTree;

/// The most that an archive may hold, after any decompression.
pub const MAX_ARCHIVE_BYTES: u64 = 4 << 30;
const MAX_ENTRIES: usize = 100_000;
const GZIP_MAGIC: u8 = 0x1f;

fn members(directory: &Path) -> impl Iterator<Item = io::Result<PathBuf>> {
    let walk = WalkBuilder::new(directory).standard_filters(false).sort_by_file_name(Ord::cmp).build();
    walk.skip(1).map(|entry| entry.map(ignore::DirEntry::into_path).map_err(io::Error::other))
}

/// Finds what cannot be read while there is still a way to say so.
pub fn ensure_exportable(directory: &Path) -> Result<()> {
    crate::listing::ensure_searchable(directory)?;
    for path in members(directory) {
        let path = path?;
        if !path.is_symlink() && rustix::fs::access(&path, rustix::fs::Access::READ_OK) == Err(Errno::ACCESS) {
            return Err(Error::InvalidTarget(format!("permission to read {} is denied", path.display())));
        }
    }
    Ok(())
}

/// Members are named from the directory down. Sockets, pipes and devices are left out.
pub fn export(directory: &Path, output: impl Write) -> io::Result<()> {
    let mut archive = tar::Builder::new(output);
    archive.follow_symlinks(false);
    for path in members(directory) {
        let path = path?;
        let name = path.strip_prefix(directory).map_err(io::Error::other)?;
        let found = path.symlink_metadata()?;
        if found.is_file() {
            let mut header = Header::new_gnu();
            header.set_metadata(&found);
            // The header has stated the size, so a file that grows is cut and one that shrinks is a failure.
            let mut content = File::open(&path)?.take(found.len());
            archive.append_data(&mut header, name, &mut content)?;
            if content.limit() > 0 {
                return Err(io::Error::other(format!("{} shrank while it was read", path.display())));
            }
        } else if found.is_dir() || found.is_symlink() {
            archive.append_path_with_name(&path, name)?;
        }
    }
    archive.into_inner()?.flush()
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ImportMode {
    /// The directory is new, and appeared whole.
    Rename,
    /// The archive was laid over a directory that was there.
    Merge,
}

#[derive(Serialize, JsonSchema)]
pub struct Imported {
    pub path: String,
    pub entries: usize,
    pub mode: ImportMode,
}

/// Takes tar, plain or gzipped, and drops its owners and modes. A bad archive changes no file.
pub fn import(access: &Access, directory: &Path, input: impl Read) -> Result<Imported> {
    if directory.exists() && !directory.is_dir() {
        return Err(Errno::NOTDIR.into());
    }
    let mode = if directory.is_dir() { ImportMode::Merge } else { ImportMode::Rename };
    let mut input = BufReader::with_capacity(64 << 10, input);
    let input: Box<dyn Read> = match input.fill_buf().map_err(damaged)?.first() {
        None => return Err(Error::bad_request("the body is empty, and should be a tar archive")),
        Some(&GZIP_MAGIC) => Box::new(MultiGzDecoder::new(input)),
        Some(_) => Box::new(input),
    };
    let staged = StagedTree::new(access, directory)?;
    let mut input = input.take(MAX_ARCHIVE_BYTES + 1);
    let unpacked = unpack(access, &staged.path(), &mut input);
    if input.limit() == 0 {
        return Err(too_large());
    }
    let entries = unpacked?;
    staged.commit()?;
    Ok(Imported { path: shown(directory), entries, mode })
}

pub fn too_large() -> Error {
    Error::OverLimit(format!("the archive is over the limit of {} GiB", MAX_ARCHIVE_BYTES >> 30))
}

fn unpack(access: &Access, root: &Path, input: &mut impl Read) -> Result<usize> {
    access.create_dir(root)?;
    let mut archive = tar::Archive::new(&mut *input);
    let mut links = Vec::new();
    let (mut count, mut bytes) = (0, 0u64);
    for member in archive.entries().map_err(damaged)? {
        let mut member = member.map_err(damaged)?;
        let (kind, size) = (member.header().entry_type(), member.size());
        let path = inside(root, &member.path().map_err(damaged)?)?;
        if path == root || kind.is_pax_global_extensions() {
            continue;
        }
        (count, bytes) = (count + 1, bytes.saturating_add(size));
        if count > MAX_ENTRIES {
            return Err(Error::OverLimit(format!("the archive is over the limit of {MAX_ENTRIES} entries")));
        }
        if bytes > MAX_ARCHIVE_BYTES {
            return Err(too_large());
        }
        access.create_parents(&path)?.keep();
        match (kind, member.link_name().map_err(damaged)?.map(PathBuf::from)) {
            (EntryType::Directory, _) => fs::create_dir_all(&path)?,
            (EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse, _) => {
                let written = io::copy(&mut member, &mut File::create(&path)?);
                // Only the disk's errors have a number.
                let written =
                    written.map_err(|error| if error.raw_os_error().is_some() { error.into() } else { damaged(error) });
                if written? != size {
                    return Err(damaged("it ends inside a file"));
                }
            }
            (EntryType::Link, Some(target)) => fs::hard_link(inside(root, &target)?, &path).map_err(damaged)?,
            (EntryType::Symlink, Some(target)) => {
                links.push((target, path));
                continue;
            }
            _ => return Err(damaged(format!("{} is no file, directory or link", member.path()?.display()))),
        }
        access.chown(&path)?;
    }
    // Reading to the end checks the gzip sum, and that the upload was not cut off.
    // The entries stop at the first of the end marker's two blocks, so the second must be left.
    if io::copy(input, &mut io::sink()).map_err(damaged)? == 0 {
        return Err(damaged("it has no end marker, so it may have been cut short"));
    }
    // Links come last, so that nothing is ever written through one.
    for (target, path) in links {
        std::os::unix::fs::symlink(target, &path)
            .map_err(|error| damaged(format!("a link cannot be made: {error}")))?;
        access.chown(&path)?;
    }
    Ok(count)
}

fn inside(root: &Path, member: &Path) -> Result<PathBuf> {
    if member.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
        Ok(root.join(member).components().collect())
    } else {
        Err(damaged(format!("{} leads outside the directory", member.display())))
    }
}

fn damaged(cause: impl std::fmt::Display) -> Error {
    Error::bad_request(format!("bad tar archive: {cause}"))
}
