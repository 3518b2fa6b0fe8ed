//! The VNC page, and the WebSocket that carries RFB between it and the X server.

use axum::extract::ws::rejection::WebSocketUpgradeRejection;
use axum::extract::{State, WebSocketUpgrade};
use axum::http::StatusCode;
use axum::response::Response;
use rust_embed::RustEmbed;
use sandyard_core::{ApiError, Registry};
use tokio::sync::Semaphore;

use super::Shared;
use crate::viewer::{self, PAGE_PROTOCOL};
use crate::x11::clipboard::MAX_CLIPBOARD_BYTES;

const PAGE: &str = include_str!("../../web/index.html");
const MAX_VIEWERS: usize = 32;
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
    let upgrade = upgrade.protocols(["binary", PAGE_PROTOCOL]).max_message_size(MAX_MESSAGE_BYTES);
    Ok(upgrade.on_upgrade(async move |socket| {
        viewer::relay(&desktop, socket, server).await;
        drop(seat);
    }))
}
