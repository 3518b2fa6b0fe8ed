//! How many pods a pool needs, judged by the sandboxes that have lately asked it for one.

use std::collections::VecDeque;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;

/// The pool holds the pods for this long, which is enough to start their successors.
const WINDOW: Duration = Duration::from_secs(10);
/// How long a peak counts, so that a pause between bursts does not shrink the pool.
const PEAK_TTL: Duration = Duration::from_secs(60);

#[derive(Debug, Default)]
pub struct Demand {
    /// The starts of the latest window.
    starts: VecDeque<Timestamp>,
    /// When each peak stops counting, and its starts in one window. Later ones are lower.
    peaks: VecDeque<(Timestamp, usize)>,
}

impl Demand {
    pub fn record_start(&mut self, now: Timestamp) {
        self.starts.drain(..self.starts.partition_point(|start| *start + WINDOW <= now));
        self.starts.push_back(now);
        let count = self.starts.len();
        self.peaks.retain(|(ends_at, peak)| *ends_at > now && *peak > count);
        self.peaks.push_back((now + PEAK_TTL, count));
    }

    /// When it ends, and the most starts in one window. `None` if there has been no start lately.
    pub fn peak(&self, now: Timestamp) -> Option<(Timestamp, usize)> {
        self.peaks.iter().copied().find(|(ends_at, _)| *ends_at > now)
    }
}
