//! `/v1/code` and `/v2/code`: Python or JavaScript through one route, with or without a session.

use sandyard_core::{Api, ApiError, ApiResult, Json, Path, Reply};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    CodeSession, CodeSessionDeleted, CodeSessions, CodeSessionsCleaned, DISCONNECT, MAX_V1_TIMEOUT_SECONDS, Shared,
    State, answer, stderr_with_error,
};
use crate::catalog::{JAVASCRIPT, PYTHON, RuntimeRequest};
use crate::interpreter::Cell;
use crate::outcome::{Outcome, Output, Status, Stream};
use crate::service::{Files, MAX_TIMEOUT_SECONDS, RunContext, SessionChoice};
use crate::sessions::Pool;
use crate::{Code, CodeError};

pub fn register(api: &mut Api<'_, Shared>) {
    api.post("/v1/code/execute", execute_v1).summary("Run Python or JavaScript").description(DISCONNECT);
    api.post("/v2/code/execute", execute_v2).summary("Run Python or JavaScript").description(DISCONNECT);
    for version in ["v1", "v2"] {
        let (all, one) = (format!("/{version}/code/sessions"), format!("/{version}/code/sessions/{{session_id}}"));
        api.post(&all, create).summary("Start a code session");
        api.get(&all, list).summary("List code sessions");
        api.delete(&all, delete_all).summary("End all code sessions");
        api.get(&one, get).summary("Describe a code session");
        api.delete(&one, delete).summary("End the sessions with this id, in both languages");
    }
}

/// The language's own name, and what runs it.
pub fn language(name: &str) -> Result<(&'static str, RuntimeRequest<'static>), ApiError> {
    match name.trim().to_lowercase().as_str() {
        "python" | "python3" => Ok((PYTHON, RuntimeRequest::Python)),
        "javascript" | "js" | "node" | "nodejs" => Ok((JAVASCRIPT, RuntimeRequest::Node(None))),
        _ => {
            let reason = format!("Unsupported language '{name:.100}'. Supported: python, javascript");
            Err(ApiError::invalid(&["body", "language"], "enum", &reason).message(reason))
        }
    }
}

#[derive(Deserialize, JsonSchema)]
struct CodeExecuteRequest {
    /// `python` or `javascript`. Also `python3`, `js`, `node` and `nodejs`.
    language: String,
    code: String,
    /// Seconds, from 1 to 900, or to 300 under `/v1`. The default is 30.
    timeout: Option<f64>,
    /// The directory of a new process.
    cwd: Option<String>,
    /// Keeps variables for later calls. Without a `session_id`, the answer gives one.
    #[serde(default)]
    stateful: bool,
    /// Made on first use. Under `/v1` it counts only with `stateful`.
    session_id: Option<String>,
    /// The account to run as. Any but the default one needs `allowRoot`.
    user: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct CodeExecuteResponse {
    language: &'static str,
    code: String,
    status: Status,
    outputs: Vec<Output>,
    /// Under `/v1`, null if empty.
    stdout: Option<String>,
    /// Ends with the error, if there is one. Under `/v1`, null if empty.
    stderr: Option<String>,
    exit_code: i32,
    traceback: Option<Vec<String>>,
    execution_count: Option<u64>,
    /// Null for a one-off cell.
    session_id: Option<String>,
}

async fn execute_v1(code: State, Json(mut request): Json<CodeExecuteRequest>) -> ApiResult<CodeExecuteResponse> {
    let ignored = request.session_id.take_if(|id| !request.stateful && !id.is_empty());
    let hint = ignored.map(|_| "`session_id` was ignored: add `stateful: true` to keep variables.".to_owned());
    let mut reply = execute(&code, request, MAX_V1_TIMEOUT_SECONDS, hint).await?;
    if let Some(data) = &mut reply.data {
        data.stdout.take_if(|text| text.is_empty());
        data.stderr.take_if(|text| text.is_empty());
    }
    Ok(reply)
}

async fn execute_v2(code: State, Json(request): Json<CodeExecuteRequest>) -> ApiResult<CodeExecuteResponse> {
    if request.code.is_empty() {
        return Err(ApiError::invalid(&["body", "code"], "value_error", "code is empty").message("code is empty"));
    }
    execute(&code, request, MAX_TIMEOUT_SECONDS, None).await
}

async fn execute(
    code: &Code,
    request: CodeExecuteRequest,
    max_seconds: u64,
    hint: Option<String>,
) -> ApiResult<CodeExecuteResponse> {
    let (language, wanted) = language(&request.language)?;
    let cell = Cell::new(&request.code, request.timeout, max_seconds)?;
    let run_context = RunContext { wanted, cwd: request.cwd.as_deref(), user: request.user.as_deref() };
    let id = request.session_id.as_deref().filter(|id| !id.is_empty());
    let running = async {
        if !request.stateful && id.is_none() {
            return Ok((None, code.run_once(run_context, cell, None, &Files::new()).await?));
        }
        let (session, _) =
            code.session(run_context, SessionChoice { id, evictable: true, ..SessionChoice::default() })?;
        Ok((Some(session.id.clone()), code.run(session, cell).await?))
    };
    let (session_id, outcome) = match running.await {
        Err(CodeError::User(error)) => {
            (None, Outcome::failure(ApiError::from(error.clone()).code, "ProcessError", error))
        }
        ran => ran?,
    };
    Ok(answer(outcome, hint, |outcome| CodeExecuteResponse {
        language,
        code: request.code,
        status: outcome.status,
        stdout: Some(outcome.text(Stream::Stdout)),
        stderr: Some(stderr_with_error(&outcome)),
        exit_code: outcome.exit_code(),
        traceback: outcome.error().map(|raised| raised.traceback.clone()),
        execution_count: outcome.execution_count,
        session_id,
        outputs: outcome.outputs,
    }))
}

#[derive(Deserialize, JsonSchema)]
struct CodeCreateSessionRequest {
    /// `python` or `javascript`.
    language: String,
    /// Made up if absent. A session that exists is left as it is.
    session_id: Option<String>,
    cwd: Option<String>,
    user: Option<String>,
}

async fn create(code: State, Json(request): Json<CodeCreateSessionRequest>) -> ApiResult<CodeSession> {
    let (_, wanted) = language(&request.language)?;
    let run_context = RunContext { wanted, cwd: request.cwd.as_deref(), user: request.user.as_deref() };
    let (session, _) = code
        .create(run_context, SessionChoice { id: request.session_id.as_deref(), ..SessionChoice::default() })
        .await?;
    Ok(Reply::ok(session.into()))
}

async fn list(code: State) -> Reply<CodeSessions> {
    CodeSessions::list(&code, &Pool::SHOWN, CodeSession::from)
}

async fn get(code: State, Path(id): Path<String>) -> ApiResult<CodeSession> {
    let session = code.sessions.get(Pool::Kernels, &id).or_else(|_| code.sessions.get(Pool::Node, &id))?;
    Ok(Reply::ok(session.snapshot().into()))
}

async fn delete(code: State, Path(id): Path<String>) -> Reply<CodeSessionDeleted> {
    CodeSessionDeleted::delete(&code, &Pool::SHOWN, &id).await
}

async fn delete_all(code: State) -> Reply<CodeSessionsCleaned> {
    CodeSessionsCleaned::delete(&code, &Pool::SHOWN).await
}
