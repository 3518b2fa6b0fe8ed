//! The state that the browser, its session and its tabs all use.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering};

use parking_lot::Mutex;
use sandyard_desktop::Desktop;
use tokio::time::Instant;

use crate::dialogs::Dialogs;
use crate::downloads::Downloads;
use crate::origins::Origins;
use crate::requests::Requests;
use crate::rules::Rules;

/// The state that survives a restart of Chromium.
pub struct Shared {
    pub rules: Mutex<Rules>,
    pub requests: Requests,
    pub dialogs: Dialogs,
    pub downloads: Downloads,
    pub origins: Origins,
    pub desktop: Arc<Desktop>,
    pub profile: PathBuf,
    pub tab_closed_at: Mutex<Instant>,
    /// Of the run that we last connected to.
    pub process_id: AtomicU32,
    pub allows_file_pickers: AtomicBool,
    /// How many people have `/browser-ui` open.
    pub viewers: AtomicUsize,
}

impl Shared {
    pub fn has_viewers(&self) -> bool {
        self.viewers.load(Ordering::SeqCst) > 0
    }
}
