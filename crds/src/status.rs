//! What the controller reports about a Sandbox.

use std::fmt;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::{ApiKeyRef, Files, SandboxTemplateSpec};

/// The condition that a request through the ingress works now.
pub const READY: &str = "Ready";
/// The condition that the running pod is what the spec asks for.
pub const UP_TO_DATE: &str = "UpToDate";
/// The condition that the pod's NetworkPolicy has been seen to block a connection.
pub const ISOLATED: &str = "Isolated";
/// The condition that the sandbox's files are being saved, and would come back in a new pod.
pub const FILES_KEPT: &str = "FilesKept";
/// The condition that `startCommand` is running or has succeeded.
pub const STARTED: &str = "Started";

/// The observed state of the sandbox.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SandboxStatus {
    /// A one-word summary of the sandbox's state. The reason of the `Ready` condition gives the detail.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub phase: Option<Phase>,
    /// The base URL of the sandbox's API, for SDKs and MCP clients.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    /// The URL of the sandbox on its own host name, for browsers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host_url: Option<String>,
    /// The Secret that holds the sandbox's API key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub api_key_secret_ref: Option<ApiKeyRef>,
    /// The name of the sandbox's pod.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pod_name: Option<String>,
    /// The pod's IP address. It is set only while the ingress may send requests there.
    #[serde(default, rename = "podIP", skip_serializing_if = "Option::is_none")]
    pub pod_ip: Option<String>,
    /// The port on which the agent listens. It is absent if that is 8080.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i32>")]
    pub agent_port: Option<u16>,
    /// `Warm` if the latest pod came from a warm pool, and `Cold` if it was created for this sandbox.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub start: Option<Start>,
    /// How many pods the sandbox has had.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub starts: Option<i64>,
    /// Why the sandbox's previous pod ended. A pod that never served requests is not recorded.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_pod_end: Option<Box<PodEnd>>,
    /// The PersistentVolumeClaim that Sandyard created for the workspace.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub workspace_claim: Option<String>,
    /// True once `workspace.retain` has taken effect, so that deleting the Sandbox keeps the claim.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub workspace_retained: bool,
    /// True if Sandyard's first release created the workspace. Such a workspace stays at `/home/gem` with uid 1000, and
    /// is never used in a user namespace.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub legacy_workspace: bool,
    /// Whether the latest pod has root, and what isolates that root from the node. `None` means no root.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub root: Option<Root>,
    /// The sandbox's saved files. It is absent if Sandyard is installed without a store.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub files: Option<Box<Files>>,
    /// When the pause took effect, with the files saved.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub paused_at: Option<Time>,
    /// What a paused sandbox still has: `Full` while its frozen processes are kept, and `Filesystem` once only its
    /// files are.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pause_mode: Option<PauseMode>,
    /// When `ttl` or `deleteAfterIdle` will delete the sandbox, whichever comes first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<Time>,
    /// When the sandbox was last in use. It can lag by five minutes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_activity: Option<Time>,
    /// The ingress sets this to wake a sleeping sandbox, and the controller clears it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wake_requested_at: Option<Time>,
    /// A digest of the API key, which the ingress uses to check requests. It reveals nothing without the installation's
    /// root secret.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key_digest: Option<String>,
    /// Identifies the version of the Secret from which `keyDigest` was computed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key_version: Option<String>,
    /// A fingerprint of the key and variables that the controller last sent to the pod.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub binding: Option<String>,
    /// The name of the SandboxTemplate that `status.template` was copied from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub template_name: Option<String>,
    /// The latest copy of the template's spec, which is used if the template is deleted. Later edits to the template do
    /// not change the durations in this copy.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "any_object")]
    pub template: Option<Box<SandboxTemplateSpec>>,
    /// The conditions `Ready`, `UpToDate` and `FilesKept`. While there is a pod there is also `Isolated`, and `Started`
    /// if the sandbox has a `startCommand`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PodEnd {
    /// The name of the pod that ended.
    pub pod_name: String,
    /// Why the pod ended: `Idle`, `Suspended`, `Paused`, `Restoring`, `Evicted`, `PodDeleted` or `ContainerFailed`.
    pub reason: String,
    /// The cause in words, such as "it slept".
    pub message: String,
}

fn any_object(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

impl SandboxStatus {
    pub fn condition(&self, kind: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.type_ == kind)
    }

    pub fn is_ready(&self) -> bool {
        self.condition(READY).is_some_and(|ready| ready.status == "True")
    }

    /// Whether it sleeps because it was idle, so that a request wakes it.
    pub fn is_asleep(&self) -> bool {
        self.condition(READY).is_some_and(|ready| ready.reason == Reason::Idle.as_str())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum Phase {
    Pending,
    Running,
    Suspended,
    Failed,
}

impl Phase {
    pub const ALL: [Self; 4] = [Self::Pending, Self::Running, Self::Suspended, Self::Failed];
}

impl fmt::Display for Phase {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, formatter)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Start {
    Warm,
    Cold,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Root {
    #[default]
    None,
    Unisolated,
    UserNamespace,
    RuntimeClass,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum PauseMode {
    Full,
    Filesystem,
}

macro_rules! reasons {
    ($($reason:ident)*) => {
        /// One word that serves as a condition's reason, an Event's reason and a metric's label.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Reason { $($reason),* }

        impl Reason {
            pub const ALL: &[Self] = &[$(Self::$reason),*];

            pub fn as_str(self) -> &'static str {
                match self { $(Self::$reason => stringify!($reason)),* }
            }
        }
    };
}

reasons! {
    Running Starting Stopping Idle Suspended
    InvalidSpec TemplateNotFound SecretNotFound ConfigMapNotFound InvalidKey InvalidEnv NameConflict
    Unschedulable QuotaExceeded Forbidden ImagePullFailed ContainerFailed NodeNotReady AgentUnreachable
    SigningKeyChanged ApiError Evicted PodDeleted NotWritable
    Isolated NetworkPolicyNotEnforced NetworkPolicyDisabled
    UpToDate RestartNeeded Resizing ResizeRefused LimitLowered
    PoolReady PoolFilling SettingUp SetupFailed
    Pausing Paused Started Completed StartCommandFailed WrongArchitecture
    Saving SaveFailed Restoring RestoreFailed FilesKept FilesNotKept AgentOutdated
    SnapshotReady SnapshotPending SnapshotFailed SnapshotNotFound SandboxNotFound
}
