//! Keeps a sandbox's files: restores them on binding, and saves them from time to time, on request and at the end.
//!
//! This module is asynchronous, and hands each job to the one thread that owns the [`PersistenceState`].

mod client;
mod container;
mod processes;
mod requests;
mod restoring;
mod saving;
mod state;
mod worker;

use std::sync::Arc;
use std::time::{Duration, Instant};

use sandyard_core::{Registry, Start};
use sandyard_protocol::control::SAVE_PATH;
use sandyard_protocol::store::Code;

pub use self::container::prepare;
use self::container::{Container, Progress};
use self::requests::Requests;
use self::saving::Reason;
use self::state::PersistenceState;
use self::worker::Worker;
use crate::{Error, Result};

/// From the start of one save to that of the next. It leaves a save 10 s of the 30 s that a crash may lose.
const INTERVAL: Duration = Duration::from_secs(20);
/// The processes run at least this many times as long as a save has stopped them.
const RUNNING_SHARE: u32 = 10;
const MIN_SAVE_GAP: Duration = Duration::from_secs(5);
const MAX_SAVE_GAP: Duration = Duration::from_secs(300);
/// One failure is usually a store that is restarting, which the caller need not hear of.
const FAILURES_BEFORE_NOTICE: u32 = 2;
/// How long a pod that is stopping waits for a store that is away.
const FINAL_RETRIES: Duration = Duration::from_secs(10);
const FINAL_RETRY_DELAY: Duration = Duration::from_millis(500);

pub fn register(registry: &mut Registry) {
    let Some(container) = Container::get() else { return };
    let shared = Arc::new(Worker::new(registry.context().clone(), container));

    let worker = shared.clone();
    registry.on_preload(move |preload| {
        let preloading = worker.run(move |state| state.preload(&preload.preload));
        async { preloading.await.map_err(|error| error.to_string()) }
    });
    let worker = shared.clone();
    registry.on_restore(move || {
        let worker = worker.clone();
        async move { restore(&worker, container).await.map_err(|error| error.to_string()) }
    });
    let worker = shared.clone();
    registry.on_bound(move || {
        tokio::spawn(save_periodically(worker.clone()));
        std::future::ready(())
    });
    // When a node is drained, a store on it may be gone by the time of the final save.
    let worker = shared.clone();
    registry.on_stopping(move || {
        if worker.is_saving() && container.progress().is_ok_and(|progress| progress != Progress::NotRestored) {
            drop(worker.save(Reason::Periodic));
        }
        std::future::ready(())
    });
    let worker = shared.clone();
    registry.on_final_save(move || save_finally(worker.clone()));
    let worker = shared.clone();
    registry.report_files(move || state::access(worker.context()).map(|_| worker.report()));
    let requests = Arc::new(Requests::new(shared));
    registry.control(SAVE_PATH, move |body| requests.clone().answer(body));
}

async fn restore(worker: &Worker, container: &Container) -> Result<Option<String>> {
    let context = worker.context();
    if container.progress()? != Progress::NotRestored {
        return Ok(None);
    }
    let Some(access) = state::access(context) else { return container.set_progress(Progress::Started).map(|()| None) };
    let saves = access.saves;
    if access.fresh && context.start() == Start::Pod {
        container.set_progress(Progress::Started)?;
        let now = container.image.now();
        drop(worker.run(move |state| {
            state.begin(now);
            Ok(())
        }));
        return Ok((saves && context.workspace_volume().is_none()).then(|| restoring::NEVER_SAVED.to_owned()));
    }
    let sentence = worker.run(move |state| state.restore(&access)).await?;
    drop(worker.run(PersistenceState::recognise_volumes));
    Ok(saves.then_some(sentence))
}

async fn save_periodically(worker: Arc<Worker>) {
    let (mut rest, mut failures, mut notice) = (INTERVAL, 0, None::<String>);
    loop {
        tokio::time::sleep(rest).await;
        rest = INTERVAL;
        if !worker.is_saving() {
            continue;
        }
        let began = Instant::now();
        let outcome = worker.save(Reason::Periodic).await;
        let took = began.elapsed();
        match outcome {
            Ok(paused) => {
                rest = INTERVAL.saturating_sub(took).max(paused * RUNNING_SHARE).clamp(MIN_SAVE_GAP, MAX_SAVE_GAP);
                failures = 0;
                if let Some(notice) = notice.take() {
                    worker.context().notices().withdraw(&notice);
                }
            }
            Err(error) if error.code() == Some(Code::Replaced) => return,
            Err(error) => {
                if error.code() != Some(Code::Unavailable) {
                    rest = (took * RUNNING_SHARE).clamp(INTERVAL, MAX_SAVE_GAP);
                }
                failures += 1;
                let text = describe_failure(&error);
                if (failures >= FAILURES_BEFORE_NOTICE || error.is_over_limit()) && notice.as_ref() != Some(&text) {
                    worker.context().notices().add(notice.insert(text).clone());
                }
            }
        }
    }
}

fn describe_failure(error: &Error) -> String {
    let cause = error.to_string();
    let cause = cause.trim_end_matches('.');
    format!("This sandbox's files cannot be saved, so a crash would lose its recent changes: {cause}.")
}

async fn save_finally(worker: Arc<Worker>) {
    let began = Instant::now();
    while worker.is_saving()
        && worker.save(Reason::Final).await.is_err_and(|error| error.code() == Some(Code::Unavailable))
        && began.elapsed() < FINAL_RETRIES
    {
        tokio::time::sleep(FINAL_RETRY_DELAY).await;
    }
}
