//! Saves the files that differ from the image, and restores them, from inside the container and with no privileges.
//!
//! A [`Tracker`] does the work, on any folder and with any [`Store`]. The [`Image`] tells it what can have changed, and
//! [`Mounts`] where it must not go. `save` walks and uploads, `restore` does the reverse, and they share a `cache` of
//! what the store already has. `agent` connects a tracker to the binding, the controller and the real store.

mod agent;
mod cache;
mod error;
mod fs;
mod image;
mod mounts;
mod restore;
mod save;
mod store;

use sandyard_snapshot::{Entry, Hash};

pub use crate::agent::{prepare, register};
pub use crate::error::{Error, Result};
pub use crate::image::Image;
pub use crate::mounts::{Mounts, Role};
pub use crate::restore::Save;
pub use crate::save::{Processes, SaveOptions, Saved};
pub use crate::store::Store;

/// Follows the files of one container from save to save. It acts as the account of the thread that calls it.
pub struct Tracker {
    image: Image,
    cache: cache::Cache,
    /// The store's latest save, if it is known.
    latest: Option<Latest>,
}

struct Latest {
    manifest: Hash,
    entries: Vec<Entry>,
}

impl Tracker {
    pub fn new(image: Image) -> Self {
        Self { image, cache: cache::Cache::default(), latest: None }
    }

    /// The manifest that was last saved or restored.
    pub fn latest(&self) -> Option<Hash> {
        self.latest.as_ref().map(|latest| latest.manifest)
    }
}
