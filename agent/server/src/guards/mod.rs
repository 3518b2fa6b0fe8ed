//! Guards, which kill a process that is about to take the whole sandbox down, and tell its caller why.
//!
//! The kernel and the kubelet enforce a pod's limits by killing the container or evicting the pod. A pod cannot change
//! its control groups, so the guards poll instead: each has a thread, and checks again before the fastest program could
//! have used up the room that is left. They find the process in a [`process_table`], and all sleep while nothing runs.

mod background;
mod disk;
mod disk_usage;
mod inotify;
mod memory;
mod memory_gvisor;
mod memory_trigger;
mod memory_usage;
mod process_table;
mod processes;

use std::time::{Duration, SystemTime};

pub use memory_usage::prepare_priorities;
pub use process_table::{Member, ProcessTable};
use sandyard_core::Context;

trait Guard: Send + 'static {
    const NAME: &str;
    /// The longest interval between checks while nothing runs.
    const MAX_IDLE_INTERVAL: Duration = Duration::MAX;

    /// Runs once, on the guard's thread.
    fn prepare(&mut self) {}

    /// Checks, acts if it must, and returns the delay until the next check.
    fn check(&mut self, context: &Context) -> Duration;
}

/// Call it once the sandbox is bound, and its files are in place.
pub fn start(context: &Context, container_started: SystemTime) {
    for (guard, trigger) in memory::create_guards(context) {
        spawn(context, |_| Some(guard));
        trigger.into_iter().for_each(|trigger| spawn(context, |_| Some(trigger)));
    }
    spawn(context, |context| Some(processes::ProcessGuard::new(context)));
    spawn(context, |_| Some(background::BackgroundWork::new()));
    spawn(context, |_| inotify::InotifyGuard::new());
    spawn(context, move |context| disk::DiskGuard::new(context, container_started));
}

/// `create` runs on the guard's thread, since the sandbox's first call waits for this one.
fn spawn<G: Guard>(context: &Context, create: impl FnOnce(&Context) -> Option<G> + Send + 'static) {
    let context = context.clone();
    let spawned = std::thread::Builder::new().name(G::NAME.into()).spawn(move || {
        let Some(mut guard) = create(&context) else { return };
        guard.prepare();
        loop {
            std::thread::sleep(guard.check(&context));
            context.activity().wait_while_quiet(G::MAX_IDLE_INTERVAL);
        }
    });
    if let Err(error) = spawned {
        tracing::warn!(guard = G::NAME, %error, "cannot start a guard");
    }
}

/// How long `room` lasts when `rate` of it is used each second.
fn time_to_fill(room: u64, rate: u64) -> Duration {
    const SHORTEST: Duration = Duration::from_millis(1);
    const LONGEST: Duration = Duration::from_millis(500);
    Duration::from_secs_f64(room as f64 / rate as f64).clamp(SHORTEST, LONGEST)
}

/// The next threshold for a guard that has just acted at `used`. What is left, such as a file, may belong to no
/// process, and the user needs room to run the command that removes it.
fn halfway(used: u64, limit: u64) -> u64 {
    const MIN_STEP: u64 = 1 << 20;
    used + (limit.saturating_sub(used) / 2).max(MIN_STEP)
}

fn format_size(bytes: u64) -> String {
    if bytes.is_multiple_of(1 << 30) { format!("{} GiB", bytes >> 30) } else { format!("{} MiB", bytes >> 20) }
}
