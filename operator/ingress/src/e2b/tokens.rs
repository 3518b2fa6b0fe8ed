//! A sandbox's two tokens, and the signatures of URLs.
//!
//! A token is `{id}.{digits}`, so it names its sandbox. It derives from the sandbox's ticket secret: it is stored
//! nowhere, outlasts a pause, and ends when the team's key changes.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use http::{HeaderName, Method};
use ring::{digest, hmac};
use sandyard_protocol::secrets::TicketSecret;
use serde::Deserialize;
use subtle::ConstantTimeEq;

pub const ACCESS_HEADER: HeaderName = HeaderName::from_static("x-access-token");
pub const TRAFFIC_HEADER: HeaderName = HeaderName::from_static("e2b-traffic-access-token");
const TOKEN_BYTES: usize = 24;

pub struct Tokens {
    /// Opens envd and the interpreter.
    pub access: String,
    /// Opens the interpreter and the sandbox's ports.
    pub traffic: String,
}

impl Tokens {
    pub fn derive(id: &str, secret: &TicketSecret) -> Self {
        let key = hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes());
        let token = |purpose: &str| {
            format!("{id}.{}", hex::encode(&hmac::sign(&key, purpose.as_bytes()).as_ref()[..TOKEN_BYTES]))
        };
        Self { access: token("e2b access token"), traffic: token("e2b traffic token") }
    }
}

pub fn sandbox_id(token: &str) -> Option<&str> {
    Some(token.split_once('.')?.0)
}

pub fn matches(given: Option<&str>, expected: &str) -> bool {
    given.is_some_and(|given| given.as_bytes().ct_eq(expected.as_bytes()).into())
}

/// The signature in a URL of `/files`: a hash of what the URL does, and of the access token.
pub struct Signature {
    /// Has read all that comes before the token, so that trying a further token costs the same for any path.
    prefix: digest::Context,
    expiration: Option<i64>,
    given: Vec<u8>,
}

impl Signature {
    /// The errors are envd's own words.
    pub fn read(method: &Method, query: &str) -> Result<Self, &'static str> {
        #[derive(Deserialize)]
        struct Query {
            #[serde(default)]
            path: String,
            #[serde(default)]
            username: String,
            signature: Option<String>,
            signature_expiration: Option<i64>,
        }
        let query: Query = serde_urlencoded::from_str(query).map_err(|_| "invalid signature")?;
        // An unescaped plus sign arrives as a space.
        let signature = query.signature.ok_or("missing signature query parameter")?.replace(' ', "+");
        let given = signature.strip_prefix("v1_").and_then(|text| STANDARD_NO_PAD.decode(text).ok());
        let operation = if matches!(*method, Method::GET | Method::HEAD) { "read" } else { "write" };
        let mut prefix = digest::Context::new(&digest::SHA256);
        prefix.update(format!("{}:{operation}:{}:", query.path, query.username).as_bytes());
        Ok(Self { prefix, expiration: query.signature_expiration, given: given.ok_or("invalid signature")? })
    }

    pub fn is_by(&self, access_token: &str) -> bool {
        let mut hash = self.prefix.clone();
        hash.update(access_token.as_bytes());
        if let Some(expiration) = self.expiration {
            hash.update(format!(":{expiration}").as_bytes());
        }
        hash.finish().as_ref().ct_eq(&self.given).into()
    }

    pub fn has_expired(&self, now: i64) -> bool {
        self.expiration.is_some_and(|expiration| expiration < now)
    }
}
