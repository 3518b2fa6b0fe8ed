//! How each version of the API formats a failure.

use axum::http::StatusCode;
use rustix::io::Errno;
use sandyard_core::{ApiError, ApiResult, ErrorCode, Reply};
use schemars::JsonSchema;
use serde::Serialize;

use crate::error::{Error, Failure};
use crate::paths::shown;

#[derive(Clone, Copy, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ErrorType {
    NotFound,
    PermissionDenied,
    AlreadyExists,
    BadRequest,
    InvalidPath,
    InvalidTarget,
    DecodeError,
    ReadOnlyFilesystem,
    NoSpaceLeft,
    IoError,
}

/// Clients were written for a Python server, and branch on its names.
const ERRNOS: [(Errno, &str, &str, ErrorType); 18] = [
    (Errno::NOENT, "ENOENT", "FileNotFoundError", ErrorType::NotFound),
    (Errno::ACCESS, "EACCES", "PermissionError", ErrorType::PermissionDenied),
    (Errno::PERM, "EPERM", "PermissionError", ErrorType::PermissionDenied),
    (Errno::EXIST, "EEXIST", "FileExistsError", ErrorType::AlreadyExists),
    (Errno::ISDIR, "EISDIR", "IsADirectoryError", ErrorType::InvalidTarget),
    (Errno::NOTDIR, "ENOTDIR", "NotADirectoryError", ErrorType::InvalidTarget),
    (Errno::NOTEMPTY, "ENOTEMPTY", "OSError", ErrorType::InvalidTarget),
    (Errno::NAMETOOLONG, "ENAMETOOLONG", "OSError", ErrorType::InvalidPath),
    (Errno::LOOP, "ELOOP", "OSError", ErrorType::InvalidPath),
    (Errno::INVAL, "EINVAL", "OSError", ErrorType::InvalidPath),
    (Errno::ROFS, "EROFS", "OSError", ErrorType::ReadOnlyFilesystem),
    (Errno::NOSPC, "ENOSPC", "OSError", ErrorType::NoSpaceLeft),
    (Errno::DQUOT, "EDQUOT", "OSError", ErrorType::NoSpaceLeft),
    (Errno::IO, "EIO", "OSError", ErrorType::IoError),
    (Errno::AGAIN, "EAGAIN", "BlockingIOError", ErrorType::IoError),
    (Errno::BUSY, "EBUSY", "OSError", ErrorType::IoError),
    (Errno::TXTBSY, "ETXTBSY", "OSError", ErrorType::IoError),
    (Errno::MFILE, "EMFILE", "OSError", ErrorType::IoError),
];
const RETRYABLE: [Errno; 4] = [Errno::AGAIN, Errno::BUSY, Errno::TXTBSY, Errno::MFILE];

#[derive(Serialize, JsonSchema)]
pub struct FileOperationError {
    pub path: String,
    pub operation: &'static str,
    pub message: String,
    pub error_type: ErrorType,
    pub retryable: bool,
    pub errno: Option<i32>,
    pub errno_name: Option<&'static str>,
    pub exception_type: Option<&'static str>,
}

impl Failure {
    fn errno(&self) -> Option<Errno> {
        if let Error::Io(error) = &self.error { Errno::from_io_error(error) } else { None }
    }

    fn details(&self, message: String) -> FileOperationError {
        let errno = self.errno();
        let known = ERRNOS.iter().find(|(known, ..)| Some(*known) == errno);
        let (error_type, exception_type) = match (&self.error, known) {
            (_, Some((_, _, exception, error_type))) => (*error_type, *exception),
            (Error::Io(_), None) => (ErrorType::IoError, "OSError"),
            (Error::Sudo(_), _) => (ErrorType::PermissionDenied, "PermissionError"),
            (Error::Decode(_), _) => (ErrorType::DecodeError, "UnicodeDecodeError"),
            (Error::InvalidPath(_), _) => (ErrorType::InvalidPath, "ValueError"),
            (Error::InvalidTarget(_) | Error::TextTooLarge(_), _) => (ErrorType::InvalidTarget, "OSError"),
            _ => (ErrorType::BadRequest, "ValueError"),
        };
        FileOperationError {
            path: shown(&self.path),
            operation: self.operation.name,
            message,
            error_type,
            retryable: errno.is_some_and(|errno| RETRYABLE.contains(&errno)),
            errno: errno.map(Errno::raw_os_error),
            errno_name: known.map(|(_, name, ..)| *name),
            exception_type: Some(exception_type),
        }
    }

