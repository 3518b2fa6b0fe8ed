//! What a cell printed, showed and raised, collected within fixed bounds.

use std::ops::RangeInclusive;
use std::sync::Arc;

use parking_lot::Mutex;
use sandyard_core::ErrorCode;
use sandyard_core::utf8::{self, Utf8Buffer};
use schemars::JsonSchema;
use serde::Serialize;

use crate::feed::{Feed, Update};
pub use crate::output::{Bundle, Output, Raised, Stream};

/// Printed text that one cell may return.
pub const MAX_TEXT_CHARS: usize = 2_000_000;
/// Results, images and errors that one cell may return, as JSON.
pub const MAX_RICH_BYTES: usize = 8 * MAX_TEXT_CHARS;
pub const MAX_OUTPUTS: usize = 10_000;
/// 128 plus the number of a standard signal.
const SIGNAL_EXIT_CODES: RangeInclusive<i32> = 129..=159;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "CodeStatus")]
pub enum Status {
    #[default]
    Ok,
    Error,
    Timeout,
}

/// What a running cell has printed, for a caller that is answered before the cell ends.
#[derive(Clone, Debug, Default)]
pub struct Echo(Arc<Mutex<Outcome>>);

impl Echo {
    pub fn read<T>(&self, read: impl FnOnce(&Outcome) -> T) -> T {
        read(&self.0.lock())
    }
}

#[derive(Debug, Default)]
pub struct Outcome {
    pub status: Status,
    pub outputs: Vec<Output>,
    pub execution_count: Option<u64>,
    /// The id of the request, if a kernel ran it.
    pub message_id: Option<String>,
    /// Set if the interpreter ended during the cell.
    pub process_exit: Option<i32>,
    /// The session's earlier interpreter had gone, so this cell ran without its variables.
    pub restarted: bool,
    /// How to get a permission that the cell was denied.
    pub remedy: Option<&'static str>,
    /// Set if it failed for a reason outside its code.
    code: Option<ErrorCode>,
    echo: Option<Echo>,
    /// Takes all outputs but the last error, which are then not kept or counted here.
    feed: Option<Feed>,
    text_chars: usize,
    rich_bytes: usize,
    /// Says what was left out. It becomes the last output.
    cuts: Vec<String>,
}

impl Outcome {
    pub fn reported_to(echo: Option<Echo>, feed: Option<Feed>) -> Self {
        Self { echo, feed, ..Self::default() }
    }

    pub(crate) fn feed(&self) -> Option<&Feed> {
        self.feed.as_ref()
    }

    pub(crate) fn set_execution_count(&mut self, count: u64) {
        if let (None, Some(feed)) = (self.execution_count.replace(count), &self.feed) {
            feed.send(Update::Began(count));
        }
    }

    /// A cell that failed for a reason outside its code.
    pub fn failure(code: ErrorCode, name: &str, reason: impl ToString) -> Self {
        let mut outcome = Self::default();
        outcome.fail(code, name, reason);
        outcome
    }

    pub fn fail(&mut self, code: ErrorCode, name: &str, reason: impl ToString) {
        self.status = if code == ErrorCode::Timeout { Status::Timeout } else { Status::Error };
        self.code = Some(code);
        self.outputs.push(Output::Error(Raised::new(name, reason)));
    }

    pub fn print(&mut self, stream: Stream, printed: &str) {
        if let Some(Echo(echo)) = &self.echo {
            echo.lock().print(stream, printed);
        }
        if let Some(feed) = &self.feed {
            return feed.print(stream, printed);
        }
        let room = MAX_TEXT_CHARS - self.text_chars;
        let kept = printed.char_indices().nth(room).map_or(printed, |(end, _)| &printed[..end]);
        if kept.len() < printed.len() {
            self.note_cut(format!("[output truncated at {MAX_TEXT_CHARS} characters]\n"));
        }
        self.text_chars += kept.chars().count();
        match self.outputs.last_mut() {
            _ if kept.is_empty() => {}
            Some(Output::Stream { name, text }) if *name == stream => text.push_str(kept),
            _ => self.push(Output::Stream { name: stream, text: kept.to_owned() }),
        }
    }

    /// Keeps a result, display or error of `bytes` whole, or else not at all.
    pub fn show(&mut self, output: Output, bytes: usize) {
        if let Some(feed) = &self.feed {
            match output {
                Output::Error(_) => self.outputs = vec![output],
                _ => feed.send(Update::Output(output)),
            }
        } else if self.admit(bytes) {
            self.push(output);
        }
    }

