//! One tab, and where each of its events goes. `state` is what they have told us, and `guard` keeps a dialog, a hang
//! or a crash from blocking calls. `sign_in` answers a site's request for a password. `document` is what the tab
//! remembers of its current document.

mod document;
mod guard;
mod sign_in;
mod state;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::cdp::{Channel, text};
use crate::console::Console;
use crate::shared::Shared;
pub use document::{FilePickers, FileRequest, Refs, World};
pub use sign_in::Credentials;
pub use state::{Stage, State};

/// The limit of a call that has no `timeout` of its own.
pub const CALL_TIMEOUT: Duration = Duration::from_secs(30);
/// The name of the JavaScript world in which our scripts run, unseen by the page.
pub const WORLD: &str = "sandyard";
/// The function that `report.js` calls.
pub const REPORT_BINDING: &str = "sandyardReport";
/// What Chromium keeps of response bodies for `Network.getResponseBody`.
const BODY_BUFFER_BYTES: usize = 8 << 20;
const FILE_NOTICE: &str = "The page asked for a file, and no picker was shown. Upload one to the same element, or \
                           click the element on the desktop to get the picker.";

pub struct Tab {
    /// Its target id, which is also that of its main frame.
    pub id: String,
    pub channel: Channel,
    pub shared: Arc<Shared>,
    pub state: watch::Sender<State>,
    pub console: Console,
    /// The latest frame of a screencast, as base64.
    pub frame: watch::Sender<Option<String>>,
    /// Our scripts, by frame.
    pub(crate) worlds: Mutex<HashMap<String, World>>,
    /// What the snapshots of this document have named.
    pub(crate) refs: Mutex<Refs>,
    /// Two callers' keys and clicks must not interleave.
    pub(crate) input: tokio::sync::Mutex<()>,
    pub(crate) file_pickers: Arc<Mutex<FilePickers>>,
    /// What a person typed for the next request for a password.
    credentials: Mutex<Option<Credentials>>,
    answered_dialog: Mutex<Option<String>>,
    calls: AtomicUsize,
    /// The calls that the page has begun to work on. A long script may be theirs.
    running: Arc<AtomicUsize>,
}

impl Tab {
    pub fn attach(id: &str, url: &str, channel: Channel, shared: Arc<Shared>) -> Self {
        channel.send_and_forget("Page.enable", json!({"enableFileChooserOpenedEvent": true}));
        channel.send_and_forget("Inspector.enable", json!({}));
        channel.send_and_forget("Runtime.enable", json!({}));
        channel.send_and_forget(
            "Network.enable",
            json!({"maxTotalBufferSize": BODY_BUFFER_BYTES, "maxPostDataSize": 16 << 10}),
        );
        channel.send_and_forget("Runtime.addBinding", json!({"name": REPORT_BINDING, "executionContextName": WORLD}));
        let script =
            json!({"source": include_str!("../../scripts/report.js"), "worldName": WORLD, "runImmediately": true});
        channel.send_and_forget("Page.addScriptToEvaluateOnNewDocument", script);
        drop(shared.rules.lock().apply_to(&channel, shared.has_viewers()));
        Self {
            id: id.to_owned(),
            channel,
            shared,
            state: watch::Sender::new(State::at(url)),
            console: Console::default(),
            frame: watch::Sender::default(),
            worlds: Mutex::default(),
            refs: Mutex::default(),
            input: tokio::sync::Mutex::default(),
            file_pickers: Arc::default(),
            credentials: Mutex::default(),
            answered_dialog: Mutex::default(),
            calls: AtomicUsize::new(0),
            running: Arc::default(),
        }
    }

    pub fn url(&self) -> String {
        self.state.borrow().url.clone()
    }

    pub fn on_event(&self, method: &str, mut params: Value) {
        match method {
            "Runtime.consoleAPICalled" => self.console.log(&params),
            "Runtime.exceptionThrown" => self.console.log_exception(&params),
            "Runtime.executionContextsCleared" => self.worlds.lock().clear(),
            "Page.javascriptDialogOpening" => {
                self.shared.dialogs.opened(&self.id, &self.channel, &params);
                // At other times a dialog is left for the person or CDP client that caused it.
                if self.calls.load(Ordering::SeqCst) > 0 {
                    self.answer_dialogs(Some(&self.id));
                }
            }
            "Page.javascriptDialogClosed" => self.shared.dialogs.closed(&self.id),
            "Page.fileChooserOpened" => {
                if self.file_pickers.lock().opened(&params) && self.calls.load(Ordering::SeqCst) > 0 {
                    *self.answered_dialog.lock() = Some(FILE_NOTICE.to_owned());
                }
            }
            "Fetch.authRequired" => self.on_challenge(&params),
            "Page.frameDetached" => self.forget_frame(text(&params["frameId"])),
            "Page.screencastFrame" => {
                self.channel.send_and_forget("Page.screencastFrameAck", json!({"sessionId": params["sessionId"]}));
                self.frame.send_replace(serde_json::from_value(params["data"].take()).ok());
            }
            "Page.frameNavigated" if params["frame"]["id"] != self.id => {
                self.forget_frame(text(&params["frame"]["id"]))
            }
            _ => {
                if method == "Page.frameNavigated" {
                    self.refs.lock().clear();
                    self.file_pickers.lock().dismiss();
                    self.worlds.lock().clear();
                }
                self.state.send_if_modified(|state| state.follow(method, &params, params["frameId"] == self.id));
            }
        }
    }

    fn forget_frame(&self, frame: &str) {
        self.worlds.lock().remove(frame);
        self.refs.lock().retain(|_, owner| **owner != *frame);
    }

    fn answer_dialogs(&self, only: Option<&str>) {
        if let Some(notice) = self.shared.dialogs.answer(only) {
            *self.answered_dialog.lock() = Some(notice);
        }
    }

    /// Tells, once, of the last dialog that was dismissed or file picker that was held back.
    pub fn take_dialog_notice(&self) -> Option<String> {
        self.answered_dialog.lock().take()
    }

    pub async fn wait_until(&self, condition: impl FnMut(&State) -> bool) {
        let _ = self.state.subscribe().wait_for(condition).await;
    }
}
