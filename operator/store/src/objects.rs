//! Uploads and downloads. An upload goes to the sandbox's own batch even if the store has the same bytes elsewhere, so
//! no answer, and no answer's speed, depends on what another sandbox has.

use bytes::Bytes;
use object_store::path::Path;
use sandyard_protocol::store::{Code, Grant, ObjectId};

use crate::error::{Error, Result, refuse};
use crate::layout;
use crate::store::{Store, missing};

/// Where an object is, if the sandbox has it.
pub struct Location {
    id: ObjectId,
    path: Path,
    /// Known for an object of a save. Any other may not exist.
    pub size: Option<u64>,
}

impl Store {
    pub async fn put_object(&self, grant: &Grant, id: ObjectId, bytes: Bytes) -> Result<()> {
        if hash(&bytes) != id {
            return Err(refuse(Code::Invalid, format!("the upload does not have the hash {id}")));
        }
        let (record, version) = self.writable(grant).await?;
        let batch = record.batch.clone().unwrap_or_default();
        if !self.usage.knows_batch(grant, &batch) {
            let uploaded = self.uploads(grant, &batch).await?;
            self.usage.note_batch(grant, &batch, &uploaded);
        }
        match self.usage.admit_upload(grant, bytes.len() as u64, self.backend.free_bytes()) {
            Ok(()) => self.backend.put(&layout::object(&grant.namespace, &batch, id), bytes).await,
            Err(Error::Refused(refusal)) if refusal.code == Code::Unavailable => Err(refusal.into()),
            Err(over_limit) => Err(self.discard_uploads(grant, record, &version, over_limit).await),
        }
    }

    pub async fn find_object(&self, grant: &Grant, id: ObjectId) -> Result<Location> {
        let (files, batch) = if grant.read_only {
            (self.initial_files(grant).await?, None)
        } else {
            let (record, _) = self.opened(grant).await?;
            (record.files, record.batch)
        };
        let saved = files.find(id).map(|(batch, size)| (batch, Some(size)));
        let (batch, size) = saved.or(batch.as_deref().map(|batch| (batch, None))).ok_or_else(|| missing(vec![id]))?;
        Ok(Location { id, path: layout::object(&grant.namespace, batch, id), size })
    }

    pub async fn get_object(&self, grant: &Grant, location: Location) -> Result<Bytes> {
        self.downloads.get_or_read(&location.path, self.read_object(grant, location.id, location.path.clone())).await
    }

    async fn read_object(&self, grant: &Grant, id: ObjectId, path: Path) -> Result<Bytes> {
        let cause = match self.backend.get(&path).await? {
            Some(bytes) if hash(&bytes) == id => return Ok(bytes),
            Some(_) => "it does not match its hash",
            None => {
                // A later save may have dropped it since it was found.
                let now = self.find_object(grant, id).await?;
                if now.path != path || now.size.is_none() {
                    return Err(missing(vec![id]));
                }
                "it is gone"
            }
        };
        Err(Error::Damaged { path, cause: cause.to_owned() })
    }
}

fn hash(bytes: &[u8]) -> ObjectId {
    ObjectId(*blake3::hash(bytes).as_bytes())
}
