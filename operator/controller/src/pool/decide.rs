//! The next step for a template's warm pool: a pure function of its pods.

use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use sandyard_crds::{
    Blueprint, Files, READY, Reason, SandboxSnapshot, SandboxSnapshotStatus, SandboxTemplate, SandboxTemplateStatus,
    WarmPod, labels,
};

use super::setup::Outcome;
use crate::config::Config;
use crate::facts::{PodFacts, PodState};
use crate::plan::{Plan, PlanContext};
use crate::problem::Problem;
use crate::snapshot;

/// A pool starts no more pods while this many are not running. That paces a refill, and bounds a failing one.
pub const MAX_STARTING: usize = 8;
/// Bounds `status.warmPods`.
const MAX_OFFERED: usize = 128;

/// The template's blueprint, with the result of its `setup` as the snapshot.
pub fn blueprint(template: &SandboxTemplate) -> Blueprint {
    let mut blueprint = template.spec.blueprint.clone();
    if !template.spec.setup.is_empty() {
        blueprint.snapshot = template.status.as_ref().and_then(|status| status.snapshot.clone());
    }
    blueprint
}

/// What each pod of a pool should be.
#[derive(Debug)]
pub struct Warm {
    pub plan: Plan,
    /// What it is filled from.
    pub snapshot: Option<SandboxSnapshotStatus>,
}

impl Warm {
    pub fn new(
        template: &SandboxTemplate,
        find_snapshot: impl Fn(&str) -> Option<Arc<SandboxSnapshot>>,
        config: &Config,
        plan_context: PlanContext<'_>,
    ) -> Result<Self, Problem> {
        let blueprint = blueprint(template);
        let snapshot = match &blueprint.snapshot {
            Some(name) => Some(snapshot::usable(name, find_snapshot(name).as_deref(), &blueprint)?.clone()),
            None if template.spec.setup.is_empty() => None,
            None => return Err(Problem::new(Reason::SettingUp, "running the commands of spec.setup")),
        };
        let plan_context =
            PlanContext { files: snapshot.as_ref().map(|it| &it.image), from_snapshot: true, ..plan_context };
        Ok(Self { plan: Plan::new(blueprint, config, plan_context)?, snapshot })
    }

    pub fn snapshot_id(&self) -> Option<&str> {
        self.snapshot.as_ref()?.id.as_deref()
    }
}

pub struct Pool<'a> {
    pub template: &'a SandboxTemplate,
    pub warm: &'a Result<Warm, Problem>,
    /// The pods that the template owns, and that no sandbox has used.
    pub pods: &'a [Arc<PodFacts>],
    /// The peak of [`super::Demand`].
    pub demand: usize,
    pub controller_key: &'a str,
}

#[derive(Debug, Default)]
pub struct Adjustment {
    /// Each deletion must be guarded by the pod's version, since a sandbox may have taken it meanwhile.
    pub delete: Vec<Arc<PodFacts>>,
    pub create: usize,
    /// Why a pod ended by itself. Its replacement is delayed, so that a pool cannot churn.
    pub pod_failure: Option<Problem>,
}

/// Whether a pod of the pool is what a sandbox with this plan would be given.
fn fits(pod: &PodFacts, plan: &Plan, controller_key: &str) -> bool {
    !pod.terminating
        && pod.is_current
        && (pod.ip.is_some() || !plan.avoided_nodes.contains_key(&pod.node))
        && !pod.disk_limit_fell_to_request
        && pod.whole_digest == plan.whole_digest
        && pod.controller_key == controller_key
}

pub fn is_ready(pod: &PodFacts) -> bool {
    pod.state == PodState::Running && pod.ip.is_some() && (pod.snapshot.is_none() || pod.preloaded)
}

/// Whether a sandbox with this plan and these files may take the pod. A pod cannot undo a snapshot that it has
/// restored.
pub fn can_take(pod: &PodFacts, plan: &Plan, files: Option<&Files>, controller_key: &str) -> bool {
    let digest = pod.files_image.as_ref().map(|image| &image.image_id);
    is_ready(pod)
        && fits(pod, plan, controller_key)
        && plan.pinned.as_ref().is_none_or(|pinned| Some(&pinned.image_id) == digest)
        && (pod.snapshot.is_none() || files.is_some_and(|files| files.base == pod.snapshot && plan.pinned.is_some()))
}

