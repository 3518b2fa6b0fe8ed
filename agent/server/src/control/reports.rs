//! What the agent tells the controller of its state.

use std::path::PathBuf;

use rustix::fs::Access;
use sandyard_core::{Context, Registry};
use sandyard_protocol::control::{BindingReport, FilesReport, IdleReport, MAX_REPORTED_CHARS};

use crate::progress::{Progress, Restore};

pub fn after_binding(registry: &Registry, progress: Progress, writable_dirs: &[PathBuf]) -> BindingReport {
    let context = registry.context();
    let (start_command_running, start_command_failure) = start_command(context);
    let mut report = BindingReport {
        start_command_running,
        start_command_failure,
        files: files(registry),
        ..of_restore(&progress.restore)
    };
    // A restore may bring the account that a setting names, and a workspace gets its owner after that.
    if progress.restore == Restore::Done {
        let unusable = context.resolve_user(None).err().map(|error| error.to_string()).or(progress.unusable_setting);
        let unwritable = writable_dirs.iter().find(|dir| rustix::fs::access(*dir, Access::WRITE_OK).is_err());
        report.unusable_setting = unusable.as_deref().map(short);
        report.unwritable_dir = unwritable.map(|dir| short(&dir.to_string_lossy()));
    }
    report
}

pub fn of_restore(restore: &Restore) -> BindingReport {
    let (restoring, restore_failure) = (*restore == Restore::Pending, restore.failure().map(short));
    BindingReport { restoring, restore_failure, ..Default::default() }
}

pub fn idle(registry: &Registry) -> IdleReport {
    let (context, activity) = (registry.context(), registry.context().activity());
    let (start_command_running, start_command_failure) = start_command(context);
    IdleReport {
        idle_ms: activity.idle_for().as_millis() as u64,
        asleep: activity.is_asleep(),
        start_command_running,
        start_command_failure,
        files: files(registry),
    }
}

/// Whether the binding's command has yet to end, and how it failed.
fn start_command(context: &Context) -> (bool, Option<String>) {
    let Some(command) = context.binding().borrow().as_ref().and_then(|binding| binding.start_command.clone()) else {
        return (false, None);
    };
    match context.start_command_end().filter(|end| end.command == command) {
        Some(end) => (false, end.failure.as_deref().map(short)),
        None => (true, None),
    }
}

fn files(registry: &Registry) -> Option<FilesReport> {
    let mut report = registry.files_reporter.as_ref()?()?;
    report.save_failure = report.save_failure.as_deref().map(short);
    Some(report)
}

/// The controller reads only so much of an answer.
fn short(text: &str) -> String {
    text.chars().take(MAX_REPORTED_CHARS).collect()
}
