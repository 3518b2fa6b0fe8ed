//! What is stored of a template, and the rules for its tags and old builds.

use std::collections::BTreeMap;

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use sandyard_crds::Quantity;
use serde::{Deserialize, Serialize};

use crate::e2b::error::{Error, Result};
use crate::e2b::objects::Kind;
use crate::fleet::team::{ResourceRequest, member};
use crate::record::Record;

pub const DEFAULT_TAG: &str = "default";
const MAX_BUILDS: usize = 100;
const MAX_TAGS: usize = 100;
/// How many finished builds are kept that no tag points at. A sandbox can still name them by id.
const KEPT_UNTAGGED: usize = 5;
/// A build that is not finished by then was given up by its caller, or lost its replica and was not asked after.
const ABANDONED_AFTER: SignedDuration = SignedDuration::from_hours(3);

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Template {
    pub id: String,
    pub name: Option<String>,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
    /// Oldest first.
    pub builds: Vec<Build>,
}

impl Kind for Template {
    const NAME: &str = "template";
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Build {
    pub id: String,
    pub status: Status,
    pub created_at: Timestamp,
    pub finished_at: Option<Timestamp>,
    pub size: Size,
    /// The limits that its sandboxes ask for. One that is not set is the SandboxTemplate's.
    pub cpu: Option<Quantity>,
    pub memory: Option<Quantity>,
    pub disk_mb: Option<u32>,
    /// When each was assigned. A tag means the ready build that was given it last.
    pub tags: BTreeMap<String, Timestamp>,
    /// For a snapshot, the sandbox that it was taken from.
    pub sandbox_id: Option<String>,
    pub recipe: Option<Recipe>,
    pub failure: Option<Failure>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Waiting,
    Building,
    Ready,
    Error,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Failure {
    pub message: String,
    /// `base`, a step's number from 1, or `finalize`.
    pub step: String,
}

/// As the API shows it, in whole cores and MiB.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Size {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu_count: Option<u32>,
    #[serde(rename = "memoryMB", skip_serializing_if = "Option::is_none")]
    pub memory_mb: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_cpu_count: Option<u32>,
    #[serde(rename = "maxMemoryMB", skip_serializing_if = "Option::is_none")]
    pub max_memory_mb: Option<u32>,
}

/// How to make a sandbox of a build.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Recipe {
    /// The SandboxTemplate that gives all else.
    pub base: String,
    pub snapshot: Option<String>,
    /// With the variables that hold the default user and working directory.
    pub env: BTreeMap<String, String>,
    pub start_command: Option<String>,
    pub ready_command: Option<String>,
}

impl Size {
    pub fn of(sandbox: &Record) -> Self {
        let member = member(sandbox);
        let quantity = |text: &Option<Box<str>>| text.as_deref().map(|text| Quantity(text.to_owned()));
        Self::of_limits(quantity(&member.cpu).as_ref(), quantity(&member.memory).as_ref())
    }

    pub fn of_limits(cpu: Option<&Quantity>, memory: Option<&Quantity>) -> Self {
        let cpu_count = cpu.and_then(|cpu| cpu.millis()?.div_ceil(1000).try_into().ok());
        Self { cpu_count, memory_mb: memory.and_then(Self::megabytes), ..Self::default() }
    }

    pub fn megabytes(bytes: &Quantity) -> Option<u32> {
        ((bytes.millis()? / 1000) >> 20).try_into().ok()
    }
}

impl Build {
    pub fn new(size: Size, ResourceRequest { cpu, memory }: ResourceRequest, tags: &[String]) -> Self {
        let now = Timestamp::now();
        Self {
            id: uuid::Uuid::new_v4().to_string(),
            status: Status::Waiting,
            created_at: now,
            finished_at: None,
            size,
            cpu,
            memory,
            disk_mb: None,
            tags: tags.iter().map(|tag| (tag.clone(), now)).collect(),
            sandbox_id: None,
            recipe: None,
            failure: None,
        }
    }

    pub fn resources(&self) -> ResourceRequest {
        ResourceRequest { cpu: self.cpu.clone(), memory: self.memory.clone() }
    }

    pub fn finish(&mut self, outcome: Result<Recipe, Failure>) {
        self.finished_at = Some(Timestamp::now());
        match outcome {
            Ok(recipe) => (self.status, self.recipe) = (Status::Ready, Some(recipe)),
            Err(failure) => (self.status, self.failure) = (Status::Error, Some(failure)),
        }
    }

    /// The tags that point at it.
    pub fn live_tags(&self) -> impl Iterator<Item = &String> {
        self.tags.keys().filter(|_| self.status == Status::Ready)
    }
}

impl Template {
    pub fn new(id: String, name: Option<String>) -> Self {
        let now = Timestamp::now();
        Self { id, name, created_at: now, updated_at: now, builds: Vec::new() }
    }

    pub fn build(&mut self, id: &str) -> Result<&mut Build> {
        let found = self.builds.iter_mut().find(|build| build.id == id);
        found.ok_or_else(|| Error::not_found(format!("build '{id}' not found")))
    }

    /// By a tag, or by its id.
    pub fn ready_build(&self, tag: &str) -> Option<&Build> {
        let ready = || self.builds.iter().filter(|build| build.status == Status::Ready);
        let tagged = ready().filter(|build| build.tags.contains_key(tag)).max_by_key(|build| build.tags[tag]);
        tagged.or_else(|| ready().find(|build| build.id == tag))
    }

    /// `name:tag`, or `id:tag` for one that has no name.
    pub fn reference(&self, tag: &str) -> String {
        format!("{}:{tag}", self.name.as_ref().unwrap_or(&self.id))
    }

    /// Leaves each tag on one ready build, and returns the builds that it drops.
    pub(super) fn prune(&mut self, now: Timestamp) -> Result<Vec<Build>> {
        self.updated_at = now;
        let tags = self.builds.iter().flat_map(Build::live_tags);
        let holders: BTreeMap<String, String> =
            tags.filter_map(|tag| Some((tag.clone(), self.ready_build(tag)?.id.clone()))).collect();
        for Build { id, tags, .. } in self.builds.iter_mut().filter(|build| build.status == Status::Ready) {
            tags.retain(|tag, _| holders.get(tag) == Some(id));
        }
        let is_spare = |build: &Build| match build.status {
            Status::Ready | Status::Error => build.live_tags().next().is_none(),
            _ => now.duration_since(build.created_at) > ABANDONED_AFTER,
        };
        let excess = self.builds.iter().filter(|build| is_spare(build)).count().saturating_sub(KEPT_UNTAGGED);
        let dropped = self.builds.extract_if(.., |build| is_spare(build)).take(excess).collect();
        if self.builds.len() > MAX_BUILDS || holders.len() > MAX_TAGS {
            let message = format!("a template has at most {MAX_BUILDS} builds and {MAX_TAGS} tags; remove some tags");
            return Err(Error::invalid(message));
        }
        Ok(dropped)
    }
}
