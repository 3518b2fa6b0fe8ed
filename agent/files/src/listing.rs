//! Describing one path, and listing a directory.

use std::cmp::Ordering;
use std::fs::Metadata;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::access::Access;
use crate::error::Result;
use crate::paths::shown;

/// The most entries that one listing or glob looks at.
pub const MAX_VISITED: usize = 2_000_000;
/// The most entries in one answer, unless the caller chooses.
pub const DEFAULT_LIMIT: usize = 10_000;
pub const MAX_LIMIT: usize = 50_000;

#[derive(Serialize, JsonSchema)]
pub struct PathStatus {
    pub path: String,
    pub is_directory: bool,
    pub is_symlink: bool,
    pub size: u64,
    /// In octal, such as `644`.
    pub permissions: String,
    pub modified_time: Option<String>,
}

pub fn stat(path: &Path, follow_symlinks: bool) -> Result<PathStatus> {
    let found = if follow_symlinks { path.metadata() } else { path.symlink_metadata() }?;
    Ok(PathStatus {
        path: shown(path),
        is_directory: found.is_dir(),
        is_symlink: path.is_symlink(),
        size: found.len(),
        permissions: octal_mode(&found),
        modified_time: modified_time(&found),
    })
}

fn octal_mode(found: &Metadata) -> String {
    format!("{:03o}", found.mode() & 0o7777)
}

/// In ISO 8601, to the millisecond.
pub fn modified_time(found: &Metadata) -> Option<String> {
    Some(format!("{:.3}", jiff::Timestamp::try_from(found.modified().ok()?).ok()?))
}

#[derive(Serialize, JsonSchema)]
pub struct FileEntry {
    pub name: String,
    pub path: String,
    /// A link counts as what it points to.
    pub is_directory: bool,
    /// In bytes; null for a directory.
    pub size: Option<u64>,
    pub modified_time: Option<String>,
    pub permissions: Option<String>,
    /// With its dot.
    pub extension: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_hidden: bool,
}

impl FileEntry {
    pub fn of(path: &Path) -> std::io::Result<Self> {
        let found = path.metadata().or_else(|_| path.symlink_metadata())?;
        let name = shown(path.file_name().unwrap_or(path.as_os_str()));
        Ok(Self {
            is_hidden: name.starts_with('.'),
            name,
            path: shown(path),
            is_directory: found.is_dir(),
            size: (!found.is_dir()).then_some(found.len()),
            modified_time: modified_time(&found),
            permissions: Some(octal_mode(&found)),
            extension: path.extension().filter(|_| !found.is_dir()).map(|extension| format!(".{}", shown(extension))),
        })
    }

    fn has_suffix_among(&self, suffixes: &[String]) -> bool {
        let name = self.name.to_lowercase();
        suffixes
            .iter()
            .any(|suffix| name.ends_with(&format!(".{}", suffix.trim_start_matches(['*', '.']).to_lowercase())))
    }
}

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum SortKey {
    #[default]
    Name,
    Path,
    Size,
    Modified,
    Type,
}

#[derive(Clone, Copy, Default)]
pub struct Order {
    pub key: SortKey,
    pub descending: bool,
}

impl Order {
    pub fn by_path() -> Self {
        Self { key: SortKey::Path, descending: false }
    }

    fn compare(self, left: &FileEntry, right: &FileEntry) -> Ordering {
        let by_name =
            || left.name.chars().flat_map(char::to_lowercase).cmp(right.name.chars().flat_map(char::to_lowercase));
        let ordering = match self.key {
            SortKey::Name => by_name(),
            SortKey::Path => Ordering::Equal,
            SortKey::Size => left.size.cmp(&right.size),
            SortKey::Modified => left.modified_time.cmp(&right.modified_time),
            SortKey::Type => (!left.is_directory, &left.extension).cmp(&(!right.is_directory, &right.extension)),
        };
        let ordering = ordering.then_with(|| left.path.cmp(&right.path));
        if self.descending { ordering.reverse() } else { ordering }
    }
}

