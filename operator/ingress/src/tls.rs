//! TLS from a mounted Secret, which is read again when it changes.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use parking_lot::RwLock;
use rustls::ServerConfig;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use tokio_rustls::TlsAcceptor;

const RELOAD_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Debug)]
struct Current(RwLock<Arc<CertifiedKey>>);

impl ResolvesServerCert for Current {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.0.read().clone())
    }
}

#[derive(PartialEq)]
struct Files {
    chain: Vec<u8>,
    key: Vec<u8>,
}

impl Files {
    fn read(folder: &Path) -> anyhow::Result<Self> {
        let read = |name| std::fs::read(folder.join(name)).with_context(|| format!("cannot read {name} in {folder:?}"));
        Ok(Self { chain: read("tls.crt")?, key: read("tls.key")? })
    }

    fn parse(&self, provider: &CryptoProvider) -> anyhow::Result<Arc<CertifiedKey>> {
        let chain =
            CertificateDer::pem_slice_iter(&self.chain).collect::<Result<_, _>>().context("tls.crt is not PEM")?;
        let key = PrivateKeyDer::from_pem_slice(&self.key).context("tls.key holds no PEM private key")?;
        Ok(Arc::new(CertifiedKey::from_der(chain, key, provider).context("tls.crt and tls.key are not a usable pair")?))
    }
}

/// A bad pair stops the start. Later it is only logged, and the pair in use stays.
pub fn acceptor(folder: &Path) -> anyhow::Result<TlsAcceptor> {
    let provider = Arc::new(sandyard_protocol::tls::provider());
    let mut seen = Files::read(folder)?;
    let current = Arc::new(Current(RwLock::new(seen.parse(&provider)?)));
    let builder = ServerConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions()?;
    let mut config = builder.with_no_client_auth().with_cert_resolver(current.clone());
    config.alpn_protocols = vec![b"http/1.1".to_vec()];

    let folder = folder.to_owned();
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(RELOAD_INTERVAL).await;
            let Some(files) = Files::read(&folder).ok().filter(|files| *files != seen) else { continue };
            match files.parse(&provider) {
                Ok(pair) => {
                    *current.0.write() = pair;
                    tracing::info!("took up a new TLS certificate");
                }
                Err(error) => tracing::warn!(error = format!("{error:#}"), "keeping the TLS certificate in use"),
            }
            seen = files;
        }
    });
    Ok(TlsAcceptor::from(Arc::new(config)))
}
