//! One shell process of a terminal: its state, as its marks report it, and what is typed into it.

use std::collections::VecDeque;
use std::sync::Arc;

use sandyard_core::ActivityGuard;
use sandyard_core::process::{self, Moment, Signal};
use tokio::sync::Notify;

use super::jobs;
use super::pty::{self, Pty};
use super::transcript::Transcript;
use super::{Run, Size};
use crate::Error;

/// Input that the program in front has not taken yet.
const MAX_UNSENT_BYTES: usize = 4 << 20;
const MAX_TYPED_BYTES: usize = 4096;
const MAX_ANSWER_BYTES: usize = 64;
/// Ctrl-E, Ctrl-U.
const ERASE_LINE: &[u8] = b"\x05\x15";

pub enum Phase {
    /// Before the first prompt.
    Booting,
    Idle,
    /// The line that sources a command has been typed. Its echo is hidden, and input waits.
    Starting(Job),
    Running(Job),
}

pub struct Job {
    pub run: Arc<Run>,
    pub began: Moment,
    pub _busy: ActivityGuard,
}

pub struct LiveShell {
    pub pty: Pty,
    /// The shell that takes the next command: the leader, or one that it started.
    pub pid: u32,
    pub phase: Phase,
    /// A command has ended, and the prompt that follows it has not been seen yet.
    pub is_prompt_due: bool,
    /// Tells the driver that there is input to send, or that output may flow again.
    pub wake_driver: Arc<Notify>,
    unsent: VecDeque<u8>,
    /// Input for a command that is still starting.
    held: Vec<u8>,
    /// What has been typed at the prompt.
    typed: Vec<u8>,
    has_had_input: bool,
}

impl LiveShell {
    pub fn new(pty: Pty) -> Self {
        Self {
            pid: pty.leader.pid(),
            pty,
            phase: Phase::Booting,
            is_prompt_due: false,
            wake_driver: Arc::default(),
            unsent: VecDeque::new(),
            held: Vec::new(),
            typed: Vec::new(),
            has_had_input: false,
        }
    }

    pub fn job(&self) -> Option<&Job> {
        match &self.phase {
            Phase::Starting(job) | Phase::Running(job) => Some(job),
            Phase::Booting | Phase::Idle => None,
        }
    }

    pub fn take_job(&mut self) -> Option<Job> {
        match std::mem::replace(&mut self.phase, Phase::Idle) {
            Phase::Starting(job) | Phase::Running(job) => Some(job),
            Phase::Booting | Phase::Idle => None,
        }
    }

    /// The process group that the keyboard reaches. gVisor does not report it, and there it is a guess.
    pub fn foreground(&self) -> Option<u32> {
        self.pty.master.foreground().or_else(|| jobs::newest_group(self.pty.leader.pid(), self.pid, &self.job()?.began))
    }

    /// Makes the shell abandon its command. SIGURG does that even if the program in front survives its SIGINT.
    pub fn interrupt(&self) {
        let front = self.foreground().unwrap_or(self.pid);
        if pty::group_of(self.pid) == Some(front) {
            // A SIGINT that reached busybox's next prompt would leave the terminal without echo.
            process::signal_group(front, Signal::INT);
            process::signal(self.pid, Signal::URG);
        } else {
            process::signal(self.pid, Signal::URG);
            process::signal_group(front, Signal::INT);
        }
    }

    pub fn takes_commands(&self) -> bool {
        matches!(self.phase, Phase::Idle) && self.pty.is_held_by(self.pid)
    }

    pub fn has_typed_line(&self) -> bool {
        !self.typed.is_empty()
    }

    pub fn start(&mut self, job: Job, script: &str) -> std::io::Result<()> {
        let line = self.pty.stage(script)?;
        self.unsent.clear();
        let had_typed_line = !std::mem::take(&mut self.typed).is_empty();
        // Only a line editor holds input that staging has not dropped. gVisor would pass these keys on to any shell.
        if std::mem::take(&mut self.has_had_input) && (self.pty.is_raw() || had_typed_line) {
            self.unsent.extend(ERASE_LINE);
        }
        self.send(line.as_bytes());
        self.phase = Phase::Starting(job);
        Ok(())
    }

    /// The shell has begun the command that was starting.
    pub fn begin(&mut self, job: Job) {
        self.phase = Phase::Running(job);
        self.is_prompt_due = false;
        let held = std::mem::take(&mut self.held);
        self.has_had_input = !held.is_empty();
        self.send(&held);
    }

    pub fn would_enter_line(&self, input: &[u8]) -> bool {
        matches!(self.phase, Phase::Idle) && input.iter().any(|byte| b"\r\n".contains(byte))
    }

    /// Types `input`. If that enters a line at the prompt, returns the line as well as it can be told.
    pub fn type_input(&mut self, input: &[u8]) -> Result<Option<String>, Error> {
        if self.unsent.len() + self.held.len() + input.len() > MAX_UNSENT_BYTES {
            return Err(Error::Limit { what: "bytes of unread input", limit: MAX_UNSENT_BYTES });
        }
        if matches!(self.phase, Phase::Starting(_)) {
            self.held.extend_from_slice(input);
            return Ok(None);
        }
        self.has_had_input = true;
        let entered = if matches!(self.phase, Phase::Idle) { self.note_typed(input) } else { None };
        self.send(input);
        Ok(entered)
    }

    /// Answers a program's question to the terminal, if it is waiting for that.
    pub fn answer(&mut self, answer: &[u8]) {
        if (1..=MAX_ANSWER_BYTES).contains(&answer.len()) && self.unsent.is_empty() && self.pty.is_raw() {
            self.has_had_input = true;
            self.send(answer);
        }
    }

    pub fn has_unsent(&self) -> bool {
        !self.unsent.is_empty()
    }

    /// Writes as much input as the terminal takes now.
    pub fn flush(&mut self) {
        while self.has_unsent() {
            match rustix::io::write(&self.pty.master, self.unsent.as_slices().0) {
                Ok(0) | Err(rustix::io::Errno::AGAIN) => return,
                Ok(count) => drop(self.unsent.drain(..count)),
                Err(_) => self.unsent.clear(),
            }
        }
        self.unsent.shrink_to(MAX_TYPED_BYTES);
    }

    fn send(&mut self, input: &[u8]) {
        self.unsent.extend(input);
        self.flush();
        if self.has_unsent() {
            self.wake_driver.notify_one();
        }
    }

    fn note_typed(&mut self, input: &[u8]) -> Option<String> {
        for byte in input {
            match byte {
                b'\r' | b'\n' => {
                    let mut line = Transcript::new(None, Size::default(), None);
                    line.push(&std::mem::take(&mut self.typed));
                    return Some(line.text());
                }
                // Ctrl-C, Ctrl-U.
                0x03 | 0x15 => self.typed.clear(),
                _ if self.typed.len() < MAX_TYPED_BYTES => self.typed.push(*byte),
                _ => {}
            }
        }
        None
    }
}
