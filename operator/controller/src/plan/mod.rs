//! A blueprint with the chart's defaults filled in and its rules checked.

mod identity;
mod pod_options;

use std::collections::BTreeMap;

use sandyard_crds::{Blueprint, FilesImage, Helper, Network, PodOptions, Quantity, Resources, Root, Volume, Workspace};
use sandyard_protocol::egress::AllowedHost;
use sandyard_protocol::pod::{API_PORT, OTHER_API_PORT};
use serde_json::{Value, json};

pub use self::identity::{Identity, User};
use self::pod_options::{check_pod, with_defaults};
use crate::build;
use crate::config::{Config, Defaults};
use crate::nodes::Nodes;
use crate::problem::Problem;

/// What a plan depends on, beside the blueprint and the chart.
#[derive(Clone, Copy, Default)]
pub struct PlanContext<'a> {
    pub nodes: Option<&'a Nodes>,
    /// Whether the cluster has refused a pod with root in this namespace, or taken its user namespace away.
    pub refuses_root: bool,
    /// What the sandbox has had so far. `None` for one that has never started.
    pub earlier_root: Option<Root>,
    pub legacy_workspace: bool,
    /// The image of the files that the pod is to restore. It takes the place of the blueprint's.
    pub files: Option<&'a FilesImage>,
    /// Those files came from a snapshot, so the pod has root if they did, unless the blueprint says otherwise.
    pub from_snapshot: bool,
}

#[derive(Clone, Debug)]
pub struct Plan {
    pub image: String,
    /// The exact content that `image` must have, for the sake of saved files.
    pub pinned: Option<FilesImage>,
    /// Whether the image has no agent.
    pub lacks_agent: bool,
    /// Whether an init container brings the agent, which it also does in place of one that may be old.
    pub injects_agent: bool,
    pub resources: Resources,
    /// Its size is always set.
    pub workspace: Option<Workspace>,
    pub network: Network,
    /// The label value that picks the pod's NetworkPolicy, if the chart makes them.
    pub network_id: Option<String>,
    pub runtime_class_name: Option<String>,
    pub root: Root,
    /// The names and host names of nodes that cannot give the pod its user namespace.
    pub avoided_nodes: BTreeMap<String, String>,
    pub identity: Identity,
    pub agent_port: u16,
    pub prestart: Vec<Helper>,
    pub pod: PodOptions,
    /// Covers what only a new pod can change.
    pub restart_digest: String,
    /// Covers everything, so a warm pod with this digest is as good as a new one.
    pub whole_digest: String,
}

