//! What can be done in a tab. Each file adds methods to [`Tab`](crate::tab::Tab).

mod actions;
mod boundaries;
mod content;
mod element;
mod file_pickers;
mod focus;
mod input;
mod navigation;
mod screenshot;
mod script;
mod snapshot;
mod waits;

use std::time::Duration;

pub use actions::{ELEMENT_TIMEOUT, OptionChoice};
pub use content::{Article, ListedElement, Match, Size};
pub use element::Target;
pub use input::{Button, Point};
pub use navigation::{Arrival, Destination, WaitUntil};
pub use screenshot::{Format, ScreenshotOptions};
pub use script::{Evaluation, decode, outcome};
pub use snapshot::Node;

use crate::{Error, Result};

pub const MAX_TIMEOUT: Duration = Duration::from_secs(3600);

/// A caller's timeout. As in Playwright, 0 asks for the longest.
pub fn timeout(seconds: Option<f64>, default: Duration) -> Result<Duration> {
    match seconds {
        None => Ok(default),
        Some(0.0) => Ok(MAX_TIMEOUT),
        Some(seconds) => duration(seconds),
    }
}

/// Cut to [`MAX_TIMEOUT`].
pub fn duration(seconds: f64) -> Result<Duration> {
    let limited = Duration::try_from_secs_f64(seconds.min(MAX_TIMEOUT.as_secs_f64()));
    limited.map_err(|_| Error::invalid("a length of time cannot be negative"))
}
