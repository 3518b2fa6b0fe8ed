//! One test of one pod, with a connection in each direction that its NetworkPolicy forbids.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::Context;
use futures::FutureExt;
use http::Method;
use sandyard_protocol::control::{CALL_BACK_PATH, CallBack};
use sandyard_protocol::pod::API_PORT;
use tokio::net::TcpListener;

use crate::agent::{self, call};
use crate::connection::Connection;
use crate::facts::PodFacts;
use crate::problem::Problem;

/// A policy drops packets, so a probe can only wait. Every cold start takes this much longer.
const MARGIN: Duration = Duration::from_millis(15);
/// Longer than a mesh's proxy tries to connect.
const PROXY_TIMEOUT: Duration = Duration::from_secs(12);

/// What got through.
pub enum Leak {
    /// A connection to the pod's API port, which is closed to the controller.
    Incoming,
    /// The pod's connection to this address of the controller. A rule of the sandbox's own may allow it.
    Outgoing(SocketAddr),
}

/// Fails if the control port does not answer, since silence then proves nothing.
pub async fn find_leak(pod: &PodFacts) -> Result<Option<Leak>, Problem> {
    let started = Instant::now();
    let mut control = call(agent::open(pod)).await?;
    let head_start = MARGIN + 2 * started.elapsed();
    let (listener, address) = call(ask_for_call_back(&mut control)).await?;
    // A connection counts as blocked once one that began later has had its answer from the same agent. A clock alone
    // would take a stalled node, or an agent that has just ended, for a policy.
    let overtaken = async {
        tokio::time::sleep(head_start).await;
        call(agent::open(pod)).await.map(drop)
    }
    .shared();
    // Two, so that one lost packet does not pass for a policy.
    let (first, second) =
        tokio::join!(answers_on_api_port(pod, overtaken.clone()), answers_on_api_port(pod, overtaken.clone()));
    if first || second {
        return Ok(Some(Leak::Incoming));
    }
    overtaken.await?;
    let mut arrived = std::iter::from_fn(|| listener.accept().ok());
    Ok(arrived.any(|(_, caller)| Some(caller.ip()) == pod.ip).then_some(Leak::Outgoing(address)))
}

/// The controller sees the connection for itself, so a tenant cannot make it believe that a node enforces nothing.
async fn ask_for_call_back(control: &mut Connection) -> anyhow::Result<(std::net::TcpListener, SocketAddr)> {
    let listener = TcpListener::bind((control.own_address, 0)).await.context("cannot listen for its connection")?;
    let address = listener.local_addr()?;
    let request = serde_json::to_vec(&CallBack { port: address.port() })?;
    let answer = control.send(Method::POST, CALL_BACK_PATH, None, request).await?;
    anyhow::ensure!(!answer.status().is_server_error(), "it answered {CALL_BACK_PATH} with {}", answer.status());
    Ok((listener.into_std()?, address))
}

async fn answers_on_api_port(pod: &PodFacts, give_up: impl Future) -> bool {
    let connecting = async { Connection::plain(agent::address(pod, pod.agent_port.unwrap_or(API_PORT))?).await };
    let mut connection = tokio::select! {
        biased;
        Ok(connection) = connecting => connection,
        _ = give_up => return false,
    };
    // A service mesh's proxy beside the controller accepts every connection, and later hangs up or answers with an
    // error. Silence is a busy agent, so it counts as open.
    let answer = tokio::time::timeout(PROXY_TIMEOUT, connection.send(Method::GET, "/health", None, Vec::new())).await;
    answer.map_or(true, |answer| answer.is_ok_and(|answer| !answer.status().is_server_error()))
}
