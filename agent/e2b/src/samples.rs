//! The recent use of CPU, memory and disk, which E2B's control plane reports as a sandbox's metrics.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Json;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use parking_lot::Mutex;
use procfs::{Current, Meminfo};
use sandyard_core::{Context, Registry, cgroup};
use sandyard_extensions::observe::CgroupUsage;
use sandyard_protocol::e2b::{SAMPLES_PATH, SANDBOX_ID_VARIABLE};
use serde::Serialize;

const INTERVAL: Duration = Duration::from_secs(5);
/// An hour's worth.
const MAX_SAMPLES: usize = 720;

/// Sizes are in bytes.
#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
struct Sample {
    timestamp: jiff::Timestamp,
    timestamp_unix: i64,
    cpu_count: usize,
    /// Of all its CPUs, since the sample before.
    cpu_used_pct: f64,
    mem_used: u64,
    mem_total: u64,
    mem_cache: u64,
    disk_used: u64,
    disk_total: u64,
}

struct Samples {
    context: Context,
    kept: VecDeque<Sample>,
    /// When the last was taken, and the microseconds of CPU used until then.
    last: Option<(Instant, u64)>,
}

pub fn register(registry: &mut Registry) {
    let context = registry.context().clone();
    let samples = Arc::new(Mutex::new(Samples { context: context.clone(), kept: VecDeque::new(), last: None }));
    registry.api(samples.clone()).get(SAMPLES_PATH, list).unlisted().passive();
    registry.on_bound(move || {
        // Other sandboxes have no reader for them, and stay idle.
        if context.env(SANDBOX_ID_VARIABLE).is_some() {
            tokio::spawn(sample_periodically(samples.clone()));
        }
        std::future::ready(())
    });
}

async fn sample_periodically(samples: Arc<Mutex<Samples>>) {
    loop {
        samples.lock().take();
        tokio::time::sleep(INTERVAL).await;
    }
}

async fn list(State(samples): State<Arc<Mutex<Samples>>>) -> Response {
    let mut samples = samples.lock();
    if samples.last.is_none_or(|(taken, _)| taken.elapsed() > 2 * INTERVAL) {
        samples.take();
    }
    Json(&samples.kept).into_response()
}

impl Samples {
    /// Takes none if the container's control group cannot be read.
    fn take(&mut self) {
        let membership = std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        let Some(usage) = CgroupUsage::read(Path::new(cgroup::MOUNT), &membership) else { return };
        let cpu_count = std::thread::available_parallelism().map_or(1, usize::from);
        let share = self.last.replace((Instant::now(), usage.cpu_usage_usec)).map_or(0.0, |(taken, used)| {
            usage.cpu_usage_usec.saturating_sub(used) as f64 / 1e6 / taken.elapsed().as_secs_f64() / cpu_count as f64
        });
        let disk = rustix::fs::statvfs(self.context.home()).ok();
        let (blocks, free, block_bytes) = disk.map_or((0, 0, 0), |it| (it.f_blocks, it.f_bfree, it.f_frsize));
        let (now, mem_cache) = (jiff::Timestamp::now(), usage.memory_file_bytes.unwrap_or(0));
        if self.kept.len() == MAX_SAMPLES {
            self.kept.pop_front();
        }
        self.kept.push_back(Sample {
            timestamp: jiff::Timestamp::from_second(now.as_second()).unwrap_or(now),
            timestamp_unix: now.as_second(),
            cpu_count,
            cpu_used_pct: (share.min(1.0) * 10_000.0).round() / 100.0,
            mem_used: usage.mem_current_bytes.saturating_sub(mem_cache),
            mem_total: usage.mem_max_bytes.unwrap_or_else(|| Meminfo::current().map_or(0, |it| it.mem_total)),
            mem_cache,
            disk_used: blocks.saturating_sub(free) * block_bytes,
            disk_total: blocks * block_bytes,
        });
    }
}
