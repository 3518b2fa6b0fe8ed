//! What the author of a Sandbox may ask of its pod, and what the chart adds.

use std::collections::BTreeMap;

use sandyard_crds::{PodOptions, labels};

use crate::build::{self, RESERVED_MOUNTS, VOLUME_PREFIX};
use crate::config::Defaults;
use crate::problem::Problem;

/// These would loosen the pod's confinement, or put it on other networks.
const RESERVED_ANNOTATIONS: [&str; 5] = [
    labels::PREFIX,
    "container.apparmor.security.beta.kubernetes.io/",
    "container.seccomp.security.alpha.kubernetes.io/",
    "seccomp.security.alpha.kubernetes.io/",
    "k8s.v1.cni.cncf.io/",
];

pub(super) fn check_pod(pod: &PodOptions, defaults: &Defaults) -> Result<(), Problem> {
    let refuse = |field: &str, why: String| Err(Problem::invalid(format!("spec.pod.{field}: {why}")));
    // With the operator's own name, a pod would be taken for the ingress by its Service and by network policies.
    let is_ours = |(name, value): &(&String, &String)| {
        name.starts_with(labels::PREFIX) || (*name == build::APP_NAME && *value == labels::MANAGER)
    };
    if let Some((name, _)) = pod.labels.iter().find(is_ours) {
        return refuse("labels", format!("{name} is reserved"));
    }
    let is_reserved = |name: &&String| RESERVED_ANNOTATIONS.iter().any(|prefix| name.starts_with(prefix));
    if let Some(name) = pod.annotations.keys().find(is_reserved) {
        return refuse("annotations", format!("{name} is reserved"));
    }
    if let Some(class) = pod.priority_class_name.as_ref().filter(|class| class.starts_with("system-")) {
        return refuse("priorityClassName", format!("{class} is for the cluster's own pods"));
    }
    if let Some(account) = &pod.service_account_name
        && !defaults.allowed_service_accounts.contains(account)
    {
        return refuse(
            "serviceAccountName",
            format!("{account} is not in the chart value sandbox.allowedServiceAccounts"),
        );
    }
    if let Some(volume) = pod.volumes.iter().find(|volume| volume.name.starts_with(VOLUME_PREFIX)) {
        return refuse("volumes", format!("the name {} is reserved", volume.name));
    }
    for mount in &pod.volume_mounts {
        if !pod.volumes.iter().any(|volume| volume.name == mount.name) {
            return refuse("volumeMounts", format!("{} is not in spec.pod.volumes", mount.name));
        }
        if RESERVED_MOUNTS.contains(&mount.mount_path.trim_end_matches('/')) {
            return refuse("volumeMounts", format!("{} is taken; for the home, use spec.workspace", mount.mount_path));
        }
    }
    Ok(())
}

/// The chart's labels, annotations and node selector win, since they are how a platform team fences sandboxes in.
pub(super) fn with_defaults(pod: PodOptions, defaults: &PodOptions) -> PodOptions {
    let defaults = defaults.clone();
    let merged = |own: BTreeMap<String, String>, chart| own.into_iter().chain(chart).collect();
    PodOptions {
        labels: merged(pod.labels, defaults.labels),
        annotations: merged(pod.annotations, defaults.annotations),
        node_selector: merged(pod.node_selector, defaults.node_selector),
        tolerations: [defaults.tolerations, pod.tolerations].concat(),
        affinity: pod.affinity.or(defaults.affinity),
        priority_class_name: pod.priority_class_name.or(defaults.priority_class_name),
        image_pull_secrets: [defaults.image_pull_secrets, pod.image_pull_secrets].concat(),
        image_pull_policy: pod.image_pull_policy.or(defaults.image_pull_policy),
        service_account_name: pod.service_account_name,
        volumes: [defaults.volumes, pod.volumes].concat(),
        volume_mounts: [defaults.volume_mounts, pod.volume_mounts].concat(),
        chown_volumes: pod.chown_volumes || defaults.chown_volumes,
    }
}
