//! One started command: its input, its signals and how it ended.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use sandyard_core::Cause;
use sandyard_core::process::{self, Process, Signal};
use tokio::sync::watch;
use uuid::Uuid;

use crate::Error;

/// How long a write waits for a command that does not read.
const INPUT_WAIT: Duration = Duration::from_secs(30);
/// The time between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(5);
const OUT_OF_MEMORY: &str = "The sandbox ran out of memory, so the command was killed.";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// With its own code, or 128 plus the number of a signal that no caller sent.
    Exited(i32),
    /// By a signal that a caller sent.
    Killed,
    TimedOut,
}

pub struct Command {
    pub id: Uuid,
    pub pid: u32,
    /// Its text, cut short if that is very long.
    pub label: String,
    pub(super) number: u64,
    /// The bytes that it has logged on each stream. They change under the session's lock.
    pub(super) logged: [AtomicU64; 2],
    /// A session remembers many commands, and need not keep their processes' arguments.
    process: Weak<Process>,
    was_signalled: AtomicBool,
    outcome: watch::Sender<Option<Outcome>>,
    /// Set when it ends: what a guard had to say, and what we have to say otherwise.
    explanation: OnceLock<(Option<Cause>, Option<&'static str>)>,
}

impl Command {
    pub(super) fn new(number: u64, process: &Arc<Process>, label: String) -> Self {
        Self {
            id: Uuid::new_v4(),
            pid: process.pid(),
            label,
            number,
            logged: Default::default(),
            process: Arc::downgrade(process),
            was_signalled: AtomicBool::new(false),
            outcome: watch::Sender::new(None),
            explanation: OnceLock::new(),
        }
    }

    /// `None` while it runs.
    pub fn outcome(&self) -> Option<Outcome> {
        *self.outcome.borrow()
    }

    pub fn is_running(&self) -> bool {
        self.outcome().is_none()
    }

    /// Why it, or one of its processes, was ended or denied permission.
    pub fn cause(&self) -> Option<String> {
        let (cause, hint) = match self.explanation.get() {
            Some(explanation) => explanation.clone(),
            None => (self.process.upgrade()?.job().cause(), None),
        };
        cause.map(|cause| cause.report()).or(hint.map(str::to_owned))
    }

    /// Whether it has ended, and it or one of its processes was killed for memory.
    pub fn lacked_memory(&self) -> bool {
        self.explanation.get().is_some_and(|(cause, hint)| {
            *hint == Some(OUT_OF_MEMORY) || cause.as_ref().is_some_and(|cause| cause.is_out_of_memory)
        })
    }

    /// Completes when the process has ended and all that it printed is logged.
    pub async fn ended(&self) {
        let _ = self.outcome.subscribe().wait_for(Option::is_some).await;
    }

    /// Signals the process and everything that it started.
    pub fn signal(&self, signal: Signal) -> Result<(), Error> {
        if !self.is_running() {
            return Err(Error::NotRunning);
        }
        self.was_signalled.store(true, Ordering::SeqCst);
        process::signal_tree(self.pid, signal);
        Ok(())
    }

    /// Writes to its standard input, and then closes that if asked to.
    pub async fn write(&self, input: &[u8], close: bool) -> Result<(), Error> {
        let (process, mut unwritten) = (self.process.upgrade().ok_or(Error::NotRunning)?, input);
        match tokio::time::timeout(INPUT_WAIT, process.write(&mut unwritten)).await {
            Ok(Ok(())) if close => process.close_stdin().await,
            Ok(Ok(())) => {}
            Ok(Err(_)) if process.outcome().is_some() => return Err(Error::NotRunning),
            Ok(Err(_)) => return Err(Error::InputClosed),
            Err(_) => return Err(Error::InputStalled { written: input.len() - unwritten.len(), limit: INPUT_WAIT }),
        }
        Ok(())
    }

    pub(super) async fn terminate(&self) {
        if self.signal(Signal::TERM).is_ok() {
            let _ = tokio::time::timeout(GRACE, self.ended()).await;
            process::signal_tree(self.pid, Signal::KILL);
            let _ = tokio::time::timeout(GRACE, self.ended()).await;
        }
    }

    pub(super) fn finish(&self, ended: process::Outcome, permission_hint: Option<&'static str>) {
        let cause = self.process.upgrade().and_then(|process| process.job().cause());
        let hint = (ended == process::Outcome::OutOfMemory).then_some(OUT_OF_MEMORY).or(permission_hint);
        let _ = self.explanation.set((cause, hint));
        self.outcome.send_replace(Some(match ended {
            process::Outcome::TimedOut => Outcome::TimedOut,
            process::Outcome::Signalled(_) if self.was_signalled.load(Ordering::SeqCst) => Outcome::Killed,
            ended => Outcome::Exited(ended.exit_code()),
        }));
    }
}
