//! Keeps a dialog, a hang or a crash from blocking the calls on a tab.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use serde_json::json;
use tokio::sync::watch;

use super::{CALL_TIMEOUT, State, Tab};
use crate::cdp::Channel;
use crate::{Error, Result};

/// A script that keeps a page from answering for this long is ended.
const HUNG_AFTER: Duration = Duration::from_secs(10);
/// The same, when there is other reason to think that the page hangs.
const STILL_HUNG_AFTER: Duration = Duration::from_secs(1);

impl Tab {
    /// Runs work that needs the page to answer. `what` finishes the sentence "timed out after 30 s …".
    pub async fn guard<T>(&self, limit: Duration, what: &str, work: impl Future<Output = Result<T>>) -> Result<T> {
        let _call = self.begin_call();
        let unless_crashed = async {
            tokio::select! {
                biased;
                () = self.wait_until(|state| state.crashed) => Err(Error::Crashed),
                outcome = async {
                    let watchdog = self.watchdog();
                    while watchdog.is_hung(HUNG_AFTER).await && !watchdog.end_script() {}
                    let _running = CallCountGuard::new(&self.running);
                    work.await
                } => outcome,
            }
        };
        let mut if_abandoned = EndScriptOnDrop(Some(self.watchdog()));
        let outcome = self.limited(limit, what, unless_crashed).await;
        if_abandoned.0 = None;
        outcome
    }

    /// Runs one poll of a longer wait. On a timeout it returns `None`, and does not stop a navigation.
    pub async fn guard_poll<T>(&self, limit: Duration, work: impl Future<Output = Result<T>>) -> Option<Result<T>> {
        const WHAT: &str = "waiting for the page to answer";
        if !self.shared.has_viewers() {
            return tokio::time::timeout(limit, self.guard(limit + CALL_TIMEOUT, WHAT, work)).await.ok();
        }
        // The caller may be waiting for the person at the viewer, so dialogs are theirs to answer.
        tokio::select! {
            biased;
            () = self.wait_until(|state| state.crashed) => Some(Err(Error::Crashed)),
            () = self.shared.dialogs.open_in(&self.id) => None,
            outcome = self.observe(limit + CALL_TIMEOUT, WHAT, work) => Some(outcome),
            () = tokio::time::sleep(limit) => {
                self.watchdog().end_hung_script(STILL_HUNG_AFTER).await;
                None
            }
        }
    }

    /// Runs a navigation, which is also the way out of a page that has crashed or hangs permanently.
    pub async fn guard_navigation<T>(
        &self,
        limit: Duration,
        what: &str,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let _call = self.begin_call();
        let hang_timeout = if self.state.borrow().has_hung { STILL_HUNG_AFTER } else { HUNG_AFTER };
        self.limited(limit, what, self.run_navigation(hang_timeout, work)).await
    }

    /// Runs a navigation, after ending an earlier one and any script that has held the page for `hang_timeout`.
    pub async fn run_navigation<T>(&self, hang_timeout: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
        if self.state.borrow().is_navigating {
            self.channel.call("Page.stopLoading", json!({})).await.ok();
            let _ = tokio::time::timeout(STILL_HUNG_AFTER, self.wait_until(|state| !state.is_navigating)).await;
        }
        let watchdog = self.watchdog();
        if watchdog.end_hung_script(hang_timeout).await && watchdog.is_hung(STILL_HUNG_AFTER).await {
            self.channel.send_and_forget("Page.crash", json!({}));
            self.wait_until(|state| state.crashed).await;
        }
        let was_crashed = self.state.borrow().crashed;
        tokio::select! {
            outcome = work => outcome,
            () = self.wait_until(|state| state.crashed), if !was_crashed => Err(Error::Crashed),
        }
    }

