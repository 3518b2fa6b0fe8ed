//! Ending the URLs that a team was given: all of them when its key changes, and a person's when they sign out.
//!
//! Both are kept in annotations of each Sandbox, so every replica agrees and a restart forgets nothing.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use kube::api::ListParams;
use sandyard_protocol::hello;
use sandyard_protocol::secrets::TICKET_SALT_ANNOTATION;
use sandyard_protocol::ticket::{self, LINK_LIFETIME};
use serde_json::{Map, Value, json};

use super::{Team, WATCH_TIMEOUT, member, refusal, with_api_timeout};
use crate::fleet::Fleet;
use crate::gateway::Gateway;
use crate::record::{FIRST_KEY_ANNOTATION, Record, SIGNED_OUT_PREFIX};
use crate::refusal::{Cause, Refusal};

/// Between looks for sandboxes that a change of key has missed.
const CHECK_INTERVAL: Duration = Duration::from_secs(5);
const WRITES_AT_ONCE: usize = 8;
/// Sign-ins are spread over this many seconds, so that two people's differ.
const SIGN_IN_SPREAD: u64 = 3600;

impl Fleet {
    /// Keeps each sandbox's ticket salt in step with its team's key. The controller then gives the pod a new secret.
    pub async fn follow_team_keys(&'static self, gateway: &'static Gateway) {
        loop {
            let changed = gateway.keyring.teams_changed();
            if let Err(error) = self.record_team_keys(gateway).await {
                tracing::warn!(%error, "cannot tie sandboxes' tickets to their team's key, and will try again");
            }
            let _ = tokio::time::timeout(CHECK_INTERVAL, changed).await;
        }
    }

    async fn record_team_keys(&'static self, gateway: &'static Gateway) -> Result<(), Refusal> {
        let Gateway { index, keyring, options, client, .. } = gateway;
        let version = keyring.teams_version();
        let keys: HashMap<_, _> =
            index.teams().into_iter().map(|name| (name.clone(), keyring.fingerprint(&name))).collect();
        let mut behind = Vec::new();
        for (name, key) in &keys {
            let is_behind = |sandbox: &Arc<Record>| key_patch(sandbox, key.as_deref()).is_some();
            behind.extend(index.team(name).into_iter().filter(is_behind));
        }
        if behind.is_empty() {
            return Ok(());
        }
        // A replica whose watch has stalled must not bring an old key's URLs back.
        let secrets = Api::<Secret>::namespaced(client.clone(), &options.namespace);
        let only_ours = ListParams::default().fields(&format!("metadata.name={}", options.fleet_key_secret));
        let mut stored = with_api_timeout(secrets.list(&only_ours)).await?.map_err(refusal)?.items;
        if stored.pop().and_then(|secret| secret.metadata.resource_version) != version {
            return Ok(());
        }
        let keys = &keys;
        for_all(behind, move |sandbox| async move {
            let name = &member(&sandbox).team;
            let team = Team::new(gateway, self, (**name).into());
            team.update(&sandbox, |now| Ok(key_patch(now, keys[name].as_deref()))).await.map(drop)
        })
        .await
    }
}

/// A sandbox that has no first key on record takes the present one for it, so its URLs go on working.
fn key_patch(sandbox: &Record, key: Option<&str>) -> Option<Value> {
    let (recorded, salt) = (member(sandbox).first_key.as_deref(), member(sandbox).salt_for(key));
    let first = recorded.or(key);
    (first != recorded || salt != sandbox.salt.as_deref())
        .then(|| json!({"metadata": {"annotations": {FIRST_KEY_ANNOTATION: first, TICKET_SALT_ANNOTATION: salt}}}))
}

/// A sign-in on the fleet page is known by the second at which its links expire. Every cookie and link that comes
/// from one of them inherits that second, even those that the agent makes, so it is enough to end them all.
pub fn new_sign_in() -> u64 {
    let random = u64::from_str_radix(&hello::nonce()[..8], 16).expect("a nonce is hex digits");
    ticket::now() + LINK_LIFETIME.as_secs() - SIGN_IN_SPREAD - random % SIGN_IN_SPREAD
}

impl Team {
    pub async fn sign_out(&self, sign_ins: &[u64]) -> Result<(), Refusal> {
        let now = ticket::now();
        let is_live = |expiry: &u64| (now..now + LINK_LIFETIME.as_secs()).contains(expiry);
        let live: &Vec<u64> = &sign_ins.iter().copied().filter(is_live).collect();
        for_all(self.list(), move |sandbox| async move {
            let expired = member(&sandbox).signed_out.iter().filter(|expiry| **expiry < now);
            let entry = |expiry: &u64, value| (format!("{SIGNED_OUT_PREFIX}{expiry}"), value);
            let mut annotations: Map<_, _> = expired.map(|expiry| entry(expiry, Value::Null)).collect();
            annotations.extend(live.iter().map(|expiry| entry(expiry, json!(""))));
            self.patch(&sandbox, json!({"metadata": {"annotations": annotations}})).await?;
            let has_all = |now: &Record| live.iter().all(|expiry| member(now).signed_out.contains(expiry));
            self.wait(&sandbox, WATCH_TIMEOUT, has_all).await;
            Ok(())
        })
        .await
    }
}

/// Tries every sandbox, and returns the first failure. One that has been deleted needs no change.
async fn for_all<F: Future<Output = Result<(), Refusal>>>(
    sandboxes: Vec<Arc<Record>>,
    change: impl Fn(Arc<Record>) -> F,
) -> Result<(), Refusal> {
    let changes: Vec<F> = sandboxes.into_iter().map(change).collect();
    let outcomes: Vec<_> = stream::iter(changes).buffer_unordered(WRITES_AT_ONCE).collect().await;
    outcomes.into_iter().filter_map(Result::err).find(|refusal| refusal.cause != Cause::NotFound).map_or(Ok(()), Err)
}
