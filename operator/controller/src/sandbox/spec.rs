//! A Sandbox's spec together with its template's.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use sandyard_crds::{
    Blueprint, EnvVar, Network, Reason, Root, Sandbox, SandboxSnapshot, SandboxTemplate, SandboxTemplateSpec, Span,
    Workspace,
};

use super::DesiredFiles;
use super::series::starts;
use crate::config::Config;
use crate::facts::ClaimFacts;
use crate::plan::{Plan, PlanContext};
use crate::pool;
use crate::problem::Problem;

/// What a Sandbox refers to, as far as it is known.
#[derive(Clone, Copy)]
pub struct Related<'a> {
    pub template: Option<&'a SandboxTemplate>,
    /// Finds a snapshot of the sandbox's namespace.
    pub snapshot: &'a dyn Fn(&str) -> Option<Arc<SandboxSnapshot>>,
    /// The claim of its workspace, if the controller made that.
    pub claim: Option<&'a ClaimFacts>,
    pub plan_context: PlanContext<'a>,
}

#[derive(Clone, Debug)]
pub struct Desired {
    /// What `status.template` should hold.
    pub template: Option<Box<SandboxTemplateSpec>>,
    pub plan: Result<Plan, Problem>,
    /// Known even when there is no plan, so that `retain` is always heeded.
    pub workspace: Option<Workspace>,
    pub legacy_workspace: bool,
    /// Known even when there is no plan, as the gateway follows the spec.
    pub network: Network,
    pub files: DesiredFiles,
    pub start_command: Option<String>,
    pub env: Vec<EnvVar>,
    pub idle_timeout: Option<Duration>,
    pub delete_after_idle: Option<Duration>,
    pub ttl: Option<Duration>,
}

impl Desired {
    pub fn new(sandbox: &Sandbox, related: &Related<'_>, config: &Config) -> Self {
        let spec = &sandbox.spec;
        let status = sandbox.status.as_ref();
        let remembered = status.filter(|it| it.template_name == spec.template).and_then(|it| it.template.as_deref());
        let template = spec.template.as_ref().and_then(|_| template_in_force(related.template, remembered));
        let base = template.clone().unwrap_or_default();

        let mut unreadable = None;
        let mut length = |field: &str, own: &Option<Span>, inherited: &Option<Span>| {
            own.as_ref().or(inherited.as_ref())?.length().unwrap_or_else(|error| {
                unreadable = Some(Problem::invalid(format!("spec.{field}: {error}")));
                None
            })
        };
        let (own, inherited) = (&spec.lifetime, &base.lifetime);
        let idle_timeout = length("idleTimeout", &own.idle_timeout, &inherited.idle_timeout);
        let delete_after_idle = length("deleteAfterIdle", &own.delete_after_idle, &inherited.delete_after_idle);
        let ttl = length("ttl", &own.ttl, &inherited.ttl);

        let blueprint = spec.blueprint.clone().over(base.blueprint.clone());
        let (workspace, start_command) = (blueprint.workspace.clone(), blueprint.start_command.clone());
        let network = blueprint.network.clone().unwrap_or_else(|| config.sandbox.network.clone());
        let files = DesiredFiles::new(sandbox, &blueprint, &base, related);
        let has_workspace = workspace.is_some() || status.is_some_and(|status| status.workspace_claim.is_some());

        let recorded_root = status.and_then(|status| status.root);
        let is_of_first_release = recorded_root.is_none() && starts(sandbox) > 0;
        let mounts_own_claim = workspace.as_ref().is_some_and(|it| it.existing_claim.is_some());
        let legacy_workspace = status.is_some_and(|status| status.legacy_workspace)
            || related.claim.is_some_and(|claim| claim.is_legacy)
            || (is_of_first_release && mounts_own_claim);
        let plan_context = PlanContext {
            earlier_root: recorded_root.or(is_of_first_release.then_some(Root::None)),
            legacy_workspace,
            files: files.pinned(),
            from_snapshot: files.series().is_some_and(|files| files.snapshot.is_some()),
            ..related.plan_context
        };
        let plan = match (&spec.template, unreadable.or_else(|| files.next.clone().err())) {
            (Some(name), _) if template.is_none() => {
                Err(Problem::new(Reason::TemplateNotFound, format!("the SandboxTemplate {name} does not exist")))
            }
            (_, Some(problem)) => Err(problem),
            _ if own.idle_timeout.is_some() && idle_timeout.is_some() && !files.keep && !has_workspace => {
                Err(Problem::invalid(
                    "spec.idleTimeout needs a workspace when keepFiles is false, or sleeping would lose the sandbox's files",
                ))
            }
            _ => Plan::new(blueprint, config, plan_context),
        };
        let by_name = base.env.iter().chain(&spec.env).map(|variable| (&variable.name, variable.clone()));
        let env = by_name.collect::<BTreeMap<_, _>>().into_values().collect();
        Self {
            template: template.map(Box::new),
            plan,
            workspace,
            legacy_workspace,
            network,
            files,
            start_command,
            env,
            idle_timeout,
            delete_after_idle,
            ttl,
        }
    }

    /// Whether the claim that the controller made should outlive the sandbox. `None` if the spec does not say.
    pub fn retains_workspace(&self) -> Option<bool> {
        let own = self.workspace.as_ref().filter(|workspace| workspace.existing_claim.is_none());
        own.map(|workspace| workspace.retain.unwrap_or(false))
    }
}

/// A later edit of a template must not move a deadline or delete files, and its deletion must not break a sandbox.
fn template_in_force(
    live: Option<&SandboxTemplate>,
    remembered: Option<&SandboxTemplateSpec>,
) -> Option<SandboxTemplateSpec> {
    let Some(live) = live else { return remembered.cloned() };
    let lifetime = remembered.unwrap_or(&live.spec).lifetime.clone();
    let keep_files = remembered.unwrap_or(&live.spec).blueprint.keep_files;
    let blueprint = Blueprint { keep_files, ..pool::blueprint(live) };
    // Commands that have run are now the blueprint's snapshot.
    let setup = if blueprint.snapshot.is_some() { Vec::new() } else { live.spec.setup.clone() };
    Some(SandboxTemplateSpec { blueprint, setup, lifetime, env: live.spec.env.clone(), warm: 0, max_warm: None })
}
