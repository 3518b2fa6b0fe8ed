//! The objects that the controller makes, and its patches to them. Nothing here reads or writes the cluster.

mod agent_volume;
mod containers;
mod dns;
mod pod;
mod policy;
mod volumes;

pub use agent_volume::{needs_agent_volume, with_agent_volume};
pub use containers::{API_PORT_NAME, CONTAINER, RESERVED_MOUNTS, WRITERS};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::{Resource, ResourceExt};
pub use pod::{DO_NOT_DISRUPT, LAYOUT, PodInstance, asked, pod, protection};
pub use policy::{NAMESPACE_LABEL, policy, policy_id, policy_name};
use sandyard_crds::{Sandbox, Workspace, labels};
use sandyard_protocol::secrets::API_KEY_ENTRY;
use serde_json::{Value, json};
pub use volumes::{HOME_VOLUME, SHM_VOLUME, VOLUME_PREFIX, preparer, preparer_name, shm_size};

use crate::facts::PodFacts;
use crate::plan::Plan;

pub const APP_NAME: &str = "app.kubernetes.io/name";
pub const NOT_RETAINED: &str = "false";

/// The `ownerReferences` of a child of `owner`.
pub fn owned_by<K: Resource<DynamicType = ()>>(owner: &K) -> Vec<OwnerReference> {
    vec![OwnerReference {
        api_version: K::api_version(&()).into(),
        kind: K::kind(&()).into(),
        name: owner.name_any(),
        uid: owner.uid().unwrap_or_default(),
        controller: Some(true),
        block_owner_deletion: None,
    }]
}

pub fn key_secret(sandbox: &Sandbox, key: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {
            "name": sandbox.api_key_ref().name,
            "labels": {labels::MANAGED_BY: labels::MANAGER, labels::SANDBOX: sandbox.name_any()},
            "ownerReferences": owned_by(sandbox),
        },
        "stringData": {API_KEY_ENTRY: key},
    })
}

/// What marks a claim as a sandbox's workspace. A retained one has no owner, so that it is not collected.
pub fn workspace_metadata(sandbox: &Sandbox, retain: bool, claim_uid: &str) -> Value {
    json!({
        "labels": {
            labels::MANAGED_BY: labels::MANAGER,
            labels::SANDBOX: sandbox.name_any(),
            labels::SANDBOX_UID: sandbox.uid(),
        },
        "annotations": {labels::RETAINED: retention_mark(retain, claim_uid)},
        "ownerReferences": if retain { Vec::new() } else { owned_by(sandbox) },
    })
}

/// `claim_uid` is empty for a claim that does not exist yet.
pub fn retention_mark(retain: bool, claim_uid: &str) -> &str {
    if retain { claim_uid } else { NOT_RETAINED }
}

/// A warm pod owns its claim until a sandbox takes both, so the two always leave the pool together.
pub fn warm_claim_metadata(pod: &PodFacts) -> Value {
    json!({
        "labels": {labels::MANAGED_BY: labels::MANAGER},
        "ownerReferences": [{"apiVersion": "v1", "kind": "Pod", "name": pod.name, "uid": pod.uid, "controller": true}],
    })
}

pub fn claim(name: &str, mut metadata: Value, workspace: &Workspace) -> Value {
    metadata["name"] = name.into();
    metadata["annotations"][labels::LAYOUT] = LAYOUT.into();
    json!({
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "metadata": metadata,
        "spec": {
            "accessModes": ["ReadWriteOnce"],
            "storageClassName": workspace.storage_class_name,
            "resources": {"requests": {"storage": workspace.size}},
        },
    })
}

/// The one write that moves a warm pod from its pool to a sandbox. It fails if the pod has changed since it was seen.
pub fn pod_takeover(sandbox: &Sandbox, pod: &PodFacts, plan: &Plan) -> Value {
    json!({"metadata": {
        "resourceVersion": pod.version,
        "labels": {labels::POOL: null, labels::SANDBOX: sandbox.name_any()},
        "annotations": protection(plan),
        "ownerReferences": owned_by(sandbox),
    }})
}
