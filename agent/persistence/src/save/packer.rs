//! Gathers new chunks in packs. Each full pack is compressed and uploaded on a thread of its own.

use std::collections::VecDeque;
use std::sync::Arc;
use std::thread::JoinHandle;

use bytes::Bytes;
use sandyard_protocol::store::ObjectId;
use sandyard_snapshot::{Chunk, Hash, Pack, pack};

use crate::cache::Cache;
use crate::{Result, Store};

const PACK_BYTES: usize = 4 << 20;
/// With the size of a pack, this bounds the memory of a save's content.
const MAX_UPLOADS: usize = 4;

pub struct Packer<'a> {
    pub cache: &'a mut Cache,
    store: Arc<dyn Store>,
    /// The open pack, whose number is the cache's next.
    buffers: Buffers,
    used: usize,
    uploads: VecDeque<(u32, JoinHandle<Result<Upload>>)>,
    pub sent_bytes: u64,
}

/// They are used again, since fresh pages cost more than compressing does.
#[derive(Default)]
struct Buffers {
    content: Vec<u8>,
    stored: Vec<u8>,
}

struct Upload {
    pack: Pack,
    buffers: Buffers,
}

impl<'a> Packer<'a> {
    pub fn new(cache: &'a mut Cache, store: Arc<dyn Store>) -> Self {
        Self { cache, store, buffers: Buffers::default(), used: 0, uploads: VecDeque::new(), sent_bytes: 0 }
    }

    pub fn open_bytes(&self) -> usize {
        self.used
    }

    /// Where to put the next chunk, before [`Self::keep`].
    pub fn room(&mut self, length: usize) -> Result<&mut [u8]> {
        if self.used + length > PACK_BYTES {
            self.seal()?;
        }
        if self.buffers.content.is_empty() {
            self.buffers.content = vec![0; PACK_BYTES];
        }
        Ok(&mut self.buffers.content[self.used..][..length])
    }

    /// Takes the first `length` bytes of the room, unless the store has them: as `earlier`, or in any other file.
    pub fn keep(&mut self, length: usize, earlier: Option<&Chunk>) -> Chunk {
        let hash = Hash::of(&self.buffers.content[self.used..][..length]);
        let known = earlier.copied().filter(|it| it.hash == hash).or_else(|| self.cache.chunk(&hash, length as u32));
        known.unwrap_or_else(|| {
            let chunk = Chunk { pack: self.cache.next_pack, start: self.used as u32, length: length as u32, hash };
            self.used += length;
            self.cache.add_chunk(chunk);
            chunk
        })
    }

    /// Starts the upload of the open pack.
    pub fn seal(&mut self) -> Result<()> {
        if self.used == 0 {
            return Ok(());
        }
        let is_one_done = self.uploads.front().is_some_and(|(_, upload)| upload.is_finished());
        let spare = if is_one_done || self.uploads.len() == MAX_UPLOADS { self.join()? } else { Buffers::default() };
        let (number, length) = (self.cache.next_pack, std::mem::take(&mut self.used));
        self.cache.next_pack += 1;
        let (buffers, store) = (std::mem::replace(&mut self.buffers, spare), self.store.clone());
        let thread = std::thread::Builder::new().name("upload".into());
        self.uploads.push_back((number, thread.spawn(move || upload(&*store, buffers, length))?));
        Ok(())
    }

    /// Returns when the store has every chunk that was kept.
    pub fn flush(&mut self) -> Result<()> {
        self.seal()?;
        while !self.uploads.is_empty() {
            self.join()?;
        }
        Ok(())
    }

    fn join(&mut self) -> Result<Buffers> {
        let Some((number, upload)) = self.uploads.pop_front() else { return Ok(Buffers::default()) };
        let Upload { pack, buffers } = upload.join().expect("an upload does not panic")?;
        self.cache.packs.insert(number, pack);
        self.sent_bytes += buffers.stored.len() as u64;
        Ok(buffers)
    }

    /// Drops the open pack. What has arrived in the store need not be sent again.
    pub fn abandon(mut self) {
        while !self.uploads.is_empty() {
            let _ = self.join();
        }
        self.cache.retain_packs(|_, _| true);
    }
}

fn upload(store: &dyn Store, mut buffers: Buffers, length: usize) -> Result<Upload> {
    pack::compress(&buffers.content[..length], &mut buffers.stored)?;
    let hash = Hash::of(&buffers.stored);
    let stored = Bytes::from(buffers.stored);
    store.put(ObjectId(hash.0), stored.clone())?;
    let buffers = Buffers { content: buffers.content, stored: stored.into() };
    Ok(Upload { pack: Pack { hash, length: length as u32 }, buffers })
}
