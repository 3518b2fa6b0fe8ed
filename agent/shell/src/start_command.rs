//! The Sandbox's `startCommand`, which stands in for the image's entry point.
//!
//! It runs in the background once the sandbox's files are in place, and again when a binding changes it. Like a job
//! left behind with `&`, it keeps the sandbox awake only while it computes. It is not restarted when it ends.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use sandyard_core::process::{Event, Follower, KILL_WAIT, Options, Outcome, Process, Signal};
use sandyard_core::{Context, StartCommandEnd, User};
use sandyard_protocol::binding::Binding;
use sandyard_protocol::control::MAX_REPORTED_CHARS;
use sandyard_protocol::e2b;
use tokio::sync::watch;

use crate::output_tail::OutputTail;
use crate::text::{Ring, decode};
use crate::{Error, Shell, launch};

pub const KEPT_OUTPUT_BYTES: usize = 1 << 20;
/// Between SIGTERM and SIGKILL, for a command that has been replaced.
const GRACE: Duration = Duration::from_secs(5);
/// A shorter value is no secret, and would match by accident.
const MIN_HIDDEN_BYTES: usize = 8;

/// Cheap to clone.
#[derive(Clone)]
pub struct StartCommand {
    context: Context,
    latest: watch::Sender<Option<Arc<Run>>>,
}

/// One run of one command.
pub struct Run {
    pub command: String,
    /// `None` if it could not be started.
    process: Option<Arc<Process>>,
    /// The one with whose `env` it started.
    binding: Option<Arc<Binding>>,
    state: Mutex<State>,
}

pub struct State {
    /// Both streams, in the order in which they were read.
    pub output: Ring,
    /// Set once all that the process printed is in `output`.
    pub outcome: Option<Outcome>,
    pub failure: Option<String>,
    is_replaced: bool,
}

impl StartCommand {
    pub fn new(context: Context) -> Self {
        Self { context, latest: watch::Sender::default() }
    }

    /// The run of the binding's command, once that has been started. `None` if the binding has no command.
    pub async fn latest(&self) -> Option<Arc<Run>> {
        let mut latest = self.latest.subscribe();
        let is_current = |run: &Option<Arc<Run>>| run.as_ref().map(|run| &run.command) == self.wanted().as_ref();
        latest.wait_for(is_current).await.ok()?.clone()
    }

    fn wanted(&self) -> Option<String> {
        self.context.binding().borrow().as_ref()?.start_command.clone()
    }

    /// Keeps to the bindings for as long as the agent runs.
    pub async fn follow_bindings(self) {
        let mut bindings = self.context.binding();
        loop {
            let (wanted, earlier) = (self.wanted(), self.latest.borrow().clone());
            if wanted.as_ref() != earlier.as_ref().map(|run| &run.command) {
                self.context.set_start_command_end(None);
                if let Some(earlier) = earlier {
                    earlier.stop().await;
                }
                self.context.thawed().await;
                self.latest.send_replace(wanted.map(|command| self.run(command)));
            }
            if bindings.changed().await.is_err() {
                return;
            }
        }
    }

    fn run(&self, command: String) -> Arc<Run> {
        let binding = self.context.binding().borrow().clone();
        let started = self.start(&command);
        let state = State { output: Ring::new(KEPT_OUTPUT_BYTES), outcome: None, failure: None, is_replaced: false };
        let process = started.as_ref().ok().map(|(process, _)| process.clone());
        let run = Arc::new(Run { command, process, binding, state: Mutex::new(state) });
        match started {
            Ok((process, follower)) => drop(tokio::spawn(run.clone().record(self.context.clone(), process, follower))),
            Err(error) => run.end(&self.context, None, Some(format!("startCommand could not start: {error}."))),
        }
        run
    }

    fn start(&self, script: &str) -> Result<(Arc<Process>, Follower), Error> {
        launch::check_script(script)?;
        let (user, directory) = self.user_and_directory()?;
        let mut command = Shell::Auto.command(&self.context, script, &directory)?;
        let program = command.as_tokio_mut().as_std().get_program().display().to_string();
        command.user(&user).start(Options::default()).map_err(|cause| Error::spawn(&self.context, program, cause))
    }

