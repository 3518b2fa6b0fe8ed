//! The HTTP client for addresses that users name. It is made on first use.

use std::sync::OnceLock;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use parking_lot::Mutex;
use reqwest::Certificate;
pub use sandyard_protocol::explain;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

static CLIENT: Mutex<Option<reqwest::Client>> = Mutex::new(None);
/// In DER.
static AUTHORITIES: Mutex<Vec<Vec<u8>>> = Mutex::new(Vec::new());

/// Makes new clients trust these certificates, each in base64, beside the image's.
pub(crate) fn trust(authorities: &[String]) {
    // One that cannot be read would keep every client from being built.
    let is_valid = |der: &Vec<u8>| rustls::RootCertStore::empty().add(der.as_slice().into()).is_ok();
    let wanted = Vec::from_iter(authorities.iter().filter_map(|it| BASE64_STANDARD.decode(it).ok()).filter(is_valid));
    if *AUTHORITIES.lock() != wanted {
        *AUTHORITIES.lock() = wanted;
        CLIENT.lock().take();
    }
}

/// A shared client. It limits the time to connect only, so give each request a `timeout`.
pub fn client() -> reqwest::Result<reqwest::Client> {
    let mut shared = CLIENT.lock();
    if let Some(client) = &*shared {
        return Ok(client.clone());
    }
    // An image with no CA certificates can still speak plain HTTP.
    let client = builder().build().or_else(|_| builder().tls_certs_only([]).build())?;
    Ok(shared.insert(client).clone())
}

/// The start of a client with other options, such as a proxy.
pub fn builder() -> reqwest::ClientBuilder {
    let _ = sandyard_protocol::tls::provider().install_default();
    reqwest::Client::builder()
        .tls_certs_merge(AUTHORITIES.lock().iter().filter_map(|der| Certificate::from_der(der).ok()))
        .connect_timeout(CONNECT_TIMEOUT)
        .user_agent(format!("sandyard-agent/{}", crate::VERSION))
}

type Restart = Box<dyn Fn() -> futures::future::BoxFuture<'static, ()> + Send + Sync>;

/// The state that the outbound proxy shares with the browser: `context.shared(LocalProxy::default)`.
#[derive(Default)]
pub struct LocalProxy {
    port: OnceLock<u16>,
    on_start: OnceLock<Restart>,
}

impl LocalProxy {
    /// The proxy's port on 127.0.0.1. It has one from its first rule on, and never another.
    pub fn port(&self) -> Option<u16> {
        self.port.get().copied()
    }

    /// Sets the hook that makes a running browser use the proxy. The call that set the first rule waits for it.
    pub fn on_start<F: Future<Output = ()> + Send + 'static>(&self, hook: impl Fn() -> F + Send + Sync + 'static) {
        let _ = self.on_start.set(Box::new(move || Box::pin(hook())));
    }

    pub async fn announce(&self, port: u16) {
        if self.port.set(port).is_ok()
            && let Some(hook) = self.on_start.get()
        {
            hook().await;
        }
    }
}
