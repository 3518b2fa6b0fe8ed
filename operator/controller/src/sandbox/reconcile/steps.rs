//! Carrying out one [`Step`].

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use kube::api::{Patch, Preconditions};
use kube::runtime::events::EventType;
use kube::{Resource, ResourceExt};
use sandyard_crds::{Reason, Sandbox, SandboxStatus};
use sandyard_protocol::binding::Binding;
use sandyard_protocol::secrets::{self, KeyDigest, TicketSecret};
use tokio_util::task::AbortOnDropHandle;

use super::{Halt, Run};
use crate::cluster::{is_conflict, is_status};
use crate::facts::{PodFacts, PodState};
use crate::plan::Plan;
use crate::problem::Problem;
use crate::sandbox::{Change, Key, Observed, Pause, Step, tenant, transitions};
use crate::{agent, build, policies, pool};

/// How many refused changes are remembered.
const MAX_REFUSALS: usize = 4;
/// After this a refused change is tried again, as its cause may be gone.
const REFUSAL_LASTS: Duration = Duration::from_secs(120);

impl Run<'_> {
    pub(super) async fn execute(&mut self, step: Step, observed: &Observed) -> Result<(), Halt> {
        let (context, name, sandbox) = (self.context, self.name, &*observed.sandbox);
        let (cluster, namespace) = (&context.cluster, name.namespace());
        let plan = || observed.wanted.plan.as_ref().map_err(Clone::clone);
        match step {
            Step::Confirm => self.confirm().await.map_err(attempt("read the sandbox's objects"))?,
            Step::ReadKey => self.read_key(observed).await?,
            Step::ReadEnv => {
                let env =
                    tenant::read_env(&context.client, namespace, &observed.wanted.env, observed.env_version.clone());
                retry_later(self.learned.env.insert(env.await).problem.as_ref())?;
            }
            Step::FindWarmPod => self.learned.warm = Some(self.find_warm_pod(sandbox, plan()?)),
            Step::TakeWarmPod { pod, status } => {
                self.memory.started_at.get_or_insert_with(Timestamp::now);
                let (pod_name, takeover) = (name.sibling(&pod.name), build::pod_takeover(sandbox, &pod));
                let (taken, written) =
                    tokio::join!(cluster.pods.merge(&pod_name, &takeover), self.write_status(sandbox, &status));
                // Whichever write failed, only a fresh read can say what is so now.
                self.learned.confirmed = false;
                written?;
                taken.map_err(
                    |error| if is_status(&error, 404) { Halt::Stale } else { attempt("take a warm pod")(error) },
                )?;
                transitions::announce_start(context, sandbox, &status, None);
            }
            Step::NamePod { status, why_cold } => {
                self.memory.started_at.get_or_insert_with(Timestamp::now);
                self.write_status(sandbox, &status).await?;
                self.learned.confirmed = true;
                transitions::announce_start(context, sandbox, &status, Some(&why_cold));
            }
            Step::CreateClaim(claim) => {
                cluster.claims.create(namespace, &claim).await.map_err(attempt("create the workspace"))?
            }
            Step::CreatePod(pod) => cluster.pods.create(namespace, &pod).await.map_err(attempt("create the pod"))?,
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
            Step::ResizePod(change) => {
                let patch = Patch::Strategic(&change.patch);
                let outcome = cluster.pods.patch_subresource(&name.sibling(&change.name), "resize", &patch).await;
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
                    self.memory.note_ended_pod(cause, Timestamp::now());
                }
                if let Some(why) = why {
                    let note = format!("replacing the pod {}, as {why}", pod.name);
                    context.event(sandbox.object_ref(&()), EventType::Warning, "PodReplaced", &note);
                }
            }
            Step::Bind { pod, key_digest, fingerprint } => {
                agent::bind(&pod, self.binding(&pod, &key_digest)?, &self.keys.signing).await?;
                (self.learned.bound, self.memory.asked_at) = (Some(fingerprint), Some(Timestamp::now()));
            }
            Step::AskIdle { pod, key_digest, sleep_after } => {
                let report = agent::ask_idle(&pod, &self.ticket_secret(&key_digest)?, sleep_after).await?;
                let now = Timestamp::now();
                self.memory.last_activity = now.checked_sub(Duration::from_millis(report.idle_ms)).ok();
                (self.memory.asked_at, self.learned.agreed_to_sleep) = (Some(now), Some(report.asleep));
            }
            Step::WriteStatus(status) => self.write_status(sandbox, &status).await?,
            Step::DeleteSandbox { why } => {
                let only_if = Preconditions { uid: sandbox.uid(), resource_version: sandbox.resource_version() };
                cluster.sandboxes.delete(name, only_if).await.map_err(attempt("delete the sandbox"))?;
                context.event(sandbox.object_ref(&()), EventType::Normal, "Expired", &format!("deleted, as {why}"));
            }
            Step::Rest { .. } => {}
        }
        Ok(())
    }

    async fn confirm(&mut self) -> kube::Result<()> {
        let (cluster, name, uid) = (&self.context.cluster, self.name, self.uid.as_str());
        cluster.sandboxes.refresh(name, |_| true).await?;
        let status = cluster.sandboxes.get(name).and_then(|it| it.valid()?.status.clone()).unwrap_or_default();
        if let Some(pod) = &status.pod_name {
            cluster.pods.refresh(&name.sibling(pod), |pod| pod.owner.uid == uid).await?;
        }
        if let Some(claim) = &status.workspace_claim {
            cluster.claims.refresh(&name.sibling(claim), |claim| claim.belongs_to(uid)).await?;
        }
        self.learned.confirmed = true;
        Ok(())
    }

    async fn read_key(&mut self, observed: &Observed) -> Result<(), Problem> {
        let (sandbox, root) = (&observed.sandbox, &self.keys.root);
        let key = if sandbox.spec.api_key_secret_ref.is_none() && observed.key_version.is_none() {
            let key = secrets::generate_key();
            let (context, name, secret) = (self.context.clone(), self.name.clone(), build::key_secret(sandbox, &key));
            let create = async move { context.cluster.secrets.create(name.namespace(), &secret).await };
            self.new_secret = Some(AbortOnDropHandle::new(tokio::spawn(create)));
            Ok(Key { digest: root.key_digest(&self.uid, key.as_bytes()).to_hex(), version: None })
        } else {
            tenant::read_key(&self.context.client, root, sandbox, observed.key_version.clone()).await
        };
        retry_later(self.learned.key.insert(key).as_ref().err())
    }

    fn find_warm_pod(&self, sandbox: &Sandbox, plan: &Plan) -> Result<Arc<PodFacts>, String> {
        let name = sandbox.spec.template.as_deref().unwrap_or_default();
        let template = self.context.cluster.templates.get(&self.name.sibling(name));
        let template = template.as_ref().and_then(|it| it.valid()).ok_or(format!("the template {name} is gone"))?;
        let pods = self.context.cluster.pods_of(self.name.namespace(), &template.uid().unwrap_or_default());
        let mut ready =
            pods.into_iter().filter(|pod| pool::is_ready(pod) && pool::fits(pod, plan, &self.keys.public_key));
        let taken = ready.find(|pod| self.context.set_aside.lock().insert(pod.uid.clone()));
        taken.ok_or_else(|| match Plan::new(template.spec.blueprint.clone(), &self.context.config) {
            Ok(warm) if warm.whole_digest == plan.whole_digest => format!("the pool of {name} has no ready pod"),
            _ => format!("the sandbox's blueprint differs from that of the template {name}"),
        })
    }

    async fn write_status(&mut self, sandbox: &Sandbox, status: &SandboxStatus) -> Result<(), Halt> {
        match self.context.cluster.sandboxes.replace_status(sandbox, status).await {
            Err(error) if is_status(&error, 404) => return Err(Halt::Stale),
            outcome => outcome.map_err(attempt("write the sandbox's status"))?,
        }
        transitions::announce(self.context, sandbox, status, &mut self.memory);
        Ok(())
    }

    fn remember_refusal(&mut self, change: Change, what: &'static str, outcome: kube::Result<()>) -> Result<(), Halt> {
        match outcome {
            Err(error) if [400, 403, 404, 422].iter().any(|code| is_status(&error, *code)) => {
                let cause = Problem { reason: Reason::ResizeRefused, ..Problem::from_api(what, &error) };
                self.memory.refused.insert(0, (change.id, Pause { until: Timestamp::now() + REFUSAL_LASTS, cause }));
                self.memory.refused.truncate(MAX_REFUSALS);
                Ok(())
            }
            outcome => outcome.map_err(attempt(what)),
        }
    }

    fn ticket_secret(&self, key_digest: &str) -> Result<TicketSecret, Problem> {
        let digest =
            KeyDigest::from_hex(key_digest).ok_or(Problem::new(Reason::InvalidKey, "status.keyDigest is damaged"))?;
        Ok(self.keys.root.ticket_secret(&self.uid, &digest))
    }

    fn binding(&self, pod: &PodFacts, key_digest: &str) -> Result<Binding, Problem> {
        Ok(Binding {
            number: 0,
            pod_uid: pod.uid.clone(),
            sandbox_uid: self.uid.clone(),
            namespace: self.name.namespace().to_owned(),
            name: self.name.name().to_owned(),
            ticket_secret: self.ticket_secret(key_digest)?,
            env: self.learned.env.as_ref().map(|env| env.values.clone()).unwrap_or_default(),
        })
    }
}

fn attempt(what: &'static str) -> impl Fn(kube::Error) -> Halt {
    move |error| if is_conflict(&error) { Halt::Stale } else { Problem::from_api(what, &error).into() }
}

/// A missing Secret needs no retry, as its watch tells when it comes. A failed read does.
fn retry_later(problem: Option<&Problem>) -> Result<(), Problem> {
    problem.filter(|problem| problem.reason == Reason::ApiError).cloned().map_or(Ok(()), Err)
}
