//! A tiny init, which reaps orphans, passes a stop on to its child, the server, and starts a new server if it dies.
//!
//! Reaping in a process of its own means that it never takes an exit status for which the server is waiting. Each
//! server is a fork of the init, so it has the key and the listening sockets, and a caller only waits for it.

#![expect(unsafe_code, reason = "forking and waiting for signals have no safe interface")]

use std::io;
use std::mem::MaybeUninit;
use std::path::Path;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use rustix::process::{self, Pid, Signal, WaitOptions, WaitStatus};
use sandyard_core::process::{kernel_kills, process_tree};

use super::restart::{record_exit_cause, set_restart_cause};

/// How the init tells the server to stop. The user's `kill` and `pkill` send others.
pub const STOP: Signal = Signal::POWER;
const HANDLED: [Signal; 5] = [Signal::CHILD, Signal::TERM, Signal::INT, Signal::HUP, Signal::QUIT];
/// How long what the user left running has between SIGTERM and SIGKILL.
const LEFTOVER_GRACE: Duration = Duration::from_secs(2);
const LEFTOVER_POLL: Duration = Duration::from_millis(5);
/// The init gives up when this many servers in a row have each died within [`QUICK_EXIT`].
const MAX_QUICK_EXITS: u32 = 50;
const QUICK_EXIT: Duration = Duration::from_secs(1);

pub enum Role {
    Server,
    /// The last server has ended, with this status.
    Finished(ExitCode),
}

/// Forks. Each child returns at once, and the parent when there will be no other. No thread may have been started.
/// `scratch` is removed after each.
pub fn split(scratch: &Path) -> io::Result<Role> {
    let init = process::getpid();
    // Not every kernel has subreapers, and PID 1 needs none.
    let _ = process::set_child_subreaper(Some(init));
    let handled = signal_set();
    mask(libc::SIG_BLOCK, &handled);
    let name = rustix::thread::name()?;
    let (mut earlier, mut quick_exits) = (None, 0);
    loop {
        let (started, kills) = (Instant::now(), kernel_kills());
        // SAFETY: there is one thread, so the child inherits no lock that is held.
        let forked = unsafe { libc::fork() };
        if forked < 0 {
            return Err(io::Error::last_os_error());
        }
        let Some(server) = Pid::from_raw(forked) else {
            process::set_parent_process_death_signal(Some(STOP))?;
            let _ = rustix::thread::set_name(&name);
            // The init's own `/proc` files are closed to it, and the server needs to open one of its own.
            let _ = process::set_dumpable_behavior(process::DumpableBehavior::Dumpable);
            mask(libc::SIG_UNBLOCK, &handled);
            earlier.into_iter().for_each(set_restart_cause);
            return Ok(Role::Server);
        };
        super::hide_memory();
        let _ = rustix::thread::set_name(c"sandyard-init");
        let (status, stop) = supervise(server, &handled);
        let cause = describe(status, kernel_kills() > kills);
        quick_exits = if started.elapsed() < QUICK_EXIT { quick_exits + 1 } else { 0 };
        // With code 1 the server has said why it cannot run. Outside a container, a user may stop the server itself.
        let is_meant = status.exit_status() == Some(1) || status.exit_status() == Some(0) && !init.is_init();
        let is_last = stop.is_some() || is_meant || quick_exits >= MAX_QUICK_EXITS;
        end_leftovers(if is_last { LEFTOVER_GRACE } else { Duration::ZERO });
        let _ = std::fs::remove_dir_all(scratch);
        if is_last {
            if !is_meant {
                record_exit_cause(&stop.map_or_else(|| format!("the agent kept dying: {cause}"), str::to_owned));
            }
            let code = status.exit_status().unwrap_or_else(|| 128 + status.terminating_signal().unwrap_or(0));
            return Ok(Role::Finished(ExitCode::from(code as u8)));
        }
        earlier = Some(cause);
    }
}

/// Gives the server's status and, if the init was asked to stop, by whom.
fn supervise(server: Pid, handled: &libc::sigset_t) -> (WaitStatus, Option<&'static str>) {
    let mut stop = None;
    // In a container nobody else would continue a server that the user has stopped.
    let stopped = if process::getpid().is_init() { WaitOptions::UNTRACED } else { WaitOptions::empty() };
    loop {
        let mut info = MaybeUninit::<libc::siginfo_t>::zeroed();
        // SAFETY: both pointers are to live values, and zeroes are a valid `siginfo_t`.
        let (number, sender) = unsafe { (libc::sigwaitinfo(handled, info.as_mut_ptr()), info.assume_init().si_pid()) };
        if let Some(signal) = Signal::from_named_raw(number).filter(|signal| *signal != Signal::CHILD) {
            // A sender outside the container has no id in it.
            stop.get_or_insert(match sender {
                0 => "the agent was told to stop",
                _ => "a process in the sandbox told the agent to stop",
            });
            let _ = process::kill_process(server, if signal == Signal::QUIT { signal } else { STOP });
        }
        while let Ok(Some((child, status))) = process::wait(WaitOptions::NOHANG | stopped) {
            if child == server && status.stopped() {
                let _ = process::kill_process(server, Signal::CONT);
            } else if child == server {
                return (status, stop);
            }
        }
    }
}

fn describe(status: WaitStatus, has_kernel_killed: bool) -> String {
    match status.terminating_signal() {
        Some(libc::SIGKILL) if has_kernel_killed => "it was killed, most likely for lack of memory".into(),
        Some(libc::SIGKILL) => "a process killed it with SIGKILL, as `kill -9 -1` does".into(),
        Some(signal) => format!("it was ended by signal {signal}"),
        None => format!("it exited with code {}", status.exit_status().unwrap_or(0)),
    }
}

/// All that the server started has become ours by now.
fn end_leftovers(grace: Duration) {
    let signal_all = |signal| {
        let own = std::process::id();
        let family = process_tree(own);
        // Our own group holds what was started beside us, such as the reader of our output.
        let own_group = family.iter().find(|it| it.pid == own).map(|it| it.group);
        let others = family.iter().filter(|it| Some(it.group) != own_group && it.pid != own && !it.has_ended());
        let pids = others.filter_map(|it| Pid::from_raw(it.pid.cast_signed()));
        pids.filter(|pid| process::kill_process(*pid, signal).is_ok()).count()
    };
    let reap = || while let Ok(Some(_)) = process::wait(WaitOptions::NOHANG) {};
    let started = Instant::now();
    let mut left = signal_all(Signal::TERM);
    while left > 0 && started.elapsed() < grace {
        match process::wait(WaitOptions::NOHANG) {
            Ok(Some(_)) => {}
            Ok(None) => std::thread::sleep(LEFTOVER_POLL),
            Err(_) => left = 0,
        }
    }
    // The next server needs their process ids, ports and locks.
    while signal_all(Signal::KILL) > 0 && started.elapsed() < LEFTOVER_GRACE {
        std::thread::sleep(LEFTOVER_POLL);
        reap();
    }
    reap();
}

fn signal_set() -> libc::sigset_t {
    let mut set = MaybeUninit::uninit();
    // SAFETY: `sigemptyset` initialises the set before anything reads it.
    unsafe {
        libc::sigemptyset(set.as_mut_ptr());
        for signal in HANDLED {
            libc::sigaddset(set.as_mut_ptr(), signal.as_raw());
        }
        set.assume_init()
    }
}

fn mask(change: libc::c_int, set: &libc::sigset_t) {
    // SAFETY: the set is initialised, and the old mask is not asked for.
    unsafe { libc::sigprocmask(change, set, std::ptr::null_mut()) };
}
