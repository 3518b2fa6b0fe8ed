//! A pack is one Zstandard frame, and nothing else. Small files compress well in it, and make few objects.

use std::io;

use zstd::bulk::{Compressor, Decompressor};

use crate::{FormatError, Pack, damaged, ensure};

/// The most that a reader takes, once it is decompressed.
pub const MAX_BYTES: usize = 16 << 20;
const LEVEL: i32 = 1;

/// Replaces the content of `stored`.
pub fn compress(content: &[u8], stored: &mut Vec<u8>) -> io::Result<()> {
    stored.clear();
    stored.reserve(zstd::compress_bound(content.len()));
    Compressor::new(LEVEL)?.compress_to_buffer(content, stored).map(drop)
}

/// Checks what the store gave, and replaces `content` with what it holds.
pub fn decompress(pack: &Pack, stored: &[u8], content: &mut Vec<u8>) -> Result<(), FormatError> {
    pack.hash.check(stored)?;
    content.clear();
    content.reserve(pack.length as usize);
    let length = Decompressor::new().and_then(|mut it| it.decompress_to_buffer(stored, content)).map_err(damaged)?;
    ensure(length == pack.length as usize, "a pack has the wrong length")
}
