//! The core set's tools for files. They answer in plain text, and count lines from 1.

use std::fmt::Write;
use std::path::Path;

use sandyard_core::{Api, ApiError, Call, ErrorCode, Group, ToolError, ToolOutput, ToolResult};
use schemars::JsonSchema;
use serde::Deserialize;

use super::Picture;
use crate::access::Access;
use crate::content::{self, LineRange, MAX_READ_BYTES, MAX_TEXT_BYTES, NewContent};
use crate::error::{Error, Operation, Result};
use crate::grep::GrepRequest;
use crate::service::Files;
use crate::text::ReplaceMode;
use crate::{editor, glob, markdown};

/// How many lines are taken at a time from a file that is too large to load.
const LARGE_FILE_LINES: usize = 2000;
const MAX_FOUND: usize = 200;
const MAX_MATCH_CHARS: usize = 300;

pub fn register(api: &mut Api<'_, Files>) {
    let description = "Read a text file with line numbers, see an image, get the text of a PDF or Office document, \
                       or list a directory. Paths are absolute, or relative to the workspace.";
    api.tool_with_call("read_file", Group::Core, description, read).read_only();
    let description = "Create or overwrite a text file, with any missing directories.";
    api.tool("write_file", Group::Core, description, write).destructive();
    let description = "Replace exact text in a file, and show the lines around the change.";
    api.tool("edit_file", Group::Core, description, edit).destructive();
    let description = "Search the files under a path for lines that match `pattern`, skipping hidden and git-ignored \
                       ones. With only `glob`, list the files that match it, git-ignored ones too.";
    api.tool("search_files", Group::Core, description, search).read_only();
}

#[derive(Deserialize, JsonSchema)]
struct ReadArguments {
    path: String,
    /// Counted from 1.
    start_line: Option<i64>,
    /// The last line to show.
    end_line: Option<i64>,
    /// Such as windows-1251, if text that is not UTF-8 looks wrong.
    encoding: Option<String>,
}

/// Some or all of a file's text.
struct Excerpt {
    text: String,
    /// How many lines come before it.
    skipped: usize,
    is_whole: bool,
}

async fn read(files: Files, call: Call, arguments: ReadArguments) -> ToolResult {
    let ReadArguments { path, start_line, end_line, encoding } = arguments;
    let files = files.with_encoding(encoding);
    if let Some(picture) = Picture::read(&files, &path).await {
        return Ok(picture.after(ToolOutput::text(picture.description())));
    }
    let first = start_line.unwrap_or(1).max(1) as usize;
    let last = end_line.and_then(|line| usize::try_from(line).ok()).unwrap_or(usize::MAX);
    if last < first {
        return Err(ToolError::invalid("end_line is before start_line"));
    }
    let absolute = files.context.absolute(&path);
    if absolute.is_dir() {
        let listing = files.run(Operation::LIST, &path, |access, path| editor::view(access, path, &[]));
        return Ok(ToolOutput::text(listing.await?.output));
    }
    let passage = if markdown::is_office_name(&path) {
        let converted = markdown::convert(&files, &absolute.to_string_lossy(), None).await.map_err(ApiError::from)?;
        Excerpt { text: converted.with_hint_first().markdown, skipped: 0, is_whole: true }
    } else {
        files.run(Operation::READ, &path, move |access, path| load(access, path, first - 1, last)).await?
    };
    numbered(&passage, first, last, call.room()).map(ToolOutput::text)
}

fn load(access: &Access, path: &Path, start: usize, end: usize) -> Result<Excerpt> {
    match content::read_bytes(access, path, MAX_TEXT_BYTES) {
        Err(Error::TextTooLarge(_)) => {
            let range = LineRange { start: Some(start), end: Some(end.min(start.saturating_add(LARGE_FILE_LINES))) };
            let mut text = content::read(access, path, range, MAX_READ_BYTES)?.content;
            // A range comes without its last line end, so a blank last line would not be counted.
            text.extend((!text.is_empty()).then_some('\n'));
            Ok(Excerpt { text, skipped: start, is_whole: false })
        }
        bytes => Ok(Excerpt { text: access.decode(bytes?)?.body().to_owned(), skipped: 0, is_whole: true }),
    }
}

fn numbered(passage: &Excerpt, first: usize, last: usize, room: usize) -> Result<String, ToolError> {
    if passage.text.contains('\0') {
        return Err(ToolError::new(ErrorCode::NotText, "the file is binary, not text"));
    }
    let total = passage.skipped + passage.text.lines().count();
    let of_total = if passage.is_whole { format!(" of {total}") } else { String::new() };
    if total == 0 {
        return Ok("[the file is empty]".into());
    }
    if first > total {
        return Err(ToolError::invalid(format!("start_line {first} is past the last line{of_total}")));
    }
    let (mut output, mut used, mut next) = (String::new(), 0, first);
    for line in passage.text.lines().take(last - passage.skipped).skip(first - 1 - passage.skipped) {
        let line = format!("{next}\t{line}\n");
        used += line.chars().count();
        // A first line that is too long by itself stays, for the server to cut and save.
        if used > room && next > first {
            break;
        }
        output += &line;
        next += 1;
    }
    let may_go_on = !passage.is_whole && total - passage.skipped == LARGE_FILE_LINES;
    if next <= last && (next <= total || may_go_on) {
        let _ = write!(output, "[truncated after line {}{of_total}: read on with start_line={next}]", next - 1);
    }
    Ok(output)
}

