//! The routes of [`sandyard_protocol::store`]: each checks the token, reserves memory, and calls the [`Store`].

mod budget;
mod listener;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{post, put};
use axum::{Json, Router};
use bytes::Bytes;
use futures::StreamExt;
use parking_lot::RwLock;
use sandyard_protocol::secrets::RootSecret;
use sandyard_protocol::store::{
    Code, Grant, MAX_OBJECT_BYTES, OBJECTS_PATH, OPEN_PATH, ObjectId, SAVE_PATH, SNAPSHOT_PATH,
};
use sandyard_protocol::tls;
use tokio::net::TcpListener;
use tokio::time::timeout;

use crate::error::{Error, Result, refuse};
use crate::metrics::Metrics;
use crate::store::Store;
use budget::{Budget, Reservation};

/// About twice what the longest list of objects takes.
const MAX_COMMIT_BYTES: usize = 2 << 20;
const MAX_ID_BYTES: usize = 128;
const BODY_TIMEOUT: Duration = Duration::from_secs(60);
/// For the whole of a call, including its waits for memory and for its body.
const CALL_TIMEOUT: Duration = Duration::from_secs(110);
/// A store that has been told to stop does so once nobody has called for this long.
const QUIET_PERIOD: Duration = Duration::from_secs(3);

pub struct Server {
    pub store: Store,
    pub metrics: Metrics,
    /// The root secret, and the TLS key that derives from it.
    keys: RwLock<Option<(RootSecret, tls::Server)>>,
    budget: Budget,
    was_called: AtomicBool,
}

impl Server {
    pub fn new(store: Store, metrics: Metrics) -> Arc<Self> {
        Arc::new(Self { store, metrics, keys: RwLock::default(), budget: Budget::default(), was_called: false.into() })
    }

    pub fn set_root_secret(&self, root: RootSecret) {
        let tls = tls::Server::of_store(&root);
        *self.keys.write() = Some((root, tls));
    }

    /// It never returns.
    pub async fn serve(self: Arc<Self>, listener: TcpListener) {
        let routes = Router::new()
            .route(OPEN_PATH, post(open))
            .route(&format!("{OBJECTS_PATH}/{{id}}"), put(upload).get(download))
            .route(SAVE_PATH, put(commit).get(latest))
            .route(SNAPSHOT_PATH, put(snapshot));
        let tls = || self.keys.read().as_ref().map(|(_, tls)| tls.clone());
        listener::serve(listener, tls, routes.with_state(self.clone())).await;
    }

    /// Returns once no call is in progress, and none has come for a while.
    pub async fn quiet(&self) {
        self.was_called.store(true, Ordering::Relaxed);
        while self.was_called.swap(false, Ordering::Relaxed) || !self.budget.is_idle() {
            tokio::time::sleep(QUIET_PERIOD).await;
        }
    }

    fn authenticate(&self, headers: &HeaderMap) -> Result<Grant> {
        let token = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
        let grant = token.and_then(|token| Grant::verify(token, &self.keys.read().as_ref()?.0));
        let grant = grant.ok_or_else(|| refuse(Code::Forbidden, "the store does not accept this token"))?;
        // An id can come from an annotation, and becomes part of a path.
        let is_valid = |id: &String| {
            (1..=MAX_ID_BYTES).contains(&id.len()) && id.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'-')
        };
        if ![&grant.namespace, &grant.id].into_iter().chain(&grant.from).chain(&grant.snapshot).all(is_valid) {
            let message = format!("the id of saved files must be 1 to {MAX_ID_BYTES} letters, digits and dashes");
            return Err(refuse(Code::Invalid, message));
        }
        self.was_called.store(true, Ordering::Relaxed);
        Ok(grant)
    }

    /// Runs one call, and counts and logs its outcome.
    async fn answer<F, T>(&self, call: &str, headers: &HeaderMap, work: impl FnOnce(Grant) -> F) -> Response
    where
        F: Future<Output = Result<T>>,
        T: IntoResponse,
    {
        let _timer = self.metrics.request_duration.with_label_values(&[call]).start_timer();
        let outcome = async {
            let grant = self.authenticate(headers)?;
            let (namespace, sandbox) = (grant.namespace.clone(), grant.sandbox.clone());
            let outcome = timeout(CALL_TIMEOUT, work(grant)).await;
            let outcome = outcome.unwrap_or_else(|_| Err(refuse(Code::Unavailable, "the store took too long")));
            outcome.inspect_err(|error| match error {
                Error::Refused(_) => tracing::debug!(call, namespace, sandbox, %error, "refused a call"),
                _ => tracing::error!(call, namespace, sandbox, %error, "a call failed"),
            })
        };
        let (outcome, response) = match outcome.await.map_err(Error::into_refusal) {
            Ok(answer) => ("Ok".to_owned(), answer.into_response()),
            Err(refusal) => (format!("{:?}", refusal.code), (refusal.code.status(), Json(refusal)).into_response()),
        };
        self.metrics.requests.with_label_values(&[call, outcome.as_str()]).inc();
        response
    }

    /// Reads a body of known length, once there is memory for it.
    async fn receive(&self, grant: &Grant, body: Body, limit: usize) -> Result<ReservedBytes> {
        let Some(length) = body.size_hint().exact().filter(|length| *length <= limit as u64) else {
            return Err(refuse(Code::Invalid, format!("the request needs a Content-Length of at most {limit} bytes")));
        };
        let reservation = self.budget.reserve(grant, length as usize).await?;
        let read = async {
            let (mut bytes, mut pieces) = (Vec::with_capacity(length as usize), body.into_data_stream());
            while let Some(piece) = pieces.next().await {
                bytes.extend_from_slice(&piece.ok()?);
            }
            Some(bytes)
        };
        let bytes = timeout(BODY_TIMEOUT, read).await.ok().flatten();
        let bytes = bytes.ok_or_else(|| refuse(Code::Unavailable, "the request's body was cut short, or too slow"))?;
        Ok(ReservedBytes { bytes: bytes.into(), _reservation: reservation })
    }
}

