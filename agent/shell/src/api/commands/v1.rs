//! `/v1/bash`, where offsets count over the whole session.

use axum::extract::State;
use axum::http::HeaderMap;
use axum::response::Response;
use sandyard_core::stream::NDJSON;
use sandyard_core::{Api, ApiError, ApiResult, ErrorCode, Json, Path, Reply};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{CommandOutput, CommandResult, CommandSession, InputEncoding, InputWritten, Run, Seconds, Version};
use crate::commands::{Commands, SessionOptions, Spec, Variables};
use crate::launch;

pub fn register(api: &mut Api<'_, Commands>) {
    api.post("/v1/bash/exec", exec)
        .summary("Run a command in a new process")
        .returns::<Reply<CommandResult>>()
        .produces(NDJSON);
    api.post("/v1/bash/output", output).summary("Read a session's output from a byte offset");
    api.post("/v1/bash/write", write).summary("Write to a command's standard input");
    api.post("/v1/bash/kill", kill).summary("Signal a session's running commands");
    api.get("/v1/bash/sessions", super::list_sessions).summary("List command sessions");
    api.post("/v1/bash/sessions/create", create).summary("Create a command session");
    api.post("/v1/bash/sessions/{session_id}/close", close).summary("End a session's commands and forget it");
    api.get("/v1/bash/ws", super::socket::connect).summary("Run commands over a WebSocket");
}

#[derive(Deserialize, JsonSchema)]
struct BashExecRequest {
    command: String,
    /// Made if it is unknown, and generated if absent. `cd` and `export` do not carry over.
    session_id: Option<String>,
    /// The working directory of this command and of the session's later ones.
    exec_dir: Option<String>,
    /// Variables for this command alone.
    #[serde(default)]
    env: Variables,
    user: Option<String>,
    /// Answer `running` at once.
    #[serde(default)]
    async_mode: bool,
    /// Seconds after which the answer is `running`. The command goes on.
    timeout: Option<Seconds>,
    /// Seconds after which the command and all that it started are killed.
    hard_timeout: Option<Seconds>,
    /// Characters of each stream in the answer: 50000 unless given, and 0 for no limit.
    max_output_length: Option<usize>,
    /// Whether input can be written later. The default is true with `async_mode` or `timeout`.
    open_stdin: Option<bool>,
}

async fn exec(
    State(commands): State<Commands>,
    headers: HeaderMap,
    Json(request): Json<BashExecRequest>,
) -> Result<Response, ApiError> {
    let BashExecRequest { env, timeout, hard_timeout, max_output_length, open_stdin, .. } = request;
    let directory = launch::directory(commands.context(), request.exec_dir.as_deref())?;
    let session = commands.open(SessionOptions { id: request.session_id, user: request.user, ..Default::default() })?;
    if let Some(directory) = &directory {
        session.set_directory(directory.clone());
    }
    let spec = Spec { command: &request.command, directory, ..Default::default() };
    let run = Run { is_async: request.async_mode, env, timeout, hard_timeout, max_output_length, open_stdin };
    run.answer(Version::V1, &commands, &session, spec, &headers).await
}

#[derive(Deserialize, JsonSchema)]
struct BashOutputRequest {
    session_id: String,
    /// Only this command's output. Offsets still count over the session.
    command_id: Option<String>,
    #[serde(default)]
    offset: u64,
    #[serde(default)]
    stderr_offset: u64,
    /// Wait for new output, or for the command's end.
    #[serde(default)]
    wait: bool,
    /// 30 seconds unless given.
    wait_timeout: Option<Seconds>,
}

async fn output(State(commands): State<Commands>, Json(request): Json<BashOutputRequest>) -> ApiResult<CommandOutput> {
    let session = commands.session(&request.session_id)?;
    let command = request.command_id.filter(|id| !id.is_empty()).map(|id| session.command(&id)).transpose()?;
    let wait = super::read_wait(request.wait, request.wait_timeout);
    super::read(Version::V1, &session, command.as_ref(), [request.offset, request.stderr_offset], wait).await
}

#[derive(Deserialize, JsonSchema)]
struct BashWriteRequest {
    session_id: String,
    /// The newest running command unless given.
    command_id: Option<String>,
    /// Written as it is, with no newline added.
    input: String,
    encoding: Option<InputEncoding>,
    /// Then close the input, so that the command reads its end.
    #[serde(default)]
    close: bool,
}

async fn write(State(commands): State<Commands>, Json(request): Json<BashWriteRequest>) -> ApiResult<InputWritten> {
    let session = commands.session(&request.session_id)?;
    let command = request.command_id.filter(|id| !id.is_empty());
    let command = command.map_or_else(|| session.current(), |id| session.command(&id))?;
    super::write(&command, request.input, request.encoding.unwrap_or_default(), request.close).await
}

#[derive(Deserialize, JsonSchema)]
struct BashKillRequest {
    session_id: String,
    /// SIGTERM unless given.
    signal: Option<String>,
}

async fn kill(State(commands): State<Commands>, Json(request): Json<BashKillRequest>) -> ApiResult<()> {
    super::kill(&commands.session(&request.session_id)?.running(), request.signal.as_deref())
}

#[derive(Deserialize, JsonSchema)]
struct BashSessionRequest {
    session_id: Option<String>,
    exec_dir: Option<String>,
    /// A script that is sourced before each of the session's commands.
    snapshot_path: Option<String>,
    user: Option<String>,
}

async fn create(
    State(commands): State<Commands>,
    Json(request): Json<BashSessionRequest>,
) -> ApiResult<CommandSession> {
    let context = commands.context();
    let directory = launch::directory(context, request.exec_dir.as_deref())?;
    let prelude = request.snapshot_path.filter(|path| !path.is_empty()).map(|path| context.absolute(&path));
    if let Some(missing) = prelude.as_ref().filter(|path| !launch::is_file(path)) {
        return Err(ApiError::bad_request(format!("snapshot_path is not a file: {}", missing.display()))
            .code(ErrorCode::FileNotFound));
    }
    let options = SessionOptions { id: request.session_id, directory, user: request.user, prelude, env: [].into() };
    Ok(Reply::ok(commands.open(options)?.info().into()))
}

async fn close(State(commands): State<Commands>, Path(id): Path<String>) -> Reply<()> {
    let was_open = commands.close(&id).await.is_ok();
    Reply::empty().message(if was_open { "Session closed" } else { "Session was not open" })
}
