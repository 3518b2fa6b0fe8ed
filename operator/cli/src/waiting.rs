//! Waits on a sandbox, and shows what for.

use std::io::IsTerminal;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use futures::StreamExt;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use kube::ResourceExt;
use kube::runtime::{WatchStreamExt, watcher};
use sandyard_crds::{Phase, READY, Reason, Sandbox, SandboxStatus, Span};

use crate::cluster::Cluster;
use crate::output;

const SPINNER_INTERVAL: Duration = Duration::from_millis(100);
/// Only a change by the user fixes these, so waiting is no use.
const PERMANENT_REASONS: [Reason; 17] = [
    Reason::InvalidSpec,
    Reason::TemplateNotFound,
    Reason::SecretNotFound,
    Reason::ConfigMapNotFound,
    Reason::InvalidKey,
    Reason::InvalidEnv,
    Reason::NameConflict,
    Reason::Forbidden,
    Reason::ImagePullFailed,
    Reason::ContainerFailed,
    Reason::NotWritable,
    Reason::WrongArchitecture,
    Reason::SnapshotNotFound,
    Reason::SetupFailed,
    Reason::RestoreFailed,
    Reason::NetworkPolicyNotEnforced,
    Reason::NetworkPolicyDisabled,
];

/// The status, once the controller has seen the current spec.
pub fn current_status(sandbox: &Sandbox) -> Option<&SandboxStatus> {
    let status = sandbox.status.as_ref()?;
    (status.condition(READY)?.observed_generation == sandbox.metadata.generation).then_some(status)
}

/// Why it is not ready, in a few words.
fn state(sandbox: &Sandbox) -> String {
    match current_status(sandbox).and_then(|status| status.condition(READY)) {
        None => "the controller has not answered yet".to_owned(),
        Some(ready) if ready.message.is_empty() => ready.reason.clone(),
        Some(ready) => output::one_line(&format!("{}: {}", ready.reason, ready.message)),
    }
}

pub async fn until_ready(cluster: &Cluster, name: &str) -> Result<Sandbox> {
    until(cluster, name, "start", |sandbox| {
        if sandbox.spec.suspended {
            bail!("sandbox {name} is suspended; `sandyard resume {name}` starts it");
        }
        let Some(status) = current_status(sandbox) else { return Ok(false) };
        if sandbox.spec.pause.is_some() && status.paused_at.is_some() {
            bail!("sandbox {name} is paused; `sandyard resume {name}` starts it");
        }
        check_can_start(sandbox)?;
        Ok(status.is_ready())
    })
    .await
}

pub fn check_can_start(sandbox: &Sandbox) -> Result<()> {
    let Some(status) = current_status(sandbox) else { return Ok(()) };
    let reason = status.condition(READY).map(|ready| ready.reason.as_str());
    if status.phase == Some(Phase::Failed) || PERMANENT_REASONS.iter().any(|it| Some(it.as_str()) == reason) {
        bail!("sandbox {} cannot start: {}", sandbox.name_any(), state(sandbox));
    }
    Ok(())
}

/// `goal` completes "waiting for NAME to".
pub async fn until(
    cluster: &Cluster,
    name: &str,
    goal: &str,
    is_reached: impl Fn(&Sandbox) -> Result<bool>,
) -> Result<Sandbox> {
    let mut shown = Progress::default();
    let watching = async {
        let mut changes = watcher::watch_object(cluster.api::<Sandbox>(), name).default_backoff().boxed();
        loop {
            let why = match changes.next().await {
                Some(Ok(Some(sandbox))) if is_reached(&sandbox)? => return Ok(sandbox),
                Some(Ok(Some(sandbox))) => state(&sandbox),
                Some(Ok(None)) | None => bail!("sandbox {name} was deleted"),
                Some(Err(error)) => output::explain(&error.into()),
            };
            shown.update(format!("Waiting for {name} to {goal}"), why);
        }
    };
    let limit = cluster.access.timeout;
    let waited = tokio::time::timeout(limit, watching).await;
    waited.map_err(|_| anyhow!("sandbox {name} did not {goal} within {}: {}", Span::from(limit).0, shown.why))?
}

/// A spinner on a terminal, and elsewhere a line for each change.
#[derive(Default)]
pub struct Progress {
    pub why: String,
    spinner: Option<ProgressBar>,
}

impl Progress {
    pub fn update(&mut self, what: String, why: String) {
        if std::io::stderr().is_terminal() {
            self.spinner.get_or_insert_with(spinner).set_message(format!("{what} ({why})"));
        } else if why != self.why {
            output::note(format_args!("{what} ({why})"));
        }
        self.why = why;
    }
}

fn spinner() -> ProgressBar {
    let style = ProgressStyle::with_template("{spinner} {elapsed:>3} {wide_msg}");
    let style = style.unwrap_or_else(|_| ProgressStyle::default_spinner());
    let spinner = ProgressBar::new_spinner().with_style(style).with_finish(ProgressFinish::AndClear);
    spinner.enable_steady_tick(SPINNER_INTERVAL);
    spinner
}
