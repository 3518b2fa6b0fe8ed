//! What the sandbox's variables ask of the display.

use std::ops::RangeInclusive;
use std::path::PathBuf;

use sandyard_core::Context;

use crate::error::{Error, Result};
use crate::x11::screen::{HEIGHTS, Size, WIDTHS};

pub const SOCKET_DIRECTORY: &str = "/tmp/.X11-unix";
const DEFAULT_SIZE: Size = Size { width: 1280, height: 1024 };

/// The screen's size at the start, and a warning for each variable that had to be skipped.
pub fn screen_size(context: &Context) -> (Size, Vec<String>) {
    let mut warnings = Vec::new();
    let mut side = |name: &str, allowed: RangeInclusive<u32>, default: u32| {
        let Some(given) = context.env(name) else { return default };
        given.trim().parse().ok().filter(|pixels| allowed.contains(pixels)).unwrap_or_else(|| {
            let (least, most) = allowed.into_inner();
            warnings.push(format!("{name} must be from {least} to {most}, not {given:?}; using {default}"));
            default
        })
    };
    let width = side("DISPLAY_WIDTH", WIDTHS, DEFAULT_SIZE.width);
    let height = side("DISPLAY_HEIGHT", HEIGHTS, DEFAULT_SIZE.height);
    (Size { width, height }, warnings)
}

/// The number in `DISPLAY`, which reads `:99` or `:99.0`.
pub fn display_number(context: &Context) -> Result<u16> {
    let display = context.display();
    let number = display.strip_prefix(':').and_then(|rest| rest.strip_suffix(".0").unwrap_or(rest).parse().ok());
    number.ok_or_else(|| Error::Unavailable(format!("DISPLAY must name a local display such as :99, not {display:?}")))
}

pub fn display_socket(context: &Context) -> Result<PathBuf> {
    Ok(format!("{SOCKET_DIRECTORY}/X{}", display_number(context)?).into())
}
