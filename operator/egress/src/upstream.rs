//! Reaching a host: resolving its name, connecting to an address that the rules admit or to the proxy, and verifying TLS.

use std::io;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hickory_resolver::TokioResolver;
use hickory_resolver::config::LookupIpStrategy;
use hickory_resolver::proto::rr::Name;
use ipnet::IpNet;
use parking_lot::RwLock;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use sandyard_protocol::egress::{self, name, relay, tunnel};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use crate::Options;
use crate::authority::provider;
use crate::refusal::Refusal;
use crate::rules::{Destination, Rules, Target};
use crate::secrets::basic;

const LOOKUP_TIMEOUT: Duration = Duration::from_secs(10);
/// Where a proxy is the way out, the cluster's DNS may never answer for outside names.
const LOOKUP_TIMEOUT_WITH_PROXY: Duration = Duration::from_secs(1);
const NEGATIVE_DNS_TTL: Duration = Duration::from_secs(5);
/// For all of a name's addresses together.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
const MAX_ADDRESSES_TRIED: usize = 5;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(15);
const HTTP_PORT: u16 = 80;

pub struct Upstream {
    pub stream: TcpStream,
    pub destination: Destination,
    /// Set when `stream` ends at the proxy and takes only whole HTTP requests. Proxies rarely tunnel to port 80.
    pub forwarding: Option<Forwarding>,
}

pub struct Forwarding {
    pub authorization: Option<String>,
}

struct Proxy {
    host: String,
    port: u16,
    credentials: Option<PathBuf>,
    except: Vec<String>,
}

pub struct Connector {
    resolver: TokioResolver,
    private_ranges: Vec<IpNet>,
    proxy: Option<Proxy>,
    system_roots: RootCertStore,
    tls: RwLock<ClientConfig>,
}

impl Connector {
    pub fn new(options: &Options) -> anyhow::Result<Self> {
        let mut resolver = TokioResolver::builder_tokio().context("cannot read /etc/resolv.conf")?;
        let settings = resolver.options_mut();
        settings.ip_strategy = LookupIpStrategy::Ipv4AndIpv6;
        (settings.negative_min_ttl, settings.negative_max_ttl) = (Some(NEGATIVE_DNS_TTL), Some(NEGATIVE_DNS_TTL));
        let proxy = options.proxy.as_ref().map(|url| {
            let host =
                url.host().filter(|_| url.scheme_str() == Some("http")).context("--proxy must be an http:// URL")?;
            let except = options.no_proxy.iter().map(|domain| {
                name::normalize(domain.trim_start_matches(['*', '.']))
                    .with_context(|| format!("--no-proxy: {domain:?} is not a domain"))
            });
            anyhow::Ok(Proxy {
                host: host.trim_matches(['[', ']']).to_owned(),
                port: url.port_u16().unwrap_or(HTTP_PORT),
                credentials: options.proxy_credentials.clone(),
                except: except.collect::<anyhow::Result<_>>()?,
            })
        });
        let mut system_roots = RootCertStore::empty();
        system_roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        Ok(Self {
            resolver: resolver.build()?,
            private_ranges: options.private_ranges.clone(),
            proxy: proxy.transpose()?,
            tls: RwLock::new(client_config(system_roots.clone())),
            system_roots,
        })
    }

    /// Trusts the certificates in these PEM texts, beside the public authorities.
    pub fn trust(&self, texts: impl Iterator<Item = String>) {
        let certificates = texts.flat_map(|pem| egress::certificates(&pem)).filter_map(|it| STANDARD.decode(it).ok());
        let mut roots = self.system_roots.clone();
        let (trusted, unreadable) = roots.add_parsable_certificates(certificates.map(CertificateDer::from));
        tracing::info!(trusted, unreadable, "read the further certificate authorities");
        *self.tls.write() = client_config(roots);
    }

    /// It connects to the very address that it checked, so a second answer from DNS cannot lead elsewhere.
    pub async fn connect(&self, rules: &Rules, target: &Target) -> Result<Upstream, Refusal> {
        let host = &target.host;
        let proxy = self.proxy.as_ref().filter(|proxy| proxy.serves(host) && rules.admits(target, Destination::Proxy));
        let limit = if proxy.is_some() { LOOKUP_TIMEOUT_WITH_PROXY } else { LOOKUP_TIMEOUT };
        let addresses = match self.resolve(host, limit).await {
            Err(error) if proxy.is_none() => {
                return Err(Refusal::failed("dns", format!("The gateway cannot resolve {host}: {error}.")));
            }
            outcome => outcome.unwrap_or_default(),
        };
        let found = addresses.into_iter().map(|address| Destination::of(address, &self.private_ranges));
        let (mut admitted, refused): (Vec<_>, Vec<_>) = found.partition(|it| rules.admits(target, *it));
        if proxy.is_some() {
            admitted.retain(|it| rules.has_range_for(target, *it));
        }
        let unreachable =
            |error| Refusal::failed("connect", format!("The gateway cannot connect to {target}: {error}."));
        match (admitted.is_empty(), refused.first(), proxy) {
            (true, Some(destination), _) => Err(refuse_address(host, *destination)),
            (true, None, Some(proxy)) => self.connect_via_proxy(proxy, target).await.map_err(|error| {
                Refusal::failed("proxy", format!("The gateway cannot reach {target} through its proxy: {error}."))
            }),
            _ => {
                let addresses: Vec<_> = admitted.iter().filter_map(|it| it.address()).collect();
                let (stream, index) = connect_any(&addresses, target.port).await.map_err(unreachable)?;
                Ok(Upstream { stream, destination: admitted[index], forwarding: None })
            }
        }
    }

