//! What a cell printed, showed and raised, collected within fixed bounds.

use std::sync::LazyLock;

use regex::Regex;
use sandyard_core::utf8::{self, WholeCharacters};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// Printed text that one cell may return.
pub const MAX_TEXT_CHARS: usize = 2_000_000;
/// Results, images and errors that one cell may return, as JSON.
pub const MAX_RICH_BYTES: usize = 8 * MAX_TEXT_CHARS;
pub const MAX_OUTPUTS: usize = 10_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "CodeStatus")]
pub enum Status {
    #[default]
    Ok,
    Error,
    Timeout,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "CodeStream")]
pub enum Stream {
    Stdout,
    Stderr,
}

/// One value in several forms.
#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct Bundle {
    /// By media type, such as `text/plain`. Images are in base64.
    pub data: Map<String, Value>,
    pub metadata: Map<String, Value>,
    #[serde(skip_serializing)]
    #[schemars(skip)]
    transient: Value,
}

impl Bundle {
    pub fn text(text: String) -> Self {
        Self { data: Map::from_iter([("text/plain".to_owned(), text.into())]), ..Self::default() }
    }

    fn display_id(&self) -> Option<&Value> {
        self.transient.get("display_id")
    }
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct Raised {
    pub ename: String,
    pub evalue: String,
    pub traceback: Vec<String>,
}

impl Raised {
    pub fn new(name: &str, value: impl ToString) -> Self {
        let evalue = value.to_string();
        Self { ename: name.to_owned(), traceback: vec![format!("{name}: {evalue}")], evalue }
    }

    /// The traceback without colours.
    pub fn plain_traceback(&self) -> Vec<String> {
        static COLOUR: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\x1b\[[0-9;]*[A-Za-z]").expect("it is valid"));
        self.traceback.iter().map(|line| COLOUR.replace_all(line, "").into_owned()).collect()
    }
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
#[serde(tag = "output_type", rename_all = "snake_case")]
#[schemars(rename = "CodeOutput")]
pub enum Output {
    Stream {
        name: Stream,
        text: String,
    },
    ExecuteResult {
        #[serde(flatten)]
        bundle: Bundle,
        execution_count: Option<u64>,
    },
    DisplayData(Bundle),
    Error(Raised),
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
    text_chars: usize,
    rich_bytes: usize,
    /// Says what was left out. It becomes the last output.
    cuts: Vec<String>,
}

impl Outcome {
    /// A cell that failed for a reason outside its code.
    pub fn failure(name: &str, reason: impl ToString) -> Self {
        let mut outcome = Self::default();
        outcome.fail(Status::Error, name, reason);
        outcome
    }

    pub fn fail(&mut self, status: Status, name: &str, reason: impl ToString) {
        self.status = status;
        self.outputs.push(Output::Error(Raised::new(name, reason)));
    }

    pub fn print(&mut self, stream: Stream, printed: &str) {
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
        if self.admit(bytes) {
            self.push(output);
        }
    }

    /// Replaces what this cell showed under the same display id.
    pub fn update(&mut self, update: Bundle, bytes: usize) {
        if !self.admit(bytes) {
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

    /// The plain text of each result and display.
    pub fn results(&self) -> impl Iterator<Item = &str> {
        self.outputs.iter().filter_map(|output| match output {
            Output::ExecuteResult { bundle, .. } | Output::DisplayData(bundle) => {
                bundle.data.get("text/plain")?.as_str()
            }
            _ => None,
        })
    }

    /// Why the cell failed, if it did.
    pub fn error(&self) -> Option<&Raised> {
        self.outputs.iter().rev().find_map(|output| match output {
            Output::Error(raised) if self.status != Status::Ok => Some(raised),
            _ => None,
        })
    }

    pub fn exit_code(&self) -> i32 {
        self.process_exit.filter(|code| *code != 0).unwrap_or((self.status != Status::Ok).into())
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
pub struct Decoder(WholeCharacters);

impl Decoder {
    pub fn decode(&mut self, bytes: &[u8]) -> String {
        utf8::decode(self.0.push(bytes).into_owned())
    }

    pub fn finish(&mut self) -> String {
        utf8::decode(self.0.finish())
    }
}
