//! The supervisor of long-lived programs such as the X server, Chromium and JupyterLab.
//!
//! A helper starts on first use, once however many ask. After a crash it comes back with growing pauses; after a
//! clean exit, or too many crashes, it waits for its next use. It is stopped with the agent.

mod launch;

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::BoxFuture;
pub use launch::{Launch, Ready};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::{ApiError, Context, JobKind};

/// The pause before the first restart. It doubles with each crash that follows.
const FIRST_BACKOFF: Duration = Duration::from_millis(100);
/// Crashes in a row after which a helper is left alone until its next use.
const MAX_CRASHES: u32 = 5;
/// A helper that ran this long has its earlier crashes forgotten.
const STABLE_AFTER: Duration = Duration::from_secs(30);
/// How long callers are given the last failure rather than a new attempt.
const RETRY_AFTER_FAILURE: Duration = Duration::from_secs(1);

/// Why a helper is not running. It converts to a 503.
#[derive(Clone, Debug, thiserror::Error)]
pub enum HelperError {
    /// The image lacks it, or a setting turned it off.
    #[error("{message}")]
    Unavailable { message: String, hint: String },
    /// `output` is the end of what it printed.
    #[error("{name} {reason}{}{output}", if output.is_empty() { "" } else { ": " })]
    Failed { name: String, reason: String, output: String },
}

impl HelperError {
    pub fn unavailable(message: impl ToString, hint: impl ToString) -> Self {
        Self::Unavailable { message: message.to_string(), hint: hint.to_string() }
    }

    /// Reads as "{name} could not start: {cause}".
    pub fn cannot_start(name: &str, cause: impl std::fmt::Display) -> Self {
        Self::Failed { name: name.to_owned(), reason: format!("could not start: {cause}"), output: String::new() }
    }
}

impl From<HelperError> for ApiError {
    fn from(error: HelperError) -> Self {
        match &error {
            HelperError::Unavailable { message, hint } => Self::unsupported(message, hint),
            HelperError::Failed { .. } => Self::unavailable(error, "Fix the cause and call again to restart it."),
        }
    }
}

/// One run of a helper that became ready.
#[derive(Clone, Debug)]
pub struct Running {
    pub pid: u32,
    /// Differs for each run, so that a connection to an earlier one can be recognised.
    pub generation: u64,
    /// The line that satisfied [`Ready::Line`]; otherwise empty.
    pub ready_line: Arc<str>,
    ended: CancellationToken,
}

impl Running {
    /// Completes when this run is over.
    pub async fn ended(&self) {
        self.ended.cancelled().await;
    }

    pub fn has_ended(&self) -> bool {
        self.ended.is_cancelled()
    }
}

#[derive(Clone, Debug)]
pub enum Status {
    Stopped,
    /// Also while it waits to be restarted.
    Starting,
    Running(Running),
    Stopping,
    Failed {
        error: HelperError,
        at: Instant,
    },
}

type Plan = Box<dyn Fn(Context) -> BoxFuture<'static, Result<Launch, HelperError>> + Send + Sync>;

/// Cheap to clone, and costs nothing until started.
#[derive(Clone)]
pub struct Helper(Arc<Inner>);

struct Inner {
    name: String,
    context: Context,
    plan: Plan,
    status: watch::Sender<Status>,
    /// Ends the current supervising task. Held while deciding to start one, so that there is never a second.
    stop: Mutex<CancellationToken>,
    runs: AtomicU64,
}

/// Every helper of the sandbox.
#[derive(Default)]
struct Helpers(Mutex<Vec<Weak<Inner>>>);

pub(crate) async fn stop_all(context: &Context) {
    let helpers =
        Vec::from_iter(context.shared(Helpers::default).0.lock().iter().filter_map(Weak::upgrade).map(Helper));
    futures::future::join_all(helpers.iter().map(Helper::stop)).await;
}

