//! The core set's `run_command`, and EdgeBox's `shell_run` and `shell_run_background`.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use sandyard_core::{Api, Call, Context, ErrorCode, Group, ToolOutput, ToolResult, tools};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Seconds, exit_code, exit_hint};
use crate::commands::{Capture, Commands, Offsets, Outcome, Report, SessionOptions, Spec, Started};
use crate::{Error, Shell, launch};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);
const DEFAULT_CORE_TIMEOUT: Duration = Duration::from_secs(30 * 60);
const DEFAULT_BACKGROUND_WAIT: Duration = Duration::from_secs(2);

pub fn register(api: &mut Api<'_, Commands>, context: &Context) {
    let has_shell = |context: Context| move || Shell::Auto.find(&context).is_ok();
    api.tool_with_call(
        "run_command",
        Group::Core,
        "Run a bash command, with no terminal or input. Each call is a new shell: files persist, `cd` and `export` do \
         not. A slow command returns its output so far and an id for `wait`.",
        run_command,
    )
    .destructive()
    .available_when(has_shell(context.clone()));
    api.tool_with_call(
        "shell_run",
        Group::Shell,
        "Run a bash command and return stdout, stderr and exitCode. Each call is a new process with no terminal and no \
         input: files persist, but `cd` and `export` do not. It is killed after 60 seconds unless `timeout` says \
         otherwise. Start servers with shell_run_background.",
        run,
    )
    .destructive()
    .answers_early()
    .available_when(has_shell(context.clone()));
    api.tool_with_call(
        "shell_run_background",
        Group::Shell,
        "Start a bash command that keeps running, such as a server. Returns its pid and what it printed in the first \
         moments. Redirect output to a file to read it later, and stop it with `kill -- -PID` through shell_run.",
        run_background,
    )
    .destructive()
    .answers_early()
    .available_when(has_shell(context.clone()));
}

#[derive(Deserialize, JsonSchema)]
struct CommandArguments {
    command: String,
    /// The directory to run in; the workspace by default.
    cwd: Option<String>,
    /// Seconds until it is killed; 1800 by default, and never in the background.
    timeout: Option<f64>,
    /// For a server: return after 2 seconds and leave it running. Needs no `&`.
    background: Option<bool>,
}

#[derive(Deserialize, JsonSchema)]
struct RunArguments {
    /// The command. It may have several lines.
    command: String,
    /// The directory to run in. The default is the workspace.
    cwd: Option<String>,
    /// Milliseconds after which the command is killed. The default is 60000.
    timeout: Option<f64>,
}

#[derive(Deserialize, JsonSchema)]
struct BackgroundArguments {
    /// The command. It needs no `&`.
    command: String,
    /// The directory to run in. The default is the workspace.
    cwd: Option<String>,
    /// Milliseconds to collect output for. The default is 2000. The command runs on afterwards.
    timeout: Option<f64>,
}

async fn run_command(commands: Commands, call: Call, arguments: CommandArguments) -> ToolResult {
    let in_background = arguments.background == Some(true);
    let limit = tools::timeout(arguments.timeout)?.filter(|limit| !limit.is_zero());
    let limit = limit.or((!in_background).then_some(DEFAULT_CORE_TIMEOUT));
    // One stream keeps the order in which things were printed.
    let started =
        start(&commands, &format!("exec 2>&1; {}", arguments.command), arguments.cwd.as_deref(), limit, in_background)?;
    let printed = |report: &Report| [&*report.stdout, &report.stderr].concat();
    report_with(&call, &started, move |report| ToolOutput::text(printed(report)));
    if in_background && tokio::time::timeout(DEFAULT_BACKGROUND_WAIT, started.command.ended()).await.is_err() {
        call.continue_in_background();
    }
    let report = finish(&commands, &call, &started, None).await;
    let failure = if started.command.lacked_memory() { ErrorCode::OutOfMemory } else { ErrorCode::ExecutionFailed };
    let (ending, code) = match (report.outcome, limit) {
        (Some(Outcome::Exited(code)), _) => (format!("exit code {code}"), (code != 0).then_some(failure)),
        (Some(Outcome::TimedOut), Some(limit)) => {
            (format!("killed after {limit:?}: raise `timeout`"), Some(ErrorCode::Timeout))
        }
        _ => ("stopped".to_owned(), Some(ErrorCode::Cancelled)),
    };
    let mut text = printed(&report);
    text.extend((!text.is_empty() && !text.ends_with('\n')).then_some('\n'));
    text += &format!("[{ending}]");
    text.extend(hint(&started, &report).map(|hint| format!(" {hint}")));
    Ok(ToolOutput::text(text).error_if(code))
}

