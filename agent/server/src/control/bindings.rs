//! The binding in force: how one is checked, taken and kept for a restart.

use std::path::PathBuf;
use std::sync::Arc;
use std::{env, fs};

use anyhow::Context as _;
use parking_lot::Mutex;
use sandyard_core::{Context, privileges};
use sandyard_protocol::binding::{Binding, BindingError};
use sandyard_protocol::{hello, pod};

use crate::gate::Access;
use crate::process;

const BINDING_FILE: &str = "binding";

pub struct Pod {
    pub uid: String,
    pub controller_key: String,
    state_dir: PathBuf,
    pub writable_dirs: Vec<PathBuf>,
}

impl Pod {
    pub fn from_environment(uid: String) -> anyhow::Result<Self> {
        let controller_key = env::var(pod::CONTROLLER_KEY_VARIABLE)
            .with_context(|| format!("{} needs {}", pod::POD_UID_VARIABLE, pod::CONTROLLER_KEY_VARIABLE))?;
        let state_dir = env::var_os(pod::STATE_DIR_VARIABLE).map_or(pod::STATE_DIR.into(), PathBuf::from);
        let listed = env::var_os(pod::WRITABLE_DIRS_VARIABLE).unwrap_or_default();
        let writable_dirs = env::split_paths(&listed).filter(|folder| folder.is_absolute()).collect();
        Ok(Self { uid, controller_key, state_dir, writable_dirs })
    }
}

pub struct Bindings {
    pub pod: Pod,
    pub access: Arc<Access>,
    context: Context,
    /// Held while one is taken.
    turn: Mutex<()>,
}

impl Bindings {
    /// Takes up the binding that an earlier run in this pod kept.
    pub fn new(pod: Pod, context: Context, access: Arc<Access>) -> Self {
        let bindings = Self { pod, access, context, turn: Mutex::default() };
        let on_volume = || fs::read_to_string(bindings.pod.state_dir.join(BINDING_FILE)).ok();
        if let Some(kept) = process::kept_binding().or_else(|| privileges::with_root_if_any(on_volume))
            && let Err(error) = bindings.bind(&kept)
        {
            tracing::warn!(%error, "ignoring the binding that was kept");
        }
        bindings
    }

    pub fn bind(&self, signed: &str) -> Result<Arc<Binding>, BindingError> {
        let (_turn, current) = (self.turn.lock(), self.context.binding().borrow().clone());
        let binding = Arc::new(Binding::accept(signed, &self.pod.controller_key, &self.pod.uid, current.as_deref())?);
        let _first_use = current.is_none().then(|| self.context.busy());
        process::keep_binding(signed);
        privileges::with_root_if_any(|| {
            // A tenant who has filled the volume must not be able to keep an old key in force.
            if let Err(error) = self.keep(signed) {
                tracing::warn!(%error, "cannot keep the binding for a restart");
                let _ = fs::remove_file(self.pod.state_dir.join(BINDING_FILE));
            }
        });
        if binding.paused {
            self.context.activity().pause();
        }
        self.context.bind(binding.clone());
        self.access.bind(&binding);
        if !binding.paused {
            self.context.activity().wake();
        }
        tracing::info!(namespace = binding.namespace, sandbox = binding.name, number = binding.number, "bound");
        Ok(binding)
    }

    fn keep(&self, signed: &str) -> std::io::Result<()> {
        // A new name each time, since the tenant could have put a pipe under a known one.
        let partial = self.pod.state_dir.join(hello::nonce());
        fs::write(&partial, signed)
            .and_then(|()| fs::rename(&partial, self.pod.state_dir.join(BINDING_FILE)))
            .inspect_err(|_| drop(fs::remove_file(&partial)))
    }
}
