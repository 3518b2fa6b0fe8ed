//! The adapters: `/v1`, `/v2` and MCP.

mod download;
mod edgebox;
mod editor;
mod failure;
mod markdown;
mod shared;
mod tools;
mod upload;
mod v1;
mod v2;
mod watch;

use sandyard_core::Registry;
use serde_json::{Map, Value};

pub use self::download::serve_download;
pub use self::upload::{read_form, read_text_field, upload_error};
use crate::service::Files;

/// None of them needs anything from the image.
const CAPABILITIES: [&str; 12] = [
    "native",
    "read",
    "write",
    "replace",
    "search",
    "find",
    "grep",
    "glob",
    "list",
    "download",
    "str_replace_editor",
    "watch",
];

/// Gives the service, for other adapters to share.
pub fn register(registry: &mut Registry) -> Files {
    let files = Files::new(registry.context().clone());
    registry
        .capability("files", || async { Map::from_iter(CAPABILITIES.map(|name| (name.into(), Value::Bool(true)))) });
    let api = &mut registry.api(files.clone());
    v1::register(api);
    v2::register(api);
    upload::register(api);
    download::register(api);
    watch::register(api);
    tools::register(api);
    editor::register(api);
    edgebox::register(api);
    markdown::register(api);
    files
}
