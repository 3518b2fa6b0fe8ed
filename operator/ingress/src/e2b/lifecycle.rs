//! Finding, pausing and resuming a sandbox, and moving its deadline. The controller acts when a deadline comes.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use sandyard_crds::{Pause, PauseMode, Reason};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::error::{Error, Result};
use super::launch;
use super::settings::{self, ANNOTATION, SandboxConfig};
use crate::fleet::team::{Change, ResourceRequest, Team, member};
use crate::hold;
use crate::index::Locator;
use crate::record::Record;
use crate::refusal::{Cause, Refusal};

/// The SDKs give up on a call after a minute.
const PAUSE_TIMEOUT: Duration = Duration::from_secs(55);
/// The least that an automatic resume gives, so that the request which caused it can finish.
const MIN_RESUMED_SECONDS: u32 = 300;

pub fn is_running(sandbox: &Record) -> bool {
    !sandbox.suspended && !settings::of(sandbox).is_paused(Timestamp::now())
}

/// The team's E2B sandboxes.
pub fn list(team: &Team) -> Vec<Arc<Record>> {
    let (mut sandboxes, now) = (team.list(), Timestamp::now());
    sandboxes.retain(|sandbox| sandbox.e2b.as_ref().is_some_and(|settings| !settings.has_ended(now)));
    sandboxes
}

pub async fn find(team: &Team, id: &str) -> Result<Arc<Record>> {
    // Another replica may have made it a moment ago.
    let deadline = Instant::now() + hold::INDEX_LAG / 4;
    let found = team.gateway.index.wait_until(Locator::E2b(id), deadline, |found| found.is_some()).await;
    let is_live = |found: &Arc<Record>| !settings::of(found).has_ended(Timestamp::now());
    found.filter(|found| found.team() == Some(&team.name)).filter(is_live).ok_or_else(|| missing(id))
}

fn missing(id: &str) -> Error {
    Error::not_found(format!("sandbox {id:?} was not found"))
}

/// What a change is given, and may alter.
struct SandboxEdit {
    config: SandboxConfig,
    /// While it is paused: whether its processes are kept.
    paused: Option<bool>,
    now: Timestamp,
}

/// Changes the sandbox as it is stored, and rewrites the deadlines to match. Also says whether it had been running.
async fn edit_sandbox(
    team: &Team,
    sandbox: &Record,
    change: impl Fn(&mut SandboxEdit) -> bool,
) -> Result<(Arc<Record>, bool)> {
    let was_running = parking_lot::Mutex::new(true);
    let patch = |stored: &Record| -> Result<Option<Value>, Refusal> {
        let now = Timestamp::now();
        let settings = stored.e2b.as_deref().filter(|settings| !settings.has_ended(now));
        let settings = settings.ok_or_else(|| Refusal::new(Cause::NotFound, "the sandbox was not found"))?;
        let keeps_processes = settings.pause.as_ref().is_some_and(|pause| pause.keep_processes != Some(false));
        *was_running.lock() = is_running(stored);
        let paused = (!is_running(stored)).then_some(keeps_processes);
        let mut edit = SandboxEdit { config: settings.config.clone(), paused, now };
        if !change(&mut edit) {
            return Ok(None);
        }
        let SandboxEdit { config, paused, .. } = edit;
        let pause =
            paused.map(|keep| Pause { at: None, keep_processes: Some(keep) }).or_else(|| config.planned_pause());
        // A merge patch keeps what it does not name.
        let pause = pause.map(|pause| json!({"at": pause.at, "keepProcesses": pause.keep_processes}));
        let mut spec = json!({"pause": pause, "ttl": config.ttl(member(stored).created_at, paused.is_some())});
        if paused.is_none() {
            spec["suspended"] = Value::Null;
        }
        Ok(Some(json!({"metadata": {"annotations": {ANNOTATION: config.to_annotation()}}, "spec": spec})))
    };
    let revised = team.update(sandbox, patch).await?;
    let was_running = *was_running.lock();
    if revised.e2b.is_some() { Ok((revised, was_running)) } else { Err(missing(&settings::of(sandbox).id)) }
}

/// The run ends that many seconds from now. With `only_later`, never sooner than it would have.
pub async fn set_timeout(team: &Team, sandbox: &Record, seconds: u32, only_later: bool) -> Result<Arc<Record>> {
    let change = |edit: &mut SandboxEdit| {
        let before = std::mem::replace(&mut edit.config.end_at, settings::after(edit.now, seconds));
        edit.paused.is_none() && (!only_later || before < edit.config.end_at)
    };
    match edit_sandbox(team, sandbox, change).await? {
        (revised, true) => Ok(revised),
        (_, false) => Err(Error::not_found(format!("sandbox {:?} is paused", settings::of(sandbox).id))),
    }
}

