//! Carries a process's output to its followers until nothing holds it open.
//!
//! Whatever the process left in the background may hold its pipes or its terminal for much longer than it lives, so
//! they are still read: a full pipe would block such a process, and a closed one would kill it.

use std::io::{self, PipeWriter};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::process::Child;

use super::running::{Event, Process, Stream};
use super::terminal::{self, Terminal};

const READ_BYTES: usize = 32 << 10;
/// Far more than a terminal buffers, yet a bound if a background job prints without end.
const TERMINAL_BYTES_AFTER_EXIT: usize = 256 << 10;

pub(super) struct Source {
    descriptor: Arc<AsyncFd<OwnedFd>>,
    is_terminal: bool,
}

impl Source {
    /// With the end for the child.
    pub(super) fn pipe() -> io::Result<(Self, PipeWriter)> {
        let (reader, writer) = io::pipe()?;
        Ok((Self { descriptor: terminal::register(reader.into())?, is_terminal: false }, writer))
    }

    pub(super) fn terminal(terminal: &Terminal) -> Self {
        Self { descriptor: terminal.0.clone(), is_terminal: true }
    }

    /// At least as many bytes as are waiting now. A terminal does not count those that are still on their way in it.
    fn waiting(&self) -> usize {
        match self.is_terminal {
            true => TERMINAL_BYTES_AFTER_EXIT,
            false => rustix::io::ioctl_fionread(self.descriptor.get_ref()).unwrap_or(0) as usize,
        }
    }

    /// Adds what is there to `bytes`, up to `limit`, without waiting. False once no more can come.
    fn read(&self, bytes: &mut Vec<u8>, limit: usize) -> bool {
        // On the stack, since freeing a large block makes the allocator tidy its whole heap.
        let mut buffer = [MaybeUninit::uninit(); READ_BYTES];
        while bytes.len() < limit {
            let mut has_asked = false;
            let mut read = |descriptor: &OwnedFd| -> io::Result<usize> {
                let (piece, _) = rustix::io::read(descriptor, &mut buffer[..limit - bytes.len()])?;
                bytes.extend_from_slice(piece);
                Ok(piece.len())
            };
            let count = self.descriptor.try_io(Interest::READABLE, |descriptor| {
                has_asked = true;
                read(descriptor)
            });
            // After an exit the runtime may not have seen yet that there is output, so ask the kernel as well.
            match if has_asked { count } else { read(self.descriptor.get_ref()) } {
                Ok(1..) => {}
                Err(error) if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => break,
                Ok(0) | Err(_) => return false,
            }
        }
        true
    }
}

pub(super) struct Pump {
    process: Arc<Process>,
    sources: [Option<Source>; 2],
}

impl Pump {
    pub(super) fn new(process: Arc<Process>, sources: [Option<Source>; 2]) -> Self {
        Self { process, sources }
    }

    pub(super) async fn run(self, child: Child, timeout: Option<Duration>) {
        let process = self.process.clone();
        tokio::join!(biased; process.wait(child, timeout), self.forward_all());
    }

    async fn forward_all(mut self) {
        let process = self.process.clone();
        let mut exit = std::pin::pin!(process.exited());
        let outcome = loop {
            tokio::select! {
                biased;
                outcome = &mut exit => break outcome,
                Some(ready) = self.readable() => self.forward_ready(ready).await,
            }
        };
        for stream in [Stream::Stdout, Stream::Stderr] {
            // Only what is there now, since a background process may never stop writing.
            let mut left = self.sources[stream as usize].as_ref().map_or(0, Source::waiting);
            while left > 0
                && let count @ 1.. = self.forward(stream, left).await
            {
                left -= count;
            }
        }
        process.broadcast(Event::Exited(outcome)).await;
        while let Some(ready) = self.readable().await {
            self.forward_ready(ready).await;
        }
        process.close_output();
    }

    /// A stream that can be read, and whether its other end has hung up. `None` once both are closed.
    async fn readable(&self) -> Option<(Stream, bool)> {
        let ready = async |stream: Stream| {
            let ready = self.sources[stream as usize].as_ref()?.descriptor.readable().await.ok()?;
            Some((stream, ready.ready().is_read_closed()))
        };
        tokio::select! {
            Some(ready) = ready(Stream::Stdout) => Some(ready),
            Some(ready) = ready(Stream::Stderr) => Some(ready),
            else => None,
        }
    }

    async fn forward_ready(&mut self, (stream, has_hung_up): (Stream, bool)) {
        // A terminal that has hung up stays ready forever, and under gVisor no read of it fails.
        if self.forward(stream, READ_BYTES).await == 0 && has_hung_up {
            self.sources[stream as usize] = None;
        }
        tokio::task::coop::consume_budget().await;
    }

    /// Passes on what is there, and tells how much that was.
    async fn forward(&mut self, stream: Stream, limit: usize) -> usize {
        let mut bytes = Vec::new();
        self.sources[stream as usize].take_if(|source| !source.read(&mut bytes, limit.min(READ_BYTES)));
        let count = bytes.len();
        if count > 0 {
            self.process.broadcast(Event::Output(stream, bytes.into())).await;
        }
        count
    }
}
