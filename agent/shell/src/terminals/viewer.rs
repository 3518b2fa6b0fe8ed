//! A terminal's raw output, as a person sees it, and the one viewer who may be attached to it.

use std::sync::Arc;

use super::Terminal;
use super::shell::{LiveShell, Phase};
use crate::Error;
use crate::text::Ring;

/// The history of every terminal. A durable viewer may raise it.
pub const MIN_HISTORY_BYTES: usize = 256 << 10;
pub const MAX_HISTORY_BYTES: usize = 10 << 20;
/// A viewer this far behind makes the shell wait, as a slow terminal does.
const MAX_LAG_BYTES: u64 = MIN_HISTORY_BYTES as u64 / 2;
const FRAME_BYTES: usize = 64 << 10;
const CLEAR_SCREEN: &[u8] = b"\x1b[H\x1b[2J";
/// Undoes what a killed program leaves set: half a sequence, the alternate screen, mouse reports and other modes.
const RESET_MODES: &[u8] = b"\x18\x1b[?1047l\x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?1006l\x1b[!p";

/// Where a viewer starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    /// At the last prompt.
    Prompt,
    /// Where the last viewer stopped.
    Missed,
    /// At the end, after the history.
    History,
}

#[derive(Clone, Debug)]
pub struct AttachOptions {
    pub start: Start,
    /// Otherwise it is refused while another viewer is attached.
    pub takes_over: bool,
    pub history_bytes: usize,
    /// The id of a client that counts its input and output, and so can resume after a lost connection.
    pub client: Option<String>,
    /// Where the output that this client already has ends.
    pub resume_at: Option<u64>,
}

pub(super) struct Feed {
    history: Ring,
    /// What viewers have been given.
    delivered: u64,
    last_prompt: u64,
    attachments: u64,
    is_watched: bool,
    /// Where the output of the viewer's shell ends, and its exit code.
    exit: Option<(u64, i32)>,
    /// The next output is that of another shell.
    is_reset_due: bool,
    /// The latest viewer's [`AttachOptions::client`], and how many bytes it has typed.
    client: Option<String>,
    typed: u64,
}

impl Feed {
    pub fn new() -> Self {
        let mut history = Ring::new(MIN_HISTORY_BYTES);
        history.push(CLEAR_SCREEN);
        Self {
            history,
            delivered: 0,
            last_prompt: 0,
            attachments: 0,
            is_watched: false,
            exit: None,
            is_reset_due: false,
            client: None,
            typed: 0,
        }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        self.reset_if_due();
        self.history.push(bytes);
    }

    fn reset_if_due(&mut self) {
        if std::mem::take(&mut self.is_reset_due) {
            self.history.push(&[RESET_MODES, CLEAR_SCREEN].concat());
        }
    }

    /// Shows a command from the API as if it had been typed.
    pub fn announce(&mut self, command: &str, has_prompt: bool) {
        // The shell's own end to bracketed paste was hidden with the echo.
        self.push(if has_prompt { b"\x1b[?2004l" } else { b"$ " });
        for line in command.lines() {
            self.push(line.replace(|letter: char| letter.is_control() && letter != '\t', "").as_bytes());
            self.push(b"\r\n");
        }
    }

    pub fn note_prompt(&mut self) {
        self.last_prompt = self.history.end();
    }

    pub fn end(&mut self, exit_code: i32) {
        self.note_prompt();
        self.exit.get_or_insert((self.history.end(), exit_code));
        self.is_reset_due = true;
    }

    pub fn is_watched(&self) -> bool {
        self.is_watched
    }

    pub fn is_behind(&self) -> bool {
        self.is_watched && self.history.end() - self.delivered > MAX_LAG_BYTES
    }
}

pub enum ViewerEvent {
    Output(Vec<u8>),
    /// Another viewer has taken over.
    Replaced,
    /// The shell has ended, with this code.
    Exit(i32),
}

pub struct Viewer {
    pub terminal: Arc<Terminal>,
    /// Whether another was attached before.
    pub is_return: bool,
    /// Whether some of the output that it missed is no longer kept.
    pub has_gap: bool,
    /// For [`Start::History`], unless it resumes with nothing missing.
    pub history: Option<Vec<u8>>,
    /// Where its output begins.
    pub offset: u64,
    number: u64,
}

