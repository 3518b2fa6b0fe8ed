//! Decides what a pod restores, and tells the caller what came back.

use std::path::{Path, PathBuf};
use std::time::Instant;

use sandyard_protocol::files::FilesAccess;
use sandyard_snapshot::{Hash, Time};

use super::container::{self, Progress};
use super::state::PersistenceState;
use crate::{Error, Result, Role, Save};

pub const NEVER_SAVED: &str = "No save had been made yet, so any files that were written are gone.";

impl PersistenceState {
    /// For a sandbox that begins in this pod, and so has nothing to restore.
    pub fn begin(&mut self, instant: Time) {
        self.untouched_since = self.context().workspace_volume().is_none().then_some(instant);
    }

    pub fn preload(&mut self, access: &FilesAccess) -> Result<()> {
        self.fetch_and_apply(access).map(drop)
    }

    /// Returns the message that tells the caller which files were restored.
    pub fn restore(&mut self, access: &FilesAccess) -> Result<String> {
        let kept_volumes = self.container.are_volumes_restored();
        let (limit_bytes, is_whole) = self.fetch_and_apply(access)?;
        self.container.set_progress(Progress::Verified)?;
        self.limit_bytes = Some(limit_bytes);
        if is_whole && !kept_volumes {
            self.begin(self.container.image.now());
        }

        let time = self.saved_at.and_then(|time| jiff::Timestamp::from_second(time.seconds).ok());
        let mut sentence = match time {
            None => NEVER_SAVED.to_owned(),
            Some(time) if is_whole => {
                format!(
                    "Its files are back as they were at {time}, when they were last saved; any later changes are lost."
                )
            }
            Some(time) => format!(
                "Its image has changed. The files that had been changed in the home and working folders by {time} were \
                 copied over the new image's. The Sandbox's Events name a snapshot with all the other files."
            ),
        };
        let is_workspace_kept = self.context().workspace_volume().is_some() && !access.replace_workspace;
        if is_workspace_kept || kept_volumes && self.context().home() == Path::new(sandyard_protocol::pod::HOME) {
            sentence.push_str(" That does not apply to the home folder, which is on a volume and has lost nothing.");
        }
        Ok(sentence)
    }

    pub fn recognise_volumes(&mut self) -> Result<()> {
        let Some((mounts, settled_before)) = self.unrecognised.take() else { return Ok(()) };
        self.tracker.recognise_volumes(settled_before, &mounts)
    }

    /// Gives the store's limit, and whether the files now equal its latest save.
    fn fetch_and_apply(&mut self, access: &FilesAccess) -> Result<(u64, bool)> {
        let (began, store) = (Instant::now(), self.client(access)?);
        let opened = store.open()?;
        let Some(latest) = opened.save.filter(|save| Some(Hash(save.manifest.0)) != self.tracker.latest()) else {
            return Ok((opened.limit_bytes, true));
        };
        let save = Save::fetch(&*store, latest.manifest)?;
        let (entries, taken_at, settled_before) =
            (save.entries.len(), save.manifest.taken_at, save.manifest.settled_before);
        let home = if self.container.are_volumes_restored() { Role::NewerVolume } else { Role::Volume };
        let workspace = if access.replace_workspace { home } else { Role::NewerVolume };
        let mounts = container::mounts(self.context(), home, workspace)?;

        let fits = access.fits(&latest.image);
        if fits {
            self.check_room(&save)?;
        }
        self.sandbox.kill();
        let left_out = if fits {
            self.tracker.restore(&*store, save, &mounts)?
        } else {
            let origin = container::origin(self.context());
            self.tracker.carry_over(&*store, &save, &mounts, &origin)?
        };
        self.saved_at = Some(taken_at);
        let role = if self.context().workspace_volume().is_some() { workspace } else { home };
        self.unrecognised = (role == Role::NewerVolume).then_some((mounts, settled_before));
        self.report_skipped(&left_out);
        let took_ms = began.elapsed().as_secs_f64() * 1000.0;
        tracing::info!(entries, stored_bytes = latest.bytes, took_ms, same_image = fits, "restored files");
        Ok((opened.limit_bytes, fits))
    }

    /// The kubelet would evict one pod after another. What goes to a workspace does not count, so that is not judged.
    fn check_room(&self, save: &Save) -> Result<()> {
        let limit = self.context().pod().borrow().disk_limit_bytes;
        match limit.filter(|_| self.context().workspace_volume().is_none()).map(|limit| (save.content_bytes(), limit)) {
            Some((needed, limit)) if needed > limit => Err(Error::TooLarge { needed, limit }),
            _ => Ok(()),
        }
    }

    fn report_skipped(&self, paths: &[PathBuf]) {
        if !paths.is_empty() {
            tracing::warn!(?paths, "some saved files have no place in this pod");
            self.context().notices().add(format!(
                "Some saved files were not restored, because a mount is in their place or this sandbox may not write \
                 there. The first are {paths:?}."
            ));
        }
    }
}
