//! The places that are not plain parts of the root file system.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Component, Path, PathBuf};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// A mount that is never read or written, such as a Secret.
    Foreign,
    /// The agent's own folder, of which a save does not even hold the name.
    Scratch,
    /// A volume that holds nothing from the image, so all of it is saved.
    Volume,
    /// A volume that is newer than the save, so a restore leaves it alone.
    NewerVolume,
}

/// A tree of the names that lead to those places.
#[derive(Clone, Debug, Default)]
pub struct Mounts {
    role: Option<Role>,
    children: BTreeMap<Box<[u8]>, Mounts>,
}

impl Mounts {
    pub fn set(&mut self, path: &Path, role: Role) {
        names(path).fold(self, |mounts, name| mounts.children.entry(name.into()).or_default()).role = Some(role);
    }

    pub(crate) fn child<'a>(mounts: Option<&'a Self>, name: &[u8]) -> Option<&'a Self> {
        mounts?.children.get(name)
    }

    pub(crate) fn role(mounts: Option<&Self>) -> Option<Role> {
        mounts?.role
    }
}

pub(crate) fn names(path: &Path) -> impl Iterator<Item = &[u8]> {
    path.components().filter_map(|part| if let Component::Normal(name) = part { Some(name.as_bytes()) } else { None })
}

/// A line of `mountinfo`.
pub(crate) struct Mount {
    pub path: PathBuf,
    /// The folder of its file system that it shows.
    pub root: String,
    pub kind: String,
    pub source: String,
    pub options: String,
}

/// The `procfs` crate leaves escapes in paths, and refuses a table with a path that is not UTF-8.
pub(crate) fn table() -> io::Result<Vec<Mount>> {
    let parse = |line: &[u8]| {
        let fields = Vec::from_iter(line.split(|byte| *byte == b' '));
        let dash = fields.iter().position(|field| *field == b"-")?;
        let text = |index: usize| Some(String::from_utf8_lossy(fields.get(index)?).into_owned());
        let path = unescape(fields.get(4)?);
        Some(Mount { path, root: text(3)?, kind: text(dash + 1)?, source: text(dash + 2)?, options: text(dash + 3)? })
    };
    Ok(std::fs::read("/proc/self/mountinfo")?.split(|byte| *byte == b'\n').filter_map(parse).collect())
}

/// A backslash always begins three octal digits.
fn unescape(field: &[u8]) -> PathBuf {
    let mut parts = field.split(|byte| *byte == b'\\');
    let mut path = parts.next().unwrap_or_default().to_vec();
    for (digits, rest) in parts.filter_map(|part| part.split_at_checked(3)) {
        path.push(digits.iter().fold(0, |byte, digit| byte << 3 | digit & 7));
        path.extend(rest);
    }
    OsString::from_vec(path).into()
}
