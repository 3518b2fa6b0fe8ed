//! TLS 1.3 between Sandyard's own parts, with no certificate authority and nothing that expires.
//!
//! Every server signs its own certificate. An agent proves that its certificate is its own in the [`crate::hello`].
//! The store derives its key from the root secret, and the controller gives agents the public half.

use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, LazyLock};

use rcgen::{CertificateParams, KeyPair, PKCS_ED25519, PublicKeyData};
use rustls::client::Resumption;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::ring::cipher_suite::TLS13_AES_128_GCM_SHA256;
use rustls::crypto::ring::kx_group::{SECP256R1, SECP384R1, X25519};
use rustls::crypto::{CryptoProvider, verify_tls13_signature, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName, UnixTime};
use rustls::version::TLS13;
use rustls::{ClientConfig, DigitallySignedStruct, PeerIncompatible, ServerConfig, SignatureScheme};
use serde::{Deserialize, Serialize};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector, client, server};
use tokio_util::either::Either;

use crate::hello::Channel;
use crate::mac;
use crate::secrets::RootSecret;

/// What comes before an Ed25519 seed in PKCS #8.
const SEED_PREFIX: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";
/// The first byte of a TLS connection. No HTTP request starts with it.
const HANDSHAKE_RECORD: u8 = 0x16;

/// A rustls server picks P-384 whenever both ends have it, whatever their order.
static PROVIDER: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| {
    Arc::new(CryptoProvider { cipher_suites: vec![TLS13_AES_128_GCM_SHA256], kx_groups: vec![X25519], ..provider() })
});

/// The cryptography for connections to and from other software.
pub fn provider() -> CryptoProvider {
    #[expect(deprecated, reason = "the other provider is aws-lc, a large C library")]
    let provider = rustls::crypto::ring::default_provider();
    // The default puts P-384 first, which costs each end over a millisecond of CPU time.
    CryptoProvider { kx_groups: vec![X25519, SECP256R1, SECP384R1], ..provider }
}

/// A connection to or from an agent, with or without TLS.
pub type AgentStream<T> = Either<Box<T>, TcpStream>;

/// A server's SubjectPublicKeyInfo.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PublicKey(Vec<u8>);

#[derive(Clone)]
pub struct Server {
    acceptor: TlsAcceptor,
    certificate: Arc<[u8]>,
    public_key: PublicKey,
}

impl Server {
    pub fn random() -> Self {
        Self::from_seed(mac::random())
    }

    /// Every replica of the store has the same key.
    pub fn of_store(root: &RootSecret) -> Self {
        Self::from_seed(root.derive("store tls key", &[]))
    }

    fn from_seed(seed: [u8; 32]) -> Self {
        let secret = PrivatePkcs8KeyDer::from([SEED_PREFIX, &seed].concat());
        let key = KeyPair::from_pkcs8_der_and_sign_algo(&secret, &PKCS_ED25519).expect("every seed is a key");
        let certificate = CertificateParams::default().self_signed(&key).expect("the defaults are valid");
        let mut config = ServerConfig::builder_with_provider(PROVIDER.clone())
            .with_protocol_versions(&[&TLS13])
            .and_then(|it| it.with_no_client_auth().with_single_cert(vec![certificate.der().clone()], secret.into()))
            .expect("the provider supports TLS 1.3 and Ed25519");
        config.send_tls13_tickets = 0;
        Self {
            acceptor: Arc::new(config).into(),
            certificate: certificate.der()[..].into(),
            public_key: PublicKey(key.subject_public_key_info()),
        }
    }

    pub fn public_key(&self) -> &PublicKey {
        &self.public_key
    }

    pub async fn accept(&self, stream: TcpStream) -> io::Result<server::TlsStream<TcpStream>> {
        self.acceptor.accept(stream).await
    }
}

/// An agent's end of a new connection. The kubelet, and programs in the sandbox, speak plain HTTP to the same port.
pub async fn accept_on_agent(
    stream: TcpStream,
    server: Option<&Server>,
) -> io::Result<(AgentStream<server::TlsStream<TcpStream>>, Channel)> {
    let (address, mut first) = (stream.local_addr()?.ip(), [0]);
    if let Some(server) = server
        && stream.peek(&mut first).await? > 0
        && first == [HANDSHAKE_RECORD]
    {
        let channel = Channel { address, certificate: Some(server.certificate.clone()) };
        return Ok((Either::Left(Box::new(Box::pin(server.accept(stream)).await?)), channel));
    }
    Ok((Either::Right(stream), Channel { address, certificate: None }))
}

/// Connects to what may be an agent. Send it nothing secret until it has answered a greeting on the [`Channel`].
pub async fn connect_to_agent(
    address: SocketAddr,
    tune: fn(&TcpStream) -> io::Result<()>,
) -> io::Result<(AgentStream<client::TlsStream<TcpStream>>, Channel)> {
    static ANY_KEY: LazyLock<TlsConnector> = LazyLock::new(|| Arc::new(config(Verifier(None))).into());
    let connect = || async move { TcpStream::connect(address).await.and_then(|it| tune(&it).map(|()| it)) };
    let (stream, certificate) = match ANY_KEY.connect(address.ip().into(), connect().await?).await {
        Ok(stream) => {
            let certificate = stream.get_ref().1.peer_certificates().and_then(<[_]>::first).map(|it| it[..].into());
            (Either::Left(Box::new(stream)), certificate)
        }
        // An upgrade does not restart the pods from before TLS. No other agent answers a greeting on this channel.
        Err(_) => (Either::Right(connect().await?), None),
    };
    Ok((stream, Channel { address: address.ip(), certificate }))
}

/// Connects to the server that has `key`, and to no other.
pub async fn connect(address: SocketAddr, key: &PublicKey) -> io::Result<client::TlsStream<TcpStream>> {
    let stream = TcpStream::connect(address).await?;
    stream.set_nodelay(true)?;
    TlsConnector::from(Arc::new(client_config(key))).connect(address.ip().into(), stream).await
}

/// For an HTTP client that trusts only the server that has `key`.
pub fn client_config(key: &PublicKey) -> ClientConfig {
    config(Verifier(Some(key.clone())))
}

fn config(verifier: Verifier) -> ClientConfig {
    let builder = ClientConfig::builder_with_provider(PROVIDER.clone()).with_protocol_versions(&[&TLS13]);
    let builder = builder.expect("the provider supports TLS 1.3").dangerous();
    let mut config = builder.with_custom_certificate_verifier(Arc::new(verifier)).with_no_client_auth();
    config.resumption = Resumption::disabled();
    config
}

/// Checks that the handshake is signed with this key, or else with that of the server's own certificate.
#[derive(Debug)]
struct Verifier(Option<PublicKey>);

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let algorithms = &PROVIDER.signature_verification_algorithms;
        match &self.0 {
            Some(key) => verify_tls13_signature_with_raw_key(message, &key.0[..].into(), signature, algorithms)
                .map_err(|_| rustls::Error::General("it has another key, as after a change of the root secret".into())),
            None => verify_tls13_signature(message, certificate, signature, algorithms),
        }
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Err(PeerIncompatible::Tls12NotOffered.into())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        vec![SignatureScheme::ED25519]
    }
}
