//! The next step for a sandbox: a pure function of what is known and the time.
//!
//! Three rules keep it safe on stale views. A pod is named in status, by a guarded write, before it is made or bound.
//! Status names another pod only after a fresh read has found the old one gone. And a workspace is never deleted
//! here: it goes with its Sandbox, by owner reference. Saved files follow the first two: status names a series of
//! saves before a pod is given it, and names another only while there is no pod.
//!
//! A reserved pod is the exception: the Sandbox names it from its creation, and status follows.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use sandyard_crds::{PauseMode, Phase, Reason};

use super::report::Report;
use super::serve::mark;
use super::{History, Observed, Step, StepResults, files, pause, pod_end};
use crate::config::Config;
use crate::facts::{ClaimFacts, PodFacts};
use crate::problem::{Problem, stored};

/// However short `deleteAfterIdle` is, a sandbox has this long to start.
const START_ALLOWANCE: Duration = Duration::from_secs(600);

pub(super) const UNUSED: &str = "it has been idle for longer than deleteAfterIdle";

pub(super) struct Decision<'a> {
    pub observed: &'a Observed,
    pub results: &'a StepResults,
    pub history: &'a History,
    pub config: &'a Config,
    pub now: Timestamp,
    pub uid: String,
    /// The ingress has asked for a wake, which this decision's status answers.
    pub woken: bool,
    /// The time of `spec.pause` has come, or a suspension is waiting too long for its save.
    pub paused: bool,
    pub report: Report<'a>,
}

pub fn decide(observed: &Observed, results: &StepResults, history: &History, config: &Config, now: Timestamp) -> Step {
    let sandbox = &observed.sandbox;
    if sandbox.metadata.deletion_timestamp.is_some() {
        return Step::Wait { until: None };
    }
    let pause_at = pause::begins_at(sandbox);
    let paused = pause_at.is_some_and(|time| now >= time);
    let is_asked_to_wake = sandbox.status.as_ref().is_some_and(|it| it.wake_requested_at.is_some());
    let woken = is_asked_to_wake && !sandbox.spec.suspended && !paused;
    let (uid, mut report) = (sandbox.uid().unwrap_or_default(), Report::new(observed, config, now));
    pause_at.into_iter().filter(|_| !paused).for_each(|time| report.requeue_by(time));
    let would_take_workspace = observed.desired.retains_workspace() == Some(true)
        && observed.claim.as_ref().is_some_and(|claim| claim.owner.uid == uid && !claim.terminating);
    match (Decision { observed, results, history, config, now, uid, woken, paused, report }).next() {
        // Removing the claim's owner reference has failed, and is retried first.
        Step::DeleteSandbox { .. } if would_take_workspace => Step::Wait { until: None },
        // It comes last, so that it delays nothing.
        rest @ Step::Wait { .. } if results.update_failure.is_none() => files::annotate(observed).unwrap_or(rest),
        step => step,
    }
}

impl<'a> Decision<'a> {
    fn next(mut self) -> Step {
        let named = self.report.status.pod_name.clone();
        let (pod, strays): (Vec<_>, Vec<_>) =
            self.observed.pods.iter().partition(|pod| Some(&pod.name) == named.as_ref());
        let (pod, stray) = (pod.first().copied(), strays.iter().find(|pod| !pod.terminating));
        if let Some(step) = self.reconcile_claim(pod.map(Arc::as_ref)) {
            return step;
        }
        if self.report.ttl_deadline().is_some_and(|deadline| self.now >= deadline) {
            return Step::DeleteSandbox { why: "its ttl has passed" };
        }
        if let Some(reserved) = &self.observed.reserved {
            return self.use_reserved(reserved);
        }
        let lacks_pod = named.is_some() && pod.is_none();
        let lacks_claim = pod.is_none() && self.report.status.workspace_claim.is_some() && self.own_claim().is_none();
        let lacks_snapshot =
            self.observed.desired.files.next.as_ref().is_err_and(|it| it.reason == Reason::SnapshotNotFound);
        if (stray.is_some() || lacks_pod || lacks_claim || lacks_snapshot) && !self.results.confirmed {
            return Step::Confirm;
        }
        if let Some(stray) = stray {
            return Step::DeletePod { pod: Arc::clone(stray), why: None };
        }

        if let Some(step) = self.name_restored_claim() {
            return step;
        }

        let Some(key) = self.key() else { return Step::ReadKey };
        let is_stopped = self.observed.sandbox.spec.suspended || self.paused;
        if self.woken || (self.was(&[Reason::Suspended, Reason::Pausing, Reason::Paused]) && !is_stopped) {
            self.report.set_activity(self.now);
        }
        if pod.is_none_or(|pod| pod.terminating) {
            self.record_end(pod_end::cause(pod.map(Arc::as_ref)));
        }
        let files = if self.observed.pods.is_empty() { self.choose_files() } else { Ok(()) };
        if self.observed.sandbox.spec.suspended {
            return self.suspend(pod, key);
        }
        if self.paused {
            return self.pause(pod, key);
        }
        if self.report.status.is_asleep() && !self.woken {
            return self.sleep(pod);
        }
        match pod {
            Some(pod) if !pod.terminating && strays.is_empty() => self.serve(pod, key),
            None if strays.is_empty() => self.start(key.and(files).err()),
            _ => self.wait_for_end(),
        }
    }

