//! What one fleet key can do. This is the fleet's service layer: REST, MCP and E2B's API are adapters over it.
//!
//! `request` turns a caller's choices into a Sandbox, `start` creates it within the team's `limits`, and `find` says
//! which sandboxes a caller sees. `change`, `snapshots` and `fork` work on those. Writes go to the API server and
//! return once the index shows them.

mod change;
mod find;
mod fork;
mod headers;
mod hosts;
mod limits;
mod request;
mod revoke;
mod snapshots;
mod start;

use std::sync::Arc;
use std::time::Duration;

use kube::api::{DeleteParams, Patch, PatchParams, Preconditions};
use sandyard_crds::SandboxTemplate;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::Fleet;
pub use super::allow::{HeaderRequest, NetworkRequest, ResourceRequest, Rule};
use super::session::Session;
use crate::address::is_dns_label;
use crate::gateway::Gateway;
use crate::index::Locator;
use crate::record::{Member, Record, Stored};
use crate::refusal::{Cause, ErrorCode, Refusal, explain};
pub use change::Change;
pub use fork::{ForkRequest, MAX_FORKS};
pub use hosts::RecentHost;
pub use request::CreateRequest;
pub use revoke::new_sign_in;
pub use snapshots::{SnapshotRequest, annotation, is_hidden};
pub use start::START_TIMEOUT;

/// The admission policy lets the ingress write and refer to only the Secrets whose names start with this.
pub const OWN_PREFIX: &str = "sandyard-fleet.";
const API_TIMEOUT: Duration = Duration::from_secs(10);
/// For the index to show a write, so that the caller's next request sees it.
const WATCH_TIMEOUT: Duration = Duration::from_secs(10);
/// For the controller to write a reserved pod into status.
const STATUS_TIMEOUT: Duration = Duration::from_secs(20);
/// Each further try follows someone else's write between a read and the write that depends on it.
const MAX_WRITES: usize = 16;

#[derive(Clone)]
pub struct Team {
    pub gateway: &'static Gateway,
    pub fleet: &'static Fleet,
    pub name: Arc<str>,
    /// The session that the request names.
    caller: Option<Session>,
    sees_whole_team: bool,
}

/// Only for sandboxes that a [`Team`] has returned.
pub fn member(sandbox: &Record) -> &Member {
    sandbox.member.as_ref().expect("a team's sandbox is a member of the fleet")
}

impl Team {
    /// For a caller that names no session.
    pub fn new(gateway: &'static Gateway, fleet: &'static Fleet, name: Arc<str>) -> Self {
        Self { gateway, fleet, name, caller: None, sees_whole_team: true }
    }

    /// Confines it to the request's session, if that names one and its URL does not ask for the whole team.
    pub fn for_session(self, caller: Option<Session>, sees_whole_team: bool) -> Self {
        Self { caller, sees_whole_team, ..self }
    }

    /// As the API server has it, which the index may not yet. `None` if it has gone.
    async fn read(&self, key: &str, uid: &str) -> Result<Option<Stored>, Refusal> {
        let stored = with_api_timeout(self.fleet.sandboxes.get_opt(name_in(key))).await?.map_err(refusal)?;
        Ok(stored.filter(|stored| stored.metadata.uid.as_deref() == Some(uid)))
    }

    /// Waits for the status behind a provisional record. Changes are checked against it, also by the admission policy.
    async fn until_recorded(&self, sandbox: &Record) -> Result<(), Refusal> {
        match self.wait(sandbox, STATUS_TIMEOUT, |now| !now.is_provisional).await {
            Some(now) if now.is_provisional => {
                let message = "the sandbox is running, but the controller has not recorded its pod yet";
                Err(Refusal::new(Cause::NotReady, message).code(ErrorCode::Timeout))
            }
            _ => Ok(()),
        }
    }

    async fn stored(&self, sandbox: &Record) -> Result<Stored, Refusal> {
        self.until_recorded(sandbox).await?;
        self.read(&sandbox.key, &sandbox.uid).await?.ok_or_else(|| gone(sandbox))
    }

    pub async fn template(&self, name: Option<&str>) -> Result<Arc<SandboxTemplate>, Refusal> {
        let name = name.unwrap_or(&self.gateway.options.fleet_template);
        let unknown =
            || Refusal::bad_request(format!("there is no template {name:?} in namespace {}", self.fleet.namespace));
        if !name.split('.').all(is_dns_label) {
            return Err(unknown());
        }
        with_api_timeout(self.fleet.templates.get_opt(name)).await?.map_err(refusal)?.map(Arc::new).ok_or_else(unknown)
    }

