//! The egress gateway, through which sandboxes reach the hosts that their rules name.
//!
//! It keeps no state of its own: watches feed an `index` of each Sandbox's [`rules`], the `secrets` that those name,
//! and the `authority` that signs its certificates. A `session` is one connection from a sandbox. It authenticates the
//! caller, connects `upstream`, and detects the protocol from the first bytes ([`sniff`]). Then it relays `raw` bytes,
//! or parsed `requests` when it must check each `Host` or add headers.

mod authority;
mod gateway;
mod index;
mod limits;
mod metrics;
mod options;
mod raw;
mod refusal;
mod requests;
pub mod rules;
mod secrets;
mod session;
pub mod sniff;
mod upstream;
mod watch;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use gateway::Gateway;
pub use options::Options;

/// The pause after a failure such as having no file descriptor left.
const ACCEPT_BACKOFF: Duration = Duration::from_millis(50);

/// Serves until `shutdown`, then lets open connections finish. `ready` is true while it should get traffic.
pub async fn run(
    options: Options,
    listener: TcpListener,
    client: kube::Client,
    registry: prometheus::Registry,
    ready: Arc<AtomicBool>,
    shutdown: CancellationToken,
) -> anyhow::Result<()> {
    // It lasts as long as the process, and a plain reference costs each connection nothing.
    let gateway: &'static Gateway = Box::leak(Box::new(Gateway::new(options, client, &registry)?));
    let options = &gateway.options;
    if shutdown.run_until_cancelled(watch::start(gateway)).await.is_none() {
        return Ok(());
    }
    tokio::spawn(gateway.secrets.forget_unused());
    ready.store(true, Ordering::Release);
    tracing::info!(listen = %options.listen, "the gateway is ready");

    let sessions = TaskTracker::new();
    let handover = async {
        shutdown.cancelled().await;
        ready.store(false, Ordering::Release);
        tokio::time::sleep(Duration::from_secs(options.handover_delay)).await;
    };
    tokio::select! {
        () = accept(gateway, listener, &sessions) => {}
        () = handover => {}
    }
    gateway.draining.cancel();
    sessions.close();
    if tokio::time::timeout(Duration::from_secs(options.drain_timeout), sessions.wait()).await.is_err() {
        tracing::warn!(open = sessions.len(), "closing connections that outlasted the drain timeout");
        gateway.stopping.cancel();
        sessions.wait().await;
    }
    Ok(())
}

async fn accept(gateway: &'static Gateway, listener: TcpListener, sessions: &TaskTracker) {
    loop {
        match listener.accept().await {
            Ok((stream, peer)) => drop(sessions.spawn(session::serve(gateway, stream, peer.ip()))),
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                tokio::time::sleep(ACCEPT_BACKOFF).await;
            }
        }
    }
}
