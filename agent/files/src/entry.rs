//! All that `ls -l` shows of a path, for the adapters that show owners and links.

use std::fs::Metadata;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::FileType;
use sandyard_core::{User, users};

use crate::access::Access;
use crate::attributes::{self, Attributes};
use crate::error::{Error, Result};
use crate::listing::{self, MAX_LIMIT};
use crate::paths::shown;

pub struct Entry {
    pub path: PathBuf,
    /// Of a link itself.
    pub own: Metadata,
    /// Of what a link leads to. `None` if it leads nowhere.
    pub followed: Option<Metadata>,
    /// A link's target, as it is written.
    pub link: Option<PathBuf>,
    /// Where a link leads in the end, if anywhere.
    pub resolved: Option<PathBuf>,
    pub attributes: Attributes,
    /// A name, or else a number, as is `group`.
    pub owner: String,
    pub group: String,
}

impl Entry {
    pub fn name(&self) -> String {
        shown(self.path.file_name().unwrap_or(self.path.as_os_str()))
    }

    pub fn is_directory(&self) -> bool {
        self.followed.as_ref().is_some_and(Metadata::is_dir)
    }

    /// Such as `drwxr-xr-x`.
    pub fn permissions(&self) -> String {
        let mode = self.own.mode();
        let kind = match FileType::from_raw_mode(mode) {
            FileType::Directory => 'd',
            FileType::Symlink => 'l',
            FileType::Fifo => 'p',
            FileType::Socket => 's',
            FileType::CharacterDevice => 'c',
            FileType::BlockDevice => 'b',
            _ => '-',
        };
        let right = |(bit, letter)| if mode & (0o400u32 >> bit) == 0 { '-' } else { letter };
        [kind].into_iter().chain("rwxrwxrwx".chars().enumerate().map(right)).collect()
    }
}

/// The names of owners and groups, read once for many entries.
pub struct Accounts {
    users: Vec<User>,
    groups: Vec<(u32, String)>,
}

impl Accounts {
    pub fn load() -> Self {
        Self { users: users::all(), groups: users::groups() }
    }

    pub fn describe(&self, path: &Path) -> io::Result<Entry> {
        let own = path.symlink_metadata()?;
        let owner = self.users.iter().find(|user| user.uid == own.uid()).map(|user| user.name.clone());
        let group = self.groups.iter().find(|(gid, _)| *gid == own.gid()).map(|(_, name)| name.clone());
        let link = if own.is_symlink() { path.read_link().ok() } else { None };
        Ok(Entry {
            path: path.to_owned(),
            followed: if own.is_symlink() { path.metadata().ok() } else { Some(own.clone()) },
            resolved: link.as_ref().and_then(|_| path.canonicalize().ok()),
            attributes: attributes::read(path),
            link,
            owner: owner.unwrap_or_else(|| own.uid().to_string()),
            group: group.unwrap_or_else(|| own.gid().to_string()),
            own,
        })
    }
}

/// Depth first, by name. A link is entered only if it is `directory` itself.
pub fn list(access: &Access, directory: &Path, depth: usize) -> Result<Vec<Entry>> {
    listing::ensure_searchable(directory)?;
    let (accounts, mut entries, mut pending) = (Accounts::load(), Vec::new(), Vec::new());
    push_children(&mut pending, directory, 1, MAX_LIMIT)?;
    while let Some((path, level)) = pending.pop() {
        let Ok(entry) = accounts.describe(&path) else { continue };
        if level < depth && entry.own.is_dir() {
            access.check_cancelled()?;
            let room = MAX_LIMIT - entries.len() - pending.len() - 1;
            push_children(&mut pending, &path, level + 1, room)?;
        }
        entries.push(entry);
    }
    Ok(entries)
}

/// Pushes the first name last. A directory that has gone or is closed to us adds nothing.
fn push_children(pending: &mut Vec<(PathBuf, usize)>, directory: &Path, level: usize, room: usize) -> Result<()> {
    let children = directory.read_dir().into_iter().flatten().flatten();
    let mut paths: Vec<_> = children.map(|child| child.path()).take(room + 1).collect();
    if paths.len() > room {
        return Err(Error::OverLimit(format!("it holds more than the limit of {MAX_LIMIT} entries")));
    }
    paths.sort();
    pending.extend(paths.into_iter().rev().map(|path| (path, level)));
    Ok(())
}
