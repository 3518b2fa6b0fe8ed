//! The controller's view of the cluster, and which work a change in it calls for.

mod api;
mod cache;
mod image_volumes;
mod kinds;
mod parsed;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

pub use api::{is_conflict, is_status};
pub use cache::{Cache, Cached, Name, Reference};
use futures::future::{BoxFuture, join_all};
use image_volumes::ImageVolumes;
use k8s_openapi::api::core::v1::{ConfigMap, Pod, Secret};
pub use kinds::{PolicyFacts, Revision, relation};
use kube::runtime::utils::Backoff;
use kube::{Resource, ResourceExt};
use parking_lot::Mutex;
pub use parsed::Parsed;
use sandyard_crds::{Phase, Sandbox, SandboxSnapshot, SandboxTemplate};
use tokio::sync::oneshot;

use crate::facts::{ClaimFacts, Owner, PodFacts};
use crate::metrics::Metrics;
use crate::queue::Queue;

/// A pool waits this long after losing a pod, so that its refill does not slow the claims of the same burst.
const REFILL_DELAY: Duration = Duration::from_millis(500);
/// A policy outlasts its last pod by this much, as a replacement often follows.
const POLICY_LINGER: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Work {
    Sandbox(Name),
    Pool(Name),
    Snapshot(Name),
    /// A NetworkPolicy, by namespace and id, which may have lost its last pod or been deleted too soon.
    Policy(Name),
    /// A pod that waits for its workspace to be made writable.
    Workspace(Name),
    /// Everything that refers to this.
    Dependents(Reference),
}

pub struct Cluster {
    pub sandboxes: Cache<Parsed<Sandbox>>,
    pub templates: Cache<Parsed<SandboxTemplate>>,
    pub snapshots: Cache<Parsed<SandboxSnapshot>>,
    pub pods: Cache<PodFacts>,
    pub claims: Cache<ClaimFacts>,
    pub policies: Cache<PolicyFacts>,
    pub secrets: Cache<Revision<Secret>>,
    pub config_maps: Cache<Revision<ConfigMap>>,
    /// The pods whose NetworkPolicy is due to be tried.
    pub probes: Arc<Queue<Name>>,
    pub image_volumes: ImageVolumes,
    /// The namespaces in which the cluster has been seen to lower a pod's disk limit to its request.
    disk_reserving: Arc<Mutex<HashSet<String>>>,
    /// Those in which it has refused a pod with root, or dropped the pod's user namespace.
    refusing_root: Mutex<HashSet<String>>,
}

