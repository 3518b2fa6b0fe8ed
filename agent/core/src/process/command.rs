//! The description of a process to start.

use std::ffi::OsStr;
use std::io;
use std::path::Path;
use std::process::{Output, Stdio};
use std::sync::Arc;
use std::time::Duration;

use rustix::process::Signal;
use tokio::process::Child;

use super::limits::started;
use super::oom::as_oom_victim;
use super::pump::{Pump, Source};
use super::running::{Follower, Process};
use super::terminal::{self, Pty};
use super::tree::signal_group;
use crate::{Context, JobKind, User, environment, privileges};

/// How a [`Process`] is run.
#[derive(Default)]
pub struct Options {
    pub io: Io,
    pub kind: JobKind,
    /// After this long it is killed, with all that it started.
    pub timeout: Option<Duration>,
}

pub enum Io {
    /// Without `stdin` it reads end of input.
    Pipes { stdin: bool },
    /// It leads a session, of which this is the controlling terminal.
    Terminal(Pty),
}

impl Default for Io {
    fn default() -> Self {
        Self::Pipes { stdin: false }
    }
}

/// A process to start. By default it has the tenant's environment and none of the agent's secrets, starts in the
/// workspace with no input, leads a new process group, and is killed before the agent when memory runs out.
///
/// It is started with `posix_spawn` unless it has a terminal or is given a `pre_exec` step.
pub struct Command {
    inner: tokio::process::Command,
    context: Context,
    user: User,
}

impl Command {
    pub(crate) fn new(context: &Context, program: &OsStr, directory: &Path) -> Self {
        // The standard library looks `addchdir` up as a weak symbol, which a static link leaves out unless something
        // names it. Without it, or with a program that must be searched for, every spawn would be a full fork.
        std::hint::black_box(libc::posix_spawn_file_actions_addchdir_np as *const ());
        let is_path = program.as_encoded_bytes().contains(&b'/');
        let found = if is_path { None } else { context.which(program) };
        let mut inner = tokio::process::Command::new(found.as_deref().map_or(program, Path::as_os_str));
        inner.arg0(program).env_clear().envs(context.child_env().iter()).stdin(Stdio::null());
        inner.current_dir(directory);
        Self { inner, context: context.clone(), user: context.user().clone() }
    }

    pub fn arg(&mut self, argument: impl AsRef<OsStr>) -> &mut Self {
        self.inner.arg(argument);
        self
    }

    pub fn args(&mut self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> &mut Self {
        self.inner.args(arguments);
        self
    }

    pub fn env(&mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> &mut Self {
        self.inner.env(name, value);
        self
    }

    pub fn envs(&mut self, variables: impl IntoIterator<Item = (impl AsRef<OsStr>, impl AsRef<OsStr>)>) -> &mut Self {
        self.inner.envs(variables);
        self
    }

    pub fn env_remove(&mut self, name: impl AsRef<OsStr>) -> &mut Self {
        self.inner.env_remove(name);
        self
    }

    pub fn current_dir(&mut self, directory: impl AsRef<Path>) -> &mut Self {
        self.inner.current_dir(directory);
        self
    }

    pub fn stdin(&mut self, stream: impl Into<Stdio>) -> &mut Self {
        self.inner.stdin(stream);
        self
    }

    pub fn stdout(&mut self, stream: impl Into<Stdio>) -> &mut Self {
        self.inner.stdout(stream);
        self
    }

    pub fn stderr(&mut self, stream: impl Into<Stdio>) -> &mut Self {
        self.inner.stderr(stream);
        self
    }

    pub fn kill_on_drop(&mut self, kill: bool) -> &mut Self {
        self.inner.kill_on_drop(kill);
        self
    }

    /// Runs as an account from [`Context::resolve_user`].
    pub fn user(&mut self, user: &User) -> &mut Self {
        if user.uid != self.context.user().uid {
            self.inner.envs(environment::identity(user));
        }
        self.user = user.clone();
        self
    }

    /// For options that have no method here. Still start it with [`Self::start`] or [`Self::spawn`].
    pub fn as_tokio_mut(&mut self) -> &mut tokio::process::Command {
        &mut self.inner
    }

    /// Starts it as a job of the user's. The follower misses none of its output. It runs on if both are dropped.
    pub fn start(&mut self, options: Options) -> io::Result<(Arc<Process>, Follower)> {
        let (inner, io) = (&mut self.inner, options.io);
        // Its pipes must be the account's own, or it could not open `/dev/stdout`.
        let launched = privileges::as_user(&self.user, || -> io::Result<_> {
            let (terminal, sources) = match io {
                Io::Pipes { stdin } => {
                    let ((stdout, stdout_end), (stderr, stderr_end)) = (Source::pipe()?, Source::pipe()?);
                    inner.stdin(if stdin { Stdio::piped() } else { Stdio::null() });
                    inner.stdout(stdout_end).stderr(stderr_end).process_group(0);
                    (None, [Some(stdout), Some(stderr)])
                }
                Io::Terminal(pty) => {
                    let terminal = terminal::attach(pty, inner)?;
                    let source = Source::terminal(&terminal);
                    (Some(terminal), [Some(source), None])
                }
            };
            Ok((launch(inner)?, terminal, sources))
        });
        // While we hold the child's ends, its output never ends.
        self.inner.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        let (mut child, terminal, sources) = launched??;

        let command = self.inner.as_std();
        let argv = std::iter::once(command.get_program()).chain(command.get_args()).map(OsStr::to_owned).collect();
        let process = Process::register(&self.context, &mut child, options.kind, argv, self.user.clone(), terminal);
        let follower = process.follow();
        tokio::spawn(Pump::new(process.clone(), sources).run(child, options.timeout));
        Ok((process, follower))
    }

    /// Starts a program that serves the agent, whose caller reads and waits for it.
    pub fn spawn(&mut self) -> io::Result<Child> {
        privileges::as_user(&self.user, || launch(self.inner.process_group(0)))?
    }

    /// Runs a program that prints little, and collects its output. Past `limit` the error is `TimedOut`.
    /// Its process group is killed if the wait is given up.
    pub async fn output(&mut self, limit: Duration) -> io::Result<Output> {
        let child = self.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        let mut group = KillGroupOnDrop(child.id());
        let output = tokio::time::timeout(limit, child.wait_with_output()).await.map_err(|_| {
            let program = self.inner.as_std().get_program().display();
            io::Error::new(io::ErrorKind::TimedOut, format!("{program} did not finish within {limit:?}"))
        })?;
        group.0 = None;
        output
    }
}

/// The child takes this thread's identity.
fn launch(command: &mut tokio::process::Command) -> io::Result<Child> {
    started(as_oom_victim(|| command.spawn()))
}

struct KillGroupOnDrop(Option<u32>);

impl Drop for KillGroupOnDrop {
    fn drop(&mut self) {
        if let Some(leader) = self.0 {
            signal_group(leader, Signal::KILL);
        }
    }
}
