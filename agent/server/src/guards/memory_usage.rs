//! How much memory the container and each process hold that the kernel cannot take back.

use std::collections::HashSet;
use std::fs::File;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::sync::Arc;

use procfs::FromRead;
use procfs::process::{Process, StatM};
use sandyard_core::cgroup::{self, Cgroup};
use sandyard_core::{Context, privileges};
use sandyard_protocol::binding::PodInfo;
use tokio::sync::watch;

use super::memory_gvisor::GvisorMeter;

/// About what the kernel itself needs for a process: its stack, its smallest page tables and its bookkeeping.
const KERNEL_BYTES_PER_PROCESS: u64 = 128 << 10;
/// Each page takes 8 bytes in a page table, and as much again is allowed for tables that are not full.
const BYTES_PER_PAGE_TABLE_BYTE: u64 = 256;
pub const SHM: &str = "/dev/shm";

#[derive(Clone, Copy)]
pub struct Usage {
    pub limit: u64,
    /// Page cache is left out, and files in memory, such as those in `/dev/shm`, are counted.
    pub used: u64,
    /// The part of `used` that is files in memory and shared memory.
    pub shared: u64,
}

/// Its files stay open, since opening one takes memory, for which the kernel may make it wait.
pub struct Meter {
    limit: Option<File>,
    stat: Option<File>,
    is_v2: bool,
    gvisor: Option<GvisorMeter>,
    pod: Option<watch::Receiver<Arc<PodInfo>>>,
}

impl Meter {
    /// There is no context before the server has started.
    pub fn new(context: Option<&Context>) -> Self {
        let (group, is_v2) = (Cgroup::own("memory"), cgroup::is_v2(Path::new(cgroup::MOUNT)));
        let names = [if is_v2 { "memory.max" } else { "memory.limit_in_bytes" }, "memory.stat"];
        let [limit, stat] = names.map(|name| File::open(group.path(name)).ok());
        let is_gvisor = stat.is_none() && sandyard_core::process::is_gvisor();
        let gvisor = is_gvisor.then(GvisorMeter::new).flatten();
        Self { limit, stat, is_v2, gvisor, pod: context.map(Context::pod) }
    }

    pub fn is_gvisor(&self) -> bool {
        self.gvisor.is_some()
    }

    /// `None` with no limit.
    pub fn read(&self, processes: usize) -> Option<Usage> {
        if let Some(gvisor) = &self.gvisor {
            return gvisor.read(self.pod.as_ref().and_then(|pod| pod.borrow().memory_limit_bytes), processes as u64);
        }
        let mut buffer = [0; 4096];
        let limit = reread(self.limit.as_ref()?, &mut buffer)?.trim().parse().ok();
        let limit = limit.filter(|limit| (1..cgroup::UNLIMITED_FROM).contains(limit))?;
        let table = reread(self.stat.as_ref()?, &mut buffer)?;
        let stat = |name: &str| cgroup::look_up(table, name);
        let sum = |names: &[&str]| names.iter().filter_map(|name| stat(name)).sum::<u64>();
        // The lists of anonymous pages hold shared memory too, and not what a program has offered back.
        if self.is_v2 {
            let kernel = sum(&["kernel_stack", "pagetables", "slab_unreclaimable", "sock"]);
            let used = stat("active_anon")? + sum(&["inactive_anon", "unevictable"]) + kernel;
            return Some(Usage { limit, used, shared: sum(&["shmem"]) });
        }
        let pages = stat("total_active_anon")? + sum(&["total_inactive_anon", "total_unevictable"]);
        // Version 1 does not tell the kernel's caches from what it needs.
        let kernel = processes as u64 * KERNEL_BYTES_PER_PROCESS + pages / BYTES_PER_PAGE_TABLE_BYTE;
        Some(Usage { limit, used: pages + kernel, shared: sum(&["total_shmem"]) })
    }
}

pub fn reread<'a>(file: &File, buffer: &'a mut [u8]) -> Option<&'a str> {
    let length = file.read_at(buffer, 0).ok()?;
    str::from_utf8(&buffer[..length]).ok()
}

/// Lets the memory guard run at once however many processes are busy, where that takes nothing from them.
pub fn prepare_priorities() {
    let group = Cgroup::own("cpu");
    // Only the root of a version 1 hierarchy has a release agent.
    let has_own_share =
        group.path("cpu.weight").exists() || group.path("cpu.shares").exists() && !group.path("release_agent").exists();
    if has_own_share && Meter::new(None).read(0).is_some() {
        sandyard_core::process::lower_priority_of_children();
    }
}

pub fn private_bytes(pid: u32) -> u64 {
    let pages = StatM::from_file(format!("/proc/{pid}/statm")).map_or(0, |it| it.resident.saturating_sub(it.shared));
    pages * procfs::page_size() + KERNEL_BYTES_PER_PROCESS
}

/// False once it has begun to exit.
pub fn holds_memory(pid: u32) -> bool {
    private_bytes(pid) > KERNEL_BYTES_PER_PROCESS
}

/// The shared memory that a process has mapped, or the files in memory that it is writing if they are larger.
pub fn shared_bytes(pid: u32) -> u64 {
    let mapped = Process::new(pid.cast_signed()).and_then(|it| it.status()).ok().and_then(|it| it.rssshmem);
    let is_in_memory = |path: &Path| {
        // gVisor hides the type of a node's file system.
        rustix::fs::statfs(path).is_ok_and(|it| it.f_type == libc::TMPFS_MAGIC)
            || std::fs::read_link(path).is_ok_and(|file| file.starts_with(SHM))
    };
    let mut seen = HashSet::new();
    let written: u64 = privileges::as_owner_of(pid, || {
        let files = super::disk_usage::open_for_writing(pid).filter(|(path, _)| is_in_memory(path));
        files.filter(|(_, file)| seen.insert(file.ino())).map(|(_, file)| file.blocks() * 512).sum()
    });
    written.max(mapped.unwrap_or(0) << 10)
}