impl Cluster {
    pub(crate) fn new(client: &kube::Client, queue: &Arc<Queue<Work>>, metrics: &Arc<Metrics>) -> Self {
        let both = || (queue.clone(), metrics.clone());
        let (probes, disk_reserving) = (Arc::<Queue<Name>>::default(), Arc::<Mutex<HashSet<String>>>::default());
        let image_volumes = ImageVolumes::default();
        Self {
            sandboxes: Cache::new(client, {
                let (queue, metrics) = both();
                move |name, old: Option<&Parsed<Sandbox>>, new| {
                    let [old, new] = [old, new].map(|it| it.map(Parsed::valid));
                    let [old, new] = [&old, &new].map(|it| it.as_ref().map(Option::as_deref));
                    metrics.phase_changed(old.map(phase), new.map(phase));
                    let [before, after] = [old, new].map(|it| Some(&it??.status.as_ref()?.conditions[..]));
                    metrics.isolation_changed("sandbox", before, after);
                    metrics.saving_changed(before, after);
                    queue.add(Work::Sandbox(name.clone()));
                    queue.add(Work::Dependents(Reference::new(relation::SOURCE, name.namespace(), name.name())));
                    add_template_work(&queue, name, new.or(old).flatten());
                }
            }),
            templates: Cache::new(client, {
                let (queue, metrics) = both();
                move |name, old: Option<&Parsed<SandboxTemplate>>, new| {
                    let [old, new] = [old, new].map(|template| template.and_then(Parsed::valid));
                    let [old, new] = [old.as_deref(), new.as_deref()];
                    let [before, after] = [old, new].map(|it| Some(&it?.status.as_ref()?.conditions[..]));
                    metrics.isolation_changed("pool", before, after);
                    metrics.pool_changed(name, new);
                    let [before, after] = [old, new].map(|template| {
                        template.map(|it| {
                            (
                                &it.spec,
                                it.status.as_ref().map_or((&None, &None), |it| (&it.snapshot, &it.setup_failure)),
                            )
                        })
                    });
                    if before != after || new.is_none() {
                        queue.add(Work::Pool(name.clone()));
                        queue.add(Work::Dependents(Reference::new(relation::TEMPLATE, name.namespace(), name.name())));
                    } else {
                        queue.add_after(Work::Pool(name.clone()), REFILL_DELAY);
                    }
                }
            }),
            snapshots: Cache::new(client, {
                let (queue, metrics) = both();
                move |name, old: Option<&Parsed<SandboxSnapshot>>, new| {
                    let [before, after] = [old, new].map(|it| it.and_then(Parsed::valid));
                    let [before, after] = [before.as_deref(), after.as_deref()];
                    metrics.snapshot_changed(before.map(|it| it.is_ready()), after.map(|it| it.is_ready()));
                    queue.add(Work::Snapshot(name.clone()));
                    queue.add(Work::Dependents(Reference::new(relation::SNAPSHOT, name.namespace(), name.name())));
                    after
                        .or(before)
                        .into_iter()
                        .for_each(|it| queue.add(Work::Sandbox(name.sibling(&it.spec.sandbox))));
                    add_template_work(&queue, name, after.or(before));
                }
            }),
            pods: Cache::new(client, {
                let (queue, probes, disk_reserving) = (queue.clone(), probes.clone(), disk_reserving.clone());
                let agent_volumes = image_volumes.changed.clone();
                move |name: &Name, old: Option<&PodFacts>, new: Option<&PodFacts>| {
                    if old.and_then(|pod| pod.agent_volume.as_ref()) != new.and_then(|pod| pod.agent_volume.as_ref()) {
                        agent_volumes.add(name.clone());
                    }
                    if new.is_some_and(|pod| pod.disk_limit_fell_to_request) {
                        disk_reserving.lock().insert(name.namespace().to_owned());
                    }
                    let [before, after] =
                        [old, new].map(|pod| pod.map(|it| (&it.uid, it.ip, &it.state, &it.network_id)));
                    if before != after {
                        probes.add(name.clone());
                    }
                    pod_changed(&queue, name, old, new);
                }
            }),
            claims: Cache::new(client, {
                let queue = queue.clone();
                move |name, old: Option<&ClaimFacts>, new| {
                    for (_, sandbox) in old.into_iter().chain(new).filter_map(|claim| claim.sandbox.as_ref()) {
                        queue.add(Work::Sandbox(name.sibling(sandbox)));
                    }
                }
            }),
            policies: Cache::new(client, {
                let queue = queue.clone();
                move |name, old: Option<&PolicyFacts>, new| {
                    let delay = if new.is_some() { POLICY_LINGER } else { Duration::ZERO };
                    if let Some(policy) = new.or(old) {
                        queue.add_after(Work::Policy(name.sibling(&policy.id)), delay);
                    }
                }
            }),
            secrets: Cache::new(client, dependents_of(relation::SECRET, queue)),
            config_maps: Cache::new(client, dependents_of(relation::CONFIG_MAP, queue)),
            probes,
            image_volumes,
            disk_reserving,
            refusing_root: Mutex::default(),
        }
    }

    pub fn refuses_root(&self, namespace: &str) -> bool {
        self.refusing_root.lock().contains(namespace)
    }

    /// Creates a pod, with the agent in an image volume where the cluster takes that.
    pub async fn create_pod(&self, namespace: &str, pod: &Pod) -> kube::Result<()> {
        let Some(quicker) = self.image_volumes.apply(namespace, pod) else {
            return self.submit_pod(namespace, pod).await;
        };
        match self.submit_pod(namespace, &quicker).await {
            Err(refusal) if [400, 403, 422].iter().any(|code| is_status(&refusal, *code)) => {
                self.submit_pod(namespace, pod).await?;
                self.image_volumes.pause(namespace, &refusal.to_string());
                Ok(())
            }
            outcome => outcome,
        }
    }

    /// Notices if the cluster will not have the pod with root as asked.
    async fn submit_pod(&self, namespace: &str, pod: &Pod) -> kube::Result<()> {
        let (mut outcome, name) = (self.pods.create(namespace, pod).await, &Name::new(namespace, &pod.name_any()));
        let says = |error: &kube::Error, words: &str| matches!(error, kube::Error::Api(it) if it.message.to_lowercase().contains(words));
        // Only host rules can need the sysctl, and a rule against all sysctls must not keep every sandbox from starting.
        if outcome.as_ref().is_err_and(|error| says(error, "sysctl")) {
            let mut plain = pod.clone();
            plain.spec.iter_mut().flat_map(|spec| &mut spec.security_context).for_each(|it| it.sysctls = None);
            outcome = self.pods.create(namespace, &plain).await;
        }
        let Some(spec) = &pod.spec else { return outcome };
        let has_root = spec.containers.iter().any(|it| it.security_context.iter().any(|it| it.run_as_user == Some(0)));
        let is_refused = match &outcome {
            Ok(()) => spec.host_users == Some(false) && self.pods.get(name).is_some_and(|it| !it.user_namespace),
            Err(error) => has_root && says(error, "violates podsecurity"),
        };
        if is_refused && self.refusing_root.lock().insert(namespace.to_owned()) {
            tracing::warn!(namespace, "the cluster refuses pods with root here, so preferRoot has no effect");
        }
        outcome
    }

