//! MCP tools as capabilities define them, with no tie to an MCP library.

use base64::Engine;
use futures::future::BoxFuture;
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::Caller;

/// What `?tools=` picks from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Group {
    Shell,
    Files,
    Code,
    Browser,
    Desktop,
}

impl Group {
    pub const ALL: [Self; 5] = [Self::Shell, Self::Files, Self::Code, Self::Browser, Self::Desktop];

    pub fn name(self) -> &'static str {
        match self {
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

/// A failure, which the model sees as text with `isError`. Any error converts to it with `?`.
#[derive(Debug)]
pub struct ToolError(pub String);

impl ToolError {
    pub fn new(message: impl ToString) -> Self {
        Self(message.to_string())
    }
}

impl<E: std::error::Error> From<E> for ToolError {
    fn from(error: E) -> Self {
        Self(error.to_string())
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
}

impl ToolOutput {
    pub fn text(text: impl Into<String>) -> Self {
        Self::default().and_text(text)
    }

    /// `value` as JSON in one text part.
    pub fn json(value: &impl Serialize) -> Self {
        serde_json::to_string(value).map_or_else(|error| Self::text(error.to_string()).error(), Self::text)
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

    /// Sets `isError`.
    pub fn error(self) -> Self {
        Self { is_error: true, ..self }
    }
}

impl From<ToolError> for ToolOutput {
    fn from(error: ToolError) -> Self {
        Self::text(error.0).error()
    }
}

pub(crate) type ToolHandler = Box<dyn Fn(Caller, Value) -> BoxFuture<'static, ToolResult> + Send + Sync>;

pub struct Tool {
    pub name: &'static str,
    pub group: Group,
    description: &'static str,
    read_only: bool,
    destructive: bool,
    hidden: bool,
    aliases: Vec<&'static str>,
    available: Option<Box<dyn Fn() -> bool + Send + Sync>>,
    schema: fn(SchemaGenerator) -> Schema,
    handler: ToolHandler,
}

impl Tool {
    pub(crate) fn new(
        name: &'static str,
        group: Group,
        description: &'static str,
        schema: fn(SchemaGenerator) -> Schema,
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
            aliases: vec![],
            available: None,
            schema,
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

    pub fn is_listed(&self) -> bool {
        !self.hidden && self.available.as_ref().is_none_or(|available| available())
    }

    pub fn answers_to(&self, name: &str) -> bool {
        self.name == name || self.aliases.contains(&name)
    }

    /// The entry of `tools/list`. Its schema has no references, which many model providers refuse.
    pub fn definition(&self) -> Value {
        let settings = SchemaSettings::draft2020_12().with(|settings| settings.inline_subschemas = true);
        let mut schema = (self.schema)(settings.into_generator());
        for noise in ["$schema", "title", "description"] {
            schema.remove(noise);
        }
        schema.insert("type".into(), "object".into());
        schema.ensure_object().entry("properties").or_insert(json!({}));
        schemars::transform::Transform::transform(&mut schemars::transform::RecursiveTransform(simplify), &mut schema);
        json!({
            "name": self.name,
            "description": self.description,
            "inputSchema": schema,
            "annotations": {"readOnlyHint": self.read_only, "destructiveHint": self.destructive},
        })
    }

    pub async fn call(&self, caller: Caller, arguments: Value) -> ToolOutput {
        (self.handler)(caller, arguments).await.unwrap_or_else(ToolOutput::from)
    }
}

/// Drops what tells a model nothing and upsets strict clients: Rust's number formats, and `null` for optional fields.
fn simplify(schema: &mut Schema) {
    let Some(fields) = schema.as_object_mut() else { return };
    if let Some(Value::Array(choices)) = fields.get("anyOf")
        && let [Value::Object(present), absent] = &choices[..]
        && absent["type"] == "null"
    {
        let present = present.clone();
        fields.shift_remove("anyOf");
        for (name, value) in present {
            fields.entry(name).or_insert(value);
        }
    }
    if let Some(Value::Array(values)) = fields.get_mut("enum") {
        values.retain(|value| !value.is_null());
    }
    if let Some(kind) = fields.get_mut("type")
        && let Some([present, absent]) = kind.as_array().map(Vec::as_slice)
        && absent == "null"
    {
        *kind = present.clone();
    }
    let is_number = fields.get("type").is_some_and(|kind| kind == "integer" || kind == "number");
    fields.retain(|name, value| !(name == "format" && is_number || name == "default" && value.is_null()));
}

/// Another MCP server, whose tools are known only at run time. Errors say why it gave no answer.
pub trait ToolServer: Send + Sync {
    fn name(&self) -> &str;

    /// With a prefix, its tools appear among ours as `{prefix}_{tool}`.
    /// With none, only those whose names start with `{name}_` appear.
    fn prefix(&self) -> Option<&str>;

    /// It can be called, but neither it nor its tools are listed unless asked for.
    fn is_hidden(&self) -> bool;

    /// The entries of its `tools/list`.
    fn tools(&self) -> BoxFuture<'_, Result<Vec<Value>, String>>;

    /// Quick for a tool that it has listed before.
    fn has_tool<'a>(&'a self, tool: &'a str) -> BoxFuture<'a, Result<bool, String>>;

    fn call<'a>(&'a self, tool: &'a str, arguments: Value) -> BoxFuture<'a, Result<ToolOutput, String>>;
}
