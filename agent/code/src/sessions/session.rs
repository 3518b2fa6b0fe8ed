//! One session. A task owns its interpreter, runs its cells in the order they came, replaces an interpreter that has
//! died, and ends the session once it has gone unused for long enough.

use std::ops::Deref;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use sandyard_core::{ActivityGuard, ErrorCode};
use tokio::sync::{Notify, mpsc, oneshot};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::{Expired, Pool, SessionOptions, Sessions, Table};
use crate::CodeError;
use crate::interpreter::{Cell, Interpreter, Launch};
use crate::outcome::Outcome;
use crate::prewarm::PrewarmedKernel;

const MAX_WAITING_CELLS: usize = 256;

/// A session at one moment.
#[derive(Clone, Debug)]
pub struct Snapshot {
    pub id: String,
    pub launch: Launch,
    pub created: SystemTime,
    pub last_used: SystemTime,
    pub idle_timeout: Duration,
    pub executing: bool,
}

struct State {
    public: Snapshot,
    idle_since: Instant,
    leases: usize,
    evictable: bool,
}

struct Job {
    /// `None` only starts the interpreter.
    cell: Option<Cell>,
    answer: oneshot::Sender<Result<Outcome, CodeError>>,
    held: (Lease, ActivityGuard),
}

pub struct Session {
    pub id: String,
    pub pool: Pool,
    state: Mutex<State>,
    jobs: mpsc::Sender<Job>,
    interrupt: Notify,
    /// Tells the task that the moment of expiry may have moved.
    changed: Notify,
    closing: CancellationToken,
    closed: CancellationToken,
}

/// Marks a session as in use.
pub struct Lease(Arc<Session>);

impl Session {
    pub(super) fn spawn(id: String, plan: SessionOptions, all: &Sessions) -> Lease {
        let SessionOptions { pool, launch, idle_timeout, evictable, .. } = plan;
        let (now, (jobs, queue)) = (SystemTime::now(), mpsc::channel(MAX_WAITING_CELLS));
        let public = Snapshot { id: id.clone(), launch, created: now, last_used: now, idle_timeout, executing: false };
        let session = Arc::new(Self {
            id,
            pool,
            state: Mutex::new(State { public, idle_since: Instant::now(), leases: 1, evictable }),
            jobs,
            interrupt: Notify::new(),
            changed: Notify::new(),
            closing: CancellationToken::new(),
            closed: CancellationToken::new(),
        });
        let worker = Worker {
            session: session.clone(),
            prewarmed: all.prewarmed.clone(),
            table: all.table.clone(),
            expired: all.expired.clone(),
            interpreter: None,
            has_run: false,
        };
        tokio::spawn(worker.work(queue));
        Lease(session)
    }

    pub fn snapshot(&self) -> Snapshot {
        self.state.lock().public.clone()
    }

    /// Interrupts the running cell. False if there is none.
    pub fn interrupt(&self) -> bool {
        let state = self.state.lock();
        self.interrupt.notify_waiters();
        state.public.executing
    }

    /// Node.js enters `cwd` before its next cell.
    pub fn update(&self, cwd: Option<PathBuf>, idle_timeout: Option<Duration>) {
        let public = &mut self.state.lock().public;
        public.idle_timeout = idle_timeout.unwrap_or(public.idle_timeout);
        if let Some(cwd) = cwd {
            public.launch.cwd = cwd;
        }
        self.changed.notify_one();
    }

    pub(super) fn revisit(self: &Arc<Self>) -> Lease {
        let mut state = self.state.lock();
        state.leases += 1;
        state.evictable = false;
        Lease(self.clone())
    }

    pub(super) fn evictable_since(&self) -> Option<Instant> {
        let state = self.state.lock();
        (state.evictable && state.leases == 0).then_some(state.idle_since)
    }

    pub(super) fn begin_closing(&self) {
        self.closing.cancel();
    }

    pub(super) async fn close(&self) {
        self.begin_closing();
        self.closed.cancelled().await;
    }
}

impl Lease {
    pub(super) fn session(&self) -> &Arc<Session> {
        &self.0
    }