impl Helper {
    /// `plan` is called before each start. It may start other helpers, write files and read settings.
    pub fn new<F>(name: &str, context: &Context, plan: impl Fn(Context) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Launch, HelperError>> + Send + 'static,
    {
        let inner = Arc::new(Inner {
            name: name.to_owned(),
            context: context.clone(),
            plan: Box::new(move |context| plan(context).boxed()),
            status: watch::Sender::new(Status::Stopped),
            stop: Mutex::default(),
            runs: AtomicU64::new(0),
        });
        context.shared(Helpers::default).0.lock().push(Arc::downgrade(&inner));
        Self(inner)
    }

    /// Starts it if needed, and waits until it is ready. Giving up the wait does not stop the start.
    pub async fn ensure(&self) -> Result<Running, HelperError> {
        let mut status = self.watch();
        loop {
            self.start_if_due();
            let settled = status.wait_for(|status| !matches!(status, Status::Starting | Status::Stopping)).await;
            match settled.as_deref() {
                Ok(Status::Running(running)) => return Ok(running.clone()),
                Ok(Status::Failed { error, .. }) => return Err(error.clone()),
                _ => {}
            }
        }
    }

    /// The current run, if it is ready. Starts nothing.
    pub fn running(&self) -> Option<Running> {
        match self.status() {
            Status::Running(running) => Some(running),
            _ => None,
        }
    }

    pub fn status(&self) -> Status {
        self.0.status.borrow().clone()
    }

    pub fn watch(&self) -> watch::Receiver<Status> {
        self.0.status.subscribe()
    }

    /// Ends it and all that it started. It stays stopped until its next use.
    pub async fn stop(&self) {
        self.0.stop.lock().cancel();
        self.0.status.send_if_modified(|status| {
            let before = std::mem::replace(status, Status::Stopped);
            if matches!(before, Status::Starting | Status::Running(_) | Status::Stopping) {
                *status = Status::Stopping;
            }
            true
        });
        let _ = self.watch().wait_for(|status| !matches!(status, Status::Stopping)).await;
    }

    pub async fn restart(&self) -> Result<Running, HelperError> {
        self.stop().await;
        self.ensure().await
    }

    fn start_if_due(&self) {
        let mut stop = self.0.stop.lock();
        let due = match &*self.0.status.borrow() {
            Status::Stopped => true,
            Status::Failed { at, .. } => at.elapsed() >= RETRY_AFTER_FAILURE,
            _ => false,
        };
        if !due {
            return;
        }
        if self.0.context.stopping().now_or_never().is_some() {
            self.0.status.send_replace(failed(HelperError::cannot_start(&self.0.name, "the agent is stopping")));
            return;
        }
        self.0.status.send_replace(Status::Starting);
        let inner = self.0.clone();
        *stop = self.0.context.supervise(|stop| async move {
            let last = inner.supervise(&stop).await;
            inner.status.send_replace(last);
        });
    }
}

impl Inner {
    /// Runs it again and again, and returns the status to rest in.
    async fn supervise(&self, stop: &CancellationToken) -> Status {
        let mut crashes = 0;
        loop {
            let started = Instant::now();
            let crash = match self.run_once(stop).await {
                Ok(None) => return Status::Stopped,
                Ok(Some(crash)) => crash,
                Err(error) if crashes > 0 => error,
                Err(error) => return failed(error),
            };
            crashes = if started.elapsed() >= STABLE_AFTER { 1 } else { crashes + 1 };
            if crashes >= MAX_CRASHES {
                return failed(crash);
            }
            tracing::warn!(helper = self.name, error = %crash, "restarting a helper");
            self.announce(Status::Starting, stop);
            if stop.run_until_cancelled(tokio::time::sleep(FIRST_BACKOFF * (1 << (crashes - 1)))).await.is_none() {
                return Status::Stopped;
            }
        }
    }

    /// An error if it never became ready; otherwise how it crashed, if it did and should be restarted.
    async fn run_once(&self, stop: &CancellationToken) -> Result<Option<HelperError>, HelperError> {
        let Some(launch) = stop.run_until_cancelled((self.plan)(self.context.clone())).await else { return Ok(None) };
        // The user may have cleared the folders in which it keeps its state.
        crate::home::prepare_for_git(&self.context);
        let mut process = launch?.spawn(&self.name)?;
        let _job = self.context.job(process.pid, JobKind::Helper);
        let outcome = match stop.run_until_cancelled(process.ready()).await {
            Some(Ok(ready_line)) => {
                let ended = CancellationToken::new();
                let _ends = ended.clone().drop_guard();
                let generation = self.runs.fetch_add(1, Ordering::Relaxed) + 1;
                tracing::info!(helper = self.name, pid = process.pid, "helper is ready");
                self.announce(Status::Running(Running { pid: process.pid, generation, ready_line, ended }), stop);
                let exit = stop.run_until_cancelled(process.exit()).await;
                self.announce(Status::Starting, stop);
                Ok(exit.and_then(|exit| process.crash(exit)))
            }
            Some(Err(error)) => Err(error),
            None => Ok(None),
        };
        process.end().await;
        outcome.map(|crash| crash.map(|reason| process.failure(reason))).map_err(|reason| process.failure(reason))
    }

    fn announce(&self, next: Status, stop: &CancellationToken) {
        self.status.send_modify(|status| *status = if stop.is_cancelled() { Status::Stopping } else { next });
    }
}

fn failed(error: HelperError) -> Status {
    tracing::warn!(%error, "a helper is not running");
    Status::Failed { error, at: Instant::now() }
}
