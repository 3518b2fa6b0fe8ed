//! `/v1/browser/page`: navigating, and using the mouse and keyboard.

use std::time::Duration;

use sandyard_core::{ApiResult, Json};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::{Api, App, State, on_page};
use crate::page::{self, Arrival, Button, Destination, ELEMENT_TIMEOUT, OptionChoice, Point, Target, WaitUntil};
use crate::tab::{CALL_TIMEOUT, Tab};
use crate::{Error, Result};

const MAX_FORM_FIELDS: usize = 200;

pub fn register(api: &mut Api) {
    api.post("/v1/browser/page/navigate", navigate).summary("Open a URL in the active tab");
    api.post("/v1/browser/page/back", back).summary("Go back in the history");
    api.post("/v1/browser/page/forward", forward).summary("Go forward in the history");
    api.post("/v1/browser/page/reload", reload).summary("Reload the page");
    api.post("/v1/browser/page/click", click).summary("Click an element or a point");
    api.post("/v1/browser/page/hover", hover).summary("Move the pointer over an element or to a point");
    api.post("/v1/browser/page/fill", fill).summary("Replace the text of a field");
    api.post("/v1/browser/page/fill_form", fill_form).summary("Fill in several fields");
    api.post("/v1/browser/page/type", type_text).summary("Type text key by key");
    api.post("/v1/browser/page/press_key", press_key).summary("Press a key");
    api.post("/v1/browser/page/hot_key", hot_key).summary("Press keys together");
    api.post("/v1/browser/page/select_option", select_option).summary("Choose an option of a list");
    api.post("/v1/browser/page/check", check::<true>).summary("Check a checkbox or radio button");
    api.post("/v1/browser/page/uncheck", check::<false>).summary("Uncheck a checkbox");
    api.post("/v1/browser/page/upload_file", upload_file).summary("Give files to a file input");
    api.post("/v1/browser/page/scroll", scroll).summary("Scroll in a direction");
    api.post("/v1/browser/page/scroll_to", scroll_to).summary("Scroll to a position");
    api.post("/v1/browser/page/scroll_to_element", scroll_to_element).summary("Scroll an element into view");
}

#[derive(Deserialize, JsonSchema)]
struct PageNavigate {
    url: String,
    #[serde(default)]
    wait_until: WaitUntil,
    /// Seconds; 30 by default.
    timeout: Option<f64>,
}

async fn navigate(browser: State, Json(body): Json<PageNavigate>) -> ApiResult<Option<Arrival>> {
    on_page(&browser, async |tab| {
        tab.navigate(Destination::Url(body.url), body.wait_until, page::timeout(body.timeout, CALL_TIMEOUT)?).await
    })
    .await
}

async fn traverse(browser: &App, destination: Destination) -> ApiResult<Option<Arrival>> {
    let reply = on_page(browser, async |tab| tab.navigate(destination, WaitUntil::Load, CALL_TIMEOUT).await).await?;
    Ok(if matches!(reply.data, Some(None)) { reply.hint("The history has no page in that direction.") } else { reply })
}

async fn back(browser: State) -> ApiResult<Option<Arrival>> {
    traverse(&browser, Destination::Back).await
}

async fn forward(browser: State) -> ApiResult<Option<Arrival>> {
    traverse(&browser, Destination::Forward).await
}

async fn reload(browser: State) -> ApiResult<Option<Arrival>> {
    traverse(&browser, Destination::Reload).await
}

/// The element that an operation is about, and how long to wait for it.
#[derive(Deserialize, JsonSchema)]
struct PageElement {
    /// CSS, or one of Playwright's `text=`, `xpath=` and `role=` forms.
    selector: Option<String>,
    /// From `page/elements`.
    index: Option<i64>,
    /// Seconds to wait for the element; 5 by default.
    timeout: Option<f64>,
}

