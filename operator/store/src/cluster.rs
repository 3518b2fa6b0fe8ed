//! All that the store asks of Kubernetes: the root secret, which ids a namespace's resources name, and deletions.

use std::pin::pin;
use std::time::Duration;

use anyhow::Context;
use futures::StreamExt;
use futures::future::join_all;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{ApiResource, DynamicObject, ListParams, ObjectMeta, PartialObjectMeta};
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client, Resource, ResourceExt};
use sandyard_crds::{Sandbox, SandboxSnapshot, SandboxSnapshotStatus, SandboxStatus};
use sandyard_protocol::secrets::{ROOT_SECRET_ENTRY, RootSecret};
use serde::Deserialize;
use serde_json::Value;

use crate::collect::References;
use crate::deletions::Deletions;

/// Whole resources are in memory only a page at a time.
const PAGE_SIZE: u32 = 200;
const WATCH_RETRY: Duration = Duration::from_secs(1);

/// Calls `take` with the secret and its Secret's UID, each time that they change. It never returns.
pub async fn follow_root_secret(api: Api<Secret>, name: &str, take: impl Fn(RootSecret, &str)) {
    let config = watcher::Config::default().fields(&format!("metadata.name={name}"));
    let mut events = pin!(watcher::watcher(api, config));
    while let Some(event) = events.next().await {
        match event {
            Ok(Event::InitApply(secret) | Event::Apply(secret)) => {
                let entry = secret.data.as_ref().and_then(|data| data.get(ROOT_SECRET_ENTRY));
                match entry.filter(|value| !value.0.trim_ascii().is_empty()) {
                    Some(value) => take(RootSecret::new(&value.0), secret.metadata.uid.as_deref().unwrap_or_default()),
                    None => tracing::error!(secret = name, entry = ROOT_SECRET_ENTRY, "the entry is missing"),
                }
            }
            Ok(_) => {}
            Err(error) => {
                tracing::warn!(secret = name, %error, "a watch failed, and will be tried again");
                tokio::time::sleep(WATCH_RETRY).await;
            }
        }
    }
}

/// It never returns. A deletion that it misses only lets that sandbox's pod save once more.
pub async fn follow_deletions(client: &Client, watched: &[String], deletions: &Deletions) {
    let follow = async |api: Api<PartialObjectMeta<Sandbox>>| {
        let mut events = pin!(watcher::watcher(api, watcher::Config::default().page_size(PAGE_SIZE)).default_backoff());
        while let Some(event) = events.next().await {
            let metadata = match event {
                Ok(Event::Delete(sandbox)) => sandbox.metadata,
                Ok(Event::Apply(sandbox)) if sandbox.metadata.deletion_timestamp.is_some() => sandbox.metadata,
                Ok(_) => continue,
                Err(error) => {
                    tracing::debug!(%error, "the watch of Sandboxes failed, and will be tried again");
                    continue;
                }
            };
            if let Some((uid, created)) = metadata.uid.zip(metadata.creation_timestamp) {
                deletions.note(uid, created.0.as_second());
            }
        }
    };
    let in_each = watched.iter().map(|namespace| Api::namespaced(client.clone(), namespace));
    join_all(in_each.chain(watched.is_empty().then(|| Api::all(client.clone()))).map(follow)).await;
}

/// `None` for a namespace that is not watched. An empty `watched` means all.
pub async fn references(client: &Client, watched: &[String], namespace: &str) -> anyhow::Result<Option<References>> {
    if !watched.is_empty() && !watched.iter().any(|name| name == namespace) {
        return Ok(None);
    }
    match list_references(client, namespace).await {
        // Deleting a namespace also deletes the Role that allowed listing it.
        Err(error) if !watched.is_empty() && is_forbidden(&error) => {
            tracing::warn!(namespace, "the store may not list this namespace, so it keeps its files");
            Ok(None)
        }
        outcome => outcome.map(Some),
    }
}

fn is_forbidden(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref::<kube::Error>(), Some(kube::Error::Api(status)) if status.code == 403)
}

/// Only the fields that name files are parsed, so that one resource with a bad spec holds up no collection.
async fn list_references(client: &Client, namespace: &str) -> anyhow::Result<References> {
    let mut references = References::default();
    for_each::<SandboxSnapshot>(client, namespace, |metadata, status| {
        let status = SandboxSnapshotStatus { id: Deserialize::deserialize(&status["id"])?, ..Default::default() };
        let snapshot = SandboxSnapshot { metadata, spec: Default::default(), status: Some(status) };
        references.snapshots.extend(snapshot.files_id());
        Ok(())
    })
    .await?;
    for_each::<Sandbox>(client, namespace, |metadata, status| {
        let status = SandboxStatus { files: Deserialize::deserialize(&status["files"])?, ..Default::default() };
        let sandbox = Sandbox { metadata, spec: Default::default(), status: Some(status) };
        references.forks.extend(sandbox.files_id().zip(sandbox.files_from()));
        references.sandboxes.extend(sandbox.files_id());
        Ok(())
    })
    .await?;
    Ok(references)
}

/// A listing that names no resource version is never answered from a stale cache.
async fn for_each<K: Resource<DynamicType = ()>>(
    client: &Client,
    namespace: &str,
    mut take: impl FnMut(ObjectMeta, &Value) -> serde_json::Result<()>,
) -> anyhow::Result<()> {
    let api = Api::<DynamicObject>::namespaced_with(client.clone(), namespace, &ApiResource::erase::<K>(&()));
    let mut parameters = ListParams::default().limit(PAGE_SIZE);
    loop {
        let page = api.list(&parameters).await?;
        for object in page.items {
            let name = object.name_any();
            take(object.metadata, &object.data["status"]).with_context(|| format!("reading the status of {name}"))?;
        }
        match page.metadata.continue_.filter(|token| !token.is_empty()) {
            Some(token) => parameters = parameters.continue_token(&token),
            None => return Ok(()),
        }
    }
}
