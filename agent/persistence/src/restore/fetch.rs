//! Gets a save from the store, several packs at a time.

use std::collections::{BTreeMap, HashSet};
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;
use sandyard_protocol::store::ObjectId;
use sandyard_snapshot::{Chunk, Entry, Hash, Manifest, index, pack};

use crate::{Result, Store};

/// Each holds one pack, both compressed and not.
const MAX_WORKERS: usize = 4;

/// A save whose manifest and index have been checked.
pub struct Save {
    pub hash: Hash,
    pub manifest: Manifest,
    pub entries: Vec<Entry>,
}

impl Save {
    pub fn fetch(store: &dyn Store, id: ObjectId) -> Result<Self> {
        let (hash, mut bytes) = (Hash(id.0), Vec::new());
        store.get(id, &mut bytes)?;
        let manifest = Manifest::decode(hash, &bytes)?;
        let (mut parts, mut length) = (BTreeMap::<u32, Vec<(usize, &Chunk)>>::new(), 0);
        for chunk in &manifest.index {
            parts.entry(chunk.pack).or_default().push((length, chunk));
            length += chunk.length as usize;
        }
        let joined = Mutex::new(vec![0; length]);
        for_each_pack(store, &manifest, &parts, |parts, pack| {
            for (offset, chunk) in parts {
                joined.lock()[*offset..][..chunk.length as usize].copy_from_slice(chunk.bytes(pack));
            }
            Ok(())
        })?;
        let entries = index::decode(&manifest, &joined.into_inner())?;
        Ok(Self { hash, manifest, entries })
    }

    /// The least disk space that its files take.
    pub fn content_bytes(&self) -> u64 {
        let mut groups = HashSet::new();
        let inodes = self.entries.iter().filter_map(|entry| entry.inode.as_ref());
        let distinct = inodes.filter(|inode| inode.link_group == 0 || groups.insert(inode.link_group));
        distinct.flat_map(|inode| inode.extents()).map(|extent| u64::from(extent.chunk.length)).sum()
    }
}

/// Fetches each pack that is a key of `work` once, checks it, and gives its content to `apply`.
pub fn for_each_pack<T: Sync>(
    store: &dyn Store,
    manifest: &Manifest,
    work: &BTreeMap<u32, T>,
    apply: impl Fn(&T, &[u8]) -> Result<()> + Sync,
) -> Result<()> {
    let (work, next) = (Vec::from_iter(work), AtomicUsize::new(0));
    let take_turns = || -> Result<()> {
        let (mut stored, mut content) = (Vec::new(), Vec::new());
        while let Some((number, item)) = work.get(next.fetch_add(1, Ordering::Relaxed)) {
            let pack = &manifest.packs[*number];
            store.get(ObjectId(pack.hash.0), &mut stored)?;
            pack::decompress(pack, &stored, &mut content)?;
            apply(item, &content)?;
        }
        Ok(())
    };
    let worker = || take_turns().inspect_err(|_| next.store(work.len(), Ordering::Relaxed));
    std::thread::scope(|scope| {
        // This thread works too, so one that cannot be started costs only time.
        let spawn = |_| std::thread::Builder::new().name("download".into()).spawn_scoped(scope, worker).ok();
        let others = Vec::from_iter((1..work.len().min(MAX_WORKERS)).filter_map(spawn));
        worker().and(others.into_iter().try_for_each(|other| other.join().expect("a download does not panic")))
    })
}
