//! The editor that models are trained on: view, create, replace, insert and undo.

use std::fmt::Write;
use std::ops::Range;
use std::path::Path;

use rustix::io::Errno;
use schemars::JsonSchema;
use serde::Serialize;

use crate::access::Access;
use crate::content::{self, MAX_TEXT_BYTES};
use crate::error::{Error, Result};
use crate::listing;
use crate::paths::shown;
use crate::text::{Edited, ReplaceMode, Text};

const MAX_OUTPUT_CHARS: usize = 16_000;
/// Lines shown on each side of a change.
const SNIPPET_CONTEXT: usize = 4;
const DIRECTORY_DEPTH: usize = 2;

#[derive(Default, Serialize, JsonSchema)]
pub struct EditorResult {
    /// What to show a model: numbered lines, as `cat -n` prints them.
    pub output: String,
    /// Always null here, since a failure has an answer of its own.
    pub error: Option<String>,
    pub path: String,
    pub prev_exist: bool,
    /// The whole file before an edit.
    pub old_content: Option<String>,
    /// The whole file after an edit.
    pub new_content: Option<String>,
    /// A document's pages, sheets or slides, if they were asked for.
    pub metadata: Option<serde_json::Map<String, serde_json::Value>>,
}

impl EditorResult {
    pub(crate) fn showing(path: &Path, output: String) -> Self {
        Self { output: clipped(output), path: shown(path), prev_exist: true, ..Self::default() }
    }

    fn change(path: &Path, output: String, old: Option<Text>, new: Text) -> Self {
        let (old_content, new_content) = (old.map(Text::into_string), Some(new.into_string()));
        Self { old_content, new_content, ..Self::showing(path, output) }
    }
}

/// `range` is empty, or holds the first and last line counted from 1, where -1 is the end of the file.
pub fn view(access: &Access, path: &Path, range: &[i64]) -> Result<EditorResult> {
    if path.is_dir() {
        if !range.is_empty() {
            return Err(Error::bad_request("view_range cannot be used with a directory"));
        }
        return view_directory(access, path);
    }
    let text = load(access, path)?;
    if text.body().contains('\0') {
        return Err(Error::Decode("it is binary, not text".into()));
    }
    let lines = lines_in(range, text.body().lines().count())?;
    Ok(EditorResult::showing(path, numbered(&shown(path), &text, lines)))
}

fn lines_in(range: &[i64], total: usize) -> Result<Range<usize>> {
    match *range {
        [] => Ok(0..total),
        [first, last] if first >= 1 && first <= total.max(1) as i64 && (last == -1 || last >= first) => {
            Ok(first as usize - 1..usize::try_from(last).unwrap_or(total))
        }
        _ => Err(Error::bad_request(format!(
            "Invalid view_range {range:?}: give a first line from 1 to {total}, then a last line or -1 for the end"
        ))),
    }
}

fn view_directory(access: &Access, path: &Path) -> Result<EditorResult> {
    let mut output = format!("Here are the entries of {}, two levels deep, without hidden ones:\n", path.display());
    let options = listing::Options { depth: DIRECTORY_DEPTH, order: listing::Order::by_path(), ..Default::default() };
    for entry in listing::list(access, path, &options)?.files {
        let _ = writeln!(output, "{}{}", entry.path, if entry.is_directory { "/" } else { "" });
    }
    Ok(EditorResult::showing(path, output))
}

/// Refuses a path that exists. Undoing it leaves the file there.
pub fn create(access: &Access, path: &Path, text: String) -> Result<EditorResult> {
    let _turn = content::lock(path);
    if path.exists() {
        return Err(Errno::EXIST.into());
    }
    content::write_bytes(access, path, text.as_bytes(), false)?;
    access.history.forget(path);
    if text.len() <= MAX_TEXT_BYTES {
        access.history.push(path, text.as_bytes().to_vec());
    }
    let created = EditorResult::showing(path, format!("File created successfully at: {}", path.display()));
    Ok(EditorResult { prev_exist: false, new_content: Some(text), ..created })
}

