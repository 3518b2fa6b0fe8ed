//! The status that a decision is building, and how a run ends with it.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use sandyard_crds::{FILES_KEPT, ISOLATED, Phase, READY, Reason, STARTED, SandboxStatus, UP_TO_DATE};

use super::{Observed, Step};
use crate::config::Config;
use crate::problem::{Problem, stored};

/// `status.lastActivity` moves in steps of at least this, so that use costs few writes.
const ACTIVITY_STEP: Duration = Duration::from_secs(60);

pub(super) struct Report<'a> {
    observed: &'a Observed,
    now: Timestamp,
    pub status: SandboxStatus,
    /// Why `UpToDate` is false.
    pub outdated: Option<Problem>,
    /// The state for `Isolated`. Without one, the condition stays as it is for as long as the pod does.
    pub isolation: Option<Problem>,
    /// The state for `Started`, which goes with the pod.
    pub started: Option<Problem>,
    /// What keeps the pod of this name from saving.
    saves: Option<(String, Problem)>,
    /// When to reconcile again, apart from `ttl`.
    requeue_at: Option<Timestamp>,
}

impl<'a> Report<'a> {
    pub fn new(observed: &'a Observed, config: &Config, now: Timestamp) -> Self {
        let sandbox = &observed.sandbox;
        let name = sandbox.name_any();
        let owns_claim = observed.claim.as_ref().is_some_and(|it| sandbox.metadata.uid.as_ref() == Some(&it.owner.uid));
        let status = SandboxStatus {
            workspace_retained: observed.desired.retains_workspace() == Some(true) && !owns_claim,
            url: Some(config.url(&sandbox.namespace().unwrap_or_default(), &name)),
            host_url: Some(config.host_url(&name, &sandbox.uid().unwrap_or_default())),
            api_key_secret_ref: Some(sandbox.api_key_ref()),
            template_name: sandbox.spec.template.clone().filter(|_| observed.desired.template.is_some()),
            template: observed.desired.template.clone(),
            wake_requested_at: None,
            legacy_workspace: observed.desired.legacy_workspace,
            ..sandbox.status.clone().unwrap_or_default()
        };
        let earlier = |kind| status.condition(kind).and_then(Problem::of);
        let saves = earlier(FILES_KEPT).filter(|it| matches!(it.reason, Reason::SaveFailed | Reason::AgentOutdated));
        let (started, saves) = (earlier(STARTED), status.pod_name.clone().zip(saves));
        let outdated = observed.desired.plan.clone().err();
        Self { observed, now, status, outdated, isolation: None, started, saves, requeue_at: None }
    }

    pub fn saves(&self, pod: &str) -> Option<&Problem> {
        self.saves.as_ref().filter(|(about, _)| about == pod).map(|(_, state)| state)
    }

    pub fn note_saves(&mut self, pod: &str, blocker: Option<Problem>) {
        self.saves = blocker.map(|blocker| (pod.to_owned(), blocker));
    }

    /// The state for `FilesKept`.
    fn files_kept(&self) -> Problem {
        let pod = self.observed.pods.iter().find(|pod| self.status.pod_name.as_ref() == Some(&pod.name));
        if let Some(blocker) = files_not_kept(self.observed.desired.files.keep, self.observed.store.is_some()) {
            return blocker;
        }
        match pod {
            Some(pod) if !pod.is_current => old_agent(),
            _ => pod.and_then(|pod| self.saves(&pod.name).cloned()).unwrap_or(Problem::new(Reason::FilesKept, "")),
        }
    }

    /// The whole status, with `Ready` as it was. A sandbox that has no such condition yet gets this phase and state.
    pub fn unchanged_state(&self, phase: Phase, state: &Problem) -> Box<SandboxStatus> {
        let mut status = self.describe(self.status.phase.unwrap_or(phase), state);
        if let Some(ready) = self.status.condition(READY) {
            status.conditions[0] = ready.clone();
        }
        status
    }

    fn created_at(&self) -> Timestamp {
        self.observed.sandbox.creation_timestamp().map_or(self.now, |time| time.0)
    }

    /// Until a pod of an earlier version has been tried, its policy is taken to work.
    pub fn is_isolated(&self) -> bool {
        let earlier = || self.status.condition(ISOLATED).is_none_or(|it| it.status == "True");
        self.isolation.as_ref().map_or_else(earlier, |state| state.reason == Reason::Isolated)
    }

    pub fn ttl_deadline(&self) -> Option<Timestamp> {
        Some(self.created_at() + self.observed.desired.ttl?)
    }

    pub fn requeue_by(&mut self, time: Timestamp) {
        self.requeue_at = Some(self.requeue_at.map_or(time, |earlier| earlier.min(time)));
    }

