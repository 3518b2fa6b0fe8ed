//! The VNC page, and the WebSocket that carries RFB between it and the X server.

use axum::extract::ws::rejection::WebSocketUpgradeRejection;
use axum::extract::ws::{Message, WebSocket};
use axum::extract::{State, WebSocketUpgrade};
use axum::http::StatusCode;
use axum::response::Response;
use futures::{SinkExt, StreamExt};
use rust_embed::RustEmbed;
use sandyard_core::{ApiError, Registry};
use tokio::io::AsyncWriteExt;
use tokio::net::UnixStream;
use tokio::sync::Semaphore;
use tokio_util::io::ReaderStream;

use super::Shared;
use crate::x11::clipboard::MAX_CLIPBOARD_BYTES;

const PAGE: &str = include_str!("../../web/index.html");
const MAX_VIEWERS: usize = 32;
const FRAME_BYTES: usize = 64 << 10;
/// The most that a viewer sends at once is a clipboard.
const MAX_MESSAGE_BYTES: usize = 2 * MAX_CLIPBOARD_BYTES;

static VIEWERS: Semaphore = Semaphore::const_new(MAX_VIEWERS);

#[derive(RustEmbed)]
#[folder = "web"]
struct Assets;

pub fn register(registry: &mut Registry, desktop: &Shared) {
    for path in ["/vnc/", "/vnc/index.html", "/vnc/vnc.html"] {
        registry.page(path, PAGE);
    }
    registry.assets::<Assets>("/static/vnc");
    registry.api(desktop.clone()).get("/websockify", connect).unlisted();
}

async fn connect(
    State(desktop): State<Shared>,
    upgrade: Result<WebSocketUpgrade, WebSocketUpgradeRejection>,
) -> Result<Response, ApiError> {
    let full = |_| ApiError::too_many(format!("the desktop has reached its limit of {MAX_VIEWERS} viewers"));
    let seat = VIEWERS.try_acquire().map_err(full)?;
    // Before the upgrade is checked, since the page asks over plain HTTP why its socket was refused.
    let server = desktop.connect_viewer().await?;
    let upgrade = upgrade.map_err(|_| {
        ApiError::new(StatusCode::UPGRADE_REQUIRED, "this is a WebSocket for VNC clients")
            .hint("Open /vnc/index.html to see the desktop.")
    })?;
    Ok(upgrade.protocols(["binary"]).max_message_size(MAX_MESSAGE_BYTES).on_upgrade(async move |viewer| {
        relay(viewer, server).await;
        drop(seat);
    }))
}

async fn relay(viewer: WebSocket, server: UnixStream) {
    let (mut to_viewer, mut from_viewer) = viewer.split();
    let (from_server, mut to_server) = server.into_split();
    let input = async {
        while let Some(Ok(message)) = from_viewer.next().await {
            if let Message::Binary(bytes) = message
                && to_server.write_all(&bytes).await.is_err()
            {
                break;
            }
        }
    };
    let output = async {
        let mut frames = ReaderStream::with_capacity(from_server, FRAME_BYTES);
        while let Some(Ok(bytes)) = frames.next().await {
            if to_viewer.send(Message::Binary(bytes)).await.is_err() {
                break;
            }
        }
        let _ = to_viewer.close().await;
    };
    tokio::select! {
        () = input => {}
        () = output => {}
    }
}
