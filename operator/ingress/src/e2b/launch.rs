//! Making a sandbox, from a template or as a fork, and waiting until it can be used.

use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use k8s_openapi::jiff::Timestamp;
use sandyard_crds::{Lifetime, Quantity, Reason, Span};
use sandyard_protocol::e2b::SANDBOX_ID_VARIABLE;
use tokio::time::Instant;

use super::envd::{Command, Envd};
use super::error::{Error, Result};
use super::settings::{self, ANNOTATION, SandboxConfig};
use super::{lifecycle, objects};
use crate::fleet::session::Session;
use crate::fleet::team::{CreateRequest, ResourceRequest, SnapshotRequest, Team};
use crate::hold::{self, Intent};
use crate::record::Record;
use crate::refusal::{Cause, Refusal};

/// The seconds that a sandbox is given at first, however short its timeout. Its run counts from when it is usable.
pub const START_ALLOWANCE: u32 = 90;
/// The SDKs give up on a call after a minute.
const READY_TIMEOUT: Duration = Duration::from_secs(55);
const READY_INTERVAL: Duration = Duration::from_millis(100);
/// The snapshot behind a fork goes after this long even if the ingress stops before it can delete it.
const FORK_SNAPSHOT_TTL: Duration = Duration::from_secs(3600);

/// The sandbox's id: 21 lower-case letters and digits. The same idempotency key gives the same id.
pub fn new_id(team: &Team, idempotency_key: Option<&str>) -> String {
    let digits = idempotency_key.map_or_else(objects::random_id, |key| {
        team.gateway.keyring.root().fingerprint(&[b"e2b sandbox", team.name.as_bytes(), key.as_bytes()])
    });
    format!("i{digits:.20}")
}

pub fn resources(cpu_count: Option<u32>, memory_mb: Option<u32>) -> Result<ResourceRequest> {
    if cpu_count == Some(0) || memory_mb.is_some_and(|megabytes| megabytes < 128) {
        return Err(Error::invalid("cpuCount must be at least 1, and memoryMB at least 128"));
    }
    Ok(ResourceRequest {
        cpu: cpu_count.map(|count| Quantity(count.to_string())),
        memory: memory_mb.map(|megabytes| Quantity(format!("{megabytes}Mi"))),
    })
}

/// `config` must be complete except for its times.
pub async fn create(team: &Team, mut request: CreateRequest, mut config: SandboxConfig) -> Result<Arc<Record>> {
    let (started, now) = (Instant::now(), Timestamp::now());
    config.begin_run(now, config.timeout.max(START_ALLOWANCE));
    let variables =
        [("E2B_SANDBOX", "true"), (SANDBOX_ID_VARIABLE, &config.id), ("E2B_TEMPLATE_ID", &config.template_id)];
    request.env.extend(variables.map(|(name, value)| (name.to_owned(), value.to_owned())));
    request.annotations.insert(ANNOTATION.to_owned(), config.to_annotation());
    request.pause = config.planned_pause();
    // Sleep would end its processes.
    let (idle_timeout, delete_after_idle) = (Some(settings::never()), Some(settings::never()));
    request.lifetime = Lifetime { idle_timeout, delete_after_idle, ttl: Some(config.ttl(now, false)) };

    let session = Session::new(config.id.as_bytes()).expect("an id is a session name");
    // An SDK's retry would make another sandbox, so the caller gets the one that waits for a node.
    let may_wait = |it: &Arc<Record>| it.reason == Reason::Unschedulable && config.ready_command.is_none();
    let waiting = || team.indexed(&config.id).filter(may_wait).map(|it| (it, true));
    let ensured = team.ensure(&session, &request).await;
    let (sandbox, is_new) = ensured.or_else(|refusal| waiting().ok_or_else(|| start_failure(refusal)))?;
    if sandbox.e2b.as_ref().is_none_or(|settings| settings.config.request != config.request) {
        let message = "this idempotency key was used for another request";
        return Err(Error::invalid(message).with_status(StatusCode::UNPROCESSABLE_ENTITY));
    } else if !is_new {
        // The first call may still be waiting.
        let is_starting = lifecycle::is_running(&sandbox);
        return if is_starting { until_usable(team, sandbox, true, started).await } else { Ok(sandbox) };
    }
    let outcome = finish_start(team, sandbox.clone(), config.timeout, true, started).await;
    if outcome.is_err()
        && let Err(error) = team.delete(&sandbox).await
    {
        tracing::warn!(%error, sandbox = &*sandbox.key, "cannot remove a sandbox that did not start");
    }
    outcome
}

