//! One reading of the sandbox's CPU, memory, disks and processes.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Instant;

use procfs::process::Process;
use procfs::{Current, Uptime};
use sandyard_core::{User, cgroup, users};
use schemars::JsonSchema;
use serde::Serialize;

use super::{CgroupUsage, ObserveError, percent};

#[derive(Clone, Serialize, JsonSchema)]
pub struct Sample {
    pub captured_at: String,
    pub cgroup: CgroupUsage,
    pub disk: Vec<DiskUsage>,
    /// Those with the most resident memory first.
    pub top_processes: Vec<ProcessUsage>,
    /// By the kernel and by the memory guard together.
    #[serde(skip)]
    pub memory_kills: u64,
}

#[derive(Clone, Serialize, JsonSchema)]
pub struct DiskUsage {
    pub path: String,
    used_bytes: u64,
    total_bytes: u64,
    free_bytes: u64,
    /// Of the space that a user who is not root can fill.
    pub usage_pct: f64,
    inode_used: u64,
    inode_total: u64,
    inode_usage_pct: f64,
}

impl DiskUsage {
    fn read(path: &Path) -> Option<Self> {
        let disk = rustix::fs::statvfs(path).ok()?;
        let (used_bytes, free_bytes) =
            (disk.f_blocks.saturating_sub(disk.f_bfree) * disk.f_frsize, disk.f_bavail * disk.f_frsize);
        let inode_used = disk.f_files.saturating_sub(disk.f_ffree);
        Some(Self {
            path: path.to_string_lossy().into(),
            used_bytes,
            total_bytes: disk.f_blocks * disk.f_frsize,
            free_bytes,
            usage_pct: percent(used_bytes as f64, (used_bytes + free_bytes) as f64),
            inode_used,
            inode_total: disk.f_files,
            inode_usage_pct: percent(inode_used as f64, disk.f_files as f64),
        })
    }
}

/// Arguments are left out, since they can hold secrets.
#[derive(Clone, Serialize, JsonSchema)]
pub struct ProcessUsage {
    pid: u32,
    ppid: u64,
    user: String,
    comm: String,
    state: String,
    rss_bytes: u64,
    rss_mib: f64,
    /// Since the last reading; 100 is one whole CPU.
    cpu_pct: Option<f64>,
    threads: u64,
    fds: Option<usize>,
    uptime_sec: f64,
    #[serde(skip)]
    cpu_seconds: f64,
}

impl ProcessUsage {
    fn read(process: &Process, accounts: &[User], system_uptime: f64) -> Option<Self> {
        let (stat, uid) = (process.stat().ok()?, process.uid().ok()?);
        let seconds = |ticks: u64| ticks as f64 / procfs::ticks_per_second() as f64;
        let rss_bytes = stat.rss * procfs::page_size();
        Some(Self {
            pid: stat.pid.cast_unsigned(),
            ppid: stat.ppid.cast_unsigned().into(),
            user: accounts
                .iter()
                .find(|user| user.uid == uid)
                .map_or_else(|| uid.to_string(), |user| user.name.clone()),
            comm: stat.comm,
            state: stat.state.into(),
            rss_bytes,
            rss_mib: rss_bytes as f64 / f64::from(1 << 20),
            cpu_pct: None,
            threads: stat.num_threads.unsigned_abs(),
            fds: None,
            uptime_sec: (system_uptime - seconds(stat.starttime)).max(0.0),
            cpu_seconds: seconds(stat.utime + stat.stime),
        })
    }
}

/// Remembers its last reading, from which the next one's rates follow.
pub struct Sampler {
    disks: Vec<PathBuf>,
    process_rows: usize,
    last: Option<(Instant, u64)>,
    cpu_seconds: HashMap<u32, f64>,
}

impl Sampler {
    pub fn new(disks: Vec<PathBuf>, process_rows: usize) -> Self {
        Self { disks, process_rows, last: None, cpu_seconds: HashMap::new() }
    }

    pub fn sample(&mut self) -> Result<Sample, ObserveError> {
        let membership = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        let mut cgroup = CgroupUsage::read(Path::new(cgroup::MOUNT), &membership).ok_or(ObserveError::NoCgroup)?;
        let last = self.last.replace((Instant::now(), cgroup.cpu_usage_usec));
        let last = last.map(|(at, used)| (at.elapsed().as_secs_f64(), used));
        cgroup.cpu_usage_pct =
            last.map(|(elapsed, used)| percent(cgroup.cpu_usage_usec.saturating_sub(used) as f64 / 1e6, elapsed));
        Ok(Sample {
            captured_at: jiff::Timestamp::now().to_string(),
            memory_kills: cgroup.oom_kill.unwrap_or(0) + sandyard_core::process::memory_guard_kills(),
            cgroup,
            disk: self.disks.iter().filter_map(|path| DiskUsage::read(path)).collect(),
            top_processes: if self.process_rows > 0 {
                self.processes(last.map(|(elapsed, _)| elapsed))
            } else {
                Vec::new()
            },
        })
    }

    fn processes(&mut self, elapsed: Option<f64>) -> Vec<ProcessUsage> {
        let (uptime, accounts) = (Uptime::current().map_or(0.0, |it| it.uptime), users::all());
        let all = procfs::process::all_processes().into_iter().flatten().flatten();
        let mut processes: Vec<_> = all.filter_map(|process| ProcessUsage::read(&process, &accounts, uptime)).collect();
        let before =
            std::mem::replace(&mut self.cpu_seconds, processes.iter().map(|row| (row.pid, row.cpu_seconds)).collect());
        processes.sort_by_key(|process| std::cmp::Reverse(process.rss_bytes));
        processes.truncate(self.process_rows);
        for process in &mut processes {
            let used = (process.cpu_seconds - before.get(&process.pid).unwrap_or(&0.0)).max(0.0);
            process.cpu_pct = elapsed.map(|elapsed| percent(used, elapsed));
            let count = || fs::read_dir(format!("/proc/{}/fd", process.pid)).ok().map(Iterator::count);
            process.fds = sandyard_core::privileges::as_owner_of(process.pid, count);
        }
        processes
    }
}
