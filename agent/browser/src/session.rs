//! Our connection to one run of Chromium. It attaches to every tab, whoever opened it, and knows which is in front.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::future::join_all;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::cdp::{Channel, Event, items, text};
use crate::launch::profile;
use crate::origins::SCRATCH_PAGE;
use crate::rules::Rules;
use crate::shared::Shared;
use crate::tab::{CALL_TIMEOUT, Tab};
use crate::{Error, Result};

/// Tabs past this are not opened through the API.
pub const MAX_TABS: usize = 100;
/// A tab that is hung or half way to another page takes new rules late. Nobody waits for it longer than this.
const RULES_TIMEOUT: Duration = Duration::from_secs(5);
const POPUP_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Default)]
struct Tabs {
    /// In the order in which they were opened.
    open: Vec<Arc<Tab>>,
    /// The one that was in front last comes first.
    recent: Vec<Arc<Tab>>,
}

impl Tabs {
    fn activate(&mut self, id: &str) {
        self.recent.sort_by_key(|tab| tab.id != id);
    }
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct TabInfo {
    /// Its place among the open tabs, in the order in which they were opened.
    pub index: usize,
    /// Its CDP target id.
    pub id: String,
    pub title: String,
    pub url: String,
    #[serde(rename = "type")]
    pub kind: &'static str,
    pub is_active: bool,
}

pub struct Session {
    pub channel: Channel,
    pub endpoint: String,
    pub user_agent: String,
    pub shared: Arc<Shared>,
    listener: Arc<Listener>,
    /// Held while the active tab is looked up, so that calls which find none open only one.
    first_tab: tokio::sync::Mutex<()>,
}

/// What the connection's events change.
struct Listener {
    shared: Arc<Shared>,
    tabs: watch::Sender<Tabs>,
    has_visited_pages: AtomicBool,
}

impl Session {
    /// A new run is about to open its first tab, and this waits for it. An older one may have none.
    pub async fn connect(endpoint: &str, shared: Arc<Shared>, is_new_run: bool) -> Result<Arc<Self>> {
        let listener = Listener { shared: shared.clone(), tabs: Default::default(), has_visited_pages: false.into() };
        let listener = Arc::new(listener);
        let events = listener.clone();
        let channel = Channel::connect(endpoint, move |browser, event| events.on_event(browser, event)).await?;
        // New tabs are held until we have set them up, so that rules apply to their first request.
        let attach =
            json!({"autoAttach": true, "waitForDebuggerOnStart": true, "flatten": true, "filter": [{"type": "page"}]});
        let setup = async {
            let (version, ..) = tokio::try_join!(
                channel.call("Browser.getVersion", json!({})),
                channel.call("Browser.setDownloadBehavior", json!({"behavior": "default", "eventsEnabled": true})),
                channel.call("Target.setAutoAttach", attach),
            )?;
            let mut tabs = listener.tabs.subscribe();
            tokio::select! {
                _ = tabs.wait_for(|tabs| !is_new_run || !tabs.open.is_empty()) => Ok(version),
                () = channel.closed() => Err(Error::Disconnected("it ended while starting".into())),
            }
        };
        let version = with_timeout(CALL_TIMEOUT * 2, "waiting for the browser's first tab", setup).await;
        let user_agent = text(&version.inspect_err(|_| channel.close())?["userAgent"]).to_owned();
        Ok(Arc::new(Self {
            channel,
            endpoint: endpoint.to_owned(),
            user_agent,
            shared,
            listener,
            first_tab: Default::default(),
        }))
    }

    /// A command to the browser itself.
    pub async fn call(&self, method: &str, params: Value) -> Result<Value> {
        with_timeout(
            CALL_TIMEOUT,
            &format!("waiting for the browser to answer {method}"),
            self.channel.call(method, params),
        )
        .await
    }

    pub fn has_visited_pages(&self) -> bool {
        self.listener.has_visited_pages.load(Ordering::Relaxed)
    }

    pub fn tabs(&self) -> Vec<Arc<Tab>> {
        self.listener.tabs.borrow().open.clone()
    }

    pub fn tab(&self, id: &str) -> Result<Arc<Tab>> {
        self.tabs().into_iter().find(|tab| tab.id == id).ok_or_else(|| Error::NotFound(format!("no tab with id {id}")))
    }

