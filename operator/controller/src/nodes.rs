//! Which nodes can give a pod a user namespace or an image volume. The scheduler knows neither.

use std::collections::{BTreeMap, BTreeSet};
use std::pin::pin;
use std::sync::Arc;

use futures::StreamExt;
use k8s_openapi::api::core::v1::{Node, PodSpec, Taint, Toleration};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, ResourceExt};
use sandyard_crds::PodOptions;

use crate::cluster::{WatchBackoff, is_status};
use crate::config::AgentImageVolume;

pub const HOSTNAME_LABEL: &str = "kubernetes.io/hostname";
/// A Node lists its images, so it is large.
const PAGE_SIZE: u32 = 50;
/// The first kubelet whose feature gate `ImageVolume` is on by default.
const KUBELET_WITH_IMAGE_VOLUMES: Version = [1, 35, 0];

type Version = [u32; 3];

/// The numbers of a version such as `v1.35.2-eks-4f2d` or `2.1.4~ds1`.
fn version(text: &str) -> Option<Version> {
    let mut numbers = text.trim_start_matches('v').split(|it: char| !it.is_ascii_digit()).map(|it| it.parse().ok());
    Some([numbers.next()??, numbers.next()??, numbers.next()??])
}

#[derive(Clone, Debug, PartialEq)]
struct NodeFacts {
    labels: BTreeMap<String, String>,
    /// Those that keep pods away permanently, and not only while the node starts, drains or is short of something.
    taints: Vec<Taint>,
    /// The runtime handlers that support user namespaces. The default one has no name.
    handlers: BTreeSet<String>,
    kubelet: Option<Version>,
    containerd: Option<Version>,
}

impl NodeFacts {
    /// `None` for a node that takes no sandbox now, or that has not described itself yet.
    fn of(node: &Node) -> Option<Self> {
        let status = node.status.as_ref()?;
        status.conditions.iter().flatten().find(|it| it.type_ == "Ready" && it.status == "True")?;
        let handlers = status.runtime_handlers.iter().flatten();
        let handlers = handlers.filter(|it| it.features.as_ref().is_some_and(|it| it.user_namespaces == Some(true)));
        let taints = node.spec.iter().flat_map(|spec| spec.taints.iter().flatten());
        let taints = taints.filter(|it| it.effect != "PreferNoSchedule" && !it.key.starts_with("node.kubernetes.io/"));
        let info = status.node_info.as_ref();
        node.labels().get("kubernetes.io/os").is_none_or(|os| os == "linux").then(|| Self {
            labels: node.labels().clone(),
            taints: taints.cloned().collect(),
            handlers: handlers.map(|it| it.name.clone().unwrap_or_default()).collect(),
            kubelet: info.and_then(|it| version(&it.kubelet_version)),
            containerd: info.and_then(|it| version(it.container_runtime_version.strip_prefix("containerd://")?)),
        })
    }

    fn takes(&self, selector: &BTreeMap<String, String>, tolerations: &[Toleration]) -> bool {
        selector.iter().all(|(name, value)| self.labels.get(name) == Some(value))
            && self.taints.iter().all(|taint| tolerations.iter().any(|it| tolerates(it, taint)))
    }

    /// containerd has had them since 2.1, and in user namespaces since 2.1.7 and 2.2.2. CRI-O is left out, as it may
    /// mount them `noexec`, and under SELinux cannot share one between pods.
    fn runtime_has_image_volumes(&self, in_user_namespace: bool) -> bool {
        self.containerd.is_some_and(|version| match version {
            [2, 1, ..7] | [2, 2, ..2] => !in_user_namespace,
            _ => version >= [2, 1, 0],
        })
    }
}

fn tolerates(toleration: &Toleration, taint: &Taint) -> bool {
    let matches =
        |wanted: &Option<String>, found: &str| wanted.as_deref().is_none_or(|it| it.is_empty() || it == found);
    let same_value = toleration.value.as_deref().unwrap_or_default() == taint.value.as_deref().unwrap_or_default();
    matches(&toleration.key, &taint.key)
        && matches(&toleration.effect, &taint.effect)
        && (toleration.operator.as_deref() == Some("Exists") || same_value)
}

#[derive(Debug, Default)]
pub struct Nodes {
    all: BTreeMap<String, Arc<NodeFacts>>,
    /// How many nodes support user namespaces with each handler.
    counts: BTreeMap<String, usize>,
}

