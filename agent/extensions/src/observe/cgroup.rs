//! What the kernel says of the container's CPU and memory, under cgroup v1 and v2.

use std::path::Path;

use sandyard_core::cgroup::{self, Cgroup, UNLIMITED_FROM};
use schemars::JsonSchema;
use serde::Serialize;

#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct CgroupUsage {
    /// Since the last reading; 100 is one whole CPU.
    pub cpu_usage_pct: Option<f64>,
    pub cpu_usage_usec: u64,
    pub cpu_nr_periods: Option<u64>,
    pub cpu_nr_throttled: Option<u64>,
    pub cpu_throttled_usec: Option<u64>,
    pub mem_current_bytes: u64,
    /// Null if there is no limit.
    pub mem_max_bytes: Option<u64>,
    pub mem_usage_pct: Option<f64>,
    /// How often the limit could not be met. Only cgroup v2 counts it.
    pub oom: Option<u64>,
    pub oom_kill: Option<u64>,
    pub memory_anon_bytes: Option<u64>,
    pub memory_file_bytes: Option<u64>,
    pub memory_shmem_bytes: Option<u64>,
    pub memory_slab_bytes: Option<u64>,
}

impl CgroupUsage {
    /// Reads the cgroup file system at `mount`. `membership` is the text of `/proc/self/cgroup`.
    pub fn read(mount: &Path, membership: &str) -> Option<Self> {
        let usage = if cgroup::is_v2(mount) {
            Self::read_v2(&Cgroup::find(mount, membership, ""))
        } else {
            Self::read_v1(["memory", "cpu", "cpuacct"].map(|name| Cgroup::find(mount, membership, name)))
        }?;
        let mem_usage_pct =
            usage.mem_max_bytes.map(|limit| super::percent(usage.mem_current_bytes as f64, limit as f64));
        Some(Self { mem_usage_pct, ..usage })
    }

    fn read_v2(group: &Cgroup) -> Option<Self> {
        let [cpu, memory, events] = ["cpu.stat", "memory.stat", "memory.events"].map(|file| group.table(file));
        Some(Self {
            cpu_usage_usec: cpu("usage_usec").unwrap_or(0),
            cpu_nr_periods: cpu("nr_periods"),
            cpu_nr_throttled: cpu("nr_throttled"),
            cpu_throttled_usec: cpu("throttled_usec"),
            mem_current_bytes: group.number("memory.current").or_else(|| Some(memory("anon")? + memory("file")?))?,
            mem_max_bytes: group.number("memory.max"),
            oom: events("oom"),
            oom_kill: events("oom_kill"),
            memory_anon_bytes: memory("anon"),
            memory_file_bytes: memory("file"),
            memory_shmem_bytes: memory("shmem"),
            memory_slab_bytes: memory("slab"),
            ..Self::default()
        })
    }

    fn read_v1([memory, cpu, accounting]: [Cgroup; 3]) -> Option<Self> {
        let (cpu, kinds) = (cpu.table("cpu.stat"), memory.table("memory.stat"));
        Some(Self {
            cpu_usage_usec: accounting.number("cpuacct.usage").unwrap_or(0) / 1000,
            cpu_nr_periods: cpu("nr_periods"),
            cpu_nr_throttled: cpu("nr_throttled"),
            cpu_throttled_usec: cpu("throttled_time").map(|nanoseconds| nanoseconds / 1000),
            mem_current_bytes: memory.number("memory.usage_in_bytes")?,
            mem_max_bytes: memory.number("memory.limit_in_bytes").filter(|limit| *limit < UNLIMITED_FROM),
            oom_kill: memory.table("memory.oom_control")("oom_kill"),
            memory_anon_bytes: kinds("total_rss"),
            memory_file_bytes: kinds("total_cache"),
            memory_shmem_bytes: kinds("total_shmem"),
            ..Self::default()
        })
    }
}
