//! One shared Chromium, driven over the DevTools protocol.
//!
//! `browser` keeps it running, `session` is our connection to one run, `tab` follows each tab's events, and `page`
//! holds what can be done in a tab. `api` adapts these to `/v1`, `/v2`, MCP and the CDP relay.

pub mod address;
mod api;
mod browser;
pub mod cdp;
mod console;
mod cookies;
mod dialogs;
mod downloads;
mod error;
mod files;
pub mod keys;
mod launch;
mod page;
mod recording;
mod requests;
mod rules;
mod session;
mod storage;
mod tab;

pub use api::register;
pub use error::{Error, Result};
pub use launch::split_arguments;

/// The most that is kept of one text that a page made, such as a logged line, a URL or a header.
const MAX_KEPT_TEXT_BYTES: usize = 8 << 10;

fn shortened(text: &str) -> String {
    if text.len() <= MAX_KEPT_TEXT_BYTES {
        return text.to_owned();
    }
    format!("{}…", &text[..text.floor_char_boundary(MAX_KEPT_TEXT_BYTES)])
}
