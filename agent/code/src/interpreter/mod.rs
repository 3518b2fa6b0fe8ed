//! One process that runs cells in turn, and the rules that hold for every language: a cell stops at its deadline, its
//! output is complete when it ends, and an interpreter that dies or falls silent is reported at once.

mod cell;
mod directory;
mod ipython;
mod kernel;
mod process;
mod repl;
mod sockets;
mod start;
mod stop;
mod variables;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

pub use cell::{Cell, Launch};
pub use directory::PrivateDirectory;
use futures::FutureExt;
pub use ipython::Started;
use kernel::Kernel;
use process::Process;
use repl::Repl;
use sandyard_core::ErrorCode;
use tokio::time::{Instant, sleep_until, timeout};

use crate::catalog::Runtime;
use crate::outcome::{Outcome, Status};

const OWN_CODE_TIMEOUT: Duration = Duration::from_secs(20);
/// How long an interpreter has to exit by itself.
const EXIT_GRACE: Duration = Duration::from_secs(2);

enum Progress {
    Running,
    Done,
    Broken,
}

enum Channel {
    Kernel(Box<Kernel>),
    Repl(Repl),
}

enum Received {
    Message(sockets::Message),
    Line(String),
}

impl Channel {
    /// Cancel safe.
    async fn receive(&mut self) -> Option<Received> {
        match self {
            Self::Kernel(kernel) => kernel.receive().await.map(Received::Message),
            Self::Repl(repl) => repl.receive().await.map(Received::Line),
        }
    }
}

/// How the wait for a cell ended.
enum End {
    Done,
    Exited(i32),
    Broken,
    Interrupted,
    Deadline,
}

pub struct Interpreter {
    runtime: Arc<Runtime>,
    process: Process,
    channel: Channel,
    usable: bool,
}

impl Interpreter {
    /// Whether it can take another cell.
    pub fn is_usable(&mut self) -> bool {
        let exiting = matches!(&self.channel, Channel::Kernel(kernel) if kernel.exiting);
        self.usable && !exiting && !self.process.has_ended()
    }

    /// Runs a cell to its end or its deadline. It is interrupted early if `interrupt` completes.
    pub async fn run(&mut self, cell: &Cell, cwd: &Path, interrupt: impl Future<Output = ()>) -> Outcome {
        if cell.cancelled.is_cancelled() {
            return Outcome::failure(
                ErrorCode::Cancelled,
                "KeyboardInterrupt",
                "the cell was cancelled before it began",
            );
        }
        let variables = self.variables(cell);
        if let Some(variables) = &variables
            && !self.run_own(variables.set.clone()).await
        {
            return Outcome::failure(
                ErrorCode::ExecutionFailed,
                "EnvironmentError",
                "the kernel did not take the cell's environment variables",
            );
        }
        let outcome = self.run_cell(cell, cwd, interrupt).await;
        if let Some(variables) = variables {
            self.run_own(variables.restore).await;
        }
        outcome
    }

    async fn run_cell(&mut self, cell: &Cell, cwd: &Path, interrupt: impl Future<Output = ()>) -> Outcome {
        let interrupt = cell.cancelled.run_until_cancelled(interrupt).map(drop);
        self.process.drain(&mut Outcome::default());
        self.process.job.begin();
        let mut outcome = Outcome::reported_to(cell.echo.clone(), cell.feed.clone());
        let deadline = Instant::now() + cell.timeout;
        let sending = async {
            match &mut self.channel {
                Channel::Kernel(kernel) => kernel.send(cell, &mut outcome).await,
                Channel::Repl(repl) => repl.send(cell, cwd, &mut outcome).await,
            }
        };
        let end = match tokio::time::timeout_at(deadline, sending).await {
            Ok(Ok(())) => self.wait(deadline, interrupt, &mut outcome).await,
            Ok(Err(_)) => End::Broken,
            Err(_) => End::Deadline,
        };
        match end {
            End::Done => {}
            End::Exited(code) => self.report_exit(code, &mut outcome).await,
            End::Broken => self.report_silence(deadline, cell, &mut outcome).await,
            End::Deadline => self.time_out(cell, &mut outcome).await,
            End::Interrupted => {
                let fate = if cell.last {
                    self.kill();
                    ""
                } else {
                    self.stop_cell(&mut outcome).await
                };
                outcome.fail(
                    ErrorCode::Cancelled,
                    "KeyboardInterrupt",
                    format!("execution was stopped on request{fate}"),
                );
            }
        }
        self.process.drain(&mut outcome);
        outcome.seal();
        outcome
    }

