//! Giving a session its sandbox: making one if need be, and taking back one that is over the limit or cannot start.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use kube::api::{ObjectMeta, PostParams};
use sandyard_crds::{EnvVar, Phase, Reason, Sandbox, SandboxSpec};
use tokio::time::Instant;

use super::{MAX_WRITES, Team, WATCH_TIMEOUT, Wish, ask, member, refusal};
use crate::fleet::session::Session;
use crate::gateway::Gateway;
use crate::hold::{self, Intent};
use crate::index::Locator;
use crate::record::{Record, SESSION_ANNOTATION, TEAM_LABEL};
use crate::refusal::{Cause, Refusal};

/// How long a new sandbox is watched for signs that it will never start. Provisioner clients give up at 30 s.
pub const START_TIMEOUT: Duration = Duration::from_secs(25);
/// How long an obstacle that often passes, such as a full node, may last.
const PASSING_OBSTACLE_TIMEOUT: Duration = Duration::from_secs(15);
/// Each further try follows another caller's creation or deletion of the same sandbox.
const MAX_TRIES: usize = 4;

impl Team {
    /// The session's sandbox, and whether this call made it. One that `container_stop` ended is replaced.
    pub async fn ensure(&self, session: &Session, wish: &Wish) -> Result<(Arc<Record>, bool), Refusal> {
        let key = self.key(session);
        for _ in 0..MAX_TRIES {
            match self.gateway.index.get(Locator::Key(&key)) {
                Some(found) if !self.owns(&found, session) => {
                    return Err(Refusal::new(Cause::Conflict, format!("Sandbox {key} is not this session's")));
                }
                Some(found) if member(&found).stopped => self.delete(&found).await?,
                // Its maker may yet take it back, so nobody is given it sooner than they are.
                Some(found) if is_new(&found) && self.is_one_too_many(&found) => return Err(self.full()),
                Some(found) if is_new(&found) && !has_started(&found) => {
                    if let Some(started) = self.watch_start(found).await? {
                        return Ok((started, false));
                    }
                }
                Some(found) => return Ok((found, false)),
                None => {
                    // A task of its own, so that a caller who leaves does not leave it half done.
                    let (team, session, wish) = (self.clone(), session.clone(), wish.clone());
                    let making = tokio::spawn(async move { team.create(&session, wish).await });
                    if let Some(made) = making.await.expect("creating a sandbox does not panic")? {
                        return Ok((made, true));
                    }
                }
            }
        }
        Err(Refusal::new(Cause::Conflict, format!("sandbox {key} is being deleted as fast as it is made")))
    }

    /// `None` if another caller made or deleted it meanwhile.
    async fn create(&self, session: &Session, wish: Wish) -> Result<Option<Arc<Record>>, Refusal> {
        let Gateway { index, options, .. } = self.gateway;
        let key = self.key(session);
        if index.team(&self.name).iter().filter(|other| *other.key != key).count() >= options.fleet_max_sandboxes {
            return Err(self.full());
        }
        if wish.template.is_some() {
            self.template(wish.template.as_deref()).await?;
        }
        let api = kube::Api::<Sandbox>::namespaced(self.gateway.client.clone(), &self.fleet.namespace);
        let uid = match ask(api.create(&PostParams::default(), &self.manifest(session, wish))).await? {
            Ok(made) => made.metadata.uid.unwrap_or_default(),
            Err(kube::Error::Api(status)) if status.code == 409 => {
                index.wait_until(Locator::Key(&key), Instant::now() + WATCH_TIMEOUT / 4, |found| found.is_some()).await;
                return Ok(None);
            }
            Err(error) => return Err(refusal(error)),
        };
        let is_made = |found: Option<&Record>| found.is_some_and(|found| *found.uid == uid);
        let seen = index.wait_until(Locator::Key(&key), Instant::now() + WATCH_TIMEOUT, is_made).await;
        let outcome = match seen.filter(|seen| *seen.uid == uid) {
            None => Err(Refusal::new(Cause::ApiServer, "the Kubernetes API server did not report the new sandbox")),
            Some(made) if self.is_one_too_many(&made) => {
                if let Err(error) = self.delete(&made).await {
                    tracing::warn!(%error, sandbox = key, "cannot remove a sandbox that is over its team's limit");
                }
                return Err(self.full());
            }
            Some(made) => self.watch_start(made).await,
        };
        let Err(obstacle) = outcome else { return outcome };
        match self.remove_unstarted(&key, &uid).await {
            Ok(true) => return Err(obstacle.hint("it was removed; try again later")),
            Ok(false) => {}
            Err(error) => tracing::warn!(%error, sandbox = key, "cannot remove a sandbox that did not start"),
        }
        Err(obstacle)
    }

