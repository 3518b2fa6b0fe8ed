//! Gives a home that is a volume the files that the image means it to have.
//!
//! Where the image runs as its own user, the controller cannot know the home, and a pod cannot mount anything. So the
//! workspace is mounted elsewhere, the image's home is copied into it, and a link takes that home's place.

use std::collections::HashMap;
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::{MetadataExt, lchown, symlink};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Timespec, Timestamps};
use sandyard_core::{Layout, User, privileges};
use sandyard_protocol::pod;

use super::accounts::read_user;
use super::layout::mount_points;

const SKELETON: &str = "/etc/skel";
const STATE: &str = ".local/state/sandyard";
/// Its presence in [`STATE`] keeps a file that the user deleted from coming back.
const MARK: &str = "seeded";
/// A file is copied under this name, so that a crash leaves no half of it that passes for the user's own.
const PARTIAL: &str = ".sandyard-partial";

/// Copies the skeleton once, and overwrites nothing. A home that cannot be seeded is still usable.
pub fn seed_home(home: &Path) {
    let (skeleton, mark) = (Path::new(SKELETON), home.join(STATE).join(MARK));
    if mark.exists() || !skeleton.is_dir() {
        return;
    }
    if let Err(error) = Copier::default().copy_missing(skeleton, home).and_then(|()| fs::create_dir_all(mark)) {
        tracing::warn!(%error, "cannot copy {SKELETON} to the home");
    }
}

/// Makes the workspace the home, with the files that the image has there. Blocks.
pub fn link_home(layout: &Layout) -> io::Result<()> {
    let Some(volume) = &layout.workspace_volume else { return Ok(()) };
    let is_linked = layout.links_home;
    let image_home = match std::env::var_os(pod::IMAGE_USER_FILE_VARIABLE) {
        _ if is_linked => layout.user.home.clone(),
        // That home cannot be replaced, so the volume serves under its own path.
        Some(file) => read_user(file.as_ref()).map_err(io::Error::other)?.home,
        None => return Ok(()),
    };
    privileges::as_root(|| {
        let real = image_home.canonicalize().unwrap_or(image_home);
        if real == *volume {
            return Ok(());
        }
        fill_volume(Some(&*real).filter(|home| home.parent().is_some() && home.is_dir()), volume, &layout.user)?;
        if is_linked {
            match real.symlink_metadata() {
                Ok(present) if present.is_dir() => fs::remove_dir_all(&real)?,
                Ok(_) => fs::remove_file(&real)?,
                Err(_) => fs::create_dir_all(real.parent().unwrap_or(&real))?,
            }
            symlink(volume, &real)?;
        }
        Ok(())
    })?
}

/// Does so once for each image whose home differs.
fn fill_volume(image_home: Option<&Path>, volume: &Path, user: &User) -> io::Result<()> {
    let mut copier = Copier { keeps_attributes: true, mount_points: mount_points(), links: HashMap::new() };
    let (files, bytes) = image_home.map_or(Ok((0, 0)), |home| copier.measure(home))?;
    let mark = volume.join(STATE).join(format!("{MARK}-{}-{files}-{bytes}", user.uid));
    if mark.exists() {
        return Ok(());
    }
    let mut mode = 0o755;
    if let Some(home) = image_home {
        copier.copy_missing(home, volume)?;
        mode = home.metadata()?.mode();
    }
    if std::env::var_os(pod::KEEP_OWNERS_VARIABLE).is_none() {
        lchown(volume, Some(user.uid), Some(user.gid))?;
        rustix::fs::chmod(volume, rustix::fs::Mode::from_raw_mode(mode | 0o700))?;
    }
    // The user needs to write in the folders above it, unless they came from the image as another's.
    privileges::as_user(user, || fs::create_dir_all(&mark))?.or_else(|_| fs::create_dir_all(&mark))
}

#[derive(Default)]
struct Copier {
    /// Owners, modes and times. Without them a copy is this thread's own, and new.
    keeps_attributes: bool,
    /// These stay where they are, and the copy gets a link to each.
    mount_points: Vec<PathBuf>,
    /// The first copy of each file that has several names.
    links: HashMap<(u64, u64), PathBuf>,
}

impl Copier {
    /// The number and the size of the files below `folder`.
    fn measure(&self, folder: &Path) -> io::Result<(u64, u64)> {
        fs::read_dir(folder)?.try_fold((0, 0), |(files, bytes), entry| {
            let entry = entry?;
            let (more_files, more_bytes) = match entry.metadata()? {
                _ if self.mount_points.contains(&entry.path()) => (1, 0),
                file if file.is_dir() => self.measure(&entry.path())?,
                file => (1, file.len()),
            };
            Ok((files + more_files, bytes + more_bytes))
        })
    }

    fn copy_missing(&mut self, from: &Path, to: &Path) -> io::Result<()> {
        for entry in fs::read_dir(from)? {
            let entry = entry?;
            let (source, target, file) = (entry.path(), to.join(entry.file_name()), entry.metadata()?);
            let is_mounted = self.mount_points.contains(&source);
            match target.symlink_metadata() {
                Ok(present) if present.is_dir() && file.is_dir() && !is_mounted => {
                    self.copy_missing(&source, &target)?
                }
                Ok(_) => {}
                Err(_) if is_mounted => symlink(source, target)?,
                Err(_) if file.is_dir() => {
                    fs::create_dir(&target)?;
                    self.set_attributes(&target, &file)?;
                    self.copy_missing(&source, &target)?;
                }
                Err(_) if file.is_symlink() => {
                    symlink(fs::read_link(source)?, &target)?;
                    self.set_attributes(&target, &file)?;
                }
                Err(_) if file.is_file() => self.copy_file(&source, target, &file)?,
                Err(_) => {}
            }
        }
        Ok(())
    }

    fn copy_file(&mut self, source: &Path, target: PathBuf, file: &Metadata) -> io::Result<()> {
        if let Some(first) = self.links.get(&(file.dev(), file.ino())) {
            return fs::hard_link(first, target);
        }
        let partial = target.with_file_name(PARTIAL);
        let _ = fs::remove_file(&partial);
        fs::copy(source, &partial)?;
        self.set_attributes(&partial, file)?;
        fs::rename(partial, &target)?;
        self.links.extend((file.nlink() > 1).then_some(((file.dev(), file.ino()), target)));
        Ok(())
    }

    fn set_attributes(&self, target: &Path, file: &Metadata) -> io::Result<()> {
        if !self.keeps_attributes {
            return Ok(());
        }
        lchown(target, Some(file.uid()), Some(file.gid()))?;
        if !file.is_symlink() {
            fs::set_permissions(target, file.permissions())?;
        }
        // Python's bytecode and make's targets go by them.
        let modified = Timespec { tv_sec: file.mtime(), tv_nsec: file.mtime_nsec() };
        let times = Timestamps { last_access: modified, last_modification: modified };
        Ok(rustix::fs::utimensat(CWD, target, &times, AtFlags::SYMLINK_NOFOLLOW)?)
    }
}
