//! The agent's part in the controller's test of the pod's NetworkPolicy: it tries to connect out.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::extract::Request;
use http::StatusCode;
use sandyard_core::ApiError;
use sandyard_core::extract::read_body;
use sandyard_protocol::control::CallBack;

use crate::listener::{Connection, new_socket};

const MAX_BODY_BYTES: usize = 1 << 10;

/// It needs no credential, as it connects only to the caller's own address, and sends and reports nothing.
pub async fn answer(mut request: Request) -> Result<StatusCode, ApiError> {
    let connection = request.extensions_mut().remove::<Arc<Connection>>().expect("the listener adds it");
    let body = read_body(request.into_body(), MAX_BODY_BYTES).await?;
    let CallBack { port } = serde_json::from_slice(&body).map_err(ApiError::bad_request)?;
    let address = SocketAddr::new(connection.peer.to_canonical(), port);
    // Two, so that one lost packet does not pass for a policy.
    let socket = || new_socket(address.ip()).map_err(ApiError::internal);
    let sockets = [socket()?, socket()?];
    for socket in &sockets {
        // The kernel carries on with it, and only the caller can tell how it ends.
        let _ = rustix::net::connect(socket, &address);
    }
    let _ = connection.call_backs.set(sockets);
    Ok(StatusCode::NO_CONTENT)
}
