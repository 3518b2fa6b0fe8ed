//! A store in memory with a clock that tests move, and the calls that an agent makes.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::TryStreamExt;
use jiff::Timestamp;
use object_store::memory::InMemory;
use parking_lot::Mutex;
use sandyard_protocol::store::{Code, Commit, Epoch, Grant, ObjectId, Save};
use sandyard_store::backend::Backend;
use sandyard_store::collect::{Collected, References, collect};
use sandyard_store::error::Result;
use sandyard_store::layout;
use sandyard_store::store::Store;
use sandyard_store::usage::{Limits, Report};

pub const NAMESPACE: &str = "work";
pub const KEEP_DELETED: Duration = Duration::from_secs(600);
pub const ROOMY: Limits = Limits { sandbox: 1 << 30, team: 1 << 40, capacity: None };

#[derive(Clone)]
pub struct Time(Arc<Mutex<Timestamp>>);

impl Time {
    pub fn start() -> Self {
        Self(Arc::new(Mutex::new(Timestamp::from_second(1_800_000_000).unwrap())))
    }

    pub fn pass(&self, time: Duration) -> Timestamp {
        let mut now = self.0.lock();
        *now += time;
        *now
    }

    pub fn store(&self, backend: Backend, limits: Limits) -> Store {
        let time = self.clone();
        Store::new(backend, limits, Arc::new(move || *time.0.lock()))
    }
}

pub fn in_memory() -> Backend {
    Backend::on_bucket(Arc::new(InMemory::new()))
}

pub fn id_of(bytes: impl AsRef<[u8]>) -> ObjectId {
    ObjectId(*blake3::hash(bytes.as_ref()).as_bytes())
}

pub fn commit_of(manifest: ObjectId, objects: Vec<ObjectId>) -> Commit {
    Commit { manifest, objects, without_workspace: false }
}

/// For the sandbox's pod number `start`.
pub fn grant(id: &str, start: i64) -> Grant {
    let (namespace, epoch) = (NAMESPACE.into(), Epoch { created: 1, start });
    Grant { namespace, sandbox: id.into(), id: id.into(), epoch, image: "image".into(), ..Grant::default() }
}

pub fn fork(id: &str, snapshot: &str) -> Grant {
    Grant { from: Some(snapshot.into()), ..grant(id, 1) }
}

pub fn references(sandboxes: &[&str], snapshots: &[&str]) -> References {
    References {
        sandboxes: sandboxes.iter().map(|id| id.to_string()).collect(),
        snapshots: snapshots.iter().map(|id| id.to_string()).collect(),
        forks: Vec::new(),
    }
}

#[track_caller]
pub fn refusal<T>(outcome: Result<T>) -> Code {
    outcome.err().expect("the call should be refused").into_refusal().code
}

pub struct Fixture {
    pub store: Store,
    pub time: Time,
}

impl Fixture {
    pub fn new() -> Self {
        Self::with(in_memory(), ROOMY)
    }

    pub fn with(backend: Backend, limits: Limits) -> Self {
        let time = Time::start();
        Self { store: time.store(backend, limits), time }
    }

    pub async fn upload(&self, grant: &Grant, content: &str) -> Result<()> {
        self.store.put_object(grant, id_of(content), Bytes::copy_from_slice(content.as_bytes())).await
    }

    /// The first is the manifest.
    pub async fn commit(&self, grant: &Grant, contents: &[&str]) -> Result<Save> {
        self.store.commit(grant, &commit_of(id_of(contents[0]), contents[1..].iter().map(id_of).collect())).await
    }

    /// Opens, uploads and commits.
    pub async fn save(&self, grant: &Grant, contents: &[&str]) -> Result<Save> {
        self.store.open(grant).await?;
        for content in contents {
            self.upload(grant, content).await?;
        }
        self.commit(grant, contents).await
    }

    pub async fn snapshot(&self, grant: &Grant, id: &str) -> Result<Option<Save>> {
        self.store.take_snapshot(&Grant { snapshot: Some(id.into()), ..grant.clone() }).await
    }

    pub async fn download(&self, grant: &Grant, id: ObjectId) -> Result<String> {
        let bytes = self.store.get_object(grant, self.store.find_object(grant, id).await?).await?;
        Ok(String::from_utf8(bytes.into()).unwrap())
    }

    /// Opens, and returns the manifest.
    pub async fn restore(&self, grant: &Grant) -> Result<String> {
        let save = self.store.open(grant).await?.save.expect("there should be a save");
        self.download(grant, save.manifest).await
    }

    /// Collects once, and counts on from what that found.
    pub async fn collect(&self, references: &References) -> Collected {
        let collected = collect(&self.store, KEEP_DELETED, async |_| Ok(Some(references.clone()))).await.unwrap();
        let (counted_at, teams) = (self.time.pass(Duration::from_secs(1)), collected.teams.clone());
        self.store.usage.adopt(&Report {
            counted_at,
            stored_bytes: collected.stored_bytes,
            teams,
            ..Report::default()
        });
        collected
    }

    /// Collects until all that can be deleted after `wait` has been.
    pub async fn collect_after(&self, wait: Duration, references: &References) {
        for wait in [wait, Duration::ZERO, Duration::ZERO] {
            let failures = self.collect(references).await.failures;
            assert!(failures.is_empty(), "{failures:?}");
            self.time.pass(wait);
        }
    }

    /// The content of every stored object, in order.
    pub async fn objects(&self) -> Vec<String> {
        let backend = &self.store.backend;
        let mut contents = Vec::new();
        for found in backend.list(&layout::objects(NAMESPACE)).try_collect::<Vec<_>>().await.unwrap() {
            contents.push(String::from_utf8(backend.get(&found.location).await.unwrap().unwrap().into()).unwrap());
        }
        contents.sort();
        contents
    }
}
