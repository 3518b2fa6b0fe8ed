//! Turns Sandbox resources into bound pods.
//!
//! [`plan`] and [`build`] say what the objects should be, and [`sandbox`] and [`pool`] decide the next step; all of
//! these are pure. Around them, watches fill caches and a queue hands each changed object to a thin reconciler. Only
//! the holder of the Lease watches or writes.

mod agent;
pub mod build;
mod cluster;
pub mod config;
mod context;
mod events;
pub mod facts;
mod install;
mod leader;
mod metrics;
pub mod plan;
mod policies;
pub mod pool;
pub mod problem;
mod queue;
pub mod sandbox;
mod term;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use kube::Api;
use tokio_util::sync::CancellationToken;

use crate::config::Config;
use crate::leader::Election;
use crate::metrics::Metrics;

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
    ready.store(true, Ordering::Relaxed);
    while let Some(won_at) = shutdown.run_until_cancelled(election.win()).await {
        tracing::info!("leading");

        tokio::select! {
            biased;
            () = election.hold(won_at) => tracing::warn!("lost the lead"),
            () = shutdown.cancelled() => {}
            () = term::lead(&client, &config, &metrics, &options.identity) => {}
        }
        metrics.step_down();
    }
    election.resign().await;
    Ok(())
}
