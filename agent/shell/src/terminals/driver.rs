//! The task that moves bytes between a terminal and its shell, for as long as that shell lives.

use std::sync::Arc;
use std::time::Duration;

use sandyard_core::process::{self, Event, Follower, Process, Signal};
use tokio::sync::Notify;

use super::Terminal;
use super::marks::Scanner;
use super::shell::Phase;

/// How long the user's own start-up files may take to reach a prompt.
const BOOT_TIMEOUT: Duration = Duration::from_secs(20);

pub struct Driver {
    pub terminal: Arc<Terminal>,
    pub master: process::Terminal,
    pub leader: Arc<Process>,
    pub follower: Follower,
    pub scanner: Scanner,
    pub wake: Arc<Notify>,
}

impl Driver {
    pub async fn run(mut self) {
        let mut boot_limit = std::pin::pin!(tokio::time::sleep(BOOT_TIMEOUT));
        let mut is_killed = false;
        let exit_code = loop {
            let (is_viewer_behind, must_write, is_booting) = {
                let state = self.terminal.state.lock();
                let Some(shell) = &state.shell else { return };
                (state.feed.is_behind(), shell.has_unsent(), matches!(shell.phase, Phase::Booting))
            };
            let may_read = !is_viewer_behind || self.leader.outcome().is_some();
            tokio::select! {
                event = self.follower.next(), if may_read => match event {
                    Some(Event::Output(_, bytes)) => {
                        self.take(&bytes);
                        // The viewer's task may be next in line on this thread.
                        tokio::task::yield_now().await;
                    }
                    Some(Event::Exited(outcome)) => break outcome.exit_code(),
                    None => break -1,
                },
                _ = self.leader.exited(), if !may_read => {}
                () = self.master.writable(), if must_write => {
                    self.terminal.state.lock().shell.iter_mut().for_each(|shell| shell.flush());
                }
                () = self.wake.notified() => {}
                () = &mut boot_limit, if is_booting && !is_killed => {
                    self.leader.signal_tree(Signal::KILL);
                    is_killed = true;
                }
            }
        };
        self.terminal.shell_ended(exit_code);
    }

    fn take(&mut self, bytes: &[u8]) {
        let mut state = self.terminal.state.lock();
        self.scanner.push(bytes, |piece| state.take(piece));
        self.terminal.changed.notify_waiters();
    }
}
