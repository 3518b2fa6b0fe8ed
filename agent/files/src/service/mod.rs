//! The service that every adapter calls. It runs blocking operations on a caller's behalf.

mod operations;
mod transfers;
mod watching;

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use sandyard_core::{Context, User, privileges};
use tokio_util::sync::CancellationToken;
pub use transfers::Received;
pub use watching::Changes;

use crate::access::Access;
use crate::encoding;
use crate::error::{Error, Failure, Operation, Result};
use crate::history::History;
use crate::paths::resolve;
use crate::watch::Watches;

/// Whom calls are made for.
#[derive(Clone)]
enum Owner {
    /// The `user` of a request. Root's rights are used only if that is not the default account.
    Named(Option<String>),
    /// Root's rights are used wherever there are any.
    WithRoot(User),
}

/// Cheap to clone.
#[derive(Clone)]
pub struct Files {
    pub(crate) context: Context,
    pub(crate) watches: Watches,
    history: Arc<History>,
    owner: Owner,
    sudo: bool,
    encoding: Option<String>,
}

impl Files {
    pub fn new(context: Context) -> Self {
        let watches = Watches::new(context.clone());
        Self { context, watches, history: Arc::default(), owner: Owner::Named(None), sudo: false, encoding: None }
    }

    /// Names the owner of what is created.
    pub(crate) fn for_user(self, user: Option<String>) -> Self {
        Self { owner: Owner::Named(user), ..self }
    }

    /// Acts as root if the sandbox has root, and gives what it creates to `owner`.
    pub fn with_root_for(self, owner: User) -> Self {
        Self { owner: Owner::WithRoot(owner), ..self }
    }

    /// Lets a read or write that is denied try again as root.
    pub(crate) fn with_sudo(self, sudo: bool) -> Self {
        Self { sudo, ..self }
    }

    /// Names the encoding of the text to edit, which is otherwise guessed.
    pub(crate) fn with_encoding(self, encoding: Option<String>) -> Self {
        Self { encoding, ..self }
    }

    pub fn access(&self) -> Result<Access> {
        let default_uid = self.context.user().uid;
        let (owner, wants_root) = match &self.owner {
            Owner::Named(name) => (self.context.resolve_user(name.as_deref())?, false),
            Owner::WithRoot(owner) => (owner.clone(), true),
        };
        let is_root = (wants_root || owner.uid != default_uid) && privileges::has_root();
        let acting_uid = if is_root { 0 } else { default_uid };
        let stays_root = self.sudo && acting_uid == 0;
        Ok(Access {
            context: self.context.clone(),
            history: self.history.clone(),
            is_root,
            sudo: self.sudo,
            encoding: encoding::named(self.encoding.as_deref())?,
            owner: Some(owner).filter(|owner| owner.uid != acting_uid && !stays_root),
            abandoned: CancellationToken::new(),
        })
    }

    /// If the caller leaves, a search or a copy stops, and a write runs to its end.
    pub(crate) async fn run<T: Send + 'static>(
        &self,
        operation: Operation,
        path: &str,
        work: impl FnOnce(&Access, &Path) -> Result<T> + Send + 'static,
    ) -> Result<T, Failure> {
        self.spawn(operation, path, |access, path| access.enter(|| work(access, path))).await
    }

    /// Like [`Self::run`], for work that must choose when it takes the operation's rights.
    async fn spawn<T: Send + 'static>(
        &self,
        operation: Operation,
        path: &str,
        work: impl FnOnce(&Access, &Path) -> Result<T> + Send + 'static,
    ) -> Result<T, Failure> {
        let path = resolve(&self.context, path).map_err(|error| self.failure(operation, path.into(), error))?;
        let failed = |error| self.failure(operation, path.clone(), error);
        let access = self.access().map_err(failed)?;
        let _abandons = access.abandoned.clone().drop_guard();
        let target = path.clone();
        let done = tokio::task::spawn_blocking(move || work(&access, &target)).await;
        done.unwrap_or_else(|panic| Err(io::Error::other(panic).into())).map_err(failed)
    }

    pub(crate) fn failure(&self, operation: Operation, path: PathBuf, error: Error) -> Failure {
        let remedy = match error {
            Error::Sudo(_) => Some("sudo works in a sandbox that has allowRoot."),
            _ => self.context.permission_hint().filter(|_| error.is(ErrorKind::PermissionDenied)),
        };
        Failure { operation, path, error, remedy }
    }
}
