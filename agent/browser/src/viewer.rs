//! A person at `/browser-ui`. The page gets its picture and sends its mouse and keys through the DevTools relay. This
//! serves what that cannot: the state of the active tab, and the prompts that Chromium draws outside the picture.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::browser::Browser;
use crate::page::{Destination, WaitUntil};
use crate::session::Session;
use crate::tab::{CALL_TIMEOUT, Credentials, Stage, Tab};
use crate::{Error, Result, address};

pub const REFRESH_INTERVAL: Duration = Duration::from_millis(200);
const MAX_VIEWERS: usize = 16;
/// A page that does not answer for this long is shown as not responding.
const STUCK_AFTER: Duration = Duration::from_secs(5);
/// A page may open a file picker for this long after a click or a key.
const USER_ACTIVATION: Duration = Duration::from_secs(5);

#[derive(Deserialize)]
#[serde(tag = "method", content = "params", rename_all = "camelCase")]
pub enum Command {
    OpenTab {},
    CloseTab {
        tab: String,
    },
    ActivateTab {
        tab: String,
    },
    CompleteAddress {
        typed: String,
    },
    ReadClipboard {},
    Navigate {
        tab: String,
        url: Option<String>,
        history: Option<Destination>,
    },
    AnswerDialog {
        tab: String,
        accept: bool,
        text: String,
    },
    SignIn {
        tab: String,
        credentials: Option<Credentials>,
    },
    /// Sent ahead of clicks and keys, so that a file picker comes to the viewer and not to the desktop.
    ExpectInput {
        tab: String,
    },
    GiveFiles {
        tab: String,
        paths: Vec<String>,
    },
    Pick {
        tab: String,
        value: Option<String>,
    },
    ReadSelection {
        tab: String,
    },
    Paste {
        tab: String,
        text: String,
    },
}

/// What the active tab's page last said of itself.
#[derive(Default)]
struct Probe {
    tab: String,
    focus: Value,
    is_stuck: bool,
}

pub struct Viewer {
    browser: Arc<Browser>,
    session: Arc<Session>,
    probe: Mutex<Probe>,
}

impl Viewer {
    /// Starts Chromium if needed.
    pub async fn join(browser: &Arc<Browser>) -> Result<Self> {
        let session = browser.session().await?;
        let others = session.shared.viewers.fetch_add(1, Ordering::SeqCst);
        let viewer = Self { browser: browser.clone(), session, probe: Mutex::default() };
        if others >= MAX_VIEWERS {
            return Err(Error::Limit(format!("the browser has reached its limit of {MAX_VIEWERS} viewers")));
        }
        drop(viewer.session.apply_rules());
        Ok(viewer)
    }

    /// Fails once this run of Chromium has ended.
    pub async fn state(&self) -> Result<Value> {
        let tabs = self.session.describe_tabs().await?;
        let active = tabs.iter().find(|tab| tab.is_active).and_then(|tab| self.session.tab(&tab.id).ok());
        Ok(json!({"tabs": tabs, "active": active.map(|tab| self.describe(&tab))}))
    }

    fn describe(&self, tab: &Tab) -> Value {
        let (dialog, file_request) = (tab.shared.dialogs.describe(&tab.id), tab.file_pickers.lock().describe());
        let (state, probe) = (tab.state.borrow(), self.probe.lock());
        let is_current = probe.tab == tab.id && dialog.is_none() && !state.is_navigating && !state.crashed;
        json!({
            "id": tab.id,
            "url": state.url,
            "waitingFor": state.is_navigating.then_some(&state.destination),
            "isLoading": !state.crashed && (state.is_navigating || state.stage < Stage::Loaded),
            "failure": state.failure,
            "hasCrashed": state.crashed,
            "isStuck": is_current && probe.is_stuck,
            "focus": is_current.then_some(&probe.focus),
            "dialog": dialog,
            "challenge": state.challenge,
            "fileRequest": file_request,
        })
    }

