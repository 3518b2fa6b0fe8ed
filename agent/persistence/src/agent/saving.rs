//! Decides whether there is anything to save, and what a save includes.

use std::sync::Arc;
use std::time::{Duration, Instant};

use sandyard_core::process::ChangeMark;
use sandyard_protocol::files::FilesAccess;
use sandyard_protocol::store::Code;
use sandyard_snapshot::Hash;

use super::client::Client;
use super::container::{self, Progress};
use super::state::{self, PersistenceState};
use crate::{Error, Result, Role, Save, SaveOptions, Saved};

pub enum Reason {
    Periodic,
    /// The sandbox is about to stop.
    Final,
    /// With the token that may make the snapshot.
    Snapshot(String),
}

impl PersistenceState {
    /// Gives the time for which the processes were stopped.
    pub fn save(&mut self, reason: &Reason) -> Result<Duration> {
        let access = state::access(self.context()).filter(|access| access.saves).ok_or(Error::NotKept)?;
        let (began, mark) = (Instant::now(), ChangeMark::now(self.context()));
        if matches!(reason, Reason::Periodic) && self.mark.as_ref() == Some(&mark) {
            return Ok(Duration::ZERO);
        }
        self.mark = None;
        let saved = if self.is_untouched()? { Saved::default() } else { self.save_changes(&access, reason)? };
        self.saved_at = saved.taken_at.or(self.saved_at);
        if let Reason::Snapshot(token) = reason {
            self.client(&FilesAccess { token: token.clone(), ..access })?.snapshot()?;
        }
        self.mark = Some(mark);

        if saved.taken_at.is_some() {
            let [took_ms, paused_ms] = [began.elapsed(), saved.paused].map(|time| time.as_secs_f64() * 1000.0);
            let (is_snapshot, is_pruned) = (matches!(reason, Reason::Snapshot(_)), self.container.image.is_pruned());
            let Saved { entries, sent_bytes, .. } = saved;
            tracing::info!(entries, sent_bytes, took_ms, paused_ms, is_snapshot, is_pruned, "saved files");
        }
        if let Some(path) = saved.unreadable.filter(|_| !self.has_named_unreadable) {
            self.has_named_unreadable = true;
            let notice = format!("Files that only another account can read are not saved, such as {path:?}.");
            self.context().notices().add(notice);
        }
        Ok(saved.paused)
    }

    fn is_untouched(&mut self) -> Result<bool> {
        let Some(since) = self.untouched_since else { return Ok(false) };
        if self.tracker.has_changed_since(since, &container::mounts(self.context(), Role::Volume, Role::Volume)?)? {
            self.untouched_since = None;
        }
        Ok(self.untouched_since.is_some())
    }

    fn save_changes(&mut self, access: &FilesAccess, reason: &Reason) -> Result<Saved> {
        let store = self.client(access)?;
        match self.open_and_save(&store, access, reason) {
            Err(error) if error.code() == Some(Code::NotOpen) => {
                self.limit_bytes = None;
                self.open_and_save(&store, access, reason)
            }
            outcome => outcome,
        }
    }

    /// A workspace loses nothing without the store, so one that is too large or too busy must not stop the save.
    fn open_and_save(&mut self, store: &Arc<Client>, access: &FilesAccess, reason: &Reason) -> Result<Saved> {
        let limit_bytes = self.limit_bytes.map_or_else(|| self.open(store, access), Ok)?;
        self.limit_bytes = Some(limit_bytes);
        let Some(workspace) = self.context().workspace_volume().map(ToOwned::to_owned) else {
            return self.save_once(store, reason, false);
        };
        let is_snapshot = matches!(reason, Reason::Snapshot(_));
        if self.workspace_fits.is_none() && !is_snapshot {
            self.workspace_fits = Some(self.tracker.measure(&workspace).is_ok_and(|bytes| bytes <= limit_bytes / 2));
        }
        if is_snapshot || self.workspace_fits == Some(true) {
            match self.save_once(store, reason, false) {
                Err(error) if error.is_over_limit() || matches!(error, Error::TooManyEntries) => {
                    tracing::warn!(%error, "saving without the workspace from now on");
                    self.workspace_fits = Some(false);
                }
                Err(Error::Unsettled | Error::TooDeep(_) | Error::File { .. }) if !is_snapshot => {}
                outcome => return outcome,
            }
        }
        self.save_once(store, reason, true)
    }

    fn save_once(&mut self, store: &Arc<Client>, reason: &Reason, without_workspace: bool) -> Result<Saved> {
        let workspace = if without_workspace { Role::Foreign } else { Role::Volume };
        self.tracker.save(&SaveOptions {
            store: store.clone(),
            processes: &self.sandbox,
            mounts: &container::mounts(&self.sandbox.context, Role::Volume, workspace)?,
            origin: container::origin(&self.sandbox.context),
            without_workspace,
            compacts: !matches!(reason, Reason::Snapshot(_)),
        })
    }

    /// Gives the store's limit.
    fn open(&mut self, store: &Client, access: &FilesAccess) -> Result<u64> {
        let opened = store.open()?;
        if let Some(latest) = opened.save.filter(|save| Some(Hash(save.manifest.0)) != self.tracker.latest()) {
            if self.container.progress()? != Progress::Verified {
                return Err(Error::NotRestored);
            }
            // An earlier server made it. Without it the next save is still right, and only larger.
            let mounts = container::mounts(self.context(), Role::Volume, Role::Volume)?;
            self.tracker = crate::Tracker::new(self.container.image.clone());
            match Save::fetch(store, latest.manifest) {
                Ok(save) if access.fits(&latest.image) => {
                    self.saved_at = Some(save.manifest.taken_at);
                    self.tracker.resume(save, &mounts)?;
                }
                Ok(_) => {}
                Err(error) => tracing::warn!(%error, "cannot read the latest save, so the next one sends everything"),
            }
        }
        self.container.set_progress(Progress::Verified)?;
        Ok(opened.limit_bytes)
    }
}
