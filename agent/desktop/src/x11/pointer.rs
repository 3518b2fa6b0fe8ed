//! The mouse: moving, clicking, dragging and scrolling through XTEST.

use std::thread;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use x11rb::CURRENT_TIME;
use x11rb::connection::Connection;
use x11rb::protocol::xproto::{BUTTON_PRESS_EVENT, BUTTON_RELEASE_EVENT, ConnectionExt, MOTION_NOTIFY_EVENT};
use x11rb::protocol::xtest::ConnectionExt as _;

use super::Client;
use super::screen::Size;
use crate::error::{Error, Result};

/// Toolkits take a drag for one only if the pointer travels, so it goes in steps, at about the pace of a hand.
const DRAG_STEPS: i32 = 12;
const DRAG_STEP_PAUSE: Duration = Duration::from_millis(12);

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

    pub fn button_down(&self, button: Button) -> Result<()> {
        self.fake(BUTTON_PRESS_EVENT, button as u8)
    }

    pub fn button_up(&self, button: Button) -> Result<()> {
        self.fake(BUTTON_RELEASE_EVENT, button as u8)
    }

    pub fn click(&self, button: Button, times: u32) -> Result<()> {
        self.tap_button(button as u8, times)
    }

    /// Turns the wheels by whole notches.
    pub fn scroll(&self, right: i32, up: i32) -> Result<()> {
        self.tap_button(if up > 0 { WHEEL_UP } else { WHEEL_DOWN }, up.unsigned_abs())?;
        self.tap_button(if right > 0 { WHEEL_RIGHT } else { WHEEL_LEFT }, right.unsigned_abs())
    }

    /// Drags with the left button from where the pointer is.
    pub fn drag(&self, to: Point) -> Result<()> {
        let from = self.pointer()?;
        self.button_down(Button::Left)?;
        self.wait_for_window_manager()?;
        for step in 1..=DRAG_STEPS {
            let between = |from: i16, to: i16| from + (i32::from(to - from) * step / DRAG_STEPS) as i16;
            self.move_pointer(Point { x: between(from.x, to.x), y: between(from.y, to.y) })?;
            self.sync()?;
            thread::sleep(DRAG_STEP_PAUSE);
        }
        self.button_up(Button::Left)
    }

    fn tap_button(&self, number: u8, times: u32) -> Result<()> {
        for _ in 0..times {
            self.fake(BUTTON_PRESS_EVENT, number)?;
            self.fake(BUTTON_RELEASE_EVENT, number)?;
        }
        Ok(())
    }
}
