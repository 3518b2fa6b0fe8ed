//! What a tab's pages have logged.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering};

use jiff::Timestamp;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

use crate::cdp::{items, text};
use crate::shortened;

const KEPT_MESSAGES: usize = 1000;

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct ConsoleMessage {
    /// `log`, `warning`, `error` and so on. An uncaught exception is an `error`.
    #[serde(rename = "type")]
    kind: String,
    text: String,
    /// The script that logged it.
    url: Option<String>,
    /// Seconds since the Unix epoch.
    timestamp: f64,
    #[serde(skip)]
    number: u64,
}

#[derive(Default)]
pub struct Console {
    messages: Mutex<VecDeque<ConsoleMessage>>,
    next_number: AtomicU64,
}

impl Console {
    pub fn log(&self, call: &Value) {
        let words: Vec<String> = items(&call["args"]).iter().map(show).collect();
        self.push(text(&call["type"]), &words.join(" "), &call["stackTrace"]["callFrames"][0]["url"]);
    }

    pub fn log_exception(&self, thrown: &Value) {
        let details = &thrown["exceptionDetails"];
        self.push("error", &format!("{} {}", text(&details["text"]), show(&details["exception"])), &details["url"]);
    }

    fn push(&self, kind: &str, text: &str, url: &Value) {
        let url = url.as_str().filter(|url| !url.is_empty()).map(shortened);
        let timestamp = Timestamp::now().as_duration().as_secs_f64();
        let mut messages = self.messages.lock();
        let number = self.next_number.fetch_add(1, Ordering::Relaxed);
        if messages.len() == KEPT_MESSAGES {
            messages.pop_front();
        }
        messages.push_back(ConsoleMessage { kind: kind.to_owned(), text: shortened(text), url, timestamp, number });
    }

    /// Oldest first.
    pub fn messages(&self, clear: bool) -> Vec<ConsoleMessage> {
        let mut messages = self.messages.lock();
        if clear { messages.drain(..).collect() } else { messages.iter().cloned().collect() }
    }

    /// Forgets this message and the earlier ones.
    pub fn forget_through(&self, last: &ConsoleMessage) {
        self.messages.lock().retain(|message| message.number > last.number);
    }
}

/// A JavaScript value much as the DevTools console prints it.
pub fn show(object: &Value) -> String {
    let properties = items(&object["preview"]["properties"]).iter();
    match object.get("value") {
        Some(Value::String(text)) => text.clone(),
        Some(value) => value.to_string(),
        None if object["subtype"] == "array" => {
            format!("[{}]", properties.map(|item| text(&item["value"])).collect::<Vec<_>>().join(", "))
        }
        None if object["className"] == "Object" && object["preview"].is_object() => {
            let pairs = properties.map(|field| format!("{}: {}", text(&field["name"]), text(&field["value"])));
            format!("{{{}}}", pairs.collect::<Vec<_>>().join(", "))
        }
        None => object["description"].as_str().unwrap_or(text(&object["type"])).to_owned(),
    }
}
