//! Why a connection or a request does not go through.

use sandyard_protocol::egress::tunnel::{Answer, Outcome};

#[derive(Clone, Debug)]
pub struct Refusal {
    pub outcome: Outcome,
    /// One fixed word, for the log and as a metric's label.
    pub reason: &'static str,
    /// Whole sentences for the sandbox's user. They never hold a header's value.
    pub message: String,
}

impl Refusal {
    pub fn blocked(reason: &'static str, message: impl Into<String>) -> Self {
        Self { outcome: Outcome::Blocked, reason, message: message.into() }
    }

    pub fn failed(reason: &'static str, message: impl Into<String>) -> Self {
        Self { outcome: Outcome::Failed, reason, message: message.into() }
    }

    pub fn answer(&self) -> Answer {
        Answer { outcome: self.outcome, message: Some(self.message.clone()) }
    }
}
