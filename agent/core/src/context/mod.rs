//! The sandbox as a capability sees it: its account, directories, settings and lifetime.

mod lifetime;
mod settings;

use std::any::{Any, TypeId};
use std::collections::{BTreeMap, HashMap};
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use lifetime::Lifetime;
pub use lifetime::{Start, StartCommandEnd};
use parking_lot::Mutex;
use sandyard_protocol::binding::{Binding, PodInfo};
use settings::Settings;
use tokio::sync::watch;

use crate::activity::{Activity, ActivityGuard};
use crate::jobs::{Job, JobKind, Jobs};
use crate::notices::Notices;
use crate::users::{self, User, UserError};
use crate::{Command, Layout, TenantEnv, outbound, privileges};

/// Something that happened, for the agent's metrics.
#[derive(Clone, Copy, Debug)]
pub enum Event<'a> {
    /// A request was answered. `route` is the pattern that it matched.
    Request { method: &'a str, route: &'a str, status: u16, duration: Duration },
    /// A user's command ended.
    Command { duration: Duration },
}

type Observer = Box<dyn Fn(Event<'_>) + Send + Sync>;
type OutputObserver = Box<dyn Fn(&str) + Send + Sync>;
type SharedSlot = Arc<OnceLock<Arc<dyn Any + Send + Sync>>>;

/// Cheap to clone.
#[derive(Clone)]
pub struct Context(Arc<Inner>);

struct Inner {
    layout: Layout,
    runtime_dir: PathBuf,
    settings: Settings,
    bound: watch::Sender<bool>,
    binding: watch::Sender<Option<Arc<Binding>>>,
    pod: watch::Sender<Arc<PodInfo>>,
    activity: Activity,
    notices: Notices,
    jobs: Jobs,
    shared: Mutex<HashMap<TypeId, SharedSlot>>,
    observer: OnceLock<Observer>,
    output_observer: OnceLock<OutputObserver>,
    lifetime: Lifetime,
}

impl Context {
    /// A context that has no tenant yet. Nothing is created in `runtime_dir` until it is asked for.
    pub fn new(layout: Layout, runtime_dir: impl Into<PathBuf>) -> Self {
        Self(Arc::new(Inner {
            settings: Settings::new(&layout),
            layout,
            runtime_dir: runtime_dir.into(),
            bound: watch::Sender::new(false),
            binding: watch::Sender::default(),
            pod: watch::Sender::default(),
            activity: Activity::default(),
            notices: Notices::default(),
            jobs: Jobs::default(),
            shared: Mutex::default(),
            observer: OnceLock::new(),
            output_observer: OnceLock::new(),
            lifetime: Lifetime::default(),
        }))
    }

    /// A bound context whose home and runtime directory are under `directory`, as tests want.
    pub fn in_directory(directory: &Path) -> io::Result<Self> {
        let mut layout = Layout::current();
        layout.user.home = directory.join("home");
        std::fs::create_dir_all(&layout.user.home)?;
        let context = Self::new(layout, directory.join("run"));
        context.set_tenant_env(TenantEnv::new());
        Ok(context)
    }

    pub fn layout(&self) -> &Layout {
        &self.0.layout
    }

    /// The account that the agent acts as.
    pub fn user(&self) -> &User {
        &self.0.layout.user
    }

    /// The account with this name or number, whatever `AIO_DEFAULT_USER` says.
    pub fn find_user(&self, name: &str) -> Result<User, UserError> {
        users::find(self.user(), name)
    }

    /// What to tell a caller who was denied permission, if there is a way to get it.
    pub fn permission_hint(&self) -> Option<&'static str> {
        if privileges::has_root() {
            let is_on_offer = self.user().uid != 0 && self.env("AIO_DEFAULT_USER").is_none();
            return is_on_offer.then_some("If this needs root, name the user `root` in the call, or use sudo.");
        }
        self.0.binding.borrow().is_some().then_some(
            "This sandbox has no root. If this needs root, the remedy is `allowRoot: true` in its Sandbox or template.",
        )
    }

    /// The account for a request's `user` field: that one, else `AIO_DEFAULT_USER`, else the agent's.
    pub fn resolve_user(&self, requested: Option<&str>) -> Result<User, UserError> {
        users::resolve(self.user(), requested, self.env("AIO_DEFAULT_USER").as_deref())
    }

    pub fn home(&self) -> &Path {
        &self.user().home
    }

    /// Where commands start: `WORKSPACE`, else the image's `WORKDIR`, else the home. It can change with a binding, so
    /// ask at each use.
    pub fn workspace(&self) -> PathBuf {
        let fixed = || self.0.layout.working_dir.as_deref().unwrap_or(self.home()).to_owned();
        self.env("WORKSPACE").map_or_else(fixed, |workspace| self.expand_home(&workspace))
    }

    pub fn create_workspace(&self) {
        let workspace = self.workspace();
        if let Err(error) = std::fs::create_dir_all(&workspace) {
            tracing::warn!(%error, workspace = %workspace.display(), "cannot create the workspace");
        }
    }

    /// Where the volume that keeps the home is mounted, if there is one.
    pub fn workspace_volume(&self) -> Option<&Path> {
        self.0.layout.workspace_volume.as_deref()
    }

    /// Where programs keep the user's data: `XDG_DATA_HOME`, else `~/.local/share`.
    pub fn data_home(&self) -> PathBuf {
        self.env("XDG_DATA_HOME").map_or_else(|| self.home().join(".local/share"), PathBuf::from)
    }

    /// Makes a user's path absolute: `~` is the home, and a relative path starts at the workspace.
    pub fn absolute(&self, path: &str) -> PathBuf {
        if path.starts_with('/') || path == "~" || path.starts_with("~/") {
            self.expand_home(path)
        } else {
            self.workspace().join(path)
        }
    }

    fn expand_home(&self, path: &str) -> PathBuf {
        if path == "~" { self.home().to_owned() } else { self.home().join(path.strip_prefix("~/").unwrap_or(path)) }
    }

    /// The agent's scratch folder, which means nothing to another run of it.
    pub fn runtime_root(&self) -> &Path {
        &self.0.runtime_dir
    }

    /// Creates, if needed, a private directory for one capability's sockets and scratch files.
    pub fn runtime_dir(&self, capability: &str) -> io::Result<PathBuf> {
        let directory = self.0.runtime_dir.join(capability);
        std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&directory)?;
        Ok(directory)
    }

    /// False only in a pod that has no tenant yet. Requests never arrive before it is true.
    pub fn is_bound(&self) -> bool {
        *self.0.bound.borrow()
    }

    /// Waits for the first binding.
    pub async fn bound(&self) {
        let _ = self.0.bound.subscribe().wait_for(|bound| *bound).await;
    }

    /// What the binding says of the pod. It is empty before the first binding, and outside Kubernetes.
    pub fn pod(&self) -> watch::Receiver<Arc<PodInfo>> {
        self.0.pod.subscribe()
    }

    /// The binding in force. There is none before the first, and outside Kubernetes.
    pub fn binding(&self) -> watch::Receiver<Option<Arc<Binding>>> {
        self.0.binding.subscribe()
    }

    pub fn bind(&self, binding: Arc<Binding>) {
        self.0.pod.send_replace(Arc::new(binding.pod.clone()));
        outbound::trust(binding.egress.as_ref().map_or(&[], |egress| egress.authorities.as_slice()));
        self.apply_tenant_env(binding.env.clone());
        self.0.binding.send_replace(Some(binding));
        self.0.bound.send_replace(true);
    }

    /// Stands in for a binding outside Kubernetes.
    pub fn set_tenant_env(&self, tenant: TenantEnv) {
        self.apply_tenant_env(tenant);
        self.0.bound.send_replace(true);
    }

    pub fn notices(&self) -> &Notices {
        &self.0.notices
    }

    /// Registers a newly started process as a job, so that the guards know what kind it is.
    pub fn job(&self, pid: u32, kind: JobKind) -> Job {
        Job::new(self, pid, kind)
    }

    pub fn jobs(&self) -> &Jobs {
        &self.0.jobs
    }

    /// The whole environment of a child, for spawners other than [`Self::command`]: clear theirs, then set this.
    pub fn child_env(&self) -> Arc<BTreeMap<OsString, OsString>> {
        self.0.settings.child_env.read().clone()
    }

    /// The way to start any process. See [`Command`] for its defaults.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let workspace = self.workspace();
        self.command_in(program, if workspace.is_dir() { &workspace } else { Path::new("/") })
    }

    /// [`Self::command`] in `directory`, which spares a look at the workspace.
    pub fn command_in(&self, program: impl AsRef<OsStr>, directory: &Path) -> Command {
        Command::new(self, program.as_ref(), directory)
    }

    /// Finds a program on the children's `PATH`. A name with a slash is checked as it stands.
    pub fn which(&self, program: impl AsRef<OsStr>) -> Option<PathBuf> {
        let program = Path::new(program.as_ref());
        if program.as_os_str().as_encoded_bytes().contains(&b'/') {
            return is_executable(program).then(|| program.to_owned());
        }
        let variables = self.child_env();
        std::env::split_paths(variables.get(OsStr::new("PATH"))?)
            .map(|directory| directory.join(program))
            .find(|candidate| candidate.is_absolute() && is_executable(candidate))
    }

    /// Keeps the sandbox awake. The server does so for open requests and sockets; hold one for work that outlives them.
    pub fn busy(&self) -> ActivityGuard {
        self.0.activity.begin()
    }

    pub fn activity(&self) -> &Activity {
        &self.0.activity
    }

    /// The one `T` of this sandbox, made on first use, so that two crates can share a desktop or a kernel pool.
    pub fn shared<T: Send + Sync + 'static>(&self, make: impl FnOnce() -> T) -> Arc<T> {
        let slot = self.0.shared.lock().entry(TypeId::of::<T>()).or_default().clone();
        let value = slot.get_or_init(|| Arc::new(make())).clone();
        value.downcast().expect("slots are keyed by the type of their value")
    }

    pub fn report(&self, event: Event<'_>) {
        if let Some(observer) = self.0.observer.get() {
            observer(event);
        }
    }

    /// Passes on the end of what a command or a cell printed. Call it before the answer is built.
    pub fn report_command_output(&self, tail: &str) {
        if let Some(observer) = self.0.output_observer.get() {
            observer(tail);
        }
    }

    /// Sets the one receiver of such output, which may explain it in a notice.
    pub fn on_command_output(&self, observer: impl Fn(&str) + Send + Sync + 'static) {
        let _ = self.0.output_observer.set(Box::new(observer));
    }

    /// Sets the one receiver of reported events.
    pub fn observe(&self, observer: impl Fn(Event<'_>) + Send + Sync + 'static) {
        let _ = self.0.observer.set(Box::new(observer));
    }
}

fn is_executable(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}
