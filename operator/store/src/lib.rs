//! Keeps the saved files of sandboxes, on a volume or in a bucket.
//!
//! The store does not know their format. It holds objects, which are named by their hash, and for each sandbox and
//! snapshot one [`record`] that lists the objects that it needs. [`layout`] says where they are in the [`backend`].
//! [`server`] checks who calls, [`store`] changes records by compare-and-swap within the limits of [`usage`], and
//! [`collect`] deletes what nothing refers to. Replicas share nothing but the backend.

pub mod backend;
mod cluster;
pub mod collect;
pub mod deletions;
mod downloads;
pub mod error;
pub mod layout;
pub mod maintenance;
pub mod metrics;
pub mod migrate;
pub mod objects;
mod options;
pub mod record;
pub mod server;
mod snapshots;
pub mod store;
pub mod usage;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, ensure};
use kube::Api;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use url::Url;

use backend::Backend;
use maintenance::Maintenance;
use metrics::Metrics;
use migrate::NamedBackend;
pub use options::Options;
use server::Server;
use store::Store;

/// Serves on `listener` until `shutdown`, and after that for as long as sandboxes keep calling.
pub async fn run(
    options: Options,
    listener: TcpListener,
    client: kube::Client,
    registry: prometheus::Registry,
    ready: Arc<AtomicBool>,
    shutdown: CancellationToken,
) -> anyhow::Result<()> {
    let metrics = Metrics::register(&registry, &options.limits())?;
    let Some(backend) = shutdown.run_until_cancelled(prepare_backend(&options)).await else { return Ok(()) };
    let backend = backend.with_context(|| format!("cannot use {}", name_of(&options.url)))?;
    let server = Server::new(Store::new(backend, options.limits(), Arc::new(jiff::Timestamp::now)), metrics);

    let has_secret = CancellationToken::new();
    let secrets = Api::namespaced(client.clone(), &options.namespace);
    let follow_secret = cluster::follow_root_secret(secrets, &options.root_secret, |secret, uid| {
        // A Secret that is restored from a backup keeps its value, and gets a new UID.
        server.store.set_installation(uid);
        server.set_root_secret(secret);
        has_secret.cancel();
    });
    let work = async {
        has_secret.cancelled().await;
        tokio::spawn(server.clone().serve(listener));
        ready.store(true, Ordering::Release);
        tracing::info!(listen = %options.listen, files = name_of(&options.url), "the store is ready");
        let maintenance = Maintenance {
            store: &server.store,
            metrics: &server.metrics,
            keep_deleted: options.keep_deleted,
            interval: options.collect_every,
        };
        let watched = &options.watch_namespaces;
        let references = async |namespace: &str| cluster::references(&client, watched, namespace).await;
        let follow_deletions = cluster::follow_deletions(&client, watched, &server.store.deletions);
        tokio::join!(maintenance.probe_loop(), maintenance.collection_loop(references), follow_deletions);
    };
    // It stays ready meanwhile. A Service with no other pod then goes on sending it calls, such as the last saves of
    // the sandboxes on a node that is being drained.
    let drain = async {
        shutdown.cancelled().await;
        let _ = tokio::time::timeout(options.drain_timeout, server.quiet()).await;
    };
    tokio::select! {
        () = follow_secret => {}
        () = work => {}
        () = drain => {}
    }
    Ok(())
}

async fn prepare_backend(options: &Options) -> anyhow::Result<Backend> {
    let backend = Backend::open(&options.url).await?;
    maintenance::check_backend(&backend).await?;
    if let Some(url) = &options.move_from {
        let (name, own_name) = (name_of(url), name_of(&options.url));
        ensure!(name != own_name, "store.moveFrom names the place where the store already is");
        let source = Backend::open(url).await?;
        let (from, to) = (NamedBackend { backend: &source, name }, NamedBackend { backend: &backend, name: own_name });
        migrate::migrate(from, to).await.with_context(|| format!("cannot move the files from {name}"))?;
    } else if options.ignore_move {
        migrate::accept_as_current(&backend).await?;
    }
    migrate::check_is_current(&backend).await?;
    Ok(backend)
}

/// What the chart's values call it.
fn name_of(url: &Url) -> &str {
    if url.scheme() == "file" { "volume" } else { url.as_str().trim_end_matches('/') }
}
