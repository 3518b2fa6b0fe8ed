//! Records Events in the background, in bounded memory. Losing one is no failure.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::ObjectReference;
use kube::runtime::events::{Event, EventType, Recorder, Reporter};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

/// Events wait this long, so that they do not compete with the writes that users are waiting for.
const DELAY: Duration = Duration::from_secs(1);
/// How long a stopping controller waits for the Events that it has not written yet.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(10);
const ATTEMPTS: usize = 3;
/// Each write in progress holds a connection to the API server.
const MAX_WRITING: usize = 16;
const WRITE_TIMEOUT: Duration = Duration::from_secs(10);
/// Half of these places are kept for warnings.
const MAX_UNWRITTEN: usize = 8192;
/// To count repeats, kube's recorder keeps every Event for minutes and visits them all for each new one.
const MAX_EVENTS_PER_RECORDER: usize = 1000;

pub struct Events {
    client: kube::Client,
    reporter: Reporter,
    /// With the number of Events that it has been given.
    recorder: Mutex<(Recorder, usize)>,
    unwritten: TaskTracker,
    writing: Arc<Semaphore>,
    stopping: CancellationToken,
}

impl Events {
    pub fn new(client: &kube::Client, identity: &str) -> Self {
        let reporter = Reporter { controller: "sandyard-controller".into(), instance: Some(identity.to_owned()) };
        let recorder = Mutex::new((Recorder::new(client.clone(), reporter.clone()), 0));
        Self {
            client: client.clone(),
            reporter,
            recorder,
            unwritten: TaskTracker::new(),
            writing: Arc::new(Semaphore::new(MAX_WRITING)),
            stopping: CancellationToken::new(),
        }
    }

    pub fn record(&self, about: ObjectReference, event: Event) {
        let limit = if event.type_ == EventType::Warning { MAX_UNWRITTEN } else { MAX_UNWRITTEN / 2 };
        if self.unwritten.len() >= limit {
            return tracing::warn!(reason = event.reason, "dropped an Event, as too many are waiting");
        }
        let (recorder, writing, stopping) = (self.recorder(), self.writing.clone(), self.stopping.clone());
        let about = ObjectReference { resource_version: None, ..about };
        self.unwritten.spawn(async move {
            for _ in 0..ATTEMPTS {
                stopping.run_until_cancelled(tokio::time::sleep(DELAY)).await;
                let _turn = writing.acquire().await;
                // Boxed, so that an Event that waits is small.
                let publishing = Box::pin(recorder.publish(&event, &about));
                let Ok(outcome) = tokio::time::timeout(WRITE_TIMEOUT, publishing).await else { continue };
                let Err(error) = outcome else { return };
                tracing::debug!(%error, "cannot record an Event");
                if matches!(error, kube::Error::Api(status) if status.code < 429) {
                    return;
                }
            }
        });
    }

    /// Runs a write together with the Events that follow from it. Losing leadership cannot come between the two, since
    /// the next leader would see no change to report.
    pub fn uninterrupted<T: Send + 'static>(&self, work: impl Future<Output = T> + Send + 'static) -> JoinHandle<T> {
        self.unwritten.spawn(work)
    }

    /// A drain stops the controller just as it records the eviction of the node's sandboxes.
    pub async fn flush(&self) {
        self.stopping.cancel();
        self.unwritten.close();
        let _ = tokio::time::timeout(FLUSH_TIMEOUT, self.unwritten.wait()).await;
    }

    fn recorder(&self) -> Recorder {
        let (recorder, count) = &mut *self.recorder.lock();
        if *count == MAX_EVENTS_PER_RECORDER {
            (*recorder, *count) = (Recorder::new(self.client.clone(), self.reporter.clone()), 0);
        }
        *count += 1;
        recorder.clone()
    }
}
