//! Recording why a sandbox loses a pod, for its status, its Events and the next pod's agent.

use std::sync::Arc;

use sandyard_crds::{PodEnd, Reason};

use super::Step;
use super::decide::Decision;
use crate::facts::{PodFacts, PodState};
use crate::problem::Problem;

impl Decision<'_> {
    /// The first cause is kept, since Sandyard's own deletion follows every other. A pod that never served is not
    /// recorded.
    pub(super) fn record_end(&mut self, Problem { reason, message }: Problem) {
        let status = &mut self.report.status;
        let Some(pod_name) = status.pod_name.clone().filter(|_| status.binding.is_some()) else { return };
        if status.last_pod_end.as_ref().is_none_or(|end| end.pod_name != pod_name) {
            status.last_pod_end = Some(Box::new(PodEnd { pod_name, reason: reason.as_str().to_owned(), message }));
        }
    }

    /// Status goes first, because the cause is gone with the pod.
    pub(super) fn replace(mut self, pod: &Arc<PodFacts>, cause: Problem) -> Step {
        // A restore is no fault, and has an Event of its own.
        let why = (cause.reason != Reason::Restoring).then(|| cause.message.clone());
        if self.report.status.binding.is_none() {
            return Step::DeletePod { pod: pod.clone(), why };
        }
        self.record_end(cause);
        match self.wait_for_end() {
            Step::Wait { .. } => Step::DeletePod { pod: pod.clone(), why },
            step => step,
        }
    }

    pub(super) fn wait_for_end(mut self) -> Step {
        self.report.status.pod_ip = None;
        let is_lost =
            |pod: &Arc<PodFacts>| matches!(&pod.state, PodState::Stuck(it) if it.reason == Reason::NodeNotReady);
        // Nothing but the node can say that the pod has stopped writing.
        let state = match self.observed.pods.iter().find(|pod| is_lost(pod)) {
            Some(pod) => Problem::new(
                Reason::NodeNotReady,
                format!(
                    "the previous pod may still run on the unresponsive node {}: once it is off, delete the Node",
                    pod.node
                ),
            ),
            None => Problem::new(Reason::Stopping, "waiting for the previous pod to end"),
        };
        self.wait(&state)
    }
}

/// Why a pod is going, or has gone, when Sandyard did not ask for that.
pub(super) fn cause(pod: Option<&PodFacts>) -> Problem {
    match pod.map(|pod| (&pod.eviction, &pod.state)) {
        Some((Some(why), _)) => Problem::new(Reason::Evicted, format!("it was evicted: {}", why.trim())),
        Some((_, PodState::Ended(why))) if pod.is_some_and(|pod| !pod.terminating) => {
            Problem::new(Reason::ContainerFailed, format!("it has ended: {why}"))
        }
        _ => Problem::new(Reason::PodDeleted, "its pod was deleted"),
    }
}
