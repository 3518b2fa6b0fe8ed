//! Carrying out one [`Step`].

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use kube::api::{Patch, Preconditions};
use kube::runtime::events::EventType;
use kube::{Resource, ResourceExt};
use sandyard_crds::{Reason, Sandbox, SandboxStatus, labels};
use sandyard_protocol::secrets;
use serde_json::json;
use tokio_util::task::AbortOnDropHandle;

use super::{Run, RunError};
use crate::cluster::{Work, is_conflict, is_status};
use crate::facts::{PodFacts, PodState};
use crate::isolation::Isolation;
use crate::plan::Plan;
use crate::problem::Problem;
use crate::sandbox::{Backoff, Change, Key, Observed, Step, tenant, transitions};
use crate::{build, policies, pool};

/// How many refused changes are remembered.
const MAX_REFUSALS: usize = 4;
/// After this a refused change is tried again, as its cause may be gone.
const REFUSAL_TTL: Duration = Duration::from_secs(120);
/// A pool waits this long before it grows, so that its new pods do not slow the starts of the same burst.
const GROWTH_DELAY: Duration = Duration::from_millis(500);

impl Run<'_> {
    pub(super) async fn execute(&mut self, step: Step, observed: &Observed) -> Result<(), RunError> {
        let (context, name, sandbox) = (self.context, self.name, &observed.sandbox);
        let (cluster, namespace) = (&context.cluster, name.namespace());
        let plan = || observed.desired.plan.as_ref().map_err(Clone::clone);
        match step {
            Step::Confirm => self.confirm(observed).await.map_err(attempt("read the sandbox's objects"))?,
            Step::ReadKey => self.read_key(observed).await?,
            Step::ReadEnv => {
                let env =
                    tenant::read_env(&context.client, namespace, &observed.desired.env, observed.env_version.clone());
                retry_later(self.results.env.insert(env.await).problem.as_ref())?;
            }
            Step::Reserved(step) => self.execute_reserved(step, sandbox).await?,
            Step::FindWarmPod => self.results.warm = Some(self.find_warm_pod(observed, plan()?)),
            Step::TakeWarmPod { pod, status } => {
                self.history.started_at.get_or_insert_with(Timestamp::now);
                let (pod_name, takeover) = (name.sibling(&pod.name), build::pod_takeover(sandbox, &pod, plan()?));
                let (taken, written) =
                    tokio::join!(cluster.pods.merge(&pod_name, &takeover), self.write_status(sandbox, &status));
                // Whichever write failed, only a fresh read can show the current state.
                self.results.confirmed = false;
                written?;
                taken.map_err(|error| {
                    if is_status(&error, 404) { RunError::Stale } else { attempt("take a warm pod")(error) }
                })?;
                transitions::announce_start(context, sandbox, &status, None);
            }
            Step::NamePod { status, why_cold } => {
                self.history.started_at.get_or_insert_with(Timestamp::now);
                self.write_status(sandbox, &status).await?;
                self.results.confirmed = true;
                transitions::announce_start(context, sandbox, &status, Some(&why_cold));
            }
            Step::CreateClaim(claim) => {
                cluster.claims.create(namespace, &claim).await.map_err(attempt("create the workspace"))?
            }
            Step::CreatePod(pod) => cluster.create_pod(namespace, &pod).await.map_err(attempt("create the pod"))?,
            Step::CreatePolicy => policies::create(context, namespace, plan()?).await?,
            Step::PatchClaim { name: claim, patch } => {
                cluster
                    .claims
                    .merge(&name.sibling(&claim), &patch)
                    .await
                    .map_err(attempt("change the workspace's owner"))?;
            }
            Step::PatchPod { name: pod, patch } => {
                cluster.pods.merge(&name.sibling(&pod), &patch).await.map_err(attempt("label the pod"))?;
            }
            Step::GrowClaim(change) => {
                let outcome = cluster.claims.merge(&name.sibling(&change.name), &change.patch).await;
                self.remember_refusal(change, "grow the workspace", outcome)?;
            }
            Step::ResizePod { change, asked } => {
                let pod = name.sibling(&change.name);
                let resize = async {
                    cluster.pods.patch_subresource(&pod, "resize", &Patch::Strategic(&change.patch)).await?;
                    cluster.pods.merge(&pod, &json!({"metadata": {"annotations": {labels::SIZE: asked}}})).await
                };
                let outcome = resize.await;
                self.remember_refusal(
                    change,
                    "resize the pod in place, so the change waits for the next start",
                    outcome,
                )?;
            }
            Step::DeletePod { pod, why } => {
                let only_if = Preconditions { uid: Some(pod.uid.clone()), resource_version: None };
                cluster.pods.delete(&name.sibling(&pod.name), only_if).await.map_err(attempt("delete the pod"))?;
                if let PodState::Ended(cause) = &pod.state {
                    self.history.note_ended_pod(cause, Timestamp::now());
                }
                if let Some(why) = why {
                    let note = format!("replacing the pod {}, as {why}", pod.name);
                    context.event(sandbox.object_ref(&()), EventType::Warning, "PodReplaced", &note);
                }
            }
            Step::Bind { pod, key_digest, binding_spec, fingerprint } => {
                let report = self.bind(sandbox, &pod, &key_digest, *binding_spec).await?;
                self.results.note_binding(fingerprint, report);
            }
            Step::AskIdle { pod, key_digest, sleep_after } => {
                self.ask_idle(observed, &pod, &key_digest, sleep_after).await?
            }
            Step::Save { pod, key_digest } => self.save(observed, &pod, &key_digest).await?,
            Step::CreateSnapshot { snapshot, why } => {
                cluster
                    .snapshots
                    .create(namespace, &snapshot)
                    .await
                    .map_err(attempt("keep the files in a snapshot"))?;
                context.event(sandbox.object_ref(&()), EventType::Warning, "ImageChanged", &why);
            }
            Step::Annotate(patch) => match cluster.sandboxes.merge(name, &patch).await {
                Err(error) if is_status(&error, 404) => return Err(RunError::Stale),
                outcome => outcome.map_err(attempt("annotate the sandbox for backups"))?,
            },
            Step::WriteStatus(status) => self.write_status(sandbox, &status).await?,
            Step::DeleteSandbox { why } => {
                let only_if = Preconditions { uid: sandbox.uid(), resource_version: sandbox.resource_version() };
                cluster.sandboxes.delete(name, only_if).await.map_err(attempt("delete the sandbox"))?;
                context.event(sandbox.object_ref(&()), EventType::Normal, "Expired", &format!("deleted, as {why}"));
            }
            Step::Wait { .. } => {}
        }
        Ok(())
    }

    async fn confirm(&mut self, observed: &Observed) -> kube::Result<()> {
        let (cluster, name, uid) = (&self.context.cluster, self.name, self.uid.as_str());
        cluster.sandboxes.refresh(name, |_| true).await?;
        let status = cluster.sandboxes.valid(name).and_then(|it| it.status.clone()).unwrap_or_default();
        if let Some(pod) = &status.pod_name {
            cluster.pods.refresh(&name.sibling(pod), |pod| pod.owner.uid == uid).await?;
        }
        if let Some(claim) = &status.workspace_claim {
            cluster.claims.refresh(&name.sibling(claim), |claim| claim.belongs_to(uid)).await?;
        }
        let is_missing = observed.desired.files.next.as_ref().is_err_and(|it| it.reason == Reason::SnapshotNotFound);
        if let Some(snapshot) = observed.sandbox.spec.blueprint.snapshot.as_ref().filter(|_| is_missing) {
            cluster.snapshots.refresh(&name.sibling(snapshot), |_| true).await?;
        }
        self.results.confirmed = true;
        Ok(())
    }

    async fn read_key(&mut self, observed: &Observed) -> Result<(), Problem> {
        let (sandbox, root) = (&observed.sandbox, &self.keys.root);
        let key = if sandbox.spec.api_key_secret_ref.is_none() && observed.key_version.is_none() {
            // The ingress has already given out URLs that depend on the key of a reserved pod.
            let key = if observed.reserved.is_some() { root.first_key(&self.uid) } else { secrets::generate_key() };
            let (context, name, mut secret) =
                (self.context.clone(), self.name.clone(), build::key_secret(sandbox, &key));
            if observed.reserved.is_some() {
                secret["metadata"]["annotations"][labels::DERIVED_KEY] = tenant::derivation(root, &key).into();
            }
            let (owner, root_secret) = (sandbox.clone(), root.clone());
            // The version of the write itself, or a key that was changed just after it would never be read.
            let create = async move {
                let revision = context.cluster.secrets.create_with_version(name.namespace(), &secret).await?;
                Ok(tenant::key_version_at(&root_secret, &owner, &revision))
            };
            self.new_secret = Some(AbortOnDropHandle::new(tokio::spawn(create)));
            Ok(Key { digest: root.key_digest(&self.uid, key.as_bytes()).to_hex(), version: None })
        } else {
            tenant::read_key(&self.context.client, root, sandbox, observed.key_version.clone()).await
        };
        retry_later(self.results.key.insert(key).as_ref().err())
    }

    fn find_warm_pod(&self, observed: &Observed, plan: &Plan) -> Result<Arc<PodFacts>, String> {
        let (files, key) = (observed.desired.files.series(), &self.keys.public_key);
        let name = observed.sandbox.spec.template.as_deref().unwrap_or_default();
        let template = self.context.cluster.templates.valid(&self.name.sibling(name));
        let template = template.ok_or(format!("the template {name} is gone"))?;
        let pods = self.context.cluster.pods_of(self.name.namespace(), &template.uid().unwrap_or_default());
        let ready = || pods.iter().filter(|pod| pool::can_take(pod, plan, files, key));
        let is_tried =
            |pod: &&Arc<PodFacts>| self.context.findings.lock().of(self.name.namespace(), pod) == Isolation::Enforced;
        let mut best_first = ready().filter(is_tried).chain(ready());
        let is_free = |pod: &&Arc<PodFacts>| {
            self.context.reservations.lock().take(&self.name.sibling(&pod.name))
                && self.context.pods_being_taken.lock().insert(pod.uid.clone())
        };
        let (taken, warm) = (best_first.find(is_free).cloned(), pool::reconcile::desired(self.context, &template));
        let suits_pool = warm.as_ref().is_ok_and(|warm| warm.plan.whole_digest == plan.whole_digest);
        if suits_pool && self.history.started_at.is_none() {
            self.record_demand(&observed.sandbox);
        }
        taken.ok_or_else(|| match warm {
            Ok(warm)
                if warm.plan.whole_digest != plan.whole_digest && warm.plan.image != plan.image && files.is_some() =>
            {
                format!("its files need another image than that of the template {name}")
            }
            Ok(warm) if warm.plan.whole_digest == plan.whole_digest => match pods.iter().any(|pod| pool::is_ready(pod))
            {
                true if files.is_some() => format!("the pool of {name} has no ready pod that suits its files"),
                _ => format!("the pool of {name} has no ready pod"),
            },
            _ => format!("the sandbox's pod settings differ from those of the template {name}"),
        })
    }

    /// Counts a start that the template's pool served, or could have.
    pub(super) fn record_demand(&self, sandbox: &Sandbox) {
        let name = self.name.sibling(sandbox.spec.template.as_deref().unwrap_or_default());
        if self.context.cluster.templates.valid(&name).is_some_and(|it| it.spec.max_warm > Some(it.spec.warm)) {
            self.context.demand.lock().entry(name.clone()).or_default().record_start(Timestamp::now());
            self.context.queue.add_after(Work::Pool(name), GROWTH_DELAY);
        }
    }

    pub(super) async fn write_status(
        &mut self,
        sandbox: &Arc<Sandbox>,
        status: &SandboxStatus,
    ) -> Result<(), RunError> {
        let (context, before, new) = (self.context.clone(), sandbox.clone(), status.clone());
        let write = self.context.events.uninterrupted(async move {
            context.cluster.sandboxes.replace_status(&*before, &new).await?;
            transitions::announce(&context, &before, &new);
            Ok(())
        });
        match write.await.map_err(|_| RunError::Stale)? {
            Err(error) if is_status(&error, 404) => return Err(RunError::Stale),
            outcome => outcome.map_err(attempt("write the sandbox's status"))?,
        }
        transitions::remember(self.context, status, &mut self.history);
        Ok(())
    }

    fn remember_refusal(
        &mut self,
        change: Change,
        what: &'static str,
        outcome: kube::Result<()>,
    ) -> Result<(), RunError> {
        match outcome {
            Err(error) if [400, 403, 404, 422].iter().any(|code| is_status(&error, *code)) => {
                let cause = Problem { reason: Reason::ResizeRefused, ..Problem::from_api(what, &error) };
                self.history.refused.insert(0, (change.id, Backoff { until: Timestamp::now() + REFUSAL_TTL, cause }));
                self.history.refused.truncate(MAX_REFUSALS);
                Ok(())
            }
            outcome => outcome.map_err(attempt(what)),
        }
    }
}

fn attempt(what: &'static str) -> impl Fn(kube::Error) -> RunError {
    move |error| if is_conflict(&error) { RunError::Stale } else { Problem::from_api(what, &error).into() }
}

/// A missing Secret needs no retry, as its watch tells when it comes. A failed read does.
fn retry_later(problem: Option<&Problem>) -> Result<(), Problem> {
    problem.filter(|problem| problem.reason == Reason::ApiError).cloned().map_or(Ok(()), Err)
}
