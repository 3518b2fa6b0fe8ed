//! Files and trees that are built under a temporary name and put in place whole. Dropped, they leave nothing.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Seek};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::io::Errno;
use tempfile::{NamedTempFile, TempDir};

use crate::access::Access;
use crate::content;
use crate::directories::NewDirectories;
use crate::error::{Error, Result};

const MAX_LINKS: usize = 40;

fn builder() -> tempfile::Builder<'static, 'static> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(".sandyard-").suffix(".part").rand_bytes(12);
    builder
}

/// `tempfile` puts its own name in place of the error's number, which callers are promised.
fn plain(error: io::Error) -> Error {
    let errnos = [Errno::NOENT, Errno::ACCESS, Errno::NOTDIR, Errno::ROFS, Errno::NOSPC, Errno::DQUOT];
    errnos.into_iter().find(|errno| errno.kind() == error.kind()).map_or(error.into(), Error::from)
}

/// Fields are dropped in order, so the file goes before the directories that hold it.
pub struct StagedFile {
    file: NamedTempFile,
    parents: NewDirectories,
}

impl StagedFile {
    /// For content whose destination is not known yet.
    pub fn anywhere() -> Result<Self> {
        Self::in_directory(&std::env::temp_dir())
    }

    /// Fails now if `destination` could not be written later.
    pub fn beside(destination: &Path) -> Result<Self> {
        let destination = link_target(destination)?;
        let exists = existing_file(&destination)?.is_some();
        let staged = Self::in_directory(destination.parent().unwrap_or(&destination));
        if exists { staged.or_else(|_| Self::anywhere()) } else { staged }
    }

    /// Like `beside`, and creates the directories above `destination`.
    pub fn with_parents(access: &Access, destination: &Path) -> Result<Self> {
        let parents = access.create_parents(destination)?;
        Ok(Self { parents, ..Self::beside(destination)? })
    }

    fn in_directory(directory: &Path) -> Result<Self> {
        let file = builder().permissions(Permissions::from_mode(0o666)).tempfile_in(directory).map_err(plain)?;
        Ok(Self { file, parents: NewDirectories::default() })
    }

    pub fn writer(&self) -> io::Result<File> {
        self.file.as_file().try_clone()
    }

    /// A file that is there keeps its mode, its owner and the links to it.
    pub fn commit(self, access: &Access, destination: &Path) -> Result<()> {
        put_in_place(self.file, access, destination)?;
        self.parents.keep();
        Ok(())
    }
}

fn put_in_place(file: NamedTempFile, access: &Access, destination: &Path) -> Result<()> {
    let _turn = content::lock(destination);
    let destination = link_target(destination)?;
    let staged = file.as_file().metadata()?;
    let existing = existing_file(&destination)?;
    match &existing {
        Some(old) if old.nlink() > 1 || (old.uid(), old.gid()) != (staged.uid(), staged.gid()) => {
            return copy_into(file.as_file(), &destination);
        }
        Some(old) => file.as_file().set_permissions(old.permissions())?,
        None => access.chown(file.path())?,
    }
    let Err(mut refused) = file.persist(&destination) else { return Ok(()) };
    if existing.is_some() {
        return copy_into(refused.file.as_file(), &destination);
    }
    if refused.error.kind() != ErrorKind::CrossesDevices {
        return Err(refused.error.into());
    }
    let near = StagedFile::beside(&destination)?;
    refused.file.rewind()?;
    io::copy(refused.file.as_file_mut(), &mut near.writer()?)?;
    access.chown(near.file.path())?;
    near.file.persist(&destination).map(drop).map_err(|refused| refused.error.into())
}

fn copy_into(source: &File, destination: &Path) -> Result<()> {
    let mut file = content::open(destination, File::options().write(true))?;
    Ok(content::overwrite(&mut file, source, source.metadata()?.len())?)
}

/// Where a write to `path` lands, even through a link to nothing.
pub fn link_target(path: &Path) -> Result<PathBuf> {
    let mut path = path.to_owned();
    for _ in 0..MAX_LINKS {
        let Ok(target) = path.read_link() else { return Ok(path) };
        path.pop();
        path.push(target);
    }
    Err(Errno::LOOP.into())
}

/// What is known of the regular, writable file at `path`, if there is one.
fn existing_file(path: &Path) -> Result<Option<fs::Metadata>> {
    match path.metadata() {
        Ok(found) if found.is_file() => {
            Ok(rustix::fs::access(path, rustix::fs::Access::WRITE_OK).map(|()| Some(found))?)
        }
        Ok(found) if !found.is_dir() => Err(Error::InvalidTarget("it is not a regular file".into())),
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error.into()),
        Err(_) if !path.as_os_str().as_encoded_bytes().ends_with(b"/") => Ok(None),
        _ => Err(Errno::ISDIR.into()),
    }
}

/// A place for a file or a tree, on the file system of its destination.
pub struct StagedTree {
    holder: TempDir,
    /// After `holder`, so that they are empty when they are dropped.
    parents: NewDirectories,
    destination: PathBuf,
}

impl StagedTree {
    pub fn new(access: &Access, destination: &Path) -> Result<Self> {
        let parents = access.create_parents(destination)?;
        let near = destination.parent().filter(|_| !destination.is_dir()).unwrap_or(destination);
        Ok(Self { holder: builder().tempdir_in(near).map_err(plain)?, parents, destination: destination.to_owned() })
    }

    /// Where to build it. Nothing is there at first.
    pub fn path(&self) -> PathBuf {
        self.holder.path().join("new")
    }

    pub fn commit(self) -> Result<()> {
        overlay(&self.path(), &self.destination)?;
        self.parents.keep();
        Ok(())
    }
}

/// Moves `source` to `destination`, merging directories and replacing files. If a file and a directory would meet
/// anywhere, nothing is moved.
pub fn overlay(source: &Path, destination: &Path) -> Result<()> {
    check_overlay(source, destination)?;
    Ok(merge(source, destination)?)
}

fn is_real_directory(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|found| found.is_dir())
}

fn check_overlay(source: &Path, destination: &Path) -> Result<()> {
    let clash = |what| Err(Error::InvalidTarget(format!("{} {what}", destination.display())));
    if destination.symlink_metadata().is_err() {
        Ok(())
    } else if !is_real_directory(source) {
        if is_real_directory(destination) { clash("is a directory, which a file cannot replace") } else { Ok(()) }
    } else if destination.is_dir() {
        rustix::fs::access(destination, rustix::fs::Access::WRITE_OK)?;
        let mut children = source.read_dir()?;
        children.try_for_each(|child| {
            let child = child?;
            check_overlay(&child.path(), &destination.join(child.file_name()))
        })
    } else {
        clash("is a file, which a directory cannot replace")
    }
}

fn merge(source: &Path, destination: &Path) -> io::Result<()> {
    if !(is_real_directory(source) && destination.is_dir()) {
        return fs::rename(source, destination);
    }
    let names: Vec<_> = source.read_dir()?.map(|child| Ok(child?.file_name())).collect::<io::Result<_>>()?;
    for name in names {
        merge(&source.join(&name), &destination.join(&name))?;
    }
    fs::remove_dir(source)
}
