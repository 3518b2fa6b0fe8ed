//! Observes a sandbox, and carries out what [`decide`] asks for.

mod calls;
mod reserved;
mod steps;

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use sandyard_crds::{Reason, Sandbox};
use tokio_util::task::AbortOnDropHandle;

use super::{Desired, History, Observed, Related, Step, StepResults, backup_name, decide, tenant};
use crate::cluster::{Name, Reference, is_status, relation};
use crate::context::Context;
use crate::facts::PodFacts;
use crate::install::Keys;
use crate::policies;
use crate::problem::Problem;

/// A run that has not finished after this many steps yields to others, and backs off.
const MAX_STEPS: usize = 32;

/// Why a run ends early.
enum RunError {
    /// A guarded write found that our view is stale.
    Stale,
    Failed(Problem),
}

impl From<Problem> for RunError {
    fn from(problem: Problem) -> Self {
        Self::Failed(problem)
    }
}

/// Returns when to run again, if nothing changes before.
pub async fn reconcile(context: &Arc<Context>, keys: &Keys, name: &Name) -> Option<Duration> {
    reserved::release(context, name);
    let remembered = context.histories.lock().remove(name);
    let uid = match context.cluster.sandboxes.get(name)?.read() {
        Ok(sandbox) => sandbox.uid()?,
        Err(invalid) => return context.report_unreadable(&context.cluster.sandboxes, name, invalid).await,
    };
    let mut history = remembered.filter(|(about, _)| *about == uid).map(|(_, history)| history).unwrap_or_default();
    let save_id = history.save_id.take();
    let mut run = Run { context, keys, name, uid, history, save_id, results: StepResults::default(), new_secret: None };
    let outcome = run.run_steps().await;
    let outcome = run.finish_secret().await.and(outcome);

    let failures = run.history.failures;
    run.history.failures += 1;
    let next = match (outcome, run.results.failure.take().or(run.results.update_failure.take())) {
        (Ok(rest), None) => {
            run.history.failures = 0;
            rest
        }
        (Err(RunError::Stale), None) => Some(Duration::from_millis(2 << failures.min(10))),
        (Ok(rest), Some(problem)) => {
            let pause = context.back_off("sandbox", name, &problem, failures);
            // A deadline that is already past would defeat the backoff.
            rest.filter(|rest| !rest.is_zero()).into_iter().chain((!problem.is_final()).then_some(pause)).min()
        }
        (Err(RunError::Failed(problem)), _) | (Err(RunError::Stale), Some(problem)) => {
            Some(context.back_off("sandbox", name, &problem, failures))
        }
    };
    context.histories.lock().insert(name.clone(), (run.uid.clone(), std::mem::take(&mut run.history)));
    next
}

struct Run<'a> {
    context: &'a Arc<Context>,
    keys: &'a Keys,
    name: &'a Name,
    uid: String,
    results: StepResults,
    history: History,
    /// Of the save that the run before this one left in progress. It lapses unless this run asks for a save too.
    save_id: Option<String>,
    /// The creation of a generated key's Secret, which runs beside the writes that start the sandbox. It gives the
    /// key's version.
    new_secret: Option<AbortOnDropHandle<kube::Result<String>>>,
}

impl Drop for Run<'_> {
    fn drop(&mut self) {
        if let Some(Ok(pod)) = &self.results.warm {
            self.context.pods_being_taken.lock().remove(&pod.uid);
        }
    }
}

