//! Starting and ending child processes.

mod oom;
mod tree;

use std::ffi::OsStr;
use std::io;
use std::path::Path;
use std::process::{ExitStatus, Output, Stdio};
use std::time::Duration;

pub use oom::{as_oom_victim, prepare_oom_score};
pub use rustix::process::Signal;
use tokio::process::Child;
pub use tree::{KILL_WAIT, Process, descendants, family, signal, signal_group, signal_tree, terminate};

use crate::{Context, User, environment};

/// A process to start. By default it has the tenant's environment and none of the agent's secrets, starts in the
/// workspace with no input, leads a new process group, and is killed before the agent when memory runs out.
///
/// It is started with `posix_spawn` unless it changes user or is given a `pre_exec` step.
pub struct Command {
    inner: tokio::process::Command,
    agent_uid: u32,
}

impl Command {
    pub(crate) fn new(context: &Context, program: &OsStr, directory: &Path) -> Self {
        // The standard library looks `addchdir` up as a weak symbol, which a static link leaves out unless something
        // names it. Without it, or with a program that must be searched for, every spawn would be a full fork.
        std::hint::black_box(libc::posix_spawn_file_actions_addchdir_np as *const ());
        let is_path = program.as_encoded_bytes().contains(&b'/');
        let found = if is_path { None } else { context.which(program) };
        let mut inner = tokio::process::Command::new(found.as_deref().map_or(program, Path::as_os_str));
        inner.arg0(program).env_clear().envs(context.child_env().iter()).stdin(Stdio::null()).process_group(0);
        inner.current_dir(directory);
        Self { inner, agent_uid: context.user().uid }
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
        if user.uid != self.agent_uid {
            self.inner.uid(user.uid).gid(user.gid).envs(environment::identity(user));
        }
        self
    }

    /// For options that have no method here. Still start it with [`Self::spawn`].
    pub fn as_tokio_mut(&mut self) -> &mut tokio::process::Command {
        &mut self.inner
    }

    pub fn spawn(&mut self) -> io::Result<Child> {
        as_oom_victim(|| self.inner.spawn())
    }

    /// Runs a program that prints little, and collects its output. Past `limit` the error is `TimedOut`.
    /// Its process group is killed if the wait is given up.
    pub async fn output(&mut self, limit: Duration) -> io::Result<Output> {
        let child = self.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        let mut group = KillGroup(child.id());
        let output = tokio::time::timeout(limit, child.wait_with_output()).await.map_err(|_| {
            let program = self.inner.as_std().get_program().display();
            io::Error::new(io::ErrorKind::TimedOut, format!("{program} did not finish within {limit:?}"))
        })?;
        group.0 = None;
        output
    }
}

struct KillGroup(Option<u32>);

impl Drop for KillGroup {
    fn drop(&mut self) {
        if let Some(leader) = self.0 {
            signal_group(leader, Signal::KILL);
        }
    }
}

/// The status as a shell reports it: the exit code, or 128 plus the number of the signal.
pub fn exit_code(status: ExitStatus) -> i32 {
    use std::os::unix::process::ExitStatusExt;
    status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0))
}
