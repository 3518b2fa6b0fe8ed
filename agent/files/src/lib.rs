//! Reads, edits, searches, moves, watches and converts the sandbox's files.
//!
//! Each operation has a module, such as `content`, `editor`, `grep`, `tree` or `markdown`. These do blocking I/O with
//! the permissions in an [`Access`], and know nothing of HTTP. The service, [`Files`], runs them on blocking threads,
//! and `watch` shares one inotify instance among all watchers. `api` adapts the service to `/v1`, `/v2` and MCP.

mod access;
mod api;
mod archive;
mod attributes;
mod content;
mod directories;
mod download;
pub mod editor;
mod encoding;
mod entry;
mod error;
mod glob;
mod grep;
mod history;
mod in_place;
mod listing;
mod markdown;
mod paths;
mod service;
mod staging;
mod sudo;
pub mod text;
mod tree;
mod watch;

pub use access::Access;
pub use api::{read_form, read_text_field, register, serve_download, upload_error};
pub use directories::NewDirectories;
pub use download::Download;
pub use entry::Entry;
pub use error::{Error, Failure};
pub use in_place::InPlace;
pub use service::{Changes, Files};
pub use staging::overlay;
pub use tree::{DeleteRequest, MkdirRequest, TransferRequest};
pub use watch::{ChangeKind, EventPage, WatchEvent};
