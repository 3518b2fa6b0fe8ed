//! The Sandbox resource.

#![expect(clippy::duplicated_attributes, reason = "several columns have the same type")]

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::env::OBJECT_NAME;
use crate::{Blueprint, EnvVar, Lifetime, SandboxStatus, labels};

/// The desired state of the sandbox. Every field is optional.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "sandyard.dev", version = "v1alpha1", kind = "Sandbox", plural = "sandboxes", shortname = "sbx")]
#[kube(namespaced, status = "SandboxStatus", category = "sandyard", derive = "PartialEq")]
#[kube(doc = "An isolated computer for an AI agent: one pod, behind one URL and one key.")]
#[kube(selectable = ".status.phase", selectable = ".spec.template")]
#[kube(
    printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"),
    printcolumn(name = "Reason", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].reason"),
    printcolumn(name = "URL", type_ = "string", json_path = ".status.url"),
    printcolumn(name = "Expires", type_ = "string", json_path = ".status.expiresAt"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(name = "Template", type_ = "string", json_path = ".spec.template", priority = 1),
    printcolumn(name = "Pod", type_ = "string", json_path = ".status.podName", priority = 1),
    printcolumn(name = "Start", type_ = "string", json_path = ".status.start", priority = 1)
)]
#[serde(rename_all = "camelCase")]
pub struct SandboxSpec {
    /// The name of a SandboxTemplate in the same namespace, which supplies defaults. A field that the Sandbox sets
    /// replaces the template's field as a whole.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63), regex(pattern = OBJECT_NAME))]
    pub template: Option<String>,
    #[serde(flatten)]
    pub blueprint: Blueprint,
    /// Environment variables for new processes. They are merged with the template's by name. A change needs no restart.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256))]
    pub env: Vec<EnvVar>,
    /// Your own Secret that holds the sandbox's API key. Without it, Sandyard generates a key in the Secret
    /// `<name>-api-key`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub api_key_secret_ref: Option<ApiKeyRef>,
    /// If true, the pod is deleted, and the sandbox keeps its name, key and files. Requests do not wake a suspended
    /// sandbox.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub suspended: bool,
    /// Freezes every process and saves the files. Remove this field to resume, since requests do not wake a paused
    /// sandbox. The chart sets how long the frozen pod is kept.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pause: Option<Pause>,
    /// Change this number to restore `snapshot` again, which replaces all of the sandbox's files.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restore_count: Option<i64>,
    #[serde(flatten)]
    pub lifetime: Lifetime,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Pause {
    /// When the pause begins. The default is now.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub at: Option<Time>,
    /// Set it to false to delete the pod, and with it the processes, as soon as the files are saved.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub keep_processes: Option<bool>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ApiKeyRef {
    /// The Secret's name.
    #[schemars(length(max = 253), regex(pattern = OBJECT_NAME))]
    pub name: String,
    /// The key in the Secret that holds the API key. White space around the API key is ignored.
    #[serde(default = "default_entry")]
    #[schemars(length(min = 1, max = 253))]
    pub key: String,
}

fn default_entry() -> String {
    "api-key".to_owned()
}

impl Sandbox {
    /// The warm pod that its creator named. That counts until the controller first reports on the sandbox.
    pub fn reserved_pod(&self) -> Option<&str> {
        let is_new = self.status.as_ref().is_none_or(|status| status.conditions.is_empty());
        self.metadata.annotations.as_ref()?.get(labels::RESERVED_POD).filter(|_| is_new).map(String::as_str)
    }

    /// Where this sandbox's key is, or will be.
    pub fn api_key_ref(&self) -> ApiKeyRef {
        self.spec.api_key_secret_ref.clone().unwrap_or_else(|| ApiKeyRef {
            name: format!("{}-api-key", self.metadata.name.as_deref().unwrap_or_default()),
            key: default_entry(),
        })
    }
}
