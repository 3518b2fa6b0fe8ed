//! Persistent shells on pseudo-terminals, which programs and people drive side by side.
//!
//! [`Terminals`] owns each [`Terminal`]. A terminal queues commands as [`Run`]s and hands them to its shell as files
//! (`pty`). The shell reports their start and end by [`marks`]. What lies between becomes the run's [`transcript`],
//! and all of the raw output goes to the one [`Viewer`].

mod console;
mod driver;
mod jobs;
pub mod marks;
mod output_budget;
mod pty;
mod run;
mod shared;
mod shell;
mod state;
mod terminal;
pub mod transcript;
mod viewer;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

pub use console::Record;
use parking_lot::Mutex;
pub use run::{Ending, Progress, Run, WaitOutcome};
use sandyard_core::Context;
pub use shared::{SharedShell, ShellLease};
pub use terminal::{Request, Snapshot, Terminal};
use uuid::Uuid;
pub use viewer::{AttachOptions, MAX_HISTORY_BYTES, Start, Viewer, ViewerEvent};

use crate::{Error, launch};

const DEFAULT_MAX_TERMINALS: usize = 64;
const DEFAULT_IDLE_SECONDS: u64 = 3600;
const MAX_COLUMNS: u32 = 1000;
const MAX_ROWS: u32 = 500;
/// How long closing a terminal waits for its killed shell to go.
const CLOSE_WAIT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Size {
    columns: u16,
    rows: u16,
}

impl Default for Size {
    fn default() -> Self {
        Self { columns: 120, rows: 24 }
    }
}

impl Size {
    pub fn new(columns: u32, rows: u32) -> Result<Self, Error> {
        if (1..=MAX_COLUMNS).contains(&columns) && (1..=MAX_ROWS).contains(&rows) {
            Ok(Self { columns: columns as u16, rows: rows as u16 })
        } else {
            Err(Error::invalid(format!("cols must be from 1 to {MAX_COLUMNS}, and rows from 1 to {MAX_ROWS}")))
        }
    }

    pub fn nearest(columns: u32, rows: u32) -> Self {
        Self { columns: columns.clamp(1, MAX_COLUMNS) as u16, rows: rows.clamp(1, MAX_ROWS) as u16 }
    }
}

/// How readily an idle terminal is closed, most readily first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Retention {
    /// Made for one command, and never named since. It expires, and is the first to be evicted.
    #[default]
    Disposable,
    /// Made by a call with no id. It expires, and can be evicted.
    Unnamed,
    /// It expires, but is never evicted.
    Expiring,
    Persistent,
}

/// What a new terminal is given. For one that exists, only `user` is looked at.
#[derive(Default)]
pub struct Options {
    pub id: Option<String>,
    pub directory: Option<PathBuf>,
    pub size: Option<Size>,
    pub user: Option<String>,
    pub silence: Option<Duration>,
    pub retention: Retention,
}

type Table = HashMap<String, Arc<Terminal>>;

/// Every terminal of the sandbox. Cheap to clone.
#[derive(Clone)]
pub struct Terminals {
    context: Context,
    table: Arc<Mutex<Table>>,
    kept: output_budget::OutputBudget,
}

impl Terminals {
    pub fn new(context: Context) -> Self {
        Self { context, table: Arc::default(), kept: Default::default() }
    }

    pub fn context(&self) -> &Context {
        &self.context
    }

    pub fn limit(&self) -> usize {
        self.context.setting(&["AIO_SHELL_MAX_SESSIONS", "MAX_SHELL_SESSIONS"]).unwrap_or(DEFAULT_MAX_TERMINALS)
    }

    pub fn idle_lifetime(&self) -> Duration {
        let seconds = self.context.setting::<u32>(&["AIO_SHELL_SESSION_TIMEOUT_SECS"]).filter(|seconds| *seconds > 0);
        Duration::from_secs(seconds.map_or(DEFAULT_IDLE_SECONDS, u64::from))
    }

    /// Finds or makes a terminal.
    pub fn open(&self, mut options: Options) -> Result<Arc<Terminal>, Error> {
        let name = launch::session_name(options.id.take())?;
        let mut table = self.table.lock();
        if let Some(terminal) = name.as_ref().and_then(|name| table.get(name)) {
            terminal.touch();
            return self.check_user(terminal, options.user.as_deref()).map(|()| terminal.clone());
        }
        let user = self.context.resolve_user(options.user.as_deref())?;
        self.make_room(&mut table)?;
        if name.is_some() {
            options.retention = options.retention.max(Retention::Expiring);
        }
        let id = name.unwrap_or_else(|| Uuid::new_v4().to_string());
        let terminal = Terminal::open(self, id.clone(), user, options)?;
        table.insert(id, terminal.clone());
        tokio::spawn(self.clone().expire(terminal.clone()));
        Ok(terminal)
    }

    pub fn get(&self, id: &str) -> Result<Arc<Terminal>, Error> {
        self.table.lock().get(id).cloned().inspect(|terminal| terminal.touch()).ok_or(Error::NoSession)
    }

    pub fn check_user(&self, terminal: &Terminal, user: Option<&str>) -> Result<(), Error> {
        launch::check_user(&self.context, &terminal.user, user)
    }

    /// Oldest first.
    pub fn list(&self) -> Vec<Arc<Terminal>> {
        let mut listed: Vec<_> = self.table.lock().values().cloned().collect();
        listed.sort_by_key(|terminal| terminal.created_at);
        listed
    }

    /// Kills a terminal's shell and the program in front, hangs up on its jobs, and forgets it.
    pub async fn close(&self, id: &str) -> Result<(), Error> {
        let terminal = self.table.lock().remove(id).ok_or(Error::NoSession)?;
        terminal.hang_up();
        let _ = tokio::time::timeout(CLOSE_WAIT, terminal.wait_closed()).await;
        Ok(())
    }

    fn make_room(&self, table: &mut Table) -> Result<(), Error> {
        let limit = self.limit();
        while table.len() >= limit {
            let idle = table.values().filter_map(|terminal| Some((terminal.idle_since()?, terminal.id.clone())));
            let (_, id) = idle
                .min()
                .filter(|((retention, _), _)| *retention <= Retention::Unnamed)
                .ok_or(Error::Limit { what: "terminals (AIO_SHELL_MAX_SESSIONS)", limit })?;
            table.remove(&id).inspect(|terminal| terminal.release());
        }
        Ok(())
    }

    async fn expire(self, terminal: Arc<Terminal>) {
        let time_left = || {
            let idle = terminal.idle_since().map(|(_, since)| since.elapsed());
            self.idle_lifetime().saturating_sub(idle.unwrap_or_default())
        };
        let mut gone = std::pin::pin!(terminal.wait_closed());
        while tokio::time::timeout(time_left(), &mut gone).await.is_err() {
            let mut table = self.table.lock();
            if !table.get(&terminal.id).is_some_and(|listed| Arc::ptr_eq(listed, &terminal)) {
                return;
            }
            if time_left().is_zero() {
                table.remove(&terminal.id);
                return terminal.release();
            }
        }
    }
}
