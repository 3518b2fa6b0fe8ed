//! Local storage, and the file that carries it with the cookies. It has the form of Playwright's storage state.

use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use crate::cdp::{Channel, Event, text};
use crate::cookies::Cookie;
use crate::origins::SCRATCH_PAGE;
use crate::session::{Session, with_timeout};
use crate::tab::CALL_TIMEOUT;
use crate::{Error, Result, address, files, page};

const MAX_STATE_BYTES: u64 = 64 << 20;

#[derive(Debug, Serialize, Deserialize)]
struct Saved {
    cookies: Vec<Cookie>,
    #[serde(default)]
    origins: Vec<OriginStorage>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct OriginStorage {
    origin: String,
    #[serde(default)]
    local_storage: Vec<Item>,
}

#[derive(Debug, Serialize, Deserialize)]
struct Item {
    name: String,
    value: String,
}

/// How much a state file holds.
#[derive(Debug, Serialize, JsonSchema)]
pub struct StateSummary {
    path: String,
    cookies: usize,
    origins: usize,
}

impl Session {
    pub async fn save_state(&self, path: &Path) -> Result<StateSummary> {
        let mut saved = Saved { cookies: self.cookies(&[]).await?, origins: Vec::new() };
        let origins = self.shared.origins.list();
        let mut scratch = ScratchPage::open(&self.endpoint).await?;
        for origin in origins {
            let read = "Object.keys(localStorage).map((name) => ({name, value: localStorage.getItem(name)}))";
            let local_storage: Vec<Item> = match scratch.run_at(&origin, read).await {
                // A policy can block an origin that was visited before.
                Err(Error::Navigation { .. }) => continue,
                items => page::decode(items?)?,
            };
            saved.origins.extend((!local_storage.is_empty()).then_some(OriginStorage { origin, local_storage }));
        }
        files::write_json(path, &saved).await?;
        Ok(saved.summary(path))
    }

    /// Adds to what the browser already holds.
    pub async fn load_state(&self, path: &Path) -> Result<StateSummary> {
        let content = files::read(path, MAX_STATE_BYTES).await?;
        let not_a_state =
            |cause: String| Error::invalid(format!("{} is not a saved browser state: {cause}", path.display()));
        let saved: Saved = serde_json::from_slice(content.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&content))
            .map_err(|error| not_a_state(error.to_string()))?;
        if let Some(stored) = saved.origins.iter().find(|stored| address::origin(&stored.origin).is_none()) {
            return Err(not_a_state(format!("{:?} is not an origin", stored.origin)));
        }
        self.set_cookies(&saved.cookies).await?;
        let mut scratch = ScratchPage::open(&self.endpoint).await?;
        for OriginStorage { origin, local_storage } in &saved.origins {
            let write =
                format!("for (const {{name, value}} of {}) localStorage.setItem(name, value)", json!(local_storage));
            scratch.run_at(origin, &write).await?;
            self.shared.origins.visit(origin);
        }
        Ok(saved.summary(path))
    }
}

impl Saved {
    fn summary(&self, path: &Path) -> StateSummary {
        StateSummary { path: path.display().to_string(), cookies: self.cookies.len(), origins: self.origins.len() }
    }
}

/// A hidden page whose every request we answer, so that it can stand at any origin and no site hears of it.
/// It closes with its connection.
struct ScratchPage {
    page: Channel,
    commits: mpsc::UnboundedReceiver<String>,
}

impl ScratchPage {
    async fn open(endpoint: &str) -> Result<Self> {
        let (committed, commits) = mpsc::unbounded_channel();
        let on_event = move |browser: &Channel, Event { method, params, session }| match (method.as_str(), session) {
            ("Fetch.requestPaused", Some(session)) => {
                let body = BASE64_STANDARD.encode("<!doctype html>");
                let answer = json!({"requestId": params["requestId"], "responseCode": 200, "body": body});
                browser.session(&session).send_and_forget("Fetch.fulfillRequest", answer);
            }
            ("Page.frameNavigated", _) => drop(committed.send(text(&params["frame"]["loaderId"]).to_owned())),
            _ => {}
        };
        let opening = async {
            let browser = Channel::connect(endpoint, on_event).await?;
            let target = browser.call("Target.createTarget", json!({"url": SCRATCH_PAGE, "hidden": true})).await?;
            let attach = json!({"targetId": target["targetId"], "flatten": true});
            let page = browser.session(text(&browser.call("Target.attachToTarget", attach).await?["sessionId"]));
            page.call("Page.enable", json!({})).await?;
            page.send_and_forget("Network.enable", json!({}));
            page.send_and_forget("Network.setBypassServiceWorker", json!({"bypass": true}));
            page.call("Fetch.enable", json!({})).await?;
            Ok(Self { page, commits })
        };
        with_timeout(CALL_TIMEOUT, "opening a page for local storage", opening).await
    }

    async fn run_at(&mut self, origin: &str, script: &str) -> Result<Value> {
        let running = async {
            let started = self.page.call("Page.navigate", json!({"url": origin})).await?;
            if let Some(reason) = started["errorText"].as_str() {
                return Err(Error::Navigation { url: origin.to_owned(), reason: reason.to_owned() });
            }
            while self.commits.recv().await.is_some_and(|loader| started["loaderId"] != loader) {}
            let answer =
                self.page.call("Runtime.evaluate", json!({"expression": script, "returnByValue": true})).await?;
            Ok(page::outcome(answer)?["value"].take())
        };
        with_timeout(CALL_TIMEOUT, &format!("reaching the local storage of {origin}"), running).await
    }
}
