//! The Connect protocol, with the JSON encoding that all of E2B's SDKs use: unary calls, and streams either way.

mod call;
pub mod frames;

use std::convert::Infallible;

use axum::Json;
use axum::body::{Body, Bytes};
use axum::extract::{Request, State};
use axum::http::Uri;
use axum::response::{IntoResponse, Response};
pub(crate) use call::Call;
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use sandyard_core::Api;
use sandyard_core::extract::read_body;
use sandyard_protocol::e2b::PREFIX;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::{Kind, Result};

const UNARY_TYPE: &str = "application/json";
const STREAM_TYPE: &str = "application/connect+json";

pub(crate) type Messages<T> = BoxStream<'static, Result<T>>;

/// A message with no fields.
#[derive(Deserialize, Serialize)]
pub(crate) struct Empty {}

pub(crate) fn unary<S, R, T, F>(api: &mut Api<'_, S>, method: &str, serve: fn(S, Call, R) -> F)
where
    S: Clone + Send + Sync + 'static,
    R: DeserializeOwned + Send + 'static,
    T: Serialize + Send + 'static,
    F: Future<Output = Result<T>> + Send + 'static,
{
    let handler = move |State(state): State<S>, request: Request| async move {
        let answer = async move {
            let call = Call::read(request.headers(), UNARY_TYPE)?;
            let body = read_body(request.into_body(), frames::MAX_MESSAGE_BYTES).await;
            let message: R = frames::parse(&body.map_err(|error| Kind::InvalidArgument.with(error))?)?;
            call.deadline.limit(serve(state, call.clone(), message)).await?
        };
        answer.await.map_or_else(|error| error.into_connect(), |message: T| Json(message).into_response())
    };
    api.post(&format!("{PREFIX}/{method}"), handler).unlisted();
}

/// One request, and a stream of answers. After a silence, `keepalive` is sent.
pub(crate) fn server_stream<S, R, T, F>(
    api: &mut Api<'_, S>,
    method: &str,
    keepalive: fn() -> T,
    serve: fn(S, Call, R) -> F,
) where
    S: Clone + Send + Sync + 'static,
    R: DeserializeOwned + Send + 'static,
    T: Serialize + Send + 'static,
    F: Future<Output = Result<Messages<T>>> + Send + 'static,
{
    let handler = move |State(state): State<S>, request: Request| async move {
        let call = match Call::read(request.headers(), STREAM_TYPE) {
            Ok(call) => call,
            Err(error) => return error.into_connect(),
        };
        let (mut requests, serving) = (frames::decode::<R>(request.into_body()), call.clone());
        let opening = async move {
            let message = requests.next().await.ok_or_else(|| Kind::InvalidArgument.with("the request is empty"))??;
            serve(state, serving, message).await
        };
        let answers = opening.await.unwrap_or_else(|error| stream::iter([Err(error)]).boxed());
        stream_response(Body::from_stream(encode(answers, &call, keepalive).map(Ok::<_, Infallible>)))
    };
    api.post(&format!("{PREFIX}/{method}"), handler).unlisted();
}

/// A stream of requests, and one empty answer.
pub(crate) fn client_stream<S, R, F>(api: &mut Api<'_, S>, method: &str, serve: fn(S, Messages<R>) -> F)
where
    S: Clone + Send + Sync + 'static,
    R: DeserializeOwned + Send + 'static,
    F: Future<Output = Result<()>> + Send + 'static,
{
    let handler = move |State(state): State<S>, request: Request| async move {
        let call = match Call::read(request.headers(), STREAM_TYPE) {
            Ok(call) => call,
            Err(error) => return error.into_connect(),
        };
        let body = match call.deadline.limit(serve(state, frames::decode(request.into_body()))).await {
            Ok(Ok(())) => [frames::message(&Empty {}), frames::end(None)].concat().into(),
            Ok(Err(error)) | Err(error) => frames::end(Some(&error)),
        };
        stream_response(Body::from(body))
    };
    api.post(&format!("{PREFIX}/{method}"), handler).unlisted();
}

/// Refuses the methods of `service` that have no route.
pub(crate) fn refuse_others<S: Clone + Send + Sync + 'static>(api: &mut Api<'_, S>, service: &str) {
    let handler = |uri: Uri| async move {
        let method = uri.path().trim_start_matches(PREFIX);
        Kind::Unimplemented.with(format!("{method} is not implemented")).into_connect()
    };
    api.post(&format!("{PREFIX}/{service}/{{method}}"), handler).unlisted();
}

fn encode<T: Serialize + Send + 'static>(
    answers: Messages<T>,
    call: &Call,
    keepalive: fn() -> T,
) -> BoxStream<'static, Bytes> {
    let (deadline, silence) = (call.deadline, call.keepalive_interval);
    let next_frame = move |answers: Option<Messages<T>>| async move {
        let mut answers = answers?;
        let next = deadline.limit(tokio::time::timeout(silence, answers.next())).await;
        Some(match next {
            Ok(Ok(Some(Ok(message)))) => (frames::message(&message), Some(answers)),
            Ok(Err(_silence)) => (frames::message(&keepalive()), Some(answers)),
            Ok(Ok(None)) => (frames::end(None), None),
            Ok(Ok(Some(Err(error)))) | Err(error) => (frames::end(Some(&error)), None),
        })
    };
    stream::unfold(Some(answers), next_frame).boxed()
}

fn stream_response(body: Body) -> Response {
    ([("content-type", STREAM_TYPE), ("x-accel-buffering", "no")], body).into_response()
}
