//! What is known of the files on disk and of the packs in the store, so that a save reads and sends only what is new.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use sandyard_snapshot::{Chunk, Entry, Hash, Inode, Manifest, Pack};

use crate::fs::{FileId, Stamp, Stat};

/// Smaller chunks are not looked for in other files. They are many, and cost little to send again.
const MIN_SHARED_BYTES: u32 = 4096;
const SMALL_PACK_BYTES: u32 = 512 << 10;
/// Each pack costs a restore one request.
const MAX_SMALL_PACKS: usize = 16;
const MIN_WASTED_BYTES: u64 = 8 << 20;

#[derive(Default)]
pub struct Cache {
    /// By inode rather than by path, so that a rename costs nothing.
    pub inodes: HashMap<FileId, CachedInode>,
    chunks: HashMap<Hash, Chunk>,
    /// Those that the store has taken.
    pub packs: BTreeMap<u32, Pack>,
    /// The chunks of the latest index.
    index: Vec<Chunk>,
    pub next_pack: u32,
    first_uncommitted_pack: u32,
    last_link_group: u64,
    /// Counts the walks.
    pub walk: u64,
}

pub struct CachedInode {
    pub stamp: Stamp,
    pub inode: Arc<Inode>,
    /// False if it could have changed since it was read and yet kept its stamp, as within one tick of the clock.
    pub is_settled: bool,
    /// The latest walk that met it.
    pub walk: u64,
}

impl Cache {
    /// Knows the content of a save, and nothing yet of the disk.
    pub fn of_save(manifest: &Manifest, entries: &[Entry]) -> Self {
        let next_pack = manifest.packs.last_key_value().map_or(0, |(number, _)| number + 1);
        let groups = entries.iter().filter_map(|entry| Some(entry.inode.as_ref()?.link_group));
        let mut cache = Self {
            packs: manifest.packs.clone(),
            index: manifest.index.clone(),
            next_pack,
            first_uncommitted_pack: next_pack,
            last_link_group: groups.max().unwrap_or(0),
            ..Self::default()
        };
        chunks_of(entries, &manifest.index).for_each(|chunk| cache.add_chunk(*chunk));
        cache
    }

    pub fn chunk(&self, hash: &Hash, length: u32) -> Option<Chunk> {
        if length < MIN_SHARED_BYTES { None } else { self.chunks.get(hash).copied() }
    }

    pub fn add_chunk(&mut self, chunk: Chunk) {
        if chunk.length >= MIN_SHARED_BYTES {
            self.chunks.insert(chunk.hash, chunk);
        }
    }

    /// Records a file that has the saved content, and that nothing changes within this tick of the clock.
    pub fn add_saved(&mut self, stat: &Stat, inode: &Arc<Inode>) {
        let is_settled = stat.stamp.changed.nanos != 0;
        self.inodes
            .insert(stat.id, CachedInode { stamp: stat.stamp, inode: inode.clone(), is_settled, walk: self.walk });
    }

    pub fn new_link_group(&mut self) -> u64 {
        self.last_link_group += 1;
        self.last_link_group
    }

    /// Forgets files that the latest walk did not meet.
    pub fn forget_deleted(&mut self) {
        self.inodes.retain(|_, known| known.walk == self.walk);
    }

    /// The store keeps nothing but the packs of its latest save.
    pub fn committed(&mut self, manifest: &Manifest) {
        (self.index, self.first_uncommitted_pack) = (manifest.index.clone(), self.next_pack);
        self.retain_packs(|number, _| manifest.packs.contains_key(&number));
    }

    pub fn forget_uncommitted(&mut self) {
        let first = self.first_uncommitted_pack;
        self.retain_packs(|number, _| number < first);
    }

    /// Files with content in any other pack, or in one that was never stored, are read again by the next walk.
    pub fn retain_packs(&mut self, mut is_kept: impl FnMut(u32, &Pack) -> bool) {
        self.packs.retain(|number, pack| is_kept(*number, pack));
        self.forget_content(|packs, number| !packs.contains_key(&number));
    }

    fn forget_content(&mut self, is_gone: impl Fn(&BTreeMap<u32, Pack>, u32) -> bool) {
        let is_there = |chunk: &Chunk| !is_gone(&self.packs, chunk.pack);
        self.chunks.retain(|_, chunk| is_there(chunk));
        self.inodes.retain(|_, known| known.inode.extents().iter().all(|extent| is_there(&extent.chunk)));
    }

    /// Gives up packs that are mostly unused, and small ones, once there are enough of them. Tells whether it did.
    pub fn compact(&mut self, entries: &[Entry]) -> bool {
        let mut used = BTreeMap::<u32, u64>::new();
        for chunk in chunks_of(entries, &self.index) {
            *used.entry(chunk.pack).or_default() += u64::from(chunk.length);
        }
        let (mut small, mut sparse, mut wasted, mut total) = (Vec::new(), Vec::new(), 0, 0);
        for (number, used) in used {
            let Some(pack) = self.packs.get(&number) else { continue };
            let length = u64::from(pack.length);
            total += length;
            small.extend((pack.length < SMALL_PACK_BYTES).then_some(number));
            if used < length / 2 {
                sparse.push(number);
                wasted += length - used;
            }
        }
        let mut unwanted = if small.len() > MAX_SMALL_PACKS { small } else { Vec::new() };
        if wasted > MIN_WASTED_BYTES.max(total / 4) {
            unwanted.extend(sparse);
        }
        unwanted.sort_unstable();
        if !unwanted.is_empty() {
            self.forget_content(|_, number| unwanted.binary_search(&number).is_ok());
        }
        !unwanted.is_empty()
    }
}

pub fn chunks_of<'a>(entries: &'a [Entry], index: &'a [Chunk]) -> impl Iterator<Item = &'a Chunk> {
    entries.iter().flat_map(Entry::extents).map(|extent| &extent.chunk).chain(index)
}
