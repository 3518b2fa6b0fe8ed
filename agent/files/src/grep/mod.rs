//! Searching the content of many files, on ripgrep's own libraries and with its rules for what to skip.

mod collector;
mod search;

use std::fs::File;
use std::path::Path;

use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::BinaryDetection;
use ignore::overrides::OverrideBuilder;
use ignore::types::TypesBuilder;
use ignore::{Walk, WalkBuilder};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::access::Access;
use crate::error::{Error, Result};
use crate::paths::shown;
use crate::{content, listing};
use collector::Collector;
use search::{Progress, Search};

const DEFAULT_MAX_RESULTS: usize = 500;
const MAX_RESULTS: usize = 10_000;
const MAX_CONTEXT_LINES: usize = 20;
/// The most text in one answer.
const MAX_RESULT_BYTES: usize = 16 << 20;

#[derive(Default, Deserialize, JsonSchema)]
pub struct GrepRequest {
    /// A directory, or one file.
    pub path: String,
    /// A regular expression, as ripgrep takes it.
    pub pattern: String,
    /// Globs of the files to search, such as `*.py`.
    #[serde(default)]
    pub include: Vec<String>,
    /// Globs of files and directories to pass over.
    #[serde(default)]
    pub exclude: Vec<String>,
    /// One of ripgrep's file types, such as `py` or `rust`.
    #[serde(rename = "type")]
    pub file_type: Option<String>,
    #[serde(default)]
    pub case_insensitive: bool,
    /// Takes the pattern as literal text.
    #[serde(default)]
    pub fixed_strings: bool,
    /// Lets a match span lines, and `.` match a line end.
    #[serde(default)]
    pub multiline: bool,
    /// True by default.
    pub recursive: Option<bool>,
    /// From 0 to 20 lines.
    #[serde(default)]
    pub context_before: usize,
    /// From 0 to 20 lines.
    #[serde(default)]
    pub context_after: usize,
    /// How many matches to skip.
    #[serde(default)]
    pub offset: usize,
    /// From 1 to 10000; 500 by default.
    pub max_results: Option<usize>,
    /// Larger files in a directory are not searched, but named in `skipped_files`: `500K`, `2G`. The default is `1M`.
    pub max_file_size: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct GrepMatch {
    pub file: String,
    /// Counted from 1.
    pub line_number: u64,
    pub line_content: String,
    pub context_before: Option<Vec<String>>,
    pub context_after: Option<Vec<String>>,
}

impl GrepMatch {
    fn bytes(&self) -> usize {
        let context = self.context_before.iter().chain(&self.context_after).flatten();
        self.file.len() + self.line_content.len() + context.map(String::len).sum::<usize>()
    }
}

#[derive(Serialize, JsonSchema)]
pub struct GrepMatches {
    pub path: String,
    pub pattern: String,
    pub matches: Vec<GrepMatch>,
    pub match_count: usize,
    pub files_searched: usize,
    pub files_matched: usize,
    /// Whether there are more matches, which a higher `offset` gives.
    pub truncated: bool,
    /// How many files and directories below the path could not be read.
    pub unreadable_count: usize,
    /// How many text files were too large to search, so that they may hold more matches.
    pub skipped_count: usize,
    /// The first 100 of them.
    pub skipped_files: Vec<SkippedFile>,
}

#[derive(Serialize, JsonSchema)]
pub struct SkippedFile {
    pub file: String,
    pub reason: String,
}

pub fn grep(access: &Access, path: &Path, request: GrepRequest) -> Result<GrepMatches> {
    let limit = request.max_results.unwrap_or(DEFAULT_MAX_RESULTS);
    if !(1..=MAX_RESULTS).contains(&limit) {
        return Err(Error::bad_request(format!("max_results must be from 1 to {MAX_RESULTS}")));
    }
    if request.context_before.max(request.context_after) > MAX_CONTEXT_LINES {
        return Err(Error::bad_request(format!("context_before and context_after can be {MAX_CONTEXT_LINES} at most")));
    }
    let search = Search { access, request: &request, matcher: matcher(&request)?, limit };
    let mut progress = Progress::default();
    if path.is_dir() {
        listing::ensure_searchable(path)?;
        progress = search.directory(walk(path, &request)?)?;
    } else {
        let file = content::open(path, File::options().read(true))?;
        let mut collector = Collector::new(&search, request.offset);
        // A file that was asked for by name is searched whole. `convert` would count each NUL as a line.
        collector.search(&mut search.searcher(BinaryDetection::none()), path, &file)?;
        progress.add(0, 1, 0, collector.matches);
    }

    progress.batches.sort_by_key(|(position, _)| *position);
    let mut bytes = 0;
    let found = progress.batches.into_iter().flat_map(|(_, matches)| matches).take(limit);
    let fits = |found: &GrepMatch| {
        let before = bytes;
        bytes += found.bytes();
        before < MAX_RESULT_BYTES
    };
    let matches: Vec<GrepMatch> = found.take_while(fits).collect();
    Ok(GrepMatches {
        path: shown(path),
        pattern: request.pattern,
        match_count: matches.len(),
        files_searched: progress.files_searched,
        files_matched: matches.chunk_by(|left, right| left.file == right.file).count(),
        truncated: progress.count > matches.len() || progress.bytes > MAX_RESULT_BYTES,
        unreadable_count: progress.unreadable_count,
        skipped_count: progress.skipped_count,
        skipped_files: progress.skipped.into_iter().map(|(file, reason)| SkippedFile { file, reason }).collect(),
        matches,
    })
}

fn matcher(request: &GrepRequest) -> Result<RegexMatcher> {
    let mut builder = RegexMatcherBuilder::new();
    builder.multi_line(true).crlf(true).case_insensitive(request.case_insensitive).fixed_strings(request.fixed_strings);
    if request.multiline {
        builder.dot_matches_new_line(true).line_terminator(None);
    }
    builder.build(&request.pattern).map_err(|error| Error::bad_request(format!("invalid regex: {error}")))
}

fn walk(path: &Path, request: &GrepRequest) -> Result<Walk> {
    let mut overrides = OverrideBuilder::new(path);
    for glob in request.include.iter().cloned().chain(request.exclude.iter().map(|glob| format!("!{glob}"))) {
        overrides.add(&glob).map_err(Error::bad_request)?;
    }
    let mut walk = WalkBuilder::new(path);
    if let Some(name) = request.file_type.as_deref().filter(|name| !name.is_empty()) {
        walk.types(TypesBuilder::new().add_defaults().select(name).build().map_err(Error::bad_request)?);
    }
    walk.overrides(overrides.build().map_err(Error::bad_request)?)
        .max_depth((request.recursive == Some(false)).then_some(1))
        .sort_by_file_path(|left, right| left.as_os_str().cmp(right.as_os_str()));
    Ok(walk.build())
}
