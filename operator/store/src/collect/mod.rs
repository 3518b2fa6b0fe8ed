//! Garbage collection: deletes the records that no resource names, and then the objects that no record lists.
//!
//! [`scan`] says why this cannot race with a save, a snapshot or a fork. Two replicas may collect at once.

mod scan;

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use anyhow::{Context, bail};
use jiff::Timestamp;

use crate::layout::{self, Kind};
use crate::record::{Files, Record, State};
use crate::store::Store;
use scan::{Scan, Summary};

/// How long a record of another installation waits for its resource. A rebuilt cluster starts with none of them.
pub const KEEP_FOREIGN: Duration = Duration::from_secs(30 * 24 * 3600);

/// The ids that a namespace's resources name, from a listing that the API server has just made.
#[derive(Clone, Debug, Default)]
pub struct References {
    pub sandboxes: HashSet<String>,
    pub snapshots: HashSet<String>,
    /// A sandbox, and the snapshot that it needs until it has a record of its own.
    pub forks: Vec<(String, String)>,
}

#[derive(Debug, Default)]
pub struct Collected {
    pub stored_bytes: u64,
    pub deleted_bytes: u64,
    /// As in [`crate::usage::Report::teams`].
    pub teams: BTreeMap<String, BTreeMap<String, u64>>,
    pub failures: Vec<anyhow::Error>,
}

/// Collects every namespace. `references` gives `None` for one that is not watched, which is then left as it is.
pub async fn collect(
    store: &Store,
    keep_deleted: Duration,
    references: impl AsyncFn(&str) -> anyhow::Result<Option<References>>,
) -> anyhow::Result<Collected> {
    let mut collected = Collected::default();
    for namespace in store.backend.folders(&layout::namespaces()).await? {
        let scan = Scan::read(store, &namespace, keep_deleted).await.with_context(|| format!("reading {namespace}"))?;
        let mut pass = Pass { store, namespace: &namespace, keep_deleted, scan };
        collected.stored_bytes += pass.scan.sizes.iter().sum::<u64>();
        // Asked after the scan: a record is younger than its resource, so one that the answer lacks has been deleted.
        let outcomes = match references(&namespace).await {
            Ok(None) => vec![],
            Ok(Some(references)) => vec![pass.sweep(&mut collected).await, pass.expire(references).await],
            Err(error) => vec![Err(error.context("listing resources"))],
        };
        let failures = outcomes.into_iter().filter_map(Result::err);
        collected.failures.extend(failures.map(|error| error.context(format!("collecting {namespace}"))));
        collected.teams.insert(namespace.clone(), pass.bytes_by_team());
    }
    Ok(collected)
}

struct Pass<'a> {
    store: &'a Store,
    namespace: &'a str,
    keep_deleted: Duration,
    scan: Scan,
}

impl Pass<'_> {
    /// The objects of a record that expires now stay until the next pass, as a snapshot may be copying that record.
    async fn sweep(&self, collected: &mut Collected) -> anyhow::Result<()> {
        let Scan { batches, sizes, records, damaged, overtaken } = &self.scan;
        if let Some((kind, id)) = damaged.first() {
            bail!("no object is deleted while {} is damaged", layout::record(self.namespace, *kind, id));
        }
        if *overtaken {
            bail!("no object was deleted, as a snapshot may have been removed while the records were read");
        }
        let mut is_needed = vec![false; sizes.len()];
        records.iter().flat_map(|record| &record.objects).for_each(|index| is_needed[*index] = true);
        let (mut paths, mut bytes) = (Vec::new(), 0);
        for (batch, objects) in batches {
            for (id, index) in objects.iter().filter(|(_, index)| !is_needed[**index]) {
                paths.push(layout::object(self.namespace, batch, *id));
                bytes += sizes[*index];
            }
        }
        self.store.backend.delete(paths).await?;
        collected.stored_bytes -= bytes;
        collected.deleted_bytes += bytes;
        Ok(())
    }

    /// Starts the wait of each record that no resource names, ends that of each that one names again, and removes those
    /// whose wait is over.
    async fn expire(&mut self, references: References) -> anyhow::Result<()> {
        let References { sandboxes, mut snapshots, forks } = references;
        let opened = self.scan.records.iter().filter(|it| it.kind == Kind::Sandbox);
        let opened: HashSet<_> = opened.map(|it| it.id.clone()).collect();
        snapshots.extend(forks.into_iter().filter(|(id, _)| !opened.contains(id)).map(|(_, snapshot)| snapshot));
        let is_used = |kind: Kind, id: &str| match kind {
            Kind::Sandbox => sandboxes.contains(id),
            Kind::Snapshot => snapshots.contains(id),
        };

        let now = (self.store.clock)();
        for index in 0..self.scan.records.len() {
            let summary = &self.scan.records[index];
            let unused_since = (!is_used(summary.kind, &summary.id)).then(|| summary.unused_since.unwrap_or(now));
            self.update(summary, unused_since, now).await?;
            self.scan.records[index].unused_since = unused_since;
        }
        let damaged = self.scan.damaged.iter().filter(|(kind, id)| !is_used(*kind, id));
        let paths = damaged.map(|(kind, id)| layout::record(self.namespace, *kind, id));
        Ok(self.store.backend.delete(paths.collect()).await?)
    }

    async fn update(&self, summary: &Summary, unused_since: Option<Timestamp>, now: Timestamp) -> anyhow::Result<()> {
        let (backend, path) = (&self.store.backend, layout::record(self.namespace, summary.kind, &summary.id));
        let wait = if summary.is_foreign { KEEP_FOREIGN.max(self.keep_deleted) } else { self.keep_deleted };
        let expires = unused_since.is_some_and(|since| now >= since + wait);
        let is_adopted = summary.is_foreign && unused_since.is_none();
        if summary.state != State::Expired {
            if !expires && !is_adopted && unused_since == summary.unused_since {
                return Ok(());
            }
            // A record that has changed since the scan is younger than what is known of its resource.
            let found = backend.read::<Record>(&path).await?.filter(|(_, version)| *version == summary.version);
            let Some((mut record, version)) = found else { return Ok(()) };
            record.unused_since = unused_since;
            if is_adopted {
                record.installation = self.store.installation();
            }
            if expires {
                (record.state, record.batch, record.files) = (State::Expired, None, Files::default());
            }
            if !backend.compare_and_swap(&path, &record, Some(&version)).await? || !expires {
                return Ok(());
            }
        }
        backend.delete(vec![path]).await?;
        self.store.usage.request_collection();
        Ok(())
    }

    /// An object counts once for each team that uses it. What waits to be deleted counts for none.
    fn bytes_by_team(&self) -> BTreeMap<String, u64> {
        let mut objects = BTreeMap::<&str, HashSet<usize>>::new();
        for record in self.scan.records.iter().filter(|record| record.unused_since.is_none()) {
            objects.entry(&record.team).or_default().extend(&record.objects);
        }
        let bytes = |indexes: HashSet<usize>| indexes.into_iter().map(|index| self.scan.sizes[index]).sum::<u64>();
        objects.into_iter().map(|(team, indexes)| (team.to_owned(), bytes(indexes))).collect()
    }
}