#[derive(Deserialize, JsonSchema)]
struct WriteArguments {
    path: String,
    text: String,
}

async fn write(files: Files, WriteArguments { path, text }: WriteArguments) -> ToolResult {
    let written = files.write(&path, NewContent { content: text, ..Default::default() }).await?;
    Ok(ToolOutput::text(format!("Wrote {} bytes to {}", written.bytes_written, written.file)))
}

#[derive(Deserialize, JsonSchema)]
struct EditArguments {
    path: String,
    /// Must match exactly one place, unless `replace_all` is set.
    old_text: String,
    new_text: String,
    replace_all: Option<bool>,
    /// As for read_file.
    encoding: Option<String>,
}

async fn edit(files: Files, arguments: EditArguments) -> ToolResult {
    let EditArguments { path, old_text, new_text, replace_all, encoding } = arguments;
    let files = files.with_encoding(encoding);
    if old_text.is_empty() {
        return Err(ToolError::invalid("old_text is empty; use write_file to make a new file"));
    }
    let mode = (replace_all == Some(true)).then_some(ReplaceMode::All);
    let replace = move |access: &Access, path: &Path| editor::replace(access, path, &old_text, &new_text, mode);
    match files.run(Operation::EDIT, &path, replace).await {
        Ok(edited) => Ok(ToolOutput::text(edited.output)),
        Err(failure) => Err(match &failure.error {
            Error::NoMatch => {
                ToolError::new(ErrorCode::NoMatch, format!("Nothing was changed: old_text is not in {path}."))
            }
            Error::Ambiguous(lines) => ToolError::new(
                ErrorCode::AmbiguousMatch,
                format!(
                    "Nothing was changed: old_text is on the lines {lines:?} of {path}. Make it longer, or set replace_all."
                ),
            ),
            _ => failure.into(),
        }),
    }
}

#[derive(Deserialize, JsonSchema)]
struct SearchArguments {
    /// A regex. Start it with (?i) to ignore case.
    pattern: Option<String>,
    /// The workspace by default.
    path: Option<String>,
    /// Only files such as `*.py` or `src/**/*.ts`.
    glob: Option<String>,
}

async fn search(files: Files, SearchArguments { pattern, path, glob }: SearchArguments) -> ToolResult {
    let [pattern, path, glob] = [pattern, path, glob].map(|given| given.filter(|text| !text.is_empty()));
    let (path, max_results) = (path.unwrap_or_else(|| ".".into()), Some(MAX_FOUND));
    let workspace = files.context.workspace();
    let short = |file: &str| Path::new(file).strip_prefix(&workspace).unwrap_or(file.as_ref()).display().to_string();
    let mut skipped = None;
    let (mut lines, truncated, unreadable): (Vec<String>, _, _) = match (pattern, glob) {
        (Some(pattern), glob) => {
            let request =
                GrepRequest { path, pattern, include: Vec::from_iter(glob), max_results, ..Default::default() };
            let found = files.grep(request).await?;
            skipped = (found.skipped_count > 0).then(|| {
                let names = Vec::from_iter(found.skipped_files.iter().take(10).map(|it| short(&it.file))).join(", ");
                format!(
                    "[{} large files were not searched; give one as path to search it: {names}]",
                    found.skipped_count
                )
            });
            let lines = found.matches.iter().map(|found| {
                let more = if found.line_content.chars().count() > MAX_MATCH_CHARS { " [...]" } else { "" };
                format!("{}:{}:{:.MAX_MATCH_CHARS$}{more}", short(&found.file), found.line_number, found.line_content)
            });
            (lines.collect(), found.truncated, found.unreadable_count)
        }
        (None, Some(glob)) => {
            let pattern = if glob.contains('/') { glob } else { format!("**/{glob}") };
            let exclude = Vec::from_iter((!pattern.contains("node_modules")).then(|| "node_modules".to_owned()));
            let options = glob::Options { exclude, limit: MAX_FOUND, ..glob::Options::new(pattern) };
            let found = files.glob(&path, options).await?;
            (found.files.iter().map(|file| short(&file.path)).collect(), found.truncated, found.unreadable_count)
        }
        (None, None) => return Err(ToolError::invalid("give a pattern, a glob, or both")),
    };
    if lines.is_empty() {
        lines.push("[no matches]".into());
    }
    lines.extend(truncated.then(|| format!("[truncated at {MAX_FOUND} matches: narrow the path, glob or pattern]")));
    lines.extend((unreadable > 0).then(|| format!("[{unreadable} files or directories could not be read]")));
    lines.extend(skipped);
    Ok(ToolOutput::text(lines.join("\n")))
}
