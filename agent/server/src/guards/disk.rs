//! Stops whatever is filling the sandbox's disk allowance, before the kubelet evicts the pod and its files with it.
//!
//! Counting files is slow, so the guard follows the free space of the node's disk, and counts only when so much has
//! gone that this sandbox could have reached its reserve.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant, SystemTime};

use sandyard_core::{Context, JobKind, privileges};

use super::disk_usage::{DiskScan, FileId, LargeFile, Storage, open_for_writing, written_bytes};
use super::process_table::{self, Member, ProcessTable};
use super::{Guard, format_size, halfway, time_to_fill};

const BYTES_PER_SECOND: u64 = 4 << 30;
const MIN_RESERVE_BYTES: u64 = 16 << 20;
const MAX_RESERVE_BYTES: u64 = 1 << 30;
const MIN_INTERVAL: Duration = Duration::from_millis(5);
/// A neighbour's deleting can hide our writing, so it also counts this often while the sandbox is in use.
const RECOUNT_AFTER: Duration = Duration::from_secs(5);
/// But between counts it waits this many times as long as a count takes.
const INTERVAL_FACTOR: u32 = 200;
/// A file that changed this recently is being written.
const RECENT: Duration = Duration::from_secs(2);
/// A job that has written less is not what fills the disk.
const MIN_WRITER_BYTES: u64 = 64 << 10;
/// How the file API names what it is still writing.
const STAGED_PREFIX: &str = ".sandyard-";

pub struct DiskGuard {
    storage: Storage,
    limit: u64,
    scan: DiskScan,
    scanned_at: Instant,
    scan_duration: Duration,
    free_bytes: Vec<u64>,
    /// The free space that the disks have lost since the last scan.
    lost: u64,
    /// The usage at which it acts next, while usage stays within the reserve after it has acted.
    raised: Option<u64>,
    /// What each process had written at the last scan, if usage was near the reserve then.
    written: Option<HashMap<u32, u64>>,
}

/// A large file, and how much it has grown since the previous scan.
type Grown<'a> = (FileId, &'a LargeFile, u64);

impl DiskGuard {
    pub fn new(context: &Context, container_started: SystemTime) -> Option<Self> {
        let pod = context.pod().borrow().clone();
        let limit = pod.disk_limit_bytes?;
        let storage = Storage::new(context.home(), pod.has_workspace, container_started);
        Some(Self {
            free_bytes: storage.free_bytes(),
            storage,
            limit,
            scan: DiskScan::default(),
            scanned_at: Instant::now(),
            scan_duration: Duration::ZERO,
            lost: 0,
            raised: None,
            written: None,
        })
    }

    fn reserve(&self) -> u64 {
        (self.limit / 10).clamp(MIN_RESERVE_BYTES, MAX_RESERVE_BYTES).min(self.limit / 4)
    }

    fn threshold(&self) -> u64 {
        self.raised.unwrap_or(self.limit - self.reserve())
    }

    fn is_near_reserve(&self, used: u64) -> bool {
        used >= self.limit - 2 * self.reserve()
    }

    /// Returns the previous scan.
    fn count(&mut self) -> DiskScan {
        let began = Instant::now();
        let before = std::mem::replace(&mut self.scan, self.storage.scan());
        (self.scanned_at, self.scan_duration, self.lost) = (Instant::now(), began.elapsed(), 0);
        if self.scan.used < self.limit - self.reserve() {
            self.raised = None;
        }
        before
    }

    fn explain(&self, consequence: &str) -> String {
        let limit = format_size(self.limit);
        format!(
            "The sandbox's disk is nearly full: its limit (ephemeral-storage) is {limit}, whatever `df` shows\
             {consequence}. Delete some files."
        )
    }

