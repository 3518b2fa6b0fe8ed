//! The actions of `/v1/browser/actions` and `/v2/computer/actions`, and the steps that they stand for.

use std::time::Duration;

use sandyard_core::Reply;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::accessibility::NodeAction;
use crate::error::{Error, Result};
use crate::input::{Step, Target};
use crate::x11::keys;
use crate::x11::pointer::Button;
use crate::x11::windows::WindowChange;

const NUMBER_FIELDS: [&str; 8] = ["x", "y", "x_offset", "y_offset", "num_clicks", "dx", "dy", "duration"];

// An action with the name that it was asked for by. A doc comment would replace the schema's description.
#[derive(Deserialize, JsonSchema)]
#[serde(try_from = "Map<String, Value>")]
#[schemars(with = "Action", inline)]
pub struct Requested {
    pub name: String,
    pub action: Action,
}

impl TryFrom<Map<String, Value>> for Requested {
    type Error = serde_json::Error;

    /// Serde buffers a tagged enum's fields, out of reach of the lenient reader, so `"5"` and `5.0` are fixed here.
    fn try_from(mut fields: Map<String, Value>) -> Result<Self, Self::Error> {
        for (_, value) in fields.iter_mut().filter(|(name, _)| NUMBER_FIELDS.contains(&name.as_str())) {
            if let Some(number) = value.as_f64().or_else(|| value.as_str()?.parse().ok()).filter(|n| n.is_finite()) {
                *value = if number.fract() == 0.0 { (number as i64).into() } else { number.into() };
            }
        }
        let name = fields.get("action_type").and_then(Value::as_str).unwrap_or_default().to_owned();
        Ok(Self { name, action: serde_json::from_value(fields.into())? })
    }
}

/// One input to the desktop. Positions are screen pixels from the top left.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(tag = "action_type", rename_all = "SCREAMING_SNAKE_CASE")]
#[schemars(rename = "DesktopAction")]
pub enum Action {
    MoveTo {
        x: f64,
        y: f64,
    },
    MoveRel {
        x_offset: f64,
        y_offset: f64,
    },
    /// Clicks where the pointer is, unless both `x` and `y` are given.
    Click {
        x: Option<f64>,
        y: Option<f64>,
        button: Option<Button>,
        num_clicks: Option<u32>,
    },
    RightClick {
        x: Option<f64>,
        y: Option<f64>,
    },
    DoubleClick {
        x: Option<f64>,
        y: Option<f64>,
    },
    MouseDown {
        button: Option<Button>,
    },
    MouseUp {
        button: Option<Button>,
    },
    /// Drags with the left button from where the pointer is.
    DragTo {
        x: f64,
        y: f64,
    },
    DragRel {
        x_offset: f64,
        y_offset: f64,
    },
    /// Turns the wheel by notches, at most 100. A positive `dy` scrolls up, and a positive `dx` right.
    Scroll {
        dx: Option<i32>,
        dy: Option<i32>,
    },
    /// Enters text in any script. With `use_clipboard` false, it is always typed key by key.
    Typing {
        text: String,
        use_clipboard: Option<bool>,
    },
    /// Presses and releases a key such as `enter`, `esc`, `pageup`, `f5` or `a`.
    Press {
        key: String,
    },
    KeyDown {
        key: String,
    },
    KeyUp {
        key: String,
    },
    /// Presses keys together, such as `["ctrl", "l"]`.
    Hotkey {
        keys: Vec<String>,
    },
    /// Waits for this many seconds.
    Wait {
        duration: f64,
    },
    SetClipboard {
        text: String,
    },
    WindowActivate {
        window_id: WindowId,
    },
    WindowMinimize {
        window_id: WindowId,
    },
    NodeFocus {
        node_id: String,
    },
    /// Does one of the accessibility node's `actions`, by default the first.
    NodeInvoke {
        node_id: String,
        action: Option<String>,
    },
    NodeSetValue {
        node_id: String,
        value: String,
    },
}

/// A window's id as it was listed. Models also send it as a number.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(untagged)]
#[schemars(with = "String", inline)]
pub enum WindowId {
    Text(String),
    Number(u32),
}

