//! Session names, and the names of the Sandboxes that they stand for.

use http::HeaderMap;
use ring::digest::{SHA256, digest};
use sandyard_protocol::hello;

pub const HEADER: &str = "x-session-id";
/// The session of an MCP client that names none.
const DEFAULT: &str = "default_session";
pub const MAX_BYTES: usize = 1024;
const MAX_HINT_LENGTH: usize = 18;
const RANDOM_LENGTH: usize = 12;
const DIGEST_BYTES: usize = 12;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Session(String);

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SessionError {
    #[error("is empty")]
    Empty,
    #[error("is over the limit of {MAX_BYTES} bytes")]
    TooLong,
    #[error("is not UTF-8 text")]
    NotText,
}

impl Default for Session {
    fn default() -> Self {
        Self(DEFAULT.to_owned())
    }
}

impl Session {
    pub fn new(name: &[u8]) -> Result<Self, SessionError> {
        match name.len() {
            0 => Err(SessionError::Empty),
            1..=MAX_BYTES => Ok(Self(str::from_utf8(name).map_err(|_| SessionError::NotText)?.to_owned())),
            _ => Err(SessionError::TooLong),
        }
    }

    /// One whose name cannot be guessed.
    pub fn random() -> Self {
        Self(hello::nonce()[..RANDOM_LENGTH].to_owned())
    }

    /// The one that a request names.
    pub fn of_request(headers: &HeaderMap) -> Result<Option<Self>, SessionError> {
        headers.get(HEADER).map(|name| Self::new(name.as_bytes())).transpose()
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Every replica works out the same name, so the API server lets only one of them create it.
    /// It starts with a hint for people, and its digest tells sessions and teams apart. Stored: never change it.
    pub fn sandbox_name(&self, team: &str) -> String {
        let words = self.0.split(|letter: char| !letter.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
        let hint = words.collect::<Vec<_>>().join("-").to_ascii_lowercase();
        let hint = Some(hint[..hint.len().min(MAX_HINT_LENGTH)].trim_end_matches('-')).filter(|hint| !hint.is_empty());
        // A team's name has no slash.
        let digest = digest(&SHA256, [team, "/", &self.0].concat().as_bytes());
        format!("{}-{}", hint.unwrap_or("session"), hex::encode(&digest.as_ref()[..DIGEST_BYTES]))
    }
}
