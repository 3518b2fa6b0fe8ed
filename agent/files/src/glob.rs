//! Finding paths by pattern, with the rules of Python's `glob`: `*` stays within one name, `**` spans directories, and
//! wildcards skip names that start with a dot.

use std::ffi::OsStr;
use std::fs::DirEntry;
use std::io::ErrorKind;
use std::path::Path;

use globset::{Glob, GlobBuilder, GlobMatcher, GlobSet, GlobSetBuilder};
use schemars::JsonSchema;
use serde::Serialize;

use crate::access::Access;
use crate::error::{Error, Result};
use crate::listing::{self, FileEntry, MAX_LIMIT, MAX_VISITED, Order, Ranking};
use crate::paths::shown;

pub const DEFAULT_MAX_RESULTS: usize = 5000;

fn compile(pattern: &str) -> Result<Glob> {
    GlobBuilder::new(pattern).literal_separator(true).allow_unclosed_class(true).build().map_err(Error::bad_request)
}

/// Patterns that match a name at any depth, or with a slash in them a path, and everything below either.
#[derive(Default)]
pub struct PathFilter(GlobSet);

impl PathFilter {
    pub fn new(patterns: &[String]) -> Result<Self> {
        let mut set = GlobSetBuilder::new();
        for pattern in patterns {
            let pattern = pattern.trim_start_matches("./").trim_matches('/');
            set.add(compile(&format!("**/{pattern}"))?).add(compile(&format!("**/{pattern}/**"))?);
        }
        set.build().map(Self).map_err(Error::bad_request)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn matches(&self, relative_path: &Path) -> bool {
        self.0.is_match(relative_path)
    }
}

enum Step {
    Name(String),
    Wildcard { matcher: GlobMatcher, names_a_dot: bool },
    AnyDepth,
}

fn parse(pattern: &str) -> Result<Vec<Step>> {
    let mut names: Vec<&str> = pattern.split('/').filter(|name| !matches!(*name, "" | ".")).collect();
    names.dedup_by(|next, previous| *next == "**" && *previous == "**");
    match names.last() {
        None => return Err(Error::bad_request("the pattern is empty")),
        Some(&"**") => names.push("*"),
        Some(_) => {}
    }
    let step = |name: &str| match name {
        "**" => Ok(Step::AnyDepth),
        _ if !name.contains(['*', '?', '[', '{', '\\']) => Ok(Step::Name(name.to_owned())),
        _ => Ok(Step::Wildcard { matcher: compile(name)?.compile_matcher(), names_a_dot: name.starts_with('.') }),
    };
    names.into_iter().map(step).collect()
}

pub struct Options {
    pub pattern: String,
    pub exclude: Vec<String>,
    pub include_hidden: bool,
    pub files_only: bool,
    pub include_metadata: bool,
    pub order: Order,
    pub limit: usize,
}

impl Options {
    pub fn new(pattern: String) -> Self {
        Self {
            pattern,
            exclude: Vec::new(),
            include_hidden: false,
            files_only: true,
            include_metadata: true,
            order: Order::by_path(),
            limit: DEFAULT_MAX_RESULTS,
        }
    }
}

#[derive(Serialize, JsonSchema)]
pub struct GlobMatches {
    pub path: String,
    pub pattern: String,
    pub files: Vec<FileEntry>,
    pub total_count: usize,
    pub truncated: bool,
    /// How many directories below the path could not be read.
    pub unreadable_count: usize,
}

pub fn glob(access: &Access, path: &Path, options: Options) -> Result<GlobMatches> {
    if !(1..=MAX_LIMIT).contains(&options.limit) {
        return Err(Error::bad_request(format!("max_results must be from 1 to {MAX_LIMIT}")));
    }
    let steps = parse(&options.pattern)?;
    let mut search = Search {
        access,
        root: if options.pattern.starts_with('/') { Path::new("/") } else { path },
        options: &options,
        exclude: PathFilter::new(&options.exclude)?,
        ranking: Ranking::new(options.order, options.limit),
        visited: 0,
        unreadable_count: 0,
    };
    listing::ensure_searchable(path)?;
    search.expand(search.root, &steps)?;
    let Search { ranking, visited, unreadable_count, .. } = search;
    let (mut files, truncated) = ranking.finish();
    if !options.include_metadata {
        files.iter_mut().for_each(|entry| (entry.size, entry.modified_time) = (None, None));
    }
    let (total_count, truncated) = (files.len(), truncated || visited >= MAX_VISITED);
    Ok(GlobMatches { path: shown(path), pattern: options.pattern, files, total_count, truncated, unreadable_count })
}

#[derive(Serialize, JsonSchema)]
pub struct PathsFound {
    pub path: String,
    /// Whole paths, of files and directories.
    pub files: Vec<String>,
    pub truncated: bool,
    /// How many directories below the path could not be read.
    pub unreadable_count: usize,
}

pub fn find(access: &Access, path: &Path, pattern: String, limit: usize) -> Result<PathsFound> {
    let options = Options { files_only: false, include_metadata: false, limit, ..Options::new(pattern) };
    let GlobMatches { path, files, truncated, unreadable_count, .. } = glob(access, path, options)?;
    Ok(PathsFound { path, files: files.into_iter().map(|entry| entry.path).collect(), truncated, unreadable_count })
}

struct Search<'a> {
    access: &'a Access,
    root: &'a Path,
    options: &'a Options,
    exclude: PathFilter,
    ranking: Ranking,
    visited: usize,
    unreadable_count: usize,
}

