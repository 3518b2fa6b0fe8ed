//! Keeps a sandbox's programs to a share of the node's inotify instances and watches.
//!
//! The kernel counts both by uid, so every sandbox of a node draws on one quota, and a pod without privileges can set
//! no lower one. The file API bounds its own watchers.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::time::Duration;

use sandyard_core::{Context, privileges};

use super::process_table::Member;
use super::{Guard, ProcessTable};

const CHECK_INTERVAL: Duration = Duration::from_secs(5);

pub struct InotifyGuard {
    max_instances: usize,
    max_watches: usize,
}

struct Holder<'a> {
    member: &'a Member,
    /// How many watches each of its instances has.
    instances: Vec<usize>,
}

impl InotifyGuard {
    /// An editor and a development server together must fit, however small the quota.
    pub fn new() -> Option<Self> {
        Some(Self {
            max_instances: (node_quota("max_user_instances")? / 2).clamp(64, 512),
            max_watches: (node_quota("max_user_watches")? / 2).clamp(8192, 524_288),
        })
    }
}

impl Guard for InotifyGuard {
    const NAME: &str = "inotify-guard";

    fn check(&mut self, context: &Context) -> Duration {
        let table = ProcessTable::take(context);
        let mut holders = holders(&table);
        let mut enforce = |what: &str, limit: usize, held: fn(&Holder<'_>) -> usize| {
            // Among equals, the newest goes first.
            holders.sort_by_key(|holder| (held(holder), holder.member.process.started));
            while holders.iter().map(held).sum::<usize>() > limit
                && let Some(largest) = holders.pop()
            {
                table.kill(context, &[largest.member], |killed| {
                    format!(
                        "The sandbox went over its limit of {limit} inotify {what}, so {killed}. Watch fewer files."
                    )
                });
            }
        };
        enforce("instances", self.max_instances, |holder| holder.instances.len());
        enforce("watches", self.max_watches, |holder| holder.instances.iter().sum());
        CHECK_INTERVAL
    }
}

/// `None` under a kernel that is the sandbox's own, such as gVisor.
fn node_quota(name: &str) -> Option<usize> {
    fs::read_to_string(format!("/proc/sys/fs/inotify/{name}")).ok()?.trim().parse().ok()
}

fn holders(table: &ProcessTable) -> Vec<Holder<'_>> {
    let open: HashMap<u32, (&Member, Vec<OsString>)> =
        table.members.iter().map(|it| (it.process.pid, (it, inotify_descriptors(it.process.pid)))).collect();
    let mut holders = Vec::new();
    for (member, descriptors) in open.values() {
        // A forked worker shares the instances of its parent, and the kernel counts them once.
        let parent = open.get(&member.process.parent).filter(|(parent, _)| parent.process.name == member.process.name);
        let own = descriptors.iter().filter(|it| parent.is_none_or(|(_, inherited)| !inherited.contains(it)));
        let instances = Vec::from_iter(own.filter_map(|descriptor| count_watches(member.process.pid, descriptor)));
        holders.extend((!instances.is_empty()).then_some(Holder { member, instances }));
    }
    holders
}

fn inotify_descriptors(pid: u32) -> Vec<OsString> {
    let is_inotify = |path: PathBuf| path.read_link().is_ok_and(|target| target == Path::new("anon_inode:inotify"));
    privileges::as_owner_of(pid, || {
        let descriptors = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
        descriptors.filter(|it| is_inotify(it.path())).map(|it| it.file_name()).collect()
    })
}

fn count_watches(pid: u32, descriptor: &OsString) -> Option<usize> {
    privileges::as_owner_of(pid, || {
        let details = File::open(Path::new(&format!("/proc/{pid}/fdinfo")).join(descriptor)).ok()?;
        Some(BufReader::new(details).lines().map_while(Result::ok).filter(|line| line.starts_with("inotify")).count())
    })
}
