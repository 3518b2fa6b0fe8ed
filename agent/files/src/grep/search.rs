//! Sharing the files of one search among threads.
//!
//! Threads take files in the order of their paths and finish each one that they take. So what they have found when
//! they stop is always the start of the whole result, and pages fit together.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use grep_matcher::LineTerminator;
use grep_regex::RegexMatcher;
use grep_searcher::{BinaryDetection, Searcher, SearcherBuilder};
use ignore::Walk;
use parking_lot::Mutex;

use super::collector::Collector;
use super::{GrepMatch, GrepRequest, MAX_RESULT_BYTES};
use crate::access::Access;
use crate::error::{Error, Result};
use crate::paths::shown;

const DEFAULT_MAX_FILE_BYTES: u64 = 1 << 20;
/// The longest line that can be searched, and with `multiline` the largest file.
const MAX_BUFFER_BYTES: usize = 64 << 20;
const MAX_SKIPPED_NAMED: usize = 100;
const MAX_THREADS: usize = 8;
/// Files that a thread takes at a time.
const BATCH: usize = 16;

fn parse_size(text: &str) -> Result<u64> {
    let upper = text.trim().to_ascii_uppercase();
    let digits = upper.trim_end_matches(['I', 'B']);
    let power = digits.chars().last().and_then(|unit| "KMG".find(unit)).map_or(0, |position| position + 1);
    match digits[..digits.len() - power.min(1)].trim().parse::<f64>() {
        Ok(number) if number >= 0.0 => Ok((number * 1024f64.powi(power as i32)) as u64),
        _ => Err(Error::bad_request(format!("max_file_size is {text:?}, not a size such as 500K or 1M"))),
    }
}

#[derive(Default)]
pub(super) struct Progress {
    /// Matches by the position of their batch in the walk.
    pub batches: Vec<(usize, Vec<GrepMatch>)>,
    pub count: usize,
    pub bytes: usize,
    pub files_searched: usize,
    pub unreadable_count: usize,
    pub skipped_count: usize,
    /// The first files that were too large, and in what way.
    pub skipped: BTreeMap<String, String>,
}

impl Progress {
    fn skip(&mut self, path: &Path, reason: String) {
        self.skipped_count += 1;
        self.skipped.insert(shown(path), reason);
        if self.skipped.len() > MAX_SKIPPED_NAMED {
            self.skipped.pop_last();
        }
    }

    pub fn add(&mut self, position: usize, searched: usize, unreadable: usize, matches: Vec<GrepMatch>) {
        self.files_searched += searched;
        self.unreadable_count += unreadable;
        self.count += matches.len();
        self.bytes += matches.iter().map(GrepMatch::bytes).sum::<usize>();
        if !matches.is_empty() {
            self.batches.push((position, matches));
        }
    }
}

pub(super) struct Search<'a> {
    pub access: &'a Access,
    pub request: &'a GrepRequest,
    pub matcher: RegexMatcher,
    pub limit: usize,
}

impl Search<'_> {
    pub fn searcher(&self, binary: BinaryDetection) -> Searcher {
        SearcherBuilder::new()
            .line_terminator(LineTerminator::crlf())
            .multi_line(self.request.multiline)
            .before_context(self.request.context_before)
            .after_context(self.request.context_after)
            .binary_detection(binary)
            .heap_limit(Some(MAX_BUFFER_BYTES))
            .build()
    }

    /// The searcher reports its limit only in words.
    pub fn explain(&self, error: io::Error) -> Error {
        if !error.to_string().contains("allocation limit") {
            return error.into();
        }
        let (what, limit) =
            (if self.request.multiline { "with multiline, the file" } else { "a line" }, MAX_BUFFER_BYTES >> 20);
        Error::OverLimit(format!("{what} is over the limit of {limit} MiB that grep can search"))
    }

    /// One match more than the limit shows that there are more.
    pub fn is_enough(&self, count: usize, bytes: usize) -> bool {
        count > self.limit || bytes > MAX_RESULT_BYTES
    }

    pub fn directory(&self, walk: Walk) -> Result<Progress> {
        let max_file_bytes = self.request.max_file_size.as_deref().map_or(Ok(DEFAULT_MAX_FILE_BYTES), parse_size)?;
        let (walk, progress) = (Mutex::new((0, walk)), Mutex::default());
        // Only one thread can tell which matches are the first, and so skip them without keeping them.
        let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
        let helpers = if self.request.offset == 0 { threads - 1 } else { 0 };
        std::thread::scope(|scope| {
            let work = || self.work(&walk, &progress, max_file_bytes);
            for _ in 0..helpers {
                let _ = std::thread::Builder::new().spawn_scoped(scope, work);
            }
            work();
        });
        self.access.check_cancelled()?;
        Ok(progress.into_inner())
    }

    fn work(&self, walk: &Mutex<(usize, Walk)>, progress: &Mutex<Progress>, max_file_bytes: u64) {
        let mut searcher = self.searcher(BinaryDetection::quit(0));
        let mut skip = self.request.offset;
        while self.access.check_cancelled().is_ok() {
            let (position, batch) = {
                let (taken, walk) = &mut *walk.lock();
                *taken += 1;
                (*taken, walk.take(BATCH).collect::<Vec<_>>())
            };
            if batch.is_empty() {
                return;
            }
            let mut collector = Collector::new(self, skip);
            let (mut searched, mut unreadable) = (0, 0);
            for entry in batch {
                let outcome = entry.map_err(|error| io::Error::other(error).into()).and_then(|entry| {
                    if collector.is_full() || !entry.file_type().is_some_and(|kind| kind.is_file()) {
                        return Ok(0);
                    }
                    let file = File::open(entry.path())?;
                    let reason = match file.metadata()?.len() {
                        size if size <= max_file_bytes => match collector.search(&mut searcher, entry.path(), &file) {
                            Err(Error::OverLimit(reason)) => reason,
                            searched => return searched.map(|()| 1),
                        },
                        _ if is_binary(&file)? => return Ok(0),
                        _ => {
                            format!("it is over max_file_size, {max_file_bytes} bytes; give it as `path` to search it")
                        }
                    };
                    progress.lock().skip(entry.path(), reason);
                    Ok(0)
                });
                match outcome {
                    Ok(count) => searched += count,
                    Err(_) => unreadable += 1,
                }
            }
            skip = collector.skip;
            let mut progress = progress.lock();
            progress.add(position, searched, unreadable, collector.matches);
            if self.is_enough(progress.count, progress.bytes) {
                return;
            }
        }
    }
}

/// Such a file would not be searched at any size.
fn is_binary(file: &File) -> io::Result<bool> {
    let mut start = [0; 8 << 10];
    let length = file.read_at(&mut start, 0)?;
    Ok(start[..length].contains(&0) && encoding_rs::Encoding::for_bom(&start).is_none())
}
