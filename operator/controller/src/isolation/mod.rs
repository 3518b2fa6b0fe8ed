//! Probes whether each pod's NetworkPolicy is enforced.
//!
//! Each [`probe`] involves only the controller and one of Sandyard's own pods. Probes run apart from the reconcilers,
//! which read [`Findings`], so a warm pod has been probed before it is taken.

mod findings;
mod probe;
mod rules;

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

pub use findings::{Findings, Isolation, Outcome, Recorded};
use k8s_openapi::api::networking::v1::NetworkPolicy;
use k8s_openapi::jiff::Timestamp;
use kube::Api;
pub use rules::allows_egress;
use sandyard_crds::ISOLATED;
use tokio::task::JoinSet;

use self::probe::Leak;
use crate::build;
use crate::cluster::{Name, owner_work};
use crate::context::Context;
use crate::facts::{PodFacts, PodState};
use crate::problem::Problem;

const MAX_PARALLEL: usize = 128;
/// The policy is made right after its first pod.
const POLICY_WAIT: Duration = Duration::from_millis(250);

pub(crate) async fn probe_loop(context: &Arc<Context>) {
    let mut running = JoinSet::new();
    loop {
        tokio::select! {
            Some(_) = running.join_next() => {}
            name = context.cluster.probes.next(), if running.len() < MAX_PARALLEL => {
                let context = context.clone();
                running.spawn(async move {
                    if let Some(delay) = probe(&context, &name).await {
                        context.cluster.probes.add_after(name.clone(), delay);
                    }
                    context.cluster.probes.done(name);
                });
            }
        }
    }
}

/// Returns when to try again.
async fn probe(context: &Context, name: &Name) -> Option<Duration> {
    let cluster = &context.cluster;
    let can_answer =
        |pod: &Arc<PodFacts>| pod.ip.is_some() && !pod.terminating && !matches!(pod.state, PodState::Ended(_));
    let pod = cluster.pods.get(name).filter(can_answer);
    let Some((pod, id)) = pod.as_ref().and_then(|pod| Some((pod, pod.network_id.as_ref()?))) else {
        context.findings.lock().forget(name);
        return None;
    };
    let policy = name.sibling(&build::policy_name(id));
    if cluster.policies.get(&policy).is_none() {
        context.findings.lock().forget(name);
        return Some(POLICY_WAIT);
    }
    let owner = cluster.sandboxes.valid(&name.sibling(&pod.owner.name)).filter(|_| pod.owner.kind == "Sandbox");
    let status = owner.as_ref().and_then(|it| it.status.as_ref());
    let serving = status.filter(|it| it.binding.is_some() && it.pod_name.as_ref() == Some(&pod.name));
    // A new leader spreads out the pods whose status already has an answer, so that new pods do not wait behind them.
    if context.findings.lock().track(name, pod) && serving.is_some_and(|it| it.condition(ISOLATED).is_some()) {
        return Some(Duration::from_secs(RandomState::new().hash_one(name) % findings::RECHECK_SERVING.as_secs()));
    }

    let outcome = test(context, pod, &policy).await.unwrap_or_else(Outcome::Failed);
    let recorded = context.findings.lock().record(name, pod, outcome, serving.is_some(), Timestamp::now());
    if recorded.changed
        && let Some(work) = cluster.pods.get(name).and_then(|pod| owner_work(name, &pod.owner))
    {
        context.queue.add(work);
    }
    recorded.contradicted.into_iter().for_each(|neighbour| cluster.probes.add(neighbour));
    Some(recorded.next)
}

async fn test(context: &Context, pod: &PodFacts, policy: &Name) -> Result<Outcome, Problem> {
    let is_open = match probe::find_leak(pod).await? {
        None => false,
        Some(Leak::Incoming) => true,
        // The cache has no rules, as they are needed only here, for the few pods that may reach the whole cluster.
        Some(Leak::Outgoing(controller)) => {
            let policies = Api::<NetworkPolicy>::namespaced(context.client.clone(), policy.namespace());
            let found = policies.get(policy.name()).await;
            let found = found.map_err(|error| Problem::from_api("read the NetworkPolicy", &error))?;
            !allows_egress(&found, controller, &context.config.namespace)
        }
    };
    Ok(if is_open { Outcome::Open } else { Outcome::Blocked })
}
