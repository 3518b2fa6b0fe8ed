//! How much a team has, and how much it has used over time.

use std::ops::{Add, Sub};
use std::time::Instant;

use sandyard_crds::Quantity;

/// Larger amounts count as this, so that no sum overflows.
const MAX_AMOUNT: u128 = 1 << 48;

/// A number of sandboxes, and the sums of their limits on CPU and memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub sandboxes: u64,
    pub millicores: u64,
    pub bytes: u64,
}

impl Usage {
    pub fn of_one(cpu: Option<&Quantity>, memory: Option<&Quantity>) -> Self {
        Self { sandboxes: 1, millicores: cpu.map_or(0, millicores), bytes: memory.map_or(0, bytes) }
    }

    pub fn times(self, count: u64) -> Self {
        Self { sandboxes: self.sandboxes * count, millicores: self.millicores * count, bytes: self.bytes * count }
    }

    /// Sandboxes, cores and bytes.
    pub fn amounts(self) -> [f64; 3] {
        [self.sandboxes as f64, self.millicores as f64 / 1000., self.bytes as f64]
    }

    fn combine(self, other: Self, with: fn(u64, u64) -> u64) -> Self {
        Self {
            sandboxes: with(self.sandboxes, other.sandboxes),
            millicores: with(self.millicores, other.millicores),
            bytes: with(self.bytes, other.bytes),
        }
    }
}

impl Add for Usage {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.combine(other, u64::saturating_add)
    }
}

impl Sub for Usage {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.combine(other, u64::saturating_sub)
    }
}

pub fn millicores(cpu: &Quantity) -> u64 {
    cpu.millis().unwrap_or_default().min(MAX_AMOUNT) as u64
}

pub fn bytes(memory: &Quantity) -> u64 {
    (memory.millis().unwrap_or_default() / 1000).min(MAX_AMOUNT) as u64
}

/// Adds up a team's use at every change, so a sandbox that lives between two scrapes is counted too.
#[derive(Clone, Debug, Default)]
pub struct Meter {
    /// All of its sandboxes.
    pub held: Usage,
    /// Those that have a pod to take requests.
    pub running: Usage,
    seconds: [f64; 3],
    changed_at: Option<Instant>,
}

impl Meter {
    pub fn add(&mut self, size: Usage, is_running: bool) {
        self.held = self.held + size;
        if is_running {
            self.set_running(self.running + size);
        }
    }

    pub fn remove(&mut self, size: Usage, is_running: bool) {
        self.held = self.held - size;
        if is_running {
            self.set_running(self.running - size);
        }
    }

    /// The [`Usage::amounts`] of `running`, summed over time.
    pub fn seconds_at(&self, now: Instant) -> [f64; 3] {
        let elapsed = self.changed_at.map_or(0., |then| now.saturating_duration_since(then).as_secs_f64());
        let amounts = self.running.amounts();
        std::array::from_fn(|index| self.seconds[index] + amounts[index] * elapsed)
    }

    fn set_running(&mut self, running: Usage) {
        let now = Instant::now();
        (self.seconds, self.running, self.changed_at) = (self.seconds_at(now), running, Some(now));
    }
}
