//! Which image a pod really got, and whether another pod could ask for exactly that one. Also whether it got
//! the image of the agent as a volume.

use k8s_openapi::api::core::v1::{Container, ContainerState, ContainerStatus, PodSpec, PodStatus};
use sandyard_crds::FilesImage;

use super::PodFacts;
use crate::build::{CONTAINER, WRITERS, needs_agent_volume};
use crate::plan::repository;

/// Marks the id of an image that no registry digest names on its node.
const LOCAL: &str = "local:";

/// Whether two pods that asked for one image name report it in ways that cannot be compared. That happens when one node
/// pulled the image and another had it preloaded.
pub fn is_incomparable(saved: &FilesImage, pod: &PodFacts) -> bool {
    let is_local = |image: &FilesImage| image.image_id.starts_with(LOCAL);
    saved.image == pod.image && pod.files_image.as_ref().is_some_and(|found| is_local(found) != is_local(saved))
}

/// `asked` is the image as the plan named it. `None` until a container of that image has started.
pub(super) fn files_image(asked: &str, container: &Container, status: &PodStatus, root: bool) -> Option<FilesImage> {
    let at = |digest: &str| if asked.contains('@') { asked.to_owned() } else { format!("{asked}@{digest}") };
    let found = |image: String, digest: &str| Some(FilesImage { image, image_id: digest.to_owned(), root });
    // A node that has one image under two digests reports either.
    if let Some((_, digest)) = container.image.as_ref()?.split_once('@') {
        return found(at(digest), digest);
    }
    // An init container of the same image tells sooner.
    let writers = status.init_container_statuses.iter().flatten();
    let writers = writers.filter(|it| WRITERS.contains(&it.name.as_str()));
    let main = status.container_statuses.iter().flatten().find(|it| it.name == container.name);
    let Some(reported) = main.into_iter().chain(writers).find(|it| !it.image_id.is_empty()) else {
        return main?.state.as_ref()?.running.as_ref().and_then(|_| found(asked.to_owned(), asked));
    };
    match reported.image_id.rsplit_once('@') {
        Some((source, digest)) if source.ends_with(repository(asked)) => found(at(digest), digest),
        // An image that was loaded onto the node, as kind does, cannot be had by its digest.
        Some((_, digest)) => found(asked.to_owned(), digest),
        None => found(asked.to_owned(), &format!("{LOCAL}{}", reported.image_id)),
    }
}

/// Reasons to wait that would be the same with an init container in place of the volume.
const UNRELATED_WAITS: [&str; 7] = [
    "ContainerCreating",
    "PodInitializing",
    "ErrImagePull",
    "ErrImageNeverPull",
    "ImagePullBackOff",
    "InvalidImageName",
    "RegistryUnavailable",
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum AgentVolume {
    /// The kubelet has reported nothing yet.
    Waiting,
    /// A container could not start, for which the volume may be to blame.
    Failed(String),
}

impl AgentVolume {
    pub(super) fn of(spec: &PodSpec, status: &PodStatus) -> Option<Self> {
        let main = status.container_statuses.iter().flatten().find(|it| it.name == CONTAINER);
        let ran = |state: &ContainerState| {
            state.running.is_some()
                || state.terminated.as_ref().is_some_and(|it| it.reason.as_deref() != Some("StartError"))
        };
        let has_run = main.is_some_and(|it| it.restart_count > 0 || it.state.iter().chain(&it.last_state).any(ran));
        let has_ended = matches!(status.phase.as_deref(), Some("Failed" | "Succeeded"));
        if !spec.containers.iter().any(needs_agent_volume) || spec.node_name.is_none() || has_run || has_ended {
            return None;
        }
        let writers = status.init_container_statuses.iter().flatten().filter(|it| WRITERS.contains(&it.name.as_str()));
        let failure = writers.chain(main).find_map(failure).map(Self::Failed);
        // The kubelet sets up a pod's volumes before its network.
        failure.or(status.pod_ip.is_none().then_some(Self::Waiting))
    }
}

fn failure(container: &ContainerStatus) -> Option<String> {
    let state = container.state.as_ref()?;
    let waiting = state.waiting.as_ref().map(|it| (&it.reason, &it.message));
    let ended = state.terminated.as_ref().filter(|it| it.exit_code != 0).map(|it| (&it.reason, &it.message));
    let (reason, message) = waiting.or(ended)?;
    let reason = reason.as_deref().filter(|reason| !UNRELATED_WAITS.contains(reason))?;
    Some(format!("{reason}: {:.300}", message.as_deref().unwrap_or_default()))
}
