//! `cp`. As with `cp -r`, a destination that is a folder receives the source under its own name.

mod download;
mod unpack;
mod upload;

use std::path::Path;

use anyhow::{Context, Result, bail};
use clap::Args;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use reqwest::{Method, StatusCode};
use serde::Deserialize;

use crate::arguments::sandbox_name;
use crate::cluster::Cluster;
use crate::ingress::{self, Connection};
use crate::output;

const BUFFER_BYTES: usize = 256 << 10;

#[derive(Args)]
pub struct Options {
    /// A local path, or SANDBOX:PATH. End a folder with /. to copy only what is in it
    source: String,
    /// SANDBOX:PATH, or a local path. A relative path in a sandbox starts at its home
    destination: String,
    /// Has no effect, as folders are always copied. Accepted for compatibility with cp.
    #[arg(short, long, hide = true)]
    recursive: bool,
}

pub async fn run(cluster: &Cluster, Options { source, destination, .. }: Options) -> Result<()> {
    match (remote(&source), remote(&destination)) {
        (None, Some((name, path))) => {
            std::fs::metadata(&source).with_context(|| format!("cannot read {source}"))?;
            upload::run(&Connection::open(cluster, &name).await?, &source, path).await
        }
        (Some((name, path)), None) => download::run(&Connection::open(cluster, &name).await?, path, &destination).await,
        _ => bail!("exactly one of the two paths must be in a sandbox, written SANDBOX:PATH"),
    }
}

/// A local path with a colon in it can start with `./`.
fn remote(argument: &str) -> Option<(String, &str)> {
    let (name, path) = argument.split_once(':')?;
    Some((sandbox_name(name).ok()?, if path.is_empty() { "~" } else { path }))
}

/// The path that the copy gets.
fn target(source: &str, source_is_folder: bool, destination: &str, destination_is_folder: bool) -> Result<String> {
    let name = Path::new(source).file_name().filter(|name| !source.ends_with("/.") && *name != "~");
    match name {
        Some(name) if destination_is_folder => Ok(Path::new(destination).join(name).to_string_lossy().into_owned()),
        _ if destination.ends_with('/') && !source_is_folder => bail!("the folder {destination} does not exist"),
        _ => Ok(destination.to_owned()),
    }
}

#[derive(Deserialize)]
struct Entry {
    is_directory: bool,
    size: u64,
    /// In octal.
    permissions: String,
}

async fn look_up(connection: &Connection, path: &str) -> Result<Option<Entry>> {
    match connection.data(connection.request(Method::GET, "/v2/fs/stat").query(&[("path", path)])).await {
        Ok(entry) => Ok(Some(serde_json::from_value(entry)?)),
        Err(error) if ingress::has_status(&error, StatusCode::NOT_FOUND) => Ok(None),
        Err(error) => Err(error.context(format!("cannot look at {path} in the sandbox"))),
    }
}

/// It shows only on a terminal.
fn progress_bar(name: &str, total: Option<u64>) -> Result<ProgressBar> {
    let (bar, template) = match total {
        Some(total) => (ProgressBar::new(total), "{msg} [{wide_bar}] {bytes}/{total_bytes} {bytes_per_sec} {eta}"),
        None => (ProgressBar::no_length(), "{msg} {bytes} {bytes_per_sec}"),
    };
    let style = ProgressStyle::with_template(template)?.progress_chars("=> ");
    Ok(bar.with_style(style).with_message(output::one_line(name)).with_finish(ProgressFinish::AndClear))
}
