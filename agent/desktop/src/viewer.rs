//! One VNC viewer: relays RFB between its WebSocket and the X server, and prepares the server for its input.
//!
//! RFB travels in binary messages. Our own page also uses text messages. It gets news that RFB does not tell, and
//! sends the text to paste, which by RFB would arrive only after the keys that follow the paste.

use std::pin::pin;
use std::time::{Duration, Instant};

use axum::extract::ws::{Message, WebSocket};
use futures::stream::{self, SplitStream};
use futures::{SinkExt, Stream, StreamExt};
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::net::UnixStream;
use tokio::net::unix::OwnedWriteHalf;
use tokio::sync::watch;
use tokio_util::io::ReaderStream;

use crate::error::Result;
use crate::rfb::{Press, Splitter};
use crate::x11::clipboard::ClipboardChange;
use crate::x11::pointer::{DOUBLE_CLICK_TIME, PRESS_GAP};
use crate::x11::{self, CALL_TIMEOUT, Client};
use crate::{Desktop, settings};

/// The WebSocket subprotocol with which a viewer asks for the text messages.
pub const PAGE_PROTOCOL: &str = "sandyard";
/// A still screen sends nothing, so without these the page could not tell that its network is gone.
const HEARTBEAT: Duration = Duration::from_secs(4);
const FRAME_BYTES: usize = 64 << 10;

pub async fn relay(desktop: &Desktop, socket: WebSocket, server: UnixStream) {
    let is_page = socket.protocol().is_some_and(|protocol| protocol == PAGE_PROTOCOL);
    let (mut to_viewer, from_viewer) = socket.split();
    let (from_server, to_server) = server.into_split();
    let (report, changes) = watch::channel(ClipboardChange::Emptied);

    let output = async {
        let mut frames = ReaderStream::with_capacity(from_server, FRAME_BYTES);
        let mut events = pin!(server_events(desktop, changes));
        loop {
            let message = tokio::select! {
                frame = frames.next() => match frame {
                    Some(Ok(bytes)) => Message::Binary(bytes),
                    _ => break,
                },
                Some(item) = events.next(), if is_page => Message::text(item.to_string()),
            };
            if to_viewer.send(message).await.is_err() {
                break;
            }
        }
        let _ = to_viewer.close().await;
    };
    tokio::select! {
        () = pass_input(desktop, from_viewer, to_server, is_page) => {}
        () = output => {}
        _ = watch_clipboard(desktop, report), if is_page => {}
    }
}

async fn pass_input(desktop: &Desktop, mut viewer: SplitStream<WebSocket>, mut server: OwnedWriteHalf, is_page: bool) {
    let mut splitter = Splitter::default();
    let mut last_click = None;
    while let Some(Ok(message)) = viewer.next().await {
        match message {
            Message::Binary(bytes) => splitter.push(&bytes),
            Message::Text(text) if is_page => {
                let set = with_connection(desktop, CALL_TIMEOUT, move |client| {
                    client.set_clipboard_for_paste(text.as_str().into())
                });
                // The keys that follow would paste older text.
                if let Err(error) = set.await {
                    tracing::warn!(%error, "a viewer's paste failed");
                    return;
                }
            }
            _ => {}
        }
        while let Some((bytes, press)) = splitter.pop() {
            if let Some(press) = press
                && let Err(error) = prepare(desktop, press, &mut last_click).await
            {
                tracing::warn!(%error, "a viewer's input may be lost");
            }
            if server.write_all(&bytes).await.is_err() {
                return;
            }
        }
    }
}

async fn prepare(desktop: &Desktop, press: Press, last_click: &mut Option<Instant>) -> Result<()> {
    match press {
        // The layout has ASCII and the usual function keys.
        Press::Key(symbol) if matches!(symbol.raw(), 0..=0x7f | 0xff00..=0xffff) => Ok(()),
        Press::Key(symbol) => {
            let borrowed = desktop.devices.borrowed.clone();
            with_connection(desktop, CALL_TIMEOUT, move |client| client.provide_key(symbol, &mut borrowed.lock())).await
        }
        // A network can deliver both presses of a double click at once.
        Press::Button => {
            if last_click.replace(Instant::now()).is_some_and(|last| last.elapsed() < DOUBLE_CLICK_TIME) {
                with_connection(desktop, CALL_TIMEOUT, Client::sync).await?;
                tokio::time::sleep(PRESS_GAP).await;
            }
            Ok(())
        }
    }
}

async fn watch_clipboard(desktop: &Desktop, report: watch::Sender<ClipboardChange>) -> Result<()> {
    with_connection(desktop, Duration::MAX, move |client| client.watch_clipboard(|change| _ = report.send(change)))
        .await
}

/// Heartbeats, and every change of the clipboard. RFB is silent when an image or a long text is copied.
fn server_events(desktop: &Desktop, changes: watch::Receiver<ClipboardChange>) -> impl Stream<Item = Value> {
    let heartbeats = stream::repeat(json!({"type": "heartbeat"})).then(|beat| async {
        tokio::time::sleep(HEARTBEAT).await;
        beat
    });
    let changes = stream::unfold(changes, |mut changes| async move {
        changes.changed().await.ok()?;
        let change = *changes.borrow_and_update();
        Some((change, changes))
    });
    let clipboard = changes.flat_map(move |change| match change {
        ClipboardChange::Emptied => stream::iter([json!({"type": "emptied"})]).left_stream(),
        // A paste must hear of the copy at once, and reading its text can take a while.
        ClipboardChange::Copied => {
            stream::iter([json!({"type": "copying"})]).chain(stream::once(copied_text(desktop))).right_stream()
        }
    });
    stream::select(heartbeats, clipboard)
}

async fn copied_text(desktop: &Desktop) -> Value {
    let borrowed = desktop.devices.borrowed.clone();
    let text = with_connection(desktop, CALL_TIMEOUT, move |client| {
        // Text that is being typed by pasting is not what was copied.
        let _no_paste = borrowed.lock();
        client.clipboard()
    });
    json!({"type": "copied", "text": text.await.unwrap_or_default().filter(|text| !text.is_empty())})
}

/// Unlike `Desktop::with_client`, this starts nothing: a viewer's connection ends with its server.
async fn with_connection<T: Send + 'static>(
    desktop: &Desktop,
    limit: Duration,
    act: impl FnOnce(&Client) -> Result<T> + Send + 'static,
) -> Result<T> {
    x11::with_connection(settings::display_socket(&desktop.context)?, limit, act).await
}
