//! One terminal: a shell that keeps its state between commands, and is replaced if it ends.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use parking_lot::Mutex;
use sandyard_core::process::{self, Signal};
use sandyard_core::{Context, Event, User};
use tokio::sync::Notify;
use tokio::time::timeout;

use super::console::{Console, Record};
use super::driver::Driver;
use super::jobs;
use super::output_budget::OutputBudget;
use super::pty::{self, Launch, Pty, SpawnedShell};
use super::run::{Ending, OUTPUT_CHARACTERS, Progress, Run};
use super::shell::{Job, LiveShell, Phase};
use super::state::{Queued, State};
use super::viewer::Feed;
use super::{Options, Retention, Size, Terminals};
use crate::{Error, launch};

const DEFAULT_SILENCE: Duration = Duration::from_secs(120);
const MAX_QUEUED: usize = 256;
/// How long a shell at its prompt may take to begin a command before it is replaced.
const START_TIMEOUT: Duration = Duration::from_secs(30);
/// How long opening a terminal waits for its first prompt.
const PROMPT_WAIT: Duration = Duration::from_secs(5);
/// A command that is being stopped is interrupted, then killed this often and this many times. Then its shell is.
const STOP_ROUND: Duration = Duration::from_millis(250);
const STOP_ROUNDS: usize = 20;

pub struct Terminal {
    pub id: String,
    pub created_at: Timestamp,
    pub(super) user: User,
    pub(super) state: Mutex<State>,
    /// Told of all output and of every change of state.
    pub(super) changed: Notify,
    context: Context,
    kept: OutputBudget,
}

#[derive(Default)]
pub struct Request<'a> {
    pub command: &'a str,
    /// Where the shell moves first, and stays.
    pub directory: Option<PathBuf>,
    /// Counted from the command's start, not from its time in the queue.
    pub hard_timeout: Option<Duration>,
    pub keeps_all_output: bool,
    /// Refuse it if another is running, and do not queue it.
    pub is_exclusive: bool,
}

pub struct Snapshot {
    pub directory: PathBuf,
    pub last_used_at: Timestamp,
    /// The command that is running, or else the next in line.
    pub current: Option<Arc<Run>>,
    pub last: Option<Arc<Run>>,
}

impl Terminal {
    pub(super) fn open(all: &Terminals, id: String, user: User, options: Options) -> Result<Arc<Self>, Error> {
        let (context, kept) = (&all.context, all.kept.clone());
        let state = State {
            context: context.clone(),
            uid: user.uid,
            shell: None,
            is_closed: false,
            reads_profile: true,
            queue: VecDeque::new(),
            last: None,
            console: Console::default(),
            feed: Feed::new(),
            directory: options.directory.unwrap_or_else(|| launch::default_directory(context, &user)),
            size: options.size.unwrap_or_default(),
            silence: Some(DEFAULT_SILENCE),
            retention: options.retention,
            last_used: Instant::now(),
        };
        let (created_at, state, context) = (Timestamp::now(), Mutex::new(state), context.clone());
        let terminal = Arc::new(Self { id, created_at, user, state, changed: Notify::new(), context, kept });
        options.silence.inspect(|silence| terminal.set_silence(*silence));
        terminal.ensure_shell(&mut terminal.state.lock())?;
        Ok(terminal)
    }

    /// Waits briefly for the first prompt, so that what is typed next is read by the shell itself.
    pub async fn ready(&self) {
        let is_booting = |state: &State| state.shell.as_ref().is_some_and(|it| matches!(it.phase, Phase::Booting));
        let _ = timeout(PROMPT_WAIT, self.until(|state| !is_booting(state))).await;
    }

    /// Waits until no command is running or queued.
    pub async fn finished(&self) {
        self.until(|state| state.current().is_none()).await;
    }

    pub fn snapshot(&self) -> Snapshot {
        let state = self.state.lock();
        // A running command may have moved since the shell last told its directory.
        let running = state.shell.as_ref().filter(|shell| shell.job().is_some());
        let moved = running.and_then(|shell| jobs::directory_of(shell.pid));
        let directory = moved.unwrap_or_else(|| state.directory.clone());
        let last_used_at = Timestamp::now() - state.last_used.elapsed();
        Snapshot { directory, last_used_at, current: state.current().cloned(), last: state.last.clone() }
    }

