//! `/v1/file/watch` and `/v2/watch`.

use std::io::ErrorKind;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::Response;
use futures::{StreamExt, stream};
use sandyard_core::stream::{SSE, json_event, sse};
use sandyard_core::{Api, ApiError, ApiResult, Json, Path, Query, Reply};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::error::{Error, Failure};
use crate::service::Files;
use crate::watch::{ChangeKind, Config, EventPage, WatchEvent, Watcher, WatcherInfo};

const DEFAULT_EXCLUDES: [&str; 9] =
    [".git", "node_modules", "__pycache__", ".venv", "*.pyc", "*.pyo", ".DS_Store", "*.swp", "*.swo"];
const DEBOUNCE_MILLIS: RangeInclusive<f64> = 50.0..=5000.0;
const PAGE_EVENTS: RangeInclusive<f64> = 1.0..=1000.0;
const POLL_SECONDS: RangeInclusive<f64> = 0.0..=60.0;
const WAIT_SECONDS: RangeInclusive<f64> = 0.0..=300.0;

pub fn register(api: &mut Api<'_, Files>) {
    api.post("/v1/file/watch", create_v1).summary("Watch a file or a directory");
    api.post("/v2/watch", create_v2).summary("Watch a file or a directory");
    api.post("/v1/file/watch/{watcher_id}/poll", poll_v1).summary("Get the events after a cursor");
    api.get("/v2/watch/{watcher_id}/poll", poll_v2).summary("Get the events after a cursor");
    api.post("/v1/file/watch/wait", wait).summary("Wait for one change to one path");
    for base in ["/v1/file/watch", "/v2/watch"] {
        api.get(base, list).summary("List the watchers");
        api.get(&format!("{base}/{{watcher_id}}/events"), events).produces(SSE).summary("Stream a watcher's events");
        api.delete(&format!("{base}/{{watcher_id}}"), release).summary("Leave a watcher; it stops with its last user");
    }
}

fn coded(status: StatusCode, code: &str, message: impl std::fmt::Display) -> ApiError {
    ApiError::new(status, format!("{code}: {message}")).data(json!({"code": code}))
}

fn unknown_watcher(id: &str) -> ApiError {
    coded(StatusCode::NOT_FOUND, "WATCHER_NOT_FOUND", format!("there is no watcher {id}"))
}

fn find(files: &Files, id: &str) -> Result<Arc<Watcher>, ApiError> {
    files.watches.get(id).ok_or_else(|| unknown_watcher(id))
}

fn refusal(failure: Failure, when_missing: StatusCode) -> ApiError {
    match &failure.error {
        Error::OverLimit(limit) => coded(StatusCode::TOO_MANY_REQUESTS, "WATCH_LIMIT_EXCEEDED", limit),
        error if error.is(ErrorKind::NotFound) => ApiError::from(failure).status(when_missing),
        _ => failure.into(),
    }
}

fn within(name: &str, value: f64, range: RangeInclusive<f64>) -> Result<f64, ApiError> {
    let refusal = || ApiError::bad_request(format!("{name} must be from {} to {}", range.start(), range.end()));
    range.contains(&value).then_some(value).ok_or_else(refusal)
}

