//! Carries a command's output to its session and its caller until its pipes close.
//!
//! A command ends when its process does. Whatever it left in the background may hold the pipes for much longer, so
//! they are still read: a full pipe would block such a process, and a closed one would kill it.

use std::io;
use std::mem::MaybeUninit;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use sandyard_core::process::{self, Signal};
use tokio::net::unix::pipe;
use tokio::process::Child;
use tokio::sync::mpsc;

use super::{Command, Commands, Outcome, Printed, Session, Stream};
use crate::text::{Excerpt, WholeCharacters};

const READ_BYTES: usize = 64 << 10;

pub struct Pump {
    pub pipes: [Option<pipe::Receiver>; 2],
    pub characters: [WholeCharacters; 2],
    pub session: Weak<Session>,
    pub command: Arc<Command>,
    pub excerpts: Weak<Mutex<[Excerpt; 2]>>,
    pub follower: Option<mpsc::Sender<Printed>>,
    pub commands: Commands,
}

impl Pump {
    pub async fn until_exit(&mut self, child: Child, hard_timeout: Option<Duration>) -> Outcome {
        let command = self.command.clone();
        let mut exit = std::pin::pin!(wait(child, &command, hard_timeout));
        let outcome = loop {
            tokio::select! {
                biased;
                outcome = &mut exit => break outcome,
                Some(()) = self.carry_one() => tokio::task::coop::consume_budget().await,
            }
        };
        for stream in [Stream::Stdout, Stream::Stderr] {
            // Only what is in the pipe now, since a background process may never stop writing.
            let pipe = self.pipes[stream as usize].as_ref();
            let mut left = pipe.and_then(|pipe| rustix::io::ioctl_fionread(pipe).ok()).unwrap_or(0) as usize;
            while left > 0 {
                let permit = self.room().await;
                let Some(count) = self.read_and_send(stream, left, permit) else { break };
                left -= count;
            }
            self.flush(stream);
        }
        outcome
    }

    /// Logs the output of whatever the command left in the background.
    pub async fn until_closed(&mut self) {
        while let Some(stream) = self.readable().await {
            self.read(stream, READ_BYTES);
            tokio::task::coop::consume_budget().await;
        }
    }

    /// Loses nothing if it is cancelled. `None` once both pipes are closed.
    async fn carry_one(&mut self) -> Option<()> {
        let permit = self.room().await;
        let stream = self.readable().await?;
        self.read_and_send(stream, READ_BYTES, permit);
        Some(())
    }

    async fn room(&self) -> Option<mpsc::OwnedPermit<Printed>> {
        self.follower.clone()?.reserve_owned().await.ok()
    }

    async fn readable(&self) -> Option<Stream> {
        let ready = async |stream: Stream| self.pipes[stream as usize].as_ref()?.readable().await.ok();
        tokio::select! {
            Some(()) = ready(Stream::Stdout) => Some(Stream::Stdout),
            Some(()) = ready(Stream::Stderr) => Some(Stream::Stderr),
            else => None,
        }
    }

    fn read_and_send(&mut self, stream: Stream, limit: usize, to: Option<mpsc::OwnedPermit<Printed>>) -> Option<usize> {
        let bytes = self.read(stream, limit)?;
        let count = bytes.len();
        if let Some(follower) = to {
            follower.send(Printed { stream, bytes });
        }
        Some(count)
    }

    /// Reads and logs what is there, without waiting.
    fn read(&mut self, stream: Stream, limit: usize) -> Option<Vec<u8>> {
        let pipe = self.pipes[stream as usize].as_ref()?;
        // On the stack, since freeing a block this large makes the allocator tidy its whole heap.
        let mut buffer = [MaybeUninit::uninit(); READ_BYTES];
        let mut read = || Ok(rustix::io::read(pipe, &mut buffer[..limit.min(READ_BYTES)])?.0.to_vec());
        // After an exit the runtime may not have seen yet that the pipe is readable, so ask the kernel as well.
        match pipe.try_io(&mut read).or_else(|_| read()) {
            Err(error) if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => None,
            Ok(bytes) if !bytes.is_empty() => {
                let whole = self.characters[stream as usize].push(&bytes);
                self.log(stream, &whole);
                self.commands.note_output(whole.len());
                Some(bytes)
            }
            Ok(_) | Err(_) => {
                self.pipes[stream as usize] = None;
                self.flush(stream);
                None
            }
        }
    }

    fn flush(&mut self, stream: Stream) {
        let rest = self.characters[stream as usize].finish();
        self.log(stream, &rest);
    }

    fn log(&self, stream: Stream, bytes: &[u8]) {
        let Some(session) = self.session.upgrade().filter(|_| !bytes.is_empty()) else { return };
        let excerpts = self.excerpts.upgrade();
        let mut excerpts = excerpts.as_ref().map(|excerpts| excerpts.lock());
        if let Some(excerpts) = &mut excerpts {
            excerpts[stream as usize].push(bytes);
        }
        session.append(&self.command, stream, bytes);
    }
}

async fn wait(mut child: Child, command: &Command, hard_timeout: Option<Duration>) -> Outcome {
    let status: io::Result<ExitStatus> = match hard_timeout {
        None => child.wait().await,
        Some(limit) => match tokio::time::timeout(limit, child.wait()).await {
            Ok(status) => status,
            Err(_) => {
                process::signal_tree(command.pid, Signal::KILL);
                let _ = tokio::time::timeout(process::KILL_WAIT, child.wait()).await;
                return Outcome::TimedOut;
            }
        },
    };
    match status {
        Ok(status) if status.signal().is_none() || !command.was_signalled() => {
            Outcome::Exited(process::exit_code(status))
        }
        _ => Outcome::Killed,
    }
}
