//! Stops every process of the user's, and lets them go on as if nothing had happened.
//!
//! A pod cannot use the freezer of its control group, so this sends SIGSTOP. A shell that sees its child stop would
//! put it in the background. So each parent is stopped before its children, and continued after them.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::process::Signal;
use tokio::sync::watch;

use super::tree::{signal, user_processes};
use crate::Context;

/// How long processes that are busy in the kernel are waited for. Each stops before it runs its own code again.
const STOP_WAIT: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_micros(200);

#[derive(Default)]
struct Freezer {
    /// In the order in which they were stopped. Those that were stopped already stay so.
    stopped: Mutex<Vec<u32>>,
    /// It changes only under the lock of `stopped`.
    holders: watch::Sender<usize>,
}

/// The processes go on when the last of these is dropped.
#[must_use = "the processes are stopped only while this is held"]
pub struct FreezeGuard(Arc<Freezer>);

impl Context {
    /// Stops all [`user_processes`], and makes new calls wait.
    pub async fn freeze(&self) -> FreezeGuard {
        let freezer = self.shared(Freezer::default);
        let freezing = tokio::task::spawn_blocking(move || {
            let mut stopped = freezer.stopped.lock();
            freezer.holders.send_modify(|holders| *holders += 1);
            stop_all(&mut stopped);
            drop(stopped);
            FreezeGuard(freezer)
        });
        freezing.await.expect("stopping processes does not panic")
    }

    /// Completes when nothing is frozen.
    pub async fn thawed(&self) {
        let mut holders = self.shared(Freezer::default).holders.subscribe();
        let _ = holders.wait_for(|holders| *holders == 0).await;
    }
}

impl Drop for FreezeGuard {
    fn drop(&mut self) {
        let mut stopped = self.0.stopped.lock();
        if *self.0.holders.borrow() == 1 {
            for pid in stopped.drain(..).rev() {
                signal(pid, Signal::CONT);
            }
        }
        self.0.holders.send_modify(|holders| *holders -= 1);
    }
}

/// Goes on until it finds no new process, since one may fork until it has stopped.
fn stop_all(stopped: &mut Vec<u32>) {
    let (deadline, mut seen) = (Instant::now() + STOP_WAIT, HashSet::new());
    loop {
        let is_last_round = Instant::now() >= deadline;
        let mut pending = Vec::from_iter(user_processes().into_iter().filter(|process| seen.insert(process.pid)));
        if pending.is_empty() {
            return;
        }
        loop {
            let pids: HashSet<u32> = pending.iter().map(|process| process.pid).collect();
            let eldest = Vec::from_iter(pending.extract_if(.., |process| !pids.contains(&process.parent)));
            if eldest.is_empty() {
                break;
            }
            let running = eldest.iter().filter(|process| !process.is_stopped()).map(|process| process.pid);
            stopped.extend(running.filter(|pid| signal(*pid, Signal::STOP)));
            for process in eldest {
                while has_running_thread(process.pid) && Instant::now() < deadline {
                    std::thread::sleep(POLL);
                }
            }
        }
        if is_last_round {
            return;
        }
    }
}

fn has_running_thread(pid: u32) -> bool {
    let Ok(threads) = procfs::process::Process::new(pid.cast_signed()).and_then(|it| it.tasks()) else { return false };
    threads.flatten().filter_map(|thread| thread.stat().ok()).any(|stat| !matches!(stat.state, 'T' | 't' | 'Z' | 'X'))
}
