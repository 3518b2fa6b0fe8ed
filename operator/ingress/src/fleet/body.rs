//! Request bodies that the fleet must read whole, within bounds on each, on a team's, and on all together.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body::Body;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use parking_lot::Mutex;

use crate::refusal::{Cause, Refusal, explain};

const MAX_BODY_MIB: usize = 16;
const MAX_BUFFERED_MIB: usize = 96;
const MAX_TEAM_MIB: usize = 32;
/// This much of each body is not counted, so that others' large calls never turn an ordinary one away.
const FREE_BYTES: usize = 16 << 10;
const READ_TIMEOUT: Duration = Duration::from_secs(60);

/// The KiB of request bodies that each team has in memory.
#[derive(Default)]
pub struct Buffers(Mutex<HashMap<Arc<str>, usize>>);

pub struct Buffered<'a> {
    pub bytes: Bytes,
    _permit: BufferPermit<'a>,
}

/// What one body counts for, given back when dropped.
struct BufferPermit<'a> {
    buffers: &'a Buffers,
    team: Arc<str>,
    kib: usize,
}

impl Buffers {
    pub async fn read(&self, team: &Arc<str>, body: Incoming) -> Result<Buffered<'_>, Refusal> {
        let room = BufferPermit { buffers: self, team: team.clone(), kib: 0 };
        tokio::time::timeout(READ_TIMEOUT, collect(room, body)).await.map_err(|_| {
            Refusal::new(Cause::Timeout, format!("the body did not arrive within {} s", READ_TIMEOUT.as_secs()))
        })?
    }
}

async fn collect(mut room: BufferPermit<'_>, mut body: Incoming) -> Result<Buffered<'_>, Refusal> {
    let declared = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
    room.grow_to(declared)?;
    let mut bytes = Vec::with_capacity(declared);
    while let Some(frame) = body.frame().await {
        let frame = frame.map_err(|error| Refusal::bad_request(explain(&error)))?;
        let data = frame.data_ref().map_or(&[][..], |data| data);
        room.grow_to(bytes.len() + data.len())?;
        bytes.extend_from_slice(data);
    }
    Ok(Buffered { bytes: bytes.into(), _permit: room })
}

impl BufferPermit<'_> {
    fn grow_to(&mut self, length: usize) -> Result<(), Refusal> {
        if length > MAX_BODY_MIB << 20 {
            return Err(Refusal::new(
                Cause::TooLarge,
                format!("the body is over the fleet's limit of {MAX_BODY_MIB} MiB"),
            )
            .hint("upload large files to the sandbox's own URL"));
        }
        let more = length.saturating_sub(FREE_BYTES).div_ceil(1 << 10).saturating_sub(self.kib);
        if more == 0 {
            return Ok(());
        }
        let mut teams = self.buffers.0.lock();
        let all: usize = teams.values().sum();
        let own = teams.entry(self.team.clone()).or_default();
        for (who, used, limit) in [("this fleet key", *own, MAX_TEAM_MIB), ("the fleet", all, MAX_BUFFERED_MIB)] {
            if used + more > limit << 10 {
                let message = format!("{who} is at its limit of {limit} MiB of calls in progress");
                return Err(Refusal::new(Cause::TooMuchBuffered, message));
            }
        }
        *own += more;
        self.kib += more;
        Ok(())
    }
}

impl Drop for BufferPermit<'_> {
    fn drop(&mut self) {
        if self.kib > 0 {
            let mut teams = self.buffers.0.lock();
            teams.entry(self.team.clone()).and_modify(|used| *used -= self.kib);
            teams.retain(|_, used| *used > 0);
        }
    }
}
