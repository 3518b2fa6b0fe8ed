//! Deciding what `status.files` says, which must be stored before a pod is given those files.
//!
//! A series of saves changes only while the sandbox has no pod, so no pod ever saves into files that it did not restore.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::ResourceExt;
use sandyard_crds::{Files, FilesImage, Reason, Sandbox, SandboxSnapshot, SandboxSnapshotSpec, labels};
use serde_json::json;

use super::decide::{Decision, starting};
use super::series::{self, NO_WORKSPACE};
use super::{FilesSpec, Observed, Step};
use crate::facts::{PodFacts, is_incomparable};
use crate::plan::digest;
use crate::problem::Problem;
use crate::{snapshot, store};

/// How long the files that a change of image leaves behind are kept.
const BACKUP_DAYS: u64 = 30;
pub(super) const DISCARD_FILES_HINT: &str =
    "setting spec.keepFiles to false would delete them permanently, and start it without them";

/// The snapshot that keeps the sandbox's files if its latest pod has another image than they do.
pub fn backup_name(sandbox: &Sandbox) -> String {
    format!("{}-before-{:.5}", sandbox.name_any(), digest(&json!([sandbox.uid(), series::starts(sandbox)])))
}

/// The patch that lets a backup of the Sandbox find its files, if that is due.
pub(super) fn annotate(observed: &Observed) -> Option<Step> {
    let sandbox = &observed.sandbox;
    let desired = series::annotation(sandbox);
    let is_adopted = sandbox.files().is_some() || series::starts(sandbox) > 0;
    (is_adopted && sandbox.annotations().get(labels::FILES) != desired.as_ref())
        .then(|| Step::Annotate(json!({"metadata": {"uid": sandbox.uid(), "annotations": {labels::FILES: desired}}})))
}

