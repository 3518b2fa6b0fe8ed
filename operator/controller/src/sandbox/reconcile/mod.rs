//! Observes a sandbox, and carries out what [`decide`] asks for.

mod steps;

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use sandyard_crds::Reason;
use tokio_util::task::AbortOnDropHandle;

use super::{Learned, Memory, Observed, Step, Wanted, decide, tenant};
use crate::cluster::{Name, Parsed, is_status};
use crate::context::Context;
use crate::install::Keys;
use crate::policies;
use crate::problem::Problem;

/// A run that has not come to rest after this many steps gives way to others, and backs off.
const MAX_STEPS: usize = 32;

/// Why a run ends early.
enum Halt {
    /// A guarded write found that our view is stale.
    Stale,
    Failed(Problem),
}

impl From<Problem> for Halt {
    fn from(problem: Problem) -> Self {
        Self::Failed(problem)
    }
}

/// Returns when to run again, if nothing changes before.
pub async fn reconcile(context: &Arc<Context>, keys: &Keys, name: &Name) -> Option<Duration> {
    let remembered = context.memories.lock().remove(name);
    let uid = match &*context.cluster.sandboxes.get(name)? {
        Parsed::Valid(sandbox) => sandbox.uid()?,
        Parsed::Invalid(invalid) => return context.report_unreadable(&context.cluster.sandboxes, name, invalid).await,
    };
    let memory = remembered.filter(|(about, _)| *about == uid).map(|(_, memory)| memory).unwrap_or_default();
    let mut run = Run { context, keys, name, uid, memory, learned: Learned::default(), new_secret: None };
    let outcome = run.until_rest().await;
    let outcome = run.finish_secret().await.and(outcome);

    let failures = run.memory.failures;
    run.memory.failures += 1;
    let next = match (outcome, run.learned.failure.take().or(run.learned.update_failure.take())) {
        (Ok(rest), None) => {
            run.memory.failures = 0;
            rest
        }
        (Err(Halt::Stale), None) => Some(Duration::from_millis(2 << failures.min(10))),
        (Ok(rest), Some(problem)) => {
            let pause = context.back_off("sandbox", name, &problem, failures);
            // A deadline that is already past would defeat the pause.
            rest.filter(|rest| !rest.is_zero()).into_iter().chain((!problem.is_final()).then_some(pause)).min()
        }
        (Err(Halt::Failed(problem)), _) | (Err(Halt::Stale), Some(problem)) => {
            Some(context.back_off("sandbox", name, &problem, failures))
        }
    };
    context.memories.lock().insert(name.clone(), (run.uid.clone(), std::mem::take(&mut run.memory)));
    next
}

struct Run<'a> {
    context: &'a Arc<Context>,
    keys: &'a Keys,
    name: &'a Name,
    uid: String,
    learned: Learned,
    memory: Memory,
    /// The creation of a generated key's Secret, which runs beside the writes that start the sandbox.
    new_secret: Option<AbortOnDropHandle<kube::Result<()>>>,
}

impl Drop for Run<'_> {
    fn drop(&mut self) {
        if let Some(Ok(pod)) = &self.learned.warm {
            self.context.set_aside.lock().remove(&pod.uid);
        }
    }
}

impl Run<'_> {
    async fn until_rest(&mut self) -> Result<Option<Duration>, Halt> {
        for _ in 0..MAX_STEPS {
            let Some(observed) = self.observe() else { return Ok(None) };
            let step = decide(&observed, &self.learned, &self.memory, &self.context.config, Timestamp::now());
            let starts =
                matches!(step, Step::ReadEnv | Step::FindWarmPod | Step::TakeWarmPod { .. } | Step::NamePod { .. });
            if !starts && self.new_secret.is_some() {
                self.finish_secret().await?;
            } else if let Step::Rest { until } = step {
                return Ok(until.map(|until| until.duration_since(Timestamp::now()).try_into().unwrap_or_default()));
            } else {
                let is_update = step.is_update();
                let outcome = self.execute(step, &observed).await;
                let failure = if is_update { &mut self.learned.update_failure } else { &mut self.learned.failure };
                match outcome {
                    // The first failure is put to the decision, which reports it in status.
                    Err(Halt::Failed(problem)) if failure.is_none() => *failure = Some(problem),
                    outcome => outcome?,
                }
            }
        }
        Err(Problem::new(Reason::ApiError, "the sandbox keeps changing").into())
    }

    fn observe(&self) -> Option<Observed> {
        let (cluster, name, root) = (&self.context.cluster, self.name, &self.keys.root);
        let sandbox =
            cluster.sandboxes.get(name)?.valid().filter(|it| it.metadata.uid.as_ref() == Some(&self.uid))?.clone();
        let template = sandbox.spec.template.as_ref().and_then(|it| cluster.templates.get(&name.sibling(it)));
        let wanted = Wanted::new(&sandbox, template.as_ref().and_then(|it| Some(&**it.valid()?)), &self.context.config);
        let claim = sandbox.status.as_ref().and_then(|status| status.workspace_claim.as_ref());
        Some(Observed {
            pods: cluster.pods_of(name.namespace(), &self.uid),
            claim: claim.and_then(|claim| cluster.claims.get(&name.sibling(claim))),
            has_policy: wanted.plan.iter().all(|plan| policies::exists(self.context, name.namespace(), plan)),
            key_version: tenant::key_version(cluster, root, &sandbox),
            env_version: tenant::env_version(cluster, root, name, &wanted.env),
            controller_key: self.keys.public_key.clone(),
            sandbox,
            wanted,
        })
    }

    async fn finish_secret(&mut self) -> Result<(), Halt> {
        let Some(creation) = self.new_secret.take() else { return Ok(()) };
        match creation.await.map_err(|_| Halt::Stale)? {
            Ok(()) => {
                if let (Some(observed), Some(Ok(key))) = (self.observe(), &mut self.learned.key) {
                    key.version = observed.key_version;
                }
            }
            Err(error) if is_status(&error, 409) => return Err(Halt::Stale),
            Err(error) => {
                let problem = Problem::from_api("create the key's Secret", &error);
                (self.learned.key, self.learned.failure) = (Some(Err(problem.clone())), Some(problem));
            }
        }
        Ok(())
    }
}