pub fn replace(access: &Access, path: &Path, old: &str, new: &str, mode: Option<ReplaceMode>) -> Result<EditorResult> {
    edit(access, path, |text| text.replace(old, new, mode, MAX_TEXT_BYTES))
}

pub fn insert(access: &Access, path: &Path, line: usize, new: &str) -> Result<EditorResult> {
    edit(access, path, |text| text.insert(line, new))
}

fn edit(access: &Access, path: &Path, change: impl FnOnce(&Text) -> Result<Edited>) -> Result<EditorResult> {
    let _turn = content::lock(path);
    let before = load(access, path)?;
    let Edited { text, lines, .. } = change(&before)?;
    let bytes = text.encode();
    // A larger file could not be loaded to undo the edit.
    if bytes.len() > MAX_TEXT_BYTES {
        return Err(Error::TextTooLarge(MAX_TEXT_BYTES));
    }
    content::write_bytes(access, path, &bytes, false)?;
    access.history.push(path, before.encode());
    let around = lines.start.saturating_sub(SNIPPET_CONTEXT)..lines.end + SNIPPET_CONTEXT;
    let snippet = numbered(&format!("a snippet of {}", path.display()), &text, around);
    let output = format!("The file {} has been edited. {snippet}", path.display());
    Ok(EditorResult::change(path, output, Some(before), text))
}

/// Restores what the file held before its last edit.
pub fn undo(access: &Access, path: &Path) -> Result<EditorResult> {
    let _turn = content::lock(path);
    let current = access.decode(content::read_bytes(access, path, MAX_TEXT_BYTES)?).ok();
    let bytes = access.history.pop(path).ok_or(Error::NoHistory)?;
    if let Err(error) = content::write_bytes(access, path, &bytes, false) {
        access.history.push(path, bytes);
        return Err(error);
    }
    let restored = access.decode(bytes)?;
    let lines = numbered(&shown(path), &restored, 0..usize::MAX);
    let output = format!("Last edit to {} undone successfully. {lines}", path.display());
    Ok(EditorResult::change(path, output, current, restored))
}

#[derive(Serialize, JsonSchema)]
pub struct Replaced {
    pub file: String,
    pub replaced_count: usize,
}

/// Replaces every occurrence, with no undo. To find none is no failure.
pub fn replace_all(access: &Access, path: &Path, old: &str, new: &str) -> Result<Replaced> {
    let _turn = content::lock(path);
    let replaced_count = match load(access, path)?.replace(old, new, Some(ReplaceMode::All), MAX_TEXT_BYTES) {
        Ok(edited) => content::write_bytes(access, path, &edited.text.encode(), false).map(|()| edited.count)?,
        Err(Error::NoMatch) => 0,
        Err(error) => return Err(error),
    };
    Ok(Replaced { file: shown(path), replaced_count })
}

fn load(access: &Access, path: &Path) -> Result<Text> {
    access.decode(content::read_bytes(access, path, MAX_TEXT_BYTES)?)
}

fn numbered(subject: &str, text: &Text, lines: Range<usize>) -> String {
    let mut output = format!("Here's the result of running `cat -n` on {subject}:\n");
    for (index, line) in text.body().lines().enumerate().take(lines.end).skip(lines.start) {
        let _ = writeln!(output, "{:6}\t{line}", index + 1);
        if output.len() > MAX_OUTPUT_CHARS * char::MAX_LEN_UTF8 {
            break;
        }
    }
    output
}

fn clipped(mut output: String) -> String {
    if let Some((end, _)) = output.char_indices().nth(MAX_OUTPUT_CHARS) {
        output.truncate(end);
        let _ = write!(output, "\n<response clipped> at {MAX_OUTPUT_CHARS} characters: view a range to see the rest.");
    }
    output
}
