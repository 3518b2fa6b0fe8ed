//! Opening a sandbox's files, and committing a save. Each reads the sandbox's record, decides, and swaps it, so any
//! number of replicas can serve one sandbox.

use std::cmp::Ordering;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use futures::TryStreamExt;
use jiff::Timestamp;
use parking_lot::RwLock;
use sandyard_protocol::store::{Code, Commit, Grant, MAX_OBJECTS, ObjectId, Opened, Refusal, Save};

use crate::backend::{Backend, Version};
use crate::deletions::Deletions;
use crate::downloads::Downloads;
use crate::error::{Error, Result, refuse};
use crate::layout::{self, Kind};
use crate::record::{Files, Record, State, new_batch};
use crate::usage::{Limits, Usage};

/// How often a call starts again because another changed the record first.
pub(crate) const MAX_ATTEMPTS: usize = 8;

pub type Clock = Arc<dyn Fn() -> Timestamp + Send + Sync>;

pub struct Store {
    pub backend: Backend,
    pub usage: Usage,
    pub deletions: Deletions,
    pub(crate) downloads: Downloads,
    pub(crate) clock: Clock,
    installation: RwLock<String>,
}

impl Store {
    pub fn new(backend: Backend, limits: Limits, clock: Clock) -> Self {
        let (usage, deletions) = (Usage::new(limits), Deletions::default());
        Self { backend, usage, deletions, downloads: Downloads::default(), clock, installation: RwLock::default() }
    }

    /// Takes a name that a cluster which is rebuilt from a backup does not share with the original.
    pub fn set_installation(&self, name: &str) {
        name.clone_into(&mut self.installation.write());
    }

    pub(crate) fn installation(&self) -> String {
        self.installation.read().clone()
    }

    pub async fn open(&self, grant: &Grant) -> Result<Opened> {
        let limit_bytes = self.usage.limits.sandbox;
        if grant.read_only {
            return Ok(Opened { save: self.initial_files(grant).await?.save, limit_bytes });
        }
        self.check_not_deleted(grant)?;
        for _ in 0..MAX_ATTEMPTS {
            let (files, version) = match self.sandbox(grant).await? {
                Some((record, _)) if record.epoch > grant.epoch => return Err(replaced()),
                Some((record, _)) if record.epoch == grant.epoch && record.unused_since.is_some() => {
                    return Err(unused());
                }
                Some((record, version)) => (record.files, Some(version)),
                None => (self.initial_files(grant).await?, None),
            };
            let save = files.save.clone();
            if self.start_batch(grant, files, version.as_ref()).await? {
                return Ok(Opened { save, limit_bytes });
            }
        }
        Err(contended())
    }

    /// What an open would restore.
    pub async fn latest(&self, grant: &Grant) -> Result<Option<Save>> {
        Ok(self.current_files(grant).await?.save)
    }

    pub async fn commit(&self, grant: &Grant, commit: &Commit) -> Result<Save> {
        let mut ids: Vec<_> = commit.objects.iter().copied().chain([commit.manifest]).collect();
        ids.sort_unstable();
        ids.dedup();
        if ids.len() > MAX_OBJECTS {
            let message = format!("a save may have {MAX_OBJECTS} objects, and this one has {}", ids.len());
            return Err(refuse(Code::SandboxLimit, message));
        }
        for _ in 0..MAX_ATTEMPTS {
            let (record, version) = self.writable(grant).await?;
            let batch = record.batch.as_deref().unwrap_or_default();
            let uploaded = self.uploads(grant, batch).await?;
            let objects = locate(&ids, &record.files, batch, &uploaded)?;
            let bytes = objects.values().flat_map(BTreeMap::values).sum();
            if let Err(refusal) = self.usage.admit_save(grant, record.files.bytes(), bytes, self.backend.free_bytes()) {
                return Err(self.discard_uploads(grant, record, &version, refusal).await);
            }
            let save = Save {
                manifest: commit.manifest,
                saved_at_ms: (self.clock)().as_millisecond(),
                bytes,
                image: grant.image.clone(),
                without_workspace: commit.without_workspace,
            };
            if self.start_batch(grant, Files { save: Some(save.clone()), objects }, Some(&version)).await? {
                return Ok(save);
            }
        }
        Err(contended())
    }

    /// The sandbox's record, or `None` if it has never been opened.
    pub(crate) async fn sandbox(&self, grant: &Grant) -> Result<Option<(Record, Version)>> {
        let lost = || refuse(Code::Lost, "the store no longer has this sandbox's saved files");
        match self.backend.read::<Record>(&layout::record(&grant.namespace, Kind::Sandbox, &grant.id)).await? {
            None if grant.must_exist => Err(lost()),
            Some((record, _)) if record.state == State::Expired => Err(lost()),
            Some((record, _)) if record.sandbox != grant.sandbox || record.team != grant.team => {
                Err(refuse(Code::Forbidden, "these files were saved by a Sandbox of another name or team"))
            }
            found => Ok(found),
        }
    }

