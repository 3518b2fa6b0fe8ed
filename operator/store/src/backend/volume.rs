//! A folder that one process has to itself, so that locks in memory can stand in for a bucket's conditional writes.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use bytes::Bytes;
use object_store::ObjectStoreExt;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use tokio::sync::{Mutex, RwLock, RwLockWriteGuard};

use crate::layout;

const LOCK_FILE: &str = "lock";
const LOCK_POLL: Duration = Duration::from_millis(200);

pub struct Volume {
    pub files: Arc<LocalFileSystem>,
    /// ReadWriteOnce lets a pod start beside the one that it replaces, if both are on one node.
    lock_file: File,
    /// One for each first byte of a path's hash.
    documents: [Mutex<()>; 256],
    /// On some file systems, a listing can miss a file that is renamed over meanwhile.
    listing: RwLock<()>,
}

impl Volume {
    pub async fn open(folder: PathBuf) -> anyhow::Result<Self> {
        let describe = || format!("cannot write to the volume at {}", folder.display());
        let lock_file = File::create(folder.join(LOCK_FILE)).with_context(describe)?;
        for attempt in 0_u64.. {
            match lock_file.try_lock() {
                Ok(()) => break,
                Err(TryLockError::WouldBlock) if attempt == 0 => tracing::info!("waiting for another store to stop"),
                Err(TryLockError::WouldBlock) => tokio::time::sleep(LOCK_POLL).await,
                Err(TryLockError::Error(error)) => return Err(error).with_context(describe),
            }
        }
        let files = LocalFileSystem::new_with_prefix(&folder)?.with_fsync(true).with_automatic_cleanup(true);
        let stored = folder.join(layout::root().as_ref());
        if stored.exists() {
            tokio::task::spawn_blocking(move || remove_partial_files(&stored)).await?.with_context(describe)?;
        }
        let documents = std::array::from_fn(|_| Mutex::new(()));
        Ok(Self { files: Arc::new(files), lock_file, documents, listing: RwLock::new(()) })
    }

    pub fn free_bytes(&self) -> Option<u64> {
        rustix::fs::fstatvfs(&self.lock_file).ok().map(|space| space.f_bavail.saturating_mul(space.f_frsize))
    }

    pub async fn lock_for_listing(&self) -> RwLockWriteGuard<'_, ()> {
        self.listing.write().await
    }

    pub async fn compare_and_swap(
        self: Arc<Self>,
        path: Path,
        bytes: Bytes,
        expected: Option<blake3::Hash>,
    ) -> object_store::Result<bool> {
        // A task of its own keeps the locks until the write has landed, even if the caller disconnects.
        let swap = tokio::spawn(async move {
            let index = blake3::hash(path.as_ref().as_bytes()).as_bytes()[0];
            let _document = self.documents[usize::from(index)].lock().await;
            let _listing = self.listing.read().await;
            let found = super::get(&*self.files, &path).await?;
            if found.map(|(bytes, _)| blake3::hash(&bytes)) != expected {
                return Ok(false);
            }
            self.files.put(&path, bytes.into()).await.map(|_| true)
        });
        swap.await.map_err(|source| object_store::Error::JoinError { source })?
    }
}

/// A write goes to `NAME#NUMBER` first. One that a crash cut short appears in no listing, so it would stay forever.
fn remove_partial_files(folder: &std::path::Path) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            remove_partial_files(&entry.path())?;
        } else if entry.file_name().as_encoded_bytes().contains(&b'#') {
            fs::remove_file(entry.path())?;
        }
    }
    Ok(())
}