/// Where the two versions of the API differ.
#[derive(Clone, Copy, PartialEq)]
pub enum Version {
    /// `TYPING` pastes all text, and `WAIT` may be long.
    V1,
    /// `TYPING` pastes only text that is not ASCII.
    V2,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "DesktopActionResult")]
pub struct Performed {
    status: &'static str,
    action_performed: String,
}

impl Action {
    pub fn into_step(self, version: Version) -> Result<Step> {
        let click = |x, y, button, times| Step::Click { at: Target::if_given(x, y), button, times };
        let offset = |right, down| Target::FromPointer { right, down };
        Ok(match self {
            Self::MoveTo { x, y } => Step::Move(Target::At { x, y }),
            Self::MoveRel { x_offset, y_offset } => Step::Move(offset(x_offset, y_offset)),
            Self::Click { x, y, button, num_clicks } => {
                click(x, y, button.unwrap_or_default(), num_clicks.unwrap_or(1))
            }
            Self::RightClick { x, y } => click(x, y, Button::Right, 1),
            Self::DoubleClick { x, y } => click(x, y, Button::Left, 2),
            Self::MouseDown { button } => Step::ButtonDown(button.unwrap_or_default()),
            Self::MouseUp { button } => Step::ButtonUp(button.unwrap_or_default()),
            Self::DragTo { x, y } => Step::Drag { from: None, to: Target::At { x, y } },
            Self::DragRel { x_offset, y_offset } => Step::Drag { from: None, to: offset(x_offset, y_offset) },
            Self::Scroll { dx, dy } => Step::Scroll { right: dx.unwrap_or(0), up: dy.unwrap_or(0) },
            Self::Typing { text, use_clipboard } => {
                let paste = use_clipboard.unwrap_or(true) && (version == Version::V1 || !text.is_ascii());
                Step::Type { text, paste, pause: Duration::ZERO }
            }
            Self::Press { key } => Step::Tap(keys::combination(&[key])?),
            Self::KeyDown { key } => Step::KeyDown(keys::combination(&[key])?),
            Self::KeyUp { key } => Step::KeyUp(keys::combination(&[key])?),
            Self::Hotkey { keys } => Step::Tap(keys::combination(&keys)?),
            Self::Wait { duration } => wait("duration", duration, version.max_wait_seconds())?,
            Self::SetClipboard { text } => Step::SetClipboard(text),
            Self::WindowActivate { window_id } => window_id.change(WindowChange::Activate),
            Self::WindowMinimize { window_id } => window_id.change(WindowChange::Minimize),
            Self::NodeFocus { node_id } => Step::Node { id: node_id, action: NodeAction::Focus },
            Self::NodeInvoke { node_id, action } => Step::Node { id: node_id, action: NodeAction::Invoke(action) },
            Self::NodeSetValue { node_id, value } => Step::Node { id: node_id, action: NodeAction::SetValue(value) },
        })
    }
}

impl Requested {
    /// Does it, and gives the answer that both versions share.
    pub async fn perform(self, desktop: &super::Shared, version: Version) -> Result<Reply<Performed>> {
        let (status, action_performed) = ("success", self.name);
        desktop.perform(self.action.into_step(version)?).await?;
        let reply = Reply::ok(Performed { status, action_performed: action_performed.clone() });
        Ok(reply.beside("status", status).beside("action_performed", action_performed))
    }
}

impl WindowId {
    pub fn change(self, change: WindowChange) -> Step {
        let id = match self {
            Self::Text(id) => id,
            Self::Number(id) => id.to_string(),
        };
        Step::Window { id, change }
    }
}

impl Version {
    pub fn max_wait_seconds(self) -> f64 {
        match self {
            Self::V1 => 600.0,
            Self::V2 => 10.0,
        }
    }
}

pub fn wait(field: &str, seconds: f64, limit: f64) -> Result<Step> {
    Ok(Step::Wait(Duration::from_secs_f64(Error::check_range(field, seconds, 0.0..=limit)?)))
}
