//! Deciding when to ask a bound agent how it is doing, and when its sandbox sleeps.

use std::sync::Arc;
use std::time::Duration;

use sandyard_crds::{Phase, READY, Reason, STARTED};

use super::Step;
use super::decide::{Decision, UNUSED};
use super::report::old_agent;
use crate::facts::PodFacts;
use crate::problem::Problem;

/// How often an agent is asked about its use when no deadline is nearer.
const ACTIVITY_POLL: Duration = Duration::from_secs(300);
const SHORTEST_POLL: Duration = Duration::from_secs(1);
/// The longest that the end of a start command, or of failing saves, goes unnoticed.
const MAX_REPORT_POLL: Duration = Duration::from_secs(60);

impl Decision<'_> {
    pub(super) fn watch_idleness(mut self, pod: &Arc<PodFacts>, key_digest: String, unusable: Option<Problem>) -> Step {
        let (desired, answer) = (&self.observed.desired, self.results.idle_report.as_ref());
        if let Some(answer) = answer {
            self.apply_start_command_report(pod, answer.start_command_running, answer.start_command_failure.as_deref());
            answer.files.iter().for_each(|report| self.apply_files_report(pod, report));
        }
        let idle_timeout = desired.idle_timeout.filter(|_| pod.claim.is_some() || self.is_saving(pod));
        let sleep_after = idle_timeout.into_iter().chain(desired.delete_after_idle).min();
        let last_activity = self.report.last_activity().max(self.history.last_activity.unwrap_or_default());
        if answer.is_some_and(|answer| answer.asleep) {
            if desired.delete_after_idle.is_some_and(|limit| self.now >= last_activity + limit) {
                return Step::DeleteSandbox { why: UNUSED };
            }
            if idle_timeout.is_some() && !self.woken {
                // Until the save is complete it stays ready, and a request cancels the sleep.
                match self.save(pod, &key_digest) {
                    Ok(Some(step)) => return step,
                    Ok(None) => {
                        self.report.set_activity(last_activity);
                        return self.sleep(Some(pod));
                    }
                    Err(_) => return self.report.finish(Phase::Running, &running(pod)),
                }
            }
        }
        let asked_at = self.history.asked_at.unwrap_or_default();
        let poll = self
            .report_poll_interval(pod)
            .map_or(last_activity.max(asked_at) + ACTIVITY_POLL, |pause| asked_at + pause);
        let due = sleep_after.map_or(poll, |limit| poll.min(last_activity + limit));
        if self.now >= due && answer.is_none() && self.results.failure.is_none() {
            return Step::AskIdle { pod: pod.clone(), key_digest, sleep_after };
        }
        self.report.note_activity(last_activity);
        // Whatever an agent claims, it is not asked again at once.
        self.report.requeue_by(due.max(asked_at + SHORTEST_POLL));
        let unreachable = self.failure().filter(|failure| failure.reason == Reason::AgentUnreachable);
        self.report.finish(Phase::Running, &unreachable.or(unusable).unwrap_or_else(|| running(pod)))
    }

    /// An agent cannot call the controller. Most start commands that fail do so early, so the polling slows down.
    fn report_poll_interval(&self, pod: &PodFacts) -> Option<Duration> {
        let age = |kind| {
            let since = self.report.status.condition(kind).map_or(self.now, |it| it.last_transition_time.0);
            Duration::try_from(self.now.duration_since(since)).unwrap_or_default()
        };
        if self.report.started.as_ref().is_some_and(|state| state.reason == Reason::Started) {
            return Some((age(STARTED) / 8).clamp(SHORTEST_POLL, MAX_REPORT_POLL));
        }
        // Until status records the first save, neither a backup nor the store could detect that the files are missing.
        let awaits_first_save = self.is_saving(pod) && self.report.status.files.as_ref().is_some_and(|it| !it.stored);
        let is_failing = self.report.saves(&pod.name).is_some_and(|state| state.reason == Reason::SaveFailed);
        (is_failing || (awaits_first_save && age(READY) < ACTIVITY_POLL)).then_some(MAX_REPORT_POLL)
    }

    pub(super) fn apply_start_command_report(&mut self, pod: &PodFacts, is_running: bool, failure: Option<&str>) {
        self.report.started = self.observed.desired.start_command.as_ref().map(|_| match failure {
            _ if self.has_old_agent(pod) => old_agent(),
            Some(text) => Problem::quoting(Reason::StartCommandFailed, text),
            None if is_running => Problem::new(Reason::Started, "the start command is running"),
            None => Problem::new(Reason::Completed, "the start command has succeeded"),
        });
    }
}

fn running(pod: &PodFacts) -> Problem {
    let message = match (pod.restarts, pod.last_exit.as_deref().unwrap_or("cause unknown")) {
        (0, _) => String::new(),
        (1, cause) => format!("the agent restarted once ({cause})"),
        (count, cause) => format!("the agent restarted {count} times (last: {cause})"),
    };
    Problem::new(Reason::Running, message)
}
