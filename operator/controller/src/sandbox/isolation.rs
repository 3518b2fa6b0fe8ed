//! Keeping a tenant's code out of a pod until its NetworkPolicy is in force.

use sandyard_crds::Reason;

use super::decide::{Decision, starting};
use crate::facts::PodFacts;
use crate::isolation::Isolation;
use crate::problem::Problem;

impl Decision<'_> {
    /// Why the pod must not get its first binding. A pod that has served keeps serving, and its condition reports the
    /// problem.
    pub(super) fn isolation_blocker(&self, pod: &PodFacts) -> Option<Problem> {
        let state = match (self.observed.isolation.state(pod), &self.observed.isolation) {
            (Some(state), _) => state,
            (None, Isolation::Unreachable(problem)) => return Some(problem.clone()),
            (None, _) => return Some(starting()),
        };
        if state.reason == Reason::Isolated || self.config.accept_unenforced {
            return None;
        }
        match &self.observed.desired.plan {
            Ok(plan) => plan.network.is_explicit().then(|| {
                let remedy = "the cluster must enforce NetworkPolicy and have no other policy that opens this pod, \
                    or the chart must set networkPolicy.acceptUnenforced";
                Problem::new(state.reason, format!("spec.network would have no effect, as {state}: {remedy}"))
            }),
            Err(problem) => Some(problem.clone()),
        }
    }
}
