//! `/v1/shell`, where commands queue and silence ends only the wait.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::http::HeaderMap;
use axum::response::{IntoResponse, Response};
use sandyard_core::stream::{SSE, accepts};
use sandyard_core::{Api, ApiError, ApiResult, Caller, Context, Json, Query, Reply, Scope};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    TerminalCreated, TerminalKilled, TerminalResult, TerminalScreen, TerminalState, TerminalStats, TerminalStatus,
    events,
};
use crate::api::{Seconds, limit, wait_duration};
use crate::terminals::{Options, Record, Request, Retention, Terminals};
use crate::{Error, launch};

const DEFAULT_WAIT: Duration = Duration::from_secs(30);
const DEFAULT_MAX_WAIT: Duration = Duration::from_secs(120);

pub fn register(api: &mut Api<'_, Terminals>) {
    api.post("/v1/shell/exec", exec)
        .summary("Run a command in a persistent shell")
        .returns::<Reply<TerminalResult>>()
        .produces(SSE);
    api.post("/v1/shell/view", view)
        .summary("Read the output of a shell's current or last command")
        .returns::<Reply<TerminalScreen>>()
        .produces(SSE);
    api.post("/v1/shell/wait", wait).summary("Wait for a shell's commands to end");
    api.post("/v1/shell/write", write).summary("Send input to the running program, or run it as a command");
    api.post("/v1/shell/kill", kill).summary("Kill a shell and what it is running");
    api.post("/v1/shell/sessions/create", create).summary("Create a persistent shell");
    api.post("/v1/shell/sessions/update", update).summary("Change a shell's settings");
    api.get("/v1/shell/terminal-url", terminal_url).summary("Get the address of a shell's terminal page");
    api.get("/v1/shell/sessions/stats", stats).summary("Count the persistent shells");
    api.get("/v1/shell/sessions", super::list).summary("List the persistent shells");
    api.delete("/v1/shell/sessions", delete_all).summary("Close every persistent shell");
    api.delete("/v1/shell/sessions/{session_id}", super::delete).summary("Close a persistent shell");
    api.get("/v1/shell/ws", super::socket::v1).summary("Attach to a shell's terminal");
}

/// The directory that a caller named, with its links resolved unless they are to be kept.
pub fn directory(context: &Context, requested: Option<&str>, keeps_links: bool) -> Result<Option<PathBuf>, Error> {
    let resolve = |path: PathBuf| if keeps_links { path } else { path.canonicalize().unwrap_or(path) };
    Ok(launch::directory(context, requested)?.map(resolve))
}

#[derive(Deserialize, JsonSchema)]
struct ShellExecRequest {
    command: String,
    /// An existing shell. Without it, a new one is made.
    id: Option<String>,
    /// Where the shell moves first, for good.
    exec_dir: Option<String>,
    /// Do not run the command if `exec_dir` is missing. Otherwise it runs where the shell is.
    #[serde(default)]
    strict: bool,
    /// Keep symbolic links in `exec_dir`.
    #[serde(default)]
    preserve_symlinks: bool,
    user: Option<String>,
    /// Answer `running` at once.
    #[serde(default)]
    async_mode: bool,
    /// Seconds after which the answer is `running`. The command goes on.
    timeout: Option<Seconds>,
    /// Seconds of silence after which the answer is `no_change_timeout`. The command goes on.
    no_change_timeout: Option<Seconds>,
    /// Seconds after which the command and all that it started are stopped.
    hard_timeout: Option<Seconds>,
    /// Keep only the start and end of output over 30000 characters. True unless given.
    truncate: Option<bool>,
}

async fn exec(
    State(terminals): State<Terminals>,
    headers: HeaderMap,
    Json(request): Json<ShellExecRequest>,
) -> Result<Response, ApiError> {
    let (directory, missing) =
        match directory(terminals.context(), request.exec_dir.as_deref(), request.preserve_symlinks) {
            Ok(directory) => (directory, None),
            Err(missing) => (None, Some(missing)),
        };
    let (terminal, directory) = match request.id.filter(|id| !id.is_empty()) {
        Some(id) => (terminals.get(&id)?, directory),
        None => (terminals.open(Options { directory, user: request.user.clone(), ..Default::default() })?, None),
    };
    terminals.check_user(&terminal, request.user.as_deref())?;
    if let Some(missing) = missing.as_ref().filter(|_| request.strict) {
        let (session_id, status, output) = (terminal.id.clone(), TerminalStatus::Terminated, Some(missing.to_string()));
        let result =
            TerminalResult { session_id, command: request.command, status, output, console: None, exit_code: Some(1) };
        return Ok(Reply::ok(result).message(missing).into_response());
    }

    let streams = accepts(&headers, SSE);
    let run = terminal.submit(Request {
        command: &request.command,
        directory,
        hard_timeout: limit(request.hard_timeout),
        keeps_all_output: streams || request.truncate == Some(false),
        is_exclusive: false,
    })?;
    let silence = super::silence(&terminal, request.no_change_timeout);
    if streams {
        return Ok(events::answer(&terminal.id, Some(run), wait_duration(request.timeout), silence));
    }
    let waited = match request.async_mode {
        true => super::begun(&terminal, &run).await,
        false => run.wait(wait_duration(request.timeout), silence).await,
    };
    let mut reply = TerminalResult::reply(&terminal, &run, request.command, waited);
    reply.hint = reply.hint.or(missing.map(|missing| format!("{missing}. The command ran where the shell was.")));
    Ok(reply.into_response())
}

