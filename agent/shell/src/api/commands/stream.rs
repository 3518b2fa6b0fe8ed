//! A command's life as NDJSON.

use std::time::Duration;

use axum::response::Response;
use base64::Engine;
use futures::StreamExt;
use sandyard_core::process::Signal;
use serde::Serialize;

use super::{CommandStatus, Version};
use crate::commands::{Started, Stream};

const PING_AFTER: Duration = Duration::from_secs(30);

#[derive(Serialize)]
struct Line {
    #[serde(flatten)]
    event: Event,
    seq: usize,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Event {
    Started {
        session_id: String,
        command_id: String,
    },
    Output {
        stream: Stream,
        data: String,
        offset: u64,
    },
    Ping,
    Exit {
        status: CommandStatus,
        exit_code: Option<i32>,
        stdout_offset: u64,
        stderr_offset: u64,
        #[serde(skip_serializing_if = "Option::is_none")]
        hint: Option<String>,
    },
}

struct Follower {
    started: Started,
    version: Version,
    outlives_caller: bool,
    offsets: [u64; 2],
}

pub fn answer(started: Started, version: Version, outlives_caller: bool) -> Response {
    let first = Event::Started { session_id: started.session.id.clone(), command_id: started.command.id.to_string() };
    let offsets = version.first_offsets(&started);
    let follower = Follower { started, version, outlives_caller, offsets };
    let rest = futures::stream::unfold(Some(follower), |follower| async {
        let mut follower = follower?;
        let event = follower.next().await;
        let is_last = matches!(event, Event::Exit { .. });
        Some((event, (!is_last).then_some(follower)))
    });
    let events = futures::stream::iter([first]).chain(rest);
    sandyard_core::stream::ndjson(events.enumerate().map(|(index, event)| Line { event, seq: index + 1 }))
}

impl Follower {
    async fn next(&mut self) -> Event {
        match tokio::time::timeout(PING_AFTER, self.started.next()).await {
            Err(_) => Event::Ping,
            Ok(Some(printed)) => {
                let offset = self.offsets[printed.stream as usize];
                self.offsets[printed.stream as usize] += printed.bytes.len() as u64;
                let data = base64::prelude::BASE64_STANDARD.encode(printed.bytes);
                Event::Output { stream: printed.stream, data, offset }
            }
            Ok(None) => {
                let (status, exit_code) = self.version.status(self.started.command.outcome());
                let [stdout_offset, stderr_offset] = self.offsets;
                Event::Exit { status, exit_code, stdout_offset, stderr_offset, hint: self.started.command.cause() }
            }
        }
    }
}

impl Drop for Follower {
    fn drop(&mut self) {
        if !self.outlives_caller {
            let _ = self.started.command.signal(Signal::KILL);
        }
    }
}
