//! The SandboxTemplate resource.

#![expect(clippy::duplicated_attributes, reason = "several columns have the same type")]

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Blueprint, EnvVar, Lifetime};

/// The defaults for Sandboxes that name this template, and the size of its warm pool.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "sandyard.dev", version = "v1alpha1", kind = "SandboxTemplate", shortname = "sbt")]
#[kube(namespaced, status = "SandboxTemplateStatus", category = "sandyard", derive = "PartialEq")]
#[kube(doc = "Shared settings for Sandboxes, with an optional pool of pods that are started in advance.")]
#[kube(scale(
    spec_replicas_path = ".spec.warm",
    status_replicas_path = ".status.replicas",
    label_selector_path = ".status.selector"
))]
#[kube(
    printcolumn(name = "Warm", type_ = "integer", json_path = ".spec.warm"),
    printcolumn(name = "Ready", type_ = "integer", json_path = ".status.ready"),
    printcolumn(name = "Reason", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].reason"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(name = "Image", type_ = "string", json_path = ".spec.image", priority = 1)
)]
#[serde(rename_all = "camelCase")]
pub struct SandboxTemplateSpec {
    #[serde(flatten)]
    pub blueprint: Blueprint,
    /// Environment variables for every sandbox of this template. Anyone who can use the template can read them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256))]
    pub env: Vec<EnvVar>,
    #[serde(flatten)]
    pub lifetime: Lifetime,
    /// Shell commands that run once, in order, to prepare the template. Sandboxes and warm pods start with the
    /// resulting files.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64), inner(length(min = 1, max = 16_384)))]
    pub setup: Vec<String>,
    /// How many pods to keep running in advance, so that new sandboxes start at once.
    #[serde(default)]
    #[schemars(range(min = 0, max = 10_000))]
    pub warm: i32,
    /// Lets the pool grow with demand, up to this many pods. It shrinks back to `warm` a minute after demand falls.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0, max = 10_000))]
    pub max_warm: Option<i32>,
}

/// The state of the warm pool.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SandboxTemplateStatus {
    /// The number of pods in the warm pool.
    #[serde(default)]
    pub replicas: i32,
    /// The number of warm pods that a Sandbox can use now.
    #[serde(default)]
    pub ready: i32,
    /// Some of the ready pods, which the fleet can reserve as it creates a Sandbox.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warm_pods: Vec<WarmPod>,
    /// The label selector of the pool's pods, for autoscalers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub selector: Option<String>,
    /// The SandboxSnapshot that holds the result of the latest successful `setup`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub snapshot: Option<String>,
    /// The latest run of `setup`, if it failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub setup_failure: Option<SetupFailure>,
    /// `Ready` is true when at least `spec.warm` pods are ready and `setup` has succeeded. Otherwise its reason says
    /// why not. `FilesKept` and `Isolated` mean the same as in a Sandbox's status.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SetupFailure {
    /// The Sandbox that ran the commands. Its name changes when the commands do.
    pub sandbox: String,
    /// The step that failed, and the end of its output.
    pub message: String,
    /// When the commands will run again, unless the template is edited first.
    pub retry_at: Time,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WarmPod {
    /// The pod's name.
    pub name: String,
    /// The pod's address.
    #[serde(rename = "podIP")]
    pub pod_ip: String,
    /// The agent's port at that address, unless it is 8080.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i32>")]
    pub agent_port: Option<u16>,
}
