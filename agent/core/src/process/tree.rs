//! Signals for a process, its group, or everything that it started.

use std::io;
use std::process::{Command, ExitStatus, Stdio};
use std::time::Duration;

use rustix::io::Errno;
use rustix::process::{Pid, Signal};
use tokio::process::Child;

/// How long to wait for a killed process, which may be out of reach or stuck in the kernel.
pub const KILL_WAIT: Duration = Duration::from_secs(5);

fn as_pid(pid: u32) -> Option<Pid> {
    // As a group, 1 would mean every process.
    Pid::from_raw(i32::try_from(pid).ok().filter(|pid| *pid > 1)?)
}

/// Signals one process. False if it has gone.
pub fn signal(pid: u32, signal: Signal) -> bool {
    match as_pid(pid).map(|pid| rustix::process::kill_process(pid, signal)) {
        Some(Err(Errno::PERM)) => {
            signal_as_root(&[pid], signal);
            true
        }
        sent => sent == Some(Ok(())),
    }
}

fn is_out_of_reach(process: &ProcessInfo) -> bool {
    as_pid(process.pid).is_some_and(|pid| rustix::process::test_kill_process(pid) == Err(Errno::PERM))
}

/// An agent without root reaches what was started through `sudo` only through `sudo`. Does not wait for the delivery.
fn signal_as_root(pids: &[u32], signal: Signal) {
    let mut sudo = Command::new("sudo");
    sudo.args(["-n", "sh", "-c", r#"kill "$@""#, "sh", &format!("-{}", signal.as_raw())]);
    sudo.args(pids.iter().map(u32::to_string)).env_clear().env("PATH", "/usr/bin:/bin").current_dir("/");
    sudo.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    let _ = std::thread::Builder::new().spawn(move || sudo.status());
}

/// Signals the process group that `leader` leads or led. False if it is empty.
pub fn signal_group(leader: u32, signal: Signal) -> bool {
    as_pid(leader).is_some_and(|leader| rustix::process::kill_process_group(leader, signal).is_ok())
}

/// Signals `root`, its group, and each of its [`process_tree`] that left the group. None is signalled twice.
pub fn signal_tree(root: u32, signal: Signal) {
    let (privileged, family): (Vec<_>, Vec<_>) = process_tree(root).into_iter().partition(is_out_of_reach);
    signal_group(root, signal);
    if !privileged.is_empty() {
        signal_as_root(&Vec::from_iter(privileged.iter().map(|process| process.pid)), signal);
    }
    for process in family.iter().filter(|process| process.group != root) {
        self::signal(process.pid, signal);
    }
}

/// Asks a child and all that it started to end, and kills what is left once the child has ended or `grace` has passed.
pub async fn terminate(child: &mut Child, grace: Duration) -> io::Result<ExitStatus> {
    if let Some(pid) = child.id() {
        signal_tree(pid, Signal::TERM);
        let _ = tokio::time::timeout(grace, child.wait()).await;
        signal_tree(pid, Signal::KILL);
    }
    tokio::time::timeout(KILL_WAIT, child.wait()).await?
}

/// Any process, as `/proc` shows it.
pub struct ProcessInfo {
    pub pid: u32,
    pub parent: u32,
    pub group: u32,
    pub session: u32,
    /// Its program's name, cut to 15 bytes.
    pub name: String,
    /// The device number of its terminal, or 0.
    pub terminal: i32,
    pub threads: u64,
    /// In clock ticks since boot.
    pub started: u64,
    /// Its own time on a processor, and that of the children that it has waited for.
    pub cpu_ticks: u64,
    state: char,
}

impl ProcessInfo {
    /// It only waits for its parent to take its exit status.
    pub fn has_ended(&self) -> bool {
        matches!(self.state, 'Z' | 'X') && self.threads <= 1
    }

    pub fn is_runnable(&self) -> bool {
        self.state == 'R'
    }

    pub fn is_stopped(&self) -> bool {
        matches!(self.state, 'T' | 't')
    }
}

/// `root`, every process in the group or session that it leads, and everything below those.
pub fn process_tree(root: u32) -> Vec<ProcessInfo> {
    with_descendants(|process| [process.pid, process.group, process.session].contains(&root))
}

/// Every live process of the container but the agent. Outside a container, only those below the agent.
pub fn user_processes() -> Vec<ProcessInfo> {
    let server = std::process::id();
    let mut processes = match std::os::unix::process::parent_id() {
        1 => all_processes().filter(|process| ![1, server].contains(&process.pid)).collect(),
        _ => with_descendants(|process| process.parent == server),
    };
    processes.retain(|process| !process.has_ended());
    processes
}

/// Signals all [`user_processes`], and tells how many there were.
pub fn signal_all(signal: Signal) -> usize {
    user_processes().iter().filter(|process| self::signal(process.pid, signal)).count()
}

fn with_descendants(is_root: impl Fn(&ProcessInfo) -> bool) -> Vec<ProcessInfo> {
    let (mut family, mut others): (Vec<_>, Vec<_>) = all_processes().partition(is_root);
    let mut next = 0;
    while let Some(parent) = family.get(next).map(|process| process.pid) {
        family.extend(others.extract_if(.., |process| process.parent == parent));
        next += 1;
    }
    family
}

/// Reads each process only when it is asked for.
pub fn all_processes() -> impl Iterator<Item = ProcessInfo> {
    procfs::process::all_processes().into_iter().flatten().filter_map(|process| {
        let stat = process.ok()?.stat().ok()?;
        Some(ProcessInfo {
            pid: stat.pid.cast_unsigned(),
            parent: stat.ppid.cast_unsigned(),
            group: stat.pgrp.cast_unsigned(),
            session: stat.session.cast_unsigned(),
            name: stat.comm,
            terminal: stat.tty_nr,
            threads: stat.num_threads.unsigned_abs(),
            started: stat.starttime,
            cpu_ticks: stat.utime + stat.stime + (stat.cutime + stat.cstime).unsigned_abs(),
            state: stat.state,
        })
    })
}
