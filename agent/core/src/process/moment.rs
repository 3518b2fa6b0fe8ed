//! Distinguishes the processes that started after some instant from those that started before it.

use procfs::{Current, LoadAverage, Uptime};

use super::tree::{ProcessInfo, all_processes};

/// An instant, in the terms that order processes.
#[derive(Clone, Copy)]
pub struct Moment {
    tick: u64,
    /// Orders the processes that started within one tick.
    newest_pid: u32,
}

impl Moment {
    pub fn now() -> Self {
        let ticks = |uptime: Uptime| (uptime.uptime * procfs::ticks_per_second() as f64).round() as u64;
        let tick = Uptime::current().map_or(u64::MAX, ticks);
        let newest_pid = newest_pid().or_else(|| all_processes().map(|process| process.pid).max());
        Self { tick, newest_pid: newest_pid.unwrap_or(0) }
    }

    pub fn precedes(self, process: &ProcessInfo) -> bool {
        // gVisor gives every process the start time 0.
        let started = if process.started == 0 { self.tick } else { process.started };
        (self.tick, self.newest_pid) < (started, process.pid)
    }
}

/// The id that was last given to a process or thread of this container. gVisor does not report it.
pub fn newest_pid() -> Option<u32> {
    LoadAverage::current().ok().map(|load| load.latest_pid).filter(|pid| *pid > 0)
}
