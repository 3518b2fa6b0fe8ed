//! The store's background tasks: probing its backend, and garbage collection.

use std::time::Duration;

use anyhow::ensure;
use jiff::Timestamp;

use crate::backend::Backend;
use crate::collect::{References, collect};
use crate::error::{Error, Result};
use crate::layout;
use crate::metrics::Metrics;
use crate::record::new_batch;
use crate::store::Store;
use crate::usage::Report;

const PROBE_INTERVAL: Duration = Duration::from_secs(15);
const MIN_TICK: Duration = Duration::from_secs(1);
/// A refusal for lack of room brings the next collection forward, to this fraction of the interval.
const TICKS_PER_INTERVAL: u32 = 10;

/// Writes a document and reads it back.
async fn probe(backend: &Backend) -> Result<()> {
    backend.write(&layout::probe(), &new_batch()).await?;
    backend.read::<String>(&layout::probe()).await.map(drop)
}

/// Some servers that speak S3 ignore the condition of a write. A replaced pod could then overwrite its successor's save.
async fn has_conditional_writes(backend: &Backend) -> Result<bool> {
    let path = layout::probe();
    backend.write(&path, &new_batch()).await?;
    let (_, outdated) = backend.read::<String>(&path).await?.unzip();
    backend.write(&path, &new_batch()).await?;
    Ok(!backend.compare_and_swap(&path, &new_batch(), None).await?
        && !backend.compare_and_swap(&path, &new_batch(), outdated.as_ref()).await?)
}

/// Fails if the backend is unfit. One that has served before may refuse writes, as restores and deletions still work.
pub async fn check_backend(backend: &Backend) -> anyhow::Result<()> {
    match has_conditional_writes(backend).await {
        Ok(is_safe) => ensure!(is_safe, "the bucket ignores If-Match and If-None-Match, which the store needs"),
        Err(error) if backend.get(&layout::usage()).await?.is_some() => tracing::warn!(%error, "cannot write"),
        Err(error) => return Err(error.into()),
    }
    Ok(())
}

pub struct Maintenance<'a> {
    pub store: &'a Store,
    pub metrics: &'a Metrics,
    pub keep_deleted: Duration,
    pub interval: Duration,
}

impl Maintenance<'_> {
    /// It never returns.
    pub async fn probe_loop(&self) {
        let Self { store, metrics, .. } = self;
        loop {
            let outcome = probe(&store.backend).await;
            let is_writable = outcome.inspect_err(|error| tracing::error!(%error, "a test write failed")).is_ok();
            let room = store.usage.available_bytes(store.backend.free_bytes());
            let fullness = room.zip(store.usage.limits.capacity).map(|(room, size)| 1.0 - room as f64 / size as f64);
            metrics.writable.set(is_writable.into());
            metrics.fullness.set(fullness.unwrap_or(0.0));
            tokio::time::sleep(PROBE_INTERVAL.min(self.interval)).await;
        }
    }

    /// It never returns.
    pub async fn collection_loop(&self, references: impl AsyncFn(&str) -> anyhow::Result<Option<References>>) {
        self.metrics.collection_interval.set(self.interval.as_secs() as i64);
        let (mut report, mut is_wanted) = (Report::default(), false);
        loop {
            is_wanted |= self.store.usage.take_collection_request();
            let wait = if is_wanted { self.tick() } else { self.interval };
            match self.claim_collection(&mut report, wait).await {
                Ok(false) => {}
                Ok(true) => {
                    is_wanted = false;
                    if let Err(error) = self.collect(&mut report, &references).await {
                        tracing::warn!(error = format!("{error:#}"), "a collection failed");
                    }
                }
                Err(error) => tracing::warn!(%error, "cannot read what the latest collection found"),
            }
            self.store.usage.adopt(&report);
            self.metrics.show(&report);
            self.metrics.stored.set(self.store.usage.stored_bytes() as i64);
            tokio::time::sleep(self.tick()).await;
        }
    }

    fn tick(&self) -> Duration {
        (self.interval / TICKS_PER_INTERVAL).max(MIN_TICK)
    }

    /// Brings `report` up to date, and says whether this replica is to collect now. It only saves work: two may.
    async fn claim_collection(&self, report: &mut Report, wait: Duration) -> Result<bool> {
        let (shared, version) = match self.store.backend.read::<Report>(&layout::usage()).await {
            Err(Error::Damaged { .. }) => {
                self.store.backend.delete(vec![layout::usage()]).await?;
                (None, None)
            }
            outcome => outcome?.unzip(),
        };
        if let Some(shared) = shared.filter(|shared| shared.started_at >= report.started_at) {
            *report = shared;
        }
        self.store.usage.adopt(report);
        let now = Timestamp::now();
        if now < report.started_at + wait {
            return Ok(false);
        }
        let turn = Report { started_at: now, ..report.clone() };
        // A bucket that is too full to take this write needs the collection most of all.
        let has_turn =
            self.store.backend.compare_and_swap(&layout::usage(), &turn, version.as_ref()).await.unwrap_or(true);
        if has_turn {
            *report = turn;
        }
        Ok(has_turn)
    }

    async fn collect(
        &self,
        report: &mut Report,
        references: impl AsyncFn(&str) -> anyhow::Result<Option<References>>,
    ) -> anyhow::Result<()> {
        let collected = collect(self.store, self.keep_deleted, references).await?;
        (report.counted_at, report.stored_bytes, report.teams) =
            (Timestamp::now(), collected.stored_bytes, collected.teams);
        if collected.failures.is_empty() {
            report.succeeded_at = report.counted_at;
        }
        for error in collected.failures {
            tracing::warn!(error = format!("{error:#}"), "part of a collection failed");
        }
        self.metrics.deleted.inc_by(collected.deleted_bytes);
        tracing::debug!(stored = collected.stored_bytes, deleted = collected.deleted_bytes, "collected");
        Ok(self.store.backend.write(&layout::usage(), &*report).await?)
    }
}
