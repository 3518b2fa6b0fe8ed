//! Deciding when to stop waiting for the kubelet to restart a sandbox's container.
//!
//! A new pod costs a sandbox with a workspace nothing more than a restart does. Any other would lose its home, so it
//! is given every chance first.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use sandyard_crds::Reason;

use super::decide::Decision;
use super::{History, Observed};
use crate::facts::{PodFacts, PodState};
use crate::problem::Problem;

const FAILED_RESTARTS_WITH_WORKSPACE: i32 = 1;
const FAILED_RESTARTS_WITHOUT: i32 = 3;
/// For failures that the kubelet does not count as restarts, and for its long pauses between restarts.
const SHORT_WAIT: Duration = Duration::from_secs(30);
const LONG_WAIT: Duration = Duration::from_secs(600);

/// When a container was first seen to be down.
#[derive(Clone, Debug)]
pub struct Outage {
    pod_uid: String,
    since: Timestamp,
    restarts: i32,
}

/// Why the container is down, if it is.
pub(super) fn failure(pod: &PodFacts) -> Option<&Problem> {
    match &pod.state {
        PodState::Stuck(problem) if matches!(problem.reason, Reason::ContainerFailed | Reason::ImagePullFailed) => {
            Some(problem)
        }
        _ => None,
    }
}

impl History {
    /// Call it before each decision.
    pub fn note_outage(&mut self, observed: &Observed, now: Timestamp) {
        let Some(pod) = observed.pods.iter().find(|pod| !pod.terminating && failure(pod).is_some()) else { return };
        if self.outage.as_ref().is_none_or(|outage| outage.pod_uid != pod.uid) {
            self.outage = Some(Outage { pod_uid: pod.uid.clone(), since: now, restarts: pod.restarts });
        }
    }
}

impl Decision<'_> {
    /// For a pod that has served: why it is to be replaced now.
    pub(super) fn cannot_restart(&mut self, pod: &PodFacts) -> Option<Problem> {
        let (problem, outage) = (failure(pod)?, self.history.outage.as_ref().filter(|it| it.pod_uid == pod.uid)?);
        let outdated = self.observed.desired.plan.as_ref().is_ok_and(|plan| plan.restart_digest != pod.restart_digest);
        let (restarts, wait) = match problem.reason {
            _ if pod.claim.is_some() => (FAILED_RESTARTS_WITH_WORKSPACE, Some(SHORT_WAIT)),
            // A new pod would need the same image, unless the spec has changed.
            Reason::ImagePullFailed => (i32::MAX, outdated.then_some(LONG_WAIT)),
            _ => (FAILED_RESTARTS_WITHOUT, (!pod.awaits_restart).then_some(LONG_WAIT)),
        };
        let deadline = wait.map(|wait| outage.since + wait);
        if (pod.ran_briefly && pod.restarts - outage.restarts >= restarts) || deadline.is_some_and(|it| self.now >= it)
        {
            let cause = pod.last_exit.as_ref().filter(|_| pod.awaits_restart).unwrap_or(&problem.message);
            return Some(Problem::new(Reason::ContainerFailed, format!("its container could not restart ({cause})")));
        }
        deadline.into_iter().for_each(|deadline| self.report.requeue_by(deadline));
        None
    }
}
