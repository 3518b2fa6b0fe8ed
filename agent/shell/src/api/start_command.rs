//! The state and the output of the Sandbox's `startCommand`.

use axum::extract::State;
use sandyard_core::process::Outcome;
use sandyard_core::{Query, Registry, Reply};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::start_command::{KEPT_OUTPUT_BYTES, StartCommand};
use crate::text::Utf8Buffer;

pub fn register(registry: &mut Registry, start_command: StartCommand) {
    registry
        .api(start_command.clone())
        .get("/v2/sandbox/start-command", read)
        .summary("Read the state and the output of the Sandbox's startCommand");
    registry.on_bound(move || start_command.clone().follow_bindings());
}

#[derive(Deserialize, JsonSchema)]
struct StartCommandQuery {
    /// The `offset` of an earlier answer, to get only what has been printed since.
    #[serde(default)]
    offset: u64,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum StartCommandStatus {
    Running,
    /// It ended with exit code 0. What it left in the background may still run, and print.
    Completed,
    Failed,
}

#[derive(Serialize, JsonSchema)]
struct StartCommandInfo {
    command: String,
    status: StartCommandStatus,
    pid: Option<u32>,
    exit_code: Option<i32>,
    failure: Option<String>,
    /// Standard output and standard error together. The last MiB is kept.
    output: String,
    /// Pass it to the next read.
    offset: u64,
    /// Whether some of what was asked for is no longer kept.
    gap: bool,
}

async fn read(
    State(start_command): State<StartCommand>,
    Query(StartCommandQuery { offset }): Query<StartCommandQuery>,
) -> Reply<StartCommandInfo> {
    let Some(run) = start_command.latest().await else {
        return Reply::empty().message("This sandbox has no startCommand");
    };
    Reply::ok(run.read(|state| {
        let (bytes, mut characters) = (state.output.read(offset, KEPT_OUTPUT_BYTES), Utf8Buffer::default());
        let output = String::from_utf8_lossy(&characters.push(&bytes)).into_owned();
        StartCommandInfo {
            command: run.command.clone(),
            status: match (&state.failure, state.outcome) {
                (Some(_), _) => StartCommandStatus::Failed,
                (None, Some(_)) => StartCommandStatus::Completed,
                (None, None) => StartCommandStatus::Running,
            },
            pid: run.pid(),
            exit_code: state.outcome.map(Outcome::exit_code),
            failure: state.failure.clone(),
            output,
            offset: state.output.end() - characters.finish().len() as u64,
            gap: offset < state.output.start(),
        }
    }))
}
