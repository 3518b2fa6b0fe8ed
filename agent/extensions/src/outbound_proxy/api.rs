//! `/v1/proxy`.

use std::net::Ipv4Addr;

use axum::extract::State;
use axum::http::Uri;
use sandyard_core::{ApiError, ApiResult, Json, Path, Query, Registry, Reply, outbound};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::rules::{Mapping, Route, Upstream};
use super::{Proxy, ProxyError, relay};

pub fn register(registry: &mut Registry) {
    let (rules, port, setting_errors) = Default::default();
    let proxy = Proxy { context: registry.context().clone(), rules, port, setting_errors };
    let mut api = registry.api(proxy.clone());
    api.get("/v1/proxy/mappings", mappings).summary("List the sites that are sent to other servers");
    api.post("/v1/proxy/mappings", map).summary("Send a site's requests to another server");
    api.delete("/v1/proxy/mappings/{*source}", unmap).summary("Remove a mapping");
    api.get("/v1/proxy/excludes", excludes).summary("List the hosts that bypass the upstream proxy");
    api.post("/v1/proxy/excludes", exclude).summary("Let hosts bypass the upstream proxy");
    api.delete("/v1/proxy/excludes", unexclude).summary("Remove a bypass");
    api.get("/v1/proxy/upstream", upstream).summary("Get the upstream proxy");
    api.put("/v1/proxy/upstream", set_upstream).summary("Set the upstream proxy");
    api.delete("/v1/proxy/upstream", remove_upstream).summary("Connect directly again");
    api.get("/v1/proxy/diagnose", diagnose).summary("Tell which way a URL goes, and try to connect");
    api.get("/v1/proxy/health", health).summary("Check the proxy and its settings");
    registry.on_setup(move || proxy.clone().apply_settings());
}

impl From<ProxyError> for ApiError {
    fn from(error: ProxyError) -> Self {
        match error {
            ProxyError::TooMany => Self::too_many(error),
            ProxyError::Listen(_) => Self::internal(error),
            ProxyError::Malformed(_) | ProxyError::Loop | ProxyError::AuthCommand(_) => Self::bad_request(error),
        }
    }
}

#[derive(Deserialize, JsonSchema)]
struct MappingRequest {
    /// `[http://|https://]host[:port][/path]`; the host may hold `*`.
    source: String,
    /// `[host:]port[/path]`; the host is 127.0.0.1 by default.
    target: String,
}

#[derive(Serialize, JsonSchema)]
struct ProxyMapping {
    source: String,
    target: String,
    source_host: String,
    source_path: String,
    /// The proxy's port on 127.0.0.1.
    internal_port: u16,
}

impl Proxy {
    fn describe(&self, mapping: Mapping) -> ProxyMapping {
        let Mapping { source, target, source_host, source_path, .. } = mapping;
        ProxyMapping { source, target, source_host, source_path, internal_port: self.port.get().copied().unwrap_or(0) }
    }
}

async fn mappings(State(proxy): State<Proxy>) -> Reply<Vec<ProxyMapping>> {
    Reply::ok(proxy.rules.read().mappings.iter().map(|mapping| proxy.describe(mapping.clone())).collect())
}

async fn map(State(proxy): State<Proxy>, Json(request): Json<MappingRequest>) -> ApiResult<ProxyMapping> {
    let mapping = Mapping::new(&request.source, &request.target).map_err(ProxyError::from)?;
    proxy.map(mapping.clone()).await?;
    Ok(Reply::ok(proxy.describe(mapping)))
}

async fn unmap(State(proxy): State<Proxy>, Path(source): Path<String>) -> ApiResult<()> {
    // Clients that join URLs make one slash of the two after a scheme.
    let is_named = |mapping: &mut Mapping| mapping.source == source || mapping.source.replace("//", "/") == source;
    let removed = proxy.rules.write().mappings.extract_if(.., is_named).next();
    removed.map(|_| Reply::empty()).ok_or_else(|| ApiError::not_found(format!("{source} has no mapping")))
}

#[derive(Deserialize, JsonSchema)]
struct ExcludeRequest {
    /// `example.com`, `*.example.com`, `.example.com` (the domain and all below it) or `10.0.0.0/8`.
    pattern: String,
}

async fn excludes(State(proxy): State<Proxy>) -> Reply<Vec<String>> {
    Reply::ok(proxy.rules.read().excludes.iter().map(|pattern| pattern.text.clone()).collect())
}

async fn exclude(State(proxy): State<Proxy>, Json(request): Json<ExcludeRequest>) -> ApiResult<()> {
    proxy.exclude(&request.pattern)?;
    Ok(Reply::empty())
}

