//! The types, constants and wire formats that the agent and the operator share.
//!
//! The controller sends each pod a signed [`binding`], which holds a ticket secret, through the calls in [`control`].
//! The ingress checks a caller's key against a digest ([`secrets`]) and replaces it with a [`ticket`], which the agent
//! checks with the same code. Both verify a pod with the [`hello`] handshake, inside [`tls`], before they trust its
//! address. `store` and `egress` are the agent's protocols with the store and the gateway.
//!
//! Every format here is stored, or is used between different releases. Add to it, and never change it.

pub mod binding;
pub mod control;
pub mod cookie;
pub mod credentials;
pub mod e2b;
pub mod egress;
pub mod error_code;
mod explain;
pub mod files;
pub mod headers;
pub mod hello;
pub mod host;
mod mac;
pub mod openapi;
pub mod paths;
pub mod pod;
pub mod secrets;
pub mod store;
pub mod theme;
pub mod ticket;
pub mod tls;

pub use explain::explain;
