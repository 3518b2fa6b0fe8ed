//! MCP tools as capabilities define them, with no tie to an MCP library.

mod call;
pub mod schema;
pub mod shorten;

use std::sync::OnceLock;
use std::time::Duration;

use base64::Engine;
pub use call::{Call, DEFAULT_MAX_CHARS};
use futures::future::BoxFuture;
use sandyard_protocol::error_code::MCP_META_KEY;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::{ApiError, ErrorCode};

/// Longer timeouts are taken as this one.
const MAX_TIMEOUT: Duration = Duration::from_secs(30 * 24 * 3600);

/// MCP's place for what a program reads and a model does not.
const META: &str = "_meta";

/// What `?tools=` picks from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Group {
    /// The lean set, with one tool for each job. It is served only when asked for.
    Core,
    Shell,
    Files,
    Code,
    Browser,
    Desktop,
}

impl Group {
    pub const ALL: [Self; 6] = [Self::Core, Self::Shell, Self::Files, Self::Code, Self::Browser, Self::Desktop];

    pub fn name(self) -> &'static str {
        match self {
            Self::Core => "core",
            Self::Shell => "shell",
            Self::Files => "files",
            Self::Code => "code",
            Self::Browser => "browser",
            Self::Desktop => "desktop",
        }
    }
}

/// The arguments of a tool that takes none.
#[derive(Debug, Deserialize, JsonSchema)]
pub struct NoArguments {}

pub type ToolResult = Result<ToolOutput, ToolError>;

/// A failure, which the model sees as text with `isError`. Any error of the REST API converts to it with `?`,
/// and keeps its code.
#[derive(Debug)]
pub struct ToolError {
    code: ErrorCode,
    message: String,
}

impl ToolError {
    pub fn new(code: ErrorCode, message: impl ToString) -> Self {
        Self { code, message: message.to_string() }
    }

    pub fn invalid(message: impl ToString) -> Self {
        Self::new(ErrorCode::InvalidRequest, message)
    }
}

impl<E: std::error::Error + Into<ApiError>> From<E> for ToolError {
    fn from(error: E) -> Self {
        Self { message: error.to_string(), code: error.into().code }
    }
}

/// The result of a call, in MCP's own form.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ToolOutput {
    pub content: Vec<Value>,
    #[serde(default)]
    pub is_error: bool,
    /// Whatever else another server's tool answered with.
    #[serde(flatten)]
    pub other: Map<String, Value>,
    /// Whether its images are only to be looked at, and so are scaled to the size that suits a model.
    #[serde(skip)]
    pub scales_images: bool,
}

impl ToolOutput {
    pub fn text(text: impl Into<String>) -> Self {
        Self::default().and_text(text)
    }

    pub fn failed(code: ErrorCode, message: impl ToString) -> Self {
        Self::text(message.to_string()).error(code)
    }

    /// `value` as JSON in one text part.
    pub fn json(value: &impl Serialize) -> Self {
        serde_json::to_string(value).map_or_else(|error| Self::failed(ErrorCode::Internal, error), Self::text)
    }

    pub fn image(bytes: &[u8], media_type: &str) -> Self {
        Self::default().and_image(bytes, media_type)
    }

    pub fn and_text(mut self, text: impl Into<String>) -> Self {
        let mut part = json!({"type": "text"});
        part["text"] = Value::String(text.into());
        self.content.push(part);
        self
    }

    pub fn and_image(self, bytes: &[u8], media_type: &str) -> Self {
        self.and_base64_image(base64::prelude::BASE64_STANDARD.encode(bytes), media_type)
    }

    pub fn and_base64_image(mut self, data: String, media_type: &str) -> Self {
        let mut part = json!({"type": "image", "mimeType": media_type});
        part["data"] = Value::String(data);
        self.content.push(part);
        self
    }

    /// Has the server scale its images. A screenshot whose pixels are coordinates must keep its size.
    pub fn scaled(self) -> Self {
        Self { scales_images: true, ..self }
    }

    pub fn error_if(self, code: Option<ErrorCode>) -> Self {
        code.into_iter().fold(self, Self::error)
    }

    /// Sets `isError`, with the code in `_meta`.
    pub fn error(mut self, code: ErrorCode) -> Self {
        if let Value::Object(meta) = self.other.entry(META).or_insert(json!({})) {
            meta.insert(MCP_META_KEY.into(), json!(code));
        }
        Self { is_error: true, ..self }
    }

    /// Undoes [`Self::error`].
    pub fn succeeded(mut self) -> Self {
        self.other.shift_remove(META);
        Self { is_error: false, ..self }
    }

    /// Why it failed, if it did. Another server's tool usually gives no code.
    pub fn code(&self) -> Option<ErrorCode> {
        let given = || ErrorCode::deserialize(&self.other.get(META)?[MCP_META_KEY]).ok();
        self.is_error.then(|| given().unwrap_or(ErrorCode::ExecutionFailed))
    }
}

