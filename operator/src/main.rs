//! The server binary: the controller or the ingress, with the logs, probes and metrics that both have.

mod operations;

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::Context;
use clap::{Parser, Subcommand};
use tokio::runtime::Builder;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing_subscriber::EnvFilter;

#[derive(Parser)]
#[command(version, about)]
struct Arguments {
    #[command(subcommand)]
    role: Role,
    /// Where to serve /metrics, /healthz and /readyz.
    #[arg(long, global = true, default_value = "0.0.0.0:9090")]
    metrics_listen: SocketAddr,
    /// A level such as `debug`, or a filter such as `info,kube=debug`.
    #[arg(long, global = true, env = "RUST_LOG", default_value = "info")]
    log_level: String,
}

#[derive(Subcommand)]
enum Role {
    /// Turns Sandbox resources into bound pods.
    Controller(sandyard_controller::Options),
    /// Routes requests to sandboxes by name, and serves the fleet.
    Ingress(Box<sandyard_ingress::Options>),
}

fn main() -> anyhow::Result<()> {
    let arguments = Arguments::parse();
    // On one core, a scheduler that shares work among threads only costs.
    let has_one_core = std::thread::available_parallelism().is_ok_and(|cores| cores.get() == 1);
    let mut runtime = if has_one_core { Builder::new_current_thread() } else { Builder::new_multi_thread() };
    runtime.enable_all().build()?.block_on(run(arguments))
}

async fn run(arguments: Arguments) -> anyhow::Result<()> {
    let filter = EnvFilter::try_new(&arguments.log_level).context("--log-level")?;
    tracing_subscriber::fmt().json().flatten_event(true).with_env_filter(filter).init();
    #[expect(deprecated, reason = "the other provider is aws-lc, a large C library")]
    let _ = rustls::crypto::ring::default_provider().install_default();

    let shutdown = on_signal()?;
    let (registry, ready) = (prometheus::Registry::new(), Arc::new(AtomicBool::new(false)));
    operations::serve(arguments.metrics_listen, registry.clone(), ready.clone()).await?;
    let client = kube::Client::try_default().await.context("cannot find a cluster")?;
    match arguments.role {
        Role::Controller(options) => sandyard_controller::run(options, client, registry, ready, shutdown).await,
        Role::Ingress(options) => sandyard_ingress::run(*options, client, registry, ready, shutdown).await,
    }
}

fn on_signal() -> std::io::Result<CancellationToken> {
    let token = CancellationToken::new();
    for kind in [SignalKind::terminate(), SignalKind::interrupt()] {
        let (mut signals, token) = (signal(kind)?, token.clone());
        tokio::spawn(async move {
            signals.recv().await;
            token.cancel();
        });
    }
    Ok(token)
}
