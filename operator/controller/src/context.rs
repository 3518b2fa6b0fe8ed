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
use serde_json::json;

use crate::cluster::{Cache, Cached, Cluster, Name, Work};
use crate::config::Config;
use crate::events::Events;
use crate::metrics::Metrics;
use crate::problem::Problem;
use crate::queue::Queue;
use crate::sandbox::Memory;

const MAX_BACKOFF: Duration = Duration::from_secs(15);

pub struct Context {
    pub config: Arc<Config>,
    pub client: kube::Client,
    pub cluster: Cluster,
    pub queue: Arc<Queue<Work>>,
    pub metrics: Arc<Metrics>,
    pub events: Events,
    /// By sandbox, with the UID that it is about.
    pub memories: Mutex<HashMap<Name, (String, Memory)>>,
    pub pool_failures: Mutex<HashMap<Name, crate::pool::Setback>>,
    /// The UIDs of warm pods that a reconcile is about to take, so that simultaneous claims do not collide.
    pub set_aside: Mutex<HashSet<String>>,
}

impl Context {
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
