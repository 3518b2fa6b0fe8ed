//! What the fleet keeps of each of its sandboxes, and the labels and annotations that it stores them in.

use std::collections::BTreeMap;

use k8s_openapi::jiff::Timestamp;
use sandyard_crds::{FILES_KEPT, Quantity, READY, Reason, Resources, STARTED};
use serde_json::Value;

use super::{Stored, message_of, reason_of};
use crate::fleet::usage::Usage;

/// The label that names the entry of the fleet key's Secret whose key made a sandbox or snapshot.
pub const TEAM_LABEL: &str = sandyard_crds::labels::TEAM;
/// The label of a Sandbox that was created with `resources` or `network`. The admission policy then reads its template.
pub const CUSTOMIZED_LABEL: &str = "sandyard.dev/customized";
/// The annotation that holds the session name, which is also the `sandbox_id` of `/api/sandboxes`.
pub const SESSION_ANNOTATION: &str = "sandyard.dev/session";
/// The annotation that holds the `name` given to `container_create`, or to a snapshot.
pub const TITLE_ANNOTATION: &str = "sandyard.dev/title";
/// The annotation that `container_stop` leaves, so that the session's next call resumes the sandbox.
/// It holds the generation that the stop produced, and counts at no other: no call may undo a later suspend.
pub const STOPPED_ANNOTATION: &str = "sandyard.dev/stopped";
/// The annotation that names the session whose call made another session's sandbox.
pub const MADE_BY_ANNOTATION: &str = "sandyard.dev/made-by";
pub const THREAD_ANNOTATION: &str = "sandyard.dev/thread-id";
pub const USER_ANNOTATION: &str = "sandyard.dev/user-id";
/// The annotation that holds the caller's metadata, as a JSON object. Labels could not hold any text.
pub const METADATA_ANNOTATION: &str = "sandyard.dev/metadata";
/// The annotation that holds the template's `resources` as JSON, which count until status has the template.
pub const FIRST_RESOURCES_ANNOTATION: &str = "sandyard.dev/first-resources";
/// The annotation that holds the fingerprint of the team's key under which the sandbox's tickets have no salt.
pub const FIRST_KEY_ANNOTATION: &str = "sandyard.dev/first-fleet-key";
/// Followed by a time, it is an annotation that ends the tickets which expire at that second.
pub const SIGNED_OUT_PREFIX: &str = "signed-out.sandyard.dev/";
/// The ticket salt of a sandbox whose team has no key.
const NO_KEY: &str = "none";

pub struct Member {
    pub team: Box<str>,
    pub session: Box<str>,
    pub title: Option<Box<str>>,
    pub made_by: Option<Box<str>>,
    pub thread_id: Option<Box<str>>,
    pub user_id: Option<Box<str>>,
    pub metadata: BTreeMap<String, String>,
    pub first_key: Option<Box<str>>,
    pub signed_out: Box<[u64]>,
    pub has_workspace: bool,
    /// Whether its whole file system would come back in a new pod.
    pub keeps_files: bool,
    /// Whether it is known that its files are never saved, as against not yet or not just now.
    pub never_keeps_files: bool,
    /// Why it does not keep them.
    pub files_message: Box<str>,
    /// The snapshot that its files started from, once the controller has applied it.
    pub snapshot: Option<Box<str>>,
    /// The `spec.restoreCount` that the controller has applied.
    pub restore_count: i64,
    pub start_command_failure: Option<Box<str>>,
    pub stopped: bool,
    pub generation: i64,
    /// The generation that the `Ready` condition is about.
    pub observed_generation: i64,
    pub template: Option<Box<str>>,
    pub image: Option<Box<str>>,
    /// The image in its own spec.
    pub chosen_image: Option<Box<str>>,
    pub cpu: Option<Box<str>>,
    pub memory: Option<Box<str>>,
    /// What it counts for in its team's limits.
    pub size: Usage,
    /// What the team had when this one appeared or last grew, itself included. Every replica sees the same order.
    pub place: Usage,
    pub created_at: Timestamp,
    pub last_activity: Option<Timestamp>,
    pub expires_at: Option<Timestamp>,
    pub ttl_seconds: Option<u64>,
    pub idle_seconds: Option<u64>,
    pub delete_after_idle_seconds: Option<u64>,
}

