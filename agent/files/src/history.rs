//! The editor's undo history.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

use crate::paths::real_path;

/// Over all files. The oldest steps are forgotten first.
const MAX_UNDO_STEPS: usize = 1000;
const MAX_UNDO_BYTES: usize = 32 << 20;

/// What files held before each edit, newest last.
#[derive(Default)]
pub struct History(Mutex<VecDeque<(PathBuf, Vec<u8>)>>);

impl History {
    pub fn push(&self, path: &Path, bytes: Vec<u8>) {
        let path = real_path(path);
        let mut steps = self.0.lock();
        steps.push_back((path, bytes));
        let mut total: usize = steps.iter().map(|(_, bytes)| bytes.len()).sum();
        while (steps.len() > MAX_UNDO_STEPS || total > MAX_UNDO_BYTES)
            && let Some((_, oldest)) = steps.pop_front()
        {
            total -= oldest.len();
        }
    }

    pub fn pop(&self, path: &Path) -> Option<Vec<u8>> {
        let path = real_path(path);
        let mut steps = self.0.lock();
        let newest = steps.iter().rposition(|(edited, _)| *edited == path)?;
        steps.remove(newest).map(|(_, bytes)| bytes)
    }

    pub fn forget(&self, path: &Path) {
        let path = real_path(path);
        self.0.lock().retain(|(edited, _)| *edited != path);
    }
}
