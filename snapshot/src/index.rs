//! The list of entries, each encoded with postcard, one after another.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use crate::{Content, Entry, FormatError, Hash, Inode, Manifest, damaged, ensure};

pub const MAX_ENTRIES: usize = 2_000_000;
pub const MAX_DEPTH: u16 = 4096;
pub const MAX_BYTES: usize = 1 << 30;
/// A chunk ends after one name in 256, once it has this size. A change thus moves no boundary but the nearest.
const MIN_CHUNK_BYTES: usize = 32 << 10;
const MAX_CHUNK_BYTES: usize = 256 << 10;

/// Gives `keep` the index, chunk by chunk.
pub fn encode<E>(entries: &[Entry], mut keep: impl FnMut(&[u8]) -> Result<(), E>) -> Result<(), E> {
    let mut pending = Vec::new();
    for entry in entries {
        postcard::to_io(entry, &mut pending).expect("an entry is plain data");
        if pending.len() >= MAX_CHUNK_BYTES || pending.len() >= MIN_CHUNK_BYTES && Hash::of(&entry.name).0[0] == 0 {
            pending.chunks(MAX_CHUNK_BYTES).try_for_each(&mut keep)?;
            pending.clear();
        }
    }
    pending.chunks(MAX_CHUNK_BYTES).try_for_each(keep)
}

/// The result is one tree, in which no name leads out of its folder and no chunk out of its pack.
pub fn decode(manifest: &Manifest, mut bytes: &[u8]) -> Result<Vec<Entry>, FormatError> {
    let mut entries: Vec<Entry> = Vec::new();
    // The latest entry at each depth.
    let mut latest: Vec<usize> = Vec::new();
    while !bytes.is_empty() {
        let (entry, rest): (Entry, _) = postcard::take_from_bytes(bytes).map_err(damaged)?;
        let depth = usize::from(entry.depth);
        if entries.is_empty() {
            ensure(depth == 0 && entry.name.is_empty(), "the index does not begin with the root")?;
            ensure(entry.is_folder() || entry.inode.is_none(), "the root is not a folder")?;
        } else {
            let parent = depth.checked_sub(1).and_then(|above| latest.get(above));
            ensure(parent.is_some_and(|parent| entries[*parent].is_folder()), "an entry is not in a folder")?;
            ensure(is_plain_name(&entry.name), "an entry has a name that no file can have")?;
            ensure(latest.get(depth).is_none_or(|it| entries[*it].name < entry.name), "names are out of order")?;
        }
        ensure(entry.depth <= MAX_DEPTH && entries.len() < MAX_ENTRIES, "the tree is too large")?;
        entry.inode.iter().try_for_each(|inode| check(manifest, inode))?;
        latest.truncate(depth);
        latest.push(entries.len());
        entries.push(entry);
        bytes = rest;
    }
    ensure(!entries.is_empty(), "the index is empty")?;
    Ok(entries)
}

fn is_plain_name(name: &[u8]) -> bool {
    !matches!(name, b"" | b"." | b"..") && !name.contains(&b'/') && !name.contains(&0)
}

fn check(manifest: &Manifest, inode: &Inode) -> Result<(), FormatError> {
    let metadata = &inode.metadata;
    let are_times = metadata.modified.nanos.max(metadata.accessed.nanos) < 1_000_000_000;
    let are_ids = metadata.uid.max(metadata.gid) < u32::MAX && inode.link_group < u64::MAX / 2;
    ensure(metadata.mode <= 0o7777 && are_times && are_ids, "an entry has impossible metadata")?;
    if let Content::File { size, extents } = &inode.content {
        let mut end = 0;
        for extent in extents {
            ensure(extent.offset >= end && manifest.holds(&extent.chunk), "a file's content is misplaced")?;
            end = extent.offset.saturating_add(extent.chunk.length.into());
        }
        ensure(end <= *size && i64::try_from(*size).is_ok(), "a file has the wrong size")?;
    }
    Ok(())
}

/// The absolute path of the last of `entries`.
pub fn path_of_last(entries: &[Entry]) -> PathBuf {
    let (mut names, mut depth) = (Vec::new(), u16::MAX);
    for entry in entries.iter().rev().take_while(|entry| entry.depth > 0) {
        if entry.depth < depth {
            names.push(OsStr::from_bytes(&entry.name));
            depth = entry.depth;
        }
    }
    std::iter::once(OsStr::new("/")).chain(names.into_iter().rev()).collect()
}
