//! Making, copying, moving and deleting files and whole directories. None of it follows a link inside a tree.

use std::fs::{self, Permissions};
use std::io::ErrorKind;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rustix::io::Errno;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::access::Access;
use crate::directories::NewDirectories;
use crate::error::{Error, Result};
use crate::paths::{real_path, resolve, shown};
use crate::staging::{self, StagedTree};

#[derive(Deserialize, JsonSchema)]
pub struct MkdirRequest {
    pub path: String,
    /// Creates missing parents, and accepts a directory that exists.
    #[serde(default)]
    pub parents: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct DirectoryMade {
    pub path: String,
    pub created: bool,
}

pub fn mkdir(access: &Access, path: &Path, request: MkdirRequest) -> Result<DirectoryMade> {
    let parents = if request.parents { access.create_parents(path)? } else { NewDirectories::default() };
    let created = match access.create_dir(path) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists && request.parents && path.is_dir() => false,
        made => made.map(|()| true)?,
    };
    parents.keep();
    Ok(DirectoryMade { path: shown(path), created })
}

#[derive(Deserialize, JsonSchema)]
pub struct TransferRequest {
    pub source: String,
    /// The new path itself, not the directory to put it in. Its parents are created.
    pub destination: String,
    /// Replaces a file that is there, or merges into a directory that is.
    #[serde(default)]
    pub overwrite: bool,
}

#[derive(Default, Serialize, JsonSchema)]
pub struct Copied {
    pub source: String,
    pub destination: String,
    pub files_copied: u64,
    pub bytes_copied: u64,
}

/// Copies what `source` names or links to, with its modes. The copy appears whole or not at all.
pub fn copy(access: &Access, source: &Path, request: TransferRequest) -> Result<Copied> {
    let real_source = source.canonicalize()?;
    if !real_source.is_dir() && !real_source.is_file() {
        return Err(Error::InvalidTarget("it is not a regular file or a directory".into()));
    }
    let destination = destination_for(access, &real_source, &request)?;
    let mut copied = Copied { source: shown(source), destination: shown(&destination), ..Copied::default() };
    copy_staged(access, &real_source, &real_path(&destination), &mut copied)?;
    Ok(copied)
}

fn copy_staged(access: &Access, source: &Path, destination: &Path, copied: &mut Copied) -> Result<()> {
    let staged = StagedTree::new(access, destination)?;
    copy_entry(access, source, &staged.path(), copied)?;
    staged.commit()
}

fn copy_entry(access: &Access, source: &Path, destination: &Path, copied: &mut Copied) -> Result<()> {
    access.check_cancelled()?;
    let found = source.symlink_metadata()?;
    if found.is_dir() {
        fs::create_dir(destination)?;
        // Its owner must be able to fill it, move it into place, and remove it after a failure.
        fs::set_permissions(destination, Permissions::from_mode(found.permissions().mode() | 0o700))?;
        let names: Vec<_> = source.read_dir()?.map(|child| Ok(child?.file_name())).collect::<Result<_>>()?;
        for name in names {
            copy_entry(access, &source.join(&name), &destination.join(&name), copied)?;
        }
    } else if found.is_symlink() {
        std::os::unix::fs::symlink(source.read_link()?, destination)?;
        copied.files_copied += 1;
    } else if found.is_file() {
        copied.bytes_copied += fs::copy(source, destination)?;
        copied.files_copied += 1;
    } else {
        // Sockets, pipes and devices have no content.
        return Ok(());
    }
    Ok(access.chown(destination)?)
}

#[derive(Serialize, JsonSchema)]
pub struct Moved {
    pub source: String,
    pub destination: String,
}

/// A link is moved itself. Across file systems the source goes only once the copy is complete.
pub fn rename(access: &Access, source: &Path, request: TransferRequest) -> Result<Moved> {
    let entry = entry_path(source)?;
    let found = entry.symlink_metadata()?;
    let destination = destination_for(access, &entry, &request)?;
    if found.is_symlink() && real_path(&entry) == real_path(&destination) {
        return Err(Error::InvalidTarget("the source is a link to the destination".into()));
    }
    if entry.starts_with(real_path(&destination)) {
        return Err(Error::InvalidTarget("the source is inside the destination".into()));
    }
    let parents = access.create_parents(&destination)?;
    match staging::overlay(&entry, &destination) {
        Err(error) if error.is(ErrorKind::CrossesDevices) => {
            rustix::fs::access(entry.parent().unwrap_or(&entry), rustix::fs::Access::WRITE_OK)?;
            copy_staged(access, &entry, &destination, &mut Copied::default())?;
            if found.is_dir() { fs::remove_dir_all(&entry) } else { fs::remove_file(&entry) }?;
        }
        moved => moved?,
    }
    parents.keep();
    Ok(Moved { source: shown(source), destination: shown(destination) })
}

fn destination_for(access: &Access, source: &Path, request: &TransferRequest) -> Result<PathBuf> {
    let destination: PathBuf = resolve(&access.context, &request.destination)?.components().collect();
    if !request.overwrite && destination.symlink_metadata().is_ok() {
        return Err(Errno::EXIST.into());
    }
    let names_a_directory = request.destination.ends_with('/') || request.destination.ends_with("/.");
    if names_a_directory && !source.symlink_metadata()?.is_dir() {
        return Err(Error::InvalidTarget("the destination names a directory; add the file's new name to it".into()));
    }
    if real_path(&destination).starts_with(source) {
        return Err(Error::InvalidTarget("the destination is the source itself, or inside it".into()));
    }
    Ok(destination)
}

/// The directory entry that `path` names, even if it is a link written with a slash at its end.
fn entry_path(path: &Path) -> Result<PathBuf> {
    match (path.parent(), path.file_name()) {
        (Some(parent), Some(name)) => Ok(parent.canonicalize()?.join(name)),
        _ => Err(Error::InvalidPath("the path must end in a name, not be / or end in ..")),
    }
}

#[derive(Deserialize, JsonSchema)]
pub struct DeleteRequest {
    pub path: String,
    /// Needed for a directory that is not empty.
    #[serde(default)]
    pub recursive: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct Deleted {
    pub path: String,
    pub is_directory: bool,
}

pub fn delete(path: &Path, recursive: bool) -> Result<Deleted> {
    let entry = entry_path(path)?;
    let is_directory = entry.symlink_metadata()?.is_dir();
    match (is_directory, recursive) {
        (true, true) => fs::remove_dir_all(entry),
        (true, false) => fs::remove_dir(entry),
        (false, _) => fs::remove_file(entry),
    }?;
    Ok(Deleted { path: shown(path), is_directory })
}
