//! Out of a sandbox, which may send anything: nothing is written outside the destination, and no set-id bit is kept.

use std::fs::Permissions;
use std::io::{self, BufReader, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use futures::TryStreamExt;
use reqwest::Method;
use tokio_util::io::{StreamReader, SyncIoBridge};

use super::{BUFFER_BYTES, unpack};
use crate::ingress::Connection;

pub async fn run(connection: &Connection, source: &str, destination: &str) -> Result<()> {
    let entry = super::look_up(connection, source).await?;
    let entry = entry.with_context(|| format!("{source} does not exist in the sandbox"))?;
    let target =
        PathBuf::from(super::target(source, entry.is_directory, destination, Path::new(destination).is_dir())?);
    let doing = format!("cannot copy {source} to {}", target.display());
    // A link that the user named is followed. One that only has the source's name may come from an earlier copy.
    ensure!(target == Path::new(destination) || !target.is_symlink(), "{doing}: that is a symbolic link");

    let route = if entry.is_directory { "/v2/fs/tree" } else { "/v2/fs/download" };
    let request = connection.request(Method::GET, route).query(&[("path", source)]);
    let body = connection.send(request).await.context(doing.clone())?.bytes_stream().map_err(io::Error::other);
    let bar = super::progress_bar(source, (!entry.is_directory).then_some(entry.size))?;
    let body = bar.wrap_read(BufReader::with_capacity(BUFFER_BYTES, SyncIoBridge::new(StreamReader::new(body))));
    let is_executable = u32::from_str_radix(&entry.permissions, 8).is_ok_and(|mode| mode & 0o100 != 0);
    let save = move || {
        if entry.is_directory { unpack::save_folder(body, &target) } else { save_file(body, &target, is_executable) }
    };
    tokio::task::spawn_blocking(save).await?.context(doing)?;
    bar.finish();
    Ok(())
}

/// A file that is there stays as it was until the whole copy has arrived.
fn save_file(mut body: impl Read, target: &Path, is_executable: bool) -> io::Result<()> {
    let existing = target.metadata().ok();
    // Such as /dev/stdout.
    if existing.as_ref().is_some_and(|found| !found.is_file()) {
        return io::copy(&mut body, &mut std::fs::File::create(target)?).map(drop);
    }
    let target = target.canonicalize().or_else(|_| std::path::absolute(target))?;
    let folder = target.parent().unwrap_or(&target);
    folder.metadata()?;
    let fresh = Permissions::from_mode(if is_executable { 0o777 } else { 0o666 });
    let mut staged = tempfile::Builder::new().prefix(".sandyard-").permissions(fresh).tempfile_in(folder)?;
    if let Some(existing) = existing {
        staged.as_file().set_permissions(Permissions::from_mode(existing.permissions().mode() & 0o777))?;
    }
    io::copy(&mut body, &mut staged)?;
    staged.persist(&target).map(drop).map_err(|failure| failure.error)
}