/// Among the nodes that could take a pod.
#[derive(Debug, Default)]
pub struct Support {
    /// How many support user namespaces.
    pub nodes: usize,
    /// The names and host names of those that do not. It is empty if none does.
    pub lacking: BTreeMap<String, String>,
}

impl Nodes {
    pub fn new<'a>(nodes: impl IntoIterator<Item = &'a Node>) -> Self {
        Self::count(nodes.into_iter().filter_map(|it| Some((it.name_any(), Arc::new(NodeFacts::of(it)?)))).collect())
    }

    fn count(all: BTreeMap<String, Arc<NodeFacts>>) -> Self {
        let mut counts = BTreeMap::new();
        for handler in all.values().flat_map(|node| &node.handlers) {
            *counts.entry(handler.clone()).or_default() += 1;
        }
        Self { all, counts }
    }

    pub fn support(&self, pod: &PodOptions, handler: &str) -> Support {
        let nodes = self.counts.get(handler).copied().unwrap_or(0);
        if nodes == 0 || nodes == self.all.len() {
            return Support { nodes, lacking: BTreeMap::new() };
        }
        let candidates = self.all.iter().filter(|(_, node)| node.takes(&pod.node_selector, &pod.tolerations));
        let (supporting, lacking): (Vec<_>, Vec<_>) = candidates.partition(|(_, node)| node.handlers.contains(handler));
        let lacking = lacking.into_iter().filter(|_| !supporting.is_empty());
        let with_host_name = |(name, node): (&String, &Arc<NodeFacts>)| {
            (name.clone(), node.labels.get(HOSTNAME_LABEL).unwrap_or(name).clone())
        };
        Support { nodes: supporting.len(), lacking: lacking.map(with_host_name).collect() }
    }

    /// Whether some node could take the pod, and every such node should be able to run a program from an image volume.
    pub fn have_image_volumes(&self, pod: &PodSpec, setting: AgentImageVolume) -> bool {
        let is_able = |node: &Arc<NodeFacts>| {
            let has_gate = match setting {
                AgentImageVolume::Auto => node.kubelet >= Some(KUBELET_WITH_IMAGE_VOLUMES),
                AgentImageVolume::Enabled(enabled) => enabled,
            };
            has_gate && node.runtime_has_image_volumes(pod.host_users == Some(false))
        };
        let (selector, tolerations) = (pod.node_selector.clone().unwrap_or_default(), pod.tolerations.as_deref());
        let mut candidates =
            self.all.values().filter(|it| it.takes(&selector, tolerations.unwrap_or_default())).peekable();
        // A RuntimeClass may mount volumes in its own way, as gVisor and Kata do, and may choose other nodes.
        pod.runtime_class_name.is_none() && candidates.peek().is_some() && candidates.all(is_able)
    }
}

/// Publishes the nodes once they are listed, or cannot be, and again whenever they change.
pub(crate) async fn follow(client: &Client, publish: impl Fn(Nodes)) {
    let config = watcher::Config::default().page_size(PAGE_SIZE);
    let mut events = pin!(watcher(Api::<Node>::all(client.clone()), config).backoff(WatchBackoff::default()));
    let mut all = BTreeMap::new();
    while let Some(event) = events.next().await {
        let (node, exists, is_listing) = match event {
            Ok(watcher::Event::InitApply(node)) => (node, true, true),
            Ok(watcher::Event::Apply(node)) => (node, true, false),
            Ok(watcher::Event::Delete(node)) => (node, false, false),
            Ok(watcher::Event::Init) => {
                all.clear();
                continue;
            }
            Ok(watcher::Event::InitDone) => {
                publish(Nodes::count(all.clone()));
                continue;
            }
            Err(error) => {
                tracing::warn!(%error, "cannot watch the nodes for their support of user namespaces and image volumes");
                if matches!(&error, watcher::Error::InitialListFailed(it) if is_status(it, 403)) {
                    publish(Nodes::default());
                }
                continue;
            }
        };
        let new = NodeFacts::of(&node).filter(|_| exists).map(Arc::new);
        let old = all.remove(&node.name_any());
        all.extend(new.clone().map(|facts| (node.name_any(), facts)));
        if old != new && !is_listing {
            publish(Nodes::count(all.clone()));
        }
    }
}
