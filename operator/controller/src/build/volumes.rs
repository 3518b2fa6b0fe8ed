//! The volumes of a pod, and who owns the files in them.

use k8s_openapi::api::core::v1::{
    self as core, Container, EmptyDirVolumeSource, PersistentVolumeClaimVolumeSource, Pod, PodSecurityContext, PodSpec,
};
use k8s_openapi::apimachinery::pkg::api::resource;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::ResourceExt;
use sandyard_crds::{EmptyDir, Quantity, Volume, labels};
use sandyard_protocol::pod::{HOME, USER_ID};

use super::containers::{CONTAINER, mount, policy_name, security_context};
use super::owned_by;
use super::pod::strings;
use crate::config::Defaults;
use crate::facts::bytes;
use crate::plan::Plan;

pub const VOLUME_PREFIX: &str = "sandyard-";
pub const HOME_VOLUME: &str = "sandyard-home";
pub const SHM_VOLUME: &str = "sandyard-shm";
pub(super) const STATE_VOLUME: &str = "sandyard-state";
pub(super) const AGENT_VOLUME: &str = "sandyard-agent";

const MIB: u64 = 1 << 20;
/// Room for the largest binding, twice.
const STATE_MIB: u64 = 32;
/// The kubelet's mode for the files of a Secret or ConfigMap.
const DEFAULT_MODE: i32 = 0o644;
const READ_BY_OTHERS: i32 = 0o004;

pub(super) fn volumes(plan: &Plan, claim: Option<&str>, defaults: &Defaults) -> Vec<core::Volume> {
    let scratch = |name: &str, empty_dir| Volume { name: name.into(), empty_dir: Some(empty_dir), ..Volume::default() };
    let in_memory = |name, size| scratch(name, EmptyDir { medium: Some("Memory".into()), size_limit: Some(size) });
    let state = memory_limit(plan).map_or(STATE_MIB, |limit| (limit / MIB / 8).clamp(1, STATE_MIB));
    let workspace = claim.map(|claim| claimed(HOME_VOLUME, claim, None));
    let mut volumes =
        Vec::from_iter(workspace.or_else(|| plan.identity.home.map(|_| scratch(HOME_VOLUME, EmptyDir::default()))));
    volumes.extend([in_memory(STATE_VOLUME, mebibytes(state)), in_memory(SHM_VOLUME, shm_size(plan, defaults))]);
    volumes.extend(plan.injects_agent.then(|| scratch(AGENT_VOLUME, EmptyDir::default())));
    for mut volume in plan.pod.volumes.iter().cloned() {
        if let Some(scratch) = volume.empty_dir.as_mut().filter(|it| is_unbounded_memory(it)) {
            scratch.size_limit = memory_share(plan).map(mebibytes);
        }
        if !plan.has_fs_group() {
            make_readable(&mut volume);
        }
        volumes.push(volume);
    }
    volumes.into_iter().map(for_pod).collect()
}

fn claimed(name: &str, claim: &str, read_only: Option<bool>) -> Volume {
    let source = PersistentVolumeClaimVolumeSource { claim_name: claim.into(), read_only };
    Volume { name: name.into(), persistent_volume_claim: Some(source), ..Volume::default() }
}

fn for_pod(volume: Volume) -> core::Volume {
    let Volume { name, config_map, secret, empty_dir, persistent_volume_claim, image } = volume;
    let empty_dir = empty_dir.map(|EmptyDir { medium, size_limit }| EmptyDirVolumeSource {
        medium,
        size_limit: size_limit.map(|size| resource::Quantity(size.0)),
    });
    core::Volume { name, config_map, secret, empty_dir, persistent_volume_claim, image, ..core::Volume::default() }
}

pub fn shm_size(plan: &Plan, defaults: &Defaults) -> Quantity {
    let smaller = memory_share(plan).filter(|share| Some(share * MIB) < bytes(&defaults.shm_size));
    smaller.map_or_else(|| defaults.shm_size.clone(), mebibytes)
}

