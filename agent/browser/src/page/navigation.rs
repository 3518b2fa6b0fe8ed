//! Going to an address or through the history, and waiting for the page to load.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::cdp::{items, text};
use crate::tab::{Stage, Tab};
use crate::{Error, Result, address};

/// The network is idle once no request has been in progress for this long.
const QUIET_PERIOD: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum WaitUntil {
    #[default]
    Load,
    DomContentLoaded,
    NetworkIdle,
    Commit,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Destination {
    Back,
    Forward,
    Reload,
    #[serde(skip)]
    Url(String),
}

/// Where a navigation ended.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Arrival {
    /// After any redirects.
    pub url: String,
    pub title: String,
    /// The document's HTTP status.
    pub status: Option<u64>,
    pub frame_id: String,
    /// The address gave a file, which goes to `~/Downloads`. The tab stays where it was.
    pub is_download: bool,
}

impl Tab {
    /// `None` if the history has no entry in that direction.
    pub async fn navigate(
        &self,
        destination: Destination,
        until: WaitUntil,
        limit: Duration,
    ) -> Result<Option<Arrival>> {
        let what = match &destination {
            Destination::Url(url) => format!("waiting for {} to load", crate::shortened(url)),
            _ => "waiting for the page to load".to_owned(),
        };
        let navigating = async {
            self.begin_action();
            self.go(destination, until).await
        };
        self.guard_navigation(limit, &what, navigating).await
    }

    /// A navigation with no limit, which leaves dialogs alone.
    pub async fn go(&self, destination: Destination, until: WaitUntil) -> Result<Option<Arrival>> {
        let moves = self.state.borrow().moves;
        let is_download = match destination {
            Destination::Url(url) => self.open(&address::complete(&url)?).await?,
            history => {
                if !self.traverse(&history).await? {
                    return Ok(None);
                }
                self.wait_until(|state| state.moves > moves && !state.is_navigating).await;
                let failure = self.state.borrow().failure.clone();
                if let Some(reason) = failure {
                    return Err(Error::Navigation { url: self.url(), reason });
                }
                false
            }
        };
        if !is_download {
            self.loaded(until).await;
        }
        self.arrival(is_download).await.map(Some)
    }

    pub async fn arrival(&self, is_download: bool) -> Result<Arrival> {
        // The browser knows the title too, and answers even if the page has begun to hang.
        let target = self.channel.call("Target.getTargetInfo", json!({})).await?;
        let (state, title) = (self.state.borrow(), text(&target["targetInfo"]["title"]).to_owned());
        Ok(Arrival { url: state.url.clone(), title, status: state.status, frame_id: self.id.clone(), is_download })
    }

    /// Returns once the new document has committed, or with `true` if a download began in its place.
    async fn open(&self, url: &str) -> Result<bool> {
        let failed = |reason: &str| Error::Navigation { url: crate::shortened(url), reason: reason.to_owned() };
        let started = match self.channel.call("Page.navigate", json!({"url": url})).await {
            Err(Error::Protocol { message, .. }) => return Err(Error::invalid(failed(&message))),
            started => started?,
        };
        let reason = started["errorText"].as_str().filter(|reason| !reason.is_empty());
        match (started["loaderId"].as_str(), reason) {
            _ if started["isDownload"] == true => return Ok(true),
            (_, Some("net::ERR_ABORTED")) => {}
            (Some(loader), _) => self.wait_until(|state| state.loaders.iter().any(|seen| seen == loader)).await,
            (None, _) => self.wait_until(|state| !state.is_navigating).await,
        }
        // An error status with no body is still the site's answer.
        reason
            .filter(|reason| *reason != "net::ERR_HTTP_RESPONSE_CODE_FAILURE")
            .map_or(Ok(false), |reason| Err(failed(reason)))
    }

    async fn traverse(&self, direction: &Destination) -> Result<bool> {
        let step = match direction {
            Destination::Back => -1,
            Destination::Forward => 1,
            _ => return self.channel.call("Page.reload", json!({})).await.map(|_| true),
        };
        let history = self.channel.call("Page.getNavigationHistory", json!({})).await?;
        let position = usize::try_from(history["currentIndex"].as_i64().unwrap_or_default() + step).ok();
        let Some(entry) = position.and_then(|position| items(&history["entries"]).get(position)) else {
            return Ok(false);
        };
        self.channel.call("Page.navigateToHistoryEntry", json!({"entryId": entry["id"]})).await.map(|_| true)
    }

    pub(super) async fn loaded(&self, until: WaitUntil) {
        let stage = match until {
            WaitUntil::Commit => return,
            WaitUntil::DomContentLoaded => Stage::Parsed,
            WaitUntil::Load | WaitUntil::NetworkIdle => Stage::Loaded,
        };
        self.wait_until(|state| state.stage >= stage).await;
        if matches!(until, WaitUntil::NetworkIdle) {
            self.network_idle().await;
        }
    }

    async fn network_idle(&self) {
        loop {
            self.wait_until(|state| state.requests.is_empty()).await;
            let requested = self.state.borrow().requested;
            if tokio::time::timeout(QUIET_PERIOD, self.wait_until(|state| state.requested > requested)).await.is_err() {
                return;
            }
        }
    }
}
