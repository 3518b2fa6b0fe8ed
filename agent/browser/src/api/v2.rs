//! The page operations of `/v2/browser`, which `/v1/browser` serves too. A failure has an error status.

use std::time::Duration;

use sandyard_core::{ApiError, ApiResult, Json, Reply};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Api, App, State, VERSIONS, on_tab};
use crate::page::{self, Arrival, Button, Destination, ELEMENT_TIMEOUT, Evaluation, Node, Target, WaitUntil};
use crate::tab::{CALL_TIMEOUT, Tab};
use crate::{Error, Result};

pub fn register(api: &mut Api) {
    for version in VERSIONS {
        api.post(&format!("{version}/navigate"), navigate).summary("Open a URL, or move through the history");
        api.post(&format!("{version}/evaluate"), evaluate).summary("Run JavaScript in a page");
        api.post(&format!("{version}/snapshot"), snapshot).summary("A page's accessibility tree, with refs");
        api.post(&format!("{version}/click"), click).summary("Click an element, by ref or selector");
        api.post(&format!("{version}/fill"), fill).summary("Give a field a value, by ref or selector");
        api.post(&format!("{version}/upload"), upload).summary("Give files to a file input, by ref or selector");
        api.post(&format!("{version}/cdp"), cdp).summary("Send one DevTools command");
    }
}

async fn run<T>(browser: &App, id: &Option<String>, work: impl AsyncFnOnce(&Tab) -> Result<T>) -> ApiResult<T> {
    Ok(on_tab(browser, id.as_deref().filter(|id| !id.is_empty()), work).await?.into())
}

#[derive(Deserialize, JsonSchema)]
struct BrowserNavigate {
    /// The active tab by default.
    tab_id: Option<String>,
    url: Option<String>,
    /// Used if there is no `url`.
    history: Option<Destination>,
    #[serde(default)]
    wait_until: WaitUntil,
    /// Seconds; 30 by default.
    timeout: Option<f64>,
}

async fn navigate(browser: State, Json(body): Json<BrowserNavigate>) -> ApiResult<Option<Arrival>> {
    let destination =
        body.url.map(Destination::Url).or(body.history).ok_or(ApiError::bad_request("give a url or history"))?;
    let (limit, mut failure) = (page::timeout(body.timeout, CALL_TIMEOUT)?, None);
    let reply =
        run(&browser, &body.tab_id, async |tab| match tab.navigate(destination, body.wait_until, limit).await {
            // Here, arriving at the browser's error page counts as a navigation.
            Err(error @ Error::Navigation { .. }) => {
                failure = Some(error);
                tab.arrival(false).await.map(Some)
            }
            arrived => arrived,
        });
    let reply = reply.await?.message("Navigated");
    Ok(failure.into_iter().fold(reply, Reply::hint))
}

#[derive(Deserialize, JsonSchema)]
struct BrowserEvaluate {
    /// The active tab by default.
    tab_id: Option<String>,
    expression: String,
    #[serde(default)]
    await_promise: bool,
    /// Seconds; 30 by default.
    timeout: Option<f64>,
}

#[derive(Serialize, JsonSchema)]
struct BrowserEvaluation {
    value: Value,
    /// What the script threw.
    exception: Option<String>,
}

async fn evaluate(browser: State, Json(body): Json<BrowserEvaluate>) -> ApiResult<BrowserEvaluation> {
    let how = Evaluation { call_function: false, await_promise: body.await_promise, as_boolean: false };
    let limit = page::timeout(body.timeout, CALL_TIMEOUT)?;
    run(&browser, &body.tab_id, async |tab| match tab.evaluate(&body.expression, how, limit).await {
        Err(Error::Script(thrown)) => Ok(BrowserEvaluation { value: Value::Null, exception: Some(thrown) }),
        value => Ok(BrowserEvaluation { value: value?, exception: None }),
    })
    .await
}

