//! The sandbox's side of egress by host name. It sends connections through the egress gateway, and programs need no
//! proxy settings.
//!
//! The agent is its pod's first name server. `dns` resolves each allowed name to its own loopback address, `listeners`
//! accepts connections on those addresses, and `tunnel` relays each to the gateway. `trust` makes programs accept the
//! gateway's certificates, and `history` records what was blocked. NetworkPolicy and the gateway enforce the rules;
//! this crate does not.

mod dns;
mod history;
mod listeners;
mod network;
mod resolver;
mod trust;
mod tunnel;

use std::sync::{Arc, OnceLock};

use axum::extract::State;
use sandyard_core::{Registry, Reply};
use sandyard_protocol::pod;
use tokio::net::TcpStream;

use crate::history::RecentHosts;
use crate::network::Network;

/// Set in a pod, for [`intercept_connection`].
static NETWORK: OnceLock<Arc<Network>> = OnceLock::new();

pub fn register(registry: &mut Registry) {
    let network = Arc::new(Network::new(registry.context()));
    registry
        .api(network.clone())
        .get("/v1/network/hosts", recent_hosts)
        .summary("The hosts that the sandbox has lately reached or been refused")
        .passive();
    if std::env::var_os(pod::STATE_DIR_VARIABLE).is_none() {
        return;
    }
    let network = NETWORK.get_or_init(|| network);
    let name_server = dns::start(network);
    registry.on_binding(move |binding| std::future::ready(network.apply(&binding, &name_server)));
    // The restored files may hold other authorities than the image.
    registry.on_setup(move || async move { network.trust.refresh() });
    registry.context().on_command_output(move |output| network.explain(output));
}

/// The agent's own ports are open on every address, so they also get connections that are meant for an allowed host.
/// This handles those, and returns all others.
pub fn intercept_connection(stream: TcpStream) -> Option<TcpStream> {
    let host = NETWORK.get().zip(stream.local_addr().ok()).and_then(|(network, address)| {
        Some((network, network.listeners.host_at(address.ip().to_canonical())?, address.port()))
    });
    let Some((network, host, port)) = host else { return Some(stream) };
    tokio::spawn(tunnel::carry(network.clone(), stream, host, port));
    None
}

async fn recent_hosts(State(network): State<Arc<Network>>) -> Reply<RecentHosts> {
    Reply::ok(network.history.recent())
}
