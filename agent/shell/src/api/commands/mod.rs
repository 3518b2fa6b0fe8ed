//! What `/v1/bash` and `/v2/commands` have in common.

mod socket;
mod stream;
mod tools;
mod v1;
mod v2;

use std::sync::Arc;
use std::time::Duration;

use axum::http::HeaderMap;
use axum::response::{IntoResponse, Response};
use base64::Engine;
use sandyard_core::process::Signal;
use sandyard_core::{ApiError, ApiResult, Registry, Reply};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Seconds, exit_hint, limit, wait_duration};
use crate::commands::{self, Capture, Command, Commands, Offsets, Outcome, Session, Spec, Started, Variables};
use crate::text::decode;

const DEFAULT_OUTPUT_CHARACTERS: usize = 50_000;
const DEFAULT_READ_WAIT: Duration = Duration::from_secs(30);

pub fn register(registry: &mut Registry, commands: Commands) {
    let mut api = registry.api(commands.clone());
    v1::register(&mut api);
    v2::register(&mut api);
    tools::register(&mut api, commands.context());
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Version {
    V1,
    V2,
}

impl Version {
    fn offsets(self) -> Offsets {
        if self == Self::V1 { Offsets::OfSession } else { Offsets::OfCommand }
    }

    fn first_offsets(self, started: &Started) -> [u64; 2] {
        if self == Self::V1 { started.first_offsets } else { [0, 0] }
    }

    fn status(self, outcome: Option<Outcome>) -> (CommandStatus, Option<i32>) {
        let status = match outcome {
            None => CommandStatus::Running,
            Some(Outcome::TimedOut) => CommandStatus::TimedOut,
            Some(Outcome::Killed) if self == Self::V1 => CommandStatus::Killed,
            Some(_) => CommandStatus::Completed,
        };
        (status, outcome.map(exit_code))
    }
}

fn exit_code(outcome: Outcome) -> i32 {
    if let Outcome::Exited(code) = outcome { code } else { -1 }
}

/// `completed` goes with any exit code. Only `/v1` says `killed`, where `/v2` says `completed` with -1.
#[derive(Clone, Copy, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum CommandStatus {
    Running,
    Completed,
    TimedOut,
    Killed,
}

/// The fields that both versions take for a new command.
struct Run {
    is_async: bool,
    env: Variables,
    timeout: Option<Seconds>,
    hard_timeout: Option<Seconds>,
    max_output_length: Option<usize>,
    open_stdin: Option<bool>,
}

#[derive(Serialize, JsonSchema)]
struct CommandResult {
    session_id: String,
    command_id: String,
    command: String,
    status: CommandStatus,
    stdout: Option<String>,
    stderr: Option<String>,
    /// `stdout`, then `stderr`.
    output: Option<String>,
    exit_code: Option<i32>,
    /// The byte offset from which to read later standard output.
    offset: u64,
    stderr_offset: u64,
}

impl Run {
    async fn answer(
        self,
        version: Version,
        commands: &Commands,
        session: &Arc<Session>,
        spec: Spec<'_>,
        headers: &HeaderMap,
    ) -> Result<Response, ApiError> {
        let streams = sandyard_core::stream::accepts(headers, sandyard_core::stream::NDJSON);
        let characters = Some(self.max_output_length.unwrap_or(DEFAULT_OUTPUT_CHARACTERS)).filter(|limit| *limit > 0);
        let command = spec.command;
        let spec = Spec {
            env: self.env,
            open_stdin: self.open_stdin.unwrap_or(self.is_async || self.timeout.is_some()),
            hard_timeout: limit(self.hard_timeout),
            capture: if streams { Capture::Stream } else { Capture::Excerpt(characters) },
            ..spec
        };
        let started = commands.start(session, spec)?;
        if streams {
            return Ok(stream::answer(started, version, self.is_async));
        }
        let report = if self.is_async {
            // Nothing counts as delivered, so a read from these offsets misses nothing.
            let offsets = version.first_offsets(&started);
            commands::Report { outcome: None, stdout: String::new(), stderr: String::new(), offsets }
        } else {
            started.report(wait_duration(self.timeout), version.offsets()).await
        };
        let (status, exit_code) = version.status(report.outcome);
        let shown = |text: String| Some(text).filter(|text| version == Version::V2 || !text.is_empty());
        let mut reply = Reply::ok(CommandResult {
            session_id: session.id.clone(),
            command_id: started.command.id.to_string(),
            command: command.to_owned(),
            status,
            output: shown([&*report.stdout, &report.stderr].concat()),
            stdout: shown(report.stdout),
            stderr: shown(report.stderr),
            exit_code,
            offset: report.offsets[0],
            stderr_offset: report.offsets[1],
        });
        reply.hint = started.command.cause().or_else(|| exit_hint(exit_code));
        Ok(reply.message("Command executed").into_response())
    }
}

