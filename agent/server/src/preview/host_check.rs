//! Which `Host` a previewed app is shown.
//!
//! Most apps need the caller's, since they build their links from it. Dev servers such as Vite's and Django's refuse
//! any but `localhost`. So an app gets the caller's until it is seen to refuse that, and then gets `localhost`.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use axum::body::{Body, Bytes, HttpBody};
use axum::extract::Request;
use axum::response::Response;
use http::request::Parts;
use http::{HeaderValue, Method, StatusCode, Uri, header};
use parking_lot::Mutex;
use sandyard_core::ApiError;
use sandyard_core::proxy::{self, Upstream};
use sandyard_protocol::headers;

const REFUSALS: [StatusCode; 3] = [StatusCode::BAD_REQUEST, StatusCode::FORBIDDEN, StatusCode::MISDIRECTED_REQUEST];
/// After this the server is asked again, since another may have taken its port.
const VERDICT_TTL: Duration = Duration::from_secs(2);
const PROBE_TIMEOUT: Duration = Duration::from_secs(30);
/// A body up to this size is kept, so that it can be sent again.
const MAX_KEPT_BYTES: usize = 256 << 10;

/// When each port's server was last seen to refuse the caller's host.
#[derive(Default)]
pub struct HostChecks(Mutex<HashMap<u16, Instant>>);

impl HostChecks {
    /// A request is sent again only if the server refuses its `Host`, so it never runs twice.
    pub async fn forward(&self, request: Request, port: u16, path: &str) -> Result<Response, ApiError> {
        let (head, body) = request.into_parts();
        let send =
            async |head, body| proxy::forward(Request::from_parts(head, body), &Upstream::Port(port), path).await;
        let seen_at = self.0.lock().get(&port).copied();
        let wants_localhost = match seen_at {
            None => false,
            Some(seen_at) if seen_at.elapsed() < VERDICT_TTL => true,
            Some(_) => self.note(port, refuses_host(&head, port, path).await),
        };
        if wants_localhost {
            return Ok(send(as_local(head, port), body).await?);
        }

        let (kept, body) = keep(body).await.map_err(ApiError::bad_request)?;
        let response = send(head.clone(), body).await?;
        if !REFUSALS.contains(&response.status()) {
            return Ok(response);
        }
        // A server with one thread takes no other connection until this answer has been read.
        let (refusal, text) = response.into_parts();
        let (_, text) = keep(text).await.map_err(|error| ApiError::new(StatusCode::BAD_GATEWAY, error))?;
        match (self.note(port, refuses_host(&head, port, path).await), kept) {
            (true, Some(body)) => Ok(send(as_local(head, port), body.into()).await?),
            _ => Ok(Response::from_parts(refusal, text)),
        }
    }

    fn note(&self, port: u16, refuses_host: bool) -> bool {
        match refuses_host {
            true => self.0.lock().insert(port, Instant::now()),
            false => self.0.lock().remove(&port),
        };
        refuses_host
    }
}

async fn keep(body: Body) -> Result<(Option<Bytes>, Body), axum::Error> {
    if body.size_hint().upper().is_none_or(|length| length > MAX_KEPT_BYTES as u64) {
        return Ok((None, body));
    }
    let bytes = axum::body::to_bytes(body, MAX_KEPT_BYTES).await?;
    Ok((Some(bytes.clone()), bytes.into()))
}

/// Asks with `HEAD`, which changes nothing: the server refuses the caller's host, and treats `localhost` otherwise.
async fn refuses_host(head: &Parts, port: u16, path: &str) -> bool {
    let mut head = head.clone();
    head.method = Method::HEAD;
    head.extensions.clear();
    // With no query and no credentials, so that a wrong password is not counted twice.
    head.uri = Uri::default();
    let kept = [header::HOST, header::ORIGIN, header::ACCEPT, headers::FORWARDED_HOST, headers::FORWARDED_PROTO];
    head.headers = kept.into_iter().filter_map(|name| Some((name.clone(), head.headers.get(name)?.clone()))).collect();
    let upstream = Upstream::Port(port);
    let status = async |head| {
        let asking = proxy::forward(Request::from_parts(head, Body::empty()), &upstream, path);
        Some(tokio::time::timeout(PROBE_TIMEOUT, asking).await.ok()?.ok()?.status())
    };
    let Some(refused) = status(head.clone()).await.filter(|status| REFUSALS.contains(status)) else { return false };
    status(as_local(head, port)).await.is_some_and(|local| local != refused && local != StatusCode::TOO_MANY_REQUESTS)
}

/// The request as a browser inside the sandbox would send it. Another site's `Origin` stays, for the app to judge.
fn as_local(mut head: Parts, port: u16) -> Parts {
    let fields = &mut head.headers;
    let value = |text: String| HeaderValue::try_from(text).expect("a name and a number are a header value");
    let origin_host = fields.get(header::ORIGIN).and_then(|origin| origin.to_str().ok()?.split_once("://"));
    if origin_host.is_some_and(|(_, name)| fields.get(header::HOST).is_some_and(|host| host == name)) {
        fields.insert(header::ORIGIN, value(format!("http://localhost:{port}")));
    }
    fields.insert(header::HOST, value(format!("localhost:{port}")));
    fields.remove(headers::FORWARDED_HOST);
    fields.remove(headers::FORWARDED_PROTO);
    head
}
