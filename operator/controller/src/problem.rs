//! A reason and a message for conditions and Events, as `kubectl describe` shows them.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use k8s_openapi::jiff::Timestamp;
use sandyard_crds::Reason;

/// Events take 1 kB at most.
const MAX_MESSAGE_BYTES: usize = 1000;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Problem {
    pub reason: Reason,
    pub message: String,
}

impl Problem {
    pub fn new(reason: Reason, message: impl Into<String>) -> Self {
        let mut message = message.into();
        message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
        Self { reason, message }
    }

    /// For text from a pod, which is not trusted. Line breaks stay, as they can be a command's output.
    pub fn quoting(reason: Reason, text: &str) -> Self {
        Self::new(reason, text.replace(|letter: char| letter.is_control() && letter != '\n', " "))
    }

    /// What a condition says.
    pub fn of(condition: &Condition) -> Option<Self> {
        let reason = Reason::ALL.iter().find(|reason| reason.as_str() == condition.reason)?;
        Some(Self::new(*reason, &*condition.message))
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(Reason::InvalidSpec, message)
    }

    /// `attempt` reads as "cannot {attempt}".
    pub fn from_api(attempt: &str, error: &kube::Error) -> Self {
        let kube::Error::Api(status) = error else {
            return Self::new(Reason::ApiError, format!("cannot {attempt}: {error}"));
        };
        // A webhook or an admission policy chooses its own code, and may allow the request later.
        let is_denial = ["denied the request", "denied request"].iter().any(|words| status.message.contains(words));
        let reason = match status.code {
            _ if is_denial => Reason::Forbidden,
            400 | 422 => Reason::InvalidSpec,
            403 if status.message.contains("because it is being terminated") => Reason::Stopping,
            403 if status.message.contains("quota") => Reason::QuotaExceeded,
            403 => Reason::Forbidden,
            409 if status.is_already_exists() => Reason::NameConflict,
            _ => Reason::ApiError,
        };
        Self::new(reason, format!("cannot {attempt}: {}", status.message))
    }

    /// Only an edit can fix it, so retrying is pointless.
    pub fn is_final(&self) -> bool {
        self.reason == Reason::InvalidSpec
    }

    /// The condition `kind` with this reason. It keeps its transition time while its status stays.
    pub fn condition(
        &self,
        kind: &str,
        holds: bool,
        generation: Option<i64>,
        old: &[Condition],
        now: Timestamp,
    ) -> Condition {
        let status = if holds { "True" } else { "False" };
        let unchanged = old.iter().find(|old| old.type_ == kind && old.status == status);
        Condition {
            type_: kind.to_owned(),
            status: status.to_owned(),
            reason: self.reason.as_str().to_owned(),
            message: self.message.clone(),
            observed_generation: generation,
            last_transition_time: unchanged.map_or_else(|| stored(now), |old| old.last_transition_time.clone()),
        }
    }
}

/// A time as the API server keeps it, so that a status compares equal to what was written.
pub fn stored(time: Timestamp) -> Time {
    Time(Timestamp::from_second(time.as_second()).unwrap_or(time))
}
