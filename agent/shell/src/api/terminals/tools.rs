//! AIO Sandbox's `sandbox_execute_bash` and EdgeBox's `execute_bash`. Each keeps one shell for all its callers.

use std::sync::Arc;
use std::time::Duration;

use sandyard_core::{Call, ErrorCode, Group, Registry, ToolError, ToolOutput, ToolResult};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::TerminalStatus;
use crate::Shell;
use crate::api::{Seconds, exit_hint, limit};
use crate::terminals::{Ending, Options, Progress, Request, Run, SharedShell, Terminal, Terminals};
use crate::text::without_last_newline;

const DEFAULT_WAIT: Duration = Duration::from_secs(30);
const DEFAULT_CELL_TIMEOUT: Duration = Duration::from_secs(60);
const STILL_RUNNING: &str = "The command is still running. If it has not ended by the next call, that call gets a new \
                             shell. Raise `timeout` for slow commands, and end servers' commands with `&`.";

pub fn register(registry: &mut Registry, terminals: Terminals) {
    let context = terminals.context().clone();
    let shared = || Arc::new(SharedShell::new(terminals.clone()));
    registry
        .api(shared())
        .tool_with_call(
            "sandbox_execute_bash",
            Group::Shell,
            "Run a command in a persistent bash terminal: the directory, variables and background jobs carry over to \
             the next call. Returns status, output (stdout and stderr together), exit_code and cwd. Nobody types \
             input, so pass flags such as `-y`. End a server's command with `&`.",
            execute,
        )
        .destructive()
        .available_when(move || Shell::Auto.find(&context).is_ok());
    registry
        .api(shared())
        .tool_with_call(
            "execute_bash",
            Group::Code,
            "Run bash code. The directory, variables and functions carry over to the next call. Returns what it \
             printed under logs.stdout, and `error` if its exit status is not 0. It is stopped after 60 seconds unless \
             `timeout` says otherwise.",
            execute_cell,
        )
        .destructive()
        .answers_early();
}

#[derive(Deserialize, JsonSchema)]
struct ExecuteArguments {
    /// The command. It may have several lines.
    cmd: String,
    /// The directory to move to first.
    cwd: Option<String>,
    /// Run this one command in a shell of its own.
    #[serde(default)]
    new_session: bool,
    /// Seconds to wait, 30 by default. After that the status is `running`, and the command goes on.
    timeout: Option<Seconds>,
    /// Keep symbolic links in `cwd`.
    #[serde(default)]
    preserve_symlinks: bool,
    /// Keep only the start and end of output over 30000 characters. True by default.
    truncate: Option<bool>,
}

async fn execute(shared: Arc<SharedShell>, call: Call, arguments: ExecuteArguments) -> ToolResult {
    let terminals = shared.terminals();
    let directory = super::v1::directory(terminals.context(), arguments.cwd.as_deref(), arguments.preserve_symlinks)?;
    let turn = if arguments.new_session { None } else { Some(shared.idle_turn().await?) };
    let (terminal, hint) = match &turn {
        Some(turn) => (turn.terminal.clone(), turn.hint),
        None => (terminals.open(Options::default())?, None),
    };
    if arguments.truncate == Some(false) {
        call.set_max_chars(0);
    }
    // The server cuts a long result, and saves all of it.
    let request = Request { command: &arguments.cmd, directory, keeps_all_output: true, ..Default::default() };
    let run = terminal.submit(request)?;
    let waiting = run.wait(Some(limit(arguments.timeout).unwrap_or(DEFAULT_WAIT)), None);
    let waited = unless_cancelled(&call, &terminal, &run, waiting).await?;
    let (status, exit_code) = TerminalStatus::with_exit_code(waited);
    let cwd = run.directory().unwrap_or_else(|| terminal.snapshot().directory);
    let printed = run.output();
    let output = without_last_newline(&printed);
    let mut result = json!({"status": status, "output": output, "exit_code": exit_code, "cwd": cwd.to_string_lossy()});
    let is_running = status == TerminalStatus::Running;
    if is_running {
        result["session_id"] = terminal.id.as_str().into();
    }
    let hints = joined([hint, run.cause().as_deref(), run.hint(), is_running.then_some(STILL_RUNNING)]);
    if let Some(hint) = hints.or_else(|| exit_hint(exit_code)) {
        result["hint"] = hint.into();
    }
    Ok(ToolOutput::json(&result))
}

#[derive(Deserialize, JsonSchema)]
struct CellArguments {
    /// The bash code.
    code: String,
    /// Seconds after which it is stopped, 60 by default.
    timeout: Option<Seconds>,
}

async fn execute_cell(shared: Arc<SharedShell>, call: Call, arguments: CellArguments) -> ToolResult {
    let (terminal, reopened) = shared.turn().await.map(|turn| (turn.terminal, turn.hint))?;
    let limit = limit(arguments.timeout).unwrap_or(DEFAULT_CELL_TIMEOUT);
    let (command, hard_timeout) = (&arguments.code, Some(limit));
    let run = terminal.submit(Request { command, hard_timeout, keeps_all_output: true, ..Default::default() })?;
    let running = run.clone();
    call.report_with(move || ToolOutput::json(&json!({"logs": logs(&running), "exit_code": null})));
    let error = match unless_cancelled(&call, &terminal, &run, run.ended()).await? {
        Ending::Exited(0) => None,
        Ending::Exited(code) => Some(("ExitStatus", code.to_string())),
        Ending::HardTimeout | Ending::Silent => Some(("TimeoutError", format!("stopped after {limit:?}"))),
        Ending::Terminated => Some(("Terminated", "the shell was closed".to_owned())),
    };
    let mut result = json!({"logs": logs(&run), "exit_code": i32::from(error.is_some())});
    if let Some((name, value)) = error {
        result["error"] = json!({"name": name, "value": value, "traceback": ""});
    }
    if let Some(hint) = joined([reopened, run.cause().as_deref(), run.hint()]) {
        result["hint"] = hint.into();
    }
    Ok(ToolOutput::json(&result))
}

fn logs(run: &Run) -> Value {
    json!({"stdout": Vec::from_iter(Some(run.output()).filter(|output| !output.is_empty())), "stderr": []})
}

/// Waits for `waiting`, or else stops the command. Its shell keeps its variables.
async fn unless_cancelled<T>(
    call: &Call,
    terminal: &Arc<Terminal>,
    run: &Arc<Run>,
    waiting: impl Future<Output = T>,
) -> Result<T, ToolError> {
    call.cancellation().run_until_cancelled(waiting).await.ok_or_else(|| {
        let (terminal, run) = (terminal.clone(), run.clone());
        tokio::spawn(async move {
            run.reached(|now| now != Progress::Queued).await;
            terminal.stop(&run, Ending::Terminated).await
        });
        ToolError::new(ErrorCode::Cancelled, "the call was cancelled")
    })
}

fn joined<'a>(hints: impl IntoIterator<Item = Option<&'a str>>) -> Option<String> {
    Some(Vec::from_iter(hints.into_iter().flatten()).join(" ")).filter(|text| !text.is_empty())
}
