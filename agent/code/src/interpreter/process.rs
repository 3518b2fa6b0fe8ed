//! An interpreter's process: its private directory, its real stdout and stderr, and its end.

use std::io;
use std::os::fd::OwnedFd;
use std::process::Stdio;

use sandyard_core::process::{self, Signal};
use sandyard_core::{Command, Context, Job, JobKind, User, privileges};
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe::Receiver;
use tokio::process::Child;

use super::PrivateDirectory;
use crate::outcome::{Decoder, Outcome, Stream};

const READ_BYTES: usize = 16 << 10;

/// Dropping it kills its process group. What has left the group, as a daemon does, lives on.
pub struct Process {
    child: Child,
    pid: u32,
    pub job: Job,
    earlier_oom_kills: u64,
    pipes: [Pipe; 2],
    _directory: PrivateDirectory,
}

impl Process {
    pub fn spawn(
        context: &Context,
        command: &mut Command,
        user: &User,
        stdin: Option<String>,
        directory: PrivateDirectory,
    ) -> io::Result<Self> {
        // The pipes must be the account's own, or it could not open `/dev/stdout`.
        let pipe = || privileges::as_user(user, io::pipe)?;
        let ((stdout, stdout_end), (stderr, stderr_end)) = (pipe()?, pipe()?);
        let pipes = [Pipe::new(Stream::Stdout, stdout.into())?, Pipe::new(Stream::Stderr, stderr.into())?];
        let input = if stdin.is_some() { Stdio::piped() } else { Stdio::null() };
        let spawned = command.user(user).stdin(input).stdout(stdout_end).stderr(stderr_end).spawn();
        command.stdout(Stdio::null()).stderr(Stdio::null());
        let mut child = spawned?;
        if let Some((mut pipe, text)) = child.stdin.take().zip(stdin) {
            tokio::spawn(async move { pipe.write_all(text.as_bytes()).await });
        }
        let pid = child.id().unwrap_or_default();
        let (job, earlier_oom_kills) = (context.job(pid, JobKind::Interpreter), process::kernel_kills());
        Ok(Self { pid, job, earlier_oom_kills, child, pipes, _directory: directory })
    }

    /// Collects some output, or gives the exit code once it has ended. Cancel safe.
    pub async fn advance(&mut self, outcome: &mut Outcome) -> Option<i32> {
        let [stdout, stderr] = &mut self.pipes;
        tokio::select! {
            text = stdout.read() => outcome.print(Stream::Stdout, &text),
            text = stderr.read() => outcome.print(Stream::Stderr, &text),
            exit = self.child.wait() => return Some(exit.map_or(1, process::exit_code)),
        }
        None
    }

    /// Collects output until it has ended.
    pub async fn exit(&mut self, outcome: &mut Outcome) -> i32 {
        loop {
            if let Some(code) = self.advance(outcome).await {
                self.drain(outcome);
                return code;
            }
        }
    }

    /// Collects all that has been written so far, without waiting for more.
    pub fn drain(&mut self, outcome: &mut Outcome) {
        for pipe in &mut self.pipes {
            outcome.print(pipe.stream, &pipe.take_written());
        }
    }

    /// The kernel counts the processes that it kills for memory, but does not say which they were.
    pub fn was_oom_killed(&self, exit_code: i32) -> bool {
        exit_code == process::Outcome::OutOfMemory.exit_code() && process::kernel_kills() > self.earlier_oom_kills
    }

    pub fn has_ended(&mut self) -> bool {
        !matches!(self.child.try_wait(), Ok(None))
    }

    /// As Ctrl-C does, it also reaches the programs that the cell is waiting for.
    pub fn interrupt(&self) {
        process::signal_group(self.pid, Signal::INT);
    }

    pub fn kill_all(&self) {
        process::signal_tree(self.pid, Signal::KILL);
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        process::signal_group(self.pid, Signal::KILL);
        // A daemon that it left behind would die of printing to a closed pipe.
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            for mut receiver in self.pipes.iter_mut().filter_map(|pipe| pipe.receiver.take()) {
                runtime.spawn(async move { tokio::io::copy(&mut receiver, &mut tokio::io::sink()).await });
            }
        }
    }
}

struct Pipe {
    stream: Stream,
    receiver: Option<Receiver>,
    decoder: Decoder,
}

impl Pipe {
    fn new(stream: Stream, end: OwnedFd) -> io::Result<Self> {
        Ok(Self { stream, receiver: Some(Receiver::from_owned_fd(end)?), decoder: Decoder::default() })
    }

    /// Never completes once the pipe has closed.
    async fn read(&mut self) -> String {
        while let Some(receiver) = &self.receiver {
            // A flood must leave room for the deadline and for other calls.
            tokio::task::consume_budget().await;
            let ready = receiver.readable().await;
            let mut bytes = [0; READ_BYTES];
            match ready.and_then(|()| receiver.try_read(&mut bytes)) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                Ok(0) | Err(_) => self.receiver = None,
                Ok(count) => return self.decoder.decode(&bytes[..count]),
            }
        }
        std::future::pending().await
    }

    /// Asks the pipe itself, since the runtime may not have heard of the last write yet.
    fn take_written(&mut self) -> String {
        let mut bytes = Vec::new();
        if let Some(receiver) = &self.receiver
            && let Ok(waiting @ 1..) = rustix::io::ioctl_fionread(receiver)
        {
            bytes.resize(waiting as usize, 0);
            let count = rustix::io::read(receiver, &mut bytes[..]).unwrap_or(0);
            bytes.truncate(count);
        }
        self.decoder.decode(&bytes) + &self.decoder.finish()
    }
}
