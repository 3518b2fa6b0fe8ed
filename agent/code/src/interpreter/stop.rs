//! How a cell ends when it does not end by itself: at its deadline, on request, or with its interpreter.

use std::time::Duration;

use sandyard_core::ErrorCode;
use tokio::time::Instant;

use super::{Cell, Channel, EXIT_GRACE, End, Interpreter};
use crate::catalog::Runtime;
use crate::outcome::{Outcome, Output};

/// How long an interrupted cell has to stop before its interpreter is killed.
const INTERRUPT_GRACE: Duration = Duration::from_secs(5);
const INTERRUPT_INTERVAL: Duration = Duration::from_secs(1);
const STOP_JAVA_CELL: &str = include_str!("../../runtimes/stop_cell.jsh");
/// How long the last messages of one that has exited may take to arrive.
const FINAL_OUTPUT_TIMEOUT: Duration = Duration::from_millis(100);

impl Interpreter {
    pub(super) async fn time_out(&mut self, cell: &Cell, outcome: &mut Outcome) {
        let fate = if cell.last {
            self.kill();
            ""
        } else {
            Some(self.stop_cell(outcome).await).filter(|fate| !fate.is_empty()).unwrap_or(" and was interrupted")
        };
        self.process.drain(outcome);
        let reason = format!("execution timed out after {}ms{fate}", cell.timeout.as_millis());
        outcome.fail(ErrorCode::Timeout, "TimeoutError", reason);
    }

    /// Interrupts the cell, and kills the interpreter if that fails. In that case it returns a message that says so.
    pub(super) async fn stop_cell(&mut self, outcome: &mut Outcome) -> &'static str {
        let limit = Instant::now() + INTERRUPT_GRACE;
        let mut end = End::Deadline;
        // One interrupt can be spent on a program that the cell was waiting for.
        while matches!(end, End::Deadline) && Instant::now() < limit {
            if !matches!(outcome.outputs.last(), Some(Output::Error(_))) {
                self.interrupt().await;
            }
            end = self.wait(limit.min(Instant::now() + INTERRUPT_INTERVAL), std::future::pending(), outcome).await;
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
            Channel::Repl(repl) => {
                repl.note_interrupt();
                false
            }
        };
        if !by_message {
            self.process.interrupt();
        }
    }

    /// The channel has broken, which is most often the first sign of an exit.
    pub(super) async fn report_silence(&mut self, deadline: Instant, cell: &Cell, outcome: &mut Outcome) {
        // A script of Node.js may take long over its exit handlers.
        let is_script = cell.last && matches!(*self.runtime, Runtime::Node(_));
        let limit = if is_script { deadline } else { Instant::now() + EXIT_GRACE };
        match tokio::time::timeout_at(limit, self.process.exit(outcome)).await {
            Ok(code) => self.report_exit(code, outcome).await,
            Err(_) if is_script => self.time_out(cell, outcome).await,
            Err(_) => {
                self.kill();
                let reason = format!("{} stopped answering in the middle of the cell", self.runtime.name());
                outcome.fail(ErrorCode::ExecutionFailed, "ProcessError", reason);
            }
        }
    }

    pub(super) async fn report_exit(&mut self, code: i32, outcome: &mut Outcome) {
        self.usable = false;
        self.process.drain(outcome);
        let limit = Instant::now() + FINAL_OUTPUT_TIMEOUT;
        while let Ok(heard @ Some(_)) = tokio::time::timeout_at(limit, self.channel.receive()).await {
            self.record(heard, outcome).await;
        }
        outcome.process_exit = Some(code);
        let is_ordinary_end = code == 0 && matches!(*self.runtime, Runtime::Node(_));
        if !is_ordinary_end && outcome.error().is_none() {
            let cause = self.process.job.cause();
            let lacked_memory =
                self.process.was_oom_killed(code) || cause.as_ref().is_some_and(|cause| cause.is_out_of_memory);
            let error_code = if lacked_memory { ErrorCode::OutOfMemory } else { ErrorCode::ExecutionFailed };
            let cause = cause.map_or_else(|| describe_exit(code), |cause| cause.report());
            outcome.fail(error_code, "ProcessError", format!("{} ended: {cause}", self.runtime.name()));
        }
    }
}

pub(super) fn describe_exit(code: i32) -> String {
    match code {
        137 => "it was killed, most often for lack of memory (exit code 137)".to_owned(),
        _ => format!("it exited with code {code}"),
    }
}
