//! The watches that feed the gateway. While the API server is away, it keeps what it has.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::pin::pin;
use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::runtime::watcher::{self, Config, Event};
use kube::{Api, Resource};
use prometheus::IntCounter;
use sandyard_protocol::egress::AUTHORITY_SECRET;
use sandyard_protocol::secrets::{ROOT_SECRET_ENTRY, RootSecret};
use serde::de::DeserializeOwned;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::authority;
use crate::gateway::Gateway;
use crate::index::Stored;

/// Whole objects are in memory only a page at a time.
const PAGE_SIZE: u32 = 200;
/// Short, since no change applies until the watch is back.
const RETRY: Duration = Duration::from_secs(1);

pub trait Watched: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + 'static {}
impl<K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + 'static> Watched for K {}

/// Starts every watch, and returns once the gateway has all that it needs.
pub async fn start(gateway: &'static Gateway) {
    let Gateway { options, client, .. } = gateway;
    let secrets = Api::<Secret>::namespaced(client.clone(), &options.namespace);
    let mut filled = vec![own(gateway, secrets.clone(), &options.root_secret, |secret: Option<Secret>| {
        let entry = secret.and_then(|secret| secret.data?.remove(ROOT_SECRET_ENTRY));
        let root = entry.filter(|entry| !entry.0.trim_ascii().is_empty()).map(|entry| RootSecret::new(&entry.0));
        root.map(|root| *gateway.root.write() = Some(root)).is_some()
    })];

    let mut creating = None;
    filled.push(own(gateway, secrets.clone(), AUTHORITY_SECRET, move |secret: Option<Secret>| {
        let Some(secret) = secret else {
            creating.replace(AbortOnDropHandle::new(tokio::spawn(authority::create(secrets.clone()))));
            return false;
        };
        let loaded = gateway.authority.load(&secret);
        loaded
            .inspect_err(|error| tracing::error!(%error, "delete the Secret {AUTHORITY_SECRET}: it is damaged"))
            .is_ok()
    }));

    if let Some(name) = &options.ca_config_map {
        let api = Api::<ConfigMap>::namespaced(client.clone(), &options.namespace);
        filled.push(own(gateway, api, name, |found: Option<ConfigMap>| {
            gateway.connector.trust(found.and_then(|it| it.data).unwrap_or_default().into_values());
            true
        }));
    }

    let namespaces: BTreeSet<_> = options.watch_namespaces.iter().filter(|name| !name.is_empty()).collect();
    filled.extend(namespaces.is_empty().then(|| sandboxes(gateway, None)));
    filled.extend(namespaces.into_iter().map(|namespace| sandboxes(gateway, Some(namespace))));
    for watch in filled {
        watch.cancelled().await;
    }
}

/// Follows an object of the install. The token is cancelled when `take` first says that the gateway can work with it.
fn own<K: Watched>(
    gateway: &Gateway,
    api: Api<K>,
    name: &'static str,
    mut take: impl FnMut(Option<K>) -> bool + Send + 'static,
) -> CancellationToken {
    let filled = CancellationToken::new();
    let signal = filled.clone();
    tokio::spawn(follow_one(api, name.to_owned(), gateway.metrics.watch_errors.clone(), move |found| {
        if take(found) { signal.cancel() } else { tracing::info!(name, "waiting for a usable Secret") }
    }));
    filled
}

fn sandboxes(gateway: &'static Gateway, namespace: Option<&'static str>) -> CancellationToken {
    let api: Api<Stored> = match namespace {
        Some(namespace) => Api::namespaced(gateway.client.clone(), namespace),
        None => Api::all(gateway.client.clone()),
    };
    let (index, filled, mut listing) = (&gateway.index, CancellationToken::new(), 0_u32);
    let (signal, config) = (filled.clone(), Config::default().page_size(PAGE_SIZE));
    tokio::spawn(follow(api, config, gateway.metrics.watch_errors.clone(), move |event| match event {
        Ok(Event::Init) => listing = listing.wrapping_add(1),
        Ok(Event::InitDone) => {
            index.retain_listed(namespace, listing);
            signal.cancel();
        }
        Ok(Event::Apply(stored) | Event::InitApply(stored)) => {
            index.apply(&stored, &gateway.options.default_network, listing);
        }
        Ok(Event::Delete(stored)) => index.remove(&stored),
        // Deleting a namespace also deletes the Role that allowed listing it.
        Err(watcher::Error::InitialListFailed(kube::Error::Api(status)))
            if status.code == 403 && namespace.is_some() =>
        {
            signal.cancel();
        }
        Err(_) => {}
    }));
    filled
}

/// Hands `take` one object, or its absence, at the start and after each change. It asks for no other object.
pub async fn follow_one<K: Watched>(api: Api<K>, name: String, errors: IntCounter, mut take: impl FnMut(Option<K>)) {
    let mut listed = None;
    let config = Config::default().fields(&format!("metadata.name={name}"));
    follow(api, config, errors, move |event| match event {
        Ok(Event::Init) => listed = None,
        Ok(Event::InitApply(object)) => listed = Some(object),
        Ok(Event::InitDone) => take(listed.take()),
        Ok(Event::Apply(object)) => take(Some(object)),
        Ok(Event::Delete(_)) => take(None),
        Err(_) => {}
    })
    .await;
}

async fn follow<K: Watched>(
    api: Api<K>,
    config: Config,
    errors: IntCounter,
    mut apply: impl FnMut(watcher::Result<Event<K>>),
) {
    let mut events = pin!(watcher::watcher(api, config));
    while let Some(event) = events.next().await {
        if let Err(error) = &event {
            errors.inc();
            tracing::warn!(%error, kind = &*K::kind(&()), "a watch failed, and will be tried again");
        }
        let has_failed = event.is_err();
        apply(event);
        if has_failed {
            tokio::time::sleep(RETRY).await;
        }
    }
}
