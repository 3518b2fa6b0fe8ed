//! `/v1/sandbox/observe`.

use std::path::PathBuf;

use axum::extract::State;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use sandyard_core::{ApiError, ApiResult, Json, Path, Query, Registry, Reply};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::report::ObserveReport;
use super::sample::Sample;
use super::session::{ObserveMode, ObserveSession, ObservedEvent};
use super::{DEFAULT_PROCESS_ROWS, ObserveError, ObserveStartRequest, Observer};

const GZIP: &str = "application/gzip";
const MAX_REASON_BYTES: usize = 1000;

pub fn register(registry: &mut Registry) {
    let observer = Observer { context: registry.context().clone(), records: Default::default() };
    let mut api = registry.api(observer);
    api.get("/v1/sandbox/observe/status", status).passive().summary("Tell whether a session is sampling");
    api.get("/v1/sandbox/observe/live", live).passive().summary("Read CPU, memory, disks and processes now");
    api.post("/v1/sandbox/observe/start", start).summary("Start sampling the use of resources");
    api.post("/v1/sandbox/observe/stop", stop).summary("Stop sampling");
    api.post("/v1/sandbox/observe/export", export).summary("Write a report of a session");
    api.get("/v1/sandbox/observe/reports", reports).summary("List the reports");
    api.get("/v1/sandbox/observe/reports/{report_id}", download).produces(GZIP).summary("Download a report");
    api.delete("/v1/sandbox/observe/reports/{report_id}", delete).summary("Delete a report");
}

impl From<ObserveError> for ApiError {
    fn from(error: ObserveError) -> Self {
        match error {
            ObserveError::NoCgroup => Self::unsupported(error, "The runtime must mount /sys/fs/cgroup."),
            ObserveError::Invalid(_) => Self::bad_request(error),
            ObserveError::Running(_) => Self::conflict(error),
            ObserveError::Unknown(_) => Self::not_found(error),
            ObserveError::Io(_) => Self::internal(error),
        }
    }
}

#[derive(Serialize, JsonSchema)]
struct ObserveStatus {
    mode: ObserveMode,
    running: bool,
    session_id: Option<String>,
    started_at: Option<String>,
    ends_at: Option<String>,
    interval_seconds: Option<f64>,
    last_sample_at: Option<String>,
    runtime_dir: Option<PathBuf>,
    report_count: usize,
}

async fn status(State(observer): State<Observer>) -> Reply<ObserveStatus> {
    let records = observer.records.lock();
    let info = records.running().map(|session| &session.info);
    Reply::ok(ObserveStatus {
        mode: info.map_or(ObserveMode::Off, |info| info.mode),
        running: info.is_some(),
        session_id: info.map(|info| info.session_id.clone()),
        started_at: info.map(|info| info.started_at.clone()),
        ends_at: info.and_then(|info| info.ends_at.clone()),
        interval_seconds: info.map(|info| info.interval_seconds),
        last_sample_at: records.running().and_then(|session| Some(session.last.as_ref()?.captured_at.clone())),
        runtime_dir: info.map(|info| info.runtime_dir.clone()),
        report_count: records.reports.len(),
    })
}

#[derive(Deserialize, JsonSchema)]
struct LiveRequest {
    /// How many processes to give; 10 by default.
    top_rows: Option<usize>,
}

#[derive(Serialize, JsonSchema)]
struct LiveSnapshot {
    #[serde(flatten)]
    sample: Sample,
    mode: ObserveMode,
    /// Those of the last session.
    recent_events: Vec<ObservedEvent>,
}

async fn live(State(observer): State<Observer>, Query(request): Query<LiveRequest>) -> ApiResult<LiveSnapshot> {
    let sample =
        observer.run(move |observer| observer.snapshot(request.top_rows.unwrap_or(DEFAULT_PROCESS_ROWS))).await?;
    let records = observer.records.lock();
    let mode = records.running().map_or(ObserveMode::Off, |session| session.info.mode);
    let recent_events = records.sessions.back().map(|session| session.events.clone().into()).unwrap_or_default();
    Ok(Reply::ok(LiveSnapshot { sample, mode, recent_events }))
}

async fn start(
    State(observer): State<Observer>,
    Json(request): Json<ObserveStartRequest>,
) -> ApiResult<ObserveSession> {
    Ok(Reply::ok(observer.run(|observer| observer.start(request)).await?))
}

#[derive(Deserialize, JsonSchema)]
struct ObserveStopRequest {
    /// By default the last session.
    session_id: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct ObserveStopped {
    session_id: String,
    /// False if it had ended already.
    stopped: bool,
    /// Whether there is a report of the session.
    report_ready: bool,
}

async fn stop(State(observer): State<Observer>, Json(request): Json<ObserveStopRequest>) -> ApiResult<ObserveStopped> {
    let (session_id, stopped) = observer.run(move |observer| observer.stop(request.session_id.as_deref())).await?;
    let report_ready =
        observer.records.lock().reports.iter().any(|report| report.session_id.as_ref() == Some(&session_id));
    Ok(Reply::ok(ObserveStopped { session_id, stopped, report_ready }))
}

#[derive(Deserialize, JsonSchema)]
struct ObserveExportRequest {
    /// A repeat of a request with this key gives the same report.
    idempotency_key: Option<String>,
    /// By default the last session.
    session_id: Option<String>,
    /// `manual` by default.
    reason: Option<String>,
}

async fn export(
    State(observer): State<Observer>,
    Json(request): Json<ObserveExportRequest>,
) -> ApiResult<ObserveReport> {
    let reason = request.reason.unwrap_or_else(|| "manual".into());
    if reason.len() > MAX_REASON_BYTES {
        return Err(ApiError::bad_request(format!("reason is over the limit of {MAX_REASON_BYTES} bytes")));
    }
    let export =
        observer.run(move |observer| observer.export(request.session_id.as_deref(), &reason, request.idempotency_key));
    Ok(Reply::ok(export.await?))
}

async fn reports(State(observer): State<Observer>) -> Reply<Vec<ObserveReport>> {
    Reply::ok(observer.records.lock().reports.iter().rev().cloned().collect())
}

async fn download(State(observer): State<Observer>, Path(id): Path<String>) -> Result<Response, ApiError> {
    let bytes = tokio::fs::read(observer.report(&id)?.path).await.map_err(ObserveError::Io)?;
    let disposition = format!("attachment; filename=\"{id}.tar.gz\"");
    Ok(([(header::CONTENT_TYPE, GZIP), (header::CONTENT_DISPOSITION, &disposition)], bytes).into_response())
}

async fn delete(State(observer): State<Observer>, Path(id): Path<String>) -> ApiResult<ObserveReport> {
    Ok(Reply::ok(observer.delete_report(&id)?))
}
