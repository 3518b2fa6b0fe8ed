//! Whether a sandbox gets root, and whom its processes run as.

use sandyard_crds::{PodOptions, Root, Workspace};
use sandyard_protocol::pod::{API_PORT, HOME, OTHER_API_PORT, USER_ID};

use super::PlanContext;
use crate::config::{AllowRoot, Config};
use crate::nodes::Support;
use crate::problem::Problem;

/// Whom a sandbox's processes run as, and where.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Identity {
    pub user: User,
    /// The home, which is then a volume. `None` leaves the image's own.
    pub home: Option<&'static str>,
    /// In place of the image's own.
    pub working_dir: Option<&'static str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum User {
    Fixed(u32),
    /// OpenShift picks it.
    Assigned,
    /// The image's `USER`.
    OfImage,
}

impl Identity {
    pub(super) fn new(root: Root, is_foreign_image: bool, legacy_workspace: bool, config: &Config) -> Self {
        let user = match root {
            Root::None if config.open_shift => User::Assigned,
            _ if root != Root::None && is_foreign_image && !legacy_workspace => User::OfImage,
            _ => User::Fixed(USER_ID),
        };
        Self { user, home: (user != User::OfImage).then_some(HOME), working_dir: legacy_workspace.then_some(HOME) }
    }

    /// An image that runs as Docker would run it may expect every common port to be free.
    pub(super) fn default_agent_port(&self) -> u16 {
        if self.user == User::OfImage { OTHER_API_PORT } else { API_PORT }
    }

    /// The user and group that the pod names.
    pub fn uid(&self) -> Option<i64> {
        match self.user {
            User::Fixed(uid) => Some(uid.into()),
            User::Assigned | User::OfImage => None,
        }
    }
}

/// Whether, and how, the chart and the cluster can give one pod root.
pub(super) struct RootSupport {
    root: Result<Root, String>,
    /// Whether a sandbox that only prefers root takes it.
    is_default: bool,
    pub support: Support,
}

impl RootSupport {
    pub fn new(
        config: &Config,
        plan_context: PlanContext<'_>,
        pod: &PodOptions,
        runtime_class: Option<&str>,
        workspace: Option<&Workspace>,
    ) -> Self {
        let earlier_root = plan_context.earlier_root;
        let class_isolates = config.sandbox.isolating_runtime_classes.iter().any(|it| Some(&**it) == runtime_class);
        // A RuntimeClass nearly always has the name of its handler.
        let support = plan_context.nodes.map(|nodes| nodes.support(pod, runtime_class.unwrap_or_default()));
        let support = support.unwrap_or_default();
        let remedy = "set the chart value sandbox.allowRoot to true";
        let root = match config.sandbox.allow_root {
            AllowRoot::Everywhere(false) => Err("needs the chart value sandbox.allowRoot".to_owned()),
            _ if class_isolates => Ok(Root::RuntimeClass),
            _ if earlier_root == Some(Root::UserNamespace) => Ok(Root::UserNamespace),
            AllowRoot::Everywhere(true) => Ok(Root::Unisolated),
            AllowRoot::Isolated if plan_context.legacy_workspace => Err(format!(
                "would move a workspace of an earlier release into a user namespace: start a new Sandbox from a \
                 snapshot of this one, or {remedy}"
            )),
            AllowRoot::Isolated if support.nodes > 0 => Ok(Root::UserNamespace),
            AllowRoot::Isolated => Err(format!(
                "needs isolation, and no node for this pod supports user namespaces (containerd 2 or CRI-O, on Linux \
                 6.3 or later): name a RuntimeClass from the chart value sandbox.isolatingRuntimeClasses, or {remedy}"
            )),
        };
        // A user's own volume may not support a user namespace, and a few nodes cannot hold every sandbox.
        let has_own_claim = workspace.is_some_and(|it| it.existing_claim.is_some())
            || pod.volumes.iter().any(|it| it.persistent_volume_claim.is_some());
        let suits = root != Ok(Root::UserNamespace) || (!has_own_claim && support.nodes >= support.lacking.len());
        let is_default = !plan_context.refuses_root
            && earlier_root.map_or(suits && !config.open_shift, |earlier| earlier != Root::None);
        Self { root, is_default, support }
    }

    pub fn root(&self, allow: Option<bool>, prefer: Option<bool>) -> Result<Root, Problem> {
        match allow {
            Some(true) => self.root.clone().map_err(|why| Problem::invalid(format!("spec.allowRoot {why}"))),
            None if prefer == Some(true) && self.is_default => Ok(self.root.clone().unwrap_or_default()),
            _ => Ok(Root::None),
        }
    }
}
