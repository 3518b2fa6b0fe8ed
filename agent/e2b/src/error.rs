//! A failed call, and the three ways in which E2B's services word one.

use std::io::ErrorKind;

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use sandyard_code::CodeError;
use sandyard_core::UserError;
use sandyard_files::Failure;
use serde_json::{Value, json};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The SDKs choose their exception by it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    InvalidArgument,
    Unauthenticated,
    PermissionDenied,
    NotFound,
    AlreadyExists,
    UnsupportedType,
    ResourceExhausted,
    Internal,
    Unimplemented,
    DeadlineExceeded,
    NoSpace,
}

impl Kind {
    pub fn with(self, message: impl ToString) -> Error {
        Error { kind: self, message: message.to_string() }
    }

    /// Its code in the Connect protocol, and its status.
    fn wire(self) -> (&'static str, StatusCode) {
        match self {
            Self::InvalidArgument => ("invalid_argument", StatusCode::BAD_REQUEST),
            Self::Unauthenticated => ("unauthenticated", StatusCode::UNAUTHORIZED),
            Self::PermissionDenied => ("permission_denied", StatusCode::FORBIDDEN),
            Self::NotFound => ("not_found", StatusCode::NOT_FOUND),
            Self::AlreadyExists => ("already_exists", StatusCode::CONFLICT),
            Self::UnsupportedType => ("unimplemented", StatusCode::UNSUPPORTED_MEDIA_TYPE),
            Self::ResourceExhausted => ("resource_exhausted", StatusCode::TOO_MANY_REQUESTS),
            Self::Internal => ("internal", StatusCode::INTERNAL_SERVER_ERROR),
            Self::Unimplemented => ("unimplemented", StatusCode::NOT_IMPLEMENTED),
            Self::DeadlineExceeded => ("deadline_exceeded", StatusCode::GATEWAY_TIMEOUT),
            Self::NoSpace => ("internal", StatusCode::INSUFFICIENT_STORAGE),
        }
    }
}

#[derive(Debug)]
pub struct Error {
    pub kind: Kind,
    pub message: String,
}

impl Error {
    pub(crate) fn connect_body(&self) -> Value {
        json!({"code": self.kind.wire().0, "message": self.message})
    }

    pub(crate) fn into_connect(self) -> Response {
        (self.kind.wire().1, Json(self.connect_body())).into_response()
    }

    /// As `/files` answers.
    pub(crate) fn into_rest(self) -> Response {
        rest(self.kind.wire().1, self.message)
    }

    /// As the interpreter answers.
    pub(crate) fn into_text(self) -> Response {
        (self.kind.wire().1, self.message).into_response()
    }
}

pub fn rest(status: StatusCode, message: String) -> Response {
    (status, Json(json!({"code": status.as_u16(), "message": message}))).into_response()
}

impl From<UserError> for Error {
    fn from(error: UserError) -> Self {
        match error {
            UserError::Unknown(name) => Kind::Unauthenticated.with(format!("invalid username: '{name}'")),
            other => Kind::PermissionDenied.with(other),
        }
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        use sandyard_files::Error as Cause;
        let kind = match &failure.error {
            Cause::Io(error) => match error.kind() {
                ErrorKind::NotFound => Kind::NotFound,
                ErrorKind::PermissionDenied => Kind::PermissionDenied,
                ErrorKind::StorageFull | ErrorKind::QuotaExceeded => Kind::NoSpace,
                ErrorKind::AlreadyExists
                | ErrorKind::IsADirectory
                | ErrorKind::NotADirectory
                | ErrorKind::DirectoryNotEmpty
                | ErrorKind::InvalidFilename
                | ErrorKind::InvalidInput => Kind::InvalidArgument,
                _ => Kind::Internal,
            },
            Cause::OverLimit(_) => Kind::ResourceExhausted,
            _ => Kind::InvalidArgument,
        };
        match failure.remedy {
            Some(remedy) => kind.with(format!("{failure}. {remedy}")),
            None => kind.with(failure),
        }
    }
}

impl From<CodeError> for Error {
    fn from(error: CodeError) -> Self {
        match error {
            CodeError::Directory(_) => Kind::InvalidArgument.with(error),
            CodeError::Full { .. } => Kind::ResourceExhausted.with(error),
            _ => Kind::Internal.with(error),
        }
    }
}
