//! A file as envd describes it.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;

use sandyard_files::Entry;
use serde::Serialize;

/// A file's metadata is kept in extended attributes whose names start with this.
pub const METADATA_PREFIX: &str = "user.e2b.";

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct EntryInfo {
    name: String,
    path: String,
    /// Of a link's target, as is `mode`. Sockets, pipes and devices have none.
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    kind: Option<&'static str>,
    /// Protocol Buffers write 64-bit numbers as text.
    size: String,
    mode: u32,
    permissions: String,
    owner: String,
    group: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    modified_time: Option<jiff::Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    symlink_target: Option<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    is_symlink: bool,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    metadata: BTreeMap<String, String>,
}

impl From<Entry> for EntryInfo {
    fn from(entry: Entry) -> Self {
        let kind = match &entry.followed {
            Some(found) if found.is_dir() => Some("FILE_TYPE_DIRECTORY"),
            Some(found) => found.is_file().then_some("FILE_TYPE_FILE"),
            None => Some("FILE_TYPE_SYMLINK"),
        };
        // A link that leads nowhere has only its text to go by.
        let dangling = entry.link.as_ref().map(|link| entry.path.parent().unwrap_or(&entry.path).join(link));
        let metadata = entry
            .attributes
            .iter()
            .filter_map(|(name, value)| Some((name.strip_prefix(METADATA_PREFIX)?.to_owned(), value.clone())));
        Self {
            name: entry.name(),
            path: entry.path.to_string_lossy().into_owned(),
            kind,
            size: entry.own.len().to_string(),
            mode: entry.followed.as_ref().unwrap_or(&entry.own).mode() & 0o777,
            permissions: entry.permissions().replace('l', "L"),
            modified_time: entry.own.modified().ok().and_then(|time| time.try_into().ok()),
            symlink_target: entry.resolved.or(dangling).map(|target| target.to_string_lossy().into_owned()),
            is_symlink: entry.link.is_some(),
            metadata: metadata.collect(),
            owner: entry.owner,
            group: entry.group,
        }
    }
}