#[derive(Serialize, JsonSchema)]
struct CommandOutput {
    session_id: String,
    stdout: String,
    stderr: String,
    /// Pass it to the next read.
    offset: u64,
    stderr_offset: u64,
    /// The offset of the oldest byte that is kept.
    stdout_start_offset: u64,
    stderr_start_offset: u64,
    /// Whether some of what was asked for is no longer kept.
    stdout_gap: bool,
    stderr_gap: bool,
    command: Option<CommandInfo>,
}

#[derive(Serialize, JsonSchema)]
struct CommandInfo {
    command_id: String,
    command: String,
    status: CommandStatus,
    exit_code: Option<i32>,
}

fn read_wait(wait: bool, wait_timeout: Option<Seconds>) -> Duration {
    if wait { wait_duration(wait_timeout).unwrap_or(DEFAULT_READ_WAIT) } else { Duration::ZERO }
}

async fn read(
    version: Version,
    session: &Session,
    command: Option<&Arc<Command>>,
    from: [u64; 2],
    wait: Duration,
) -> ApiResult<CommandOutput> {
    let commands::Reading { stdout, stderr, command } = session.read(command, version.offsets(), from, wait).await;
    let cause = command.as_ref().and_then(|(command, _)| command.cause());
    let mut reply = Reply::ok(CommandOutput {
        session_id: session.id.clone(),
        offset: stdout.end,
        stderr_offset: stderr.end,
        stdout_start_offset: stdout.start,
        stderr_start_offset: stderr.start,
        stdout_gap: stdout.gap,
        stderr_gap: stderr.gap,
        stdout: decode(stdout.bytes),
        stderr: decode(stderr.bytes),
        command: command.map(|(command, outcome)| {
            let (status, exit_code) = version.status(outcome);
            CommandInfo { command_id: command.id.to_string(), command: command.label.clone(), status, exit_code }
        }),
    });
    reply.hint = cause;
    Ok(reply)
}

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
enum InputEncoding {
    #[default]
    #[serde(rename = "utf-8")]
    Utf8,
    #[serde(rename = "base64")]
    Base64,
}

#[derive(Serialize, JsonSchema)]
struct InputWritten {
    bytes_written: usize,
}

async fn write(command: &Command, input: String, encoding: InputEncoding, close: bool) -> ApiResult<InputWritten> {
    let bytes = match encoding {
        InputEncoding::Utf8 => input.into_bytes(),
        InputEncoding::Base64 => base64::prelude::BASE64_STANDARD
            .decode(input)
            .map_err(|error| ApiError::bad_request(format!("input is not base64: {error}")))?,
    };
    command.write(&bytes, close).await?;
    Ok(Reply::ok(InputWritten { bytes_written: bytes.len() }).message("Input written"))
}

const SIGNALS: [(&str, Signal); 9] = [
    ("SIGTERM", Signal::TERM),
    ("SIGKILL", Signal::KILL),
    ("SIGINT", Signal::INT),
    ("SIGHUP", Signal::HUP),
    ("SIGQUIT", Signal::QUIT),
    ("SIGUSR1", Signal::USR1),
    ("SIGUSR2", Signal::USR2),
    ("SIGSTOP", Signal::STOP),
    ("SIGCONT", Signal::CONT),
];

/// Takes `SIGTERM`, `term` or `15`.
fn kill(commands: &[Arc<Command>], signal: Option<&str>) -> ApiResult<()> {
    let wanted = signal.unwrap_or("SIGTERM").to_ascii_uppercase();
    let is_wanted = |(name, signal): &&(&str, Signal)| {
        *name == wanted || name[3..] == wanted || wanted.parse() == Ok(signal.as_raw())
    };
    let (name, signal) = SIGNALS.iter().find(is_wanted).ok_or_else(|| {
        let known = SIGNALS.map(|(name, _)| name).join(", ");
        ApiError::bad_request(format!("Unsupported signal {wanted:?}: expected one of {known}"))
    })?;
    match commands.iter().filter_map(|command| command.signal(*signal).ok()).count() {
        0 => Err(crate::Error::NotRunning.into()),
        _ => Ok(Reply::empty().message(format!("Signal {name} sent"))),
    }
}

#[derive(Serialize, JsonSchema)]
struct CommandSession {
    session_id: String,
    /// Always `ready`: a closed session is forgotten.
    status: &'static str,
    working_dir: String,
    created_at: String,
    last_used_at: String,
    current_command: Option<String>,
    command_count: u64,
}

impl From<commands::SessionInfo> for CommandSession {
    fn from(info: commands::SessionInfo) -> Self {
        Self {
            session_id: info.id,
            status: "ready",
            working_dir: info.directory.display().to_string(),
            created_at: format!("{:.6}", info.created_at),
            last_used_at: format!("{:.6}", info.last_used_at),
            current_command: info.current_command,
            command_count: info.command_count,
        }
    }
}

async fn list_sessions(axum::extract::State(commands): axum::extract::State<Commands>) -> Reply<Vec<CommandSession>> {
    Reply::ok(commands.list().into_iter().map(CommandSession::from).collect())
}
