//! Records Events in the background, in bounded memory. Losing one is no failure.

use std::time::Duration;

use k8s_openapi::api::core::v1::ObjectReference;
use kube::runtime::events::{Event, Recorder, Reporter};
use parking_lot::Mutex;

/// Events wait this long, so that they do not compete with the writes that users are waiting for.
const DELAY: Duration = Duration::from_secs(1);
/// To count repeats, kube's recorder keeps every Event for minutes and visits them all for each new one.
const MAX_EVENTS_PER_RECORDER: usize = 1000;

pub struct Events {
    client: kube::Client,
    reporter: Reporter,
    /// With the number of Events that it has been given.
    recorder: Mutex<(Recorder, usize)>,
}

impl Events {
    pub fn new(client: &kube::Client, identity: &str) -> Self {
        let reporter = Reporter { controller: "sandyard-controller".into(), instance: Some(identity.to_owned()) };
        let recorder = Mutex::new((Recorder::new(client.clone(), reporter.clone()), 0));
        Self { client: client.clone(), reporter, recorder }
    }

    pub fn record(&self, about: ObjectReference, event: Event) {
        let recorder = self.recorder();
        tokio::spawn(async move {
            tokio::time::sleep(DELAY).await;
            if let Err(error) = recorder.publish(&event, &ObjectReference { resource_version: None, ..about }).await {
                tracing::debug!(%error, "cannot record an Event");
            }
        });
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
