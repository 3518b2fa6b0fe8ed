//! Turning the lines that ripgrep's searcher reports into matches.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::path::Path;

use grep_searcher::{Searcher, Sink, SinkContext, SinkMatch};

use super::search::Search;
use super::{GrepMatch, GrepRequest};
use crate::content;
use crate::error::Result;
use crate::paths::shown;

/// A longer line, or a longer match of several lines, is cut.
const MAX_LINE_BYTES: usize = 64 << 10;

/// Gives each match its own lines of context, which ripgrep would merge.
pub(super) struct Collector<'a> {
    search: &'a Search<'a>,
    pub skip: usize,
    pub matches: Vec<GrepMatch>,
    bytes: usize,
    file: String,
    recent_lines: VecDeque<String>,
    /// The matches that still want lines after them.
    open_matches: VecDeque<usize>,
}

impl<'a> Collector<'a> {
    pub fn new(search: &'a Search<'a>, skip: usize) -> Self {
        let (recent_lines, open_matches) = Default::default();
        Self { search, skip, matches: Vec::new(), bytes: 0, file: String::new(), recent_lines, open_matches }
    }

    pub fn search(&mut self, searcher: &mut Searcher, path: &Path, file: &File) -> Result<()> {
        self.file = shown(path);
        self.recent_lines.clear();
        self.open_matches.clear();
        let search = self.search;
        searcher.search_file(&search.matcher, file, self).map_err(|error| search.explain(error))
    }

    pub fn is_full(&self) -> bool {
        self.search.is_enough(self.matches.len(), self.bytes)
    }

    fn see(&mut self, line: &[u8]) {
        let GrepRequest { context_before, context_after, .. } = *self.search.request;
        self.open_matches.retain(|index| {
            let (lines, line) = (self.matches[*index].context_after.get_or_insert_default(), line_text(line));
            self.bytes += line.len();
            lines.push(line);
            lines.len() < context_after
        });
        if context_before > 0 {
            if self.recent_lines.len() == context_before {
                self.recent_lines.pop_front();
            }
            self.recent_lines.push_back(line_text(line));
        }
    }

    fn wants_more(&self) -> io::Result<bool> {
        self.search.access.check_cancelled()?;
        Ok(!self.is_full() || !self.open_matches.is_empty())
    }
}

impl Sink for Collector<'_> {
    type Error = io::Error;

    fn matched(&mut self, _: &Searcher, found: &SinkMatch<'_>) -> io::Result<bool> {
        let request = self.search.request;
        let kept = (self.skip == 0 && !self.is_full()).then(|| GrepMatch {
            file: self.file.clone(),
            line_number: found.line_number().unwrap_or_default(),
            line_content: line_text(found.bytes()),
            context_before: (request.context_before > 0).then(|| self.recent_lines.iter().cloned().collect()),
            context_after: (request.context_after > 0).then(Vec::new),
        });
        self.skip = self.skip.saturating_sub(1);
        found.lines().for_each(|line| self.see(line));
        if let Some(kept) = kept {
            self.open_matches.extend(kept.context_after.is_some().then_some(self.matches.len()));
            self.bytes += kept.bytes();
            self.matches.push(kept);
        }
        self.wants_more()
    }

    fn context(&mut self, _: &Searcher, context: &SinkContext<'_>) -> io::Result<bool> {
        self.see(context.bytes());
        self.wants_more()
    }
}

fn line_text(line: &[u8]) -> String {
    let line = content::without_line_end(line);
    let text = String::from_utf8_lossy(&line[..line.len().min(MAX_LINE_BYTES)]);
    if line.len() > MAX_LINE_BYTES { format!("{text} [... cut at {MAX_LINE_BYTES} bytes]") } else { text.into_owned() }
}
