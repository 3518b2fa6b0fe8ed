//! What the reconcilers of one term of leadership share.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::jiff::Timestamp;
use kube::api::Patch;
use kube::core::error_boundary::InvalidObject;
use kube::runtime::events::{Event, EventType};
use parking_lot::Mutex;
use sandyard_crds::{READY, Reason};
use sandyard_protocol::control::{SaveReport, SaveRequest};
use sandyard_protocol::secrets::TicketSecret;
use serde_json::json;
use tokio::sync::Semaphore;

use crate::agent;
use crate::cluster::{Cache, Cached, Cluster, Name, Work};
use crate::cluster_info::ClusterInfo;
use crate::config::Config;
use crate::events::Events;
use crate::facts::PodFacts;
use crate::isolation::Findings;
use crate::metrics::Metrics;
use crate::nodes::Nodes;
use crate::plan::PlanContext;
use crate::pool::{Bound, Demand, Reservations};
use crate::problem::Problem;
use crate::queue::Queue;
use crate::sandbox::History;

const MAX_BACKOFF: Duration = Duration::from_secs(15);

pub struct Context {
    pub config: Arc<Config>,
    pub client: kube::Client,
    pub cluster: Cluster,
    pub cluster_info: ClusterInfo,
    pub queue: Arc<Queue<Work>>,
    pub metrics: Arc<Metrics>,
    pub events: Arc<Events>,
    /// By sandbox, with the UID that it is about.
    pub histories: Mutex<HashMap<Name, (String, History)>>,
    pub pool_failures: Mutex<HashMap<Name, crate::pool::PoolFailure>>,
    /// The UIDs of warm pods that a reconcile is about to take, so that concurrent reconciles pick different pods.
    pub pods_being_taken: Mutex<HashSet<String>>,
    /// The warm pods that have been told to start the programs of `prestart`, with their restarts by then.
    pub prestarted: Mutex<HashMap<Name, i32>>,
    pub reservations: Mutex<Reservations>,
    /// By template, for those with `maxWarm`.
    pub demand: Mutex<HashMap<Name, Demand>>,
    pub findings: Mutex<Findings>,
    /// One permit for each reconcile that may wait on an agent's save.
    pub save_permits: Semaphore,
}

impl Context {
    /// What a plan for a pod of this namespace depends on, before anything about its sandbox.
    pub fn plan_context<'a>(&self, namespace: &str, nodes: &'a Nodes) -> PlanContext<'a> {
        PlanContext { nodes: Some(nodes), refuses_root: self.cluster.refuses_root(namespace), ..PlanContext::default() }
    }

    /// A slow store must not tie up every worker, so a save that gets no permit counts as in progress, and is retried.
    pub async fn save(
        &self,
        pod: &PodFacts,
        secret: &TicketSecret,
        request: &SaveRequest,
    ) -> Result<SaveReport, Problem> {
        let Ok(_turn) = self.save_permits.try_acquire() else { return Ok(SaveReport::Saving) };
        agent::save(pod, secret, request).await
    }

    /// Pods can be reserved only in the fleet's namespace.
    pub fn is_fleet(&self, namespace: &str) -> bool {
        self.config.fleet.as_ref().is_some_and(|fleet| fleet.namespace == namespace)
    }

    /// Assumes the worst of what an earlier leader may have done with reserved pods.
    pub fn inherit_reservations(&self) {
        let (cluster, mut reservations) = (&self.cluster, self.reservations.lock());
        for name in cluster.sandboxes.names().iter().filter(|name| self.is_fleet(name.namespace())) {
            cluster.sandboxes.valid(name).inspect(|sandbox| reservations.record(sandbox, Bound::Maybe));
        }
        for name in cluster.pods.names().iter().filter(|name| self.is_fleet(name.namespace())) {
            cluster.pods.get(name).inspect(|pod| reservations.inherit_pod(name, pod));
        }
    }

    pub fn reconcile_all(&self) {
        self.cluster.sandboxes.names().into_iter().for_each(|name| self.queue.add(Work::Sandbox(name)));
        self.cluster.templates.names().into_iter().for_each(|name| self.queue.add(Work::Pool(name)));
        self.cluster.snapshots.names().into_iter().for_each(|name| self.queue.add(Work::Snapshot(name)));
    }

    /// Logs and records an Event.
    pub fn event(&self, about: ObjectReference, kind: EventType, reason: &str, note: &str) {
        let name = Name::new(about.namespace.as_deref().unwrap_or_default(), about.name.as_deref().unwrap_or_default());
        tracing::info!(kind = about.kind, object = %name, reason, note);
        let note = Some(note[..note.floor_char_boundary(1000)].to_owned());
        let event = Event { type_: kind, reason: reason.to_owned(), note, action: "Reconcile".into(), secondary: None };
        self.events.record(about, event);
    }

    /// Counts and logs a failed reconcile, and says how long to wait before the next.
    pub fn back_off(&self, kind: &str, name: &Name, problem: &Problem, failures: u32) -> Duration {
        // An agent is usually only a moment from listening, and a connection to it is cheap.
        let (first, growth) = if problem.reason == Reason::AgentUnreachable { (0.015, 1.3_f64) } else { (0.1, 2.0) };
        let pause =
            Duration::from_secs_f64((first * growth.powi(failures.min(50) as i32)).min(MAX_BACKOFF.as_secs_f64()));
        let agent_is_starting = problem.reason == Reason::AgentUnreachable && pause < Duration::from_secs(1);
        if !agent_is_starting && problem.reason != Reason::Stopping {
            self.metrics.reconcile_errors.with_label_values(&[kind, problem.reason.as_str()]).inc();
            tracing::warn!(kind, object = %name, reason = problem.reason.as_str(), %problem, "a reconcile failed");
        }
        pause
    }

    /// Says on an object that our types cannot read it. The rest of its status stays, so it is still routed.
    pub async fn report_unreadable<T: Cached>(
        &self,
        cache: &Cache<T>,
        name: &Name,
        invalid: &InvalidObject,
    ) -> Option<Duration> {
        let problem = Problem::invalid(format!("the controller cannot read this object: {}", invalid.error));
        // A fixed time makes a repeat of this write change nothing.
        let since = invalid.metadata.creation_timestamp.as_ref().map_or(Timestamp::UNIX_EPOCH, |time| time.0);
        let condition = problem.condition(READY, false, invalid.metadata.generation, &[], since);
        let patch = json!({"status": {"phase": "Failed", "conditions": [condition]}});
        tracing::warn!(object = %name, %problem, "an object is unreadable");
        cache.patch_subresource(name, "status", &Patch::Merge(&patch)).await.err().map(|_| MAX_BACKOFF)
    }
}
