//! The calls that read, search, describe and rearrange files.

use std::path::PathBuf;

use super::Files;
use crate::content::{self, FileContent, FileWritten, LineRange, LinesFound, NewContent};
use crate::editor::{self, Replaced};
use crate::entry::{self, Accounts, Entry};
use crate::error::{Failure, Operation};
use crate::glob::{self, GlobMatches, PathsFound};
use crate::grep::{self, GrepMatches, GrepRequest};
use crate::listing::{self, Listing, PathStatus};
use crate::tree::{self, Copied, DeleteRequest, Deleted, DirectoryMade, MkdirRequest, Moved, TransferRequest};

impl Files {
    pub(crate) async fn read(&self, path: &str, range: LineRange, limit: usize) -> Result<FileContent, Failure> {
        self.run(Operation::READ, path, move |access, path| content::read(access, path, range, limit)).await
    }

    pub(crate) async fn write(&self, path: &str, new: NewContent) -> Result<FileWritten, Failure> {
        self.run(Operation::WRITE, path, |access, path| content::write(access, path, new)).await
    }

    pub(crate) async fn replace_all(&self, path: &str, old: String, new: String) -> Result<Replaced, Failure> {
        self.run(Operation::REPLACE, path, move |access, path| editor::replace_all(access, path, &old, &new)).await
    }

    pub(crate) async fn search_lines(&self, path: &str, regex: String) -> Result<LinesFound, Failure> {
        self.run(Operation::SEARCH, path, move |access, path| content::search(access, path, &regex)).await
    }

    pub(crate) async fn find(&self, path: &str, pattern: String, limit: usize) -> Result<PathsFound, Failure> {
        self.run(Operation::FIND, path, move |access, path| glob::find(access, path, pattern, limit)).await
    }

    pub(crate) async fn glob(&self, path: &str, options: glob::Options) -> Result<GlobMatches, Failure> {
        self.run(Operation::GLOB, path, |access, path| glob::glob(access, path, options)).await
    }

    pub(crate) async fn grep(&self, request: GrepRequest) -> Result<GrepMatches, Failure> {
        self.run(Operation::GREP, &request.path.clone(), |access, path| grep::grep(access, path, request)).await
    }

    pub(crate) async fn list(&self, path: &str, options: listing::Options) -> Result<Listing, Failure> {
        self.run(Operation::LIST, path, move |access, path| listing::list(access, path, &options)).await
    }

    pub(crate) async fn stat(&self, path: &str, follow_symlinks: bool) -> Result<PathStatus, Failure> {
        self.run(Operation::STAT, path, move |_, path| listing::stat(path, follow_symlinks)).await
    }

    pub async fn entry(&self, path: &str) -> Result<Entry, Failure> {
        self.run(Operation::STAT, path, |_, path| Ok(Accounts::load().describe(path)?)).await
    }

    /// The entry of each path that exists.
    pub async fn entries_at(&self, paths: Vec<PathBuf>) -> Result<Vec<Option<Entry>>, Failure> {
        self.run(Operation::STAT, "/", move |_, _| {
            let accounts = Accounts::load();
            Ok(paths.iter().map(|path| accounts.describe(path).ok()).collect())
        })
        .await
    }

    /// All that a directory holds, `depth` levels deep: depth first, by name.
    pub async fn entries(&self, path: &str, depth: usize) -> Result<Vec<Entry>, Failure> {
        self.run(Operation::LIST, path, move |access, path| entry::list(access, path, depth)).await
    }

    pub async fn mkdir(&self, request: MkdirRequest) -> Result<DirectoryMade, Failure> {
        self.run(Operation::MKDIR, &request.path.clone(), |access, path| tree::mkdir(access, path, request)).await
    }

    pub(crate) async fn copy(&self, request: TransferRequest) -> Result<Copied, Failure> {
        self.run(Operation::COPY, &request.source.clone(), |access, path| tree::copy(access, path, request)).await
    }

    pub async fn rename(&self, request: TransferRequest) -> Result<Moved, Failure> {
        self.run(Operation::MOVE, &request.source.clone(), |access, path| tree::rename(access, path, request)).await
    }

    pub async fn delete(&self, request: DeleteRequest) -> Result<Deleted, Failure> {
        self.run(Operation::DELETE, &request.path, move |_, path| tree::delete(path, request.recursive)).await
    }
}
