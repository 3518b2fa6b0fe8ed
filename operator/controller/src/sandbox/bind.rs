//! Deciding what a pod's binding says, when it needs a new one, and what its agent's answer means.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use sandyard_crds::{Phase, Reason};
use sandyard_protocol::binding::PodInfo;
use sandyard_protocol::control::BindingReport;
use sandyard_protocol::egress::EgressAccess;
use sandyard_protocol::pod::{HOME, WORKSPACE_DIR};
use serde::Serialize;
use serde_json::json;

use super::Step;
use super::decide::{Decision, starting};
use super::files::DISCARD_FILES_HINT;
use super::report::old_agent;
use super::saving::PROGRESS_POLL;
use super::serve::mark;
use crate::facts::PodFacts;
use crate::install::ticket_salt;
use crate::plan::digest;
use crate::problem::Problem;

/// How often an agent that cannot write to a volume is asked again.
const VOLUME_POLL: Duration = Duration::from_secs(15);
const FAILED_RESTORE_POLL: Duration = Duration::from_secs(2);

/// A binding without its secrets, which the reconciler adds.
#[derive(Clone, Debug, Default, Serialize)]
pub struct BindingSpec {
    pub info: PodInfo,
    pub start_command: Option<String>,
    pub paused: bool,
    pub files: Option<FilesSpec>,
    pub egress: Option<EgressAccess>,
}

/// See [`sandyard_protocol::files::FilesAccess`].
#[derive(Clone, Debug, Serialize)]
pub struct FilesSpec {
    pub store: IpAddr,
    pub id: String,
    pub image: String,
    pub fresh: bool,
    pub saves: bool,
    pub replace_workspace: bool,
}

impl Decision<'_> {
    pub(super) fn binding_spec(&self, pod: &PodFacts) -> BindingSpec {
        BindingSpec {
            info: self.pod_info(pod),
            start_command: self.observed.desired.start_command.clone(),
            paused: self.paused,
            files: self.files_spec(pod),
            egress: self.egress(),
        }
    }

    pub(super) fn bind(mut self, pod: &Arc<PodFacts>, key_digest: String, has_served: bool) -> Step {
        let (env, answer, binding_spec) =
            (self.results.env.as_ref(), &self.results.binding_report, self.binding_spec(pod));
        let env_version = env.map_or(&self.observed.env_version, |env| &env.version);
        let fingerprint = self.fingerprint(pod, &binding_spec, &key_digest, env_version);
        let just_bound = self.results.bound.as_ref() == Some(&fingerprint);
        if !just_bound && self.report.status.binding.as_ref() != Some(&fingerprint) {
            let Some(env) = env else { return Step::ReadEnv };
            // A pod that is serving gets the variables that can be read, so that a missing one never delays a new key.
            let missing = env.problem.as_ref().filter(|problem| !has_served || problem.reason == Reason::ApiError);
            return match missing.cloned().or_else(|| self.failure()) {
                Some(problem) => self.unready(has_served, &problem),
                // The store keeps only the files that status names.
                None if self.report.status.files.as_deref() != self.observed.sandbox.files() => {
                    Step::WriteStatus(self.report.unchanged_state(Phase::Pending, &starting()))
                }
                None => Step::Bind { pod: pod.clone(), key_digest, binding_spec: Box::new(binding_spec), fingerprint },
            };
        }
        if just_bound {
            if let Err(state) = self.apply_restore_report(pod, binding_spec.files.as_ref(), has_served) {
                if state.reason == Reason::RestoreFailed && has_served && self.has_other_files() {
                    return self.replace(pod, Problem::new(state.reason, "its files could not be restored"));
                }
                self.report.status.binding = has_served.then(|| mark(pod));
                return self.unready(has_served, &state);
            }
            self.apply_start_command_report(pod, answer.start_command_running, answer.start_command_failure.as_deref());
        }
        let (unusable, hindered) = agent_problems(answer);
        let incomplete = env.and_then(|env| env.problem.clone()).or(hindered);
        // Only a binding returns the agent's report, so the binding is repeated while that report has a problem.
        self.report.status.binding =
            Some(if incomplete.is_some() || unusable.is_some() { mark(pod) } else { fingerprint });
        if answer.unwritable_dir.is_some() {
            self.report.requeue_by(self.now + VOLUME_POLL);
        }
        self.report.outdated = incomplete.or(self.report.outdated.take());
        if self.paused {
            return self.hold_frozen(pod, &key_digest);
        }
        self.report.status.pod_ip = pod.ip.map(|ip| ip.to_string());
        self.report.status.agent_port = pod.agent_port;
        if !has_served {
            self.report.set_activity(self.now);
        }
        self.watch_idleness(pod, key_digest, unusable)
    }

    /// The error says why the pod does not have the sandbox's files.
    fn apply_restore_report(
        &mut self,
        pod: &PodFacts,
        binding_spec: Option<&FilesSpec>,
        has_served: bool,
    ) -> Result<(), Problem> {
        let (Some(binding_spec), answer) = (binding_spec, &self.results.binding_report) else { return Ok(()) };
        let failed = |cause: &str| {
            Problem::quoting(
                Reason::RestoreFailed,
                &format!("cannot restore its files: {cause:.800}; {DISCARD_FILES_HINT}"),
            )
        };
        if let Some(cause) = &answer.restore_failure {
            self.report.requeue_by(self.now + FAILED_RESTORE_POLL);
            return Err(failed(cause.trim_end_matches('.')));
        }
        if answer.restoring {
            self.report.requeue_by(self.now + PROGRESS_POLL);
            return Err(Problem::new(Reason::Restoring, "restoring the sandbox's files"));
        }
        let Some(report) = &answer.files else {
            if !binding_spec.fresh {
                self.report.status.pod_ip = None;
                return Err(failed("the agent in its image is too old"));
            }
            self.report.status.files = None;
            self.report.note_saves(&pod.name, Some(old_agent()));
            return Ok(());
        };
        self.apply_files_report(pod, report);
        if !has_served {
            self.record_save(report.saved_at_ms);
        }
        if let (Some(id), Some(files)) = (self.workspace_id(pod), &mut self.report.status.files) {
            files.workspace = Some(id);
        }
        Ok(())
    }

    /// The durations take part because a change to them must end an agreement to sleep.
    fn fingerprint(&self, pod: &PodFacts, binding_spec: &BindingSpec, key_digest: &str, env_version: &str) -> String {
        let desired = &self.observed.desired;
        let (salt, durations) =
            (ticket_salt(&self.observed.sandbox), [desired.idle_timeout, desired.delete_after_idle]);
        mark(pod) + &digest(&json!([pod.restarts, pod.ip, binding_spec, key_digest, salt, env_version, durations]))
    }
}

/// The problems that make the sandbox unusable, and those that only degrade it. The text comes from a pod, which is not
/// trusted.
fn agent_problems(report: &BindingReport) -> (Option<Problem>, Option<Problem>) {
    let problem = |reason, text: String| Problem::new(reason, text.replace(char::is_control, " "));
    let setting = report.unusable_setting.clone().map(|text| problem(Reason::InvalidEnv, text));
    let volume = report.unwritable_dir.as_ref().map(|dir| {
        let remedy = "change the volume's owner, or set spec.pod.chownVolumes and restart the sandbox";
        problem(Reason::NotWritable, format!("the sandbox's user cannot write to {dir:.300}: {remedy}"))
    });
    if matches!(report.unwritable_dir.as_deref(), Some(HOME | WORKSPACE_DIR)) {
        (setting.or(volume), None)
    } else {
        (setting, volume)
    }
}
