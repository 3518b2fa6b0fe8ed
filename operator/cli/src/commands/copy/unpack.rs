//! Unpacks a folder's archive, which is not trusted. Nothing is put in place until all of it has arrived.

use std::cell::Cell;
use std::fs::{self, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};

use tar::{Archive, Entry, EntryType};

use crate::output;

/// With its long names and extensions, which are read into memory.
const MAX_HEADER_BYTES: u64 = 1 << 20;
const MAX_ENTRIES: usize = 1_000_000;

pub fn save_folder(body: impl Read, target: &Path) -> io::Result<()> {
    let target = std::path::absolute(target)?;
    // A folder that is there may be a mount point, or the only place that we can write to.
    let nearby = if target.is_dir() { &target } else { target.parent().unwrap_or(&target) };
    fs::create_dir_all(nearby)?;
    let staging = tempfile::Builder::new().prefix(".sandyard-").tempdir_in(nearby)?;
    let staged = staging.path().join("tree");
    fs::create_dir(&staged)?;
    unpack(body, &staged)?;
    if target.is_dir() { merge(&staged, &target) } else { fs::rename(&staged, &target) }
}

fn unpack(body: impl Read, root: &Path) -> io::Result<()> {
    let allowance = Cell::new(MAX_HEADER_BYTES);
    let mut archive = Archive::new(LimitedReader { body, allowance: &allowance });
    archive.set_mask(0o022);
    for (count, entry) in archive.entries()?.enumerate() {
        if count == MAX_ENTRIES {
            return Err(io::Error::other(format!("the folder has more than {MAX_ENTRIES} entries")));
        }
        let mut entry = entry?;
        allowance.set(u64::MAX);
        if let Some(reason) = place(&mut entry, root)? {
            output::note(format_args!("warning: left out {}: {reason}", entry.path()?.display()));
            io::copy(&mut entry, &mut io::sink())?;
        }
        allowance.set(MAX_HEADER_BYTES);
    }
    // A stream that was cut between two members shows it only now.
    io::copy(&mut archive.into_inner().body, &mut io::sink()).map(drop)
}

/// Returns the reason if the entry is left out.
fn place(entry: &mut Entry<impl Read>, root: &Path) -> io::Result<Option<&'static str>> {
    let name: PathBuf = entry.path()?.components().filter(|part| *part != Component::CurDir).collect();
    if !only_descends(name.components()) || name.ancestors().any(|above| root.join(above).is_symlink()) {
        return Ok(Some("its path may lead out of the folder"));
    }
    match entry.header().entry_type() {
        EntryType::Directory => {
            let folder = root.join(&name);
            fs::create_dir_all(&folder)?;
            fs::set_permissions(folder, Permissions::from_mode(entry.header().mode()? & 0o755 | 0o700))?;
        }
        EntryType::Symlink if !entry.link_name()?.is_some_and(|link| stays_inside(&name, &link)) => {
            return Ok(Some("it is a link that may lead out of the folder"));
        }
        EntryType::Symlink | EntryType::Regular | EntryType::GNUSparse => drop(entry.unpack_in(root)?),
        _ => return Ok(Some("it is not a file, folder or symbolic link")),
    }
    Ok(None)
}

fn only_descends<'a>(mut parts: impl Iterator<Item = Component<'a>>) -> bool {
    parts.all(|part| matches!(part, Component::Normal(_)))
}

/// A `..` may only come first: after a name, which may be another link, it could lead anywhere.
fn stays_inside(name: &Path, link: &Path) -> bool {
    let parts = || link.components().filter(|part| *part != Component::CurDir);
    let climbs = parts().take_while(|part| *part == Component::ParentDir).count();
    climbs < name.components().count() && only_descends(parts().skip(climbs))
}

/// Moves what is in one folder into another, and follows no link there.
fn merge(from: &Path, into: &Path) -> io::Result<()> {
    for entry in fs::read_dir(from)?.collect::<io::Result<Vec<_>>>()? {
        let target = into.join(entry.file_name());
        if entry.file_type()?.is_dir() && target.symlink_metadata().is_ok_and(|found| found.is_dir()) {
            merge(&entry.path(), &target)?;
        } else if let Err(error) = fs::rename(entry.path(), &target) {
            return Err(io::Error::other(format!("{}: {error}", output::one_line(&target.to_string_lossy()))));
        }
    }
    Ok(())
}

/// A reader that fails after `allowance` bytes.
struct LimitedReader<'a, R> {
    body: R,
    allowance: &'a Cell<u64>,
}

impl<R: Read> Read for LimitedReader<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.body.read(buffer)?;
        let left = self.allowance.get().checked_sub(count as u64);
        let too_large = || io::Error::other(format!("an entry's header is larger than {MAX_HEADER_BYTES} bytes"));
        self.allowance.set(left.ok_or_else(too_large)?);
        Ok(count)
    }
}
