//! Reading one namespace, in an order that makes the result safe to delete by while saves, snapshots and forks go on.
//!
//! 1. Objects are listed first. So each one's batch was started before any record is read, and a batch that no record
//!    has open by then is closed for good.
//! 2. Sandboxes are read next. A later save lists only objects of the save or the batch that was read.
//! 3. Snapshots are read last. An object that left a sandbox before step 2 is needed only if a snapshot took it first.
//! 4. A fork that step 2 missed lists only objects of its snapshot. That is read in step 3, unless another replica
//!    removed it meanwhile, and then the scan is not used.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use sandyard_protocol::store::ObjectId;

use crate::backend::Version;
use crate::error::{Error, Result};
use crate::layout::{self, Kind};
use crate::record::{Record, State};
use crate::store::Store;

const PARALLEL_READS: usize = 16;

#[derive(Default)]
pub struct Scan {
    /// For each batch, its objects and their indexes in `sizes`.
    pub batches: BTreeMap<String, BTreeMap<ObjectId, usize>>,
    pub sizes: Vec<u64>,
    pub records: Vec<Summary>,
    /// Records that cannot be read, and so may need any object.
    pub damaged: Vec<(Kind, String)>,
    /// Whether another replica may have removed a snapshot during the scan.
    pub overtaken: bool,
}

/// A record, with its objects as indexes, so that all of a namespace's fit in memory.
pub struct Summary {
    pub kind: Kind,
    pub id: String,
    pub version: Version,
    pub state: State,
    pub team: String,
    pub is_foreign: bool,
    pub unused_since: Option<Timestamp>,
    pub objects: Vec<usize>,
}

impl Scan {
    /// `shortest_life` is the least time between a snapshot's last use and its removal.
    pub async fn read(store: &Store, namespace: &str, shortest_life: Duration) -> Result<Self> {
        let mut scan = Self::of_objects(store, namespace).await?;
        let started_at = (store.clock)();
        let earlier_snapshots = store.backend.documents(&layout::records(namespace, Kind::Snapshot)).await?;
        scan.read_records(store, namespace, Kind::Sandbox).await?;
        scan.read_records(store, namespace, Kind::Snapshot).await?;

        let live = scan.records.iter().filter(|it| it.kind == Kind::Snapshot && it.state != State::Expired);
        let live: HashSet<_> = live.map(|it| &it.id).collect();
        let overtaken =
            earlier_snapshots.iter().any(|id| !live.contains(id)) || (store.clock)() >= started_at + shortest_life;
        Ok(Self { overtaken, ..scan })
    }

    pub async fn of_objects(store: &Store, namespace: &str) -> Result<Self> {
        let (mut scan, mut listing) = (Self::default(), store.backend.list(&layout::objects(namespace)));
        while let Some(found) = listing.try_next().await? {
            if let Some((batch, id)) = layout::parse_object(&found.location) {
                scan.batches.entry(batch.to_owned()).or_default().insert(id, scan.sizes.len());
                scan.sizes.push(found.size);
            }
        }
        Ok(scan)
    }

    async fn read_records(&mut self, store: &Store, namespace: &str, kind: Kind) -> Result<()> {
        let ids = store.backend.documents(&layout::records(namespace, kind)).await?;
        let read = |id: String| async move {
            let outcome = store.backend.read::<Record>(&layout::record(namespace, kind, &id)).await;
            (id, outcome)
        };
        let (mut outcomes, installation) = (stream::iter(ids).map(read).buffered(PARALLEL_READS), store.installation());
        while let Some((id, outcome)) = outcomes.next().await {
            match outcome {
                Ok(Some((record, version))) => self.records.push(Summary {
                    kind,
                    id,
                    version,
                    state: record.state,
                    is_foreign: record.installation != installation,
                    unused_since: record.unused_since,
                    objects: self.indexes(&record),
                    team: record.team.unwrap_or_default(),
                }),
                Ok(None) => {}
                Err(Error::Damaged { .. }) => self.damaged.push((kind, id)),
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Those of the listed objects that a record needs now, or may need for its next save.
    fn indexes(&self, record: &Record) -> Vec<usize> {
        let saved = record.files.iter().filter_map(|(id, batch, _)| self.batches.get(batch)?.get(&id));
        let uploaded = record.batch.iter().filter_map(|batch| self.batches.get(batch)).flat_map(BTreeMap::values);
        saved.chain(uploaded).copied().collect()
    }
}
