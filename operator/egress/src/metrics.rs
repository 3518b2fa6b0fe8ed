//! The gateway's metrics. No label holds a host or a sandbox, since sandboxes could then make any number of series.

use prometheus::core::Collector;
use prometheus::{IntCounter, IntCounterVec, IntGauge, Opts, Registry};

pub struct Metrics {
    pub connections: IntCounterVec,
    pub open_connections: IntGauge,
    pub bytes: IntCounterVec,
    pub requests: IntCounterVec,
    pub watch_errors: IntCounter,
}

impl Metrics {
    pub fn new(registry: &Registry) -> prometheus::Result<Self> {
        let options = |name: &str, help: &str| Opts::new(name, help).namespace("sandyard_egress");
        let counters = |name: &str, help: &str, labels: &[&str]| {
            register(registry, IntCounterVec::new(options(name, help), labels)?)
        };
        let open = options("open_connections", "Connections that are being carried.");
        let watch_errors = options("watch_errors_total", "Failed watches of the API server.");
        let metrics = Self {
            connections: counters("connections_total", "Connections that have ended.", &["outcome", "reason"])?,
            open_connections: register(registry, IntGauge::with_opts(open)?)?,
            bytes: counters("bytes_total", "Bytes of ended connections, as their sandboxes see it.", &["direction"])?,
            requests: counters("requests_total", "HTTP requests that the gateway could read.", &["outcome"])?,
            watch_errors: register(registry, IntCounter::with_opts(watch_errors)?)?,
        };
        // These start at zero, so that dashboards show them and an alert sees the first refusal.
        metrics.connections.with_label_values(&["allowed", "ok"]);
        metrics.connections.with_label_values(&["blocked", "gateway_limit"]);
        metrics.bytes.with_label_values(&["sent"]);
        metrics.bytes.with_label_values(&["received"]);
        metrics.requests.with_label_values(&["allowed"]);
        Ok(metrics)
    }
}

fn register<C: Collector + Clone + 'static>(registry: &Registry, collector: C) -> prometheus::Result<C> {
    registry.register(Box::new(collector.clone())).map(|()| collector)
}
