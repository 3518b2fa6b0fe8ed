//! The value of `EXTRA_MCP_SERVERS`.

use std::collections::BTreeMap;

use sandyard_core::lenient;
use serde::Deserialize;
use serde_json::{Map, Value};

const MAX_SERVERS: usize = 64;
/// Where MCP clients keep the entries in their own files.
const WRAPPERS: [&str; 2] = ["mcpServers", "servers"];
/// `type` adds nothing to `url` or `command`, and `disabled` is read before the rest.
const FIELDS: [&str; 10] = ["prefix", "hidden", "url", "headers", "command", "args", "env", "cwd", "type", "disabled"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ServerConfig {
    pub name: String,
    pub prefix: Option<String>,
    pub hidden: bool,
    /// The fields of its entry that mean nothing to us.
    pub unknown_fields: Vec<String>,
    /// An entry that cannot be used is kept with the reason, which its callers are told.
    pub transport: Result<Transport, String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Transport {
    Http { url: String, headers: BTreeMap<String, String> },
    Stdio { command: String, args: Vec<String>, env: BTreeMap<String, String>, cwd: Option<String> },
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Entry {
    prefix: Option<String>,
    hidden: bool,
    url: Option<String>,
    headers: BTreeMap<String, String>,
    command: Option<String>,
    args: Vec<String>,
    env: BTreeMap<String, String>,
    cwd: Option<String>,
}

impl ServerConfig {
    pub fn unusable(name: String, reason: String) -> Self {
        Self { name, prefix: None, hidden: false, unknown_fields: Vec::new(), transport: Err(reason) }
    }
}

/// Reads a map from name to entry, bare or wrapped. JSON5 allows for comments, trailing commas and a byte-order mark.
pub fn parse(text: &str) -> Result<Vec<ServerConfig>, String> {
    let document: Value = json5::from_str(text).map_err(|error| format!("it is not JSON: {error}"))?;
    let is_entry = |value: &Value| value["url"].is_string() || value["command"].is_string();
    let wrapped = WRAPPERS.iter().find_map(|name| document.get(name).filter(|inner| !is_entry(inner)));
    let mut entries: Map<String, Value> = match wrapped.unwrap_or(&document) {
        entry if is_entry(entry) => return Err(r#"it is one entry, which needs a name: {"NAME": {...}}"#.into()),
        Value::Object(entries) => entries.clone(),
        _ => return Err("it is not a JSON object".into()),
    };
    entries.retain(|_, entry| entry["disabled"] != true);
    if entries.len() > MAX_SERVERS {
        return Err(format!("it is over the limit of {MAX_SERVERS} servers"));
    }
    Ok(entries.into_iter().map(|(name, entry)| read_entry(name, entry)).collect())
}

fn read_entry(name: String, entry: Value) -> ServerConfig {
    let fields = entry.as_object().into_iter().flat_map(Map::keys);
    let unknown_fields = fields.filter(|field| !FIELDS.contains(&field.as_str())).cloned().collect();
    let entry: Entry = match lenient::from_value(entry, &name) {
        Ok(entry) => entry,
        Err(error) => return ServerConfig::unusable(name, error.to_string()),
    };
    let Entry { prefix, hidden, url, headers, command, args, env, cwd } = entry;
    let transport = match (url, command) {
        (Some(url), None) if url.starts_with("http://") || url.starts_with("https://") => {
            Ok(Transport::Http { url, headers })
        }
        (Some(_), None) => Err("its `url` must start with http:// or https://".into()),
        (None, Some(command)) => Ok(Transport::Stdio { command, args, env, cwd }),
        _ => Err("it needs either `url` or `command`".into()),
    };
    ServerConfig { name, prefix: prefix.filter(|prefix| !prefix.is_empty()), hidden, unknown_fields, transport }
}
