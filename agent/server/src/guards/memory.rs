//! Kills the process that is using up the memory, before the kernel does.
//!
//! On cgroup v2 the kernel kills every process of a container at once. The guard keeps a reserve below the limit, and
//! takes a snapshot of the processes whenever usage has moved by half of that. When usage reaches the reserve, it kills
//! what has grown since the previous snapshot. So a large but idle kernel or browser survives.
//!
//! On a busy node a container may get time on one processor and none on another for a long while. So several guards
//! run, each pinned to its own processors. None of them ever waits for another.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use rustix::thread::{CpuSet, sched_getaffinity};
use sandyard_core::{Context, process};

use super::memory_trigger::{Plan, Shared, Trigger, prepare_thread, reserve};
use super::memory_usage::{Meter, Usage, private_bytes, shared_bytes};
use super::process_table::{self, Member, ProcessTable};
use super::{Guard, format_size, time_to_fill};

/// What one processor can fill in a second, with huge pages.
const BYTES_PER_SECOND: u64 = 8 << 30;
const MIN_STEP_BYTES: u64 = 4 << 20;
const MAX_GUARDS: usize = 4;
const NO_LIMIT_INTERVAL: Duration = Duration::from_secs(1);
/// With more processes than this, there is no time for another snapshot once the reserve is reached.
const MANY_PROCESSES: usize = 32;
/// With many processes, it polls the usage again each time that it has counted this many.
const PROCESSES_PER_POLL: usize = 4;

struct Snapshot {
    /// It holds only the oldest processes, since usage reached the threshold while they were counted.
    is_partial: bool,
    used: u64,
    table: ProcessTable,
    sizes: HashMap<u32, u64>,
}

impl Snapshot {
    fn size(&self, member: &Member) -> u64 {
        self.sizes.get(&member.process.pid).copied().unwrap_or(0)
    }
}

pub struct MemoryGuard {
    meter: Meter,
    shared: Arc<Shared>,
    processors: Option<CpuSet>,
    rate: u64,
    processes: usize,
    previous: Option<Snapshot>,
    latest: Option<Snapshot>,
}

/// With no limit yet, there is one guard and no trigger.
pub fn create_guards(context: &Context) -> Vec<(MemoryGuard, Option<Trigger>)> {
    let rate = BYTES_PER_SECOND * std::thread::available_parallelism().map_or(1, |count| count.get() as u64);
    let new_meter = || Meter::new(Some(context));
    let has_limit = new_meter().read(0).is_some();
    let allowed = sched_getaffinity(None).ok().filter(|_| has_limit).unwrap_or_default();
    let allowed = Vec::from_iter((0..CpuSet::MAX_CPU).filter(|processor| allowed.is_set(*processor)));
    let (size, shared) = (allowed.len().clamp(1, MAX_GUARDS), Arc::<Shared>::default());
    let member = |number: usize| {
        let mut own = CpuSet::new();
        allowed.iter().skip(number).step_by(size).for_each(|processor| own.set(*processor));
        let (meter, shared, processors) = (new_meter(), shared.clone(), (size > 1).then_some(own));
        let trigger = has_limit.then(|| Trigger::new(new_meter(), shared.clone(), processors));
        (MemoryGuard { meter, shared, processors, rate, processes: 0, previous: None, latest: None }, trigger)
    };
    (0..size).map(member).collect()
}

impl MemoryGuard {
    /// With many processes, it stops early if usage reaches `give_up_at`.
    fn snapshot(&mut self, context: &Context, usage: Usage, give_up_at: u64) -> Snapshot {
        let counts_shared = has_much_shared(usage);
        let (mut processes, mut sizes, mut is_partial) = (Vec::new(), HashMap::new(), false);
        for process in process::all_processes() {
            let shared = if counts_shared { shared_bytes(process.pid) } else { 0 };
            sizes.insert(process.pid, private_bytes(process.pid) + shared);
            processes.push(process);
            let is_due = processes.len() >= MANY_PROCESSES && processes.len().is_multiple_of(PROCESSES_PER_POLL);
            if is_due && self.meter.read(self.processes).is_some_and(|now| now.used >= give_up_at) {
                is_partial = true;
                break;
            }
        }
        let table = ProcessTable::of(context, processes);
        self.processes = table.members.len().max(if is_partial { self.processes } else { 0 });
        Snapshot { is_partial, used: usage.used, table, sizes }
    }

