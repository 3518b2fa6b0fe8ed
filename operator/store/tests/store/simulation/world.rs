//! The cluster, pods and controller of the simulation, and what they have been promised.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use sandyard_protocol::store::{Code, Grant, ObjectId};
use sandyard_store::backend::Backend;
use sandyard_store::collect::{References, collect};
use sandyard_store::error::Result;
use sandyard_store::layout::{self, Kind};
use sandyard_store::record::{Record, State};
use sandyard_store::store::Store;

use super::bucket::{SeededRng, UnreliableBucket, let_others_run};
use crate::fixture::{Fixture, KEEP_DELETED, NAMESPACE, ROOMY, commit_of, grant, id_of};

/// A manifest, or none for a sandbox that has saved nothing.
type Files = Option<ObjectId>;

#[derive(Clone, Default)]
pub struct Sandbox {
    from: Option<String>,
    starts: i64,
    /// What the store may have as its latest save: the last that was confirmed, and each that was tried since.
    possible: Vec<Files>,
    /// The latest pod whose open has been confirmed. No earlier one's commit may land after that.
    fence: i64,
    /// The pod that tried each save.
    tried_by: HashMap<Files, i64>,
}

pub struct World {
    pub rng: SeededRng,
    /// Sees the bucket at once, and with no failure.
    pub direct: Fixture,
    replicas: [Store; 2],
    pub sandboxes: RefCell<BTreeMap<String, Sandbox>>,
    /// Their files, once they are ready.
    pub snapshots: RefCell<BTreeMap<String, Option<Files>>>,
    /// The objects of each manifest, itself included.
    manifests: RefCell<HashMap<ObjectId, Vec<ObjectId>>>,
    names: Cell<u64>,
    pub tally: RefCell<BTreeMap<&'static str, u64>>,
}

impl World {
    pub fn new(seed: u64) -> Self {
        let bucket = UnreliableBucket { contents: Arc::default(), rng: SeededRng::new(seed) };
        let direct = Fixture::with(Backend::on_bucket(bucket.contents.clone()), ROOMY);
        let replicas = [(); 2].map(|()| direct.time.store(Backend::on_bucket(Arc::new(bucket.clone())), ROOMY));
        let (sandboxes, snapshots, manifests, names, tally) = Default::default();
        Self { rng: bucket.rng, direct, replicas, sandboxes, snapshots, manifests, names, tally }
    }

    fn store(&self) -> &Store {
        &self.replicas[self.rng.below(2)]
    }

    fn name(&self) -> String {
        format!("n{}", self.names.replace(self.names.get() + 1))
    }

    fn count(&self, what: &'static str, amount: u64) {
        *self.tally.borrow_mut().entry(what).or_default() += amount;
    }

    fn sandbox<T>(&self, id: &str, change: impl FnOnce(&mut Sandbox) -> T) -> Option<T> {
        self.sandboxes.borrow_mut().get_mut(id).map(change)
    }

    fn any_grant(&self, new_pods: i64) -> Option<Grant> {
        let id = self.rng.pick(self.sandboxes.borrow().keys().cloned())?;
        self.sandbox(&id, |sandbox| {
            sandbox.starts += new_pods;
            Grant { from: sandbox.from.clone(), ..grant(&id, sandbox.starts) }
        })
    }

    pub fn create_sandbox(&self) {
        let snapshots = self.snapshots.borrow();
        let ready = snapshots.iter().filter_map(|(id, files)| Some((id.clone(), (*files)?)));
        let (from, files) = self.rng.pick(ready).unzip();
        self.count("forks", files.flatten().is_some().into());
        let sandbox = Sandbox { from, possible: vec![files.flatten()], ..Sandbox::default() };
        self.sandboxes.borrow_mut().insert(self.name(), sandbox);
    }

    pub fn references(&self) -> References {
        let sandboxes = self.sandboxes.borrow();
        References {
            sandboxes: sandboxes.keys().cloned().collect(),
            snapshots: self.snapshots.borrow().keys().cloned().collect(),
            forks: sandboxes.iter().filter_map(|(id, sandbox)| Some((id.clone(), sandbox.from.clone()?))).collect(),
        }
    }

    /// Gives some sandbox a new pod, which restores and then saves a few times. Its earlier pods run on.
    pub async fn run_pod(&self) {
        let Some(grant) = self.any_grant(1) else { return };
        let Err(error) = self.restore_and_save(&grant).await else { return };
        let code = error.into_refusal().code;
        self.count("replaced pods", (code == Code::Replaced).into());
        let is_current = self.sandbox(&grant.id, |sandbox| sandbox.starts == grant.epoch.start) == Some(true);
        assert!(!is_current || code == Code::Unavailable, "{} was refused with {code:?}", grant.id);
    }

