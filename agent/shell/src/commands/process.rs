//! Starts a command's process, and gives its caller a hold on it.

use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sandyard_core::{Context, Event, User};
use tempfile::{NamedTempFile, TempPath};
use tokio::net::unix::pipe;
use tokio::process::Child;
use tokio::sync::{OwnedSemaphorePermit, mpsc};

use super::pump::Pump;
use super::{Command, Commands, Offsets, Outcome, Session, Stream, Variables};
use crate::text::Excerpt;
use crate::{Error, Shell, launch};

/// Linux refuses a single argument of 128 KiB, so longer scripts go through a file.
const MAX_INLINE_SCRIPT_BYTES: usize = 100 << 10;
/// How many reads may wait for a streaming caller before the command is made to wait.
const STREAM_BACKLOG: usize = 8;
const TRUNCATED: &str = "\n... output truncated ...\n";

#[derive(Default)]
pub struct Spec<'a> {
    pub command: &'a str,
    pub shell: Shell,
    pub args: Vec<String>,
    /// In place of the session's.
    pub directory: Option<PathBuf>,
    /// Over the session's.
    pub env: Variables,
    /// Otherwise the command reads end of input.
    pub open_stdin: bool,
    pub hard_timeout: Option<Duration>,
    pub capture: Capture,
}

/// How the caller takes the output, which is logged in any case.
#[derive(Clone, Copy)]
pub enum Capture {
    /// By [`Started::report`], with at most this many characters of each stream.
    Excerpt(Option<usize>),
    /// By [`Started::next`], with nothing left out.
    Stream,
}

impl Default for Capture {
    fn default() -> Self {
        Self::Excerpt(None)
    }
}

pub struct Printed {
    pub stream: Stream,
    pub bytes: Vec<u8>,
}

pub struct Report {
    pub outcome: Option<Outcome>,
    pub stdout: String,
    pub stderr: String,
    /// Where a read of later output starts, for each stream.
    pub offsets: [u64; 2],
}

/// The hold of the caller who started a command. The command runs on if this is dropped.
pub struct Started {
    pub session: Arc<Session>,
    pub command: Arc<Command>,
    /// The session's offsets before the command printed anything.
    pub first_offsets: [u64; 2],
    excerpts: Option<Arc<Mutex<[Excerpt; 2]>>>,
    printed: Option<mpsc::Receiver<Printed>>,
}

impl Started {
    /// Waits for the end, or for `patience`, and tells what has happened so far.
    pub async fn report(&self, patience: Option<Duration>, offsets: Offsets) -> Report {
        match patience {
            Some(Duration::ZERO) => {}
            Some(patience) => drop(tokio::time::timeout(patience, self.command.ended()).await),
            None => self.command.ended().await,
        }
        // Output is logged under this lock, so the text and the offsets agree.
        let excerpts = self.excerpts.as_ref().map(|excerpts| excerpts.lock());
        let outcome = self.command.outcome();
        let offsets = match offsets {
            Offsets::OfSession => self.session.ends(),
            Offsets::OfCommand => self.command.logged.each_ref().map(|logged| logged.load(Ordering::Relaxed)),
        };
        let [stdout, stderr] = excerpts.map(|both| both.each_ref().map(|it| it.text(b""))).unwrap_or_default();
        Report { outcome, stdout, stderr, offsets }
    }

    /// The next piece of output; `None` once the command has ended.
    pub async fn next(&mut self) -> Option<Printed> {
        self.printed.as_mut()?.recv().await
    }
}

