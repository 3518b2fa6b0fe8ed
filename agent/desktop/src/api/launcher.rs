//! The socket through which the image's `desktop-open` asks for an application.
//!
//! The browser and VS Code are the agent's helpers, and nothing in the sandbox has a key to ask for them over the API.
//! A request is a verb and its arguments, each ended by a NUL. The answer is `ok`, or what went wrong.

use std::net::Ipv4Addr;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{fs, io};

use axum::Router;
use axum::extract::Request;
use axum::http::header::HOST;
use axum::response::Response;
use sandyard_core::{ApiError, proxy};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, UnixListener, UnixStream};
use tokio::sync::OnceCell;

use super::Shared;
use crate::Error;

/// The image has this script. Where it is missing, nothing would use the socket.
const CLIENT: &str = "desktop-open";
const MAX_REQUEST_BYTES: u64 = 64 << 10;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
const ACCEPT_BACKOFF: Duration = Duration::from_millis(100);

struct Launcher {
    desktop: Shared,
    editor_host: OnceCell<String>,
}

pub fn listen(desktop: Shared) {
    if desktop.context.which(CLIENT).is_none() {
        return;
    }
    let path = format!("/tmp/.sandyard-desktop-{}", desktop.context.user().uid);
    static WAS_BOUND: AtomicBool = AtomicBool::new(false);
    let is_there = fs::symlink_metadata(&path).is_ok_and(|file| file.file_type().is_socket());
    if WAS_BOUND.swap(true, Ordering::Relaxed) && is_there {
        return;
    }
    let _ = fs::remove_file(&path);
    let private = |listener| fs::set_permissions(&path, fs::Permissions::from_mode(0o600)).map(|()| listener);
    match UnixListener::bind(&path).and_then(private) {
        Ok(listener) => {
            drop(tokio::spawn(Arc::new(Launcher { desktop, editor_host: OnceCell::new() }).serve(listener)))
        }
        Err(error) => tracing::warn!(%error, path, "the desktop's launchers will not work"),
    }
}

impl Launcher {
    async fn serve(self: Arc<Self>, listener: UnixListener) {
        loop {
            match listener.accept().await {
                Ok((caller, _)) => drop(tokio::spawn(self.clone().answer(caller))),
                Err(_) => tokio::time::sleep(ACCEPT_BACKOFF).await,
            }
        }
    }

    async fn answer(self: Arc<Self>, mut caller: UnixStream) -> io::Result<()> {
        let mut request = Vec::new();
        tokio::time::timeout(REQUEST_TIMEOUT, (&mut caller).take(MAX_REQUEST_BYTES).read_to_end(&mut request))
            .await??;
        let outcome = match String::from_utf8_lossy(&request).strip_suffix('\0') {
            Some(words) => self.open(&words.split('\0').collect::<Vec<_>>()).await,
            None => Err(ApiError::bad_request(format!("the request is cut off, or over {MAX_REQUEST_BYTES} bytes"))),
        };
        caller.write_all(outcome.map_or_else(|error| error.to_string(), |()| "ok".into()).as_bytes()).await
    }

    async fn open(&self, words: &[&str]) -> Result<(), ApiError> {
        match *words {
            ["browser", ref targets @ ..] => {
                self.desktop.open_browser(targets.iter().map(|&word| word.into()).collect()).await
            }
            ["code"] => self.open_editor(&self.desktop.context.workspace()).await,
            ["code", path] => self.open_editor(Path::new(path)).await,
            ["entry", name] => Ok(self.desktop.launch(name).await?),
            _ => Err(ApiError::bad_request("usage: desktop-open browser [URL...] | code [PATH] | entry NAME")),
        }
    }

    async fn open_editor(&self, path: &Path) -> Result<(), ApiError> {
        self.desktop.start_editor().await?;
        let host = self.editor_host.get_or_try_init(|| relay_editor(self.desktop.clone())).await;
        let host = host.map_err(Error::io("listen for VS Code's window"))?;
        let query = if path.is_dir() {
            serde_urlencoded::to_string([("folder", path.to_string_lossy())])
        } else {
            let encoded = path.to_string_lossy().replace('%', "%25").replace('#', "%23").replace('?', "%3F");
            let payload = serde_json::json!([["openFile", format!("vscode-remote://{host}{encoded}")]]).to_string();
            let folder = self.desktop.context.workspace();
            serde_urlencoded::to_string([("folder", &*folder.to_string_lossy()), ("payload", &payload)])
        };
        let query = query.map_err(ApiError::internal)?.replace('+', "%20");
        self.desktop.open_browser(vec![format!("--app=http://{host}/?{query}")]).await
    }
}

/// Serves VS Code on loopback for the sandbox's own browser, and returns its host and port.
///
/// VS Code asks for no credential, and that browser also shows strangers' pages. So the host name is a secret.
async fn relay_editor(desktop: Shared) -> io::Result<String> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let host = format!("{}.localhost:{}", uuid::Uuid::new_v4().simple(), listener.local_addr()?.port());
    let secret = host.clone();
    let relay = move |request| forward_to_editor(desktop.clone(), secret.clone(), request);
    tokio::spawn(axum::serve(listener, Router::new().fallback(relay)).into_future());
    Ok(host)
}

async fn forward_to_editor(desktop: Shared, host: String, request: Request) -> Result<Response, ApiError> {
    if request.headers().get(HOST).is_none_or(|asked| *asked != *host) {
        return Err(ApiError::not_found("no such host"));
    }
    let path = request.uri().path().to_owned();
    Ok(proxy::forward(request, &desktop.start_editor().await?, &path).await?)
}
