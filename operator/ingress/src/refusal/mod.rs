//! The ingress's own errors: in the agent's envelope for a program, and as a `page` for a person.

pub mod page;

use std::fmt;

use axum::response::{IntoResponse, Response};
use http::header::{ALLOW, CACHE_CONTROL, RETRY_AFTER, WWW_AUTHENTICATE};
use http::{HeaderValue, StatusCode};
pub use sandyard_protocol::error_code::ErrorCode;
pub use sandyard_protocol::explain;
use serde::Serialize;
use serde_json::{Value, json};

use page::Advice;

/// The `reason` of the refusals metric and of the audit log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Cause {
    BadRequest,
    Unauthorized,
    Forbidden,
    NotFound,
    MethodNotAllowed,
    Timeout,
    Suspended,
    Conflict,
    TooLarge,
    SandboxBusy,
    FleetFull,
    BadGateway,
    NotReady,
    TooManyHeld,
    TooManyConnections,
    TooMuchBuffered,
    ApiServer,
}

impl Cause {
    /// What the caller is told, unless [`Refusal::code`] says otherwise.
    pub fn code(self) -> ErrorCode {
        match self {
            Self::BadRequest => ErrorCode::InvalidRequest,
            Self::Unauthorized => ErrorCode::Unauthorized,
            Self::Forbidden => ErrorCode::Forbidden,
            Self::NotFound => ErrorCode::SandboxNotFound,
            Self::MethodNotAllowed => ErrorCode::MethodNotAllowed,
            Self::Timeout => ErrorCode::Timeout,
            Self::Suspended => ErrorCode::SandboxSuspended,
            Self::Conflict => ErrorCode::Conflict,
            Self::TooLarge => ErrorCode::TooLarge,
            Self::SandboxBusy => ErrorCode::TooManyRequests,
            Self::FleetFull => ErrorCode::LimitReached,
            Self::BadGateway => ErrorCode::BadGateway,
            Self::NotReady => ErrorCode::SandboxNotReady,
            Self::TooManyHeld | Self::TooManyConnections | Self::TooMuchBuffered | Self::ApiServer => {
                ErrorCode::Unavailable
            }
        }
    }

    pub fn status(self) -> StatusCode {
        match self {
            Self::BadRequest => StatusCode::BAD_REQUEST,
            Self::Unauthorized => StatusCode::UNAUTHORIZED,
            Self::Forbidden => StatusCode::FORBIDDEN,
            Self::NotFound => StatusCode::NOT_FOUND,
            Self::MethodNotAllowed => StatusCode::METHOD_NOT_ALLOWED,
            Self::Timeout => StatusCode::REQUEST_TIMEOUT,
            Self::Suspended | Self::Conflict => StatusCode::CONFLICT,
            Self::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Self::SandboxBusy | Self::FleetFull => StatusCode::TOO_MANY_REQUESTS,
            Self::BadGateway => StatusCode::BAD_GATEWAY,
            Self::NotReady | Self::TooManyHeld | Self::TooManyConnections | Self::TooMuchBuffered | Self::ApiServer => {
                StatusCode::SERVICE_UNAVAILABLE
            }
        }
    }
}

#[derive(Clone, Debug)]
pub struct Refusal {
    pub cause: Cause,
    pub code: ErrorCode,
    message: String,
    hint: Option<String>,
    advice: Option<Box<Advice>>,
    allowed_methods: Option<HeaderValue>,
}

impl Refusal {
    pub fn new(cause: Cause, message: impl ToString) -> Self {
        Self {
            cause,
            code: cause.code(),
            message: message.to_string(),
            hint: None,
            advice: None,
            allowed_methods: None,
        }
    }

    pub fn bad_request(message: impl ToString) -> Self {
        Self::new(Cause::BadRequest, message)
    }

    pub fn nothing_here() -> Self {
        Self::new(Cause::NotFound, "nothing is served at this address")
            .code(ErrorCode::RouteNotFound)
            .hint("a sandbox is at /s/{namespace}/{name}, or at the hostUrl in its status")
    }

    pub fn code(self, code: ErrorCode) -> Self {
        Self { code, ..self }
    }

    pub fn hint(self, hint: impl ToString) -> Self {
        Self { hint: Some(hint.to_string()), ..self }
    }

    pub fn advise(self, advice: Advice) -> Self {
        Self { advice: Some(Box::new(advice)), ..self }
    }

    pub fn allow(self, methods: &str) -> Self {
        Self { allowed_methods: methods.parse().ok(), ..self }
    }

    pub fn message(&self) -> &str {
        &self.message
    }

    fn envelope(&self) -> Value {
        json!({"success": false, "code": self.code, "message": self.message, "data": null, "hint": self.hint})
    }

    pub fn to_json(&self) -> Response {
        self.with_head(axum::Json(self.envelope()).into_response())
    }

    pub fn to_page(&self, may_reload: bool) -> Response {
        self.with_head(page::response(self, may_reload))
    }

    fn with_head(&self, mut response: Response) -> Response {
        *response.status_mut() = self.cause.status();
        let remedy = match response.status() {
            StatusCode::UNAUTHORIZED => Some((WWW_AUTHENTICATE, "Bearer")),
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => Some((RETRY_AFTER, "2")),
            _ => None,
        };
        let headers = [(CACHE_CONTROL, "no-store")].into_iter().chain(remedy);
        response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
        response.headers_mut().extend(self.allowed_methods.clone().map(|methods| (ALLOW, methods)));
        response
    }

    /// The whole answer, for a connection on which no request was parsed. `received` is what has come of one.
    pub fn to_wire(&self, received: &[u8]) -> String {
        let received = String::from_utf8_lossy(received).to_ascii_lowercase();
        let (kind, body) = match received.contains("\naccept: text/html") && !received.contains("\nuser-agent: java/") {
            true => ("text/html; charset=utf-8", page::render(self, received.starts_with("get ")).0),
            false => ("application/json", self.envelope().to_string()),
        };
        let (status, length) = (self.cause.status(), body.len());
        format!(
            "HTTP/1.1 {status}\r\ncontent-type: {kind}\r\nconnection: close\r\ncontent-length: {length}\r\n\r\n{body}"
        )
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)?;
        self.hint.iter().try_for_each(|hint| write!(formatter, " ({hint})"))
    }
}
