//! The watches that feed the index and the keyring. When the API server is away, both keep what they have.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, future};
use k8s_openapi::api::core::v1::Secret;
use kube::core::DeserializeGuard;
use kube::runtime::WatchStreamExt;
use kube::runtime::utils::Backoff;
use kube::runtime::watcher::{self, Config, Event};
use kube::{Api, Resource, ResourceExt};
use sandyard_crds::SandboxTemplate;
use serde::de::DeserializeOwned;
use tokio_util::sync::CancellationToken;

use crate::fleet::Fleet;
use crate::gateway::Gateway;
use crate::record::{Record, Stored, TEAM_LABEL};

/// Whole objects are in memory only a page at a time.
const PAGE_SIZE: u32 = 200;
const MIN_BACKOFF: Duration = Duration::from_millis(100);
/// Short, since no new sandbox can be reached until the watch is back.
const MAX_BACKOFF: Duration = Duration::from_secs(2);

/// Starts every watch, and returns once each has seen all that there is.
pub async fn start(gateway: &'static Gateway) {
    let Gateway { options, keyring, .. } = gateway;
    let mut filled = vec![secret(gateway, &options.root_secret, |secret| keyring.set_root(secret))];
    if let Some(fleet) = &gateway.fleet {
        filled.push(snapshots(gateway, fleet));
        filled.push(templates(gateway, fleet));
        filled.push(secret(gateway, &options.fleet_key_secret, |secret| {
            keyring.set_teams(secret);
            true
        }));
    }
    if options.watch_namespaces.is_empty() {
        filled.push(sandboxes(gateway, None));
    } else {
        let namespaces: BTreeSet<_> = options.watch_namespaces.iter().chain(&options.fleet_namespace).collect();
        filled.extend(namespaces.into_iter().map(|namespace| sandboxes(gateway, Some(namespace))));
    }
    for watch in filled {
        watch.cancelled().await;
    }
}

fn sandboxes(gateway: &'static Gateway, namespace: Option<&'static str>) -> CancellationToken {
    let client = gateway.client.clone();
    let api: Api<Stored> = match namespace {
        Some(namespace) => Api::namespaced(client, namespace),
        None => Api::all(client),
    };
    let index = &gateway.index;
    let mut listing = 0_u32;
    // Deleting a namespace also deletes the Role that allowed listing it.
    let empty_on: &[u16] = if namespace.is_some() { &[403] } else { &[] };
    follow(gateway, api, Config::default().page_size(PAGE_SIZE), empty_on, move |event| {
        let complete = matches!(event, Event::InitDone);
        match event {
            Event::Init => listing = listing.wrapping_add(1),
            Event::InitDone => index.retain_listed(namespace, listing),
            Event::Apply(stored) | Event::InitApply(stored) if stored.metadata.deletion_timestamp.is_none() => {
                let fleet =
                    gateway.fleet.as_ref().filter(|it| stored.metadata.namespace.as_ref() == Some(&it.namespace));
                match fleet {
                    Some(fleet) => fleet.index_sandbox(gateway, stored, listing),
                    None => drop(index.insert(Record::read(&stored, false), listing)),
                }
            }
            Event::Apply(stored) | Event::InitApply(stored) | Event::Delete(stored) => index.remove(&stored.key()),
        }
        gateway.metrics.sandboxes.set(index.count() as i64);
        complete
    })
}

fn snapshots(gateway: &'static Gateway, fleet: &'static Fleet) -> CancellationToken {
    let config = Config::default().page_size(PAGE_SIZE).labels(TEAM_LABEL);
    // Sandboxes are served even if this definition has not been applied yet.
    follow(gateway, fleet.snapshot_api.clone(), config, &[403, 404], move |event| {
        let complete = matches!(event, Event::InitDone);
        fleet.snapshots.apply(event);
        complete
    })
}

fn templates(gateway: &'static Gateway, fleet: &'static Fleet) -> CancellationToken {
    let api = Api::<DeserializeGuard<SandboxTemplate>>::namespaced(gateway.client.clone(), &fleet.namespace);
    let mut listed = BTreeSet::new();
    // Without this watch sandboxes only start more slowly.
    follow(gateway, api, Config::default().page_size(PAGE_SIZE), &[403, 404], move |event| {
        let complete = matches!(event, Event::InitDone);
        match event {
            Event::Init => listed.clear(),
            Event::InitDone => fleet.pools.retain(|name| listed.contains(name)),
            Event::Apply(DeserializeGuard(Ok(template))) => fleet.pools.insert(template),
            Event::InitApply(DeserializeGuard(Ok(template))) => {
                listed.insert(template.name_any());
                fleet.pools.insert(template);
            }
            Event::Apply(unusable) | Event::InitApply(unusable) | Event::Delete(unusable) => {
                fleet.pools.retain(|name| name != unusable.name_any());
            }
        }
        complete
    })
}

/// `take` is given the Secret or its absence, and says whether the ingress can serve with that.
fn secret(
    gateway: &'static Gateway,
    name: &str,
    take: impl Fn(Option<&Secret>) -> bool + Send + 'static,
) -> CancellationToken {
    let api = Api::namespaced(gateway.client.clone(), &gateway.options.namespace);
    let mut listed = None;
    let config = Config::default().fields(&format!("metadata.name={name}"));
    follow(gateway, api, config, &[], move |event| match event {
        Event::Init => false,
        Event::InitApply(secret) => {
            listed = Some(secret);
            false
        }
        Event::InitDone => take(listed.take().as_ref()),
        Event::Apply(secret) => take(Some(&secret)),
        Event::Delete(_) => take(None),
    })
}

/// Hands every event to `apply`, forever. The token is cancelled when that first returns true, or when a listing fails
/// with a status in `empty_on`.
fn follow<K>(
    gateway: &'static Gateway,
    api: Api<K>,
    config: Config,
    empty_on: &'static [u16],
    mut apply: impl FnMut(Event<K>) -> bool + Send + 'static,
) -> CancellationToken
where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let filled = CancellationToken::new();
    let on_event = filled.clone();
    let events = watcher::watcher(api, config).try_filter_map(move |event| {
        // A listing that fails starts with `Init` each time, which must not reset the backoff.
        let is_healthy = !matches!(event, Event::Init);
        if apply(event) {
            on_event.cancel();
        }
        future::ok(is_healthy.then_some(()))
    });
    let on_error = filled.clone();
    tokio::spawn(events.backoff(WatchBackoff::default()).for_each(move |outcome| {
        if let Err(error) = outcome {
            if let watcher::Error::InitialListFailed(kube::Error::Api(status)) = &error
                && empty_on.contains(&status.code)
            {
                on_error.cancel();
            }
            gateway.metrics.watch_errors.inc();
            tracing::warn!(%error, kind = &*K::kind(&()), "a watch failed, and will be tried again");
        }
        future::ready(())
    }));
    filled
}

/// The exponential backoff of a failing watch.
#[derive(Default)]
struct WatchBackoff(Duration);

impl Iterator for WatchBackoff {
    type Item = Duration;

    fn next(&mut self) -> Option<Duration> {
        self.0 = (self.0 * 2).clamp(MIN_BACKOFF, MAX_BACKOFF);
        Some(self.0)
    }
}

impl Backoff for WatchBackoff {
    fn reset(&mut self) {
        *self = Self::default();
    }
}
