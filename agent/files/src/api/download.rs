//! Streamed downloads of a file, with ranges, or of a directory as tar. A failure midway cuts the connection.

use std::ops::Range;
use std::path::Path;

use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use sandyard_core::{Api, ApiError, Query};
use schemars::JsonSchema;
use serde::Deserialize;

use super::upload::TreeRequest;
use crate::download::Download;
use crate::paths::shown;
use crate::service::Files;

const BYTES: &str = "application/octet-stream";
const TAR: &str = "application/x-tar";

pub fn register(api: &mut Api<'_, Files>) {
    for path in ["/v1/file/download", "/v2/fs/download"] {
        api.get(path, download).produces(BYTES).summary("Download a file, or a range of its bytes");
        api.head(path, download).summary("Get a file's size and ETag");
    }
    api.get("/v2/fs/tree", export).produces(TAR).summary("Download a directory as a tar archive");
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum ChangePolicy {
    Ignore,
    Abort,
}

#[derive(Deserialize, JsonSchema)]
struct DownloadRequest {
    path: String,
    /// With `abort`, a file that changes cuts the transfer, and one that differs from `If-Range` gives 409.
    change_policy: Option<ChangePolicy>,
}

async fn download(
    State(files): State<Files>,
    Query(request): Query<DownloadRequest>,
    headers: HeaderMap,
) -> Result<Response, ApiError> {
    let (source, aborts) = (files.download(&request.path).await?, request.change_policy == Some(ChangePolicy::Abort));
    Ok(serve_download(source, &headers, aborts, ApiError::new))
}

/// Answers a request with these `headers`, heeding `Range` and `If-Range`. `refuse` words an error.
pub fn serve_download<E: IntoResponse>(
    source: Download,
    headers: &HeaderMap,
    aborts: bool,
    refuse: fn(StatusCode, String) -> E,
) -> Response {
    let text = |name| headers.get(name).and_then(|value| value.to_str().ok());
    let (size, tag) = (source.size(), format!("\"{}\"", source.version()));
    let modified = httpdate::fmt_http_date(source.modified());
    let is_as_expected = text(header::IF_RANGE).is_none_or(|expected| expected == tag || expected == modified);
    if aborts && (!is_as_expected || source.has_changed()) {
        return refuse(StatusCode::CONFLICT, format!("{} has changed", source.path.display())).into_response();
    }

    let range = text(header::RANGE).filter(|_| is_as_expected).and_then(|range| parse_range(range, size));
    if range.as_ref().is_some_and(Range::is_empty) {
        let error = refuse(StatusCode::RANGE_NOT_SATISFIABLE, format!("the file has only {size} bytes"));
        return ([(header::CONTENT_RANGE, format!("bytes */{size}"))], error).into_response();
    }
    let status = if range.is_some() { StatusCode::PARTIAL_CONTENT } else { StatusCode::OK };
    let part =
        range.as_ref().map(|part| [(header::CONTENT_RANGE, format!("bytes {}-{}/{size}", part.start, part.end - 1))]);
    let range = range.unwrap_or(0..size);
    let headers = [
        (header::CONTENT_TYPE, BYTES.to_owned()),
        (header::CONTENT_LENGTH, (range.end - range.start).to_string()),
        (header::CONTENT_DISPOSITION, attachment(&source.path, "")),
        (header::ACCEPT_RANGES, "bytes".to_owned()),
        (header::ETAG, tag),
        (header::LAST_MODIFIED, modified),
    ];
    let body = match &source.whole {
        Some(whole) => whole.slice(range.start as usize..range.end as usize).into(),
        None => Body::from_stream(source.into_chunks(range, aborts)),
    };
    (status, part, headers, body).into_response()
}

/// `None` for anything but one range of bytes, which HTTP says to ignore. An empty range cannot be served.
fn parse_range(header: &str, size: u64) -> Option<Range<u64>> {
    match header.trim().strip_prefix("bytes=")?.split_once('-')? {
        ("", last_bytes) => Some(size.saturating_sub(last_bytes.parse().ok()?)..size),
        (first, "") => Some(first.parse().ok()?..size),
        (first, last) => {
            let (first, last): (u64, u64) = (first.parse().ok()?, last.parse().ok()?);
            (first <= last).then(|| first..size.min(last.saturating_add(1)))
        }
    }
}

fn attachment(path: &Path, suffix: &str) -> String {
    let name = shown(path.file_name().unwrap_or("root".as_ref())) + suffix;
    let plain = name.replace(|character| !(' '..='~').contains(&character) || "\"\\".contains(character), "_");
    if plain == name {
        format!("attachment; filename=\"{name}\"")
    } else {
        format!("attachment; filename=\"{plain}\"; filename*=UTF-8''{}", utf8_percent_encode(&name, NON_ALPHANUMERIC))
    }
}

async fn export(State(files): State<Files>, Query(request): Query<TreeRequest>) -> Result<Response, ApiError> {
    let (directory, chunks) = files.export(&request.path).await?;
    let headers =
        [(header::CONTENT_TYPE, TAR.to_owned()), (header::CONTENT_DISPOSITION, attachment(&directory, ".tar"))];
    Ok((headers, Body::from_stream(chunks)).into_response())
}
