//! Takes connections, and closes those that are too many, idle or old. Any sandbox can connect, with no credential.

use std::collections::HashMap;
use std::net::IpAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1::Builder;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use parking_lot::Mutex;
use sandyard_protocol::tls;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

const MAX_CONNECTIONS: usize = 2048;
const MAX_CONNECTIONS_PER_ADDRESS: usize = 64;
/// What a connection buffers in each direction, and so also the most that a request's headers may take.
const MAX_BUFFER_BYTES: usize = 128 << 10;
/// For the handshake, and from that or from one answer to the end of the next request's headers.
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);
/// After this, a connection ends with the call in progress. That also spreads busy sandboxes over new replicas.
const MAX_AGE: Duration = Duration::from_secs(60);
/// The time that this last call has. A client that never reads its answer would otherwise hold memory forever.
const LAST_CALL_TIMEOUT: Duration = Duration::from_secs(120);
/// Out of file descriptors, accepting again at once would only spin.
const ACCEPT_BACKOFF: Duration = Duration::from_millis(50);

type Counts = Arc<Mutex<HashMap<IpAddr, usize>>>;

/// One of an address's connections, until it is dropped.
struct ConnectionGuard(Counts, IpAddr);

impl ConnectionGuard {
    fn new(counts: &Counts, address: IpAddr) -> Option<Self> {
        let mut locked = counts.lock();
        let count = locked.entry(address).or_default();
        // Behind a mesh's sidecar, every client comes from a loopback address.
        (*count < MAX_CONNECTIONS_PER_ADDRESS || address.is_loopback()).then(|| {
            *count += 1;
            Self(counts.clone(), address)
        })
    }
}

impl Drop for ConnectionGuard {
    fn drop(&mut self) {
        let mut counts = self.0.lock();
        if let Some(count) = counts.remove(&self.1).filter(|count| *count > 1) {
            counts.insert(self.1, count - 1);
        }
    }
}

/// It never returns.
pub async fn serve(listener: TcpListener, current_tls: impl Fn() -> Option<tls::Server>, routes: Router) {
    let (slots, counts) = (Arc::new(Semaphore::new(MAX_CONNECTIONS)), Counts::default());
    while let Ok(slot) = slots.clone().acquire_owned().await {
        match listener.accept().await {
            Ok((stream, peer)) => {
                let Some(counted) = ConnectionGuard::new(&counts, peer.ip().to_canonical()) else { continue };
                let Some(tls) = current_tls() else { continue };
                let routes = routes.clone();
                tokio::spawn(async move {
                    serve_connection(stream, tls, routes).await;
                    drop((slot, counted));
                });
            }
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                sleep(ACCEPT_BACKOFF).await;
            }
        }
    }
}

async fn serve_connection(stream: TcpStream, tls: tls::Server, routes: Router) {
    let _ = stream.set_nodelay(true);
    let Ok(Ok(stream)) = timeout(IDLE_TIMEOUT, tls.accept(stream)).await else { return };
    let mut builder = Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT).max_buf_size(MAX_BUFFER_BYTES);
    let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes)));
    if timeout(MAX_AGE, connection.as_mut()).await.is_err() {
        connection.as_mut().graceful_shutdown();
        let _ = timeout(LAST_CALL_TIMEOUT, connection).await;
    }
}
