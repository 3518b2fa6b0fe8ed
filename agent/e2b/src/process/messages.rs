//! The messages of `process.Process`, as Protocol Buffers write them in JSON.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use sandyard_core::process::{Outcome, Signal};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::error::{Kind, Result};

/// The names that Go, and so envd, has for the signals from 1 on.
const SIGNAL_NAMES: [&str; 15] = [
    "hangup",
    "interrupt",
    "quit",
    "illegal instruction",
    "trace/breakpoint trap",
    "aborted",
    "bus error",
    "floating point exception",
    "killed",
    "user defined signal 1",
    "segmentation fault",
    "user defined signal 2",
    "broken pipe",
    "alarm clock",
    "terminated",
];

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Config {
    pub cmd: String,
    pub args: Vec<String>,
    pub envs: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cwd: Option<String>,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default)]
pub struct Pty {
    pub size: Size,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default)]
pub struct Size {
    pub cols: u16,
    pub rows: u16,
}

#[derive(Deserialize)]
pub struct StartRequest {
    pub process: Config,
    pub pty: Option<Pty>,
    pub tag: Option<String>,
    pub stdin: Option<bool>,
}

#[derive(Default, Deserialize)]
pub struct Selector {
    pub pid: Option<u32>,
    pub tag: Option<String>,
}

/// The fields of all calls that name a process. Each reads its own.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Request {
    pub process: Selector,
    pub input: Input,
    pub pty: Option<Pty>,
    /// A name or a number.
    signal: Value,
}

impl Request {
    pub fn signal(&self) -> Result<Signal> {
        match (self.signal.as_str(), self.signal.as_u64()) {
            (Some("SIGNAL_SIGKILL"), _) | (_, Some(9)) => Ok(Signal::KILL),
            (Some("SIGNAL_SIGTERM"), _) | (_, Some(15)) => Ok(Signal::TERM),
            _ => Err(Kind::Unimplemented.with(format!("invalid signal: {}", self.signal))),
        }
    }
}

/// One of the two, in base64.
#[derive(Default, Deserialize)]
pub struct Input {
    pub stdin: Option<String>,
    pub pty: Option<String>,
}

/// One with neither field is a keepalive.
#[derive(Deserialize)]
pub struct StreamInputRequest {
    pub start: Option<Request>,
    pub data: Option<Request>,
}

#[derive(Serialize)]
pub struct Listed {
    pub config: Config,
    pub pid: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tag: Option<String>,
}

#[derive(Serialize)]
pub struct ListResponse {
    pub processes: Vec<Listed>,
}

#[derive(Serialize)]
pub struct EventResponse {
    pub event: Event,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Event {
    Start {
        pid: u32,
    },
    Data(Data),
    Keepalive {},
    End {
        exit_code: i32,
        exited: bool,
        status: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        error: Option<String>,
    },
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Data {
    Stdout(String),
    Stderr(String),
    Pty(String),
}

impl Event {
    pub fn data(stream: fn(String) -> Data, bytes: &[u8]) -> Self {
        Self::Data(stream(BASE64_STANDARD.encode(bytes)))
    }

    pub fn end(outcome: Outcome) -> Self {
        let (code, status) = match outcome {
            Outcome::Exited(code) => (Some(code), format!("exit status {code}")),
            Outcome::Signalled(number) => match SIGNAL_NAMES.get((number as usize).wrapping_sub(1)) {
                Some(name) => (None, format!("signal: {name}")),
                None => (None, format!("signal: signal {number}")),
            },
            Outcome::TimedOut => (None, "signal: killed".to_owned()),
            Outcome::OutOfMemory => (None, "signal: killed (the sandbox ran out of memory)".to_owned()),
        };
        let error = (code != Some(0)).then(|| status.clone());
        Self::End { exit_code: code.unwrap_or(-1), exited: code.is_some(), status, error }
    }
}
