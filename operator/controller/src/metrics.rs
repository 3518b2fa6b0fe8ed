//! The controller's metrics. None has a label for a single sandbox.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use prometheus::core::Collector;
use prometheus::{HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry};
use sandyard_crds::{FILES_KEPT, ISOLATED, Phase, Reason, SandboxTemplate};

use crate::cluster::Name;

const READY_BUCKETS: [f64; 13] = [0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.0, 5.0, 10.0, 30.0, 60.0, 120.0, 300.0];
const RECONCILE_BUCKETS: [f64; 10] = [0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0, 15.0];

pub struct Metrics {
    sandboxes: IntGaugeVec,
    pool_pods: IntGaugeVec,
    unenforced: IntGaugeVec,
    snapshots: IntGaugeVec,
    failing_saves: IntGauge,
    pub leader: IntGauge,
    pub restores: IntCounterVec,
    pub time_to_snapshot: HistogramVec,
    pub starts: IntCounterVec,
    pub sleeps: IntCounter,
    pub wakes: IntCounter,
    pub time_to_ready: HistogramVec,
    pub reconcile_duration: HistogramVec,
    pub reconcile_errors: IntCounterVec,
}

impl Metrics {
    pub fn register(registry: &Registry) -> prometheus::Result<Self> {
        fn add<C: Collector + Clone + 'static>(
            registry: &Registry,
            made: prometheus::Result<C>,
        ) -> prometheus::Result<C> {
            let collector = made?;
            registry.register(Box::new(collector.clone())).map(|()| collector)
        }
        let gauges = |name, help, labels| add(registry, IntGaugeVec::new(Opts::new(name, help), labels));
        let counters = |name, help, labels| add(registry, IntCounterVec::new(Opts::new(name, help), labels));
        let histogram = |name, help, label, buckets: &[f64]| {
            add(registry, HistogramVec::new(HistogramOpts::new(name, help).buckets(buckets.to_vec()), &[label]))
        };
        let metrics = Self {
            sandboxes: gauges("sandyard_sandboxes", "Sandboxes by phase, as the leader sees them.", &["phase"])?,
            pool_pods: gauges(
                "sandyard_pool_pods",
                "The wanted and the ready pods of each warm pool.",
                &["pool_namespace", "template", "state"],
            )?,
            unenforced: gauges(
                "sandyard_network_policy_unenforced",
                "Sandboxes and warm pools whose NetworkPolicy was tried, and blocked nothing.",
                &["kind"],
            )?,
            snapshots: gauges("sandyard_snapshots", "SandboxSnapshots, by whether they are ready.", &["ready"])?,
            failing_saves: add(
                registry,
                IntGauge::new(
                    "sandyard_sandboxes_failing_to_save",
                    "Sandboxes whose latest save is known to have failed.",
                ),
            )?,
            restores: counters(
                "sandyard_sandbox_restores_total",
                "Pods that restored saved files, and sandboxes that began to fail at it.",
                &["result"],
            )?,
            time_to_snapshot: histogram(
                "sandyard_snapshot_duration_seconds",
                "The time of the attempt that took a snapshot, by whether its sandbox had a pod.",
                "source",
                &READY_BUCKETS,
            )?,
            leader: add(registry, IntGauge::new("sandyard_controller_leader", "1 while this controller leads."))?,
            starts: counters("sandyard_sandbox_starts_total", "Pods given to sandboxes, warm or cold.", &["start"])?,
            sleeps: add(
                registry,
                IntCounter::new("sandyard_sandbox_sleeps_total", "Times that a sandbox fell asleep."),
            )?,
            wakes: add(
                registry,
                IntCounter::new("sandyard_sandbox_wakes_total", "Times that a request woke a sandbox."),
            )?,
            time_to_ready: histogram(
                "sandyard_sandbox_time_to_ready_seconds",
                "From the decision to start a sandbox until it is Ready.",
                "start",
                &READY_BUCKETS,
            )?,
            reconcile_duration: histogram(
                "sandyard_reconcile_duration_seconds",
                "The time of one reconcile, by kind of object.",
                "kind",
                &RECONCILE_BUCKETS,
            )?,
            reconcile_errors: counters("sandyard_reconcile_errors_total", "Failed reconciles.", &["kind", "reason"])?,
        };
        // Series that exist from the start give `rate` their first increase, and dashboards a zero.
        metrics.step_down();
        for start in ["warm", "cold"] {
            metrics.starts.with_label_values(&[start]);
            metrics.time_to_ready.with_label_values(&[start]);
        }
        for (result, source) in [("ok", "pod"), ("failed", "store")] {
            metrics.restores.with_label_values(&[result]);
            metrics.time_to_snapshot.with_label_values(&[source]);
        }
        metrics.reconcile_errors.with_label_values(&["sandbox", Reason::ApiError.as_str()]);
        Ok(metrics)
    }

    pub fn phase_changed(&self, old: Option<Phase>, new: Option<Phase>) {
        for (phase, change) in [(old, -1), (new, 1)] {
            if let Some(phase) = phase.filter(|_| old != new) {
                self.sandboxes.with_label_values(&[phase.to_string()]).add(change);
            }
        }
    }

    pub fn isolation_changed(&self, kind: &str, old: Option<&[Condition]>, new: Option<&[Condition]>) {
        let is_open = |it: &Condition| it.type_ == ISOLATED && it.reason == Reason::NetworkPolicyNotEnforced.as_str();
        let [old, new] = [old, new].map(|conditions| i64::from(conditions.unwrap_or_default().iter().any(is_open)));
        if old != new {
            self.unenforced.with_label_values(&[kind]).add(new - old);
        }
    }

    pub fn saving_changed(&self, old: Option<&[Condition]>, new: Option<&[Condition]>) {
        let fails = |it: &Condition| it.type_ == FILES_KEPT && it.reason == Reason::SaveFailed.as_str();
        let [old, new] = [old, new].map(|conditions| i64::from(conditions.unwrap_or_default().iter().any(fails)));
        self.failing_saves.add(new - old);
    }

    /// Each argument says whether the snapshot is ready.
    pub fn snapshot_changed(&self, old: Option<bool>, new: Option<bool>) {
        for (ready, change) in [(old, -1), (new, 1)] {
            ready.into_iter().for_each(|ready| self.snapshots.with_label_values(&[ready.to_string()]).add(change));
        }
    }

    pub fn pool_changed(&self, name: &Name, template: Option<&SandboxTemplate>) {
        let ready = template.map(|it| it.status.as_ref().map_or(0, |status| status.ready));
        for (state, count) in [("wanted", template.map(|it| it.spec.warm)), ("ready", ready)] {
            let labels = [name.namespace(), name.name(), state];
            match count {
                Some(count) => self.pool_pods.with_label_values(&labels).set(count.into()),
                None => drop(self.pool_pods.remove_label_values(&labels)),
            }
        }
    }

    /// A follower reports no sandboxes, so that a sum over all controllers is right.
    pub fn step_down(&self) {
        self.leader.set(0);
        self.pool_pods.reset();
        self.failing_saves.set(0);
        for ready in ["true", "false"] {
            self.snapshots.with_label_values(&[ready]).set(0);
        }
        for kind in ["sandbox", "pool"] {
            self.unenforced.with_label_values(&[kind]).set(0);
        }
        for phase in Phase::ALL {
            self.sandboxes.with_label_values(&[phase.to_string()]).set(0);
        }
    }
}
