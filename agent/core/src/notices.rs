//! Messages that the caller did not ask for, such as that state was lost. The next response carries each, once.

use parking_lot::Mutex;

use crate::Context;

/// The oldest are dropped past this, so that nothing grows while nobody calls.
const MAX_NOTICES: usize = 8;

tokio::task_local! {
    /// Set while a request is handled whose answer may carry the notices.
    static RECIPIENT: Context;
}

/// Runs a request's handler so that the envelope of its answer, if it has one, takes the notices into its `hint`.
pub async fn deliver_with<T>(context: &Context, handler: impl Future<Output = T>) -> T {
    RECIPIENT.scope(context.clone(), handler).await
}

/// The notices for the request that is being handled, and then `hint`.
pub(crate) fn before(hint: Option<String>) -> Option<String> {
    let notices = RECIPIENT.try_with(|context| context.notices().take()).ok().flatten();
    notices.into_iter().chain(hint).reduce(|notices, hint| format!("{notices} {hint}"))
}

#[derive(Default)]
pub struct Notices(Mutex<Vec<String>>);

impl Notices {
    /// `notice` is one or more whole sentences.
    pub fn add(&self, notice: impl Into<String>) {
        let (mut waiting, notice) = (self.0.lock(), notice.into());
        waiting.retain(|earlier| *earlier != notice);
        if waiting.len() == MAX_NOTICES {
            waiting.remove(0);
        }
        waiting.push(notice);
    }

    /// Removes a notice that a response has already reported. False if it was not pending.
    pub fn withdraw(&self, notice: &str) -> bool {
        self.0.lock().extract_if(.., |waiting| waiting == notice).count() > 0
    }

    /// All that is waiting, as one text.
    pub fn take(&self) -> Option<String> {
        let waiting = std::mem::take(&mut *self.0.lock());
        (!waiting.is_empty()).then(|| waiting.join(" "))
    }
}
