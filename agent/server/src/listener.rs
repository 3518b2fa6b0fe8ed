//! Accepts connections and speaks HTTP/1.1 on them, in a pod also over TLS.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::Context;
use axum::extract::Request;
use axum::response::Response;
use futures::FutureExt;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use rustix::net::{AddressFamily, SocketFlags, SocketType, sockopt};
use sandyard_core::{ActivityGuard, ConnectionInterceptor};
use sandyard_protocol::hello::Channel;
use sandyard_protocol::tls;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinHandle;
use tokio_util::io::InspectReader;

use crate::drain_body;

const BACKLOG: i32 = 1024;
/// Also how long a connection may rest between requests, so it is longer than clients keep theirs.
const HEAD_TIMEOUT: Duration = Duration::from_secs(120);
const BRIEF_HEAD_TIMEOUT: Duration = Duration::from_secs(2);
/// Probes end the sockets of clients that vanished, which would keep the sandbox awake forever.
const PROBE_AFTER: Duration = Duration::from_secs(60);
const PROBE_INTERVAL: Duration = Duration::from_secs(10);
/// The pause after a failure such as having no file descriptor left.
const ACCEPT_BACKOFF: Duration = Duration::from_millis(50);

pub struct Listener {
    socket: TcpListener,
    max_connections: usize,
    tls: Option<tls::Server>,
}

/// What a port does with a new connection when it is full.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OverflowPolicy {
    /// The new connection is refused.
    RefuseNew,
    /// The oldest connection is closed, so that silent ones cannot lock the real caller out.
    CloseOldest,
}

/// In the extensions of every request. It lasts as long as the socket, also after an upgrade.
pub struct Connection {
    pub channel: Channel,
    pub peer: IpAddr,
    pub upgraded: OnceLock<ActivityGuard>,
    /// The sockets with which the agent is trying to reach the peer.
    pub call_backs: OnceLock<[OwnedFd; 2]>,
    _permit: OwnedSemaphorePermit,
}

/// A listening socket, which needs no runtime yet. With no `host`, on every address of both families.
pub fn bind(host: Option<IpAddr>, port: u16) -> anyhow::Result<std::net::TcpListener> {
    let socket = match host {
        Some(host) => listen(host, port),
        None => listen(Ipv6Addr::UNSPECIFIED.into(), port).or_else(|_| listen(Ipv4Addr::UNSPECIFIED.into(), port)),
    };
    socket.with_context(|| format!("cannot listen on port {port}"))
}

impl Listener {
    pub fn new(socket: std::net::TcpListener, max_connections: usize, tls: Option<tls::Server>) -> io::Result<Self> {
        Ok(Self { socket: TcpListener::from_std(socket)?, max_connections, tls })
    }

    pub fn address(&self) -> io::Result<SocketAddr> {
        self.socket.local_addr()
    }

    pub async fn serve<F>(
        self,
        overflow: OverflowPolicy,
        intercept_connection: ConnectionInterceptor,
        answer: impl Fn(Request) -> F + Clone + Send + 'static,
    ) where
        F: Future<Output = Response> + Send + 'static,
    {
        let places = Arc::new(Semaphore::new(self.max_connections));
        let head_timeout = if overflow == OverflowPolicy::CloseOldest { BRIEF_HEAD_TIMEOUT } else { HEAD_TIMEOUT };
        let mut evictable = VecDeque::<JoinHandle<_>>::new();
        loop {
            match self.socket.accept().await {
                Ok((stream, _)) => {
                    let Some(stream) = intercept_connection(stream) else { continue };
                    evictable.retain(|task| !task.is_finished());
                    if places.available_permits() == 0
                        && let Some(oldest) = evictable.pop_front()
                    {
                        oldest.abort();
                        let _ = oldest.await;
                    }
                    let Ok(place) = places.clone().try_acquire_owned() else {
                        refuse(&stream, self.max_connections);
                        continue;
                    };
                    let task =
                        tokio::spawn(serve_connection(stream, self.tls.clone(), place, head_timeout, answer.clone()));
                    evictable.extend((overflow == OverflowPolicy::CloseOldest).then_some(task));
                }
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    tokio::time::sleep(ACCEPT_BACKOFF).await;
                }
            }
        }
    }
}

/// A TCP socket of the family of `host`, which never blocks.
pub fn new_socket(host: IpAddr) -> io::Result<OwnedFd> {
    let family = if host.is_ipv6() { AddressFamily::INET6 } else { AddressFamily::INET };
    Ok(rustix::net::socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK, None)?)
}

fn listen(host: IpAddr, port: u16) -> io::Result<std::net::TcpListener> {
    let socket = new_socket(host)?;
    if host.is_ipv6() {
        sockopt::set_ipv6_v6only(&socket, false)?;
    }
    sockopt::set_socket_reuseaddr(&socket, true)?;
    // Accepted sockets inherit these.
    sockopt::set_socket_keepalive(&socket, true)?;
    sockopt::set_tcp_keepidle(&socket, PROBE_AFTER)?;
    sockopt::set_tcp_keepintvl(&socket, PROBE_INTERVAL)?;
    rustix::net::bind(&socket, &SocketAddr::new(host, port))?;
    rustix::net::listen(&socket, BACKLOG)?;
    Ok(socket.into())
}

async fn serve_connection<F>(
    stream: TcpStream,
    tls: Option<tls::Server>,
    place: OwnedSemaphorePermit,
    head_timeout: Duration,
    answer: impl Fn(Request) -> F,
) -> io::Result<()>
where
    F: Future<Output = Response> + Send + 'static,
{
    stream.set_nodelay(true)?;
    let peer = stream.peer_addr()?.ip();
    let (stream, channel) = tokio::time::timeout(head_timeout, tls::accept_on_agent(stream, tls.as_ref())).await??;
    let connection =
        Arc::new(Connection { channel, peer, upgraded: OnceLock::new(), call_backs: OnceLock::new(), _permit: place });
    let owner = connection.clone();
    let stream = InspectReader::new(stream, move |_| {
        let _lives_with_the_socket = &owner;
    });
    let service = hyper::service::service_fn(move |mut request: Request<_>| {
        request.extensions_mut().insert(connection.clone());
        answer(drain_body::discard_when_dropped(request)).map(Ok::<_, Infallible>)
    });
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(head_timeout);
    http.serve_connection(TokioIo::new(stream), service).with_upgrades().await.map_err(io::Error::other)
}

fn refuse(stream: &TcpStream, limit: usize) {
    let message = format!("the agent is at its limit of {limit} connections");
    let code = sandyard_core::ErrorCode::Unavailable;
    let body =
        serde_json::json!({"success": false, "code": code, "message": message, "data": null, "hint": null}).to_string();
    let head = "HTTP/1.1 503 Service Unavailable\r\ncontent-type: application/json\r\nconnection: close";
    let _ = rustix::io::write(stream, format!("{head}\r\ncontent-length: {}\r\n\r\n{body}", body.len()).as_bytes());
}
