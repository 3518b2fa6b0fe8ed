//! Cookies in both versions, and the saved state of `/v1`.

use sandyard_core::{ApiResult, Json, Query, Reply};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Api, App, State, v1};
use crate::cookies::Cookie;
use crate::storage::StateSummary;
use crate::{Error, Result};

pub fn register(api: &mut Api) {
    api.get("/v1/browser/cookies", get_v1).summary("The browser's cookies");
    api.post("/v1/browser/cookies", set_v1).summary("Set cookies");
    api.delete("/v1/browser/cookies", delete_v1).summary("Delete the cookies that match, or all");
    api.get("/v2/browser/cookies", get_v2).summary("The browser's cookies");
    api.post("/v2/browser/cookies", set_v2).summary("Set cookies");
    api.delete("/v2/browser/cookies", delete_v2).summary("Delete the cookies that match, or with `all` every one");
    api.post("/v1/browser/state/save", save).summary("Write cookies and local storage to a file");
    api.post("/v1/browser/state/load", load).summary("Add cookies and local storage from a file");
}

#[derive(Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default)]
struct CookieFilter {
    /// Only cookies that would be sent to one of these, separated by commas.
    urls: Option<String>,
    /// Only cookies that would be sent here.
    url: Option<String>,
    /// When reading, any part of the domain. When deleting, all of it.
    domain: Option<String>,
    name: Option<String>,
    /// Delete every cookie.
    all: bool,
}

impl CookieFilter {
    async fn find(&self, browser: &App, domain_matches: fn(&str, &str) -> bool) -> Result<Vec<Cookie>> {
        let urls = self.urls.iter().flat_map(|urls| urls.split(',')).chain(self.url.as_deref());
        let urls: Vec<&str> = urls.filter(|url| !url.trim().is_empty()).collect();
        let mut cookies = browser.session().await?.cookies(&urls).await?;
        cookies.retain(|cookie| {
            let domain = cookie.domain.as_deref().unwrap_or_default();
            self.name.as_ref().is_none_or(|name| *name == cookie.name)
                && self.domain.as_ref().is_none_or(|wanted| domain_matches(domain, &wanted.to_lowercase()))
        });
        Ok(cookies)
    }

    async fn get(&self, browser: &App) -> Result<Vec<Cookie>> {
        self.find(browser, |domain, wanted| domain.contains(wanted)).await
    }

    /// A blank address would otherwise match every cookie. An empty name is that of a nameless cookie.
    fn refuse_blanks(&self) -> Result<()> {
        for (field, value) in [("urls", &self.urls), ("url", &self.url), ("domain", &self.domain)] {
            if value.as_ref().is_some_and(|value| value.split(',').all(|part| part.trim().is_empty())) {
                return Err(Error::invalid(format!("{field} is blank; to delete every cookie, give all=true")));
            }
        }
        Ok(())
    }

    async fn delete(&self, browser: &App) -> Result<CookieCount> {
        self.refuse_blanks()?;
        let session = browser.session().await?;
        if self.all || *self == Self::default() {
            let count = session.cookies(&[]).await?.len();
            return session.call("Storage.clearCookies", json!({})).await.map(|_| CookieCount { count });
        }
        let cookies = self
            .find(browser, |domain, wanted| domain.trim_start_matches('.') == wanted.trim_start_matches('.'))
            .await?;
        session.delete_cookies(&cookies).await.map(|()| CookieCount { count: cookies.len() })
    }
}

#[derive(Serialize, JsonSchema)]
struct CookieCount {
    count: usize,
}

#[derive(Deserialize, JsonSchema)]
struct NewCookies {
    cookies: Vec<Cookie>,
}

impl NewCookies {
    async fn set(&self, browser: &App) -> Result<CookieCount> {
        browser.session().await?.set_cookies(&self.cookies).await.map(|()| CookieCount { count: self.cookies.len() })
    }
}

async fn get_v1(browser: State, Query(filter): Query<CookieFilter>) -> ApiResult<Vec<Cookie>> {
    v1(filter.get(&browser)).await
}

async fn get_v2(browser: State, Query(filter): Query<CookieFilter>) -> ApiResult<Vec<Cookie>> {
    Ok(Reply::ok(filter.get(&browser).await?))
}

async fn set_v1(browser: State, Json(body): Json<NewCookies>) -> ApiResult<CookieCount> {
    v1(body.set(&browser)).await
}

async fn set_v2(browser: State, Json(body): Json<NewCookies>) -> ApiResult<CookieCount> {
    Ok(Reply::ok(body.set(&browser).await?))
}

async fn delete_v1(browser: State, Query(filter): Query<CookieFilter>) -> ApiResult<CookieCount> {
    v1(filter.delete(&browser)).await
}

async fn delete_v2(browser: State, Query(filter): Query<CookieFilter>) -> ApiResult<CookieCount> {
    if filter == CookieFilter::default() {
        return Err(Error::invalid("give a name, url or domain, or all=true").into());
    }
    Ok(Reply::ok(filter.delete(&browser).await?))
}

#[derive(Deserialize, JsonSchema)]
struct BrowserStateFile {
    path: String,
}

async fn save(browser: State, Json(body): Json<BrowserStateFile>) -> ApiResult<StateSummary> {
    v1(async { browser.session().await?.save_state(&browser.path(&body.path)?).await }).await
}

async fn load(browser: State, Json(body): Json<BrowserStateFile>) -> ApiResult<StateSummary> {
    v1(async { browser.session().await?.load_state(&browser.path(&body.path)?).await }).await
}
