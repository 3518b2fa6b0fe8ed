//! Deciding about a sandbox that its owner has stopped: suspended with no pod, or paused with a frozen one.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use sandyard_crds::{PauseMode, Phase, READY, Reason, Sandbox};

use super::Step;
use super::decide::Decision;
use super::serve::mark;
use crate::facts::PodFacts;
use crate::problem::{Problem, stored};

/// When the sandbox's pause begins, or began.
pub(super) fn begins_at(sandbox: &Sandbox) -> Option<Timestamp> {
    Some(sandbox.spec.pause.as_ref()?.at.as_ref().map_or(Timestamp::UNIX_EPOCH, |time| time.0))
}

impl Decision<'_> {
    pub(super) fn suspend(mut self, pod: Option<&Arc<PodFacts>>, key: Result<String, Problem>) -> Step {
        let is_saved = self.was(&[Reason::Suspended, Reason::Idle, Reason::Paused]);
        if let (Some(pod), Ok(key_digest)) = (pod.filter(|pod| !is_saved && self.can_answer(pod)), key) {
            // A sandbox that cannot save gets the usual grace period, and then waits frozen.
            let since = self.report.status.condition(READY).filter(|_| self.was(&[Reason::Saving, Reason::SaveFailed]));
            let grace = Duration::from_secs(pod.grace_period_seconds.unwrap_or(0));
            if self.report.status.pause_mode.is_some()
                || since.is_some_and(|it| self.now >= it.last_transition_time.0 + grace)
            {
                self.paused = true;
                return self.serve(pod, Ok(key_digest));
            }
            match self.save(pod, &key_digest) {
                Ok(Some(step)) => return step,
                Ok(None) => {}
                Err(state) => return self.report.finish(Phase::Running, &state),
            }
        }
        self.remove_suspended(pod)
    }

    fn remove_suspended(self, pod: Option<&Arc<PodFacts>>) -> Step {
        self.stop(pod, Reason::Suspended, "spec.suspended is true")
    }

    pub(super) fn pause(self, pod: Option<&Arc<PodFacts>>, key: Result<String, Problem>) -> Step {
        let status = &self.report.status;
        let can_freeze = |pod: &&Arc<PodFacts>| {
            // A container that has restarted has lost the processes.
            let has_restarted =
                status.paused_at.as_ref().zip(pod.last_exit_at).is_some_and(|(since, end)| end > since.0);
            self.can_answer(pod) && !self.has_old_agent(pod) && !has_restarted
        };
        let is_over = status.pause_mode == Some(PauseMode::Filesystem) || self.was(&[Reason::Idle, Reason::Suspended]);
        match pod.filter(can_freeze).filter(|_| key.is_ok() && !is_over) {
            Some(pod) => self.serve(pod, key),
            None => self.keep_only_files(pod),
        }
    }

    fn keep_only_files(self, pod: Option<&Arc<PodFacts>>) -> Step {
        self.stop(pod, Reason::Paused, "paused with no pod, so its processes are gone")
    }

    /// Status is written before the binding that freezes or thaws. If it were written after and lost, and the user then
    /// reverted the change, the controller would find the old binding recorded and send none.
    pub(super) fn announce_freeze_or_thaw(&mut self, pod: &PodFacts, has_served: bool) -> Option<Step> {
        let status = &mut self.report.status;
        if self.paused == status.pause_mode.is_some() {
            return None;
        }
        (status.pause_mode, status.paused_at) = (self.paused.then_some(PauseMode::Full), None);
        status.binding = has_served.then(|| mark(pod));
        status.pod_ip = None;
        let state =
            if self.paused { pausing("stopping its processes") } else { Problem::new(Reason::Starting, "resuming") };
        Some(Step::WriteStatus(self.report.describe(Phase::Running, &state)))
    }

    /// For a pod whose binding has frozen it.
    pub(super) fn hold_frozen(mut self, pod: &Arc<PodFacts>, key_digest: &str) -> Step {
        let is_suspended = self.observed.sandbox.spec.suspended;
        if self.report.status.paused_at.is_none() {
            match self.save(pod, key_digest) {
                Ok(Some(step)) => return step,
                Ok(None) => self.report.set_activity(self.now),
                Err(state) if is_suspended => return self.report.finish(Phase::Running, &state),
                Err(state) => return self.report.finish(Phase::Running, &pausing(&state.message)),
            }
        }
        if is_suspended {
            return self.remove_suspended(Some(pod));
        }
        let since = self.report.status.paused_at.get_or_insert_with(|| stored(self.now)).0;
        let deadline = since + Duration::from_secs(self.config.sandbox.keep_paused_seconds);
        let would_lose_files = self.observed.desired.files.keep && !self.is_saving(pod) && pod.claim.is_none();
        let keeps_processes =
            self.observed.sandbox.spec.pause.as_ref().is_some_and(|it| it.keep_processes != Some(false));
        if !would_lose_files {
            if !keeps_processes || self.now >= deadline {
                return self.keep_only_files(Some(pod));
            }
            self.report.requeue_by(deadline);
        }
        let state = Problem::new(Reason::Paused, "paused, with its processes frozen");
        self.delete_if_unused(Duration::ZERO).unwrap_or_else(|| self.report.finish(Phase::Suspended, &state))
    }
}

fn pausing(progress: &str) -> Problem {
    Problem::new(Reason::Pausing, format!("pausing: {progress}"))
}
