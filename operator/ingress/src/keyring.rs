//! The root secret and the fleet keys, as last seen in their Secrets.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Secret;
use parking_lot::RwLock;
use sandyard_protocol::secrets::{KeyHash, ROOT_SECRET_ENTRY, RootSecret};
use tokio::sync::Notify;
use tokio::sync::futures::Notified;

use crate::record::Record;

const MAX_LABEL_VALUE_LENGTH: usize = 63;

pub struct Keyring {
    root: RwLock<Arc<RootSecret>>,
    /// A name keeps its allocation for as long as it keeps its key, so whoever holds one can tell when that changes.
    teams: RwLock<Vec<TeamKey>>,
    /// The `resourceVersion` of the Secret that `teams` came from.
    teams_version: RwLock<Option<String>>,
    teams_changed: Notify,
}

#[derive(Clone)]
struct TeamKey {
    name: Arc<str>,
    key: Vec<u8>,
    hash: KeyHash,
}

impl Keyring {
    /// Until the Secret is seen, the root secret is one that matches nothing.
    pub fn new() -> Self {
        let root = RootSecret::new(sandyard_protocol::secrets::generate_secret().as_bytes());
        Self {
            root: RwLock::new(Arc::new(root)),
            teams: RwLock::default(),
            teams_version: RwLock::default(),
            teams_changed: Notify::new(),
        }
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
        let mut teams: Vec<TeamKey> = Vec::new();
        for (team, key) in secret.iter().flat_map(|secret| &secret.data).flatten() {
            let hash = KeyHash::of(&key.0);
            if !is_label_value(team) {
                tracing::warn!(team, "ignoring a fleet key whose entry's name is not a valid label value");
            } else if teams.iter().any(|taken| taken.hash.matches(&hash)) {
                tracing::warn!(team, "ignoring a fleet key that is the same as another team's");
            } else {
                let unchanged =
                    self.teams.read().iter().find(|known| *known.name == **team && known.hash.matches(&hash)).cloned();
                teams.push(unchanged.unwrap_or_else(|| TeamKey {
                    name: team.as_str().into(),
                    key: key.0.clone(),
                    hash,
                }));
            }
        }
        *self.teams.write() = teams;
        *self.teams_version.write() = secret.and_then(|secret| secret.metadata.resource_version.clone());
        self.teams_changed.notify_waiters();
    }

    pub fn team_names(&self) -> Vec<Arc<str>> {
        self.teams.read().iter().map(|team| team.name.clone()).collect()
    }

    pub fn teams_version(&self) -> Option<String> {
        self.teams_version.read().clone()
    }

    pub fn teams_changed(&self) -> Notified<'_> {
        self.teams_changed.notified()
    }

    /// Stands for a team's current key, and is safe to publish.
    pub fn fingerprint(&self, team: &str) -> Option<String> {
        let teams = self.teams.read();
        let key = &teams.iter().find(|known| *known.name == *team)?.key;
        Some(self.root().fingerprint(&[b"fleet key", team.as_bytes(), key.trim_ascii()]))
    }

    /// False from the moment that a team's key changes until its sandbox has the new salt.
    pub fn has_current_tickets(&self, sandbox: &Record) -> bool {
        let Some(member) = &sandbox.member else { return true };
        member.salt_for(self.fingerprint(&member.team).as_deref()) == sandbox.salt.as_deref()
    }

    /// Whether the key for which [`Self::team_of`] gave `team` has been changed or removed.
    pub fn is_revoked(&self, team: &Arc<str>) -> bool {
        !self.teams.read().iter().any(|known| Arc::ptr_eq(&known.name, team))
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
        let hash = KeyHash::of(key.as_bytes());
        self.teams.read().iter().find(|team| team.hash.matches(&hash)).map(|team| team.name.clone())
    }
}

/// The name of a Secret's entry already has only characters that a label allows.
fn is_label_value(entry: &str) -> bool {
    let alphanumeric = |letter: char| letter.is_ascii_alphanumeric();
    entry.len() <= MAX_LABEL_VALUE_LENGTH && entry.starts_with(alphanumeric) && entry.ends_with(alphanumeric)
}
