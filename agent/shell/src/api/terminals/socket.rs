//! A terminal over a WebSocket.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::ws::{Message, WebSocket};
use axum::extract::{State, WebSocketUpgrade};
use axum::response::Response;
use sandyard_core::{ApiError, Path, Query, Upgrade};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::Error;
use crate::terminals::{
    AttachOptions, MAX_HISTORY_BYTES, Options, Retention, Size, Start, Terminal, Terminals, Viewer, ViewerEvent,
};
use crate::text::Utf8Buffer;

const PING_INTERVAL: Duration = Duration::from_secs(30);
/// A viewer that takes nothing for this long is dropped, since it holds up the shell.
const SEND_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a closing socket waits for the client's own close.
const CLOSE_WAIT: Duration = Duration::from_secs(5);
const MAX_FRAME_BYTES: usize = 8 << 20;
/// How far output may run ahead of a `client`'s acknowledgements. Ctrl-C shows its effect only after that is drawn.
const WINDOW_BYTES: u64 = 128 << 10;

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum TerminalProtocol {
    Json,
    Binary,
}

#[derive(Deserialize, JsonSchema)]
pub struct SocketQuery {
    /// For `/v1/shell/ws`: an existing terminal. Without it, a new one is made, which outlives the socket.
    session_id: Option<String>,
    /// `json` unless given. With `binary`, binary frames carry the terminal's bytes both ways.
    protocol: Option<TerminalProtocol>,
    /// Take over from any other socket, and receive what was printed while none was attached.
    #[serde(default)]
    durable: bool,
    /// With `durable`: receive the terminal's history first.
    #[serde(default)]
    restore: bool,
    /// With `durable`: how much history to keep, from 256 KiB to 10 MiB, the default.
    replay_bytes: Option<usize>,
    /// The terminal's size from the start. It goes with `rows`.
    cols: Option<u32>,
    rows: Option<u32>,
    /// With `restore` and `binary`: an id of the client's choosing, which turns on flow control and exact resuming.
    client: Option<String>,
    /// With `client`: resume where the output that it has received ends.
    offset: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Dialect {
    /// AIO Sandbox 1.x: the server pings, and a socket that returns is given the history in place of `ready`.
    Original,
    Daemon,
}

struct SocketOptions {
    dialect: Dialect,
    attach: AttachOptions,
    is_binary: bool,
    size: Option<Size>,
    announces_id: bool,
}

impl SocketQuery {
    fn plan(&self) -> Result<SocketOptions, Error> {
        let start = match (self.durable, self.restore) {
            (false, true) => return Err(Error::invalid("restore needs durable=true")),
            (false, false) => Start::Prompt,
            (true, false) => Start::Missed,
            (true, true) => Start::History,
        };
        let is_binary = self.protocol == Some(TerminalProtocol::Binary);
        if (self.client.is_some() && !(self.restore && is_binary)) || (self.offset.is_some() && self.client.is_none()) {
            return Err(Error::invalid("offset needs client, and client needs restore=true and protocol=binary"));
        }
        let (client, resume_at) = (self.client.clone(), self.offset);
        let history_bytes = if self.durable { self.replay_bytes.unwrap_or(MAX_HISTORY_BYTES) } else { 0 };
        Ok(SocketOptions {
            dialect: Dialect::Daemon,
            attach: AttachOptions { start, takes_over: self.durable, history_bytes, client, resume_at },
            is_binary,
            size: super::v2::size(self.cols, self.rows)?,
            announces_id: false,
        })
    }
}

/// The terminal with this id, or a new one if there is no id.
pub fn find_or_open(terminals: &Terminals, id: Option<String>) -> Result<Arc<Terminal>, Error> {
    match id.filter(|id| !id.is_empty()) {
        Some(id) => terminals.get(&id),
        None => terminals.open(Options { retention: Retention::Unnamed, ..Default::default() }),
    }
}

pub async fn v1(
    State(terminals): State<Terminals>,
    Query(query): Query<SocketQuery>,
    Upgrade(upgrade): Upgrade,
) -> Result<Response, ApiError> {
    let mut plan = query.plan()?;
    plan.announces_id = query.session_id.as_ref().is_none_or(String::is_empty);
    if !query.durable && query.protocol.is_none() {
        plan.dialect = Dialect::Original;
        plan.attach.start = if plan.announces_id { Start::Prompt } else { Start::History };
    }
    Ok(accept(upgrade, move |socket| serve(socket, find_or_open(&terminals, query.session_id), plan)))
}

pub async fn v2(
    State(terminals): State<Terminals>,
    Path(id): Path<String>,
    Query(query): Query<SocketQuery>,
    Upgrade(upgrade): Upgrade,
) -> Result<Response, ApiError> {
    let plan = query.plan()?;
    Ok(accept(upgrade, move |socket| serve(socket, terminals.get(&id), plan)))
}

pub async fn temporary(
    State(terminals): State<Terminals>,
    Query(query): Query<SocketQuery>,
    Upgrade(upgrade): Upgrade,
) -> Result<Response, ApiError> {
    if query.durable || query.restore {
        return Err(ApiError::bad_request("durable and restore need a session: create one at /v2/pty/sessions"));
    }
    let plan = query.plan()?;
    Ok(accept(upgrade, move |socket| async move {
        let terminal =
            terminals.open(Options { size: plan.size, retention: Retention::Expiring, ..Default::default() });
        let id = terminal.as_ref().map(|terminal| terminal.id.clone()).unwrap_or_default();
        serve(socket, terminal, plan).await;
        let _ = terminals.close(&id).await;
    }))
}

fn accept<F>(upgrade: WebSocketUpgrade, serve: impl FnOnce(WebSocket) -> F + Send + 'static) -> Response
where
    F: Future<Output = ()> + Send + 'static,
{
    upgrade.max_message_size(MAX_FRAME_BYTES).read_buffer_size(16 << 10).on_upgrade(serve)
}

async fn serve(socket: WebSocket, terminal: Result<Arc<Terminal>, Error>, plan: SocketOptions) {
    let attached = terminal.and_then(|terminal| terminal.attach(&plan.attach));
    let mut peer = Peer { socket, plan, characters: Utf8Buffer::default(), acknowledged: 0 };
    let _ = match attached {
        Ok(viewer) => peer.relay(viewer).await,
        Err(Error::Attached) if peer.counts() => peer.send_json(json!({"type": "relay_replaced"})).await,
        Err(error) => peer.refuse(&error).await,
    };
    let closing = async {
        peer.socket.send(Message::Close(None)).await.ok()?;
        while peer.socket.recv().await?.is_ok() {}
        Some(())
    };
    let _ = tokio::time::timeout(CLOSE_WAIT, closing).await;
}

/// The client has gone.
struct Disconnected;

struct Peer {
    socket: WebSocket,
    plan: SocketOptions,
    characters: Utf8Buffer,
    /// The offset up to which a client that counts has drawn the output.
    acknowledged: u64,
}

impl Peer {
    fn counts(&self) -> bool {
        self.plan.attach.client.is_some()
    }

    async fn relay(&mut self, mut viewer: Viewer) -> Result<(), Disconnected> {
        self.plan.size.inspect(|size| viewer.terminal.resize(*size));
        viewer.terminal.ready().await;
        self.greet(&mut viewer).await?;
        let mut pings = tokio::time::interval_at(Instant::now() + PING_INTERVAL, PING_INTERVAL);
        let (mut sent, mut was_running, mut last_sent) = (viewer.offset, false, Instant::now());
        self.acknowledged = sent;
        loop {
            if self.counts() && viewer.is_running() != was_running {
                was_running = !was_running;
                self.send_json(json!({"type": "state", "running": was_running})).await?;
            }
            let is_ahead = self.counts() && sent.saturating_sub(self.acknowledged) >= WINDOW_BYTES;
            tokio::select! {
                () = tokio::time::sleep_until(last_sent + SEND_TIMEOUT), if is_ahead => return Err(Disconnected),
                shown = viewer.next(), if !is_ahead => match shown {
                    ViewerEvent::Output(bytes) => {
                        (sent, last_sent) = (sent + bytes.len() as u64, Instant::now());
                        self.output("output", bytes).await?;
                    }
                    ViewerEvent::Replaced => return self.send_json(json!({"type": "relay_replaced"})).await,
                    ViewerEvent::Exit(code) => return self.send_json(json!({"type": "exit", "exit_code": code})).await,
                },
                received = self.socket.recv() => match received {
                    Some(Ok(Message::Text(text))) => self.handle_message(&viewer, &text).await?,
                    Some(Ok(Message::Binary(bytes))) => self.type_input(&viewer, &bytes).await?,
                    Some(Ok(Message::Ping(_) | Message::Pong(_))) => {}
                    _ => return Err(Disconnected),
                },
                _ = pings.tick() => match self.plan.dialect {
                    Dialect::Original => {
                        self.send_json(json!({"type": "ping", "timestamp": jiff::Timestamp::now().as_millisecond()})).await?;
                    }
                    Dialect::Daemon => self.send(Message::Ping(Default::default())).await?,
                },
            }
        }
    }

    async fn greet(&mut self, viewer: &mut Viewer) -> Result<(), Disconnected> {
        let SocketOptions { dialect, is_binary, announces_id, .. } = self.plan;
        let id = viewer.terminal.id.clone();
        let resumed = self.plan.attach.takes_over && viewer.is_return;
        if announces_id {
            self.send_json(json!({"type": "session_id", "data": id})).await?;
        }
        if announces_id || dialect == Dialect::Daemon {
            let transport = if is_binary { "binary" } else { "json" };
            let mut ready = json!({
                "type": "ready", "data": "Terminal ready", "session_id": id,
                "transport": transport, "backend": "native", "resumed": resumed,
            });
            if self.counts() {
                ready["offset"] = viewer.offset.into();
                ready["typed"] = viewer.typed().into();
                ready["restores"] = viewer.history.is_some().into();
            }
            self.send_json(ready).await?;
        }
        if let Some(history) = viewer.history.take() {
            self.output("restore_output", history).await?;
            self.send_json(json!({"type": "terminal_restored", "session_id": id, "data": "Terminal restored"})).await?;
        } else if resumed {
            self.send_json(json!({"type": if viewer.has_gap { "relay_replay" } else { "relay_resumed" }})).await?;
        }
        Ok(())
    }

    /// Text that is no frame of ours is typed.
    async fn handle_message(&mut self, viewer: &Viewer, text: &str) -> Result<(), Disconnected> {
        let frame: Value = serde_json::from_str(text).unwrap_or_default();
        let field = |name: &str| frame.get(name).unwrap_or(&frame["data"][name]);
        match (frame["type"].as_str(), frame["data"].as_str()) {
            (Some("input"), Some(input)) => self.type_input(viewer, input.as_bytes()).await,
            (Some("resize"), _) => {
                let count = |name, usual| field(name).as_f64().filter(|it| *it >= 1.0).map_or(usual, |it| it as u32);
                viewer.terminal.resize(Size::nearest(count("cols", 80), count("rows", 24)));
                Ok(())
            }
            (Some("ack"), _) if self.counts() => {
                self.acknowledged = self.acknowledged.max(field("offset").as_u64().unwrap_or_default());
                Ok(())
            }
            (Some("ping"), _) if self.counts() => {
                self.send_json(json!({"type": "pong", "typed": viewer.typed()})).await
            }
            (Some("ping"), _) => self.send_json(json!({"type": "pong", "timestamp": field("timestamp")})).await,
            (Some("pong"), _) => Ok(()),
            _ => self.type_input(viewer, text.as_bytes()).await,
        }
    }

    async fn type_input(&mut self, viewer: &Viewer, input: &[u8]) -> Result<(), Disconnected> {
        if self.counts() && !viewer.count_input(input.len()) {
            return Ok(());
        }
        match viewer.terminal.type_input(input) {
            Ok(()) => Ok(()),
            Err(error) => self.refuse(&error).await.and(Err(Disconnected)),
        }
    }

    async fn output(&mut self, kind: &str, bytes: Vec<u8>) -> Result<(), Disconnected> {
        if self.plan.is_binary && kind == "output" {
            return self.send(Message::binary(bytes)).await;
        }
        let whole = if self.plan.is_binary { bytes.as_slice().into() } else { self.characters.push(&bytes) };
        if whole.is_empty() {
            return Ok(());
        }
        self.send_json(json!({"type": kind, "data": String::from_utf8_lossy(&whole)})).await
    }

    async fn refuse(&mut self, error: &Error) -> Result<(), Disconnected> {
        self.send_json(crate::api::error_frame(error)).await
    }

    async fn send_json(&mut self, frame: Value) -> Result<(), Disconnected> {
        self.send(Message::text(frame.to_string())).await
    }

    async fn send(&mut self, message: Message) -> Result<(), Disconnected> {
        tokio::time::timeout(SEND_TIMEOUT, self.socket.send(message))
            .await
            .map_err(|_| Disconnected)?
            .map_err(|_| Disconnected)
    }
}
