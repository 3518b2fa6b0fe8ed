//! Lets downloads of one object that overlap share one read and one copy, as when many sandboxes fork one snapshot.
//!
//! Nothing is kept once the last of them has been sent, so a later download still finds an object that was damaged.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use object_store::path::Path;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use crate::error::Result;

#[derive(Default)]
pub struct Downloads(Mutex<HashMap<Path, Weak<OnceCell<Bytes>>>>);

/// Keeps a download listed for as long as its bytes are in use.
struct Shared(Arc<OnceCell<Bytes>>);

impl AsRef<[u8]> for Shared {
    fn as_ref(&self) -> &[u8] {
        self.0.get().expect("it is made after the read")
    }
}

impl Downloads {
    /// A failure is not shared: the next caller that waits runs its own `read`.
    pub async fn get_or_read(&self, path: &Path, read: impl Future<Output = Result<Bytes>>) -> Result<Bytes> {
        let download = self.join(path);
        download.get_or_try_init(|| read).await?;
        Ok(Bytes::from_owner(Shared(download)))
    }

    fn join(&self, path: &Path) -> Arc<OnceCell<Bytes>> {
        let mut downloads = self.0.lock();
        downloads.get(path).and_then(Weak::upgrade).unwrap_or_else(|| {
            let download = Arc::default();
            downloads.retain(|_, download| download.strong_count() > 0);
            downloads.insert(path.clone(), Arc::downgrade(&download));
            download
        })
    }
}
