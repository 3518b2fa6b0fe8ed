//! Deciding which changes reach a sandbox with no restart, and saying which cannot.

use sandyard_crds::{Reason, labels};
use serde_json::{Value, json};

use super::decide::Decision;
use super::{Change, Step};
use crate::build::{self, CONTAINER};
use crate::facts::{self, PodFacts, PodState};
use crate::plan::{Plan, RESIZABLE, digest};
use crate::problem::Problem;

impl Decision<'_> {
    /// Takes over a warm pod's claim or a restored one, and keeps the claim's owner and size in step with the spec.
    pub(super) fn reconcile_claim(&mut self, pod: Option<&PodFacts>) -> Option<Step> {
        let claim = self
            .observed
            .claim
            .as_deref()
            .filter(|claim| !claim.terminating && self.results.update_failure.is_none())?;
        let workspace = self.observed.desired.plan.as_ref().ok().and_then(Plan::own_workspace);
        let retain = self.observed.desired.retains_workspace();
        let is_ours = claim.belongs_to(&self.uid);
        let came_with_pod = claim.sandbox.is_none() && pod.is_some_and(|pod| pod.uid == claim.owner.uid);
        let is_marked = |retain| claim.retention_mark.as_deref() == Some(build::retention_mark(retain, &claim.uid));
        let is_behind = |retain| retain == (claim.owner.uid == self.uid) || !is_marked(retain);
        if came_with_pod || (!is_ours && self.may_adopt(claim)) || (is_ours && retain.is_some_and(is_behind)) {
            let mut metadata = build::workspace_metadata(&self.observed.sandbox, retain.unwrap_or(false), &claim.uid);
            metadata["resourceVersion"] = claim.version.as_str().into();
            return Some(Step::PatchClaim { name: claim.name.clone(), patch: json!({"metadata": metadata}) });
        }
        if let Some((desired, found)) = workspace?.storage_class_name.as_ref().zip(claim.class.as_ref())
            && desired != found
        {
            let message = format!(
                "the workspace keeps its StorageClass {found}; for a new one of {desired}, filled from the latest save, delete the claim {}",
                claim.name
            );
            self.report.outdated.get_or_insert(Problem::new(Reason::RestartNeeded, message));
        }
        let size = workspace?.size.as_ref().filter(|size| is_ours && size.millis() > claim.size)?;
        let patch = json!({"spec": {"resources": {"requests": {"storage": size}}}});
        self.unless_refused(&claim.name, patch).map(Step::GrowClaim)
    }

    pub(super) fn update_in_place(&mut self, pod: &PodFacts) -> Option<Step> {
        let plan = self.observed.desired.plan.as_ref().ok()?;
        let home = plan.existing_claim().or(self.report.status.workspace_claim.as_deref());
        let lacks_workspace = plan.workspace.is_some() && pod.claim.is_none();
        if pod.restart_digest != plan.restart_digest || pod.claim.as_deref() != home || lacks_workspace {
            let message = "the spec has changed, and applies at the next start: suspend and resume, or delete the pod";
            self.report.outdated.get_or_insert(Problem::new(Reason::RestartNeeded, message));
        }
        if self.has_old_agent(pod) && plan.network.host_rules().next().is_some() {
            let message = "rules with a host need the agent of this release, and apply at the next start";
            self.report.outdated.get_or_insert(Problem::new(Reason::RestartNeeded, message));
        }
        if let Some(name) = self.observed.missing_header_secrets.first() {
            let message = format!("the Secret {name} does not exist, and a header in spec.network needs it");
            self.report.outdated.get_or_insert(Problem::new(Reason::SecretNotFound, message));
        }
        if self.report.outdated.is_none() {
            self.report.outdated = pod.resizing.clone();
        }
        let memory = plan.resources.limits.get("memory").and_then(facts::bytes);
        if pod.shm_bytes.zip(memory).is_some_and(|(shm, memory)| shm > memory - memory / 4)
            && pod.shm_bytes > facts::bytes(&build::shm_size(plan, &self.config.sandbox))
        {
            let message = "/dev/shm could use up the memory limit, and gets a smaller size at the next start";
            self.report.outdated.get_or_insert(Problem::new(Reason::RestartNeeded, message));
        }
        if let Some(failure) = &self.results.update_failure {
            self.report.outdated.get_or_insert_with(|| failure.clone());
            return None;
        }
        // The new policy comes first, so that the pod is never without one.
        if !self.observed.has_policy {
            return Some(Step::CreatePolicy);
        }
        if pod.network_id != plan.network_id {
            let patch = json!({"metadata": {"labels": {labels::NETWORK: plan.network_id}}});
            return Some(Step::PatchPod { name: pod.name.clone(), patch });
        }
        if !pod.protected {
            let patch = json!({"metadata": {"annotations": build::protection(plan)}});
            return Some(Step::PatchPod { name: pod.name.clone(), patch });
        }
        self.resize(pod, plan)
    }

    /// Sends only the amounts that the spec has changed, so that what a webhook has made of the others stays.
    fn resize(&mut self, pod: &PodFacts, plan: &Plan) -> Option<Step> {
        let (desired, mut resources) = (facts::size(&plan.resources), Value::Null);
        let sides = [("limits", &plan.resources.limits), ("requests", &plan.resources.requests)];
        for (index, name) in RESIZABLE.into_iter().enumerate() {
            for (side, (field, amounts)) in sides.into_iter().enumerate() {
                if let Some(amount) = amounts.get(name).filter(|_| desired[index][side] != pod.size[index][side]) {
                    resources[field][name] = json!(amount);
                }
            }
        }
        if resources.is_null() || pod.state == PodState::Starting {
            return None;
        }
        let patch = json!({"spec": {"containers": [{"name": CONTAINER, "resources": resources}]}});
        let change = self.unless_refused(&pod.name, patch)?;
        Some(Step::ResizePod { change, asked: build::asked(&plan.resources, &RESIZABLE) })
    }

    fn unless_refused(&mut self, name: &str, patch: Value) -> Option<Change> {
        let id = digest(&json!([name, patch]));
        match self.history.refused.iter().find(|(refused, pause)| *refused == id && self.now < pause.until) {
            Some((_, pause)) => {
                self.report.outdated.get_or_insert_with(|| pause.cause.clone());
                self.report.requeue_by(pause.until);
                None
            }
            None => Some(Change { name: name.to_owned(), id, patch }),
        }
    }
}
