//! New sandboxes with the files and settings of another, by way of a snapshot that is deleted afterwards.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use kube::ResourceExt;
use sandyard_crds::{Reason, SandboxSnapshot, Span};

use super::{CreateRequest, SnapshotRequest, Team, member};
use crate::fleet::session::Session;
use crate::record::{MADE_BY_ANNOTATION, Record};
use crate::refusal::{Cause, ErrorCode, Refusal};

pub const MAX_FORKS: usize = 100;
/// The snapshot goes after this long even if the ingress stops before it can delete it.
const SNAPSHOT_TTL: Duration = Duration::from_secs(24 * 3600);
/// How long the forks are given to start from the snapshot before it is left to its `ttl`.
const RESTORE_TIMEOUT: Duration = Duration::from_secs(600);

/// How the forks differ from their source.
#[derive(Default)]
pub struct ForkRequest {
    /// One for each fork.
    pub sessions: Vec<Session>,
    pub env: BTreeMap<String, String>,
    pub metadata: BTreeMap<String, String>,
    pub ttl: Option<Span>,
}

impl Team {
    /// Makes all of the forks, or none.
    pub async fn fork(&self, source: Arc<Record>, request: ForkRequest) -> Result<Vec<Arc<Record>>, Refusal> {
        let team = self.clone();
        // A task of its own, so that a caller who leaves does not leave it half done.
        tokio::spawn(async move { team.make_forks(&source, request).await }).await.expect("forking does not panic")
    }

    async fn make_forks(&self, source: &Record, wanted: ForkRequest) -> Result<Vec<Arc<Record>>, Refusal> {
        let ForkRequest { sessions, env, metadata, ttl } = wanted;
        let whole_team = self.clone().for_session(None, true);
        for (index, session) in sessions.iter().enumerate() {
            if whole_team.indexed(session.as_str()).is_some() || sessions[..index].contains(session) {
                return Err(exists(session));
            }
        }
        let mut request = self.request_of(source).await?;
        request.annotations.remove(MADE_BY_ANNOTATION);
        request.env.extend(env);
        request.metadata.extend(metadata);
        request.lifetime.ttl = ttl.or(request.lifetime.ttl.take());
        let size = self.prepare(&Session::default(), request.clone()).await?.size;
        self.check_quota(size.times(sessions.len() as u64))?;

        let hidden = SnapshotRequest { hidden: true, ttl: Some(SNAPSHOT_TTL.into()), ..SnapshotRequest::default() };
        let snapshot = self.take_snapshot(source, hidden, false).await?;
        request.snapshot = Some(snapshot.name_any());
        let outcomes = join_all(sessions.iter().map(|session| self.make_fork(session, &request))).await;
        let failure = outcomes.iter().find_map(|outcome| outcome.as_ref().err().cloned());
        let mut forks: Vec<_> = outcomes.into_iter().flatten().collect();
        if failure.is_some() {
            join_all(forks.iter().map(|fork| self.roll_back(&fork.key, &fork.uid))).await;
            forks.clear();
        }
        tokio::spawn(self.clone().delete_when_restored(snapshot, forks.clone()));
        failure.map_or(Ok(forks), Err)
    }

    async fn make_fork(&self, session: &Session, request: &CreateRequest) -> Result<Arc<Record>, Refusal> {
        match self.ensure(session, request).await {
            Ok((fork, true)) => Ok(fork),
            Ok((_, false)) => Err(exists(session)),
            // Its pending pod is what makes an autoscaler add a node, so it counts as made.
            Err(failure) => {
                let waits = |fork: &Arc<Record>| {
                    fork.reason == Reason::Unschedulable
                        && member(fork).snapshot.as_deref() == request.snapshot.as_deref()
                };
                self.indexed(session.as_str()).filter(waits).ok_or(failure)
            }
        }
    }

    pub async fn delete_when_restored(self, snapshot: Arc<SandboxSnapshot>, forks: Vec<Arc<Record>>) {
        let has_files = |fork: &Record| member(fork).snapshot.is_some();
        for fork in forks {
            if self.wait(&fork, RESTORE_TIMEOUT, has_files).await.is_some_and(|latest| !has_files(&latest)) {
                return;
            }
        }
        if let Err(error) = self.delete_snapshot(&snapshot).await {
            tracing::warn!(%error, snapshot = snapshot.name_any(), "cannot delete the snapshot of a fork");
        }
    }
}

fn exists(session: &Session) -> Refusal {
    Refusal::new(Cause::Conflict, format!("sandbox_id {:?} already exists", session.as_str()))
        .code(ErrorCode::AlreadyExists)
}