    /// Speaks TLS to `host` over `stream`, and offers the application protocols `alpn`.
    pub async fn secure(
        &self,
        host: &str,
        stream: TcpStream,
        alpn: Vec<Vec<u8>>,
    ) -> Result<TlsStream<TcpStream>, Refusal> {
        let mut config = self.tls.read().clone();
        config.alpn_protocols = alpn;
        let handshake = async {
            let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
            timeout(HANDSHAKE_TIMEOUT, TlsConnector::from(Arc::new(config)).connect(name, stream)).await?
        };
        handshake.await.map_err(|error: io::Error| {
            let remedy = "A private authority belongs in the chart's egress.upstream.caConfigMap.";
            let message = format!("Headers go only over verified TLS, and that to {host} failed: {error}. {remedy}");
            Refusal::failed("tls", message)
        })
    }

    async fn resolve(&self, host: &str, limit: Duration) -> io::Result<Vec<IpAddr>> {
        if let Ok(address) = host.parse() {
            return Ok(vec![address]);
        }
        // The final dot keeps the gateway's own search domains out of it.
        let name = Name::from_ascii(format!("{host}.")).map_err(io::Error::other)?;
        match timeout(limit, self.resolver.lookup_ip(name)).await? {
            Ok(found) => Ok(found.iter().collect()),
            Err(error) if error.is_no_records_found() => Err(io::Error::other("no such host")),
            Err(error) => Err(io::Error::other(error.to_string())),
        }
    }

    async fn connect_via_proxy(&self, proxy: &Proxy, target: &Target) -> io::Result<Upstream> {
        let (stream, _) = connect_any(&self.resolve(&proxy.host, LOOKUP_TIMEOUT).await?, proxy.port).await?;
        let authorization = proxy.authorization()?;
        if target.port == HTTP_PORT {
            return Ok(Upstream {
                stream,
                destination: Destination::Proxy,
                forwarding: Some(Forwarding { authorization }),
            });
        }
        timeout(CONNECT_TIMEOUT, open_tunnel(&stream, target, authorization)).await??;
        Ok(Upstream { stream, destination: Destination::Proxy, forwarding: None })
    }
}

impl Proxy {
    fn serves(&self, host: &str) -> bool {
        !self.except.iter().any(|domain| host == domain || name::below(host, domain).is_some())
    }

    fn authorization(&self) -> io::Result<Option<String>> {
        let Some(folder) = &self.credentials else { return Ok(None) };
        let read = |file| std::fs::read(folder.join(file));
        Ok(Some(basic(read("username")?.trim_ascii(), read("password")?.trim_ascii())))
    }
}

fn client_config(roots: RootCertStore) -> ClientConfig {
    let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
    builder.expect("ring supports the default versions").with_root_certificates(roots).with_no_client_auth()
}

/// Also returns which of the addresses answered.
async fn connect_any(addresses: &[IpAddr], port: u16) -> io::Result<(TcpStream, usize)> {
    let mut failure = None;
    // Every other one is of the second family, in case the cluster has no route for the first.
    let rank =
        |index: &usize| addresses[..*index].iter().filter(|it| it.is_ipv4() == addresses[*index].is_ipv4()).count();
    let mut order: Vec<_> = (0..addresses.len()).collect();
    order.sort_by_cached_key(rank);
    order.truncate(MAX_ADDRESSES_TRIED);
    let each = CONNECT_TIMEOUT / order.len().max(1) as u32;
    for index in order {
        match timeout(each, TcpStream::connect((addresses[index], port))).await {
            Ok(Ok(stream)) => return relay::tune(&stream).map(|()| (stream, index)),
            Ok(Err(error)) => failure = failure.or(Some(error)),
            Err(_) => failure = Some(io::ErrorKind::TimedOut.into()),
        }
    }
    Err(failure.unwrap_or_else(|| io::Error::other("it has no address")))
}

/// Reads no byte past the proxy's answer, since a server such as SSH's speaks at once.
async fn open_tunnel(stream: &TcpStream, target: &Target, authorization: Option<String>) -> io::Result<()> {
    let authorization = authorization.map(|value| format!("Proxy-Authorization: {value}\r\n")).unwrap_or_default();
    relay::write_all(stream, format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{authorization}\r\n").as_bytes())
        .await?;
    let line = tunnel::read_line(stream).await?;
    let status = String::from_utf8_lossy(&line).split_whitespace().nth(1).and_then(|it| it.parse::<u16>().ok());
    if !matches!(status, Some(200..=299)) {
        return Err(io::Error::other(format!("it answered with the status {}", status.unwrap_or(0))));
    }
    while !tunnel::read_line(stream).await?.trim_ascii().is_empty() {}
    Ok(())
}

fn refuse_address(host: &str, destination: Destination) -> Refusal {
    let address = destination.address().map(|it| it.to_string()).unwrap_or_default();
    let cause = match destination {
        Destination::Forbidden(_) => "which no rule can allow".to_owned(),
        _ => format!(
            "which needs a rule whose cidr covers it, such as {{host: {host}, cidr: {address}}} in network.allow"
        ),
    };
    Refusal::blocked("address", format!("The sandbox's network rules block {host}: it resolves to {address}, {cause}."))
}
