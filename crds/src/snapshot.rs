//! The SandboxSnapshot resource.

#![expect(clippy::duplicated_attributes, reason = "several columns have the same type")]

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::env::OBJECT_NAME;
use crate::{FilesAnnotation, FilesImage, READY, Span};

/// Which sandbox to take a snapshot of, and how long to keep it.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "sandyard.dev", version = "v1alpha1", kind = "SandboxSnapshot", shortname = "sbs")]
#[kube(namespaced, status = "SandboxSnapshotStatus", category = "sandyard", derive = "PartialEq")]
#[kube(doc = "A sandbox's files at one moment. It never changes, and outlives the sandbox.")]
#[kube(selectable = ".spec.sandbox")]
#[kube(
    printcolumn(name = "Sandbox", type_ = "string", json_path = ".spec.sandbox"),
    printcolumn(name = "Reason", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].reason"),
    printcolumn(name = "Size", type_ = "string", json_path = ".status.size"),
    printcolumn(name = "Expires", type_ = "string", json_path = ".status.expiresAt"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(name = "Image", type_ = "string", json_path = ".status.image", priority = 1)
)]
pub struct SandboxSnapshotSpec {
    /// The name of the Sandbox to take a snapshot of, in the same namespace. It may be running, asleep, suspended or
    /// paused.
    #[schemars(length(max = 63), regex(pattern = OBJECT_NAME), extend("x-kubernetes-validations" = [
        {"rule": "self == oldSelf", "message": "cannot be changed; create another snapshot"},
    ]))]
    pub sandbox: String,
    /// The snapshot is deleted this long after its creation, such as `7d`. By default it is kept.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ttl: Option<Span>,
}

/// The observed state of the snapshot.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SandboxSnapshotStatus {
    /// The id of the snapshot's files in the store.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// The UID of the Sandbox that the snapshot was taken from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sandbox_uid: Option<String>,
    /// The fleet team of that Sandbox. Only this team's sandboxes can start from the snapshot.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub team: Option<String>,
    /// The id of the template's snapshot that these files derive from. A warm pod that has restored that snapshot can
    /// be used for them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub base: Option<String>,
    #[serde(flatten)]
    pub image: FilesImage,
    /// The snapshot's size in the store, rounded up, such as `12Mi`. Snapshots share unchanged data, so together they
    /// may use less.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub size: Option<String>,
    /// The snapshot's size in bytes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub size_bytes: Option<i64>,
    /// When the snapshot was taken.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub taken_at: Option<Time>,
    /// When the snapshot will be deleted, if it has a `ttl`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<Time>,
    /// `Ready` is true once a sandbox can start from the snapshot. Otherwise its reason says why not.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

impl SandboxSnapshot {
    pub fn ready_condition(&self) -> Option<&Condition> {
        self.status.as_ref()?.conditions.iter().find(|condition| condition.type_ == READY)
    }

    pub fn is_ready(&self) -> bool {
        self.ready_condition().is_some_and(|ready| ready.status == "True")
    }

    /// What the store must keep for it.
    pub fn files_id(&self) -> Option<String> {
        let recorded = self.status.as_ref().and_then(|status| status.id.clone());
        let backed_up = || FilesAnnotation::<SandboxSnapshotStatus>::read(self)?.id;
        recorded.or_else(backed_up).or_else(|| self.metadata.uid.clone())
    }
}
