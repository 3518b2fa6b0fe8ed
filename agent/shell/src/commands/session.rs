//! A session: the settings that its commands share, and what they printed.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use parking_lot::Mutex;
use sandyard_core::{User, process};
use tokio::sync::Notify;
use uuid::Uuid;

use super::log::{Log, Slice, View};
use super::{Command, Outcome, Stream, Variables};
use crate::Error;

/// How many finished commands can still be asked about.
const MAX_REMEMBERED: usize = 100;

pub struct Session {
    pub id: String,
    pub(super) is_named: bool,
    pub(super) user: User,
    pub(super) env: Variables,
    pub(super) prelude: Option<PathBuf>,
    created_at: Timestamp,
    state: Mutex<State>,
    changed: Notify,
}

struct State {
    directory: PathBuf,
    logs: [Log; 2],
    commands: VecDeque<Arc<Command>>,
    started: u64,
    running: usize,
    last_used: Instant,
}

pub struct SessionInfo {
    pub id: String,
    pub directory: PathBuf,
    pub created_at: Timestamp,
    pub last_used_at: Timestamp,
    pub current_command: Option<String>,
    pub command_count: u64,
}

/// Where offsets count from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Offsets {
    OfSession,
    OfCommand,
}

/// Both streams, and the command's state at the same instant.
pub struct Reading {
    pub stdout: Slice,
    pub stderr: Slice,
    pub command: Option<(Arc<Command>, Option<Outcome>)>,
}

impl Session {
    pub(super) fn new(
        name: Option<String>,
        user: User,
        directory: PathBuf,
        env: Variables,
        prelude: Option<PathBuf>,
    ) -> Self {
        let (logs, commands) = Default::default();
        Self {
            is_named: name.is_some(),
            id: name.unwrap_or_else(|| Uuid::new_v4().to_string()),
            user,
            env,
            prelude,
            created_at: Timestamp::now(),
            state: Mutex::new(State { directory, logs, commands, started: 0, running: 0, last_used: Instant::now() }),
            changed: Notify::new(),
        }
    }

    pub fn info(&self) -> SessionInfo {
        let state = self.state.lock();
        SessionInfo {
            id: self.id.clone(),
            directory: state.directory.clone(),
            created_at: self.created_at,
            last_used_at: Timestamp::now() - state.last_used.elapsed(),
            current_command: state.current().map(|command| command.label.clone()),
            command_count: state.started,
        }
    }

    pub fn directory(&self) -> PathBuf {
        self.state.lock().directory.clone()
    }

    pub fn set_directory(&self, directory: PathBuf) {
        self.state.lock().directory = directory;
    }

    pub fn command(&self, id: &str) -> Result<Arc<Command>, Error> {
        Uuid::try_parse(id).ok().and_then(|id| self.find(id)).ok_or(Error::NoCommand)
    }

    /// The newest command that is running.
    pub fn current(&self) -> Result<Arc<Command>, Error> {
        self.state.lock().current().cloned().ok_or(Error::NotRunning)
    }

    pub fn running(&self) -> Vec<Arc<Command>> {
        self.state.lock().commands.iter().filter(|command| command.is_running()).cloned().collect()
    }

    /// Reads the output of one command or of all. While there is none and the command runs, waits up to `wait_duration`.
    pub async fn read(
        &self,
        command: Option<&Arc<Command>>,
        offsets: Offsets,
        from: [u64; 2],
        timeout: Duration,
    ) -> Reading {
        let mut expired = std::pin::pin!(tokio::time::sleep(timeout));
        loop {
            let changed = self.changed.notified();
            let reading = self.state.lock().read(command, offsets, from);
            let is_silent = reading.stdout.bytes.is_empty() && reading.stderr.bytes.is_empty();
            if timeout.is_zero() || !is_silent || !matches!(reading.command, Some((_, None))) {
                return reading;
            }
            tokio::select! {
                () = changed => {}
                () = &mut expired => return reading,
            }
        }
    }

    pub(super) fn find(&self, id: Uuid) -> Option<Arc<Command>> {
        self.state.lock().commands.iter().find(|command| command.id == id).cloned()
    }

    pub(super) fn touch(&self) {
        self.state.lock().last_used = Instant::now();
    }

    pub(super) fn last_used(&self) -> Instant {
        self.state.lock().last_used
    }

    /// `None` while a command runs.
    pub(super) fn idle_since(&self) -> Option<Instant> {
        let state = self.state.lock();
        (state.running == 0).then_some(state.last_used)
    }

    /// Adds the command that `make` builds from its number.
    pub(super) fn add(&self, make: impl FnOnce(u64) -> Command) -> Arc<Command> {
        let mut state = self.state.lock();
        if state.commands.len() - state.running >= MAX_REMEMBERED
            && let Some(oldest) = state.commands.iter().position(|command| !command.is_running())
        {
            state.commands.remove(oldest);
        }
        state.started += 1;
        state.running += 1;
        let command = Arc::new(make(state.started));
        state.commands.push_back(command.clone());
        command
    }

    pub(super) fn append(&self, command: &Command, stream: Stream, bytes: &[u8]) {
        let mut state = self.state.lock();
        let offset = command.logged[stream as usize].fetch_add(bytes.len() as u64, Ordering::Relaxed);
        state.logs[stream as usize].append(command.number, offset, bytes);
        self.changed.notify_waiters();
    }

    pub(super) fn finish(&self, command: &Command, ended: process::Outcome, permission_hint: Option<&'static str>) {
        let mut state = self.state.lock();
        state.running -= 1;
        state.last_used = Instant::now();
        command.finish(ended, permission_hint);
        self.changed.notify_waiters();
    }

    pub(super) fn ends(&self) -> [u64; 2] {
        self.state.lock().logs.each_ref().map(Log::end)
    }

    pub(super) fn output_size(&self) -> usize {
        self.state.lock().logs.iter().map(Log::size).sum()
    }

    /// Returns the size that is left.
    pub(super) fn shrink_output_to(&self, size: usize) -> usize {
        let [stdout, stderr] = &mut self.state.lock().logs;
        stderr.shrink_to(size);
        stdout.shrink_to(size - stderr.size());
        stdout.size() + stderr.size()
    }
}

impl State {
    fn current(&self) -> Option<&Arc<Command>> {
        self.commands.iter().rfind(|command| command.is_running())
    }

    fn read(&self, command: Option<&Arc<Command>>, offsets: Offsets, from: [u64; 2]) -> Reading {
        let [stdout, stderr] = [0, 1].map(|stream| {
            let view = match (command, offsets) {
                (Some(command), Offsets::OfCommand) => {
                    View::Command { number: command.number, total: command.logged[stream].load(Ordering::Relaxed) }
                }
                _ => View::Session { only: command.map(|command| command.number) },
            };
            self.logs[stream].read(view, from[stream])
        });
        let command = command.or_else(|| self.current()).or(self.commands.back());
        Reading { stdout, stderr, command: command.map(|command| (command.clone(), command.outcome())) }
    }
}
