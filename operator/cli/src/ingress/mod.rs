//! A sandbox's own API, through the ingress: at its URL if that answers, and otherwise by a forwarded port.

pub mod forward;

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use reqwest::{Method, RequestBuilder, Response, StatusCode, Url, header};
use sandyard_crds::{Sandbox, SandboxStatus};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::client::generate_key;
use tokio_tungstenite::tungstenite::protocol::Role;

use crate::cluster::Cluster;
use crate::waiting;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const PROBE_TIMEOUT: Duration = Duration::from_secs(4);
/// The most of a JSON answer that is read. A sandbox may send anything.
const MAX_ANSWER_BYTES: usize = 1 << 20;

pub type Socket = WebSocketStream<reqwest::Upgraded>;

pub struct Connection {
    http: reqwest::Client,
    key: String,
    /// With no slash at its end.
    pub url: String,
    pub host_url: Url,
    /// The local port, if one is forwarded. It works for as long as this process runs.
    pub forwarded_port: Option<u16>,
}

/// The sandbox's own refusal.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Refusal {
    #[serde(skip)]
    pub status: StatusCode,
    message: String,
    hint: Option<String>,
    pub data: Value,
}

impl std::fmt::Display for Refusal {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.hint {
            _ if self.message.is_empty() => write!(formatter, "the ingress answered {}", self.status),
            Some(hint) => write!(formatter, "{} ({hint})", self.message),
            None => formatter.write_str(&self.message),
        }
    }
}

impl std::error::Error for Refusal {}

impl Connection {
    /// Waits until the sandbox is ready, and wakes it if it is asleep.
    pub async fn open(cluster: &Cluster, name: &str) -> Result<Self> {
        let sandbox = cluster.sandbox(name).await?;
        match waiting::current_status(&sandbox) {
            Some(status) if status.is_ready() => Self::to(cluster, &sandbox).await,
            Some(status) if status.is_asleep() => {
                let connection = Self::to(cluster, &sandbox).await?;
                let wake = async {
                    match connection.send(connection.request(Method::GET, "/v1/shell/sessions/stats")).await {
                        // Readiness comes from the watch, however long the ingress would hold this call.
                        Err(error) if !has_status(&error, StatusCode::SERVICE_UNAVAILABLE) => Err(error),
                        _ => Ok(()),
                    }
                };
                tokio::try_join!(waiting::until_ready(cluster, name), wake)?;
                Ok(connection)
            }
            _ => Self::to(cluster, &waiting::until_ready(cluster, name).await?).await,
        }
    }

    async fn to(cluster: &Cluster, sandbox: &Sandbox) -> Result<Self> {
        let Some(SandboxStatus { url: Some(url), host_url: Some(host_url), .. }) = &sandbox.status else {
            bail!("the sandbox has no URL yet");
        };
        let (http, reference) = (client(true)?, sandbox.api_key_ref());
        let answers = async { !cluster.access.port_forward && probe(&http, &format!("{url}/auth")).await.is_ok() };
        let secrets = cluster.api();
        let (key, answers) = tokio::join!(cluster.read_key(&secrets, &reference), answers);
        let direct = Self { http, key: key?, url: url.clone(), host_url: host_url.parse()?, forwarded_port: None };
        if answers {
            return Ok(direct);
        }
        let port = forward::start(cluster).await.map_err(|error| match cluster.access.port_forward {
            true => error.context("cannot forward a port to the ingress"),
            false => error.context(format!("{url} does not answer, and no port can be forwarded to the ingress")),
        })?;
        let name = sandbox.metadata.name.as_deref().unwrap_or_default();
        let url = format!("http://127.0.0.1:{port}/s/{}/{name}", cluster.namespace);
        Ok(Self { http: client(false)?, url, forwarded_port: Some(port), ..direct })
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, format!("{}{path}", self.url)).bearer_auth(&self.key)
    }

    /// An error status becomes a [`Refusal`].
    pub async fn send(&self, request: RequestBuilder) -> Result<Response> {
        let response = request.send().await.context("lost the connection to the sandbox")?;
        let status = response.status();
        if status.is_success() || status == StatusCode::SWITCHING_PROTOCOLS {
            return Ok(response);
        }
        Err(Refusal { status, ..read_json(response).await.unwrap_or_default() }.into())
    }

    /// The `data` of the answer.
    pub async fn data(&self, request: RequestBuilder) -> Result<Value> {
        Ok(read_json::<Value>(self.send(request).await?).await?.get_mut("data").map(Value::take).unwrap_or_default())
    }

    pub async fn post(&self, path: &str, body: &Value) -> Result<Value> {
        self.data(self.request(Method::POST, path).json(body)).await
    }

    pub async fn socket(&self, request: RequestBuilder) -> Result<Socket> {
        let request = request
            .header(header::CONNECTION, "upgrade")
            .header(header::UPGRADE, "websocket")
            .header(header::SEC_WEBSOCKET_VERSION, "13")
            .header(header::SEC_WEBSOCKET_KEY, generate_key());
        let upgraded = self.send(request).await?.upgrade().await.context("cannot open a WebSocket")?;
        Ok(WebSocketStream::from_raw_socket(upgraded, Role::Client, None).await)
    }
}

pub fn has_status(error: &anyhow::Error, status: StatusCode) -> bool {
    error.downcast_ref::<Refusal>().is_some_and(|refusal| refusal.status == status)
}

pub async fn read_json<T: DeserializeOwned>(mut response: Response) -> Result<T> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.context("lost the connection to the sandbox")? {
        body.extend_from_slice(&chunk);
        if body.len() > MAX_ANSWER_BYTES {
            bail!("the sandbox's answer is over the limit of {MAX_ANSWER_BYTES} bytes");
        }
    }
    serde_json::from_slice(&body).context("the sandbox's answer cannot be read")
}

pub fn client(uses_proxy: bool) -> Result<reqwest::Client> {
    let builder = || {
        let builder = reqwest::Client::builder().connect_timeout(CONNECT_TIMEOUT).http1_only();
        let builder = builder.redirect(reqwest::redirect::Policy::none()).no_hickory_dns();
        if uses_proxy { builder } else { builder.no_proxy() }
    };
    // A machine with no CA certificates can still speak plain HTTP.
    Ok(builder().build().or_else(|_| builder().tls_certs_only([]).build())?)
}

/// Whether `url` asks for a key as the ingress does. No key is sent, since some other program may have the port.
async fn probe(http: &reqwest::Client, url: &str) -> Result<()> {
    let response = http.get(url).timeout(PROBE_TIMEOUT).send().await?;
    let status = response.status();
    let is_ours = status == StatusCode::UNAUTHORIZED && read_json::<Value>(response).await?["success"] == false;
    if is_ours { Ok(()) } else { Err(anyhow!("it answers {status}")) }
}

/// Whether an ingress serves at `base`.
pub async fn check_ingress(http: &reqwest::Client, base: &str) -> Result<()> {
    let response = http.get(format!("{base}/health")).timeout(PROBE_TIMEOUT).send().await?.error_for_status()?;
    let is_ours = read_json::<Value>(response).await.is_ok_and(|health| health["status"] == "ok");
    if is_ours { Ok(()) } else { Err(anyhow!("some other program answers there")) }
}
