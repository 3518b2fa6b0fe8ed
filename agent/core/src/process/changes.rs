//! Detects, without reading any file, that no file can have changed.

use std::mem::MaybeUninit;
use std::time::Instant;

use super::moment::newest_pid;
use super::tree::user_processes;
use crate::Context;

/// If two marks are equal, then between them no call was served and no process ran or started. A new thread of the
/// agent counts as a process. A mark for which this is unknown equals no other.
#[derive(Clone, Debug)]
pub struct ChangeMark(Option<ChangeIndicators>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct ChangeIndicators {
    last_used: Instant,
    /// It shows a process that came and went, as one of `kubectl exec` may.
    newest_pid: Option<u32>,
    /// The time for which each process has run, in seconds and nanoseconds.
    run_times: Vec<(u32, (i64, i64))>,
}

impl ChangeMark {
    pub fn now(context: &Context) -> Self {
        let traces = || {
            let (last_used, newest_pid, processes) = (context.activity().last_used()?, newest_pid(), user_processes());
            // gVisor, which does not report the newest id, counts time in ticks and so misses a short run.
            if newest_pid.is_none() && !processes.is_empty() {
                return None;
            }
            let run_times = processes.iter().map(|it| Some((it.pid, run_time(it.pid)?))).collect::<Option<_>>()?;
            Some(ChangeIndicators { last_used, newest_pid, run_times })
        };
        Self(traces())
    }
}

impl PartialEq for ChangeMark {
    fn eq(&self, other: &Self) -> bool {
        self.0.is_some() && self.0 == other.0
    }
}

/// Of all its threads. `/proc` gives this only in ticks.
#[expect(unsafe_code, reason = "another process's clock has no safe interface")]
fn run_time(pid: u32) -> Option<(i64, i64)> {
    let (mut clock, mut time) = (0, MaybeUninit::<libc::timespec>::uninit());
    // SAFETY: both pointers are to live values, and `time` is read only after the call that fills it has succeeded.
    let time = unsafe {
        let is_read = libc::clock_getcpuclockid(pid.cast_signed(), &raw mut clock) == 0
            && libc::clock_gettime(clock, time.as_mut_ptr()) == 0;
        is_read.then(|| time.assume_init())?
    };
    Some((time.tv_sec, time.tv_nsec))
}
