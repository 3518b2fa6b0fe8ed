//! Waiting for something to happen in a tab.

use std::path::Path;
use std::time::Duration;

use serde::Deserialize;
use serde_json::json;
use tokio::time::Instant;

use super::{Evaluation, WaitUntil};
use crate::address::UrlPattern;
use crate::downloads::Download;
use crate::requests::Request;
use crate::tab::{Stage, Tab};
use crate::{Error, Result, files};

const POLL_INTERVAL: Duration = Duration::from_millis(25);
/// The timeout of one poll that runs our own script. It leaves time to end a hung script first.
const POLL_TIMEOUT: Duration = Duration::from_secs(15);
/// The caller's expression gets the time that is left, but at least this.
const MIN_EXPRESSION_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Presence {
    Attached,
    Detached,
    #[default]
    Visible,
    Hidden,
}

impl Tab {
    /// Whether `holds` became true in time. Each poll is a separate call, so a dialog or hang is dealt with.
    /// `poll_timeout` computes one poll's timeout from the time that is left.
    async fn poll<F>(
        &self,
        limit: Duration,
        interval: Duration,
        poll_timeout: fn(Duration) -> Duration,
        holds: impl Fn() -> F,
    ) -> Result<bool>
    where
        F: Future<Output = Result<bool>>,
    {
        let deadline = Instant::now() + limit;
        loop {
            let left = deadline.saturating_duration_since(Instant::now());
            match self.guard_poll(poll_timeout(left), holds()).await {
                Some(Ok(true)) => return Ok(true),
                Some(Err(error)) if !error.is_navigation_race() => return Err(error),
                _ if Instant::now() >= deadline => return Ok(false),
                _ => tokio::time::sleep_until(deadline.min(Instant::now() + interval.max(POLL_INTERVAL))).await,
            }
        }
    }

    pub async fn wait_for_selector(&self, selector: &str, wanted: Presence, limit: Duration) -> Result<()> {
        let holds = || async {
            let now: Presence = self.call_in_main_frame("presence", &[json!(selector)]).await?;
            Ok(match wanted {
                Presence::Attached => now != Presence::Detached,
                Presence::Hidden => now != Presence::Visible,
                _ => now == wanted,
            })
        };
        let what = format!("waiting for selector {selector:?} to be {}", format!("{wanted:?}").to_lowercase());
        self.poll(limit, POLL_INTERVAL, |_| POLL_TIMEOUT, holds).await?.then_some(()).ok_or(Error::timeout(what, limit))
    }

    pub async fn wait_for_function(&self, source: &str, interval: Duration, limit: Duration) -> Result<()> {
        let holds = || async {
            Ok(self.run_script(source, Evaluation { as_boolean: true, ..Evaluation::PLAYWRIGHT }).await? == true)
        };
        self.poll(limit, interval, |left| left.max(MIN_EXPRESSION_TIMEOUT), holds)
            .await?
            .then_some(())
            .ok_or(Error::timeout("waiting for the expression to be true", limit))
    }

    /// Whether the page is free of captchas in time.
    pub async fn wait_for_captcha(&self, interval: Duration, limit: Duration) -> Result<bool> {
        self.poll(
            limit,
            interval,
            |_| POLL_TIMEOUT,
            || async { Ok(self.call_in_main_frame::<Option<String>>("pendingCaptcha", &[]).await?.is_none()) },
        )
        .await
    }

    pub async fn wait_for_load(&self, until: WaitUntil, limit: Duration) -> Result<()> {
        self.observe(limit, "waiting for the page to load", async {
            self.wait_until(|state| !state.is_navigating).await;
            self.loaded(until).await;
            Ok(())
        })
        .await
    }

    pub async fn wait_for_url(&self, pattern: &UrlPattern, limit: Duration) -> Result<()> {
        self.observe(limit, &format!("waiting for a URL that matches {:?}", pattern.text), async {
            self.wait_until(|state| pattern.matches(&state.url) && state.stage == Stage::Loaded).await;
            Ok(())
        })
        .await
    }

    /// A request of any tab, made since the last action began.
    pub async fn wait_for_request(&self, pattern: &UrlPattern, answered: bool, limit: Duration) -> Result<Request> {
        let what =
            format!("waiting for a {} that matches {:?}", if answered { "response" } else { "request" }, pattern.text);
        self.observe(limit, &what, async {
            self.shared.requests.wait_for(pattern, answered).await.ok_or(Error::Closed)
        })
        .await
    }

    /// A download of any tab, begun since the last action. It is also copied to `copy`.
    pub async fn wait_for_download(&self, copy: Option<&Path>, limit: Duration) -> Result<Download> {
        // A tab that was opened for a download closes by itself, so this wait does not end with the tab.
        let next = tokio::time::timeout(limit, self.shared.downloads.next()).await;
        let mut download = next.map_err(|_| Error::timeout("waiting for a download", limit))?;
        let Some(path) = &download.path else {
            return Err(Error::Navigation { url: download.url, reason: "the download failed or was cancelled".into() });
        };
        if let Some(copy) = copy {
            files::copy(path, copy).await?;
            download.path = Some(copy.to_owned());
        }
        Ok(download)
    }
}
