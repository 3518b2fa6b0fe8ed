//! One terminal for callers that name none. It is replaced when it has been closed, or is stuck on an earlier command.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, MutexGuard};

use super::{Options, Retention, Terminal, Terminals};
use crate::{Error, launch};

/// How long a call waits for the command that an earlier call left running, before it takes a new shell.
const LEFTOVER_WAIT: Duration = Duration::from_secs(2);
const NEW_SHELL: &str = "An earlier command is still running, so this one ran in a new shell, without its variables.";
const REOPENED: &str = "The earlier shell had expired or been closed, so this command ran in a new shell, in the same \
                        directory but without its variables.";

type Current = Option<Arc<Terminal>>;

pub struct SharedShell {
    terminals: Terminals,
    current: Mutex<Current>,
}

/// The terminal for one command. Other callers wait until this is dropped.
pub struct ShellLease<'a> {
    pub terminal: Arc<Terminal>,
    /// Why it is not the terminal of the call before.
    pub hint: Option<&'static str>,
    current: MutexGuard<'a, Current>,
}

impl SharedShell {
    pub fn new(terminals: Terminals) -> Self {
        Self { terminals, current: Mutex::default() }
    }

    pub fn terminals(&self) -> &Terminals {
        &self.terminals
    }

    /// The current terminal, or a new one in its directory if that has been closed.
    pub async fn turn(&self) -> Result<ShellLease<'_>, Error> {
        let mut current = self.current.lock().await;
        let Some(earlier) = current.clone() else {
            return Ok(ShellLease { terminal: self.replace(&mut current)?, hint: None, current });
        };
        if let Ok(terminal) = self.terminals.get(&earlier.id) {
            return Ok(ShellLease { terminal, hint: None, current });
        }
        let directory = earlier.snapshot().directory;
        if !launch::is_directory(&directory) {
            // The command was written for that directory, and could do harm in another.
            *current = None;
            return Err(Error::invalid(format!(
                "the command did not run: the shell has expired or been closed, and its directory {} is gone. The \
                 next call gets a new shell in the workspace",
                directory.display()
            )));
        }
        Ok(ShellLease { terminal: self.replace(&mut current)?, hint: Some(REOPENED), current })
    }

    /// Like [`Self::turn`], but a terminal in which an earlier command goes on running is replaced too.
    pub async fn idle_turn(&self) -> Result<ShellLease<'_>, Error> {
        let mut turn = self.turn().await?;
        if tokio::time::timeout(LEFTOVER_WAIT, turn.terminal.finished()).await.is_err() {
            turn.terminal.mark_disposable();
            (turn.terminal, turn.hint) = (self.replace(&mut turn.current)?, Some(NEW_SHELL));
        }
        Ok(turn)
    }

    fn replace(&self, current: &mut Current) -> Result<Arc<Terminal>, Error> {
        let directory = current.as_ref().map(|earlier| earlier.snapshot().directory);
        let terminal =
            self.terminals.open(Options { retention: Retention::Expiring, directory, ..Default::default() })?;
        Ok(current.insert(terminal).clone())
    }
}
