//! One start of a helper: its process, the end of its output, and the test of its readiness.

use std::collections::VecDeque;
use std::io;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::net::unix::pipe;
use tokio::process::Child;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use super::HelperError;
use crate::Command;
use crate::process::{self, Signal};

const DEFAULT_READY_TIMEOUT: Duration = Duration::from_secs(60);
const PROBE_INTERVAL: Duration = Duration::from_millis(10);
/// Between SIGTERM and SIGKILL.
const STOP_GRACE: Duration = Duration::from_secs(3);
/// How long the last output may take to arrive; a daemon that it started can hold the pipe forever.
const OUTPUT_GRACE: Duration = Duration::from_millis(200);
const TAIL_BYTES: usize = 2048;
const MAX_LINE_BYTES: u64 = 4096;

/// How to tell that a helper can be used.
pub enum Ready {
    /// It printed, on stdout or stderr, a line for which this is true. Quickest, since nothing is polled.
    Line(fn(&str) -> bool),
    /// This Unix socket accepts a connection.
    Socket(PathBuf),
    /// See [`Ready::probe`].
    Probe(Box<dyn Fn() -> BoxFuture<'static, bool> + Send + Sync>),
}

impl Ready {
    /// Ready once `probe` says so. It is asked again and again while the helper starts.
    pub fn probe<F: Future<Output = bool> + Send + 'static>(probe: impl Fn() -> F + Send + Sync + 'static) -> Self {
        Self::Probe(Box::new(move || probe().boxed()))
    }

    async fn holds(&self) -> bool {
        match self {
            Self::Line(_) => false,
            Self::Socket(path) => tokio::net::UnixStream::connect(path).await.is_ok(),
            Self::Probe(probe) => probe().await,
        }
    }
}

/// What to start. The supervisor takes over the command's stdout and stderr.
pub struct Launch {
    command: Command,
    ready: Ready,
    timeout: Duration,
}

impl Launch {
    pub fn new(command: Command, ready: Ready) -> Self {
        Self { command, ready, timeout: DEFAULT_READY_TIMEOUT }
    }

    /// How long it may take to become ready. The default is 60 s.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    pub(super) fn spawn(self, name: &str) -> Result<Process, HelperError> {
        self.try_spawn(name).map_err(|error| HelperError::cannot_start(name, error))
    }

    fn try_spawn(self, name: &str) -> io::Result<Process> {
        let Self { mut command, ready, timeout } = self;
        let (reader, writer) = io::pipe()?;
        let output = pipe::Receiver::from_owned_fd(reader.into())?;
        let child = command.stdout(writer.try_clone()?).stderr(writer).kill_on_drop(true).spawn()?;
        let tail = Arc::<Mutex<VecDeque<u8>>>::default();
        let (found, ready_line) = oneshot::channel();
        let wanted = if let Ready::Line(wanted) = ready { Some((wanted, found)) } else { None };
        let reading = tokio::spawn(read_output(output, tail.clone(), wanted));
        let pid = child.id().unwrap_or_default();
        Ok(Process { name: name.to_owned(), pid, child, ready, timeout, ready_line, tail, reading })
    }
}

type WantedLine = (fn(&str) -> bool, oneshot::Sender<Arc<str>>);

async fn read_output(output: pipe::Receiver, tail: Arc<Mutex<VecDeque<u8>>>, mut wanted: Option<WantedLine>) {
    let mut output = BufReader::new(output);
    let mut line = Vec::new();
    while (&mut output).take(MAX_LINE_BYTES).read_until(b'\n', &mut line).await.is_ok_and(|read| read > 0) {
        let text = String::from_utf8_lossy(&line);
        if let Some((_, found)) = wanted.take_if(|(is_wanted, _)| is_wanted(text.trim_end())) {
            let _ = found.send(text.trim_end().into());
        }
        let mut tail = tail.lock();
        tail.extend(line.drain(..));
        let excess = tail.len().saturating_sub(TAIL_BYTES);
        tail.drain(..excess);
    }
}

pub(super) struct Process {
    name: String,
    pub(super) pid: u32,
    child: Child,
    ready: Ready,
    timeout: Duration,
    ready_line: oneshot::Receiver<Arc<str>>,
    tail: Arc<Mutex<VecDeque<u8>>>,
    reading: JoinHandle<()>,
}

impl Process {
    /// The ready line, or the reason why it never became ready.
    pub(super) async fn ready(&mut self) -> Result<Arc<str>, String> {
        let ready = async {
            if matches!(self.ready, Ready::Line(_)) {
                return (&mut self.ready_line).await.ok();
            }
            while !self.ready.holds().await {
                tokio::time::sleep(PROBE_INTERVAL).await;
            }
            Some("".into())
        };
        tokio::select! {
            biased;
            exit = self.child.wait() => Err(format!("ended before it was ready ({})", describe(exit))),
            Some(line) = ready => Ok(line),
            () = tokio::time::sleep(self.timeout) => Err(format!("was not ready within {:?}", self.timeout)),
        }
    }

    pub(super) async fn exit(&mut self) -> io::Result<ExitStatus> {
        self.child.wait().await
    }

    /// The reason to restart it, if there is one.
    pub(super) fn crash(&self, exit: io::Result<ExitStatus>) -> Option<String> {
        let crashed = !exit.as_ref().is_ok_and(ExitStatus::success);
        crashed.then(|| format!("crashed ({})", describe(exit)))
    }

    pub(super) async fn end(&mut self) {
        // The leader alone is asked, so that it can save its state and end its children in order.
        if self.child.id().is_some_and(|pid| process::signal(pid, Signal::TERM)) {
            let _ = tokio::time::timeout(STOP_GRACE, self.child.wait()).await;
        }
        process::signal_group(self.pid, Signal::KILL);
        let _ = self.child.wait().await;
        let _ = tokio::time::timeout(OUTPUT_GRACE, &mut self.reading).await;
    }

    pub(super) fn failure(&self, reason: String) -> HelperError {
        let output = String::from_utf8_lossy(self.tail.lock().make_contiguous()).trim().to_owned();
        HelperError::Failed { name: self.name.clone(), reason, output }
    }
}

fn describe(exit: io::Result<ExitStatus>) -> String {
    exit.map_or_else(|error| error.to_string(), |status| status.to_string())
}
