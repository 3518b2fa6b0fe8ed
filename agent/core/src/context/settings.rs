//! The sandbox's variables: the agent reads its settings from them, and its children get them.

use std::str::FromStr;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use tokio::sync::watch;

use super::Context;
use crate::environment::{self, Variables};
use crate::{Layout, TenantEnv, is_private_variable};

pub(super) struct Settings {
    added: Mutex<TenantEnv>,
    tenant: watch::Sender<Arc<TenantEnv>>,
    pub(super) child_env: RwLock<Arc<Variables>>,
}

impl Settings {
    pub(super) fn new(layout: &Layout) -> Self {
        let child_env = RwLock::new(Arc::new(environment::for_children(layout, &TenantEnv::new())));
        Self { added: Mutex::default(), tenant: watch::Sender::default(), child_env }
    }
}

impl Context {
    /// A setting, from the tenant's `env` or else the agent's own. Empty counts as unset. Ask at each use.
    pub fn env(&self, name: &str) -> Option<String> {
        let tenant = self.0.settings.tenant.borrow().get(name).cloned();
        let own = || std::env::var(name).ok().filter(|_| !is_private_variable(name.as_ref()));
        tenant.or_else(own).filter(|value| !value.is_empty())
    }

    /// Whether a setting is `true`, `1`, `yes` or `on`, in any case.
    pub fn flag(&self, name: &str) -> bool {
        self.env(name).and_then(|value| crate::lenient::parse_bool(&value)).unwrap_or(false)
    }

    /// The first of `names` that is set and parses. A value that does not parse is logged and skipped.
    pub fn setting<T: FromStr>(&self, names: &[&str]) -> Option<T> {
        names.iter().find_map(|name| {
            let parsed = self.env(name)?.trim().parse().ok();
            if parsed.is_none() {
                tracing::warn!(setting = name, "ignoring a setting whose value cannot be read");
            }
            parsed
        })
    }

    /// The X display that children are given.
    pub fn display(&self) -> String {
        self.env("DISPLAY").unwrap_or_else(|| environment::DEFAULT_DISPLAY.to_owned())
    }

    /// The tenant's variables alone; empty before the first binding.
    pub fn tenant_env(&self) -> Arc<TenantEnv> {
        self.0.settings.tenant.borrow().clone()
    }

    /// Reports each change to the tenant's variables or the added ones, for processes that were started before it.
    pub fn watch_tenant_env(&self) -> watch::Receiver<Arc<TenantEnv>> {
        self.0.settings.tenant.subscribe()
    }

    /// Sets the variables that the agent itself gives to new processes, over the tenant's. They are no settings.
    pub fn set_added_env(&self, variables: TenantEnv) {
        let mut added = self.0.settings.added.lock();
        if *added != variables {
            *added = variables;
            self.publish_env(self.tenant_env(), &added);
        }
    }

    pub(super) fn apply_tenant_env(&self, tenant: TenantEnv) {
        let added = self.0.settings.added.lock();
        if *self.tenant_env() != tenant {
            self.publish_env(Arc::new(tenant), &added);
        }
        self.create_workspace();
    }

    fn publish_env(&self, tenant: Arc<TenantEnv>, added: &TenantEnv) {
        let both = tenant.iter().chain(added).map(|(name, value)| (name.clone(), value.clone())).collect();
        *self.0.settings.child_env.write() = Arc::new(environment::for_children(self.layout(), &both));
        self.0.settings.tenant.send_replace(tenant);
    }
}