async fn unexclude(
    State(proxy): State<Proxy>,
    Json(ExcludeRequest { pattern }): Json<ExcludeRequest>,
) -> ApiResult<()> {
    let removed = proxy.rules.write().excludes.extract_if(.., |known| known.text == pattern.trim()).next();
    removed.map(|_| Reply::empty()).ok_or_else(|| ApiError::not_found(format!("{pattern} is not excluded")))
}

#[derive(Deserialize, JsonSchema)]
struct UpstreamRequest {
    /// `[http://|socks5://][user:password@]host[:port]`.
    server: String,
    /// A shell command that prints `username:password`. It is run once, now.
    auth_cmd: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct UpstreamProxy {
    addr: String,
    username: Option<String>,
    password: Option<String>,
}

impl From<Upstream> for UpstreamProxy {
    fn from(upstream: Upstream) -> Self {
        let (username, password) = upstream.credentials.unzip();
        Self { addr: upstream.address.to_string(), username, password }
    }
}

async fn upstream(State(proxy): State<Proxy>) -> Reply<UpstreamProxy> {
    proxy.rules.read().upstream.clone().map_or_else(Reply::empty, |upstream| Reply::ok(upstream.into()))
}

async fn set_upstream(State(proxy): State<Proxy>, Json(request): Json<UpstreamRequest>) -> ApiResult<UpstreamProxy> {
    Ok(Reply::ok(proxy.set_upstream(&request.server, request.auth_cmd.as_deref()).await?.into()))
}

async fn remove_upstream(State(proxy): State<Proxy>) -> Reply<()> {
    proxy.replace_upstream(None);
    Reply::empty()
}

#[derive(Deserialize, JsonSchema)]
struct DiagnoseRequest {
    url: String,
}

#[derive(Serialize, JsonSchema)]
struct ProxyDiagnosis {
    url: String,
    /// `mapping`, `upstream` or `direct`.
    route: &'static str,
    matched_mapping: Option<ProxyMapping>,
    /// The next hop.
    resolved_target: String,
    /// Whether a connection could be made this way just now. If not, `hint` says why.
    target_reachable: bool,
}

async fn diagnose(
    State(proxy): State<Proxy>,
    Query(DiagnoseRequest { url }): Query<DiagnoseRequest>,
) -> ApiResult<ProxyDiagnosis> {
    let whole = if url.contains("://") { url.clone() } else { format!("http://{url}") };
    let uri: Option<Uri> = url::Url::parse(&whole).ok().and_then(|url| url.as_str().parse().ok());
    let Some((address, uri)) = uri.as_ref().and_then(relay::address_of).zip(uri) else {
        return Err(ApiError::bad_request(format!("{url:?} is not a URL")));
    };
    // All but plain HTTP goes through a tunnel, which hides its path.
    let route = proxy.rules.read().route(&address, if uri.scheme_str() == Some("http") { uri.path() } else { "/" });
    let failure = relay::connect(&address, &route).await.err().map(|error| outbound::explain(&*error));
    let (route, resolved_target, matched_mapping) = match route {
        Route::Mapped { mapping, path } => {
            ("mapping", format!("{}{path}", mapping.address), Some(proxy.describe(mapping)))
        }
        Route::Upstream(upstream) => ("upstream", upstream.address.to_string(), None),
        Route::Refused(_) => ("upstream", String::new(), None),
        Route::Direct => ("direct", address.to_string(), None),
    };
    let diagnosis =
        ProxyDiagnosis { url, route, matched_mapping, resolved_target, target_reachable: failure.is_none() };
    Ok(failure.into_iter().fold(Reply::ok(diagnosis), Reply::hint))
}

#[derive(Serialize, JsonSchema)]
struct ProxyHealth {
    healthy: bool,
    /// Whether the proxy accepts connections, or has no need to yet. AIO Sandbox has two programs, and two fields.
    gost_alive: bool,
    nginx_alive: bool,
    /// Whether every `PROXY_*` setting could be used.
    config_consistent: bool,
    inconsistencies: Vec<String>,
    /// On 127.0.0.1; null until there is a mapping or an upstream proxy.
    port: Option<u16>,
}

async fn health(State(proxy): State<Proxy>) -> Reply<ProxyHealth> {
    let port = proxy.port.get().copied();
    let is_alive = match port {
        Some(port) => tokio::net::TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await.is_ok(),
        None => true,
    };
    let inconsistencies = proxy.setting_errors.lock().clone();
    let config_consistent = inconsistencies.is_empty();
    let healthy = is_alive && config_consistent;
    Reply::ok(ProxyHealth {
        healthy,
        gost_alive: is_alive,
        nginx_alive: is_alive,
        config_consistent,
        inconsistencies,
        port,
    })
}
