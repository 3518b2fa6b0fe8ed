//! What the memory guards share: the usage at which to act, and a kill plan that is ready for that moment.
//!
//! Counting many processes takes milliseconds, and the scheduler then delays the thread by as much, or tenfold if those
//! processes are busy. So a guard prepares its plan early, and a [`Trigger`] thread, which otherwise only polls,
//! executes it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use rustix::thread::{CpuSet, sched_setaffinity};
use sandyard_core::Context;

use super::memory_usage::{Meter, Usage, holds_memory};
use super::process_table::KillPlan;
use super::{Guard, halfway};

/// For the agent and the program's own runtime, beside the 85% of the limit that a command may use.
const OVERHEAD_BYTES: u64 = 12 << 20;
const MAX_RESERVE_BYTES: u64 = 512 << 20;
const POLL_INTERVAL: Duration = Duration::from_millis(1);
/// A plan expires when this many polls have found no growth. A timeout would not work, as the container may get no CPU
/// time.
const MAX_FLAT_POLLS: u32 = 200;

/// How far below the limit the guards act.
pub fn reserve(limit: u64) -> u64 {
    (limit / 100 * 15).saturating_sub(OVERHEAD_BYTES).clamp(limit / 20, limit / 10).min(MAX_RESERVE_BYTES)
}

pub struct Plan {
    pub orders: Vec<KillPlan>,
    /// How many processes there were.
    pub processes: usize,
}

#[derive(Default)]
pub struct Shared {
    /// The usage at which to act next, while usage stays within the reserve after a kill. Otherwise 0.
    raised: AtomicU64,
    plan: Mutex<Option<Arc<Plan>>>,
    planned: Condvar,
}

impl Shared {
    /// The current usage, and the usage at which to act.
    pub fn poll(&self, meter: &Meter, processes: usize) -> Option<(Usage, u64)> {
        let raised = self.raised.load(Ordering::SeqCst);
        let usage @ Usage { limit, used, .. } = meter.read(processes)?;
        let usual = limit - reserve(limit);
        // A killed writer leaves usage at about `usual`, and the command that removes its file must not count as a new
        // crossing. The limit may also have been lowered.
        if used < usual - reserve(limit) / 8 || raised > halfway(used.max(limit), limit) {
            let _ = self.raised.compare_exchange(raised, 0, Ordering::SeqCst, Ordering::SeqCst);
        }
        Some((usage, usual.max(self.raised.load(Ordering::SeqCst))))
    }

    pub fn set_plan(&self, plan: Option<Plan>) {
        let is_planned = plan.is_some();
        let _earlier = std::mem::replace(&mut *self.plan.lock(), plan.map(Arc::new));
        if is_planned {
            self.planned.notify_all();
        }
    }

    /// Does nothing if the use has fallen meanwhile, or another thread has acted.
    pub fn execute(&self, context: &Context, meter: &Meter, plan: &Plan) {
        let Some((Usage { limit, used, .. }, threshold)) = self.poll(meter, plan.processes) else { return };
        if used >= threshold && self.raised.fetch_max(halfway(used, limit), Ordering::SeqCst) <= used {
            for order in &plan.orders {
                context.jobs().set_out_of_memory(order.job());
                order.execute(context);
            }
            sandyard_core::process::count_memory_guard_kills(plan.orders.len());
            self.set_plan(None);
            tracing::info!(used, limit, "the memory is nearly used up");
        }
    }
}

/// Sleeps unless there is a plan.
pub struct Trigger {
    meter: Meter,
    shared: Arc<Shared>,
    processors: Option<CpuSet>,
    peak: u64,
    flat_polls: u32,
}

impl Trigger {
    pub fn new(meter: Meter, shared: Arc<Shared>, processors: Option<CpuSet>) -> Self {
        Self { meter, shared, processors, peak: 0, flat_polls: 0 }
    }

    fn wait_for_plan(&mut self) -> Arc<Plan> {
        let mut current = self.shared.plan.lock();
        loop {
            if let Some(plan) = &*current {
                return plan.clone();
            }
            self.shared.planned.wait(&mut current);
            (self.peak, self.flat_polls) = (0, 0);
        }
    }
}

impl Guard for Trigger {
    const NAME: &str = "memory-trigger";

    fn prepare(&mut self) {
        prepare_thread(self.processors.as_ref());
    }

    fn check(&mut self, context: &Context) -> Duration {
        let plan = self.wait_for_plan();
        let look = self.shared.poll(&self.meter, plan.processes);
        let (used, threshold) = look.map_or((0, u64::MAX), |(usage, threshold)| (usage.used, threshold));
        self.flat_polls = if used > self.peak { 0 } else { self.flat_polls + 1 };
        self.peak = self.peak.max(used);
        if used >= threshold && plan.orders.iter().all(|order| holds_memory(order.first_pid())) {
            self.shared.execute(context, &self.meter, &plan);
        } else if self.flat_polls > MAX_FLAT_POLLS {
            self.shared.set_plan(None);
            (self.peak, self.flat_polls) = (0, 0);
        }
        POLL_INTERVAL
    }
}

/// Pins this thread to `processors`, and asks for short time slices. Since Linux 6.12 it then runs as soon as it wakes.
#[expect(unsafe_code, reason = "`sched_setattr` has no safe interface")]
pub fn prepare_thread(processors: Option<&CpuSet>) {
    const TURN_NANOSECONDS: u64 = 100_000;
    if let Some(processors) = processors {
        let _ = sched_setaffinity(None, processors);
    }
    let wanted = libc::sched_attr {
        size: size_of::<libc::sched_attr>() as u32,
        sched_policy: libc::SCHED_OTHER as u32,
        sched_flags: 0,
        sched_nice: rustix::process::getpriority_process(None).unwrap_or(0),
        sched_priority: 0,
        sched_runtime: TURN_NANOSECONDS,
        sched_deadline: 0,
        sched_period: 0,
    };
    // SAFETY: the kernel only reads `wanted`, which states its own size.
    unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw const wanted, 0) };
}
