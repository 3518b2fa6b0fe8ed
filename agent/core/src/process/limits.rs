//! The priority of child processes, and the error message for a spawn that hits the process limit.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::process::{Pid, Resource};

use super::tree::all_processes;
use crate::cgroup::Cgroup;

/// At this niceness, about seventy busy processes together get as much of the processor as one thread of the agent.
const CHILD_NICENESS: i32 = 19;

static LOWERS_PRIORITY: AtomicBool = AtomicBool::new(false);

/// From now on children run at a lower priority than the agent. In a container with a CPU share of its own that
/// costs them nothing, since niceness only divides that share.
pub fn lower_priority_of_children() {
    LOWERS_PRIORITY.store(true, Ordering::Relaxed);
}

/// Takes the result of starting the leader of a process group.
pub(super) fn started(result: io::Result<tokio::process::Child>) -> io::Result<tokio::process::Child> {
    let child = result.map_err(name_process_limit)?;
    if LOWERS_PRIORITY.load(Ordering::Relaxed)
        && let Some(leader) = child.id().and_then(|pid| Pid::from_raw(pid.cast_signed()))
    {
        let _ = rustix::process::setpriority_pgrp(Some(leader), CHILD_NICENESS);
    }
    Ok(child)
}

fn name_process_limit(error: io::Error) -> io::Error {
    if error.raw_os_error() != Some(libc::EAGAIN) {
        return error;
    }
    let group = Cgroup::own("pids");
    let running = group.number("pids.current").unwrap_or_else(|| all_processes().map(|it| it.threads).sum());
    // The limit of a pod is not visible inside it, but it is what is running now.
    let limits = [group.number("pids.max"), rustix::process::getrlimit(Resource::Nproc).current, Some(running)];
    let limit = limits.into_iter().flatten().min().unwrap_or(running);
    let message = format!("the sandbox is at its limit of {limit} processes and threads; end some, and call again");
    io::Error::new(error.kind(), message)
}