/// Bytes that count against the budget until the last copy of them is dropped.
struct ReservedBytes {
    bytes: Bytes,
    _reservation: Reservation,
}

impl AsRef<[u8]> for ReservedBytes {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

fn parse_id(text: String) -> Result<ObjectId> {
    text.try_into().map_err(|_| refuse(Code::Invalid, "an object's name is its BLAKE3 hash, as 64 hex digits"))
}

type Shared = State<Arc<Server>>;

async fn open(State(server): Shared, headers: HeaderMap) -> Response {
    let server = &*server;
    let work = |grant: Grant| async move {
        let _reservation = server.budget.reserve(&grant, 0).await?;
        server.store.open(&grant).await.map(Json)
    };
    server.answer("open", &headers, work).await
}

async fn upload(State(server): Shared, Path(id): Path<String>, headers: HeaderMap, body: Body) -> Response {
    let server = &*server;
    let work = |grant: Grant| async move {
        // The body is read before anything is refused, as a client that is still sending would not see the answer.
        let bytes = Bytes::from_owner(server.receive(&grant, body, MAX_OBJECT_BYTES).await?);
        server.store.put_object(&grant, parse_id(id)?, bytes.clone()).await?;
        server.metrics.transferred.with_label_values(&["upload"]).inc_by(bytes.len() as u64);
        Ok(StatusCode::NO_CONTENT)
    };
    server.answer("upload", &headers, work).await
}

async fn download(State(server): Shared, Path(id): Path<String>, headers: HeaderMap) -> Response {
    let server = &*server;
    let work = |grant: Grant| async move {
        let location = {
            let _reservation = server.budget.reserve(&grant, 0).await?;
            server.store.find_object(&grant, parse_id(id)?).await?
        };
        let size = location.size.map_or(MAX_OBJECT_BYTES, |size| size as usize);
        let reservation = server.budget.reserve(&grant, size).await?;
        let bytes = server.store.get_object(&grant, location).await?;
        server.metrics.transferred.with_label_values(&["download"]).inc_by(bytes.len() as u64);
        Ok(Bytes::from_owner(ReservedBytes { bytes, _reservation: reservation }))
    };
    server.answer("download", &headers, work).await
}

async fn commit(State(server): Shared, headers: HeaderMap, body: Body) -> Response {
    let server = &*server;
    let work = |grant: Grant| async move {
        let body = server.receive(&grant, body, MAX_COMMIT_BYTES).await?;
        let malformed = |error: serde_json::Error| refuse(Code::Invalid, format!("the commit is malformed: {error}"));
        let commit = serde_json::from_slice(&body.bytes).map_err(malformed)?;
        server.store.commit(&grant, &commit).await.map(Json)
    };
    server.answer("commit", &headers, work).await
}

async fn latest(State(server): Shared, headers: HeaderMap) -> Response {
    let server = &*server;
    let work = |grant: Grant| async move {
        let _reservation = server.budget.reserve(&grant, 0).await?;
        server.store.latest(&grant).await.map(Json)
    };
    server.answer("latest", &headers, work).await
}

async fn snapshot(State(server): Shared, headers: HeaderMap) -> Response {
    let server = &*server;
    let work = |grant: Grant| async move {
        let _reservation = server.budget.reserve(&grant, 0).await?;
        server.store.take_snapshot(&grant).await.map(Json)
    };
    server.answer("snapshot", &headers, work).await
}