    pub fn tab_at(&self, index: i64) -> Result<Arc<Tab>> {
        let tabs = self.tabs();
        let tab = usize::try_from(index).ok().and_then(|index| tabs.get(index)).cloned();
        tab.ok_or_else(|| {
            Error::NotFound(format!("no tab with index {index}: {} are open, numbered from 0", tabs.len()))
        })
    }

    /// `None` after the last window has been closed.
    pub fn front_tab(&self) -> Option<Arc<Tab>> {
        self.listener.tabs.borrow().recent.first().cloned()
    }

    /// Returns once another tab than this one is in front.
    pub async fn front_tab_changed(&self, from: Option<&str>) {
        let mut tabs = self.listener.tabs.subscribe();
        let _ = tabs.wait_for(|tabs| tabs.recent.first().map(|tab| tab.id.as_str()) != from).await;
    }

    /// Opens an empty tab if there is none.
    pub async fn active_tab(&self) -> Result<Arc<Tab>> {
        let _turn = self.first_tab.lock().await;
        match self.front_tab() {
            Some(tab) => Ok(tab),
            None => self.new_tab().await,
        }
    }

    /// Opens an empty tab if there is none.
    pub async fn list_tabs(&self) -> Result<Vec<TabInfo>> {
        self.active_tab().await?;
        self.describe_tabs().await
    }

    pub async fn describe_tabs(&self) -> Result<Vec<TabInfo>> {
        let targets = self.call("Target.getTargets", json!({})).await?;
        let tabs = self.listener.tabs.borrow();
        let describe = |(index, tab): (usize, &Arc<Tab>)| {
            let target = items(&targets["targetInfos"]).iter().find(|target| target["targetId"] == tab.id);
            let field = |name: &str| target.map_or("", |target| text(&target[name])).to_owned();
            let is_active = tabs.recent.first().is_some_and(|active| active.id == tab.id);
            TabInfo { index, id: tab.id.clone(), title: field("title"), url: field("url"), kind: "page", is_active }
        };
        Ok(tabs.open.iter().enumerate().map(describe).collect())
    }

    pub async fn describe(&self, tab: &Tab) -> Result<TabInfo> {
        self.describe_tabs().await?.into_iter().find(|info| info.id == tab.id).ok_or(Error::Closed)
    }

    /// Opens an empty tab, which becomes the active one.
    pub async fn new_tab(&self) -> Result<Arc<Tab>> {
        if self.tabs().len() >= MAX_TABS {
            return Err(Error::Limit(format!("the limit of {MAX_TABS} tabs is reached; close one first")));
        }
        if self.front_tab().is_none() {
            let closed_at = *self.shared.tab_closed_at.lock();
            tokio::time::sleep_until(closed_at + profile::SAVE_DELAY).await;
            profile::forget_tabs(&self.shared.profile);
        }
        let created = self.call("Target.createTarget", json!({"url": "about:blank"})).await?;
        let id = text(&created["targetId"]);
        self.wait_for_tabs("waiting for the new tab", |tabs| tabs.open.iter().any(|tab| tab.id == id)).await?;
        let tab = self.tab(id)?;
        // Until it has answered once, it may tell us nothing of its navigations.
        tab.observe(CALL_TIMEOUT, "waiting for the new tab", tab.channel.call("Runtime.getIsolateId", json!({})))
            .await?;
        Ok(tab)
    }

    pub async fn activate(&self, tab: &Tab) -> Result<()> {
        self.call("Target.activateTarget", json!({"targetId": tab.id})).await?;
        self.listener.tabs.send_modify(|tabs| tabs.activate(&tab.id));
        Ok(())
    }

    /// The window closes with its last tab, so that one is replaced by an empty one.
    pub async fn close_tab(&self, tab: &Tab) -> Result<()> {
        if self.tabs().len() == 1 {
            self.new_tab().await?;
        }
        let successor = self.listener.tabs.borrow().recent.iter().find(|other| other.id != tab.id).cloned();
        if let Some(successor) = successor {
            self.activate(&successor).await?;
        }
        self.call("Target.closeTarget", json!({"targetId": tab.id})).await?;
        self.wait_for_tabs("closing the tab", |tabs| tabs.open.iter().all(|other| other.id != tab.id)).await
    }

