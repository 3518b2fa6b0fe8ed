//! One line of JSON for each call, on standard output. Lines are written in batches, away from the requests.

use std::borrow::Cow;
use std::io::Write;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;
use prometheus::IntCounter;
use serde::Serialize;

use crate::address::SandboxPath;
use crate::refusal::Cause;

const FLUSH_INTERVAL: Duration = Duration::from_millis(100);
/// Past this the output is stalled, and lines are dropped and counted rather than requests kept waiting.
const MAX_PENDING_BYTES: usize = 8 << 20;
const MAX_ROUTE_BYTES: usize = 200;
/// Tickets and generated keys are at least this long, and the ids in routes are shorter.
const SECRET_LENGTH: usize = 38;

#[derive(Serialize)]
pub(crate) struct Line<'a> {
    pub timestamp: Timestamp,
    pub level: &'static str,
    pub target: &'static str,
    pub request_id: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trace_id: Option<&'a str>,
    pub client: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sandbox: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub team: Option<&'a str>,
    pub method: &'a str,
    pub route: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool: Option<&'a str>,
    pub credential: &'static str,
    pub status: u16,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<Cause>,
    pub duration_ms: f64,
}

pub(crate) struct Audit {
    pending: Mutex<Vec<u8>>,
    dropped: IntCounter,
}

impl Audit {
    pub fn new(dropped: IntCounter) -> Self {
        Self { pending: Mutex::default(), dropped }
    }

    pub fn write(&self, line: &Line<'_>) {
        let mut pending = self.pending.lock();
        if pending.len() > MAX_PENDING_BYTES {
            return self.dropped.inc();
        }
        serde_json::to_writer(&mut *pending, line).expect("a line is plain data");
        pending.push(b'\n');
    }

    pub async fn flush_periodically(&self) {
        loop {
            tokio::time::sleep(FLUSH_INTERVAL).await;
            self.flush().await;
        }
    }

    pub async fn flush(&self) {
        let lines = {
            let mut pending = self.pending.lock();
            // The next batch is likely as large, and growing to that would copy it under the lock.
            let next = Vec::with_capacity(pending.len() + pending.len() / 4);
            std::mem::replace(&mut *pending, next)
        };
        if !lines.is_empty() {
            let _ = tokio::task::spawn_blocking(move || std::io::stdout().lock().write_all(&lines)).await;
        }
    }
}

/// What may be logged of a path: no ticket, whether right, mistyped or misplaced, and nothing of a previewed app's.
pub fn route(path: &str, preview_port: Option<u16>) -> Cow<'_, str> {
    if let Some(port) = preview_port {
        return format!("/proxy/{port}").into();
    }
    let path = SandboxPath::parse(path).map_or(path, |sandbox| sandbox.rest);
    if path.len() < SECRET_LENGTH && !path.contains("/t/") {
        return path.into();
    }
    let before = [""].into_iter().chain(path.split('/'));
    let shown =
        |(segment, before): (_, &str)| if before == "t" || str::len(segment) >= SECRET_LENGTH { "*" } else { segment };
    let mut route = path.split('/').zip(before).map(shown).collect::<Vec<_>>().join("/");
    route.truncate(route.floor_char_boundary(MAX_ROUTE_BYTES));
    route.strip_prefix("/t/*/").map_or_else(|| route.clone(), |rest| format!("/{rest}")).into()
}
