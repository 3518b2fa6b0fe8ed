//! The Sandboxes that have host rules, as the watch last saw them.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use kube::api::ObjectMeta;
use parking_lot::RwLock;
use sandyard_crds::{Network, Sandbox};
use sandyard_protocol::egress::Caller;
use serde::Deserialize;
use tokio::sync::{Notify, watch};
use tokio::time::Instant;

use crate::rules::Rules;

/// As much of a Sandbox as the gateway needs.
#[derive(Clone, Debug, Deserialize, kube::Resource)]
#[resource(inherit = Sandbox)]
pub struct Stored {
    metadata: ObjectMeta,
    #[serde(default)]
    spec: Spec,
    #[serde(default)]
    status: Status,
}

#[derive(Clone, Debug, Default, Deserialize)]
struct Spec {
    template: Option<String>,
    network: Option<Network>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    pod_name: Option<String>,
    template: Option<Spec>,
}

#[derive(Debug, Default, PartialEq)]
pub struct Record {
    pub uid: String,
    pub pod_name: String,
    pub rules: Rules,
}

impl Record {
    pub fn caller(&self) -> Caller<'_> {
        Caller { sandbox_uid: &self.uid, pod_name: &self.pod_name }
    }

    fn read(stored: &Stored, default: &Network) -> Option<Self> {
        let Stored { metadata, spec, status } = stored;
        let template = spec.template.as_ref().and(status.template.as_ref());
        let network = spec.network.as_ref().or(template.and_then(|it| it.network.as_ref())).unwrap_or(default);
        let record =
            Self { uid: metadata.uid.clone()?, pod_name: status.pod_name.clone()?, rules: Rules::new(network) };
        (!record.rules.is_empty()).then_some(record)
    }
}

/// A sandbox's record, now and after each change. Once the sandbox is gone, it is the empty one.
pub type Subscription = watch::Receiver<Arc<Record>>;

/// A namespace and a name.
pub type Key = (String, String);

struct Entry {
    record: watch::Sender<Arc<Record>>,
    listing: u32,
}

impl Drop for Entry {
    fn drop(&mut self) {
        self.record.send_replace(Arc::default());
    }
}

#[derive(Default)]
pub struct Index {
    entries: RwLock<HashMap<Key, Entry>>,
    changed: Notify,
}

impl Index {
    /// `listing` numbers the full listings of the watch.
    pub fn apply(&self, stored: &Stored, default: &Network, listing: u32) {
        let Some(record) = Record::read(stored, default) else { return self.remove(stored) };
        let mut entries = self.entries.write();
        let entry = entries.entry(key(stored)).or_insert_with(|| Entry { record: watch::Sender::default(), listing });
        entry.listing = listing;
        if **entry.record.borrow() != record {
            entry.record.send_replace(Arc::new(record));
            self.changed.notify_waiters();
        }
    }

    pub fn remove(&self, stored: &Stored) {
        self.entries.write().remove(&key(stored));
    }

    /// Removes what was deleted while the watch of `namespace`, or of all, was down.
    pub fn retain_listed(&self, namespace: Option<&str>, listing: u32) {
        let is_watched = |own: &str| namespace.is_none_or(|watched| watched == own);
        self.entries.write().retain(|(own, _), entry| entry.listing == listing || !is_watched(own));
    }

    pub fn get(&self, key: &Key) -> Option<Subscription> {
        self.entries.read().get(key).map(|entry| entry.record.subscribe())
    }

    /// An agent may learn of a change before this watch does, so this waits up to `timeout` for a record that `fits`.
    pub async fn wait_for(&self, key: &Key, timeout: Duration, fits: impl Fn(&Record) -> bool) -> Option<Subscription> {
        let deadline = Instant::now() + timeout;
        loop {
            let changed = self.changed.notified();
            if let Some(found) = self.get(key).filter(|found| fits(&found.borrow())) {
                return Some(found);
            }
            tokio::time::timeout_at(deadline, changed).await.ok()?;
        }
    }
}

fn key(stored: &Stored) -> Key {
    (stored.metadata.namespace.clone().unwrap_or_default(), stored.metadata.name.clone().unwrap_or_default())
}
