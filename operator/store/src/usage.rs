//! The size limits. Use is what the latest collection counted, plus what this replica has taken in since.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicBool, Ordering};

use jiff::Timestamp;
use parking_lot::Mutex;
use sandyard_protocol::store::{Code, Grant, MAX_OBJECTS, ObjectId};
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result, refuse};

/// What a sandbox may still upload when there is no room, as deleting files takes a new manifest too.
pub const ALLOWANCE_BYTES: u64 = 32 << 20;
/// What an upload counts as at least, since it takes a block and an inode.
const MIN_UPLOAD_BYTES: u64 = 4096;
/// Saves stop growing this far from the end of a volume, so that allowances and records still fit.
const MAX_RESERVE_BYTES: u64 = 256 << 20;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub sandbox: u64,
    pub team: u64,
    /// The size of the volume. Some provisioners do not enforce it, and would let the store fill the node's disk.
    pub capacity: Option<u64>,
}

/// What a collection counted. Replicas share it through the backend.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Report {
    /// When a replica last began a collection. It tells the others not to.
    pub started_at: Timestamp,
    pub counted_at: Timestamp,
    /// When a collection last ended with no failure.
    pub succeeded_at: Timestamp,
    pub stored_bytes: u64,
    /// By namespace, then by team. Sandboxes with no team are under the empty name.
    pub teams: BTreeMap<String, BTreeMap<String, u64>>,
}

pub struct Usage {
    pub limits: Limits,
    counts: Mutex<Counts>,
    collection_requested: AtomicBool,
}

#[derive(Default)]
struct Counts {
    counted_at: Timestamp,
    stored_bytes: u64,
    teams: HashMap<(String, String), u64>,
    sandboxes: HashMap<(String, String), Uploads>,
}

#[derive(Default)]
struct Uploads {
    batch: String,
    batch_bytes: u64,
    batch_objects: usize,
    /// In all batches. Without a limit on it, saving and dropping objects could outrun the collector.
    since_collection: u64,
}

fn team_of(grant: &Grant) -> (String, String) {
    (grant.namespace.clone(), grant.team.clone().unwrap_or_default())
}

fn sandbox_of(grant: &Grant) -> (String, String) {
    (grant.namespace.clone(), grant.id.clone())
}

impl Usage {
    pub fn new(limits: Limits) -> Self {
        Self { limits, counts: Mutex::default(), collection_requested: false.into() }
    }

    /// Starts counting again from `report`, unless it has done so before.
    pub fn adopt(&self, report: &Report) {
        let mut counts = self.counts.lock();
        if report.counted_at > counts.counted_at {
            let teams = report.teams.iter().flat_map(|(namespace, teams)| {
                teams.iter().map(|(team, bytes)| ((namespace.clone(), team.clone()), *bytes))
            });
            *counts = Counts {
                counted_at: report.counted_at,
                stored_bytes: report.stored_bytes,
                teams: teams.collect(),
                sandboxes: HashMap::new(),
            };
        }
    }

    pub fn stored_bytes(&self) -> u64 {
        self.counts.lock().stored_bytes
    }

    /// How much more fits on the volume, given what its file system has `free`.
    pub fn available_bytes(&self, free: Option<u64>) -> Option<u64> {
        self.available_bytes_given(self.stored_bytes(), free)
    }

    /// Asks for the next collection to come early.
    pub fn request_collection(&self) {
        self.collection_requested.store(true, Ordering::Relaxed);
    }

    pub fn take_collection_request(&self) -> bool {
        self.collection_requested.swap(false, Ordering::Relaxed)
    }

    pub(crate) fn knows_batch(&self, grant: &Grant, batch: &str) -> bool {
        self.counts.lock().sandboxes.get(&sandbox_of(grant)).is_some_and(|uploads| uploads.batch == batch)
    }

    pub(crate) fn note_batch(&self, grant: &Grant, batch: &str, sizes: &HashMap<ObjectId, u64>) {
        let mut counts = self.counts.lock();
        let uploads = counts.sandboxes.entry(sandbox_of(grant)).or_default();
        if uploads.batch != batch {
            (uploads.batch, uploads.batch_bytes, uploads.batch_objects) =
                (batch.to_owned(), sizes.values().sum(), sizes.len());
        }
    }