    /// Runs work that only watches events. It leaves dialogs and scripts alone.
    pub async fn observe<T>(&self, limit: Duration, what: &str, work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            biased;
            outcome = work => outcome,
            () = self.wait_until(|state| state.closed) => Err(Error::Closed),
            () = self.channel.closed() => Err(Error::Disconnected("it has ended".into())),
            () = tokio::time::sleep(limit) => Err(Error::timeout(what, limit)),
        }
    }

    /// After a timeout, ends whatever would make the next call time out too.
    async fn limited<T>(&self, limit: Duration, what: &str, work: impl Future<Output = Result<T>>) -> Result<T> {
        let outcome = tokio::select! {
            outcome = self.observe(limit, what, work) => outcome,
            never = self.dismiss_blocking_dialogs() => match never {},
        };
        let timed_out = matches!(&outcome, Err(Error::Timeout { limit: passed, .. }) if *passed == limit);
        let is_leaving = self.state.borrow().is_navigating;
        if timed_out && !is_leaving {
            self.watchdog().end_hung_script(STILL_HUNG_AFTER).await;
        } else if timed_out && self.calls.load(Ordering::SeqCst) == 1 {
            self.channel.send_and_forget("Page.stopLoading", json!({}));
        }
        outcome
    }

    /// Answers other tabs' dialogs, but only if this tab seems to be held by one.
    async fn dismiss_blocking_dialogs(&self) -> Infallible {
        loop {
            self.shared.dialogs.any_open().await;
            if self.watchdog().is_hung(STILL_HUNG_AFTER).await {
                self.answer_dialogs(None);
            } else {
                tokio::time::sleep(STILL_HUNG_AFTER).await;
            }
        }
    }

    fn begin_call(&self) -> CallCountGuard<'_> {
        let call = CallCountGuard::new(&self.calls);
        self.answer_dialogs(Some(&self.id));
        call
    }

    fn watchdog(&self) -> Watchdog {
        Watchdog { channel: self.channel.clone(), state: self.state.clone(), running: self.running.clone() }
    }
}

/// Finds and ends a script that holds the page. It can outlive the call that made it.
struct Watchdog {
    channel: Channel,
    state: watch::Sender<State>,
    running: Arc<AtomicUsize>,
}

impl Watchdog {
    async fn is_hung(&self, hang_timeout: Duration) -> bool {
        let mut state = self.state.subscribe();
        tokio::select! {
            biased;
            () = async { drop(state.wait_for(|state| state.is_navigating || state.crashed).await) } => false,
            _ = self.channel.call("Runtime.getIsolateId", json!({})) => false,
            () = tokio::time::sleep(hang_timeout) => true,
        }
    }

    /// Refuses while the script may be another caller's, which has a limit of its own.
    fn end_script(&self) -> bool {
        if self.running.load(Ordering::SeqCst) > 0 {
            return false;
        }
        self.state.send_modify(|state| state.has_hung = true);
        self.channel.send_and_forget("Runtime.terminateExecution", json!({}));
        // If the script has just ended by itself, the next one is ended in its place. Let that be this one.
        self.channel.send_and_forget("Runtime.evaluate", json!({"expression": "0"}));
        true
    }

    /// Whether there was one.
    async fn end_hung_script(&self, hang_timeout: Duration) -> bool {
        self.running.load(Ordering::SeqCst) == 0 && self.is_hung(hang_timeout).await && self.end_script()
    }
}

/// Ends the script of a call whose caller has gone.
struct EndScriptOnDrop(Option<Watchdog>);

impl Drop for EndScriptOnDrop {
    fn drop(&mut self) {
        if let Some((watchdog, runtime)) = self.0.take().zip(tokio::runtime::Handle::try_current().ok()) {
            runtime.spawn(async move { watchdog.end_hung_script(STILL_HUNG_AFTER).await });
        }
    }
}

struct CallCountGuard<'a>(&'a AtomicUsize);

impl<'a> CallCountGuard<'a> {
    fn new(count: &'a AtomicUsize) -> Self {
        count.fetch_add(1, Ordering::SeqCst);
        Self(count)
    }
}

impl Drop for CallCountGuard<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::SeqCst);
    }
}
