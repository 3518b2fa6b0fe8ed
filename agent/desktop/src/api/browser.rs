//! The parts of the browser's API that see the whole screen: screenshots, actions and the resolution.

use axum::extract::State;
use axum::response::{IntoResponse, Response};
use sandyard_core::{ApiError, ApiResult, Group, Json, NoArguments, Query, Registry, Reply, ToolOutput, ToolResult};
use schemars::JsonSchema;
use serde::Deserialize;

use super::action::{Performed, Requested, Version};
use super::{Shared, installed};
use crate::x11::capture::ImageFormat;
use crate::{Desktop, Error, NO_NEW_WINDOW, Size};

const DEFAULT_JPEG_QUALITY: u8 = 80;

pub fn register(registry: &mut Registry, desktop: &Shared) {
    let mut api = registry.api(desktop.clone());
    api.get("/v1/browser/screenshot", screenshot)
        .summary("Take a screenshot of the whole screen")
        .produces("image/png")
        .produces("image/jpeg");
    api.post("/v1/browser/actions", act).summary("Do one action with the mouse or keyboard");
    for path in ["/v1/browser/config", "/v2/browser/config"] {
        api.post(path, configure).summary("Set the screen's size");
    }

    let description = "Take a screenshot of the whole screen, with the browser's toolbar and the pointer.";
    api.tool("browser_gui_screenshot", Group::Browser, description, screenshot_tool)
        .alias("sandbox_browser_screenshot")
        .read_only()
        .available_when(installed(desktop));
    let description = "Use the real mouse or keyboard on the screen. Positions are pixels of browser_gui_screenshot.";
    api.tool("browser_gui_execute_action", Group::Browser, description, action_tool)
        .alias("sandbox_browser_execute_action")
        .available_when(installed(desktop));
}

/// Callers of these expect a browser on the screen, but they work on a desktop that has none.
async fn show_browser(desktop: &Desktop) -> Result<(), Error> {
    desktop.session.ensure().await?;
    if let Err(error) = desktop.open_browser(vec![NO_NEW_WINDOW.into()]).await {
        tracing::debug!(%error, "the screen has no browser");
    }
    Ok(())
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(inline)]
enum Format {
    Png,
    Jpg,
    Jpeg,
}

#[derive(Deserialize, JsonSchema)]
struct ScreenshotQuery {
    format: Option<Format>,
    /// For JPEG, from 0 to 100; 80 by default.
    quality: Option<u8>,
}

async fn screenshot(State(desktop): State<Shared>, Query(query): Query<ScreenshotQuery>) -> Result<Response, ApiError> {
    let quality = Error::check_range("quality", query.quality.unwrap_or(DEFAULT_JPEG_QUALITY), 0..=100)
        .map_err(|error| ApiError::invalid(&["query", "quality"], "value_error", error))?;
    let format = match query.format {
        None | Some(Format::Png) => ImageFormat::Png,
        Some(Format::Jpg | Format::Jpeg) => ImageFormat::Jpeg { quality },
    };
    show_browser(&desktop).await?;
    Ok(desktop.screenshot(format).await?.into_response())
}

async fn act(State(desktop): State<Shared>, Json(action): Json<Requested>) -> ApiResult<Performed> {
    show_browser(&desktop).await?;
    Ok(action.perform(&desktop, Version::V1).await?)
}

#[derive(Deserialize, JsonSchema)]
#[schemars(rename = "BrowserConfigRequest")]
struct Configuration {
    /// From 320x240 to 4096x4096.
    resolution: Option<Size>,
}

async fn configure(State(desktop): State<Shared>, Json(configuration): Json<Configuration>) -> ApiResult<()> {
    desktop.session.check_installed()?;
    if let Some(size) = configuration.resolution {
        size.check_as_screen().map_err(|error| ApiError::invalid(&["body", "resolution"], "value_error", error))?;
        desktop.resize(size).await?;
    }
    Ok(Reply::empty())
}

async fn screenshot_tool(desktop: Shared, _: NoArguments) -> ToolResult {
    show_browser(&desktop).await?;
    super::tools::screenshot(desktop, NoArguments {}).await
}

#[derive(Deserialize, JsonSchema)]
struct ActionArguments {
    action: Requested,
}

async fn action_tool(desktop: Shared, ActionArguments { action }: ActionArguments) -> ToolResult {
    Ok(ToolOutput::json(&act(State(desktop), Json(action)).await?))
}
