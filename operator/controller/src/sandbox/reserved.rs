//! Deciding about a new sandbox that names its warm pod, so that its caller waits for no write but its creation.
//!
//! The pod is bound first. The key's Secret, the pod's owner and the status follow, in that order. The first status
//! ends the reservation, so none is written while the pod may be serving and is not yet the sandbox's own.

use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use sandyard_crds::{Phase, Reason, SandboxStatus, Start, labels};
use serde_json::json;

use super::decide::{Decision, starting};
use super::serve::{START_FAILURES, mark};
use super::{BindingSpec, Step, StepResults};
use crate::build;
use crate::facts::{PodFacts, PodState};
use crate::install::ticket_salt;
use crate::pool::{self, Bound};
use crate::problem::Problem;

#[derive(Clone, Debug)]
pub struct Reserved {
    /// `None` unless a template or the sandbox itself owns it.
    pub pod: Option<Arc<PodFacts>>,
    pub bound: Bound,
    /// See [`pool::Reservations::burst_ends_at`].
    pub burst_ends_at: Option<Timestamp>,
}

#[derive(Clone, Debug)]
pub enum ReservedStep {
    /// Binds the pod as if the sandbox had this status.
    Bind { pod: Arc<PodFacts>, status: Box<SandboxStatus>, binding_spec: Box<BindingSpec> },
    /// Has the agent prove that it has the sandbox's binding.
    Ask(Arc<PodFacts>),
    /// Leaves the sandbox to start in the ordinary way.
    Cancel,
    /// Writes the status that names the pod.
    Record(Box<SandboxStatus>),
}

impl Decision<'_> {
    pub(super) fn use_reserved(self, reserved: &Reserved) -> Step {
        let is_over = |pod: &PodFacts| pod.terminating || matches!(pod.state, PodState::Ended(_));
        match (&reserved.pod, reserved.bound) {
            (Some(pod), Bound::Sent | Bound::Yes) => self.adopt(pod, reserved),
            (Some(pod), _) if pod.owner.uid == self.uid => self.adopt(pod, reserved),
            (Some(pod), Bound::NotYet) => self.bind_reserved(pod),
            (Some(pod), Bound::Maybe) if !is_over(pod) && self.history.failures < START_FAILURES => {
                self.unless_failed(Step::Reserved(ReservedStep::Ask(pod.clone())))
            }
            (_, Bound::Sent | Bound::Maybe | Bound::Yes) if self.starts_empty() => self.give_up(),
            _ => Step::Reserved(ReservedStep::Cancel),
        }
    }

    /// Whether it has no files to come back to. One from a backup has, and it keeps its annotations.
    fn starts_empty(&self) -> bool {
        let desired = &self.observed.desired;
        matches!(desired.files.next, Ok(None))
            && desired.workspace.is_none()
            && self.observed.restored_claims.is_empty()
    }

    fn bind_reserved(mut self, pod: &Arc<PodFacts>) -> Step {
        let (observed, cancel) = (self.observed, Step::Reserved(ReservedStep::Cancel));
        let (sandbox, Ok(plan)) = (&observed.sandbox, &observed.desired.plan) else { return cancel };
        let fits = sandbox.spec.template.as_ref() == Some(&pod.owner.name)
            && pool::can_take(pod, plan, None, &observed.controller_key)
            && pool::can_reserve(pod, plan)
            && pod.files_image.is_some();
        let has_first_key = sandbox.spec.api_key_secret_ref.is_none()
            && observed.key_version.is_none()
            && ticket_salt(sandbox).is_none();
        let may_run = !sandbox.spec.suspended && !self.paused && observed.predecessors.is_empty();
        if !(fits && has_first_key && may_run && self.starts_empty()) {
            return cancel;
        }
        let Some(env) = &self.results.env else { return Step::ReadEnv };
        self.name_reserved(pod);
        if env.problem.is_some() || self.binding_blocker(pod).or_else(|| self.isolation_blocker(pod)).is_some() {
            return cancel;
        }
        let (status, binding_spec) =
            (self.report.describe(Phase::Pending, &starting()), Box::new(self.binding_spec(pod)));
        Step::Reserved(ReservedStep::Bind { pod: pod.clone(), status, binding_spec })
    }

    /// Stores what is so already: the pod is the sandbox's, and may hold its work.
    fn adopt(mut self, pod: &Arc<PodFacts>, reserved: &Reserved) -> Step {
        // Once begun, the writes go on even if the next burst has started.
        if reserved.burst_ends_at.is_some() && self.results.key.is_none() {
            return Step::Wait { until: reserved.burst_ends_at };
        }
        let key = match self.key() {
            None => return Step::ReadKey,
            Some(Err(problem)) if problem.reason == Reason::ApiError => return Step::Wait { until: None },
            Some(key) => key,
        };
        let sandbox = &self.observed.sandbox;
        if pod.owner.uid != self.uid {
            let patch = match &self.observed.desired.plan {
                Ok(plan) => build::pod_takeover(sandbox, pod, plan),
                // An edit has made the spec invalid, which must not cost the sandbox its pod.
                Err(_) => json!({"metadata": {
                    "resourceVersion": pod.version,
                    "labels": {labels::POOL: null, labels::SANDBOX: sandbox.metadata.name},
                    "ownerReferences": build::owned_by(&**sandbox),
                }}),
            };
            return self.unless_failed(Step::PatchPod { name: pod.name.clone(), patch });
        }
        self.name_reserved(pod);
        // The mark alone has it bound again, which brings any change and the agent's report.
        self.report.status.binding = Some(mark(pod));
        self.report.set_activity(self.now);
        let is_as_bound = reserved.bound == Bound::Yes && key.is_ok() && sandbox.metadata.generation == Some(1);
        let status = match is_as_bound && pod.state == PodState::Running && !pod.terminating {
            true => self.report.describe(Phase::Running, &Problem::new(Reason::Running, "")),
            false => self.report.describe(Phase::Pending, &starting()),
        };
        self.unless_failed(Step::Reserved(ReservedStep::Record(status)))
    }

    fn name_reserved(&mut self, pod: &PodFacts) {
        self.count_start();
        let status = &mut self.report.status;
        (status.pod_name, status.start) = (Some(pod.name.clone()), Some(Start::Warm));
        (status.pod_ip, status.agent_port) = (pod.ip.map(|ip| ip.to_string()), pod.agent_port);
        self.report.isolation = self.observed.isolation.state(pod);
        self.begin_files(pod);
    }

    /// The pod may run on out of sight. It counts as a start, so that the next pod saves into other files.
    fn give_up(mut self) -> Step {
        // The caller's URL depends on the first key, which is stored only while the reservation lasts.
        match self.key() {
            None => return Step::ReadKey,
            Some(Err(problem)) if problem.reason == Reason::ApiError => return Step::Wait { until: None },
            Some(_) => {}
        }
        self.count_start();
        self.unless_failed(Step::WriteStatus(self.report.describe(Phase::Pending, &starting())))
    }

    fn count_start(&mut self) {
        self.report.status.starts = Some(1);
        self.report.status.root = self.observed.desired.plan.as_ref().ok().map(|plan| plan.root);
    }

    /// Reporting a failure would end the reservation, so the run ends and is tried again. A missing key delays nothing.
    fn unless_failed(&self, step: Step) -> Step {
        let StepResults { key, failure, update_failure, .. } = self.results;
        let of_key = key.as_ref().and_then(|key| key.as_ref().err());
        let has_failed = update_failure.is_some() || (failure.is_some() && failure.as_ref() != of_key);
        if has_failed { Step::Wait { until: None } } else { step }
    }
}