fn locate(selector: Option<String>, index: Option<i64>, timeout: Option<f64>) -> Result<(Target, Duration)> {
    let target = Target::from_either(selector, index).ok_or_else(|| Error::invalid("give a selector or an index"))?;
    Ok((target, page::timeout(timeout, ELEMENT_TIMEOUT)?))
}

#[derive(Deserialize, JsonSchema)]
struct PageClick {
    /// CSS, or one of Playwright's `text=`, `xpath=` and `role=` forms.
    selector: Option<String>,
    /// From `page/elements`.
    index: Option<i64>,
    /// In the page's viewport.
    x: Option<f64>,
    y: Option<f64>,
    #[serde(default)]
    button: Button,
    /// 1 by default.
    click_count: Option<u8>,
    /// Seconds to wait for the element; 5 by default.
    timeout: Option<f64>,
}

impl PageClick {
    async fn perform(self, tab: &Tab, count: u8) -> Result<()> {
        match (Target::from_either(self.selector, self.index), self.x.zip(self.y)) {
            (Some(target), _) => {
                tab.click(&target, self.button, count, page::timeout(self.timeout, ELEMENT_TIMEOUT)?).await
            }
            (None, Some((x, y))) => tab.click_at(Point { x, y }, self.button, count).await,
            (None, None) => Err(Error::invalid("give a selector, an index, or both x and y")),
        }
    }
}

async fn click(browser: State, Json(body): Json<PageClick>) -> ApiResult<()> {
    let count = body.click_count.unwrap_or(1);
    on_page(&browser, async |tab| body.perform(tab, count).await).await
}

#[derive(Deserialize, JsonSchema)]
struct PageHover {
    selector: Option<String>,
    index: Option<i64>,
    x: Option<f64>,
    y: Option<f64>,
    /// Seconds to wait for the element; 5 by default.
    timeout: Option<f64>,
}

async fn hover(browser: State, Json(PageHover { selector, index, x, y, timeout }): Json<PageHover>) -> ApiResult<()> {
    let movement = PageClick { selector, index, x, y, timeout, button: Button::Left, click_count: None };
    on_page(&browser, async |tab| movement.perform(tab, 0).await).await
}

#[derive(Deserialize, JsonSchema)]
struct PageFill {
    selector: Option<String>,
    index: Option<i64>,
    text: String,
    /// Seconds to wait for the element; 5 by default.
    timeout: Option<f64>,
}

async fn fill(browser: State, Json(body): Json<PageFill>) -> ApiResult<()> {
    on_page(&browser, async |tab| {
        let (target, timeout) = locate(body.selector, body.index, body.timeout)?;
        tab.fill(&target, &body.text, true, timeout).await
    })
    .await
}

#[derive(Deserialize, JsonSchema)]
struct PageFillForm {
    items: Vec<PageFormField>,
    /// Seconds to wait for each field; 5 by default.
    timeout: Option<f64>,
}

#[derive(Deserialize, JsonSchema)]
struct PageFormField {
    selector: Option<String>,
    index: Option<i64>,
    /// Text, an option of a list, or whether a box is checked. `text` is another name for it.
    #[serde(alias = "text", alias = "checked")]
    value: Value,
}

async fn fill_form(browser: State, Json(body): Json<PageFillForm>) -> ApiResult<()> {
    on_page(&browser, async |tab| {
        if body.items.len() > MAX_FORM_FIELDS {
            return Err(Error::Limit(format!("a form is limited to {MAX_FORM_FIELDS} items")));
        }
        let read = |item: PageFormField| Ok((locate(item.selector, item.index, body.timeout)?, item.value));
        let fields = body.items.into_iter().map(read).collect::<Result<Vec<_>>>()?;
        for (filled, ((target, timeout), value)) in fields.into_iter().enumerate() {
            let failed =
                |error| Error::invalid(format!("item {filled} failed, after those before it were filled in: {error}"));
            tab.set_field(&target, &value, timeout).await.map_err(failed)?;
        }
        Ok(())
    })
    .await
}

