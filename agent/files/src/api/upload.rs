//! Streamed uploads of a file or a tar archive. One that fails or is cut off changes no file.

use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::extract::multipart::Field;
use axum::extract::{DefaultBodyLimit, FromRequest, Multipart, Request, State};
use futures::StreamExt;
use sandyard_core::{Api, ApiError, ApiResult, Query, Reply};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::failure::{V1Result, v1};
use super::shared::Owner;
use crate::archive::Imported;
use crate::error::Failure;
use crate::paths::shown;
use crate::service::{Files, Received};

const MAX_TEXT_FIELD_BYTES: usize = 8 << 10;
/// Most clients read no answer until they have sent everything, so after a failure the rest is taken for this long.
const DRAIN_TIME: Duration = Duration::from_secs(30);

pub fn register(api: &mut Api<'_, Files>) {
    api.post("/v1/file/upload", upload_v1).form::<UploadForm>().summary("Upload a file of any size");
    api.post("/v2/fs/upload", upload_v2).form::<UploadForm>().summary("Upload a file of any size");
    api.put("/v2/fs/tree", import).consumes("application/x-tar").summary("Unpack a tar archive into a directory");
}

/// A `multipart/form-data` body with no limit on its size.
pub async fn read_form(mut request: Request) -> Result<Multipart, ApiError> {
    DefaultBodyLimit::disable().apply(&mut request);
    let not_a_form = |_| ApiError::invalid(&["body"], "value_error", "the body must be multipart/form-data");
    Multipart::from_request(request, &()).await.map_err(not_a_form)
}

/// The text of a short field.
pub async fn read_text_field(mut field: Field<'_>) -> Result<String, ApiError> {
    let mut bytes = Vec::new();
    while let Some(chunk) = field.chunk().await.map_err(upload_error)? {
        bytes.extend_from_slice(&chunk);
        if bytes.len() > MAX_TEXT_FIELD_BYTES {
            return Err(ApiError::bad_request(format!(
                "a text field is over the limit of {MAX_TEXT_FIELD_BYTES} bytes"
            )));
        }
    }
    String::from_utf8(bytes).map_err(|_| ApiError::bad_request("a text field is not UTF-8"))
}

pub fn upload_error(error: axum::extract::multipart::MultipartError) -> ApiError {
    ApiError::bad_request(format!("the upload was cut off or malformed: {}", error.body_text()))
}

#[derive(JsonSchema)]
struct UploadForm {
    #[schemars(with = "String", extend("format" = "binary"))]
    file: Option<(String, Received)>,
    /// Where to put it; by default `/tmp` and the file's own name.
    path: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct Uploaded {
    file_path: String,
    file_size: u64,
    success: bool,
}

async fn upload_v1(State(files): State<Files>, request: Request) -> V1Result<Uploaded> {
    v1(upload(&files, request, true).await?)
}

async fn upload_v2(State(files): State<Files>, Query(owner): Query<Owner>, request: Request) -> ApiResult<Uploaded> {
    Ok(Reply::ok(upload(&files.for_user(owner.user), request, false).await??))
}

/// The outer error is the form's, and the inner one the file's.
async fn upload(files: &Files, request: Request, creates_parents: bool) -> Result<Result<Uploaded, Failure>, ApiError> {
    let mut multipart = read_form(request).await?;
    let form = match read_upload(files, &mut multipart, creates_parents).await? {
        Ok(form) => form,
        Err(failure) => {
            let drain = async { while let Ok(Some(_)) = multipart.next_field().await {} };
            let _ = tokio::time::timeout(DRAIN_TIME, drain).await;
            return Ok(Err(failure));
        }
    };
    let missing = || ApiError::invalid(&["body", "file"], "value_error.missing", "missing field `file`");
    let (name, received) = form.file.ok_or_else(missing)?;
    let (path, file_size) = (form.path.unwrap_or_else(|| format!("/tmp/{name}")), received.size);
    let committed = files.commit(received, &path, creates_parents).await;
    Ok(committed.map(|path| Uploaded { file_path: shown(path), file_size, success: true }))
}

async fn read_upload(
    files: &Files,
    multipart: &mut Multipart,
    creates_parents: bool,
) -> Result<Result<UploadForm, Failure>, ApiError> {
    let mut form = UploadForm { file: None, path: None };
    while let Some(field) = multipart.next_field().await.map_err(upload_error)? {
        match field.name() {
            Some("path") => form.path = Some(read_text_field(field).await?).filter(|path| !path.is_empty()),
            Some("file") if form.file.is_some() => return Err(ApiError::bad_request("an upload takes one file")),
            Some("file") => {
                let name = field.file_name().and_then(|name| name.rsplit(['/', '\\']).next());
                let name = name.filter(|name| !name.is_empty()).unwrap_or("upload").to_owned();
                match files.receive(form.path.as_deref(), creates_parents, field).await.map_err(upload_error)? {
                    Ok(received) => form.file = Some((name, received)),
                    Err(failure) => return Ok(Err(failure)),
                }
            }
            _ => {}
        }
    }
    Ok(Ok(form))
}

#[derive(Deserialize, JsonSchema)]
pub struct TreeRequest {
    /// The directory.
    pub path: String,
}

async fn import(
    State(files): State<Files>,
    Query(owner): Query<Owner>,
    Query(request): Query<TreeRequest>,
    body: Body,
) -> ApiResult<Imported> {
    let (min_size, mut chunks) = (body.size_hint().lower(), body.into_data_stream());
    let imported = files.for_user(owner.user).import(&request.path, min_size, &mut chunks).await;
    let imported = imported.map_err(|error| ApiError::bad_request(format!("the upload was cut off: {error}")))?;
    if imported.is_err() {
        tokio::spawn(tokio::time::timeout(DRAIN_TIME, async move { while let Some(Ok(_)) = chunks.next().await {} }));
    }
    Ok(Reply::ok(imported?))
}
