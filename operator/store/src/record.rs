//! The one stored document of a sandbox or a snapshot. It lists every object that its files need, so a snapshot or a
//! fork is a copy of a record, and depends on no other.

use std::collections::BTreeMap;

use jiff::Timestamp;
use sandyard_protocol::store::{Epoch, ObjectId, Save};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub state: State,
    /// The installation that last found a resource for it.
    pub installation: String,
    pub team: Option<String>,
    /// The name of the Sandbox that saved it.
    pub sandbox: String,
    /// Of the latest pod that opened it.
    pub epoch: Epoch,
    /// Where that pod's uploads go. Every open and commit starts a new batch, and no name is used twice. So an object
    /// of an earlier batch that no record lists can never be listed again. A snapshot has none.
    pub batch: Option<String>,
    pub files: Files,
    /// When a collection first found that no resource refers to it.
    pub unused_since: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum State {
    /// A snapshot whose objects may have been deleted before it was written. Nothing starts from it.
    Pending,
    Ready,
    /// About to be deleted. A bucket cannot delete on a condition, so this is written on one first.
    Expired,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Files {
    pub save: Option<Save>,
    /// The size of each object, by batch.
    pub objects: BTreeMap<String, BTreeMap<ObjectId, u64>>,
}

impl Files {
    /// Each object with its batch and size.
    pub fn iter(&self) -> impl Iterator<Item = (ObjectId, &str, u64)> {
        self.objects.iter().flat_map(|(batch, objects)| objects.iter().map(|(id, size)| (*id, batch.as_str(), *size)))
    }

    pub fn find(&self, id: ObjectId) -> Option<(&str, u64)> {
        self.objects.iter().find_map(|(batch, objects)| Some((batch.as_str(), *objects.get(&id)?)))
    }

    pub fn bytes(&self) -> u64 {
        self.save.as_ref().map_or(0, |save| save.bytes)
    }
}

pub fn new_batch() -> String {
    uuid::Uuid::new_v4().simple().to_string()
}
