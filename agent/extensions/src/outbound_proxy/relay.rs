//! The proxy itself: hyper's server in front, and its connectors for HTTP and SOCKS5 proxies behind.

use std::convert::Infallible;
use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::Request;
use axum::http::{HeaderValue, Method, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use base64::Engine;
use hyper::server::conn::http1;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::rt::{TokioIo, TokioTimer};
use parking_lot::RwLock;
use sandyard_core::{outbound, proxy};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tower::ServiceExt;

use super::rules::{Address, Route, Rules, Upstream};

/// Further connections wait to be accepted.
const MAX_CONNECTIONS: usize = 1024;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// After a failure to accept, which means that descriptors have run out.
const ACCEPT_BACKOFF: Duration = Duration::from_millis(100);

type BoxError = Box<dyn Error + Send + Sync>;

pub async fn serve(listener: TcpListener, rules: Arc<RwLock<Rules>>) {
    let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(place) = places.clone().acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_BACKOFF).await;
            continue;
        };
        let _ = stream.set_nodelay(true);
        let (rules, place) = (rules.clone(), Arc::new(place));
        let service = hyper::service::service_fn(move |request: hyper::Request<_>| {
            let (rules, place) = (rules.clone(), place.clone());
            async move { Ok::<_, Infallible>(answer(request.map(Body::new), &rules, place).await) }
        });
        let connection = http1::Builder::new().timer(TokioTimer::new()).serve_connection(TokioIo::new(stream), service);
        tokio::spawn(connection.with_upgrades());
    }
}

pub fn address_of(uri: &Uri) -> Option<Address> {
    let default_port = if matches!(uri.scheme_str(), Some("https" | "wss")) { 443 } else { 80 };
    Some(Address { host: uri.host()?.to_lowercase(), port: uri.port_u16().unwrap_or(default_port) })
}

async fn answer(request: Request, rules: &RwLock<Rules>, place: Arc<OwnedSemaphorePermit>) -> Response {
    let is_tunnel = request.method() == Method::CONNECT;
    let Some(address) = address_of(request.uri()).filter(|_| is_tunnel || request.uri().scheme_str() == Some("http"))
    else {
        return (StatusCode::BAD_REQUEST, "This is a proxy: send CONNECT, or a whole http URL.\n").into_response();
    };
    let route = rules.read().route(&address, if is_tunnel { "/" } else { request.uri().path() });
    let relayed = if is_tunnel {
        tunnel(request, &address, &route, place).await
    } else {
        forward(request, &address, &route).await
    };
    relayed.unwrap_or_else(|error| {
        let message = format!("The sandbox's proxy cannot reach {address}: {}\n", outbound::explain(&*error));
        (StatusCode::BAD_GATEWAY, message).into_response()
    })
}

async fn tunnel(
    request: Request,
    address: &Address,
    route: &Route,
    place: Arc<OwnedSemaphorePermit>,
) -> Result<Response, BoxError> {
    let mut server = connect(address, route).await?;
    tokio::spawn(async move {
        let _place = place;
        if let Ok(client) = hyper::upgrade::on(request).await {
            let _ = tokio::io::copy_bidirectional(&mut TokioIo::new(client), &mut server).await;
        }
    });
    Ok(Response::default())
}

async fn forward(mut request: Request, address: &Address, route: &Route) -> Result<Response, BoxError> {
    if let Route::Upstream(upstream @ Upstream { is_socks: false, .. }) = route {
        let stream = connect(&upstream.address, &Route::Direct).await?;
        return Ok(proxy::exchange(request, stream, authorization(upstream)).await?);
    }
    let path = if let Route::Mapped { path, .. } = route { path } else { request.uri().path() };
    let query = request.uri().query().map(|query| format!("?{query}")).unwrap_or_default();
    *request.uri_mut() = format!("{path}{query}").parse()?;
    request.headers_mut().entry(header::HOST).or_insert(address.to_string().try_into()?);
    Ok(proxy::exchange(request, connect(address, route).await?, None).await?)
}

fn authorization(upstream: &Upstream) -> Option<HeaderValue> {
    let (user, password) = upstream.credentials.as_ref()?;
    format!("Basic {}", base64::prelude::BASE64_STANDARD.encode(format!("{user}:{password}"))).try_into().ok()
}

/// A stream to `address`, or to the server that is mapped in its place.
pub async fn connect(address: &Address, route: &Route) -> Result<TcpStream, BoxError> {
    let uri = |address: &Address| format!("http://{address}").parse::<Uri>();
    let mut connector = HttpConnector::new();
    connector.set_nodelay(true);
    let connecting = async {
        Ok::<_, BoxError>(match route {
            Route::Refused(reason) => return Err(reason.as_str().into()),
            Route::Direct => connector.oneshot(uri(address)?).await?,
            Route::Mapped { mapping, .. } => connector.oneshot(uri(&mapping.address)?).await?,
            Route::Upstream(upstream) if upstream.is_socks => {
                let socks = SocksV5::new(uri(&upstream.address)?, connector);
                let socks = upstream
                    .credentials
                    .clone()
                    .into_iter()
                    .fold(socks, |socks, (user, password)| socks.with_auth(user, password));
                socks.oneshot(uri(address)?).await?
            }
            Route::Upstream(upstream) => {
                let tunnel = Tunnel::new(uri(&upstream.address)?, connector);
                authorization(upstream).into_iter().fold(tunnel, Tunnel::with_auth).oneshot(uri(address)?).await?
            }
        })
    };
    let connected = tokio::time::timeout(CONNECT_TIMEOUT, connecting).await;
    Ok(connected.map_err(|_| format!("no connection within {CONNECT_TIMEOUT:?}"))??.into_inner())
}
