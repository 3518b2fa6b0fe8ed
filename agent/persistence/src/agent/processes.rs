//! The sandbox's processes, as the thread that saves and restores sees them.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use sandyard_core::{Context, privileges, process};
use tokio::runtime::Handle;

use crate::Processes;

pub struct Sandbox {
    pub context: Context,
    pub runtime: Handle,
}

impl Sandbox {
    /// A warm pod's helpers have files open, and have read others that are about to change.
    pub fn kill(&self) {
        let context = self.context.clone();
        self.wait(async move { context.kill_user_processes().await });
    }

    /// As a task, since a thread that it started from here would be root permanently.
    fn wait<T: Send + 'static>(&self, work: impl Future<Output = T> + Send + 'static) -> Option<T> {
        self.runtime.block_on(self.runtime.spawn(work)).ok()
    }
}

impl Processes for Sandbox {
    fn freeze(&self) -> Box<dyn Send> {
        let context = self.context.clone();
        Box::new(self.wait(async move { context.freeze().await }).expect("the runtime outlasts every save"))
    }

    fn mapped_files(&self) -> Vec<PathBuf> {
        let mut paths = Vec::new();
        for pid in process::user_processes().iter().map(|process| process.pid) {
            let maps = privileges::as_owner_of(pid, || std::fs::read(format!("/proc/{pid}/maps"))).unwrap_or_default();
            // A browser has thousands of mappings and few of this kind, so only those lines are taken apart.
            for start in memchr::memmem::find_iter(&maps, b" rw-s ") {
                let line = maps[start..].split(|byte| *byte == b'\n').next().unwrap_or_default();
                let path = line.iter().position(|byte| *byte == b'/').map(|slash| &line[slash..]);
                paths.extend(path.map(|path| PathBuf::from(OsStr::from_bytes(path))));
            }
        }
        paths
    }
}
