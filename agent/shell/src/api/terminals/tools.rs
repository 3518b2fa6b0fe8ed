//! AIO Sandbox's `sandbox_execute_bash` and EdgeBox's `execute_bash`. Each keeps one shell for all its callers.

use std::sync::Arc;
use std::time::Duration;

use sandyard_core::{Group, Registry, ToolOutput, ToolResult};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use tokio::sync::Mutex;

use super::TerminalStatus;
use crate::api::{Seconds, exit_hint, limit};
use crate::terminals::{Ending, Options, Request, Retention, Terminal, Terminals};
use crate::text::without_last_newline;
use crate::{Error, Shell};

const DEFAULT_WAIT: Duration = Duration::from_secs(30);
const DEFAULT_CELL_LIMIT: Duration = Duration::from_secs(60);
/// How long a call waits for the command that an earlier call left running, before it takes a new shell.
const LEFTOVER_WAIT: Duration = Duration::from_secs(2);
const STILL_RUNNING: &str = "The command is still running. If it has not ended by the next call, that call gets a new \
                             shell. Raise `timeout` for slow commands, and end servers' commands with `&`.";
const NEW_SHELL: &str = "An earlier command is still running, so this one ran in a new shell, without its variables.";
const REOPENED: &str = "The earlier shell had expired or been closed, so this command ran in a new shell, in the same \
                        directory but without its variables.";

pub fn register(registry: &mut Registry, terminals: Terminals) {
    let context = terminals.context().clone();
    let shared = || Arc::new(SharedShell { terminals: terminals.clone(), current: Mutex::default() });
    registry
        .api(shared())
        .tool(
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
        .tool(
            "execute_bash",
            Group::Code,
            "Run bash code. The directory, variables and functions carry over to the next call. Returns what it \
             printed under logs.stdout, and `error` if its exit status is not 0. It is stopped after 60 seconds unless \
             `timeout` says otherwise.",
            execute_cell,
        )
        .destructive();
}

struct SharedShell {
    terminals: Terminals,
    /// Held for a whole call, so that calls take turns.
    current: Mutex<Option<Arc<Terminal>>>,
}

impl SharedShell {
    /// The current terminal, or a new one in its directory, with a hint, if that has been closed.
    fn terminal(&self, current: &mut Option<Arc<Terminal>>) -> Result<(Arc<Terminal>, Option<&'static str>), Error> {
        let Some(earlier) = current else { return Ok((self.replace(current)?, None)) };
        if let Ok(terminal) = self.terminals.get(&earlier.id) {
            return Ok((terminal, None));
        }
        let directory = earlier.snapshot().directory;
        if !directory.is_dir() {
            // The command was written for that directory, and could do harm in another.
            *current = None;
            return Err(Error::invalid(format!(
                "the command did not run: the shell has expired or been closed, and its directory {} is gone. The \
                 next call gets a new shell in the workspace",
                directory.display()
            )));
        }
        Ok((self.replace(current)?, Some(REOPENED)))
    }

    fn replace(&self, current: &mut Option<Arc<Terminal>>) -> Result<Arc<Terminal>, Error> {
        let directory = current.as_ref().map(|earlier| earlier.snapshot().directory);
        let terminal =
            self.terminals.open(Options { retention: Retention::Expiring, directory, ..Default::default() })?;
        Ok(current.insert(terminal).clone())
    }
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

async fn execute(shared: Arc<SharedShell>, arguments: ExecuteArguments) -> ToolResult {
    let terminals = &shared.terminals;
    let directory = super::v1::directory(terminals.context(), arguments.cwd.as_deref(), arguments.preserve_symlinks)?;
    let mut turn = if arguments.new_session { None } else { Some(shared.current.lock().await) };
    let mut hint = None;
    let terminal = match turn.as_deref_mut() {
        None => terminals.open(Options::default())?,
        Some(current) => {
            let (terminal, reopened) = shared.terminal(current)?;
            hint = reopened;
            if tokio::time::timeout(LEFTOVER_WAIT, terminal.finished()).await.is_ok() {
                terminal
            } else {
                hint = Some(NEW_SHELL);
                terminal.give_up();
                shared.replace(current)?
            }
        }
    };
    let keeps_all_output = arguments.truncate == Some(false);
    let run =
        terminal.submit(Request { command: &arguments.cmd, directory, keeps_all_output, ..Default::default() })?;
    let waited = run.wait(Some(limit(arguments.timeout).unwrap_or(DEFAULT_WAIT)), None).await;
    let (status, exit_code) = TerminalStatus::with_exit_code(waited);
    let cwd = run.directory().unwrap_or_else(|| terminal.snapshot().directory);
    let printed = run.output();
    let output = without_last_newline(&printed);
    let mut result = json!({"status": status, "output": output, "exit_code": exit_code, "cwd": cwd.to_string_lossy()});
    let is_running = status == TerminalStatus::Running;
    if is_running {
        result["session_id"] = terminal.id.as_str().into();
    }
    let hints = joined([hint, run.hint(), is_running.then_some(STILL_RUNNING)]);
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

async fn execute_cell(shared: Arc<SharedShell>, arguments: CellArguments) -> ToolResult {
    let (terminal, reopened) = shared.terminal(&mut *shared.current.lock().await)?;
    let limit = limit(arguments.timeout).unwrap_or(DEFAULT_CELL_LIMIT);
    let run = terminal.submit(Request { command: &arguments.code, hard_timeout: Some(limit), ..Default::default() })?;
    let error = match run.ended().await {
        Ending::Exited(0) => None,
        Ending::Exited(code) => Some(("ExitStatus", code.to_string())),
        Ending::HardTimeout | Ending::Silent => Some(("TimeoutError", format!("stopped after {limit:?}"))),
        Ending::Terminated => Some(("Terminated", "the shell was closed".to_owned())),
    };
    let stdout = Vec::from_iter(Some(run.output()).filter(|output| !output.is_empty()));
    let mut result = json!({"logs": {"stdout": stdout, "stderr": []}, "exit_code": i32::from(error.is_some())});
    if let Some((name, value)) = error {
        result["error"] = json!({"name": name, "value": value, "traceback": ""});
    }
    if let Some(hint) = joined([reopened, run.hint()]) {
        result["hint"] = hint.into();
    }
    Ok(ToolOutput::json(&result))
}

fn joined(hints: impl IntoIterator<Item = Option<&'static str>>) -> Option<String> {
    Some(Vec::from_iter(hints.into_iter().flatten()).join(" ")).filter(|text| !text.is_empty())
}
