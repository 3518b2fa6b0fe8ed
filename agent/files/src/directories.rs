//! Parent directories that go away again if what they were made for fails.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

/// Directories that were made for something to go in. Dropped, it removes those that are still empty.
#[derive(Default)]
#[must_use]
pub struct NewDirectories(Vec<PathBuf>);

impl NewDirectories {
    /// Creates `directory` and those above it, as far as they are missing.
    pub fn create(directory: &Path) -> io::Result<Self> {
        let missing: Vec<&Path> = directory.ancestors().take_while(|ancestor| !ancestor.exists()).collect();
        let mut created = Self::default();
        for directory in missing.into_iter().rev() {
            match fs::create_dir(directory) {
                Ok(()) => created.0.push(directory.to_owned()),
                Err(error) if error.kind() == ErrorKind::AlreadyExists && directory.is_dir() => {}
                Err(error) => return Err(error),
            }
        }
        Ok(created)
    }

    pub(crate) fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.0.iter()
    }

    pub fn keep(mut self) {
        self.0.clear();
    }
}

impl Drop for NewDirectories {
    fn drop(&mut self) {
        let _ = self.0.iter().rev().try_for_each(fs::remove_dir);
    }
}