impl Plan {
    pub fn new(blueprint: Blueprint, config: &Config, plan_context: PlanContext<'_>) -> Result<Self, Problem> {
        let defaults = &config.sandbox;
        if let Some((own, required)) = blueprint.runtime_class_name.as_ref().zip(defaults.runtime_class_name.as_ref())
            && defaults.require_runtime_class
            && own != required
        {
            return Err(Problem::invalid(format!(
                "spec.runtimeClassName: the chart runs every sandbox with {required}"
            )));
        }
        let pod = blueprint.pod.map(|pod| *pod).unwrap_or_default();
        check_pod(&pod, defaults)?;
        let pod = with_defaults(pod, &defaults.pod);
        let runtime_class_name = blueprint.runtime_class_name.or_else(|| defaults.runtime_class_name.clone());
        let root_support = identity::RootSupport::new(
            config,
            plan_context,
            &pod,
            runtime_class_name.as_deref(),
            blueprint.workspace.as_ref(),
        );
        let inherited = plan_context.files.filter(|_| plan_context.from_snapshot).map(|files| files.root);
        let root = root_support.root(blueprint.allow_root.or(inherited), blueprint.prefer_root)?;

        let named = blueprint.image.unwrap_or_else(|| defaults.image.clone());
        let pinned = plan_context.files.filter(|files| !files.image.is_empty());
        let image = pinned.filter(|files| files.image != named).map_or(&*named, |files| without_digest(&files.image));
        let lacks_agent = !defaults.images_with_agent.iter().any(|known| known == repository(image));
        // An agent of an earlier release would run everything as root, and an upgrade must reach a kept image too.
        let is_current = image == defaults.image || tag(image) == tag(&defaults.agent_image);
        let replaces_agent = !is_current && (root != Root::None || image != named);

        let network = blueprint.network.unwrap_or_else(|| defaults.network.clone());
        check_hosts(&network, config)?;
        let mut prestart = blueprint.prestart.unwrap_or_default();
        prestart.sort();
        prestart.dedup();
        let identity = Identity::new(root, lacks_agent, plan_context.legacy_workspace, config);
        let agent_port = blueprint.agent_port.unwrap_or(identity.default_agent_port());
        if ![API_PORT, OTHER_API_PORT].contains(&agent_port) {
            return Err(Problem::invalid(format!("spec.agentPort must be {API_PORT} or {OTHER_API_PORT}")));
        }
        let mut plan = Self {
            image: image.to_owned(),
            pinned: pinned.cloned(),
            lacks_agent,
            injects_agent: lacks_agent || replaces_agent,
            resources: resources(blueprint.resources.unwrap_or_default(), &defaults.resources)?,
            workspace: blueprint.workspace.map(|workspace| Workspace {
                size: workspace.size.or_else(|| Some(defaults.workspace_size.clone())),
                ..workspace
            }),
            network_id: build::policy_id(&network, config)?,
            network,
            runtime_class_name,
            root,
            avoided_nodes: if root == Root::UserNamespace { root_support.support.lacking } else { BTreeMap::new() },
            identity,
            agent_port,
            prestart,
            pod,
            restart_digest: String::new(),
            whole_digest: String::new(),
        };
        plan.fill_digests(defaults);
        Ok(plan)
    }

    /// Running pods carry these, so a new field may take part only where its value differs from what pods had before.
    fn fill_digests(&mut self, defaults: &Defaults) {
        let Self {
            image,
            // A warm pod is matched with it by the digest that the pod reports.
            pinned: _,
            lacks_agent,
            // It follows from the image.
            injects_agent: _,
            resources,
            workspace,
            // `network_id` stands for it.
            network: _,
            network_id,
            runtime_class_name,
            root,
            // It only says where the pod may be placed.
            avoided_nodes: _,
            // It follows from the other fields, and from what cannot change.
            identity,
            agent_port,
            prestart,
            pod,
            restart_digest,
            whole_digest,
        } = self;
        let amounts = |resizable: bool| {
            [&resources.limits, &resources.requests].map(|amounts| {
                let chosen = amounts.iter().filter(|(name, _)| RESIZABLE.contains(&name.as_str()) == resizable);
                chosen.map(|(name, amount)| format!("{name}={:?}", amount.millis())).collect::<Vec<_>>()
            })
        };
        let (agent, shm) = (lacks_agent.then_some(&defaults.agent_image), &defaults.shm_size);
        let root = if *root == Root::UserNamespace { json!(root) } else { json!(*root != Root::None) };
        *restart_digest = digest(&json!([image, agent, runtime_class_name, root, prestart, pod, shm, amounts(false)]));
        if *agent_port != identity.default_agent_port() {
            *restart_digest = digest(&json!([restart_digest, agent_port]));
        }
        let volume = workspace.as_ref().map(|Workspace { size, storage_class_name, existing_claim, retain: _ }| {
            let size = size.as_ref().and_then(Quantity::millis).map(|size| size.to_string());
            json!([size, storage_class_name, existing_claim])
        });
        *whole_digest = digest(&json!([restart_digest, amounts(true), volume, network_id]));
    }

    pub fn has_root(&self) -> bool {
        self.root != Root::None
    }

    /// What the pod's containers name.
    pub fn image_reference(&self) -> &str {
        self.pinned.as_ref().map_or(&self.image, |pinned| &pinned.image)
    }

    /// Whether the kubelet gives the pod's volumes to the sandbox's group.
    pub fn has_fs_group(&self) -> bool {
        if self.identity.user == User::OfImage { self.pod.chown_volumes } else { !self.must_keep_owners() }
    }

