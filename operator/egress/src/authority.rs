//! The certificate authority that sandboxes trust, and the certificates that it signs. Its key stays in one Secret.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use kube::api::{ObjectMeta, PostParams};
use parking_lot::{Mutex, RwLock};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, PKCS_ECDSA_P256_SHA256, date_time_ymd,
};
use rustls::ServerConfig;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use rustls::server::NoServerSessionStorage;
use sandyard_crds::labels;
use sandyard_protocol::egress::{AUTHORITY_CERTIFICATE_ENTRY, AUTHORITY_SECRET};

const KEY_ENTRY: &str = "tls.key";
const AUTHORITY_DAYS: i64 = 20 * 365;
const CERTIFICATE_DAYS: i64 = 30;
const REUSE_CERTIFICATE_FOR: Duration = Duration::from_secs(24 * 3600);
const MAX_KEPT_CERTIFICATES: usize = 1024;
const RETRY: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Authority(RwLock<Option<Arc<Signer>>>);

struct Signer {
    issuer: Issuer<'static, KeyPair>,
    certificate: CertificateDer<'static>,
    signed: Mutex<HashMap<String, (Instant, ServerConfig)>>,
}

impl Authority {
    pub fn load(&self, secret: &Secret) -> anyhow::Result<()> {
        let entry = |name: &str| secret.data.as_ref().and_then(|it| it.get(name)).with_context(|| format!("no {name}"));
        let key = KeyPair::from_pem(str::from_utf8(&entry(KEY_ENTRY)?.0)?)?;
        let certificate = CertificateDer::from_pem_slice(&entry(AUTHORITY_CERTIFICATE_ENTRY)?.0)?;
        let signer = Signer { issuer: Issuer::new(authority_params(), key), certificate, signed: Mutex::default() };
        *self.0.write() = Some(Arc::new(signer));
        Ok(())
    }

    /// The settings with which to answer as `host`.
    pub fn server_config(&self, host: &str) -> anyhow::Result<ServerConfig> {
        let signer = self.0.read().clone().context("there is no certificate authority")?;
        if let Some((_, config)) = signer.signed.lock().get(host).filter(|(at, _)| at.elapsed() < REUSE_CERTIFICATE_FOR)
        {
            return Ok(config.clone());
        }
        let config = signer.sign(host)?;
        let mut signed = signer.signed.lock();
        if signed.len() >= MAX_KEPT_CERTIFICATES {
            signed.clear();
        }
        signed.insert(host.to_owned(), (Instant::now(), config.clone()));
        Ok(config)
    }
}

impl Signer {
    fn sign(&self, host: &str) -> anyhow::Result<ServerConfig> {
        let mut params = params("A host behind the Sandyard gateway", CERTIFICATE_DAYS);
        params.subject_alt_names = CertificateParams::new([host.to_owned()])?.subject_alt_names;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        // Python's strict verification asks for it.
        params.use_authority_key_identifier_extension = true;
        // The serial number comes from the key, and browsers refuse two certificates with the same one.
        let key = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?;
        let chain = vec![params.signed_by(&key, &self.issuer)?.der().clone(), self.certificate.clone()];
        let key = PrivatePkcs8KeyDer::from(key.serialize_der());
        let builder = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
        let mut config = builder.with_no_client_auth().with_single_cert(chain, key.into())?;
        (config.session_storage, config.send_tls13_tickets) = (Arc::new(NoServerSessionStorage {}), 0);
        Ok(config)
    }
}

pub fn provider() -> Arc<CryptoProvider> {
    CryptoProvider::get_default().expect("the program installs one at its start").clone()
}

fn params(name: &str, days: i64) -> CertificateParams {
    let day = |from_now: i64| {
        let date = (Timestamp::now() + SignedDuration::from_hours(24 * from_now)).to_zoned(TimeZone::UTC).date();
        date_time_ymd(date.year().into(), date.month().unsigned_abs(), date.day().unsigned_abs())
    };
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    (params.not_before, params.not_after) = (day(-1), day(days));
    params
}

/// The name is that of the stored certificate too, so it must never change.
fn authority_params() -> CertificateParams {
    let mut params = params("Sandyard egress gateway", AUTHORITY_DAYS);
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    params
}

/// Makes the Secret, unless another replica is first.
pub async fn create(api: Api<Secret>) {
    while let Err(error) = try_create(&api).await {
        tracing::warn!(%error, "cannot create the Secret {AUTHORITY_SECRET}");
        tokio::time::sleep(RETRY).await;
    }
}

async fn try_create(api: &Api<Secret>) -> anyhow::Result<()> {
    let key = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?;
    let certificate = authority_params().self_signed(&key)?;
    let entries = [(KEY_ENTRY.into(), key.serialize_pem()), (AUTHORITY_CERTIFICATE_ENTRY.into(), certificate.pem())];
    let labels = Some(BTreeMap::from([(labels::MANAGED_BY.into(), labels::MANAGER.into())]));
    let secret = Secret {
        metadata: ObjectMeta { name: Some(AUTHORITY_SECRET.into()), labels, ..ObjectMeta::default() },
        type_: Some("kubernetes.io/tls".into()),
        string_data: Some(entries.into()),
        ..Secret::default()
    };
    match api.create(&PostParams::default(), &secret).await {
        Ok(_) => Ok(()),
        Err(kube::Error::Api(status)) if status.code == 409 => Ok(()),
        Err(error) => Err(error.into()),
    }
}
