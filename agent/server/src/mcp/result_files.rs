//! Files that hold the results which did not fit in an answer.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::Arc;
use std::{fs, io};

use parking_lot::Mutex;
use sandyard_core::Context;
use sandyard_protocol::hello;

/// For all the files together, since they count against the sandbox's disk. The oldest are deleted first.
const MAX_BYTES: usize = 40 << 20;
const MAX_FILES: usize = 200;
const DIRECTORY: &str = "results";

pub struct ResultFiles {
    context: Context,
    /// Each with its size, oldest first.
    saved: Mutex<VecDeque<(PathBuf, usize)>>,
}

impl ResultFiles {
    pub fn of(context: &Context) -> Arc<Self> {
        context.shared(|| Self { context: context.clone(), saved: Mutex::default() })
    }

    pub fn new_name() -> String {
        format!("{:.8}", hello::nonce())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.context.runtime_dir(DIRECTORY).unwrap_or_default().join(name)
    }

    /// Blocks. The file appears whole, so a caller can wait for it to exist.
    pub fn save(&self, name: &str, bytes: &[u8]) -> io::Result<PathBuf> {
        if bytes.len() > MAX_BYTES {
            return Err(io::Error::other(format!("it is over the limit of {} MiB", MAX_BYTES >> 20)));
        }
        let path = self.context.runtime_dir(DIRECTORY)?.join(name);
        let mut saved = self.saved.lock();
        while (saved.len() >= MAX_FILES || saved.iter().map(|(_, size)| size).sum::<usize>() + bytes.len() > MAX_BYTES)
            && let Some((oldest, _)) = saved.pop_front()
        {
            let _ = fs::remove_file(oldest);
        }
        let unfinished = path.with_extension("part");
        let written = fs::write(&unfinished, bytes).and_then(|()| fs::rename(&unfinished, &path));
        written.inspect_err(|_| drop(fs::remove_file(&unfinished)))?;
        saved.push_back((path.clone(), bytes.len()));
        Ok(path)
    }
}