    /// The key's digest, or why there is none. `None` if the key must be read first.
    pub(super) fn key(&mut self) -> Option<Result<String, Problem>> {
        let status = &mut self.report.status;
        let Some(key) = &self.results.key else {
            let current = status.key_version.is_some() && status.key_version == self.observed.key_version;
            return status.key_digest.clone().filter(|_| current).map(Ok);
        };
        // A failed call to the API server leaves the old key valid. In every other case the old key must stop working.
        if !key.as_ref().is_err_and(|problem| problem.reason == Reason::ApiError) {
            status.key_digest = key.as_ref().ok().map(|key| key.digest.clone());
            status.key_version = key.as_ref().ok().and_then(|key| key.version.clone());
        }
        Some(key.clone().map(|key| key.digest))
    }

    pub(super) fn own_claim(&self) -> Option<&'a ClaimFacts> {
        self.observed.claim.as_deref().filter(|claim| claim.belongs_to(&self.uid))
    }

    pub(super) fn sleep(self, pod: Option<&Arc<PodFacts>>) -> Step {
        self.stop(pod, Reason::Idle, "asleep because it was idle; the next request wakes it")
    }

    pub(super) fn stop(mut self, pod: Option<&Arc<PodFacts>>, reason: Reason, message: &str) -> Step {
        let cause = match reason {
            Reason::Idle => "it slept",
            Reason::Paused => "it was paused",
            _ => "it was suspended",
        };
        self.record_end(Problem::new(reason, cause));
        let status = &mut self.report.status;
        status.pause_mode = (reason == Reason::Paused).then_some(PauseMode::Filesystem);
        status.paused_at = status.pause_mode.map(|_| status.paused_at.take().unwrap_or_else(|| stored(self.now)));
        status.pod_ip = None;
        status.binding = pod.filter(|_| status.binding.is_some()).map(|pod| mark(pod));
        if pod.is_none() {
            status.pod_name = None;
        }
        if self.was_serving() && reason != Reason::Idle {
            self.report.set_activity(self.now);
        }
        if let Some(step) = self.delete_if_unused(Duration::ZERO) {
            return step;
        }
        let phase = if self.observed.pods.is_empty() { Phase::Suspended } else { Phase::Running };
        // Status goes first, so that the ingress stops routing, and a restarted controller knows why the pod is gone.
        match (self.report.finish(phase, &Problem::new(reason, message)), pod) {
            (Step::Wait { .. }, Some(pod)) if !pod.terminating => Step::DeletePod { pod: pod.clone(), why: None },
            (step, _) => step,
        }
    }

    /// Reports a sandbox that has no pod able to serve.
    pub(super) fn wait(mut self, state: &Problem) -> Step {
        if self.was_serving() {
            self.report.set_activity(self.now);
        }
        self.delete_if_unused(START_ALLOWANCE).unwrap_or_else(|| self.report.pending(state))
    }

    /// The ingress serves a bound pod even while it is not `Ready`, so such a sandbox may have been in use until now.
    fn was_serving(&self) -> bool {
        self.observed.sandbox.status.as_ref().is_some_and(|status| status.pod_ip.is_some() && status.binding.is_some())
    }

    pub(super) fn delete_if_unused(&mut self, at_least: Duration) -> Option<Step> {
        let deadline = self.report.last_activity() + self.observed.desired.delete_after_idle?.max(at_least);
        self.report.requeue_by(deadline);
        (self.now >= deadline).then_some(Step::DeleteSandbox { why: UNUSED })
    }
}

pub(super) fn starting() -> Problem {
    Problem::new(Reason::Starting, "the pod is starting")
}
