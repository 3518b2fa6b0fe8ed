//! Why a save or a restore failed. Each message reaches the sandbox's user.

use std::io;
use std::path::PathBuf;

use rustix::io::Errno;
use sandyard_protocol::store::{Code, Refusal};
use sandyard_snapshot::index::{self, MAX_DEPTH, MAX_ENTRIES};
use sandyard_snapshot::{Entry, FormatError};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Store(#[from] Refusal),
    #[error(transparent)]
    Format(#[from] FormatError),
    #[error("{cause}, at {path:?}")]
    File { path: PathBuf, cause: Errno },
    /// The walk turns this into [`Self::File`].
    #[error(transparent)]
    Os(#[from] Errno),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("more than {MAX_ENTRIES} files and folders differ from the image; delete some")]
    TooManyEntries,
    #[error("folders are nested more than {MAX_DEPTH} deep below {0:?}; delete them")]
    TooDeep(PathBuf),
    #[error(
        "the saved files take {} MiB, and the disk limit is {} MiB: raise resources.limits.ephemeral-storage",
        .needed.div_ceil(1 << 20),
        .limit >> 20
    )]
    TooLarge { needed: u64, limit: u64 },
    #[error("files change faster than they can be read")]
    Unsettled,
    #[error("the store has saved files that this pod did not start from, and they are not overwritten")]
    NotRestored,
    #[error("this sandbox's files are not kept")]
    NotKept,
}

impl Error {
    /// Names the last of `entries` as the place of a system call's error.
    pub(crate) fn at(self, entries: &[Entry]) -> Self {
        match self {
            Self::Os(cause) => Self::File { path: index::path_of_last(entries), cause },
            other => other,
        }
    }

    pub(crate) fn code(&self) -> Option<Code> {
        if let Self::Store(refusal) = self { Some(refusal.code) } else { None }
    }

    pub(crate) fn is_over_limit(&self) -> bool {
        matches!(self.code(), Some(Code::SandboxLimit | Code::TeamLimit | Code::Full))
    }
}
