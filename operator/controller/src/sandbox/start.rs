//! Deciding how a sandbox with no pod gets one.

use kube::ResourceExt;
use sandyard_crds::{Phase, Reason, Start, labels};
use serde_json::json;

use super::Step;
use super::decide::{Decision, starting};
use crate::build::{self, PodInstance};
use crate::plan::{Plan, digest};
use crate::problem::Problem;

impl Decision<'_> {
    pub(super) fn start(mut self, blocker: Option<Problem>) -> Step {
        let (observed, results) = (self.observed, self.results);
        let status = &self.report.status;
        // A pod may have been bound with no record of it. If it runs on, only a higher start lets the store refuse it.
        let had_files =
            status.files.as_ref().is_some_and(|files| files.start.is_some() && files.start == status.starts);
        if status.binding.is_some() || had_files {
            self.report.status.pod_name = None;
        }
        (self.report.status.pod_ip, self.report.status.binding) = (None, None);
        (self.report.status.pause_mode, self.report.status.paused_at) = (None, None);
        let plan = match &observed.desired.plan {
            Ok(plan) => plan,
            Err(problem) => return self.wait(problem),
        };
        let Some(env) = &results.env else { return Step::ReadEnv };
        if let Some(problem) = blocker.as_ref().or(env.problem.as_ref()).or(results.failure.as_ref()) {
            return self.wait(problem);
        }
        if let Some(pause) = self.history.next_start.as_ref().filter(|pause| self.now < pause.until) {
            self.report.requeue_by(pause.until);
            return self.wait(&pause.cause);
        }
        if self.own_claim().is_some_and(|claim| claim.terminating) {
            return self.wait(&Problem::new(Reason::Stopping, "waiting for the workspace to finish being deleted"));
        }

        match self.restored_claim().and_then(|claim| Ok((claim, self.clear_predecessors()?))) {
            Ok((None, None)) => {}
            Ok((_, Some(step))) => return step,
            Ok((Some(_), None)) => return self.wait(&results.update_failure.clone().unwrap_or_else(starting)),
            Err(problem) => return self.wait(&problem),
        }

        self.report.status.root = Some(plan.root);
        let starts = self.report.status.starts.unwrap_or(0);
        let claim = self.claim_to_make_or_keep(plan);
        let status = &self.report.status;
        if status.pod_name == Some(self.cold_pod_name(starts)) && status.workspace_claim == claim {
            let is_stored =
                observed.sandbox.status.as_ref().is_some_and(|it| (&it.files, it.root) == (&status.files, status.root));
            return if is_stored {
                self.create(plan)
            } else {
                Step::WriteStatus(self.report.describe(Phase::Pending, &starting()))
            };
        }
        let warm = match &results.warm {
            _ if observed.sandbox.spec.template.is_none() => Err("the sandbox names no template".to_owned()),
            _ if self.own_claim().is_some() => Err("a warm pod cannot mount the sandbox's workspace".to_owned()),
            Some(warm) => warm.clone(),
            None => return Step::FindWarmPod,
        };

        self.report.status.starts = Some(starts + 1);
        match warm {
            Ok(pod) => {
                let status = &mut self.report.status;
                (status.pod_name, status.start) = (Some(pod.name.clone()), Some(Start::Warm));
                (status.pod_ip, status.workspace_claim) = (pod.ip.map(|ip| ip.to_string()), pod.claim.clone());
                status.agent_port = pod.agent_port;
                self.begin_files(&pod);
                Step::TakeWarmPod { pod, status: self.report.describe(Phase::Pending, &starting()) }
            }
            Err(why_cold) => {
                // A name that status already holds is kept, as a request to create that pod may still be on its way.
                if self.report.status.pod_name == Some(self.cold_pod_name(starts)) {
                    self.report.status.starts = Some(starts);
                } else {
                    self.report.status.pod_name = Some(self.cold_pod_name(starts + 1));
                }
                (self.report.status.start, self.report.status.workspace_claim) = (Some(Start::Cold), claim);
                Step::NamePod { status: self.report.describe(Phase::Pending, &starting()), why_cold }
            }
        }
    }

    fn cold_pod_name(&self, start: i64) -> String {
        format!("{}-{:.5}", self.observed.sandbox.name_any(), digest(&json!([self.uid, start])))
    }

    /// A workspace, once made, stays the sandbox's even if the spec stops asking for one.
    fn claim_to_make_or_keep(&self, plan: &Plan) -> Option<String> {
        let new_name = || format!("{}-home-{:.5}", self.observed.sandbox.name_any(), digest(&json!(self.uid)));
        self.own_claim().map(|claim| claim.name.clone()).or_else(|| plan.own_workspace().map(|_| new_name()))
    }

    fn create(&self, plan: &Plan) -> Step {
        let (sandbox, status) = (&self.observed.sandbox, &self.report.status);
        if let (Some(name), Some(workspace), None) = (&status.workspace_claim, plan.own_workspace(), self.own_claim()) {
            let metadata = build::workspace_metadata(sandbox, workspace.retain.unwrap_or(false), "");
            return Step::CreateClaim(build::claim(name, metadata, workspace));
        }
        let instance = PodInstance {
            namespace: sandbox.metadata.namespace.as_deref().unwrap_or_default(),
            snapshot: None,
            name: status.pod_name.as_deref().unwrap_or_default(),
            owners: build::owned_by(&**sandbox),
            label: (labels::SANDBOX, &sandbox.name_any()),
            claim: plan.existing_claim().or(status.workspace_claim.as_deref()),
            controller_key: &self.observed.controller_key,
            reserves_disk: self.observed.must_reserve_disk,
        };
        Step::CreatePod(Box::new(build::pod(plan, &instance, self.config)))
    }
}
