//! The service `filesystem.Filesystem`: describing, rearranging and watching files.

mod entry;
mod watch;

use std::io::ErrorKind;

use sandyard_core::{Context, Registry};
use sandyard_files::{DeleteRequest, Failure, Files, MkdirRequest, TransferRequest};
use serde::{Deserialize, Serialize};

use self::entry::EntryInfo;
pub use self::entry::METADATA_PREFIX;
use crate::account::Account;
use crate::connect::{self, Call, Empty};
use crate::error::{Kind, Result};

#[derive(Clone)]
struct Filesystem {
    context: Context,
    files: Files,
}

impl Filesystem {
    /// The service as the caller's account has it, and `path` made absolute.
    fn open(&self, call: &Call, path: &str) -> Result<(Files, String)> {
        let account = Account::find(&self.context, call.user.as_deref())?;
        Ok((account.files(&self.files), account.resolve(path)))
    }
}

pub fn register(registry: &mut Registry, files: Files) {
    let filesystem = Filesystem { context: registry.context().clone(), files };
    watch::register(registry, filesystem.clone());
    let api = &mut registry.api(filesystem);
    connect::unary(api, "filesystem.Filesystem/Stat", stat);
    connect::unary(api, "filesystem.Filesystem/ListDir", list);
    connect::unary(api, "filesystem.Filesystem/MakeDir", make_directory);
    connect::unary(api, "filesystem.Filesystem/Move", rename);
    connect::unary(api, "filesystem.Filesystem/Remove", remove);
    connect::refuse_others(api, "filesystem.Filesystem");
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PathRequest {
    path: String,
    /// Only for `ListDir`, where 0 means 1.
    depth: usize,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct MoveRequest {
    source: String,
    destination: String,
}

#[derive(Serialize)]
struct EntryResponse {
    entry: EntryInfo,
}

#[derive(Serialize)]
struct ListResponse {
    entries: Vec<EntryInfo>,
}

/// Nothing exists below a file either.
fn is_missing(failure: &Failure) -> bool {
    failure.error.is(ErrorKind::NotFound) || failure.error.is(ErrorKind::NotADirectory)
}

async fn describe(files: &Files, path: &str) -> Result<EntryResponse> {
    match files.entry(path).await {
        Err(failure) if is_missing(&failure) => Err(Kind::NotFound.with(failure)),
        found => Ok(EntryResponse { entry: found?.into() }),
    }
}

/// An empty path means the default directory, which a caller must not move or delete by mistake.
fn require_path(path: &str) -> Result<&str> {
    if path.is_empty() { Err(Kind::InvalidArgument.with("the path is empty")) } else { Ok(path) }
}

async fn stat(filesystem: Filesystem, call: Call, request: PathRequest) -> Result<EntryResponse> {
    let (files, path) = filesystem.open(&call, &request.path)?;
    describe(&files, &path).await
}

async fn list(filesystem: Filesystem, call: Call, request: PathRequest) -> Result<ListResponse> {
    let (files, path) = filesystem.open(&call, &request.path)?;
    let entries = files.entries(&path, request.depth.max(1)).await?;
    Ok(ListResponse { entries: entries.into_iter().map(EntryInfo::from).collect() })
}

async fn make_directory(filesystem: Filesystem, call: Call, request: PathRequest) -> Result<EntryResponse> {
    let (files, path) = filesystem.open(&call, &request.path)?;
    if !files.mkdir(MkdirRequest { path: path.clone(), parents: true }).await?.created {
        return Err(Kind::AlreadyExists.with(format!("directory already exists: {path}")));
    }
    describe(&files, &path).await
}

async fn rename(filesystem: Filesystem, call: Call, request: MoveRequest) -> Result<EntryResponse> {
    let (files, source) = filesystem.open(&call, require_path(&request.source)?)?;
    let (_, destination) = filesystem.open(&call, require_path(&request.destination)?)?;
    if source != destination {
        files.rename(TransferRequest { source, destination: destination.clone(), overwrite: true }).await?;
    }
    describe(&files, &destination).await
}

async fn remove(filesystem: Filesystem, call: Call, request: PathRequest) -> Result<Empty> {
    let (files, path) = filesystem.open(&call, require_path(&request.path)?)?;
    match files.delete(DeleteRequest { path, recursive: true }).await {
        Err(failure) if !is_missing(&failure) => Err(failure.into()),
        _ => Ok(Empty {}),
    }
}
