//! Deciding about a sandbox that has its pod: binding it, and noticing when it is idle.

use std::sync::Arc;
use std::time::Duration;

use sandyard_crds::{Phase, Reason};
use serde_json::json;

use super::Step;
use super::decide::{Decision, UNUSED, starting};
use crate::facts::{PodFacts, PodState};
use crate::plan::digest;
use crate::problem::Problem;

/// How often an agent is asked about its use when no deadline is nearer.
const ACTIVITY_POLL: Duration = Duration::from_secs(300);
const SHORTEST_POLL: Duration = Duration::from_secs(1);
/// Failed calls after which an agent is no longer taken to be just starting. They span about ten seconds.
const PATIENCE: u32 = 20;

impl Decision<'_> {
    pub(super) fn serve(mut self, pod: &Arc<PodFacts>, key: Result<String, Problem>) -> Step {
        let has_served = self.report.status.binding.as_ref().is_some_and(|binding| binding.starts_with(&mark(pod)));
        if let Some(why) = self.reason_to_replace(pod, has_served) {
            return Step::DeletePod { pod: pod.clone(), why: Some(why) };
        }
        if self.woken && has_served {
            // Only a new binding ends an agreement to sleep.
            self.report.status.binding = Some(mark(pod));
        }
        if let Some(step) = self.update_in_place(pod) {
            return step;
        }
        let key_digest = match key.and_then(|digest| self.obstacle(pod).map_or(Ok(digest), Err)) {
            Ok(digest) => digest,
            Err(problem) => return self.unready(has_served, &problem),
        };

        let env = self.learned.env.as_ref();
        let fingerprint =
            self.fingerprint(pod, &key_digest, env.map_or(&self.observed.env_version, |env| &env.version));
        let just_bound = self.learned.bound.as_ref() == Some(&fingerprint);
        if !just_bound && self.report.status.binding.as_ref() != Some(&fingerprint) {
            let Some(env) = env else { return Step::ReadEnv };
            // A pod that is serving gets what there is, so that a missing variable never delays a new key.
            let missing = env.problem.as_ref().filter(|problem| !has_served || problem.reason == Reason::ApiError);
            return match missing.cloned().or_else(|| self.failure()) {
                Some(problem) => self.unready(has_served, &problem),
                None => Step::Bind { pod: pod.clone(), key_digest, fingerprint },
            };
        }
        let incomplete = env.and_then(|env| env.problem.clone());
        self.report.status.binding = Some(if incomplete.is_some() { mark(pod) } else { fingerprint });
        self.report.status.pod_ip = pod.ip.map(|ip| ip.to_string());
        self.report.outdated = incomplete.or(self.report.outdated.take());
        if !has_served {
            self.report.set_activity(self.now);
        }
        self.watch_idleness(pod, key_digest)
    }

    /// A pod that has served is replaced only when it is over, since it may hold work.
    fn reason_to_replace(&self, pod: &PodFacts, has_served: bool) -> Option<String> {
        let outdated = self.observed.wanted.plan.as_ref().is_ok_and(|plan| plan.whole_digest != pod.whole_digest);
        match &pod.state {
            PodState::Ended(cause) => Some(format!("it has ended: {cause}")),
            _ if has_served => None,
            PodState::Stuck(_) if self.claim_is_managed(pod) && self.observed.claim.is_none() => {
                Some("its workspace was deleted before it had started".into())
            }
            _ if pod.controller_key != self.observed.controller_key => Some("it trusts an earlier signing key".into()),
            PodState::Starting | PodState::Stuck(_) if outdated => {
                Some("the spec changed before it had started".into())
            }
            _ => None,
        }
    }

    /// Why the pod cannot be given a binding now.
    fn obstacle(&self, pod: &PodFacts) -> Option<Problem> {
        let unprepared = || self.learned.update_failure.clone().unwrap_or_else(starting);
        let unbound = self.report.status.binding.is_none();
        match &pod.state {
            PodState::Stuck(problem) => Some(problem.clone()),
            _ if pod.ip.is_none() => Some(starting()),
            // Files must not land on a volume that would still go with the pod.
            _ if unbound && self.claim_is_managed(pod) && self.own_claim().is_none() => Some(unprepared()),
            _ if unbound && !self.observed.has_policy => Some(unprepared()),
            _ if pod.controller_key != self.observed.controller_key => Some(Problem::new(
                Reason::SigningKeyChanged,
                "the pod trusts a signing key that is gone: restore that Secret, or delete the pod to restart the sandbox",
            )),
            _ => None,
        }
    }

    fn claim_is_managed(&self, pod: &PodFacts) -> bool {
        pod.claim.is_some() && pod.claim == self.report.status.workspace_claim
    }

    fn failure(&self) -> Option<Problem> {
        let failure = self.learned.failure.clone()?;
        let early = failure.reason == Reason::AgentUnreachable && self.memory.failures < PATIENCE;
        Some(if early { starting() } else { failure })
    }

    fn unready(self, has_served: bool, problem: &Problem) -> Step {
        if has_served { self.report.finish(Phase::Running, problem) } else { self.wait(problem) }
    }

    /// The durations take part because a change to them must end an agreement to sleep.
    fn fingerprint(&self, pod: &PodFacts, key_digest: &str, env_version: &str) -> String {
        let wanted = &self.observed.wanted;
        let inputs =
            json!([pod.restarts, pod.ip, key_digest, env_version, wanted.idle_timeout, wanted.delete_after_idle]);
        mark(pod) + &digest(&inputs)
    }

    fn watch_idleness(mut self, pod: &Arc<PodFacts>, key_digest: String) -> Step {
        let wanted = &self.observed.wanted;
        let idle_timeout = wanted.idle_timeout.filter(|_| pod.claim.is_some());
        let sleep_after = idle_timeout.into_iter().chain(wanted.delete_after_idle).min();
        let last_activity = self.report.last_activity().max(self.memory.last_activity.unwrap_or_default());
        if self.learned.agreed_to_sleep == Some(true) {
            if wanted.delete_after_idle.is_some_and(|limit| self.now >= last_activity + limit) {
                return Step::DeleteSandbox { why: UNUSED };
            }
            if idle_timeout.is_some() && !self.woken {
                self.report.set_activity(last_activity);
                return self.sleep(Some(pod));
            }
        }
        let poll = last_activity.max(self.memory.asked_at.unwrap_or_default()) + ACTIVITY_POLL;
        let due = sleep_after.map_or(poll, |limit| poll.min(last_activity + limit));
        if self.now >= due && self.learned.agreed_to_sleep.is_none() && self.learned.failure.is_none() {
            return Step::AskIdle { pod: pod.clone(), key_digest, sleep_after };
        }
        self.report.note_activity(last_activity);
        // Whatever an agent claims, it is not asked again at once.
        self.report.look_again_by(due.max(self.memory.asked_at.unwrap_or_default() + SHORTEST_POLL));
        let unreachable = self.failure().filter(|failure| failure.reason == Reason::AgentUnreachable);
        self.report.finish(Phase::Running, &unreachable.unwrap_or_else(|| running(pod)))
    }
}

/// The start of every `status.binding` for this pod. Alone, it says that the pod has served and needs a new binding.
pub(super) fn mark(pod: &PodFacts) -> String {
    digest(&json!(pod.uid))
}

fn running(pod: &PodFacts) -> Problem {
    let message = match (pod.restarts, pod.last_exit.as_deref().unwrap_or("cause unknown")) {
        (0, _) => String::new(),
        (1, cause) => format!("the agent restarted once ({cause})"),
        (count, cause) => format!("the agent restarted {count} times (last: {cause})"),
    };
    Problem::new(Reason::Running, message)
}
