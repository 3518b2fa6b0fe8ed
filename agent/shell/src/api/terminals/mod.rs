//! What `/v1/shell` and `/v2/pty` have in common.

mod events;
mod socket;
mod tools;
mod v1;
mod v2;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use jiff::{SignedDuration, Timestamp};
use rust_embed::RustEmbed;
use sandyard_core::{ApiResult, Path, Registry, Reply};
use schemars::JsonSchema;
use serde::{Serialize, Serializer};

use super::{Seconds, exit_hint, limit};
use crate::terminals::{Ending, Progress, Record, Run, Snapshot, Terminal, Terminals, WaitOutcome};
use crate::text::without_last_newline;

/// A terminal that was used this recently counts as active.
const ACTIVE_WITHIN: SignedDuration = SignedDuration::from_mins(5);
/// How long an asynchronous call waits for the shell to begin its command, so that input sent next reaches that.
const BEGIN_WAIT: Duration = Duration::from_secs(5);
const STILL_QUEUED: &str = "The command is queued behind another that is still running. Send Ctrl-C (\\u0003) as input \
                            to stop that one, or use another session.";

#[derive(RustEmbed)]
#[folder = "web"]
struct Assets;

pub fn register(registry: &mut Registry, terminals: Terminals) {
    registry.page("/terminal", include_str!("../../../web/index.html"));
    registry.assets::<Assets>("/static/terminal");
    let mut api = registry.api(terminals.clone());
    api.get("/terminal/sessions", list).unlisted();
    v1::register(&mut api);
    v2::register(&mut api);
    tools::register(registry, terminals);
}

/// Only `completed` has an exit code.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum TerminalStatus {
    Running,
    Completed,
    NoChangeTimeout,
    HardTimeout,
    Terminated,
}

impl TerminalStatus {
    fn with_exit_code(waited: WaitOutcome) -> (Self, Option<i32>) {
        match waited {
            WaitOutcome::Ended(Ending::Exited(code)) => (Self::Completed, Some(code)),
            WaitOutcome::Ended(Ending::HardTimeout) => (Self::HardTimeout, None),
            WaitOutcome::Ended(Ending::Terminated) => (Self::Terminated, None),
            WaitOutcome::Ended(Ending::Silent) | WaitOutcome::Silent => (Self::NoChangeTimeout, None),
            WaitOutcome::TimedOut => (Self::Running, None),
        }
    }

    fn of_run(run: Option<&Arc<Run>>) -> (Self, Option<i32>) {
        let waited = |run: &Arc<Run>| run.progress().ending().map_or(WaitOutcome::TimedOut, WaitOutcome::Ended);
        run.map(waited).map_or((Self::Completed, None), Self::with_exit_code)
    }

    fn of(snapshot: &Snapshot) -> Self {
        Self::of_run(snapshot.current.as_ref().or(snapshot.last.as_ref())).0
    }
}

#[derive(Serialize, JsonSchema)]
struct TerminalState {
    status: TerminalStatus,
}

impl TerminalState {
    fn of(terminal: &Terminal) -> Reply<Self> {
        Reply::ok(Self { status: TerminalStatus::of(&terminal.snapshot()) })
    }
}

// Every answer carries the whole console, so its text is written from the terminal's own records and never copied.
#[derive(Serialize, JsonSchema)]
struct ConsoleRecord {
    ps1: &'static str,
    #[serde(serialize_with = "write_command")]
    #[schemars(with = "String")]
    command: Arc<Record>,
    #[serde(serialize_with = "write_output")]
    #[schemars(with = "String")]
    output: Arc<Record>,
}

impl From<Arc<Record>> for ConsoleRecord {
    fn from(record: Arc<Record>) -> Self {
        Self { ps1: "$ ", command: record.clone(), output: record }
    }
}

fn write_command<S: Serializer>(record: &Record, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&record.command)
}

fn write_output<S: Serializer>(record: &Record, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(without_last_newline(&record.output))
}

fn console(terminal: &Terminal) -> Vec<ConsoleRecord> {
    terminal.console().into_iter().map(ConsoleRecord::from).collect()
}

#[derive(Serialize, JsonSchema)]
struct TerminalResult {
    session_id: String,
    command: String,
    status: TerminalStatus,
    /// Both streams as plain text, without the last newline. Null while `running`.
    output: Option<String>,
    /// The terminal's finished commands, oldest first.
    console: Option<Vec<ConsoleRecord>>,
    exit_code: Option<i32>,
}

impl TerminalResult {
    fn reply(terminal: &Terminal, run: &Run, command: String, waited: WaitOutcome) -> Reply<Self> {
        let (status, exit_code) = TerminalStatus::with_exit_code(waited);
        let has_output = status != TerminalStatus::Running;
        let mut reply = Reply::ok(Self {
            session_id: terminal.id.clone(),
            command,
            status,
            output: has_output.then(|| without_last_newline(&run.output()).to_owned()),
            console: has_output.then(|| console(terminal)),
            exit_code,
        });
        let queued = is_behind_another(terminal, run).then_some(STILL_QUEUED);
        reply.hint = run.cause().or(run.hint().or(queued).map(str::to_owned)).or_else(|| exit_hint(exit_code));
        reply.message("Command executed")
    }
}

fn is_behind_another(terminal: &Terminal, run: &Run) -> bool {
    run.progress() == Progress::Queued && terminal.snapshot().current.is_some_and(|first| !std::ptr::eq(&*first, run))
}

