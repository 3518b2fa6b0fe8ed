//! The pod of a sandbox or of a warm pool. It holds nothing of its tenant: that comes with the binding.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{
    Affinity, NodeSelectorRequirement, NodeSelectorTerm, Pod, PodSchedulingGate, PodSecurityContext, PodSpec,
    SeccompProfile, Sysctl,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use sandyard_crds::{Resources, Root, labels};
use sandyard_protocol::egress::LOW_PORTS_SYSCTL;
use sandyard_protocol::pod::USER_ID;
use serde_json::json;

use super::containers::{container, init_containers};
use super::dns::dns_config;
use super::volumes::volumes;
use crate::config::Config;
use crate::nodes::HOSTNAME_LABEL;
use crate::plan::{DISK, Plan, RESIZABLE, User};

/// The value of [`labels::LAYOUT`]. A warm pod with another is replaced, and a sandbox's pod is left as it is.
pub const LAYOUT: &str = "2";
pub const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";
const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";
/// These keep node autoscalers from evicting a pod just to save a node. They do not hold up a drain.
const PROTECTED: [(&str, &str); 2] = [(DO_NOT_DISRUPT, "true"), (SAFE_TO_EVICT, "false")];

/// The fields that differ between pods of the same plan.
pub struct PodInstance<'a> {
    pub namespace: &'a str,
    pub name: &'a str,
    pub owners: Vec<OwnerReference>,
    /// The label that names its sandbox or its pool.
    pub label: (&'static str, &'a str),
    /// The claim for the home directory.
    pub claim: Option<&'a str>,
    pub controller_key: &'a str,
    /// Whether to request the whole disk limit, as the cluster would otherwise lower the limit to the request.
    pub reserves_disk: bool,
    /// For a warm pod, the id of the snapshot that it is to be filled from.
    pub snapshot: Option<&'a str>,
}

impl PodInstance<'_> {
    fn is_warm(&self) -> bool {
        self.label.0 == labels::POOL
    }
}

pub fn pod(plan: &Plan, instance: &PodInstance<'_>, config: &Config) -> Pod {
    let (options, defaults) = (plan.pod.clone(), &config.sandbox);
    let mut resources = plan.resources.clone();
    if instance.reserves_disk {
        resources.requests.extend(plan.resources.limits.get(DISK).map(|limit| (DISK.to_owned(), limit.clone())));
    }
    let has_own_claim = instance.claim.is_some() && plan.existing_claim().is_none();
    let needs_preparer = has_own_claim && plan.must_keep_owners() && plan.identity.uid().is_some();
    let dns_config = dns_config(instance.namespace, config);
    let spec = PodSpec {
        dns_policy: dns_config.as_ref().map(|_| "None".into()),
        dns_config,
        hostname: Some("sandbox".into()),
        automount_service_account_token: Some(options.service_account_name.is_some()),
        service_account_name: options.service_account_name,
        enable_service_links: Some(false),
        termination_grace_period_seconds: Some(defaults.termination_grace_period_seconds),
        runtime_class_name: plan.runtime_class_name.clone(),
        node_selector: Some(options.node_selector),
        tolerations: Some(options.tolerations),
        affinity: affinity(plan),
        host_users: (plan.root == Root::UserNamespace).then_some(false),
        priority_class_name: options.priority_class_name,
        image_pull_secrets: Some(options.image_pull_secrets),
        scheduling_gates: needs_preparer.then(|| vec![PodSchedulingGate { name: labels::PREPARED.into() }]),
        security_context: Some(security_context(plan)),
        init_containers: plan.injects_agent.then(|| init_containers(plan, &resources, defaults)),
        containers: vec![container(plan, &resources, instance)],
        volumes: Some(volumes(plan, instance.claim, defaults)),
        ..PodSpec::default()
    };
    Pod { metadata: metadata(plan, instance, &resources), spec: Some(spec), status: None }
}

