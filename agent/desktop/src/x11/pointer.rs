//! The mouse: moving, clicking, dragging and scrolling through XTEST.

use std::thread;
use std::time::{Duration, Instant};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use x11rb::connection::Connection;
use x11rb::protocol::xproto::{BUTTON_PRESS_EVENT, BUTTON_RELEASE_EVENT, ConnectionExt, MOTION_NOTIFY_EVENT};
use x11rb::protocol::xtest::ConnectionExt as _;
use x11rb::{CURRENT_TIME, NONE};

use super::Client;
use super::screen::Size;
use crate::error::{Error, Result};

/// Toolkits take a drag for one only if the pointer travels, so it goes in steps, at about the pace of a hand.
const TRAVEL_STEPS: i32 = 6;
const TRAVEL_STEP_PAUSE: Duration = Duration::from_millis(12);
/// X counts time in milliseconds, and Chromium takes two presses with the same time for one.
pub const PRESS_GAP: Duration = Duration::from_millis(2);
/// No toolkit counts presses as a double click if they are this far apart, in time or in pixels.
pub const DOUBLE_CLICK_TIME: Duration = Duration::from_millis(520);
const DOUBLE_CLICK_DISTANCE: u16 = 8;

const WHEEL_UP: u8 = 4;
const WHEEL_DOWN: u8 = 5;
const WHEEL_LEFT: u8 = 6;
const WHEEL_RIGHT: u8 = 7;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(inline)]
pub enum Button {
    #[default]
    Left = 1,
    Middle = 2,
    Right = 3,
}

/// A pixel of the screen, counted from the top left.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[schemars(rename = "ScreenPoint")]
pub struct Point {
    pub x: i16,
    pub y: i16,
}

/// The last press of a button, which decides how applications count the next one.
#[derive(Default)]
pub struct LastPress(Option<Press>);

struct Press {
    time: Instant,
    point: Point,
    button: Button,
    counting: ClickGrouping,
}

/// Whether a press may make a double click together with those before and after it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ClickGrouping {
    /// As with a real mouse.
    Together,
    /// A double click or a drag would turn into something else.
    Apart,
}

impl Point {
    /// The point that is `step` of `steps` along the way to another.
    pub fn towards(self, to: Self, step: i32, steps: i32) -> Self {
        let between = |from: i16, to: i16| from + (i32::from(to - from) * step / steps) as i16;
        Self { x: between(self.x, to.x), y: between(self.y, to.y) }
    }
}

impl Client {
    pub fn pointer(&self) -> Result<Point> {
        let pointer = self.connection.query_pointer(self.root)?.reply()?;
        Ok(Point { x: pointer.root_x, y: pointer.root_y })
    }

    /// The pixel that holds the given position, which must be on the screen.
    pub fn point(&self, x: f64, y: f64) -> Result<Point> {
        // The server told the size when this operation connected, so it need not be asked.
        let root = &self.connection.setup().roots[0];
        let screen = Size { width: root.width_in_pixels.into(), height: root.height_in_pixels.into() };
        if (0.0..f64::from(screen.width)).contains(&x) && (0.0..f64::from(screen.height)).contains(&y) {
            return Ok(Point { x: x as i16, y: y as i16 });
        }
        Err(Error::OffScreen { x, y, screen })
    }

    pub fn point_from_pointer(&self, right: f64, down: f64) -> Result<Point> {
        let pointer = self.pointer()?;
        self.point(f64::from(pointer.x) + right, f64::from(pointer.y) + down)
    }

    pub fn move_pointer(&self, to: Point) -> Result<()> {
        self.connection.xtest_fake_input(MOTION_NOTIFY_EVENT, 0, CURRENT_TIME, self.root, to.x, to.y, 0)?;
        Ok(())
    }

    /// Presses a button, after the pause that makes applications count it as asked.
    pub fn button_down(&self, button: Button, counting: ClickGrouping, last: &mut LastPress) -> Result<()> {
        let point = self.pointer()?;
        if let Some(last) = &last.0 {
            let distance = last.point.x.abs_diff(point.x).max(last.point.y.abs_diff(point.y));
            let would_count = last.button == button && distance < DOUBLE_CLICK_DISTANCE;
            let apart = would_count && [last.counting, counting].contains(&ClickGrouping::Apart);
            thread::sleep(if apart { DOUBLE_CLICK_TIME } else { PRESS_GAP }.saturating_sub(last.time.elapsed()));
        }
        self.fake_input(BUTTON_PRESS_EVENT, button as u8)?;
        self.sync()?;
        last.0 = Some(Press { time: Instant::now(), point, button, counting });
        Ok(())
    }

    pub fn button_up(&self, button: Button) -> Result<()> {
        self.fake_input(BUTTON_RELEASE_EVENT, button as u8)
    }

    pub fn click(&self, button: Button, times: u32, last: &mut LastPress) -> Result<()> {
        self.button_down(button, if times > 1 { ClickGrouping::Apart } else { ClickGrouping::Together }, last)?;
        self.button_up(button)?;
        for _ in 1..times {
            // The server makes this pause, so that it stays short on a busy machine.
            let pause = PRESS_GAP.as_millis() as u32;
            self.connection.xtest_fake_input(BUTTON_PRESS_EVENT, button as u8, pause, NONE, 0, 0, 0)?;
            self.button_up(button)?;
        }
        self.sync()?;
        if let Some(last) = &mut last.0 {
            last.time = Instant::now();
        }
        // The window manager holds back each press until it has seen it.
        // A held press would land at the next move's end.
        for _ in 0..times {
            self.wait_for_window_manager()?;
        }
        Ok(())
    }

    /// Turns the wheels by whole notches.
    pub fn scroll(&self, right: i32, up: i32) -> Result<()> {
        self.tap_button(if up > 0 { WHEEL_UP } else { WHEEL_DOWN }, up.unsigned_abs())?;
        self.tap_button(if right > 0 { WHEEL_RIGHT } else { WHEEL_LEFT }, right.unsigned_abs())
    }

    /// Moves the pointer as a hand would.
    pub fn travel(&self, to: Point) -> Result<()> {
        let from = self.pointer()?;
        for step in 1..=TRAVEL_STEPS {
            self.move_pointer(from.towards(to, step, TRAVEL_STEPS))?;
            self.sync()?;
            thread::sleep(TRAVEL_STEP_PAUSE);
        }
        Ok(())
    }

    fn tap_button(&self, number: u8, times: u32) -> Result<()> {
        for _ in 0..times {
            self.fake_input(BUTTON_PRESS_EVENT, number)?;
            self.fake_input(BUTTON_RELEASE_EVENT, number)?;
        }
        Ok(())
    }
}
