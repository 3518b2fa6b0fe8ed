//! Bounds the sandbox's processes and threads, so that a fork loop cannot take the node's process ids.
//!
//! `RLIMIT_NPROC` would count every sandbox of the node together, since they share a uid.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use sandyard_core::{Context, TenantEnv, process};
use tokio::sync::watch;

use super::process_table::{self, Member, ProcessTable};
use super::{Guard, time_to_fill};

const SETTING: &str = "SANDBOX_MAX_PROCESSES";
const DEFAULT_LIMIT: u64 = 4096;
const MIN_LIMIT: u64 = 16;
const STARTS_PER_SECOND: u64 = 20_000;
/// Between two counts, which also lets those that were killed go.
const MIN_INTERVAL: Duration = Duration::from_millis(20);
/// The polling interval where the kernel does not report that processes were started.
const FALLBACK_INTERVAL: Duration = Duration::from_secs(1);

pub struct ProcessGuard {
    settings: watch::Receiver<Arc<TenantEnv>>,
    limit: u64,
    /// The last count, with all that have been started since.
    at_most: u64,
    newest_pid: u32,
}

impl ProcessGuard {
    pub fn new(context: &Context) -> Self {
        Self { settings: context.watch_tenant_env(), limit: limit(context), at_most: 0, newest_pid: 0 }
    }

    /// Returns how many it counted.
    fn enforce(&self, context: &Context) -> u64 {
        let (table, limit) = (ProcessTable::take(context), self.limit);
        let mut unreaped = HashMap::<u32, u64>::new();
        for member in table.members.iter().filter(|it| it.process.has_ended()) {
            *unreaped.entry(member.process.parent).or_default() += 1;
        }
        // Those that have ended keep their ids until their parent asks for them. A parent may be slow to do that.
        let dead: u64 = unreaped.values().sum();
        unreaped.retain(|_, count| *count > 2 * limit);
        let weight = |member: &Member| match member.process.has_ended() {
            true => 0,
            false => member.process.threads + unreaped.get(&member.process.pid).unwrap_or(&0),
        };
        let total: u64 = table.members.iter().map(weight).sum();
        if total > limit {
            for job in table.heaviest_jobs(weight, total - limit / 4 * 3) {
                let is_one = weight(job[0]) * 2 >= job.iter().copied().map(weight).sum();
                let victims = if is_one { vec![job[0]] } else { process_table::without_host(&job) };
                table.kill(context, &victims, |killed| {
                    format!("The sandbox passed its limit of {limit} processes and threads ({SETTING}), so {killed}.")
                });
            }
        }
        total + dead
    }
}

impl Guard for ProcessGuard {
    const NAME: &str = "process-guard";

    fn check(&mut self, context: &Context) -> Duration {
        if self.settings.has_changed().unwrap_or(false) {
            self.settings.mark_unchanged();
            self.limit = limit(context);
        }
        let Some(newest) = process::newest_pid() else {
            self.enforce(context);
            return FALLBACK_INTERVAL;
        };
        // Ids start again from the lowest when they run out.
        let started = newest.checked_sub(std::mem::replace(&mut self.newest_pid, newest)).map_or(self.limit, u64::from);
        self.at_most += started;
        if started > 0 && self.at_most > self.limit {
            self.at_most = self.enforce(context);
        }
        time_to_fill(self.limit.saturating_sub(self.at_most), STARTS_PER_SECOND).max(MIN_INTERVAL)
    }
}

fn limit(context: &Context) -> u64 {
    context.setting(&[SETTING]).unwrap_or(DEFAULT_LIMIT).max(MIN_LIMIT)
}