impl Terminal {
    pub fn attach(self: &Arc<Self>, attach: &AttachOptions) -> Result<Viewer, Error> {
        let mut state = self.state.lock();
        if state.feed.is_watched && !attach.takes_over {
            return Err(Error::Attached);
        }
        if attach.resume_at.is_none() {
            self.ensure_shell(&mut state)?;
            let feed = &mut state.feed;
            feed.reset_if_due();
            (feed.client, feed.typed, feed.exit) = (attach.client.clone(), 0, None);
        } else if state.feed.client != attach.client {
            return Err(Error::Attached);
        }
        let feed = &mut state.feed;
        let history_bytes = attach.history_bytes.clamp(MIN_HISTORY_BYTES, MAX_HISTORY_BYTES);
        feed.history.grow_to(history_bytes);
        let end = feed.history.end();
        let resume_at = attach.resume_at.filter(|offset| (feed.history.start()..=end).contains(offset));
        let (from, history) = match (resume_at, attach.start) {
            (Some(offset), _) => (offset, None),
            (None, Start::Prompt) => (feed.last_prompt, None),
            (None, Start::Missed) => (feed.delivered, None),
            (None, Start::History) => {
                (end, Some(feed.history.read(end.saturating_sub(history_bytes as u64), usize::MAX)))
            }
        };
        feed.delivered = from.max(feed.history.start());
        feed.attachments += 1;
        feed.is_watched = true;
        let (number, offset) = (feed.attachments, feed.delivered);
        state.shell.iter().for_each(|shell| shell.wake_driver.notify_one());
        self.changed.notify_waiters();
        Ok(Viewer { terminal: self.clone(), is_return: number > 1, has_gap: from < offset, history, offset, number })
    }
}

impl Viewer {
    /// Counts input that is about to be typed. False if it must be dropped, since the shell that it was meant for has
    /// ended, or since a newer socket will send it again.
    pub fn count_input(&self, bytes: usize) -> bool {
        let feed = &mut self.terminal.state.lock().feed;
        let is_wanted = feed.attachments == self.number && feed.exit.is_none();
        feed.typed += if is_wanted { bytes as u64 } else { 0 };
        is_wanted
    }

    /// How many bytes its client has typed, over all of its sockets.
    pub fn typed(&self) -> u64 {
        self.terminal.state.lock().feed.typed
    }

    /// Whether a command or a program has the terminal, and not the shell's prompt.
    pub fn is_running(&self) -> bool {
        let is_held = |shell: &LiveShell| !matches!(shell.phase, Phase::Booting) && !shell.takes_commands();
        self.terminal.state.lock().shell.as_ref().is_some_and(is_held)
    }

    /// Cancel safe.
    pub async fn next(&self) -> ViewerEvent {
        loop {
            let changed = self.terminal.changed.notified();
            if let Some(shown) = self.take() {
                return shown;
            }
            changed.await;
        }
    }

    fn take(&self) -> Option<ViewerEvent> {
        let mut state = self.terminal.state.lock();
        let feed = &mut state.feed;
        if feed.attachments != self.number {
            return Some(ViewerEvent::Replaced);
        }
        if let Some((_, exit_code)) = feed.exit.filter(|(end, _)| feed.delivered >= *end) {
            return Some(ViewerEvent::Exit(exit_code));
        }
        let was_behind = feed.is_behind();
        let bytes = feed.history.read(feed.delivered, FRAME_BYTES);
        feed.delivered = feed.delivered.max(feed.history.start()) + bytes.len() as u64;
        state.shell.iter().filter(|_| was_behind).for_each(|shell| shell.wake_driver.notify_one());
        (!bytes.is_empty()).then_some(ViewerEvent::Output(bytes))
    }
}

impl Drop for Viewer {
    fn drop(&mut self) {
        let mut state = self.terminal.state.lock();
        if state.feed.attachments == self.number {
            state.feed.is_watched = false;
            state.last_used = std::time::Instant::now();
            state.shell.iter().for_each(|shell| shell.wake_driver.notify_one());
        }
    }
}