impl Run<'_> {
    async fn run_steps(&mut self) -> Result<Option<Duration>, RunError> {
        for _ in 0..MAX_STEPS {
            let Some(observed) = self.observe() else { return Ok(None) };
            self.history.note_outage(&observed, Timestamp::now());
            let step = decide(&observed, &self.results, &self.history, &self.context.config, Timestamp::now());
            let starts =
                matches!(step, Step::ReadEnv | Step::FindWarmPod | Step::TakeWarmPod { .. } | Step::NamePod { .. });
            if !starts && self.new_secret.is_some() {
                self.finish_secret().await?;
            } else if let Step::Wait { until } = step {
                return Ok(until.map(|until| until.duration_since(Timestamp::now()).try_into().unwrap_or_default()));
            } else {
                let is_update = step.is_update();
                let outcome = self.execute(step, &observed).await;
                let failure = if is_update { &mut self.results.update_failure } else { &mut self.results.failure };
                match outcome {
                    // The first failure is passed to the decision, which reports it in status.
                    Err(RunError::Failed(problem)) if failure.is_none() => *failure = Some(problem),
                    outcome => outcome?,
                }
            }
        }
        Err(Problem::new(Reason::ApiError, "the sandbox keeps changing").into())
    }

    fn observe(&self) -> Option<Observed> {
        let (cluster, name, root) = (&self.context.cluster, self.name, &self.keys.root);
        let sandbox = cluster.sandboxes.valid(name).filter(|it| it.metadata.uid.as_ref() == Some(&self.uid))?;
        let template = sandbox.spec.template.as_ref().and_then(|it| cluster.templates.valid(&name.sibling(it)));
        let claim = sandbox.status.as_ref().and_then(|status| status.workspace_claim.as_ref());
        let existing = sandbox.spec.blueprint.workspace.as_ref().and_then(|it| it.existing_claim.as_ref());
        let home = existing.or(claim).and_then(|claim| cluster.claims.get(&name.sibling(claim)));
        let (cluster_info, snapshot) =
            (&self.context.cluster_info, |it: &str| cluster.snapshots.valid(&name.sibling(it)));
        let nodes = cluster_info.nodes();
        let plan_context = self.context.plan_context(name.namespace(), &nodes);
        let related =
            Related { template: template.as_deref(), snapshot: &snapshot, claim: home.as_deref(), plan_context };
        let desired = Desired::new(&sandbox, &related, &self.context.config);
        let required = desired.network.header_secrets().filter(|it| it.optional != Some(true)).map(|it| &it.name);
        let unready =
            cluster.snapshots.valid_referrers(Reference::new(relation::SOURCE, name.namespace(), name.name()));
        let pods = cluster.pods_of(name.namespace(), &self.uid);
        let named = pods.iter().find(|pod| sandbox.status.iter().any(|it| it.pod_name.as_ref() == Some(&pod.name)));
        let reserved = self.observe_reserved(&sandbox);
        let named = named.or(reserved.as_ref().and_then(|it| it.pod.as_ref()));
        let restored = cluster.claims.referrers(Reference::new(relation::ORPHAN, name.namespace(), name.name()));
        Some(Observed {
            store: cluster_info.store(),
            gateway: cluster_info.gateway(),
            missing_header_secrets: required
                .filter(|it| cluster.secrets.get(&name.sibling(it)).is_none())
                .cloned()
                .collect(),
            unready_snapshots: unready.filter(|it| it.spec.sandbox == name.name()).collect(),
            backup: snapshot(&backup_name(&sandbox)),
            isolation: named.map(|pod| self.context.findings.lock().of(name.namespace(), pod)).unwrap_or_default(),
            restored_claims: restored.into_iter().map(|(_, claim)| claim).collect(),
            predecessors: self.predecessors(desired.workspace.as_ref().and_then(|it| it.existing_claim.as_deref())),
            must_reserve_disk: cluster.must_reserve_disk(name.namespace()),
            pods,
            reserved,
            claim: claim.and_then(|claim| cluster.claims.get(&name.sibling(claim))),
            has_policy: desired.plan.iter().all(|plan| policies::exists(self.context, name.namespace(), plan)),
            key_version: tenant::key_version(cluster, root, &sandbox),
            env_version: tenant::env_version(cluster, root, name, &desired.env),
            controller_key: self.keys.public_key.clone(),
            sandbox,
            desired,
        })
    }

    /// Sandboxes that exist may share an `existingClaim`, as their authors have asked for that.
    fn predecessors(&self, existing_claim: Option<&str>) -> Vec<Arc<PodFacts>> {
        let (cluster, name) = (&self.context.cluster, self.name);
        let referrers = |relation, target: &str| {
            cluster.pods.referrers(Reference::new(relation, name.namespace(), target)).into_iter().map(|(_, pod)| pod)
        };
        let has_lost_sandbox = |pod: &PodFacts| {
            let owner = cluster.sandboxes.get(&name.sibling(&pod.owner.name));
            let is_another = |it: Arc<Sandbox>| it.metadata.uid.as_ref() != Some(&pod.owner.uid);
            pod.owner.kind == "Sandbox" && owner.is_none_or(|it| it.valid().is_some_and(is_another))
        };
        let orphans =
            referrers(relation::ORPHAN, name.name()).filter(|pod| pod.orphan_of.as_deref() == Some(name.name()));
        let writers = existing_claim.into_iter().flat_map(|claim| referrers(relation::CLAIM, claim));
        let writers = writers.filter(|pod| pod.claim.as_deref() == existing_claim && has_lost_sandbox(pod));
        orphans.chain(writers).collect()
    }

    async fn finish_secret(&mut self) -> Result<(), RunError> {
        let Some(creation) = self.new_secret.take() else { return Ok(()) };
        match creation.await.map_err(|_| RunError::Stale)? {
            Ok(version) => {
                if let Some(Ok(key)) = &mut self.results.key {
                    key.version = Some(version);
                }
            }
            Err(error) if is_status(&error, 409) => return Err(RunError::Stale),
            Err(error) => {
                let problem = Problem::from_api("create the key's Secret", &error);
                (self.results.key, self.results.failure) = (Some(Err(problem.clone())), Some(problem));
            }
        }
        Ok(())
    }
}
