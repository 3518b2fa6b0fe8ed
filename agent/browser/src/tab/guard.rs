//! Keeps a dialog, a hang or a crash from blocking the calls on a tab.

use std::convert::Infallible;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use serde_json::json;

use super::{CALL_TIMEOUT, Tab};
use crate::{Error, Result};

/// A script that keeps a page from answering for this long is ended.
const HUNG_AFTER: Duration = Duration::from_secs(10);
/// The same, when there is other reason to think that the page hangs.
const STILL_HUNG_AFTER: Duration = Duration::from_secs(1);

impl Tab {
    /// Runs work that needs the page to answer. `what` finishes the sentence "timed out after 30 s …".
    pub async fn guard<T>(&self, limit: Duration, what: &str, work: impl Future<Output = Result<T>>) -> Result<T> {
        let call = self.begin_call();
        let unless_crashed = async {
            tokio::select! {
                biased;
                () = self.wait_until(|state| state.crashed) => Err(Error::Crashed),
                outcome = async {
                    if call.is_alone {
                        self.end_hung_script(HUNG_AFTER).await;
                    }
                    work.await
                } => outcome,
            }
        };
        self.limited(limit, what, unless_crashed).await
    }

    /// Runs one question of a longer wait. With no answer in time it gives `None`, and lets a navigation go on.
    pub async fn guard_poll<T>(&self, limit: Duration, work: impl Future<Output = Result<T>>) -> Option<Result<T>> {
        let guarded = self.guard(limit + CALL_TIMEOUT, "waiting for the page to answer", work);
        let outcome = tokio::time::timeout(limit, guarded).await.ok();
        if outcome.is_none() && self.calls.load(Ordering::SeqCst) == 0 {
            self.end_hung_script(STILL_HUNG_AFTER).await;
        }
        outcome
    }

    /// Runs a navigation, which is also the way out of a page that has crashed or hangs for good.
    pub async fn guard_leaving<T>(
        &self,
        limit: Duration,
        what: &str,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let call = self.begin_call();
        let after_clearing_the_way = async {
            if self.state.borrow().leaving {
                self.channel.call("Page.stopLoading", json!({})).await.ok();
                let _ = tokio::time::timeout(STILL_HUNG_AFTER, self.wait_until(|state| !state.leaving)).await;
            }
            let patience = if self.state.borrow().has_hung { STILL_HUNG_AFTER } else { HUNG_AFTER };
            if call.is_alone && self.end_hung_script(patience).await && self.is_hung(STILL_HUNG_AFTER).await {
                self.channel.tell("Page.crash", json!({}));
                self.wait_until(|state| state.crashed).await;
            }
            let was_crashed = self.state.borrow().crashed;
            tokio::select! {
                outcome = work => outcome,
                () = self.wait_until(|state| state.crashed), if !was_crashed => Err(Error::Crashed),
            }
        };
        self.limited(limit, what, after_clearing_the_way).await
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
            never = self.keep_clear_of_dialogs() => match never {},
        };
        let timed_out = matches!(&outcome, Err(Error::Timeout { limit: passed, .. }) if *passed == limit);
        if timed_out && self.calls.load(Ordering::SeqCst) == 1 {
            if self.state.borrow().leaving {
                self.channel.tell("Page.stopLoading", json!({}));
            } else {
                self.end_hung_script(STILL_HUNG_AFTER).await;
            }
        }
        outcome
    }

    /// Answers other tabs' dialogs, but only if this tab seems to be held by one.
    async fn keep_clear_of_dialogs(&self) -> Infallible {
        loop {
            self.shared.dialogs.any_open().await;
            if self.is_hung(STILL_HUNG_AFTER).await {
                self.answer_dialogs(None);
            } else {
                tokio::time::sleep(STILL_HUNG_AFTER).await;
            }
        }
    }

    fn begin_call(&self) -> Call<'_> {
        let is_alone = self.calls.fetch_add(1, Ordering::SeqCst) == 0;
        self.answer_dialogs(Some(&self.id));
        Call { calls: &self.calls, is_alone }
    }

    async fn is_hung(&self, patience: Duration) -> bool {
        tokio::select! {
            biased;
            () = self.wait_until(|state| state.leaving || state.crashed) => false,
            _ = self.channel.call("Runtime.getIsolateId", json!({})) => false,
            () = tokio::time::sleep(patience) => true,
        }
    }

    /// Whether there was one.
    async fn end_hung_script(&self, patience: Duration) -> bool {
        let is_hung = self.is_hung(patience).await;
        if is_hung {
            self.state.send_modify(|state| state.has_hung = true);
            self.channel.tell("Runtime.terminateExecution", json!({}));
            // If the script has just ended by itself, the next one is ended in its place. Let that be this one.
            self.channel.tell("Runtime.evaluate", json!({"expression": "0"}));
        }
        is_hung
    }
}

struct Call<'a> {
    calls: &'a AtomicUsize,
    /// Otherwise a long script may be another caller's, which has a limit of its own.
    is_alone: bool,
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        self.calls.fetch_sub(1, Ordering::SeqCst);
    }
}
