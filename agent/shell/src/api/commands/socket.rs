//! `/v1/bash/ws`: one command at a time, over a WebSocket.

use std::sync::Arc;

use axum::extract::State;
use axum::extract::ws::{Message, WebSocket};
use axum::response::Response;
use sandyard_core::process::Signal;
use sandyard_core::{ApiError, Query, Upgrade};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::exit_code;
use crate::Error;
use crate::commands::{Capture, Commands, Printed, Session, SessionOptions, Spec, Started, Stream};
use crate::text::Utf8Buffer;

#[derive(Deserialize, JsonSchema)]
pub struct CommandSocketQuery {
    /// The session, which is made if it is unknown.
    session_id: Option<String>,
}

#[derive(Deserialize)]
#[serde(tag = "type", content = "data", rename_all = "snake_case")]
enum Request {
    Exec(String),
    Input(String),
}

pub async fn connect(
    State(commands): State<Commands>,
    Query(query): Query<CommandSocketQuery>,
    Upgrade(upgrade): Upgrade,
) -> Result<Response, ApiError> {
    let session = commands.open(SessionOptions { id: query.session_id, ..Default::default() })?;
    Ok(upgrade.on_upgrade(|socket| Peer { commands, session, running: None, text: Default::default() }.serve(socket)))
}

struct Peer {
    commands: Commands,
    session: Arc<Session>,
    running: Option<Started>,
    text: [Utf8Buffer; 2],
}

impl Peer {
    async fn serve(mut self, mut socket: WebSocket) {
        let mut outgoing = Some(json!({"type": "session_id", "data": self.session.id}));
        loop {
            if let Some(frame) = outgoing
                && socket.send(Message::text(frame.to_string())).await.is_err()
            {
                break;
            }
            outgoing = tokio::select! {
                Some(printed) = async { Some(self.running.as_mut()?.next().await) } => self.relay(printed),
                received = socket.recv() => match received {
                    Some(Ok(Message::Text(text))) => {
                        self.handle_message(&text).await.err().map(|error| crate::api::error_frame(&error))
                    }
                    Some(Ok(_)) => None,
                    _ => break,
                },
            };
        }
        if let Some(started) = self.running {
            let _ = started.command.signal(Signal::KILL);
        }
    }

    fn relay(&mut self, printed: Option<Printed>) -> Option<Value> {
        if let Some(Printed { stream, bytes }) = printed {
            return Some(output_frame(stream, &self.text[stream as usize].push(&bytes)));
        }
        // The end is seen again after each of these frames.
        for stream in [Stream::Stdout, Stream::Stderr] {
            let unfinished = self.text[stream as usize].finish();
            if !unfinished.is_empty() {
                return Some(output_frame(stream, &unfinished));
            }
        }
        let command = self.running.take()?.command;
        let mut data = json!({"command_id": command.id, "exit_code": command.outcome().map(exit_code)});
        if let Some(cause) = command.cause() {
            data["hint"] = cause.into();
        }
        Some(json!({"type": "command_done", "data": data}))
    }

    async fn handle_message(&mut self, frame: &str) -> Result<(), Error> {
        match (serde_json::from_str(frame).map_err(Error::invalid)?, &self.running) {
            (Request::Exec(_), Some(_)) => Err(Error::Busy),
            (Request::Exec(command), None) => {
                let spec = Spec { command: &command, open_stdin: true, capture: Capture::Stream, ..Default::default() };
                self.running = Some(self.commands.start(&self.session, spec)?);
                Ok(())
            }
            (Request::Input(input), Some(started)) => started.command.write(input.as_bytes(), false).await,
            (Request::Input(_), None) => Err(Error::NotRunning),
        }
    }
}

fn output_frame(stream: Stream, bytes: &[u8]) -> Value {
    let kind = if stream == Stream::Stdout { "output" } else { "stderr" };
    json!({"type": kind, "data": String::from_utf8_lossy(bytes)})
}
