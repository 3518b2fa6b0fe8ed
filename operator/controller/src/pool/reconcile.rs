//! Carries out what [`Pool`] decides.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use k8s_openapi::jiff::Timestamp;
use kube::api::Preconditions;
use kube::runtime::events::EventType;
use kube::{Resource, ResourceExt};
use sandyard_crds::{FILES_KEPT, ISOLATED, Reason, SandboxTemplate, WarmPod, labels};
use sandyard_protocol::hello;
use tokio::time::Instant;

use super::fill::{fill, is_due};
use super::setup::{Outcome, Setup};
use super::{Pool, Warm};
use crate::build::{self, PodInstance};
use crate::cluster::{Name, is_conflict, is_status};
use crate::context::Context;
use crate::facts::PodFacts;
use crate::install::Keys;
use crate::plan::Plan;
use crate::problem::Problem;
use crate::{policies, sandbox};

/// Failures further apart than this are not counted as a series.
const FORGET_AFTER: Duration = Duration::from_secs(60);
const PRELOAD_POLL: Duration = Duration::from_millis(250);

/// A pool's last failure. Until `retry_at` it starts no pod, unless its template is edited.
#[derive(Clone)]
pub struct PoolFailure {
    problem: Problem,
    generation: Option<i64>,
    failures: u32,
    retry_at: Instant,
}

pub async fn reconcile(context: &Context, keys: &Keys, name: &Name) -> Option<Duration> {
    let now = Timestamp::now();
    let burst_ends_at = context.reservations.lock().burst_ends_at(now);
    if burst_ends_at.is_some() {
        return burst_ends_at.map(time_until);
    }
    let is_in_pool = |pod: &Name| context.cluster.pods.get(pod).is_some_and(|it| it.owner.kind == "SandboxTemplate");
    context.reservations.lock().retain_pods(is_in_pool);
    context.prestarted.lock().retain(|pod, _| is_in_pool(pod));
    context.demand.lock().retain(|_, demand| demand.peak(now).is_some());
    let (peak_ends_at, demand) = context.demand.lock().get(name).and_then(|demand| demand.peak(now)).unzip();

    let earlier = context.pool_failures.lock().remove(name);
    let template = match context.cluster.templates.get(name)?.read() {
        Ok(template) if template.metadata.deletion_timestamp.is_some() => return None,
        Ok(template) => template,
        Err(invalid) => return context.report_unreadable(&context.cluster.templates, name, invalid).await,
    };
    let generation = template.metadata.generation;
    let mut last_failure = earlier.filter(|it| it.generation == generation && it.retry_at.elapsed() < FORGET_AFTER);
    let (warm, setup) = (desired(context, &template), setup(context, &template));
    let run = Run { context, keys, name, template: &template, warm: &warm, setup: &setup, demand: demand.unwrap_or(0) };

    let waits = |last_failure: &&PoolFailure| last_failure.retry_at > Instant::now();
    if last_failure.as_ref().filter(waits).is_none()
        && let Err(problem) = run.adjust().await
    {
        let failures = last_failure.map_or(0, |it| it.failures + 1);
        let retry_at = Instant::now() + context.back_off("pool", name, &problem, failures + 3);
        last_failure = Some(PoolFailure { problem, generation, failures, retry_at });
    }
    let current = last_failure.as_ref().filter(waits);
    let reported = run.report(current.map(|it| &it.problem)).await;
    let retry = current.map(|it| it.retry_at.duration_since(Instant::now()));
    context.pool_failures.lock().extend(last_failure.map(|it| (name.clone(), it)));
    let retry = retry.or_else(|| reported.err().map(|problem| context.back_off("pool", name, &problem, 3)));
    let deadline = setup.requeue_at.into_iter().chain(peak_ends_at).min().map(time_until);
    retry.or((!run.unfilled().is_empty()).then_some(PRELOAD_POLL)).or(deadline)
}

fn time_until(time: Timestamp) -> Duration {
    time.duration_since(Timestamp::now()).try_into().unwrap_or_default()
}

pub fn desired(context: &Context, template: &SandboxTemplate) -> Result<Warm, Problem> {
    let (name, nodes) = (Name::of(template), context.cluster_info.nodes());
    let snapshot = |snapshot: &str| context.cluster.snapshots.valid(&name.sibling(snapshot));
    Warm::new(template, snapshot, &context.config, context.plan_context(name.namespace(), &nodes))
}

fn setup(context: &Context, template: &SandboxTemplate) -> Outcome {
    let (namespace, uid) = (template.namespace().unwrap_or_default(), template.uid().unwrap_or_default());
    let (cluster, nodes) = (&context.cluster, context.cluster_info.nodes());
    let plan = Plan::new(template.spec.blueprint.clone(), &context.config, context.plan_context(&namespace, &nodes));
    let (sandboxes, snapshots) =
        (cluster.sandboxes.owned_by(&namespace, &uid), cluster.snapshots.owned_by(&namespace, &uid));
    Setup { template, plan: &plan, sandboxes: &sandboxes, snapshots: &snapshots }.decide(Timestamp::now())
}