    /// The index of a tab that is not among `known`. One that a page has asked for may take a moment to appear.
    pub async fn wait_for_new_tab(&self, known: &[Arc<Tab>], is_expected: bool) -> Option<usize> {
        let find = |tabs: &Tabs| tabs.open.iter().rposition(|tab| known.iter().all(|old| old.id != tab.id));
        if is_expected {
            let _ = tokio::time::timeout(POPUP_TIMEOUT, self.wait_for_tabs("", |tabs| find(tabs).is_some())).await;
        }
        find(&self.listener.tabs.borrow())
    }

    async fn wait_for_tabs(&self, what: &str, condition: impl FnMut(&Tabs) -> bool) -> Result<()> {
        let mut tabs = self.listener.tabs.subscribe();
        with_timeout(CALL_TIMEOUT, what, async { tabs.wait_for(condition).await.map(drop).map_err(|_| Error::Closed) })
            .await
    }

    /// Changes the routes or headers, and returns once the open tabs follow them.
    pub async fn change_rules(&self, change: impl FnOnce(&mut Rules) -> Result<()>) -> Result<()> {
        change(&mut self.shared.rules.lock())?;
        let _ = tokio::time::timeout(RULES_TIMEOUT, self.apply_rules()).await;
        Ok(())
    }

    /// Sends at once. The result completes when every tab has answered.
    pub fn apply_rules(&self) -> impl Future<Output = Vec<Result<Value>>> + use<> {
        let rules = self.shared.rules.lock();
        join_all(self.tabs().iter().map(|tab| rules.apply_to(&tab.channel, self.shared.has_viewers())))
    }
}

impl Listener {
    fn on_event(&self, browser: &Channel, Event { method, params, session }: Event) {
        match session {
            Some(session) => self.on_tab_event(browser, &session, &method, params),
            None if method == "Target.attachedToTarget" => self.attach(browser, &params),
            None if method == "Target.detachedFromTarget" => self.detach(text(&params["sessionId"])),
            None => self.shared.downloads.on_event(&method, &params),
        }
    }

    fn attach(&self, browser: &Channel, attached: &Value) {
        let (target, channel) = (&attached["targetInfo"], browser.session(text(&attached["sessionId"])));
        let id = text(&target["targetId"]);
        // A second session, which someone asked for with a raw command, is not a second tab.
        let is_known = self.tabs.borrow().open.iter().any(|tab| tab.id == id);
        if target["type"] == "page" && target["url"] != SCRATCH_PAGE && !is_known {
            let tab = Arc::new(Tab::attach(id, text(&target["url"]), channel.clone(), self.shared.clone()));
            self.shared.origins.visit(text(&target["url"]));
            self.tabs.send_modify(|tabs| {
                tabs.open.push(tab.clone());
                tabs.recent.insert(0, tab);
            });
        }
        channel.send_and_forget("Runtime.runIfWaitingForDebugger", json!({}));
    }

    fn detach(&self, session: &str) {
        let Some(gone) = self.find(session) else { return };
        *self.shared.tab_closed_at.lock() = tokio::time::Instant::now();
        self.tabs.send_modify(|tabs| {
            tabs.open.retain(|tab| tab.id != gone.id);
            tabs.recent.retain(|tab| tab.id != gone.id);
        });
        self.shared.dialogs.closed(&gone.id);
        gone.state.send_modify(|state| state.closed = true);
    }

    fn on_tab_event(&self, browser: &Channel, session: &str, method: &str, params: Value) {
        let Some(tab) = self.find(session) else { return };
        match method {
            "Fetch.requestPaused" => {
                let (command, answer) = self.shared.rules.lock().decide(&params);
                tab.channel.send_and_forget(command, answer);
            }
            "Runtime.bindingCalled" if params["name"] == crate::tab::REPORT_BINDING => match text(&params["payload"]) {
                "application" => browser.send_and_forget("Target.detachFromTarget", json!({"sessionId": session})),
                _ => self.tabs.send_modify(|tabs| tabs.activate(&tab.id)),
            },
            "Page.frameNavigated" if self.shared.origins.visit(text(&params["frame"]["url"])) => {
                self.has_visited_pages.store(true, Ordering::Relaxed);
            }
            _ => self.shared.requests.on_event(method, &params),
        }
        tab.on_event(method, params);
    }

    fn find(&self, session: &str) -> Option<Arc<Tab>> {
        self.tabs.borrow().open.iter().find(|tab| tab.channel.session_id() == Some(session)).cloned()
    }
}

pub async fn with_timeout<T>(limit: Duration, what: &str, work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(limit, work).await.map_err(|_| Error::timeout(what, limit))?
}
