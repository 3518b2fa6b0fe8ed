//! `shell`: this terminal, joined to one in the sandbox.

use std::io::{self, IsTerminal};
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, bail};
use clap::Args;
use crossterm::terminal;
use futures::{SinkExt, StreamExt};
use reqwest::{Method, RequestBuilder};
use serde::Deserialize;
use serde_json::json;
use tokio::io::AsyncReadExt;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::Notify;
use tokio_tungstenite::tungstenite::Message;

use crate::arguments::sandbox_name;
use crate::cluster::Cluster;
use crate::ingress::Connection;
use crate::output;

/// Ctrl-].
const DETACH: u8 = 0x1D;
const HISTORY_BYTES: &str = "262144";
const CLEAR_SCREEN: &[u8] = b"\x1b[H\x1b[2J";
const TERMINATED: u8 = 143;
/// Undoes what a program that is still running may have set: colours, a hidden cursor, mouse and paste reports.
const RESET_MODES: &[u8] = b"\x1b[0m\x1b[?25h\x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?1006l\x1b[?2004l";

#[derive(Args)]
pub struct Options {
    /// The sandbox
    #[arg(value_parser = sandbox_name)]
    name: String,
    /// Create or attach to a named terminal that keeps running after this command ends. Ctrl-] detaches
    #[arg(short, long, value_name = "ID", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    session: Option<String>,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Frame {
    Ready {
        session_id: String,
    },
    RestoreOutput {
        data: String,
    },
    RelayReplaced,
    Exit {
        exit_code: i32,
    },
    Error {
        data: String,
    },
    #[serde(other)]
    Other,
}

enum SessionEnd {
    Exit(u8),
    Detached,
}

pub async fn run(cluster: &Cluster, options: Options) -> Result<ExitCode> {
    let connection = connect(cluster, &options.name).await?;
    let request = match &options.session {
        None => connection.request(Method::GET, "/v2/pty/ws"),
        Some(id) => {
            connection.post("/v2/pty/sessions", &json!({"id": id})).await?;
            let query =
                [("session_id", &**id), ("durable", "true"), ("restore", "true"), ("replay_bytes", HISTORY_BYTES)];
            connection.request(Method::GET, "/v1/shell/ws").query(&query)
        }
    };
    match join(&connection, request, None, options.session.is_some()).await? {
        SessionEnd::Exit(code) => Ok(code.into()),
        SessionEnd::Detached => {
            output::note("Detached. The terminal runs on, and the same command joins it again.");
            Ok(ExitCode::SUCCESS)
        }
    }
}

/// Runs `script` in a terminal of its own. It must end the shell.
pub async fn run_command(cluster: &Cluster, name: &str, script: &str) -> Result<ExitCode> {
    let connection = connect(cluster, name).await?;
    match join(&connection, connection.request(Method::GET, "/v2/pty/ws"), Some(script), false).await? {
        SessionEnd::Exit(code) => Ok(code.into()),
        SessionEnd::Detached => Ok(ExitCode::SUCCESS),
    }
}

async fn connect(cluster: &Cluster, name: &str) -> Result<Connection> {
    if !io::stdin().is_terminal() {
        bail!("the input is not a terminal; to run a command from a script, use `sandyard exec {name} -- COMMAND`");
    }
    Connection::open(cluster, name).await
}

async fn join(
    connection: &Connection,
    request: RequestBuilder,
    script: Option<&str>,
    can_detach: bool,
) -> Result<SessionEnd> {
    let (mut resizes, mut terminations) = (signal(SignalKind::window_change())?, signal(SignalKind::terminate())?);
    let (mut sender, mut receiver) = connection.socket(request.query(&[("protocol", "binary")])).await?.split();
    sender.send(size()).await?;
    let mut raw = RawMode::enter()?;

    // A new terminal starts by clearing the screen, which here is the user's own.
    let mut unwanted = CLEAR_SCREEN;
    let mut show =
        |bytes: &[u8]| output::write(io::stdout(), bytes.strip_prefix(std::mem::take(&mut unwanted)).unwrap_or(bytes));
    let script_started = Notify::new();
    let showing = async {
        while let Some(Ok(message)) = receiver.next().await {
            match message {
                Message::Binary(bytes) => show(&bytes)?,
                Message::Text(text) => match serde_json::from_str(&text)? {
                    Frame::Ready { session_id } if let Some(script) = script => {
                        let command = json!({"id": session_id, "command": script, "async_mode": true});
                        connection.post("/v1/shell/exec", &command).await?;
                        script_started.notify_one();
                    }
                    Frame::RestoreOutput { data } => show(data.as_bytes())?,
                    Frame::Exit { exit_code } => return Ok(SessionEnd::Exit(exit_code.try_into().unwrap_or(u8::MAX))),
                    Frame::RelayReplaced => bail!("the terminal was joined from somewhere else"),
                    Frame::Error { data } => bail!(data),
                    Frame::Ready { .. } | Frame::Other => {}
                },
                _ => {}
            }
        }
        Err(anyhow!("lost the connection to the sandbox"))
    };
    let typing = async {
        // Keys that were typed ahead are for the command, and the shell would run them.
        if script.is_some() {
            script_started.notified().await;
        }
        let (mut stdin, mut keys) = (tokio::io::stdin(), [0; 4096]);
        loop {
            let message = tokio::select! {
                count = stdin.read(&mut keys) => match &keys[..count.context("cannot read the keyboard")?] {
                    [] => return Ok(SessionEnd::Detached),
                    [DETACH] if can_detach => return Ok(SessionEnd::Detached),
                    typed => Message::binary(typed.to_vec()),
                },
                _ = resizes.recv() => size(),
            };
            // If the socket has closed, its last frames say why.
            if sender.send(message).await.is_err() {
                return std::future::pending().await;
            }
        }
    };
    let session_end = tokio::select! {
        session_end = showing => session_end,
        session_end = typing => session_end,
        _ = terminations.recv() => return Ok(SessionEnd::Exit(TERMINATED)),
    };
    raw.is_tidy = matches!(session_end, Ok(SessionEnd::Exit(_)));
    session_end
}

fn size() -> Message {
    let (cols, rows) = terminal::size().unwrap_or_default();
    Message::text(json!({"type": "resize", "cols": cols, "rows": rows}).to_string())
}

struct RawMode {
    /// The shell ended by itself, and so left the screen in order.
    is_tidy: bool,
}

impl RawMode {
    fn enter() -> Result<Self> {
        terminal::enable_raw_mode().context("cannot take over the terminal")?;
        Ok(Self { is_tidy: false })
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        if !self.is_tidy {
            let _ = output::write(io::stdout(), &[RESET_MODES, b"\r\n"].concat());
        }
        let _ = terminal::disable_raw_mode();
    }
}
