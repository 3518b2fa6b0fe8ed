//! `/v1/browser/page`: the page's content, console, pictures and video.

use std::time::Duration;

use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use sandyard_core::{ApiError, ApiResult, Json, Query};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::{Api, Exported, State, on_page, v1};
use crate::console::ConsoleMessage;
use crate::page::{self, Article, Evaluation, Format, ListedElement, Match, ScreenshotOptions};
use crate::recording::{self, Phase, Recording};
use crate::tab::CALL_TIMEOUT;
use crate::{Error, files};

const DEFAULT_RECORDING: Duration = Duration::from_secs(10);

pub fn register(api: &mut Api) {
    api.get("/v1/browser/page/text", text).summary("The page's visible text");
    api.get("/v1/browser/page/html", html).summary("The page's HTML");
    api.get("/v1/browser/page/markdown", markdown).summary("The page's visible content as Markdown");
    api.get("/v1/browser/page/elements", elements).summary("Number the elements that can be clicked or filled in");
    api.post("/v1/browser/page/find_text", find_text).summary("Find text on the page");
    api.post("/v1/browser/page/evaluate", evaluate).summary("Run JavaScript in the page");
    api.get("/v1/browser/page/console", console).summary("What the active tab has logged");
    api.post("/v1/browser/page/console/export", export_console).summary("Write the console's messages to a JSON file");
    api.post("/v1/browser/page/record", record).summary("Record the active tab to a video file");
    for path in ["/v1/browser/page/screenshot", "/v2/browser/screenshot"] {
        api.get(path, screenshot).produces("image/png").produces("image/jpeg").summary("A picture of the page");
    }
}

async fn text(browser: State) -> ApiResult<String> {
    on_page(&browser, async |tab| tab.text().await).await
}

#[derive(Deserialize, JsonSchema)]
struct PageHtml {
    /// Include the doctype and the `<html>` tag.
    #[serde(default)]
    outer: bool,
}

async fn html(browser: State, Query(query): Query<PageHtml>) -> ApiResult<String> {
    on_page(&browser, async |tab| tab.html(query.outer).await).await
}

async fn markdown(browser: State) -> ApiResult<Article> {
    on_page(&browser, async |tab| tab.markdown().await).await
}

async fn elements(browser: State) -> ApiResult<Vec<ListedElement>> {
    on_page(&browser, async |tab| tab.elements().await).await
}

#[derive(Deserialize, JsonSchema)]
struct PageFindText {
    /// Found in any case.
    keyword: String,
}

async fn find_text(browser: State, Json(body): Json<PageFindText>) -> ApiResult<Vec<Match>> {
    on_page(&browser, async |tab| tab.find_text(&body.keyword).await).await
}

#[derive(Deserialize, JsonSchema)]
struct PageEvaluate {
    /// An expression, statements, or a function to call. A promise is awaited.
    expression: String,
    /// Seconds; 30 by default.
    timeout: Option<f64>,
}

async fn evaluate(browser: State, Json(body): Json<PageEvaluate>) -> ApiResult<Value> {
    on_page(&browser, async |tab| {
        tab.evaluate(&body.expression, Evaluation::PLAYWRIGHT, page::timeout(body.timeout, CALL_TIMEOUT)?).await
    })
    .await
}

#[derive(Deserialize, JsonSchema)]
struct PageConsole {
    /// Forget the messages once they are returned.
    #[serde(default)]
    clear: bool,
}

async fn console(browser: State, Query(query): Query<PageConsole>) -> ApiResult<Vec<ConsoleMessage>> {
    on_page(&browser, async |tab| Ok(tab.console.messages(query.clear))).await
}

#[derive(Deserialize, JsonSchema)]
struct PageConsoleExport {
    save_path: String,
    /// Forget the messages once they are written.
    #[serde(default)]
    clear: bool,
}

