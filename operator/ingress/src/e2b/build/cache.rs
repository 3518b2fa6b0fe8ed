//! The cache of steps: a snapshot after each step that changes files, labelled with a digest of all that led to it.

use std::time::Duration;

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use ring::digest::{SHA256, digest};
use sandyard_crds::SandboxSnapshot;
use serde_json::{Value, json};

use super::steps::Step;
use super::{Base, Plan};
use crate::e2b::error::Result;
use crate::fleet::team::{SnapshotRequest, Team};
use crate::record::Record;

const LABEL: &str = "sandyard.dev/e2b-step";
const LIFETIME: Duration = Duration::from_secs(7 * 24 * 3600);
/// One that expires sooner might be gone before a build has started from it.
const MARGIN: SignedDuration = SignedDuration::from_hours(1);
/// The most that a team keeps, so that its other snapshots have room.
const MAX_SNAPSHOTS: usize = 64;

pub struct Cache {
    /// Stands for the base and the steps so far.
    key: String,
    /// How many steps need not run, and the snapshot after them.
    hit: Option<(usize, String)>,
}

impl Cache {
    pub fn look_up(team: &Team, base: &Base, plan: &Plan) -> Self {
        let Base { template, image, recipe } = base;
        let prepared = template.status.as_ref().map(|status| &status.snapshot);
        let mut key = digest_of(&json!([template.spec.blueprint, template.spec.env, prepared, image, recipe]));
        let mut cache = Self { key: key.clone(), hit: None };
        let (snapshots, soon) = (team.snapshots(), Timestamp::now() + MARGIN);
        let lasts = |it: &SandboxSnapshot| it.status.iter().flat_map(|it| &it.expires_at).all(|end| end.0 > soon);
        for (index, step) in plan.steps.iter().enumerate().take_while(|(_, step)| !plan.force && !step.force) {
            key = after(&key, step);
            if step.is_worth_caching() {
                let found =
                    snapshots.iter().rfind(|it| it.labels().get(LABEL) == Some(&key) && it.is_ready() && lasts(it));
                let Some(found) = found else { break };
                key = digest_of(&json!([key, found.uid()]));
                cache = Self { key: key.clone(), hit: Some((index + 1, found.name_any())) };
            }
        }
        cache
    }

    pub fn snapshot(&self) -> Option<String> {
        self.hit.as_ref().map(|(_, name)| name.clone())
    }

    pub fn covers(&self, index: usize) -> bool {
        self.hit.as_ref().is_some_and(|(steps, _)| index < *steps)
    }

    /// For each step that has run, in order. A step that ran again has a new snapshot, so later steps get new keys.
    pub async fn keep(&mut self, team: &Team, builder: &Record, step: &Step) -> Result<()> {
        self.key = after(&self.key, step);
        if !step.is_worth_caching() {
            return Ok(());
        }
        let cached: Vec<_> = team.snapshots().into_iter().filter(|it| it.labels().contains_key(LABEL)).collect();
        for oldest in &cached[..(cached.len() + 1).saturating_sub(MAX_SNAPSHOTS)] {
            team.delete_snapshot(oldest).await?;
        }
        let labels = [(LABEL.to_owned(), self.key.clone())].into();
        let wanted = SnapshotRequest { ttl: Some(LIFETIME.into()), hidden: true, labels, ..SnapshotRequest::default() };
        self.key = digest_of(&json!([self.key, team.snapshot(builder, wanted).await?.uid()]));
        Ok(())
    }
}

fn after(key: &str, step: &Step) -> String {
    digest_of(&json!([key, step.kind, step.args, step.files_hash]))
}

/// Short enough for a label.
fn digest_of(value: &Value) -> String {
    hex::encode(&digest(&SHA256, value.to_string().as_bytes()).as_ref()[..24])
}
