//! Every Sandbox by name, by host id and by team. The watches write it, and requests read it and wait on it.

use std::collections::{BTreeSet, HashMap};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use parking_lot::{RwLock, RwLockWriteGuard};
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::address::HostId;
use crate::fleet::usage::Meter;
use crate::record::Record;

/// Waiters share these by hash: a change wakes few that it does not concern, and a sandbox needs none of its own.
const SIGNALS: usize = 256;

#[derive(Clone, Copy, Debug, Hash)]
pub enum Locator<'a> {
    /// `{namespace}/{name}`.
    Key(&'a str),
    Id(HostId),
    /// The id that E2B's API gave it.
    E2b(&'a str),
}

pub struct Index {
    tables: RwLock<Tables>,
    signals: [Notify; SIGNALS],
    hasher: RandomState,
}

#[derive(Default)]
struct Tables {
    by_key: HashMap<Arc<str>, Entry>,
    by_id: HashMap<HostId, Arc<Record>>,
    by_e2b_id: HashMap<Box<str>, Arc<Record>>,
    by_team: HashMap<Box<str>, TeamEntry>,
}

#[derive(Default)]
struct TeamEntry {
    keys: BTreeSet<Arc<str>>,
    meter: Meter,
}

struct Entry {
    record: Arc<Record>,
    /// Which full listing of its watch last saw it.
    listing: u32,
}

impl Default for Index {
    fn default() -> Self {
        Self { tables: RwLock::default(), signals: std::array::from_fn(|_| Notify::new()), hasher: RandomState::new() }
    }
}

impl Index {
    pub fn get(&self, locator: Locator<'_>) -> Option<Arc<Record>> {
        let tables = self.tables.read();
        match locator {
            Locator::Key(key) => tables.by_key.get(key).map(|entry| entry.record.clone()),
            Locator::Id(id) => tables.by_id.get(&id).cloned(),
            Locator::E2b(id) => tables.by_e2b_id.get(id).cloned(),
        }
    }

    pub fn count(&self) -> usize {
        self.tables.read().by_key.len()
    }

    pub fn team(&self, team: &str) -> Vec<Arc<Record>> {
        let tables = self.tables.read();
        let keys = tables.by_team.get(team).into_iter().flat_map(|team| &team.keys);
        keys.filter_map(|key| Some(tables.by_key.get(key)?.record.clone())).collect()
    }

    pub fn teams(&self) -> Vec<Box<str>> {
        let tables = self.tables.read();
        tables.by_team.iter().filter(|(_, team)| !team.keys.is_empty()).map(|(name, _)| name.clone()).collect()
    }

    pub fn meter(&self, team: &str) -> Meter {
        self.tables.read().by_team.get(team).map(|team| team.meter.clone()).unwrap_or_default()
    }

    /// Of every team that has had a sandbox since the ingress started.
    pub fn meters(&self) -> Vec<(Box<str>, Meter)> {
        self.tables.read().by_team.iter().map(|(name, team)| (name.clone(), team.meter.clone())).collect()
    }

    pub fn for_each(&self, mut visit: impl FnMut(&Record)) {
        self.tables.read().by_key.values().for_each(|entry| visit(&entry.record));
    }

    /// Waits until the sandbox, or its absence, is `wanted`, and returns it.
    pub async fn wait(&self, locator: Locator<'_>, wanted: impl Fn(Option<&Record>) -> bool) -> Option<Arc<Record>> {
        loop {
            let changed = self.signal(locator).notified();
            let record = self.get(locator);
            if wanted(record.as_deref()) {
                return record;
            }
            drop(record);
            changed.await;
        }
    }

    /// Like [`Self::wait`], but at the deadline it returns what there is.
    pub async fn wait_until(
        &self,
        locator: Locator<'_>,
        deadline: Instant,
        wanted: impl Fn(Option<&Record>) -> bool,
    ) -> Option<Arc<Record>> {
        tokio::time::timeout_at(deadline, self.wait(locator, wanted)).await.unwrap_or_else(|_| self.get(locator))
    }

    pub fn insert(&self, record: Record, listing: u32) -> Arc<Record> {
        self.store(self.tables.write(), record, listing)
    }

    /// Does nothing if the watch has brought another version than `earlier`.
    pub fn replace(&self, earlier: &Arc<Record>, record: Record) {
        let tables = self.tables.write();
        let entry = tables.by_key.get(&earlier.key).filter(|entry| Arc::ptr_eq(&entry.record, earlier));
        if let Some(listing) = entry.map(|entry| entry.listing) {
            self.store(tables, record, listing);
        }
    }

    fn store(&self, mut tables: RwLockWriteGuard<'_, Tables>, mut record: Record, listing: u32) -> Arc<Record> {
        let replaced = tables.remove(&record.key);
        let earlier = replaced.as_ref().filter(|replaced| replaced.uid == record.uid);
        if let Some(earlier) = earlier {
            record.inherit_from(earlier);
        }
        if let Some(member) = &mut record.member {
            let team = tables.by_team.entry(member.team.clone()).or_default();
            team.keys.insert(record.key.clone());
            team.meter.add(member.size, record.route.is_some());
            member.place_in(team.meter.held, earlier.and_then(|earlier| earlier.member.as_deref()));
        }
        let record = Arc::new(record);
        // Should two ids ever collide, the newcomer does not take over the other's host.
        tables.by_id.entry(record.id).or_insert_with(|| record.clone());
        if let Some(e2b) = &record.e2b {
            tables.by_e2b_id.entry(e2b.id.clone()).or_insert_with(|| record.clone());
        }
        tables.by_key.insert(record.key.clone(), Entry { record: record.clone(), listing });
        drop(tables);
        replaced.iter().chain([&record]).for_each(|changed| self.notify_waiters_of(changed));
        record
    }

    pub fn remove(&self, key: &str) {
        let removed = self.tables.write().remove(key);
        removed.inspect(|record| self.notify_waiters_of(record));
    }

    /// Drops what a full listing of `namespace`, or of all, did not hold: those deletions were missed.
    pub fn retain_listed(&self, namespace: Option<&str>, listing: u32) {
        let missed = |entry: &&Entry| {
            entry.listing != listing && namespace.is_none_or(|name| name == entry.record.namespace_and_name().0)
        };
        let keys: Vec<_> =
            self.tables.read().by_key.values().filter(missed).map(|entry| entry.record.key.clone()).collect();
        keys.iter().for_each(|key| self.remove(key));
    }

    fn signal(&self, locator: Locator<'_>) -> &Notify {
        &self.signals[self.hasher.hash_one(locator) as usize % SIGNALS]
    }

    fn notify_waiters_of(&self, record: &Record) {
        self.signal(Locator::Key(&record.key)).notify_waiters();
        self.signal(Locator::Id(record.id)).notify_waiters();
        if let Some(e2b) = &record.e2b {
            self.signal(Locator::E2b(&e2b.id)).notify_waiters();
        }
    }
}

impl Tables {
    fn remove(&mut self, key: &str) -> Option<Arc<Record>> {
        let record = self.by_key.remove(key)?.record;
        if self.by_id.get(&record.id).is_some_and(|holder| holder.key == record.key) {
            self.by_id.remove(&record.id);
        }
        if let Some(e2b) = &record.e2b
            && self.by_e2b_id.get(&e2b.id).is_some_and(|holder| holder.key == record.key)
        {
            self.by_e2b_id.remove(&e2b.id);
        }
        if let Some(member) = &record.member
            && let Some(team) = self.by_team.get_mut(&member.team)
        {
            team.keys.remove(key);
            team.meter.remove(member.size, record.route.is_some());
        }
        Some(record)
    }
}
