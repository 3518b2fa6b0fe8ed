//! The settings of a sandbox's pod, which Sandbox and SandboxTemplate share.

use std::collections::BTreeMap;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::env::OBJECT_NAME;
use crate::{Network, PodOptions, Quantity, quantity};

// No field has a schema default, which would hide the template's value.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Blueprint {
    /// The container image. Any Linux image works, because Sandyard adds its agent at start if the image lacks it. The
    /// default is the chart's sandbox image.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 512), regex(pattern = r"^\S+$"))]
    pub image: Option<String>,
    /// Requests and limits for CPU, memory and other resources, as in a Pod. Amounts that you leave out come from the
    /// chart. A change to CPU or memory needs no restart if the cluster can resize pods in place.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resources: Option<Resources>,
    /// Puts the home directory on a PersistentVolume, so that even its newest files survive the loss of a node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub workspace: Option<Workspace>,
    /// The destinations that the sandbox may connect to. A change applies at once. With `egress: None` or `allow`, the
    /// sandbox starts only if the cluster enforces NetworkPolicy.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub network: Option<Network>,
    /// The RuntimeClass of the pod, such as one for gVisor or Kata.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), regex(pattern = OBJECT_NAME))]
    pub runtime_class_name: Option<String>,
    /// Runs the image as Docker would, with its own user, home and working directory, and lets API calls run as root.
    /// The chart value `sandbox.allowRoot` must permit it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub allow_root: Option<bool>,
    /// Turns `allowRoot` on if the cluster can provide root when the sandbox first starts, and otherwise starts without
    /// root. It has no effect if `allowRoot` is set.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prefer_root: Option<bool>,
    /// A shell command that runs in the background after every start and wake. It replaces the image's entry point. If
    /// it fails, the `Started` condition says why.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 100_000))]
    pub start_command: Option<String>,
    /// The name of a SandboxSnapshot in the same namespace. The sandbox starts with that snapshot's files and image.
    /// Changing this on a Sandbox that has started replaces all of its files.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), regex(pattern = OBJECT_NAME))]
    pub snapshot: Option<String>,
    /// Whether Sandyard saves the sandbox's whole file system and restores it in each new pod. The default is true.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub keep_files: Option<bool>,
    /// The port on which the agent listens inside the pod: 8080, or 49983 to leave 8080 free for your own servers. The
    /// default is 8080, but 49983 if the sandbox has root and its image is not built on Sandyard's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(extend("x-kubernetes-validations" = [{"rule": "self in [8080, 49983]", "message": "must be 8080 or 49983"}]))]
    #[schemars(with = "Option<i32>")]
    pub agent_port: Option<u16>,
    /// The built-in programs to start together with the pod, such as `browser` or `python`. The others start on first
    /// use.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 16))]
    pub prestart: Option<Vec<Helper>>,
    /// Scheduling, labels, annotations and extra volumes for the pod.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pod: Option<Box<PodOptions>>,
}

impl Blueprint {
    /// Each field that is set here replaces the template's, whole.
    pub fn over(self, template: Self) -> Self {
        Self {
            image: self.image.or(template.image),
            resources: self.resources.or(template.resources),
            workspace: self.workspace.or(template.workspace),
            network: self.network.or(template.network),
            runtime_class_name: self.runtime_class_name.or(template.runtime_class_name),
            allow_root: self.allow_root.or(template.allow_root),
            prefer_root: self.prefer_root.or(template.prefer_root),
            start_command: self.start_command.or(template.start_command),
            snapshot: self.snapshot.or(template.snapshot),
            keep_files: self.keep_files.or(template.keep_files),
            agent_port: self.agent_port.or(template.agent_port),
            prestart: self.prestart.or(template.prestart),
            pod: self.pod.or(template.pod),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Resources {
    /// The most that the sandbox may use, such as `cpu: 0.5` and `memory: 2Gi`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub limits: BTreeMap<String, Quantity>,
    /// The amounts that the scheduler reserves for the sandbox.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub requests: BTreeMap<String, Quantity>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {
        "rule": "!has(self.existingClaim) || !(has(self.size) || has(self.storageClassName))",
        "message": "set existingClaim, or size and storageClassName, not both",
    },
]))]
pub struct Workspace {
    /// The size of the volume. The default comes from the chart. You can increase it later, but not reduce it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "growing_size")]
    pub size: Option<Quantity>,
    /// The StorageClass of a new volume. The default is the cluster's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253))]
    pub storage_class_name: Option<String>,
    /// Keeps the volume when the Sandbox is deleted. To use it again, give the name in `status.workspaceClaim` as
    /// another Sandbox's `existingClaim`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retain: Option<bool>,
    /// The name of your own PersistentVolumeClaim, to use as the workspace. Sandyard keeps the owners and modes of its
    /// files, and never deletes it. A template cannot set this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), regex(pattern = OBJECT_NAME))]
    pub existing_claim: Option<String>,
}

/// Unlike other quantities this has a type, so that a rule can read it.
fn growing_size(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "x-kubernetes-int-or-string": true,
        "pattern": quantity::PATTERN,
        "maxLength": 24,
        "minimum": 1,
        "x-kubernetes-validations": [{
            "rule": "!isQuantity(string(self)) || !quantity(string(self)).isLessThan(quantity(string(oldSelf)))",
            "message": "a workspace cannot shrink",
        }],
    })
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Helper {
    Python,
    Desktop,
    Browser,
    Vscode,
    Jupyter,
}

impl Helper {
    pub fn name(self) -> &'static str {
        match self {
            Self::Python => "python",
            Self::Desktop => "desktop",
            Self::Browser => "browser",
            Self::Vscode => "vscode",
            Self::Jupyter => "jupyter",
        }
    }
}
