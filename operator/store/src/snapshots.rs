//! Making a snapshot, and starting from one. Both copy a record, and no object.

use sandyard_protocol::store::{Code, Grant, Save};

use crate::error::{Result, refuse};
use crate::layout::{self, Kind};
use crate::record::{Files, Record, State};
use crate::store::{MAX_ATTEMPTS, Store, contended, replaced};

/// Each attempt takes two rounds: one to write the record, and one to confirm it.
const MAX_ROUNDS: usize = 2 * MAX_ATTEMPTS;

impl Store {
    /// A save can replace the sandbox's files, and a collection delete the old objects, between reading them and
    /// writing the snapshot. So it counts only once the sandbox is seen to have the same files after that write.
    pub async fn take_snapshot(&self, grant: &Grant) -> Result<Option<Save>> {
        let id = grant.snapshot.as_ref().ok_or_else(|| refuse(Code::Forbidden, "this token allows no snapshot"))?;
        let path = layout::record(&grant.namespace, Kind::Snapshot, id);
        for _ in 0..MAX_ROUNDS {
            let (found, version) = self.backend.read::<Record>(&path).await?.unzip();
            // The id of a snapshot from a backup is in an annotation, which anyone can copy.
            if found.as_ref().is_some_and(|record| record.sandbox != grant.sandbox) {
                return Err(refuse(Code::Invalid, "that id belongs to a snapshot of another sandbox"));
            }
            if found.as_ref().is_some_and(|record| record.state != State::Pending) {
                return Ok(self.snapshot_files(grant, id).await?.save);
            }
            let files = self.files_to_copy(grant).await?;
            self.usage.admit_snapshot(grant)?;
            let state = if found.is_some_and(|record| record.files == files) { State::Ready } else { State::Pending };
            let record = self.new_record(grant, state, None, files);
            if self.backend.compare_and_swap(&path, &record, version.as_ref()).await? && state == State::Ready {
                return Ok(record.files.save);
            }
        }
        Err(contended())
    }

    async fn files_to_copy(&self, grant: &Grant) -> Result<Files> {
        let found = if grant.read_only { None } else { self.sandbox(grant).await? };
        match found {
            Some((record, _)) if record.epoch > grant.epoch => Err(replaced()),
            Some((record, _)) => Ok(record.files),
            None => self.initial_files(grant).await,
        }
    }

    /// Using a snapshot starts its time to expiry again, so that it outlasts the copy that is being made of it.
    pub(crate) async fn snapshot_files(&self, grant: &Grant, id: &str) -> Result<Files> {
        let path = layout::record(&grant.namespace, Kind::Snapshot, id);
        for _ in 0..MAX_ATTEMPTS {
            let found = self.backend.read::<Record>(&path).await?.filter(|(record, _)| record.state != State::Expired);
            let Some((mut record, version)) = found else {
                return Err(refuse(Code::Lost, "the store no longer has the snapshot's files"));
            };
            if record.team.is_some() && record.team != grant.team {
                return Err(refuse(Code::Forbidden, "the snapshot belongs to another team"));
            }
            if record.state == State::Pending {
                return Err(refuse(Code::Unavailable, "the snapshot is still being taken"));
            }
            if record.unused_since.take().is_none()
                || self.backend.compare_and_swap(&path, &record, Some(&version)).await?
            {
                return Ok(record.files);
            }
        }
        Err(contended())
    }
}
