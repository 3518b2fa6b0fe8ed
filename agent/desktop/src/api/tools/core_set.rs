//! The core set's one tool for the desktop.

use std::time::Duration;

use sandyard_core::{Group, NoArguments, ToolError, ToolResult};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Shared, Tools, perform, screenshot};
use crate::input::{Step, Target};
use crate::x11::keys;
use crate::x11::pointer::Button;

/// About what one notch of the wheel scrolls.
const PIXELS_PER_NOTCH: u32 = 100;

pub(super) fn register(tools: &mut Tools) {
    tools.group = Group::Core;
    let description = "See the desktop, and use its mouse and keyboard. x and y are pixels of the screenshot. For web \
                       pages, prefer the browser tools.";
    tools.add("use_desktop", description, act);
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Action {
    Screenshot,
    Click,
    DoubleClick,
    RightClick,
    Hover,
    Drag,
    Scroll,
    Type,
    Press,
    Launch,
}

#[derive(Deserialize, JsonSchema)]
struct Arguments {
    /// drag goes from the pointer to x and y.
    action: Action,
    x: Option<f64>,
    y: Option<f64>,
    /// type: the text. press: a key, as in Enter or Control+A. launch: an application, such as terminal.
    text: Option<String>,
    /// scroll: pixels down.
    amount: Option<i32>,
}

async fn act(desktop: Shared, Arguments { action, x, y, text, amount }: Arguments) -> ToolResult {
    if x.is_some() != y.is_some() {
        return Err(ToolError::invalid("give both x and y"));
    }
    let at = Target::if_given(x, y);
    let point = || at.ok_or_else(|| ToolError::invalid("this action needs x and y"));
    let text = text.ok_or_else(|| ToolError::invalid("this action needs text"));
    let step = match action {
        Action::Screenshot => return screenshot(desktop, NoArguments {}).await,
        Action::Launch => return super::launch(desktop, super::Launch { app_name: text? }).await,
        Action::Click => Step::Click { at, button: Button::Left, times: 1 },
        Action::DoubleClick => Step::Click { at, button: Button::Left, times: 2 },
        Action::RightClick => Step::Click { at, button: Button::Right, times: 1 },
        Action::Hover => Step::Move(point()?),
        Action::Drag => Step::Drag { from: None, to: point()? },
        Action::Scroll => {
            let amount = amount.ok_or_else(|| ToolError::invalid("scroll needs an amount"))?;
            if let Some(at) = at {
                desktop.perform(Step::Move(at)).await?;
            }
            Step::Scroll { right: 0, up: -amount.signum() * amount.unsigned_abs().div_ceil(PIXELS_PER_NOTCH) as i32 }
        }
        Action::Type => {
            let text = text?;
            Step::Type { paste: !text.is_ascii(), text, pause: Duration::ZERO }
        }
        Action::Press => Step::Tap(keys::combination(&[text?])?),
    };
    perform(desktop, step, "Done.").await
}
