//! From the first binding to the first answer, and what each later binding changes.
//!
//! The order is: the binding's hooks, the restore, the home's link, the guards, the tenant's setup, and then calls,
//! helpers and the start command.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures::future::join_all;
use sandyard_core::{Context, home};

use crate::catalog::Catalog;
use crate::gate::Gate;
use crate::hooks::{prestart, run_hook, run_hooks};
use crate::progress::{Restore, SharedProgress};
use crate::{guards, lost_state, process};

const MIN_BACKOFF: Duration = Duration::from_millis(500);
const MAX_BACKOFF: Duration = Duration::from_secs(10);

pub async fn start(catalog: Catalog, gate: Arc<Gate>, progress: SharedProgress, container_started: SystemTime) {
    let context = catalog.context();
    context.bound().await;
    let setting_up = context.busy();
    let mut restored = None;
    if context.binding().borrow().is_some() {
        tokio::spawn(follow_bindings(catalog.clone(), progress.clone()));
        let _ = progress.subscribe().wait_for(|it| it.applied.is_some() && it.preload != Some(Restore::Pending)).await;
        if let Some(restore) = &catalog.restore_hook {
            restored = retry_until_done(&progress, || run_hook(restore())).await;
        }
        retry_until_done(&progress, || link_home(context)).await;
        context.create_workspace();
    }
    progress.send_modify(|progress| progress.restore = Restore::Done);
    lost_state::announce(context, restored);
    // Not before, or the disk guard would take restored files for new ones.
    guards::start(context, container_started);
    context.thawed().await;
    keep_git_working(context);
    run_hooks(&catalog.setup_hooks).await;
    drop(setting_up);
    gate.open();
    prestart(&catalog);
    run_hooks(&catalog.bound_hooks).await;
}

/// Nothing is served until `attempt` has succeeded, so that callers never see the sandbox without its files.
async fn retry_until_done<T, F: Future<Output = Result<T, String>>>(
    progress: &SharedProgress,
    attempt: impl Fn() -> F,
) -> T {
    let mut pause = MIN_BACKOFF;
    loop {
        match attempt().await {
            Ok(value) => return value,
            Err(error) => {
                tracing::warn!(error, "cannot put the sandbox's files in place");
                progress.send_modify(|progress| progress.restore = Restore::Failed(error));
            }
        }
        tokio::time::sleep(pause).await;
        pause = (pause * 2).min(MAX_BACKOFF);
    }
}

async fn link_home(context: &Context) -> Result<(), String> {
    let layout = context.layout().clone();
    if layout.workspace_volume.is_none() {
        return Ok(());
    }
    let linked = tokio::task::spawn_blocking(move || process::link_home(&layout)).await;
    let linked = linked.unwrap_or_else(|panic| Err(std::io::Error::other(panic)));
    linked.map_err(|error| format!("cannot move the image's home folder into the workspace: {error}"))
}

fn keep_git_working(context: &Context) {
    let (mut settings, context) = (context.watch_tenant_env(), context.clone());
    home::prepare_for_git(&context);
    tokio::spawn(async move {
        // A new binding may name another workspace.
        while settings.changed().await.is_ok() {
            home::prepare_for_git(&context);
        }
    });
}

async fn follow_bindings(catalog: Catalog, progress: SharedProgress) {
    let (mut bindings, mut frozen) = (catalog.context().binding(), None);
    loop {
        let Some(binding) = bindings.borrow_and_update().clone() else { return };
        let outcomes = join_all(catalog.binding_hooks.iter().map(|hook| run_hook(hook(binding.clone())))).await;
        if !binding.paused {
            frozen = None;
        } else if frozen.is_none() {
            frozen = Some(catalog.context().freeze().await);
        }
        progress.send_modify(|progress| {
            progress.applied = Some(binding.number);
            progress.unusable_setting = outcomes.into_iter().find_map(Result::err);
        });
        if bindings.changed().await.is_err() {
            return;
        }
    }
}
