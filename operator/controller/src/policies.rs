//! The life of shared network policies: made for their first pod, and deleted after their last.
//!
//! They have no owner, since deleting a template or one sandbox must not open the network of the others.

use std::time::Duration;

use kube::ResourceExt;
use kube::api::Preconditions;
use sandyard_crds::labels;
use serde_json::json;

use crate::build;
use crate::cluster::{Name, Reference, is_status, owner_work, relation};
use crate::context::Context;
use crate::plan::Plan;
use crate::problem::Problem;

const RETRY: Duration = Duration::from_secs(15);

/// Whether the policy that `plan` asks for is in place, with the current rules.
pub fn exists(context: &Context, namespace: &str, plan: &Plan) -> bool {
    build::policy(plan, &context.config).is_none_or(|policy| {
        let found = context.cluster.policies.get(&Name::new(namespace, &policy.name_any()));
        found.is_some_and(|found| policy.annotations().get(labels::RULES) == Some(&found.rules))
    })
}

/// Creates the policy, or brings its rules up to date.
pub async fn create(context: &Context, namespace: &str, plan: &Plan) -> Result<(), Problem> {
    let Some(policy) = build::policy(plan, &context.config) else { return Ok(()) };
    let (policies, name) = (&context.cluster.policies, Name::new(namespace, &policy.name_any()));
    let write = async {
        if policies.get(&name).is_none() {
            match policies.create(namespace, &policy).await {
                Err(error) if is_status(&error, 409) => {
                    policies.refresh(&name, |it| plan.network_id.as_ref() == Some(&it.id)).await?;
                    policies.get(&name).ok_or(error)?;
                }
                outcome => outcome?,
            }
        }
        if exists(context, namespace, plan) {
            return Ok(());
        }
        let patch = json!({"metadata": {"annotations": policy.metadata.annotations}, "spec": policy.spec});
        policies.merge(&name, &patch).await
    };
    write.await.map_err(|error| Problem::from_api("create the NetworkPolicy", &error))
}

/// `id` is the policy's namespace and label value.
pub async fn reconcile(context: &Context, id: &Name) -> Option<Duration> {
    let (cluster, link) = (&context.cluster, Reference::new(relation::POLICY, id.namespace(), id.name()));
    let name = id.sibling(&build::policy_name(id.name()));
    let Some(policy) = cluster.policies.get(&name) else {
        let owners = cluster.pods.referrers(link).into_iter().filter_map(|(name, pod)| owner_work(&name, &pod.owner));
        owners.for_each(|work| context.queue.add(work));
        return None;
    };
    if cluster.pods.is_referenced(link) {
        return None;
    }
    let only_if = Preconditions { uid: Some(policy.uid.clone()), resource_version: None };
    let error = cluster.policies.delete(&name, only_if).await.err()?;
    tracing::warn!(policy = %name, %error, "cannot delete an unused NetworkPolicy");
    Some(RETRY)
}
