//! Counts background CPU use as activity, and lets the other guards sleep while nothing runs.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use sandyard_core::{Context, JobKind};

use super::Guard;
use super::process_table::ProcessTable;

/// The share of one processor from which a job is computing. Idle servers and file watchers stay well below it.
const COMPUTING_SHARE: f64 = 0.05;
/// One or two ticks can be an accident of rounding.
const MIN_TICKS: u64 = 3;
const MIN_INTERVAL: Duration = Duration::from_millis(250);
const MAX_INTERVAL: Duration = Duration::from_secs(5);
/// The interval is at least this long for each process, which bounds the cost of checking many.
const INTERVAL_PER_PROCESS: Duration = Duration::from_millis(2);
/// The guards stay awake this long after a call, since another tends to follow.
const QUIET_AFTER: Duration = Duration::from_secs(1);

pub struct BackgroundWork {
    last: Option<Sample>,
}

struct Sample {
    at: Instant,
    cpu_ticks: HashMap<u32, u64>,
    runnable_jobs: HashSet<u32>,
}

impl BackgroundWork {
    pub fn new() -> Self {
        Self { last: None }
    }

    fn is_computing(&mut self, table: &ProcessTable) -> bool {
        let users = || table.members.iter().filter(|it| it.kind != Some(JobKind::Helper));
        let now = Sample {
            at: Instant::now(),
            cpu_ticks: users().map(|it| (it.process.pid, it.process.cpu_ticks)).collect(),
            runnable_jobs: users().filter(|it| it.process.is_runnable()).map(|it| it.job).collect(),
        };
        let is_computing = self.last.as_ref().is_some_and(|last| {
            let mut spent = HashMap::<u32, u64>::new();
            for member in users() {
                let before = last.cpu_ticks.get(&member.process.pid).unwrap_or(&0);
                *spent.entry(member.job).or_default() += member.process.cpu_ticks.saturating_sub(*before);
            }
            let ticks = (now.at - last.at).as_secs_f64() * procfs::ticks_per_second() as f64;
            let enough = ((ticks * COMPUTING_SHARE) as u64).max(MIN_TICKS);
            // On a crowded node a job may get less than that, but it is always waiting for more.
            spent.values().any(|spent| *spent >= enough) || !now.runnable_jobs.is_disjoint(&last.runnable_jobs)
        });
        self.last = Some(now);
        is_computing
    }
}

impl Guard for BackgroundWork {
    const NAME: &str = "background-work";
    /// What `kubectl exec` starts comes with no call.
    const MAX_IDLE_INTERVAL: Duration = Duration::from_secs(10);

    fn check(&mut self, context: &Context) -> Duration {
        let (activity, began) = (context.activity(), Instant::now());
        if activity.idle_for().is_zero() {
            self.last = None;
            return MIN_INTERVAL;
        }
        let table = ProcessTable::take(context);
        if self.is_computing(&table) {
            activity.touch();
        }
        // A shell at its prompt does nothing until a call or a socket gives it input.
        let is_quiet = table.members.iter().all(|it| it.is_host() && it.kind == Some(JobKind::Terminal));
        let is_quiet = is_quiet && activity.idle_for() >= QUIET_AFTER;
        activity.set_quiet(is_quiet.then_some(began));
        if is_quiet {
            return Duration::ZERO;
        }
        (activity.idle_for() / 4)
            .max(INTERVAL_PER_PROCESS * table.members.len() as u32)
            .clamp(MIN_INTERVAL, MAX_INTERVAL)
    }
}
