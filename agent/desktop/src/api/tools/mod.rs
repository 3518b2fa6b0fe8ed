//! EdgeBox's sixteen `desktop_*` tools.

mod core_set;

use std::time::Duration;

use sandyard_core::tools::Tool;
use sandyard_core::{Api, ErrorCode, Group, NoArguments, Registry, ToolOutput, ToolResult};
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::action::{self, Version, WindowId};
use super::{Shared, installed};
use crate::input::{Step, Target};
use crate::x11::capture::ImageFormat;
use crate::x11::pointer::Button;
use crate::x11::windows::WindowChange;
use crate::x11::{Client, keys};
use crate::{Error, Size};

const DEFAULT_KEY_PAUSE_MS: f64 = 12.0;
const MAX_KEY_PAUSE_MS: f64 = 25.0;

struct Tools<'a> {
    api: Api<'a, Shared>,
    desktop: &'a Shared,
    group: Group,
}

impl Tools<'_> {
    fn add<A: DeserializeOwned + JsonSchema, F: Future<Output = ToolResult> + Send + 'static>(
        &mut self,
        name: &'static str,
        description: &'static str,
        handler: impl Fn(Shared, A) -> F + Send + Sync + 'static,
    ) -> &mut Tool {
        self.api.tool(name, self.group, description, handler).available_when(installed(self.desktop))
    }
}

pub fn register(registry: &mut Registry, desktop: &Shared) {
    let mut tools = Tools { api: registry.api(desktop.clone()), desktop, group: Group::Desktop };
    tools.add("desktop_mouse_click", "Click at a point of the screen, or where the pointer is.", click);
    tools.add("desktop_mouse_double_click", "Double-click at a point, or where the pointer is.", double_click);
    tools.add("desktop_mouse_move", "Move the pointer to a point of the screen.", move_pointer);
    tools.add("desktop_mouse_scroll", "Turn the mouse wheel where the pointer is.", scroll);
    tools.add("desktop_mouse_drag", "Drag with the left button from one point to another.", drag);
    tools.add("desktop_keyboard_type", "Type text, in any script, into the focused window.", type_text);
    tools.add("desktop_keyboard_press", "Press and release one key.", press);
    tools.add("desktop_keyboard_combo", "Press keys together, as for a shortcut.", combination);
    tools.add("desktop_get_windows", "List the applications' windows.", windows).read_only();
    for (name, description, change) in [
        ("desktop_switch_window", "Restore, raise and focus a window.", WindowChange::Activate),
        ("desktop_maximize_window", "Make a window fill the screen.", WindowChange::Maximize),
        (
            "desktop_minimize_window",
            "Minimize a window, by its id. desktop_switch_window restores it.",
            WindowChange::Minimize,
        ),
    ] {
        tools
            .add(name, description, move |desktop, window: OneWindow| change_window(desktop, window.window_id, change));
    }
    tools.add(
        "desktop_resize_window",
        "Set a window's size in pixels, by its id. A maximized one is restored first.",
        resize_window,
    );
    tools.add("desktop_screenshot", "Take a screenshot of the whole screen, with the pointer.", screenshot).read_only();
    tools.add("desktop_launch_app", "Start an application. Its window opens a moment later.", launch);
    tools.add("desktop_wait", "Wait, to let the screen change.", wait).read_only();
    core_set::register(&mut tools);
}

async fn perform(desktop: Shared, step: Step, answer: &str) -> ToolResult {
    desktop.perform(step).await?;
    Ok(ToolOutput::text(answer))
}

#[derive(Deserialize, JsonSchema)]
struct Click {
    /// `left` by default.
    button: Option<Button>,
    /// Pixels from the screenshot's left edge.
    x: Option<f64>,
    /// Pixels from the screenshot's top edge.
    y: Option<f64>,
}

async fn click(desktop: Shared, Click { button, x, y }: Click) -> ToolResult {
    let step = Step::Click { at: Target::if_given(x, y), button: button.unwrap_or_default(), times: 1 };
    perform(desktop, step, "Mouse click performed").await
}

#[derive(Deserialize, JsonSchema)]
struct DoubleClick {
    x: Option<f64>,
    y: Option<f64>,
}

async fn double_click(desktop: Shared, DoubleClick { x, y }: DoubleClick) -> ToolResult {
    let step = Step::Click { at: Target::if_given(x, y), button: Button::Left, times: 2 };
    perform(desktop, step, "Mouse double click performed").await
}

#[derive(Deserialize, JsonSchema)]
struct Move {
    x: f64,
    y: f64,
}

