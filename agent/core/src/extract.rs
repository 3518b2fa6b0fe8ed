//! Extractors that read input leniently and refuse it in our envelope. Use these in place of axum's.

use axum::body::Body;
use axum::extract::{FromRequest, FromRequestParts, Request, WebSocketUpgrade};
use axum::response::{IntoResponse, Response};
use futures::StreamExt;
use http::StatusCode;
use http::request::Parts;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::envelope::json_response;
use crate::{ApiError, lenient};

/// The largest JSON body, for REST and MCP alike. Uploads are streamed and have no such limit.
pub const MAX_JSON_BODY_BYTES: usize = 128 << 20;
/// Larger bodies are parsed on a thread of their own, so that other calls are served meanwhile.
const INLINE_PARSE_BYTES: usize = 1 << 20;

/// A JSON body of any content type; none counts as `{}`. As an answer, JSON with no envelope.
#[derive(Clone, Debug)]
pub struct Json<T>(pub T);

/// The query string. A name that is repeated gives a list.
#[derive(Clone, Debug)]
pub struct Query<T>(pub T);

/// The `{parameters}` of the route's path.
#[derive(Clone, Debug)]
pub struct Path<T>(pub T);

/// A request to switch to WebSocket.
pub struct Upgrade(pub WebSocketUpgrade);

impl<S: Sync, T: DeserializeOwned> FromRequest<S> for Json<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &S) -> Result<Self, ApiError> {
        lenient::from_value(read_json(request.into_body()).await?, "body").map(Self)
    }
}

impl<T: Serialize> IntoResponse for Json<T> {
    fn into_response(self) -> Response {
        json_response(serde_json::to_vec(&self.0))
    }
}

impl<S: Sync, T: DeserializeOwned> FromRequestParts<S> for Query<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        lenient::from_value(query_fields(parts.uri.query().unwrap_or_default()), "query").map(Self)
    }
}

impl<S: Send + Sync, T: DeserializeOwned + Send> FromRequestParts<S> for Path<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, ApiError> {
        match axum::extract::Path::from_request_parts(parts, state).await {
            Ok(axum::extract::Path(parameters)) => Ok(Self(parameters)),
            Err(rejection) => Err(ApiError::invalid(&["path"], "value_error", rejection.body_text())),
        }
    }
}

impl<S: Send + Sync> FromRequestParts<S> for Upgrade {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, ApiError> {
        let upgrade = WebSocketUpgrade::from_request_parts(parts, state).await;
        upgrade.map(Self).map_err(|rejection| ApiError::new(rejection.status(), rejection.body_text()))
    }
}

/// Collects a body, or refuses it with 413 as soon as it is known to pass `limit`.
pub async fn read_body(body: Body, limit: usize) -> Result<Vec<u8>, ApiError> {
    let too_large = || {
        ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, format!("the request body is over the limit of {limit} bytes"))
            .hint("Send large files to /v1/file/upload, which streams them.")
    };
    if hyper::body::Body::size_hint(&body).lower() > limit as u64 {
        return Err(too_large());
    }
    let mut bytes = Vec::new();
    let mut chunks = body.into_data_stream();
    while let Some(chunk) = chunks.next().await {
        let chunk = chunk.map_err(|error| ApiError::bad_request(format!("the request body was cut off: {error}")))?;
        if bytes.len() + chunk.len() > limit {
            return Err(too_large());
        }
        bytes.extend_from_slice(&chunk);
    }
    Ok(bytes)
}

/// Reads a body as JSON. An empty one, or `null`, is `{}`.
pub async fn read_json(body: Body) -> Result<Value, ApiError> {
    let bytes = read_body(body, MAX_JSON_BODY_BYTES).await?;
    if bytes.len() <= INLINE_PARSE_BYTES {
        return parse_json(&bytes);
    }
    tokio::task::spawn_blocking(move || parse_json(&bytes)).await.map_err(ApiError::internal)?
}

fn parse_json(bytes: &[u8]) -> Result<Value, ApiError> {
    match bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes).trim_ascii() {
        b"" | b"null" => Ok(Map::new().into()),
        text => serde_json::from_slice(text)
            .map_err(|error| ApiError::invalid(&["body"], "json_invalid", format!("the body is not JSON: {error}"))),
    }
}

fn query_fields(query: &str) -> Value {
    let mut fields = Map::new();
    for (name, value) in serde_urlencoded::from_str::<Vec<(String, String)>>(query).unwrap_or_default() {
        match fields.entry(name).or_insert(Value::Null) {
            field @ Value::Null => *field = value.into(),
            Value::Array(values) => values.push(value.into()),
            field => *field = vec![field.take(), value.into()].into(),
        }
    }
    fields.into()
}