impl Decision<'_> {
    /// For a sandbox with no pod. The error says what a change of files waits for.
    pub(super) fn choose_files(&mut self) -> Result<(), Problem> {
        if let (true, Ok(next)) = (self.has_other_files(), &self.observed.desired.files.next) {
            self.wait_for_snapshots()?;
            self.report.status.files = next.clone().map(Box::new);
        }
        Ok(())
    }

    /// Whether the next pod would get another series than status names.
    pub(super) fn has_other_files(&self) -> bool {
        let next = self.observed.desired.files.next.as_ref();
        next.is_ok_and(|next| next.as_ref().map(|it| &it.id) != self.observed.sandbox.files().map(|it| &it.id))
    }

    /// A snapshot that was asked for before a restore is of the files before it.
    pub(super) fn wait_for_snapshots(&self) -> Result<(), Problem> {
        let mut snapshots = self.observed.unready_snapshots.iter().filter(|_| self.observed.sandbox.files().is_some());
        snapshots.find(|it| snapshot::is_in_progress(it)).map_or(Ok(()), |it| Err(waiting_for(it)))
    }

    /// Begins a series in this pod, if the sandbox should have one and has none.
    pub(super) fn begin_files(&mut self, pod: &PodFacts) {
        let (sandbox, keep) = (&self.observed.sandbox, self.observed.desired.files.keep);
        if let (None, true, Some(image)) = (&self.report.status.files, self.could_save(pod), &pod.files_image) {
            let files = Files {
                team: series::team(sandbox),
                image: image.clone(),
                image_choice: self.image_choice(pod),
                first_pod: Some(pod.uid.clone()),
                ..Files::default()
            };
            let start = self.report.status.starts.unwrap_or(0);
            self.report.status.files = Some(Box::new(series::with_new_id(sandbox, start, files)));
        }
        let status = &mut self.report.status;
        if let Some(files) = &mut status.files {
            (files.saving, files.start) = (files.saving || keep, status.starts);
        }
    }

    /// Makes `status.files` fit the pod that is about to be bound. The error says why it cannot be.
    pub(super) fn fit_files(&mut self, pod: &PodFacts, has_served: bool) -> Result<Option<Step>, Problem> {
        let needs_image = self.report.status.files.is_some() || self.could_save(pod);
        self.begin_files(pod);
        if has_served || !needs_image {
            return Ok(None);
        }
        let image = pod.files_image.as_ref().ok_or_else(starting)?;
        let Some(files) = self.report.status.files.as_deref().filter(|files| !is_fresh(files, pod)) else {
            return Ok(None);
        };
        if self.observed.store.is_none() {
            let message = format!("its files are in a store that is not installed: {DISCARD_FILES_HINT}");
            return Err(Problem::new(Reason::RestoreFailed, message));
        }
        let assumed =
            is_incomparable(&files.image, pod).then(|| FilesImage { root: image.root, ..files.image.clone() });
        let image = assumed.as_ref().unwrap_or(image);
        let fits = store::label(image).fits(store::label(&files.image));
        if !fits && files.saving {
            self.observed.desired.plan.as_ref().map_err(Clone::clone)?;
            match &self.observed.backup {
                None => return self.results.failure.clone().map_or_else(|| Ok(Some(self.back_up(files, pod))), Err),
                Some(backup) if snapshot::is_in_progress(backup) => return Err(waiting_for(backup)),
                Some(_) => {}
            }
        }
        let image_choice = self.image_choice(pod);
        if let Some(files) = &mut self.report.status.files {
            files.base.take_if(|_| !fits);
            (files.image, files.image_choice) = (image.clone(), image_choice);
        }
        Ok(None)
    }

    /// Empty, and so equal to no choice, for a pod whose image the spec no longer names.
    fn image_choice(&self, pod: &PodFacts) -> String {
        let desired = &self.observed.desired;
        let is_behind = desired.plan.as_ref().is_ok_and(|plan| plan.image != pod.image);
        if is_behind { String::new() } else { desired.files.image_choice.clone() }
    }

    fn back_up(&self, files: &Files, pod: &PodFacts) -> Step {
        let name = backup_name(&self.observed.sandbox);
        let change = match files.image.root && !pod.has_root {
            true => "the sandbox no longer has root".to_owned(),
            false => format!("the image changed from {} to {}", files.image.image, pod.image),
        };
        let why = format!(
            "only the home and working folders carry over, and the SandboxSnapshot {name} keeps all files for \
             {BACKUP_DAYS} days, as {change}"
        );
        let labels = files.team.clone().map(|team| [(labels::TEAM.to_owned(), team)].into());
        let ttl = Some(Duration::from_secs(BACKUP_DAYS * 86_400).into());
        let snapshot = SandboxSnapshot {
            metadata: ObjectMeta { name: Some(name), labels, ..ObjectMeta::default() },
            spec: SandboxSnapshotSpec { sandbox: self.observed.sandbox.name_any(), ttl },
            status: None,
        };
        Step::CreateSnapshot { snapshot: Box::new(snapshot), why }
    }

    pub(super) fn files_spec(&self, pod: &PodFacts) -> Option<FilesSpec> {
        let (files, store) = (self.report.status.files.as_deref()?, self.observed.store?);
        let is_fresh = is_fresh(files, pod);
        let replaces = match self.workspace_id(pod) {
            Some(_) if is_fresh || pod.claim.is_none() => false,
            Some(id) if self.claim_is_managed(pod) => files.workspace != Some(id),
            // A claim of the user's own is written only by a restore.
            Some(_) => files.snapshot_id.is_some() && files.workspace.is_none(),
            None => false,
        };
        Some(FilesSpec {
            store,
            id: files.id.clone(),
            image: store::label(&files.image).to_string(),
            fresh: is_fresh,
            saves: self.observed.desired.files.keep,
            replace_workspace: replaces,
        })
    }

    /// For [`Files::workspace`]. `None` while the claim is not known.
    pub(super) fn workspace_id(&self, pod: &PodFacts) -> Option<String> {
        match &pod.claim {
            None => Some(NO_WORKSPACE.to_owned()),
            Some(_) if self.claim_is_managed(pod) => self.observed.claim.as_ref().map(|claim| claim.uid.clone()),
            Some(name) => Some(name.clone()),
        }
    }
}

fn is_fresh(files: &Files, pod: &PodFacts) -> bool {
    files.first_pod.as_ref() == Some(&pod.uid)
}

fn waiting_for(snapshot: &SandboxSnapshot) -> Problem {
    let cause = snapshot.ready_condition().filter(|it| it.reason == Reason::SaveFailed.as_str());
    let cause = cause.map(|it| format!(": {}", it.message)).unwrap_or_default();
    Problem::new(
        Reason::SnapshotPending,
        format!("waiting for the snapshot {} to be taken{cause}", snapshot.name_any()),
    )
}
