//! Pod addresses are reused, so each new connection starts with a handshake, the greeting, that proves which pod
//! answers.
//!
//! The caller sends `GET` [`PATH`] with [`NONCE`](crate::headers::NONCE), and the agent answers 204 with
//! [`PROOF`](crate::headers::PROOF). The proof covers the [`Channel`], so that neither a pod which inherited the address
//! nor anyone in between can forward the challenge to the right pod. The control port's proof relies on the pod's UID,
//! which those who may read pods can see.
//!
//! On the API port, an agent with no binding answers 503, and one that has agreed to sleep adds
//! [`ASLEEP`](crate::headers::ASLEEP). A greeting that carries a valid [`TICKET`](crate::headers::TICKET) counts as
//! activity.

use std::net::IpAddr;
use std::sync::Arc;

use crate::mac;
use crate::secrets::TicketSecret;

pub const PATH: &str = "/.sandyard/hello";
/// Starts the nonce of a caller whose TLS handshake failed. Only an agent from before TLS answers it, so nobody in
/// between can downgrade a connection.
pub const WITHOUT_TLS: &str = "plain-";
/// On the control port, a nonce that starts with this asks a bound agent for the proof of [`Identity::Sandbox`].
pub const SANDBOX_REQUEST: &str = "sandbox-";

/// The agent's end of a connection.
#[derive(Clone)]
pub struct Channel {
    pub address: IpAddr,
    /// The agent's, if the connection has [`crate::tls`].
    pub certificate: Option<Arc<[u8]>>,
}

/// What the agent proves that it knows.
#[derive(Clone, Copy)]
pub enum Identity<'a> {
    /// On the control port. The agent never reveals its pod's UID.
    Pod { uid: &'a str },
    /// On the API port.
    Sandbox(&'a TicketSecret),
}

pub fn nonce() -> String {
    hex::encode(mac::random::<16>())
}

impl Channel {
    /// The nonce for a greeting. `request` is empty or [`SANDBOX_REQUEST`].
    pub fn nonce(&self, request: &str) -> String {
        [if self.certificate.is_some() { "" } else { WITHOUT_TLS }, request, &nonce()].concat()
    }
}

impl Identity<'_> {
    pub fn prove(self, nonce: &[u8], channel: &Channel) -> String {
        let address = channel.address.to_canonical().to_string();
        let fields = Vec::from_iter([nonce, address.as_bytes()].into_iter().chain(channel.certificate.as_deref()));
        hex::encode(match self {
            Self::Pod { uid } => mac::sign(uid.as_bytes(), "pod hello", &fields),
            Self::Sandbox(secret) => mac::sign(secret.as_bytes(), "sandbox hello", &fields),
        })
    }

    pub fn verify(self, nonce: &[u8], channel: &Channel, proof: &[u8]) -> bool {
        mac::equal(self.prove(nonce, channel).as_bytes(), proof)
    }
}
