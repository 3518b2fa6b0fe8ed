//! Decides when a pod gets the agent from an image volume, and goes back to an init container when that fails.
//!
//! Nothing in the API says whether image volumes work, so the nodes' versions are only a first guess. A pod that is
//! refused is created again without the volume. One that does not start is deleted, and its owner makes another.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::api::Preconditions;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{Cluster, Name};
use crate::build;
use crate::config::AgentImageVolume;
use crate::facts::AgentVolume;
use crate::nodes::Nodes;
use crate::queue::Queue;

/// How long a namespace does without image volumes after a failure, whose cause may have been one bad image.
const BACKOFF: Duration = Duration::from_secs(3600);
/// A kubelet without the feature reports no error, and its pod looks like one whose image is being pulled.
const START_TIMEOUT: Duration = Duration::from_secs(300);
const RETRY: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct ImageVolumes {
    support: Mutex<Option<(Arc<Nodes>, AgentImageVolume)>>,
    paused_until: Mutex<HashMap<String, Instant>>,
    /// The pods whose [`AgentVolume`] has changed.
    pub(super) changed: Arc<Queue<Name>>,
}

impl ImageVolumes {
    pub fn set_nodes(&self, nodes: Arc<Nodes>, setting: AgentImageVolume) {
        *self.support.lock() = Some((nodes, setting));
    }

    /// `pod` with the agent in an image volume, if that is quicker and likely to work.
    pub(super) fn apply(&self, namespace: &str, pod: &Pod) -> Option<Pod> {
        let (nodes, setting) = self.support.lock().clone()?;
        let is_paused = self.paused_until.lock().get(namespace).is_some_and(|until| Instant::now() < *until);
        let changed = build::with_agent_volume(pod).filter(|_| !is_paused)?;
        nodes.have_image_volumes(pod.spec.as_ref()?, setting).then_some(changed)
    }

    pub(super) fn pause(&self, namespace: &str, cause: &str) {
        tracing::warn!(namespace, cause, "an image volume failed, so an init container copies the agent for an hour");
        let (mut paused_until, now) = (self.paused_until.lock(), Instant::now());
        paused_until.retain(|_, until| now < *until);
        paused_until.insert(namespace.to_owned(), now + BACKOFF);
    }
}

impl Cluster {
    /// Runs forever. It deletes only pods whose agent has never run, so they hold no work.
    pub async fn replace_pods_without_agent(&self) {
        let (queue, mut deadlines) = (&self.image_volumes.changed, HashMap::<Name, (String, Instant)>::new());
        loop {
            let name = queue.next().await;
            let earlier = deadlines.remove(&name);
            let pod = self.pods.get(&name).filter(|pod| !pod.terminating);
            if let Some((pod, state)) = pod.as_ref().and_then(|pod| Some((pod, pod.agent_volume.as_ref()?))) {
                let now = Instant::now();
                let deadline = earlier.filter(|(uid, _)| *uid == pod.uid).map_or(now + START_TIMEOUT, |(_, it)| it);
                deadlines.insert(name.clone(), (pod.uid.clone(), deadline));
                let failure = match state {
                    AgentVolume::Failed(cause) => Some(cause.as_str()),
                    AgentVolume::Waiting => (now >= deadline).then_some("the pod did not start in five minutes"),
                };
                if let Some(cause) = failure {
                    self.image_volumes.pause(name.namespace(), cause);
                    // With the version, a pod that has started since is left alone.
                    let only_if =
                        Preconditions { uid: Some(pod.uid.clone()), resource_version: Some(pod.version.clone()) };
                    if let Err(error) = self.pods.delete(&name, only_if).await {
                        tracing::warn!(pod = %name, %error, "cannot delete a pod whose image volume failed");
                    }
                }
                queue.add_after(name.clone(), if failure.is_some() { RETRY } else { deadline - now });
            }
            queue.done(name);
        }
    }
}
