//! Taking over what an earlier Sandbox has left. One that is restored from a backup has its name, and a new UID.

use std::time::Duration;

use kube::ResourceExt;
use sandyard_crds::{Phase, Reason};

use super::decide::{Decision, starting};
use super::{Step, restart};
use crate::facts::{ClaimFacts, PodState};
use crate::problem::Problem;

/// No watch triggers a sandbox's reconcile for pods that are not its own.
const PREDECESSOR_POLL: Duration = Duration::from_secs(1);

impl<'a> Decision<'a> {
    /// A retained claim is adopted only by a sandbox that also retains it.
    pub(super) fn may_adopt(&self, claim: &ClaimFacts) -> bool {
        let has_name = claim.sandbox.as_ref().is_some_and(|(_, name)| *name == self.observed.sandbox.name_any());
        // A workspace stays with its sandbox after the spec has stopped asking for one.
        let desired = &self.observed.desired;
        let retain = desired.retains_workspace().or(desired.workspace.is_none().then_some(false));
        let is_wanted = retain.is_some_and(|retain| retain || !claim.was_retained());
        claim.restored && !claim.terminating && has_name && is_wanted
    }

    /// The claim that should become the workspace of a sandbox that has none yet.
    pub(super) fn restored_claim(&self) -> Result<Option<&'a ClaimFacts>, Problem> {
        if self.own_claim().is_some() || !self.observed.pods.is_empty() {
            return Ok(None);
        }
        let mut found: Vec<_> = self.observed.restored_claims.iter().filter(|claim| self.may_adopt(claim)).collect();
        if found.iter().any(|claim| !claim.was_retained()) {
            found.retain(|claim| !claim.was_retained());
        }
        match found[..] {
            [] => Ok(None),
            [claim] => Ok(Some(claim)),
            [first, second, ..] => {
                let (first, second, remedy) = (&first.name, &second.name, "name one in spec.workspace.existingClaim");
                let message = format!("the restored claims {first} and {second} could both be its workspace: {remedy}");
                Err(Problem::new(Reason::NameConflict, message))
            }
        }
    }

    /// Once status names the claim, it is taken over as a warm pod's is.
    pub(super) fn name_restored_claim(&mut self) -> Option<Step> {
        let claim = self.restored_claim().ok()??;
        let named = self.report.status.workspace_claim.replace(claim.name.clone());
        (named.as_ref() != Some(&claim.name))
            .then(|| Step::WriteStatus(self.report.describe(Phase::Pending, &starting())))
    }

    /// Two pods must never write to one workspace. The error says what to wait for.
    pub(super) fn clear_predecessors(&mut self) -> Result<Option<Step>, Problem> {
        let Some(pod) = self.observed.predecessors.first() else { return Ok(None) };
        // Velero copies the files into a volume while the restored pod is starting.
        let has_started =
            matches!(pod.state, PodState::Running | PodState::Ended(_)) || restart::failure(pod).is_some();
        if pod.orphan_of.is_some() && !pod.terminating && has_started && self.results.failure.is_none() {
            return Ok(Some(Step::DeletePod {
                pod: pod.clone(),
                why: Some("it is left from an earlier Sandbox".into()),
            }));
        }
        self.report.requeue_by(self.now + PREDECESSOR_POLL);
        Err(Problem::new(
            Reason::Stopping,
            format!("waiting for the pod {} of an earlier Sandbox to be deleted", pod.name),
        ))
    }
}
