//! Why a request failed, in one word that a program can match. The agent, the ingress and the fleet share these.
//!
//! `docs/reference/errors.md` defines each code. Add one only where a caller would act differently on it, and never
//! rename one.

use std::io;

use http::StatusCode;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Where a failed MCP tool has its code, in the result's `_meta`.
pub const MCP_META_KEY: &str = "sandyard.dev/code";

/// Why a request failed. Later releases may add codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ErrorCode {
    InvalidRequest,
    Unauthorized,
    Forbidden,
    RouteNotFound,
    MethodNotAllowed,
    TooLarge,
    Unsupported,

    SandboxNotFound,
    SandboxNotReady,
    SandboxAsleep,
    SandboxSuspended,
    SandboxFailed,

    SessionNotFound,
    FileNotFound,
    NotFound,
    AlreadyExists,
    Conflict,
    PermissionDenied,
    NotText,
    NoMatch,
    AmbiguousMatch,

    ExecutionFailed,
    NavigationFailed,
    PortClosed,
    Timeout,
    Cancelled,
    StillRunning,

    OutOfMemory,
    DiskFull,
    LimitReached,
    TooManyRequests,
    Unavailable,
    BadGateway,
    Internal,
}

impl ErrorCode {
    /// The code of a failure about which the status says all.
    pub fn of_status(status: StatusCode) -> Self {
        match status {
            StatusCode::UNAUTHORIZED => Self::Unauthorized,
            StatusCode::FORBIDDEN => Self::Forbidden,
            StatusCode::NOT_FOUND => Self::NotFound,
            StatusCode::METHOD_NOT_ALLOWED => Self::MethodNotAllowed,
            StatusCode::REQUEST_TIMEOUT => Self::Timeout,
            StatusCode::CONFLICT => Self::Conflict,
            StatusCode::PAYLOAD_TOO_LARGE => Self::TooLarge,
            StatusCode::TOO_MANY_REQUESTS => Self::LimitReached,
            StatusCode::NOT_IMPLEMENTED => Self::Unsupported,
            StatusCode::BAD_GATEWAY => Self::BadGateway,
            StatusCode::SERVICE_UNAVAILABLE => Self::Unavailable,
            _ if status.is_client_error() => Self::InvalidRequest,
            _ => Self::Internal,
        }
    }

    /// The code of a failure to use a file or to start a program.
    pub fn of_io(error: &io::Error) -> Self {
        use io::ErrorKind as Kind;
        match error.kind() {
            Kind::NotFound => Self::FileNotFound,
            Kind::PermissionDenied | Kind::ReadOnlyFilesystem => Self::PermissionDenied,
            Kind::AlreadyExists => Self::AlreadyExists,
            Kind::DirectoryNotEmpty | Kind::ResourceBusy | Kind::ExecutableFileBusy => Self::Conflict,
            Kind::IsADirectory | Kind::NotADirectory | Kind::InvalidFilename => Self::InvalidRequest,
            Kind::InvalidInput | Kind::InvalidData => Self::InvalidRequest,
            Kind::FileTooLarge | Kind::ArgumentListTooLong => Self::TooLarge,
            Kind::StorageFull | Kind::QuotaExceeded => Self::DiskFull,
            Kind::OutOfMemory => Self::OutOfMemory,
            Kind::TimedOut => Self::Timeout,
            Kind::WouldBlock => Self::Unavailable,
            _ => Self::Internal,
        }
    }
}