/// One call's limit on silence: its own, or else the terminal's.
fn silence(terminal: &Terminal, requested: Option<Seconds>) -> Option<Duration> {
    if requested.is_some() { limit(requested) } else { terminal.silence() }
}

/// The wait of an asynchronous call.
async fn begun(terminal: &Terminal, run: &Run) -> WaitOutcome {
    if !is_behind_another(terminal, run) {
        let has_begun = |now| !matches!(now, Progress::Queued | Progress::Starting);
        let _ = tokio::time::timeout(BEGIN_WAIT, run.reached(has_begun)).await;
    }
    WaitOutcome::TimedOut
}

#[derive(Serialize, JsonSchema)]
struct TerminalScreen {
    session_id: String,
    status: TerminalStatus,
    /// That of the running command, or else of the last. For a full-screen program, what it shows.
    output: String,
    command: Option<String>,
    console: Vec<ConsoleRecord>,
    exit_code: Option<i32>,
}

impl TerminalScreen {
    fn of(terminal: &Terminal) -> Self {
        let Snapshot { current, last, .. } = terminal.snapshot();
        let run = current.or(last);
        // The status comes first, so that `completed` never goes with output that is not.
        let (status, exit_code) = TerminalStatus::of_run(run.as_ref());
        let output = run.as_ref().map(|run| without_last_newline(&run.output()).to_owned()).unwrap_or_default();
        let command = run.map(|run| run.label.clone());
        Self { session_id: terminal.id.clone(), status, output, command, console: console(terminal), exit_code }
    }
}

/// Types `input`, and Enter if asked to.
fn type_input(terminal: &Arc<Terminal>, input: &str, press_enter: bool) -> ApiResult<TerminalState> {
    terminal.type_input([input, if press_enter { "\r" } else { "" }].concat().as_bytes())?;
    Ok(TerminalState::of(terminal))
}

#[derive(Serialize, JsonSchema)]
struct TerminalCreated {
    session_id: String,
    working_dir: String,
}

impl TerminalCreated {
    async fn reply(terminal: &Terminal) -> ApiResult<Self> {
        terminal.ready().await;
        let working_dir = terminal.snapshot().directory.display().to_string();
        Ok(Reply::ok(Self { session_id: terminal.id.clone(), working_dir }))
    }
}

#[derive(Serialize, JsonSchema)]
struct TerminalInfo {
    working_dir: String,
    created_at: String,
    last_used_at: String,
    age_seconds: i64,
    status: TerminalStatus,
    current_command: Option<String>,
}

impl TerminalInfo {
    fn of(terminal: &Terminal) -> Self {
        let snapshot = terminal.snapshot();
        Self {
            working_dir: snapshot.directory.display().to_string(),
            created_at: format!("{:.6}", terminal.created_at),
            last_used_at: format!("{:.6}", snapshot.last_used_at),
            age_seconds: Timestamp::now().duration_since(terminal.created_at).as_secs(),
            status: TerminalStatus::of(&snapshot),
            current_command: snapshot.current.map(|run| run.label.clone()),
        }
    }
}

#[derive(Serialize, JsonSchema)]
struct TerminalStats {
    total_sessions: usize,
    /// Those that run a command or were used in the last 5 minutes.
    active_sessions: usize,
    idle_sessions: usize,
    max_sessions: usize,
    /// The seconds after which an idle terminal expires.
    session_timeout: u64,
    usage_ratio: f64,
}

impl TerminalStats {
    fn of(terminals: &Terminals) -> Self {
        let all: Vec<Snapshot> = terminals.list().iter().map(|terminal| terminal.snapshot()).collect();
        let recently = Timestamp::now() - ACTIVE_WITHIN;
        let active_sessions = all.iter().filter(|it| it.current.is_some() || it.last_used_at > recently).count();
        Self {
            total_sessions: all.len(),
            active_sessions,
            idle_sessions: all.len() - active_sessions,
            max_sessions: terminals.limit(),
            session_timeout: terminals.idle_lifetime().as_secs(),
            usage_ratio: all.len() as f64 / terminals.limit().max(1) as f64,
        }
    }
}

#[derive(Serialize, JsonSchema)]
struct TerminalList {
    /// By id.
    sessions: BTreeMap<String, TerminalInfo>,
    stats: TerminalStats,
}

async fn list(State(terminals): State<Terminals>) -> Reply<TerminalList> {
    let sessions = terminals.list().iter().map(|terminal| (terminal.id.clone(), TerminalInfo::of(terminal))).collect();
    Reply::ok(TerminalList { sessions, stats: TerminalStats::of(&terminals) })
}

async fn delete(State(terminals): State<Terminals>, Path(id): Path<String>) -> Reply<()> {
    terminals
        .close(&id)
        .await
        .map_or_else(|error| Reply::failed(error.code(), error, None), |()| Reply::empty().message("Session closed"))
}

#[derive(Serialize, JsonSchema)]
struct TerminalKilled {
    status: TerminalStatus,
    /// That of the last command; null if one was still running.
    exit_code: Option<i32>,
    /// The same as `exit_code`.
    returncode: Option<i32>,
}

async fn kill(terminals: &Terminals, id: &str) -> ApiResult<TerminalKilled> {
    let Snapshot { current, last, .. } = terminals.get(id)?.snapshot();
    let (_, exit_code) = TerminalStatus::of_run(current.or(last).as_ref());
    terminals.close(id).await?;
    Ok(Reply::ok(TerminalKilled { status: TerminalStatus::Terminated, exit_code, returncode: exit_code }))
}
