//! How much any one caller or sandbox can take of the ingress.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use parking_lot::Mutex;
use prometheus::IntGauge;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::Instant;

use crate::Options;
use crate::metrics::Metrics;
use crate::record::Record;
use crate::refusal::{Cause, Refusal};

/// Requests with no credential are counted separately, so that they cannot lock a sandbox's users out.
const MAX_ANONYMOUS_PER_SANDBOX: u32 = 128;
/// One sandbox may have one in this many of the held requests.
const HELD_SHARE: u32 = 4;

pub struct Limits {
    max_connections: u32,
    max_per_sandbox: u32,
    max_held: u32,
    connections: Semaphore,
    held: Semaphore,
    /// Requests that wait before their credential could be checked, or that have none.
    anonymous_held: Semaphore,
    open_gauge: IntGauge,
    held_gauge: IntGauge,
}

/// What one sandbox is using.
#[derive(Default)]
pub struct Load {
    open: AtomicU32,
    anonymous: AtomicU32,
    held: AtomicU32,
    pub wake_sent_at: Mutex<Option<Instant>>,
}

/// One slot of an ingress-wide limit, released when dropped.
pub struct Permit {
    _permit: SemaphorePermit<'static>,
    gauge: &'static IntGauge,
}

/// One slot of a sandbox's limit, released when dropped.
pub struct SandboxPermit {
    load: Arc<Load>,
    count: fn(&Load) -> &AtomicU32,
}

impl Limits {
    pub fn new(options: &Options, metrics: &Metrics) -> Self {
        Self {
            max_connections: options.max_connections,
            max_per_sandbox: options.max_connections_per_sandbox,
            max_held: options.max_held_requests,
            connections: Semaphore::new(options.max_connections as usize),
            held: Semaphore::new(options.max_held_requests as usize),
            anonymous_held: Semaphore::new(options.max_held_requests as usize),
            open_gauge: metrics.open_connections.clone(),
            held_gauge: metrics.held_requests.clone(),
        }
    }

    pub fn connection(&'static self) -> Result<Permit, Refusal> {
        Permit::take(&self.connections, &self.open_gauge).ok_or_else(|| {
            let limit = self.max_connections;
            Refusal::new(Cause::TooManyConnections, format!("the ingress is at its limit of {limit} connections"))
        })
    }

    /// Whether half of all connections are taken.
    pub fn is_crowded(&self) -> bool {
        self.connections.available_permits() < self.max_connections as usize / 2
    }

    pub async fn all_connections_closed(&self) {
        let _all = self.connections.acquire_many(self.max_connections).await;
    }

    pub fn request(&self, sandbox: &Record, anonymous: bool) -> Result<SandboxPermit, Refusal> {
        let (share, limit, what) = if anonymous {
            let limit = MAX_ANONYMOUS_PER_SANDBOX;
            (SandboxPermit::take(sandbox, |load| &load.anonymous, limit), limit, "requests with no credential")
        } else {
            let limit = self.max_per_sandbox;
            (SandboxPermit::take(sandbox, |load| &load.open, limit), limit, "open requests and WebSockets")
        };
        share.ok_or_else(|| {
            Refusal::new(Cause::SandboxBusy, format!("sandbox {} is at its limit of {limit} {what}", sandbox.key))
        })
    }

    pub fn hold(&'static self, sandbox: &Record) -> Result<(SandboxPermit, Permit), Refusal> {
        let full =
            |who: &str, limit| {
                Refusal::new(Cause::TooManyHeld, format!("{who} is at its limit of {limit} held requests"))
                    .hint(format!("sandbox {} is not ready ({})", sandbox.key, sandbox.explanation()))
            };
        let limit = self.max_held.div_ceil(HELD_SHARE);
        let share = SandboxPermit::take(sandbox, |load| &load.held, limit).ok_or_else(|| full("the sandbox", limit))?;
        let permit = Permit::take(&self.held, &self.held_gauge).ok_or_else(|| full("the ingress", self.max_held))?;
        Ok((share, permit))
    }

    /// With no slot left, an unauthenticated request is answered at once from the index.
    pub fn hold_anonymous(&'static self) -> Option<Permit> {
        Permit::take(&self.anonymous_held, &self.held_gauge)
    }
}

impl Permit {
    fn take(places: &'static Semaphore, gauge: &'static IntGauge) -> Option<Self> {
        let permit = places.try_acquire().ok()?;
        gauge.inc();
        Some(Self { _permit: permit, gauge })
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.gauge.dec();
    }
}

impl SandboxPermit {
    fn take(sandbox: &Record, count: fn(&Load) -> &AtomicU32, limit: u32) -> Option<Self> {
        let before = count(&sandbox.load).fetch_add(1, Ordering::Relaxed);
        Some(Self { load: sandbox.load.clone(), count }).filter(|_| before < limit)
    }
}

impl Drop for SandboxPermit {
    fn drop(&mut self) {
        (self.count)(&self.load).fetch_sub(1, Ordering::Relaxed);
    }
}
