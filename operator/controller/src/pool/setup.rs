//! The next step for a template's `setup`: a pure function of the Sandbox that runs it and of that Sandbox's snapshot.
//!
//! Both have names that follow from the template, so a repeated step makes nothing twice. Status names the new snapshot
//! only once it is ready, and until then the pool keeps the old one.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use sandyard_crds::{
    Blueprint, READY, Reason, STARTED, Sandbox, SandboxSnapshot, SandboxSnapshotSpec, SandboxSpec, SandboxTemplate,
    SetupFailure,
};
use serde_json::json;

use crate::plan::{Plan, digest};
use crate::problem::{Problem, stored};
use crate::{build, snapshot};

pub const TIMEOUT: Duration = Duration::from_secs(3600);
/// Commands often fail for a transient reason, such as a package mirror that is down.
pub const RETRY: Duration = Duration::from_secs(900);

/// Each step runs in a subshell of its own, as `RUN` does in a Dockerfile. The last line names the one that failed.
const RUN_STEP: &str = r#"run_step() {
  (step=$2; set --; eval "$step") && return
  code=$?
  printf '\nstep %s of setup failed: %.200s\n' "$1" "$2"
  exit $code
}
"#;

pub struct Setup<'a> {
    pub template: &'a SandboxTemplate,
    /// Of the template's own blueprint.
    pub plan: &'a Result<Plan, Problem>,
    /// What the template owns.
    pub sandboxes: &'a [Arc<Sandbox>],
    pub snapshots: &'a [Arc<SandboxSnapshot>],
}

#[derive(Debug, Default)]
pub struct Outcome {
    /// For the template's status.
    pub snapshot: Option<String>,
    pub failure: Option<SetupFailure>,
    /// Why the snapshot is not that of the current commands.
    pub state: Option<Problem>,
    pub create_sandbox: Option<Box<Sandbox>>,
    pub create_snapshot: Option<Box<SandboxSnapshot>>,
    pub delete_sandboxes: Vec<Arc<Sandbox>>,
    pub delete_snapshots: Vec<Arc<SandboxSnapshot>>,
    pub requeue_at: Option<Timestamp>,
}