    /// Replicas that let in one too many at the same moment agree on which that is.
    fn is_one_too_many(&self, sandbox: &Record) -> bool {
        member(sandbox).rank > self.gateway.options.fleet_max_sandboxes
    }

    fn full(&self) -> Refusal {
        let limit = self.gateway.options.fleet_max_sandboxes;
        Refusal::new(Cause::FleetFull, format!("this fleet key is at its limit of {limit} sandboxes"))
            .hint("delete one that is no longer needed")
    }

    /// Whether it is gone. The index may have stalled while another replica serves the sandbox, so it has no say.
    async fn remove_unstarted(&self, key: &str, uid: &str) -> Result<bool, Refusal> {
        for _ in 0..MAX_WRITES {
            let Some(stored) = self.read(key, uid).await? else { return Ok(true) };
            if has_had_pod(&Record::read(&stored, true)) {
                break;
            }
            if self.delete_version(key, uid, stored.metadata.resource_version).await? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn manifest(&self, session: &Session, wish: Wish) -> Sandbox {
        let Wish { template, env, lifetime, mut annotations } = wish;
        annotations.insert(SESSION_ANNOTATION.to_owned(), session.as_str().to_owned());
        let metadata = ObjectMeta {
            name: Some(session.sandbox_name(&self.name)),
            labels: Some([(TEAM_LABEL.to_owned(), self.name.to_string())].into()),
            annotations: Some(annotations),
            ..ObjectMeta::default()
        };
        let spec = SandboxSpec {
            template: Some(template.unwrap_or_else(|| self.gateway.options.fleet_template.clone())),
            env: env.into_iter().map(|(name, value)| EnvVar { name, value: Some(value), value_from: None }).collect(),
            lifetime,
            ..SandboxSpec::default()
        };
        Sandbox { metadata, spec, status: None }
    }

    /// Returns once the sandbox has a pod or is merely slow, and fails if something stands in its way.
    async fn watch_start(&self, mut sandbox: Arc<Record>) -> Result<Option<Arc<Record>>, Refusal> {
        let give_up_at = Instant::now() + START_TIMEOUT;
        loop {
            let patience = patience_with(&sandbox);
            if patience.is_none() && has_started(&sandbox) {
                return Ok(Some(sandbox));
            }
            let deadline = patience.map_or(give_up_at, |patience| give_up_at.min(Instant::now() + patience));
            let moved_on = |now: &Record| {
                now.uid != sandbox.uid || patience_with(now) != patience || (patience.is_none() && has_started(now))
            };
            let latest =
                self.gateway.index.wait_until(Locator::Key(&sandbox.key), deadline, |now| now.is_none_or(moved_on));
            let Some(latest) = latest.await.filter(|latest| latest.uid == sandbox.uid) else { return Ok(None) };
            match moved_on(&latest) {
                true => sandbox = latest,
                false if patience.is_none() && latest.digest.is_some() => return Ok(Some(latest)),
                false => return Err(hold::obstacle(&latest, Intent::Use, None)),
            }
        }
    }
}

/// Whether its maker may still be watching its start.
fn is_new(sandbox: &Record) -> bool {
    Timestamp::now().duration_since(member(sandbox).created_at).unsigned_abs() < START_TIMEOUT + WATCH_TIMEOUT
}

/// One that is suspended or asleep has given its pod up, and may have files.
fn has_had_pod(sandbox: &Record) -> bool {
    sandbox.route.is_some() || sandbox.suspended || sandbox.reason == Reason::Idle
}

fn has_started(sandbox: &Record) -> bool {
    sandbox.digest.is_some() && has_had_pod(sandbox)
}

/// How long a new sandbox's obstacle may last, if it has one.
fn patience_with(sandbox: &Record) -> Option<Duration> {
    match sandbox.reason {
        _ if sandbox.phase == Phase::Failed => Some(Duration::ZERO),
        Reason::QuotaExceeded | Reason::Forbidden => Some(hold::INDEX_LAG),
        Reason::Unschedulable
        | Reason::ImagePullFailed
        | Reason::TemplateNotFound
        | Reason::SecretNotFound
        | Reason::ConfigMapNotFound => Some(PASSING_OBSTACLE_TIMEOUT),
        _ => None,
    }
}
