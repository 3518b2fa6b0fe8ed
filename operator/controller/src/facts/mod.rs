//! The small projection of each pod and claim that the controller caches, so that its memory stays small.

mod image;
mod size;
mod state;

use std::net::IpAddr;

use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod, PodStatus};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use sandyard_crds::{FilesImage, Quantity, labels};
use sandyard_protocol::pod::{API_PORT, CONTROLLER_KEY_VARIABLE};

pub use self::image::{AgentVolume, is_incomparable};
use self::size::Amounts;
pub use self::size::{Size, bytes, size};
use crate::build::{API_PORT_NAME, CONTAINER, DO_NOT_DISRUPT, HOME_VOLUME, LAYOUT, NOT_RETAINED, SHM_VOLUME};
use crate::plan::DISK;
use crate::problem::Problem;

/// The object that controls another.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Owner {
    pub kind: String,
    pub name: String,
    pub uid: String,
}

impl Owner {
    pub fn of(metadata: &ObjectMeta) -> Option<Self> {
        let owner = metadata.owner_references.iter().flatten().find(|owner| owner.controller == Some(true))?;
        Some(Self { kind: owner.kind.clone(), name: owner.name.clone(), uid: owner.uid.clone() })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum PodState {
    /// On its way, with nothing wrong so far.
    #[default]
    Starting,
    Running,
    /// Kubernetes keeps trying.
    Stuck(Problem),
    /// Evicted or otherwise over permanently, with the cause.
    Ended(String),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodFacts {
    pub name: String,
    pub uid: String,
    pub version: String,
    pub owner: Owner,
    pub terminating: bool,
    pub ip: Option<IpAddr>,
    /// Unless it is the usual one.
    pub agent_port: Option<u16>,
    pub state: PodState,
    /// Set while the pod is on a node and has yet to start its agent from an image volume.
    pub agent_volume: Option<AgentVolume>,
    pub restarts: i32,
    /// Why the container last ended.
    pub last_exit: Option<String>,
    /// Why Kubernetes is taking the pod away, if it is: a drain, a preemption, or a node that is short or lost.
    pub eviction: Option<String>,
    pub grace_period_seconds: Option<u64>,
    /// The `ephemeral-storage` limit in bytes, as admission left it.
    pub disk_limit: Option<u64>,
    pub memory_limit: Option<u64>,
    pub restart_digest: String,
    pub whole_digest: String,
    pub network_id: Option<String>,
    pub controller_key: String,
    pub claim: Option<String>,
    /// What was last asked for, whatever a webhook has made of it.
    pub size: Size,
    /// Why the container does not have `size`: not yet, or because the cluster has lowered a limit.
    pub resizing: Option<Problem>,
    pub disk_limit_fell_to_request: bool,
    pub shm_bytes: Option<u64>,
    pub node: String,
    /// Whether the container's last run was over within moments.
    pub ran_briefly: bool,
    /// Whether the container has ended, and the kubelet only waits to restart it.
    pub awaits_restart: bool,
    pub succeeded: bool,
    /// Whether node autoscalers have been told that it is in use.
    pub protected: bool,
    /// Whether it is kept from a node until its workspace is writable.
    pub gated: bool,
    /// For a pod with no owner, as after a restore, the Sandbox that it served.
    pub orphan_of: Option<String>,
    /// False for a pod that an earlier release made, whose agent cannot save files, pause or reach hosts by name.
    pub is_current: bool,
    /// The image that was asked for.
    pub image: String,
    /// The image on top of which its files would be saved. `None` until the kubelet has reported which image it got.
    pub files_image: Option<FilesImage>,
    pub has_root: bool,
    pub user_namespace: bool,
    /// The id of the snapshot that it is filled from as a warm pod, and whether that is done.
    pub snapshot: Option<String>,
    pub preloaded: bool,
    /// When the container last ended.
    pub last_exit_at: Option<Timestamp>,
}

impl From<&Pod> for PodFacts {
    fn from(pod: &Pod) -> Self {
        let no_status = PodStatus::default();
        let (spec, status) = (pod.spec.as_ref(), pod.status.as_ref().unwrap_or(&no_status));
        let container = spec.iter().flat_map(|spec| &spec.containers).find(|it| it.name == CONTAINER);
        let reported = status.container_statuses.iter().flatten().find(|it| it.name == CONTAINER);
        let mut variables = container.iter().flat_map(|container| container.env.iter().flatten());
        let volume = |name: &str| spec?.volumes.iter().flatten().find(|it| it.name == name);
        let annotation = |name| pod.annotations().get(name).cloned().unwrap_or_default();
        let amounts = Amounts::of(pod, container);
        let mut gates = spec.iter().flat_map(|spec| spec.scheduling_gates.iter().flatten());
        let mut ports = container.iter().flat_map(|container| container.ports.iter().flatten());
        let api_port = ports.find(|it| it.name.as_deref() == Some(API_PORT_NAME));
        let image = annotation(labels::IMAGE);
        let has_root = container.and_then(|it| it.security_context.as_ref()?.allow_privilege_escalation) == Some(true);
        let agent_volume = spec.and_then(|spec| AgentVolume::of(spec, status));
        // Such a pod is replaced at once, so nobody needs to hear of its failure.
        let is_replaced = matches!(agent_volume, Some(AgentVolume::Failed(_)));
        Self {
            agent_volume,
            agent_port: api_port.and_then(|it| it.container_port.try_into().ok()).filter(|port| *port != API_PORT),
            is_current: annotation(labels::LAYOUT) == LAYOUT,
            files_image: container.and_then(|container| image::files_image(&image, container, status, has_root)),
            image,
            has_root,
            user_namespace: spec.is_some_and(|it| it.host_users == Some(false)),
            snapshot: pod.annotations().get(labels::SNAPSHOT).cloned(),
            preloaded: pod.annotations().contains_key(labels::PRELOADED),
            last_exit_at: reported.and_then(|it| Some(state::last_end(it)?.finished_at.as_ref()?.0)),
            name: pod.name_any(),
            uid: pod.uid().unwrap_or_default(),
            version: pod.resource_version().unwrap_or_default(),
            owner: Owner::of(&pod.metadata).unwrap_or_default(),
            terminating: pod.metadata.deletion_timestamp.is_some(),
            ip: status.pod_ip.as_ref().and_then(|ip| ip.parse().ok()),
            state: if is_replaced { PodState::Starting } else { state::state(status, reported) },
            restarts: reported.map_or(0, |it| it.restart_count),
            last_exit: reported.and_then(state::last_exit),
            eviction: state::eviction(status),
            grace_period_seconds: spec.and_then(|it| it.termination_grace_period_seconds?.try_into().ok()),
            disk_limit: amounts.found.limits.get(DISK).and_then(bytes),
            memory_limit: amounts.memory_limit(reported),
            restart_digest: annotation(labels::BLUEPRINT),
            whole_digest: annotation(labels::MADE_FROM),
            network_id: pod.labels().get(labels::NETWORK).cloned(),
            controller_key: variables
                .find(|it| it.name == CONTROLLER_KEY_VARIABLE)
                .and_then(|it| it.value.clone())
                .unwrap_or_default(),
            claim: volume(HOME_VOLUME).and_then(|it| Some(it.persistent_volume_claim.as_ref()?.claim_name.clone())),
            size: size(&amounts.asked),
            resizing: size::resizing(status, reported, size(&amounts.found)).or_else(|| amounts.lowered_limit()),
            disk_limit_fell_to_request: amounts.disk_limit_fell_to_request(),
            shm_bytes: volume(SHM_VOLUME).and_then(|it| bytes(&it.empty_dir.as_ref()?.size_limit.as_ref()?.into())),
            node: spec.and_then(|it| it.node_name.clone()).unwrap_or_default(),
            ran_briefly: reported.is_some_and(state::ran_briefly),
            awaits_restart: reported.is_some_and(state::awaits_restart),
            succeeded: status.phase.as_deref() == Some("Succeeded"),
            protected: pod.annotations().contains_key(DO_NOT_DISRUPT),
            gated: gates.any(|gate| gate.name == labels::PREPARED),
            orphan_of: pod.labels().get(labels::SANDBOX).filter(|_| pod.owner_references().is_empty()).cloned(),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ClaimFacts {
    pub name: String,
    pub uid: String,
    pub version: String,
    pub owner: Owner,
    /// The UID and name of the Sandbox whose workspace it is.
    pub sandbox: Option<(String, String)>,
    pub terminating: bool,
    pub size: Option<u128>,
    pub class: Option<String>,
    /// The annotation [`labels::RETAINED`].
    pub retention_mark: Option<String>,
    /// Whether it has lost its Sandbox by other means than `retain`, as a copy from a backup has.
    pub restored: bool,
    pub prepared: bool,
    /// Whether the first release made it.
    pub is_legacy: bool,
}

impl From<&PersistentVolumeClaim> for ClaimFacts {
    fn from(claim: &PersistentVolumeClaim) -> Self {
        let label = |name| claim.labels().get(name).cloned();
        let requested = claim.spec.as_ref().and_then(|spec| spec.resources.as_ref()?.requests.as_ref()?.get("storage"));
        let (uid, mark) = (claim.uid().unwrap_or_default(), claim.annotations().get(labels::RETAINED));
        let is_copy = match mark {
            Some(mark) => !mark.is_empty() && *mark != uid,
            // An earlier version made it.
            None => claim.labels().contains_key("velero.io/restore-name"),
        };
        Self {
            name: claim.name_any(),
            uid,
            retention_mark: mark.cloned(),
            restored: is_copy && claim.owner_references().is_empty(),
            is_legacy: !claim.annotations().contains_key(labels::LAYOUT),
            prepared: claim.annotations().contains_key(labels::PREPARED),
            version: claim.resource_version().unwrap_or_default(),
            owner: Owner::of(&claim.metadata).unwrap_or_default(),
            sandbox: label(labels::SANDBOX_UID).zip(label(labels::SANDBOX)),
            terminating: claim.metadata.deletion_timestamp.is_some(),
            size: requested.and_then(|size| Quantity::from(size).millis()),
            class: claim.spec.as_ref().and_then(|spec| spec.storage_class_name.clone()),
        }
    }
}

impl ClaimFacts {
    pub fn was_retained(&self) -> bool {
        self.retention_mark.as_ref().is_some_and(|mark| mark != NOT_RETAINED)
    }

    pub fn belongs_to(&self, sandbox_uid: &str) -> bool {
        self.sandbox.as_ref().is_some_and(|(uid, _)| uid == sandbox_uid)
    }
}