/// Keeps the first `limit` entries in an order, however many it is given.
pub struct Ranking {
    entries: Vec<FileEntry>,
    order: Order,
    limit: usize,
    truncated: bool,
}

impl Ranking {
    pub fn new(order: Order, limit: usize) -> Self {
        Self { entries: Vec::new(), order, limit, truncated: false }
    }

    pub fn add(&mut self, entry: FileEntry) {
        self.entries.push(entry);
        if self.entries.len() > 2 * self.limit {
            self.settle();
        }
    }

    /// The entries, and whether any were dropped.
    pub fn finish(mut self) -> (Vec<FileEntry>, bool) {
        self.settle();
        (self.entries, self.truncated)
    }

    fn settle(&mut self) {
        self.entries.sort_by(|left, right| self.order.compare(left, right));
        self.entries.dedup_by(|left, right| left.path == right.path);
        self.truncated |= self.entries.len() > self.limit;
        self.entries.truncate(self.limit);
    }
}

pub struct Options {
    /// 1 lists the directory's own entries.
    pub depth: usize,
    pub show_hidden: bool,
    /// If there are any, only files with these extensions are listed, beside directories.
    pub file_types: Vec<String>,
    pub include_size: bool,
    pub include_permissions: bool,
    pub order: Order,
    pub limit: usize,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            depth: 1,
            show_hidden: false,
            file_types: Vec::new(),
            include_size: true,
            include_permissions: false,
            order: Order::default(),
            limit: DEFAULT_LIMIT,
        }
    }
}

pub fn depth(recursive: bool, max_depth: Option<usize>) -> usize {
    if recursive { max_depth.unwrap_or(usize::MAX) } else { 1 }
}

#[derive(Serialize, JsonSchema)]
pub struct Listing {
    pub path: String,
    pub files: Vec<FileEntry>,
    pub total_count: usize,
    pub directory_count: usize,
    pub file_count: usize,
    pub truncated: bool,
    /// How many entries below the path could not be read.
    pub unreadable_count: usize,
}

/// Links to directories are listed but never entered.
pub fn list(access: &Access, path: &Path, options: &Options) -> Result<Listing> {
    ensure_searchable(path)?;
    let mut ranking = Ranking::new(options.order, options.limit);
    let (mut visited, mut unreadable_count) = (0, 0);
    let mut pending: Vec<(PathBuf, usize)> = vec![(path.to_owned(), 1)];
    while let Some((directory, depth)) = pending.pop() {
        access.check_cancelled()?;
        let Ok(children) = directory.read_dir() else {
            unreadable_count += 1;
            continue;
        };
        for child in children.flatten().take(MAX_VISITED - visited) {
            visited += 1;
            let mut entry = match FileEntry::of(&child.path()) {
                Ok(entry) if entry.is_hidden && !options.show_hidden => continue,
                Ok(entry) => entry,
                Err(error) => {
                    unreadable_count += usize::from(error.kind() != ErrorKind::NotFound);
                    continue;
                }
            };
            if depth < options.depth && child.file_type().is_ok_and(|kind| kind.is_dir()) {
                pending.push((child.path(), depth + 1));
            }
            if entry.is_directory || options.file_types.is_empty() || entry.has_suffix_among(&options.file_types) {
                entry.size.take_if(|_| !options.include_size);
                entry.permissions.take_if(|_| !options.include_permissions);
                ranking.add(entry);
            }
        }
    }
    let (files, truncated) = ranking.finish();
    let directory_count = files.iter().filter(|entry| entry.is_directory).count();
    Ok(Listing {
        path: shown(path),
        total_count: files.len(),
        directory_count,
        file_count: files.len() - directory_count,
        files,
        truncated: truncated || visited == MAX_VISITED,
        unreadable_count,
    })
}

/// Fails for a directory that is missing, or whose entries cannot be both named and reached.
pub fn ensure_searchable(directory: &Path) -> Result<()> {
    directory.join(".").read_dir()?;
    Ok(())
}
