//! The lines of JSON in which a cell's outputs are sent.

use std::fmt::Write;
use std::time::{SystemTime, UNIX_EPOCH};

use sandyard_code::feed::Update;
use sandyard_code::outcome::{Bundle, Output, Raised, Stream};
use serde::Serialize;
use serde_json::{Map, Value};

/// The fields of a result, and the media types that they come from. `formats.py` makes the last two.
const FORMATS: [(&str, &str); 12] = [
    ("text", "text/plain"),
    ("html", "text/html"),
    ("markdown", "text/markdown"),
    ("svg", "image/svg+xml"),
    ("png", "image/png"),
    ("jpeg", "image/jpeg"),
    ("pdf", "application/pdf"),
    ("latex", "text/latex"),
    ("json", "application/json"),
    ("javascript", "application/javascript"),
    ("data", "e2b/data"),
    ("chart", "e2b/chart"),
];

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Line {
    NumberOfExecutions {
        execution_count: u64,
    },
    /// `timestamp` is in nanoseconds since the epoch.
    Stdout {
        text: String,
        timestamp: u64,
    },
    Stderr {
        text: String,
        timestamp: u64,
    },
    Result {
        is_main_result: bool,
        #[serde(flatten)]
        formats: Map<String, Value>,
        extra: Map<String, Value>,
    },
    Error {
        name: String,
        value: String,
        traceback: String,
    },
    Keepalive,
    EndOfExecution,
}

impl Line {
    fn result(bundle: Bundle, is_main_result: bool) -> Self {
        let mut extra = bundle.data;
        let known = FORMATS.iter().filter_map(|(field, kind)| Some((field.to_string(), extra.shift_remove(*kind)?)));
        let mut formats = Map::from_iter(known);
        if let Some(Value::String(text)) = formats.get_mut("text")
            && let Some(inner) = ['\'', '"'].iter().find_map(|quote| text.strip_prefix(*quote)?.strip_suffix(*quote))
        {
            *text = inner.to_owned();
        }
        Self::Result { is_main_result, formats, extra }
    }

    /// In ASCII alone, since Python's SDK also ends a line at U+0085 and U+2028.
    pub fn encode(&self) -> String {
        let json = serde_json::to_string(self).expect("lines have only text as keys") + "\n";
        if json.is_ascii() {
            return json;
        }
        let mut ascii = String::with_capacity(json.len());
        for unit in json.encode_utf16() {
            match u8::try_from(unit) {
                Ok(byte) if byte.is_ascii() => ascii.push(byte.into()),
                _ => _ = write!(ascii, "\\u{unit:04x}"),
            }
        }
        ascii
    }
}

impl From<Update> for Line {
    fn from(update: Update) -> Self {
        let timestamp = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as u64;
        match update {
            Update::Began(execution_count) => Self::NumberOfExecutions { execution_count },
            Update::Output(Output::Stream { name: Stream::Stdout, text }) => Self::Stdout { text, timestamp },
            Update::Output(Output::Stream { name: Stream::Stderr, text }) => Self::Stderr { text, timestamp },
            Update::Output(Output::ExecuteResult { bundle, .. }) => Self::result(bundle, true),
            Update::Output(Output::DisplayData(bundle)) => Self::result(bundle, false),
            Update::Output(Output::Error(raised)) => raised.into(),
        }
    }
}

impl From<Raised> for Line {
    fn from(raised: Raised) -> Self {
        Self::Error { traceback: raised.plain_traceback().join("\n"), name: raised.ename, value: raised.evalue }
    }
}
