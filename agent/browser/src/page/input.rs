//! Mouse and keyboard events, which a page cannot tell from a person's.

use std::time::Duration;

use futures::future::try_join_all;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Size;
use crate::keys::{self, Key};
use crate::tab::{CALL_TIMEOUT, Stage, Tab};
use crate::{Error, Result};

/// How long an action waits for the page that it led to. Past that it has still succeeded.
const SETTLE_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_CLICKS: u8 = 10;
const MAX_CHORD_KEYS: usize = 16;
const MAX_TYPED_CHARACTERS: usize = 10_000;
/// What one typed character adds to the limit of its call.
const KEYSTROKE_ALLOWANCE: Duration = Duration::from_millis(50);

/// CSS pixels from the top left corner of the page's viewport.
#[derive(Clone, Copy, Debug)]
pub struct Point {
    pub x: f64,
    pub y: f64,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "PageButton")]
pub enum Button {
    #[default]
    Left,
    Right,
    Middle,
}

impl Tab {
    /// Runs input on the tab, in front and by itself, then waits for any navigation that it began.
    pub(super) async fn act<T>(&self, timeout: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
        let acting = async {
            let _turn = self.input.lock().await;
            self.begin_action();
            let _no_picker = self.intercept_file_pickers();
            tokio::try_join!(self.channel.call("Page.bringToFront", json!({})), self.catch_up())?;
            let before = self.state.borrow().moves;
            let value = work.await?;
            let settled = async {
                let _ = self.call_export(&self.id, "nextTask", Vec::new(), true).await;
                self.wait_until(|state| {
                    !state.is_navigating && (state.moves == before || state.stage >= Stage::Parsed)
                })
                .await;
                Ok(())
            };
            let _ = self.observe(SETTLE_TIMEOUT, "", settled).await;
            Ok(value)
        };
        self.guard(timeout + CALL_TIMEOUT, "waiting for the page to take the input", acting).await
    }

    /// Input events can overtake other commands on their way to the page. This returns once the page has processed
    /// those.
    pub async fn catch_up(&self) -> Result<()> {
        tokio::select! {
            answer = self.channel.call("Runtime.getIsolateId", json!({})) => answer.map(drop),
            () = self.wait_until(|state| state.is_navigating) => Ok(()),
        }
    }

    /// Sends events in order without waiting between them. The last may well close the tab.
    async fn dispatch(&self, method: &str, events: Vec<Value>) -> Result<()> {
        let sent = try_join_all(events.into_iter().map(|event| self.channel.call(method, event)));
        tokio::select! {
            biased;
            () = self.wait_until(|state| state.closed) => Ok(()),
            sent = sent => sent.map(drop),
        }
    }

    /// Moves the pointer there and clicks `count` times, which may be none.
    pub(super) async fn send_clicks(&self, Point { x, y }: Point, button: Button, count: u8) -> Result<()> {
        if count > MAX_CLICKS {
            return Err(Error::invalid(format!("click_count is limited to {MAX_CLICKS}")));
        }
        let mut events = vec![json!({"type": "mouseMoved", "x": x, "y": y})];
        for count in 1..=count {
            for (kind, buttons) in [("mousePressed", 1 << button as u8), ("mouseReleased", 0)] {
                events.push(
                    json!({"type": kind, "x": x, "y": y, "button": button, "buttons": buttons, "clickCount": count}),
                );
            }
        }
        self.dispatch("Input.dispatchMouseEvent", events).await
    }

    /// Presses the keys in order and releases them in reverse.
    pub(super) async fn send_keys(&self, keys: &[Key]) -> Result<()> {
        let event = |kind: &str, key: &Key, modifiers: u8| {
            let Key { name, code, virtual_code, text, .. } = key.with(modifiers);
            let text = if kind == "keyDown" { text } else { String::new() };
            json!({
                "type": kind, "key": name, "code": code, "windowsVirtualKeyCode": virtual_code,
                "text": text, "modifiers": modifiers,
            })
        };
        let (mut events, mut held) = (Vec::new(), 0);
        for key in keys {
            held |= key.modifier;
            events.push(event("keyDown", key, held));
        }
        for key in keys.iter().rev() {
            held &= !key.modifier;
            events.push(event("keyUp", key, held));
        }
        self.dispatch("Input.dispatchKeyEvent", events).await
    }

    pub(super) async fn send_text(&self, text: &str) -> Result<()> {
        self.dispatch("Input.insertText", vec![json!({"text": text})]).await
    }

    /// With a `count` of 0 it only hovers.
    pub async fn click_at(&self, point: Point, button: Button, count: u8) -> Result<()> {
        self.act(Duration::ZERO, async {
            let Size { width, height } = self.call_in_main_frame("viewport", &[]).await?;
            if !(0.0..width.into()).contains(&point.x) || !(0.0..height.into()).contains(&point.y) {
                let Point { x, y } = point;
                return Err(Error::invalid(format!("({x}, {y}) is outside the page's viewport of {width}x{height}")));
            }
            self.send_clicks(point, button, count).await
        })
        .await
    }

    /// Presses keys together. Each name may itself be a combination, such as `Control+A`.
    pub async fn press(&self, names: &[String]) -> Result<()> {
        let keys = names.iter().map(|name| keys::combination(name)).collect::<Result<Vec<_>>>()?.concat();
        if !(1..=MAX_CHORD_KEYS).contains(&keys.len()) {
            return Err(Error::invalid(format!("give 1 to {MAX_CHORD_KEYS} keys")));
        }
        self.act(Duration::ZERO, self.send_keys(&keys)).await
    }

    /// Types into whatever has the focus, key by key.
    pub async fn type_text(&self, text: &str, delay: Duration) -> Result<()> {
        let text = text.replace("\r\n", "\n");
        let count = text.chars().count();
        if count > MAX_TYPED_CHARACTERS {
            return Err(Error::Limit(format!("typing is limited to {MAX_TYPED_CHARACTERS} characters; use fill")));
        }
        let typing = async {
            for character in text.chars().map(String::from) {
                match Key::named(&character) {
                    Ok(key) if key.virtual_code != 0 && character != "\t" => self.send_keys(&[key]).await?,
                    _ => self.send_text(&character).await?,
                }
                if !delay.is_zero() {
                    tokio::time::sleep(delay).await;
                }
            }
            Ok(())
        };
        self.act(((delay + KEYSTROKE_ALLOWANCE) * count as u32).min(super::MAX_TIMEOUT), typing).await
    }
}
