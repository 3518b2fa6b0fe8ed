//! The store's metrics. None has a label for a single sandbox.

use prometheus::core::Collector;
use prometheus::{HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry};

use crate::usage::{Limits, Report};

const DURATION_BUCKETS: [f64; 10] = [0.002, 0.005, 0.01, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 30.0];

pub struct Metrics {
    pub requests: IntCounterVec,
    pub request_duration: HistogramVec,
    pub transferred: IntCounterVec,
    pub deleted: IntCounter,
    pub stored: IntGauge,
    pub fullness: prometheus::Gauge,
    pub writable: IntGauge,
    pub collection_interval: IntGauge,
    collected_at: IntGauge,
    teams: IntGaugeVec,
}

impl Metrics {
    pub fn register(registry: &Registry, limits: &Limits) -> prometheus::Result<Self> {
        fn add<C: Collector + Clone + 'static>(
            registry: &Registry,
            made: prometheus::Result<C>,
        ) -> prometheus::Result<C> {
            let collector = made?;
            registry.register(Box::new(collector.clone())).map(|()| collector)
        }
        let options = |name: &str, help: &str| Opts::new(format!("sandyard_store_{name}"), help);
        let gauge = |name, help| add(registry, IntGauge::with_opts(options(name, help)));
        let counters = |name, help, labels: &[&str]| add(registry, IntCounterVec::new(options(name, help), labels));
        let duration = HistogramOpts::from(options("request_duration_seconds", "The time of each call."));
        let deleted = options("deleted_bytes_total", "The objects that this replica has deleted.");
        let fullness = options("volume_used_ratio", "How full the volume is, from 0 to 1. A bucket is always at 0.");
        let teams = options("team_bytes", "What each team's saves and snapshots took at the latest collection.");

        gauge("team_limit_bytes", "The most that one team's saves and snapshots may take.")?.set(limits.team as i64);
        let metrics = Self {
            requests: counters("requests_total", "Calls, by their outcome.", &["call", "outcome"])?,
            request_duration: add(registry, HistogramVec::new(duration.buckets(DURATION_BUCKETS.into()), &["call"]))?,
            transferred: counters("transferred_bytes_total", "Objects uploaded and downloaded.", &["call"])?,
            deleted: add(registry, IntCounter::with_opts(deleted))?,
            stored: gauge("stored_bytes", "All objects, including those that wait to be deleted.")?,
            fullness: add(registry, prometheus::Gauge::with_opts(fullness))?,
            writable: gauge("writable", "1 if the latest test write to the volume or bucket succeeded.")?,
            collection_interval: gauge("collection_interval_seconds", "How often the store is set to collect.")?,
            collected_at: gauge("last_collection_timestamp_seconds", "When a collection last ended with no failure.")?,
            teams: add(registry, IntGaugeVec::new(teams, &["team_namespace", "team"]))?,
        };
        // An alert on an increase needs a sample from before the first one.
        metrics.requests.with_label_values(&["download", "Damaged"]).reset();
        for call in ["upload", "download"] {
            metrics.transferred.with_label_values(&[call]).reset();
        }
        Ok(metrics)
    }

    pub fn show(&self, report: &Report) {
        self.collected_at.set(report.succeeded_at.as_second());
        self.teams.reset();
        for (namespace, teams) in &report.teams {
            for (team, bytes) in teams {
                self.teams.with_label_values(&[namespace, team]).set(*bytes as i64);
            }
        }
    }
}
