//! Distinguishes the processes that started after some instant from those that started before it.

use std::collections::HashSet;
use std::sync::Arc;

use procfs::{Current, LoadAverage, Uptime};

use super::tree::ProcessInfo;

/// An instant, in the terms that order processes.
#[derive(Clone)]
pub struct Moment(Mark);

#[derive(Clone)]
enum Mark {
    /// The id orders the processes that started within one tick.
    Clock { tick: u64, newest_pid: u32 },
    /// gVisor gives every process the start time 0, and its ids wrap at 65,536.
    Living(Arc<HashSet<u32>>),
}

impl Mark {
    fn clock(newest_pid: u32) -> Option<Self> {
        let tick = (Uptime::current().ok()?.uptime * procfs::ticks_per_second() as f64).round() as u64;
        Some(Self::Clock { tick, newest_pid })
    }

    fn living() -> Option<Self> {
        let entries = std::fs::read_dir("/proc").ok()?.flatten();
        let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        Some(Self::Living(Arc::new(pids.collect())))
    }
}

impl Moment {
    pub fn now() -> Self {
        let mark = newest_pid().map_or_else(Mark::living, Mark::clock);
        // If `/proc` cannot be read, no process counts as newer, so none is killed by mistake.
        Self(mark.unwrap_or(Mark::Clock { tick: u64::MAX, newest_pid: 0 }))
    }

    pub fn precedes(&self, process: &ProcessInfo) -> bool {
        match &self.0 {
            Mark::Clock { tick, newest_pid } => (*tick, *newest_pid) < (process.started, process.pid),
            Mark::Living(pids) => !pids.contains(&process.pid),
        }
    }
}

/// The id that was last given to a process or thread of this container. gVisor does not report it.
pub fn newest_pid() -> Option<u32> {
    LoadAverage::current().ok().map(|load| load.latest_pid).filter(|pid| *pid > 0)
}

/// Only gVisor reports that there are no processes at all.
pub fn is_gvisor() -> bool {
    LoadAverage::current().is_ok_and(|load| load.latest_pid == 0 && load.max == 0)
}
