//! A directory for sockets and scripts that only one account can enter.

use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use sandyard_core::{Context, User, privileges};
use tempfile::TempDir;

/// Dropping it removes it, whoever owns it.
pub struct PrivateDirectory(TempDir);

impl PrivateDirectory {
    pub fn new(context: &Context, user: &User) -> io::Result<Self> {
        if user.uid == context.user().uid {
            return tempfile::Builder::new().prefix("").tempdir_in(context.runtime_dir("code")?).map(Self);
        }
        let mut builder = tempfile::Builder::new();
        builder.prefix("sandyard-code-").permissions(PermissionsExt::from_mode(0o700));
        privileges::as_user(user, || builder.tempdir())?.map(Self)
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }
}

impl Drop for PrivateDirectory {
    fn drop(&mut self) {
        let _ = privileges::with_root_if_any(|| std::fs::remove_dir_all(self.path()));
    }
}
