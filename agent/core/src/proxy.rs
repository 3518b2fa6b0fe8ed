//! A streaming reverse proxy to a server inside the sandbox, WebSockets included.
//!
//! The server has removed our credentials from a request before any handler sees it.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::path::PathBuf;
use std::time::Duration;
use std::{fmt, io};

use axum::body::Body;
use axum::extract::Request;
use axum::response::Response;
use http::{HeaderMap, HeaderValue, StatusCode, Version, header};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::net::{TcpStream, UnixStream};
use tokio_util::either::Either;

use crate::{ApiError, ErrorCode, outbound};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const RELAY_BUFFER_BYTES: usize = 64 << 10;
const HOP_BY_HOP: [&str; 6] = ["connection", "keep-alive", "proxy-connection", "te", "transfer-encoding", "upgrade"];

#[derive(Clone, Debug)]
pub enum Upstream {
    /// On 127.0.0.1, or else on ::1.
    Port(u16),
    Socket(PathBuf),
}

/// It converts to a 502.
#[derive(Debug, thiserror::Error)]
pub enum ProxyError {
    #[error("nothing answers on {0}: {kind}", kind = .1.kind())]
    Connect(Upstream, io::Error),
    #[error("the server on {} gave no HTTP answer: {}", .0, outbound::explain(.1))]
    Exchange(Upstream, hyper::Error),
    #[error("cannot forward to this path: {0}")]
    Target(#[from] http::uri::InvalidUri),
}

impl From<ProxyError> for ApiError {
    fn from(error: ProxyError) -> Self {
        match error {
            ProxyError::Connect(..) => Self::new(StatusCode::BAD_GATEWAY, error).code(ErrorCode::PortClosed),
            ProxyError::Exchange(..) => Self::new(StatusCode::BAD_GATEWAY, error),
            ProxyError::Target(_) => Self::bad_request(error),
        }
    }
}

impl fmt::Display for Upstream {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Port(port) => write!(formatter, "port {port}"),
            Self::Socket(path) => write!(formatter, "socket {}", path.display()),
        }
    }
}

impl Upstream {
    /// A plain connection, for protocols other than HTTP.
    pub async fn connect(&self) -> io::Result<Either<TcpStream, UnixStream>> {
        let connecting = async {
            let port = match self {
                Self::Port(port) => *port,
                Self::Socket(path) => return UnixStream::connect(path).await.map(Either::Right),
            };
            let stream = match TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await {
                Ok(stream) => stream,
                Err(error) => TcpStream::connect((Ipv6Addr::LOCALHOST, port)).await.map_err(|_| error)?,
            };
            stream.set_nodelay(true)?;
            Ok(Either::Left(stream))
        };
        tokio::time::timeout(CONNECT_TIMEOUT, connecting).await?
    }
}

/// Sends `request` to `path` with its own query, and streams the answer back. After a 101 it relays bytes both ways.
/// Headers pass as they are, `Host` and `Origin` included, so change those first if the upstream minds.
pub async fn forward(mut request: Request, upstream: &Upstream, path: &str) -> Result<Response, ProxyError> {
    let target = request.uri().query().map_or_else(|| path.to_owned(), |query| format!("{path}?{query}"));
    *request.uri_mut() = target.parse::<http::uri::PathAndQuery>()?.into();
    let stream = upstream.connect().await.map_err(|error| ProxyError::Connect(upstream.clone(), error))?;
    exchange(request, stream, None).await.map_err(|error| ProxyError::Exchange(upstream.clone(), error))
}

/// Like [`forward`], over a stream that is connected already and with the request's target as it stands.
pub async fn exchange(
    mut request: Request,
    stream: impl tokio::io::AsyncRead + tokio::io::AsyncWrite + Send + Unpin + 'static,
    proxy_authorization: Option<HeaderValue>,
) -> hyper::Result<Response> {
    *request.version_mut() = Version::HTTP_11;
    let client_side = request.extensions_mut().remove::<OnUpgrade>();
    strip_hop_by_hop(request.headers_mut(), client_side.is_some());
    request.headers_mut().entry(header::HOST).or_insert(HeaderValue::from_static("127.0.0.1"));
    request.headers_mut().extend(proxy_authorization.map(|value| (header::PROXY_AUTHORIZATION, value)));

    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection.with_upgrades());
    let mut response = sender.send_request(request).await?;

    let switched = response.status() == StatusCode::SWITCHING_PROTOCOLS;
    strip_hop_by_hop(response.headers_mut(), switched);
    *response.version_mut() = Version::HTTP_11;
    if let Some(client_side) = client_side.filter(|_| switched) {
        tokio::spawn(relay(client_side, hyper::upgrade::on(&mut response)));
    }
    Ok(response.map(Body::new))
}

async fn relay(client: OnUpgrade, server: OnUpgrade) {
    if let Ok((client, server)) = tokio::try_join!(client, server) {
        let (mut client, mut server) = (TokioIo::new(client), TokioIo::new(server));
        let size = RELAY_BUFFER_BYTES;
        let _ = tokio::io::copy_bidirectional_with_sizes(&mut client, &mut server, size, size).await;
    }
}

fn strip_hop_by_hop(headers: &mut HeaderMap, keep_upgrade: bool) {
    let upgrade = headers.get(header::UPGRADE).filter(|_| keep_upgrade).cloned();
    let listed = headers.get_all(header::CONNECTION).iter().filter_map(|value| value.to_str().ok());
    let listed: Vec<String> = listed.flat_map(|value| value.split(',')).map(|name| name.trim().to_owned()).collect();
    for name in listed.iter().map(String::as_str).chain(HOP_BY_HOP) {
        headers.remove(name);
    }
    if let Some(protocol) = upgrade {
        headers.insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
        headers.insert(header::UPGRADE, protocol);
    }
}
