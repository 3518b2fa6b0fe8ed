//! Lengths of time, and the three that bound a sandbox's life.

use std::borrow::Cow;
use std::time::Duration;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

const NEVER: &str = "never";
const UNITS: [(char, u64); 4] = [('d', 86_400), ('h', 3_600), ('m', 60), ('s', 1)];
/// Longer spans count as this, so that no deadline overflows a timestamp.
const LONGEST: Duration = Duration::from_secs(100 * 365 * 86_400);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Lifetime {
    /// The sandbox sleeps after this long with no activity, and the next request wakes it. Write a duration of at least
    /// `5s`, such as `90s`, `1h30m` or `7d`. Set it to `never` to turn off a timeout that the template sets.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub idle_timeout: Option<Span>,
    /// The sandbox is deleted after this long with no activity, whether it is awake or asleep.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub delete_after_idle: Option<Span>,
    /// The sandbox is deleted this long after its creation. Increase it to extend the sandbox's life.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ttl: Option<Span>,
}

/// A duration such as `90s`, `1h30m` or `7d`, or `never`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span(pub String);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a duration such as 90s, 1h30m, 7d or never")]
pub struct DurationError(String);

impl Span {
    /// `None` for `never`.
    pub fn length(&self) -> Result<Option<Duration>, DurationError> {
        if self.0 == NEVER {
            return Ok(None);
        }
        let part = |part: &str| {
            let (digits, scale) = UNITS.iter().find_map(|(unit, scale)| Some((part.strip_suffix(*unit)?, scale)))?;
            let count: u64 = digits.parse().ok().filter(|_| !digits.starts_with('+'))?;
            Some(count.saturating_mul(*scale))
        };
        let mut parts = self.0.split_inclusive(|letter: char| letter.is_ascii_alphabetic());
        let seconds = parts.try_fold(0, |sum: u64, text| Some(sum.saturating_add(part(text)?)));
        let length = seconds.filter(|seconds| *seconds > 0).ok_or_else(|| DurationError(self.0.clone()))?;
        Ok(Some(Duration::from_secs(length).min(LONGEST)))
    }
}

impl From<Duration> for Span {
    fn from(length: Duration) -> Self {
        let mut left = length.clamp(Duration::from_secs(1), LONGEST).as_secs();
        let parts = UNITS.iter().filter_map(|(unit, scale)| {
            let count = left / scale;
            left %= scale;
            (count > 0).then(|| format!("{count}{unit}"))
        });
        Self(parts.collect())
    }
}

impl JsonSchema for Span {
    fn schema_name() -> Cow<'static, str> {
        "Span".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "type": "string",
            "maxLength": 32,
            "x-kubernetes-validations": [{
                "rule": "self == 'never' || (self.matches('^([0-9]{1,10}[dhms])+$') && self.matches('[1-9]'))",
                "message": "must be a duration such as 90s, 1h30m or 7d, or the word never",
            }],
        })
    }
}