/// Whether a sandbox with this plan can be served before its status names the pod. A volume would still go with the
/// pod, a restore could outlast its snapshot, and the egress gateway would not know the pod.
pub fn can_reserve(pod: &PodFacts, plan: &Plan) -> bool {
    plan.workspace.is_none() && pod.snapshot.is_none() && plan.network.host_rules().next().is_none()
}

impl Pool<'_> {
    fn min_size(&self) -> usize {
        self.template.spec.warm.try_into().unwrap_or(0)
    }

    fn desired(&self) -> usize {
        let most = self.template.spec.max_warm.and_then(|most| most.try_into().ok()).unwrap_or(0);
        self.demand.min(most).max(self.min_size())
    }

    /// The pods that a new Sandbox can reserve, among those that are `available`.
    pub fn offer(&self, available: impl Fn(&PodFacts) -> bool) -> Vec<WarmPod> {
        let Ok(Warm { plan, .. }) = self.warm else { return Vec::new() };
        let pods = self.members().filter(|pod| is_ready(pod) && can_reserve(pod, plan) && available(pod));
        let describe = |pod: &Arc<PodFacts>| {
            Some(WarmPod { name: pod.name.clone(), pod_ip: pod.ip?.to_string(), agent_port: pod.agent_port })
        };
        pods.filter_map(describe).take(MAX_OFFERED).collect()
    }

    fn is_member(&self, pod: &PodFacts) -> bool {
        !matches!(pod.state, PodState::Ended(_))
            && self.warm.as_ref().is_ok_and(|warm| {
                fits(pod, &warm.plan, self.controller_key) && pod.snapshot.as_deref() == warm.snapshot_id()
            })
    }

    pub fn members(&self) -> impl Iterator<Item = &Arc<PodFacts>> {
        self.pods.iter().filter(|pod| self.is_member(pod))
    }

    pub fn adjust(&self) -> Adjustment {
        let (mut members, mut delete): (Vec<_>, Vec<_>) =
            self.pods.iter().filter(|pod| !pod.terminating).cloned().partition(|pod| self.is_member(pod));
        members.sort_by_key(|pod| !is_ready(pod));
        delete.extend(members.drain(self.desired().min(members.len())..));
        let pod_failure = delete.iter().find_map(|pod| match &pod.state {
            PodState::Ended(cause) => Some(Problem::new(Reason::ContainerFailed, format!("a warm pod ended: {cause}"))),
            _ => None,
        });
        let room = MAX_STARTING.saturating_sub(members.iter().filter(|pod| !is_ready(pod)).count());
        let missing = if self.warm.is_ok() && pod_failure.is_none() { self.desired() - members.len() } else { 0 };
        Adjustment { delete, create: missing.min(room), pod_failure }
    }

    /// `setup` is how the template's commands stand, and `failure` what last went wrong with its pods.
    pub fn status(&self, setup: &Outcome, failure: Option<&Problem>, now: Timestamp) -> SandboxTemplateStatus {
        let (desired, ready) = (self.desired(), self.members().filter(|pod| is_ready(pod)).count());
        let stuck = self.members().find_map(|pod| match &pod.state {
            PodState::Stuck(problem) => Some(problem),
            _ => None,
        });
        let reason = if ready >= self.min_size() { Reason::PoolReady } else { Reason::PoolFilling };
        let progress = Problem::new(reason, format!("{ready} of {desired} warm pods are ready"));
        // The round that finds the new snapshot ready still has the old pods.
        let recorded = self.template.status.as_ref().and_then(|status| status.snapshot.as_ref());
        let refilling = Problem::new(Reason::PoolFilling, "filling the pool from the result of spec.setup");
        let refilling = Some(&refilling).filter(|_| recorded != setup.snapshot.as_ref());
        let state = setup
            .state
            .as_ref()
            .filter(|it| it.reason != Reason::SettingUp || failure.is_none())
            .or(refilling)
            .or(failure)
            .or(self.warm.as_ref().err())
            .or(stuck)
            .unwrap_or(&progress);
        let old = self.template.status.as_ref().map_or(&[][..], |status| &status.conditions);
        let generation = self.template.metadata.generation;
        SandboxTemplateStatus {
            replicas: self.members().count() as i32,
            ready: ready as i32,
            warm_pods: Vec::new(),
            snapshot: setup.snapshot.clone(),
            setup_failure: setup.failure.clone(),
            selector: Some(format!("{}={}", labels::POOL, self.template.name_any())),
            conditions: vec![state.condition(READY, state.reason == Reason::PoolReady, generation, old, now)],
        }
    }
}
