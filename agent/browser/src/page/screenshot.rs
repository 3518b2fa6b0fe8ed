//! Pictures of the page, without the browser's frame.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::content::MAX_ELEMENTS;
use super::{ELEMENT_TIMEOUT, Point, Size, Target, decode};
use crate::tab::{CALL_TIMEOUT, Tab};
use crate::{Error, Result};

/// Chromium cannot draw a larger picture. A longer page is cut off.
const MAX_SIDE: u32 = 16_384;
const DEFAULT_QUALITY: u8 = 85;
/// A capture that began as the page navigated is never answered, so it is asked for again.
const CAPTURE_RETRY: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "PageImageFormat")]
pub enum Format {
    #[default]
    Png,
    #[serde(alias = "jpg")]
    Jpeg,
}

#[derive(Debug, Default)]
pub struct ScreenshotOptions {
    pub format: Format,
    pub quality: Option<u8>,
    pub full_page: bool,
    pub element: Option<Target>,
    /// The page is laid out at this size for the picture. A side of 0 stays as it is.
    pub viewport: Option<Size>,
    /// Draw the number of each listed element.
    pub numbered: bool,
}

/// Reverts a change to the page, even if the call is cancelled.
struct UndoOnDrop<'a>(&'a Tab, &'static str, Value);

impl Drop for UndoOnDrop<'_> {
    fn drop(&mut self) {
        self.0.channel.send_and_forget(self.1, self.2.take());
    }
}

impl Tab {
    /// The image, as base64.
    pub async fn screenshot(&self, shot: ScreenshotOptions) -> Result<String> {
        if shot.quality.is_some_and(|quality| quality > 100) {
            return Err(Error::invalid("quality is from 0 to 100"));
        }
        if shot.viewport.is_some_and(|size| size.width.max(size.height) > MAX_SIDE) {
            return Err(Error::invalid(format!("width and height are limited to {MAX_SIDE}")));
        }
        self.guard(CALL_TIMEOUT, "waiting for the page to be drawn", async {
            let _turn = self.input.lock().await;
            if self.call_in_main_frame("isHidden", &[]).await? {
                self.channel.call("Page.bringToFront", json!({})).await?;
            }
            let mut changes = Vec::new();
            if let Some(Size { width, height }) = shot.viewport {
                changes.push(UndoOnDrop(self, "Emulation.clearDeviceMetricsOverride", json!({})));
                let metrics = json!({"width": width, "height": height, "deviceScaleFactor": 0, "mobile": false});
                self.channel.call("Emulation.setDeviceMetricsOverride", metrics).await?;
            }
            let mut capture = self.capture_parameters(&shot).await?;
            if shot.numbered {
                let remove = "document.querySelector('sandyard-numbers')?.remove()";
                changes.push(UndoOnDrop(self, "Runtime.evaluate", json!({"expression": remove})));
                self.call_in_main_frame::<()>("showNumbers", &[json!(MAX_ELEMENTS)]).await?;
            }
            capture["format"] = json!(shot.format);
            if shot.format == Format::Jpeg {
                capture["quality"] = json!(shot.quality.unwrap_or(DEFAULT_QUALITY));
            }
            self.capture(capture).await
        })
        .await
    }

    async fn capture(&self, parameters: Value) -> Result<String> {
        loop {
            let loader = self.state.borrow().loaders.front().cloned();
            let captured = self.channel.call("Page.captureScreenshot", parameters.clone());
            let navigated = self.wait_until(|state| state.loaders.front() != loader.as_ref());
            tokio::select! {
                captured = captured => return decode(captured?["data"].take()),
                () = navigated => tokio::time::sleep(CAPTURE_RETRY).await,
            }
        }
    }

    /// The parameters that say which part of the page to capture.
    async fn capture_parameters(&self, shot: &ScreenshotOptions) -> Result<Value> {
        let corners = match &shot.element {
            Some(target) => {
                let (element, ()) = self.prepare(target, ELEMENT_TIMEOUT, "scrollToElement", &[]).await?;
                element.boxes().await?.into_iter().reduce(|(from, to), (other_from, other_to)| {
                    let from = Point { x: from.x.min(other_from.x), y: from.y.min(other_from.y) };
                    (from, Point { x: to.x.max(other_to.x), y: to.y.max(other_to.y) })
                })
            }
            None if shot.full_page => None,
            None => return Ok(json!({"optimizeForSpeed": true})),
        };
        let metrics = self.channel.call("Page.getLayoutMetrics", json!({})).await?;
        let number = |part: &str, name: &str| metrics[part][name].as_f64().unwrap_or_default();
        let view = |name: &str| number("cssVisualViewport", name);
        let (x, y, width, height) = match corners {
            Some((from, to)) => (from.x + view("pageX"), from.y + view("pageY"), to.x - from.x, to.y - from.y),
            None => (0.0, 0.0, number("cssContentSize", "width"), number("cssContentSize", "height")),
        };
        let side = |length: f64| length.ceil().clamp(1.0, MAX_SIDE.into());
        Ok(json!({
            "optimizeForSpeed": true,
            "captureBeyondViewport": width > view("clientWidth") || height > view("clientHeight"),
            "clip": {"x": x, "y": y, "width": side(width), "height": side(height), "scale": 1},
        }))
    }
}
