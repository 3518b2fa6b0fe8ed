//! What an interpreter is started with, and what it is given to run.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use sandyard_core::User;
use tokio_util::sync::CancellationToken;

use crate::catalog::Runtime;
use crate::feed::Feed;
use crate::outcome::{Echo, MAX_TEXT_CHARS};

/// What to start, where and as whom.
#[derive(Clone, Debug)]
pub struct Launch {
    pub runtime: Arc<Runtime>,
    pub cwd: PathBuf,
    pub user: User,
    /// Code that a kernel runs, unseen, before its first cell.
    pub prelude: Option<String>,
    /// The interpreter cuts the text of one message at this length.
    pub max_message_chars: usize,
}

impl Launch {
    pub fn new(runtime: Arc<Runtime>, cwd: PathBuf, user: User) -> Self {
        Self { runtime, cwd, user, prelude: None, max_message_chars: MAX_TEXT_CHARS }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Cell {
    pub code: String,
    pub timeout: Duration,
    pub typescript: bool,
    /// No cell follows, so Node.js runs until it has nothing left to do, as for a script.
    pub last: bool,
    /// It is ours, and leaves no trace in a kernel's history.
    pub silent: bool,
    /// Interrupts this cell and no other, or keeps it from starting.
    pub cancelled: CancellationToken,
    pub echo: Option<Echo>,
    pub feed: Option<Feed>,
    /// Environment variables that last for this cell. Java has them as system properties.
    pub env: BTreeMap<String, String>,
}
