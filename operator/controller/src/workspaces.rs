//! Makes a new workspace writable for a pod that has no `fsGroup`.
//!
//! `fsGroup` applies to all of a pod's volumes, so a pod that also mounts a user's claim goes without. It waits behind
//! a scheduling gate while a short-lived pod mounts the workspace alone. That happens once for each workspace.

use std::time::Duration;

use k8s_openapi::api::core::v1::{ObjectReference, Pod};
use kube::Api;
use kube::api::Preconditions;
use kube::runtime::events::EventType;
use sandyard_crds::labels;
use serde_json::json;

use crate::build;
use crate::cluster::{Name, is_conflict};
use crate::context::Context;
use crate::facts::{PodFacts, PodState};
use crate::problem::Problem;

/// For what no watch reports here: a claim that is about to be made, or a write that lost a race.
const SOON: Duration = Duration::from_millis(500);
const AFTER_FAILURE: Duration = Duration::from_secs(15);

/// Returns when to run again, if nothing changes before.
pub async fn prepare(context: &Context, name: &Name) -> Option<Duration> {
    let pod = context.cluster.pods.get(name).filter(|pod| pod.gated && !pod.terminating)?;
    match step(context, name, &pod).await {
        Ok(next) => next,
        Err(error) if is_conflict(&error) => Some(SOON),
        Err(error) => {
            let problem = Problem::from_api("make the workspace writable", &error);
            let about = ObjectReference {
                api_version: Some("v1".into()),
                kind: Some("Pod".into()),
                namespace: Some(name.namespace().into()),
                name: Some(pod.name.clone()),
                uid: Some(pod.uid.clone()),
                ..ObjectReference::default()
            };
            context.event(about, EventType::Warning, problem.reason.as_str(), &problem.message);
            Some(AFTER_FAILURE)
        }
    }
}

async fn step(context: &Context, name: &Name, pod: &PodFacts) -> kube::Result<Option<Duration>> {
    let (pods, claims) = (&context.cluster.pods, &context.cluster.claims);
    let claim_name = name.sibling(pod.claim.as_deref().unwrap_or_default());
    let Some(claim) = claims.get(&claim_name) else { return Ok(Some(SOON)) };
    let preparer_name = name.sibling(&build::preparer_name(&pod.name));
    let whole_pod = async || Api::<Pod>::namespaced(context.client.clone(), name.namespace()).get(&pod.name).await;
    match pods.get(&preparer_name) {
        Some(preparer) if preparer.terminating || preparer.owner.uid != pod.uid => return Ok(Some(SOON)),
        Some(preparer) if matches!(preparer.state, PodState::Ended(_)) => {
            if preparer.succeeded {
                claims.merge(&claim_name, &json!({"metadata": {"annotations": {labels::PREPARED: "true"}}})).await?;
            } else {
                // The deletion brings the next attempt at once.
                tokio::time::sleep(AFTER_FAILURE).await;
            }
            pods.delete(&preparer_name, Preconditions { uid: Some(preparer.uid.clone()), resource_version: None })
                .await?;
        }
        Some(_) => {}
        None if claim.prepared => {
            let found = whole_pod().await?;
            let mut gates = found.spec.and_then(|spec| spec.scheduling_gates).unwrap_or_default();
            gates.retain(|gate| gate.name != labels::PREPARED);
            let guard = json!({"resourceVersion": found.metadata.resource_version});
            pods.merge(name, &json!({"metadata": guard, "spec": {"schedulingGates": gates}})).await?;
        }
        None => {
            let preparer = build::preparer(&whole_pod().await?, &context.config.sandbox);
            pods.create(name.namespace(), &preparer).await?;
        }
    }
    Ok(None)
}
