//! Moving the saved files from one volume or bucket to another, before the store serves.
//!
//! A marker in the place that the files have left, or have not all reached, keeps a store from serving what is there.

use std::collections::HashMap;

use anyhow::{Context, bail};
use futures::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use serde::{Deserialize, Serialize};

use crate::backend::Backend;
use crate::layout;

const PARALLEL_COPIES: usize = 8;

/// A backend, and what the chart's `store.moveFrom` calls it.
pub struct NamedBackend<'a> {
    pub backend: &'a Backend,
    pub name: &'a str,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Marker {
    files_are_in: String,
}

async fn marker(backend: &Backend) -> anyhow::Result<Option<String>> {
    Ok(backend.read::<Marker>(&layout::moved()).await?.map(|(marker, _)| marker.files_are_in))
}

async fn mark(backend: &Backend, files_are_in: &str) -> anyhow::Result<()> {
    Ok(backend.write(&layout::moved(), &Marker { files_are_in: files_are_in.to_owned() }).await?)
}

/// Fails if what `backend` holds is out of date or incomplete.
pub async fn check_is_current(backend: &Backend) -> anyhow::Result<()> {
    match marker(backend).await? {
        Some(place) => bail!(
            "the saved files are in {place}: set store.moveFrom to {place} to bring them here, or to none to start without them"
        ),
        None => Ok(()),
    }
}

/// Declares what `backend` holds to be current, whatever it is.
pub async fn accept_as_current(backend: &Backend) -> anyhow::Result<()> {
    match marker(backend).await? {
        Some(_) => Ok(backend.delete(vec![layout::moved()]).await?),
        None => Ok(()),
    }
}

/// Copies the files, unless that is done. It can be cut short and repeated, and deletes nothing from `from`.
pub async fn migrate(from: NamedBackend<'_>, to: NamedBackend<'_>) -> anyhow::Result<()> {
    match marker(from.backend).await? {
        Some(place) if place == to.name => return Ok(()),
        Some(place) => bail!("the saved files are not in {}: set store.moveFrom to {place}", from.name),
        None => {}
    }
    let present = sizes(to.backend).await?;
    // Where a store has been serving, its records are the newer ones.
    let is_in_use = !present.is_empty() && marker(to.backend).await?.is_none();
    if !is_in_use {
        mark(to.backend, from.name).await?;
    }
    let is_wanted = |(path, size): &(Path, u64)| match layout::parse_object(path) {
        Some(_) => present.get(path) != Some(size),
        None => !(is_in_use && present.contains_key(path)),
    };
    let wanted = sizes(from.backend).await?.into_iter().filter(is_wanted);
    let (objects, records): (Vec<_>, Vec<_>) = wanted.partition(|(path, _)| layout::parse_object(path).is_some());
    let bytes: u64 = objects.iter().map(|(_, size)| size).sum();
    tracing::info!(from = from.name, to = to.name, records = records.len(), bytes, "copying the saved files");

    // Objects first, so that no record ever lists one that has not arrived.
    for files in [objects, records] {
        let copies = stream::iter(files).map(|(path, _)| copy(from.backend, to.backend, path));
        copies.buffer_unordered(PARALLEL_COPIES).try_collect::<()>().await?;
    }
    accept_as_current(to.backend).await?;
    mark(from.backend, to.name).await?;
    tracing::info!("copied the saved files; store.moveFrom can be removed");
    Ok(())
}

async fn sizes(backend: &Backend) -> anyhow::Result<HashMap<Path, u64>> {
    Ok(backend.list(&layout::namespaces()).map_ok(|found| (found.location, found.size)).try_collect().await?)
}

async fn copy(from: &Backend, to: &Backend, path: Path) -> anyhow::Result<()> {
    let bytes = from.get(&path).await?.with_context(|| format!("{path} was deleted while it was being copied"))?;
    Ok(to.put(&path, bytes).await?)
}
