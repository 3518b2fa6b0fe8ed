//! EdgeBox's `fs_*` tools.

use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use sandyard_core::{Api, Call, Group, ToolError, ToolOutput, ToolResult};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::tools::{Picture, keep_first_lines};
use crate::content::{LineRange, MAX_READ_BYTES, NewContent};
use crate::entry::Entry;
use crate::listing;
use crate::paths::shown;
use crate::service::Files;
use crate::watch::ChangeKind;

const DEFAULT_WATCH_MILLIS: u64 = 5000;
const MAX_WATCH_MILLIS: u64 = 600_000;

pub fn register(api: &mut Api<'_, Files>) {
    let description = "List a directory one level deep, dotfiles included, with each entry's type, size and owner.";
    api.tool("fs_list", Group::Files, description, list).read_only();
    api.tool_with_call("fs_read", Group::Files, "Read a UTF-8 text file, or see an image.", read).read_only();
    let description = "Write a text file, replacing its content and creating missing parent directories.";
    api.tool("fs_write", Group::Files, description, write).destructive();
    let description = "Describe one file or directory: type, size, permissions, owner and time of change.";
    api.tool("fs_info", Group::Files, description, info).read_only();
    let description = "Watch a directory, but not its subdirectories, for the whole timeout, and list what changed.";
    api.tool("fs_watch", Group::Files, description, watch).read_only().answers_early();
}

#[derive(Deserialize, JsonSchema)]
struct PathArgument {
    /// Absolute, or relative to the workspace.
    path: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct EntryInfo {
    name: String,
    #[serde(rename = "type")]
    kind: &'static str,
    path: String,
    size: u64,
    mode: u32,
    permissions: String,
    owner: String,
    group: String,
    modified_time: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    symlink_target: Option<String>,
}

impl From<Entry> for EntryInfo {
    fn from(entry: Entry) -> Self {
        Self {
            name: entry.name(),
            kind: if entry.is_directory() { "dir" } else { "file" },
            path: shown(&entry.path),
            size: entry.own.len(),
            mode: entry.own.mode() & 0o777,
            permissions: entry.permissions(),
            modified_time: listing::modified_time(&entry.own),
            owner: entry.owner,
            group: entry.group,
            symlink_target: entry.link.map(shown),
        }
    }
}

async fn list(files: Files, PathArgument { path }: PathArgument) -> ToolResult {
    Ok(ToolOutput::json(&Vec::from_iter(files.entries(&path, 1).await?.into_iter().map(EntryInfo::from))))
}

async fn info(files: Files, PathArgument { path }: PathArgument) -> ToolResult {
    Ok(ToolOutput::json(&EntryInfo::from(files.entry(&path).await?)))
}

async fn read(files: Files, call: Call, PathArgument { path }: PathArgument) -> ToolResult {
    if let Some(picture) = Picture::read(&files, &path).await {
        return Ok(picture.after(ToolOutput::text(picture.description())));
    }
    let mut text = files.read(&path, LineRange::default(), MAX_READ_BYTES).await?.content;
    let is_long = text.chars().count() > call.max_chars();
    // In the text itself, so that no reader takes the start for the whole file.
    let note = is_long.then(|| keep_first_lines(&mut text, 0, call.room())).flatten();
    text.extend(note);
    Ok(ToolOutput::text(text))
}

#[derive(Deserialize, JsonSchema)]
struct WriteArguments {
    /// Absolute, or relative to the workspace.
    path: String,
    /// The whole text of the file.
    content: String,
}

async fn write(files: Files, WriteArguments { path, content }: WriteArguments) -> ToolResult {
    files.write(&path, NewContent { content, ..Default::default() }).await?;
    Ok(ToolOutput::text("File written successfully"))
}

#[derive(Deserialize, JsonSchema)]
struct WatchArguments {
    /// The directory: absolute, or relative to the workspace.
    path: String,
    /// How long to watch, in milliseconds; 5000 by default.
    #[serde(default)]
    timeout: Option<f64>,
}

async fn watch(files: Files, WatchArguments { path, timeout }: WatchArguments) -> ToolResult {
    let millis = timeout.filter(|millis| *millis != 0.0).unwrap_or(DEFAULT_WATCH_MILLIS as f64);
    if !(0.0..=MAX_WATCH_MILLIS as f64).contains(&millis) {
        return Err(ToolError::invalid(format!("timeout must be from 0 to {MAX_WATCH_MILLIS} milliseconds")));
    }
    let page = files.watch_briefly(&path, true).await?.collect(Duration::from_secs_f64(millis / 1000.0)).await;
    let mut events = Vec::new();
    for event in page.events {
        // EdgeBox reports a rename under the old name, then a creation under the new.
        let old_name = event.old_path.as_deref().and_then(|old| old.rsplit('/').next());
        events.extend(old_name.map(|name| json!({"name": name, "type": ChangeKind::Rename})));
        events.push(json!({"name": event.relative_path, "type": old_name.map_or(event.kind, |_| ChangeKind::Create)}));
    }
    let loss = if page.overflow { "; some events were lost" } else { "" };
    Ok(ToolOutput::json(
        &json!({"events": events, "message": format!("Watched directory {path} for {millis}ms{loss}")}),
    ))
}
