//! One call of a tool: what the tool and the server tell each other while it runs.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::ToolOutput;
use crate::Caller;

pub const DEFAULT_MAX_CHARS: usize = 30_000;
/// Less would leave no room for a result beside the note that it was cut.
const MIN_MAX_CHARS: usize = 2000;
/// What the notes of a cut result take of its bound.
const NOTE_CHARS: usize = 500;

/// Cheap to clone.
#[derive(Clone)]
pub struct Call(Arc<Inner>);

struct Inner {
    caller: Caller,
    max_wait: Option<Duration>,
    max_chars: AtomicUsize,
    cancelled: CancellationToken,
    handles_cancellation: AtomicBool,
    in_background: CancellationToken,
    output_so_far: OnceLock<Box<dyn Fn() -> ToolOutput + Send + Sync>>,
}

impl Call {
    pub fn new(caller: Caller, max_wait: Option<Duration>) -> Self {
        Self(Arc::new(Inner {
            caller,
            max_wait,
            max_chars: AtomicUsize::new(DEFAULT_MAX_CHARS),
            cancelled: CancellationToken::new(),
            handles_cancellation: AtomicBool::new(false),
            in_background: CancellationToken::new(),
            output_so_far: OnceLock::new(),
        }))
    }

    pub fn caller(&self) -> &Caller {
        &self.0.caller
    }

    /// How long the client can be kept waiting.
    pub fn max_wait(&self) -> Option<Duration> {
        self.0.max_wait
    }

    /// The bound on the result's text. The server cuts any result that is over it.
    pub fn max_chars(&self) -> usize {
        self.0.max_chars.load(Ordering::Relaxed)
    }

    /// How much text fits beside a note, for a tool that knows a better place to cut than the server does.
    pub fn room(&self) -> usize {
        self.max_chars() - NOTE_CHARS
    }

    /// Zero means no bound.
    pub fn set_max_chars(&self, max_chars: usize) {
        let max_chars = if max_chars == 0 { usize::MAX } else { max_chars.max(MIN_MAX_CHARS) };
        self.0.max_chars.store(max_chars, Ordering::Relaxed);
    }

    pub fn cancel(&self) {
        self.0.cancelled.cancel();
    }

    pub async fn cancelled(&self) {
        self.0.cancelled.cancelled().await;
    }

    /// For a tool whose work outlives its handler. A cancelled handler is dropped at once, unless it has asked for
    /// this token: then it is given time to stop the work and to answer.
    pub fn cancellation(&self) -> CancellationToken {
        self.0.handles_cancellation.store(true, Ordering::Relaxed);
        self.0.cancelled.clone()
    }

    pub fn handles_cancellation(&self) -> bool {
        self.0.handles_cancellation.load(Ordering::Relaxed)
    }

    /// Says how to get the output so far, in the form of the tool's result.
    pub fn report_with(&self, output_so_far: impl Fn() -> ToolOutput + Send + Sync + 'static) {
        let _ = self.0.output_so_far.set(Box::new(output_so_far));
    }

    pub fn output_so_far(&self) -> ToolOutput {
        self.0.output_so_far.get().map(|report| report()).unwrap_or_default()
    }

    /// Has the client answered now, with the output so far, while the handler runs on.
    pub fn continue_in_background(&self) {
        self.0.in_background.cancel();
    }

    pub async fn in_background(&self) {
        self.0.in_background.cancelled().await;
    }
}
