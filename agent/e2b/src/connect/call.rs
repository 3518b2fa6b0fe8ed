//! What the headers of a call say.

use std::time::Duration;

use axum::http::HeaderMap;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use tokio::time::Instant;

use crate::error::{Kind, Result};

const DEFAULT_KEEPALIVE_SECONDS: u64 = 90;
/// The protocol allows ten digits.
const MAX_TIMEOUT_MILLIS: u64 = 9_999_999_999;

#[derive(Clone)]
pub struct Call {
    /// The account to act as. It is no credential.
    pub user: Option<String>,
    pub deadline: Deadline,
    pub keepalive_interval: Duration,
}

#[derive(Clone, Copy)]
pub struct Deadline(Option<Instant>);

impl Call {
    pub fn read(headers: &HeaderMap, media_type: &str) -> Result<Self> {
        let text = |name: &str| headers.get(name).and_then(|value| value.to_str().ok());
        let sent_type = text("content-type").and_then(|value| value.split(';').next()).unwrap_or_default().trim();
        if !sent_type.eq_ignore_ascii_case(media_type) {
            return Err(Kind::UnsupportedType.with(format!("this method takes {media_type}, not '{sent_type}'")));
        }
        let bad_timeout = || Kind::InvalidArgument.with("Connect-Timeout-Ms must be a number of at most ten digits");
        let parse_timeout = |millis: &str| millis.parse().ok().filter(|it: &u64| *it <= MAX_TIMEOUT_MILLIS);
        let timeout = text("connect-timeout-ms").map(|it| parse_timeout(it).ok_or_else(bad_timeout)).transpose()?;
        let keepalive = text("keepalive-ping-interval").and_then(|it| it.parse().ok()).filter(|it: &u64| *it > 0);
        Ok(Self {
            user: text("authorization").and_then(basic_user),
            deadline: Deadline(timeout.filter(|it| *it > 0).map(|it| Instant::now() + Duration::from_millis(it))),
            keepalive_interval: Duration::from_secs(keepalive.unwrap_or(DEFAULT_KEEPALIVE_SECONDS)),
        })
    }
}

/// The password is empty, and the name may hold a colon, as `user:group` does.
fn basic_user(authorization: &str) -> Option<String> {
    let (_, encoded) = authorization.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic"))?;
    // What cannot be decoded is kept, to be refused as an unknown user.
    let decoded = BASE64_STANDARD.decode(encoded.trim()).unwrap_or_else(|_| encoded.into());
    let pair = String::from_utf8_lossy(&decoded);
    Some(pair.rsplit_once(':').map_or(&*pair, |(name, _)| name).to_owned())
}

impl Deadline {
    /// Gives up on `work` once the deadline has passed, even if it is done by then.
    pub async fn limit<T>(self, work: impl Future<Output = T>) -> Result<T> {
        let Some(deadline) = self.0 else { return Ok(work.await) };
        tokio::select! {
            biased;
            () = tokio::time::sleep_until(deadline) => Err(Kind::DeadlineExceeded.with("context deadline exceeded")),
            done = work => Ok(done),
        }
    }
}