    /// The finished commands, oldest first.
    pub fn console(&self) -> Vec<Arc<Record>> {
        self.state.lock().console.records()
    }

    /// How long a command may print nothing before its caller is answered.
    pub fn silence(&self) -> Option<Duration> {
        self.state.lock().silence
    }

    /// Zero means no limit.
    pub fn set_silence(&self, silence: Duration) {
        self.state.lock().silence = Some(silence).filter(|silence| !silence.is_zero());
    }

    pub fn resize(&self, size: Size) {
        let mut state = self.state.lock();
        state.size = size;
        state.shell.iter().for_each(|shell| shell.pty.resize(size));
        state.current().inspect(|run| run.state.lock().transcript.resize(size));
    }

    /// Queues a command. It runs whether or not anyone waits for it.
    pub fn submit(self: &Arc<Self>, request: Request<'_>) -> Result<Arc<Run>, Error> {
        launch::check_script(request.command)?;
        let mut state = self.state.lock();
        if request.is_exclusive && state.current().is_some() {
            return Err(Error::Busy);
        }
        if state.queue.len() >= MAX_QUEUED {
            return Err(Error::Limit { what: "queued commands in one terminal", limit: MAX_QUEUED });
        }
        self.ensure_shell(&mut state)?;
        let characters = (!request.keeps_all_output).then_some(OUTPUT_CHARACTERS);
        let run = Arc::new(Run::new(launch::label(request.command), characters, state.size, pty::trace_of_command()));
        let change = request.directory.map(|it| format!("command cd -- {} || return; ", launch::quote(&it)));
        let script = change.unwrap_or_default() + request.command;
        state.queue.push_back(Queued { run: run.clone(), script, busy: self.context.busy() });
        state.start_next();
        tokio::spawn(self.clone().supervise(run.clone(), request.hard_timeout, request.keeps_all_output));
        Ok(run)
    }

    /// Whether the shell waits at an empty prompt.
    pub fn is_at_prompt(&self) -> bool {
        let state = self.state.lock();
        let is_free = |shell: &LiveShell| shell.takes_commands() && !shell.has_typed_line();
        state.current().is_none() && state.shell.as_ref().is_none_or(is_free)
    }

    /// Types on the keyboard. A line that is entered at the prompt counts as a command until the next prompt.
    pub fn type_input(self: &Arc<Self>, input: &[u8]) -> Result<(), Error> {
        let mut state = self.state.lock();
        self.ensure_shell(&mut state)?;
        let size = state.size;
        let shell = state.shell.as_mut().ok_or(Error::NoSession)?;
        // Before the shell gets the line, since it may start a process at once.
        let began = shell.would_enter_line(input).then(|| shell.pty.leader.job().begin());
        if let Some((line, began)) = shell.type_input(input)?.zip(began) {
            // Its first line of output is the echo of what was typed.
            let run = Arc::new(Run::new(line, Some(OUTPUT_CHARACTERS), size, String::new()));
            run.advance(Progress::Running);
            shell.phase = Phase::Running(Job { run, began, _busy: self.context.busy() });
        }
        Ok(())
    }

    /// Ends a running command and all that it started. The shell keeps its state, unless it cannot be interrupted.
    pub async fn stop(&self, run: &Run, reason: Ending) -> Option<Ending> {
        run.state.lock().stopping.get_or_insert(reason);
        for round in 0..=STOP_ROUNDS {
            self.while_running(run, |shell, job| match round {
                0 => shell.interrupt(),
                STOP_ROUNDS => _ = shell.pty.leader.signal(Signal::KILL),
                _ => {
                    process::signal(shell.pid, Signal::INT);
                    jobs::kill_since(shell.pty.leader.pid(), shell.pid, &job.began);
                }
            });
            if let Ok(ending) = timeout(STOP_ROUND, run.ended()).await {
                return Some(ending);
            }
        }
        timeout(START_TIMEOUT, run.ended()).await.ok()
    }

    /// Lets it be evicted once it is idle.
    pub fn mark_disposable(&self) {
        self.state.lock().retention = Retention::Disposable;
    }

