//! Takes clients' connections, and closes those that are too many, too slow or no longer wanted.

use std::borrow::Cow;
use std::convert::Infallible;
use std::net::{IpAddr, SocketAddr};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use http::HeaderValue;
use hyper::server::conn::http1::Builder;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{Instant, timeout, timeout_at};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use crate::gateway::Gateway;
use crate::limits::Permit;
use crate::refusal::{Cause, Refusal};
use crate::socket::{self, MAX_BUFFER_BYTES, MAX_HEAD_BYTES};

/// For the TLS handshake and the first request's headers together.
const FIRST_REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// From one answer to the end of the next request's headers. Longer than load balancers keep idle connections.
const IDLE_TIMEOUT: Duration = Duration::from_secs(620);
/// Out of file descriptors, accepting again at once would only spin.
const ACCEPT_BACKOFF: Duration = Duration::from_millis(50);
const REJECT_TIMEOUT: Duration = Duration::from_millis(250);
const FIRST_READ_BYTES: usize = 2048;

pub struct Listener {
    socket: TcpListener,
    tls: Option<TlsAcceptor>,
}

/// The other end of a connection. It holds a permit until the connection and its WebSocket have ended.
pub struct Peer {
    pub address: IpAddr,
    pub tls: bool,
    as_header: HeaderValue,
    has_asked: AtomicBool,
    _permit: Permit,
}

impl Peer {
    fn new(address: IpAddr, tls: bool, permit: Permit) -> Self {
        Self { address, tls, as_header: as_header(address), has_asked: false.into(), _permit: permit }
    }

    /// The address of a client behind this peer, which is mostly the peer itself.
    pub fn describe(&self, client: IpAddr) -> HeaderValue {
        if client == self.address { self.as_header.clone() } else { as_header(client) }
    }

    /// The same address, for the audit log.
    pub fn client_text(&self, client: IpAddr) -> Cow<'_, str> {
        match self.as_header.to_str() {
            Ok(text) if client == self.address => text.into(),
            _ => client.to_string().into(),
        }
    }
}

fn as_header(address: IpAddr) -> HeaderValue {
    address.to_string().try_into().expect("an address is a header value")
}

impl Listener {
    pub fn bind(address: SocketAddr, tls: Option<TlsAcceptor>) -> anyhow::Result<Self> {
        Ok(Self { socket: socket::listen(address)?, tls })
    }

    /// Once `closing` is cancelled, it takes no more connections, and each ends after the answer in progress.
    pub async fn serve(self, gateway: &'static Gateway, closing: CancellationToken) {
        while let Some(accepted) = closing.run_until_cancelled(self.socket.accept()).await {
            match (accepted, gateway.limits.connection()) {
                (Ok((stream, address)), Ok(permit)) => {
                    let peer = Peer::new(address.ip().to_canonical(), self.tls.is_some(), permit);
                    tokio::spawn(admit(gateway, stream, peer, self.tls.clone(), closing.child_token()));
                }
                (Ok((stream, _)), Err(refusal)) if self.tls.is_none() => {
                    drop(tokio::spawn(reject_connection(gateway, stream, refusal)))
                }
                // Saying why would cost a handshake.
                (Ok(_), Err(refusal)) => gateway.metrics.count_refusal(refusal.cause),
                (Err(error), _) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    tokio::time::sleep(ACCEPT_BACKOFF).await;
                }
            }
        }
    }
}

async fn admit(
    gateway: &'static Gateway,
    stream: TcpStream,
    peer: Peer,
    tls: Option<TlsAcceptor>,
    closing: CancellationToken,
) {
    if let Err(error) = socket::tune(&stream) {
        tracing::debug!(%error, "cannot set a connection's options");
    }
    let deadline = Instant::now() + FIRST_REQUEST_TIMEOUT;
    match tls {
        None => serve_connection(gateway, stream, Arc::new(peer), deadline, closing).await,
        // Boxed, so that plain connections do not carry room for TLS.
        Some(tls) => {
            Box::pin(async move {
                if let Ok(Ok(stream)) = timeout_at(deadline, tls.accept(stream)).await {
                    serve_connection(gateway, stream, Arc::new(peer), deadline, closing).await;
                }
            })
            .await;
        }
    }
}

async fn serve_connection(
    gateway: &'static Gateway,
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    peer: Arc<Peer>,
    first_request_by: Instant,
    closing: CancellationToken,
) {
    let service = service_fn(|request| {
        peer.has_asked.store(true, Ordering::Relaxed);
        gateway.answer(peer.clone(), request).map(Ok::<_, Infallible>)
    });
    let mut builder = Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT);
    builder.max_buf_size(MAX_BUFFER_BYTES).max_header_size(MAX_HEAD_BYTES);
    let mut connection = builder.serve_connection(TokioIo::new(stream), service).with_upgrades();

    let unwanted = async {
        let cut_short = timeout_at(first_request_by, closing.cancelled()).await.is_ok();
        if !peer.has_asked.load(Ordering::Relaxed) && cut_short {
            // It was accepted at the last moment, and its request is still owed an answer.
            tokio::time::sleep_until(first_request_by).await;
        }
        if peer.has_asked.load(Ordering::Relaxed) {
            closing.cancelled().await;
        }
    };
    // This gives it a waker of its own, so that its timer and lock are not touched whenever the connection has work.
    let mut unwanted = FuturesUnordered::from_iter([unwanted]);
    tokio::select! {
        biased;
        _ = &mut connection => return,
        _ = unwanted.next() => {}
    }
    if peer.has_asked.load(Ordering::Relaxed) {
        Pin::new(&mut connection).graceful_shutdown();
        let _ = connection.await;
    } else if let Some(parts) = connection.into_parts().filter(|parts| !parts.read_buf.is_empty()) {
        let message = format!("the request's headers did not arrive within {} s", FIRST_REQUEST_TIMEOUT.as_secs());
        refuse(gateway, parts.io.into_inner(), Refusal::new(Cause::Timeout, message), &parts.read_buf).await;
    }
}

/// The start of the request says whether a person or a program asks.
async fn reject_connection(gateway: &Gateway, mut stream: TcpStream, refusal: Refusal) {
    let mut received = Vec::with_capacity(FIRST_READ_BYTES);
    let _ = timeout(REJECT_TIMEOUT, stream.read_buf(&mut received)).await;
    refuse(gateway, stream, refusal, &received).await;
}

async fn refuse(gateway: &Gateway, mut stream: impl AsyncRead + AsyncWrite + Unpin, refusal: Refusal, received: &[u8]) {
    gateway.metrics.count_refusal(refusal.cause);
    let farewell = async {
        stream.write_all(refusal.to_wire(received).as_bytes()).await?;
        stream.shutdown().await?;
        // Closing on unread bytes would reset the connection, and the client would lose the answer.
        tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
    };
    let _ = timeout(REJECT_TIMEOUT, farewell).await;
}
