//! `/v2/computer`: the state of the screen, and actions on it.

use std::time::Duration;

use axum::extract::State;
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use sandyard_core::{ApiError, ApiResult, Json, Query, Registry, Reply};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::action::{Performed, Requested, Version};
use super::{Shared, with};
use crate::input::Step;
use crate::recording::FFMPEG;
use crate::x11::Client;
use crate::x11::capture::{ImageFormat, Screenshot};
use crate::x11::pointer::Point;
use crate::x11::windows::Bounds;
use crate::{Desktop, Error, Size, accessibility};

const MAX_BATCH_ACTIONS: usize = 50;
const MAX_BATCH_WAIT: Duration = Duration::from_secs(20);

pub fn register(registry: &mut Registry, desktop: &Shared) {
    registry.capability("computer", with(desktop, capability));
    let mut api = registry.api(desktop.clone());
    api.get("/v2/computer/info", info).summary("Describe the desktop, without starting it");
    api.get("/v2/computer/screenshot", screenshot).summary("Take a screenshot").produces("image/png");
    api.post("/v2/computer/actions", act).summary("Do one action with the mouse, keyboard, a window or a node");
    api.post("/v2/computer/actions/batch", batch).summary("Do actions in a row, up to the first that fails");
    api.get("/v2/computer/cursor", cursor).summary("Tell where the pointer is");
    api.get("/v2/computer/clipboard", clipboard).summary("Read the clipboard's text");
    api.get("/v2/computer/windows", windows).summary("List the applications' windows");
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "ComputerInfo")]
struct Info {
    available: bool,
    display: String,
    /// Always null: the display needs no authority file.
    xauthority: Option<String>,
    screen_resolution: Size,
    capabilities: Abilities,
    warnings: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "ComputerCapabilities")]
struct Abilities {
    screenshot: bool,
    actions: bool,
    clipboard: bool,
    recording: bool,
    accessibility: bool,
}

impl Abilities {
    fn of(desktop: &Desktop) -> Self {
        let installed = desktop.is_installed();
        Self {
            screenshot: installed,
            actions: installed,
            clipboard: installed,
            recording: installed && desktop.context.which(FFMPEG).is_some(),
            accessibility: installed && accessibility::missing(&desktop.context).is_none(),
        }
    }
}

async fn capability(desktop: Shared) -> Value {
    let (abilities, missing) = (Abilities::of(&desktop), desktop.session.missing());
    let installed = missing.is_empty();
    let size = installed.then_some(desktop.screen_size().await);
    json!({
        "status": match (installed, desktop.session.has_failed()) {
            (false, _) => "absent",
            (true, true) => "degraded",
            (true, false) => "ready",
        },
        "provider": installed.then_some("x11"),
        "display": installed.then(|| desktop.context.display()),
        "screenshot": abilities.screenshot,
        "actions": abilities.actions,
        "clipboard": abilities.clipboard,
        "recording": abilities.recording,
        "accessibility": abilities.accessibility,
        "accessibility_backend": abilities.accessibility.then_some("atspi"),
        "resolution": {"width": size.map(|size| size.width), "height": size.map(|size| size.height)},
        "missing": missing,
        "warnings": desktop.warnings(),
    })
}

async fn info(State(desktop): State<Shared>) -> ApiResult<Info> {
    desktop.session.check_installed()?;
    Ok(Reply::ok(Info {
        available: !desktop.session.has_failed(),
        display: desktop.context.display(),
        xauthority: None,
        screen_resolution: desktop.screen_size().await,
        capabilities: Abilities::of(&desktop),
        warnings: desktop.warnings(),
    }))
}

async fn screenshot(State(desktop): State<Shared>) -> Result<Response, ApiError> {
    Ok(desktop.screenshot(ImageFormat::Png).await?.into_response())
}

impl IntoResponse for Screenshot {
    fn into_response(self) -> Response {
        let (width, height) = (self.size.width.to_string(), self.size.height.to_string());
        let headers = [
            ("content-type", self.format.media_type()),
            ("cache-control", "no-store"),
            ("x-image-width", &width),
            ("x-image-height", &height),
            ("x-screen-width", &width),
            ("x-screen-height", &height),
        ];
        (headers, self.bytes).into_response()
    }
}

#[derive(Deserialize, JsonSchema)]
struct ActionQuery {
    /// Adds `screenshot`, a PNG in base64, beside `success`.
    #[serde(default)]
    include_screenshot: bool,
}

