//! The numbered events that a watcher keeps for its readers.

use std::collections::VecDeque;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

/// The oldest are dropped.
pub const MAX_EVENTS: usize = 10_000;
/// For the events of all watchers together. Those that hold the most lose their oldest.
const MAX_TOTAL_BYTES: usize = 32 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ChangeKind {
    Create,
    Write,
    Remove,
    Rename,
    Chmod,
}

#[derive(Clone, Serialize, JsonSchema)]
pub struct WatchEvent {
    pub seq: u64,
    #[serde(rename = "type")]
    pub kind: ChangeKind,
    pub path: String,
    pub relative_path: String,
    /// Where a renamed file was.
    pub old_path: Option<String>,
    pub is_dir: bool,
    /// In seconds since the epoch, as is `mtime`.
    pub timestamp: f64,
    pub mtime: Option<f64>,
    pub size: Option<u64>,
    pub inode: Option<u64>,
}

impl WatchEvent {
    fn bytes(&self) -> usize {
        size_of::<Self>() + self.path.len() + self.relative_path.len() + self.old_path.as_ref().map_or(0, String::len)
    }
}

#[derive(Serialize, JsonSchema)]
pub struct EventPage {
    pub events: Vec<WatchEvent>,
    /// Pass it back to get what follows.
    pub cursor: u64,
    /// Whether events after the cursor that was given were lost.
    pub overflow: bool,
}

#[derive(Default)]
pub struct Journal(watch::Sender<Entries>);

#[derive(Default)]
struct Entries {
    events: VecDeque<WatchEvent>,
    bytes: usize,
    latest: u64,
    is_closed: bool,
}

impl Entries {
    fn drop_oldest(&mut self, count: usize) {
        self.bytes -= self.events.drain(..count).map(|event| event.bytes()).sum::<usize>();
    }
}

/// Brings the journals within the memory that they share.
pub fn trim<'a>(journals: impl Iterator<Item = &'a Journal> + Clone) {
    let bytes = |journal: &Journal| journal.0.borrow().bytes;
    while journals.clone().map(bytes).sum::<usize>() > MAX_TOTAL_BYTES
        && let Some(largest) = journals.clone().max_by_key(|journal| bytes(journal))
    {
        largest.0.send_modify(|entries| {
            entries.drop_oldest(entries.events.len().div_ceil(4));
            entries.events.shrink_to_fit();
        });
    }
}

impl Journal {
    pub fn append(&self, events: Vec<WatchEvent>) {
        self.0.send_modify(|entries| {
            for event in events {
                entries.latest += 1;
                if entries.events.len() == MAX_EVENTS {
                    entries.drop_oldest(1);
                }
                entries.bytes += event.bytes();
                entries.events.push_back(WatchEvent { seq: entries.latest, ..event });
            }
        });
    }

    /// Skips a number, which is how readers learn of changes that went unseen.
    pub fn note_loss(&self) {
        self.0.send_modify(|entries| entries.latest += 1);
    }

    pub fn close(&self) {
        self.0.send_modify(|entries| entries.is_closed = true);
    }

    pub fn is_closed(&self) -> bool {
        self.0.borrow().is_closed
    }

    /// How many events it holds, and the last number given.
    pub fn extent(&self) -> (usize, u64) {
        let entries = self.0.borrow();
        (entries.events.len(), entries.latest)
    }

    pub fn page(&self, after: u64, limit: usize) -> EventPage {
        let entries = self.0.borrow();
        let after = after.min(entries.latest);
        let unread = entries.events.range(entries.events.partition_point(|event| event.seq <= after)..);
        let is_all = unread.len() <= limit;
        let events: Vec<WatchEvent> = unread.take(limit).cloned().collect();
        let cursor = events.last().filter(|_| !is_all).map_or(entries.latest, |last| last.seq);
        EventPage { overflow: cursor - after != events.len() as u64, events, cursor }
    }

    /// Waits for new events. `None` once the watcher has stopped and all has been read.
    pub async fn next_page(&self, after: u64, limit: usize) -> Option<EventPage> {
        let after = after.min(self.extent().1);
        let mut changes = self.0.subscribe();
        let latest = changes.wait_for(|entries| entries.latest > after || entries.is_closed).await.ok()?.latest;
        (latest > after).then(|| self.page(after, limit))
    }
}
