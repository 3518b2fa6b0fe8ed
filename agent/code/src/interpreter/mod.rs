//! One process that runs cells in turn, and the rules that hold for every language: a cell stops at its deadline, its
//! output is complete when it ends, and an interpreter that dies or falls silent is reported at once.

mod ipython;
mod kernel;
mod process;
mod repl;
mod start;
mod wire;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

pub use ipython::Started;
use kernel::Kernel;
use process::Process;
pub use process::{hand_over, private_directory};
use repl::Repl;
use sandyard_core::User;
use tokio::time::{Instant, sleep_until, timeout};

use crate::catalog::Runtime;
use crate::outcome::{Outcome, Output, Status};

/// How long an interrupted cell has to stop before its interpreter is killed.
const INTERRUPT_GRACE: Duration = Duration::from_secs(5);
const INTERRUPT_EVERY: Duration = Duration::from_secs(1);
const OWN_CODE_TIMEOUT: Duration = Duration::from_secs(20);
const STOP_JAVA_CELL: &str = include_str!("../../runtimes/stop_cell.jsh");
/// How long an interpreter has to exit by itself.
const EXIT_GRACE: Duration = Duration::from_secs(2);
/// How long the last messages of one that has exited may take to arrive.
const LAST_WORDS: Duration = Duration::from_millis(100);

/// What to start, where and as whom.
#[derive(Clone, Debug)]
pub struct Launch {
    pub runtime: Arc<Runtime>,
    pub cwd: PathBuf,
    pub user: User,
}

#[derive(Clone, Debug, Default)]
pub struct Cell {
    pub code: String,
    pub timeout: Duration,
    pub typescript: bool,
    /// No cell follows, so Node.js runs until it has nothing left to do, as for a script.
    pub last: bool,
    /// It is ours, and leaves no trace in a kernel's history.
    pub silent: bool,
}

enum Progress {
    Running,
    Done,
    Broken,
}

enum Channel {
    Kernel(Box<Kernel>),
    Repl(Repl),
}

enum Heard {
    Message(wire::Message),
    Line(String),
}

impl Channel {
    /// Cancelling loses nothing.
    async fn receive(&mut self) -> Option<Heard> {
        match self {
            Self::Kernel(kernel) => kernel.receive().await.map(Heard::Message),
            Self::Repl(repl) => repl.receive().await.map(Heard::Line),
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
        self.process.drain(&mut Outcome::default());
        let mut outcome = Outcome::default();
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
                let fate = self.stop_cell(&mut outcome).await;
                outcome.fail(Status::Error, "KeyboardInterrupt", format!("execution was stopped on request{fate}"));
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
                Channel::Repl(repl) => repl.hang_up().await,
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

    async fn record(&mut self, heard: Option<Heard>, outcome: &mut Outcome) -> Progress {
        match (&mut self.channel, heard) {
            (Channel::Kernel(kernel), Some(Heard::Message(message))) => kernel.record(message, outcome).await,
            (Channel::Repl(repl), Some(Heard::Line(line))) => {
                // What the cell printed comes before its value.
                self.process.drain(outcome);
                repl.record(&line, outcome)
            }
            _ => Progress::Broken,
        }
    }

    async fn time_out(&mut self, cell: &Cell, outcome: &mut Outcome) {
        let fate = if cell.last {
            self.kill();
            ""
        } else {
            Some(self.stop_cell(outcome).await).filter(|fate| !fate.is_empty()).unwrap_or(" and was interrupted")
        };
        self.process.drain(outcome);
        let reason = format!("execution timed out after {}ms{fate}", cell.timeout.as_millis());
        outcome.fail(Status::Timeout, "TimeoutError", reason);
    }

    /// Interrupts the cell, and kills the interpreter if that fails. Then it gives the words that say so.
    async fn stop_cell(&mut self, outcome: &mut Outcome) -> &'static str {
        let limit = Instant::now() + INTERRUPT_GRACE;
        let mut end = End::Deadline;
        // One interrupt can be spent on a program that the cell was waiting for.
        while matches!(end, End::Deadline) && Instant::now() < limit {
            if !matches!(outcome.outputs.last(), Some(Output::Error(_))) {
                self.interrupt().await;
            }
            end = self.wait(limit.min(Instant::now() + INTERRUPT_EVERY), std::future::pending(), outcome).await;
        }
        let only_flagged = self.runtime.language() == "java";
        if matches!(end, End::Done) && (!only_flagged || Box::pin(self.run_own(STOP_JAVA_CELL.to_owned())).await) {
            return "";
        }
        self.kill();
        "; session state was reset"
    }

    async fn interrupt(&mut self) {
        let by_message = match &mut self.channel {
            Channel::Kernel(kernel) => kernel.interrupt().await,
            Channel::Repl(_) => false,
        };
        if !by_message {
            self.process.interrupt();
        }
    }

    /// Runs code of ours in a kernel, unseen. The kernel is killed if that hangs.
    async fn run_own(&mut self, code: String) -> bool {
        let cell = Cell { code, timeout: OWN_CODE_TIMEOUT, silent: true, last: true, ..Cell::default() };
        self.is_usable() && self.run(&cell, Path::new("/"), std::future::pending()).await.status == Status::Ok
    }

    /// The channel has broken, which is most often the first sign of an exit.
    async fn report_silence(&mut self, deadline: Instant, cell: &Cell, outcome: &mut Outcome) {
        // A script of Node.js may take long over its exit handlers.
        let is_script = cell.last && matches!(*self.runtime, Runtime::Node(_));
        let limit = if is_script { deadline } else { Instant::now() + EXIT_GRACE };
        match tokio::time::timeout_at(limit, self.process.exit(outcome)).await {
            Ok(code) => self.report_exit(code, outcome).await,
            Err(_) if is_script => self.time_out(cell, outcome).await,
            Err(_) => {
                self.kill();
                let reason = format!("{} stopped answering in the middle of the cell", self.runtime.name());
                outcome.fail(Status::Error, "ProcessError", reason);
            }
        }
    }

    async fn report_exit(&mut self, code: i32, outcome: &mut Outcome) {
        self.usable = false;
        self.process.drain(outcome);
        let limit = Instant::now() + LAST_WORDS;
        while let Ok(heard @ Some(_)) = tokio::time::timeout_at(limit, self.channel.receive()).await {
            self.record(heard, outcome).await;
        }
        outcome.process_exit = Some(code);
        let is_ordinary_end = code == 0 && matches!(*self.runtime, Runtime::Node(_));
        if !is_ordinary_end && outcome.error().is_none() {
            outcome.fail(
                Status::Error,
                "ProcessError",
                format!("{} ended: {}", self.runtime.name(), describe_exit(code)),
            );
        }
    }
}

fn describe_exit(code: i32) -> String {
    match code {
        137 => "it was killed, most often for want of memory (exit code 137)".to_owned(),
        _ => format!("it exited with code {code}"),
    }
}
