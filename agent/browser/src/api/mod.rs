//! The adapters: `/v1/browser`, `/v2/browser`, the CDP relay, the viewer and the MCP tools.

mod cookies;
mod devtools;
mod lifecycle;
mod network;
mod page_input;
mod page_reading;
mod page_waits;
mod tabs;
mod tools;
mod v2;
mod viewer;

use std::sync::Arc;

use axum::http::StatusCode;
use sandyard_core::{ApiError, ApiResult, Registry, Reply};
use schemars::JsonSchema;
use serde::Serialize;

use crate::browser::Browser;
use crate::tab::Tab;
use crate::{Error, Result};

type App = Arc<Browser>;
type State = axum::extract::State<App>;
type Api<'a> = sandyard_core::Api<'a, App>;

/// The routes that both versions of the API serve alike.
const VERSIONS: [&str; 2] = ["/v1/browser", "/v2/browser"];

pub fn register(registry: &mut Registry) {
    let browser = Arc::new(Browser::new(registry.context()));
    lifecycle::register(registry, &browser);
    devtools::register(registry, &browser);
    viewer::register(registry, &browser);
    let api = &mut registry.api(browser.clone());
    page_input::register(api);
    page_reading::register(api);
    page_waits::register(api);
    tabs::register(api);
    cookies::register(api);
    network::register(api);
    v2::register(api);
    tools::register(api, &browser);
}

/// The statuses of `/v2`.
impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        let status = match error {
            Error::Helper(error) => return error.into(),
            Error::Invalid(_) | Error::Script(_) | Error::File { .. } => StatusCode::BAD_REQUEST,
            Error::NotFound(_) | Error::Closed => StatusCode::NOT_FOUND,
            Error::Limit(_) => StatusCode::TOO_MANY_REQUESTS,
            _ => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self::new(status, &error).code(error.code())
    }
}

/// The routes of AIO Sandbox 1.x report a failed operation as HTTP 200, unless there is no browser at all.
fn v1_error(error: Error) -> ApiError {
    match error {
        Error::Helper(error) => error.into(),
        _ => ApiError::from(error).status(StatusCode::OK),
    }
}

async fn v1<T>(work: impl Future<Output = Result<T>>) -> ApiResult<T> {
    work.await.map(Reply::ok).map_err(v1_error)
}

/// Work done on a tab, and what else happened meanwhile that the caller should know of.
struct Outcome<T> {
    value: T,
    notice: Option<String>,
}

async fn on_tab<T>(browser: &App, id: Option<&str>, work: impl AsyncFnOnce(&Tab) -> Result<T>) -> Result<Outcome<T>> {
    let (tab, session) = (browser.tab(id).await?, browser.session().await?);
    let (known, popups) = (session.tabs(), tab.state.borrow().popups);
    let value = work(&tab).await?;
    let has_asked_for_tab = tab.state.borrow().popups > popups;
    let opened = session.wait_for_new_tab(&known, has_asked_for_tab).await;
    let opened = opened.map(|index| format!("A new tab opened at index {index} and is now the active one."));
    let notice = tab.take_dialog_notice().into_iter().chain(opened).reduce(|first, second| format!("{first} {second}"));
    Ok(Outcome { value, notice })
}

impl<T> From<Outcome<T>> for Reply<T> {
    fn from(outcome: Outcome<T>) -> Self {
        let mut reply = Self::ok(outcome.value);
        reply.hint = outcome.notice;
        reply
    }
}

/// A `/v1` operation on the active tab.
async fn on_page<T>(browser: &App, work: impl AsyncFnOnce(&Tab) -> Result<T>) -> ApiResult<T> {
    on_tab(browser, None, work).await.map(Reply::from).map_err(v1_error)
}

/// A file that was written.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "BrowserExport")]
struct Exported {
    path: std::path::PathBuf,
    /// How many entries it holds.
    count: usize,
}