    /// Replaces what this cell showed under the same display id. What a feed has taken stays as it was.
    pub fn update(&mut self, update: Bundle, bytes: usize) {
        if self.feed.is_some() || !self.admit(bytes) {
            return;
        }
        let earlier = self.outputs.iter_mut().rev().find_map(|output| match output {
            Output::DisplayData(shown) if shown.display_id() == update.display_id() => Some(shown),
            _ => None,
        });
        match earlier {
            Some(shown) => *shown = update,
            None => self.push(Output::DisplayData(update)),
        }
    }

    /// Ends the collecting.
    pub fn seal(&mut self) {
        self.feed = None;
        if !self.cuts.is_empty() {
            self.outputs.push(Output::Stream { name: Stream::Stderr, text: std::mem::take(&mut self.cuts).concat() });
        }
    }

    pub fn text(&self, stream: Stream) -> String {
        self.chunks(stream).collect()
    }

    pub fn chunks(&self, stream: Stream) -> impl Iterator<Item = &str> {
        self.outputs.iter().filter_map(move |output| match output {
            Output::Stream { name, text } if *name == stream => Some(text.as_str()),
            _ => None,
        })
    }

    /// The results and displays.
    pub fn shown(&self) -> impl Iterator<Item = &Bundle> {
        self.outputs.iter().filter_map(|output| match output {
            Output::ExecuteResult { bundle, .. } | Output::DisplayData(bundle) => Some(bundle),
            _ => None,
        })
    }

    /// The plain text of each result and display.
    pub fn results(&self) -> impl Iterator<Item = &str> {
        self.shown().filter_map(Bundle::plain_text)
    }

    /// Why the cell failed, if it did.
    pub fn error(&self) -> Option<&Raised> {
        self.outputs.iter().rev().find_map(|output| match output {
            Output::Error(raised) if self.status != Status::Ok => Some(raised),
            _ => None,
        })
    }

    pub fn error_code(&self) -> Option<ErrorCode> {
        (self.status != Status::Ok).then(|| self.code.unwrap_or(ErrorCode::ExecutionFailed))
    }

    /// Whether it failed for lack of a permission, in the words of Python, Node.js or the C library.
    pub fn was_denied(&self) -> bool {
        self.error().is_some_and(|raised| {
            raised.ename == "PermissionError"
                || ["EACCES", "Permission denied"].iter().any(|it| raised.evalue.contains(it))
        })
    }

    pub fn exit_code(&self) -> i32 {
        let code = self.own_exit_code().or(self.process_exit).filter(|code| *code != 0);
        code.unwrap_or((self.status != Status::Ok).into())
    }

    /// The status with which the program ended itself, as opposed to a signal or an error that ended it.
    pub fn own_exit_code(&self) -> Option<i32> {
        let raised = self.error()?;
        match raised.ename.as_str() {
            "SystemExit" => raised.evalue.parse().ok(),
            "ProcessError" => self.process_exit.filter(|code| !SIGNAL_EXIT_CODES.contains(code)),
            _ => None,
        }
    }

    fn admit(&mut self, bytes: usize) -> bool {
        let fits = self.rich_bytes + bytes <= MAX_RICH_BYTES;
        if fits {
            self.rich_bytes += bytes;
        } else {
            self.note_cut(format!("[results and images past {MAX_RICH_BYTES} bytes were dropped]\n"));
        }
        fits
    }

    fn push(&mut self, output: Output) {
        if self.outputs.len() < MAX_OUTPUTS {
            self.outputs.push(output);
        } else {
            self.note_cut(format!("[output truncated at {MAX_OUTPUTS} items]\n"));
        }
    }

    fn note_cut(&mut self, note: String) {
        if !self.cuts.contains(&note) {
            self.cuts.push(note);
        }
    }
}

/// Turns a pipe's bytes into text, keeping a character whole that straddles two reads.
#[derive(Debug, Default)]
pub struct Decoder(Utf8Buffer);

impl Decoder {
    pub fn decode(&mut self, bytes: &[u8]) -> String {
        utf8::decode(self.0.push(bytes).into_owned())
    }

    pub fn finish(&mut self) -> String {
        utf8::decode(self.0.finish())
    }
}