pub async fn set_retention(team: &Team, sandbox: &Record, seconds: Option<u32>) -> Result<()> {
    let change = |edit: &mut SandboxEdit| {
        (edit.config.retention, edit.config.retained_from) = (seconds, edit.paused.map(|_| edit.now));
        true
    };
    edit_sandbox(team, sandbox, change).await.map(drop)
}

/// Rewrites only the stored configuration.
pub async fn record(team: &Team, sandbox: &Record, change: impl Fn(&mut SandboxConfig)) -> Result<()> {
    let change = |edit: &mut SandboxEdit| {
        change(&mut edit.config);
        true
    };
    edit_sandbox(team, sandbox, change).await.map(drop)
}

/// A pause or a snapshot would otherwise lose the files silently.
pub fn require_kept_files(sandbox: &Record) -> Result<()> {
    let refuse = |why| Error::invalid(format!("this needs the sandbox's files to be kept, and they are not: {why}"));
    settings::of(sandbox).files_not_kept.as_ref().map_or(Ok(()), |why| Err(refuse(why)))
}

/// Returns once the processes have stopped and the files are saved. False if it was paused already.
pub async fn pause(team: &Team, sandbox: &Record, keep_processes: bool) -> Result<bool> {
    require_kept_files(sandbox)?;
    let change = |edit: &mut SandboxEdit| {
        edit.config.end_at = edit.now;
        edit.paused.replace(keep_processes).is_none()
    };
    let (sandbox, was_running) = edit_sandbox(team, sandbox, change).await?;
    if was_running {
        until_paused(team, &sandbox, keep_processes).await?;
    }
    Ok(was_running)
}

async fn until_paused(team: &Team, sandbox: &Record, may_keep_processes: bool) -> Result<()> {
    let is_done = |now: &Record| {
        now.e2b.as_ref().is_none_or(|settings| {
            let has_mode = settings.pause_mode.is_some_and(|mode| may_keep_processes || mode == PauseMode::Filesystem);
            is_running(now) || (settings.is_observed && (has_mode || now.reason == Reason::Suspended))
        })
    };
    let latest = team.wait(sandbox, PAUSE_TIMEOUT, is_done).await.ok_or_else(|| missing(&settings::of(sandbox).id))?;
    match is_done(&latest) {
        true => Ok(()),
        false => Err(Error::failed(format!("the sandbox is still pausing ({})", latest.explanation()))),
    }
}

/// Resumes it if it is paused, and gives it at least that many seconds. Also says whether it had been running.
pub async fn connect(
    team: &Team,
    sandbox: Arc<Record>,
    seconds: u32,
    reboot: bool,
    resources: ResourceRequest,
) -> Result<(Arc<Record>, bool)> {
    let (started, settings) = (Instant::now(), settings::of(&sandbox));
    let _span = (!is_running(&sandbox)).then(|| sandyard_telemetry::Span::step("resume sandbox"));
    let has_no_pod = settings.pause_mode.is_some_and(|mode| reboot || mode == PauseMode::Filesystem);
    // An automatic pause cannot be refused, so the files may be gone. An empty sandbox must not be returned as the old
    // one.
    if let Some(why) = settings.files_not_kept.as_ref().filter(|_| has_no_pod && !member(&sandbox).has_workspace) {
        return Err(Error::not_found(format!(
            "sandbox {:?} cannot be resumed, as its pod is gone: {why}",
            settings.id
        )));
    }
    if reboot {
        let drop_processes = |edit: &mut SandboxEdit| edit.paused.as_mut().is_some_and(std::mem::take);
        if let (paused, false) = edit_sandbox(team, &sandbox, drop_processes).await? {
            until_paused(team, &paused, false).await?;
        }
    }
    if !is_running(&sandbox) && (resources.cpu.is_some() || resources.memory.is_some()) {
        team.change(&sandbox, Change { resources, ..Change::default() }).await?;
    }
    let change = |edit: &mut SandboxEdit| {
        if edit.paused.take().is_some() {
            // Its pod may take a while, and that must not use up a short run.
            edit.config.begin_run(edit.now, seconds.max(launch::START_ALLOWANCE));
            return true;
        }
        let before = std::mem::replace(&mut edit.config.end_at, settings::after(edit.now, seconds));
        before < edit.config.end_at
    };
    match edit_sandbox(team, &sandbox, change).await? {
        (sandbox, true) => Ok((sandbox, true)),
        (resumed, false) => {
            let kept_pod = settings.pause_mode == Some(PauseMode::Full) && !reboot;
            Ok((launch::finish_start(team, resumed, seconds, !kept_pod, started).await?, false))
        }
    }
}

/// For a caller who names no timeout: traffic to a paused sandbox, or the fleet's own routes.
pub async fn resume(team: &Team, sandbox: Arc<Record>) -> Result<Arc<Record>> {
    let seconds = settings::of(&sandbox).config.timeout.max(MIN_RESUMED_SECONDS);
    Ok(connect(team, sandbox, seconds, false, ResourceRequest::default()).await?.0)
}
