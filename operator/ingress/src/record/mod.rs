//! The small projection of each Sandbox that the ingress caches.

mod member;

use std::net::IpAddr;
use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use k8s_openapi::jiff::Timestamp;
use sandyard_crds::{Phase, READY, Reason, Span};
use sandyard_protocol::secrets::{KeyDigest, TICKET_SALT_ANNOTATION};
use sandyard_protocol::ticket::Ticket;
use sandyard_protocol::{host, pod};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::address::HostId;
use crate::limits::Load;
use crate::upstream::Route;
pub use member::*;

const MAX_MESSAGE_BYTES: usize = 1024;

/// A Sandbox as stored. Its fields are read one by one, so that no content can break the watch.
#[derive(Clone, Debug, Serialize, Deserialize, kube::Resource)]
#[resource(inherit = sandyard_crds::Sandbox)]
pub struct Stored {
    pub metadata: ObjectMeta,
    #[serde(default)]
    pub spec: Value,
    #[serde(default)]
    pub status: Value,
}

/// One version of a Sandbox. `route` and `load` carry over from one version to the next.
pub struct Record {
    /// `{namespace}/{name}`.
    pub key: Arc<str>,
    pub uid: Box<str>,
    pub id: HostId,
    /// The first label of its own host.
    pub label: Box<str>,
    pub digest: Option<KeyDigest>,
    /// Of its ticket secret.
    pub salt: Option<Box<str>>,
    pub phase: Phase,
    /// Of the `Ready` condition.
    pub reason: Reason,
    pub message: Box<str>,
    /// The message while it is ready, which reports its container's restarts.
    pub restarts: Box<str>,
    /// Its owner has suspended or paused it, so no request wakes it.
    pub suspended: bool,
    /// It is `suspended` by `spec.pause` alone.
    pub paused: bool,
    pub can_sleep: bool,
    pub wake_requested: bool,
    /// Its reserved pod answers, and the controller has yet to write the status that this record shows.
    pub is_provisional: bool,
    pub member: Option<Box<Member>>,
    pub e2b: Option<Box<crate::e2b::Settings>>,
    pub(crate) route: Option<Arc<Route>>,
    pub(crate) load: Arc<Load>,
}

impl Stored {
    pub fn key(&self) -> String {
        let part = |part: &Option<String>| part.clone().unwrap_or_default();
        format!("{}/{}", part(&self.metadata.namespace), part(&self.metadata.name))
    }

    /// A field of the spec, or else of the template as the controller last saw it.
    fn setting(&self, pointer: &str) -> Option<&Value> {
        self.spec.pointer(pointer).or_else(|| self.status["template"].pointer(pointer))
    }

    pub(crate) fn seconds(&self, pointer: &str) -> Option<u64> {
        Some(Span(self.setting(pointer)?.as_str()?.to_owned()).length().ok()??.as_secs())
    }

    fn annotation(&self, name: &str) -> Option<Box<str>> {
        Some(self.metadata.annotations.as_ref()?.get(name)?.as_str().into())
    }

    fn condition(&self, kind: &str) -> &Value {
        let mut conditions = self.status["conditions"].as_array().into_iter().flatten();
        conditions.find(|condition| condition["type"] == kind).unwrap_or(&Value::Null)
    }

    /// A pause that is set for later counts once its time has come, by our clock or the controller's.
    fn is_paused(&self) -> bool {
        let (pause, ready) = (&self.spec["pause"], self.condition(READY));
        let is_due =
            pause["at"].as_str().and_then(|at| at.parse().ok()).is_none_or(|at: Timestamp| at <= Timestamp::now());
        let has_begun = matches!(reason_of(ready), Some(Reason::Pausing | Reason::Paused))
            && ready["observedGeneration"].as_i64() == self.metadata.generation;
        pause.is_object() && (is_due || has_begun)
    }
}

fn reason_of(condition: &Value) -> Option<Reason> {
    Reason::ALL.iter().copied().find(|reason| condition["reason"] == reason.as_str())
}

fn message_of(condition: &Value) -> &str {
    let message = condition["message"].as_str().unwrap_or_default();
    &message[..message.floor_char_boundary(MAX_MESSAGE_BYTES)]
}

impl Record {
    pub fn read(stored: &Stored, in_fleet: bool) -> Self {
        let status = &stored.status;
        let uid = stored.metadata.uid.as_deref().unwrap_or_default();
        let ready = stored.condition(READY);
        let message = message_of(ready);
        let (message, restarts) = if ready["status"] == "True" { ("", message) } else { (message, "") };
        let address = status["podIP"].as_str().and_then(|address| address.parse::<IpAddr>().ok());
        let port = u16::deserialize(&status["agentPort"]).unwrap_or(pod::API_PORT);
        let pod_name = status["podName"].as_str().unwrap_or_default();
        let (suspended, paused) = (stored.spec["suspended"] == true, stored.is_paused());
        let member = in_fleet.then(|| Member::read(stored)).flatten().map(Box::new);
        Self {
            key: stored.key().into(),
            uid: uid.into(),
            id: HostId::of(uid),
            label: host::label(stored.metadata.name.as_deref().unwrap_or_default(), uid).into(),
            digest: status["keyDigest"].as_str().and_then(KeyDigest::from_hex),
            salt: stored.annotation(TICKET_SALT_ANNOTATION),
            phase: Phase::deserialize(&status["phase"]).unwrap_or(Phase::Pending),
            reason: reason_of(ready).unwrap_or(Reason::Starting),
            message: message.into(),
            restarts: restarts.into(),
            suspended: suspended || paused,
            paused: paused && !suspended,
            can_sleep: stored.seconds("/idleTimeout").is_some(),
            wake_requested: !status["wakeRequestedAt"].is_null(),
            is_provisional: false,
            e2b: member.as_ref().and_then(|_| crate::e2b::Settings::read(stored)).map(Box::new),
            member,
            route: address.map(|address| Arc::new(Route::new(address, port, pod_name))),
            load: Arc::default(),
        }
    }

    /// Takes over the counts of the version before, and its connections if they still lead to the right pod and key.
    pub(crate) fn inherit_from(&mut self, earlier: &Self) {
        self.load = earlier.load.clone();
        if self.digest == earlier.digest && self.salt == earlier.salt && self.route == earlier.route {
            self.route.clone_from(&earlier.route);
        }
    }

    pub fn namespace_and_name(&self) -> (&str, &str) {
        self.key.split_once('/').unwrap_or_default()
    }

    pub fn team(&self) -> Option<&str> {
        self.member.as_ref().map(|member| &*member.team)
    }

    /// Whether the ticket comes from a sign-in on the fleet page that has ended.
    pub fn is_signed_out(&self, ticket: &Ticket) -> bool {
        self.member.as_ref().is_some_and(|member| member.signed_out.contains(&ticket.expires_at))
    }

    /// Why it is not ready, for a caller who has shown a credential.
    pub fn explanation(&self) -> String {
        if self.message.is_empty() {
            self.reason.as_str().to_owned()
        } else {
            format!("{}: {}", self.reason.as_str(), self.message)
        }
    }
}
