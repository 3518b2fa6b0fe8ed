//! Header names. The ingress drops every `x-sandyard-*` header that a caller sends, once it has read the ticket.

use http::HeaderName;

pub const AIO_API_KEY: HeaderName = HeaderName::from_static("x-aio-api-key");
pub const API_KEY: HeaderName = HeaderName::from_static("x-api-key");
/// Picks a port inside the sandbox. The ingress sets it for a preview host.
pub const PROXY_PORT: HeaderName = HeaderName::from_static("x-aio-proxy-port");

pub const FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
pub const FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");
/// All that the caller put before the agent's own path, `/t/{ticket}` included.
pub const FORWARDED_PREFIX: HeaderName = HeaderName::from_static("x-forwarded-prefix");
pub const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");

/// The caller's ticket, or the one that the ingress made in place of the key.
pub const TICKET: HeaderName = HeaderName::from_static("x-sandyard-ticket");
/// The origin of the sandbox's own host as this caller reaches it, such as `http://demo-3f9c2a7b41de.localhost:8080`.
pub const HOST_URL: HeaderName = HeaderName::from_static("x-sandyard-host-url");
/// On a request, it asks the agent to report its span. On the response, it is that report.
pub const SPAN: HeaderName = HeaderName::from_static("x-sandyard-span");
/// On a [`crate::hello`] request.
pub const NONCE: HeaderName = HeaderName::from_static("x-sandyard-nonce");
/// On its answer.
pub const PROOF: HeaderName = HeaderName::from_static("x-sandyard-proof");
/// On the same answer, from an agent that was started again inside its container: why the one before it ended.
pub const RESTART_CAUSE: HeaderName = HeaderName::from_static("x-sandyard-restart-cause");
/// On a 503 from an agent that has agreed to sleep or is draining, and so did not run the request.
pub const ASLEEP: HeaderName = HeaderName::from_static("x-sandyard-asleep");