    pub fn must_reserve_disk(&self, namespace: &str) -> bool {
        self.disk_reserving.lock().contains(namespace)
    }

    /// The watches, which never end, and a future that completes when every cache is full.
    pub fn watch<'a>(&'a self, namespaces: &'a [String]) -> (impl Future + 'a, impl Future + use<>) {
        let mut scopes: Vec<&str> = namespaces.iter().map(String::as_str).collect();
        scopes.extend(namespaces.is_empty().then_some(""));
        let mut filled = Vec::new();
        let mut signal = || {
            let (sender, receiver) = oneshot::channel();
            filled.push(receiver);
            sender
        };
        let watches = scopes.into_iter().flat_map(|scope| -> [BoxFuture<'a, ()>; 8] {
            [
                Box::pin(self.sandboxes.watch(scope, signal())),
                Box::pin(self.templates.watch(scope, signal())),
                Box::pin(self.snapshots.watch(scope, signal())),
                Box::pin(self.pods.watch(scope, signal())),
                Box::pin(self.claims.watch(scope, signal())),
                Box::pin(self.policies.watch(scope, signal())),
                Box::pin(self.secrets.watch(scope, signal())),
                Box::pin(self.config_maps.watch(scope, signal())),
            ]
        });
        (join_all(watches), join_all(filled))
    }

    pub fn pods_of(&self, namespace: &str, owner_uid: &str) -> Vec<Arc<PodFacts>> {
        let pods = self.pods.referrers(Reference::new(relation::OWNER, namespace, owner_uid));
        pods.into_iter().map(|(_, pod)| pod).filter(|pod| pod.owner.uid == owner_uid).collect()
    }
}

/// A sandbox that cannot be read has failed.
pub fn phase(sandbox: Option<&Sandbox>) -> Phase {
    sandbox.map_or(Phase::Failed, |it| it.status.as_ref().and_then(|it| it.phase).unwrap_or(Phase::Pending))
}

/// The work item of an object's controller owner.
pub fn owner_work(child: &Name, owner: &Owner) -> Option<Work> {
    match owner.kind.as_str() {
        "Sandbox" => Some(Work::Sandbox(child.sibling(&owner.name))),
        "SandboxTemplate" => Some(Work::Pool(child.sibling(&owner.name))),
        "Pod" => Some(Work::Workspace(child.sibling(&owner.name))),
        _ => None,
    }
}

/// A template owns the Sandbox that runs its `setup`, and the snapshot of the result.
fn add_template_work(queue: &Queue<Work>, name: &Name, object: Option<&impl Resource>) {
    let owner = object.and_then(|it| Owner::of(it.meta())).filter(|owner| owner.kind == "SandboxTemplate");
    owner.into_iter().for_each(|owner| queue.add(Work::Pool(name.sibling(&owner.name))));
}

fn pod_changed(queue: &Queue<Work>, name: &Name, old: Option<&PodFacts>, new: Option<&PodFacts>) {
    let taken = old.zip(new).is_some_and(|(old, new)| old.owner != new.owner);
    for work in old.into_iter().chain(new).filter_map(|pod| owner_work(name, &pod.owner)) {
        let delay = if taken && matches!(work, Work::Pool(_)) { REFILL_DELAY } else { Duration::ZERO };
        queue.add_after(work, delay);
    }
    if new.is_some_and(|pod| pod.gated) {
        queue.add(Work::Workspace(name.clone()));
    }
    let [before, after] = [old, new].map(|pod| pod.and_then(|pod| pod.network_id.as_ref()));
    if let Some(id) = before.filter(|_| before != after) {
        queue.add_after(Work::Policy(name.sibling(id)), POLICY_LINGER);
    }
}

fn dependents_of<T>(
    relation: &'static str,
    queue: &Arc<Queue<Work>>,
) -> impl Fn(&Name, Option<&T>, Option<&T>) + use<T> {
    let queue = queue.clone();
    move |name, _, _| queue.add(Work::Dependents(Reference::new(relation, name.namespace(), name.name())))
}

/// The backoff of a failing watch. kube's default reaches 30 s, which is longer than a restart of the API server.
#[derive(Default)]
pub struct WatchBackoff {
    failures: u32,
}

impl Iterator for WatchBackoff {
    type Item = Duration;

    fn next(&mut self) -> Option<Duration> {
        self.failures = (self.failures + 1).min(5);
        Some(Duration::from_millis(100 << self.failures))
    }
}

impl Backoff for WatchBackoff {
    fn reset(&mut self) {
        self.failures = 0;
    }
}