/// Files in memory count against the limit and outlive the container, which could then never start again. So
/// `/dev/shm` and the memory volumes that name no size share what the others leave of half the limit, and at least an
/// eighth of the limit. In MiB.
fn memory_share(plan: &Plan) -> Option<u64> {
    let scratch = || plan.pod.volumes.iter().filter_map(|it| it.empty_dir.as_ref());
    let in_memory = scratch().filter(|it| it.medium.as_deref() == Some("Memory"));
    let taken = in_memory.filter_map(|it| bytes(it.size_limit.as_ref()?)).fold(0, u64::saturating_add);
    let (limit, others) = (memory_limit(plan)?, scratch().filter(|it| is_unbounded_memory(it)).count() as u64);
    Some(((limit / 2).saturating_sub(taken).max(limit / 8) / MIB / (others + 1)).max(1))
}

fn is_unbounded_memory(volume: &EmptyDir) -> bool {
    volume.medium.as_deref() == Some("Memory") && volume.size_limit.is_none()
}

fn memory_limit(plan: &Plan) -> Option<u64> {
    bytes(plan.resources.limits.get("memory")?).filter(|limit| *limit > 0)
}

fn mebibytes(count: u64) -> Quantity {
    Quantity(format!("{count}Mi"))
}

/// With no `fsGroup` these files are root's alone, so a mode such as 0400 would shut out the pod's one user.
fn make_readable(volume: &mut Volume) {
    let secret = volume.secret.as_mut().map(|it| (&mut it.default_mode, &mut it.items));
    let config_map = volume.config_map.as_mut().map(|it| (&mut it.default_mode, &mut it.items));
    if let Some((default_mode, items)) = secret.or(config_map) {
        *default_mode.get_or_insert(DEFAULT_MODE) |= READ_BY_OTHERS;
        items.iter_mut().flatten().filter_map(|item| item.mode.as_mut()).for_each(|mode| *mode |= READ_BY_OTHERS);
    }
}

pub fn preparer_name(pod: &str) -> String {
    format!("{pod}-prepare")
}

/// A pod that mounts only the workspace of `pod`, with the `fsGroup` that `pod` must do without, and then ends.
///
/// It names the other claims and mounts none, so that the workspace is made where they can be reached.
pub fn preparer(pod: &Pod, defaults: &Defaults) -> Pod {
    let spec = pod.spec.clone().unwrap_or_default();
    let claims = spec.volumes.iter().flatten().filter_map(|volume| {
        let claim = &volume.persistent_volume_claim.as_ref()?.claim_name;
        Some(for_pod(claimed(&volume.name, claim, Some(volume.name != HOME_VOLUME))))
    });
    let container = Container {
        name: "prepare-workspace".into(),
        image: Some(defaults.agent_image.clone()),
        image_pull_policy: defaults.pod.image_pull_policy.map(policy_name),
        args: Some(vec!["--version".into()]),
        resources: spec.containers.iter().find(|it| it.name == CONTAINER).and_then(|it| it.resources.clone()),
        security_context: Some(security_context(false)),
        volume_mounts: Some(vec![mount(HOME_VOLUME, HOME)]),
        ..Container::default()
    };
    // Admission rules may ask for the user's labels. Ours would make it pass for a sandbox's pod.
    let mut own_labels = pod.labels().clone();
    own_labels.retain(|name, _| !name.starts_with(labels::PREFIX));
    let metadata = ObjectMeta {
        name: Some(preparer_name(&pod.name_any())),
        labels: Some(own_labels),
        annotations: Some(strings([("sidecar.istio.io/inject", "false"), ("linkerd.io/inject", "disabled")])),
        owner_references: Some(owned_by(pod)),
        ..ObjectMeta::default()
    };
    let spec = PodSpec {
        restart_policy: Some("Never".into()),
        automount_service_account_token: Some(false),
        enable_service_links: Some(false),
        volumes: Some(claims.collect()),
        host_users: spec.host_users,
        runtime_class_name: spec.runtime_class_name,
        node_selector: spec.node_selector,
        tolerations: spec.tolerations,
        affinity: spec.affinity,
        priority_class_name: spec.priority_class_name,
        image_pull_secrets: spec.image_pull_secrets,
        security_context: Some(PodSecurityContext {
            fs_group: Some(USER_ID.into()),
            fs_group_change_policy: Some("OnRootMismatch".into()),
            ..spec.security_context.unwrap_or_default()
        }),
        containers: vec![container],
        ..PodSpec::default()
    };
    Pod { metadata, spec: Some(spec), status: None }
}
