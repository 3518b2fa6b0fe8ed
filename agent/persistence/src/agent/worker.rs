//! The thread that saves and restores. It runs one job at a time, in the order in which they were given.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use parking_lot::Mutex;
use sandyard_core::{Context, privileges};
use sandyard_protocol::control::{FilesReport, MAX_REPORTED_CHARS};
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use super::container::Container;
use super::saving::Reason;
use super::state::{self, PersistenceState};
use crate::Result;

/// A walk recurses once for each level of folders. Only the part that it uses takes memory.
const STACK_BYTES: usize = 64 << 20;

type Job = Box<dyn FnOnce(&mut PersistenceState) + Send>;

pub struct Worker {
    context: Context,
    container: &'static Container,
    jobs: Mutex<Option<mpsc::Sender<Job>>>,
    report: Arc<Mutex<FilesReport>>,
}

impl Worker {
    /// The thread starts now, while the sandbox cannot have used up its processes.
    pub fn new(context: Context, container: &'static Container) -> Self {
        let worker = Self { context, container, jobs: Mutex::default(), report: Arc::default() };
        *worker.jobs.lock() = worker.start().ok();
        worker
    }

    pub fn context(&self) -> &Context {
        &self.context
    }

    pub fn is_saving(&self) -> bool {
        state::access(&self.context).is_some_and(|access| access.saves)
    }

    pub fn report(&self) -> FilesReport {
        self.report.lock().clone()
    }

    /// The job runs whether or not the result is awaited.
    pub fn run<T, W>(&self, work: W) -> impl Future<Output = Result<T>> + Send + use<T, W>
    where
        T: Send + 'static,
        W: FnOnce(&mut PersistenceState) -> Result<T> + Send + 'static,
    {
        let ((sender, outcome), report) = (oneshot::channel(), self.report.clone());
        let queued = self.queue(Box::new(move |state| {
            let outcome = work(state);
            report.lock().saved_at_ms = state.saved_at.map(state::milliseconds);
            let _ = sender.send(outcome);
        }));
        async {
            queued?;
            outcome.await.map_err(|_| io::Error::other("the agent failed; its log says why"))?
        }
    }

    pub fn save(&self, reason: Reason) -> impl Future<Output = Result<Duration>> + Send + use<> {
        let report = self.report.clone();
        self.run(move |state| {
            let outcome = state.save(&reason).inspect_err(|error| tracing::warn!(%error, "cannot save files"));
            report.lock().save_failure = outcome.as_ref().err().map(|error| shorten(&error.to_string()));
            outcome
        })
    }

    fn queue(&self, job: Job) -> io::Result<()> {
        let mut jobs = self.jobs.lock();
        let sender = jobs.take().map_or_else(|| self.start(), Ok)?;
        jobs.insert(sender).send(job).map_err(|_| io::Error::other("the thread that saves files has ended"))
    }

    fn start(&self) -> io::Result<mpsc::Sender<Job>> {
        let (context, runtime, container) = (self.context.clone(), Handle::current(), self.container);
        let (sender, jobs) = mpsc::channel::<Job>();
        std::thread::Builder::new().name("saved-files".into()).stack_size(STACK_BYTES).spawn(move || {
            privileges::keep_root();
            let new_state = || PersistenceState::new(context.clone(), runtime.clone(), container);
            let mut state = new_state();
            for job in jobs {
                if catch_unwind(AssertUnwindSafe(|| job(&mut state))).is_err() {
                    state = new_state();
                }
            }
        })?;
        Ok(sender)
    }
}

pub fn shorten(text: &str) -> String {
    text.chars().take(MAX_REPORTED_CHARS).collect()
}