async fn export_console(browser: State, Json(body): Json<PageConsoleExport>) -> ApiResult<Exported> {
    on_page(&browser, async |tab| {
        let (path, messages) = (browser.path(&body.save_path)?, tab.console.messages(false));
        files::write_json(&path, &messages).await?;
        if let Some(last) = messages.last().filter(|_| body.clear) {
            tab.console.forget_through(last);
        }
        Ok(Exported { path, count: messages.len() })
    })
    .await
}

#[derive(Deserialize, JsonSchema)]
struct PageScreenshot {
    /// The whole page, not only what is in the window.
    #[serde(default)]
    full_page: bool,
    /// `jpg` is another name for `jpeg`.
    #[serde(default)]
    format: Format,
    /// For JPEG; 85 by default.
    #[schemars(range(max = 100))]
    quality: Option<u8>,
}

/// A failure has an error status in both versions, since a client takes any 200 for the image.
async fn screenshot(browser: State, Query(query): Query<PageScreenshot>) -> Result<Response, ApiError> {
    let PageScreenshot { full_page, format, quality } = query;
    let image = browser
        .tab(None)
        .await?
        .screenshot(ScreenshotOptions { full_page, format, quality, ..ScreenshotOptions::default() })
        .await?;
    let image = BASE64_STANDARD.decode(image).map_err(|error| ApiError::new(StatusCode::BAD_GATEWAY, error))?;
    let png_side =
        |at: usize| Some(u32::from_be_bytes(*image.get(at..)?.first_chunk()?)).filter(|_| format == Format::Png);
    let sides = [("x-image-width", png_side(16)), ("x-image-height", png_side(20))];
    let media_type = if format == Format::Png { "image/png" } else { "image/jpeg" };
    let mut response = ([(header::CONTENT_TYPE, media_type)], image).into_response();
    for (name, side) in sides {
        if let Some(side) = side {
            response.headers_mut().insert(name, HeaderValue::from(side));
        }
    }
    Ok(response)
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum PageRecordAction {
    /// Record for `duration`, and answer when the file is whole.
    #[default]
    Once,
    /// Record until `stop`.
    Start,
    Pause,
    Resume,
    Stop,
    Status,
}

#[derive(Deserialize, JsonSchema)]
struct PageRecord {
    #[serde(default)]
    action: PageRecordAction,
    /// An `.mp4` or `.webm` file; by default a new one in `~/Downloads`.
    save_path: Option<String>,
    /// Seconds, for `once`; 10 by default.
    duration: Option<f64>,
    /// 15 by default.
    fps: Option<u32>,
    /// 80 by default.
    #[schemars(range(max = 100))]
    quality: Option<u8>,
}

async fn record(browser: State, Json(body): Json<PageRecord>) -> ApiResult<Recording> {
    let recorder = &browser.recorder;
    v1(async {
        let duration = match body.action {
            PageRecordAction::Status => return Ok(recorder.status()),
            PageRecordAction::Pause => return recorder.change(Phase::Paused).await,
            PageRecordAction::Resume => return recorder.change(Phase::Recording).await,
            PageRecordAction::Stop => return recorder.change(Phase::Stopped).await,
            PageRecordAction::Start => recording::MAX_DURATION,
            PageRecordAction::Once => body.duration.map_or(Ok(DEFAULT_RECORDING), page::duration)?,
        };
        if duration.is_zero() {
            return Err(Error::invalid("duration must be above 0"));
        }
        let default_path = || format!("~/Downloads/page-{}.mp4", jiff::Timestamp::now().strftime("%Y%m%d-%H%M%S%.3f"));
        let path = browser.path(&body.save_path.unwrap_or_else(default_path))?;
        let options =
            recording::Options { path, duration, fps: body.fps.unwrap_or(15), quality: body.quality.unwrap_or(80) };
        let started = recorder.start(&browser.context, browser.tab(None).await?, options).await?;
        if body.action == PageRecordAction::Once { recorder.wait_for_phase(Phase::Stopped).await } else { Ok(started) }
    })
    .await
}
