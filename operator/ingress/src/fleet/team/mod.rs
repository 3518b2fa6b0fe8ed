//! What one fleet key can do: make, find, change and delete its own sandboxes.

mod start;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use kube::api::{DeleteParams, Patch, PatchParams, Preconditions};
use sandyard_crds::{Lifetime, Reason, SandboxSpec, SandboxTemplate};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::Fleet;
use super::session::Session;
use crate::address::is_dns_label;
use crate::gateway::Gateway;
use crate::hold;
use crate::index::Locator;
use crate::record::{Member, Record, STOPPED_ANNOTATION, Stored};
use crate::refusal::{Cause, Refusal, explain};
pub use start::START_TIMEOUT;

const API_TIMEOUT: Duration = Duration::from_secs(10);
/// For the index to show a write, so that the caller's next request sees it.
const WATCH_TIMEOUT: Duration = Duration::from_secs(10);
/// Each further try follows someone else's write between a read and the write that depends on it.
const MAX_WRITES: usize = 16;
const OWN_ANNOTATIONS: &str = "sandyard.dev/";

#[derive(Clone)]
pub struct Team {
    pub gateway: &'static Gateway,
    pub fleet: &'static Fleet,
    pub name: Arc<str>,
}

/// All that a caller may choose of a new sandbox.
#[derive(Clone, Default)]
pub struct Wish {
    pub template: Option<String>,
    pub env: BTreeMap<String, String>,
    pub lifetime: Lifetime,
    pub annotations: BTreeMap<String, String>,
}

/// Only for sandboxes that a [`Team`] has returned.
pub fn member(sandbox: &Record) -> &Member {
    sandbox.member.as_ref().expect("a team's sandbox is a member of the fleet")
}

impl Team {
    pub fn list(&self) -> Vec<Arc<Record>> {
        let mut sandboxes = self.gateway.index.team(&self.name);
        sandboxes.sort_by_key(|sandbox| member(sandbox).created_at);
        sandboxes
    }

    fn key(&self, session: &Session) -> String {
        [&self.fleet.namespace, "/", &session.sandbox_name(&self.name)].concat()
    }

    fn owns(&self, sandbox: &Record, session: &Session) -> bool {
        sandbox.member.as_ref().is_some_and(|member| *member.team == *self.name && *member.session == *session.as_str())
    }

    /// By session name, or else by the Sandbox's name or host label.
    pub async fn find(&self, id: &str) -> Option<Arc<Record>> {
        let session = Session::new(id.as_bytes()).ok()?;
        match self.indexed(&session).or_else(|| self.named(id)) {
            None => self.of_session(id).await,
            found => found,
        }
    }

    /// By the Sandbox's name or host label.
    pub fn named(&self, id: &str) -> Option<Arc<Record>> {
        self.list().into_iter().find(|sandbox| *sandbox.label == *id || sandbox.namespace_and_name().1 == id)
    }

    pub async fn of_session(&self, name: &str) -> Option<Arc<Record>> {
        let session = Session::new(name.as_bytes()).ok()?;
        // Another replica may have made it a moment ago.
        let deadline = Instant::now() + hold::INDEX_LAG / 4;
        self.gateway.index.wait_until(Locator::Key(&self.key(&session)), deadline, |found| found.is_some()).await;
        self.indexed(&session)
    }

    fn indexed(&self, session: &Session) -> Option<Arc<Record>> {
        self.gateway.index.get(Locator::Key(&self.key(session))).filter(|found| self.owns(found, session))
    }

    /// As the API server has it, which the index may not yet. `None` if it has gone.
    async fn read(&self, key: &str, uid: &str) -> Result<Option<Stored>, Refusal> {
        let stored = ask(self.fleet.sandboxes.get_opt(name_in(key))).await?.map_err(refusal)?;
        Ok(stored.filter(|stored| stored.metadata.uid.as_deref() == Some(uid)))
    }

    /// What would make another like it.
    pub async fn wish_of(&self, sandbox: &Record) -> Result<Wish, Refusal> {
        let Stored { metadata, spec, .. } =
            self.read(&sandbox.key, &sandbox.uid).await?.ok_or_else(|| gone(sandbox))?;
        let SandboxSpec { template, env, lifetime, .. } =
            SandboxSpec::deserialize(spec).map_err(Refusal::bad_request)?;
        let mut annotations = metadata.annotations.unwrap_or_default();
        annotations.retain(|name, _| name.starts_with(OWN_ANNOTATIONS) && name != STOPPED_ANNOTATION);
        let env = env.into_iter().filter_map(|variable| Some((variable.name, variable.value?))).collect();
        Ok(Wish { template, env, lifetime, annotations })
    }

    pub async fn template(&self, name: Option<&str>) -> Result<SandboxTemplate, Refusal> {
        let name = name.unwrap_or(&self.gateway.options.fleet_template);
        let unknown =
            || Refusal::bad_request(format!("there is no template {name:?} in namespace {}", self.fleet.namespace));
        if !name.split('.').all(is_dns_label) {
            return Err(unknown());
        }
        ask(self.fleet.templates.get_opt(name)).await?.map_err(refusal)?.ok_or_else(unknown)
    }

    pub async fn delete(&self, sandbox: &Record) -> Result<(), Refusal> {
        self.delete_version(&sandbox.key, &sandbox.uid, None).await.map(drop)
    }