impl Setup<'_> {
    pub fn decide(&self, now: Timestamp) -> Outcome {
        let status = self.template.status.clone().unwrap_or_default();
        let mut outcome = Outcome { snapshot: status.snapshot.clone(), ..Outcome::default() };
        let (mut runner, mut result) = (None, None);
        match self.plan {
            _ if self.template.spec.setup.is_empty() => outcome.snapshot = None,
            Err(problem) => outcome.state = Some(problem.clone()),
            Ok(plan) => {
                let (name, desired) = self.desired(plan);
                let failure = status.setup_failure.filter(|it| it.sandbox == desired.name_any() && now < it.retry_at.0);
                let snapshot = self.snapshots.iter().find(|it| it.name_any() == name);
                if snapshot.is_some_and(|it| it.is_ready()) {
                    (outcome.snapshot, result) = (Some(name.clone()), Some(name));
                } else if failure.is_some() {
                    outcome.failure = failure;
                } else {
                    runner = Some(desired.name_any());
                    result = snapshot.filter(|it| it.spec.sandbox == desired.name_any()).map(|_| name.clone());
                    self.advance(&mut outcome, desired, &name, snapshot, now);
                }
            }
        }
        if let Some(failure) = &outcome.failure {
            outcome.state = Some(Problem::new(Reason::SetupFailed, &*failure.message));
            outcome.requeue_at = Some(failure.retry_at.0);
        }
        // What status names, and what it would lose by a failed write, stays until a later round.
        let is_unused = |it: &&Arc<SandboxSnapshot>| ![&result, &status.snapshot].contains(&&it.metadata.name);
        outcome.delete_snapshots = self.snapshots.iter().filter(is_unused).cloned().collect();
        outcome.delete_sandboxes = self.sandboxes.iter().filter(|it| it.metadata.name != runner).cloned().collect();
        outcome
    }

    fn advance(
        &self,
        outcome: &mut Outcome,
        desired: Sandbox,
        name: &str,
        snapshot: Option<&Arc<SandboxSnapshot>>,
        now: Timestamp,
    ) {
        let runner = desired.name_any();
        let running =
            Problem::new(Reason::SettingUp, format!("running the commands of spec.setup in the Sandbox {runner}"));
        let Some(sandbox) = self.sandboxes.iter().find(|it| it.name_any() == runner) else {
            (outcome.create_sandbox, outcome.state) = (Some(Box::new(desired)), Some(running));
            return;
        };
        let state = |kind| sandbox.status.as_ref()?.condition(kind).and_then(Problem::of);
        let is_ordinary = |it: &Problem| matches!(it.reason, Reason::Running | Reason::Starting | Reason::Restoring);
        let blocker = state(READY).filter(|it| !is_ordinary(it));
        let deadline = sandbox.creation_timestamp().map_or(now, |time| time.0) + TIMEOUT;
        let failed_snapshot = snapshot.filter(|it| it.spec.sandbox == runner && !snapshot::is_in_progress(it));
        let failure = match (state(STARTED), failed_snapshot.and_then(|it| it.ready_condition())) {
            (_, Some(ready)) => Some(ready.message.clone()),
            (Some(state), _) if state.reason == Reason::Completed && now < deadline => {
                let spec = SandboxSnapshotSpec { sandbox: runner.clone(), ttl: None };
                let new = SandboxSnapshot { metadata: self.metadata(name), spec, status: None };
                outcome.create_snapshot = snapshot.is_none().then(|| Box::new(new));
                None
            }
            (Some(state), _) if !matches!(state.reason, Reason::Started | Reason::Completed) => Some(state.message),
            _ => (now >= deadline).then(|| {
                let cause = blocker.as_ref().map(|it| format!(": {it}")).unwrap_or_default();
                format!("spec.setup did not finish within {} minutes{cause}", TIMEOUT.as_secs() / 60)
            }),
        };
        let saving =
            snapshot.and_then(|it| Problem::of(it.ready_condition()?)).filter(|it| it.reason == Reason::SaveFailed);
        outcome.failure =
            failure.map(|message| SetupFailure { sandbox: runner, message, retry_at: stored(now + RETRY) });
        (outcome.state, outcome.requeue_at) = (Some(blocker.or(saving).unwrap_or(running)), Some(deadline));
    }

    /// The snapshot's name, which covers what decides its files, and the Sandbox that makes them.
    fn desired(&self, plan: &Plan) -> (String, Sandbox) {
        let (spec, prefix) = (&self.template.spec, format!("{:.44}-setup", self.template.name_any()));
        let content =
            json!([self.template.uid(), spec.setup, plan.image, plan.has_root(), spec.env, spec.blueprint.snapshot]);
        let steps = spec
            .setup
            .iter()
            .zip(1..)
            .map(|(step, number): (_, u32)| format!("run_step {number} '{}'\n", step.replace('\'', r"'\''")));
        let blueprint = Blueprint {
            start_command: Some(RUN_STEP.to_owned() + &steps.collect::<String>()),
            keep_files: None,
            workspace: None,
            prestart: None,
            ..spec.blueprint.clone()
        };
        let spec = SandboxSpec { blueprint, env: spec.env.clone(), ..SandboxSpec::default() };
        let metadata = self.metadata(&format!("{prefix}-{}", digest(&json!([content, spec]))));
        (format!("{prefix}-{}", digest(&content)), Sandbox { metadata, spec, status: None })
    }

    fn metadata(&self, name: &str) -> ObjectMeta {
        ObjectMeta {
            name: Some(name.into()),
            owner_references: Some(build::owned_by(self.template)),
            ..ObjectMeta::default()
        }
    }
}
