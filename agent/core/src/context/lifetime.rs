//! How this run of the agent began, and how it and the user's processes end.

use std::sync::OnceLock;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::Context;
use crate::process::{self, KILL_WAIT, Signal};

const POLL: Duration = Duration::from_millis(2);

/// What was new when this run of the agent began.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Start {
    #[default]
    Pod,
    /// The root file system is the image's again. Volumes have kept their files.
    Container,
    /// Only the agent restarted, and all files are in place.
    Server,
}

/// How the Sandbox's `startCommand` ended.
#[derive(Clone, Debug)]
pub struct StartCommandEnd {
    pub command: String,
    pub failure: Option<String>,
}

#[derive(Default)]
pub(super) struct Lifetime {
    start: OnceLock<Start>,
    start_command_end: Mutex<Option<StartCommandEnd>>,
    killing: Notify,
    stopping: CancellationToken,
    cleanups: TaskTracker,
}

impl Context {
    pub fn start(&self) -> Start {
        self.0.lifetime.start.get().copied().unwrap_or_default()
    }

    pub fn set_start(&self, start: Start) {
        let _ = self.0.lifetime.start.set(start);
    }

    /// Whether an earlier run of the agent served this sandbox in this pod.
    pub fn has_restarted(&self) -> bool {
        self.start() != Start::Pod
    }

    pub fn start_command_end(&self) -> Option<StartCommandEnd> {
        self.0.lifetime.start_command_end.lock().clone()
    }

    pub fn set_start_command_end(&self, end: Option<StartCommandEnd>) {
        *self.0.lifetime.start_command_end.lock() = end;
    }

    /// Ends the helpers, and lets each save its state. They start again on their next use.
    pub async fn stop_helpers(&self) {
        crate::helper::stop_all(self).await;
    }

    /// Kills every process but the agent, and waits until they have gone. Helpers start again on their next use.
    pub async fn kill_user_processes(&self) {
        self.0.lifetime.killing.notify_waiters();
        // In this order, so that no supervisor takes the kill for a crash.
        tokio::join!(biased; self.stop_helpers(), async {
            let deadline = Instant::now() + KILL_WAIT;
            while process::signal_all(Signal::KILL) > 0 && Instant::now() < deadline {
                tokio::time::sleep(POLL).await;
            }
        });
    }

    /// Completes at the next [`Self::kill_user_processes`], for whoever holds a process that was started in advance.
    pub fn next_kill(&self) -> impl Future<Output = ()> + '_ {
        self.0.lifetime.killing.notified()
    }

    /// Completes when the agent is stopping and its shutdown hooks have run.
    pub async fn stopping(&self) {
        self.0.lifetime.stopping.cancelled().await;
    }

    /// Stops every helper, and waits until they have gone.
    pub async fn stop(&self) {
        self.0.lifetime.stopping.cancel();
        self.0.lifetime.cleanups.close();
        self.0.lifetime.cleanups.wait().await;
    }

    /// Runs a task that [`Self::stop`] waits for. It must end soon after the token is cancelled.
    pub(crate) fn supervise<F>(&self, task: impl FnOnce(CancellationToken) -> F) -> CancellationToken
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let stop = self.0.lifetime.stopping.child_token();
        self.0.lifetime.cleanups.spawn(task(stop.clone()));
        stop
    }
}
