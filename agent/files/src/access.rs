//! What every blocking operation is given.

use std::io;
use std::path::Path;
use std::sync::Arc;

use encoding_rs::Encoding;
use sandyard_core::{Context, User, privileges};
use tokio_util::sync::CancellationToken;

use crate::directories::NewDirectories;
use crate::error::Result;
use crate::history::History;
use crate::text::Text;

/// The rights and the lifetime of one operation.
#[derive(Clone)]
pub struct Access {
    pub(crate) context: Context,
    pub(crate) history: Arc<History>,
    /// All is done as root.
    pub(crate) is_root: bool,
    /// A read or write that is denied is tried again as root.
    pub(crate) sudo: bool,
    pub(crate) encoding: Option<&'static Encoding>,
    /// Who gets what is created, if that is not the account which creates it.
    pub(crate) owner: Option<User>,
    pub(crate) abandoned: CancellationToken,
}

impl Access {
    /// Gives this thread the rights of the operation while `work` runs. Threads that it starts keep them.
    pub(crate) fn enter<T>(&self, work: impl FnOnce() -> T) -> T {
        if self.is_root { privileges::with_root_if_any(work) } else { work() }
    }

    /// The rights for a second try under `sudo`. `None` if the agent cannot become root by itself.
    pub(crate) fn as_root(&self) -> Option<Self> {
        privileges::has_root().then(|| Self { is_root: true, sudo: false, owner: None, ..self.clone() })
    }

    /// Gives something new to the account that the caller named.
    pub(crate) fn chown(&self, path: &Path) -> io::Result<()> {
        self.owner.as_ref().map_or(Ok(()), |owner| std::os::unix::fs::lchown(path, Some(owner.uid), Some(owner.gid)))
    }

    pub(crate) fn create_dir(&self, path: &Path) -> io::Result<()> {
        std::fs::create_dir(path)?;
        self.chown(path)
    }

    /// Creates the missing directories above `path`.
    pub(crate) fn create_parents(&self, path: &Path) -> io::Result<NewDirectories> {
        let created = NewDirectories::create(path.parent().unwrap_or(path))?;
        created.paths().try_for_each(|directory| self.chown(directory))?;
        Ok(created)
    }

    pub(crate) fn decode(&self, bytes: Vec<u8>) -> Result<Text> {
        match self.encoding {
            Some(encoding) => Text::decode_as(&bytes, encoding),
            None => Text::decode(bytes),
        }
    }

    /// Fails once the caller has disconnected.
    pub(crate) fn check_cancelled(&self) -> io::Result<()> {
        if self.abandoned.is_cancelled() { Err(io::Error::other("the caller has left")) } else { Ok(()) }
    }
}
