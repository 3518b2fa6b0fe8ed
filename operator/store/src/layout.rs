//! Where things are on the volume or in the bucket. Later releases must read this, so a change needs a new root.
//!
//! ```text
//! v1/namespaces/NAMESPACE/sandboxes/ID          a sandbox's record, which holds its latest save
//! v1/namespaces/NAMESPACE/snapshots/ID          a snapshot's record
//! v1/namespaces/NAMESPACE/objects/BATCH/HASH    an object, among those that one pod uploaded for one save
//! v1/usage                                      what the latest collection found
//! v1/probe                                      written to test the backend
//! v1/moved                                      present if the files are elsewhere, or have not all arrived
//! ```

use object_store::path::Path;
use sandyard_protocol::store::ObjectId;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Sandbox,
    Snapshot,
}

pub fn root() -> Path {
    Path::from("v1")
}

pub fn namespaces() -> Path {
    root().join("namespaces")
}

pub fn records(namespace: &str, kind: Kind) -> Path {
    namespaces().join(namespace).join(match kind {
        Kind::Sandbox => "sandboxes",
        Kind::Snapshot => "snapshots",
    })
}

pub fn record(namespace: &str, kind: Kind, id: &str) -> Path {
    records(namespace, kind).join(id)
}

pub fn objects(namespace: &str) -> Path {
    namespaces().join(namespace).join("objects")
}

pub fn batch(namespace: &str, batch: &str) -> Path {
    objects(namespace).join(batch)
}

pub fn object(namespace: &str, batch_name: &str, id: ObjectId) -> Path {
    batch(namespace, batch_name).join(id.to_string())
}

/// The batch and the hash of an object. `None` for a file that the store did not write.
pub fn parse_object(path: &Path) -> Option<(&str, ObjectId)> {
    match path.as_ref().split('/').collect::<Vec<_>>()[..] {
        [_, _, _, "objects", batch, hash] => Some((batch, hash.to_owned().try_into().ok()?)),
        _ => None,
    }
}

pub fn usage() -> Path {
    root().join("usage")
}

pub fn probe() -> Path {
    root().join("probe")
}

pub fn moved() -> Path {
    root().join("moved")
}