    async fn restore_and_save(&self, grant: &Grant) -> Result<()> {
        let (id, pod) = (&grant.id, grant.epoch.start);
        let files = self.store().open(grant).await?.save.map(|save| save.manifest);
        self.sandbox(id, |sandbox| sandbox.confirm(pod, files));
        let mut objects = files.map_or_else(Vec::new, |manifest| self.manifests.borrow()[&manifest].clone());
        for object in &objects {
            let location = self.store().find_object(grant, *object).await?;
            self.store().get_object(grant, location).await?;
        }
        for _ in 0..=self.rng.below(4) {
            objects.retain(|_| self.rng.one_in(2));
            for _ in 0..=self.rng.below(2) {
                let content = self.name();
                objects.push(id_of(&content));
                self.store().put_object(grant, id_of(&content), content.into()).await?;
            }
            let manifest = *objects.last().unwrap();
            self.manifests.borrow_mut().insert(manifest, objects.clone());
            self.sandbox(id, |sandbox| sandbox.attempt(pod, Some(manifest)));
            self.store().commit(grant, &commit_of(manifest, objects.clone())).await?;
            self.sandbox(id, |sandbox| sandbox.confirm(pod, Some(manifest)));
            self.count("saves", 1);
        }
        Ok(())
    }

    pub async fn take_snapshot(&self) {
        let Some(source) = self.any_grant(0) else { return };
        let id = self.name();
        self.snapshots.borrow_mut().insert(id.clone(), None);
        let before = self.sandbox(&source.id, |sandbox| sandbox.clone()).unwrap();
        let grant = Grant { snapshot: Some(id.clone()), ..source };
        for _ in 0..3 {
            let Ok(save) = self.store().take_snapshot(&grant).await else { continue };
            let files = save.map(|save| save.manifest);
            let is_later = self
                .sandbox(&grant.id, |now| now.tried_by.contains_key(&files) && !before.tried_by.contains_key(&files));
            assert!(before.possible.contains(&files) || is_later != Some(false), "{id} holds an old save");
            if let Some(ready) = self.snapshots.borrow_mut().get_mut(&id) {
                *ready = Some(files);
            }
            return self.count("snapshots", 1);
        }
    }

    pub async fn collect(&self) {
        let references = async |_: &str| {
            let_others_run().await;
            anyhow::ensure!(!self.rng.one_in(20), "the API server is down");
            let references = self.references();
            let_others_run().await;
            Ok(Some(references))
        };
        if let Ok(collected) = collect(self.store(), KEEP_DELETED, references).await {
            self.count("deleted bytes", collected.deleted_bytes);
        }
    }

    pub async fn record(&self, kind: Kind, id: &str) -> Option<Record> {
        self.direct.store.backend.read(&layout::record(NAMESPACE, kind, id)).await.unwrap().map(|(record, _)| record)
    }

    /// Every sandbox and ready snapshot has a whole save, and one that it may have.
    pub async fn check(&self) {
        let (sandboxes, snapshots) = (self.sandboxes.borrow().clone(), self.snapshots.borrow().clone());
        for (id, sandbox) in sandboxes {
            let record = match (self.record(Kind::Sandbox, &id).await, &sandbox.from) {
                (Some(record), _) => {
                    assert_eq!(record.unused_since, None, "{id} is taken for deleted");
                    Some(record)
                }
                (None, Some(from)) => Some(self.record(Kind::Snapshot, from).await.expect("a fork's snapshot")),
                (None, None) => None,
            };
            self.check_files(&id, record, &sandbox.possible).await;
        }
        for (id, files) in snapshots {
            if let Some(files) = files {
                self.check_files(&id, self.record(Kind::Snapshot, &id).await, &[files]).await;
            }
        }
    }

    async fn check_files(&self, id: &str, record: Option<Record>, possible: &[Files]) {
        assert!(record.as_ref().is_none_or(|record| record.state == State::Ready), "{id}: {record:?}");
        let files = record.map(|record| record.files).unwrap_or_default();
        let manifest = files.save.as_ref().map(|save| save.manifest);
        assert!(possible.contains(&manifest), "{id} has {manifest:?}, and not one of {possible:?}");
        let objects = manifest.map_or_else(Vec::new, |manifest| self.manifests.borrow()[&manifest].clone());
        for object in objects {
            let path = layout::object(NAMESPACE, files.find(object).expect("a listed object").0, object);
            assert!(self.direct.store.backend.get(&path).await.unwrap().is_some(), "{id} has lost {path}");
        }
    }
}

impl Sandbox {
    fn attempt(&mut self, pod: i64, files: Files) {
        self.tried_by.insert(files, pod);
        if pod >= self.fence {
            self.possible.push(files);
        }
    }

    /// The store has told `pod` that `files` are the latest. Only later pods' saves can have overtaken that.
    fn confirm(&mut self, pod: i64, files: Files) {
        if pod >= self.fence {
            assert!(self.possible.contains(&files), "{files:?} is not one of {:?}", self.possible);
            self.fence = pod;
            self.possible.retain(|other| *other == files || self.tried_by.get(other).is_some_and(|by| *by > pod));
        }
    }
}