impl From<ToolError> for ToolOutput {
    fn from(error: ToolError) -> Self {
        Self::failed(error.code, error.message)
    }
}

pub(crate) type ToolHandler = Box<dyn Fn(Call, Value) -> BoxFuture<'static, ToolResult> + Send + Sync>;

pub struct Tool {
    pub name: &'static str,
    pub group: Group,
    description: &'static str,
    read_only: bool,
    destructive: bool,
    hidden: bool,
    answers_early: bool,
    aliases: Vec<&'static str>,
    available: Option<Box<dyn Fn() -> bool + Send + Sync>>,
    generate_schema: fn(SchemaGenerator) -> Schema,
    schema: OnceLock<Value>,
    handler: ToolHandler,
}

impl Tool {
    pub(crate) fn new(
        name: &'static str,
        group: Group,
        description: &'static str,
        generate_schema: fn(SchemaGenerator) -> Schema,
        handler: ToolHandler,
    ) -> Self {
        let (read_only, destructive, hidden) = (false, false, false);
        Self {
            name,
            group,
            description,
            read_only,
            destructive,
            hidden,
            answers_early: group == Group::Core,
            aliases: vec![],
            available: None,
            generate_schema,
            schema: OnceLock::new(),
            handler,
        }
    }

    /// It changes nothing.
    pub fn read_only(&mut self) -> &mut Self {
        self.read_only = true;
        self
    }

    /// It can delete or overwrite.
    pub fn destructive(&mut self) -> &mut Self {
        self.destructive = true;
        self
    }

    /// A call that would outlast its client's timeout is answered with its output so far. So is any of the core set.
    pub fn answers_early(&mut self) -> &mut Self {
        self.answers_early = true;
        self
    }

    /// Another name that can be called but is not listed.
    pub fn alias(&mut self, name: &'static str) -> &mut Self {
        self.aliases.push(name);
        self
    }

    /// It can be called but is never listed.
    pub fn hidden(&mut self) -> &mut Self {
        self.hidden = true;
        self
    }

    /// It is listed only while this quick test holds. It can always be called, and should then say what is missing.
    pub fn available_when(&mut self, available: impl Fn() -> bool + Send + Sync + 'static) -> &mut Self {
        self.available = Some(Box::new(available));
        self
    }

    pub fn is_hidden(&self) -> bool {
        self.hidden
    }

    pub fn can_answer_early(&self) -> bool {
        self.answers_early
    }

    pub fn is_listed(&self) -> bool {
        !self.hidden && self.available.as_ref().is_none_or(|available| available())
    }

    pub fn answers_to(&self, name: &str) -> bool {
        self.name == name || self.aliases.contains(&name)
    }

    pub fn input_schema(&self) -> &Value {
        self.schema.get_or_init(|| schema::portable(self.generate_schema))
    }

    /// The entry of `tools/list`.
    pub fn definition(&self) -> Value {
        json!({
            "name": self.name,
            "description": self.description,
            "inputSchema": self.input_schema(),
            "annotations": {"readOnlyHint": self.read_only, "destructiveHint": self.destructive},
        })
    }

    pub async fn call(&self, call: Call, arguments: Value) -> ToolOutput {
        (self.handler)(call, arguments).await.unwrap_or_else(ToolOutput::from)
    }
}

/// Reads the `timeout` of a core tool, which is in seconds.
pub fn timeout(seconds: Option<f64>) -> Result<Option<Duration>, ToolError> {
    let read = |seconds: f64| Duration::try_from_secs_f64(seconds.min(MAX_TIMEOUT.as_secs_f64()));
    seconds
        .map(read)
        .transpose()
        .map_err(|_| ToolError::invalid("timeout is a number of seconds, and cannot be negative"))
}

/// Another MCP server, whose tools are known only at run time. Errors say why it gave no answer.
pub trait ToolServer: Send + Sync {
    fn name(&self) -> &str;

    /// With a prefix, its tools appear among ours as `{prefix}_{tool}`. With none, they keep their names.
    fn prefix(&self) -> Option<&str>;

    /// It can be called, but neither it nor its tools are listed unless asked for.
    fn is_hidden(&self) -> bool;

    /// The entries of its `tools/list`.
    fn tools(&self) -> BoxFuture<'_, Result<Vec<Value>, String>>;

    /// The input schema of a tool that it has listed before.
    fn known_schema(&self, tool: &str) -> Option<Value>;

    /// Quick for a tool that it has listed before.
    fn has_tool<'a>(&'a self, tool: &'a str) -> BoxFuture<'a, Result<bool, String>>;

    fn call<'a>(&'a self, tool: &'a str, arguments: Value) -> BoxFuture<'a, Result<ToolOutput, String>>;
}
