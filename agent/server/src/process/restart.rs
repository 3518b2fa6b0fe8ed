//! What outlasts a restart of the server or of its container, and what Kubernetes is told of it.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use rustix::fs::MemfdFlags;
use sandyard_protocol::pod;

const TERMINATION_LOG: &str = "/dev/termination-log";
const SHARED_MEMORY: &str = "/dev/shm";
/// More than this on the state volume is not ours.
const MAX_STATE_BYTES: u64 = 16 << 20;

/// A file in memory that the init holds. Unlike the state volume, the user can neither fill nor delete it.
static BINDING: OnceLock<File> = OnceLock::new();
static CAUSE: OnceLock<String> = OnceLock::new();

/// The init of a pod calls it once, before the first server.
pub fn prepare_pod() {
    if let Ok(file) = rustix::fs::memfd_create("binding", MemfdFlags::CLOEXEC) {
        let _ = BINDING.set(file.into());
    }
    if std::process::id() != 1 {
        return;
    }
    // Or the kubelet would quote the end of the log as the cause.
    record_exit_cause("the agent was killed before it could record a cause");
    // Memory volumes outlive a container, and go on counting against the pod's limit where no guard sees them.
    remove_entries(Path::new(SHARED_MEMORY), |_| true);
    let state = std::env::var_os(pod::STATE_DIR_VARIABLE).map_or(pod::STATE_DIR.into(), PathBuf::from);
    let is_full = |volume: rustix::fs::StatVfs| {
        volume.f_bavail == 0 || (volume.f_blocks - volume.f_bfree) * volume.f_frsize > MAX_STATE_BYTES
    };
    let is_in_memory = rustix::fs::statfs(&state).is_ok_and(|volume| volume.f_type == libc::TMPFS_MAGIC);
    if is_in_memory && rustix::fs::statvfs(&state).is_ok_and(is_full) {
        remove_entries(&state, |path| !path.ends_with("binding") && !path.ends_with("restored"));
    }
}

fn remove_entries(folder: &Path, is_unwanted: impl Fn(&Path) -> bool) {
    for path in folder.read_dir().into_iter().flatten().flatten().map(|it| it.path()).filter(|it| is_unwanted(it)) {
        let _ = fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path));
    }
}

/// The binding that an earlier server of this container took.
pub fn kept_binding() -> Option<String> {
    let file = BINDING.get()?;
    let mut bytes = vec![0; file.metadata().ok()?.len() as usize];
    file.read_exact_at(&mut bytes, 0).ok()?;
    String::from_utf8(bytes).ok().filter(|binding| !binding.is_empty())
}

pub fn keep_binding(binding: &str) {
    if let Some(file) = BINDING.get() {
        let _ = file.set_len(0).and_then(|()| file.write_all_at(binding.as_bytes(), 0));
    }
}

/// Sets the container's termination message, where there is one.
pub fn record_exit_cause(cause: &str) {
    if std::process::id() == 1 || std::os::unix::process::parent_id() == 1 {
        let log = File::options().write(true).truncate(true).custom_flags(libc::O_NONBLOCK).open(TERMINATION_LOG);
        let _ = log.and_then(|mut log| log.write_all(cause.as_bytes()));
    }
}

/// Why the server before this one ended, if there was one.
pub fn restart_cause() -> Option<&'static str> {
    CAUSE.get().map(String::as_str)
}

pub(super) fn set_restart_cause(cause: String) {
    let _ = CAUSE.set(cause);
}