    /// Discards what background work prints between cells, so that it never blocks. Completes if the interpreter dies.
    pub async fn idle(&mut self) {
        loop {
            let is_alive = tokio::select! {
                exit = async { self.process.advance(&mut Outcome::default()).await } => exit.is_none(),
                heard = self.channel.receive() => heard.is_some(),
            };
            if !is_alive {
                self.usable = false;
                return;
            }
        }
    }

    /// Lets it flush its files and run its exit handlers, within [`EXIT_GRACE`].
    pub async fn close(mut self) {
        let exiting = async {
            match &mut self.channel {
                Channel::Kernel(kernel) => kernel.shut_down().await,
                Channel::Repl(repl) => repl.close_requests().await,
            }
            self.process.exit(&mut Outcome::default()).await
        };
        let _ = timeout(EXIT_GRACE, exiting).await;
    }

    /// Like [`Self::close`], but completes as soon as the files that its cells left open have been written.
    pub async fn retire(mut self) {
        if self.release_variables().await {
            tokio::spawn(self.close());
        } else {
            self.close().await;
        }
    }

    /// Kills it and all that it started.
    pub fn kill(&mut self) {
        self.usable = false;
        self.process.kill_all();
    }

    async fn wait(&mut self, deadline: Instant, interrupt: impl Future<Output = ()>, outcome: &mut Outcome) -> End {
        let (mut interrupt, mut deadline) = (std::pin::pin!(interrupt), std::pin::pin!(sleep_until(deadline)));
        loop {
            if let Some(feed) = outcome.feed().filter(|feed| feed.is_full()) {
                tokio::select! {
                    () = &mut deadline => return End::Deadline,
                    () = &mut interrupt => return End::Interrupted,
                    () = feed.room() => {}
                }
                if let Channel::Kernel(kernel) = &mut self.channel {
                    kernel.resume_listening();
                }
            }
            tokio::select! {
                () = &mut deadline => return End::Deadline,
                () = &mut interrupt => return End::Interrupted,
                exit = self.process.advance(outcome) => if let Some(code) = exit {
                    return End::Exited(code);
                },
                heard = self.channel.receive() => match self.record(heard, outcome).await {
                    Progress::Running => {}
                    Progress::Done => return End::Done,
                    Progress::Broken => return End::Broken,
                },
            }
        }
    }

    async fn record(&mut self, heard: Option<Received>, outcome: &mut Outcome) -> Progress {
        match (&mut self.channel, heard) {
            (Channel::Kernel(kernel), Some(Received::Message(message))) => kernel.record(message, outcome).await,
            (Channel::Repl(repl), Some(Received::Line(line))) => {
                // What the cell printed comes before its value.
                self.process.drain(outcome);
                repl.record(&line, outcome)
            }
            _ => Progress::Broken,
        }
    }

    /// Runs code of ours in a kernel, unseen. The kernel is killed if that hangs.
    async fn run_own(&mut self, code: String) -> bool {
        let cell = Cell { code, timeout: OWN_CODE_TIMEOUT, silent: true, last: true, ..Cell::default() };
        self.is_usable() && self.run_cell(&cell, Path::new("/"), std::future::pending()).await.status == Status::Ok
    }
}
