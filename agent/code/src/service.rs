//! Runs a cell in a session, or in an interpreter of its own. Every route and tool comes through here.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use sandyard_core::{Context, privileges};
use tokio::sync::Semaphore;

use crate::CodeError;
use crate::catalog::RuntimeRequest;
use crate::interpreter::{Cell, Launch, PrivateDirectory};
use crate::outcome::Outcome;
use crate::prewarm::PrewarmedKernel;
use crate::sessions::{Lease, Pool, SessionOptions, Sessions, Snapshot};

pub const DEFAULT_TIMEOUT_SECONDS: u64 = 30;
pub const MAX_TIMEOUT_SECONDS: u64 = 900;
/// One-off cells that run at once, each in a process of its own. Others wait.
const MAX_RUNNING_ONE_OFFS: usize = 16;
const MAX_ONE_OFFS: usize = 256;
/// Stands for no limit, which a timer cannot express.
const NO_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 60 * 60);

/// Text files by relative name.
pub type Files = BTreeMap<String, String>;

/// The runtime, directory and user with which a cell runs.
#[derive(Clone, Copy)]
pub struct RunContext<'a> {
    pub wanted: RuntimeRequest<'a>,
    pub cwd: Option<&'a str>,
    pub user: Option<&'a str>,
}

impl<'a> RunContext<'a> {
    pub fn new(wanted: RuntimeRequest<'a>) -> Self {
        Self { wanted, cwd: None, user: None }
    }
}

/// Which session a cell runs in. One that does not exist is made.
#[derive(Clone, Copy, Default)]
pub struct SessionChoice<'a> {
    pub id: Option<&'a str>,
    pub idle_timeout: Option<Duration>,
    /// See [`SessionOptions::evictable`].
    pub evictable: bool,
}

impl Cell {
    pub fn new(code: &str, timeout_seconds: Option<f64>, max_seconds: u64) -> Result<Self, CodeError> {
        let seconds = timeout_seconds.unwrap_or(DEFAULT_TIMEOUT_SECONDS as f64);
        if !(1.0..=max_seconds as f64).contains(&seconds) {
            return Err(CodeError::Timeout(max_seconds));
        }
        let code = code.strip_prefix('\u{feff}').unwrap_or(code).to_owned();
        Ok(Self { code, timeout: Duration::from_secs_f64(seconds), ..Self::default() })
    }

    /// A cell that runs until it ends or is cancelled.
    pub fn untimed(code: String) -> Self {
        Self { code, timeout: NO_TIMEOUT, ..Self::default() }
    }
}

pub struct Code {
    pub(crate) context: Context,
    pub(crate) sessions: Sessions,
    pub(crate) prewarmed: Arc<PrewarmedKernel>,
    admitted: Arc<Semaphore>,
    running: Arc<Semaphore>,
}

impl Code {
    pub fn new(context: &Context) -> Self {
        let prewarmed = Arc::new(PrewarmedKernel::new(context));
        Self {
            context: context.clone(),
            sessions: Sessions::new(context, prewarmed.clone()),
            prewarmed,
            admitted: Arc::new(Semaphore::new(MAX_ONE_OFFS)),
            running: Arc::new(Semaphore::new(MAX_RUNNING_ONE_OFFS)),
        }
    }

    /// Finds or makes a session; the flag is true if it is new. An existing one keeps its directory.
    pub fn session(&self, run_context: RunContext<'_>, choice: SessionChoice<'_>) -> Result<(Lease, bool), CodeError> {
        let (pool, id) = (Pool::of(run_context.wanted), choice.id.filter(|id| !id.is_empty()));
        let (lease, is_new) = match id.and_then(|id| self.sessions.lease(pool, id)) {
            Some(lease) => (lease, false),
            None => self.sessions.open(SessionOptions {
                pool,
                id: id.map(str::to_owned),
                launch: self.launch(run_context)?,
                idle_timeout: choice.idle_timeout.unwrap_or_else(|| pool.idle_timeout(&self.context)),
                evictable: choice.evictable && id.is_none(),
            })?,
        };
        if !is_new {
            self.check_compatible(&lease.snapshot(), run_context)?;
        }
        Ok((lease, is_new))
    }

    /// Like [`Self::session`], and waits until its interpreter is ready.
    pub async fn create(
        &self,
        run_context: RunContext<'_>,
        choice: SessionChoice<'_>,
    ) -> Result<(Snapshot, bool), CodeError> {
        let (lease, is_new) = self.session(run_context, choice)?;
        let snapshot = lease.snapshot();
        if is_new {
            self.start(lease).await?;
        }
        Ok((snapshot, is_new))
    }

    /// Gives a session a new interpreter, which ends its running and waiting cells.
    pub async fn restart(&self, pool: Pool, id: &str) -> Result<Snapshot, CodeError> {
        let Snapshot { launch, idle_timeout, .. } = self.sessions.get(pool, id)?.snapshot();
        self.sessions.delete(&[pool], Some(id)).await;
        let (lease, _) = self.sessions.open(SessionOptions {
            pool,
            id: Some(id.to_owned()),
            launch,
            idle_timeout,
            evictable: false,
        })?;
        let snapshot = lease.snapshot();
        self.start(lease).await?;
        Ok(snapshot)
    }

    /// The session with this id that lasts until it is ended. `launch` is asked only if there is none yet.
    pub fn persistent_session<E: From<CodeError>>(
        &self,
        id: &str,
        launch: impl FnOnce() -> Result<Launch, E>,
    ) -> Result<Lease, E> {
        if let Some(lease) = self.sessions.lease(Pool::Persistent, id) {
            return Ok(lease);
        }
        let (pool, id) = (Pool::Persistent, Some(id.to_owned()));
        Ok(self
            .sessions
            .open(SessionOptions { pool, id, launch: launch()?, idle_timeout: NO_TIMEOUT, evictable: false })?
            .0)
    }

