//! The ingress: a reverse proxy that routes requests to sandboxes by name, and serves the fleet's API.
//!
//! It keeps no state of its own: watches feed an [`index`] of Sandboxes and a `keyring`, and every request is answered
//! from those. `listener` accepts a connection, `gateway` routes each request, and `proxy` authenticates it. `deliver`
//! sends it over a connection from `upstream`, after waiting in `hold` if the sandbox is not ready. [`isolation`]
//! sanitizes the response, which is not trusted, and `call` records it in the [`audit`] log and the `trace`.
//!
//! The [`fleet`] creates sandboxes for callers who have only a key, and [`e2b`] serves it as the API that E2B's SDKs
//! expect.

pub mod address;
pub mod audit;
mod auth;
mod call;
mod deliver;
pub mod e2b;
pub mod fleet;
mod gateway;
mod hold;
pub mod index;
pub mod isolation;
mod keyring;
mod limits;
mod listener;
mod metrics;
mod options;
pub mod origin;
mod pages;
mod proxy;
pub mod record;
mod refusal;
mod socket;
mod tls;
pub mod tool_name;
mod trace;
mod tunnel;
mod upstream;
mod watch;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures::future::LocalBoxFuture;
use sandyard_telemetry::Service;
use sandyard_telemetry::settings::Settings;
use tokio_util::sync::CancellationToken;

use gateway::Gateway;
use listener::Listener;
pub use options::Options;
pub use socket::{listen, raise_open_file_limit};

/// Serves until `shutdown`, then lets the calls in progress finish. `ready` is true while it should get traffic.
///
/// The future is boxed so that this crate compiles the path of a request, with its own settings. An `async fn` is
/// compiled by its caller.
#[inline(never)]
pub fn run(
    options: Options,
    client: kube::Client,
    registry: prometheus::Registry,
    ready: Arc<AtomicBool>,
    shutdown: CancellationToken,
) -> LocalBoxFuture<'static, anyhow::Result<()>> {
    Box::pin(serve(options, client, registry, ready, shutdown))
}

async fn serve(
    mut options: Options,
    client: kube::Client,
    registry: prometheus::Registry,
    ready: Arc<AtomicBool>,
    shutdown: CancellationToken,
) -> anyhow::Result<()> {
    options.fit_to_open_files(socket::open_file_limit());
    sandyard_telemetry::start(Service::Ingress, Settings::from_env());
    let mut listeners = vec![Listener::bind(options.listen, None)?];
    if let Some(folder) = &options.tls_dir {
        listeners.push(Listener::bind(options.tls_listen, Some(tls::acceptor(folder)?))?);
    }
    // It lasts as long as the process, and a plain reference costs each request nothing.
    let gateway: &'static Gateway = Box::leak(Box::new(Gateway::new(options, client, &registry)?));
    if shutdown.run_until_cancelled(watch::start(gateway)).await.is_none() {
        return Ok(());
    }
    tokio::spawn(gateway.audit.flush_periodically());
    tokio::spawn(upstream::close_idle_connections(&gateway.index));
    if let Some(fleet) = &gateway.fleet {
        registry.register(Box::new(fleet::TeamMetrics::new(gateway, fleet)?))?;
        tokio::spawn(fleet.follow_team_keys(gateway));
    }

    let closing = CancellationToken::new();
    for listener in listeners {
        tokio::spawn(listener.serve(gateway, closing.clone()));
    }
    ready.store(true, Ordering::Release);
    tracing::info!(listen = %gateway.options.listen, sandboxes = gateway.index.count(), "the ingress is ready");

    shutdown.cancelled().await;
    ready.store(false, Ordering::Release);
    gateway.draining.store(true, Ordering::Relaxed);
    tokio::time::sleep(gateway.options.handover_delay).await;
    closing.cancel();
    let drain = gateway.limits.all_connections_closed();
    if tokio::time::timeout(gateway.options.drain_timeout, drain).await.is_err() {
        let open = gateway.metrics.open_connections.get();
        tracing::warn!(open, "closing connections that outlasted the drain timeout");
    }
    gateway.audit.flush().await;
    Ok(tokio::task::spawn_blocking(sandyard_telemetry::stop).await?)
}
