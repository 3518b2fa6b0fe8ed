//! Into a sandbox: a file as a form, and a folder as a tar stream. Either appears whole or not at all.

use std::fs::{File, Metadata};
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use indicatif::ProgressBar;
use reqwest::{Body, Method, RequestBuilder, header};
use serde_json::json;
use tokio::sync::mpsc;

use super::BUFFER_BYTES;
use crate::ingress::Connection;
use crate::output;

const PATHS_PER_CHMOD: usize = 200;

struct Member {
    /// From the folder down.
    name: PathBuf,
    metadata: Metadata,
}

pub async fn run(connection: &Connection, source: &str, destination: &str) -> Result<()> {
    let metadata = std::fs::metadata(source)?;
    let is_folder = super::look_up(connection, destination).await?.is_some_and(|entry| entry.is_directory);
    let target = super::target(source, metadata.is_dir(), destination, is_folder)?;
    let copied = match metadata.is_dir() {
        true => send_folder(connection, source, &target).await,
        false => send_file(connection, source, &metadata, &target).await,
    };
    make_executable(connection, &copied.with_context(|| format!("cannot copy {source} to {target}"))?).await
}

/// Returns the copy if it should be executable.
async fn send_file(connection: &Connection, source: &str, metadata: &Metadata, target: &str) -> Result<Vec<String>> {
    let bar = super::progress_bar(source, metadata.is_file().then_some(metadata.len()))?;
    let mut content = bar.wrap_read(File::open(source)?);
    let boundary = sandyard_protocol::secrets::generate_key();
    let field = |name: &str| format!("--{boundary}\r\nContent-Disposition: form-data; name={name}\r\n\r\n");
    let opening = format!("{}{target}\r\n{}", field("\"path\""), field("\"file\"; filename=\"file\""));
    let request = connection.request(Method::POST, "/v2/fs/upload");
    let request = request.header(header::CONTENT_TYPE, format!("multipart/form-data; boundary=\"{boundary}\""));
    let stored = send(connection, request, move |body| {
        body.write_all(opening.as_bytes())?;
        io::copy(&mut content, body)?;
        Ok(write!(body, "\r\n--{boundary}--\r\n")?)
    })
    .await?;
    bar.finish();
    Ok(stored["file_path"].as_str().filter(|_| is_executable(metadata)).map(str::to_owned).into_iter().collect())
}

/// Returns the copies that should be executable.
async fn send_folder(connection: &Connection, source: &str, target: &str) -> Result<Vec<String>> {
    let root = PathBuf::from(source);
    let members = walk(&root)?;
    let files = || members.iter().filter(|member| member.metadata.is_file());
    let bar = super::progress_bar(source, Some(files().map(|file| file.metadata.len()).sum()))?;
    let programs: Vec<_> = files().filter(|it| is_executable(&it.metadata)).map(|it| it.name.clone()).collect();
    let request = connection.request(Method::PUT, "/v2/fs/tree").query(&[("path", target)]);
    let progress = bar.clone();
    let stored = send(connection, request.header(header::CONTENT_TYPE, "application/x-tar"), move |body| {
        let mut archive = tar::Builder::new(body);
        archive.follow_symlinks(false);
        for member in &members {
            let path = root.join(&member.name);
            append(&mut archive, &path, member, &progress).with_context(|| path.display().to_string())?;
        }
        Ok(archive.finish()?)
    })
    .await?;
    bar.finish();
    let stored = Path::new(stored["path"].as_str().unwrap_or(target));
    Ok(programs.iter().filter_map(|name| stored.join(name).into_os_string().into_string().ok()).collect())
}

/// Parents come before what they hold. Links are not followed.
fn walk(root: &Path) -> Result<Vec<Member>> {
    let (mut members, mut folders) = (Vec::new(), vec![PathBuf::new()]);
    while let Some(folder) = folders.pop() {
        let path = root.join(&folder);
        for entry in path.read_dir().map_err(|error| anyhow::anyhow!("{}: {error}", path.display()))? {
            let entry = entry?;
            let (name, metadata) = (folder.join(entry.file_name()), entry.metadata()?);
            if metadata.is_dir() {
                folders.push(name.clone());
            } else if !metadata.is_file() && !metadata.is_symlink() {
                output::note(format_args!("warning: {} is a socket, pipe or device, and is left out", name.display()));
                continue;
            }
            members.push(Member { name, metadata });
        }
    }
    Ok(members)
}

fn append(archive: &mut tar::Builder<impl Write>, path: &Path, member: &Member, bar: &ProgressBar) -> io::Result<()> {
    if !member.metadata.is_file() {
        return archive.append_path_with_name(path, &member.name);
    }
    let mut header = tar::Header::new_gnu();
    header.set_metadata(&member.metadata);
    let mut content = File::open(path)?.take(member.metadata.len());
    archive.append_data(&mut header, &member.name, bar.wrap_read(&mut content))?;
    if content.limit() > 0 { Err(io::Error::other("it shrank while it was read")) } else { Ok(()) }
}

/// Sends what `write` writes on another thread. If that fails the request is cut off, so the sandbox keeps nothing.
async fn send(
    connection: &Connection,
    request: RequestBuilder,
    write: impl FnOnce(&mut BufWriter<Chunks>) -> Result<()> + Send + 'static,
) -> Result<serde_json::Value> {
    let (sender, mut chunks) = mpsc::channel(2);
    let writer = tokio::task::spawn_blocking(move || {
        let mut body = BufWriter::with_capacity(BUFFER_BYTES, Chunks(sender.clone()));
        let failure = write(&mut body).and_then(|()| Ok(body.flush()?)).err()?;
        // With no receiver left the failure was only that, and the answer says why.
        sender.blocking_send(Err(io::Error::other("cut off"))).is_ok().then_some(failure)
    });
    let body = Body::wrap_stream(futures::stream::poll_fn(move |task| chunks.poll_recv(task)));
    let answer = connection.data(request.body(body)).await;
    let was_refused = answer.as_ref().is_err_and(|error| error.is::<crate::ingress::Refusal>());
    match if was_refused { None } else { writer.await? } {
        Some(failure) => bail!("{failure:#}"),
        None => answer,
    }
}

struct Chunks(mpsc::Sender<io::Result<Vec<u8>>>);

impl Write for Chunks {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.blocking_send(Ok(bytes.to_vec())).map(|()| bytes.len()).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn is_executable(metadata: &Metadata) -> bool {
    metadata.permissions().mode() & 0o100 != 0
}

/// Uploads carry no modes.
async fn make_executable(connection: &Connection, paths: &[String]) -> Result<()> {
    for paths in paths.chunks(PATHS_PER_CHMOD) {
        let arguments: Vec<&str> = ["+x", "--"].into_iter().chain(paths.iter().map(String::as_str)).collect();
        let done =
            connection.post("/v2/commands", &json!({"command": "chmod", "shell": "none", "args": arguments})).await;
        let done = done.context("the files were copied, but cannot be made executable")?;
        if done["exit_code"] != 0 {
            bail!("the files were copied, but cannot be made executable: {}", done["stderr"].as_str().unwrap_or("?"));
        }
    }
    Ok(())
}