    /// Counts an upload, if it may be stored.
    pub(crate) fn admit_upload(&self, grant: &Grant, size: u64, free: Option<u64>) -> Result<()> {
        let charge = size.max(MIN_UPLOAD_BYTES);
        let mut counts = self.counts.lock();
        let shortage = self.shortage(&counts, grant, charge, free);
        let uploads = counts.sandboxes.entry(sandbox_of(grant)).or_default();
        let (batch_bytes, since_collection) = (uploads.batch_bytes + size, uploads.since_collection + charge);
        if batch_bytes > self.limits.sandbox || uploads.batch_objects >= MAX_OBJECTS {
            self.request_collection();
            return Err(self.over_sandbox_limit());
        }
        if since_collection > self.limits.sandbox.saturating_add(ALLOWANCE_BYTES) {
            self.request_collection();
            return Err(refuse(Code::Unavailable, "this sandbox saves faster than the store deletes its old files"));
        }
        if let Some(shortage) = shortage {
            self.request_collection();
            let is_disk_full = free.is_some_and(|free| free < charge + self.reserve() / 4);
            if is_disk_full || batch_bytes.max(since_collection) > ALLOWANCE_BYTES {
                return Err(shortage);
            }
        }
        (uploads.batch_bytes, uploads.since_collection) = (batch_bytes, since_collection);
        uploads.batch_objects += 1;
        *counts.teams.entry(team_of(grant)).or_default() += charge;
        counts.stored_bytes += charge;
        Ok(())
    }

    /// A save that does not grow is always taken, so that deleting files is a way out.
    pub(crate) fn admit_save(&self, grant: &Grant, before: u64, after: u64, free: Option<u64>) -> Result<()> {
        let refusal = match after {
            _ if after <= before => None,
            _ if after > self.limits.sandbox => Some(self.over_sandbox_limit()),
            _ => self.shortage(&self.counts.lock(), grant, 0, free),
        };
        refusal.inspect(|_| self.request_collection()).map_or(Ok(()), Err)
    }

    /// A snapshot adds no object, but keeps those that later saves would drop.
    pub(crate) fn admit_snapshot(&self, grant: &Grant) -> Result<()> {
        let refusal = self.over_team_limit(&self.counts.lock(), grant, 0);
        refusal.inspect(|_| self.request_collection()).map_or(Ok(()), Err)
    }

    fn reserve(&self) -> u64 {
        self.limits.capacity.map_or(MAX_RESERVE_BYTES, |capacity| (capacity / 20).min(MAX_RESERVE_BYTES))
    }

    fn available_bytes_given(&self, stored_bytes: u64, free: Option<u64>) -> Option<u64> {
        self.limits.capacity.map(|capacity| capacity.saturating_sub(stored_bytes)).into_iter().chain(free).min()
    }

    /// Why there is no room for `more` bytes, if there is none.
    fn shortage(&self, counts: &Counts, grant: &Grant, more: u64, free: Option<u64>) -> Option<Error> {
        let is_full =
            self.available_bytes_given(counts.stored_bytes, free).is_some_and(|room| room < more + self.reserve());
        let full = "the store's volume is full: delete files, sandboxes or snapshots, or raise store.volume.size";
        self.over_team_limit(counts, grant, more).or_else(|| is_full.then(|| refuse(Code::Full, full)))
    }

    fn over_team_limit(&self, counts: &Counts, grant: &Grant, more: u64) -> Option<Error> {
        (counts.teams.get(&team_of(grant)).unwrap_or(&0) + more > self.limits.team).then(|| {
            let (owner, limit) = (if grant.team.is_some() { "team" } else { "namespace" }, describe(self.limits.team));
            let remedy = "delete files, sandboxes or snapshots, or raise store.maxTeamSize";
            refuse(Code::TeamLimit, format!("this {owner}'s saved files are over their limit of {limit}: {remedy}"))
        })
    }

    fn over_sandbox_limit(&self) -> Error {
        let (limit, remedy) = (describe(self.limits.sandbox), "delete some, or raise store.maxSandboxSize");
        refuse(Code::SandboxLimit, format!("this sandbox's files are over their limit of {limit}: {remedy}"))
    }
}

/// A size as the chart would write it.
fn describe(bytes: u64) -> String {
    let units = [(40, "Ti"), (30, "Gi"), (20, "Mi"), (10, "Ki")];
    match units.into_iter().find(|(shift, _)| bytes.trailing_zeros() >= *shift) {
        Some((shift, unit)) => format!("{}{unit}", bytes >> shift),
        None => format!("{bytes} bytes"),
    }
}
