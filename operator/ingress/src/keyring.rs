//! The root secret and the fleet keys, as last seen in their Secrets.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Secret;
use parking_lot::RwLock;
use sandyard_protocol::secrets::{ROOT_SECRET_ENTRY, RootSecret, same_key};
use tokio::sync::Notify;

const MAX_LABEL_VALUE_LENGTH: usize = 63;

pub struct Keyring {
    root: RwLock<Arc<RootSecret>>,
    /// A name keeps its allocation for as long as it keeps its key, so whoever holds one can tell when that changes.
    teams: RwLock<Vec<(Arc<str>, Vec<u8>)>>,
    teams_changed: Notify,
}

impl Keyring {
    /// Until the Secret is seen, the root secret is one that matches nothing.
    pub fn new() -> Self {
        let root = RootSecret::new(sandyard_protocol::secrets::generate_secret().as_bytes());
        Self { root: RwLock::new(Arc::new(root)), teams: RwLock::default(), teams_changed: Notify::new() }
    }

    pub fn root(&self) -> Arc<RootSecret> {
        self.root.read().clone()
    }

    /// Whether the Secret held one. If it is lost, the one in use stays, and running sandboxes go on answering.
    pub fn set_root(&self, secret: Option<&Secret>) -> bool {
        let entry = secret.and_then(|secret| secret.data.as_ref()?.get(ROOT_SECRET_ENTRY));
        let Some(entry) = entry.filter(|entry| !entry.0.trim_ascii().is_empty()) else {
            tracing::warn!("the root secret is missing: waiting for a Secret with the entry {ROOT_SECRET_ENTRY}");
            return false;
        };
        *self.root.write() = Arc::new(RootSecret::new(&entry.0));
        true
    }

    pub fn set_teams(&self, secret: Option<&Secret>) {
        let mut teams: Vec<(Arc<str>, Vec<u8>)> = Vec::new();
        for (team, key) in secret.iter().flat_map(|secret| &secret.data).flatten() {
            if !is_label_value(team) {
                tracing::warn!(team, "ignoring a fleet key whose entry's name is not a valid label value");
            } else if teams.iter().any(|(_, taken)| same_key(taken, &key.0)) {
                tracing::warn!(team, "ignoring a fleet key that is the same as another team's");
            } else {
                let unchanged =
                    self.teams.read().iter().find(|(name, known)| **name == **team && same_key(known, &key.0)).cloned();
                teams.push(unchanged.unwrap_or_else(|| (team.as_str().into(), key.0.clone())));
            }
        }
        *self.teams.write() = teams;
        self.teams_changed.notify_waiters();
    }

    /// Whether the key for which [`Self::team_of`] gave `team` has been changed or removed.
    pub fn is_revoked(&self, team: &Arc<str>) -> bool {
        !self.teams.read().iter().any(|(name, _)| Arc::ptr_eq(name, team))
    }

    /// Completes when [`Self::is_revoked`].
    pub async fn revoked(&self, team: &Arc<str>) {
        loop {
            let changed = self.teams_changed.notified();
            if self.is_revoked(team) {
                return;
            }
            changed.await;
        }
    }

    /// The team whose fleet key this is.
    pub fn team_of(&self, key: &str) -> Option<Arc<str>> {
        self.teams.read().iter().find(|(_, known)| same_key(known, key.as_bytes())).map(|(team, _)| team.clone())
    }
}

/// The name of a Secret's entry already has only characters that a label allows.
fn is_label_value(entry: &str) -> bool {
    let alphanumeric = |letter: char| letter.is_ascii_alphanumeric();
    entry.len() <= MAX_LABEL_VALUE_LENGTH && entry.starts_with(alphanumeric) && entry.ends_with(alphanumeric)
}
