//! Estimates a pod's memory under gVisor, whose cgroup files lack the counts.

use std::fs::File;
use std::sync::atomic::{AtomicU64, Ordering};

use super::memory_usage::{SHM, Usage, reread};

/// gVisor's own processes count against the pod's limit, and nothing inside shows them. They take about 50 MiB. The
/// rest is for what a program fills unseen, since gVisor counts pages every 10 ms at most.
const OWN_BYTES: u64 = 64 << 20;
const BYTES_PER_PROCESS: u64 = 256 << 10;
/// gVisor keeps the heap that it needed for processes that have ended.
const KEPT_BYTES_PER_PROCESS: u64 = 256 << 10;

// All meters share these, since guards that disagree about the usage would act twice.
static MOST_PROCESSES: AtomicU64 = AtomicU64::new(0);
static HIGHEST_LIMIT: AtomicU64 = AtomicU64::new(0);

pub struct GvisorMeter {
    /// It is about this pod alone, and has too few of the usual lines for `procfs`.
    meminfo: File,
    /// `/dev/shm`, if the node provides it. `meminfo` then leaves it out.
    outer_shm: Option<File>,
}

impl GvisorMeter {
    pub fn new() -> Option<Self> {
        let is_outer = |shm: &File| rustix::fs::fstatfs(shm).is_ok_and(|it| it.f_type != libc::TMPFS_MAGIC);
        let outer_shm = File::open(SHM).ok().filter(is_outer);
        Some(Self { meminfo: File::open("/proc/meminfo").ok()?, outer_shm })
    }

    /// gVisor's total never follows a resize, and is the node's unless it was started in the pod's own cgroup. So a
    /// given `limit` comes first.
    pub fn read(&self, limit: Option<u64>, processes: u64) -> Option<Usage> {
        let mut buffer = [0; 4096];
        let meminfo = reread(&self.meminfo, &mut buffer)?;
        let bytes = |name: &str| {
            let kibibytes = meminfo.lines().find_map(|line| line.strip_prefix(name))?.split_whitespace().next()?;
            Some(kibibytes.parse::<u64>().ok()? << 10)
        };
        let limit = limit.or_else(|| bytes("MemTotal:")).filter(|limit| *limit > 0)?;
        let own =
            OWN_BYTES + processes * BYTES_PER_PROCESS + raise(&MOST_PROCESSES, processes) * KEPT_BYTES_PER_PROCESS;
        let outer = self.outer_shm_bytes(raise(&HIGHEST_LIMIT, limit)).unwrap_or(0);
        let used = bytes("Active(anon):")? + outer + own.min(limit / 2);
        Some(Usage { limit, used, shared: bytes("Shmem:")? + outer })
    }

    fn outer_shm_bytes(&self, limit: u64) -> Option<u64> {
        let shm = rustix::fs::fstatvfs(self.outer_shm.as_ref()?).ok()?;
        // gVisor hides the type of a node's file system. One that is larger than the memory is a disk.
        (shm.f_blocks * shm.f_bsize <= limit).then(|| shm.f_blocks.saturating_sub(shm.f_bfree) * shm.f_bsize)
    }
}

fn raise(highest: &AtomicU64, value: u64) -> u64 {
    highest.fetch_max(value, Ordering::Relaxed).max(value)
}