pub(super) fn start(
    commands: &Commands,
    session: &Arc<Session>,
    spec: Spec<'_>,
    place: OwnedSemaphorePermit,
) -> Result<Started, Error> {
    let context = commands.context().clone();
    let (mut process, script_file) = prepare(&context, session, &spec)?;
    let program = process.as_tokio_mut().as_std().get_program().display().to_string();
    let (mut child, pipes) = spawn(process).map_err(|cause| Error::Spawn { program, cause })?;

    let (pid, stdin) = (child.id().unwrap_or_default(), child.stdin.take());
    let command = session.add(|number| Command::new(number, pid, launch::label(spec.command), stdin));
    let first_offsets = session.ends();
    let (excerpts, (follower, printed)) = match spec.capture {
        Capture::Excerpt(limit) => {
            (Some(Arc::new(Mutex::new([(); 2].map(|()| Excerpt::new(limit, TRUNCATED))))), (None, None))
        }
        Capture::Stream => (None, Some(mpsc::channel(STREAM_BACKLOG)).unzip()),
    };
    let mut pump = Pump {
        pipes: pipes.map(Some),
        characters: Default::default(),
        session: Arc::downgrade(session),
        command: command.clone(),
        excerpts: excerpts.as_ref().map(Arc::downgrade).unwrap_or_default(),
        follower,
        commands: commands.clone(),
    };
    let (owner, busy) = (session.clone(), context.busy());
    tokio::spawn(async move {
        let began = Instant::now();
        let outcome = pump.until_exit(child, spec.hard_timeout).await;
        drop(place);
        owner.finish(&pump.command, outcome);
        pump.follower = None;
        pump.commands.note_output(owner.output_size());
        drop((owner, busy, script_file));
        context.report(Event::Command { duration: began.elapsed() });
        pump.command.close_input().await;
        // The caller's answer goes before the closing of the pipes.
        tokio::task::yield_now().await;
        pump.until_closed().await;
    });
    Ok(Started { session: session.clone(), command, first_offsets, excerpts, printed })
}

fn prepare(
    context: &Context,
    session: &Session,
    spec: &Spec<'_>,
) -> Result<(sandyard_core::Command, Option<TempPath>), Error> {
    launch::check_script(spec.command)?;
    let directory = spec.directory.clone().unwrap_or_else(|| session.directory());
    if !directory.is_dir() {
        return Err(Error::NoDirectory(directory));
    }
    let mut script_file = None;
    let mut process = if spec.shell == Shell::None {
        let mut process = context.command_in(spec.command, &directory);
        process.args(&spec.args);
        process
    } else if spec.args.is_empty() {
        let mut script = session.prelude.as_ref().map(|it| format!(". {}; ", launch::quote(it))).unwrap_or_default();
        if spec.command.len() > MAX_INLINE_SCRIPT_BYTES {
            let file = save_script(spec.command, &session.user);
            let file = file.map_err(|cause| Error::Spawn { program: "a long command".into(), cause })?;
            script += &format!(". {}", launch::quote(script_file.insert(file)));
        } else {
            script += spec.command;
        }
        let mut process = context.command_in(spec.shell.find(context)?, &directory);
        // A script that starts like an option would be read as one.
        process.arg("-c").arg(if script.starts_with(['-', '+']) { format!(" {script}") } else { script });
        process
    } else {
        return Err(Error::invalid("args needs shell \"none\": a shell takes its arguments within the command"));
    };
    process.user(&session.user).env("PWD", &directory).envs(&session.env).envs(&spec.env);
    process.stdin(if spec.open_stdin { Stdio::piped() } else { Stdio::null() });
    Ok((process, script_file))
}

fn save_script(script: &str, user: &User) -> io::Result<TempPath> {
    let mut file = NamedTempFile::with_prefix("command-")?;
    file.write_all(script.as_bytes())?;
    std::os::unix::fs::fchown(&file, Some(user.uid), None)?;
    Ok(file.into_temp_path())
}

fn spawn(mut process: sandyard_core::Command) -> io::Result<(Child, [pipe::Receiver; 2])> {
    let open = || {
        let (reader, writer) = io::pipe()?;
        rustix::io::ioctl_fionbio(&reader, true)?;
        io::Result::Ok((pipe::Receiver::from_owned_fd_unchecked(OwnedFd::from(reader))?, writer))
    };
    let ((stdout, stdout_end), (stderr, stderr_end)) = (open()?, open()?);
    Ok((process.stdout(stdout_end).stderr(stderr_end).spawn()?, [stdout, stderr]))
}
