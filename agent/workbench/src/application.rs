//! A web application that runs as a helper and listens on a Unix socket.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use sandyard_core::helper::{Helper, HelperError, Launch, Ready, Running, Status};
use sandyard_core::proxy::Upstream;
use sandyard_core::{Command, Context};
use tokio::sync::Mutex;

const START_TIMEOUT: Duration = Duration::from_secs(120);

/// The settings that differ between applications.
pub struct Kind {
    pub name: &'static str,
    pub program: &'static str,
    /// The setting that turns it off.
    pub switch: &'static str,
    /// Adds its arguments, given the socket, and writes the files that it needs.
    pub configure: fn(&Context, &mut Command, &Path) -> io::Result<()>,
}

impl Kind {
    fn find(&self, context: &Context) -> Result<PathBuf, HelperError> {
        let Self { name, program, switch, .. } = self;
        if context.flag(switch) {
            return Err(HelperError::unavailable(format!("{name} is turned off"), format!("Unset {switch}.")));
        }
        context.which(program).ok_or_else(|| {
            let hint = format!("Use the sandbox image, or put `{program}` on PATH.");
            HelperError::unavailable(format!("this image has no {name}"), hint)
        })
    }

    fn socket(&self, context: &Context) -> Result<PathBuf, HelperError> {
        let directory =
            context.runtime_dir(self.program).map_err(|error| HelperError::cannot_start(self.name, error))?;
        Ok(directory.join("socket"))
    }

    fn plan(&self, context: &Context) -> Result<Launch, HelperError> {
        let (mut command, socket) = (context.command(self.find(context)?), self.socket(context)?);
        // A crash leaves it behind.
        let _ = std::fs::remove_file(&socket);
        (self.configure)(context, &mut command, &socket)
            .map_err(|error| HelperError::cannot_start(self.name, error))?;
        Ok(Launch::new(command, Ready::Socket(socket)).timeout(START_TIMEOUT))
    }
}

pub struct Application {
    kind: &'static Kind,
    pub context: Context,
    helper: Helper,
    /// Whether the latest run began before the sandbox had a tenant.
    started_early: Arc<AtomicBool>,
    /// Held while deciding whether a run is fit for use, so that it is replaced only once.
    checking: Mutex<()>,
}

impl Application {
    pub fn new(kind: &'static Kind, context: &Context) -> Self {
        let started_early = Arc::new(AtomicBool::new(false));
        let early = started_early.clone();
        let helper = Helper::new(kind.name, context, move |context| {
            early.store(!context.is_bound(), Ordering::Relaxed);
            std::future::ready(kind.plan(&context))
        });
        Self { kind, context: context.clone(), helper, started_early, checking: Mutex::new(()) }
    }

    /// Says why it cannot be used, and starts nothing.
    pub fn check_installed(&self) -> Result<(), HelperError> {
        self.kind.find(&self.context).map(drop)
    }

    /// Starts it if needed.
    pub async fn ensure(&self) -> Result<(Upstream, Running), HelperError> {
        let socket = self.kind.socket(&self.context)?;
        self.stop_if_stale(&socket).await;
        Ok((Upstream::Socket(socket), self.helper.ensure().await?))
    }

    /// Restarts, ahead of its first use, a copy that was started in a warm pod.
    pub async fn restart_for_tenant(&self) {
        if self.started_early.load(Ordering::Relaxed) {
            let _ = self.ensure().await;
        }
    }

    /// As `/v1/capabilities` words it. It starts nothing.
    pub fn status(&self) -> &'static str {
        match (self.check_installed(), self.helper.status()) {
            (Err(_), _) => "absent",
            (Ok(_), Status::Failed { .. }) => "degraded",
            (Ok(_), _) => "ready",
        }
    }

    async fn stop_if_stale(&self, socket: &Path) {
        let _checking = self.checking.lock().await;
        // Its terminals and kernels inherit its variables, and nothing can change those of a running program.
        let lacks_variables = self.context.is_bound()
            && self.started_early.swap(false, Ordering::Relaxed)
            && !self.context.tenant_env().is_empty();
        // Someone has emptied /tmp.
        let is_unreachable = self.helper.running().is_some() && !socket.exists();
        if lacks_variables || is_unreachable {
            self.helper.stop().await;
        }
    }
}