    /// Runs a cell after those before it, or with `None` just starts the interpreter.
    /// If the caller gives up, a cell that has begun runs on, and one that is waiting is dropped.
    pub async fn run(self, cell: Option<Cell>, busy: ActivityGuard) -> Result<Outcome, CodeError> {
        let (jobs, (answer, answered)) = (self.jobs.clone(), oneshot::channel());
        if let Err(mpsc::error::TrySendError::Full(_)) = jobs.try_send(Job { cell, answer, held: (self, busy) }) {
            return Err(CodeError::Full { what: "cells waiting in one session", limit: MAX_WAITING_CELLS });
        }
        let closed = || {
            Outcome::failure(
                ErrorCode::Cancelled,
                "SessionClosed",
                "the session was deleted or restarted before the cell ended",
            )
        };
        answered.await.unwrap_or_else(|_| Ok(closed()))
    }
}

impl Deref for Lease {
    type Target = Session;

    fn deref(&self) -> &Session {
        &self.0
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let mut state = self.state.lock();
        state.leases -= 1;
        state.idle_since = Instant::now();
        state.public.last_used = SystemTime::now();
        self.changed.notify_one();
    }
}

struct Worker {
    session: Arc<Session>,
    prewarmed: Arc<PrewarmedKernel>,
    table: Arc<Table>,
    expired: Arc<Expired>,
    interpreter: Option<Interpreter>,
    /// Whether an interpreter has ever started.
    has_run: bool,
}

impl Worker {
    async fn work(mut self, mut queue: mpsc::Receiver<Job>) {
        let session = self.session.clone();
        let _closed = session.closed.clone().drop_guard();
        loop {
            let expiry = self.expiry();
            tokio::select! {
                biased;
                () = session.closing.cancelled() => break,
                Some(job) = queue.recv() => if session.closing.run_until_cancelled(self.serve(job)).await.is_none() {
                    self.interpreter.iter_mut().for_each(Interpreter::kill);
                },
                () = session.changed.notified() => {}
                () = when(expiry.map(tokio::time::sleep_until)) => if self.expire() {
                    break;
                },
                () = when(self.interpreter.as_mut().map(Interpreter::idle)) => self.interpreter = None,
            }
        }
        drop(queue);
        if let Some(interpreter) = self.interpreter {
            interpreter.close().await;
        }
    }

    /// A session whose interpreter never started has nothing to keep.
    fn expiry(&self) -> Option<Instant> {
        let state = self.session.state.lock();
        let limit = if self.has_run { state.public.idle_timeout } else { Duration::ZERO };
        (state.leases == 0).then(|| state.idle_since + limit)
    }

    /// Leases are given under the table's lock, so none can slip between the test and the removal.
    fn expire(&self) -> bool {
        let mut table = self.table.lock();
        let is_due = self.expiry().is_some_and(|expiry| expiry <= Instant::now());
        table.retain(|_, session| !(is_due && Arc::ptr_eq(session, &self.session)));
        if is_due && self.has_run {
            self.expired.add(&self.session);
        }
        is_due
    }

    async fn serve(&mut self, Job { cell, answer, held }: Job) {
        if !answer.is_closed() {
            let result = self.run(cell).await;
            drop(held);
            let _ = answer.send(result);
        }
    }

    async fn run(&mut self, cell: Option<Cell>) -> Result<Outcome, CodeError> {
        let (session, launch) = (&self.session, self.session.snapshot().launch);
        self.interpreter.take_if(|interpreter| !interpreter.is_usable());
        let (is_new, had_run) = (self.interpreter.is_none(), self.has_run);
        let interpreter = match &mut self.interpreter {
            Some(interpreter) => interpreter,
            empty => empty.insert(self.prewarmed.interpreter(&launch, None).await?),
        };
        self.has_run = true;
        let mut outcome = Outcome::default();
        if let Some(cell) = cell {
            let interrupted = session.interrupt.notified();
            session.state.lock().public.executing = true;
            outcome = interpreter.run(&cell, &launch.cwd, interrupted).await;
            session.state.lock().public.executing = false;
        }
        if is_new {
            let evictable = session.state.lock().evictable;
            self.prewarmed.replenish(&launch, evictable);
        }
        outcome.restarted = is_new && (had_run || self.expired.take(session.pool, &session.id));
        Ok(outcome)
    }
}

async fn when(event: Option<impl Future<Output = ()>>) {
    match event {
        Some(event) => event.await,
        None => std::future::pending().await,
    }
}
