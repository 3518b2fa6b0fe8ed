//! All that changes in a terminal, and how its shell's output changes it.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use sandyard_core::{ActivityGuard, Context};

use super::console::{Console, Record};
use super::jobs;
use super::marks::{Kind, Mark, Piece};
use super::run::{Ending, Progress, Run};
use super::shell::{Job, LiveShell, Phase};
use super::viewer::Feed;
use super::{Retention, Size};

const SHELL_ENDED: &str =
    "The shell ended. The next command runs in a new one, in the same directory but without this one's variables.";
const PROFILE_SKIPPED: &str = "The shell was started without ~/.bashrc, which ended it or never reached a prompt.";

pub struct Queued {
    pub run: Arc<Run>,
    pub script: String,
    pub busy: ActivityGuard,
}

pub struct State {
    pub context: Context,
    /// Whom its shells run as.
    pub uid: u32,
    /// `None` after the shell has ended, until something needs a new one.
    pub shell: Option<LiveShell>,
    pub is_closed: bool,
    pub reads_profile: bool,
    pub queue: VecDeque<Queued>,
    pub last: Option<Arc<Run>>,
    pub console: Console,
    pub feed: Feed,
    pub directory: PathBuf,
    pub size: Size,
    pub silence: Option<Duration>,
    pub retention: Retention,
    pub last_used: Instant,
}

impl State {
    /// The command that is running, or else the next in line.
    pub fn current(&self) -> Option<&Arc<Run>> {
        let running = self.shell.as_ref().and_then(LiveShell::job).map(|job| &job.run);
        running.or(self.queue.front().map(|queued| &queued.run))
    }

    pub fn is_idle(&self) -> bool {
        self.current().is_none() && !self.feed.is_watched()
    }

    /// Gives the shell the next command, if it can take one.
    pub fn start_next(&mut self) {
        while let Some(shell) = self.shell.as_mut().filter(|shell| !self.queue.is_empty() && shell.takes_commands())
            && let Some(Queued { run, script, busy }) = self.queue.pop_front()
        {
            run.state.lock().hint = (!self.reads_profile).then_some(PROFILE_SKIPPED);
            let job = Job { run: run.clone(), began: shell.pty.leader.job().begin(), _busy: busy };
            match shell.start(job, &script) {
                Ok(()) => run.advance(Progress::Starting),
                Err(error) => {
                    tracing::warn!(%error, "cannot give a command to a terminal");
                    self.conclude(&run, Ending::Terminated);
                }
            }
        }
    }

    pub fn take(&mut self, piece: Piece<'_>) {
        match piece {
            Piece::Output(bytes) => self.take_output(bytes),
            Piece::Mark(mark) => self.take_mark(mark),
        }
    }

    fn take_output(&mut self, bytes: &[u8]) {
        let Some(shell) = &mut self.shell else { return };
        match &shell.phase {
            Phase::Starting(_) => return,
            Phase::Running(job) => {
                let answer = job.run.record(bytes);
                // A viewer's own terminal answers.
                if !self.feed.is_watched() {
                    shell.answer(&answer);
                }
                self.queue.iter().for_each(|queued| queued.run.touch());
            }
            Phase::Booting | Phase::Idle => {}
        }
        self.feed.push(bytes);
    }

    fn take_mark(&mut self, mark: Mark) {
        let Some(shell) = &mut self.shell else { return };
        match (mark.kind, &shell.phase) {
            (Kind::Begin, Phase::Starting(_)) => {
                let Some(job) = shell.take_job() else { return };
                self.feed.announce(&job.run.label, !shell.is_prompt_due);
                job.run.advance(Progress::Running);
                shell.begin(job);
            }
            (Kind::Begin, _) | (_, Phase::Starting(_)) => {}
            // It follows the command before the one that has just been typed.
            (Kind::Prompt, Phase::Running(_)) if shell.is_prompt_due => shell.is_prompt_due = false,
            (kind, phase) => {
                if !matches!(phase, Phase::Booting) {
                    self.feed.note_prompt();
                }
                shell.is_prompt_due = kind == Kind::End;
                if mark.directory.is_absolute() {
                    self.directory = mark.directory;
                }
                self.end_job(Ending::Exited(mark.status));
                if let Some(shell) = &mut self.shell {
                    shell.pid = mark.pid;
                }
                self.start_next();
            }
        }
    }

    /// The shell's process has ended, and its last output has been taken.
    pub fn take_exit(&mut self, exit_code: i32) {
        let Some(shell) = &self.shell else { return };
        let ending = match shell.phase {
            Phase::Running(_) if !self.is_closed => Ending::Exited(exit_code),
            _ => Ending::Terminated,
        };
        if let Some(job) = shell.job().filter(|_| !self.is_closed) {
            job.run.state.lock().hint = Some(SHELL_ENDED);
        }
        self.end_job(ending);
        self.shell = None;
        self.feed.end(exit_code);
    }

    pub fn abandon_queue(&mut self) {
        while let Some(queued) = self.queue.pop_front() {
            self.conclude(&queued.run, Ending::Terminated);
        }
    }

    fn end_job(&mut self, ending: Ending) {
        let Some(shell) = &mut self.shell else { return };
        let Some(job) = shell.take_job() else { return };
        job.run.state.lock().cause = shell.pty.leader.job().cause();
        if let Ending::Exited(exit_code) = ending {
            let mut run = job.run.state.lock();
            run.hint = run.hint.or(run.tail.conclude(&self.context, self.uid, exit_code));
        }
        let stopping = job.run.state.lock().stopping;
        if stopping.is_some() {
            jobs::kill_since(shell.pty.leader.pid(), shell.pid, &job.began);
        }
        self.conclude(&job.run, stopping.unwrap_or(ending));
    }

    fn conclude(&mut self, run: &Arc<Run>, ending: Ending) {
        run.state.lock().directory = Some(self.directory.clone());
        let record = Record::of(run);
        // Enter alone at the prompt is no command.
        if !record.command.is_empty() || !record.output.is_empty() {
            self.console.add(record);
            self.last = Some(run.clone());
        }
        self.last_used = Instant::now();
        run.advance(Progress::Ended(ending));
    }
}
