//! What saving and restoring need of the store.

use bytes::Bytes;
use sandyard_protocol::store::{Commit, ObjectId, Refusal};

/// The calls of [`sandyard_protocol::store`]. They block, and are made from several threads at once.
pub trait Store: Send + Sync {
    fn put(&self, id: ObjectId, bytes: Bytes) -> Result<(), Refusal>;

    /// Replaces the content of `bytes`.
    fn get(&self, id: ObjectId, bytes: &mut Vec<u8>) -> Result<(), Refusal>;

    fn commit(&self, commit: &Commit) -> Result<(), Refusal>;
}