    pub fn existing_claim(&self) -> Option<&str> {
        self.workspace.as_ref()?.existing_claim.as_deref()
    }

    /// Where claims from `pod.volumes` are mounted for writing.
    pub fn writable_claim_mounts(&self) -> impl Iterator<Item = &str> {
        let mounts = self.pod.volume_mounts.iter().filter(|mount| mount.read_only != Some(true));
        let mounts = mounts.filter(|mount| self.writable_claims().any(|volume| volume.name == mount.name));
        mounts.map(|mount| mount.mount_path.as_str())
    }

    fn writable_claims(&self) -> impl Iterator<Item = &Volume> {
        let volumes = self.pod.volumes.iter();
        volumes.filter(|it| it.persistent_volume_claim.as_ref().is_some_and(|claim| claim.read_only != Some(true)))
    }

    /// Whether `fsGroup` would let the kubelet change files that are not the sandbox's.
    pub fn must_keep_owners(&self) -> bool {
        !self.pod.chown_volumes && (self.existing_claim().is_some() || self.writable_claims().next().is_some())
    }

    /// The workspace, if its claim is ours to make.
    pub fn own_workspace(&self) -> Option<&Workspace> {
        self.workspace.as_ref().filter(|workspace| workspace.existing_claim.is_none())
    }
}

/// The resources that Kubernetes can change in a running pod.
pub const RESIZABLE: [&str; 2] = ["cpu", "memory"];

pub const DISK: &str = "ephemeral-storage";

/// A hash of twelve hexadecimal digits.
pub fn digest(value: &Value) -> String {
    sandyard_protocol::host::id(&value.to_string())
}

fn check_hosts(network: &Network, config: &Config) -> Result<(), Problem> {
    for host in network.host_rules().filter_map(|rule| rule.host.as_deref()) {
        if config.gateway.is_none() {
            return Err(Problem::invalid(
                "spec.network.allow: a rule with a host needs the chart value egress.enabled",
            ));
        }
        if AllowedHost::new(host, &[]).is_none() {
            return Err(Problem::invalid(format!("spec.network.allow: {host} is not a name such as api.example.com")));
        }
    }
    Ok(())
}

fn without_digest(image: &str) -> &str {
    image.split('@').next().unwrap_or(image)
}

pub fn repository(image: &str) -> &str {
    let image = without_digest(image);
    image.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).map_or(image, |(repository, _)| repository)
}

fn tag(image: &str) -> &str {
    &without_digest(image)[repository(image).len()..]
}

fn resources(wanted: Resources, defaults: &Resources) -> Result<Resources, Problem> {
    for (side, amounts) in [("limits", &wanted.limits), ("requests", &wanted.requests)] {
        if let Some((name, amount)) = amounts.iter().find(|(_, amount)| amount.millis().is_none()) {
            return Err(Problem::invalid(format!("spec.resources.{side}.{name}: {amount} is not a quantity")));
        }
    }
    let exceeds = |request: &Quantity, limit: &Quantity| request.millis() > limit.millis();
    let Resources { mut limits, mut requests } = wanted;
    for (name, request) in &requests {
        if let Some(limit) = limits.get(name).filter(|limit| exceeds(request, limit)) {
            return Err(Problem::invalid(format!(
                "spec.resources.requests.{name} ({request}) is above spec.resources.limits.{name} ({limit})"
            )));
        }
    }
    // A default request or limit is adjusted to fit the limit or request that the user set.
    for (name, limit) in &defaults.limits {
        let limit = requests.get(name).filter(|request| exceeds(request, limit)).unwrap_or(limit);
        limits.entry(name.clone()).or_insert_with(|| limit.clone());
    }
    for (name, request) in &defaults.requests {
        let request = limits.get(name).filter(|limit| exceeds(request, limit)).unwrap_or(request);
        requests.entry(name.clone()).or_insert_with(|| request.clone());
    }
    Ok(Resources { limits, requests })
}
