//! The JavaScript dialogs that are open. Each stops its own tab, and every tab that shares its process.

use std::collections::HashMap;

use serde_json::{Value, json};
use tokio::sync::watch;

use crate::cdp::{Channel, text};
use crate::shortened;

struct Dialog {
    channel: Channel,
    kind: String,
    message: String,
    default_text: String,
}

/// By the id of their tab.
#[derive(Default)]
pub struct Dialogs(watch::Sender<HashMap<String, Dialog>>);

impl Dialogs {
    pub fn opened(&self, tab: &str, channel: &Channel, event: &Value) {
        let (kind, message) = (text(&event["type"]).to_owned(), shortened(text(&event["message"])));
        let default_text = shortened(text(&event["defaultPrompt"]));
        self.0.send_modify(|open| {
            open.retain(|_, dialog| !dialog.channel.is_closed());
            open.insert(tab.to_owned(), Dialog { channel: channel.clone(), kind, message, default_text });
        });
    }

    pub fn closed(&self, tab: &str) {
        self.0.send_if_modified(|open| open.remove(tab).is_some());
    }

    /// The tab's dialog, for a person to answer.
    pub fn describe(&self, tab: &str) -> Option<Value> {
        let open = self.0.borrow();
        let Dialog { kind, message, default_text, .. } = open.get(tab).filter(|dialog| !dialog.channel.is_closed())?;
        Some(json!({"kind": kind, "message": message, "defaultText": default_text}))
    }

    /// Only a DevTools session that saw a dialog open can answer it, so a person's answer goes through ours.
    pub fn answer_with(&self, tab: &str, accept: bool, text: &str) {
        self.0.send_if_modified(|open| {
            let Some(Dialog { channel, .. }) = open.remove(tab) else { return false };
            channel.send_and_forget("Page.handleJavaScriptDialog", json!({"accept": accept, "promptText": text}));
            true
        });
    }

    pub async fn open_in(&self, tab: &str) {
        let _ = self.0.subscribe().wait_for(|open| open.contains_key(tab)).await;
    }

    pub async fn any_open(&self) {
        let _ = self.0.subscribe().wait_for(|open| !open.is_empty()).await;
    }

    /// Answers one tab's dialog, or all, as Playwright does: a page may be left, and every other question gets a no.
    /// Returns what the caller should be told.
    pub fn answer(&self, only: Option<&str>) -> Option<String> {
        let mut notice = None;
        self.0.send_if_modified(|open| {
            for (_, Dialog { channel, kind, message, .. }) in
                open.extract_if(|tab, _| only.is_none_or(|only| only == tab))
            {
                let accept = kind == "beforeunload";
                channel.send_and_forget("Page.handleJavaScriptDialog", json!({"accept": accept}));
                if !accept {
                    notice = Some(format!("Dismissed the page's {kind} dialog: {message:?}"));
                }
            }
            false
        });
        notice
    }
}