fn metadata(plan: &Plan, instance: &PodInstance<'_>, resources: &Resources) -> ObjectMeta {
    let mut pod_labels = plan.pod.labels.clone();
    pod_labels.extend(strings([(labels::MANAGED_BY, labels::MANAGER), instance.label]));
    pod_labels.extend(strings(plan.network_id.as_deref().map(|id| (labels::NETWORK, id))));

    let disruption = if instance.is_warm() { &[(SAFE_TO_EVICT, "true")][..] } else { &PROTECTED };
    let mut annotations = strings(disruption.iter().copied());
    annotations.extend(plan.pod.annotations.clone());
    annotations.extend(strings([
        (labels::LAYOUT, LAYOUT),
        (labels::IMAGE, plan.image.as_str()),
        (labels::BLUEPRINT, plan.restart_digest.as_str()),
        (labels::MADE_FROM, plan.whole_digest.as_str()),
        (labels::SIZE, asked(&plan.resources, &RESIZABLE).as_str()),
        (labels::DISK, asked(resources, &[DISK]).as_str()),
    ]));
    annotations.extend(strings(instance.snapshot.map(|id| (labels::SNAPSHOT, id))));
    ObjectMeta {
        name: Some(instance.name.into()),
        labels: Some(pod_labels),
        annotations: Some(annotations),
        owner_references: Some(instance.owners.clone()),
        ..ObjectMeta::default()
    }
}

/// A node must match one of the terms, so each of them gets the nodes to avoid.
fn affinity(plan: &Plan) -> Option<Affinity> {
    let mut affinity = plan.pod.affinity.as_deref().cloned();
    if !plan.avoided_nodes.is_empty() {
        let nodes = affinity.get_or_insert_default().node_affinity.get_or_insert_default();
        let terms =
            &mut nodes.required_during_scheduling_ignored_during_execution.get_or_insert_default().node_selector_terms;
        if terms.is_empty() {
            terms.push(NodeSelectorTerm::default());
        }
        let values = Some(plan.avoided_nodes.values().cloned().collect());
        let avoid = NodeSelectorRequirement { key: HOSTNAME_LABEL.into(), operator: "NotIn".into(), values };
        terms.iter_mut().for_each(|term| term.match_expressions.get_or_insert_default().push(avoid.clone()));
    }
    affinity
}

fn security_context(plan: &Plan) -> PodSecurityContext {
    let uid = plan.identity.uid();
    PodSecurityContext {
        run_as_non_root: (plan.identity.user != User::OfImage).then_some(true),
        run_as_user: uid,
        run_as_group: uid,
        fs_group: (plan.has_fs_group() && plan.identity.user != User::Assigned).then_some(USER_ID.into()),
        // Otherwise every wake would walk the whole workspace, and make each file group-writable.
        fs_group_change_policy: Some("OnRootMismatch".into()),
        seccomp_profile: Some(SeccompProfile { type_: "RuntimeDefault".into(), localhost_profile: None }),
        sysctls: Some(vec![Sysctl { name: LOW_PORTS_SYSCTL.0.into(), value: LOW_PORTS_SYSCTL.1.into() }]),
        ..PodSecurityContext::default()
    }
}

/// The annotations that protect a sandbox's pod, unless its blueprint says otherwise.
pub fn protection(plan: &Plan) -> BTreeMap<String, String> {
    strings(PROTECTED.map(|(name, ours)| (name, plan.pod.annotations.get(name).map_or(ours, String::as_str))))
}

/// The value of an annotation that records these of `resources`.
pub fn asked(resources: &Resources, names: &[&str]) -> String {
    let mut resources = resources.clone();
    for side in [&mut resources.limits, &mut resources.requests] {
        side.retain(|name, _| names.contains(&name.as_str()));
    }
    json!(resources).to_string()
}

pub(super) fn strings<'a>(pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> BTreeMap<String, String> {
    pairs.into_iter().map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
}