    /// Ends its running and waiting cells too.
    pub async fn end_persistent_session(&self, id: &str) {
        self.sessions.delete(&[Pool::Persistent], Some(id)).await;
    }

    /// Waits until a session's interpreter is ready.
    pub async fn start(&self, session: Lease) -> Result<(), CodeError> {
        session.run(None, self.context.busy()).await.map(drop)
    }

    pub async fn run(&self, session: Lease, cell: Cell) -> Result<Outcome, CodeError> {
        session.run(Some(cell), self.context.busy()).await.map(|outcome| self.with_remedy(outcome))
    }

    /// Runs a cell in a process that ends with it. With `files` and no `cwd`, it runs in a temporary directory.
    /// If the caller gives up, a cell that has begun runs on.
    pub async fn run_once(
        &self,
        run_context: RunContext<'_>,
        cell: Cell,
        stdin: Option<String>,
        files: &Files,
    ) -> Result<Outcome, CodeError> {
        let mut launch = self.launch(run_context)?;
        let full = || CodeError::Full { what: "one-off cells running or waiting", limit: MAX_ONE_OFFS };
        let admitted = self.admitted.clone().try_acquire_owned().map_err(|_| full())?;
        let running = self.running.clone().acquire_owned().await.map_err(|_| full())?;
        let failed = |reason: String| CodeError::Start { runtime: "the cell".to_owned(), reason };
        let wants_scratch = !files.is_empty() && run_context.cwd.is_none_or(str::is_empty);
        let scratch = wants_scratch.then(|| PrivateDirectory::new(&self.context, &launch.user));
        let scratch = scratch.transpose().map_err(|error| failed(error.to_string()))?;
        if let Some(scratch) = &scratch {
            launch.cwd = scratch.path().to_owned();
        }
        self.write_files(files, &launch).await?;
        let (prewarmed, held) = (self.prewarmed.clone(), (admitted, running, scratch, self.context.busy()));
        let task = tokio::spawn(async move {
            let _held = held;
            let mut interpreter = prewarmed.interpreter(&launch, stdin).await?;
            let outcome = interpreter.run(&Cell { last: true, ..cell }, &launch.cwd, std::future::pending()).await;
            interpreter.retire().await;
            prewarmed.replenish(&launch, true);
            Ok::<_, CodeError>(outcome)
        });
        task.await.map_err(|error| failed(error.to_string()))?.map(|outcome| self.with_remedy(outcome))
    }

    /// Creates `files` in the directory of `launch`. A name that would lead out of it stops all of them.
    pub async fn write_files(&self, files: &Files, launch: &Launch) -> Result<(), CodeError> {
        let failed = |name: &str, reason: String| CodeError::File { name: name.to_owned(), reason };
        let stays_inside = |name: &str| {
            Path::new(name).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
        };
        if let Some(name) = files.keys().find(|name| !stays_inside(name)) {
            return Err(failed(name, "its name must be relative, with no `..`".to_owned()));
        }
        for (name, content) in files {
            let (user, path, content) = (launch.user.clone(), launch.cwd.join(name), content.clone());
            let write = move || privileges::as_user(&user, || write_file(&path, &content))?;
            let written = tokio::task::spawn_blocking(write).await.unwrap_or_else(|panic| Err(panic.into()));
            written.map_err(|error| failed(name, error.to_string()))?;
        }
        Ok(())
    }

    /// The directory that a caller named, if any.
    pub fn directory(&self, cwd: Option<&str>) -> Result<Option<PathBuf>, CodeError> {
        match cwd.filter(|cwd| !cwd.is_empty()).map(|cwd| self.context.absolute(cwd)) {
            Some(path) if !privileges::with_root_if_any(|| path.is_dir()) => Err(CodeError::Directory(path)),
            directory => Ok(directory),
        }
    }

    pub async fn shut_down(&self) {
        self.prewarmed.discard();
        self.sessions.delete(&[Pool::Kernels, Pool::Node, Pool::Persistent], None).await;
    }

    fn launch(&self, run_context: RunContext<'_>) -> Result<Launch, CodeError> {
        let runtime = Arc::new(run_context.wanted.resolve(&self.context)?);
        let cwd = self.directory(run_context.cwd)?.unwrap_or_else(|| self.context.workspace());
        Ok(Launch::new(runtime, cwd, self.context.resolve_user(run_context.user)?))
    }

    fn with_remedy(&self, mut outcome: Outcome) -> Outcome {
        outcome.remedy = self.context.permission_hint().filter(|_| outcome.was_denied());
        outcome
    }

    fn check_compatible(&self, session: &Snapshot, run_context: RunContext<'_>) -> Result<(), CodeError> {
        let Launch { runtime, user, .. } = &session.launch;
        let mismatch = |has, wanted| Err(CodeError::Mismatch { id: session.id.clone(), has, wanted });
        if !run_context.wanted.is_served_by(runtime) {
            let wanted = run_context.wanted.resolve(&self.context)?;
            if wanted.language() != runtime.language() {
                return mismatch(runtime.language().to_owned(), wanted.language().to_owned());
            }
        }
        match run_context.user.map(|name| self.context.resolve_user(Some(name))).transpose()? {
            Some(other) if other.uid != user.uid => mismatch(format!("as {}", user.name), format!("as {}", other.name)),
            _ => Ok(()),
        }
    }
}

fn write_file(path: &Path, content: &str) -> std::io::Result<()> {
    std::fs::create_dir_all(path.parent().unwrap_or(path))?;
    std::fs::write(path, content)
}