#[derive(Deserialize, JsonSchema)]
struct WatchRequest {
    path: String,
    /// True by default.
    recursive: Option<bool>,
    /// For how many milliseconds a burst of changes is gathered: from 50 to 5000, and 300 by default.
    debounce: Option<u32>,
    /// Globs of names to pass over, in place of `.git`, `node_modules`, `__pycache__`, `.venv` and the like.
    exclude: Option<Vec<String>>,
    /// If there are any, only paths that match one of these globs are reported.
    #[serde(default)]
    include_patterns: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
struct WatcherJoined {
    #[serde(flatten)]
    watcher: WatcherInfo,
    /// Whether a watcher with this configuration was running already.
    reused: bool,
    /// The cursor that gives what happens from now on.
    initial_cursor: u64,
}

async fn create(files: Files, request: WatchRequest, when_missing: StatusCode) -> ApiResult<WatcherJoined> {
    let debounce = within("debounce", request.debounce.unwrap_or(300).into(), DEBOUNCE_MILLIS)?;
    let subscribe = files.subscribe(&request.path, move |path| Config {
        recursive: request.recursive.unwrap_or(true),
        debounce: Duration::from_millis(debounce as u64),
        exclude: request.exclude.unwrap_or_else(|| DEFAULT_EXCLUDES.map(String::from).into()),
        include: request.include_patterns,
        ..Config::new(path)
    });
    let watcher = subscribe.await.map_err(|failure| refusal(failure, when_missing))?;
    Ok(Reply::ok(WatcherJoined { reused: watcher.subscriber_count > 1, initial_cursor: watcher.latest_seq, watcher }))
}

async fn create_v1(State(files): State<Files>, Json(request): Json<WatchRequest>) -> ApiResult<WatcherJoined> {
    create(files, request, StatusCode::BAD_REQUEST).await
}

async fn create_v2(State(files): State<Files>, Json(request): Json<WatchRequest>) -> ApiResult<WatcherJoined> {
    create(files, request, StatusCode::NOT_FOUND).await
}

async fn list(State(files): State<Files>) -> Reply<Vec<WatcherInfo>> {
    Reply::ok(files.watches.list())
}

async fn release(State(files): State<Files>, Path(id): Path<String>) -> ApiResult<WatcherInfo> {
    files.watches.release(&id).map(Reply::ok).ok_or_else(|| unknown_watcher(&id))
}

#[derive(Deserialize, JsonSchema)]
struct PollRequest {
    /// From the last answer; 0 gives all that is kept.
    #[serde(default, alias = "since")]
    cursor: u64,
    /// From 1 to 1000; 100 by default.
    limit: Option<u32>,
    /// Seconds to wait for a first event, up to 60.
    #[serde(default)]
    timeout: f64,
}

async fn poll(files: &Files, id: &str, request: PollRequest) -> Result<EventPage, ApiError> {
    let limit = within("limit", request.limit.unwrap_or(100).into(), PAGE_EVENTS)? as usize;
    let timeout = Duration::from_secs_f64(within("timeout", request.timeout, POLL_SECONDS)?);
    let journal = &find(files, id)?.journal;
    let new_events = if timeout.is_zero() {
        None
    } else {
        tokio::time::timeout(timeout, journal.next_page(request.cursor, limit)).await.ok()
    };
    Ok(new_events.flatten().unwrap_or_else(|| journal.page(request.cursor, limit)))
}

async fn poll_v1(
    State(files): State<Files>,
    Path(id): Path<String>,
    Json(request): Json<PollRequest>,
) -> Result<Json<EventPage>, ApiError> {
    poll(&files, &id, request).await.map(Json)
}

async fn poll_v2(
    State(files): State<Files>,
    Path(id): Path<String>,
    Query(request): Query<PollRequest>,
) -> ApiResult<EventPage> {
    poll(&files, &id, request).await.map(Reply::ok)
}

/// The stream starts now, or after `Last-Event-ID`, and ends with the watcher.
async fn events(State(files): State<Files>, Path(id): Path<String>, headers: HeaderMap) -> Result<Response, ApiError> {
    let watcher = find(&files, &id)?;
    let resumed = headers.get("last-event-id").and_then(|last| last.to_str().ok()?.rsplit(':').next()?.parse().ok());
    let cursor = resumed.unwrap_or(watcher.journal.extent().1);
    let started = json_event(&json!({"watcher_id": id})).event("watch_started");
    let pages = stream::unfold((watcher, cursor), async |(watcher, cursor)| {
        let page = watcher.journal.next_page(cursor, *PAGE_EVENTS.end() as usize).await?;
        let overflow = page.overflow.then(|| json_event(&json!({"watcher_id": watcher.id})).event("overflow"));
        let change =
            |event: &WatchEvent| json_event(event).event("file_change").id(format!("{}:{}", watcher.id, event.seq));
        let events: Vec<_> = overflow.into_iter().chain(page.events.iter().map(change)).collect();
        Some((stream::iter(events), (watcher, page.cursor)))
    });
    Ok(sse(stream::iter([started]).chain(pages.flatten())))
}

#[derive(Deserialize, JsonSchema)]
struct FileWaitRequest {
    /// Neither it nor its parents need exist yet.
    path: String,
    /// In seconds, up to 300; 30 by default.
    timeout: Option<f64>,
    /// All by default. With `create`, a path that exists is answered at once.
    #[serde(default)]
    event_types: Vec<ChangeKind>,
}

#[derive(Serialize, JsonSchema)]
struct AwaitedEvent {
    event: WatchEvent,
}

async fn wait(
    State(files): State<Files>,
    Json(request): Json<FileWaitRequest>,
) -> Result<Json<AwaitedEvent>, ApiError> {
    use ChangeKind::{Chmod, Create, Remove, Rename, Write};
    let timeout = Duration::from_secs_f64(within("timeout", request.timeout.unwrap_or(30.0), WAIT_SECONDS)?);
    let kinds =
        if request.event_types.is_empty() { vec![Create, Write, Remove, Rename, Chmod] } else { request.event_types };
    let start = files.watch_briefly(&request.path, false);
    let watcher = start.await.map_err(|failure| refusal(failure, StatusCode::BAD_REQUEST))?;
    let event = tokio::time::timeout(timeout, watcher.wait_for(&kinds)).await.ok().flatten();
    let timed_out = || coded(StatusCode::REQUEST_TIMEOUT, "WATCH_TIMEOUT", "timed out waiting for file event");
    event.map(|event| Json(AwaitedEvent { event })).ok_or_else(timed_out)
}
