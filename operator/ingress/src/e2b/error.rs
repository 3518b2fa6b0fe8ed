//! Errors in E2B's shape. Its SDKs pick an exception by the status, and sometimes by words in the message.

use axum::response::{IntoResponse, Response};
use http::StatusCode;
use http::header::{CACHE_CONTROL, RETRY_AFTER};
use serde_json::{Value, json};

use crate::refusal::{Cause, Refusal};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub cause: Cause,
    pub status: StatusCode,
    pub message: String,
}

impl Error {
    pub fn new(cause: Cause, message: impl ToString) -> Self {
        Self { cause, status: cause.status(), message: message.to_string() }
    }

    pub fn invalid(message: impl ToString) -> Self {
        Self::new(Cause::BadRequest, message)
    }

    pub fn not_found(message: impl ToString) -> Self {
        Self::new(Cause::NotFound, message)
    }

    pub fn unauthorized(message: impl ToString) -> Self {
        Self::new(Cause::Unauthorized, message)
    }

    pub fn unsupported(feature: &str, instead: &str) -> Self {
        Self::invalid(format!("Sandyard does not support {feature}: {instead}"))
    }

    /// A fault that a retry would meet again. The SDKs retry a 502, 503 or 504.
    pub fn failed(message: impl ToString) -> Self {
        Self::new(Cause::NotReady, message).with_status(StatusCode::INTERNAL_SERVER_ERROR)
    }

    pub fn with_status(self, status: StatusCode) -> Self {
        Self { status, ..self }
    }

    pub fn to_json(&self) -> Value {
        json!({"code": self.status.as_u16(), "message": self.message})
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        match refusal.cause {
            // Harbor waits for a free place when it reads these words.
            Cause::FleetFull if !refusal.message().contains("snapshots") => {
                Self::new(refusal.cause, format!("reached the maximum number of concurrent sandboxes: {refusal}"))
            }
            cause => Self::new(cause, refusal),
        }
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self::new(error.cause, error.message)
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let may_pass = matches!(self.status, StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE);
        let headers = (may_pass.then_some([(RETRY_AFTER, "2")]), [(CACHE_CONTROL, "no-store")]);
        (self.status, headers, axum::Extension(self.cause), axum::Json(self.to_json())).into_response()
    }
}
