//! The sandbox's shared Chromium, driven over the Chrome DevTools Protocol (CDP).
//!
//! `browser` keeps Chromium running, with the flags and profile from `launch`. A `session` is the `cdp` connection to
//! one run of it. `tab` follows each tab's events, and `page` holds the operations on a tab. `shared` is the state that
//! survives a restart, and `viewer` serves `/browser-ui`. `api` adapts these to `/v1`, `/v2`, MCP and the CDP relay.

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
mod origins;
mod page;
mod readiness;
mod recording;
mod requests;
mod rules;
mod session;
mod shared;
mod storage;
mod tab;
mod viewer;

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
