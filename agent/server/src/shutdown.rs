//! How the agent stops: it refuses new work, lets running work use the pod's grace period, runs its hooks, and saves.

use std::time::Duration;

use sandyard_core::process::{self, Signal};
use sandyard_core::{Context, JobKind, Registry, STOPPING_HOOKS_TIMEOUT};
use tokio::time::{Instant, timeout, timeout_at};

use crate::gate::Gate;
use crate::guards::{Member, ProcessTable};
use crate::hooks::run_hooks;
use crate::progress::{Restore, SharedProgress};

/// The end of the grace period, which is kept for answering callers and for stopping the helpers.
const WIND_DOWN: Duration = Duration::from_secs(6);
/// The same where files are saved at the end.
const WIND_DOWN_WITH_SAVE: Duration = Duration::from_secs(12);
/// How long servers that the user left running have to write their files before the last save.
const LEFTOVER_GRACE: Duration = Duration::from_secs(2);
/// Between SIGTERM and SIGKILL, for work that is cut off.
const CUT_OFF_GRACE: Duration = Duration::from_secs(1);
/// How long calls in flight have to finish, once no command or cell runs.
const CALLS_TIMEOUT: Duration = Duration::from_secs(2);
const SHUTDOWN_HOOKS_TIMEOUT: Duration = Duration::from_secs(6);
/// A sandbox that was in use this recently goes on refusing calls for a moment. An exit under a call that is on its way
/// would leave the ingress unsure whether it ran.
const IN_USE_WITHIN: Duration = Duration::from_secs(5);
const MIN_REFUSING: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_millis(10);
const CUT_OFF: &str = "This was cut off because the sandbox is stopping, as it does when it is suspended or its node \
                       is drained. The output so far is included. Check what was done before running it again.";

pub async fn shut_down(registry: &Registry, gate: &Gate, progress: &SharedProgress) {
    let (context, began) = (registry.context(), Instant::now());
    let expects_calls = !context.activity().is_asleep() && context.activity().idle_for() < IN_USE_WITHIN;
    context.activity().close();
    let is_paused = context.binding().borrow().as_ref().is_some_and(|binding| binding.paused);
    let is_restored = || progress.borrow().restore == Restore::Done;
    if is_paused {
        // Its files must stay as they were at the pause.
        context.kill_user_processes().await;
    } else if is_restored() {
        let wind_down = if saves_files(context) { WIND_DOWN_WITH_SAVE } else { WIND_DOWN };
        finish_work(registry, gate, began, wind_down).await;
    }
    if timeout(SHUTDOWN_HOOKS_TIMEOUT, run_hooks(&registry.shutdown_hooks)).await.is_err() {
        tracing::warn!("the capabilities did not stop within {SHUTDOWN_HOOKS_TIMEOUT:?}");
    }
    context.stop().await;
    if is_restored() && saves_files(context) {
        end_leftovers(context).await;
        // The kubelet sets the limit.
        run_hooks(&registry.final_save_hooks).await;
    }
    if expects_calls && !gate.is_standalone() {
        tokio::time::sleep_until(began + MIN_REFUSING).await;
    }
}

fn saves_files(context: &Context) -> bool {
    context.binding().borrow().as_ref().and_then(|binding| binding.files.as_ref()).is_some_and(|files| files.saves)
}

async fn finish_work(registry: &Registry, gate: &Gate, began: Instant, wind_down: Duration) {
    let context = registry.context();
    let grace = Duration::from_secs(context.pod().borrow().grace_period_seconds.unwrap_or(0));
    let for_work = grace - wind_down.min(grace / 2);
    let settle = async |deadline: Instant| {
        let _ = timeout_at(deadline, work_ended(context)).await;
    };

    // The user's hooks come while the user's processes still live, and early enough to have all their time.
    settle(began + for_work.saturating_sub(STOPPING_HOOKS_TIMEOUT)).await;
    if !context.activity().has_work() || grace.is_zero() {
        let _ = timeout(CALLS_TIMEOUT, gate.drained()).await;
    }
    if timeout(STOPPING_HOOKS_TIMEOUT, run_hooks(&registry.stopping_hooks)).await.is_err() {
        tracing::warn!("shutdown hooks did not finish within {STOPPING_HOOKS_TIMEOUT:?}");
    }
    if context.activity().has_work() {
        settle(began + for_work).await;
        for signal in [Signal::TERM, Signal::KILL] {
            cut_off(context, signal);
            settle(Instant::now() + CUT_OFF_GRACE).await;
        }
        let _ = timeout(CALLS_TIMEOUT, gate.drained()).await;
    }
}

/// Nothing may write while the last save is made.
async fn end_leftovers(context: &Context) {
    let table = ProcessTable::take(context);
    signal_members(&table, table.members.iter().collect(), Signal::TERM);
    let deadline = Instant::now() + LEFTOVER_GRACE;
    while !process::user_processes().is_empty() && Instant::now() < deadline {
        tokio::time::sleep(POLL).await;
    }
    context.kill_user_processes().await;
}

async fn work_ended(context: &Context) {
    while context.activity().has_work() {
        tokio::time::sleep(POLL).await;
    }
}

/// Signals commands, terminals and kernels. Helpers and recordings are stopped in order afterwards.
fn cut_off(context: &Context, signal: Signal) {
    if !context.activity().has_work() {
        return;
    }
    let table = ProcessTable::take(context);
    let victims = Vec::from_iter(table.members.iter().filter(|it| it.kind.is_some_and(|it| it != JobKind::Helper)));
    for victim in &victims {
        context.jobs().set_cause(victim.job, CUT_OFF);
    }
    signal_members(&table, victims, signal);
}

fn signal_members(table: &ProcessTable, victims: Vec<&Member>, signal: Signal) {
    // An interactive shell ignores SIGTERM, and would go on to the rest of its command.
    let (shells, others): (Vec<_>, Vec<_>) =
        victims.into_iter().partition(|it| it.is_host() && it.kind == Some(JobKind::Terminal));
    table.signal(&shells, Signal::KILL);
    table.signal(&others, signal);
}
