//! Starts a command's process, and returns a handle to it.

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sandyard_core::process::{self, Io, Options};
use sandyard_core::{Context, Event, JobKind, User, privileges};
use tempfile::{NamedTempFile, TempPath};
use tokio::sync::{OwnedSemaphorePermit, mpsc};

use super::recorder::Recorder;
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
    /// Like a job left behind with `&`, it keeps the sandbox awake only while it computes, and delays no stop.
    pub is_background: bool,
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

/// The handle of the caller who started a command. The command keeps running if this is dropped.
pub struct Started {
    pub session: Arc<Session>,
    pub command: Arc<Command>,
    /// The session's offsets before the command printed anything.
    pub first_offsets: [u64; 2],
    excerpts: Option<Arc<Mutex<[Excerpt; 2]>>>,
    printed: Option<mpsc::Receiver<Printed>>,
}

impl Started {
    /// Waits for the end, or for `wait_duration`, and tells what has happened so far.
    pub async fn report(&self, timeout: Option<Duration>, offsets: Offsets) -> Report {
        match timeout {
            Some(Duration::ZERO) => {}
            Some(timeout) => drop(tokio::time::timeout(timeout, self.command.ended()).await),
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
    let (mut command, script_file) = prepare(&context, session, &spec)?;
    let program = command.as_tokio_mut().as_std().get_program().display().to_string();
    let options =
        Options { io: Io::Pipes { stdin: spec.open_stdin }, kind: JobKind::Command, timeout: spec.hard_timeout };
    let (process, follower) = command.start(options).map_err(|cause| Error::spawn(&context, program, cause))?;

    let command = session.add(|number| Command::new(number, &process, launch::label(spec.command)));
    let first_offsets = session.ends();
    let (excerpts, (caller, printed)) = match spec.capture {
        Capture::Excerpt(limit) => {
            (Some(Arc::new(Mutex::new([(); 2].map(|()| Excerpt::new(limit, TRUNCATED))))), (None, None))
        }
        Capture::Stream => (None, Some(mpsc::channel(STREAM_BACKLOG)).unzip()),
    };
    let mut recorder = Recorder {
        follower,
        characters: Default::default(),
        tail: Default::default(),
        session: Arc::downgrade(session),
        command: command.clone(),
        excerpts: excerpts.as_ref().map(Arc::downgrade).unwrap_or_default(),
        caller,
        commands: commands.clone(),
    };
    let (owner, busy) = (session.clone(), (!spec.is_background).then(|| context.busy()));
    tokio::spawn(async move {
        let began = Instant::now();
        let ended = recorder.record().await.unwrap_or(process::Outcome::Exited(-1));
        drop(place);
        let hint = recorder.tail.conclude(&context, owner.user.uid, ended.exit_code());
        owner.finish(&recorder.command, ended, hint);
        recorder.caller = None;
        recorder.commands.note_output(owner.output_size());
        drop((owner, busy, script_file, process));
        context.report(Event::Command { duration: began.elapsed() });
        recorder.record().await;
    });
    Ok(Started { session: session.clone(), command, first_offsets, excerpts, printed })
}

fn prepare(
    context: &Context,
    session: &Session,
    spec: &Spec<'_>,
) -> Result<(sandyard_core::Command, Option<ScriptFile>), Error> {
    launch::check_script(spec.command)?;
    let directory = spec.directory.clone().unwrap_or_else(|| session.directory());
    if !launch::is_directory(&directory) {
        return Err(Error::NoDirectory(directory));
    }
    let mut script_file = None;
    let mut command = if spec.shell == Shell::None {
        let mut command = context.command_in(spec.command, &directory);
        command.args(&spec.args).env("PWD", &directory);
        command
    } else if spec.args.is_empty() {
        let mut script = session.prelude.as_ref().map(|it| format!(". {}; ", launch::quote(it))).unwrap_or_default();
        if spec.command.len() > MAX_INLINE_SCRIPT_BYTES {
            let path = save_script(spec.command, &session.user);
            let path = path.map_err(|cause| Error::spawn(context, "a long command", cause))?;
            script += &format!(". {}", launch::quote(&path));
            script_file = Some(ScriptFile(Some(path)));
        } else {
            script += spec.command;
        }
        spec.shell.command(context, &script, &directory)?
    } else {
        return Err(Error::invalid("args needs shell \"none\": a shell takes its arguments within the command"));
    };
    for name in launch::editors_to_replace(context) {
        command.env(name, launch::NO_EDITOR);
    }
    command.user(&session.user).envs(&session.env).envs(&spec.env);
    Ok((command, script_file))
}

fn save_script(script: &str, user: &User) -> io::Result<TempPath> {
    privileges::as_user(user, || {
        let mut file = NamedTempFile::with_prefix("command-")?;
        file.write_all(script.as_bytes())?;
        Ok(file.into_temp_path())
    })?
}

/// Removes the file, which may be another account's.
struct ScriptFile(Option<TempPath>);

impl Drop for ScriptFile {
    fn drop(&mut self) {
        privileges::with_root_if_any(|| drop(self.0.take()));
    }
}