#[derive(Deserialize, JsonSchema)]
struct ShellRequest {
    id: String,
}

async fn view(
    State(terminals): State<Terminals>,
    headers: HeaderMap,
    Json(request): Json<ShellRequest>,
) -> Result<Response, ApiError> {
    let terminal = terminals.get(&request.id)?;
    if accepts(&headers, SSE) {
        let snapshot = terminal.snapshot();
        return Ok(events::answer(&terminal.id, snapshot.current.or(snapshot.last), None, terminal.silence()));
    }
    let mut screen = TerminalScreen::of(&terminal);
    // Callers take the last record for the command that they are waiting on.
    if let (TerminalStatus::Running, Some(command)) = (screen.status, screen.command.clone()) {
        // A record loses its last newline when it is written, and this output has lost its own already.
        screen.console.push(Arc::new(Record { command, output: format!("{}\n", screen.output) }).into());
    }
    Ok(Reply::ok(screen).into_response())
}

#[derive(Deserialize, JsonSchema)]
struct ShellWaitRequest {
    id: String,
    /// 30 unless given.
    seconds: Option<Seconds>,
    /// A cap on `seconds`: 120 unless given.
    max_wait_seconds: Option<Seconds>,
}

async fn wait(State(terminals): State<Terminals>, Json(request): Json<ShellWaitRequest>) -> ApiResult<TerminalState> {
    let terminal = terminals.get(&request.id)?;
    let cap = wait_duration(request.max_wait_seconds).unwrap_or(DEFAULT_MAX_WAIT);
    let _ = tokio::time::timeout(wait_duration(request.seconds).unwrap_or(DEFAULT_WAIT).min(cap), terminal.finished())
        .await;
    Ok(TerminalState::of(&terminal))
}

#[derive(Deserialize, JsonSchema)]
struct ShellWriteRequest {
    id: String,
    input: String,
    /// True unless given.
    press_enter: Option<bool>,
}

async fn write(State(terminals): State<Terminals>, Json(request): Json<ShellWriteRequest>) -> ApiResult<TerminalState> {
    let terminal = terminals.get(&request.id)?;
    let press_enter = request.press_enter.unwrap_or(true);
    let has_keys = request.input.contains(|letter: char| letter.is_control() && !letter.is_whitespace());
    if press_enter && !has_keys && terminal.is_at_prompt() {
        let run = terminal.submit(Request { command: &request.input, ..Default::default() })?;
        super::begun(&terminal, &run).await;
        return Ok(TerminalState::of(&terminal));
    }
    super::type_input(&terminal, &request.input, press_enter)
}

async fn kill(State(terminals): State<Terminals>, Json(request): Json<ShellRequest>) -> ApiResult<TerminalKilled> {
    super::kill(&terminals, &request.id).await
}

#[derive(Deserialize, JsonSchema)]
struct ShellCreateRequest {
    /// Generated if absent. An existing shell is returned as it is.
    id: Option<String>,
    exec_dir: Option<String>,
    /// Keep symbolic links in `exec_dir`.
    #[serde(default)]
    preserve_symlinks: bool,
    /// Seconds of silence after which a call is answered: 120 unless given, and 0 for no limit.
    no_change_timeout: Option<Seconds>,
    user: Option<String>,
}

async fn create(
    State(terminals): State<Terminals>,
    Json(request): Json<ShellCreateRequest>,
) -> ApiResult<TerminalCreated> {
    let terminal = terminals.open(Options {
        id: request.id,
        directory: directory(terminals.context(), request.exec_dir.as_deref(), request.preserve_symlinks)?,
        size: None,
        user: request.user,
        silence: wait_duration(request.no_change_timeout),
        retention: Retention::Unnamed,
    })?;
    TerminalCreated::reply(&terminal).await
}

#[derive(Deserialize, JsonSchema)]
struct ShellUpdateRequest {
    id: String,
    no_change_timeout: Option<Seconds>,
}

async fn update(State(terminals): State<Terminals>, Json(request): Json<ShellUpdateRequest>) -> ApiResult<()> {
    let terminal = terminals.get(&request.id)?;
    request.no_change_timeout.inspect(|silence| terminal.set_silence(silence.0));
    Ok(Reply::empty().message("Session updated"))
}

#[derive(Deserialize, JsonSchema)]
struct TerminalUrlQuery {
    /// An existing shell. Without it, a new one is made.
    session_id: Option<String>,
}

async fn terminal_url(
    State(terminals): State<Terminals>,
    caller: Caller,
    Query(query): Query<TerminalUrlQuery>,
) -> ApiResult<String> {
    let terminal = super::socket::find_or_open(&terminals, query.session_id)?;
    let id = percent_encoding::utf8_percent_encode(&terminal.id, UNSAFE_IN_QUERY);
    Ok(Reply::ok(caller.link(Scope::Terminal, &format!("/terminal?session_id={id}"))))
}

const UNSAFE_IN_QUERY: &percent_encoding::AsciiSet = &percent_encoding::NON_ALPHANUMERIC.remove(b'-').remove(b'_');

async fn stats(State(terminals): State<Terminals>) -> Reply<TerminalStats> {
    Reply::ok(TerminalStats::of(&terminals))
}

async fn delete_all(State(terminals): State<Terminals>) -> Reply<()> {
    let all = terminals.list();
    futures::future::join_all(all.iter().map(|terminal| terminals.close(&terminal.id))).await;
    Reply::empty().message(format!("Closed {} sessions", all.len()))
}
