//! `/v1/jupyter`: cells and sessions in any installed kernel.

use sandyard_core::{Api, ApiResult, ErrorCode, Json, Path, Reply};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{
    CodeSession, CodeSessionDeleted, CodeSessions, CodeSessionsCleaned, DISCONNECT, MAX_V1_TIMEOUT_SECONDS, Shared,
    State, answer,
};
use crate::CodeError;
use crate::catalog::{Runtime, RuntimeRequest};
use crate::interpreter::Cell;
use crate::outcome::{Outcome, Output, Status, Stream};
use crate::service::{RunContext, SessionChoice};
use crate::sessions::{Pool, Snapshot};

pub fn register(api: &mut Api<'_, Shared>) {
    api.post("/v1/jupyter/execute", execute).summary("Run a cell in a Jupyter kernel").description(DISCONNECT);
    api.post("/v1/jupyter/sessions/create", create).summary("Start a kernel session");
    api.get("/v1/jupyter/sessions", list).summary("List kernel sessions");
    api.delete("/v1/jupyter/sessions", delete_all).summary("End all kernel sessions");
    api.get("/v1/jupyter/sessions/{session_id}", get).summary("Describe a kernel session");
    api.delete("/v1/jupyter/sessions/{session_id}", delete).summary("End a kernel session");
    api.post("/v1/jupyter/sessions/{session_id}/interrupt", interrupt).summary("Interrupt the running cell");
    api.post("/v1/jupyter/sessions/{session_id}/restart", restart)
        .summary("Replace the kernel, and lose its variables");
}

