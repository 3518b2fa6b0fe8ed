//! Starting, following, freezing and ending processes.
//!
//! A [`Command`] says what to run, and as whom. Started, it is a [`Process`], on pipes or on a [`Terminal`], whose
//! output a task carries to each [`Follower`]. [`ProcessInfo`] is any process of the container, as `/proc` shows it.

mod changes;
mod command;
mod freeze;
mod limits;
mod moment;
mod oom;
mod pump;
mod running;
mod terminal;
mod tree;

use std::process::ExitStatus;

pub use changes::ChangeMark;
pub use command::{Command, Io, Options};
pub use freeze::FreezeGuard;
pub use limits::lower_priority_of_children;
pub use moment::{Moment, is_gvisor, newest_pid};
pub use oom::{count_memory_guard_kills, kernel_kills, memory_guard_kills, prepare_oom_score};
pub use running::{Event, Follower, Outcome, Process, Stream};
pub use rustix::process::Signal;
pub use terminal::{Pty, Terminal};
pub use tree::{
    KILL_WAIT, ProcessInfo, all_processes, process_tree, signal, signal_all, signal_group, signal_tree, terminate,
    user_processes,
};

/// The status as a shell reports it: the exit code, or 128 plus the number of the signal.
pub fn exit_code(status: ExitStatus) -> i32 {
    use std::os::unix::process::ExitStatusExt;
    status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0))
}
