//! The Kubernetes controller. It reconciles Sandboxes, SandboxTemplates and SandboxSnapshots.
//!
//! [`plan`] and [`build`] compute the desired objects, and [`sandbox`], [`pool`] and [`snapshot`] decide the next step.
//! These are pure functions. Around them, the watches in `cluster` fill caches, `queue` holds the changed objects, and
//! `leader_term` hands each to a thin reconciler, which calls the API server, the `agent` and the `store`. Only the
//! replica that holds the Lease (`leader`) watches or writes.

mod agent;
pub mod build;
pub mod cluster;
pub mod cluster_info;
pub mod config;
mod connection;
mod context;
mod events;
pub mod facts;
mod install;
pub mod isolation;
mod leader;
mod leader_term;
mod metrics;
pub mod nodes;
pub mod plan;
mod policies;
pub mod pool;
pub mod problem;
pub mod queue;
pub mod sandbox;
pub mod snapshot;
pub mod store;
mod workspaces;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use kube::Api;
use tokio_util::sync::CancellationToken;

use crate::config::Config;
use crate::events::Events;
use crate::leader::Election;
use crate::metrics::Metrics;

/// A drain stops the controller together with the sandboxes of its node. Their pods may be gone before the next leader
/// has listed them, so this one stays long enough to record why they went.
const SHUTDOWN_DELAY: Duration = Duration::from_secs(2);

#[derive(Debug, clap::Args)]
pub struct Options {
    /// The JSON file of settings that the chart renders.
    #[arg(long)]
    config: PathBuf,
    /// This replica's name in the Lease and in Events. No two may share one.
    #[arg(long, env = "POD_NAME")]
    identity: String,
}

/// Leads whenever it can, until `shutdown`.
pub async fn run(
    options: Options,
    client: kube::Client,
    registry: prometheus::Registry,
    ready: Arc<AtomicBool>,
    shutdown: CancellationToken,
) -> anyhow::Result<()> {
    let config = Arc::new(Config::read(&options.config)?);
    let metrics = Arc::new(Metrics::register(&registry)?);
    let mut election =
        Election::new(Api::namespaced(client.clone(), &config.namespace), &config.lease, &options.identity);
    let events = Arc::new(Events::new(&client, &options.identity));
    ready.store(true, Ordering::Relaxed);
    while !shutdown.is_cancelled()
        && let Some(won_at) = shutdown.run_until_cancelled(election.acquire()).await
    {
        tracing::info!("leading");

        tokio::select! {
            biased;
            () = election.hold(won_at) => tracing::warn!("lost the lead"),
            () = async { shutdown.cancelled().await; tokio::time::sleep(SHUTDOWN_DELAY).await } => {}
            () = leader_term::lead(&client, &config, &metrics, &events) => {}
        }
        metrics.step_down();
    }
    election.release().await;
    events.flush().await;
    Ok(())
}
