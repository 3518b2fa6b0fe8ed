//! The `container_*` tools. Those that EdgeBox also has keep its names and results.

mod definitions;
mod list;
mod snapshots;

use std::sync::Arc;
use std::time::Duration;

use sandyard_crds::{Phase, Span};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use tokio::time::Instant;

use super::session::{self, Session, SessionError};
use super::team::{CreateRequest, Team, member};
use crate::hold::{self, Intent};
use crate::record::{Record, TITLE_ANNOTATION};
use crate::refusal::{Cause, Refusal};
pub use definitions::{Action, definitions};
use list::{minutes, title};

/// The shortest `idleTimeout` that a Sandbox may have.
const MIN_IDLE_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Deserialize)]
struct Arguments {
    session_id: Option<String>,
    sandbox_id: Option<String>,
    name: Option<String>,
    timeout: Option<f64>,
    snapshot: Option<String>,
    count: Option<f64>,
    new_session_id: Option<String>,
    offset: Option<f64>,
    max_chars: Option<f64>,
}

/// What the audit log says of a call.
#[derive(Default)]
pub struct Trace {
    pub sandbox: Option<Arc<Record>>,
    pub refused: Option<Cause>,
}

impl Action {
    pub async fn run(
        self,
        team: &Team,
        own: &Session,
        mut arguments: Map<String, Value>,
        max_chars: usize,
        trace: &mut Trace,
    ) -> Result<Value, Refusal> {
        // Some models fill in every argument, and leave those that they do not need empty.
        arguments.retain(|_, value| value != "");
        let is_long = |value: &Value| value.as_str().is_some_and(|text| text.len() > session::MAX_BYTES);
        if let Some((name, _)) = arguments.iter().find(|(_, value)| is_long(value)) {
            return Err(Refusal::bad_request(format!("{name} {}", SessionError::TooLong)));
        }
        let arguments: Arguments =
            serde_path_to_error::deserialize(Value::Object(arguments)).map_err(Refusal::bad_request)?;
        let max_chars = arguments.max_chars.map_or(max_chars, |bound| bound as usize);
        let (id, found) = match (self, arguments.sandbox_id.as_deref(), arguments.session_id.as_deref()) {
            (Self::List, ..) => return Ok(list::list(team, arguments.offset.unwrap_or_default() as usize, max_chars)),
            (Self::Create, ..) => return create(team, own, &arguments, trace).await,
            (Self::Delete, ..) if arguments.snapshot.is_some() => return snapshots::delete(team, &arguments).await,
            (_, Some(id), session) => {
                let found = team.find(id).await?;
                if found.as_ref().zip(session).is_some_and(|(found, name)| *member(found).session != *name) {
                    return Err(Refusal::bad_request("sandbox_id and session_id name different sandboxes; give one"));
                }
                (id, found)
            }
            (_, None, Some(id)) => (id, team.of_session(id).await),
            (Self::Snapshot | Self::Restore | Self::Fork, None, None) => {
                (own.as_str(), team.of_session(own.as_str()).await)
            }
            // With no default: a model that forgets the argument must not destroy its own files.
            (_, None, None) => return Err(Refusal::bad_request("give sandbox_id or session_id")),
        };
        trace.sandbox.clone_from(&found);
        let sandbox = match (self, found) {
            (Self::Stop, Some(sandbox)) if sandbox.suspended => {
                return Ok(declined(trace, Cause::Conflict, id, "is already stopped"));
            }
            (_, Some(sandbox)) => sandbox,
            // As with every other tool, the session's first call makes its sandbox.
            (Self::Snapshot | Self::Fork, None) if id == own.as_str() => {
                start(team, own, &CreateRequest::default(), trace).await?.0
            }
            (Self::Restore, None) if id == own.as_str() => {
                snapshots::wanted(&arguments)?;
                return create(team, own, &arguments, trace).await;
            }
            (_, None) => return Ok(declined(trace, Cause::NotFound, id, "not found")),
        };
        match self {
            Self::Stop => {
                let kept =
                    if member(&*team.stop(&sandbox).await?).keeps_files { "files are" } else { "home folder is" };
                let message = format!("Sandbox stopped. Its {kept} kept for the session's next call");
                Ok(json!({"success": true, "sandboxId": sandbox.label, "status": "stopped", "message": message}))
            }
            Self::Restart => restart(team, &sandbox, trace).await,
            Self::Snapshot => snapshots::take(team, &sandbox, &arguments).await,
            Self::Restore => snapshots::restore(team, &sandbox, &arguments).await,
            Self::Fork => snapshots::fork(team, sandbox, &arguments).await,
            _ => {
                team.delete(&sandbox).await?;
                Ok(json!({"success": true, "sandboxId": sandbox.label, "message": "Sandbox deleted"}))
            }
        }
    }
}

