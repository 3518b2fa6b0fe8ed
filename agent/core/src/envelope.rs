//! The envelope around every JSON answer, and the one error type of the HTTP API.

use axum::response::{IntoResponse, Response};
use http::{HeaderValue, StatusCode, header};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::{ErrorCode, notices};

/// What most handlers return.
pub type ApiResult<T> = Result<Reply<T>, ApiError>;

/// The envelope of every JSON answer.
#[derive(Debug, Serialize, JsonSchema)]
#[schemars(inline)]
pub struct Reply<T> {
    /// Whether the operation did what was asked.
    success: bool,
    /// Why it failed. Absent on success.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "ErrorCode")]
    code: Option<ErrorCode>,
    pub message: String,
    pub data: Option<T>,
    /// What to try next.
    pub hint: Option<String>,
    #[serde(flatten)]
    #[schemars(skip)]
    beside: Map<String, Value>,
}

impl<T> Reply<T> {
    pub fn ok(data: T) -> Self {
        Self { data: Some(data), ..Self::empty() }
    }

    /// Success with `data: null`.
    pub fn empty() -> Self {
        let message = "Operation successful".into();
        Self { success: true, code: None, message, data: None, hint: None, beside: Map::new() }
    }

    /// HTTP 200 with `success: false`.
    pub fn failed(code: ErrorCode, message: impl ToString, data: Option<T>) -> Self {
        Self { message: message.to_string(), data, ..Self::empty() }.failure(Some(code))
    }

    pub fn message(self, message: impl ToString) -> Self {
        Self { message: message.to_string(), ..self }
    }

    /// With a code it is a failure, and with none a success.
    pub fn failure(self, code: Option<ErrorCode>) -> Self {
        Self { success: code.is_none(), code, ..self }
    }

    pub fn hint(self, hint: impl ToString) -> Self {
        Self { hint: Some(hint.to_string()), ..self }
    }

    /// Takes the sandbox's notices into the hint. Only an envelope that is nested in another answer needs this.
    pub fn with_notices(self) -> Self {
        Self { hint: notices::before(self.hint), ..self }
    }

    /// Adds a field at the top level, beside `success`.
    pub fn beside(mut self, name: &str, value: impl Serialize) -> Self {
        self.beside.insert(name.to_owned(), json!(value));
        self
    }
}

impl<T: Serialize> IntoResponse for Reply<T> {
    fn into_response(self) -> Response {
        json_response(serde_json::to_vec(&self.with_notices()))
    }
}

pub(crate) fn json_response(body: serde_json::Result<Vec<u8>>) -> Response {
    match body {
        Ok(body) => ([(header::CONTENT_TYPE, HeaderValue::from_static("application/json"))], body).into_response(),
        Err(error) => ApiError::internal(format!("cannot write the answer as JSON: {error}")).into_response(),
    }
}

/// An answer with `success: false`. Give your own error types a `From` into this.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{}", self.description())]
pub struct ApiError {
    pub status: StatusCode,
    pub code: ErrorCode,
    pub message: String,
    details: Box<Details>,
}

#[derive(Clone, Debug, Default)]
struct Details {
    hint: Option<String>,
    data: Value,
    invalid: Option<Invalid>,
}

#[derive(Clone, Debug)]
struct Invalid {
    location: Vec<String>,
    message: String,
    kind: String,
}

impl ApiError {
    /// It has the status's general code, which [`Self::code`] can make more exact.
    pub fn new(status: StatusCode, message: impl ToString) -> Self {
        Self { status, code: ErrorCode::of_status(status), message: message.to_string(), details: Box::default() }
    }

    pub fn bad_request(message: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub fn not_found(message: impl ToString) -> Self {
        Self::new(StatusCode::NOT_FOUND, message)
    }

    pub fn conflict(message: impl ToString) -> Self {
        Self::new(StatusCode::CONFLICT, message)
    }

    /// 429: a named limit was reached.
    pub fn too_many(message: impl ToString) -> Self {
        Self::new(StatusCode::TOO_MANY_REQUESTS, message)
    }

    pub fn internal(message: impl ToString) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, message)
    }

    /// 503: the image lacks a capability, so a retry is of no use. `hint` gives the remedy.
    pub fn unsupported(message: impl ToString, hint: impl ToString) -> Self {
        Self::unavailable(message, hint).code(ErrorCode::Unsupported)
    }

    /// 503: a capability is not working now. `hint` gives the remedy.
    pub fn unavailable(message: impl ToString, hint: impl ToString) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, message).hint(hint)
    }

    /// 422 for one field, such as `invalid(&["body", "language"], "enum", "…")`.
    pub fn invalid(location: &[&str], kind: &str, message: impl ToString) -> Self {
        let mut error = Self::new(StatusCode::UNPROCESSABLE_ENTITY, "Request data validation failed");
        let location = location.iter().map(|part| (*part).to_owned()).collect();
        error.details.invalid = Some(Invalid { location, message: message.to_string(), kind: kind.to_owned() });
        error
    }

    pub fn message(self, message: impl ToString) -> Self {
        Self { message: message.to_string(), ..self }
    }

    pub fn code(self, code: ErrorCode) -> Self {
        Self { code, ..self }
    }

    /// Keeps the code. `StatusCode::OK` is allowed, for the `/v1` routes that report failure that way.
    pub fn status(self, status: StatusCode) -> Self {
        Self { status, ..self }
    }

    pub fn hint(mut self, hint: impl ToString) -> Self {
        self.details.hint = Some(hint.to_string());
        self
    }

    pub fn data(mut self, data: impl Serialize) -> Self {
        self.details.data = json!(data);
        self
    }

    /// All that the body says, as the one line that a failed tool gives.
    fn description(&self) -> String {
        match (&self.details.invalid, &self.details.hint) {
            (Some(invalid), _) => format!("{}: {}", invalid.location.join("."), invalid.message),
            (None, Some(hint)) => format!("{} ({hint})", self.message),
            (None, None) => self.message.clone(),
        }
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let Details { hint, data, invalid } = *self.details;
        let mut body = json!({"success": false, "code": self.code, "message": self.message, "data": data});
        match invalid {
            // Clients of aiod read `errors`, and the 1.x SDKs read `detail`.
            Some(Invalid { location, message, kind }) => {
                body["errors"] = json!([{"location": location, "message": message, "type": kind}]);
                body["detail"] = json!([{"loc": location, "msg": message, "type": kind}]);
            }
            None => body["hint"] = json!(notices::before(hint)),
        }
        (self.status, json_response(serde_json::to_vec(&body))).into_response()
    }
}