    pub async fn delete(&self, sandbox: &Record) -> Result<(), Refusal> {
        // By then it owns its pod, which goes with it even if the controller stops. Otherwise the pool deletes the pod.
        self.until_recorded(sandbox).await.ok();
        self.delete_version(&sandbox.key, &sandbox.uid, None).await.map(drop)
    }

    /// False if it is no longer at `resource_version`, and so was left.
    async fn delete_version(&self, key: &str, uid: &str, resource_version: Option<String>) -> Result<bool, Refusal> {
        let is_guarded = resource_version.is_some();
        let only_this =
            DeleteParams::background().preconditions(Preconditions { uid: Some(uid.to_owned()), resource_version });
        match with_api_timeout(self.fleet.sandboxes.delete(name_in(key), &only_this)).await? {
            Err(kube::Error::Api(status)) if status.code == 409 && is_guarded => return Ok(false),
            Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => {}
            outcome => drop(outcome.map_err(refusal)?),
        }
        let is_gone = |found: Option<&Record>| found.is_none_or(|found| *found.uid != *uid);
        self.gateway.index.wait_until(Locator::Key(key), Instant::now() + WATCH_TIMEOUT, is_gone).await;
        Ok(true)
    }

    /// Applies the patch, if any, that `change` works out from the sandbox as stored, with no write in between.
    pub async fn update(
        &self,
        sandbox: &Record,
        change: impl Fn(&Record) -> Result<Option<Value>, Refusal>,
    ) -> Result<Arc<Record>, Refusal> {
        self.update_stored(sandbox, |_, now| change(now)).await
    }

    /// Like [`Self::update`], for a change that needs more of the sandbox than the index keeps.
    pub async fn update_stored(
        &self,
        sandbox: &Record,
        change: impl Fn(&Stored, &Record) -> Result<Option<Value>, Refusal>,
    ) -> Result<Arc<Record>, Refusal> {
        for _ in 0..MAX_WRITES {
            let stored = self.stored(sandbox).await?;
            let now = self.fleet.record(&stored);
            if now.team() != sandbox.team() {
                return Err(gone(sandbox));
            }
            let Some(mut patch) = change(&stored, &now)? else { return Ok(Arc::new(now)) };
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
        self.until_recorded(sandbox).await?;
        patch["metadata"]["uid"] = json!(sandbox.uid);
        let (name, patch) = (name_in(&sandbox.key), Patch::Merge(patch));
        let generation =
            match with_api_timeout(self.fleet.sandboxes.patch(name, &PatchParams::default(), &patch)).await? {
                Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => return Ok(None),
                outcome => outcome.map_err(refusal)?.metadata.generation.unwrap_or_default(),
            };
        Ok(self.wait(sandbox, WATCH_TIMEOUT, |now| member(now).generation >= generation).await)
    }

    /// The sandbox once it is `wanted`, or as it is after `timeout`. `None` if it has gone.
    pub async fn wait(
        &self,
        sandbox: &Record,
        timeout: Duration,
        wanted: impl Fn(&Record) -> bool,
    ) -> Option<Arc<Record>> {
        let is_same = |now: &Record| now.uid == sandbox.uid && now.team() == sandbox.team();
        let is_over = |now: Option<&Record>| now.is_none_or(|now| !is_same(now) || wanted(now));
        let latest = self.gateway.index.wait_until(Locator::Key(&sandbox.key), Instant::now() + timeout, is_over).await;
        latest.filter(|latest| is_same(latest))
    }
}

fn name_in(key: &str) -> &str {
    key.rsplit('/').next().unwrap_or_default()
}

fn gone(sandbox: &Record) -> Refusal {
    Refusal::new(Cause::NotFound, format!("sandbox {} has been deleted", sandbox.key))
}

pub async fn with_api_timeout<T>(call: impl Future<Output = kube::Result<T>>) -> Result<kube::Result<T>, Refusal> {
    tokio::time::timeout(API_TIMEOUT, call).await.map_err(|_| {
        let message = format!("the Kubernetes API server did not answer within {} s", API_TIMEOUT.as_secs());
        Refusal::new(Cause::ApiServer, message)
    })
}

pub fn refusal(error: kube::Error) -> Refusal {
    match error {
        kube::Error::Api(status) if matches!(status.code, 400 | 413 | 422) => Refusal::bad_request(&status.message),
        kube::Error::Api(status) => {
            Refusal::new(Cause::ApiServer, format!("the Kubernetes API server refused: {}", status.message))
        }
        error => Refusal::new(Cause::ApiServer, format!("cannot reach the Kubernetes API server: {}", explain(&error))),
    }
}