    /// The sandbox's record, if the grant's pod is the latest to have opened it.
    pub(crate) async fn opened(&self, grant: &Grant) -> Result<(Record, Version)> {
        let not_open = || refuse(Code::NotOpen, "this pod has not opened the sandbox's files");
        let (record, version) = self.sandbox(grant).await?.ok_or_else(not_open)?;
        match record.epoch.cmp(&grant.epoch) {
            Ordering::Less => Err(not_open()),
            Ordering::Equal => Ok((record, version)),
            Ordering::Greater => Err(replaced()),
        }
    }

    pub(crate) async fn writable(&self, grant: &Grant) -> Result<(Record, Version)> {
        if grant.read_only {
            return Err(refuse(Code::Forbidden, "this token only allows reading"));
        }
        self.check_not_deleted(grant)?;
        let (record, version) = self.opened(grant).await?;
        if record.unused_since.is_some() { Err(unused()) } else { Ok((record, version)) }
    }

    fn check_not_deleted(&self, grant: &Grant) -> Result<()> {
        if self.deletions.include(grant) { Err(refuse(Code::Replaced, "the Sandbox has been deleted")) } else { Ok(()) }
    }

    async fn current_files(&self, grant: &Grant) -> Result<Files> {
        if !grant.read_only
            && let Some((record, _)) = self.sandbox(grant).await?
        {
            return Ok(record.files);
        }
        self.initial_files(grant).await
    }

    pub(crate) async fn initial_files(&self, grant: &Grant) -> Result<Files> {
        match &grant.from {
            Some(snapshot) => self.snapshot_files(grant, snapshot).await,
            None => Ok(Files::default()),
        }
    }

    /// The size of each object in a batch.
    pub(crate) async fn uploads(&self, grant: &Grant, batch: &str) -> Result<HashMap<ObjectId, u64>> {
        let (mut listing, mut sizes) = (self.backend.list(&layout::batch(&grant.namespace, batch)), HashMap::new());
        while let Some(found) = listing.try_next().await? {
            sizes.extend(layout::parse_object(&found.location).map(|(_, id)| (id, found.size)));
        }
        Ok(sizes)
    }

    /// Otherwise the uploads of a save that was too large would leave no room for a smaller one.
    pub(crate) async fn discard_uploads(&self, grant: &Grant, record: Record, version: &Version, why: Error) -> Error {
        self.start_batch(grant, record.files, Some(version)).await.err().unwrap_or(why)
    }

    pub(crate) fn new_record(&self, grant: &Grant, state: State, batch: Option<String>, files: Files) -> Record {
        Record {
            state,
            installation: self.installation(),
            team: grant.team.clone(),
            sandbox: grant.sandbox.clone(),
            epoch: grant.epoch,
            batch,
            files,
            unused_since: None,
        }
    }

    /// Makes `files` the sandbox's, with a new and empty batch. False if its record is no longer as `expected`.
    async fn start_batch(&self, grant: &Grant, files: Files, expected: Option<&Version>) -> Result<bool> {
        let batch = new_batch();
        let record = self.new_record(grant, State::Ready, Some(batch.clone()), files);
        let path = layout::record(&grant.namespace, Kind::Sandbox, &grant.id);
        let swapped = self.backend.compare_and_swap(&path, &record, expected).await?;
        if swapped {
            self.usage.note_batch(grant, &batch, &HashMap::new());
        }
        Ok(swapped)
    }
}

/// Finds each object among the sandbox's own. An upload wins over the saved copy, which may be damaged.
fn locate(
    ids: &[ObjectId],
    saved: &Files,
    batch: &str,
    uploaded: &HashMap<ObjectId, u64>,
) -> Result<BTreeMap<String, BTreeMap<ObjectId, u64>>> {
    let saved: HashMap<_, _> = saved.iter().map(|(id, batch, size)| (id, (batch, size))).collect();
    let (mut objects, mut absent) = (BTreeMap::<String, BTreeMap<_, _>>::new(), Vec::new());
    for id in ids {
        match uploaded.get(id).map(|size| (batch, *size)).or_else(|| saved.get(id).copied()) {
            Some((batch, size)) => objects.entry(batch.to_owned()).or_default().extend([(*id, size)]),
            None => absent.push(*id),
        }
    }
    if absent.is_empty() { Ok(objects) } else { Err(missing(absent)) }
}

pub(crate) fn missing(missing: Vec<ObjectId>) -> Error {
    let message = "an object is neither part of the latest save nor uploaded since".to_owned();
    Refusal { code: Code::Missing, message, missing }.into()
}

pub(crate) fn replaced() -> Error {
    refuse(Code::Replaced, "this pod has been replaced, and a later one has the sandbox's files")
}

pub(crate) fn contended() -> Error {
    refuse(Code::Unavailable, "other calls kept changing this sandbox's files; try again")
}

fn unused() -> Error {
    refuse(Code::Unavailable, "no Sandbox refers to these files")
}
