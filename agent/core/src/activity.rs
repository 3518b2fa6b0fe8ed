//! Tracks whether the sandbox is in use, and when it sleeps or stops accepting work.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

/// The count of requests and work in progress, and when the last of them ended.
#[derive(Clone)]
pub struct Activity(Arc<Shared>);

struct Shared {
    usage: Mutex<Usage>,
    quiet_ended: Condvar,
}

struct Usage {
    in_progress: usize,
    /// The part of `in_progress` that is not requests and sockets: commands, cells and the like.
    work: usize,
    last_used: Instant,
    asleep: bool,
    closed: bool,
    /// Nothing runs, so the guards have nothing to watch.
    quiet: bool,
}

/// Keeps the sandbox awake until it is dropped.
#[must_use = "the sandbox counts as busy only while this is held"]
pub struct ActivityGuard {
    activity: Activity,
    is_work: bool,
}

impl Default for Activity {
    fn default() -> Self {
        let last_used = Instant::now();
        let usage = Usage { in_progress: 0, work: 0, last_used, asleep: false, closed: false, quiet: false };
        Self(Arc::new(Shared { usage: Mutex::new(usage), quiet_ended: Condvar::new() }))
    }
}

impl Activity {
    /// Begins work that may outlive its request.
    pub fn begin(&self) -> ActivityGuard {
        self.hold(&mut self.0.usage.lock(), true)
    }

    /// Begins a request, unless the sandbox has fallen asleep or is stopping, and so must take no new work.
    pub fn admit(&self) -> Option<ActivityGuard> {
        let mut usage = self.0.usage.lock();
        (!usage.asleep).then(|| self.hold(&mut usage, false))
    }

    fn hold(&self, usage: &mut Usage, is_work: bool) -> ActivityGuard {
        usage.in_progress += 1;
        usage.work += usize::from(is_work);
        if std::mem::take(&mut usage.quiet) {
            self.0.quiet_ended.notify_all();
        }
        ActivityGuard { activity: self.clone(), is_work }
    }

    /// Starts the idle time again.
    pub fn touch(&self) {
        self.0.usage.lock().last_used = Instant::now();
    }

    /// When it was last in use; `None` while it is.
    pub fn last_used(&self) -> Option<Instant> {
        let usage = self.0.usage.lock();
        (usage.in_progress == 0).then_some(usage.last_used)
    }

    /// Refuses new requests until woken, whatever is in progress.
    pub fn pause(&self) {
        self.0.usage.lock().asleep = true;
    }

    /// Takes requests again, unless it is closed. The idle time runs on.
    pub fn wake(&self) {
        let mut usage = self.0.usage.lock();
        usage.asleep = usage.closed;
    }

    /// Also true once it is closed.
    pub fn is_asleep(&self) -> bool {
        self.0.usage.lock().asleep
    }

    /// Refuses new requests permanently, as if asleep.
    pub fn close(&self) {
        let mut usage = self.0.usage.lock();
        (usage.asleep, usage.closed) = (true, true);
    }

    pub fn is_closed(&self) -> bool {
        self.0.usage.lock().closed
    }

    /// Whether something from [`Self::begin`] is in progress.
    pub fn has_work(&self) -> bool {
        self.0.usage.lock().work > 0
    }

    /// How long nothing has been in progress; zero while something is.
    pub fn idle_for(&self) -> Duration {
        self.0.usage.lock().idle_for()
    }

    /// If idle for `timeout`, refuses new requests until woken. No request can slip between the test and the change.
    pub fn sleep_if_idle(&self, timeout: Duration) {
        let mut usage = self.0.usage.lock();
        usage.asleep |= usage.in_progress == 0 && usage.idle_for() >= timeout;
    }

    /// Records that no process was running at `since`, or with `None` that one is. Any activity since then overrides
    /// it.
    pub fn set_quiet(&self, since: Option<Instant>) {
        let mut usage = self.0.usage.lock();
        usage.quiet = usage.in_progress == 0 && since.is_some_and(|since| usage.last_used < since);
        if !usage.quiet {
            self.0.quiet_ended.notify_all();
        }
    }

    /// Blocks the thread while nothing runs, but no longer than `limit`.
    pub fn wait_while_quiet(&self, limit: Duration) {
        self.0.quiet_ended.wait_while_for(&mut self.0.usage.lock(), |usage| usage.quiet, limit);
    }
}

impl Usage {
    fn idle_for(&self) -> Duration {
        if self.in_progress > 0 { Duration::ZERO } else { self.last_used.elapsed() }
    }
}

impl Clone for ActivityGuard {
    fn clone(&self) -> Self {
        self.activity.hold(&mut self.activity.0.usage.lock(), self.is_work)
    }
}

impl Drop for ActivityGuard {
    fn drop(&mut self) {
        let mut usage = self.activity.0.usage.lock();
        usage.in_progress -= 1;
        usage.work -= usize::from(self.is_work);
        usage.last_used = Instant::now();
    }
}
