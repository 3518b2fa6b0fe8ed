//! Paths as callers write them, as the kernel knows them, and as answers show them.

use std::path::{Path, PathBuf};

use sandyard_core::Context;

use crate::error::{Error, Result};

/// Makes a caller's path absolute, without resolving links, so that results start with the path that was sent.
pub fn resolve(context: &Context, path: &str) -> Result<PathBuf> {
    if path.is_empty() {
        return Err(Error::InvalidPath("the path is empty"));
    }
    if path.contains('\0') {
        return Err(Error::InvalidPath("the path holds a NUL character"));
    }
    let mut absolute: PathBuf = context.absolute(path).components().collect();
    if path.ends_with('/') {
        absolute.push("");
    }
    Ok(absolute)
}

/// A path as JSON can carry it.
pub fn shown(path: impl AsRef<std::ffi::OsStr>) -> String {
    path.as_ref().to_string_lossy().into_owned()
}

/// The path with its links resolved, as far as it exists.
pub fn real_path(path: &Path) -> PathBuf {
    let resolved = |known: &Path| Some(known.canonicalize().ok()?.join(path.strip_prefix(known).ok()?));
    path.ancestors().find_map(resolved).map_or_else(|| path.to_owned(), |real| real.components().collect())
}
