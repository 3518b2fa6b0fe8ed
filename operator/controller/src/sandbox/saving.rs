//! Deciding to save before a pod goes, and recording what the agent says of its saves.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use sandyard_crds::{READY, Reason};
use sandyard_protocol::control::{FilesReport, SaveReport};

use super::Step;
use super::decide::Decision;
use super::serve::{START_FAILURES, has_served};
use crate::facts::{PodFacts, PodState};
use crate::problem::{Problem, stored};

/// The agent has waited before it says that it is still busy, so this only bounds what a hostile one can cost.
pub(super) const PROGRESS_POLL: Duration = Duration::from_millis(250);

impl Decision<'_> {
    /// Whether the pod's agent is from before saved files, pauses, start commands and host rules.
    pub(super) fn has_old_agent(&self, pod: &PodFacts) -> bool {
        !pod.is_current || self.report.saves(&pod.name).is_some_and(|state| state.reason == Reason::AgentOutdated)
    }

    pub(super) fn could_save(&self, pod: &PodFacts) -> bool {
        self.observed.desired.files.keep && self.observed.store.is_some() && !self.has_old_agent(pod)
    }

    pub(super) fn is_saving(&self, pod: &PodFacts) -> bool {
        self.could_save(pod) && self.observed.sandbox.files().is_some()
    }

    /// Whether the pod has the sandbox's files, and an agent worth waiting for. Any other saves as it ends, if it can.
    pub(super) fn can_answer(&self, pod: &PodFacts) -> bool {
        let is_silent = self.results.failure.as_ref().is_some_and(|it| it.reason == Reason::AgentUnreachable)
            && self.history.failures >= START_FAILURES;
        has_served(&self.report.status, pod)
            && !pod.terminating
            && !matches!(pod.state, PodState::Ended(_) | PodState::Stuck(_))
            && !is_silent
            && !self.was(&[Reason::RestoreFailed])
    }

    /// Whether `Ready` has one of these reasons.
    pub(super) fn was(&self, reasons: &[Reason]) -> bool {
        self.report.status.condition(READY).is_some_and(|it| reasons.iter().any(|reason| reason.as_str() == it.reason))
    }

    /// `Ok(None)` once the save is whole, or if there is none to make. The error says why it is not whole yet.
    pub(super) fn save(&mut self, pod: &Arc<PodFacts>, key_digest: &str) -> Result<Option<Step>, Problem> {
        if !self.is_saving(pod) {
            return Ok(None);
        }
        let backoff =
            self.history.next_save.as_ref().filter(|it| self.now < it.until || self.results.save_report.is_some());
        if let Some(backoff) = backoff {
            self.report.requeue_by(backoff.until);
            self.report.note_saves(&pod.name, Some(backoff.cause.clone()));
            return Err(backoff.cause.clone());
        }
        match (&self.results.save_report, &self.results.failure) {
            (Some(SaveReport::Saved { saved_at_ms }), _) => {
                self.report.note_saves(&pod.name, None);
                self.record_save(*saved_at_ms);
                Ok(None)
            }
            (Some(_), _) => {
                self.report.requeue_by(self.now + PROGRESS_POLL);
                Err(Problem::new(Reason::Saving, "saving the sandbox's files"))
            }
            (None, Some(failure)) => {
                Err(Problem::new(Reason::Saving, format!("saving the sandbox's files: {failure}")))
            }
            (None, None) => Ok(Some(Step::Save { pod: pod.clone(), key_digest: key_digest.to_owned() })),
        }
    }

    /// Only the first reported save changes status, so that saves cost no writes.
    pub(super) fn apply_files_report(&mut self, pod: &PodFacts, report: &FilesReport) {
        let failure = report.save_failure.as_ref().map(|text| Problem::quoting(Reason::SaveFailed, text));
        self.report.note_saves(&pod.name, failure);
        if self.report.status.files.as_ref().is_some_and(|files| !files.stored) {
            self.record_save(report.saved_at_ms);
        }
    }

    pub(super) fn record_save(&mut self, saved_at_ms: Option<i64>) {
        // The time comes from the pod, and one far ahead could not be read back.
        let time = saved_at_ms.and_then(|ms| Timestamp::from_millisecond(ms).ok());
        let time = time.filter(|time| (Timestamp::UNIX_EPOCH..self.now + Duration::from_secs(86_400)).contains(time));
        if let (Some(files), Some(time)) = (&mut self.report.status.files, time) {
            (files.stored, files.saved_at) = (true, Some(stored(time)));
        }
    }
}
