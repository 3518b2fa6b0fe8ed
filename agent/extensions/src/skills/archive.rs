//! Skills that arrive as a zip archive.

use std::fs::{self, File, Permissions};
use std::io::{self, Read, Seek};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use sandyard_files::NewDirectories;
use zip::ZipArchive;

use super::{Skill, SkillError, manifest};

/// For the archive, and again for what it holds.
pub const MAX_BYTES: u64 = 1 << 30;
const MAX_ENTRIES: usize = 100_000;

pub struct Upload {
    pub file: File,
    pub file_name: String,
}

impl Upload {
    /// Gives each skill a directory of its name under `destination`. A bad archive changes nothing, nor does one that
    /// `admit` refuses, which it is asked when only the manifests have been read.
    pub fn unpack(
        self,
        destination: &Path,
        name: Option<&str>,
        admit: impl FnOnce(&[Skill]) -> Result<(), SkillError>,
    ) -> Result<Vec<Skill>, SkillError> {
        let damaged = |error: io::Error| SkillError::Invalid(format!("cannot unpack the zip: {error}"));
        let mut archive = ZipArchive::new(io::BufReader::new(self.file)).map_err(|error| damaged(error.into()))?;
        let parents = NewDirectories::create(destination).map_err(SkillError::at(destination))?;
        let staging = tempfile::tempdir_in(destination).map_err(SkillError::at(destination))?;
        // A skill at the top of the archive is named after it, if it does not name itself.
        let root = staging.path().join("zip").join(Path::new(&self.file_name).file_stem().unwrap_or("skill".as_ref()));
        extract(&mut archive, &root, |member| member.ends_with(manifest::FILE_NAME)).map_err(damaged)?;
        let mut skills = Skill::load_all(&root, name)?;
        admit(&skills)?;
        extract(&mut archive, &root, |_| true).map_err(damaged)?;

        let named = staging.path().join("named");
        fs::create_dir(&named).map_err(SkillError::at(destination))?;
        for skill in &mut skills {
            let home = destination.join(&skill.name);
            fs::rename(&skill.path, named.join(&skill.name)).map_err(SkillError::at(&home))?;
            skill.path = home.to_string_lossy().into();
        }
        sandyard_files::overlay(&named, destination)
            .map_err(|error| SkillError::Invalid(format!("cannot unpack into {}: {error}", destination.display())))?;
        parents.keep();
        Ok(skills)
    }
}

fn extract(archive: &mut ZipArchive<impl Read + Seek>, root: &Path, is_wanted: fn(&Path) -> bool) -> io::Result<()> {
    if archive.len() > MAX_ENTRIES {
        return Err(io::Error::other(format!("it is over the limit of {MAX_ENTRIES} entries")));
    }
    fs::create_dir_all(root)?;
    let mut bytes = 0;
    for index in 0..archive.len() {
        let mut member = archive.by_index(index)?;
        let name = member.enclosed_name().ok_or_else(|| io::Error::other("a member leads outside the archive"))?;
        let path = root.join(&name);
        if member.is_symlink() {
            return Err(io::Error::other(format!("{} is a link", name.display())));
        } else if name.starts_with("__MACOSX") || !is_wanted(&name) {
            continue;
        } else if member.is_dir() {
            fs::create_dir_all(path)?;
            continue;
        }
        fs::create_dir_all(path.parent().unwrap_or(root))?;
        let mut file = File::create(path)?;
        if member.unix_mode().is_some_and(|mode| mode & 0o100 != 0) {
            file.set_permissions(Permissions::from_mode(0o755))?;
        }
        bytes += io::copy(&mut member.by_ref().take(MAX_BYTES + 1 - bytes), &mut file)?;
        if bytes > MAX_BYTES {
            return Err(io::Error::other(format!("its content is over the limit of {MAX_BYTES} bytes")));
        }
    }
    Ok(())
}
