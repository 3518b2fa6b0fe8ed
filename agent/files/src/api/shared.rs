//! The calls whose fields are the same in `/v1` and `/v2`.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::error::Failure;
use crate::grep::{GrepMatches, GrepRequest};
use crate::listing::PathStatus;
use crate::service::Files;
use crate::tree::{Copied, DeleteRequest, Deleted, DirectoryMade, MkdirRequest, Moved, TransferRequest};

#[derive(Deserialize, JsonSchema)]
pub struct Owner {
    /// The account that owns what is created. Any but the default one needs `allowRoot`.
    pub user: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
pub struct StatRequest {
    path: String,
    /// True by default.
    follow_symlinks: Option<bool>,
}

pub async fn stat(files: Files, request: StatRequest) -> Result<PathStatus, Failure> {
    files.stat(&request.path, request.follow_symlinks.unwrap_or(true)).await
}

pub async fn grep(files: Files, request: GrepRequest) -> Result<GrepMatches, Failure> {
    files.grep(request).await
}

pub async fn mkdir(files: Files, request: MkdirRequest) -> Result<DirectoryMade, Failure> {
    files.mkdir(request).await
}

pub async fn copy(files: Files, request: TransferRequest) -> Result<Copied, Failure> {
    files.copy(request).await
}

pub async fn rename(files: Files, request: TransferRequest) -> Result<Moved, Failure> {
    files.rename(request).await
}

pub async fn delete(files: Files, request: DeleteRequest) -> Result<Deleted, Failure> {
    files.delete(request).await
}
