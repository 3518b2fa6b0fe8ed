//! Which warm pods may be bound to a sandbox while the API server still has them in their pool.
//!
//! This is only the leader's memory, and a pod's own word cannot replace it, since its tenant can reset the agent. So a
//! new leader trusts no pool pod that was running before its term. Each goes to the Sandbox that names it and whose
//! secret it proves to have, or is deleted.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use sandyard_crds::Sandbox;

use crate::cluster::Name;
use crate::facts::PodFacts;

/// A burst is over once no pod has been bound for this long.
const BURST_GAP: Duration = Duration::from_millis(50);
/// The longest that a burst delays other work.
const MAX_BURST: Duration = Duration::from_secs(1);

/// Whether the reserved pod has the sandbox's binding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bound {
    /// No controller has tried to bind it.
    NotYet,
    /// This leader has sent it the binding, and has had no answer. It is the sandbox's either way.
    Sent,
    /// An earlier leader may have bound it, to this sandbox or to another.
    Maybe,
    Yes,
    /// The sandbox must get a pod in the ordinary way.
    Never,
}

#[derive(Default)]
pub struct Reservations {
    by_sandbox: HashMap<Name, Reservation>,
    /// Pods that are being taken or deleted in the ordinary way, so that it is too late to reserve them.
    closed: HashSet<Name>,
    /// Pods that may have been bound, and so must never go back to their pool.
    used: HashSet<Name>,
    /// The first and the latest binding of a burst.
    burst: Option<(Timestamp, Timestamp)>,
}

struct Reservation {
    sandbox_uid: String,
    pod: Name,
    bound: Bound,
}

impl Reservations {
    /// For each pod that exists when this controller begins to lead.
    pub fn inherit_pod(&mut self, name: &Name, pod: &PodFacts) {
        let could_be_reserved = pod.ip.is_some() && pod.claim.is_none() && pod.snapshot.is_none();
        self.used.extend((pod.owner.kind == "SandboxTemplate" && could_be_reserved).then(|| name.clone()));
    }

    pub fn state(&self, sandbox: &Sandbox) -> Bound {
        let known = self.by_sandbox.get(&Name::of(sandbox));
        known.filter(|it| sandbox.metadata.uid.as_ref() == Some(&it.sandbox_uid)).map_or(Bound::NotYet, |it| it.bound)
    }

    pub fn record(&mut self, sandbox: &Sandbox, bound: Bound) {
        let Some(pod) = sandbox.reserved_pod() else { return };
        let name = Name::of(sandbox);
        let (pod, sandbox_uid) = (name.sibling(pod), sandbox.uid().unwrap_or_default());
        if bound != Bound::Never {
            self.used.insert(pod.clone());
        }
        self.by_sandbox.insert(name, Reservation { sandbox_uid, pod, bound });
    }

    /// Whether the sandbox may send its pod a binding now. If not, it has lost the reservation.
    pub fn begin_binding(&mut self, sandbox: &Sandbox, pod: &Name, now: Timestamp) -> bool {
        let is_open = self.is_open(pod);
        self.record(sandbox, if is_open { Bound::Sent } else { Bound::Never });
        if is_open {
            let first = self.burst.filter(|(_, latest)| now < *latest + BURST_GAP).map_or(now, |(first, _)| first);
            self.burst = Some((first, now));
        }
        is_open
    }

    /// Ends the reservation of this name, unless it is that of `sandbox` and still counts. Returns its pod.
    pub fn release(&mut self, name: &Name, sandbox: Option<&Sandbox>) -> Option<Name> {
        let uid = sandbox.filter(|it| it.reserved_pod().is_some()).and_then(|it| it.metadata.uid.as_ref());
        if Some(&self.by_sandbox.get(name)?.sandbox_uid) == uid {
            return None;
        }
        self.by_sandbox.remove(name).map(|it| it.pod)
    }

    pub fn is_open(&self, pod: &Name) -> bool {
        !self.used.contains(pod) && !self.closed.contains(pod)
    }

    /// Whether the pod may be taken in the ordinary way. From then on it cannot be reserved.
    pub fn take(&mut self, pod: &Name) -> bool {
        !self.used.contains(pod) && self.close(pod)
    }

    /// Whether the pod may be deleted. From then on it cannot be reserved.
    pub fn close(&mut self, pod: &Name) -> bool {
        let is_free = !self.is_held(pod);
        self.closed.extend(is_free.then(|| pod.clone()));
        is_free
    }

    fn is_held(&self, pod: &Name) -> bool {
        self.by_sandbox.values().any(|it| it.pod == *pod && it.bound != Bound::Never)
    }

    /// Of the pods that a template owns: those that are still in its pool, and those that a sandbox has left behind.
    pub fn sort(&self, namespace: &str, pods: Vec<Arc<PodFacts>>) -> (Vec<Arc<PodFacts>>, Vec<Arc<PodFacts>>) {
        let name = |pod: &PodFacts| Name::new(namespace, &pod.name);
        let (mut used, unused): (Vec<_>, _) = pods.into_iter().partition(|pod| self.used.contains(&name(pod)));
        used.retain(|pod| !pod.terminating && !self.is_held(&name(pod)));
        (unused, used)
    }

    /// Forgets the pods that have left their pools.
    pub fn retain_pods(&mut self, is_in_pool: impl Fn(&Name) -> bool) {
        self.closed.retain(&is_in_pool);
        self.used.retain(&is_in_pool);
    }

    /// Writes that no caller waits for are put off until then, as they would slow the callers of the same burst.
    pub fn burst_ends_at(&self, now: Timestamp) -> Option<Timestamp> {
        let (first, latest) = self.burst?;
        Some((latest + BURST_GAP).min(first + MAX_BURST)).filter(|end| now < *end && now >= first)
    }
}
