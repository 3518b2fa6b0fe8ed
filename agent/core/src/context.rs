//! The sandbox as a capability sees it: its account, directories, settings and lifetime.

use std::any::{Any, TypeId};
use std::collections::{BTreeMap, HashMap};
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::activity::{Activity, Busy};
use crate::environment::{self, Variables};
use crate::users::{self, User, UserError};
use crate::{Command, is_private_variable};

/// The variables of the Sandbox's `env`.
pub type TenantEnv = BTreeMap<String, String>;

/// Something that happened, for the agent's metrics.
#[derive(Clone, Copy, Debug)]
pub enum Event<'a> {
    /// A request was answered. `route` is the pattern that it matched.
    Request { method: &'a str, route: &'a str, status: u16, duration: Duration },
    /// A user's command ended.
    Command { duration: Duration },
}

type Observer = Box<dyn Fn(Event<'_>) + Send + Sync>;
type SharedSlot = Arc<OnceLock<Arc<dyn Any + Send + Sync>>>;

/// Cheap to clone.
#[derive(Clone)]
pub struct Context(Arc<Inner>);

struct Inner {
    user: User,
    runtime_dir: PathBuf,
    tenant: watch::Sender<Arc<TenantEnv>>,
    bound: watch::Sender<bool>,
    child_env: RwLock<Arc<Variables>>,
    activity: Activity,
    shared: Mutex<HashMap<TypeId, SharedSlot>>,
    observer: OnceLock<Observer>,
    stopping: CancellationToken,
    cleanups: TaskTracker,
}

impl Context {
    /// A context that has no tenant yet. Nothing is created in `runtime_dir` until it is asked for.
    pub fn new(runtime_dir: impl Into<PathBuf>) -> Self {
        Self::with_user(users::current(), runtime_dir.into())
    }

    /// A bound context whose home and runtime directory are under `directory`, as tests want.
    pub fn in_directory(directory: &Path) -> io::Result<Self> {
        let home = directory.join("home");
        std::fs::create_dir_all(&home)?;
        let context = Self::with_user(User { home, ..users::current() }, directory.join("run"));
        context.set_tenant_env(TenantEnv::new());
        Ok(context)
    }

    fn with_user(user: User, runtime_dir: PathBuf) -> Self {
        Self(Arc::new(Inner {
            child_env: RwLock::new(Arc::new(environment::for_children(&user, &TenantEnv::new()))),
            user,
            runtime_dir,
            tenant: watch::Sender::default(),
            bound: watch::Sender::new(false),
            activity: Activity::default(),
            shared: Mutex::default(),
            observer: OnceLock::new(),
            stopping: CancellationToken::new(),
            cleanups: TaskTracker::new(),
        }))
    }

    /// The account that the agent runs as.
    pub fn user(&self) -> &User {
        &self.0.user
    }

    /// The account for a request's `user` field: that one, else `AIO_DEFAULT_USER`, else the agent's.
    pub fn resolve_user(&self, requested: Option<&str>) -> Result<User, UserError> {
        users::resolve(self.user(), requested, self.env("AIO_DEFAULT_USER").as_deref())
    }

    pub fn home(&self) -> &Path {
        &self.0.user.home
    }

    /// Where commands start: `WORKSPACE`, else the home. It can change with a binding, so ask at each use.
    pub fn workspace(&self) -> PathBuf {
        self.env("WORKSPACE").map_or_else(|| self.home().to_owned(), |workspace| self.expand_home(&workspace))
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

    /// Creates, if need be, a private directory for one capability's sockets and scratch files.
    pub fn runtime_dir(&self, capability: &str) -> io::Result<PathBuf> {
        let directory = self.0.runtime_dir.join(capability);
        std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&directory)?;
        Ok(directory)
    }

    /// A setting, from the tenant's `env` or else the agent's own. Empty counts as unset. Ask at each use.
    pub fn env(&self, name: &str) -> Option<String> {
        let tenant = self.0.tenant.borrow().get(name).cloned();
        let own = || std::env::var(name).ok().filter(|_| !is_private_variable(name.as_ref()));
        tenant.or_else(own).filter(|value| !value.is_empty())
    }

    /// Whether a setting is `true`, `1`, `yes` or `on`, in any case.
    pub fn flag(&self, name: &str) -> bool {
        self.env(name).and_then(|value| crate::lenient::parse_bool(&value)).unwrap_or(false)
    }

    /// The first of `names` that is set and parses. A value that does not parse is logged and passed over.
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
        self.0.tenant.borrow().clone()
    }

    /// Tells of each change to the tenant's variables, for processes that were started before it.
    pub fn watch_tenant_env(&self) -> watch::Receiver<Arc<TenantEnv>> {
        self.0.tenant.subscribe()
    }

    /// False only in a pod that has no tenant yet. Requests never arrive before it is true.
    pub fn is_bound(&self) -> bool {
        *self.0.bound.borrow()
    }

    /// Waits for the first binding.
    pub async fn bound(&self) {
        let _ = self.0.bound.subscribe().wait_for(|bound| *bound).await;
    }

    /// Takes the `env` of a binding, and creates the workspace that it names.
    pub fn set_tenant_env(&self, tenant: TenantEnv) {
        if *self.tenant_env() != tenant {
            *self.0.child_env.write() = Arc::new(environment::for_children(self.user(), &tenant));
            self.0.tenant.send_replace(Arc::new(tenant));
        }
        let workspace = self.workspace();
        if let Err(error) = std::fs::create_dir_all(&workspace) {
            tracing::warn!(%error, workspace = %workspace.display(), "cannot create the workspace");
        }
        self.0.bound.send_replace(true);
    }

    /// The whole environment of a child, for spawners other than [`Self::command`]: clear theirs, then set this.
    pub fn child_env(&self) -> Arc<BTreeMap<OsString, OsString>> {
        self.0.child_env.read().clone()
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
    pub fn busy(&self) -> Busy {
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

    /// Sets the one receiver of reported events.
    pub fn observe(&self, observer: impl Fn(Event<'_>) + Send + Sync + 'static) {
        let _ = self.0.observer.set(Box::new(observer));
    }

    /// Completes when the agent is stopping and its shutdown hooks have run.
    pub async fn stopping(&self) {
        self.0.stopping.cancelled().await;
    }

    /// Stops every helper, and waits until they have gone.
    pub async fn stop(&self) {
        self.0.stopping.cancel();
        self.0.cleanups.close();
        self.0.cleanups.wait().await;
    }

    /// Runs a task that [`Self::stop`] waits for. It must end soon after the token is cancelled.
    pub(crate) fn supervise<F>(&self, task: impl FnOnce(CancellationToken) -> F) -> CancellationToken
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let stop = self.0.stopping.child_token();
        self.0.cleanups.spawn(task(stop.clone()));
        stop
    }
}

fn is_executable(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}
