//! The proxy that the browser's traffic leaves by. It listens only from its first rule on.

mod api;
mod relay;
pub mod rules;

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

pub use api::register;
use parking_lot::{Mutex, RwLock};
use sandyard_core::Context;
use sandyard_core::outbound::LocalProxy;
use tokio::net::TcpListener;
use tokio::sync::OnceCell;

use self::rules::{HostPattern, Malformed, Mapping, Rules, Upstream};

/// Any free port serves if this one is taken.
const PORT: u16 = 8118;
/// Of mappings, and again of excludes.
const MAX_RULES: usize = 1000;
const AUTH_COMMAND_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
pub enum ProxyError {
    #[error(transparent)]
    Malformed(#[from] Malformed),
    #[error("the limit of {MAX_RULES} rules of this kind is reached")]
    TooMany,
    #[error("the upstream proxy cannot be this proxy itself")]
    Loop,
    #[error("auth_cmd {0}")]
    AuthCommand(String),
    #[error("the proxy cannot listen: {0}")]
    Listen(#[from] std::io::Error),
}

#[derive(Clone)]
struct Proxy {
    context: Context,
    rules: Arc<RwLock<Rules>>,
    port: Arc<OnceCell<u16>>,
    /// Why settings were ignored.
    setting_errors: Arc<Mutex<Vec<String>>>,
}

impl Proxy {
    /// Starts serving if needed, and returns the port. The browser is not told.
    async fn bind(&self) -> Result<u16, ProxyError> {
        let bind = async || {
            let listener = match TcpListener::bind((Ipv4Addr::LOCALHOST, PORT)).await {
                Ok(listener) => listener,
                Err(_) => TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?,
            };
            let port = listener.local_addr()?.port();
            tokio::spawn(relay::serve(listener, self.rules.clone()));
            Ok::<_, ProxyError>(port)
        };
        self.port.get_or_try_init(bind).await.copied()
    }

    /// Returns the port, once the browser has taken it up.
    async fn listen(&self) -> Result<u16, ProxyError> {
        let port = self.bind().await?;
        // The browser must learn of the proxy even if this caller leaves.
        let meeting = self.context.shared(LocalProxy::default);
        let _ = tokio::spawn(async move { meeting.announce(port).await }).await;
        Ok(port)
    }

    /// Replaces the mapping that has the same source.
    async fn map(&self, mapping: Mapping) -> Result<u16, ProxyError> {
        upsert(&mut self.rules.write().mappings, mapping, |mapping| &mapping.source)?;
        self.listen().await
    }

    fn exclude(&self, pattern: &str) -> Result<(), ProxyError> {
        upsert(&mut self.rules.write().excludes, HostPattern::new(pattern)?, |pattern| &pattern.text)
    }

    async fn set_upstream(&self, server: &str, auth_command: Option<&str>) -> Result<Upstream, ProxyError> {
        let mut upstream = Upstream::new(server)?;
        if let Some(script) = auth_command.filter(|script| !script.trim().is_empty()) {
            upstream.credentials = Some(self.credentials_from(script).await?);
        }
        if self.bind().await? == upstream.address.port && upstream.address.is_loopback() {
            return Err(ProxyError::Loop);
        }
        self.replace_upstream(Some(upstream.clone()));
        self.listen().await?;
        Ok(upstream)
    }

    /// It takes the place of `PROXY_SERVER`, and so ends any fault in that.
    fn replace_upstream(&self, upstream: Option<Upstream>) {
        let mut rules = self.rules.write();
        (rules.upstream, rules.upstream_error) = (upstream, None);
        self.setting_errors.lock().retain(|complaint| !complaint.starts_with("PROXY_SERVER:"));
    }

    async fn credentials_from(&self, script: &str) -> Result<(String, String), ProxyError> {
        let output = self.context.command("sh").args(["-c", script]).output(AUTH_COMMAND_TIMEOUT).await;
        let output = output.map_err(|error| ProxyError::AuthCommand(format!("failed: {error}")))?;
        if !output.status.success() {
            return Err(ProxyError::AuthCommand(format!("failed with {}", output.status)));
        }
        let printed = String::from_utf8_lossy(&output.stdout);
        let pair = printed.trim().split_once(':').map(|(user, password)| (user.to_owned(), password.to_owned()));
        pair.ok_or_else(|| ProxyError::AuthCommand("must print username:password".into()))
    }

    async fn apply_settings(self) {
        let entries = |name| {
            let list = self.context.env(name).unwrap_or_default();
            list.split([',', '\n'])
                .map(str::trim)
                .filter(|entry| !entry.is_empty())
                .map(String::from)
                .collect::<Vec<_>>()
        };
        let check = |name, result: Result<(), ProxyError>| {
            if let Err(error) = result {
                tracing::warn!(setting = name, %error, "passing over a proxy setting");
                self.setting_errors.lock().push(format!("{name}: {error}"));
            }
        };
        for pattern in entries("PROXY_EXCLUDE") {
            check("PROXY_EXCLUDE", self.exclude(&pattern));
        }
        for pattern in entries("PROXY_INCLUDE") {
            let included = HostPattern::new(&pattern).map(|pattern| self.rules.write().includes.push(pattern));
            check("PROXY_INCLUDE", included.map_err(Into::into));
        }
        for entry in entries("PROXY_MAP") {
            let (source, target) =
                entry.split_once("->").or_else(|| entry.split_once(['=', '>'])).unwrap_or((&entry, ""));
            check("PROXY_MAP", async { self.map(Mapping::new(source, target)?).await.map(drop) }.await);
        }
        if let Some(server) = self.context.env("PROXY_SERVER").filter(|server| !server.trim().is_empty())
            && let Err(error) = self.set_upstream(&server, None).await
        {
            self.rules.write().upstream_error = Some(format!("PROXY_SERVER cannot be used: {error}"));
            check("PROXY_SERVER", self.listen().await.and(Err(error)));
        }
    }
}

fn upsert<T>(rules: &mut Vec<T>, rule: T, key: fn(&T) -> &String) -> Result<(), ProxyError> {
    match rules.iter().position(|known| key(known) == key(&rule)) {
        Some(position) => rules[position] = rule,
        None if rules.len() >= MAX_RULES => return Err(ProxyError::TooMany),
        None => rules.push(rule),
    }
    Ok(())
}
