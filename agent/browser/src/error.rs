//! What can go wrong in the browser.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use sandyard_core::helper::HelperError;
use sandyard_core::{ApiError, ErrorCode};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Helper(#[from] HelperError),
    #[error("the connection to the browser was lost: {0}")]
    Disconnected(String),
    #[error("browser: {method}: {message}")]
    Protocol { method: String, message: String },
    /// The page's script, or ours, threw this.
    #[error("{0}")]
    Script(String),
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Limit(String),
    #[error("timed out after {} s {what}", .limit.as_secs_f64())]
    Timeout { what: String, limit: Duration },
    #[error("cannot open {url}: {reason}")]
    Navigation { url: String, reason: String },
    #[error("ref {0} is not in this page's snapshot; take a new snapshot")]
    StaleRef(String),
    #[error("the tab has crashed, perhaps for lack of memory; navigate, reload or close it")]
    Crashed,
    #[error("the tab was closed")]
    Closed,
    #[error("cannot {action} {}: {source}", .path.display())]
    File { action: &'static str, path: PathBuf, source: io::Error },
    #[error("the recording failed: {0}")]
    Recording(String),
}

impl Error {
    pub(crate) fn code(&self) -> ErrorCode {
        match self {
            Self::Helper(error) => ApiError::from(error.clone()).code,
            Self::Disconnected(_) => ErrorCode::Unavailable,
            Self::Protocol { .. } | Self::Script(_) | Self::Recording(_) => ErrorCode::ExecutionFailed,
            Self::Invalid(_) => ErrorCode::InvalidRequest,
            Self::NotFound(_) | Self::StaleRef(_) | Self::Closed => ErrorCode::NotFound,
            Self::Limit(_) => ErrorCode::LimitReached,
            Self::Timeout { .. } => ErrorCode::Timeout,
            Self::Navigation { .. } => ErrorCode::NavigationFailed,
            Self::Crashed => ErrorCode::Conflict,
            Self::File { source, .. } => ErrorCode::of_io(source),
        }
    }

    pub(crate) fn invalid(message: impl ToString) -> Self {
        Self::Invalid(message.to_string())
    }

    pub(crate) fn timeout(what: impl ToString, limit: Duration) -> Self {
        Self::Timeout { what: what.to_string(), limit }
    }

    pub(crate) fn file(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::File { action, path: path.to_owned(), source }
    }

    /// Whether the document went away under a call, so that the same call may work in the next one.
    pub(crate) fn is_navigation_race(&self) -> bool {
        const SIGNS: [&str; 5] =
            ["context", "Could not find object", "navigated or closed", "same JavaScript world", "was collected"];
        matches!(self, Self::Protocol { message, .. } if SIGNS.iter().any(|sign| message.contains(sign)))
    }
}