async fn move_pointer(desktop: Shared, Move { x, y }: Move) -> ToolResult {
    perform(desktop, Step::Move(Target::At { x, y }), "Mouse moved").await
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Direction {
    Up,
    Down,
}

#[derive(Deserialize, JsonSchema)]
struct Scroll {
    direction: Direction,
    /// Notches of the wheel, at most 100; 1 by default.
    amount: Option<f64>,
}

async fn scroll(desktop: Shared, Scroll { direction, amount }: Scroll) -> ToolResult {
    let notches = amount.unwrap_or(1.0).abs().ceil() as i32;
    let up = match direction {
        Direction::Up => notches,
        Direction::Down => -notches,
    };
    perform(desktop, Step::Scroll { right: 0, up }, "Mouse scroll performed").await
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Drag {
    from_x: f64,
    from_y: f64,
    to_x: f64,
    to_y: f64,
}

async fn drag(desktop: Shared, drag: Drag) -> ToolResult {
    let (from, to) = (Target::At { x: drag.from_x, y: drag.from_y }, Target::At { x: drag.to_x, y: drag.to_y });
    perform(desktop, Step::Drag { from: Some(from), to }, "Mouse drag performed").await
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Typing {
    /// Typed exactly as it is.
    text: String,
    /// Milliseconds between keys, from 1 to 25; 12 by default.
    delay: Option<f64>,
    /// Paste the text, which is quicker for a long one.
    #[serde(default)]
    use_clipboard: bool,
}

async fn type_text(desktop: Shared, Typing { text, delay, use_clipboard }: Typing) -> ToolResult {
    let pause = Duration::from_secs_f64(delay.unwrap_or(DEFAULT_KEY_PAUSE_MS).clamp(1.0, MAX_KEY_PAUSE_MS) / 1000.0);
    perform(desktop, Step::Type { paste: use_clipboard || !text.is_ascii(), text, pause }, "Text typed").await
}

#[derive(Deserialize, JsonSchema)]
struct Press {
    /// One character, a name such as `Return`, `Escape`, `Tab`, `Page_Down` or `F5`, or keys joined as in `ctrl+c`.
    key: String,
}

async fn press(desktop: Shared, Press { key }: Press) -> ToolResult {
    perform(desktop, Step::Tap(keys::combination(&[key])?), "Key pressed").await
}

#[derive(Deserialize, JsonSchema)]
struct Combination {
    /// Such as `["ctrl", "shift", "t"]`. The modifiers are `ctrl`, `alt`, `shift` and `super`.
    keys: Vec<String>,
}

async fn combination(desktop: Shared, Combination { keys }: Combination) -> ToolResult {
    perform(desktop, Step::Tap(keys::combination(&keys)?), "Key combination pressed").await
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Listing {
    #[serde(default)]
    include_minimized: bool,
}

async fn windows(desktop: Shared, Listing { include_minimized }: Listing) -> ToolResult {
    let windows = desktop.with_client(Client::windows).await?;
    let listed = windows.iter().filter(|window| include_minimized || !window.minimized).map(|window| {
        json!({
            "windowId": window.id.to_string(),
            "appClass": window.class,
            "title": window.title,
            "isMinimized": window.minimized,
        })
    });
    Ok(ToolOutput::json(&listed.collect::<Vec<_>>()))
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct OneWindow {
    /// From desktop_get_windows.
    window_id: WindowId,
}

async fn change_window(desktop: Shared, id: WindowId, change: WindowChange) -> ToolResult {
    match desktop.perform(id.change(change)).await {
        Err(error @ Error::UnknownWindow(_)) => {
            Ok(ToolOutput::json(&json!({"success": false, "error": error.to_string()})).error(ErrorCode::NotFound))
        }
        outcome => Ok(outcome.map(|()| ToolOutput::json(&json!({"success": true})))?),
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Resize {
    /// From desktop_get_windows.
    window_id: WindowId,
    width: f64,
    height: f64,
}

async fn resize_window(desktop: Shared, Resize { window_id, width, height }: Resize) -> ToolResult {
    change_window(desktop, window_id, WindowChange::Resize(Size { width: width as u32, height: height as u32 })).await
}

pub(super) async fn screenshot(desktop: Shared, _: NoArguments) -> ToolResult {
    let screenshot = desktop.screenshot(ImageFormat::Png).await?;
    Ok(ToolOutput::image(&screenshot.bytes, screenshot.format.media_type()))
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Launch {
    /// The id or name of a desktop entry, such as `chromium`, `terminal` or `code`.
    app_name: String,
}

async fn launch(desktop: Shared, Launch { app_name }: Launch) -> ToolResult {
    desktop.launch(&app_name).await?;
    Ok(ToolOutput::text("Application launched"))
}

#[derive(Deserialize, JsonSchema)]
struct Wait {
    /// At most 600; fractions are allowed.
    seconds: f64,
}

async fn wait(desktop: Shared, Wait { seconds }: Wait) -> ToolResult {
    let step = action::wait("seconds", seconds, Version::V1.max_wait_seconds())?;
    perform(desktop, step, &format!("Waited for {seconds} seconds")).await
}
