//! The screen's size and its root window.

use std::fmt;
use std::ops::RangeInclusive;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use x11rb::protocol::randr::{ConnectionExt as _, ModeInfo, Rotation};
use x11rb::protocol::xproto::{AtomEnum, ChangeWindowAttributesAux, ConnectionExt, PropMode};
use x11rb::wrapper::ConnectionExt as _;
use x11rb::{CURRENT_TIME, NONE};

use super::Client;
use crate::error::{Error, Result};

pub const WIDTHS: RangeInclusive<u32> = 320..=4096;
pub const HEIGHTS: RangeInclusive<u32> = 240..=4096;
pub const DOTS_PER_INCH: u32 = 96;
const REFRESH_RATE: u32 = 60;
const BACKGROUND: u32 = 0x2b_3a_4d;

/// A size in pixels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[schemars(rename = "ScreenSize")]
pub struct Size {
    pub width: u32,
    pub height: u32,
}

impl Size {
    /// Refuses a size that no screen may have.
    pub(crate) fn check_as_screen(self) -> Result<Self> {
        Error::check_range("the screen's width", self.width, WIDTHS)?;
        Error::check_range("the screen's height", self.height, HEIGHTS)?;
        Ok(self)
    }
}

impl fmt::Display for Size {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}x{}", self.width, self.height)
    }
}

impl Client {
    pub fn screen_size(&self) -> Result<Size> {
        let root = self.connection.get_geometry(self.root)?.reply()?;
        Ok(Size { width: root.width.into(), height: root.height.into() })
    }

    /// Changes the screen's size, and returns once maximised windows have been told to follow.
    pub fn resize_screen(&self, size: Size) -> Result<()> {
        if self.screen_size()? == size.check_as_screen()? {
            return Ok(());
        }
        let (width, height) = (size.width as u16, size.height as u16);
        let x = &self.connection;
        // Other clients must not see the screen between the steps. Closing the connection also ends the grab.
        x.grab_server()?;
        x.randr_query_version(1, 3)?.reply()?;
        let resources = x.randr_get_screen_resources_current(self.root)?.reply()?;
        let (Some(&output), Some(&crtc)) = (resources.outputs.first(), resources.crtcs.first()) else {
            return Err(Error::Unavailable("the display has no output to resize".into()));
        };
        let mode = match resources.modes.iter().find(|mode| (mode.width, mode.height) == (width, height)) {
            Some(known) => known.id,
            None => {
                let name = size.to_string();
                let timings = ModeInfo {
                    width,
                    height,
                    htotal: width,
                    vtotal: height,
                    dot_clock: size.width * size.height * REFRESH_RATE,
                    name_len: name.len() as u16,
                    ..ModeInfo::default()
                };
                let mode = x.randr_create_mode(self.root, timings, name.as_bytes())?.reply()?.mode;
                x.randr_add_output_mode(output, mode)?.check()?;
                mode
            }
        };
        // The screen may never be smaller than its output, so that is off meanwhile.
        let set_output = |mode, outputs: &[u32]| -> Result<()> {
            let configured = x.randr_get_screen_resources_current(self.root)?.reply()?.config_timestamp;
            x.randr_set_crtc_config(crtc, CURRENT_TIME, configured, 0, 0, mode, Rotation::ROTATE0, outputs)?.reply()?;
            Ok(())
        };
        set_output(NONE, &[])?;
        let millimetres = |pixels: u32| pixels * 254 / (DOTS_PER_INCH * 10);
        x.randr_set_screen_size(self.root, width, height, millimetres(size.width), millimetres(size.height))?
            .check()?;
        set_output(mode, &[output])?;
        x.ungrab_server()?;
        self.wait_for_window_manager()?;
        Ok(())
    }

    /// Paints the background, and tells applications where the accessibility bus is, whatever their environment.
    pub fn prepare_root(&self, accessibility_bus: Option<&str>) -> Result<()> {
        let x = &self.connection;
        x.change_window_attributes(self.root, &ChangeWindowAttributesAux::new().background_pixel(BACKGROUND))?;
        x.clear_area(false, self.root, 0, 0, 0, 0)?;
        if let Some(address) = accessibility_bus {
            x.change_property8(
                PropMode::REPLACE,
                self.root,
                self.atoms()?.AT_SPI_BUS,
                AtomEnum::STRING,
                address.as_bytes(),
            )?;
        }
        self.sync()
    }
}