    fn grown<'a>(&'a self, before: &DiskScan) -> Vec<Grown<'a>> {
        let earlier = |id: &FileId| before.large_files.get(id).map_or(0, |file| file.bytes);
        let files = self.scan.large_files.iter().map(|(id, file)| (*id, file, file.bytes.saturating_sub(earlier(id))));
        let mut grown = Vec::from_iter(files.filter(|(.., growth)| *growth > 0));
        grown.sort_by_key(|(_, file, _)| Reverse(file.changed));
        grown
    }

    fn act(&mut self, context: &Context, before: &DiskScan) {
        let table = ProcessTable::take(context);
        let enough = self.scan.used.saturating_sub(before.used) / 4;
        let is_stopped = self.stop_large_writers(context, &table, &self.grown(before), enough)
            || self.stop_busiest_writer(context, &table, enough);
        // A write that was in progress may have gone on.
        self.count();
        if self.scan.used > self.limit {
            self.shorten_files(context, before);
            self.count();
        } else if !is_stopped && self.scan.used >= self.threshold() {
            context.notices().add(self.explain(""));
        }
        if self.scan.used >= self.threshold() {
            self.raised = Some(halfway(self.scan.used, self.limit - self.reserve() / 4));
        }
    }

    /// Stops those that are adding to a large file.
    fn stop_large_writers(&self, context: &Context, table: &ProcessTable, grown: &[Grown<'_>], enough: u64) -> bool {
        let is_recent = |file: &LargeFile| file.changed.elapsed().unwrap_or_default() < RECENT + self.scan_duration;
        let active = Vec::from_iter(grown.iter().filter(|(_, file, growth)| is_recent(file) && *growth >= enough));
        let mut is_stopped = false;
        for (_, file, _) in &active {
            // The agent cannot kill itself, but a write whose file is gone fails.
            if file.path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(STAGED_PREFIX)) {
                context.notices().add(self.explain(", so a file that the API was writing was dropped"));
                is_stopped |= std::fs::remove_file(&file.path).is_ok();
            }
        }
        let is_writing = |member: &&Member| {
            open_for_writing(member.process.pid)
                .any(|(_, it)| active.iter().any(|(id, ..)| *id == (it.dev(), it.ino())))
        };
        let writers = Vec::from_iter(table.members.iter().filter(is_writing).map(|it| it.process.pid));
        for job in table.heaviest_jobs(|it| u64::from(writers.contains(&it.process.pid)), u64::MAX) {
            self.kill(context, table, &job);
            is_stopped = true;
        }
        is_stopped
    }

    /// Stops the job that has written most since the previous scan, which catches one that makes many small files.
    fn stop_busiest_writer(&self, context: &Context, table: &ProcessTable, enough: u64) -> bool {
        let Some(earlier) = &self.written else { return false };
        let since = |pid: u32| (pid, written_bytes(pid).saturating_sub(*earlier.get(&pid).unwrap_or(&0)));
        let written: HashMap<u32, u64> = table.members.iter().map(|it| since(it.process.pid)).collect();
        let weight = |member: &Member| written[&member.process.pid];
        let job = table.heaviest_jobs(weight, 0).pop();
        let job = job.filter(|job| job.iter().copied().map(weight).sum::<u64>() >= enough.max(MIN_WRITER_BYTES));
        job.inspect(|job| self.kill(context, table, job)).is_some()
    }

    /// Kills the whole job, or a loop would start the next writer. A terminal's shell goes only as a last resort.
    fn kill(&self, context: &Context, table: &ProcessTable, job: &[&Member]) {
        let is_last_resort = self.raised.is_some() && self.scan.used >= self.limit - self.reserve() / 2;
        let is_host_writing = job[0].is_host() && job[0].kind != Some(JobKind::Terminal);
        let victims = if is_last_resort || is_host_writing { job.to_vec() } else { process_table::without_host(job) };
        table.kill(context, &victims, |killed| self.explain(&format!(", so {killed}")));
    }

    /// Truncates the newest writes, as a full disk would have refused them. An eviction would lose these files
    /// entirely.
    fn shorten_files(&self, context: &Context, before: &DiskScan) {
        let mut excess = self.scan.used - (self.limit - self.reserve());
        let table = ProcessTable::take(context);
        let pids = table.members.iter().map(|it| it.process.pid).chain([std::process::id()]);
        // One that is still being written would be left with a hole that nobody notices.
        let open = Vec::from_iter(pids.flat_map(open_for_writing).map(|(_, file)| (file.dev(), file.ino())));
        let enough = excess / 4;
        for (id, file, growth) in self.grown(before) {
            if excess == 0 || growth < enough || open.contains(&id) {
                continue;
            }
            let cut = growth.min(excess);
            let shorten = |opened: std::fs::File| opened.set_len(opened.metadata()?.len().saturating_sub(cut));
            if std::fs::File::options().write(true).open(&file.path).and_then(shorten).is_ok() {
                excess -= cut;
                context.notices().add(self.explain(&format!(", so {:?} was cut short", file.path)));
            }
        }
    }
}

impl Guard for DiskGuard {
    const NAME: &str = "disk-guard";

    /// Files that already exist, as after a restart, do not count as new writes.
    fn prepare(&mut self) {
        // Every account's files count.
        privileges::keep_root();
        self.count();
    }

    fn check(&mut self, context: &Context) -> Duration {
        let before = std::mem::replace(&mut self.free_bytes, self.storage.free_bytes());
        let lost = before.iter().zip(&self.free_bytes).map(|(before, now)| before.saturating_sub(*now));
        self.lost += lost.max().unwrap_or(0);
        let since = self.scanned_at.elapsed();
        let is_due =
            since > RECOUNT_AFTER.max(self.scan_duration * INTERVAL_FACTOR) && context.activity().idle_for() < since;
        let at_most = self.scan.used + self.lost;
        let is_close = at_most >= self.threshold() || self.written.is_none() && self.is_near_reserve(at_most);
        if is_due || is_close && since >= self.scan_duration {
            let before = self.count();
            if self.scan.used >= self.threshold() {
                self.act(context, &before);
            }
            let written = |member: &Member| (member.process.pid, written_bytes(member.process.pid));
            let is_near = self.is_near_reserve(self.scan.used);
            self.written = is_near.then(|| ProcessTable::take(context).members.iter().map(written).collect());
        }
        time_to_fill(self.threshold().saturating_sub(self.scan.used + self.lost), BYTES_PER_SECOND).max(MIN_INTERVAL)
    }
}
