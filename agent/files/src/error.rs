//! Why an operation on a file failed.

use std::io;
use std::path::PathBuf;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Io(#[from] io::Error),
    /// An argument other than the path is wrong.
    #[error("{0}")]
    BadRequest(String),
    #[error("{0}")]
    InvalidPath(&'static str),
    /// The path names the wrong kind of thing.
    #[error("{0}")]
    InvalidTarget(String),
    #[error("{0}")]
    Decode(String),
    #[error("file exceeds the {} MiB buffered text limit", .0 >> 20)]
    TextTooLarge(usize),
    #[error("{0}")]
    OverLimit(String),
    #[error("old_str not found in file")]
    NoMatch,
    /// Holds the lines on which the matches start.
    #[error("old_str has multiple occurrences; replace_mode is required")]
    Ambiguous(Vec<usize>),
    #[error("No edit history found for this file")]
    NoHistory,
    #[error("sudo failed: {0}")]
    Sudo(String),
    #[error(transparent)]
    User(#[from] sandyard_core::UserError),
}

impl Error {
    pub fn bad_request(message: impl ToString) -> Self {
        Self::BadRequest(message.to_string())
    }

    pub fn is(&self, kind: io::ErrorKind) -> bool {
        matches!(self, Self::Io(error) if error.kind() == kind)
    }
}

impl From<rustix::io::Errno> for Error {
    fn from(errno: rustix::io::Errno) -> Self {
        Self::Io(errno.into())
    }
}

/// What a caller asked for.
#[derive(Clone, Copy, Debug)]
pub struct Operation {
    pub name: &'static str,
    /// Completes "Failed to …".
    pub phrase: &'static str,
}

impl Operation {
    pub const READ: Self = Self::new("read", "read file");
    pub const WRITE: Self = Self::new("write", "write file");
    pub const REPLACE: Self = Self::new("replace", "replace in file");
    pub const SEARCH: Self = Self::new("search", "search file");
    pub const EDIT: Self = Self::new("str_replace_editor", "edit file");
    pub const FIND: Self = Self::new("find", "find files");
    pub const GLOB: Self = Self::new("glob", "glob files");
    pub const GREP: Self = Self::new("grep", "grep files");
    pub const LIST: Self = Self::new("list", "list directory");
    pub const STAT: Self = Self::new("stat", "stat path");
    pub const MKDIR: Self = Self::new("mkdir", "create directory");
    pub const COPY: Self = Self::new("copy", "copy");
    pub const MOVE: Self = Self::new("move", "move");
    pub const DELETE: Self = Self::new("delete", "delete");
    pub const UPLOAD: Self = Self::new("upload", "upload file");
    pub const DOWNLOAD: Self = Self::new("download", "download file");
    pub const EXPORT: Self = Self::new("export_tree", "export directory");
    pub const IMPORT: Self = Self::new("import_tree", "import archive");
    pub const WATCH: Self = Self::new("watch", "watch path");
    pub const CONVERT: Self = Self::new("convert", "read document");

    const fn new(name: &'static str, phrase: &'static str) -> Self {
        Self { name, phrase }
    }
}

/// An error, with the operation and the path that caused it.
#[derive(Debug, thiserror::Error)]
#[error("Failed to {}: {error}: '{}'", operation.phrase, path.display())]
pub struct Failure {
    pub operation: Operation,
    pub path: PathBuf,
    pub error: Error,
    /// How to get the permission that was denied.
    pub remedy: Option<&'static str>,
}