    /// `partial` is a snapshot that has just been stopped early.
    fn act(&mut self, context: &Context, usage: Usage, partial: Option<Snapshot>) {
        let earlier = [self.latest.take(), self.previous.take()];
        let mut now = partial.unwrap_or_else(|| self.snapshot(context, usage, 0));
        if now.is_partial {
            // Uncounted processes are killed with their process group, or found by the next check.
            let victims = earlier.iter().flatten().find_map(|before| growing(before, &now, usage.limit));
            if let Some(victims) = victims.filter(|jobs| jobs.iter().any(|job| job.len() > MANY_PROCESSES / 2)) {
                return self.shared.execute(context, &self.meter, &self.plan(&now, &victims, usage));
            }
            now = self.snapshot(context, usage, u64::MAX);
        }
        let victims = earlier.iter().flatten().find_map(|before| growing(before, &now, usage.limit));
        let victims = victims.unwrap_or_else(|| largest(&now, usage.limit));
        self.shared.execute(context, &self.meter, &self.plan(&now, &victims, usage));
    }

    fn plan(&self, now: &Snapshot, victims: &[Vec<&Member>], usage: Usage) -> Plan {
        let mut limit = format!("Its limit is {}", format_size(usage.limit));
        if has_much_shared(usage) {
            limit += ", and files in /dev/shm count against that";
        }
        let explain = |killed: &str| format!("The sandbox ran out of memory, so {killed}. {limit}.");
        Plan {
            orders: victims.iter().filter_map(|job| now.table.order(job, explain)).collect(),
            processes: self.processes,
        }
    }

    fn remember(&mut self, now: Snapshot, usage: Usage) {
        self.previous = self.latest.take();
        // Under gVisor every snapshot is slow.
        let needs_plan = now.table.members.len() > MANY_PROCESSES || self.meter.is_gvisor();
        let before = self.previous.as_ref().filter(|_| needs_plan);
        let victims = before.and_then(|before| growing(before, &now, usage.limit));
        self.shared.set_plan(victims.map(|victims| self.plan(&now, &victims, usage)));
        self.latest = Some(now);
    }
}

impl Guard for MemoryGuard {
    const NAME: &str = "memory-guard";

    fn prepare(&mut self) {
        prepare_thread(self.processors.as_ref());
    }

    fn check(&mut self, context: &Context) -> Duration {
        let Some((usage, threshold)) = self.shared.poll(&self.meter, self.processes) else { return NO_LIMIT_INTERVAL };
        let Usage { limit, used, .. } = usage;
        if used >= threshold {
            self.act(context, usage, None);
        } else if self.latest.as_ref().is_none_or(|latest| latest.used.abs_diff(used) >= step(limit)) {
            match self.snapshot(context, usage, threshold) {
                partial if partial.is_partial => self.act(context, usage, Some(partial)),
                whole => self.remember(whole, usage),
            }
            return Duration::ZERO;
        }
        time_to_fill((threshold + reserve(limit) / 4).saturating_sub(used), self.rate)
    }
}

fn step(limit: u64) -> u64 {
    (reserve(limit) / 2).max(MIN_STEP_BYTES)
}

/// The least growth that marks a job as the cause.
fn min_growth(limit: u64) -> u64 {
    step(limit) / 4
}

/// Finding who holds shared memory is slow, so it is done only if that could mark a job as the cause.
fn has_much_shared(usage: Usage) -> bool {
    usage.shared >= min_growth(usage.limit)
}

/// What to kill in each job that has grown most. `None` if the processes have not grown enough to be the cause.
fn growing<'a>(before: &Snapshot, now: &'a Snapshot, limit: u64) -> Option<Vec<Vec<&'a Member>>> {
    let growth = |member: &Member| now.size(member).saturating_sub(before.size(member));
    let total: u64 = now.table.members.iter().map(growth).sum();
    let jobs = (total >= min_growth(limit)).then(|| now.table.heaviest_jobs(growth, total / 2))?;
    Some(jobs.iter().map(|job| victims_in(now, job, growth, limit)).collect())
}

/// What to kill in the largest job, if that would free enough.
fn largest(now: &Snapshot, limit: u64) -> Vec<Vec<&Member>> {
    let size = |member: &Member| now.size(member);
    let jobs = now.table.heaviest_jobs(size, 0);
    let large = jobs.iter().filter(|job| job.iter().copied().map(size).sum::<u64>() >= reserve(limit));
    large.map(|job| victims_in(now, job, size, limit)).collect()
}

/// One process if it is plainly the cause, and otherwise all that its job runs.
fn victims_in<'a>(now: &Snapshot, job: &[&'a Member], weight: impl Fn(&Member) -> u64, limit: u64) -> Vec<&'a Member> {
    let is_most = |of: &dyn Fn(&Member) -> u64| of(job[0]) * 2 >= job.iter().copied().map(of).sum();
    let is_large = now.size(job[0]) >= reserve(limit) || is_most(&|member| now.size(member));
    if is_most(&weight) && is_large { vec![job[0]] } else { process_table::without_host(job) }
}