impl Search<'_> {
    fn expand(&mut self, path: &Path, steps: &[Step]) -> Result<()> {
        if self.exclude.matches(path.strip_prefix(self.root).unwrap_or(path)) {
            return Ok(());
        }
        match steps {
            [] => self.take(path),
            [Step::Name(name), rest @ ..] => self.expand(&path.join(name), rest)?,
            [Step::Wildcard { .. }, ..] => {
                for child in self.children(path)? {
                    self.try_child(&child, steps)?;
                }
            }
            [Step::AnyDepth, rest @ ..] => {
                if let [Step::Name(_), ..] = rest {
                    self.expand(path, rest)?;
                }
                let mut directories = Vec::new();
                for child in self.children(path)? {
                    self.try_child(&child, rest)?;
                    if self.is_visible(&child.file_name()) && child.file_type().is_ok_and(|kind| kind.is_dir()) {
                        directories.push(child.path());
                    }
                }
                for directory in directories {
                    self.expand(&directory, steps)?;
                }
            }
        }
        Ok(())
    }

    /// Goes on from a child that a wildcard at the head of `steps` matches.
    fn try_child(&mut self, child: &DirEntry, steps: &[Step]) -> Result<()> {
        let name = child.file_name();
        if let [Step::Wildcard { matcher, names_a_dot }, rest @ ..] = steps
            && (*names_a_dot || self.is_visible(&name))
            // A name such as `[id].tsx` also matches itself.
            && (matcher.is_match(&name) || name == matcher.glob().glob())
        {
            self.expand(&child.path(), rest)?;
        }
        Ok(())
    }

    fn is_visible(&self, name: &OsStr) -> bool {
        self.options.include_hidden || !name.as_encoded_bytes().starts_with(b".")
    }

    fn children(&mut self, directory: &Path) -> Result<Vec<DirEntry>> {
        self.access.check_cancelled()?;
        let children: Vec<DirEntry> = match directory.read_dir() {
            Ok(children) => children.flatten().take(MAX_VISITED.saturating_sub(self.visited)).collect(),
            Err(error) => {
                self.unreadable_count += usize::from(error.kind() == ErrorKind::PermissionDenied);
                Vec::new()
            }
        };
        self.visited += children.len();
        Ok(children)
    }

    fn take(&mut self, path: &Path) {
        let Ok(entry) = FileEntry::of(path) else { return };
        let is_wanted = if self.options.pattern.ends_with('/') {
            entry.is_directory
        } else {
            !(entry.is_directory && self.options.files_only)
        };
        if is_wanted {
            self.ranking.add(FileEntry { permissions: None, ..entry });
        }
    }
}