    pub(super) fn code(&self) -> ErrorCode {
        match &self.error {
            _ if self.errno() == Some(Errno::LOOP) => ErrorCode::InvalidRequest,
            Error::Io(error) => ErrorCode::of_io(error),
            Error::BadRequest(_) | Error::InvalidPath(_) | Error::InvalidTarget(_) => ErrorCode::InvalidRequest,
            Error::Decode(_) => ErrorCode::NotText,
            Error::TextTooLarge(_) | Error::OverLimit(_) => ErrorCode::TooLarge,
            Error::NoMatch => ErrorCode::NoMatch,
            Error::Ambiguous(_) => ErrorCode::AmbiguousMatch,
            Error::NoHistory => ErrorCode::Conflict,
            Error::Sudo(_) => ErrorCode::PermissionDenied,
            Error::User(error) => ApiError::from(error.clone()).code,
        }
    }

    fn hint(&self) -> Option<&'static str> {
        match &self.error {
            Error::Decode(_) => {
                Some("Download the file to get its bytes. The editor can view text in other encodings.")
            }
            Error::TextTooLarge(_) => Some("Read a range of lines, grep it, or download it."),
            _ if self.errno() == Some(Errno::NOTEMPTY) => Some("Set recursive to delete all that it holds."),
            _ => self.remedy,
        }
    }

    /// Adds the remedy for a denied permission to a tool's answer.
    pub(super) fn with_remedy(&self, mut answer: serde_json::Value) -> serde_json::Value {
        if let Some(remedy) = self.remedy {
            answer["hint"] = remedy.into();
        }
        answer
    }

    /// In the words of `/v1` and MCP.
    pub fn v1_details(&self) -> FileOperationError {
        let Some(errno) = self.errno() else { return self.details(self.to_string()) };
        let (number, cause) = (errno.raw_os_error(), self.error.to_string());
        let cause = cause.split(" (os error").next().unwrap_or_default();
        self.details(format!(
            "Failed to {}: [Errno {number}] {cause}: '{}'",
            self.operation.phrase,
            self.path.display()
        ))
    }

    fn answer(self, status: StatusCode, details: FileOperationError) -> ApiError {
        if let Error::User(error) = self.error {
            return error.into();
        }
        let error = ApiError::new(status, &details.message).code(self.code()).data(details);
        self.hint().into_iter().fold(error, ApiError::hint)
    }
}

/// As `/v2` answers.
impl From<Failure> for ApiError {
    fn from(failure: Failure) -> Self {
        let details = failure.details(match &failure.error {
            Error::NoMatch | Error::Ambiguous(_) | Error::TextTooLarge(_) => failure.error.to_string(),
            error => format!("Failed to {}: {error}", failure.operation.phrase),
        });
        let status = match details.error_type {
            _ if matches!(failure.error, Error::OverLimit(_)) => StatusCode::PAYLOAD_TOO_LARGE,
            ErrorType::NotFound => StatusCode::NOT_FOUND,
            ErrorType::PermissionDenied => StatusCode::FORBIDDEN,
            ErrorType::AlreadyExists => StatusCode::CONFLICT,
            ErrorType::BadRequest | ErrorType::InvalidPath | ErrorType::InvalidTarget => StatusCode::BAD_REQUEST,
            ErrorType::DecodeError => StatusCode::UNPROCESSABLE_ENTITY,
            ErrorType::NoSpaceLeft => StatusCode::INSUFFICIENT_STORAGE,
            ErrorType::ReadOnlyFilesystem | ErrorType::IoError => StatusCode::INTERNAL_SERVER_ERROR,
        };
        failure.answer(status, details)
    }
}

/// The result, or with `success: false` what went wrong.
#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
#[schemars(inline)]
pub enum Outcome<T> {
    Done(T),
    Failed(FileOperationError),
}

pub type V1Result<T> = ApiResult<Outcome<T>>;

/// `/v1` answers 200 for whatever the file system refused.
pub fn v1<T>(result: Result<T, Failure>) -> V1Result<T> {
    match result {
        Ok(data) => Ok(Reply::ok(Outcome::Done(data))),
        Err(failure) => {
            let (details, hint) = (failure.v1_details(), failure.hint());
            if details.error_type == ErrorType::BadRequest {
                return Err(failure.answer(StatusCode::BAD_REQUEST, details));
            }
            Ok(hint.into_iter().fold(
                Reply::failed(failure.code(), details.message.clone(), Some(Outcome::Failed(details))),
                Reply::hint,
            ))
        }
    }
}
