//! Pod addresses are reused, so each new connection starts with a handshake, the greeting, that proves which pod
//! answers.
//!
//! The caller sends `GET` [`PATH`] with [`NONCE`](crate::headers::NONCE), and the agent answers 204 with
//! [`PROOF`](crate::headers::PROOF). The proof covers the address that the caller connected to, so that a pod which
//! inherited the address cannot forward the challenge to the right pod.
//!
//! On the API port, an agent with no binding answers 503, and one that has agreed to sleep adds
//! [`ASLEEP`](crate::headers::ASLEEP). A greeting that carries a valid [`TICKET`](crate::headers::TICKET) counts as
//! activity.
//!
//! On the control port, a nonce that starts with [`KEY_REQUEST`] asks for a key to encrypt a binding to. The agent
//! sends it in [`KEY`], and covers it with the proof. It never gives the plain proof for such a nonce, so nobody in
//! between can downgrade the connection to that of an older agent, which takes its bindings unencrypted.

use std::net::IpAddr;

use http::HeaderName;

use crate::mac;
use crate::secrets::TicketSecret;

pub const PATH: &str = "/.sandyard/hello";
pub const KEY_REQUEST: &str = "key-";
/// On the control port, a nonce that starts with this asks a bound agent for the proof of [`Identity::Sandbox`].
pub const SANDBOX_REQUEST: &str = "sandbox-";
pub const KEY: HeaderName = HeaderName::from_static("x-sandyard-binding-key");

/// What the agent proves that it knows.
#[derive(Clone, Copy)]
pub enum Identity<'a> {
    /// On the control port. The agent never reveals its pod's UID.
    Pod { uid: &'a str },
    /// The same, and that this public key is its own.
    PodWithKey { uid: &'a str, key: &'a str },
    /// On the API port.
    Sandbox(&'a TicketSecret),
}

pub fn nonce() -> String {
    hex::encode(mac::random::<16>())
}

impl Identity<'_> {
    /// `address` is the agent's end of the connection.
    pub fn prove(self, nonce: &[u8], address: IpAddr) -> String {
        let address = address.to_canonical().to_string();
        let address = address.as_bytes();
        hex::encode(match self {
            Self::Pod { uid } => mac::sign(uid.as_bytes(), "pod hello", &[nonce, address]),
            Self::PodWithKey { uid, key } => mac::sign(uid.as_bytes(), "pod key", &[nonce, address, key.as_bytes()]),
            Self::Sandbox(secret) => mac::sign(secret.as_bytes(), "sandbox hello", &[nonce, address]),
        })
    }

    pub fn verify(self, nonce: &[u8], address: IpAddr, proof: &[u8]) -> bool {
        mac::equal(self.prove(nonce, address).as_bytes(), proof)
    }
}
