//! The browser's cookies, in the form that Playwright gives them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::session::Session;
use crate::tab::CALL_TIMEOUT;
use crate::{Error, Result, address, page};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Cookie {
    pub name: String,
    value: String,
    /// When setting one, give this or `domain`.
    #[serde(skip_serializing_if = "Option::is_none")]
    url: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub domain: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    path: Option<String>,
    /// Seconds since the Unix epoch; -1 for a cookie that ends with the browser.
    #[serde(default = "session_expiry", alias = "expirationDate", alias = "expiry")]
    expires: f64,
    #[serde(default, alias = "http_only")]
    http_only: bool,
    #[serde(default)]
    secure: bool,
    /// `Strict`, `Lax` or `None`.
    #[serde(alias = "same_site", skip_serializing_if = "Option::is_none")]
    same_site: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    partition_key: Option<Value>,
}

fn session_expiry() -> f64 {
    -1.0
}

impl Cookie {
    fn to_parameter(&self) -> Result<Value> {
        let mut cookie = self.clone();
        match (&cookie.url, &cookie.domain) {
            (None, None) => {
                return Err(Error::invalid(format!("the cookie {:?} needs a url or a domain", cookie.name)));
            }
            (None, Some(_)) => drop(cookie.path.get_or_insert("/".into())),
            (Some(url), _) => cookie.url = Some(address::complete(url)?),
        }
        // Extensions that export cookies have spellings of their own.
        cookie.same_site = match cookie.same_site.as_deref().map(str::to_lowercase).as_deref() {
            None | Some("unspecified") => None,
            Some("strict") => Some("Strict".into()),
            Some("lax") => Some("Lax".into()),
            Some("none" | "no_restriction") => Some("None".into()),
            Some(other) => return Err(Error::invalid(format!("sameSite is Strict, Lax or None, not {other:?}"))),
        };
        if cookie.same_site.as_deref() == Some("None")
            && !cookie.secure
            && cookie.url.as_ref().is_none_or(|url| !url.starts_with("https:"))
        {
            return Err(Error::invalid(format!(
                "the cookie {:?} has sameSite None, so it must be secure",
                cookie.name
            )));
        }
        if let Some(Value::String(site)) = &cookie.partition_key {
            cookie.partition_key = Some(json!({"topLevelSite": site, "hasCrossSiteAncestor": true}));
        }
        Ok(json!(cookie))
    }
}

impl Session {
    /// Those that would be sent to one of `urls`, or all if there are none.
    pub async fn cookies(&self, urls: &[&str]) -> Result<Vec<Cookie>> {
        let mut answer = if urls.is_empty() {
            self.call("Storage.getCookies", json!({})).await?
        } else {
            let urls = urls.iter().map(|url| address::complete(url)).collect::<Result<Vec<_>>>()?;
            let tab = self.active_tab().await?;
            tab.observe(CALL_TIMEOUT, "reading cookies", tab.channel.call("Network.getCookies", json!({"urls": urls})))
                .await?
        };
        let mut cookies: Vec<Cookie> = page::decode(answer["cookies"].take())?;
        for cookie in &mut cookies {
            cookie.same_site.get_or_insert("Lax".into());
        }
        Ok(cookies)
    }

    pub async fn set_cookies(&self, cookies: &[Cookie]) -> Result<()> {
        let cookies = cookies.iter().map(Cookie::to_parameter).collect::<Result<Vec<_>>>()?;
        match self.call("Storage.setCookies", json!({"cookies": cookies})).await {
            Err(Error::Protocol { message, .. }) => {
                Err(Error::invalid(format!("the browser refused the cookies: {message}")))
            }
            set => set.map(drop),
        }
    }

    pub async fn delete_cookies(&self, cookies: &[Cookie]) -> Result<()> {
        let expired: Vec<Cookie> = cookies.iter().map(|cookie| Cookie { expires: 1.0, ..cookie.clone() }).collect();
        self.set_cookies(&expired).await
    }
}
