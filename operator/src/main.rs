//! The operator's binary. Its subcommands run the controller, the ingress, the store and the egress gateway.
//!
//! Each of those is a crate of its own. This one parses the command line, sets up logging and signal handling, and
//! serves probes and metrics (`operations`).

mod operations;

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use anyhow::Context;
use clap::{Parser, Subcommand};
use tokio::runtime::Builder;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing_subscriber::EnvFilter;

/// glibc's allocator keeps the memory of a burst, and is slower for the many small blocks of a request.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Each thread keeps free memory of its own until it ends.
const IDLE_THREAD_LIFE: Duration = Duration::from_millis(500);
const RELEASE_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Parser)]
#[command(version, about)]
struct Arguments {
    #[command(subcommand)]
    role: Role,
    /// Where to serve /metrics, /healthz and /readyz. `[::]` takes IPv4 too.
    #[arg(long, global = true, default_value = "[::]:9090")]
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
    /// Keeps the saved files of sandboxes, on a volume or in a bucket.
    Store(Box<sandyard_store::Options>),
    /// Connects sandboxes to the hosts that their rules name.
    Egress(Box<sandyard_egress::Options>),
}

fn main() -> anyhow::Result<()> {
    let arguments = Arguments::parse();
    // On one core, a scheduler that shares work among threads only costs.
    let has_one_core = std::thread::available_parallelism().is_ok_and(|cores| cores.get() == 1);
    let mut runtime = if has_one_core { Builder::new_current_thread() } else { Builder::new_multi_thread() };
    runtime.thread_keep_alive(IDLE_THREAD_LIFE).enable_all().build()?.block_on(run(arguments))
}

async fn run(arguments: Arguments) -> anyhow::Result<()> {
    let filter = EnvFilter::try_new(&arguments.log_level).context("--log-level")?;
    tracing_subscriber::fmt().json().flatten_event(true).with_env_filter(filter).init();
    let _ = sandyard_protocol::tls::provider().install_default();

    sandyard_ingress::raise_open_file_limit();
    tokio::spawn(release_memory_periodically());
    let shutdown = on_signal()?;
    let (registry, ready) = (prometheus::Registry::new(), Arc::new(AtomicBool::new(false)));
    operations::serve(arguments.metrics_listen, registry.clone(), ready.clone())?;
    let client = kube::Client::try_default().await.context("cannot find a cluster")?;
    match arguments.role {
        Role::Controller(options) => sandyard_controller::run(options, client, registry, ready, shutdown).await,
        Role::Ingress(options) => sandyard_ingress::run(*options, client, registry, ready, shutdown).await,
        Role::Store(options) => {
            let listener = sandyard_ingress::listen(options.listen)?;
            sandyard_store::run(*options, listener, client, registry, ready, shutdown).await
        }
        Role::Egress(options) => {
            let listener = sandyard_ingress::listen(options.listen)?;
            sandyard_egress::run(*options, listener, client, registry, ready, shutdown).await
        }
    }
}

/// The allocator has no timer, so an idle process would keep what its last burst freed.
async fn release_memory_periodically() {
    loop {
        tokio::time::sleep(RELEASE_INTERVAL).await;
        mimalloc::collect(true);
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
