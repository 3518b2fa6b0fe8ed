//! Keys, and what derives from them: root secret → key digest → ticket secret.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::mac;

/// The entry of the install's Secret that holds the [`RootSecret`].
pub const ROOT_SECRET_ENTRY: &str = "root-secret";
/// The entry of a generated Secret that holds an API key.
pub const API_KEY_ENTRY: &str = "api-key";
/// The annotation of a Sandbox whose value is the salt of [`TicketSecret::salted`]. Changing it ends every ticket.
pub const TICKET_SALT_ANNOTATION: &str = "sandyard.dev/ticket-salt";

/// 256 random bits as text, for a root secret or a signing key.
pub fn generate_secret() -> String {
    hex::encode(mac::random::<32>())
}

/// A new API key. The prefix lets secret scanners find it.
pub fn generate_key() -> String {
    format!("sy_{}", hex::encode(mac::random::<24>()))
}

/// Compares keys in constant time. White space around a key is no part of it, as files often end in a newline.
pub fn same_key(left: &[u8], right: &[u8]) -> bool {
    KeyHash::of(left).matches(&KeyHash::of(right))
}

/// A key in the form that [`same_key`] compares, for checking one key against many.
#[derive(Clone)]
pub struct KeyHash(Option<ring::digest::Digest>);

impl KeyHash {
    pub fn of(key: &[u8]) -> Self {
        let key = key.trim_ascii();
        Self((!key.is_empty()).then(|| ring::digest::digest(&ring::digest::SHA256, key)))
    }

    /// An empty key matches nothing.
    pub fn matches(&self, other: &Self) -> bool {
        self.0.as_ref().zip(other.0.as_ref()).is_some_and(|(own, other)| mac::equal(own.as_ref(), other.as_ref()))
    }
}

/// Known to the operator, and to no sandbox.
#[derive(Clone)]
pub struct RootSecret(Box<ring::hmac::Key>);

impl RootSecret {
    pub fn new(bytes: &[u8]) -> Self {
        Self(mac::prepare(bytes.trim_ascii()).into())
    }

    pub fn key_digest(&self, sandbox_uid: &str, key: &[u8]) -> KeyDigest {
        KeyDigest(mac::sign_with(&self.0, "key digest", &[sandbox_uid.as_bytes(), key.trim_ascii()]))
    }

    /// The first key of a sandbox that has a reserved pod. The ingress needs its digest before status has that.
    pub fn first_key(&self, sandbox_uid: &str) -> String {
        format!("sy_{}", hex::encode(&self.derive("first key", &[sandbox_uid.as_bytes()])[..24]))
    }

    pub fn first_key_digest(&self, sandbox_uid: &str) -> KeyDigest {
        self.key_digest(sandbox_uid, self.first_key(sandbox_uid).as_bytes())
    }

    pub fn key_matches(&self, sandbox_uid: &str, key: &[u8], digest: &KeyDigest) -> bool {
        mac::equal(&self.key_digest(sandbox_uid, key).0, &digest.0)
    }

    /// The UID takes part, so that a digest copied into another Sandbox's status yields nothing.
    pub fn ticket_secret(&self, sandbox_uid: &str, digest: &KeyDigest) -> TicketSecret {
        TicketSecret(mac::sign_with(&self.0, "ticket secret", &[sandbox_uid.as_bytes(), &digest.0]))
    }

    pub(crate) fn derive(&self, purpose: &str, fields: &[&[u8]]) -> [u8; 32] {
        mac::sign_with(&self.0, purpose, fields)
    }

    /// A short name for secret content, safe to publish.
    pub fn fingerprint(&self, fields: &[&[u8]]) -> String {
        hex::encode(&mac::sign_with(&self.0, "fingerprint", fields)[..12])
    }
}

/// Stands for a key in a Sandbox's status, as hex. It reveals nothing without the root secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct KeyDigest([u8; 32]);

impl KeyDigest {
    pub fn from_hex(text: &str) -> Option<Self> {
        hex::FromHex::from_hex(text).ok().map(Self)
    }

    pub fn to_hex(&self) -> String {
        hex::encode(self.0)
    }
}

/// Signs and checks one sandbox's tickets. It changes with the key.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct TicketSecret(#[serde(with = "hex_bytes")] pub(crate) [u8; 32]);

impl TicketSecret {
    /// For a standalone agent, so that its tickets outlast a restart and end with the key.
    pub fn from_key(key: &[u8]) -> Self {
        Self(mac::sign(key.trim_ascii(), "standalone ticket secret", &[]))
    }

    /// Another secret for each salt, and this one for none.
    pub fn salted(self, salt: Option<&str>) -> Self {
        match salt {
            Some(salt) => Self(mac::sign(&self.0, "salted ticket secret", &[salt.as_bytes()])),
            None => self,
        }
    }

    pub fn random() -> Self {
        Self(mac::random())
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}

impl fmt::Debug for TicketSecret {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("TicketSecret(..)")
    }
}

mod hex_bytes {
    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    pub fn serialize<S: Serializer>(bytes: &[u8; 32], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&hex::encode(bytes))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<[u8; 32], D::Error> {
        hex::FromHex::from_hex(String::deserialize(deserializer)?).map_err(Error::custom)
    }
}
