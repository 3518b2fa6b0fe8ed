//! The Sandboxes that were deleted lately. A pod saves as it ends, which for theirs would be wasted time and room.
//!
//! This only refuses writes. What is deleted from the store never depends on it.

use std::collections::{HashSet, VecDeque};

use parking_lot::Mutex;
use sandyard_protocol::store::Grant;

/// Far more than are deleted within a pod's grace period.
const MAX_REMEMBERED: usize = 20_000;
const UID_BYTES: usize = 36;

/// A Sandbox's UID and creation time. One that is restored from a backup has the same id, and a later time.
type Key = (String, i64);

#[derive(Default)]
pub struct Deletions(Mutex<(HashSet<Key>, VecDeque<Key>)>);

impl Deletions {
    pub fn note(&self, uid: String, created: i64) {
        let (keys, oldest_first) = &mut *self.0.lock();
        if keys.insert((uid.clone(), created)) {
            oldest_first.push_back((uid, created));
        }
        if oldest_first.len() > MAX_REMEMBERED
            && let Some(oldest) = oldest_first.pop_front()
        {
            keys.remove(&oldest);
        }
    }

    /// The controller starts an id with the UID of the Sandbox that it is made for.
    pub(crate) fn include(&self, grant: &Grant) -> bool {
        grant.id.get(..UID_BYTES).is_some_and(|uid| self.0.lock().0.contains(&(uid.to_owned(), grant.epoch.created)))
    }
}