impl Member {
    pub(super) fn read(stored: &Stored) -> Option<Self> {
        let Stored { metadata, spec, status } = stored;
        let annotation = |name| stored.annotation(name);
        let names = metadata.annotations.iter().flat_map(|annotations| annotations.keys());
        let time = |name: &str| status[name].as_str()?.parse().ok();
        let generation = metadata.generation.unwrap_or_default();
        let stopped_at = annotation(STOPPED_ANNOTATION).and_then(|text: Box<str>| text.parse::<i64>().ok());
        let (kept, started) = (stored.condition(FILES_KEPT), stored.condition(STARTED));
        let resources = match stored.setting("/resources") {
            None if status["template"].is_null() => {
                annotation(FIRST_RESOURCES_ANNOTATION).and_then(|json| serde_json::from_str(&json).ok())
            }
            resources => resources.cloned(),
        };
        let limit = |name: &str| resources.as_ref().and_then(|resources| text(&resources["limits"][name]));
        let (cpu, memory) = (limit("cpu"), limit("memory"));
        let snapshots_image = text(&status["files"]["image"]).filter(|_| spec["snapshot"].is_string());
        Some(Self {
            team: metadata.labels.as_ref()?.get(TEAM_LABEL)?.as_str().into(),
            session: annotation(SESSION_ANNOTATION)?,
            title: annotation(TITLE_ANNOTATION),
            made_by: annotation(MADE_BY_ANNOTATION),
            thread_id: annotation(THREAD_ANNOTATION),
            user_id: annotation(USER_ANNOTATION),
            metadata: annotation(METADATA_ANNOTATION).and_then(|it| serde_json::from_str(&it).ok()).unwrap_or_default(),
            first_key: annotation(FIRST_KEY_ANNOTATION),
            signed_out: names.filter_map(|name| name.strip_prefix(SIGNED_OUT_PREFIX)?.parse().ok()).collect(),
            has_workspace: stored.setting("/workspace").is_some_and(Value::is_object),
            keeps_files: kept["status"] == "True",
            never_keeps_files: reason_of(kept) == Some(Reason::FilesNotKept),
            files_message: if kept["status"] == "True" { "" } else { message_of(kept) }.into(),
            snapshot: text(&status["files"]["snapshot"]),
            restore_count: status["files"]["restoreCount"].as_i64().unwrap_or_default(),
            start_command_failure: (reason_of(started) == Some(Reason::StartCommandFailed))
                .then(|| message_of(started).into()),
            stopped: stopped_at == Some(generation) && spec["suspended"] == true,
            generation,
            observed_generation: stored.condition(READY)["observedGeneration"].as_i64().unwrap_or_default(),
            template: text(&spec["template"]),
            image: snapshots_image.or_else(|| text(stored.setting("/image")?)),
            chosen_image: text(&spec["image"]),
            size: size(cpu.as_deref(), memory.as_deref()),
            place: Usage::default(),
            cpu,
            memory,
            created_at: metadata.creation_timestamp.as_ref()?.0,
            last_activity: time("lastActivity"),
            expires_at: time("expiresAt"),
            ttl_seconds: stored.seconds("/ttl"),
            idle_seconds: stored.seconds("/idleTimeout").or_else(|| stored.seconds("/deleteAfterIdle")),
            delete_after_idle_seconds: stored.seconds("/deleteAfterIdle"),
        })
    }

    /// Takes the chart's limits for those that neither it nor its template sets.
    pub fn fill_limits(&mut self, defaults: &Resources) {
        for (limit, name) in [(&mut self.cpu, "cpu"), (&mut self.memory, "memory")] {
            *limit = limit.take().or_else(|| Some(defaults.limits.get(name)?.0.as_str().into()));
        }
        self.size = size(self.cpu.as_deref(), self.memory.as_deref());
    }

    /// `total` is what its team has now. An amount keeps its place for as long as it does not change.
    pub fn place_in(&mut self, total: Usage, earlier: Option<&Self>) {
        let place = |amount: fn(&Usage) -> u64| match earlier {
            Some(earlier) if amount(&self.size) == amount(&earlier.size) => amount(&earlier.place),
            Some(earlier) if amount(&self.size) < amount(&earlier.size) => amount(&earlier.place).min(amount(&total)),
            _ => amount(&total),
        };
        self.place = Usage {
            sandboxes: place(|usage| usage.sandboxes),
            millicores: place(|usage| usage.millicores),
            bytes: place(|usage| usage.bytes),
        };
    }

    /// Whether its files, or at least its home directory, outlast its pod.
    pub fn can_stop(&self) -> bool {
        self.keeps_files || self.has_workspace
    }

    /// The ticket salt that goes with the team's key of this fingerprint, or with none.
    pub fn salt_for<'a>(&self, key: Option<&'a str>) -> Option<&'a str> {
        match key {
            None => Some(NO_KEY),
            Some(key) => self.first_key.as_deref().is_some_and(|first| first != key).then_some(key),
        }
    }
}

/// A quantity may be stored as a number.
fn text(value: &Value) -> Option<Box<str>> {
    value.as_str().map(Box::from).or_else(|| Some(value.as_number()?.to_string().into()))
}

fn size(cpu: Option<&str>, memory: Option<&str>) -> Usage {
    let [cpu, memory] = [cpu, memory].map(|limit| limit.map(|limit| Quantity(limit.to_owned())));
    Usage::of_one(cpu.as_ref(), memory.as_ref())
}
