//! Reading and scrolling the page as a whole.

use std::time::Duration;

use sandyard_markdown::Bullet;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::tab::{CALL_TIMEOUT, Tab};
use crate::{Error, Result};

/// The most elements, links or matches that one call lists.
pub(super) const MAX_ELEMENTS: usize = 2000;
const WHAT: &str = "waiting for the page to answer";

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "PageSize")]
pub struct Size {
    pub width: u32,
    pub height: u32,
}

/// CSS pixels from the top left corner of the viewport.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct BoundingBox {
    x: f64,
    y: f64,
    width: f64,
    height: f64,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct ListedElement {
    /// Names it in `click` and `fill`, until the next listing or navigation.
    pub index: usize,
    pub tag: String,
    role: Option<String>,
    pub text: String,
    pub placeholder: Option<String>,
    pub href: Option<String>,
    #[serde(rename = "type")]
    pub kind: Option<String>,
    is_visible: bool,
    is_enabled: bool,
    bounding_box: BoundingBox,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "PageTextMatch")]
pub struct Match {
    /// The keyword with the text around it.
    text: String,
    tag: String,
    bounding_box: BoundingBox,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Article {
    title: String,
    url: String,
    #[serde(rename(deserialize = "html"))]
    #[schemars(rename = "markdown")]
    pub markdown: String,
}

#[derive(Debug, Deserialize)]
pub struct Scrolled {
    pub moved: i64,
    pub at_bottom: bool,
}

impl Tab {
    async fn read<T: DeserializeOwned>(&self, name: &str, arguments: &[Value]) -> Result<T> {
        self.guard(CALL_TIMEOUT, WHAT, self.call_in_main_frame(name, arguments)).await
    }

    async fn read_all<T: DeserializeOwned>(&self, name: &str, arguments: &[Value]) -> Result<T> {
        self.guard(CALL_TIMEOUT, WHAT, self.call_in_all_frames(name, arguments)).await
    }

    pub async fn text(&self) -> Result<String> {
        self.read_all("pageText", &[]).await
    }

    /// With `outer`, the whole document; otherwise what is inside `<html>`.
    pub async fn html(&self, outer: bool) -> Result<String> {
        self.read("pageHtml", &[json!(outer)]).await
    }

    pub async fn elements(&self) -> Result<Vec<ListedElement>> {
        self.guard(CALL_TIMEOUT, WHAT, async {
            // If the document goes meanwhile, the next one is listed.
            let _ = self.reveal_closed_roots(&self.id).await;
            self.call_in_main_frame("listElements", &[json!(MAX_ELEMENTS)]).await
        })
        .await
    }

    pub async fn links(&self) -> Result<Value> {
        self.read_all("links", &[json!(MAX_ELEMENTS)]).await
    }

    pub async fn find_text(&self, keyword: &str) -> Result<Vec<Match>> {
        if keyword.trim().is_empty() {
            return Err(Error::invalid("the keyword is empty"));
        }
        self.read_all("findText", &[json!(keyword), json!(MAX_ELEMENTS)]).await
    }

    /// The kind of captcha that waits for a person, if any does.
    pub async fn captcha(&self) -> Result<Option<String>> {
        self.read("pendingCaptcha", &[]).await
    }

    /// `None` if the page does not answer soon. A dialog is left open.
    pub async fn viewport(&self, timeout: Duration) -> Option<Size> {
        self.observe(timeout, "", self.call_in_main_frame("viewport", &[])).await.ok()
    }

    /// All that a person sees, but for the menus around an article.
    pub async fn markdown(&self) -> Result<Article> {
        let mut page: Article = self.read_all("visibleDocument", &[]).await?;
        let html = std::mem::take(&mut page.markdown);
        let converted = tokio::task::spawn_blocking(move || sandyard_markdown::from_html(&html, Bullet::Dash)).await;
        let failed = |cause: &dyn std::fmt::Display| Error::Script(format!("cannot convert the page: {cause}"));
        let markdown = converted.map_err(|error| failed(&error))?.map_err(|error| failed(&error))?;
        Ok(Article { markdown, ..page })
    }

    pub async fn scroll_by(&self, x: i64, y: i64) -> Result<Scrolled> {
        self.act(Duration::ZERO, self.call_in_main_frame("scrollPage", &[json!("scrollBy"), json!(x), json!(y)])).await
    }

    pub async fn scroll_to(&self, x: i64, y: i64) -> Result<Scrolled> {
        self.act(Duration::ZERO, self.call_in_main_frame("scrollPage", &[json!("scrollTo"), json!(x), json!(y)])).await
    }
}
