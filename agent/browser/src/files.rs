//! The files that the browser's calls read and write.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use serde::Serialize;
use tokio::fs;
use tokio::io::AsyncWriteExt;

use crate::{Error, Result};

/// A temporary file that is renamed to its target when complete. Dropped before that, it is removed.
pub struct TempFile {
    pub path: PathBuf,
    target: PathBuf,
}

impl TempFile {
    /// Creates the folders on the way, and an empty file with this mode.
    pub async fn create(target: &Path, mode: u32) -> Result<(Self, fs::File)> {
        static DRAFTS: AtomicU64 = AtomicU64::new(0);
        let create = async {
            let folder = target.parent().filter(|_| !target.is_dir()).ok_or(io::ErrorKind::IsADirectory)?;
            fs::create_dir_all(folder).await?;
            let path = folder.join(format!(".browser-{}.part", DRAFTS.fetch_add(1, Ordering::Relaxed)));
            // A temporary file that an earlier run left under this name would keep its own mode.
            let _ = fs::remove_file(&path).await;
            let file = fs::OpenOptions::new().write(true).create_new(true).mode(mode).open(&path).await?;
            Ok((Self { path, target: target.to_owned() }, file))
        };
        create.await.map_err(Error::file("write", target))
    }

    pub async fn keep(self) -> Result<()> {
        fs::rename(&self.path, &self.target).await.map_err(Error::file("write", &self.target))
    }
}

impl Drop for TempFile {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.path);
    }
}

/// Only its owner may read it, since cookies and requests hold credentials.
pub async fn write_json(path: &Path, content: &impl Serialize) -> Result<()> {
    let (draft, mut file) = TempFile::create(path, 0o600).await?;
    let write = async {
        file.write_all(&serde_json::to_vec_pretty(content)?).await?;
        file.flush().await
    };
    write.await.map_err(Error::file("write", path))?;
    draft.keep().await
}

pub async fn copy(from: &Path, to: &Path) -> Result<()> {
    let (draft, _) = TempFile::create(to, 0o666).await?;
    fs::copy(from, &draft.path).await.map_err(Error::file("copy", from))?;
    draft.keep().await
}

/// The size of a file that can be read to its end, unlike a folder or a pipe.
pub async fn size(path: &Path) -> Result<u64> {
    let metadata = fs::metadata(path).await.map_err(Error::file("read", path))?;
    if metadata.is_file() {
        Ok(metadata.len())
    } else {
        Err(Error::invalid(format!("{} is not a file", path.display())))
    }
}

pub async fn read(path: &Path, limit: u64) -> Result<Vec<u8>> {
    if size(path).await? > limit {
        return Err(Error::Limit(format!("{} is over the limit of {limit} bytes", path.display())));
    }
    fs::read(path).await.map_err(Error::file("read", path))
}
