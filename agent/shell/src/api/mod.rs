//! The routes and tools, as thin adapters over commands and terminals.

mod commands;
mod start_command;
mod terminals;

use std::time::Duration;

use axum::http::StatusCode;
use sandyard_core::{ApiError, Registry};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::commands::Commands;
use crate::start_command::StartCommand;
use crate::terminals::Terminals;
use crate::{Error, Shell};

/// Longer times are taken as this one.
const MAX_WAIT: Duration = Duration::from_secs(30 * 24 * 3600);
const KILLED_EXIT_CODE: i32 = 137;
const NO_SHELL_HINT: &str = "Use an image that has this shell, or set AIO_BASH_BIN. With no shell at all, a command \
                             can still be one program with its arguments.";

pub fn register(registry: &mut Registry) {
    let context = registry.context().clone();
    commands::register(registry, Commands::new(context.clone()));
    terminals::register(registry, Terminals::new(context.clone()));
    start_command::register(registry, StartCommand::new(context.clone()));

    registry.capability("exec", move || {
        let has = |shell: Shell| shell.find(&context).is_ok();
        std::future::ready(json!({"shell": has(Shell::Auto), "bash": has(Shell::Bash), "pty": has(Shell::Auto)}))
    });
}

impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        let code = error.code();
        let answer = match error {
            Error::User(error) => error.into(),
            Error::NoSession | Error::NoCommand => Self::not_found(error),
            Error::NoShell(_) => Self::unavailable(error, NO_SHELL_HINT),
            Error::Spawn { hint: Some(hint), .. } => Self::bad_request(error).hint(hint),
            Error::InputClosed => Self::bad_request(error).hint("Start it asynchronously, or with `open_stdin`."),
            Error::InputStalled { written, .. } => {
                Self::new(StatusCode::CONFLICT, &error).data(json!({"bytes_written": written}))
            }
            _ => Self::bad_request(error),
        };
        answer.code(code)
    }
}

/// An error as both kinds of WebSocket report it.
fn error_frame(error: &Error) -> Value {
    json!({"type": "error", "code": error.code(), "data": error.to_string()})
}

/// A time in seconds.
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "f64")]
#[schemars(inline)]
struct Seconds(#[schemars(with = "f64")] Duration);

impl TryFrom<f64> for Seconds {
    type Error = &'static str;

    fn try_from(seconds: f64) -> Result<Self, Self::Error> {
        if seconds >= 0.0 {
            Ok(Self(Duration::from_secs_f64(seconds.min(MAX_WAIT.as_secs_f64()))))
        } else {
            Err("a time cannot be negative")
        }
    }
}

/// A wait, for which zero means not at all.
fn wait_duration(seconds: Option<Seconds>) -> Option<Duration> {
    seconds.map(|seconds| seconds.0)
}

/// A limit on a command, for which zero means none.
fn limit(seconds: Option<Seconds>) -> Option<Duration> {
    wait_duration(seconds).filter(|limit| !limit.is_zero())
}

/// The likely reason for an exit code that says nothing by itself.
fn exit_hint(exit_code: Option<i32>) -> Option<String> {
    (exit_code == Some(KILLED_EXIT_CODE))
        .then(|| "Exit code 137 means SIGKILL, most often because the sandbox ran out of memory.".to_owned())
}
