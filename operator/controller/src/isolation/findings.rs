//! What the probes have shown so far. An open port may only mean that the network plugin is a moment behind.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use sandyard_crds::Reason;

use crate::cluster::Name;
use crate::facts::PodFacts;
use crate::problem::Problem;

/// How long a policy may take to come into force: where policies have been seen to, and where nothing is known.
const DELAY_WHERE_ENFORCED: Duration = Duration::from_secs(20);
const DELAY_WHERE_UNKNOWN: Duration = Duration::from_secs(10);
/// An agent that has not answered for this long is no longer taken to be starting.
const AGENT_START: Duration = Duration::from_secs(10);
pub(super) const RECHECK_SERVING: Duration = Duration::from_secs(300);
const RECHECK_WARM: Duration = Duration::from_secs(60);
const RECHECK_WAITING: Duration = Duration::from_secs(10);
const MIN_PROBE_INTERVAL: Duration = Duration::from_millis(15);
/// Past this many, nodes that have no pod are forgotten.
const MAX_IDLE_NODES: usize = 1024;

/// Of one probe.
#[derive(Clone, Debug)]
pub enum Outcome {
    Blocked,
    Open,
    /// The control port did not answer, so silence on the other proves nothing.
    Failed(Problem),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Isolation {
    #[default]
    Unknown,
    Enforced,
    NotEnforced,
    Unreachable(Problem),
}

impl Isolation {
    /// The reason and message of the condition `Isolated`, once they are known.
    pub fn state(&self, pod: &PodFacts) -> Option<Problem> {
        match self {
            _ if pod.network_id.is_none() => {
                Some(Problem::new(Reason::NetworkPolicyDisabled, "the chart value networkPolicy.enabled is false"))
            }
            Self::Enforced => Some(Problem::new(Reason::Isolated, "")),
            Self::NotEnforced => Some(Problem::new(
                Reason::NetworkPolicyNotEnforced,
                "a connection that the pod's NetworkPolicy forbids got through",
            )),
            Self::Unknown | Self::Unreachable(_) => None,
        }
    }
}

#[derive(Default)]
struct Finding {
    uid: String,
    node: String,
    verdict: Isolation,
    open_since: Option<Timestamp>,
    failing_since: Option<Timestamp>,
}

#[derive(Default)]
pub struct Findings {
    pods: HashMap<Name, Finding>,
    /// Whether the latest new verdict on each node was that the policy is enforced.
    nodes: HashMap<String, bool>,
}

#[derive(Debug)]
pub struct Recorded {
    pub changed: bool,
    /// When to probe this pod again.
    pub next: Duration,
    /// Pods of the same node whose results this one contradicts.
    pub contradicted: Vec<Name>,
}

impl Findings {
    pub fn of(&self, namespace: &str, pod: &PodFacts) -> Isolation {
        let finding = self.pods.get(&Name::new(namespace, &pod.name)).filter(|it| it.uid == pod.uid);
        finding.map(|it| it.verdict.clone()).unwrap_or_default()
    }

    /// Returns whether the pod is new.
    pub fn track(&mut self, name: &Name, pod: &PodFacts) -> bool {
        let is_new = self.pods.get(name).is_none_or(|it| it.uid != pod.uid);
        if is_new {
            self.pods
                .insert(name.clone(), Finding { uid: pod.uid.clone(), node: pod.node.clone(), ..Finding::default() });
        }
        is_new
    }

    pub fn forget(&mut self, name: &Name) {
        if self.pods.remove(name).is_some() && self.nodes.len() > self.pods.len() + MAX_IDLE_NODES {
            let in_use: HashSet<_> = self.pods.values().map(|it| &it.node).collect();
            self.nodes.retain(|node, _| in_use.contains(node));
        }
    }

    pub fn record(&mut self, name: &Name, pod: &PodFacts, outcome: Outcome, serving: bool, now: Timestamp) -> Recorded {
        self.track(name, pod);
        let mut finding = self.pods.remove(name).unwrap_or_default();
        let age = |since: &mut Option<Timestamp>| now.duration_since(*since.get_or_insert(now)).unsigned_abs();
        let longest = if serving { RECHECK_SERVING } else { RECHECK_WAITING };
        let (verdict, next) = match outcome {
            Outcome::Blocked => {
                (finding.open_since, finding.failing_since) = (None, None);
                (Isolation::Enforced, if serving { RECHECK_SERVING } else { RECHECK_WARM })
            }
            Outcome::Open => {
                finding.failing_since = None;
                let age = age(&mut finding.open_since);
                let is_settled = finding.verdict == Isolation::NotEnforced || age >= self.allowed_delay(&pod.node);
                let (verdict, growth) = if is_settled { (Isolation::NotEnforced, 1) } else { (Isolation::Unknown, 8) };
                (verdict, (age / growth).clamp(4 * MIN_PROBE_INTERVAL, longest))
            }
            Outcome::Failed(problem) => {
                let age = age(&mut finding.failing_since);
                let has_changed = finding.verdict == Isolation::Unknown && age >= AGENT_START;
                let verdict = if has_changed { Isolation::Unreachable(problem) } else { finding.verdict.clone() };
                // Behind init containers, an agent listens a second or more after its pod has an address.
                let growth = if age < AGENT_START { 32 } else { 4 };
                (verdict, (age / growth).clamp(MIN_PROBE_INTERVAL, longest))
            }
        };

        let (changed, enforced) = (verdict != finding.verdict, verdict == Isolation::Enforced);
        let mut contradicted = Vec::new();
        if changed
            && (enforced || verdict == Isolation::NotEnforced)
            && self.nodes.insert(pod.node.clone(), enforced) == Some(!enforced)
        {
            let others = self.pods.iter().filter(|(_, it)| it.node == pod.node && it.verdict != verdict);
            contradicted.extend(others.map(|(name, _)| name.clone()));
        }
        self.pods.insert(name.clone(), Finding { verdict, ..finding });
        Recorded { changed, next, contradicted }
    }

    /// A cluster that is known to enforce nothing must not make every start wait.
    fn allowed_delay(&self, node: &str) -> Duration {
        let has_enforced_pod = || self.pods.values().any(|it| it.node == node && it.verdict == Isolation::Enforced);
        match self.nodes.get(node).or_else(|| self.nodes.values().max()) {
            None => DELAY_WHERE_UNKNOWN,
            Some(false) if !has_enforced_pod() => Duration::ZERO,
            Some(_) => DELAY_WHERE_ENFORCED,
        }
    }
}
