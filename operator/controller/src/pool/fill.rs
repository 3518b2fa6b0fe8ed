//! Prepares a warm pod for its tenant: it restores the template's snapshot, and starts the programs of `prestart`.

use sandyard_crds::{Reason, labels};
use sandyard_protocol::files::{FilesAccess, Preload};
use sandyard_protocol::store::{Grant, PORT};
use serde_json::json;

use super::Warm;
use crate::cluster::Name;
use crate::context::Context;
use crate::facts::{PodFacts, PodState};
use crate::install::Keys;
use crate::problem::Problem;
use crate::{agent, store};

/// Both steps run the tenant's code, so they wait for the pod's NetworkPolicy as a binding does.
pub(super) fn is_due(context: &Context, pool: &Name, warm: &Warm, pod: &PodFacts) -> bool {
    let is_prestarted = || context.prestarted.lock().get(&pool.sibling(&pod.name)) == Some(&pod.restarts);
    let has_work = lacks_snapshot(pod) || !(warm.plan.prestart.is_empty() || is_prestarted());
    let needs_policy = warm.plan.network.is_explicit() && !context.config.accept_unenforced;
    let may_run = |state: Problem| state.reason == Reason::Isolated || !needs_policy;
    let isolation = || context.findings.lock().of(pool.namespace(), pod).state(pod);
    has_work && pod.state == PodState::Running && isolation().is_some_and(may_run)
}

pub(super) async fn fill(
    context: &Context,
    keys: &Keys,
    pool: &Name,
    warm: &Warm,
    pod: &PodFacts,
) -> Result<(), Problem> {
    if lacks_snapshot(pod) {
        return preload(context, keys, pool, warm, pod).await;
    }
    agent::prestart(pod, &keys.signing).await?;
    context.prestarted.lock().insert(pool.sibling(&pod.name), pod.restarts);
    Ok(())
}

fn lacks_snapshot(pod: &PodFacts) -> bool {
    pod.snapshot.is_some() && !pod.preloaded
}

async fn preload(context: &Context, keys: &Keys, pool: &Name, warm: &Warm, pod: &PodFacts) -> Result<(), Problem> {
    let failed = |cause: &str| Problem::quoting(Reason::RestoreFailed, &format!("cannot fill a warm pod: {cause}"));
    let address = context.cluster_info.store().ok_or_else(|| failed("there is no store"))?;
    let grant = Grant {
        namespace: pool.namespace().to_owned(),
        team: warm.snapshot.as_ref().and_then(|snapshot| snapshot.team.clone()),
        id: pod.uid.clone(),
        from: pod.snapshot.clone(),
        read_only: true,
        ..Grant::default()
    };
    let preload = FilesAccess {
        address: (address, PORT).into(),
        store_key: keys.store_key.clone(),
        token: grant.sign(&keys.root),
        image: pod.files_image.as_ref().map(|image| store::label(image).to_string()).unwrap_or_default(),
        fresh: false,
        saves: false,
        replace_workspace: true,
    };
    let report = agent::preload(pod, &Preload { pod_uid: pod.uid.clone(), preload }, &keys.signing).await?;
    if let Some(cause) = &report.restore_failure {
        return Err(failed(cause));
    }
    if !report.restoring {
        let patch = json!({"metadata": {"uid": pod.uid, "annotations": {labels::PRELOADED: "true"}}});
        let marked = context.cluster.pods.merge(&pool.sibling(&pod.name), &patch).await;
        marked.map_err(|error| Problem::from_api("mark a warm pod as filled", &error))?;
    }
    Ok(())
}
