//! `/v2/fs`, apart from transfers and edits.

use axum::extract::State;
use sandyard_core::{Api, ApiError, ApiResult, Json, Query, Reply};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::shared::{self, Owner};
use crate::content::{self, ContentEncoding, FileContent, FileWritten, LineRange, NewContent};
use crate::error::Failure;
use crate::glob::PathsFound;
use crate::listing::{self, Listing};
use crate::service::Files;
use crate::tree::{DeleteRequest, Deleted};

pub fn register(api: &mut Api<'_, Files>) {
    get(api, "read", read, "Read a text file, or a range of its lines");
    get(api, "stat", shared::stat, "Describe a path");
    get(api, "list", list, "List a directory");
    get(api, "search", search, "Find paths by a glob");
    post(api, "write", write, "Write or append to a file");
    post(api, "grep", shared::grep, "Search the content of many files");
    post(api, "mkdir", shared::mkdir, "Create a directory");
    post(api, "copy", shared::copy, "Copy a file or a directory");
    post(api, "move", shared::rename, "Move a file or a directory");
    api.post("/v2/fs/delete", delete).summary("Delete a file or a directory");
}

fn get<R, T, F>(api: &mut Api<'_, Files>, name: &str, call: fn(Files, R) -> F, summary: &'static str)
where
    R: DeserializeOwned + JsonSchema + Send + 'static,
    T: Serialize + JsonSchema + 'static,
    F: Future<Output = Result<T, Failure>> + Send + 'static,
{
    let handler = move |State(files): State<Files>, Query(owner): Query<Owner>, Query(request): Query<R>| async move {
        call(files.for_user(owner.user), request).await.map(Reply::ok).map_err(ApiError::from)
    };
    api.get(&format!("/v2/fs/{name}"), handler).summary(summary);
}

pub fn post<R, T, F>(api: &mut Api<'_, Files>, name: &str, call: fn(Files, R) -> F, summary: &'static str)
where
    R: DeserializeOwned + JsonSchema + Send + 'static,
    T: Serialize + JsonSchema + 'static,
    F: Future<Output = Result<T, Failure>> + Send + 'static,
{
    let handler = move |State(files): State<Files>, Query(owner): Query<Owner>, Json(request): Json<R>| async move {
        call(files.for_user(owner.user), request).await.map(Reply::ok).map_err(ApiError::from)
    };
    api.post(&format!("/v2/fs/{name}"), handler).summary(summary);
}

#[derive(Deserialize, JsonSchema)]
struct FsReadRequest {
    path: String,
    /// Counted from 0.
    start_line: Option<usize>,
    /// The first line that is left out.
    end_line: Option<usize>,
}

async fn read(files: Files, request: FsReadRequest) -> Result<FileContent, Failure> {
    let (range, limit) = (LineRange { start: request.start_line, end: request.end_line }, content::MAX_TEXT_BYTES);
    files.read(&request.path, range, limit).await
}

/// Unknown fields are refused, since a misspelt `append` would lose the file's content.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct FsWriteRequest {
    /// Its parents are created.
    path: String,
    content: String,
    /// `raw` is one byte for each character.
    #[serde(default)]
    encoding: ContentEncoding,
    #[serde(default)]
    append: bool,
    /// For `utf-8` only, as is `trailing_newline`.
    #[serde(default)]
    leading_newline: bool,
    #[serde(default)]
    trailing_newline: bool,
}

async fn write(files: Files, request: FsWriteRequest) -> Result<FileWritten, Failure> {
    let FsWriteRequest { path, content, encoding, append, leading_newline, trailing_newline } = request;
    let new = NewContent { content, encoding, append, leading_newline, trailing_newline };
    files.write(&path, new).await
}

#[derive(Deserialize, JsonSchema)]
struct FsListRequest {
    path: String,
    #[serde(default)]
    recursive: bool,
    /// True by default.
    show_hidden: Option<bool>,
    /// With `recursive`: 1 is the directory's own entries.
    max_depth: Option<usize>,
}

async fn list(files: Files, request: FsListRequest) -> Result<Listing, Failure> {
    let depth = listing::depth(request.recursive, request.max_depth);
    let options = listing::Options { depth, show_hidden: request.show_hidden.unwrap_or(true), ..Default::default() };
    files.list(&request.path, options).await
}

#[derive(Deserialize, JsonSchema)]
struct FsSearchRequest {
    path: String,
    /// `*.py` looks in the directory itself, and `**/*.py` at every depth.
    pattern: String,
}

async fn search(files: Files, request: FsSearchRequest) -> Result<PathsFound, Failure> {
    let FsSearchRequest { path, pattern } = request;
    files.find(&path, pattern, listing::DEFAULT_LIMIT).await
}

async fn delete(
    State(files): State<Files>,
    Query(owner): Query<Owner>,
    Json(request): Json<DeleteRequest>,
) -> ApiResult<Deleted> {
    let deleted = files.for_user(owner.user).delete(request).await?;
    let message = if deleted.is_directory { "Directory deleted successfully" } else { "File deleted successfully" };
    Ok(Reply::ok(deleted).message(message))
}
