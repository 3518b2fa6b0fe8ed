//! Why a command or a terminal could not do what was asked.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use sandyard_core::{ApiError, Context, ErrorCode, UserError};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("Session not found")]
    NoSession,
    #[error("Command not found")]
    NoCommand,
    #[error("No command is running")]
    NotRunning,
    #[error("The command's standard input is closed")]
    InputClosed,
    #[error("The command did not read its input within {limit:?}; {written} bytes were written")]
    InputStalled { written: usize, limit: Duration },
    #[error("Session already has a running command")]
    Busy,
    #[error("Session already has an active WebSocket connection")]
    Attached,
    #[error("Working directory does not exist: {}", .0.display())]
    NoDirectory(PathBuf),
    #[error("The session runs as {0}, and cannot change its user")]
    OtherUser(String),
    #[error("{0} was not found in this image")]
    NoShell(&'static str),
    #[error("Cannot start {program}: {cause}")]
    Spawn { program: String, cause: io::Error, hint: Option<&'static str> },
    #[error("The limit of {limit} {what} is reached")]
    Limit { what: &'static str, limit: usize },
    #[error("{0}")]
    Invalid(String),
    #[error(transparent)]
    User(#[from] UserError),
}

impl Error {
    pub(crate) fn code(&self) -> ErrorCode {
        match self {
            Self::NoSession => ErrorCode::SessionNotFound,
            Self::NoCommand => ErrorCode::NotFound,
            Self::NotRunning | Self::InputClosed | Self::Busy | Self::Attached | Self::OtherUser(_) => {
                ErrorCode::Conflict
            }
            Self::InputStalled { .. } => ErrorCode::Timeout,
            Self::NoDirectory(_) => ErrorCode::FileNotFound,
            Self::NoShell(_) => ErrorCode::Unsupported,
            Self::Spawn { cause, .. } => ErrorCode::of_io(cause),
            Self::Limit { .. } => ErrorCode::LimitReached,
            Self::Invalid(_) => ErrorCode::InvalidRequest,
            Self::User(error) => ApiError::from(error.clone()).code,
        }
    }

    pub(crate) fn spawn(context: &Context, program: impl ToString, cause: io::Error) -> Self {
        let hint = context.permission_hint().filter(|_| cause.kind() == io::ErrorKind::PermissionDenied);
        Self::Spawn { program: program.to_string(), cause, hint }
    }

    pub(crate) fn invalid(message: impl ToString) -> Self {
        Self::Invalid(message.to_string())
    }
}
