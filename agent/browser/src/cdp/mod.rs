//! A thin client of the Chrome DevTools Protocol: commands, their answers and events on one WebSocket.

mod stream;

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use futures::{SinkExt, StreamExt};
use parking_lot::Mutex;
use regex::{Captures, Regex};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;

use crate::{Error, Result};
pub(crate) use stream::stream_list;

/// Chromium sends nothing larger.
const MAX_MESSAGE_BYTES: usize = 256 << 20;
/// Chromium drops a connection that sends it more than 100 MiB at once.
const MAX_COMMAND_BYTES: usize = 96 << 20;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

type Answer = std::result::Result<Value, String>;

pub struct Event {
    pub method: String,
    pub params: Value,
    /// `None` for an event of the browser itself.
    pub session: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Incoming<'a> {
    id: Option<u32>,
    method: Option<String>,
    session_id: Option<String>,
    #[serde(borrow, alias = "result")]
    params: Option<&'a RawValue>,
    #[serde(borrow)]
    error: Option<&'a RawValue>,
}

struct Connection {
    url: String,
    outgoing: mpsc::UnboundedSender<Message>,
    next_id: AtomicU32,
    /// `None` once the socket has closed.
    waiting: Mutex<Option<HashMap<u32, oneshot::Sender<Answer>>>>,
}

/// The browser, or one target in it. The socket closes when the last clone is dropped.
#[derive(Clone)]
pub struct Channel {
    connection: Arc<Connection>,
    session: Option<String>,
}

impl Channel {
    /// `on_event` sees events in order, each before any answer that followed it. It must not block.
    pub async fn connect(url: &str, mut on_event: impl FnMut(&Channel, Event) + Send + 'static) -> Result<Self> {
        let config = WebSocketConfig::default().max_message_size(Some(MAX_MESSAGE_BYTES)).max_frame_size(None);
        let connecting = tokio_tungstenite::connect_async_with_config(url, Some(config), true);
        let (socket, _) = tokio::time::timeout(CONNECT_TIMEOUT, connecting)
            .await
            .map_err(|_| Error::timeout("connecting to the browser", CONNECT_TIMEOUT))?
            .map_err(|error| Error::Disconnected(error.to_string()))?;
        let (mut sink, mut stream) = socket.split();
        let (outgoing, mut queue) = mpsc::unbounded_channel();
        let connection = Arc::new(Connection {
            url: url.to_owned(),
            outgoing,
            next_id: AtomicU32::new(1),
            waiting: Mutex::new(Some(HashMap::new())),
        });

        let weak = Arc::downgrade(&connection);
        tokio::spawn(async move {
            let write = async {
                while let Some(message @ Message::Text(_)) = queue.recv().await
                    && sink.send(message).await.is_ok()
                {}
            };
            let read = async {
                while let Some(Ok(message)) = stream.next().await
                    && let Some(connection) = weak.upgrade()
                {
                    let browser = Channel { connection, session: None };
                    if let Some(event) = message.to_text().ok().and_then(|text| browser.connection.receive(text)) {
                        on_event(&browser, event);
                    }
                }
            };
            tokio::select! { () = write => {}, () = read => {} }
            if let Some(connection) = weak.upgrade() {
                connection.waiting.lock().take();
            }
        });
        Ok(Self { connection, session: None })
    }

    pub fn session(&self, id: &str) -> Self {
        Self { connection: self.connection.clone(), session: Some(id.to_owned()) }
    }

    /// The address of the WebSocket.
    pub fn url(&self) -> &str {
        &self.connection.url
    }

    pub fn session_id(&self) -> Option<&str> {
        self.session.as_deref()
    }

    /// Sends at once, so that several commands can be in progress in a known order.
    pub fn call(&self, method: &str, params: Value) -> impl Future<Output = Result<Value>> + Send + use<> {
        let (answered, answer) = oneshot::channel();
        let awaited = PendingCall(self.connection.clone(), self.connection.next_id());
        if let Some(waiting) = self.connection.waiting.lock().as_mut() {
            waiting.insert(awaited.1, answered);
        }
        let sent = self.send(awaited.1, method, params);
        let method = method.to_owned();
        async move {
            let _pending = awaited;
            sent?;
            let answer = answer.await.map_err(|_| Error::Disconnected(format!("it ended during {method}")))?;
            answer.map_err(|message| Error::Protocol { method, message })
        }
    }

    /// Sends a small command, and does not wait for its answer.
    pub fn send_and_forget(&self, method: &str, params: Value) {
        let _ = self.send(self.connection.next_id(), method, params);
    }

    fn send(&self, id: u32, method: &str, params: Value) -> Result<()> {
        let mut command = json!({"id": id, "method": method});
        command["params"] = params;
        if let Some(session) = &self.session {
            command["sessionId"] = json!(session);
        }
        let text = command.to_string();
        if text.len() > MAX_COMMAND_BYTES {
            return Err(Error::Limit(format!("a browser command is limited to {MAX_COMMAND_BYTES} bytes")));
        }
        self.connection.outgoing.send(Message::text(text)).map_err(|_| Error::Disconnected("it has ended".into()))
    }

    pub fn is_closed(&self) -> bool {
        self.connection.outgoing.is_closed()
    }

    pub async fn closed(&self) {
        self.connection.outgoing.closed().await;
    }

    pub fn close(&self) {
        let _ = self.connection.outgoing.send(Message::Close(None));
    }
}

impl Connection {
    /// Chromium takes only ids that fit a signed 32-bit number.
    fn next_id(&self) -> u32 {
        self.next_id.fetch_add(1, Ordering::Relaxed) & (u32::MAX >> 1)
    }

    /// Hands an answer to its caller, or returns the event.
    fn receive(&self, text: &str) -> Option<Event> {
        let incoming: Incoming = serde_json::from_str(text).ok()?;
        let body = parse(incoming.error.or(incoming.params).map_or("{}", RawValue::get));
        let Some(id) = incoming.id else {
            return Some(Event { method: incoming.method?, params: body.ok()?, session: incoming.session_id });
        };
        let answer = match body {
            Ok(error) if incoming.error.is_some() => {
                let parts = [&error["message"], &error["data"]].into_iter().filter_map(Value::as_str);
                Err(parts.collect::<Vec<_>>().join(": "))
            }
            body => body.map_err(|error| format!("its answer cannot be read: {error}")),
        };
        let _ = self.waiting.lock().as_mut()?.remove(&id)?.send(answer);
        None
    }
}

/// Removes a command from the pending list when its caller stops waiting.
struct PendingCall(Arc<Connection>, u32);

impl Drop for PendingCall {
    fn drop(&mut self) {
        if let Some(waiting) = self.0.waiting.lock().as_mut() {
            waiting.remove(&self.1);
        }
    }
}

/// Reads Chromium's JSON, in which a JavaScript string may hold half of a surrogate pair.
pub fn parse(json: &str) -> serde_json::Result<Value> {
    serde_json::from_str(json).or_else(|_| serde_json::from_str(&without_lone_surrogates(json)))
}

fn without_lone_surrogates(json: &str) -> Cow<'_, str> {
    static ESCAPE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?i)\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f]..)|\\.").expect("the pattern is valid"));
    ESCAPE
        .replace_all(json, |escape: &Captures| if escape.get(1).is_some() { "\u{fffd}" } else { &escape[0] }.to_owned())
}

/// The text of a field that Chromium always sends.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}
