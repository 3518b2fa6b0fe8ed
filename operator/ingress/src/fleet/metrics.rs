//! Each team's use, worked out from the index at every scrape. Every replica reports the same.

use std::collections::BTreeMap;
use std::time::Instant;

use parking_lot::Mutex;
use prometheus::core::{Collector, Desc};
use prometheus::proto::MetricFamily;
use prometheus::{CounterVec, GaugeVec, Opts};

use super::Fleet;
use super::snapshot_index::team_of;
use super::team::Team;
use super::usage::{self, Meter};
use crate::gateway::Gateway;

pub struct TeamMetrics {
    gateway: &'static Gateway,
    fleet: &'static Fleet,
    /// This and `seconds` are in the order of [`usage::Usage::amounts`].
    amounts: [GaugeVec; 3],
    seconds: [CounterVec; 3],
    snapshots: GaugeVec,
    snapshot_bytes: GaugeVec,
    limits: GaugeVec,
    /// A scrape empties the series and fills them again.
    scraping: Mutex<()>,
}

impl TeamMetrics {
    pub fn new(gateway: &'static Gateway, fleet: &'static Fleet) -> prometheus::Result<Self> {
        let opts = |name: &str, help: &str| Opts::new(format!("sandyard_fleet_{name}"), help);
        let by_state = |name, help| GaugeVec::new(opts(name, help), &["team", "state"]);
        let counter = |name, help| CounterVec::new(opts(name, help), &["team"]);
        Ok(Self {
            gateway,
            fleet,
            amounts: [
                by_state("sandboxes", "Sandboxes that are running, or stopped and so without a pod.")?,
                by_state("cpu_cores", "The sum of those sandboxes' limits on CPU.")?,
                by_state("memory_bytes", "The sum of those sandboxes' limits on memory.")?,
            ],
            seconds: [
                counter("sandbox_seconds_total", "The time for which sandboxes have run.")?,
                counter("cpu_core_seconds_total", "That time, multiplied by each sandbox's limit on CPU.")?,
                counter("memory_byte_seconds_total", "That time, multiplied by each sandbox's limit on memory.")?,
            ],
            snapshots: GaugeVec::new(opts("snapshots", "Snapshots."), &["team"])?,
            snapshot_bytes: GaugeVec::new(opts("snapshot_bytes", "The sum of the snapshots' sizes."), &["team"])?,
            limits: GaugeVec::new(opts("limit", "The most that a team may have."), &["team", "resource"])?,
            scraping: Mutex::default(),
        })
    }

    fn gauges(&self) -> impl Iterator<Item = &GaugeVec> {
        self.amounts.iter().chain([&self.snapshots, &self.snapshot_bytes, &self.limits])
    }

    fn fill(&self, team: &str, meter: &Meter, now: Instant) {
        for (state, usage) in [("running", meter.running), ("stopped", meter.held - meter.running)] {
            for (gauge, amount) in self.amounts.iter().zip(usage.amounts()) {
                gauge.with_label_values(&[team, state]).set(amount);
            }
        }
        for (counter, seconds) in self.seconds.iter().zip(meter.seconds_at(now)) {
            counter.with_label_values(&[team]).inc_by(seconds);
        }
        let limits = Team::new(self.gateway, self.fleet, team.into()).limits();
        for (resource, limit) in [
            ("sandboxes", limits.max_sandboxes.map(|most| most as f64)),
            ("cpu_cores", limits.max_cpu.map(|most| usage::millicores(&most) as f64 / 1000.)),
            ("memory_bytes", limits.max_memory.map(|most| usage::bytes(&most) as f64)),
            ("snapshots", limits.max_snapshots.map(|most| most as f64)),
        ] {
            if let Some(limit) = limit {
                self.limits.with_label_values(&[team, resource]).set(limit);
            }
        }
    }
}

impl Collector for TeamMetrics {
    fn desc(&self) -> Vec<&Desc> {
        self.gauges().flat_map(Collector::desc).chain(self.seconds.iter().flat_map(Collector::desc)).collect()
    }

    fn collect(&self) -> Vec<MetricFamily> {
        let _scraping = self.scraping.lock();
        self.gauges().for_each(GaugeVec::reset);
        self.seconds.iter().for_each(CounterVec::reset);
        // A team's counters start at 0 before its first sandbox, or Prometheus would miss their first increase.
        let unused = self.gateway.keyring.team_names().into_iter().map(|team| (Box::from(&*team), Meter::default()));
        let meters: BTreeMap<Box<str>, Meter> = unused.chain(self.gateway.index.meters()).collect();
        let now = Instant::now();
        meters.iter().for_each(|(team, meter)| self.fill(team, meter, now));
        for snapshot in self.fleet.snapshots.filter(|_| true) {
            let size = snapshot.status.as_ref().and_then(|status| status.size_bytes).unwrap_or_default();
            self.snapshots.with_label_values(&[team_of(&snapshot)]).inc();
            self.snapshot_bytes.with_label_values(&[team_of(&snapshot)]).add(size as f64);
        }
        self.gauges().flat_map(Collector::collect).chain(self.seconds.iter().flat_map(Collector::collect)).collect()
    }
}
