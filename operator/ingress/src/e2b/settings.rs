//! What a Sandbox that was made through E2B's API has beyond any other, and the deadlines that follow from it.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use sandyard_crds::{FILES_KEPT, Pause, PauseMode, READY, Span};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::network;
use super::tokens::Tokens;
use crate::auth::Checker;
use crate::keyring::Keyring;
use crate::record::{Record, Stored};

pub const ANNOTATION: &str = "sandyard.dev/e2b";

/// One version of an E2B sandbox.
pub struct Settings {
    pub id: Box<str>,
    pub config: SandboxConfig,
    pub pause: Option<Pause>,
    /// Set once a pause is complete.
    pub pause_mode: Option<PauseMode>,
    /// Whether status reports the current spec.
    pub is_observed: bool,
    /// Why files would not come back in a new pod, if they would not.
    pub files_not_kept: Option<Box<str>>,
    pub disk: Option<Box<str>>,
    /// When its `ttl` ends.
    deleted_at: Option<Timestamp>,
    tokens: OnceLock<Option<Arc<Tokens>>>,
}

/// The annotation's content. It is stored: add to it, and change nothing.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct SandboxConfig {
    pub id: String,
    pub template_id: String,
    pub alias: Option<String>,
    /// When the present or the last run began.
    pub started_at: Timestamp,
    /// When that run ends, or ended.
    pub end_at: Timestamp,
    /// The seconds that a run was first given, which an automatic resume gives again.
    pub timeout: u32,
    pub auto_pause: bool,
    pub auto_pause_drops_memory: bool,
    pub auto_resume: bool,
    /// The seconds for which it is kept while paused. `None` is forever.
    pub retention: Option<u32>,
    /// When the retention was changed, if that was during the current pause.
    pub retained_from: Option<Timestamp>,
    /// Succeeds once the start command has done its work.
    pub ready_command: Option<String>,
    pub public: bool,
    pub mask_request_host: Option<String>,
    /// As the caller gave it, without the values of headers.
    pub egress: network::Rules,
    /// A digest of the request that made it, if that had an idempotency key.
    pub request: Option<String>,
}

impl SandboxConfig {
    pub fn begin_run(&mut self, now: Timestamp, seconds: u32) {
        // As the API shows it, so that a caller can filter by what it has read.
        self.started_at = Timestamp::from_millisecond(now.as_millisecond()).unwrap_or(now);
        (self.end_at, self.retained_from) = (after(now, seconds), None);
    }

    /// When the sandbox is deleted if it is paused at the end of its run.
    pub fn expires_at(&self) -> Option<Timestamp> {
        Some(after(self.retained_from.unwrap_or(self.end_at), self.retention?))
    }

    /// The spec's `pause` while the sandbox runs.
    pub fn planned_pause(&self) -> Option<Pause> {
        self.auto_pause.then(|| Pause {
            at: Some(Time(whole_second_after(self.end_at))),
            keep_processes: Some(!self.auto_pause_drops_memory),
        })
    }

    /// The spec's `ttl`, which counts from the Sandbox's creation.
    pub fn ttl(&self, created_at: Timestamp, is_paused: bool) -> Span {
        let deleted_at = if is_paused || self.auto_pause { self.expires_at() } else { Some(self.end_at) };
        deleted_at.map_or_else(never, |deleted_at| {
            let seconds = whole_second_after(deleted_at).as_second() - created_at.as_second();
            Duration::from_secs(seconds.try_into().unwrap_or(0)).into()
        })
    }

    pub fn to_annotation(&self) -> String {
        serde_json::to_string(self).expect("terms are plain data")
    }
}

impl Settings {
    pub fn read(stored: &Stored) -> Option<Self> {
        let config: SandboxConfig =
            serde_json::from_str(stored.metadata.annotations.as_ref()?.get(ANNOTATION)?).ok()?;
        let condition = |kind: &str| {
            let mut conditions = stored.status["conditions"].as_array().into_iter().flatten();
            conditions.find(|condition| condition["type"] == kind).unwrap_or(&Value::Null)
        };
        let files = condition(FILES_KEPT);
        let limit = "/resources/limits/ephemeral-storage";
        let disk = stored.spec.pointer(limit).or_else(|| stored.status["template"].pointer(limit));
        let ttl = stored.spec["ttl"].as_str().and_then(|ttl| Span(ttl.to_owned()).length().ok()?);
        let created_at = stored.metadata.creation_timestamp.as_ref()?.0;
        Some(Self {
            deleted_at: ttl.and_then(|ttl| created_at.checked_add(ttl).ok()),
            id: config.id.as_str().into(),
            config,
            pause: Pause::deserialize(&stored.spec["pause"]).ok(),
            pause_mode: PauseMode::deserialize(&stored.status["pauseMode"]).ok(),
            is_observed: condition(READY)["observedGeneration"].as_i64() >= stored.metadata.generation,
            files_not_kept: (files["reason"] == "FilesNotKept")
                .then(|| files["message"].as_str().unwrap_or_default().into()),
            disk: disk.map(|disk| disk.as_str().map_or_else(|| disk.to_string().into(), Box::from)),
            tokens: OnceLock::new(),
        })
    }

    pub fn is_paused(&self, now: Timestamp) -> bool {
        self.pause.as_ref().is_some_and(|pause| pause.at.as_ref().is_none_or(|at| at.0 <= now))
    }

    /// Whether its time is up, so that the controller is about to delete it. Someone may have given it more by hand.
    pub fn has_ended(&self, now: Timestamp) -> bool {
        self.pause.is_none() && self.config.end_at <= now && self.deleted_at.is_some_and(|time| time <= after(now, 2))
    }
}

/// Only for a sandbox that was found by its E2B id.
pub(super) fn of(sandbox: &Record) -> &Settings {
    sandbox.e2b.as_deref().expect("a sandbox with an E2B id has settings")
}

/// `None` until the sandbox has a key, and from a change of its team's key until it has followed.
pub(super) fn tokens(keyring: &Keyring, sandbox: &Record) -> Option<Arc<Tokens>> {
    cached_tokens(keyring, sandbox).filter(|_| keyring.has_current_tickets(sandbox)).cloned()
}

/// They may have ended with the team's key.
pub(super) fn cached_tokens<'a>(keyring: &Keyring, sandbox: &'a Record) -> Option<&'a Arc<Tokens>> {
    let settings = sandbox.e2b.as_deref()?;
    let derive = || Some(Arc::new(Tokens::derive(&settings.id, &Checker::new(keyring, sandbox).ticket_secret()?)));
    settings.tokens.get_or_init(derive).as_ref()
}

pub fn never() -> Span {
    Span("never".to_owned())
}

pub fn after(time: Timestamp, seconds: u32) -> Timestamp {
    time.saturating_add(Duration::from_secs(seconds.into())).expect("a duration has no calendar units")
}

/// Kubernetes keeps whole seconds, and a deadline must never come early.
fn whole_second_after(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second() + i64::from(time.subsec_nanosecond() > 0)).unwrap_or(time)
}