#[derive(Deserialize, JsonSchema)]
struct PageType {
    text: String,
    /// Milliseconds between keys.
    #[serde(default)]
    delay: f64,
}

async fn type_text(browser: State, Json(body): Json<PageType>) -> ApiResult<()> {
    on_page(&browser, async |tab| tab.type_text(&body.text, page::duration(body.delay / 1e3)?).await).await
}

#[derive(Deserialize, JsonSchema)]
struct PageKey {
    /// Such as `Enter`, `a` or `Control+A`.
    key: String,
}

async fn press_key(browser: State, Json(body): Json<PageKey>) -> ApiResult<()> {
    on_page(&browser, async |tab| tab.press(&[body.key]).await).await
}

#[derive(Deserialize, JsonSchema)]
struct PageKeys {
    keys: Vec<String>,
}

async fn hot_key(browser: State, Json(body): Json<PageKeys>) -> ApiResult<()> {
    on_page(&browser, async |tab| tab.press(&body.keys).await).await
}

#[derive(Deserialize, JsonSchema)]
struct PageSelectOption {
    selector: String,
    /// The option's value, or failing that its label.
    value: Option<String>,
    label: Option<String>,
    /// The option's position, from 0.
    index: Option<u32>,
    /// Seconds to wait for the list and its option; 5 by default.
    timeout: Option<f64>,
}

async fn select_option(browser: State, Json(body): Json<PageSelectOption>) -> ApiResult<()> {
    on_page(&browser, async |tab| {
        let (target, timeout) = locate(Some(body.selector), None, body.timeout)?;
        tab.select_option(&target, &OptionChoice { value: body.value, label: body.label, index: body.index }, timeout)
            .await
    })
    .await
}

async fn check<const CHECKED: bool>(browser: State, Json(body): Json<PageElement>) -> ApiResult<()> {
    on_page(&browser, async |tab| {
        let (target, timeout) = locate(body.selector, body.index, body.timeout)?;
        tab.set_checked(&target, CHECKED, timeout).await
    })
    .await
}

#[derive(Deserialize, JsonSchema)]
struct PageUpload {
    selector: String,
    /// Paths in the sandbox. None empties the input.
    files: Vec<String>,
    /// Seconds to wait for the element; 5 by default.
    timeout: Option<f64>,
}

async fn upload_file(browser: State, Json(body): Json<PageUpload>) -> ApiResult<()> {
    on_page(&browser, async |tab| {
        let (target, timeout) = locate(Some(body.selector), None, body.timeout)?;
        tab.upload(&target, &browser.paths(&body.files)?, timeout).await
    })
    .await
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum PageDirection {
    Up,
    #[default]
    Down,
    Left,
    Right,
}

#[derive(Deserialize, JsonSchema)]
struct PageScroll {
    #[serde(default)]
    direction: PageDirection,
    /// Pixels; 300 by default.
    amount: Option<i32>,
}

async fn scroll(browser: State, Json(body): Json<PageScroll>) -> ApiResult<()> {
    let amount = i64::from(body.amount.unwrap_or(300));
    let (x, y) = match body.direction {
        PageDirection::Up => (0, -amount),
        PageDirection::Down => (0, amount),
        PageDirection::Left => (-amount, 0),
        PageDirection::Right => (amount, 0),
    };
    on_page(&browser, async |tab| tab.scroll_by(x, y).await.map(drop)).await
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct PagePosition {
    x: i64,
    y: i64,
}

async fn scroll_to(browser: State, Json(body): Json<PagePosition>) -> ApiResult<()> {
    on_page(&browser, async |tab| tab.scroll_to(body.x, body.y).await.map(drop)).await
}

async fn scroll_to_element(browser: State, Json(body): Json<PageElement>) -> ApiResult<()> {
    on_page(&browser, async |tab| {
        let (target, timeout) = locate(body.selector, body.index, body.timeout)?;
        tab.scroll_to_element(&target, timeout).await
    })
    .await
}
