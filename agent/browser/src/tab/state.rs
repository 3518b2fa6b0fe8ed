//! What a tab's events have told us about its document.

use std::collections::{HashSet, VecDeque};

use serde_json::Value;

use super::sign_in::Challenge;
use crate::cdp::text;

const KEPT_LOADERS: usize = 16;
const MAX_TRACKED_REQUESTS: usize = 10_000;

/// How far the document has loaded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    Committed,
    Parsed,
    #[default]
    Loaded,
}

#[derive(Default)]
pub struct State {
    pub url: String,
    /// The HTTP status of the last document.
    pub status: Option<u64>,
    pub stage: Stage,
    /// A navigation has begun and not yet committed. Meanwhile Chromium holds back commands for the page.
    pub is_navigating: bool,
    /// Where the latest navigation set out for.
    pub destination: String,
    /// The site asks for a password, in a prompt that Chromium draws outside the page.
    pub challenge: Option<Challenge>,
    /// Counts new documents, and changes of address within one.
    pub moves: u64,
    /// The loaders of the latest documents.
    pub loaders: VecDeque<String>,
    /// Why the document is Chromium's error page.
    pub failure: Option<String>,
    pub requests: HashSet<String>,
    /// Counts the requests begun.
    pub requested: u64,
    /// Counts the tabs that its pages have asked for.
    pub popups: u64,
    pub crashed: bool,
    pub closed: bool,
    /// A script of this document has had to be ended.
    pub(super) has_hung: bool,
    next_status: Option<u64>,
    next_challenge: Option<Challenge>,
    last_failure: Option<String>,
}

impl State {
    pub(super) fn at(url: &str) -> Self {
        Self { url: url.to_owned(), ..Self::default() }
    }

    /// Whether the event was of any interest.
    pub(super) fn follow(&mut self, method: &str, params: &Value, is_main_frame: bool) -> bool {
        match method {
            "Page.frameRequestedNavigation" if is_main_frame && params["disposition"] == "currentTab" => {
                self.is_navigating = true
            }
            "Page.windowOpen" => self.popups += 1,
            "Page.frameStartedNavigating" if is_main_frame => {
                (self.is_navigating, self.destination) = (true, text(&params["url"]).to_owned());
            }
            "Page.frameNavigated" => self.commit(&params["frame"]),
            "Page.navigatedWithinDocument" if is_main_frame => {
                self.url = text(&params["url"]).to_owned();
                self.is_navigating = false;
                self.moves += 1;
            }
            "Page.domContentEventFired" => self.stage = self.stage.max(Stage::Parsed),
            "Page.loadEventFired" => self.stage = Stage::Loaded,
            "Page.frameStoppedLoading" if is_main_frame => (self.stage, self.is_navigating) = (Stage::Loaded, false),
            "Page.downloadWillBegin" if is_main_frame => self.is_navigating = false,
            "Inspector.targetCrashed" => (self.crashed, self.is_navigating) = (true, false),
            "Inspector.targetReloadedAfterCrash" => self.crashed = false,
            "Network.requestWillBeSent" if params["type"] != "EventSource" && params["loaderId"] != "" => {
                self.requested += 1;
                if self.requests.len() < MAX_TRACKED_REQUESTS {
                    self.requests.insert(text(&params["requestId"]).to_owned());
                }
            }
            "Network.responseReceived" if is_main_frame && params["type"] == "Document" => {
                self.next_status = params["response"]["status"].as_u64();
                self.next_challenge = Challenge::in_response(&params["response"]);
            }
            "Network.loadingFinished" | "Network.loadingFailed" => {
                self.requests.remove(text(&params["requestId"]));
                if params["type"] == "Document" {
                    self.last_failure = params["errorText"].as_str().map(str::to_owned);
                }
            }
            _ => return false,
        }
        true
    }

    fn commit(&mut self, frame: &Value) {
        let unreachable = frame["unreachableUrl"].as_str();
        self.url = unreachable
            .map_or_else(|| format!("{}{}", text(&frame["url"]), text(&frame["urlFragment"])), str::to_owned);
        self.failure = unreachable.map(|_| self.last_failure.take().unwrap_or_else(|| "it cannot be reached".into()));
        self.status = self.next_status.take().filter(|_| self.url.starts_with("http"));
        self.challenge = self.next_challenge.take().filter(|_| unreachable.is_some());
        (self.stage, self.is_navigating, self.crashed, self.has_hung) = (Stage::Committed, false, false, false);
        self.moves += 1;
        self.requests.retain(|request| frame["loaderId"] == *request);
        self.loaders.push_front(text(&frame["loaderId"]).to_owned());
        self.loaders.truncate(KEPT_LOADERS);
    }
}
