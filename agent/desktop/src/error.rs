//! The ways in which a desktop operation fails.

use std::io;
use std::time::Duration;

use sandyard_core::helper::HelperError;
use x11rb::errors::{ConnectError, ConnectionError, ReplyError, ReplyOrIdError};

use crate::Size;

pub(crate) const INSTALL_HINT: &str = "Use the `sandbox` image, or add what is missing to your own.";

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{feature} is not available: this image has no {program}")]
    NotInstalled { feature: &'static str, program: &'static str },
    #[error(transparent)]
    Helper(#[from] HelperError),
    /// A part of the desktop is installed but does not work at the moment.
    #[error("{0}")]
    Unavailable(String),
    #[error("the connection to the display failed: {0}")]
    Display(String),
    #[error("{who} did not answer within {} s", .limit.as_secs_f64())]
    TimedOut { who: &'static str, limit: Duration },
    #[error("the point ({x}, {y}) is off the screen, which is {screen}")]
    OffScreen { x: f64, y: f64, screen: Size },
    #[error("unknown key {0:?}: give one character, or a name such as enter, esc, tab, ctrl, pageup or F5")]
    UnknownKey(String),
    #[error("no window with id {0:?}")]
    UnknownWindow(String),
    #[error("no application named {name:?}; these are installed: {}", .installed.join(", "))]
    UnknownApplication { name: String, installed: Vec<String> },
    #[error("{0}")]
    UnknownNode(String),
    /// The request is well-formed, but a value in it is out of range or unusable.
    #[error("{0}")]
    Invalid(String),
    /// The request is valid, but not for the state that its target is in.
    #[error("{0}")]
    Conflict(String),
    #[error("could not {action}: {source}")]
    Io { action: String, source: io::Error },
}

impl Error {
    pub(crate) fn io(action: impl Into<String>) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::Io { action: action.into(), source }
    }

    pub(crate) fn display(cause: impl ToString) -> Self {
        Self::Display(cause.to_string())
    }

    /// Refuses a `value` of the field `name` outside `range`.
    pub(crate) fn check_range<T>(name: &str, value: T, range: std::ops::RangeInclusive<T>) -> Result<T>
    where
        T: PartialOrd + std::fmt::Display,
    {
        if range.contains(&value) {
            return Ok(value);
        }
        Err(Self::Invalid(format!("{name} must be from {} to {}, not {value}", range.start(), range.end())))
    }
}

/// For helpers that need the desktop.
impl From<Error> for HelperError {
    fn from(error: Error) -> Self {
        match error {
            Error::Helper(error) => error,
            Error::NotInstalled { .. } => Self::unavailable(error, INSTALL_HINT),
            _ => Self::cannot_start("the desktop", error),
        }
    }
}

macro_rules! from_x11 {
    ($($source:ty),*) => {$(
        impl From<$source> for Error {
            fn from(error: $source) -> Self {
                Self::display(error)
            }
        }
    )*};
}
from_x11!(ConnectError, ConnectionError, ReplyError, ReplyOrIdError);