    pub fn last_activity(&self) -> Timestamp {
        self.status.last_activity.as_ref().map_or_else(|| self.created_at(), |time| time.0)
    }

    pub fn set_activity(&mut self, time: Timestamp) {
        self.status.last_activity = Some(stored(time));
    }

    pub fn note_activity(&mut self, time: Timestamp) {
        let step = self.observed.desired.delete_after_idle.map_or(ACTIVITY_STEP, |limit| ACTIVITY_STEP.min(limit / 2));
        if time >= self.last_activity() + step {
            self.set_activity(time);
        }
    }

    /// The whole status, with `state` as its `Ready` condition.
    pub fn describe(&self, phase: Phase, state: &Problem) -> Box<SandboxStatus> {
        let (old, generation) = (&self.status.conditions, self.observed.sandbox.metadata.generation);
        let current = Problem::new(Reason::UpToDate, "");
        let freshness = self.outdated.as_ref().unwrap_or(&current);
        let state = &self.with_cause(state);
        let earlier_pod = self.observed.sandbox.status.as_ref().and_then(|it| it.pod_name.as_ref());
        let isolated = match &self.isolation {
            Some(state) => Some(state.condition(ISOLATED, self.is_isolated(), generation, old, self.now)),
            None => self.status.condition(ISOLATED).filter(|_| earlier_pod == self.status.pod_name.as_ref()).cloned(),
        };
        let has_pod = self.status.pod_name.is_some() && earlier_pod == self.status.pod_name.as_ref();
        let started = self.started.as_ref().filter(|_| has_pod).map(|state| {
            let holds = matches!(state.reason, Reason::Started | Reason::Completed);
            state.condition(STARTED, holds, generation, old, self.now)
        });
        let kept = self.files_kept();
        let idle_deadline = self.observed.desired.delete_after_idle.map(|limit| self.last_activity() + limit);
        Box::new(SandboxStatus {
            phase: Some(phase),
            agent_port: self.status.agent_port.filter(|_| self.status.pod_ip.is_some()),
            expires_at: self.ttl_deadline().into_iter().chain(idle_deadline).min().map(stored),
            conditions: [
                state.condition(READY, state.reason == Reason::Running, generation, old, self.now),
                freshness.condition(UP_TO_DATE, self.outdated.is_none(), generation, old, self.now),
                kept.condition(FILES_KEPT, kept.reason == Reason::FilesKept, generation, old, self.now),
            ]
            .into_iter()
            .chain(isolated)
            .chain(started)
            .collect(),
            ..self.status.clone()
        })
    }

    /// A caller who waits for a new pod is told what happened to the old one.
    fn with_cause(&self, state: &Problem) -> Problem {
        let is_between_pods =
            matches!(state.reason, Reason::Starting | Reason::Stopping) && self.status.pod_ip.is_none();
        let was_asked_for =
            |reason: &str| [Reason::Idle, Reason::Suspended, Reason::Paused].iter().any(|it| it.as_str() == reason);
        match self.status.last_pod_end.as_ref().filter(|end| is_between_pods && !was_asked_for(&end.reason)) {
            Some(end) => Problem::new(state.reason, format!("{state}, after {}", end.message)),
            None => state.clone(),
        }
    }

    /// Writes the status if it differs, and otherwise waits.
    pub fn finish(&self, phase: Phase, state: &Problem) -> Step {
        let status = self.describe(phase, state);
        if self.observed.sandbox.status.as_ref() == Some(&status) {
            Step::Wait { until: self.ttl_deadline().into_iter().chain(self.requeue_at).min() }
        } else {
            Step::WriteStatus(status)
        }
    }

    /// For a sandbox that has no container to serve it.
    pub fn pending(&self, state: &Problem) -> Step {
        self.finish(if state.is_final() { Phase::Failed } else { Phase::Pending }, state)
    }
}

/// Why files are not kept, whatever the pod.
pub fn files_not_kept(is_wanted: bool, has_store: bool) -> Option<Problem> {
    let why = match (is_wanted, has_store) {
        (false, _) => "spec.keepFiles is false",
        (_, false) => "there is no store: it needs a StorageClass, or a bucket in the chart value store.url",
        _ => return None,
    };
    Some(Problem::new(Reason::FilesNotKept, format!("files are not kept, as {why}")))
}

pub(super) fn old_agent() -> Problem {
    let cause = "the pod's agent is from an earlier release, and can neither save files nor run a start command";
    Problem::new(
        Reason::AgentOutdated,
        format!("{cause}; the next pod gets a new one, unless the image has it built in"),
    )
}
