//! What programs answer to `--version`.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;

use crate::Context;

/// Remembers each program's version until its file changes.
pub struct VersionCache {
    limit: Duration,
    pick: fn(&str) -> Option<&str>,
    known: Mutex<HashMap<PathBuf, (SystemTime, String)>>,
}

impl VersionCache {
    /// A program has `limit` to answer, and `pick` finds the version in what it printed.
    pub fn new(limit: Duration, pick: fn(&str) -> Option<&str>) -> Self {
        Self { limit, pick, known: Mutex::default() }
    }

    pub async fn get(&self, context: &Context, program: &Path) -> Option<String> {
        let modified = program.metadata().and_then(|file| file.modified()).ok()?;
        if let Some((_, version)) = self.known.lock().get(program).filter(|(seen, _)| *seen == modified) {
            return Some(version.clone());
        }
        let output = context.command(program).arg("--version").output(self.limit).await.ok()?;
        let version = (self.pick)(&String::from_utf8_lossy(&output.stdout))?.to_owned();
        self.known.lock().insert(program.to_owned(), (modified, version.clone()));
        Some(version)
    }
}
