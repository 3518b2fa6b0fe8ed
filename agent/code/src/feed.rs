//! A cell's outputs on their way to a reader, while it runs. There is no limit on their sum, since a reader that falls
//! behind holds the cell back.

use tokio::sync::{mpsc, watch};

use crate::output::{Output, Stream};

/// The most text in one message from an interpreter, which the agent has to hold whole. A result may have eight
/// times as many bytes.
pub const MAX_MESSAGE_CHARS: usize = 16_000_000;
/// With this many updates unread, the interpreter's output is left where it is.
const MAX_UNREAD: usize = 8;

#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "nearly all are outputs")]
pub enum Update {
    /// The cell has begun, and has this number in its session.
    Began(u64),
    Output(Output),
}

#[derive(Clone, Debug)]
pub struct Feed {
    updates: mpsc::UnboundedSender<Update>,
    unread: watch::Sender<usize>,
}

/// Ends when the cell has.
pub struct Updates {
    updates: mpsc::UnboundedReceiver<Update>,
    unread: watch::Sender<usize>,
}

pub fn channel() -> (Feed, Updates) {
    let ((sender, receiver), unread) = (mpsc::unbounded_channel(), watch::Sender::new(0));
    (Feed { updates: sender, unread: unread.clone() }, Updates { updates: receiver, unread })
}

impl Feed {
    pub(crate) fn send(&self, update: Update) {
        self.unread.send_modify(|count| *count += 1);
        let _ = self.updates.send(update);
    }

    pub(crate) fn print(&self, name: Stream, text: &str) {
        if !text.is_empty() {
            self.send(Update::Output(Output::Stream { name, text: text.to_owned() }));
        }
        if text.len() > MAX_MESSAGE_CHARS && text.chars().count() > MAX_MESSAGE_CHARS {
            self.print(Stream::Stderr, &format!("[one write was truncated at {MAX_MESSAGE_CHARS} characters]\n"));
        }
    }

    pub(crate) fn is_full(&self) -> bool {
        *self.unread.borrow() >= MAX_UNREAD && !self.updates.is_closed()
    }

    /// Completes when the reader has caught up, or has gone.
    pub(crate) async fn room(&self) {
        let mut unread = self.unread.subscribe();
        tokio::select! {
            () = async { drop(unread.wait_for(|count| *count < MAX_UNREAD).await) } => {}
            () = self.updates.closed() => {}
        }
    }
}

impl Updates {
    /// Cancel safe.
    pub async fn next(&mut self) -> Option<Update> {
        let update = self.updates.recv().await?;
        self.unread.send_modify(|count| *count -= 1);
        Some(update)
    }
}
