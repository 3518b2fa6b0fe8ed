//! Follows a command's process, and passes its output to its session and its caller.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use sandyard_core::process::{Event, Follower, Outcome};
use tokio::sync::mpsc;

use super::{Command, Commands, Printed, Session, Stream};
use crate::output_tail::OutputTail;
use crate::text::{Excerpt, Utf8Buffer};

pub struct Recorder {
    pub follower: Follower,
    pub characters: [Utf8Buffer; 2],
    pub tail: OutputTail,
    pub session: Weak<Session>,
    pub command: Arc<Command>,
    pub excerpts: Weak<Mutex<[Excerpt; 2]>>,
    /// A caller who takes the output as a stream. The command waits for one that lags.
    pub caller: Option<mpsc::Sender<Printed>>,
    pub commands: Commands,
}

impl Recorder {
    /// Goes on until the process has ended, or after that until its output has: what it left in the background may
    /// still print.
    pub async fn record(&mut self) -> Option<Outcome> {
        let outcome = loop {
            match self.follower.next().await {
                Some(Event::Output(stream, bytes)) => self.take(stream, bytes.into()).await,
                Some(Event::Exited(outcome)) => break Some(outcome),
                None => break None,
            }
        };
        for stream in [Stream::Stdout, Stream::Stderr] {
            let rest = self.characters[stream as usize].finish();
            self.log(stream, &rest);
        }
        outcome
    }

    async fn take(&mut self, stream: Stream, bytes: Vec<u8>) {
        self.tail.push(&bytes);
        let whole = self.characters[stream as usize].push(&bytes);
        self.log(stream, &whole);
        self.commands.note_output(whole.len());
        if let Some(caller) = &self.caller {
            let _ = caller.send(Printed { stream, bytes }).await;
        }
    }

    fn log(&self, stream: Stream, bytes: &[u8]) {
        let Some(session) = self.session.upgrade().filter(|_| !bytes.is_empty()) else { return };
        let excerpts = self.excerpts.upgrade();
        let mut excerpts = excerpts.as_ref().map(|excerpts| excerpts.lock());
        if let Some(excerpts) = &mut excerpts {
            excerpts[stream as usize].push(bytes);
        }
        session.append(&self.command, stream, bytes);
    }
}
