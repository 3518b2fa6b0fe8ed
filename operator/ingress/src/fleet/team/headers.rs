//! The header values that callers give. Each sandbox owns a Secret with its values, which is deleted with it.
//!
//! The ingress may read no Secret, yet a fork needs the same values. So the Sandbox also has an encrypted copy.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::{DeleteParams, ObjectMeta, PostParams};
use kube::{Api, Resource};
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::digest::{SHA256, digest};
use sandyard_crds::{KeyRef, Sandbox};
use sandyard_protocol::hello;

use super::{OWN_PREFIX, Team, name_in, refusal, with_api_timeout};
use crate::record::{Stored, TEAM_LABEL};
use crate::refusal::Refusal;

/// The annotation that holds the Secret's name and the encrypted copy.
pub const HEADERS_ANNOTATION: &str = "sandyard.dev/header-values";
const MAX_VALUES_KIB: usize = 32;

/// The content of one Secret. Its name is new for each set of values.
pub struct HeaderValues {
    pub secret: String,
    pub values: BTreeMap<String, String>,
}

impl HeaderValues {
    pub fn new() -> Self {
        Self { secret: format!("{OWN_PREFIX}headers-{}", hello::nonce()), values: BTreeMap::new() }
    }

    pub fn add(&mut self, value: &str) -> KeyRef {
        let key = format!("value-{}", self.values.len());
        self.values.insert(key.clone(), value.to_owned());
        KeyRef { name: self.secret.clone(), key, optional: None }
    }
}

/// The name of the Secret that holds a sandbox's values.
pub fn secret_of(stored: &Stored) -> Option<&str> {
    Some(sealed_copy(stored)?.0)
}

fn sealed_copy(stored: &Stored) -> Option<(&str, &str)> {
    stored.metadata.annotations.as_ref()?.get(HEADERS_ANNOTATION)?.split_once(' ')
}

impl Team {
    /// The value of [`HEADERS_ANNOTATION`], if there are any values.
    pub(super) fn seal_headers(&self, headers: &HeaderValues) -> Result<Option<String>, Refusal> {
        if headers.values.is_empty() {
            return Ok(None);
        }
        let mut text = serde_json::to_vec(&headers.values).expect("they are text");
        if text.len() > MAX_VALUES_KIB << 10 {
            return Err(Refusal::bad_request(format!("network has over {MAX_VALUES_KIB} KiB of header values")));
        }
        let (key, nonce) = self.cipher(&headers.secret);
        key.seal_in_place_append_tag(nonce, Aad::empty(), &mut text).expect("it is short");
        Ok(Some(format!("{} {}", headers.secret, hex::encode(text))))
    }

    /// `None` if it has no copy, or the root secret has changed since.
    pub(super) fn open_headers(&self, stored: &Stored) -> Option<HeaderValues> {
        let (secret, sealed) = sealed_copy(stored)?;
        let ((key, nonce), mut sealed) = (self.cipher(secret), hex::decode(sealed).ok()?);
        let values = serde_json::from_slice(key.open_in_place(nonce, Aad::empty(), &mut sealed).ok()?).ok()?;
        Some(HeaderValues { secret: secret.to_owned(), values })
    }

    /// Each Secret's name gives a key that encrypts one text, so the nonce can be fixed.
    fn cipher(&self, secret: &str) -> (LessSafeKey, Nonce) {
        let root = self.gateway.keyring.root();
        let half = |part: &[u8]| root.fingerprint(&[b"header values", part, self.name.as_bytes(), secret.as_bytes()]);
        let key = digest(&SHA256, [half(b"1"), half(b"2")].concat().as_bytes());
        let key = UnboundKey::new(&CHACHA20_POLY1305, key.as_ref()).expect("a digest has the length of a key");
        (LessSafeKey::new(key), Nonce::assume_unique_for_key([0; NONCE_LEN]))
    }

    pub(super) async fn store_headers(&self, headers: &HeaderValues, key: &str, uid: &str) -> Result<(), Refusal> {
        if headers.values.is_empty() {
            return Ok(());
        }
        let owner = OwnerReference {
            api_version: Sandbox::api_version(&()).into(),
            kind: Sandbox::kind(&()).into(),
            name: name_in(key).to_owned(),
            uid: uid.to_owned(),
            ..OwnerReference::default()
        };
        let metadata = ObjectMeta {
            name: Some(headers.secret.clone()),
            labels: Some([(TEAM_LABEL.to_owned(), self.name.to_string())].into()),
            owner_references: Some(vec![owner]),
            ..ObjectMeta::default()
        };
        let secret = Secret { metadata, string_data: Some(headers.values.clone()), ..Secret::default() };
        with_api_timeout(self.secrets().create(&PostParams::default(), &secret)).await?.map(drop).map_err(refusal)
    }

    /// For a Secret that its sandbox no longer uses. If this fails, it goes with the sandbox.
    pub(super) async fn discard_headers(&self, secret: &str) {
        let outcome = with_api_timeout(self.secrets().delete(secret, &DeleteParams::default())).await;
        if let Err(error) = outcome.and_then(|deleted| deleted.map_err(refusal)) {
            tracing::warn!(%error, secret, "cannot delete header values that were replaced");
        }
    }

    fn secrets(&self) -> Api<Secret> {
        Api::namespaced(self.gateway.client.clone(), &self.fleet.namespace)
    }
}
