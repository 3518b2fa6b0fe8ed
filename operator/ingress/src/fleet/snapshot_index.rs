//! The snapshots of the fleet's teams, as a watch reports them.

use std::collections::HashMap;
use std::sync::Arc;

use kube::ResourceExt;
use kube::runtime::watcher::Event;
use parking_lot::Mutex;
use sandyard_crds::SandboxSnapshot;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::record::TEAM_LABEL;

#[derive(Default)]
pub struct SnapshotIndex {
    tables: Mutex<Tables>,
    changed: Notify,
}

#[derive(Default)]
struct Tables {
    by_name: HashMap<String, Entry>,
    /// Replaces `by_name` when the listing is complete.
    listed: HashMap<String, Entry>,
    events: u64,
}

struct Entry {
    snapshot: Arc<SandboxSnapshot>,
    /// The number of the event that first brought it. Every replica sees the same order.
    arrival: u64,
}

impl SnapshotIndex {
    pub fn apply(&self, event: Event<SandboxSnapshot>) {
        let mut tables = self.tables.lock();
        let Tables { by_name, listed, events } = &mut *tables;
        *events += 1;
        match event {
            Event::Init => listed.clear(),
            Event::InitApply(snapshot) => insert(listed, snapshot, *events),
            Event::InitDone => *by_name = std::mem::take(listed),
            Event::Apply(snapshot) => insert(by_name, snapshot, *events),
            Event::Delete(snapshot) => drop(by_name.remove(&snapshot.name_any())),
        }
        drop(tables);
        self.changed.notify_waiters();
    }

    pub fn get(&self, name: &str) -> Option<Arc<SandboxSnapshot>> {
        Some(self.tables.lock().by_name.get(name)?.snapshot.clone())
    }

    pub fn filter(&self, wanted: impl Fn(&SandboxSnapshot) -> bool) -> Vec<Arc<SandboxSnapshot>> {
        let tables = self.tables.lock();
        tables.by_name.values().filter(|entry| wanted(&entry.snapshot)).map(|entry| entry.snapshot.clone()).collect()
    }

    /// How many of the team's snapshots arrived before that one, or in all.
    pub fn count_before(&self, team: &str, name: Option<&str>) -> usize {
        let tables = self.tables.lock();
        let arrival = name.and_then(|name| tables.by_name.get(name)).map_or(u64::MAX, |entry| entry.arrival);
        tables.by_name.values().filter(|entry| entry.arrival < arrival && team_of(&entry.snapshot) == team).count()
    }

    /// The snapshot, or its absence, once that is `wanted`. At the deadline it returns what there is.
    pub async fn wait_until(
        &self,
        name: &str,
        deadline: Instant,
        wanted: impl Fn(Option<&SandboxSnapshot>) -> bool,
    ) -> Option<Arc<SandboxSnapshot>> {
        loop {
            let changed = self.changed.notified();
            let found = self.get(name);
            if wanted(found.as_deref()) || tokio::time::timeout_at(deadline, changed).await.is_err() {
                return found;
            }
        }
    }
}

fn insert(table: &mut HashMap<String, Entry>, mut snapshot: SandboxSnapshot, event: u64) {
    let name = snapshot.name_any();
    let arrival = table.remove(&name).map_or(event, |earlier| earlier.arrival);
    if snapshot.metadata.deletion_timestamp.is_none() {
        snapshot.metadata.managed_fields = None;
        table.insert(name, Entry { snapshot: Arc::new(snapshot), arrival });
    }
}

pub fn team_of(snapshot: &SandboxSnapshot) -> &str {
    snapshot.labels().get(TEAM_LABEL).map_or("", String::as_str)
}
