//! The warm pods that the fleet's templates offer, and which of them this replica reserves next.
//!
//! Nothing here has to be right for safety. A Sandbox whose pod has gone to another starts in the ordinary way.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;
use std::time::{Duration, Instant};

use kube::ResourceExt;
use parking_lot::Mutex;
use sandyard_crds::{SandboxTemplate, WarmPod};

/// A replica that has reserved no pod for this long is taken to have gone.
const REPLICA_TIMEOUT: Duration = Duration::from_secs(600);
/// Templates and Sandboxes arrive on separate watches, so a pod's offer can end before its Sandbox is seen.
const WITHDRAWN_KEPT: Duration = Duration::from_secs(30);

pub struct Pools {
    /// Tells this replica from the others.
    pub replica: String,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    by_template: HashMap<String, Pool>,
    other_replicas: HashMap<String, Instant>,
}

struct Pool {
    template: Arc<SandboxTemplate>,
    /// Offered pods that this replica is naming in a new Sandbox.
    picked: HashSet<String>,
    /// Offered pods that a Sandbox has been seen to name.
    taken: HashSet<String>,
    /// Pods that are no longer offered, and since when.
    withdrawn: Vec<(WarmPod, Instant)>,
}

impl Pool {
    fn new(template: Arc<SandboxTemplate>) -> Self {
        Self { template, picked: HashSet::new(), taken: HashSet::new(), withdrawn: Vec::new() }
    }

    fn offered(&self) -> impl Iterator<Item = &WarmPod> {
        self.template.status.iter().flat_map(|status| &status.warm_pods)
    }
}

impl Pools {
    pub fn new(replica: String) -> Self {
        Self { replica, state: Mutex::default() }
    }

    pub fn insert(&self, template: SandboxTemplate) {
        let (name, mut state) = (template.name_any(), self.state.lock());
        let template = Arc::new(template);
        let pool = state.by_template.entry(name).or_insert_with(|| Pool::new(template.clone()));
        let earlier: Vec<_> = pool.offered().cloned().collect();
        pool.template = template;
        let offered: HashSet<_> = pool.offered().map(|pod| pod.name.clone()).collect();
        pool.withdrawn.retain(|(_, since)| since.elapsed() < WITHDRAWN_KEPT);
        pool.withdrawn
            .extend(earlier.into_iter().filter(|it| !offered.contains(&it.name)).map(|it| (it, Instant::now())));
        pool.picked.retain(|pod| offered.contains(pod));
        pool.taken.retain(|pod| offered.contains(pod));
    }

    pub fn retain(&self, exists: impl Fn(&str) -> bool) {
        self.state.lock().by_template.retain(|name, _| exists(name));
    }

    /// Records that a Sandbox names this pod, and returns what is known of it if it is on offer, or just was.
    pub fn mark_taken(&self, template: &str, pod: &str) -> Option<(Arc<SandboxTemplate>, WarmPod)> {
        let mut state = self.state.lock();
        let pool = state.by_template.get_mut(template)?;
        let offered = pool.offered().chain(pool.withdrawn.iter().map(|(it, _)| it)).find(|it| it.name == pod)?.clone();
        pool.taken.insert(pod.to_owned());
        Some((pool.template.clone(), offered))
    }

    pub fn note_replica(&self, replica: &str, now: Instant) {
        let others = &mut self.state.lock().other_replicas;
        others.retain(|_, seen_at| now.saturating_duration_since(*seen_at) < REPLICA_TIMEOUT);
        others.extend((replica != self.replica).then(|| (replica.to_owned(), now)));
    }

    /// Picks by rendezvous hashing, and first the pod that the other replicas want least. Two replicas thus work
    /// through a pool from opposite ends, and meet only when it is empty.
    pub fn pick(&self, template: &str) -> Option<String> {
        let State { by_template, other_replicas } = &mut *self.state.lock();
        let pool = by_template.get_mut(template)?;
        let weight =
            |replica: &str, pod: &str| i128::from(BuildHasherDefault::<DefaultHasher>::new().hash_one((replica, pod)));
        let lead = |pod: &str| {
            weight(&self.replica, pod) - other_replicas.keys().map(|other| weight(other, pod)).max().unwrap_or(0)
        };
        let free =
            pool.offered().map(|pod| &pod.name).filter(|it| !pool.picked.contains(*it) && !pool.taken.contains(*it));
        let pod = free.max_by_key(|pod| lead(pod))?.clone();
        pool.picked.insert(pod.clone());
        Some(pod)
    }

    /// For a pod whose Sandbox was not created.
    pub fn put_back(&self, template: &str, pod: &str) {
        if let Some(pool) = self.state.lock().by_template.get_mut(template) {
            pool.picked.remove(pod);
        }
    }
}
