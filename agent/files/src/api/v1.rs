//! `/v1/file`, apart from transfers, the editor and watching.

use axum::extract::State;
use sandyard_core::{Api, Json};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::failure::v1;
use super::shared;
use crate::content::{self, ContentEncoding, FileContent, FileWritten, LineRange, LinesFound, NewContent};
use crate::editor::Replaced;
use crate::error::Failure;
use crate::glob::{self, GlobMatches, PathsFound};
use crate::listing::{self, Listing, Order, SortKey};
use crate::service::Files;

pub fn register(api: &mut Api<'_, Files>) {
    post(api, "read", read, "Read a text file, or a range of its lines");
    post(api, "write", write, "Write or append to a file");
    post(api, "replace", replace, "Replace every occurrence of a text in a file");
    post(api, "search", search, "Find the lines of a file that match a regex");
    post(api, "find", find, "Find paths by a glob");
    post(api, "glob", glob, "Find files by a glob, with their sizes and times");
    post(api, "list", list, "List a directory");
    post(api, "grep", shared::grep, "Search the content of many files");
    post(api, "stat", shared::stat, "Describe a path");
    post(api, "mkdir", shared::mkdir, "Create a directory");
    post(api, "copy", shared::copy, "Copy a file or a directory");
    post(api, "move", shared::rename, "Move a file or a directory");
    post(api, "delete", shared::delete, "Delete a file or a directory");
}

fn post<R, T, F>(api: &mut Api<'_, Files>, name: &str, call: fn(Files, R) -> F, summary: &'static str)
where
    R: DeserializeOwned + JsonSchema + Send + 'static,
    T: Serialize + JsonSchema + 'static,
    F: Future<Output = Result<T, Failure>> + Send + 'static,
{
    let handler =
        move |State(files): State<Files>, Json(request): Json<R>| async move { v1(call(files, request).await) };
    api.post(&format!("/v1/file/{name}"), handler).summary(summary);
}

#[derive(Deserialize, JsonSchema)]
struct FileReadRequest {
    #[serde(alias = "path")]
    file: String,
    /// Counted from 0.
    start_line: Option<i64>,
    /// The first line that is left out. A negative one is the end of the file.
    end_line: Option<i64>,
    /// If permission is denied, tries again as root.
    #[serde(default)]
    sudo: bool,
}

async fn read(files: Files, request: FileReadRequest) -> Result<FileContent, Failure> {
    let range = LineRange::signed(request.start_line, request.end_line);
    files.with_sudo(request.sudo).read(&request.file, range, content::MAX_READ_BYTES).await
}

#[derive(Deserialize, JsonSchema)]
struct FileWriteRequest {
    /// Its parents are created.
    #[serde(alias = "path")]
    file: String,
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
    /// If permission is denied, tries again as root.
    #[serde(default)]
    sudo: bool,
}

async fn write(files: Files, request: FileWriteRequest) -> Result<FileWritten, Failure> {
    let FileWriteRequest { file, content, encoding, append, leading_newline, trailing_newline, sudo } = request;
    let new = NewContent { content, encoding, append, leading_newline, trailing_newline };
    files.with_sudo(sudo).write(&file, new).await
}

#[derive(Deserialize, JsonSchema)]
struct FileReplaceRequest {
    #[serde(alias = "path")]
    file: String,
    /// Literal text.
    old_str: String,
    new_str: String,
    /// If permission is denied, tries again as root.
    #[serde(default)]
    sudo: bool,
}

async fn replace(files: Files, request: FileReplaceRequest) -> Result<Replaced, Failure> {
    let FileReplaceRequest { file, old_str, new_str, sudo } = request;
    files.with_sudo(sudo).replace_all(&file, old_str, new_str).await
}

#[derive(Deserialize, JsonSchema)]
struct FileSearchRequest {
    #[serde(alias = "path")]
    file: String,
    /// Tried on each line.
    regex: String,
    /// If permission is denied, tries again as root.
    #[serde(default)]
    sudo: bool,
}

async fn search(files: Files, request: FileSearchRequest) -> Result<LinesFound, Failure> {
    let FileSearchRequest { file, regex, sudo } = request;
    files.with_sudo(sudo).search_lines(&file, regex).await
}

#[derive(Deserialize, JsonSchema)]
struct FileFindRequest {
    path: String,
    /// `*.py` looks in the directory itself, and `**/*.py` at every depth.
    glob: String,
}

async fn find(files: Files, request: FileFindRequest) -> Result<PathsFound, Failure> {
    let FileFindRequest { path, glob } = request;
    files.find(&path, glob, listing::MAX_LIMIT).await
}

#[derive(Deserialize, JsonSchema)]
struct FileGlobRequest {
    path: String,
    /// With `*`, `**`, `?`, `[a-z]` and `{a,b}`.
    pattern: String,
    /// Globs of files and directories to pass over, at any depth.
    #[serde(default)]
    exclude: Vec<String>,
    #[serde(default)]
    include_hidden: bool,
    /// True by default.
    files_only: Option<bool>,
    /// True by default.
    include_metadata: Option<bool>,
    /// From 1 to 50000; 5000 by default.
    max_results: Option<usize>,
    /// `path` by default.
    sort_by: Option<SortKey>,
    #[serde(default)]
    sort_desc: bool,
}

async fn glob(files: Files, request: FileGlobRequest) -> Result<GlobMatches, Failure> {
    let options = glob::Options {
        pattern: request.pattern,
        exclude: request.exclude,
        include_hidden: request.include_hidden,
        files_only: request.files_only.unwrap_or(true),
        include_metadata: request.include_metadata.unwrap_or(true),
        order: Order { key: request.sort_by.unwrap_or(SortKey::Path), descending: request.sort_desc },
        limit: request.max_results.unwrap_or(glob::DEFAULT_MAX_RESULTS),
    };
    files.glob(&request.path, options).await
}

#[derive(Deserialize, JsonSchema)]
struct FileListRequest {
    path: String,
    #[serde(default)]
    recursive: bool,
    /// True by default.
    show_hidden: Option<bool>,
    /// Extensions of the files to list, such as `.py`.
    #[serde(default)]
    file_types: Vec<String>,
    /// With `recursive`: 1 is the directory's own entries.
    max_depth: Option<usize>,
    /// True by default.
    include_size: Option<bool>,
    #[serde(default)]
    include_permissions: bool,
    /// `name` by default.
    sort_by: Option<SortKey>,
    #[serde(default)]
    sort_desc: bool,
}

async fn list(files: Files, request: FileListRequest) -> Result<Listing, Failure> {
    let options = listing::Options {
        depth: listing::depth(request.recursive, request.max_depth),
        show_hidden: request.show_hidden.unwrap_or(true),
        file_types: request.file_types,
        include_size: request.include_size.unwrap_or(true),
        include_permissions: request.include_permissions,
        order: Order { key: request.sort_by.unwrap_or_default(), descending: request.sort_desc },
        limit: listing::MAX_LIMIT,
    };
    files.list(&request.path, options).await
}