#[derive(Deserialize, JsonSchema)]
struct BrowserSnapshot {
    /// The active tab by default.
    tab_id: Option<String>,
    /// Only what can be clicked or filled in.
    #[serde(default)]
    interactive_only: bool,
}

async fn snapshot(browser: State, Json(body): Json<BrowserSnapshot>) -> ApiResult<Node> {
    run(&browser, &body.tab_id, async |tab| tab.snapshot(body.interactive_only).await).await
}

#[derive(Deserialize, JsonSchema)]
struct BrowserElement {
    /// The active tab by default. The tab comes to the front.
    tab_id: Option<String>,
    /// From a snapshot.
    #[serde(rename = "ref")]
    reference: Option<String>,
    selector: Option<String>,
    /// Seconds to wait for the element; 5 by default.
    timeout: Option<f64>,
}

impl BrowserElement {
    fn locate(&self) -> Result<(Target, Duration)> {
        let target = match self.reference.as_deref().filter(|reference| !reference.is_empty()) {
            Some(reference) => Target::from_ref(reference)?,
            None => {
                Target::from_either(self.selector.clone(), None).ok_or(Error::invalid("give a ref or a selector"))?
            }
        };
        Ok((target, page::timeout(self.timeout, ELEMENT_TIMEOUT)?))
    }
}

async fn click(browser: State, Json(element): Json<BrowserElement>) -> ApiResult<()> {
    let (target, timeout) = element.locate()?;
    Ok(run(&browser, &element.tab_id, async |tab| tab.click(&target, Button::Left, 1, timeout).await)
        .await?
        .message("Clicked"))
}

#[derive(Deserialize, JsonSchema)]
struct BrowserFill {
    #[serde(flatten)]
    element: BrowserElement,
    /// Text, an option of a list, or `true` or `false` for a checkbox.
    value: String,
}

async fn fill(browser: State, Json(BrowserFill { element, value }): Json<BrowserFill>) -> ApiResult<()> {
    let (target, timeout) = element.locate()?;
    Ok(run(&browser, &element.tab_id, async |tab| tab.set_field(&target, &value.into(), timeout).await)
        .await?
        .message("Filled"))
}

#[derive(Deserialize, JsonSchema)]
struct BrowserUpload {
    #[serde(flatten)]
    element: BrowserElement,
    /// Files in the sandbox.
    paths: Vec<String>,
}

async fn upload(browser: State, Json(BrowserUpload { element, paths }): Json<BrowserUpload>) -> ApiResult<()> {
    let ((target, timeout), paths) = (element.locate()?, browser.paths(&paths)?);
    Ok(run(&browser, &element.tab_id, async |tab| tab.upload(&target, &paths, timeout).await)
        .await?
        .message("Uploaded"))
}

#[derive(Deserialize, JsonSchema)]
struct BrowserCommand {
    /// The active tab by default.
    tab_id: Option<String>,
    /// Such as `Page.printToPDF`.
    method: String,
    params: Option<Value>,
    /// Send it to the browser itself, not to a tab.
    #[serde(default)]
    browser: bool,
    /// Seconds; 30 by default.
    timeout: Option<f64>,
}

async fn cdp(browser: State, Json(body): Json<BrowserCommand>) -> ApiResult<Value> {
    let (params, limit) = (body.params.unwrap_or(json!({})), page::timeout(body.timeout, CALL_TIMEOUT)?);
    if !params.is_object() {
        return Err(ApiError::bad_request("params must be an object"));
    }
    let what = format!("waiting for the answer to {}", body.method);
    if body.browser {
        let session = browser.session().await?;
        return Ok(Reply::ok(
            crate::session::with_timeout(limit, &what, session.channel.call(&body.method, params)).await?,
        ));
    }
    run(&browser, &body.tab_id, async |tab| {
        let call = async { tab.channel.call(&body.method, params).await };
        // The guard would dismiss the dialog that this command is there to answer.
        if body.method == "Page.handleJavaScriptDialog" {
            tab.observe(limit, &what, call).await
        } else {
            tab.guard(limit, &what, call).await
        }
    })
    .await
}