struct Run<'a> {
    context: &'a Context,
    keys: &'a Keys,
    name: &'a Name,
    template: &'a SandboxTemplate,
    warm: &'a Result<Warm, Problem>,
    setup: &'a Outcome,
    demand: usize,
}

impl Run<'_> {
    /// The pool's pods, and those that a sandbox has left behind.
    fn pods(&self) -> (Vec<Arc<PodFacts>>, Vec<Arc<PodFacts>>) {
        let pods = self.context.cluster.pods_of(self.name.namespace(), &self.template.uid().unwrap_or_default());
        self.context.reservations.lock().sort(self.name.namespace(), pods)
    }

    fn with_pool<T>(&self, look: impl FnOnce(Pool<'_>) -> T) -> T {
        let Self { template, warm, demand, .. } = *self;
        look(Pool { template, warm, pods: &self.pods().0, demand, controller_key: &self.keys.public_key })
    }

    /// The pool and the setup are reconciled independently, so that the old pool keeps serving if the setup fails.
    async fn adjust(&self) -> Result<(), Problem> {
        let set_up = self.set_up().await.map_err(|error| Problem::from_api("run spec.setup", &error));
        self.adjust_pods().await.and(set_up)
    }

    async fn set_up(&self) -> kube::Result<()> {
        let (cluster, namespace) = (&self.context.cluster, self.name.namespace());
        let only = |uid| Preconditions { uid, resource_version: None };
        for sandbox in &self.setup.delete_sandboxes {
            cluster.sandboxes.delete(&Name::of(&**sandbox), only(sandbox.uid())).await?;
        }
        for snapshot in &self.setup.delete_snapshots {
            cluster.snapshots.delete(&Name::of(&**snapshot), only(snapshot.uid())).await?;
        }
        if let Some(sandbox) = &self.setup.create_sandbox {
            cluster.sandboxes.create(namespace, sandbox).await?;
        }
        if let Some(snapshot) = &self.setup.create_snapshot {
            cluster.snapshots.create(namespace, snapshot).await?;
        }
        Ok(())
    }

    fn unfilled(&self) -> Vec<Arc<PodFacts>> {
        let Ok(warm) = self.warm else { return Vec::new() };
        self.with_pool(|pool| {
            pool.members().filter(|pod| is_due(self.context, self.name, warm, pod)).cloned().collect()
        })
    }

    async fn adjust_pods(&self) -> Result<(), Problem> {
        let (cluster, namespace) = (&self.context.cluster, self.name.namespace());
        let adjustment = self.with_pool(|pool| pool.adjust());
        for pod in adjustment.delete.iter().chain(&self.pods().1) {
            if !self.context.reservations.lock().close(&self.name.sibling(&pod.name)) {
                continue;
            }
            let only_if = Preconditions { uid: Some(pod.uid.clone()), resource_version: Some(pod.version.clone()) };
            match cluster.pods.delete(&self.name.sibling(&pod.name), only_if).await {
                Err(error) if !is_conflict(&error) => return Err(Problem::from_api("delete a warm pod", &error)),
                _ => {}
            }
        }
        let Ok(warm @ Warm { plan, .. }) = self.warm else { return Ok(()) };
        // A quota that stops further pods must not leave the others without their policy and contents.
        let grown = self.grow(warm, adjustment.create).await;
        self.create_claims(plan).await?;
        if self.with_pool(|pool| pool.members().next().is_some()) && !policies::exists(self.context, namespace, plan) {
            policies::create(self.context, namespace, plan).await?;
        }
        let unfilled = self.unfilled();
        let outcomes = join_all(unfilled.iter().map(|pod| fill(self.context, self.keys, self.name, warm, pod))).await;
        // An agent that does not listen yet is asked again in a moment.
        let failure = outcomes.into_iter().filter_map(Result::err).find(|it| it.reason != Reason::AgentUnreachable);
        grown.and(adjustment.pod_failure.or(failure).map_or(Ok(()), Err))
    }

    async fn grow(&self, warm: &Warm, count: usize) -> Result<(), Problem> {
        for _ in 0..count {
            self.create_pod(&warm.plan, warm.snapshot_id()).await?;
            self.create_claims(&warm.plan).await?;
        }
        Ok(())
    }

    async fn create_pod(&self, plan: &Plan, snapshot: Option<&str>) -> Result<(), Problem> {
        let pod_name = format!("{}-{:.8}", self.name.name(), hello::nonce());
        let claim = plan.own_workspace().map(|_| format!("{pod_name}-home"));
        let instance = PodInstance {
            namespace: self.name.namespace(),
            name: &pod_name,
            snapshot,
            owners: build::owned_by(self.template),
            label: (labels::POOL, self.name.name()),
            claim: claim.as_deref(),
            controller_key: &self.keys.public_key,
            reserves_disk: self.context.cluster.must_reserve_disk(self.name.namespace()),
        };
        let pod = build::pod(plan, &instance, &self.context.config);
        let created = self.context.cluster.create_pod(self.name.namespace(), &pod).await;
        created.map_err(|error| Problem::from_api("create a warm pod", &error))
    }

    /// A claim follows its pod, which owns it.
    async fn create_claims(&self, plan: &Plan) -> Result<(), Problem> {
        let (claims, Some(workspace)) = (&self.context.cluster.claims, plan.own_workspace()) else { return Ok(()) };
        let waiting: Vec<Arc<PodFacts>> =
            self.with_pool(|pool| pool.members().filter(|it| it.ip.is_none()).cloned().collect());
        for pod in waiting {
            let Some(name) = pod.claim.as_ref().filter(|name| claims.get(&self.name.sibling(name)).is_none()) else {
                continue;
            };
            let claim = build::claim(name, build::warm_claim_metadata(&pod), workspace);
            match claims.create(self.name.namespace(), &claim).await {
                Err(error) if !is_status(&error, 409) => return Err(Problem::from_api("create a workspace", &error)),
                _ => {}
            }
        }
        Ok(())
    }

    /// The worst that is known of the pool's pods.
    fn isolated(&self) -> Option<Condition> {
        let pods: Vec<_> = self.with_pool(|pool| pool.members().cloned().collect());
        let states =
            pods.iter().filter_map(|pod| self.context.findings.lock().of(self.name.namespace(), pod).state(pod));
        let old = self.template.status.as_ref().map_or(&[][..], |status| &status.conditions);
        let generation = self.template.metadata.generation;
        match states.min_by_key(|state| state.reason == Reason::Isolated) {
            Some(state) => {
                Some(state.condition(ISOLATED, state.reason == Reason::Isolated, generation, old, Timestamp::now()))
            }
            None => old.iter().find(|it| it.type_ == ISOLATED && self.template.spec.warm > 0).cloned(),
        }
    }

    fn files_kept(&self) -> Condition {
        let keeps = self.template.spec.blueprint.keep_files != Some(false);
        let blocker = sandbox::files_not_kept(keeps, self.context.cluster_info.store().is_some());
        let (holds, state) = (blocker.is_none(), blocker.unwrap_or(Problem::new(Reason::FilesKept, "")));
        let old = self.template.status.as_ref().map_or(&[][..], |status| &status.conditions);
        state.condition(FILES_KEPT, holds, self.template.metadata.generation, old, Timestamp::now())
    }

    /// Only the fleet reserves pods, and only those whose NetworkPolicy has been tried.
    fn offer(&self) -> Vec<WarmPod> {
        let (context, namespace) = (self.context, self.name.namespace());
        let is_fleet = context.is_fleet(namespace);
        let is_tried = |pod: &PodFacts| context.findings.lock().of(namespace, pod).state(pod).is_some();
        let is_open = |pod: &PodFacts| context.reservations.lock().is_open(&self.name.sibling(&pod.name));
        self.with_pool(|pool| pool.offer(|pod| is_fleet && is_tried(pod) && is_open(pod)))
    }

    async fn report(&self, failure: Option<&Problem>) -> Result<(), Problem> {
        let (old, mut new) =
            (self.template.status.as_ref(), self.with_pool(|pool| pool.status(self.setup, failure, Timestamp::now())));
        new.conditions.extend(self.isolated().into_iter().chain([self.files_kept()]));
        new.warm_pods = self.offer();
        if old == Some(&new) {
            return Ok(());
        }
        match self.context.cluster.templates.replace_status(self.template, &new).await {
            Err(error) if is_conflict(&error) => return Ok(()),
            outcome => outcome.map_err(|error| Problem::from_api("write the template's status", &error))?,
        }
        if let Some(name) = new.snapshot.as_ref().filter(|_| old.is_none_or(|old| old.snapshot != new.snapshot)) {
            let note = format!("spec.setup has succeeded, and the pool starts from the snapshot {name}");
            self.context.event(self.template.object_ref(&()), EventType::Normal, "SetUp", &note);
        }
        let ordinary =
            [Reason::PoolReady, Reason::PoolFilling, Reason::SettingUp, Reason::SnapshotPending, Reason::Isolated]
                .map(Reason::as_str);
        let is_warning =
            |condition: &Condition| condition.type_ != FILES_KEPT && !ordinary.contains(&condition.reason.as_str());
        let is_old = |condition: &Condition| {
            old.iter().flat_map(|old| &old.conditions).any(|was| was.reason == condition.reason)
        };
        for condition in new.conditions.iter().filter(|it| is_warning(it) && !is_old(it)) {
            self.context.event(
                self.template.object_ref(&()),
                EventType::Warning,
                &condition.reason,
                &condition.message,
            );
        }
        Ok(())
    }
}
