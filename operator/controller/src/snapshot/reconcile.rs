//! Carries out what [`decide`] asks for.

use std::sync::Arc;
use std::time::{Duration, Instant};

use k8s_openapi::jiff::Timestamp;
use kube::api::Preconditions;
use kube::runtime::events::EventType;
use kube::{Resource, ResourceExt};
use sandyard_crds::{FilesAnnotation, Reason, Sandbox, SandboxSnapshot, SandboxSnapshotStatus, labels};
use sandyard_protocol::control::{SaveReport, SaveRequest};
use sandyard_protocol::store::{Code, Save};
use serde_json::json;

use super::{Action, Source, Taken, decide, is_in_progress, status};
use crate::cluster::{Name, is_conflict, is_status};
use crate::context::Context;
use crate::install::Keys;
use crate::problem::Problem;
use crate::store;

const PROGRESS_POLL: Duration = Duration::from_millis(250);
const RETRY: Duration = Duration::from_secs(3);
const MAX_BACKOFF: Duration = Duration::from_secs(60);

/// Returns when to run again, if nothing changes before.
pub async fn reconcile(context: &Context, keys: &Keys, name: &Name) -> Option<Duration> {
    let snapshots = &context.cluster.snapshots;
    let snapshot = match snapshots.get(name)?.read() {
        Ok(snapshot) if snapshot.metadata.deletion_timestamp.is_some() => return None,
        Ok(snapshot) => snapshot,
        Err(invalid) => return context.report_unreadable(snapshots, name, invalid).await,
    };
    match run(context, keys, name, &snapshot).await {
        Ok(next) => next,
        Err(error) if is_conflict(&error) || is_status(&error, 404) => Some(PROGRESS_POLL),
        Err(error) => Some(context.back_off("snapshot", name, &Problem::from_api("update the snapshot", &error), 4)),
    }
}

async fn run(
    context: &Context,
    keys: &Keys,
    name: &Name,
    snapshot: &SandboxSnapshot,
) -> kube::Result<Option<Duration>> {
    let (cluster, began) = (&context.cluster, Instant::now());
    let sandbox = cluster.sandboxes.valid(&name.sibling(&snapshot.spec.sandbox));
    let pod = sandbox.as_ref().and_then(|sandbox| {
        let pod = cluster.pods.get(&name.sibling(sandbox.status.as_ref()?.pod_name.as_ref()?))?;
        (sandbox.metadata.uid.as_ref() == Some(&pod.owner.uid)).then_some(pod)
    });
    let source = sandbox.as_deref().map(|sandbox| Source { sandbox, pod: pod.as_ref() });
    let action = decide(snapshot, source, Timestamp::now());
    let outcome = match &action {
        Action::Delete => {
            let only_if = Preconditions { uid: snapshot.uid(), resource_version: snapshot.resource_version() };
            cluster.snapshots.delete(name, only_if).await?;
            context.event(snapshot.object_ref(&()), EventType::Normal, "Expired", "deleted, as its ttl has passed");
            return Ok(None);
        }
        Action::Take(taken) => Some(take(context, keys, sandbox.as_ref(), taken).await.map(|save| (&**taken, save))),
        Action::Report(problem) => Some(Err(problem.clone())),
        Action::Keep => None,
    };
    let new = status(snapshot, source, outcome, Timestamp::now());
    let updated = SandboxSnapshot { status: Some(new), ..snapshot.clone() };
    if updated.status != snapshot.status {
        cluster.snapshots.replace_status(snapshot, &updated.status).await?;
        if let (Action::Take(taken), true) = (&action, updated.is_ready()) {
            let source = if taken.pod.is_some() { "pod" } else { "store" };
            context.metrics.time_to_snapshot.with_label_values(&[source]).observe(began.elapsed().as_secs_f64());
        }
        announce(context, snapshot, &updated);
    } else if let Some(annotation) =
        annotation(snapshot).filter(|it| snapshot.annotations().get(labels::FILES) != Some(it))
    {
        let patch = json!({"metadata": {"uid": snapshot.uid(), "annotations": {labels::FILES: annotation}}});
        cluster.snapshots.merge(name, &patch).await?;
    }

    // No watch reports a save, or a pod that has gone without a change to its sandbox.
    let is_saving = matches!(action, Action::Take(_)) && reason(&updated) == Some(Reason::SnapshotPending.as_str());
    // Each attempt freezes the sandbox's processes for a moment, so attempts back off.
    let age = snapshot.creation_timestamp().and_then(|time| Timestamp::now().duration_since(time.0).try_into().ok());
    let pause = age.map_or(RETRY, |age: Duration| (age / 8).clamp(RETRY, MAX_BACKOFF));
    let retry = is_in_progress(&updated).then_some(if is_saving { PROGRESS_POLL } else { pause });
    let expiry = updated.status.and_then(|status| status.expires_at);
    let expiry = expiry.map(|time| time.0.duration_since(Timestamp::now()).try_into().unwrap_or_default());
    Ok(retry.into_iter().chain(expiry).min())
}

