//! The platform team's settings, which the chart renders from its values.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::Path;

use anyhow::Context;
use k8s_openapi::api::networking::v1::NetworkPolicyPeer;
use sandyard_crds::{Network, PodOptions, Quantity, Resources, SandboxTemplateSpec};
use serde::Deserialize;

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Config {
    /// The namespace of the controller and the ingress.
    pub namespace: String,
    /// Empty means all.
    pub watch_namespaces: Vec<String>,
    pub public_url: String,
    pub domain: String,
    pub lease: String,
    pub root_secret: InstallSecret,
    pub signing_key: InstallSecret,
    pub sandbox: Defaults,
    /// Absent when the chart makes no network policies.
    pub network_policy: Option<NetworkSettings>,
    /// Whether a sandbox with `egress: None` or `allow` may start with no policy in force.
    #[serde(default)]
    pub accept_unenforced: bool,
    /// OpenShift assigns each pod's user, and runs DNS in a place of its own.
    #[serde(default)]
    pub open_shift: bool,
    pub fleet: Option<Fleet>,
    /// Absent when the chart installs none.
    pub store: Option<Store>,
    /// Absent when the chart installs no egress gateway.
    pub gateway: Option<Gateway>,
    /// Those that the controller's own pod was given, as every other pod is.
    #[serde(skip)]
    pub name_servers: Vec<IpAddr>,
    /// The whole of that file, for its search list and options.
    #[serde(skip)]
    pub resolv_conf: String,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct InstallSecret {
    pub name: String,
    /// False for a Secret of the user's, which is waited for.
    pub generate: bool,
}

/// The defaults for fields that a blueprint leaves out, and the limits on what it may set.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Defaults {
    pub image: String,
    pub agent_image: String,
    /// Repositories whose images hold the agent, and so need no init container.
    pub images_with_agent: Vec<String>,
    #[serde(default)]
    pub agent_image_volume: AgentImageVolume,
    pub resources: Resources,
    pub shm_size: Quantity,
    pub workspace_size: Quantity,
    pub network: Network,
    pub runtime_class_name: Option<String>,
    /// Whether a blueprint may name no other.
    #[serde(default)]
    pub require_runtime_class: bool,
    pub pod: PodOptions,
    pub allow_root: AllowRoot,
    /// RuntimeClasses that keep a sandbox's root from the node.
    #[serde(default)]
    pub isolating_runtime_classes: Vec<String>,
    #[serde(default)]
    pub keep_paused_seconds: u64,
    pub allowed_service_accounts: Vec<String>,
    pub termination_grace_period_seconds: i64,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct NetworkSettings {
    /// What `egress: Internet` leaves closed.
    pub private_ranges: Vec<String>,
    /// NetworkPolicy peers that answer DNS.
    pub dns: Vec<NetworkPolicyPeer>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Fleet {
    pub namespace: String,
    pub key_secret: InstallSecret,
    pub template_name: String,
    pub template: SandboxTemplateSpec,
    /// Further templates for the same namespace, by name.
    #[serde(default)]
    pub templates: BTreeMap<String, SandboxTemplateSpec>,
}

/// Its objects are in the controller's namespace.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Store {
    pub service: String,
    /// Absent for a bucket.
    pub claim: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Gateway {
    /// The certificates of an upstream proxy that decrypts traffic.
    pub ca_config_map: Option<String>,
}

/// The chart's `true`, `false` or `isolated`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum AllowRoot {
    Isolated,
    #[serde(untagged)]
    Everywhere(bool),
}

/// The chart's `auto`, `true` or `false`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum AgentImageVolume {
    /// Where every kubelet has the feature gate on by default.
    #[default]
    Auto,
    /// Whether the platform team says that it is on.
    #[serde(untagged)]
    Enabled(bool),
}

impl Config {
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let describe = || format!("cannot read the configuration in {}", path.display());
        let mut config: Self =
            serde_json::from_slice(&std::fs::read(path).with_context(describe)?).with_context(describe)?;
        let url = config.public_url.parse::<http::Uri>().ok().filter(|url| url.scheme().is_some());
        url.with_context(|| format!("publicUrl {:?} is not a URL such as https://example.com", config.public_url))?;
        config.resolv_conf = std::fs::read_to_string("/etc/resolv.conf").unwrap_or_default();
        config.name_servers = name_servers(&config.resolv_conf);
        Ok(config)
    }

    pub fn url(&self, namespace: &str, name: &str) -> String {
        format!("{}/s/{namespace}/{name}", self.public_url.trim_end_matches('/'))
    }

    pub fn host_url(&self, name: &str, sandbox_uid: &str) -> String {
        sandyard_protocol::host::url(&self.public_url.parse().unwrap_or_default(), &self.domain, name, sandbox_uid)
    }
}

pub fn name_servers(resolv_conf: &str) -> Vec<IpAddr> {
    let named = resolv_conf.lines().filter_map(|line| line.strip_prefix("nameserver")?.split_whitespace().next());
    named.filter_map(|address| address.parse::<IpAddr>().ok()).filter(|address| !address.is_loopback()).collect()
}
