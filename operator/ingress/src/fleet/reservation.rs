//! Serving a new Sandbox before it has a status, so that its caller waits for one write: its creation.
//!
//! The Sandbox names a warm pod, which the controller binds at once. When that pod proves that it has the sandbox's
//! ticket secret, the index gets a provisional record, with the status that the controller is about to write.

use std::sync::Arc;
use std::time::{Duration, Instant};

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use sandyard_crds::{Blueprint, FILES_KEPT, Phase, READY, Reason, Sandbox, SandboxTemplate, WarmPod, labels};
use serde_json::json;

use super::Fleet;
use crate::auth::Checker;
use crate::gateway::Gateway;
use crate::index::Locator;
use crate::record::{Record, Stored};

/// The annotation that names the replica which reserved the pod.
const REPLICA_ANNOTATION: &str = "sandyard.dev/reserved-by";
/// After this the sandbox is reached only once it has a status.
const PROOF_TIMEOUT: Duration = Duration::from_secs(30);
const MIN_BACKOFF: Duration = Duration::from_millis(1);

impl Fleet {
    /// Names a warm pod in the manifest, if one suits it. Returns the template and the pod.
    pub(super) fn reserve(&self, manifest: &mut Sandbox) -> Option<(String, String)> {
        let blueprint = Blueprint { start_command: None, ..manifest.spec.blueprint.clone() };
        let template = manifest.spec.template.clone().filter(|_| blueprint == Blueprint::default())?;
        let pod = self.pools.pick(&template)?;
        let annotations = [(labels::RESERVED_POD, &pod), (REPLICA_ANNOTATION, &self.pools.replica)];
        manifest.annotations_mut().extend(annotations.map(|(name, value)| (name.to_owned(), value.clone())));
        Some((template, pod))
    }

    /// Puts a version of one of the fleet's Sandboxes into the index.
    pub(crate) fn index_sandbox(&'static self, gateway: &'static Gateway, stored: Stored, listing: u32) {
        let record = self.record(&stored);
        let Some((template, pod)) = self.reserved_pod(&stored) else {
            gateway.index.insert(record, listing);
            return;
        };
        let digest = gateway.keyring.root().first_key_digest(&record.uid).to_hex();
        let mut provisional = self.record(&with_expected_status(stored, &template, &pod, &digest));
        provisional.is_provisional = true;
        // An edit, or a new listing, must not interrupt a sandbox whose pod has given its proof.
        let earlier = gateway.index.get(Locator::Key(&record.key));
        if earlier.is_some_and(|it| it.is_provisional && it.uid == record.uid) {
            gateway.index.insert(provisional, listing);
            return;
        }
        let record = gateway.index.insert(record, listing);
        tokio::spawn(tokio::time::timeout(PROOF_TIMEOUT, async move {
            let has_changed = |now: Option<&Record>| !now.is_some_and(|now| std::ptr::eq(now, &*record));
            let is_proven = tokio::select! {
                biased;
                _ = gateway.index.wait(Locator::Key(&record.key), has_changed) => false,
                proof = prove(gateway, &provisional) => proof.is_some(),
            };
            if is_proven {
                gateway.index.replace(&record, provisional);
            }
        }));
    }

    /// The offered pod that a Sandbox with no status names. Any pod that it names is no longer free to pick.
    fn reserved_pod(&self, stored: &Stored) -> Option<(Arc<SandboxTemplate>, WarmPod)> {
        let template = stored.spec["template"].as_str().unwrap_or_default();
        if stored.status["conditions"].is_array() {
            self.pools.mark_taken(template, stored.status["podName"].as_str().unwrap_or_default());
            return None;
        }
        let annotations = stored.annotations();
        let offer = self.pools.mark_taken(template, annotations.get(labels::RESERVED_POD)?)?;
        self.pools.note_replica(annotations.get(REPLICA_ANNOTATION)?, Instant::now());
        Some(offer)
    }
}

/// An agent holds the greeting until it is bound, so the first one usually succeeds. Its connection is kept.
async fn prove(gateway: &Gateway, sandbox: &Record) -> Option<()> {
    let (route, secret) = (sandbox.route.as_ref()?, Checker::new(&gateway.keyring, sandbox).ticket_secret()?);
    let started = Instant::now();
    while route.acquire_connection(secret.clone(), false).await.is_err() {
        tokio::time::sleep(MIN_BACKOFF.max(started.elapsed() / 2)).await;
    }
    Some(())
}

fn with_expected_status(mut stored: Stored, template: &SandboxTemplate, pod: &WarmPod, key_digest: &str) -> Stored {
    let files_kept = template.status.iter().flat_map(|it| &it.conditions).find(|it| it.type_ == FILES_KEPT);
    let ready = json!({"type": READY, "status": "True", "reason": Reason::Running.as_str(), "observedGeneration": 1});
    let now = Timestamp::from_second(Timestamp::now().as_second()).unwrap_or_default();
    stored.status = json!({
        "phase": Phase::Running,
        "conditions": [ready, files_kept],
        "podName": pod.name,
        "podIP": pod.pod_ip,
        "agentPort": pod.agent_port,
        "keyDigest": key_digest,
        "template": template.spec,
        "lastActivity": now.to_string(),
    });
    let deadline = |from: Timestamp, field| from.checked_add(Duration::from_secs(stored.seconds(field)?)).ok();
    let created_at = stored.creation_timestamp().map_or(now, |time| time.0);
    let expires_at = deadline(created_at, "/ttl").into_iter().chain(deadline(now, "/deleteAfterIdle")).min();
    stored.status["expiresAt"] = json!(expires_at.map(|time| time.to_string()));
    stored
}
