//! A running build's ConfigMap: its plan, its log, and the sign that a replica is still at work on it.

use std::time::Duration;

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::Plan;
use crate::e2b::error::{Error, Result};
use crate::e2b::objects::{Kind, Object};
use crate::e2b::templates::Failure;
use crate::fleet::team::Team;

const WRITE_INTERVAL: Duration = Duration::from_secs(1);
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(5);
const ABANDONED_AFTER: SignedDuration = SignedDuration::from_secs(30);
/// Past this, commands' output is left out. A ConfigMap holds 1 MiB.
const MAX_OUTPUT_BYTES: usize = 256 << 10;
const MAX_LOG_BYTES: usize = 640 << 10;
const MAX_LINE_BYTES: usize = 2048;

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Progress {
    pub(super) plan: Plan,
    pub(super) attempt: u32,
    pub(super) written_at: Timestamp,
    pub(super) entries: Vec<Entry>,
}

impl Kind for Progress {
    const NAME: &str = "build";
}

/// As the API shows it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Entry {
    timestamp: Timestamp,
    level: String,
    message: String,
    step: String,
}

impl Progress {
    pub(super) fn new(plan: Plan) -> Self {
        Self { plan, attempt: 1, written_at: Timestamp::now(), entries: Vec::new() }
    }

    pub(super) fn is_abandoned(&self, now: Timestamp) -> bool {
        now.duration_since(self.written_at) > ABANDONED_AFTER
    }
}

impl Entry {
    fn size(&self) -> usize {
        serde_json::to_vec(self).map_or(0, |json| json.len())
    }
}

pub struct Log {
    state: Mutex<State>,
    closed: CancellationToken,
}

struct State {
    step: String,
    unwritten: Vec<Entry>,
    bytes: usize,
    is_cut: bool,
}

/// Cuts one stream of a command into lines for the log.
pub struct Lines<'a> {
    log: &'a Log,
    line: Vec<u8>,
}

impl Log {
    pub fn resume(progress: &Progress, step: &str) -> Self {
        let bytes = progress.entries.iter().map(Entry::size).sum();
        let state = State { step: step.to_owned(), unwritten: Vec::new(), bytes, is_cut: false };
        Self { state: Mutex::new(state), closed: CancellationToken::new() }
    }

    pub fn enter(&self, step: &str) {
        step.clone_into(&mut self.state.lock().step);
    }

    pub fn info(&self, message: impl AsRef<str>) {
        self.add("info", message.as_ref());
    }

    pub fn warn(&self, message: impl AsRef<str>) {
        self.add("warn", message.as_ref());
    }

    pub fn fail(&self, message: &str) -> Failure {
        self.add("error", message);
        let message = message[..message.floor_char_boundary(2 * MAX_LINE_BYTES)].to_owned();
        Failure { message, step: self.state.lock().step.clone() }
    }

    pub fn lines(&self) -> Lines<'_> {
        Lines { log: self, line: Vec::new() }
    }

    fn output(&self, line: &[u8]) {
        let (is_full, was_cut) = {
            let mut state = self.state.lock();
            let is_full = state.bytes > MAX_OUTPUT_BYTES;
            (is_full, std::mem::replace(&mut state.is_cut, is_full))
        };
        if !is_full {
            self.info(String::from_utf8_lossy(line));
        } else if !was_cut {
            self.warn(format!("The log is at its limit of {MAX_OUTPUT_BYTES} bytes. Further output is left out."));
        }
    }

    fn add(&self, level: &str, message: &str) {
        let mut state = self.state.lock();
        let message = message[..message.floor_char_boundary(MAX_LINE_BYTES)].to_owned();
        let entry = Entry { timestamp: Timestamp::now(), level: level.to_owned(), message, step: state.step.clone() };
        state.bytes += entry.size();
        if state.bytes <= MAX_LOG_BYTES {
            state.unwritten.push(entry);
        }
    }

    pub fn close(&self) {
        self.closed.cancel();
    }

    /// Writes the log until it is closed. Fails once the build has been deleted, or taken over by another replica.
    pub async fn publish(&self, team: &Team, progress: &mut Object<Progress>) -> Result<()> {
        let (mut saved_at, mut saved) = (Instant::now(), progress.value.entries.len());
        loop {
            let is_last = tokio::time::timeout(WRITE_INTERVAL, self.closed.cancelled()).await.is_ok();
            progress.value.entries.append(&mut self.state.lock().unwritten);
            if !is_last && progress.value.entries.len() == saved && saved_at.elapsed() < HEARTBEAT_INTERVAL {
                continue;
            }
            progress.value.written_at = Timestamp::now();
            match progress.save(team).await {
                Ok(true) if is_last => return Ok(()),
                Ok(true) => (saved_at, saved) = (Instant::now(), progress.value.entries.len()),
                Ok(false) => return Err(Error::failed("the build was deleted, or another replica has taken it over")),
                Err(error) if is_last => return Err(error),
                Err(error) => tracing::warn!(%error, "cannot write a build's log"),
            }
        }
    }
}

impl Lines<'_> {
    pub fn push(&mut self, bytes: &[u8]) {
        for byte in bytes {
            // A progress bar ends its lines with a carriage return.
            if !matches!(byte, b'\n' | b'\r') {
                self.line.push(*byte);
            }
            if matches!(byte, b'\n' | b'\r') || self.line.len() >= MAX_LINE_BYTES {
                self.flush();
            }
        }
    }

    fn flush(&mut self) {
        if !self.line.is_empty() {
            self.log.output(&self.line);
            self.line.clear();
        }
    }
}

impl Drop for Lines<'_> {
    fn drop(&mut self) {
        self.flush();
    }
}
