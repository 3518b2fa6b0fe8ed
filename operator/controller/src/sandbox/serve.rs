//! Deciding about a sandbox that has its pod: whether to keep the pod, and whether it can be bound.

use std::sync::Arc;

use sandyard_crds::{Phase, Reason, Root, SandboxStatus};
use serde_json::json;

use super::decide::{Decision, starting};
use super::{Step, pod_end, restart};
use crate::facts::{PodFacts, PodState};
use crate::plan::digest;
use crate::problem::Problem;

/// Failed calls after which an agent is no longer taken to be just starting. They span about ten seconds.
pub(super) const START_FAILURES: u32 = 20;

impl Decision<'_> {
    pub(super) fn serve(mut self, pod: &Arc<PodFacts>, key: Result<String, Problem>) -> Step {
        let has_served = has_served(&self.report.status, pod);
        if matches!(pod.state, PodState::Ended(_)) {
            return self.replace(pod, pod_end::cause(Some(pod)));
        }
        if has_served && let Some(cause) = self.cannot_restart(pod) {
            return self.replace(pod, cause);
        }
        if let Some(snapshot) = self.observed.desired.files.restores.as_ref().filter(|_| has_served) {
            match self.wait_for_snapshots() {
                Ok(()) => {
                    let cause =
                        Problem::new(Reason::Restoring, format!("it was restored from the snapshot {snapshot}"));
                    return self.replace(pod, cause);
                }
                Err(problem) => self.report.outdated = Some(problem),
            }
        }
        // The pod was about to go, and a wake or a resume has come in time.
        self.report.status.last_pod_end.take_if(|end| end.pod_name == pod.name);
        if let Some(why) = self.reason_to_replace(pod).filter(|_| !has_served) {
            return Step::DeletePod { pod: pod.clone(), why: Some(why) };
        }
        if self.woken && has_served {
            // Only a new binding ends an agreement to sleep.
            self.report.status.binding = Some(mark(pod));
        }
        if let Some(step) = self.announce_freeze_or_thaw(pod, has_served).or_else(|| self.update_in_place(pod)) {
            return step;
        }
        self.report.isolation = self.observed.isolation.state(pod);
        let blocker = self.binding_blocker(pod).or_else(|| self.isolation_blocker(pod).filter(|_| !has_served));
        let key_digest = match key.and_then(|digest| blocker.map_or(Ok(digest), Err)) {
            Ok(digest) => digest,
            Err(problem) if has_served && restart::failure(pod).is_some() => return self.report.pending(&problem),
            Err(problem) => return self.unready(has_served, &problem),
        };
        match self.fit_files(pod, has_served) {
            Ok(step) => step.unwrap_or_else(|| self.bind(pod, key_digest, has_served)),
            Err(problem) => self.unready(has_served, &problem),
        }
    }

    /// For a pod that has not served, and so holds no work.
    fn reason_to_replace(&self, pod: &PodFacts) -> Option<String> {
        let plan = self.observed.desired.plan.as_ref();
        let outdated = plan.is_ok_and(|plan| plan.whole_digest != pod.whole_digest);
        match &pod.state {
            PodState::Stuck(_) if self.claim_is_managed(pod) && self.observed.claim.is_none() => {
                Some("its workspace was deleted before it had started".into())
            }
            _ if pod.controller_key != self.observed.controller_key => Some("it trusts an earlier signing key".into()),
            _ if pod.disk_limit_fell_to_request => Some("the cluster lowered its disk limit to its request".into()),
            // A probe cannot tell whether the old policy or the new one is in force.
            _ if plan.is_ok_and(|plan| plan.network_id != pod.network_id) => {
                Some("its network changed before it had started".into())
            }
            _ if self.has_other_files() && self.wait_for_snapshots().is_ok() => {
                Some("its files changed before it had started".into())
            }
            _ if plan.is_ok_and(|plan| plan.avoided_nodes.contains_key(&pod.node)) && pod.ip.is_none() => {
                Some(format!("the node {} does not support user namespaces", pod.node))
            }
            _ if pod.is_current
                && plan.is_ok_and(|plan| (&plan.image, plan.has_root()) != (&pod.image, pod.has_root)) =>
            {
                Some("the spec changed before it had started".into())
            }
            PodState::Starting | PodState::Stuck(_) if outdated => {
                Some("the spec changed before it had started".into())
            }
            _ => None,
        }
    }

    /// Why the pod cannot be given a binding now.
    pub(super) fn binding_blocker(&self, pod: &PodFacts) -> Option<Problem> {
        let unprepared = || self.results.update_failure.clone().unwrap_or_else(starting);
        let unbound = self.report.status.binding.is_none();
        match &pod.state {
            PodState::Stuck(problem) => Some(problem.clone()),
            _ if pod.ip.is_none() => Some(starting()),
            _ if unbound && self.report.status.root == Some(Root::UserNamespace) && !pod.user_namespace => {
                Some(Problem::new(
                    Reason::Forbidden,
                    "the cluster dropped the pod's hostUsers: false, so its root would be root on the node: turn on the \
                     feature gate UserNamespacesSupport, and delete the pod",
                ))
            }
            // Files must not be written to a volume that would still be deleted with the pod.
            _ if unbound && self.claim_is_managed(pod) && self.own_claim().is_none() => Some(unprepared()),
            _ if unbound && !self.observed.has_policy => Some(unprepared()),
            _ if pod.controller_key != self.observed.controller_key => Some(Problem::new(
                Reason::SigningKeyChanged,
                "the pod trusts a signing key that is gone: restore that Secret, or delete the pod to restart the sandbox",
            )),
            _ => None,
        }
    }

    pub(super) fn claim_is_managed(&self, pod: &PodFacts) -> bool {
        pod.claim.is_some() && pod.claim == self.report.status.workspace_claim
    }

    pub(super) fn failure(&self) -> Option<Problem> {
        let failure = self.results.failure.clone()?;
        let early = failure.reason == Reason::AgentUnreachable && self.history.failures < START_FAILURES;
        Some(if early { starting() } else { failure })
    }

    pub(super) fn unready(self, has_served: bool, problem: &Problem) -> Step {
        if has_served { self.report.finish(Phase::Running, problem) } else { self.wait(problem) }
    }
}

/// The start of every `status.binding` for this pod. Alone, it says that the pod has served and needs a new binding.
pub(super) fn mark(pod: &PodFacts) -> String {
    digest(&json!(pod.uid))
}

pub(crate) fn has_served(status: &SandboxStatus, pod: &PodFacts) -> bool {
    status.binding.as_ref().is_some_and(|binding| binding.starts_with(&mark(pod)))
}