#[derive(Deserialize, JsonSchema)]
struct JupyterExecuteRequest {
    code: String,
    /// Seconds, from 1 to 300. The default is 30.
    timeout: Option<f64>,
    /// A kernel's name or language. The default is Python.
    kernel_name: Option<String>,
    /// Made on first use. Without one the cell gets a new session, whose id is in the answer.
    session_id: Option<String>,
    /// The directory of a new session.
    cwd: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct JupyterExecuteResponse {
    kernel_name: String,
    session_id: Option<String>,
    status: Status,
    execution_count: Option<u64>,
    outputs: Vec<JupyterOutput>,
    code: String,
    msg_id: Option<String>,
}

/// Fields that do not belong to the `output_type` are null.
#[derive(Default, Serialize, JsonSchema)]
struct JupyterOutput {
    /// `stream`, `execute_result`, `display_data` or `error`.
    output_type: &'static str,
    name: Option<Stream>,
    text: Option<String>,
    data: Option<Map<String, Value>>,
    metadata: Option<Map<String, Value>>,
    execution_count: Option<u64>,
    ename: Option<String>,
    evalue: Option<String>,
    traceback: Option<Vec<String>>,
}

impl From<Output> for JupyterOutput {
    fn from(output: Output) -> Self {
        let of = |output_type| Self { output_type, ..Self::default() };
        match output {
            Output::Stream { name, text } => Self { name: Some(name), text: Some(text), ..of("stream") },
            Output::ExecuteResult { bundle, execution_count } => {
                Self { output_type: "execute_result", execution_count, ..Output::DisplayData(bundle).into() }
            }
            Output::DisplayData(bundle) => {
                Self { data: Some(bundle.data), metadata: Some(bundle.metadata), ..of("display_data") }
            }
            Output::Error(raised) => Self {
                ename: Some(raised.ename),
                evalue: Some(raised.evalue),
                traceback: Some(raised.traceback),
                ..of("error")
            },
        }
    }
}

fn run_context<'a>(kernel_name: &'a Option<String>, cwd: &'a Option<String>) -> RunContext<'a> {
    let name = kernel_name.as_deref().filter(|name| !name.is_empty());
    RunContext { cwd: cwd.as_deref(), ..RunContext::new(RuntimeRequest::Kernel(name)) }
}

fn fallback_hint(asked: Option<&str>, runtime: &Runtime) -> Option<String> {
    let is_other = |asked: &&str| !["", runtime.name(), runtime.language()].contains(&&*asked.to_lowercase());
    let asked = asked.filter(is_other)?;
    Some(format!("The kernel '{}' stands in for '{asked}'. GET /v1/jupyter/info lists the kernels.", runtime.name()))
}

async fn execute(code: State, Json(request): Json<JupyterExecuteRequest>) -> ApiResult<JupyterExecuteResponse> {
    let cell = Cell::new(&request.code, request.timeout, MAX_V1_TIMEOUT_SECONDS)?;
    let run_context = run_context(&request.kernel_name, &request.cwd);
    let choice = SessionChoice { id: request.session_id.as_deref(), evictable: true, ..SessionChoice::default() };
    let (runtime, session_id, outcome) = match code.session(run_context, choice) {
        Ok((session, _)) => {
            let Snapshot { id, launch, .. } = session.snapshot();
            (launch.runtime, Some(id), code.run(session, cell).await?)
        }
        Err(error @ CodeError::Directory(_)) => (
            run_context.wanted.resolve(&code.context)?.into(),
            None,
            Outcome::failure(ErrorCode::FileNotFound, "DirectoryError", error),
        ),
        Err(error) => return Err(error.into()),
    };
    Ok(answer(outcome, fallback_hint(request.kernel_name.as_deref(), &runtime), |outcome| JupyterExecuteResponse {
        kernel_name: runtime.name().to_owned(),
        session_id,
        status: outcome.status,
        execution_count: outcome.execution_count,
        outputs: outcome.outputs.into_iter().map(JupyterOutput::from).collect(),
        code: request.code,
        msg_id: outcome.message_id,
    }))
}

#[derive(Deserialize, JsonSchema)]
struct JupyterCreateSessionRequest {
    /// Made up if absent. A session that exists is left as it is.
    session_id: Option<String>,
    /// A kernel's name or language. The default is Python.
    kernel_name: Option<String>,
    cwd: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct JupyterCreateSessionResponse {
    session_id: String,
    kernel_name: String,
    message: String,
}

async fn create(
    code: State,
    Json(request): Json<JupyterCreateSessionRequest>,
) -> ApiResult<JupyterCreateSessionResponse> {
    let choice = SessionChoice { id: request.session_id.as_deref(), ..SessionChoice::default() };
    let (Snapshot { id, launch, .. }, is_new) =
        code.create(run_context(&request.kernel_name, &request.cwd), choice).await?;
    let message = format!("Session '{id}' {}", if is_new { "created" } else { "already exists" });
    let kernel_name = launch.runtime.name().to_owned();
    let mut reply = Reply::ok(JupyterCreateSessionResponse { session_id: id, kernel_name, message });
    reply.hint = fallback_hint(request.kernel_name.as_deref(), &launch.runtime);
    Ok(reply)
}

fn describe(session: Snapshot) -> CodeSession {
    let session = CodeSession::from(session);
    CodeSession { last_used: session.last_used / 1000.0, ..session }
}

async fn list(code: State) -> Reply<CodeSessions> {
    CodeSessions::list(&code, &[Pool::Kernels], describe)
}

async fn get(code: State, Path(id): Path<String>) -> ApiResult<CodeSession> {
    Ok(Reply::ok(describe(code.sessions.get(Pool::Kernels, &id)?.snapshot())))
}

async fn delete(code: State, Path(id): Path<String>) -> Reply<CodeSessionDeleted> {
    let reply = CodeSessionDeleted::delete(&code, &[Pool::Kernels], &id).await;
    let deleted = reply.data.as_ref().is_some_and(|data| data.deleted);
    reply.failure((!deleted).then_some(ErrorCode::SessionNotFound))
}

async fn delete_all(code: State) -> Reply<CodeSessionsCleaned> {
    CodeSessionsCleaned::delete(&code, &[Pool::Kernels]).await
}

#[derive(Serialize, JsonSchema)]
struct JupyterInterrupted {
    /// False if no cell was running.
    interrupted: bool,
}

async fn interrupt(code: State, Path(id): Path<String>) -> ApiResult<JupyterInterrupted> {
    Ok(Reply::ok(JupyterInterrupted { interrupted: code.sessions.get(Pool::Kernels, &id)?.interrupt() }))
}

async fn restart(code: State, Path(id): Path<String>) -> ApiResult<CodeSession> {
    Ok(Reply::ok(describe(code.restart(Pool::Kernels, &id).await?)))
}
