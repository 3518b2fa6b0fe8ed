//! `/browser-ui`: the page, its WebSocket, and the files that a person sends from their own device.

use std::path::{Path, PathBuf};
use std::time::Duration;

use axum::body::Body;
use axum::extract::WebSocketUpgrade;
use axum::extract::ws::rejection::WebSocketUpgradeRejection;
use axum::extract::ws::{Message, Utf8Bytes, WebSocket};
use axum::http::StatusCode;
use axum::response::Response;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use rust_embed::RustEmbed;
use sandyard_core::{ApiError, ApiResult, Query, Registry, Reply};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;

use super::{App, State};
use crate::files::TempFile;
use crate::viewer::{REFRESH_INTERVAL, Viewer};
use crate::{Error, cdp};

/// The longest message is a paste.
const MAX_MESSAGE_BYTES: usize = 8 << 20;
const MAX_RUNNING_COMMANDS: usize = 32;
const MAX_FILE_BYTES: usize = 512 << 20;
/// An unchanged state is sent this often, so that both sides notice a lost connection.
const HEARTBEAT: Duration = Duration::from_secs(5);
const SEND_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(RustEmbed)]
#[folder = "web"]
struct Assets;

pub fn register(registry: &mut Registry, browser: &App) {
    registry.page("/browser-ui", include_str!("../../web/index.html"));
    registry.assets::<Assets>("/static/browser-ui");
    let mut api = registry.api(browser.clone());
    api.get("/browser-ui/socket", connect).unlisted();
    api.post("/browser-ui/files", receive_file).unlisted();
}

async fn connect(
    browser: State,
    upgrade: Result<WebSocketUpgrade, WebSocketUpgradeRejection>,
) -> Result<Response, ApiError> {
    // Before the upgrade is checked, since the page asks over plain HTTP why its socket was refused.
    let viewer = Viewer::join(&browser).await?;
    let upgrade =
        upgrade.map_err(|_| ApiError::new(StatusCode::UPGRADE_REQUIRED, "this is the WebSocket of /browser-ui"))?;
    Ok(upgrade.max_message_size(MAX_MESSAGE_BYTES).on_upgrade(move |socket| serve(viewer, socket)))
}

/// Commands and answers have the shape of the DevTools protocol's, and the one event is `state`.
async fn serve(viewer: Viewer, mut socket: WebSocket) {
    let next_state = async |pause| {
        tokio::time::sleep(pause).await;
        viewer.state().await
    };
    let (mut probe, mut state) = (Box::pin(viewer.probe()), Box::pin(next_state(Duration::ZERO)));
    let mut commands = FuturesUnordered::new();
    let (mut last_state, mut sent_at) = (Value::Null, tokio::time::Instant::now());
    loop {
        let message = tokio::select! {
            never = &mut probe => match never {},
            found = &mut state => {
                let Ok(found) = found else { return };
                state = Box::pin(next_state(REFRESH_INTERVAL));
                if found == last_state && sent_at.elapsed() < HEARTBEAT {
                    continue;
                }
                (last_state, sent_at) = (found, tokio::time::Instant::now());
                json!({"method": "state", "params": last_state})
            }
            Some(answer) = commands.next() => {
                // A state that was asked for before the command must not arrive after its answer.
                (state, last_state) = (Box::pin(next_state(Duration::ZERO)), Value::Null);
                answer
            }
            received = socket.recv(), if commands.len() < MAX_RUNNING_COMMANDS => {
                match received {
                    Some(Ok(Message::Text(text))) => commands.push(answer(&viewer, text)),
                    Some(Ok(_)) => {}
                    _ => return,
                }
                continue;
            }
        };
        let sending = socket.send(Message::text(message.to_string()));
        if !matches!(tokio::time::timeout(SEND_TIMEOUT, sending).await, Ok(Ok(()))) {
            return;
        }
    }
}

async fn answer(viewer: &Viewer, text: Utf8Bytes) -> Value {
    let request = cdp::parse(&text).unwrap_or_default();
    let id = request["id"].clone();
    let running = async { viewer.run(serde_json::from_value(request).map_err(Error::invalid)?).await };
    match running.await {
        Ok(result) => json!({"id": id, "result": result}),
        Err(error) => json!({"id": id, "error": {"code": error.code(), "message": error.to_string()}}),
    }
}

#[derive(Deserialize, JsonSchema)]
struct ViewerFile {
    name: String,
}

/// Keeps the body under its own name, in a new temporary folder, since a page reads a file only when it sends it.
async fn receive_file(Query(ViewerFile { name }): Query<ViewerFile>, body: Body) -> ApiResult<PathBuf> {
    if name.contains('/') || ["", ".", ".."].contains(&name.as_str()) {
        return Err(ApiError::bad_request(format!("{name:?} is not the name of a file")));
    }
    let folder = std::env::temp_dir().join(format!("browser-uploads/{}", uuid::Uuid::new_v4()));
    let path = folder.join(name);
    if let Err(error) = write_body(&path, body).await {
        let _ = tokio::fs::remove_dir(folder).await;
        return Err(error);
    }
    Ok(Reply::ok(path))
}

async fn write_body(path: &Path, body: Body) -> Result<(), ApiError> {
    let (draft, mut file) = TempFile::create(path, 0o600).await?;
    let (mut chunks, mut size) = (body.into_data_stream(), 0);
    while let Some(chunk) = chunks.next().await {
        let chunk = chunk.map_err(|error| ApiError::bad_request(format!("the file was cut off: {error}")))?;
        size += chunk.len();
        if size > MAX_FILE_BYTES {
            let message = format!("the file is over the limit of {} MiB", MAX_FILE_BYTES >> 20);
            return Err(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, message));
        }
        file.write_all(&chunk).await.map_err(Error::file("write", path))?;
    }
    file.flush().await.map_err(Error::file("write", path))?;
    Ok(draft.keep().await?)
}
