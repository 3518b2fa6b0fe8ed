//! What the index says of one name. The encoding is positional, so any change to these types needs a new version.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::Hash;

/// Entries are listed depth first, each folder before its children and those in the order of their names. A folder
/// lists all its children, so a name that it lacks was deleted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    /// Zero for the root, whose name is empty.
    pub depth: u16,
    #[serde(with = "serde_bytes")]
    pub name: Box<[u8]>,
    /// `None` for what a restore leaves alone: something that is as in the image, or a mount that is not saved.
    pub inode: Option<Arc<Inode>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Inode {
    pub metadata: Metadata,
    /// Entries with the same number, unless it is zero, are hard links to one another. Each is complete by itself.
    pub link_group: u64,
    pub content: Content,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Metadata {
    /// The permissions, with the setuid, setgid and sticky bits.
    pub mode: u16,
    pub uid: u32,
    pub gid: u32,
    pub modified: Time,
    pub accessed: Time,
    pub xattrs: Box<[Xattr]>,
}

/// Since the Unix epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Time {
    pub seconds: i64,
    pub nanos: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Xattr {
    #[serde(with = "serde_bytes")]
    pub name: Box<[u8]>,
    #[serde(with = "serde_bytes")]
    pub value: Box<[u8]>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Content {
    Folder,
    /// The extents are in rising order, and what they leave out is a hole.
    File {
        size: u64,
        extents: Box<[Extent]>,
    },
    Symlink(#[serde(with = "serde_bytes")] Box<[u8]>),
    Fifo,
    CharacterDevice {
        major: u32,
        minor: u32,
    },
    BlockDevice {
        major: u32,
        minor: u32,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Extent {
    /// In the file.
    pub offset: u64,
    pub chunk: Chunk,
}

/// A run of bytes in a pack. The writer chooses where chunks begin and end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Chunk {
    /// A key of [`crate::Manifest::packs`].
    pub pack: u32,
    /// In the pack, once it is decompressed.
    pub start: u32,
    pub length: u32,
    /// Lets a later save see that it has these bytes already.
    pub hash: Hash,
}

impl Chunk {
    /// `pack` must be the content of the pack that a checked manifest or index names.
    pub fn bytes<'a>(&self, pack: &'a [u8]) -> &'a [u8] {
        &pack[self.start as usize..][..self.length as usize]
    }
}

impl Entry {
    pub fn is_folder(&self) -> bool {
        self.inode.as_ref().is_some_and(|inode| matches!(inode.content, Content::Folder))
    }

    pub fn extents(&self) -> &[Extent] {
        self.inode.as_ref().map_or(&[], |inode| inode.extents())
    }
}

impl Inode {
    pub fn extents(&self) -> &[Extent] {
        match &self.content {
            Content::File { extents, .. } => extents,
            _ => &[],
        }
    }
}
