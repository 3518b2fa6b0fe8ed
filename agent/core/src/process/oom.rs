//! Makes children the kernel's first choice when memory runs out.
//!
//! A child inherits its parent's score, so the agent raises its own for the instant of the spawn. That needs no step
//! between fork and exec, and unlike a write after the spawn it cannot miss a grandchild.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

use crate::cgroup::Cgroup;

const MAX_OOM_SCORE: &[u8] = b"1000";

struct Score {
    file: File,
    normal: String,
    spawning: Mutex<usize>,
}

static SCORE: LazyLock<Option<Score>> = LazyLock::new(|| {
    let file = File::options().read(true).write(true).open("/proc/self/oom_score_adj").ok()?;
    let normal = std::io::read_to_string(&file).ok()?;
    Some(Score { file, normal, spawning: Mutex::new(0) })
});

static GUARD_KILLS: AtomicU64 = AtomicU64::new(0);

/// How many times the memory guard has killed a job or a process of one. The kernel's own count leaves these out.
pub fn memory_guard_kills() -> u64 {
    GUARD_KILLS.load(Ordering::Relaxed)
}

pub fn count_memory_guard_kills(jobs: usize) {
    GUARD_KILLS.fetch_add(jobs as u64, Ordering::Relaxed);
}

/// How many processes of this container the kernel has killed for lack of memory.
pub fn kernel_kills() -> u64 {
    let group = Cgroup::own("memory");
    ["memory.events", "memory.oom_control"].iter().find_map(|file| group.table(file)("oom_kill")).unwrap_or(0)
}

/// Whether the kernel has killed a process since this was last asked. It does not tell which.
pub(super) fn take_kernel_kill() -> bool {
    static SEEN: AtomicU64 = AtomicU64::new(0);
    let kills = kernel_kills();
    SEEN.fetch_max(kills, Ordering::Relaxed) < kills
}

/// Opens the score's file, which a process can no longer do once it has made itself undumpable.
pub fn prepare_oom_score() {
    LazyLock::force(&SCORE);
    take_kernel_kill();
}

/// Calls `spawn` so that the process it starts is killed before the agent.
pub(super) fn as_oom_victim<T>(spawn: impl FnOnce() -> T) -> T {
    let _raised = SCORE.as_ref().map(RaisedScoreGuard::new);
    spawn()
}

struct RaisedScoreGuard(&'static Score);

impl RaisedScoreGuard {
    fn new(score: &'static Score) -> Self {
        let mut spawning = score.spawning.lock();
        if *spawning == 0 {
            let _ = score.file.write_at(MAX_OOM_SCORE, 0);
        }
        *spawning += 1;
        Self(score)
    }
}

impl Drop for RaisedScoreGuard {
    fn drop(&mut self) {
        let mut spawning = self.0.spawning.lock();
        *spawning -= 1;
        if *spawning == 0 {
            let _ = self.0.file.write_at(self.0.normal.as_bytes(), 0);
        }
    }
}
