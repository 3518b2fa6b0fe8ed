//! Mounting the agent's image as a volume. The kubelet takes a second for each init container, and this saves one.

use k8s_openapi::api::core::v1::{Container, ImageVolumeSource, Pod, Volume, VolumeMount};

use super::containers::{CONTAINER, INSTALLER, mount};

const VOLUME: &str = "sandyard-agent-image";
/// Inside the folder of the copied agent, which a Sandbox's own volumes cannot take.
const FOLDER: &str = "/opt/sandyard/bin";
const PROGRAM: &str = "/opt/sandyard/bin/sandyard-agent";

/// The same pod with an image volume in place of the init container that copies the agent. `None` if that would not
/// make it quicker: a single init container ends while the kubelet would be waiting anyway.
pub fn with_agent_volume(pod: &Pod) -> Option<Pod> {
    let [installer, writer] = pod.spec.as_ref()?.init_containers.as_deref()? else { return None };
    if installer.name != INSTALLER {
        return None;
    }
    let mut pod = pod.clone();
    let spec = pod.spec.as_mut()?;
    let image =
        ImageVolumeSource { reference: installer.image.clone(), pull_policy: installer.image_pull_policy.clone() };
    spec.volumes.get_or_insert_default().push(Volume { name: VOLUME.into(), image: Some(image), ..Volume::default() });
    for container in spec.init_containers.insert(vec![writer.clone()]).iter_mut().chain(&mut spec.containers) {
        *container.command.as_mut()?.first_mut()? = PROGRAM.into();
        let agent = VolumeMount { read_only: Some(true), ..mount(VOLUME, FOLDER) };
        container.volume_mounts.get_or_insert_default().push(agent);
    }
    Some(pod)
}

/// It goes by the command, because an API server without the feature drops the volume and accepts the pod.
pub fn needs_agent_volume(container: &Container) -> bool {
    container.name == CONTAINER && container.command.iter().flatten().next().is_some_and(|program| program == PROGRAM)
}
