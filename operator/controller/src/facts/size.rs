//! The resources that a pod has, beside those that were asked for. Admission may have changed them.

use k8s_openapi::api::core::v1::{Container, ContainerStatus, Pod, PodStatus, ResourceRequirements};
use kube::ResourceExt;
use sandyard_crds::{Quantity, Reason, Resources, labels};

use crate::plan::{DISK, RESIZABLE};
use crate::problem::Problem;

/// The limit and the request of each of [`RESIZABLE`], in thousandths.
pub type Size = [[Option<u64>; 2]; 2];

pub fn size(resources: &Resources) -> Size {
    RESIZABLE.map(|name| limit_and_request(resources, name))
}

fn limit_and_request(resources: &Resources, name: &str) -> [Option<u64>; 2] {
    [&resources.limits, &resources.requests].map(|side| side.get(name)?.millis()?.try_into().ok())
}

pub fn bytes(quantity: &Quantity) -> Option<u64> {
    (quantity.millis()? / 1000).try_into().ok()
}

fn convert(found: &ResourceRequirements) -> Resources {
    let [limits, requests] = [&found.limits, &found.requests]
        .map(|side| side.iter().flatten().map(|(name, amount)| (name.clone(), amount.into())).collect());
    Resources { limits, requests }
}

pub(super) struct Amounts {
    pub found: Resources,
    /// A pod of an earlier version has no record, and is taken to have what was asked for.
    pub asked: Resources,
}

impl Amounts {
    pub fn of(pod: &Pod, container: Option<&Container>) -> Self {
        let found = container.and_then(|it| it.resources.as_ref()).map(convert).unwrap_or_default();
        let record = |name: &str| serde_json::from_str::<Resources>(pod.annotations().get(name)?).ok();
        let mut asked = record(labels::SIZE).unwrap_or_else(|| found.clone());
        let disk = record(labels::DISK).unwrap_or_default();
        asked.limits.extend(disk.limits);
        asked.requests.extend(disk.requests);
        Self { found, asked }
    }

    /// During a resize the container may still have its earlier limit, so the lower of the two counts.
    pub fn memory_limit(&self, container: Option<&ContainerStatus>) -> Option<u64> {
        let applied = container.and_then(|it| it.resources.as_ref()).map(convert).unwrap_or_default();
        [&self.found, &applied].into_iter().filter_map(|it| bytes(it.limits.get("memory")?)).min()
    }

    pub fn lowered_limit(&self) -> Option<Problem> {
        self.asked.limits.iter().find_map(|(name, asked)| {
            let found = self.found.limits.get(name).filter(|found| found.millis() < asked.millis())?;
            let message = format!("the cluster lowered the pod's {name} limit from {asked} to {found}");
            Some(Problem::new(Reason::LimitLowered, message))
        })
    }

    /// GKE Autopilot does this. A pod that requests its whole limit keeps it.
    pub fn disk_limit_fell_to_request(&self) -> bool {
        let [[limit, request], [asked_limit, asked_request]] =
            [&self.found, &self.asked].map(|it| limit_and_request(it, DISK));
        limit.is_some()
            && limit == request
            && limit < asked_limit
            && asked_request.is_some()
            && asked_request < asked_limit
    }
}

pub(super) fn resizing(status: &PodStatus, container: Option<&ContainerStatus>, wanted: Size) -> Option<Problem> {
    if let Some(condition) = status.conditions.iter().flatten().find(|it| it.type_.starts_with("PodResize")) {
        let infeasible = condition.reason.as_deref() == Some("Infeasible");
        let message = condition.message.clone().unwrap_or_else(|| RESIZE_IN_PROGRESS.to_owned());
        return Some(Problem::new(if infeasible { Reason::ResizeRefused } else { Reason::Resizing }, message));
    }
    // Memory only: the kubelet reports CPU after rounding it to what the cgroup can hold.
    let [_, memory] = size(&convert(container?.resources.as_ref()?));
    (memory[0] != wanted[1][0]).then(|| Problem::new(Reason::Resizing, RESIZE_IN_PROGRESS))
}

const RESIZE_IN_PROGRESS: &str = "the kubelet is changing the pod's resources";
