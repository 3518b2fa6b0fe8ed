//! A file that is open for a download.

use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use futures::Stream;

use crate::access::Access;
use crate::content;
use crate::error::Result;

pub const CHUNK_BYTES: usize = 512 << 10;

pub struct Download {
    pub(crate) path: PathBuf,
    access: Access,
    file: File,
    found: Metadata,
    /// All of a small file. Those in `/proc` and `/sys` state a size that is not theirs.
    pub(crate) whole: Option<Bytes>,
}

impl Download {
    pub(crate) fn open(access: &Access, path: &Path) -> Result<Self> {
        let _turn = content::lock(path);
        let file = content::open(path, File::options().read(true))?;
        let found = file.metadata()?;
        let mut whole = None;
        if found.len() <= CHUNK_BYTES as u64 {
            (&file).take(content::MAX_TEXT_BYTES as u64).read_to_end(whole.insert(Vec::new()))?;
        }
        Ok(Self { path: path.to_owned(), access: access.clone(), file, found, whole: whole.map(Bytes::from) })
    }

    pub(crate) fn size(&self) -> u64 {
        self.whole.as_ref().map_or(self.found.len(), |whole| whole.len() as u64)
    }

    /// Differs for each version of the file.
    pub(crate) fn version(&self) -> String {
        version(&self.found)
    }

    /// The epoch stands in for a time that no date can spell.
    pub(crate) fn modified(&self) -> SystemTime {
        self.found.modified().ok().filter(|_| (0..1 << 37).contains(&self.found.mtime())).unwrap_or(UNIX_EPOCH)
    }

    pub(crate) fn has_changed(&self) -> bool {
        self.access.enter(|| self.path.metadata()).map_or(true, |now| version(&now) != self.version())
    }

    /// With `aborts`, it fails once the file has changed.
    pub(crate) fn into_chunks(self, range: Range<u64>, aborts: bool) -> impl Stream<Item = io::Result<Vec<u8>>> {
        let source = Arc::new(self);
        futures::stream::try_unfold(range.start, move |offset| {
            let (source, size) = (source.clone(), (range.end - offset).min(CHUNK_BYTES as u64));
            async move {
                if size == 0 {
                    return Ok(None);
                }
                let mut chunk = vec![0; size as usize];
                let read = move || {
                    source.file.read_exact_at(&mut chunk, offset)?;
                    if aborts && source.has_changed() { Err(io::Error::other("the file changed")) } else { Ok(chunk) }
                };
                tokio::task::spawn_blocking(read).await?.map(|chunk| Some((chunk, offset + size)))
            }
        })
    }
}

fn version(found: &Metadata) -> String {
    format!("{:x}-{:x}-{:x}.{:x}", found.ino(), found.len(), found.mtime(), found.mtime_nsec())
}
