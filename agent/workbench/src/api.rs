//! The routes: the sandbox's page, and relays to the two applications.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{HeaderValue, Method, header};
use axum::response::{IntoResponse, Redirect, Response};
use rust_embed::RustEmbed;
use sandyard_core::proxy::{self, Upstream};
use sandyard_core::{ApiError, Caller, Registry, Scope, assets};
use sandyard_desktop::Desktop;
use serde_json::json;

use crate::application::Application;
use crate::jupyterlab::{self, KernelWatch};
use crate::{overview, vscode};

const VSCODE_PATH: &str = "/code-server";
const PAGE_PATH: &str = "/index.html";

#[derive(RustEmbed)]
#[folder = "web/home"]
struct PageFiles;

pub fn register(registry: &mut Registry) {
    let vscode = Arc::new(Application::new(&vscode::KIND, registry.context()));
    let jupyter = Arc::new(Application::new(&jupyterlab::KIND, registry.context()));
    add_lifecycle(registry, "vscode", &vscode);
    add_lifecycle(registry, "jupyter", &jupyter);

    let editor = vscode.clone();
    Desktop::of(registry.context()).provide_editor(move || {
        let editor = editor.clone();
        async move { Ok(editor.ensure().await?.0) }
    });

    let watch = Arc::new(KernelWatch::default());
    for rest in ["", "/", "/{*rest}"] {
        registry.api(vscode.clone()).any(&format!("{VSCODE_PATH}{rest}"), relay_vscode);
        registry.api((jupyter.clone(), watch.clone())).any(&format!("{}{rest}", jupyterlab::PATH), relay_jupyter);
    }
    for path in ["/", PAGE_PATH] {
        registry.api(()).get(path, page).unlisted();
    }
    registry.assets::<PageFiles>("/static/home");
    overview::register(registry);
}

/// `name` is its word in `prestart`, and its key in `/v1/capabilities`.
fn add_lifecycle(registry: &mut Registry, name: &'static str, application: &Arc<Application>) {
    let (reported, started, bound) = (application.clone(), application.clone(), application.clone());
    registry.capability(name, move || std::future::ready(json!({"status": reported.status()})));
    registry.prestart(name, move || {
        let application = started.clone();
        async move { application.ensure().await }
    });
    registry.on_bound(move || {
        let application = bound.clone();
        async move { application.restart_for_tenant().await }
    });
}

async fn page(caller: Caller, request: Request) -> Response {
    to_own_host(&caller, &request).unwrap_or_else(|| assets::page(include_str!("../web/index.html")))
}

async fn relay_vscode(State(vscode): State<Arc<Application>>, caller: Caller, request: Request) -> Response {
    explain(assets::opens_page(&request), to_vscode(&vscode, caller, request).await).await
}

async fn relay_jupyter(
    State((jupyter, watch)): State<(Arc<Application>, Arc<KernelWatch>)>,
    caller: Caller,
    request: Request,
) -> Response {
    explain(assets::opens_page(&request), to_jupyter(&jupyter, &watch, caller, request).await).await
}

/// A person gets our own errors as a page. The application's answers pass unchanged.
async fn explain(wants_page: bool, answer: Result<Response, ApiError>) -> Response {
    match answer {
        Err(error) if wants_page => assets::error_as_page(error.into_response()).await,
        answer => answer.into_response(),
    }
}

async fn to_vscode(vscode: &Application, caller: Caller, request: Request) -> Result<Response, ApiError> {
    vscode.check_installed()?;
    if let Some(redirect) = to_own_host(&caller, &request) {
        return Ok(redirect);
    }
    let path = request.uri().path().strip_prefix(VSCODE_PATH).unwrap_or_default().to_owned();
    if path.is_empty() {
        let query = request.uri().query().map(|query| format!("?{query}")).unwrap_or_default();
        return Ok(Redirect::temporary(&caller.path(&format!("{VSCODE_PATH}/{query}"))).into_response());
    }
    relay(request, &caller, &vscode.ensure().await?.0, &path).await
}

async fn to_jupyter(
    jupyter: &Application,
    watch: &KernelWatch,
    caller: Caller,
    request: Request,
) -> Result<Response, ApiError> {
    jupyter.check_installed()?;
    let path = request.uri().path().to_owned();
    // Programs can use its REST API by any address.
    let is_api = path.split('/').nth(2) == Some("api");
    if let Some(redirect) = to_own_host(&caller, &request).filter(|_| !is_api) {
        return Ok(redirect);
    }
    let (upstream, running) = jupyter.ensure().await?;
    watch.note_request(&jupyter.context, &upstream, &running);
    relay(request, &caller, &upstream, &path).await
}

/// Both applications compare a WebSocket's `Origin` with `Host`, so that must be the one the browser used.
async fn relay(mut request: Request, caller: &Caller, upstream: &Upstream, path: &str) -> Result<Response, ApiError> {
    let host = HeaderValue::from_str(&caller.origin().host).map_err(ApiError::bad_request)?;
    request.headers_mut().insert(header::HOST, host);
    Ok(proxy::forward(request, upstream, path).await?)
}

/// The applications need cookies and storage, which only the sandbox's own host has, and links with no ticket in them.
fn to_own_host(caller: &Caller, request: &Request) -> Option<Response> {
    let origin = caller.origin();
    let has_ticket_in_path = origin.prefix != origin.plain_prefix() && caller.issuer().is_some();
    let can_follow =
        matches!(*request.method(), Method::GET | Method::HEAD) && !request.headers().contains_key(header::UPGRADE);
    (can_follow && (!origin.is_own_host() || has_ticket_in_path)).then(|| {
        let link = caller.host_link(Scope::All, request.uri().path_and_query().map_or("/", |target| target.as_str()));
        ([(header::CACHE_CONTROL, "no-store")], Redirect::temporary(&link)).into_response()
    })
}
