//! Calls to the API server. Each answer goes into the cache.

use std::collections::HashSet;
use std::pin::pin;

use futures::StreamExt;
use kube::api::{DeleteParams, GetParams, Patch, PatchParams, PostParams, Preconditions};
use kube::core::Request;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Resource, ResourceExt};
use sandyard_crds::labels;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::sync::oneshot;

use super::{Cache, Cached, Name};

/// Keeps a list's answer small, as it is parsed whole.
const PAGE_SIZE: u32 = 250;

impl<T: Cached> Cache<T> {
    fn url(namespace: &str) -> Request {
        Request::new(T::Source::url_path(&(), Some(namespace)))
    }

    async fn send(
        &self,
        request: Result<http::Request<Vec<u8>>, kube::core::request::Error>,
    ) -> kube::Result<T::Source> {
        self.client.request(request.map_err(kube::Error::BuildRequest)?).await
    }

    pub async fn create(&self, namespace: &str, object: &impl Serialize) -> kube::Result<()> {
        self.create_with_version(namespace, object).await.map(drop)
    }

    /// Returns the version that was created. The cache may already hold a later one.
    pub async fn create_with_version(&self, namespace: &str, object: &impl Serialize) -> kube::Result<String> {
        let body = serde_json::to_vec(object).map_err(kube::Error::SerdeError)?;
        let created = self.send(Self::url(namespace).create(&PostParams::default(), body)).await?;
        let version = created.resource_version().unwrap_or_default();
        self.apply_response(created);
        Ok(version)
    }

    pub async fn merge(&self, name: &Name, patch: &Value) -> kube::Result<()> {
        let request = Self::url(name.namespace()).patch(name.name(), &PatchParams::default(), &Patch::Merge(patch));
        self.send(request).await.map(|patched| self.apply_response(patched))
    }

    pub async fn patch_subresource(&self, name: &Name, subresource: &str, patch: &Patch<&Value>) -> kube::Result<()> {
        let request =
            Self::url(name.namespace()).patch_subresource(subresource, name.name(), &PatchParams::default(), patch);
        self.send(request).await.map(|patched| self.apply_response(patched))
    }

    /// Fails with a conflict if `seen` is not the object's newest version.
    pub async fn replace_status(&self, seen: &impl Resource, status: &impl Serialize) -> kube::Result<()> {
        let name = Name::of(seen);
        let body = json!({
            "apiVersion": T::Source::api_version(&()),
            "kind": T::Source::kind(&()),
            "metadata": {"name": name.name(), "resourceVersion": seen.resource_version()},
            "status": status,
        });
        let url = Self::url(name.namespace());
        let request = url.replace_subresource("status", name.name(), &PostParams::default(), body.to_string().into());
        self.send(request).await.map(|replaced| self.apply_response(replaced))
    }

    /// An object that is already gone counts as deleted.
    pub async fn delete(&self, name: &Name, only_if: Preconditions) -> kube::Result<()> {
        let options = DeleteParams::background().preconditions(only_if);
        let request = Self::url(name.namespace()).delete(name.name(), &options).map_err(kube::Error::BuildRequest)?;
        match self.client.request::<Value>(request).await {
            Ok(answer) if answer["metadata"]["deletionTimestamp"].is_string() => {
                self.apply_response(serde_json::from_value(answer).map_err(kube::Error::SerdeError)?);
            }
            Err(error) if !is_status(&error, 404) => return Err(error),
            _ => self.forget(name),
        }
        Ok(())
    }

    /// Reads an object afresh. If it `is_ours` and has lost our label, and with that left the watch, it gets it back.
    pub async fn refresh(&self, name: &Name, is_ours: impl Fn(&T) -> bool) -> kube::Result<()> {
        match self.send(Self::url(name.namespace()).get(name.name(), &GetParams::default())).await {
            Ok(found)
                if !T::OURS_ONLY || found.labels().get(labels::MANAGED_BY).is_some_and(|it| it == labels::MANAGER) =>
            {
                self.apply_response(found);
            }
            Ok(found) if is_ours(&T::project(found.clone())) => {
                self.merge(name, &json!({"metadata": {"labels": {labels::MANAGED_BY: labels::MANAGER}}})).await?;
            }
            Err(error) if !is_status(&error, 404) => return Err(error),
            _ => self.forget(name),
        }
        Ok(())
    }

    /// Follows one namespace, or all if `scope` is empty, forever. Tells `filled` when the first list is in.
    pub async fn watch(&self, scope: &str, filled: oneshot::Sender<()>) {
        let client = self.client.clone();
        let api: Api<T::Source> = if scope.is_empty() { Api::all(client) } else { Api::namespaced(client, scope) };
        let mut config = watcher::Config::default().page_size(PAGE_SIZE);
        config.label_selector = T::OURS_ONLY.then(|| format!("{}={}", labels::MANAGED_BY, labels::MANAGER));
        let mut events = pin!(watcher(api, config).backoff(super::WatchBackoff::default()));
        let (mut listed, mut filled) = (HashSet::new(), Some(filled));
        while let Some(event) = events.next().await {
            match event {
                Ok(watcher::Event::Apply(object)) => self.apply_event(scope, object, false),
                Ok(watcher::Event::Delete(object)) => self.apply_event(scope, object, true),
                Ok(watcher::Event::Init) => listed.clear(),
                Ok(watcher::Event::InitApply(object)) => {
                    listed.insert(Name::of(&object));
                    self.apply_listed(object);
                }
                Ok(watcher::Event::InitDone) => {
                    self.finish_list(scope, &std::mem::take(&mut listed));
                    filled.take().map(|filled| filled.send(()));
                }
                Err(error) => {
                    tracing::warn!(resource = %T::Source::plural(&()), namespace = scope, %error, "a watch failed");
                    // Deleting a namespace also deletes our Role, which must not block the other namespaces.
                    if !scope.is_empty()
                        && matches!(&error, watcher::Error::InitialListFailed(it) if is_status(it, 403))
                    {
                        filled.take().map(|filled| filled.send(()));
                    }
                }
            }
        }
    }
}

pub fn is_status(error: &kube::Error, code: u16) -> bool {
    matches!(error, kube::Error::Api(status) if status.code == code)
}

/// Whether a guarded write lost to another.
pub fn is_conflict(error: &kube::Error) -> bool {
    matches!(error, kube::Error::Api(status) if status.is_conflict() && !status.is_already_exists())
}
