//! `/v1/nodejs`: JavaScript as a script of its own, or in a session.

use std::time::Duration;

use sandyard_core::{Api, ApiError, ApiResult, Context, Json, Path, Query, Reply};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    CodeSession, CodeSessionDeleted, CodeSessions, DISCONNECT, MAX_V1_TIMEOUT_SECONDS, Shared, State, answer,
    stderr_with_error,
};
use crate::catalog::{self, JAVASCRIPT, RuntimeRequest};
use crate::interpreter::Cell;
use crate::outcome::{Output, Status, Stream};
use crate::service::{Files, RunContext, SessionChoice};
use crate::sessions::{Pool, Snapshot};

const MIN_IDLE_SECONDS: u64 = 60;
/// Also the default.
const MAX_IDLE_SECONDS: u64 = 24 * 60 * 60;

pub fn register(api: &mut Api<'_, Shared>) {
    api.post("/v1/nodejs/execute", execute).summary("Run JavaScript in Node.js").description(DISCONNECT);
    api.post("/v1/nodejs/sessions", create).summary("Start a Node.js session");
    api.get("/v1/nodejs/sessions", list).summary("List Node.js sessions");
    api.get("/v1/nodejs/sessions/{session_id}", get).summary("Describe a Node.js session");
    api.patch("/v1/nodejs/sessions/{session_id}", update).summary("Change a session's directory or idle time");
    api.delete("/v1/nodejs/sessions/{session_id}", delete).summary("End a Node.js session");
}

