//! The processes that `Start` made, by pid and by tag, until shortly after their end.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use futures::{StreamExt, stream};
use parking_lot::Mutex;
use sandyard_core::ActivityGuard;
use sandyard_core::process::{self, Follower, Outcome, Process, Signal, Stream};
use tokio_util::sync::CancellationToken;

use super::messages::{Config, Data, Event, EventResponse, Listed, Selector};
use crate::connect::{Call, Messages};
use crate::error::{Error, Kind, Result};

/// For how long `Connect` still tells how a process ended.
const KEPT_AFTER_EXIT: Duration = Duration::from_secs(30);

pub struct Record {
    pid: u32,
    config: Config,
    tag: Option<String>,
    is_terminal: bool,
    /// Weak, so that an ended process keeps no terminal open.
    process: Weak<Process>,
    /// Set before `process` goes.
    outcome: OnceLock<Outcome>,
    /// After a signal, the end does not wait for children that hold the output open.
    signalled: CancellationToken,
}

#[derive(Clone, Default)]
pub struct Table(Arc<Mutex<BTreeMap<u32, Arc<Record>>>>);

impl Table {
    /// The call's deadline kills the process, whether or not anyone still follows it.
    pub fn add(
        &self,
        process: Arc<Process>,
        config: Config,
        tag: Option<String>,
        call: &Call,
        busy: ActivityGuard,
    ) -> Arc<Record> {
        let (pid, outcome, signalled) = (process.pid(), OnceLock::new(), CancellationToken::new());
        let (is_terminal, weak) = (process.terminal().is_some(), Arc::downgrade(&process));
        let record = Arc::new(Record { pid, config, tag, is_terminal, process: weak, outcome, signalled });
        self.0.lock().insert(pid, record.clone());
        let (table, kept, deadline) = (self.clone(), record.clone(), call.deadline);
        tokio::spawn(async move {
            if deadline.limit(process.exited()).await.is_err() {
                kept.signal(Signal::KILL);
            }
            let _ = kept.outcome.set(process.exited().await);
            drop((process, busy));
            tokio::time::sleep(KEPT_AFTER_EXIT).await;
            let mut records = table.0.lock();
            if records.get(&pid).is_some_and(|listed| Arc::ptr_eq(listed, &kept)) {
                records.remove(&pid);
            }
        });
        record
    }

    pub fn find(&self, selector: &Selector) -> Result<Arc<Record>> {
        let records = self.0.lock();
        match (selector.pid, &selector.tag) {
            (Some(pid), _) => records.get(&pid).cloned().ok_or_else(|| not_found(pid)),
            (None, Some(tag)) => {
                let tagged = records.values().filter(|record| record.tag.as_ref() == Some(tag));
                let best = tagged.max_by_key(|record| record.running().is_ok()).cloned();
                best.ok_or_else(|| Kind::NotFound.with(format!("process with tag {tag} not found")))
            }
            (None, None) => Err(Kind::InvalidArgument.with("name the process by its pid or its tag")),
        }
    }

    pub fn running(&self) -> Vec<Listed> {
        let records = self.0.lock();
        let running = records.values().filter(|record| record.running().is_ok());
        running.map(|it| Listed { config: it.config.clone(), pid: it.pid, tag: it.tag.clone() }).collect()
    }
}

fn not_found(pid: u32) -> Error {
    Kind::NotFound.with(format!("process with pid {pid} not found"))
}

impl Record {
    pub fn running(&self) -> Result<Arc<Process>> {
        self.process.upgrade().filter(|process| process.outcome().is_none()).ok_or_else(|| not_found(self.pid))
    }

    /// Signals this process alone, so that a server which it started lives on.
    pub fn signal(&self, signal: Signal) {
        self.signalled.cancel();
        if let Ok(process) = self.running() {
            process.signal(signal);
        }
    }

    /// Its start, its output from now on, and its end. `follower` is given by the call that started it.
    pub fn events(self: Arc<Self>, follower: Option<Follower>) -> Messages<EventResponse> {
        let start = Event::Start { pid: self.pid };
        let follower = follower.or_else(|| Some(self.process.upgrade()?.follow()));
        let following = EventStream { record: self, follower, outcome: None };
        let rest = stream::unfold(Some(following), |following| async move {
            let mut following = following?;
            match following.output().await {
                Some(data) => Some((data, Some(following))),
                None => Some((Event::end(following.outcome.or(following.record.outcome.get().copied())?), None)),
            }
        });
        stream::iter([start]).chain(rest).map(|event| Ok(EventResponse { event })).boxed()
    }
}

struct EventStream {
    record: Arc<Record>,
    follower: Option<Follower>,
    outcome: Option<Outcome>,
}

impl EventStream {
    /// `None` at the end.
    async fn output(&mut self) -> Option<Event> {
        let follower = self.follower.as_mut()?;
        loop {
            let event = match self.outcome {
                Some(_) => self.record.signalled.run_until_cancelled(follower.next()).await??,
                None => follower.next().await?,
            };
            match event {
                process::Event::Exited(outcome) => self.outcome = Some(outcome),
                process::Event::Output(_, bytes) if self.record.is_terminal => {
                    return Some(Event::data(Data::Pty, &bytes));
                }
                process::Event::Output(Stream::Stdout, bytes) => return Some(Event::data(Data::Stdout, &bytes)),
                process::Event::Output(Stream::Stderr, bytes) => return Some(Event::data(Data::Stderr, &bytes)),
            }
        }
    }
}