/// The screen after an action. Failing to take it does not undo the action's success.
#[derive(Default, Serialize, JsonSchema)]
struct Afterwards {
    /// A PNG in base64.
    screenshot: Option<String>,
    screenshot_error: Option<String>,
}

impl Afterwards {
    async fn take(desktop: &Desktop) -> Self {
        match desktop.screenshot_when_drawn().await {
            Ok(taken) => Self { screenshot: Some(BASE64_STANDARD.encode(taken.bytes)), screenshot_error: None },
            Err(error) => Self { screenshot: None, screenshot_error: Some(error.to_string()) },
        }
    }
}

async fn act(
    State(desktop): State<Shared>,
    Query(query): Query<ActionQuery>,
    Json(action): Json<Requested>,
) -> ApiResult<Performed> {
    let reply = action.perform(&desktop, Version::V2).await?;
    if !query.include_screenshot {
        return Ok(reply);
    }
    let Afterwards { screenshot, screenshot_error } = Afterwards::take(&desktop).await;
    Ok(reply.beside("screenshot", screenshot).beside("screenshot_error", screenshot_error))
}

#[derive(Deserialize, JsonSchema)]
#[schemars(rename = "DesktopBatchRequest")]
struct Batch {
    /// At most 50, which wait for 20 seconds in all at most.
    actions: Vec<Requested>,
    #[serde(default)]
    include_screenshot: bool,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "DesktopBatchResult")]
struct BatchResult {
    /// The types of the actions that were done.
    performed: Vec<String>,
    failed_index: Option<usize>,
    error: Option<String>,
    #[serde(flatten)]
    afterwards: Afterwards,
}

async fn batch(State(desktop): State<Shared>, Json(batch): Json<Batch>) -> ApiResult<BatchResult> {
    Error::check_range("the number of actions", batch.actions.len(), 1..=MAX_BATCH_ACTIONS)?;
    let mut performed: Vec<String> = batch.actions.iter().map(|requested| requested.name.clone()).collect();
    let (mut steps, mut waits, mut failure) = (Vec::new(), Duration::ZERO, None);
    for Requested { action, .. } in batch.actions {
        match action.into_step(Version::V2) {
            Ok(step) => {
                waits += if let Step::Wait(duration) = step { duration } else { Duration::ZERO };
                steps.push(step);
            }
            Err(error) => {
                failure = Some((steps.len(), error));
                break;
            }
        }
    }
    Error::check_range("the seconds that a batch waits", waits.as_secs_f64(), 0.0..=MAX_BATCH_WAIT.as_secs_f64())?;

    let stopped = desktop.perform_all(steps, failure.is_some()).await?.map(|stopped| (stopped.index, stopped.error));
    let (failed_index, error) = stopped.or(failure).unzip();
    performed.truncate(failed_index.unwrap_or(performed.len()));
    let afterwards = if batch.include_screenshot { Afterwards::take(&desktop).await } else { Afterwards::default() };
    let result = BatchResult { performed, failed_index, error: error.as_ref().map(Error::to_string), afterwards };
    Ok(match error {
        Some(error) => {
            let message = error.to_string();
            Reply::failed(ApiError::from(error).code, message, Some(result))
        }
        None => Reply::ok(result),
    })
}

async fn cursor(State(desktop): State<Shared>) -> ApiResult<Point> {
    Ok(Reply::ok(desktop.with_client(Client::pointer).await?))
}

#[derive(Serialize, JsonSchema)]
struct ClipboardText {
    format: &'static str,
    /// Empty if the clipboard holds no text.
    text: String,
}

async fn clipboard(State(desktop): State<Shared>) -> ApiResult<ClipboardText> {
    Ok(Reply::ok(ClipboardText {
        format: "text",
        text: desktop.with_client(Client::clipboard).await?.unwrap_or_default(),
    }))
}

#[derive(Serialize, JsonSchema)]
struct WindowList {
    snapshot_id: String,
    windows: Vec<ListedWindow>,
}

#[derive(Serialize, JsonSchema)]
struct ListedWindow {
    window_id: String,
    title: String,
    minimized: bool,
    process_id: Option<u32>,
    /// Without the frame.
    bounds: Bounds,
}

async fn windows(State(desktop): State<Shared>) -> ApiResult<WindowList> {
    let windows = desktop.with_client(Client::windows).await?.into_iter().map(|window| ListedWindow {
        window_id: window.id.to_string(),
        title: window.title,
        minimized: window.minimized,
        process_id: window.process_id,
        bounds: window.bounds,
    });
    Ok(Reply::ok(WindowList { snapshot_id: uuid::Uuid::new_v4().to_string(), windows: windows.collect() }))
}
