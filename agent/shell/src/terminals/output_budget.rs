//! One budget, over all terminals, for the output of finished commands whose callers asked for all of it.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::run::{OUTPUT_CHARACTERS, Run};

const MAX_KEPT_BYTES: usize = 32 << 20;

/// Newest first. Cheap to clone.
#[derive(Clone, Default)]
pub struct OutputBudget(Arc<Mutex<Vec<Weak<Run>>>>);

impl OutputBudget {
    /// Cuts the oldest outputs that do not fit to the usual length, except those that a caller is reading.
    pub fn add(&self, finished: &Arc<Run>) {
        let mut runs = self.0.lock();
        runs.insert(0, Arc::downgrade(finished));
        let mut total = 0;
        runs.retain(|run| {
            // Its terminal is the one holder that does not read.
            let has_reader = run.strong_count() > 1;
            let Some(run) = run.upgrade() else { return false };
            let transcript = &mut run.state.lock().transcript;
            total += transcript.size();
            let stays = total <= MAX_KEPT_BYTES || has_reader;
            if !stays {
                transcript.shorten(OUTPUT_CHARACTERS);
            }
            stays
        });
    }
}
