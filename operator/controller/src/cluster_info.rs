//! The cluster-wide state that the controller watches: the nodes, and the addresses of the store and the gateway.

use std::net::IpAddr;
use std::pin::pin;
use std::sync::Arc;

use futures::StreamExt;
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::{ConfigMap, PersistentVolumeClaim, Secret, Service};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Resource};
use parking_lot::RwLock;
use sandyard_crds::Phase;
use sandyard_protocol::egress::{self, AUTHORITY_CERTIFICATE_ENTRY, AUTHORITY_SECRET, certificates};
use serde::de::DeserializeOwned;
use tokio::sync::watch;

use crate::cluster::{WatchBackoff, Work, phase};
use crate::config::{AgentImageVolume, AllowRoot};
use crate::context::Context;
use crate::nodes::{self, Nodes};

/// Each part is `None` until it has been read.
#[derive(Default)]
struct Known {
    nodes: Option<Arc<Nodes>>,
    store: Option<Option<IpAddr>>,
    store_has_volume: Option<bool>,
    gateway: Option<Option<IpAddr>>,
    authority: Option<Arc<[String]>>,
    upstream_authorities: Option<Arc<[String]>>,
}

/// What a sandbox with host rules needs of the egress gateway.
#[derive(Clone, Debug, Default)]
pub struct Gateway {
    pub address: Option<IpAddr>,
    /// The certificate under which it decrypts traffic to add headers.
    pub authority: Arc<[String]>,
    pub upstream_authorities: Arc<[String]>,
}

#[derive(Default)]
pub struct ClusterInfo {
    known: RwLock<Known>,
    is_complete: watch::Sender<bool>,
}

impl ClusterInfo {
    pub fn nodes(&self) -> Arc<Nodes> {
        self.known.read().nodes.clone().unwrap_or_default()
    }

    /// A store whose claim has no volume has never run, so files are not kept.
    pub fn store(&self) -> Option<IpAddr> {
        let known = self.known.read();
        known.store.flatten().filter(|_| known.store_has_volume == Some(true))
    }

    pub fn gateway(&self) -> Gateway {
        let known = self.known.read();
        Gateway {
            address: known.gateway.flatten(),
            authority: known.authority.clone().unwrap_or_default(),
            upstream_authorities: known.upstream_authorities.clone().unwrap_or_default(),
        }
    }

    /// Waits until every part has been read, as a decision without one would be wrong.
    pub async fn complete(&self) {
        let _ = self.is_complete.subscribe().wait_for(|complete| *complete).await;
    }

    fn change<T>(&self, change: impl FnOnce(&mut Known) -> T) -> T {
        let known = &mut *self.known.write();
        let outcome = change(known);
        if let Known {
            nodes: Some(_),
            store: Some(_),
            store_has_volume: Some(_),
            gateway: Some(_),
            authority: Some(_),
            upstream_authorities: Some(_),
        } = known
        {
            self.is_complete.send_replace(true);
        }
        outcome
    }
}

pub(crate) async fn follow(context: &Context) {
    fn set<T: Clone + PartialEq>(context: &Context, part: fn(&mut Known) -> &mut Option<T>, value: T) {
        if context.cluster_info.change(|known| part(known).replace(value.clone())) != Some(value) {
            context.reconcile_all();
        }
    }
    let (store, gateway) = (context.config.store.as_ref(), context.config.gateway.as_ref());
    let address = |service: Option<Service>| service?.spec?.cluster_ip?.parse::<IpAddr>().ok();
    let claim = store.and_then(|store| store.claim.as_deref());
    tokio::join!(
        follow_nodes(context),
        context.cluster.replace_pods_without_agent(),
        follow_one(context, store.map(|it| &*it.service), |found| set(context, |it| &mut it.store, address(found))),
        follow_one(context, claim, |found: Option<PersistentVolumeClaim>| {
            let has_volume = claim.is_none() || found.and_then(|it| it.spec?.volume_name).is_some();
            set(context, |it| &mut it.store_has_volume, has_volume);
        }),
        follow_one(context, gateway.map(|_| egress::SERVICE), |found| set(
            context,
            |it| &mut it.gateway,
            address(found)
        )),
        follow_one(context, gateway.map(|_| AUTHORITY_SECRET), |found: Option<Secret>| {
            let pem = found.and_then(|it| it.data?.remove(AUTHORITY_CERTIFICATE_ENTRY)).unwrap_or_default();
            set(context, |it| &mut it.authority, certificates(&String::from_utf8_lossy(&pem.0)).into());
        }),
        follow_one(context, gateway.and_then(|it| it.ca_config_map.as_deref()), |found: Option<ConfigMap>| {
            let entries = found.and_then(|it| it.data).unwrap_or_default();
            set(context, |it| &mut it.upstream_authorities, entries.values().flat_map(|it| certificates(it)).collect());
        }),
    );
}

async fn follow_nodes(context: &Context) {
    let (cluster, defaults) = (&context.cluster, &context.config.sandbox);
    let publish = |nodes: Nodes| {
        let nodes = Arc::new(nodes);
        cluster.image_volumes.set_nodes(nodes.clone(), defaults.agent_image_volume);
        context.cluster_info.change(|known| known.nodes = Some(nodes));
        let is_waiting = |name: &_| {
            let found = cluster.sandboxes.get(name).map(|it| phase(it.valid().as_deref()));
            matches!(found, Some(Phase::Pending | Phase::Failed))
        };
        cluster
            .sandboxes
            .names()
            .into_iter()
            .filter(is_waiting)
            .for_each(|name| context.queue.add(Work::Sandbox(name)));
        cluster.templates.names().into_iter().for_each(|name| context.queue.add(Work::Pool(name)));
    };
    match (defaults.allow_root, defaults.agent_image_volume) {
        (AllowRoot::Everywhere(_), AgentImageVolume::Enabled(false)) => publish(Nodes::default()),
        _ => nodes::follow(&context.client, publish).await,
    }
}

/// Reports an object of the controller's namespace, or that there is none, at first and on each change.
async fn follow_one<K>(context: &Context, name: Option<&str>, report: impl Fn(Option<K>))
where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope>
        + Clone
        + DeserializeOwned
        + std::fmt::Debug
        + Send
        + 'static,
{
    let Some(name) = name else { return report(None) };
    let api = Api::<K>::namespaced(context.client.clone(), &context.config.namespace);
    let config = watcher::Config::default().fields(&format!("metadata.name={name}"));
    let mut events = pin!(watcher(api, config).backoff(WatchBackoff::default()));
    let mut listed = None;
    while let Some(event) = events.next().await {
        match event {
            Ok(watcher::Event::Init) => listed = None,
            Ok(watcher::Event::InitApply(object)) => listed = Some(object),
            Ok(watcher::Event::InitDone) => report(listed.take()),
            Ok(watcher::Event::Apply(object)) => report(Some(object)),
            Ok(watcher::Event::Delete(_)) => report(None),
            Err(error) => tracing::warn!(name, %error, "a watch failed"),
        }
    }
}
