//! The kinds of output that a cell has, in the shapes of Jupyter's protocol.

use std::sync::LazyLock;

use regex::Regex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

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

    pub fn plain_text(&self) -> Option<&str> {
        self.data.get("text/plain")?.as_str()
    }

    /// Its picture in base64, with the media type.
    pub fn image(&self) -> Option<(&str, &'static str)> {
        let types = ["image/png", "image/jpeg", "image/webp", "image/gif"];
        types.into_iter().find_map(|media_type| Some((self.data.get(media_type)?.as_str()?, media_type)))
    }

    pub(crate) fn display_id(&self) -> Option<&Value> {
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
