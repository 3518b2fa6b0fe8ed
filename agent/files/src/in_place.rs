//! Uploads that keep a file's inode. The old content stays until all of the new has arrived.

use std::fs::File;
use std::io::{self, Cursor, Read};
use std::path::Path;

use flate2::read::MultiGzDecoder;

use crate::access::Access;
use crate::attributes::{self, Attributes};
use crate::content;
use crate::error::{Error, Result};
use crate::staging::link_target;

/// An upload up to this size waits in memory.
const BUFFERED_BYTES: u64 = 1 << 20;

pub struct InPlace {
    pub is_gzipped: bool,
    /// The file's extended attributes whose names start with this are replaced by `attributes`.
    pub attribute_prefix: &'static str,
    pub attributes: Attributes,
}

pub fn write(access: &Access, path: &Path, options: &InPlace, input: impl Read) -> Result<()> {
    let written = match options.is_gzipped {
        true => fill(access, path, MultiGzDecoder::new(input)),
        false => fill(access, path, input),
    };
    written.map_err(|error| match error {
        // Only the disk's errors have a number.
        Error::Io(cause) if cause.raw_os_error().is_none() => Error::bad_request(format!("bad upload: {cause}")),
        other => other,
    })?;
    Ok(attributes::replace(path, options.attribute_prefix, &options.attributes)?)
}

fn fill(access: &Access, path: &Path, mut input: impl Read) -> Result<()> {
    let mut start = Vec::new();
    if (input.by_ref().take(BUFFERED_BYTES).read_to_end(&mut start)? as u64) < BUFFERED_BYTES {
        return content::write_bytes(access, path, &start, false);
    }
    let mut input = io::BufReader::with_capacity(BUFFERED_BYTES as usize, Cursor::new(start).chain(input));
    if !path.exists() {
        let (parents, target) = (access.create_parents(path)?, link_target(path)?);
        let mut file = content::open(&target, File::options().write(true).create(true))?;
        let filled = access.chown(&target).and_then(|()| io::copy(&mut input, &mut file));
        filled.inspect_err(|_| drop(std::fs::remove_file(&target)))?;
        parents.keep();
        return Ok(());
    }
    let mut file = content::open(path, File::options().write(true))?;
    let mut whole = tempfile::tempfile()?;
    let size = io::copy(&mut input, &mut whole)?;
    let _turn = content::lock(path);
    Ok(content::overwrite(&mut file, whole, size)?)
}
