//! `/v2/pty`, where a busy terminal refuses commands and silence stops them.

use axum::extract::State;
use sandyard_core::{Api, ApiError, ApiResult, Json, Path, Reply};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    TerminalCreated, TerminalInfo, TerminalKilled, TerminalResult, TerminalScreen, TerminalState, TerminalStatus,
};
use crate::api::{Seconds, limit, wait_duration};
use crate::commands::Variables;
use crate::terminals::{Ending, Options, Request, Retention, Size, Terminals, WaitOutcome};
use crate::{Error, launch};

pub fn register(api: &mut Api<'_, Terminals>) {
    api.post("/v2/pty/sessions", create).summary("Create a terminal");
    api.get("/v2/pty/sessions", super::list).summary("List the terminals");
    api.get("/v2/pty/sessions/{id}", describe).summary("Describe a terminal");
    api.patch("/v2/pty/sessions/{id}", update).summary("Resize a terminal or change its settings");
    api.delete("/v2/pty/sessions/{id}", super::delete).summary("Close a terminal");
    api.post("/v2/pty/sessions/{id}/exec", exec).summary("Run a command in a terminal's shell");
    api.get("/v2/pty/sessions/{id}/screen", screen).summary("Read the output of the current or last command");
    api.post("/v2/pty/sessions/{id}/input", input).summary("Type into a terminal");
    api.post("/v2/pty/sessions/{id}/signal", signal).summary("Kill what a terminal is running, and close it");
    api.get("/v2/pty/sessions/{id}/ws", super::socket::v2).summary("Attach to a terminal");
    api.get("/v2/pty/ws", super::socket::temporary).summary("Open a terminal that ends with the socket");
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum TerminalRetention {
    Persistent,
    Expiring,
}

#[derive(Deserialize, JsonSchema)]
struct TerminalCreateRequest {
    /// Generated if absent. An existing terminal is returned as it is.
    id: Option<String>,
    cwd: Option<String>,
    /// 120 unless given. It goes with `rows`.
    cols: Option<u32>,
    /// 24 unless given.
    rows: Option<u32>,
    /// `persistent` unless given: kept until it is deleted.
    retention: Option<TerminalRetention>,
    user: Option<String>,
    /// Seconds of silence after which a command is stopped: 120 unless given, and 0 for no limit.
    no_change_timeout: Option<Seconds>,
    #[schemars(skip)]
    env: Option<Variables>,
}

pub fn size(columns: Option<u32>, rows: Option<u32>) -> Result<Option<Size>, Error> {
    match (columns, rows) {
        (Some(columns), Some(rows)) => Size::new(columns, rows).map(Some),
        (None, None) => Ok(None),
        _ => Err(Error::invalid("cols and rows must be given together")),
    }
}

async fn create(
    State(terminals): State<Terminals>,
    Json(request): Json<TerminalCreateRequest>,
) -> ApiResult<TerminalCreated> {
    if request.env.is_some() {
        return Err(ApiError::bad_request("env is not supported for terminals").hint("Run `export` in the terminal."));
    }
    let expires = request.retention == Some(TerminalRetention::Expiring);
    let terminal = terminals.open(Options {
        id: request.id,
        directory: launch::directory(terminals.context(), request.cwd.as_deref())?,
        size: size(request.cols, request.rows)?,
        user: request.user,
        silence: wait_duration(request.no_change_timeout),
        retention: if expires { Retention::Unnamed } else { Retention::Persistent },
    })?;
    TerminalCreated::reply(&terminal).await
}

async fn describe(State(terminals): State<Terminals>, Path(id): Path<String>) -> ApiResult<TerminalInfo> {
    Ok(Reply::ok(TerminalInfo::of(terminals.get(&id)?.as_ref())))
}

#[derive(Deserialize, JsonSchema)]
struct TerminalUpdateRequest {
    cols: Option<u32>,
    rows: Option<u32>,
    no_change_timeout: Option<Seconds>,
}

async fn update(
    State(terminals): State<Terminals>,
    Path(id): Path<String>,
    Json(request): Json<TerminalUpdateRequest>,
) -> ApiResult<TerminalState> {
    let terminal = terminals.get(&id)?;
    size(request.cols, request.rows)?.inspect(|size| terminal.resize(*size));
    request.no_change_timeout.inspect(|silence| terminal.set_silence(silence.0));
    Ok(TerminalState::of(&terminal))
}

#[derive(Deserialize, JsonSchema)]
struct TerminalExecRequest {
    command: String,
    /// Answer `running` at once.
    #[serde(default, rename = "async")]
    is_async: bool,
    /// Seconds after which the answer is `running`. The command goes on.
    timeout: Option<Seconds>,
    /// Seconds after which the command and all that it started are stopped.
    hard_timeout: Option<Seconds>,
    /// Seconds of silence after which it is stopped, while this call waits for it.
    no_change_timeout: Option<Seconds>,
}

async fn exec(
    State(terminals): State<Terminals>,
    Path(id): Path<String>,
    Json(request): Json<TerminalExecRequest>,
) -> ApiResult<TerminalResult> {
    let terminal = terminals.get(&id)?;
    let (command, hard_timeout) = (&request.command, limit(request.hard_timeout));
    let run = terminal.submit(Request { command, hard_timeout, is_exclusive: true, ..Default::default() })?;
    let mut waited = match request.is_async {
        true => super::begun(&terminal, &run).await,
        false => run.wait(wait_duration(request.timeout), super::silence(&terminal, request.no_change_timeout)).await,
    };
    if waited == WaitOutcome::Silent {
        let (terminal, run) = (terminal.clone(), run.clone());
        // In a task of its own, so that a caller who hangs up leaves no command half stopped.
        let stopped = tokio::spawn(async move { terminal.stop(&run, Ending::Silent).await }).await;
        waited = stopped.ok().flatten().map_or(waited, WaitOutcome::Ended);
    }
    Ok(TerminalResult::reply(&terminal, &run, request.command, waited))
}

async fn screen(State(terminals): State<Terminals>, Path(id): Path<String>) -> ApiResult<TerminalScreen> {
    let mut screen = TerminalScreen::of(terminals.get(&id)?.as_ref());
    screen.command.take_if(|_| screen.status != TerminalStatus::Running);
    Ok(Reply::ok(screen))
}

#[derive(Deserialize, JsonSchema)]
struct TerminalInputRequest {
    /// Keys as a terminal sends them, such as `\u0003` for Ctrl-C.
    input: String,
    #[serde(default)]
    press_enter: bool,
}

async fn input(
    State(terminals): State<Terminals>,
    Path(id): Path<String>,
    Json(request): Json<TerminalInputRequest>,
) -> ApiResult<TerminalState> {
    super::type_input(&terminals.get(&id)?, &request.input, request.press_enter)
}

async fn signal(State(terminals): State<Terminals>, Path(id): Path<String>) -> ApiResult<TerminalKilled> {
    super::kill(&terminals, &id).await
}