    /// False if it is no longer at `resource_version`, and so was left.
    async fn delete_version(&self, key: &str, uid: &str, resource_version: Option<String>) -> Result<bool, Refusal> {
        let is_guarded = resource_version.is_some();
        let only_this =
            DeleteParams::background().preconditions(Preconditions { uid: Some(uid.to_owned()), resource_version });
        match ask(self.fleet.sandboxes.delete(name_in(key), &only_this)).await? {
            Err(kube::Error::Api(status)) if status.code == 409 && is_guarded => return Ok(false),
            Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => {}
            outcome => drop(outcome.map_err(refusal)?),
        }
        let is_gone = |found: Option<&Record>| found.is_none_or(|found| *found.uid != *uid);
        self.gateway.index.wait_until(Locator::Key(key), Instant::now() + WATCH_TIMEOUT, is_gone).await;
        Ok(true)
    }

    pub async fn suspend(&self, sandbox: &Record) -> Result<Arc<Record>, Refusal> {
        self.patch(sandbox, json!({"spec": {"suspended": true}})).await?.ok_or_else(|| gone(sandbox))
    }

    /// Suspends it, and has the session's next call replace it.
    pub async fn stop(&self, sandbox: &Record) -> Result<Arc<Record>, Refusal> {
        self.update(sandbox, |now| {
            let generation = member(now).generation + i64::from(!now.suspended);
            Ok(Some(stopped_at(generation, json!({"suspended": true}))))
        })
        .await
    }

    pub async fn resume(&self, sandbox: &Record) -> Result<Arc<Record>, Refusal> {
        let patch = json!({"metadata": {"annotations": {STOPPED_ANNOTATION: null}}, "spec": {"suspended": null}});
        let resumed = self.patch(sandbox, patch).await?.ok_or_else(|| gone(sandbox))?;
        if resumed.reason == Reason::Idle {
            hold::wake(self.gateway, &resumed);
        }
        Ok(resumed)
    }

    /// Applies the patch, if any, that `change` works out from the sandbox as stored, with no write in between.
    pub async fn update(
        &self,
        sandbox: &Record,
        change: impl Fn(&Record) -> Result<Option<Value>, Refusal>,
    ) -> Result<Arc<Record>, Refusal> {
        for _ in 0..MAX_WRITES {
            let stored = self.read(&sandbox.key, &sandbox.uid).await?.ok_or_else(|| gone(sandbox))?;
            let now = Record::read(&stored, true);
            if now.team() != sandbox.team() {
                return Err(gone(sandbox));
            }
            let Some(mut patch) = change(&now)? else { return Ok(Arc::new(now)) };
            patch["metadata"]["resourceVersion"] = json!(stored.metadata.resource_version);
            if let Some(changed) = self.patch(sandbox, patch).await? {
                return Ok(changed);
            }
        }
        Err(Refusal::new(Cause::Conflict, format!("sandbox {} is being changed by others", sandbox.key))
            .hint("try again"))
    }

    /// The sandbox as changed. `None` if it has gone, or is no longer at the version that the patch names.
    async fn patch(&self, sandbox: &Record, mut patch: Value) -> Result<Option<Arc<Record>>, Refusal> {
        patch["metadata"]["uid"] = json!(sandbox.uid);
        let (name, patch) = (name_in(&sandbox.key), Patch::Merge(patch));
        let generation = match ask(self.fleet.sandboxes.patch(name, &PatchParams::default(), &patch)).await? {
            Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => return Ok(None),
            outcome => outcome.map_err(refusal)?.metadata.generation.unwrap_or_default(),
        };
        Ok(self.wait(sandbox, WATCH_TIMEOUT, |now| member(now).generation >= generation).await)
    }

    /// The sandbox once it is `wanted`, or as it is after `patience`. `None` if it has gone.
    pub async fn wait(
        &self,
        sandbox: &Record,
        patience: Duration,
        wanted: impl Fn(&Record) -> bool,
    ) -> Option<Arc<Record>> {
        let is_same = |now: &Record| now.uid == sandbox.uid && now.team() == sandbox.team();
        let is_over = |now: Option<&Record>| now.is_none_or(|now| !is_same(now) || wanted(now));
        let latest =
            self.gateway.index.wait_until(Locator::Key(&sandbox.key), Instant::now() + patience, is_over).await;
        latest.filter(|latest| is_same(latest))
    }
}

/// A patch of the spec that leaves the sandbox stopped. `generation` is the one that the patch produces.
pub fn stopped_at(generation: i64, spec: Value) -> Value {
    json!({"metadata": {"annotations": {STOPPED_ANNOTATION: generation.to_string()}}, "spec": spec})
}

fn name_in(key: &str) -> &str {
    key.rsplit('/').next().unwrap_or_default()
}

fn gone(sandbox: &Record) -> Refusal {
    Refusal::new(Cause::NotFound, format!("sandbox {} has been deleted", sandbox.key))
}

async fn ask<T>(call: impl Future<Output = kube::Result<T>>) -> Result<kube::Result<T>, Refusal> {
    tokio::time::timeout(API_TIMEOUT, call).await.map_err(|_| {
        let message = format!("the Kubernetes API server did not answer within {} s", API_TIMEOUT.as_secs());
        Refusal::new(Cause::ApiServer, message)
    })
}

fn refusal(error: kube::Error) -> Refusal {
    match error {
        kube::Error::Api(status) if matches!(status.code, 400 | 413 | 422) => Refusal::bad_request(&status.message),
        kube::Error::Api(status) => {
            Refusal::new(Cause::ApiServer, format!("the Kubernetes API server refused: {}", status.message))
        }
        error => Refusal::new(Cause::ApiServer, format!("cannot reach the Kubernetes API server: {}", explain(&error))),
    }
}
