//! The stored format of saved files. What one release writes, every later release must read.
//!
//! A save is a [`Manifest`] and the packs that it lists. Each is one object in the store, named by its [`Hash`], so the
//! store can check and collect them without reading them. A [`pack`] is a run of [`Chunk`]s, compressed together. Chunks
//! hold the content of files, and the [`index`], which is the list of [`Entry`]s that differ from the image.
//!
//! A later save refers to the chunks of earlier ones wherever they lie, and so adds only what is new. Whoever wrote a
//! save is not trusted: decoding checks all that a restore relies on.

mod entry;
mod hash;
pub mod index;
mod manifest;
pub mod pack;

pub use entry::{Chunk, Content, Entry, Extent, Inode, Metadata, Time, Xattr};
pub use hash::Hash;
pub use manifest::{Manifest, Origin, Pack};

/// It changes whenever an older reader would misread a save.
pub const VERSION: u32 = 1;

#[derive(Debug, thiserror::Error)]
pub enum FormatError {
    #[error("the save has format version {0}, and this agent reads version {VERSION}: upgrade Sandyard")]
    Version(u32),
    #[error("the save is damaged: {0}")]
    Damaged(String),
}

fn damaged(cause: impl ToString) -> FormatError {
    FormatError::Damaged(cause.to_string())
}

fn ensure(is_true: bool, cause: &str) -> Result<(), FormatError> {
    if is_true { Ok(()) } else { Err(damaged(cause)) }
}
