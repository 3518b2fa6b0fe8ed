//! Changing a sandbox that exists: its settings, its lifetime, and whether it runs.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use sandyard_crds::{EnvVar, ISOLATED, Reason, Span};
use serde_json::{Map, Value, json};

use super::headers::{HEADERS_ANNOTATION, HeaderValues, secret_of};
use super::request::{chosen_resources, metadata_annotation, spec_of};
use super::{NetworkRequest, ResourceRequest, START_TIMEOUT, Team, gone, member};
use crate::hold::{self, INDEX_LAG};
use crate::record::{METADATA_ANNOTATION, Record, STOPPED_ANNOTATION, Stored};
use crate::refusal::{Cause, ErrorCode, Refusal};

/// What is not named stays as it is. In a map, `None` removes the entry.
#[derive(Clone, Default)]
pub struct Change {
    pub env: BTreeMap<String, Option<String>>,
    pub metadata: BTreeMap<String, Option<String>>,
    /// `Some(None)` goes back to the template's.
    pub network: Option<Option<NetworkRequest>>,
    pub resources: ResourceRequest,
}

impl Team {
    /// Returns once the controller has applied it, so that the caller's next command runs under it.
    pub async fn change(&self, sandbox: &Record, change: Change) -> Result<Arc<Record>, Refusal> {
        let (team, stored) = (self.clone(), self.stored(sandbox).await?);
        // A task of its own, so that a caller who leaves does not leave it half done.
        let changing = tokio::spawn(async move { team.write_change(&stored, &change).await });
        let changed = changing.await.expect("changing a sandbox does not panic")?;
        let generation = member(&changed).generation;
        let is_applied = |now: &Record| member(now).observed_generation >= generation;
        match self.wait(&changed, START_TIMEOUT, is_applied).await.ok_or_else(|| gone(sandbox))? {
            applied if is_applied(&applied) => Ok(applied),
            _ => Err(Refusal::new(Cause::NotReady, "the change is stored, but the controller has not applied it yet")
                .code(ErrorCode::Timeout)),
        }
    }

    async fn write_change(&self, stored: &Stored, change: &Change) -> Result<Arc<Record>, Refusal> {
        let (settings, before) = (&self.fleet.settings, self.fleet.record(stored));
        let size_before = before.member.as_ref().ok_or_else(|| gone(&before))?.size;
        let given = self.blueprint_under(stored).await?;
        let (mut spec, mut annotations, mut headers) = (Map::new(), Map::new(), HeaderValues::new());
        if let Some(wanted) = &change.network {
            let network = wanted.as_ref().map(|it| settings.network(it, &given, |value| headers.add(value)));
            let network = network.transpose()?;
            let rules = network.as_ref().or(given.network.as_ref()).unwrap_or(&settings.default_network);
            if rules.is_explicit() && !settings.accept_unenforced {
                require_isolation(stored)?;
            }
            spec.insert("network".into(), json!(network));
            annotations.insert(HEADERS_ANNOTATION.into(), json!(self.seal_headers(&headers)?));
        }
        if !change.resources.is_empty() {
            let (wanted, present) = (change.resources.clone(), chosen_resources(&spec_of(stored)?.blueprint));
            let wanted = ResourceRequest { cpu: wanted.cpu.or(present.cpu), memory: wanted.memory.or(present.memory) };
            let resources = settings.resources(&wanted, &given)?;
            self.check_quota(settings.size_of(Some(&resources)) - size_before)?;
            spec.insert("resources".into(), json!(resources));
        }

        self.store_headers(&headers, &before.key, &before.uid).await?;
        let written = self.update_stored(&before, |stored, now| {
            let (mut spec, mut annotations) = (spec.clone(), annotations.clone());
            if !change.env.is_empty() {
                spec.insert("env".into(), json!(changed_env(spec_of(stored)?.env, &change.env)));
            }
            if !change.metadata.is_empty() {
                let mut metadata = member(now).metadata.clone();
                metadata.retain(|name, _| !change.metadata.contains_key(name));
                metadata
                    .extend(change.metadata.iter().filter_map(|(name, value)| Some((name.clone(), value.clone()?))));
                annotations.insert(METADATA_ANNOTATION.into(), json!(metadata_annotation(&metadata)?));
            }
            Ok(replacing(stored, now, spec, annotations))
        });
        let written = written.await;
        // After a lost answer either Secret may be in use, so both stay.
        let unused = match &written {
            Ok(_) => secret_of(stored).filter(|_| change.network.is_some()),
            Err(error) => {
                Some(&*headers.secret).filter(|_| error.cause != Cause::ApiServer && !headers.values.is_empty())
            }
        };
        if let Some(secret) = unused {
            self.discard_headers(secret).await;
        }
        let changed = written?;
        if !change.resources.is_empty()
            && let Err(full) = self.check_total(member(&changed).place, member(&changed).size - size_before)
        {
            let earlier = Map::from_iter([("resources".to_owned(), stored.spec["resources"].clone())]);
            self.update_stored(&changed, |stored, now| Ok(replacing(stored, now, earlier.clone(), Map::new()))).await?;
            return Err(full);
        }
        Ok(changed)
    }

