//! Which saved files a sandbox's next pod starts from: its own, a snapshot's, those that a backup names, or none.

use kube::ResourceExt;
use sandyard_crds::{Blueprint, Files, FilesAnnotation, FilesImage, Reason, Sandbox, SandboxTemplateSpec, labels};
use serde_json::json;

use super::Related;
use crate::plan::digest;
use crate::problem::Problem;
use crate::snapshot;

/// Stands in [`Files::workspace`] for a home that is on no volume.
pub(super) const NO_WORKSPACE: &str = "none";

#[derive(Clone, Debug)]
pub struct DesiredFiles {
    pub keep: bool,
    /// What the user has chosen as the image, for [`Files::image_choice`].
    pub image_choice: String,
    /// What `status.files` should be before another pod starts.
    pub next: Result<Option<Files>, Problem>,
    /// The snapshot that the user wants in place of the sandbox's current files, once it is ready.
    pub restores: Option<String>,
}

impl DesiredFiles {
    /// `blueprint` is the sandbox's over that of `template`.
    pub(super) fn new(
        sandbox: &Sandbox,
        blueprint: &Blueprint,
        template: &SandboxTemplateSpec,
        related: &Related<'_>,
    ) -> Self {
        let (spec, keep) = (&sandbox.spec, blueprint.keep_files != Some(false));
        let of_template = spec.template.as_ref().map(|name| format!("template/{name}"));
        let image_choice = spec.blueprint.image.clone().or(of_template).unwrap_or_else(|| "default".to_owned());
        let is_new = starts(sandbox) == 0 && sandbox.files().is_none();
        let own_claim = blueprint.workspace.as_ref().and_then(|it| it.existing_claim.clone());
        // A workspace that is already there is only ever overwritten by a restore.
        let workspace = own_claim.or_else(|| related.claim.map(|claim| claim.uid.clone()));
        let backed_up = || FilesAnnotation::<Files>::read(sandbox).filter(|_| is_new);
        let backed_up =
            || backed_up().map(|files| Files { workspace: workspace.clone(), ..from_backup(sandbox, files) });
        let current = sandbox.files().cloned().or_else(backed_up);

        let begin = |name: &str, replaces_workspace: bool| {
            let is_templates = template.blueprint.snapshot.as_deref() == Some(name);
            let team = current.as_ref().map_or_else(|| team(sandbox), |files| files.team.clone());
            let found = (related.snapshot)(name).filter(|it| {
                let owner = snapshot::team(it);
                owner == team.as_deref() || (owner.is_none() && is_templates)
            });
            let status = snapshot::usable(name, found.as_deref(), blueprint)?;
            let files = Files {
                team,
                snapshot: Some(name.to_owned()),
                snapshot_id: status.id.clone(),
                base: if is_templates { status.id.clone() } else { status.base.clone() },
                restore_count: spec.restore_count,
                image: status.image.clone(),
                image_choice: image_choice.clone(),
                workspace: workspace.clone().filter(|_| !replaces_workspace),
                saving: keep,
                ..Files::default()
            };
            Ok(Some(with_new_id(sandbox, starts(sandbox), files)))
        };
        let is_applied = |name: &str| {
            current.as_ref().is_some_and(|files| {
                files.snapshot.as_deref() == Some(name)
                    && (spec.restore_count.is_none() || spec.restore_count == files.restore_count)
            })
        };
        let asked = spec.blueprint.snapshot.as_deref().filter(|name| !is_applied(name));
        let next = match (asked, &current) {
            (Some(name), _) => begin(name, !is_new),
            (None, None) if is_new || !keep => templates_snapshot(sandbox, template, related)
                .and_then(|name| name.map_or(Ok(None), |name| begin(name, false))),
            (None, Some(files)) if !keep => Ok(without_saves(sandbox, files).filter(|_| blueprint.snapshot.is_some())),
            (None, _) => Ok(current.clone()),
        };
        Self { keep, restores: asked.filter(|_| next.is_ok()).map(str::to_owned), image_choice, next }
    }

    pub fn series(&self) -> Option<&Files> {
        self.next.as_ref().ok()?.as_ref()
    }

    /// The image that the next pod must have. There is none once the user has chosen another.
    pub(super) fn pinned(&self) -> Option<&FilesImage> {
        self.series().filter(|files| files.image_choice == self.image_choice).map(|files| &files.image)
    }
}

fn templates_snapshot<'a>(
    sandbox: &Sandbox,
    template: &'a SandboxTemplateSpec,
    related: &Related<'_>,
) -> Result<Option<&'a str>, Problem> {
    let (name, own_image) = (sandbox.spec.template.as_deref().unwrap_or_default(), &sandbox.spec.blueprint.image);
    let has_files = !template.setup.is_empty() || template.blueprint.snapshot.is_some();
    if has_files && own_image.is_some() && *own_image != template.blueprint.image {
        return Err(Problem::invalid(format!(
            "spec.image: the template {name} has a setup or snapshot, so its image cannot change"
        )));
    }
    if template.setup.is_empty() {
        return Ok(template.blueprint.snapshot.as_deref());
    }
    Err(match related.template.and_then(|it| it.status.as_ref()?.setup_failure.as_ref()) {
        Some(failure) => Problem::new(Reason::SetupFailed, format!("the template {name} failed: {}", failure.message)),
        None => Problem::new(Reason::SettingUp, format!("the template {name} is running its setup")),
    })
}

/// With `keepFiles: false`, each pod starts from the snapshot again, and never from what was saved before.
fn without_saves(sandbox: &Sandbox, files: &Files) -> Option<Files> {
    files.snapshot_id.as_ref()?;
    let unsaved = || Files { saving: false, stored: false, saved_at: None, ..files.clone() };
    Some(if files.saving { with_new_id(sandbox, starts(sandbox), unsaved()) } else { files.clone() })
}

/// Anyone who can write the Sandbox can write the annotation, so it gives no team and no snapshot.
fn from_backup(sandbox: &Sandbox, files: Files) -> Files {
    Files { team: team(sandbox), stored: true, saving: true, snapshot_id: None, base: None, first_pod: None, ..files }
}

/// What a backup needs to find the files again.
pub(super) fn annotation(sandbox: &Sandbox) -> Option<String> {
    let Files { id, snapshot, restore_count, image, image_choice, .. } =
        sandbox.files().filter(|it| it.stored)?.clone();
    let files = Files { id, snapshot, restore_count, image, image_choice, ..Files::default() };
    Some(json!(FilesAnnotation { name: sandbox.name_any(), files }).to_string())
}

/// The same inputs give the same id, so a decision can be repeated.
pub(super) fn with_new_id(sandbox: &Sandbox, start: i64, files: Files) -> Files {
    let earlier = sandbox.files().map(|files| &files.id);
    let suffix = digest(&json!([earlier, start, files.snapshot_id, files.restore_count]));
    Files { id: format!("{}-{suffix}", sandbox.uid().unwrap_or_default()), ..files }
}

pub(super) fn team(sandbox: &Sandbox) -> Option<String> {
    sandbox.labels().get(labels::TEAM).cloned()
}

pub(super) fn starts(sandbox: &Sandbox) -> i64 {
    sandbox.status.as_ref().and_then(|status| status.starts).unwrap_or(0)
}