fn declined(trace: &mut Trace, cause: Cause, id: &str, why: &str) -> Value {
    trace.refused = Some(cause);
    json!({"success": false, "code": cause.code(), "error": format!("Sandbox '{id}' {why}")})
}

async fn create(team: &Team, own: &Session, arguments: &Arguments, trace: &mut Trace) -> Result<Value, Refusal> {
    let named = arguments.session_id.as_ref().map(|name| Session::new(name.as_bytes())).transpose();
    let named = named.map_err(|error| Refusal::bad_request(format!("session_id {error}")))?;
    let mut request = CreateRequest::default();
    request.annotations.extend(arguments.name.clone().map(|title| (TITLE_ANNOTATION.to_owned(), title)));
    if let Some(snapshot) = &arguments.snapshot {
        team.start_from(snapshot, &mut request).await?;
    }
    let timeout =
        arguments.timeout.filter(|minutes| *minutes != 0.).map(|minutes| Duration::try_from_secs_f64(minutes * 60.));
    let timeout =
        timeout.transpose().map_err(|_| Refusal::bad_request("timeout is not a positive number of minutes"))?;
    let (mut sandbox, is_new) = start(team, named.as_ref().unwrap_or(own), &request, trace).await?;
    if !is_new {
        team.check_same(&sandbox, &request).await?;
    } else if let Some(timeout) = timeout {
        // Only its status says whether it has anywhere to keep its files.
        let loses_files = member(&sandbox).never_keeps_files && !member(&sandbox).has_workspace;
        let field = if loses_files { "deleteAfterIdle" } else { "idleTimeout" };
        let patch = json!({"spec": {field: Span::from(timeout.max(MIN_IDLE_TIMEOUT))}});
        sandbox = team.update(&sandbox, |_| Ok(Some(patch.clone()))).await?;
    }
    Ok(json!({
        "success": true,
        "sandboxId": sandbox.label,
        "name": title(&sandbox),
        "status": "running",
        "timeout": minutes(&sandbox),
        "message": if is_new { "Sandbox created" } else { "The session already has this sandbox, which is unchanged" },
    }))
}

async fn restart(team: &Team, old: &Record, trace: &mut Trace) -> Result<Value, Refusal> {
    let was = member(old);
    let session =
        Session::new(was.session.as_bytes()).map_err(|error| Refusal::bad_request(format!("its session {error}")))?;
    let request = team.request_of(old).await?;
    team.check(&request).await?;
    team.delete(old).await?;
    // Whoever restarts it does not become its maker.
    let (new, _) = start(&team.clone().for_session(None, true), &session, &request, trace).await?;
    Ok(json!({
        "success": true,
        "oldSandboxId": old.label,
        "newSandboxId": new.label,
        "status": "running",
        "message": "Sandbox replaced by a new, empty one",
    }))
}

/// Returns when the sandbox answers, and its status says so to whoever lists it next.
async fn start(
    team: &Team,
    session: &Session,
    request: &CreateRequest,
    trace: &mut Trace,
) -> Result<(Arc<Record>, bool), Refusal> {
    let started = Instant::now();
    let (mut sandbox, is_new) = team.ensure(session, request).await?;
    trace.sandbox = Some(sandbox.clone());
    hold::connect_when_ready(team.gateway, &mut sandbox, Intent::Use, started).await?;
    let timeout = team.gateway.options.hold_timeout.saturating_sub(started.elapsed());
    let running = team.wait(&sandbox, timeout, |now| now.phase == Phase::Running).await;
    Ok((running.unwrap_or(sandbox), is_new))
}
