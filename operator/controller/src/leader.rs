//! Leader election by Lease.
//!
//! A leader stops when it has not renewed for [`RENEW_DEADLINE`]. A follower takes over only after it has watched
//! the Lease stand still for the longer [`LEASE_SECONDS`]. Each measures on its own clock, so they never overlap.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, ResourceExt};
use tokio::time::{Instant, sleep, timeout, timeout_at};

const LEASE_SECONDS: i32 = 15;
const RENEW_DEADLINE: Duration = Duration::from_secs(10);
const RENEW_INTERVAL: Duration = Duration::from_secs(2);
const RETRY_INTERVAL: Duration = Duration::from_millis(500);
const CALL_TIMEOUT: Duration = Duration::from_secs(4);

pub struct Election {
    api: Api<Lease>,
    name: String,
    identity: String,
    /// The version of another's Lease, and when we first saw it.
    seen: Option<(Option<String>, Instant)>,
}

enum Outcome {
    Held,
    Others,
    Unknown,
}

impl Election {
    pub fn new(api: Api<Lease>, name: &str, identity: &str) -> Self {
        Self { api, name: name.to_owned(), identity: identity.to_owned(), seen: None }
    }

    /// Waits until this replica holds the Lease. Returns the time at which the successful attempt began.
    pub async fn acquire(&mut self) -> Instant {
        loop {
            let began = Instant::now();
            if let Outcome::Held = self.attempt().await {
                return began;
            }
            sleep(RETRY_INTERVAL).await;
        }
    }

    /// Keeps renewing the Lease, and returns as soon as it may have been lost.
    pub async fn hold(&mut self, mut renewed: Instant) {
        let mut pause = RENEW_INTERVAL;
        loop {
            let renewal = async {
                sleep(pause).await;
                (Instant::now(), self.attempt().await)
            };
            match timeout_at(renewed + RENEW_DEADLINE, renewal).await {
                Ok((began, Outcome::Held)) => (renewed, pause) = (began, RENEW_INTERVAL),
                Ok((_, Outcome::Unknown)) => pause = RETRY_INTERVAL,
                Ok((_, Outcome::Others)) | Err(_) => return,
            }
        }
    }

    /// Lets a follower take over at once. Call it only after all work has stopped.
    pub async fn release(&self) {
        let release = async {
            let mut lease = self.api.get(&self.name).await?;
            if lease.spec.get_or_insert_default().holder_identity.take_if(|holder| *holder == self.identity).is_some() {
                self.api.replace(&self.name, &PostParams::default(), &lease).await?;
            }
            kube::Result::<()>::Ok(())
        };
        if !matches!(timeout(CALL_TIMEOUT, release).await, Ok(Ok(()))) {
            tracing::warn!("cannot release the Lease; the next leader waits for it to run out");
        }
    }

    async fn attempt(&mut self) -> Outcome {
        match timeout(CALL_TIMEOUT, self.take()).await {
            Ok(Ok(outcome)) => outcome,
            Ok(Err(error)) => {
                tracing::warn!(%error, "cannot take or renew the Lease");
                Outcome::Unknown
            }
            Err(_) => Outcome::Unknown,
        }
    }

    async fn take(&mut self) -> kube::Result<Outcome> {
        let found = self.api.get_opt(&self.name).await?;
        let old = found.as_ref().and_then(|lease| lease.spec.clone()).unwrap_or_default();
        let holder = old.holder_identity.as_deref().unwrap_or_default();
        let is_ours = holder == self.identity;
        // A Lease that was deleted while held is waited out like one that is no longer renewed.
        if !is_ours && (!holder.is_empty() || (found.is_none() && self.seen.is_some())) {
            let version = found.as_ref().and_then(ResourceExt::resource_version);
            self.seen.take_if(|(seen, _)| *seen != version);
            let (_, since) = self.seen.get_or_insert((version, Instant::now()));
            if since.elapsed().as_secs() < LEASE_SECONDS as u64 {
                return Ok(Outcome::Others);
            }
        }
        let now = Some(MicroTime(Timestamp::now()));
        let spec = Some(LeaseSpec {
            holder_identity: Some(self.identity.clone()),
            lease_duration_seconds: Some(LEASE_SECONDS),
            acquire_time: if is_ours { old.acquire_time } else { now.clone() },
            renew_time: now,
            lease_transitions: Some(old.lease_transitions.unwrap_or(0) + i32::from(!is_ours)),
            ..LeaseSpec::default()
        });
        match found {
            Some(lease) => self.api.replace(&self.name, &PostParams::default(), &Lease { spec, ..lease }).await?,
            None => {
                let metadata = ObjectMeta { name: Some(self.name.clone()), ..ObjectMeta::default() };
                self.api.create(&PostParams::default(), &Lease { metadata, spec }).await?
            }
        };
        self.seen = None;
        Ok(Outcome::Held)
    }
}
