//! Streamed uploads of a file or a tar archive. One that fails or is cut off changes no file.

use std::io;
use std::path::Path;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::extract::multipart::Field;
use axum::extract::{DefaultBodyLimit, FromRequest, Multipart, Request, State};
use futures::TryStreamExt;
use sandyard_core::{Api, ApiError, ApiResult, Query, Reply};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncWriteExt, BufWriter};
use tokio_util::io::{StreamReader, SyncIoBridge};

use super::failure::{V1Result, v1};
use super::shared::Owner;
use crate::archive::{self, Imported};
use crate::error::{Error, Failure, Operation};
use crate::service::{Access, Files, shown};
use crate::staging::StagedFile;

const MAX_TEXT_FIELD_BYTES: usize = 8 << 10;
const WRITE_BUFFER_BYTES: usize = 1 << 20;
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
    while let Some(chunk) = field.chunk().await.map_err(cut_off)? {
        bytes.extend_from_slice(&chunk);
        if bytes.len() > MAX_TEXT_FIELD_BYTES {
            return Err(ApiError::bad_request(format!(
                "a text field is over the limit of {MAX_TEXT_FIELD_BYTES} bytes"
            )));
        }
    }
    String::from_utf8(bytes).map_err(|_| ApiError::bad_request("a text field is not UTF-8"))
}

pub fn cut_off(error: axum::extract::multipart::MultipartError) -> ApiError {
    ApiError::bad_request(format!("the upload was cut off or malformed: {}", error.body_text()))
}

#[derive(JsonSchema)]
struct UploadForm {
    #[schemars(with = "String", extend("format" = "binary"))]
    file: Option<Received>,
    /// Where to put it; by default `/tmp` and the file's own name.
    path: Option<String>,
}

struct Received {
    staged: StagedFile,
    name: String,
    size: u64,
}

#[derive(Serialize, JsonSchema)]
struct Uploaded {
    file_path: String,
    file_size: u64,
    success: bool,
}

enum UploadError {
    Form(ApiError),
    File(Failure),
}

async fn upload_v1(State(files): State<Files>, request: Request) -> V1Result<Uploaded> {
    v1(Upload { files, creates_parents: true }.run(request).await?)
}

async fn upload_v2(State(files): State<Files>, Query(owner): Query<Owner>, request: Request) -> ApiResult<Uploaded> {
    Ok(Reply::ok(Upload { files: files.for_user(owner.user), creates_parents: false }.run(request).await??))
}

struct Upload {
    files: Files,
    creates_parents: bool,
}

impl Upload {
    async fn run(&self, request: Request) -> Result<Result<Uploaded, Failure>, ApiError> {
        let mut multipart = read_form(request).await?;
        let form = match self.receive(&mut multipart).await {
            Ok(form) => form,
            Err(UploadError::Form(error)) => return Err(error),
            Err(UploadError::File(failure)) => {
                let drain = async { while let Ok(Some(_)) = multipart.next_field().await {} };
                let _ = tokio::time::timeout(DRAIN_TIME, drain).await;
                return Ok(Err(failure));
            }
        };
        let missing = || ApiError::invalid(&["body", "file"], "value_error.missing", "missing field `file`");
        let Received { staged, name, size } = form.file.ok_or_else(missing)?;
        let (path, creates_parents) = (form.path.unwrap_or_else(|| format!("/tmp/{name}")), self.creates_parents);
        let commit = move |access: &Access, path: &Path| {
            if creates_parents {
                access.create_parents(path)?;
            }
            staged.commit(access, path)?;
            Ok(Uploaded { file_path: shown(path), file_size: size, success: true })
        };
        Ok(self.files.run(Operation::UPLOAD, &path, commit).await)
    }

    async fn receive(&self, multipart: &mut Multipart) -> Result<UploadForm, UploadError> {
        let mut form = UploadForm { file: None, path: None };
        while let Some(field) = multipart.next_field().await.map_err(cut_off).map_err(UploadError::Form)? {
            match field.name() {
                Some("path") => {
                    form.path = Some(read_text_field(field).await.map_err(UploadError::Form)?);
                    form.path.take_if(|path| path.is_empty());
                }
                Some("file") if form.file.is_some() => {
                    return Err(UploadError::Form(ApiError::bad_request("an upload takes one file")));
                }
                Some("file") => form.file = Some(self.stage(field, form.path.as_deref()).await?),
                _ => {}
            }
        }
        Ok(form)
    }

    async fn stage(&self, mut field: Field<'_>, destination: Option<&str>) -> Result<Received, UploadError> {
        let name = field.file_name().and_then(|name| name.rsplit(['/', '\\']).next()).filter(|name| !name.is_empty());
        let name = name.unwrap_or("upload").to_owned();
        let (is_known, creates_parents) = (destination.is_some(), self.creates_parents);
        let open = move |access: &Access, path: &Path| {
            if is_known && creates_parents {
                access.create_parents(path)?;
            }
            let staged = if is_known { StagedFile::beside(path) } else { StagedFile::anywhere() }?;
            Ok((staged.writer()?, staged, path.to_owned()))
        };
        let opened = self.files.run(Operation::UPLOAD, destination.unwrap_or("/tmp"), open).await;
        let (file, staged, path) = opened.map_err(UploadError::File)?;
        let failed = |error: io::Error| {
            UploadError::File(Failure { operation: Operation::UPLOAD, path: path.clone(), error: error.into() })
        };
        let mut file = BufWriter::with_capacity(WRITE_BUFFER_BYTES, tokio::fs::File::from_std(file));
        let mut size = 0;
        while let Some(chunk) = field.chunk().await.map_err(cut_off).map_err(UploadError::Form)? {
            file.write_all(&chunk).await.map_err(failed)?;
            size += chunk.len() as u64;
        }
        file.flush().await.map_err(failed)?;
        Ok(Received { staged, name, size })
    }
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
    let is_too_large = body.size_hint().lower() > archive::MAX_ARCHIVE_BYTES;
    let mut input = SyncIoBridge::new(StreamReader::new(body.into_data_stream().map_err(io::Error::other)));
    let import = move |access: &Access, path: &Path| {
        if is_too_large {
            return Err(archive::too_large());
        }
        archive::import(access, path, &mut input).inspect_err(|_: &Error| {
            let mut rest = input.into_inner();
            tokio::spawn(tokio::time::timeout(DRAIN_TIME, async move {
                tokio::io::copy(&mut rest, &mut tokio::io::sink()).await
            }));
        })
    };
    Ok(Reply::ok(files.for_user(owner.user).run(Operation::IMPORT, &request.path, import).await?))
}
