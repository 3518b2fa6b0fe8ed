//! Relays a connection request by request: plain HTTP always, and HTTPS where a rule adds headers.
//!
//! Each connection of a program has one connection to the server, in the same version of HTTP, and they end together.
//! So nothing is pooled between sandboxes, and a redirect goes back to the program like any other answer.

mod exchange;

use std::io::Cursor;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::TokioIo;
use hyper_util::server::conn::auto;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tokio_util::io::{InspectReader, InspectWriter};
use tokio_util::sync::CancellationToken;

use self::exchange::{Exchange, Sender};
use crate::limits::{Exceeded, Permit};
use crate::refusal::Refusal;
use crate::session::{Route, Session, accept};
use crate::upstream::{Forwarding, Upstream};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);
/// These bound what waits in memory for a side that does not read.
const BUFFER_BYTES: usize = 128 << 10;
const STREAM_BUFFER_BYTES: usize = 32 << 10;
const STREAM_WINDOW_BYTES: u32 = 512 << 10;
const CONNECTION_WINDOW_BYTES: u32 = 1 << 20;
const MAX_STREAMS: u32 = 100;
const MAX_HEADERS: usize = 256;
const MAX_HEADER_LIST_BYTES: u32 = 64 << 10;
const HTTP2: &[u8] = b"h2";

trait Stream: AsyncRead + AsyncWrite + Unpin + Send + 'static {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send + 'static> Stream for T {}

/// The versions of HTTP among those that a client offers. `None` if it offers only other protocols.
pub fn http_protocols(alpn: &[Vec<u8>]) -> Option<Vec<Vec<u8>>> {
    let http: Vec<_> = alpn.iter().filter(|it| *it == HTTP2 || it.starts_with(b"http/1.")).cloned().collect();
    (alpn.is_empty() || !http.is_empty()).then_some(http)
}

pub async fn plain(
    session: &Arc<Session>,
    route: Route,
    agent: &mut Option<TcpStream>,
    opening: Vec<u8>,
    upstream: Upstream,
    is_http2: bool,
) -> Result<(), Refusal> {
    if is_http2 && upstream.forwarding.is_some() {
        return Err(session.wrong_protocol());
    }
    let _permit = is_http2.then(|| http2_permit(session, &route)).transpose()?;
    let advice = advice(session, &route, false).await;
    let Some(agent) = accept(agent, advice).await else { return Ok(()) };
    let link = Link { route, is_http2, over_tls: false, forwarding: upstream.forwarding };
    relay(session, link, Box::new(replay(session, opening, agent)), Box::new(upstream.stream)).await
}

pub async fn decrypted(
    session: &Arc<Session>,
    route: Route,
    agent: &mut Option<TcpStream>,
    opening: Vec<u8>,
    server: TcpStream,
    mut alpn: Vec<Vec<u8>>,
) -> Result<(), Refusal> {
    let permit = http2_permit(session, &route);
    if let Err(refusal) = &permit
        && alpn.extract_if(.., |it| it == HTTP2).count() > 0
        && alpn.is_empty()
    {
        return Err(refusal.clone());
    }
    let (gateway, host) = (session.gateway, &session.target.host);
    let (server, advice) = tokio::join!(gateway.connector.secure(host, server, alpn), advice(session, &route, true));
    let server = server?;
    let mut config = gateway.authority.server_config(host).map_err(|error| {
        Refusal::failed("certificate", format!("The gateway cannot make a certificate for {host}: {error}."))
    })?;
    config.alpn_protocols = server.get_ref().1.alpn_protocol().map(<[u8]>::to_vec).into_iter().collect();
    let is_http2 = config.alpn_protocols.iter().any(|it| it == HTTP2);
    let _permit = permit.ok().filter(|_| is_http2);
    let Some(agent) = accept(agent, advice).await else { return Ok(()) };
    let handshake = TlsAcceptor::from(Arc::new(config)).accept(replay(session, opening, agent));
    let program = tokio::time::timeout(HANDSHAKE_TIMEOUT, handshake).await.unwrap_or_else(|late| Err(late.into()));
    let program = program.map_err(|error| {
        Refusal::failed("handshake", format!("The program did not accept the gateway's certificate: {error}."))
    })?;
    let link = Link { route, is_http2, over_tls: true, forwarding: None };
    relay(session, link, Box::new(program), Box::new(server)).await
}

fn http2_permit(session: &Session, route: &Route) -> Result<Permit<'static, String>, Refusal> {
    let uid = route.record.borrow().uid.clone();
    session.gateway.http2_connections.acquire(uid).map_err(|(Exceeded::Each(limit) | Exceeded::All(limit))| {
        Refusal::blocked("sandbox_limit", format!("The sandbox is at its limit of {limit} HTTP/2 connections."))
    })
}