    /// A template that was built through E2B's API has a `USER` and a `WORKDIR` of its own.
    fn user_and_directory(&self) -> Result<(User, PathBuf), Error> {
        let context = &self.context;
        let named = launch::directory(context, context.env(e2b::WORKDIR_VARIABLE).as_deref())?;
        let Some(account) = context.env(e2b::USER_VARIABLE) else {
            let user = context.resolve_user(None)?;
            let directory = named.unwrap_or_else(|| launch::default_directory(context, &user));
            return Ok((user, directory));
        };
        let user = context.find_user(account.split(':').next().unwrap_or_default())?;
        let home = Some(user.home.clone()).filter(|home| launch::is_directory(home));
        Ok((user, named.or(home).unwrap_or_else(|| "/".into())))
    }
}

impl Run {
    pub fn pid(&self) -> Option<u32> {
        self.process.as_ref().map(|process| process.pid())
    }

    pub fn read<T>(&self, read: impl FnOnce(&State) -> T) -> T {
        read(&self.state.lock())
    }

    async fn record(self: Arc<Self>, context: Context, process: Arc<Process>, mut follower: Follower) {
        let mut tail = OutputTail::default();
        while let Some(event) = follower.next().await {
            match event {
                Event::Output(_, bytes) => {
                    tail.push(&bytes);
                    self.state.lock().output.push(&bytes);
                }
                Event::Exited(Outcome::Exited(0)) => self.end(&context, Some(Outcome::Exited(0)), None),
                Event::Exited(outcome) => {
                    let hint = tail.conclude(&context, process.user().uid, outcome.exit_code());
                    self.end(&context, Some(outcome), Some(self.describe_failure(outcome, hint)));
                }
            }
        }
    }

    fn describe_failure(&self, outcome: Outcome, hint: Option<&str>) -> String {
        let mut text = match outcome {
            Outcome::OutOfMemory => "startCommand was killed, because the sandbox ran out of memory.".to_owned(),
            Outcome::Signalled(signal) => format!("startCommand was ended by signal {signal}."),
            outcome => format!("startCommand failed with exit code {}.", outcome.exit_code()),
        };
        text.extend(hint.map(|hint| format!(" {hint}")));
        let heading = " Its output ends with: ";
        let room = MAX_REPORTED_CHARS.saturating_sub(text.len() + heading.len());
        let output = self.read(|state| decode(state.output.read(state.output.start(), KEPT_OUTPUT_BYTES)));
        let output = without_env_values(self.binding.as_deref(), output);
        let last = &output[output.ceil_char_boundary(output.len().saturating_sub(room))..];
        if !last.trim().is_empty() {
            text.extend([heading, last.trim()]);
        }
        text
    }

    fn end(&self, context: &Context, outcome: Option<Outcome>, failure: Option<String>) {
        let mut state = self.state.lock();
        (state.outcome, state.failure) = (outcome, failure.clone());
        // A command that we ended has not failed.
        if state.is_replaced || context.activity().is_closed() {
            return;
        }
        if let Some(failure) = &failure {
            tracing::warn!(exit_code = outcome.map(Outcome::exit_code), "the start command failed");
            context.notices().add(format!("The sandbox's {failure}"));
        }
        context.set_start_command_end(Some(StartCommandEnd { command: self.command.clone(), failure }));
    }

    async fn stop(&self) {
        self.state.lock().is_replaced = true;
        // Once it has ended, its id may be another's.
        let Some(process) = self.process.as_ref().filter(|process| process.outcome().is_none()) else { return };
        for (signal, wait) in [(Signal::TERM, GRACE), (Signal::KILL, KILL_WAIT)] {
            process.signal_tree(signal);
            let _ = tokio::time::timeout(wait, process.exited()).await;
        }
    }
}

/// Puts `$NAME` in place of each value of `env`. A failure goes into status, whose readers may not read Secrets.
fn without_env_values(binding: Option<&Binding>, text: String) -> String {
    let values = binding.iter().flat_map(|it| &it.env).map(|(name, value)| (name, value.trim()));
    let mut values = Vec::from_iter(values.filter(|(_, value)| value.len() >= MIN_HIDDEN_BYTES));
    // One value may be a part of another.
    values.sort_by_key(|(_, value)| std::cmp::Reverse(value.len()));
    values.into_iter().fold(text, |text, (name, value)| text.replace(value, &format!("${name}")))
}