/// Waits until it can be used, and then lets its run last `seconds`.
pub async fn finish_start(
    team: &Team,
    sandbox: Arc<Record>,
    seconds: u32,
    is_new_pod: bool,
    started: Instant,
) -> Result<Arc<Record>> {
    let end_at = settings::of(&sandbox).config.end_at;
    let sandbox = until_usable(team, sandbox, is_new_pod, started).await?;
    let error = end_at.duration_until(settings::after(Timestamp::now(), seconds)).unsigned_abs();
    match sandbox.e2b.as_ref().map(|settings| settings.config.end_at) {
        None => Err(Error::not_found("the sandbox was not found")),
        // A deadline that another caller has set meanwhile stands.
        Some(now) if now != end_at || error < Duration::from_secs(1) => Ok(sandbox),
        Some(_) => lifecycle::set_timeout(team, &sandbox, seconds, false).await,
    }
}

/// Waits for the agent and, in a new pod, for the ready command.
async fn until_usable(
    team: &Team,
    mut sandbox: Arc<Record>,
    is_new_pod: bool,
    started: Instant,
) -> Result<Arc<Record>> {
    let ready_command = settings::of(&sandbox).config.ready_command.clone();
    match hold::connect_when_ready(team.gateway, &mut sandbox, Intent::Use, started).await {
        Ok(_connection) => {}
        // A new node, a large image or many files take longer than a call may. The caller's first request waits on.
        Err(_)
            if matches!(sandbox.reason, Reason::Unschedulable | Reason::Starting | Reason::Restoring)
                && ready_command.is_none() => {}
        Err(refusal) => return Err(start_failure(refusal)),
    }
    if let Some(script) = ready_command.filter(|_| is_new_pod) {
        let envd = Envd { gateway: team.gateway, sandbox: sandbox.clone() };
        let waiting =
            tokio::time::timeout_at(started + READY_TIMEOUT, until_ready(&envd, Command::login_shell(&script)));
        let late = || format!("the template's ready command did not succeed within {} s", READY_TIMEOUT.as_secs());
        waiting.await.map_err(|_| Error::failed(late()))??;
    }
    Ok(sandbox)
}

/// Runs the command until it succeeds.
pub async fn until_ready(envd: &Envd, command: Command) -> Result<()> {
    let started = Instant::now();
    while envd.run(&command).await?.code != 0 {
        tokio::time::sleep((started.elapsed() / 10).clamp(READY_INTERVAL, 10 * READY_INTERVAL)).await;
    }
    Ok(())
}

/// Each retry of an SDK would make another sandbox, and fail in the same way.
fn start_failure(refusal: Refusal) -> Error {
    if refusal.cause == Cause::NotReady { Error::failed(refusal) } else { refusal.into() }
}

/// One sandbox for each id, all with the source's files as they are now, and with its settings.
pub async fn fork(team: &Team, source: &Record, ids: Vec<String>, timeout: u32) -> Result<Vec<Result<Arc<Record>>>> {
    lifecycle::require_kept_files(source)?;
    let wanted =
        SnapshotRequest { ttl: Some(Span::from(FORK_SNAPSHOT_TTL)), hidden: true, ..SnapshotRequest::default() };
    let like_source = team.request_of(source).await?;
    let snapshot = team.snapshot(source, wanted).await?;
    let request = CreateRequest { snapshot: snapshot.metadata.name.clone(), image: None, ..like_source };
    let config = SandboxConfig { timeout, request: None, ..settings::of(source).config.clone() };
    let forks = ids.into_iter().map(|id| create(team, request.clone(), SandboxConfig { id, ..config.clone() }));
    let forks = futures::future::join_all(forks).await;
    tokio::spawn(team.clone().delete_when_restored(snapshot, forks.iter().flatten().cloned().collect()));
    Ok(forks)
}
