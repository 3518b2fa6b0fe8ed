//! The agent as a process: what it does before it serves, and apart from serving.

mod accounts;
mod home;
mod init;
mod layout;
mod memory;
mod restart;
mod secrets;

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

pub use accounts::{write_passwd, write_user};
use anyhow::Context;
pub use home::{link_home, seed_home};
pub use init::{Role, STOP, split};
pub use layout::{is_mount_point, take_layout};
pub use memory::{release_memory_when_idle, tune_allocator};
pub use restart::{keep_binding, kept_binding, prepare_pod, record_exit_cause, restart_cause};
use rustix::process::{Resource, getrlimit, setrlimit};
pub use secrets::{hide_memory, take_variable};

const PROGRAM: &str = "sandyard-agent";
const OPEN_FILES: u64 = 65_536;

/// Copies the running program into `directory`, with no need of a shell or `cp` in the image.
pub fn install(directory: &Path) -> anyhow::Result<()> {
    let target = directory.join(PROGRAM);
    // A rename also replaces a copy that is running.
    let partial = directory.join(format!(".{PROGRAM}.{}", std::process::id()));
    let copy = || {
        fs::create_dir_all(directory)?;
        fs::copy(std::env::current_exe()?, &partial)?;
        fs::set_permissions(&partial, Permissions::from_mode(0o755))?;
        fs::rename(&partial, &target)?;
        copy_resolver(directory)
    };
    copy()
        .inspect_err(|_| drop(fs::remove_file(&partial)))
        .with_context(|| format!("cannot write {}", target.display()))
}

/// A pod without root mounts this copy, which the agent can edit for egress by name.
fn copy_resolver(directory: &Path) -> std::io::Result<()> {
    let resolver = directory.join("resolv.conf");
    // An earlier copy may belong to another user.
    let _ = fs::remove_file(&resolver);
    fs::write(&resolver, fs::read("/etc/resolv.conf").unwrap_or_default())?;
    fs::set_permissions(&resolver, Permissions::from_mode(0o644))
}

/// Runtimes often allow 1024 open files, which is fewer than our own limits on connections and sessions need.
pub fn raise_open_file_limit() {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.current.map(|current| current.max(limit.maximum.unwrap_or(OPEN_FILES).min(OPEN_FILES)));
    let _ = setrlimit(Resource::Nofile, limit);
}
