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

impl Moment {
    pub fn now() -> Self {
        let Some(newest_pid) = newest_pid() else {
            let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
            let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
            return Self(Mark::Living(Arc::new(pids.collect())));
        };
        let ticks = |uptime: Uptime| (uptime.uptime * procfs::ticks_per_second() as f64).round() as u64;
        Self(Mark::Clock { tick: Uptime::current().map_or(u64::MAX, ticks), newest_pid })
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
