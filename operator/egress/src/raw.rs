//! Relays a connection whose content the gateway does not read, such as TLS or SSH.

use std::sync::atomic::Ordering;
use std::time::Duration;

use sandyard_protocol::egress::relay::{copy, reset_on_close, write_all};
use tokio::net::TcpStream;
use tokio::sync::Notify;

use crate::refusal::Refusal;
use crate::session::Session;
use crate::sniff::{Protocol, classify};

/// A program that has closed its socket looks like one that only waits. Its server may be silent for this long.
const HALF_CLOSED_TIMEOUT: Duration = Duration::from_secs(300);

/// Both sockets are reset unless both directions end by themselves.
struct Sockets {
    agent: TcpStream,
    server: TcpStream,
    has_ended: bool,
}

impl Drop for Sockets {
    fn drop(&mut self) {
        if !self.has_ended {
            reset_on_close(&self.agent);
            reset_on_close(&self.server);
        }
    }
}

/// `bytes` is what the program has sent so far. While that is partial, what follows is still judged.
pub async fn relay(
    session: &Session,
    agent: TcpStream,
    server: TcpStream,
    opening: Protocol,
    bytes: Vec<u8>,
) -> Result<(), Refusal> {
    let mut sockets = Sockets { agent, server, has_ended: false };
    let Sockets { agent, server, has_ended } = &mut sockets;
    let (agent, server) = (&*agent, &*server);
    let has_sent = Notify::new();
    let send = async {
        forward_first_bytes(session, agent, server, opening, bytes).await.map_err(Some)?;
        copy(agent, server, &session.sent).await.map(|()| has_sent.notify_one()).map_err(|_| None)
    };
    let receive = async { copy(server, agent, &session.received).await.map_err(|_| None) };
    let abandoned = async {
        has_sent.notified().await;
        loop {
            let before = session.received.load(Ordering::Relaxed);
            tokio::time::sleep(HALF_CLOSED_TIMEOUT).await;
            if session.received.load(Ordering::Relaxed) == before {
                break;
            }
        }
    };
    let outcome: Result<_, Option<Refusal>> = tokio::select! {
        outcome = async { tokio::try_join!(send, receive) } => outcome,
        () = abandoned => Err(None),
    };
    *has_ended = outcome.is_ok();
    outcome.err().flatten().map_or(Ok(()), Err)
}

/// Returns once the protocol is known to name no other host, or the program has stopped sending.
async fn forward_first_bytes(
    session: &Session,
    agent: &TcpStream,
    server: &TcpStream,
    mut opening: Protocol,
    mut bytes: Vec<u8>,
) -> Result<(), Refusal> {
    let mut passed = 0;
    loop {
        match &opening {
            Protocol::Http { .. } => return Err(session.wrong_protocol()),
            Protocol::Tls { server_name, .. } => session.check_server_name(server_name.as_deref())?,
            Protocol::Other | Protocol::PartialTls | Protocol::PartialText => {}
        }
        if opening != Protocol::PartialTls {
            // A server that has gone shows in the other direction.
            let _ = write_all(server, &bytes[passed..]).await;
            session.sent.fetch_add((bytes.len() - passed) as u64, Ordering::Relaxed);
            passed = bytes.len();
        }
        if !matches!(opening, Protocol::PartialTls | Protocol::PartialText) || !read_more(agent, &mut bytes).await {
            return Ok(());
        }
        opening = classify(&bytes);
    }
}

async fn read_more(agent: &TcpStream, bytes: &mut Vec<u8>) -> bool {
    while agent.readable().await.is_ok() {
        match agent.try_read_buf(bytes) {
            Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => {}
            read => return read.is_ok_and(|length| length > 0),
        }
    }
    false
}