    /// Makes it last at least `ttl` from now.
    pub async fn extend(&self, sandbox: &Record, ttl: &Span) -> Result<Arc<Record>, Refusal> {
        let more = ttl.length().map_err(|error| Refusal::bad_request(format!("ttl: {error}")))?;
        let lengthen = |stored: &Stored, now: &Record| {
            let age = Timestamp::now().duration_since(member(now).created_at).as_secs() + 1;
            let age = Duration::from_secs(age.try_into().unwrap_or_default());
            let ttl = match (more, member(now).ttl_seconds) {
                (_, None) => return Err(Refusal::new(Cause::Conflict, "this sandbox has no ttl to extend")),
                (None, _) => ttl.clone(),
                (Some(more), Some(present)) if (age + more).as_secs() > present => (age + more).into(),
                _ => return Ok(None),
            };
            Ok(replacing(stored, now, Map::from_iter([("ttl".to_owned(), json!(ttl))]), Map::new()))
        };
        let (before, extended) = (member(sandbox), self.update_stored(sandbox, lengthen).await?);
        if member(&extended).ttl_seconds == before.ttl_seconds {
            return Ok(extended);
        }
        // The controller works out the new deadline.
        let moved = self.wait(&extended, INDEX_LAG * 2, |now| member(now).expires_at != before.expires_at).await;
        Ok(moved.unwrap_or(extended))
    }

    pub async fn suspend(&self, sandbox: &Record) -> Result<Arc<Record>, Refusal> {
        self.patch(sandbox, json!({"spec": {"suspended": true}})).await?.ok_or_else(|| gone(sandbox))
    }

    /// Suspends it until the session's next call.
    pub async fn stop(&self, sandbox: &Record) -> Result<Arc<Record>, Refusal> {
        self.update_stored(sandbox, |stored, now| {
            if !member(now).can_stop() {
                let why = Some(&*member(now).files_message).filter(|why| !why.is_empty());
                let why = why.unwrap_or("its files are not being saved");
                return Err(Refusal::new(Cause::Conflict, format!("a stop would lose its files: {why}"))
                    .hint("it is still running; use container_delete if they are not needed"));
            }
            let generation = member(now).generation + i64::from(stored.spec["suspended"] != true);
            let annotations = json!({STOPPED_ANNOTATION: generation.to_string()});
            Ok(Some(json!({"metadata": {"annotations": annotations}, "spec": {"suspended": true}})))
        })
        .await
    }

    pub async fn resume(&self, sandbox: &Record) -> Result<Arc<Record>, Refusal> {
        let resumed = self.patch(sandbox, resume_patch(sandbox)).await?.ok_or_else(|| gone(sandbox))?;
        if resumed.reason == Reason::Idle {
            hold::wake(self.gateway, &resumed);
        }
        Ok(resumed)
    }
}

/// The controller keeps a running sandbox running, so its caller would believe in rules that have no effect.
fn require_isolation(stored: &Stored) -> Result<(), Refusal> {
    let mut conditions = stored.status["conditions"].as_array().into_iter().flatten();
    let Some(open) = conditions.find(|it| it["type"] == ISOLATED && it["status"] == "False") else { return Ok(()) };
    let cause = open["message"].as_str().unwrap_or_default();
    Err(Refusal::new(Cause::Conflict, format!("these network rules would have no effect, as {cause}"))
        .hint("nothing was changed; the cluster's administrator must have NetworkPolicy enforced"))
}

pub(super) fn resume_patch(sandbox: &Record) -> Value {
    let spec = if sandbox.paused { json!({"pause": null}) } else { json!({"suspended": null}) };
    json!({"metadata": {"annotations": {STOPPED_ANNOTATION: null}}, "spec": spec})
}

fn changed_env(mut env: Vec<EnvVar>, changes: &BTreeMap<String, Option<String>>) -> Option<Vec<EnvVar>> {
    env.retain(|variable| !changes.contains_key(&variable.name));
    let set = changes.iter().filter(|(_, value)| value.is_some());
    env.extend(set.map(|(name, value)| EnvVar { name: name.clone(), value: value.clone(), value_from: None }));
    (!env.is_empty()).then_some(env)
}

/// A merge patch that replaces these fields of the spec whole, and leaves a stopped sandbox stopped.
fn replacing(
    stored: &Stored,
    now: &Record,
    spec: Map<String, Value>,
    annotations: Map<String, Value>,
) -> Option<Value> {
    let changed = spec.into_iter().filter(|(name, value)| stored.spec[name] != *value);
    let spec: Map<_, _> =
        changed.map(|(name, value)| (name.clone(), in_place_of(&stored.spec[&name], value))).collect();
    let mut annotations = annotations;
    if member(now).stopped && !spec.is_empty() {
        annotations.insert(STOPPED_ANNOTATION.into(), (member(now).generation + 1).to_string().into());
    }
    (!spec.is_empty() || !annotations.is_empty())
        .then(|| json!({"metadata": {"annotations": annotations}, "spec": spec}))
}

/// `new`, with a null for each field that only `old` has.
fn in_place_of(old: &Value, mut new: Value) -> Value {
    if let (Some(old), Some(new)) = (old.as_object(), new.as_object_mut()) {
        for (name, old) in old {
            let field = new.entry(name).or_insert(Value::Null);
            *field = in_place_of(old, field.take());
        }
    }
    new
}