#[derive(Deserialize, JsonSchema)]
struct NodeJSExecuteRequest {
    code: String,
    /// Seconds, from 1 to 300. The default is 30.
    timeout: Option<f64>,
    /// Written to the script's input, which is then closed. A session has no input.
    stdin: Option<String>,
    /// Text files to create in the working directory. With no `cwd` and no session, that is a temporary one.
    #[serde(default)]
    files: Files,
    /// Keeps variables for later calls. A `session_id` implies it.
    #[serde(default)]
    stateful: bool,
    session_id: Option<String>,
    /// A session stays there afterwards.
    cwd: Option<String>,
    /// Such as `node22` or `22`.
    version: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct NodeJSExecuteResponse {
    language: &'static str,
    status: Status,
    execution_count: Option<u64>,
    outputs: Vec<Output>,
    code: String,
    stdout: String,
    stderr: String,
    exit_code: i32,
    session_id: Option<String>,
}

async fn execute(code: State, Json(request): Json<NodeJSExecuteRequest>) -> ApiResult<NodeJSExecuteResponse> {
    let cell = Cell::new(&request.code, request.timeout, MAX_V1_TIMEOUT_SECONDS)?;
    let run_context =
        RunContext { cwd: request.cwd.as_deref(), ..RunContext::new(RuntimeRequest::Node(request.version.as_deref())) };
    let id = request.session_id.as_deref().filter(|id| !id.is_empty());
    let (session_id, outcome) = if request.stateful || id.is_some() {
        if request.stdin.is_some_and(|text| !text.is_empty()) {
            let reason = "a session has no standard input: leave out `stateful` and `session_id`, or use `files`";
            return Err(ApiError::invalid(&["body", "stdin"], "value_error", reason).message(reason));
        }
        let (session, _) =
            code.session(run_context, SessionChoice { id, idle_timeout: Some(idle_timeout(None)?), evictable: true })?;
        session.update(code.directory(run_context.cwd)?, None);
        code.write_files(&request.files, &session.snapshot().launch).await?;
        (Some(session.id.clone()), code.run(session, cell).await?)
    } else {
        (None, code.run_once(run_context, cell, request.stdin, &request.files).await?)
    };
    let hint = fallback_hint(&code.context, request.version.as_deref()).await;
    Ok(answer(outcome, hint, |outcome| NodeJSExecuteResponse {
        language: JAVASCRIPT,
        status: outcome.status,
        execution_count: outcome.execution_count,
        code: request.code,
        stdout: outcome.text(Stream::Stdout),
        stderr: stderr_with_error(&outcome),
        exit_code: outcome.exit_code(),
        session_id,
        outputs: outcome.outputs,
    }))
}

async fn fallback_hint(context: &Context, asked: Option<&str>) -> Option<String> {
    let asked = asked.filter(|asked| !asked.is_empty())?;
    let used = catalog::version(context, RuntimeRequest::Node(Some(asked)).resolve(context).ok()?.program()).await?;
    let differs = catalog::node_name(&used) != catalog::node_name(asked);
    differs.then(|| format!("Node.js {used} stands in for '{asked}', which is not installed."))
}

fn idle_timeout(seconds: Option<u64>) -> Result<Duration, ApiError> {
    match seconds.unwrap_or(MAX_IDLE_SECONDS) {
        seconds @ MIN_IDLE_SECONDS..=MAX_IDLE_SECONDS => Ok(Duration::from_secs(seconds)),
        _ => {
            let reason = format!("it must be from {MIN_IDLE_SECONDS} to {MAX_IDLE_SECONDS} seconds");
            Err(ApiError::invalid(&["body", "max_idle_time"], "value_error", reason))
        }
    }
}

fn describe(session: Snapshot) -> CodeSession {
    let session = CodeSession::from(session);
    CodeSession { state: session.state.to_uppercase(), ..session }
}

#[derive(Deserialize, JsonSchema)]
struct NodeJSVersion {
    /// Such as `node22` or `22`.
    version: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
struct NodeJSCreateSessionRequest {
    /// Made up if absent. A session that exists is left as it is.
    session_id: Option<String>,
    cwd: Option<String>,
    /// Seconds unused after which it ends, from 60 to 86400, which is the default.
    max_idle_time: Option<u64>,
}

#[derive(Serialize, JsonSchema)]
struct NodeJSCreateSessionResponse {
    session_id: String,
    created: bool,
    message: Option<&'static str>,
    session: CodeSession,
}

async fn create(
    code: State,
    Query(NodeJSVersion { version }): Query<NodeJSVersion>,
    Json(request): Json<NodeJSCreateSessionRequest>,
) -> ApiResult<NodeJSCreateSessionResponse> {
    let run_context =
        RunContext { cwd: request.cwd.as_deref(), ..RunContext::new(RuntimeRequest::Node(version.as_deref())) };
    let idle_timeout = Some(idle_timeout(request.max_idle_time)?);
    let choice = SessionChoice { id: request.session_id.as_deref(), idle_timeout, evictable: false };
    let (session, created) = code.create(run_context, choice).await?;
    let (session_id, message) = (session.id.clone(), (!created).then_some("Session already exists"));
    let mut reply = Reply::ok(NodeJSCreateSessionResponse { session_id, created, message, session: describe(session) });
    reply.hint = fallback_hint(&code.context, version.as_deref()).await;
    Ok(reply)
}

async fn list(code: State) -> Reply<CodeSessions> {
    CodeSessions::list(&code, &[Pool::Node], describe)
}

#[derive(Serialize, JsonSchema)]
struct NodeJSSessionResponse {
    session: CodeSession,
}

async fn get(code: State, Path(id): Path<String>) -> ApiResult<NodeJSSessionResponse> {
    Ok(Reply::ok(NodeJSSessionResponse { session: describe(code.sessions.get(Pool::Node, &id)?.snapshot()) }))
}

#[derive(Deserialize, JsonSchema)]
struct NodeJSUpdateSessionRequest {
    /// Seconds unused after which it ends, from 60 to 86400.
    max_idle_time: Option<u64>,
    /// The directory of later cells.
    cwd: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct NodeJSUpdateSessionResponse {
    updated: bool,
    session: CodeSession,
}

async fn update(
    code: State,
    Path(id): Path<String>,
    Json(request): Json<NodeJSUpdateSessionRequest>,
) -> ApiResult<NodeJSUpdateSessionResponse> {
    let idle_timeout = request.max_idle_time.map(|seconds| idle_timeout(Some(seconds))).transpose()?;
    let session = code.sessions.get(Pool::Node, &id)?;
    session.update(code.directory(request.cwd.as_deref())?, idle_timeout);
    Ok(Reply::ok(NodeJSUpdateSessionResponse { updated: true, session: describe(session.snapshot()) }))
}

async fn delete(code: State, Path(id): Path<String>) -> Reply<CodeSessionDeleted> {
    CodeSessionDeleted::delete(&code, &[Pool::Node], &id).await
}
