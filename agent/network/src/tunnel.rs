//! The agent's end of a connection through the gateway.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use sandyard_protocol::egress::relay::{copy, reset_on_close, tune};
use sandyard_protocol::egress::tunnel::{self, Answer, Challenge, Open, Outcome};
use tokio::net::TcpStream;

use crate::network::{Grant, Network};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// The user is told of a refusal before the program is, so that the answer to its command has the hint.
pub async fn carry(network: Arc<Network>, program: TcpStream, host: String, port: u16) {
    let note = |answer: Answer| network.history.record(&host, Some(port), answer);
    let refuse = |outcome, message: String| {
        note(Answer { outcome, message: Some(message) });
        reset_on_close(&program);
    };
    let unreachable = |error: io::Error| {
        refuse(Outcome::Failed, format!("{host}:{port} cannot be reached, as the egress gateway is down: {error}."));
    };
    let grant = network.grant();
    if !grant.ports(&host).contains(&port) {
        return refuse(Outcome::Blocked, tunnel::missing_rule(&host, Some(port)));
    }
    let Ok(_permit) = network.tunnels.try_acquire() else {
        return refuse(Outcome::Blocked, "The agent is at its limit of connections to allowed hosts.".into());
    };
    let gateway = match program.set_nodelay(true).and(open(&grant, &host, Some(port)).await) {
        Ok(gateway) => gateway,
        Err(error) => return unreachable(error),
    };
    let bytes = AtomicU64::new(0);
    let receive = async {
        let answer: Answer = tunnel::receive(&gateway).await.map_err(&unreachable)?;
        let is_allowed = answer.outcome == Outcome::Allowed;
        note(answer);
        if is_allowed { copy(&gateway, &program, &bytes).await.map_err(drop) } else { Err(()) }
    };
    let send = async { copy(&program, &gateway, &bytes).await.map_err(drop) };
    if tokio::try_join!(send, receive).is_err() {
        reset_on_close(&program);
        reset_on_close(&gateway);
    }
}

/// Puts a refused lookup in the gateway's log, which the sandbox cannot change.
pub async fn report(network: Arc<Network>, host: String) {
    let grant = network.grant();
    if let Ok(_permit) = network.reports.try_acquire()
        && !grant.access.hosts.is_empty()
        && let Ok(gateway) = open(&grant, &host, None).await
    {
        let _ = tokio::time::timeout(CONNECT_TIMEOUT, tunnel::receive::<Answer>(&gateway)).await;
    }
}

async fn open(grant: &Grant, host: &str, port: Option<u16>) -> io::Result<TcpStream> {
    let address = grant.access.gateway.ok_or_else(|| io::Error::other("it has no Service"))?;
    let gateway = tokio::time::timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await??;
    tune(&gateway)?;
    let open = Open { namespace: grant.namespace.clone(), sandbox: grant.sandbox.clone(), host: host.to_owned(), port };
    tunnel::send(&gateway, &open).await?;
    let challenge: Challenge = tokio::time::timeout(CONNECT_TIMEOUT, tunnel::receive(&gateway)).await??;
    tunnel::send(&gateway, &challenge.prove(&grant.access.credential, &open)).await?;
    Ok(gateway)
}
