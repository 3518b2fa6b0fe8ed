//! The object from which a restore starts. It is JSON, so a field that older readers may ignore needs no new version.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Chunk, FormatError, Hash, Time, VERSION, damaged, ensure, index, pack};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Manifest {
    pub version: u32,
    /// The instant that the save shows.
    pub taken_at: Time,
    /// A file whose change time is earlier than this still has the content that was saved.
    pub settled_before: Time,
    pub origin: Origin,
    /// A pack keeps its number from one save to the next, so that unchanged parts of the index stay the same.
    pub packs: BTreeMap<u32, Pack>,
    /// Joined, these are the index.
    pub index: Vec<Chunk>,
}

/// What a pod of another image or layout needs to know of the one that made a save. Paths hold no links.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Origin {
    /// Those of the default user.
    pub uid: u32,
    pub gid: u32,
    pub home: String,
    pub working_dir: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pack {
    pub hash: Hash,
    /// Once it is decompressed.
    pub length: u32,
}

impl Manifest {
    pub fn encode(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("a manifest is plain data")
    }

    pub fn decode(hash: Hash, bytes: &[u8]) -> Result<Self, FormatError> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        hash.check(bytes)?;
        let Versioned { version } = serde_json::from_slice(bytes).map_err(damaged)?;
        if version != VERSION {
            return Err(FormatError::Version(version));
        }
        let manifest: Self = serde_json::from_slice(bytes).map_err(damaged)?;
        ensure(manifest.packs.values().all(|it| it.length as usize <= pack::MAX_BYTES), "a pack is too large")?;
        ensure(manifest.packs.keys().all(|number| *number < u32::MAX / 2), "a pack's number is too large")?;
        ensure(manifest.index.iter().all(|chunk| manifest.holds(chunk)), "the index lies outside its packs")?;
        ensure(manifest.index_bytes() <= index::MAX_BYTES, "the index is too large")?;
        Ok(manifest)
    }

    pub fn index_bytes(&self) -> usize {
        self.index.iter().map(|chunk| chunk.length as usize).sum()
    }

    pub(crate) fn holds(&self, chunk: &Chunk) -> bool {
        let end = u64::from(chunk.start) + u64::from(chunk.length);
        self.packs.get(&chunk.pack).is_some_and(|pack| end <= u64::from(pack.length))
    }
}
