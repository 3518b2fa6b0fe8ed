//! The agent's side of the handshake that starts each connection on either port.

use std::sync::Arc;

use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use sandyard_core::ApiError;
use sandyard_protocol::headers;
use sandyard_protocol::hello::{Identity, WITHOUT_TLS};

use crate::listener::Connection;

pub fn greet(request: &Request, identity: Identity<'_>) -> Response {
    match (request.headers().get(headers::NONCE), request.extensions().get::<Arc<Connection>>()) {
        (Some(nonce), _) if nonce.as_bytes().starts_with(WITHOUT_TLS.as_bytes()) => {
            ApiError::bad_request("this agent speaks TLS").into_response()
        }
        (Some(nonce), Some(connection)) => {
            let proof = identity.prove(nonce.as_bytes(), &connection.channel);
            let cause = crate::process::restart_cause().map(|cause| [(headers::RESTART_CAUSE, cause)]);
            (StatusCode::NO_CONTENT, [(headers::PROOF, proof)], cause, ()).into_response()
        }
        _ => ApiError::bad_request("a greeting needs a nonce").into_response(),
    }
}