async fn take(
    context: &Context,
    keys: &Keys,
    sandbox: Option<&Arc<Sandbox>>,
    taken: &Taken,
) -> Result<Option<Save>, Problem> {
    let failed = |message: &str| Problem::quoting(Reason::SaveFailed, message);
    let address = context.cluster_info.store().ok_or_else(|| failed("there is no store"))?;
    if let (Some(pod), Some(sandbox)) = (&taken.pod, sandbox) {
        let key_digest = sandbox.status.as_ref().and_then(|status| status.key_digest.as_deref());
        let secret = keys.ticket_secret(sandbox, key_digest.ok_or_else(|| failed("the sandbox has no key"))?);
        let id = taken.grant.snapshot.clone().unwrap_or_default();
        let request = SaveRequest { id, snapshot_token: Some(taken.grant.sign(&keys.root)) };
        let secret = secret.map_err(|problem| failed(&problem.message))?;
        match context.save(pod, &secret, &request).await.map_err(|problem| failed(&problem.message))? {
            SaveReport::Saved { .. } => {}
            SaveReport::Saving => return Err(Problem::new(Reason::SnapshotPending, "the sandbox is saving its files")),
            SaveReport::Failed { message } => return Err(failed(&message)),
        }
    }
    // Asks the store itself, since the agent is not trusted.
    store::snapshot(address, &taken.grant, keys).await.map_err(|refusal| match refusal.code {
        Code::Lost | Code::Damaged | Code::Invalid => Problem::new(Reason::SnapshotFailed, refusal.message),
        _ => failed(&refusal.message),
    })
}

/// What a backup needs to find the files again.
fn annotation(snapshot: &SandboxSnapshot) -> Option<String> {
    let SandboxSnapshotStatus { id, image, .. } = snapshot.status.clone().filter(|_| snapshot.is_ready())?;
    let files = SandboxSnapshotStatus { id, image, ..SandboxSnapshotStatus::default() };
    Some(json!(FilesAnnotation { name: snapshot.name_any(), files }).to_string())
}

fn reason(snapshot: &SandboxSnapshot) -> Option<&str> {
    snapshot.ready_condition().map(|ready| &*ready.reason)
}

fn announce(context: &Context, old: &SandboxSnapshot, new: &SandboxSnapshot) {
    let Some(ready) = new.ready_condition().filter(|_| reason(old) != reason(new)) else { return };
    if new.is_ready() {
        let note = format!("took the snapshot of the sandbox {}", new.spec.sandbox);
        context.event(new.object_ref(&()), EventType::Normal, &ready.reason, &note);
    } else if ready.reason != Reason::SnapshotPending.as_str() {
        context.event(new.object_ref(&()), EventType::Warning, &ready.reason, &ready.message);
    }
}