    /// Ends the shell and what runs in front of it, and hangs up on its jobs.
    pub(super) fn hang_up(&self) {
        self.close_with(|shell| jobs::hang_up(shell.pty.leader.pid(), shell.foreground()));
    }

    /// Ends the shell alone. Nobody asked for this, so its background jobs run on.
    pub(super) fn release(&self) {
        self.close_with(|shell| _ = shell.pty.leader.signal(Signal::KILL));
    }

    /// `None` while it is in use or must be kept.
    pub(super) fn idle_since(&self) -> Option<(Retention, Instant)> {
        let state = self.state.lock();
        (state.is_idle() && state.retention != Retention::Persistent).then_some((state.retention, state.last_used))
    }

    /// A caller has named it, and so may come back to it.
    pub(super) fn touch(&self) {
        let mut state = self.state.lock();
        state.last_used = Instant::now();
        state.retention = state.retention.max(Retention::Unnamed);
    }

    pub(super) async fn wait_closed(&self) {
        self.until(|state| state.is_closed && state.shell.is_none()).await;
    }

    pub(super) fn ensure_shell(self: &Arc<Self>, state: &mut State) -> Result<(), Error> {
        if state.is_closed {
            return Err(Error::NoSession);
        }
        if state.shell.is_some() {
            return Ok(());
        }
        if !launch::is_directory(&state.directory) {
            state.directory = launch::default_directory(&self.context, &self.user);
        }
        let State { directory, size, reads_profile, .. } = &*state;
        let launch = Launch { user: &self.user, directory, size: *size, reads_profile: *reads_profile };
        let SpawnedShell { pty, follower, scanner } = Pty::launch(&self.context, &launch)?;
        let shell = state.shell.insert(LiveShell::new(pty));
        let (master, leader, wake) = (shell.pty.master.clone(), shell.pty.leader.clone(), shell.wake_driver.clone());
        tokio::spawn(Driver { terminal: self.clone(), master, leader, follower, scanner, wake }.run());
        Ok(())
    }

    pub(super) fn shell_ended(self: &Arc<Self>, exit_code: i32) {
        let mut state = self.state.lock();
        let never_prompted = state.shell.as_ref().is_some_and(|shell| matches!(shell.phase, Phase::Booting));
        let blames_profile = never_prompted && std::mem::take(&mut state.reads_profile);
        if blames_profile && !state.is_closed {
            state.shell = None;
        } else {
            state.take_exit(exit_code);
        }
        let wants_another = blames_profile || !(never_prompted || state.queue.is_empty());
        if !wants_another || self.ensure_shell(&mut state).is_err() {
            state.abandon_queue();
        }
        self.changed.notify_waiters();
    }

    async fn supervise(self: Arc<Self>, run: Arc<Run>, hard_timeout: Option<Duration>, keeps_all_output: bool) {
        run.reached(|now| now != Progress::Queued).await;
        if timeout(START_TIMEOUT, run.reached(|now| now != Progress::Starting)).await.is_err() {
            self.while_running(&run, |shell, _| jobs::hang_up(shell.pty.leader.pid(), shell.foreground()));
        }
        let began = Instant::now();
        if run.wait(hard_timeout, None).await == super::WaitOutcome::TimedOut {
            self.stop(&run, Ending::HardTimeout).await;
        }
        if keeps_all_output {
            self.kept.add(&run);
        }
        self.context.report(Event::Command { duration: began.elapsed() });
    }

    /// Under the lock, so that no signal meant for `run` can reach the next command.
    fn while_running(&self, run: &Run, act: impl FnOnce(&LiveShell, &Job)) {
        if let Some(shell) = &self.state.lock().shell
            && let Some(job) = shell.job().filter(|job| std::ptr::eq(&*job.run, run))
        {
            act(shell, job);
        }
    }

    fn close_with(&self, end_shell: impl FnOnce(&LiveShell)) {
        let mut state = self.state.lock();
        state.is_closed = true;
        state.abandon_queue();
        if let Some(shell) = &state.shell {
            end_shell(shell);
        }
        self.changed.notify_waiters();
    }

    async fn until(&self, holds: impl Fn(&State) -> bool) {
        loop {
            let changed = self.changed.notified();
            if holds(&self.state.lock()) {
                return;
            }
            changed.await;
        }
    }
}
