//! A process that was started for the user: its input, its signals, who follows its output, and how it ended.

use std::collections::HashMap;
use std::ffi::OsString;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use rustix::process::Signal;
use serde::Serialize;
use tokio::io::{AsyncWriteExt, Interest};
use tokio::process::{Child, ChildStdin};
use tokio::sync::{mpsc, watch};

use super::terminal::Terminal;
use super::{oom, tree};
use crate::{Context, Job, JobKind, User};

/// How many reads may wait for a follower before the process is made to wait.
const BACKLOG: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Stream {
    /// Also all that a terminal shows.
    Stdout,
    Stderr,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Exited(i32),
    /// By the signal with this number.
    Signalled(i32),
    TimedOut,
    /// Killed by the memory guard or by the kernel.
    OutOfMemory,
}

impl Outcome {
    /// As a shell reports it: the exit code, or 128 plus the number of the signal.
    pub fn exit_code(self) -> i32 {
        match self {
            Self::Exited(code) => code,
            Self::Signalled(signal) => 128 + signal,
            Self::TimedOut | Self::OutOfMemory => 128 + libc::SIGKILL,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    Output(Stream, Bytes),
    /// It follows all that the process itself printed. What it left running may print more.
    Exited(Outcome),
}

/// Takes a process's output. The process waits for a follower that lags, so drop one that is no longer read.
pub struct Follower(mpsc::Receiver<Event>);

impl Follower {
    /// `None` once the process has ended and nothing holds its output open. Cancel safe.
    pub async fn next(&mut self) -> Option<Event> {
        self.0.recv().await
    }
}

#[derive(Default)]
struct Followers {
    senders: Vec<mpsc::Sender<Event>>,
    /// The outcome, once it has been sent to the followers.
    reported_outcome: Option<Outcome>,
    is_closed: bool,
}

/// The processes that are running, by id.
#[derive(Default)]
struct Table(Mutex<HashMap<u32, Arc<Process>>>);

impl Context {
    /// The running process with this id, if [`super::Command::start`] started it.
    pub fn process(&self, pid: u32) -> Option<Arc<Process>> {
        self.shared(Table::default).0.lock().get(&pid).cloned()
    }
}

pub struct Process {
    pid: u32,
    argv: Vec<OsString>,
    user: User,
    job: Job,
    terminal: Option<Terminal>,
    /// Held for a whole write, to a terminal too, so that two writes never mix.
    stdin: tokio::sync::Mutex<Option<ChildStdin>>,
    outcome: watch::Sender<Option<Outcome>>,
    followers: Mutex<Followers>,
    table: Arc<Table>,
}

impl Process {
    pub(super) fn register(
        context: &Context,
        child: &mut Child,
        kind: JobKind,
        argv: Vec<OsString>,
        user: User,
        terminal: Option<Terminal>,
    ) -> Arc<Self> {
        let pid = child.id().unwrap_or_default();
        let process = Arc::new(Self {
            pid,
            argv,
            user,
            job: context.job(pid, kind),
            terminal,
            stdin: tokio::sync::Mutex::new(child.stdin.take()),
            outcome: watch::Sender::new(None),
            followers: Mutex::default(),
            table: context.shared(Table::default),
        });
        process.table.0.lock().insert(pid, process.clone());
        process
    }

    pub fn pid(&self) -> u32 {
        self.pid
    }

    pub fn argv(&self) -> &[OsString] {
        &self.argv
    }

    pub fn user(&self) -> &User {
        &self.user
    }

    pub fn job(&self) -> &Job {
        &self.job
    }

    pub fn terminal(&self) -> Option<&Terminal> {
        self.terminal.as_ref()
    }

    /// `None` while it runs. Its followers may not have had all of its output yet.
    pub fn outcome(&self) -> Option<Outcome> {
        *self.outcome.borrow()
    }

    pub async fn exited(&self) -> Outcome {
        let mut outcome = self.outcome.subscribe();
        let ended = outcome.wait_for(Option::is_some).await.ok().and_then(|outcome| *outcome);
        ended.expect("the sender lives as long as the process")
    }

    /// Follows its output from now on. One that comes after the exit is told of that first.
    pub fn follow(&self) -> Follower {
        let ((sender, receiver), mut followers) = (mpsc::channel(BACKLOG), self.followers.lock());
        if let Some(outcome) = followers.reported_outcome {
            let _ = sender.try_send(Event::Exited(outcome));
        }
        if !followers.is_closed {
            followers.senders.retain(|sender| !sender.is_closed());
            followers.senders.push(sender);
        }
        Follower(receiver)
    }

    /// Signals this process alone. False if it has ended.
    pub fn signal(&self, signal: Signal) -> bool {
        self.outcome().is_none() && tree::signal(self.pid, signal)
    }

    /// Signals it and all that it started, which may have outlived it.
    pub fn signal_tree(&self, signal: Signal) {
        tree::signal_tree(self.pid, signal);
    }

    /// Writes to its standard input or its terminal, and leaves in `input` what has not been written. The error is
    /// `BrokenPipe` if the input is closed or the process has ended.
    pub async fn write(&self, input: &mut &[u8]) -> io::Result<()> {
        let writing = async {
            let mut stdin = self.stdin.lock().await;
            let Some(Terminal(master)) = &self.terminal else {
                return stdin.as_mut().ok_or(io::ErrorKind::BrokenPipe)?.write_all_buf(input).await;
            };
            while !input.is_empty() {
                let unwritten = *input;
                let count = master.async_io(Interest::WRITABLE, |it| Ok(rustix::io::write(it, unwritten)?)).await?;
                *input = &unwritten[count..];
            }
            Ok(())
        };
        tokio::select! {
            biased;
            _ = self.exited() => Err(io::ErrorKind::BrokenPipe.into()),
            written = writing => written,
        }
    }

    /// Lets it read end of input. On a terminal this does nothing.
    pub async fn close_stdin(&self) {
        self.stdin.lock().await.take();
    }

    /// Waits for its end, and records that.
    pub(super) async fn wait(&self, mut child: Child, timeout: Option<Duration>) {
        let status = match timeout {
            Some(limit) => tokio::time::timeout(limit, child.wait()).await.ok(),
            None => Some(child.wait().await),
        };
        let outcome = match status {
            Some(status) => status.map_or(Outcome::Exited(-1), |status| self.outcome_of(status)),
            None => {
                self.signal_tree(Signal::KILL);
                let _ = tokio::time::timeout(tree::KILL_WAIT, child.wait()).await;
                Outcome::TimedOut
            }
        };
        self.job.unlist();
        self.unlist();
        self.outcome.send_replace(Some(outcome));
        self.close_stdin().await;
    }

    fn unlist(&self) {
        let mut table = self.table.0.lock();
        if table.get(&self.pid).is_some_and(|listed| std::ptr::eq(&**listed, self)) {
            table.remove(&self.pid);
        }
    }

    fn outcome_of(&self, status: ExitStatus) -> Outcome {
        let outcome = status.code().map_or_else(|| Outcome::Signalled(status.signal().unwrap_or(0)), Outcome::Exited);
        // A shell whose child was killed ends with the same code, and that kill must not count for a later process.
        let lacked_memory = outcome.exit_code() == Outcome::OutOfMemory.exit_code()
            && (oom::take_kernel_kill() || self.job.is_out_of_memory());
        if lacked_memory && status.code().is_none() { Outcome::OutOfMemory } else { outcome }
    }

    /// Sends `event` to each follower, and waits until each has room for it.
    pub(super) async fn broadcast(&self, event: Event) {
        let senders = {
            let mut followers = self.followers.lock();
            if let Event::Exited(outcome) = event {
                followers.reported_outcome = Some(outcome);
            }
            followers.senders.clone()
        };
        for sender in senders {
            let _ = sender.send(event.clone()).await;
        }
    }

    pub(super) fn close_output(&self) {
        let mut followers = self.followers.lock();
        followers.is_closed = true;
        followers.senders.clear();
    }
}