/// How the requests of one connection travel.
struct Link {
    route: Route,
    is_http2: bool,
    over_tls: bool,
    forwarding: Option<Forwarding>,
}

/// Says why the host's headers will not be added, if they will not.
async fn advice(session: &Session, route: &Route, over_tls: bool) -> Option<String> {
    let (record, target) = (route.record.borrow().clone(), &session.target);
    let headers = record.rules.headers(target, route.destination, over_tls);
    if headers.is_empty() && !record.rules.headers(target, route.destination, true).is_empty() {
        return Some(format!(
            "The headers for {} are not added over plain HTTP, as its rule has no cidr. Use HTTPS.",
            target.host
        ));
    }
    session.gateway.secrets.render(&session.namespace, headers).await.err().map(|refusal| refusal.message)
}

/// The agent's socket with `sniff` put back, and its bytes counted.
fn replay(session: &Arc<Session>, opening: Vec<u8>, agent: TcpStream) -> impl Stream + use<> {
    let ((reader, writer), reading, writing) = (agent.into_split(), session.clone(), session.clone());
    let reader = InspectReader::new(Cursor::new(opening).chain(reader), move |bytes: &[u8]| {
        reading.sent.fetch_add(bytes.len() as u64, Ordering::Relaxed);
    });
    let writer = InspectWriter::new(writer, move |bytes: &[u8]| {
        writing.received.fetch_add(bytes.len() as u64, Ordering::Relaxed);
    });
    tokio::io::join(reader, writer)
}

async fn relay(
    session: &Arc<Session>,
    link: Link,
    program: Box<dyn Stream>,
    server: Box<dyn Stream>,
) -> Result<(), Refusal> {
    let tasks = Tasks(CancellationToken::new());
    let _end_tasks = tasks.0.clone().drop_guard();
    let (sender, server) = handshake(server, link.is_http2, tasks.clone()).await.map_err(|error| {
        Refusal::failed("connect", format!("The gateway cannot speak HTTP to {}: {error}.", session.target))
    })?;
    let exchange = Arc::new(Exchange::new(session.clone(), link, sender));
    let shared = exchange.clone();
    let service = hyper::service::service_fn(move |request| shared.clone().answer(request).boxed());

    let mut builder = auto::Builder::new(tasks);
    builder
        .http1()
        .preserve_header_case(true)
        .auto_date_header(false)
        .max_buf_size(BUFFER_BYTES)
        .max_headers(MAX_HEADERS);
    builder
        .http2()
        .auto_date_header(false)
        .max_concurrent_streams(MAX_STREAMS)
        .max_header_list_size(MAX_HEADER_LIST_BYTES)
        .max_send_buf_size(STREAM_BUFFER_BYTES)
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES);
    let mut program = pin!(builder.serve_connection_with_upgrades(TokioIo::new(program), service));
    let mut server = pin!(server.fuse());
    let mut draining = pin!(session.gateway.draining.cancelled().fuse());
    loop {
        tokio::select! {
            biased;
            _ = program.as_mut() => break,
            () = &mut server => {}
            () = &mut draining => {}
        }
        // Closing would replace the `Connection: Upgrade` of the answer.
        if !exchange.is_upgrading() {
            program.as_mut().graceful_shutdown();
        }
    }
    let carry = exchange.relay_upgraded();
    tokio::select! {
        () = carry => {}
        () = server.then(|()| std::future::pending()) => {}
    }
    Ok(())
}

/// Also returns the future that drives the connection, and completes when it takes no more requests.
async fn handshake(
    server: Box<dyn Stream>,
    is_http2: bool,
    tasks: Tasks,
) -> hyper::Result<(Sender, BoxFuture<'static, ()>)> {
    if is_http2 {
        let mut builder = http2::Builder::new(tasks);
        builder
            .max_header_list_size(MAX_HEADER_LIST_BYTES)
            .max_send_buf_size(STREAM_BUFFER_BYTES)
            .initial_stream_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES);
        let (sender, connection) = builder.handshake(TokioIo::new(server)).await?;
        return Ok((Sender::Http2(sender), connection.map(drop).boxed()));
    }
    let mut builder = http1::Builder::new();
    builder.preserve_header_case(true).title_case_headers(true).max_buf_size(BUFFER_BYTES).max_headers(MAX_HEADERS);
    let (sender, connection) = builder.handshake(TokioIo::new(server)).await?;
    Ok((Sender::Http1(sender.into()), connection.with_upgrades().map(drop).boxed()))
}

/// Runs the tasks of HTTP/2 for no longer than their connection is allowed.
#[derive(Clone)]
struct Tasks(CancellationToken);

impl<F: Future<Output: Send> + Send + 'static> hyper::rt::Executor<F> for Tasks {
    fn execute(&self, task: F) {
        tokio::spawn(self.0.clone().run_until_cancelled_owned(task).map(drop));
    }
}