    /// Keeps asking the active page about its focused element. No event reports an open picker, or a hang.
    pub async fn probe(&self) -> Infallible {
        loop {
            if let Some(tab) = self.session.front_tab() {
                let probe = |focus, is_stuck| Probe { tab: tab.id.clone(), focus, is_stuck };
                let found = tokio::select! {
                    biased;
                    () = tab.wait_until(|state| state.is_navigating || state.crashed) => Probe::default(),
                    () = tab.shared.dialogs.open_in(&tab.id) => Probe::default(),
                    () = self.session.front_tab_changed(Some(&tab.id)) => Probe::default(),
                    focus = tab.describe_focus() => probe(focus.unwrap_or_default(), false),
                    () = tokio::time::sleep(STUCK_AFTER) => probe(Value::Null, true),
                };
                *self.probe.lock() = found;
            }
            tokio::time::sleep(REFRESH_INTERVAL).await;
        }
    }

    pub async fn run(&self, command: Command) -> Result<Value> {
        let session = &self.session;
        match command {
            Command::OpenTab {} => return Ok(json!(session.new_tab().await?.id)),
            Command::CloseTab { tab } => session.close_tab(&*session.tab(&tab)?).await?,
            Command::ActivateTab { tab } => session.activate(&*session.tab(&tab)?).await?,
            Command::CompleteAddress { typed } => return Ok(json!(address::complete(&typed)?)),
            Command::ReadClipboard {} => {
                return Ok(json!(self.browser.desktop.clipboard().await.map_err(Error::invalid)?));
            }
            Command::Navigate { tab, url, history } => {
                let destination = url.map(Destination::Url).or(history).unwrap_or(Destination::Reload);
                self.navigate(&*session.tab(&tab)?, destination).await?;
            }
            Command::AnswerDialog { tab, accept, text } => session.shared.dialogs.answer_with(&tab, accept, &text),
            Command::SignIn { tab, credentials } => {
                let (tab, is_answered) = (session.tab(&tab)?, credentials.is_some());
                tab.answer_challenge(credentials);
                if is_answered {
                    let waiting_for = Some(tab.state.borrow())
                        .filter(|state| state.is_navigating)
                        .map(|state| state.destination.clone());
                    self.navigate(&tab, waiting_for.map_or(Destination::Reload, Destination::Url)).await?;
                }
            }
            Command::ExpectInput { tab } => {
                let tab = session.tab(&tab)?;
                let held_back = tab.intercept_file_pickers();
                let _ = on_page(&tab, tab.catch_up()).await;
                tokio::spawn(async move {
                    tokio::time::sleep(USER_ACTIVATION).await;
                    drop(held_back);
                });
            }
            Command::GiveFiles { tab, paths } => {
                let (tab, paths) = (session.tab(&tab)?, self.browser.paths(&paths)?);
                on_page(&tab, tab.answer_file_request(&paths)).await?;
            }
            Command::Pick { tab, value } => {
                let tab = session.tab(&tab)?;
                on_page(&tab, tab.pick(value.as_deref())).await?;
                *self.probe.lock() = Probe::default();
            }
            Command::ReadSelection { tab } => {
                let tab = session.tab(&tab)?;
                return on_page(&tab, tab.selected_text()).await;
            }
            Command::Paste { tab, text } => {
                let tab = session.tab(&tab)?;
                on_page(&tab, tab.paste(&text)).await?;
            }
        }
        Ok(Value::Null)
    }

    /// Fails only if Chromium refuses the address. The state tells how the rest went.
    async fn navigate(&self, tab: &Tab, destination: Destination) -> Result<()> {
        let hang_timeout = if self.probe.lock().is_stuck { REFRESH_INTERVAL } else { STUCK_AFTER };
        let navigating = tab.run_navigation(hang_timeout, tab.go(destination, WaitUntil::Commit));
        match tab.observe(CALL_TIMEOUT, "", navigating).await {
            Err(error @ Error::Invalid(_)) => Err(error),
            _ => Ok(()),
        }
    }
}

impl Drop for Viewer {
    fn drop(&mut self) {
        self.session.shared.viewers.fetch_sub(1, Ordering::SeqCst);
        drop(self.session.apply_rules());
    }
}

/// A dialog that the work opens, as a field's `change` handler may, is left for the person.
async fn on_page<T: Default>(tab: &Tab, work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::select! {
        biased;
        () = tab.wait_until(|state| state.crashed) => Err(Error::Crashed),
        outcome = tab.observe(STUCK_AFTER * 2, "waiting for the page to answer", work) => outcome,
        () = tab.shared.dialogs.open_in(&tab.id) => Ok(T::default()),
    }
}
