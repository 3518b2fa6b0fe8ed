//! One command in a terminal, from the queue to its end.

use std::path::PathBuf;
use std::time::Duration;

use parking_lot::Mutex;
use sandyard_core::Cause;
use tokio::sync::{Notify, watch};
use tokio::time::Instant;

use super::Size;
use super::transcript::{Position, Transcript};
use crate::output_tail::OutputTail;

/// How much of a command's output is kept unless the caller asks for all.
pub const OUTPUT_CHARACTERS: usize = 30_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Exited(i32),
    HardTimeout,
    /// Stopped because it printed nothing for too long.
    Silent,
    /// The terminal was closed, or its shell did not take the command.
    Terminated,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    Queued,
    /// The shell has been told to run it.
    Starting,
    Running,
    Ended(Ending),
}

impl Progress {
    pub fn ending(self) -> Option<Ending> {
        if let Self::Ended(ending) = self { Some(ending) } else { None }
    }
}

/// Why a wait for a command is over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WaitOutcome {
    Ended(Ending),
    TimedOut,
    Silent,
}

pub struct Run {
    /// Its text, cut short if that is very long.
    pub label: String,
    progress: watch::Sender<Progress>,
    pub(super) state: Mutex<RunState>,
    printed: Notify,
}

pub(super) struct RunState {
    pub transcript: Transcript,
    pub tail: OutputTail,
    pub last_change: Instant,
    /// Set once it is being stopped. What it prints after that is not its own output.
    pub stopping: Option<Ending>,
    pub directory: Option<PathBuf>,
    pub hint: Option<&'static str>,
    pub cause: Option<Cause>,
}

impl Run {
    pub(super) fn new(label: String, characters: Option<usize>, size: Size, unwanted_first_line: String) -> Self {
        let transcript = Transcript::new(characters, size, Some(unwanted_first_line));
        let state = RunState {
            transcript,
            tail: OutputTail::default(),
            last_change: Instant::now(),
            stopping: None,
            directory: None,
            hint: None,
            cause: None,
        };
        Self { label, progress: watch::Sender::new(Progress::Queued), state: Mutex::new(state), printed: Notify::new() }
    }

    pub fn progress(&self) -> Progress {
        *self.progress.borrow()
    }

    /// Both streams so far, as plain text.
    pub fn output(&self) -> String {
        self.state.lock().transcript.text()
    }

    /// The shell's directory when it ended.
    pub fn directory(&self) -> Option<PathBuf> {
        self.state.lock().directory.clone()
    }

    /// What happened to the shell, or how to get the permission that it was denied.
    pub fn hint(&self) -> Option<&'static str> {
        self.state.lock().hint
    }

    /// Once it has ended: why a guard, or the sandbox's stop, ended one of its processes.
    pub fn cause(&self) -> Option<String> {
        self.state.lock().cause.as_ref().map(Cause::report)
    }

    pub async fn reached(&self, wanted: impl Fn(Progress) -> bool) -> Progress {
        let mut progress = self.progress.subscribe();
        progress.wait_for(|now| wanted(*now)).await.map_or(Progress::Ended(Ending::Terminated), |now| *now)
    }

    pub async fn ended(&self) -> Ending {
        self.reached(|now| now.ending().is_some()).await.ending().unwrap_or(Ending::Terminated)
    }

    /// Waits for its end, for `wait_duration`, or until it has been silent for `silence`.
    pub async fn wait(&self, timeout: Option<Duration>, silence: Option<Duration>) -> WaitOutcome {
        tokio::select! {
            biased;
            ending = self.ended() => WaitOutcome::Ended(ending),
            Some(()) = async { tokio::time::sleep(timeout?).await; Some(()) } => WaitOutcome::TimedOut,
            Some(()) = async { self.silent_for(silence?).await; Some(()) } => WaitOutcome::Silent,
        }
    }

    /// The output since `position`, once there is some; `None` when all has been read and the command has ended.
    pub async fn follow(&self, position: &mut Position) -> Option<String> {
        loop {
            let printed = self.printed.notified();
            let has_ended = self.progress().ending().is_some();
            let text = self.state.lock().transcript.follow(position);
            if has_ended || !text.is_empty() {
                return Some(text).filter(|text| !text.is_empty());
            }
            printed.await;
        }
    }

    async fn silent_for(&self, silence: Duration) {
        loop {
            let deadline = self.state.lock().last_change + silence;
            if deadline <= Instant::now() {
                return;
            }
            tokio::time::sleep_until(deadline).await;
        }
    }

    /// Returns the answers that the program waits for, if any.
    pub(super) fn record(&self, bytes: &[u8]) -> Vec<u8> {
        let mut state = self.state.lock();
        state.last_change = Instant::now();
        state.tail.push(bytes);
        let answers = if state.stopping.is_none() { state.transcript.push(bytes) } else { Vec::new() };
        self.printed.notify_waiters();
        answers
    }

    pub(super) fn touch(&self) {
        self.state.lock().last_change = Instant::now();
    }

    pub(super) fn advance(&self, progress: Progress) {
        self.touch();
        self.progress.send_replace(progress);
        self.printed.notify_waiters();
    }
}