async fn run(commands: Commands, call: Call, arguments: RunArguments) -> ToolResult {
    let limit = milliseconds(arguments.timeout)?.unwrap_or(DEFAULT_TIMEOUT);
    let started = start(&commands, &arguments.command, arguments.cwd.as_deref(), Some(limit), false)?;
    let describe = |report: &Report| json!({"stdout": report.stdout, "stderr": report.stderr, "exitCode": report.outcome.map(exit_code)});
    report_with(&call, &started, move |report| ToolOutput::json(&describe(report)));
    let report = finish(&commands, &call, &started, None).await;
    let mut result = describe(&report);
    if report.outcome == Some(Outcome::TimedOut) {
        result["error"] = format!("killed after {limit:?}: raise `timeout`, or use shell_run_background").into();
        return Ok(ToolOutput::json(&result).error(ErrorCode::Timeout));
    }
    if let Some(hint) = hint(&started, &report) {
        result["hint"] = hint.into();
    }
    Ok(ToolOutput::json(&result))
}

async fn run_background(commands: Commands, call: Call, arguments: BackgroundArguments) -> ToolResult {
    let wait = milliseconds(arguments.timeout)?.unwrap_or(DEFAULT_BACKGROUND_WAIT);
    let started = start(&commands, &arguments.command, arguments.cwd.as_deref(), None, true)?;
    let pid = started.command.pid;
    let describe = move |report: &Report| {
        let mut result = json!({"pid": pid, "stdout": report.stdout, "stderr": report.stderr, "status": "running"});
        if let Some(outcome) = report.outcome {
            (result["status"], result["exitCode"]) = ("completed".into(), Value::from(exit_code(outcome)));
        }
        ToolOutput::json(&result)
    };
    report_with(&call, &started, describe);
    Ok(describe(&finish(&commands, &call, &started, Some(wait)).await))
}

fn hint(started: &Started, report: &Report) -> Option<String> {
    started.command.cause().or_else(|| exit_hint(report.outcome.map(exit_code)))
}

fn milliseconds(given: Option<f64>) -> Result<Option<Duration>, Error> {
    let seconds = given.map(|milliseconds| Seconds::try_from(milliseconds / 1000.0)).transpose();
    seconds.map(super::limit).map_err(Error::invalid)
}

fn start(
    commands: &Commands,
    command: &str,
    cwd: Option<&str>,
    hard_timeout: Option<Duration>,
    is_background: bool,
) -> Result<Arc<Started>, Error> {
    let directory = launch::directory(commands.context(), cwd)?;
    // Callers expect a login shell, for what installers add to the profile. `/etc/profile` would reset the image's PATH.
    let home = commands.context().resolve_user(None)?.home;
    let prelude =
        [".bash_profile", ".bash_login", ".profile"].iter().map(|it| home.join(it)).find(|it| launch::is_file(it));
    let session = commands.open(SessionOptions { prelude, directory, ..Default::default() })?;
    // The server cuts a long result, and saves all of it.
    let capture = Capture::Excerpt(None);
    // Some servers stop at the end of their input.
    let open_stdin = is_background;
    let spec = Spec { command, hard_timeout, capture, open_stdin, is_background, ..Default::default() };
    commands.start(&session, spec).map(Arc::new)
}

fn report_with(call: &Call, started: &Arc<Started>, describe: impl Fn(&Report) -> ToolOutput + Send + Sync + 'static) {
    let started = started.clone();
    call.report_with(move || {
        let report = started.report(Some(Duration::ZERO), Offsets::OfCommand).now_or_never();
        report.as_ref().map(&describe).unwrap_or_default()
    });
}

/// Waits for the command, or for `wait`. If the call is cancelled, it ends the command and all that it started.
async fn finish(commands: &Commands, call: &Call, started: &Started, wait: Option<Duration>) -> Report {
    if let Some(report) = call.cancellation().run_until_cancelled(started.report(wait, Offsets::OfCommand)).await {
        return report;
    }
    let _ = commands.close(&started.session.id).await;
    started.report(Some(Duration::ZERO), Offsets::OfCommand).await
}
