//! Tabs. `/v1` names them by index or by id, and `/v2` by id.

use sandyard_core::{ApiResult, Json, Path, Reply};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Api, App, State, v1};
use crate::page::{Destination, WaitUntil};
use crate::session::{Session, TabInfo};
use crate::tab::{CALL_TIMEOUT, Tab};
use crate::{Error, Result, address};

pub fn register(api: &mut Api) {
    api.get("/v1/browser/tabs", list_v1).summary("The open tabs, oldest first");
    api.post("/v1/browser/tabs", create_v1).summary("Open a tab, which becomes the active one");
    api.delete("/v1/browser/tabs/{index}", close_v1).summary("Close a tab, by index or id");
    api.put("/v1/browser/tabs/{index}/activate", activate_v1).summary("Bring a tab to the front, by index or id");
    api.post("/v1/browser/tabs/{index}/activate", activate_v1).summary("Bring a tab to the front, by index or id");
    api.get("/v2/browser/tabs", list_v2).summary("The open tabs, the active one first");
    api.post("/v2/browser/tabs", create_v2).summary("Open a tab, which becomes the active one");
    api.delete("/v2/browser/tabs/{tab_id}", close_v2).summary("Close a tab");
    api.post("/v2/browser/tabs/{tab_id}/activate", activate_v2).summary("Bring a tab to the front");
}

async fn list_v1(browser: State) -> ApiResult<Vec<TabInfo>> {
    v1(async { browser.session().await?.list_tabs().await }).await
}

async fn list_v2(browser: State) -> ApiResult<Vec<TabInfo>> {
    let mut tabs = browser.session().await?.list_tabs().await?;
    tabs.sort_by_key(|tab| !tab.is_active);
    Ok(Reply::ok(tabs))
}

#[derive(Deserialize, JsonSchema)]
struct NewTab {
    /// An empty page by default.
    url: Option<String>,
}

/// The tab stays open if its page does not load, so the reason comes beside it.
pub async fn open(browser: &App, url: Option<&str>) -> Result<(TabInfo, Option<Error>)> {
    let url = url.filter(|url| !url.is_empty()).map(address::complete).transpose()?;
    let session = browser.session().await?;
    let tab = session.new_tab().await?;
    let failure = match url {
        Some(url) => tab.navigate(Destination::Url(url), WaitUntil::Load, CALL_TIMEOUT).await.err(),
        None => None,
    };
    Ok((session.describe(&tab).await?, failure))
}

async fn create_v1(browser: State, Json(body): Json<NewTab>) -> ApiResult<TabInfo> {
    Ok(match open(&browser, body.url.as_deref()).await.map_err(super::v1_error)? {
        (tab, Some(failure)) => Reply::failed(failure.code(), failure, Some(tab)),
        (tab, None) => Reply::ok(tab),
    })
}

async fn create_v2(browser: State, Json(body): Json<NewTab>) -> ApiResult<TabInfo> {
    let (tab, failure) = open(&browser, body.url.as_deref()).await?;
    Ok(failure.into_iter().fold(Reply::ok(tab), Reply::hint))
}

async fn by_id(browser: &App, id: &str, work: impl AsyncFnOnce(&Session, &Tab) -> Result<()>) -> ApiResult<()> {
    let session = browser.session().await?;
    Ok(Reply::ok(work(&session, &*session.tab(id)?).await?))
}

async fn by_index_or_id(
    browser: &App,
    name: &str,
    work: impl AsyncFnOnce(&Session, &Tab) -> Result<()>,
) -> ApiResult<()> {
    let Ok(index) = name.parse() else { return by_id(browser, name, work).await };
    v1(async {
        let session = browser.session().await?;
        work(&session, &*session.tab_at(index)?).await
    })
    .await
}

async fn close_v1(browser: State, Path(name): Path<String>) -> ApiResult<()> {
    by_index_or_id(&browser, &name, Session::close_tab).await
}

async fn activate_v1(browser: State, Path(name): Path<String>) -> ApiResult<()> {
    by_index_or_id(&browser, &name, Session::activate).await
}

async fn close_v2(browser: State, Path(id): Path<String>) -> ApiResult<()> {
    by_id(&browser, &id, Session::close_tab).await
}

async fn activate_v2(browser: State, Path(id): Path<String>) -> ApiResult<()> {
    by_id(&browser, &id, Session::activate).await
}
