//! The memory that calls may hold. A sandbox and a team each get a share, so that neither can keep the others waiting.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use sandyard_protocol::store::{Code, Grant, MAX_PARALLEL_CALLS};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::error::{Result, refuse};

/// What a call counts as at least, for the record and the list of objects that it reads.
const MIN_CALL_BYTES: usize = 4 << 20;
const SANDBOX_BYTES: usize = MAX_PARALLEL_CALLS * MIN_CALL_BYTES;
const TEAM_BYTES: usize = 192 << 20;
const TOTAL_BYTES: usize = 320 << 20;
const MAX_WAIT: Duration = Duration::from_secs(30);

pub struct Budget {
    total: Arc<Semaphore>,
    teams: Shares,
    sandboxes: Shares,
}

/// Memory that is given back when this is dropped.
pub struct Reservation {
    _permits: Vec<OwnedSemaphorePermit>,
}

/// A semaphore for each name that has calls in progress.
#[derive(Default)]
struct Shares(Mutex<HashMap<String, Weak<Semaphore>>>);

impl Shares {
    fn get(&self, name: String, bytes: usize) -> Arc<Semaphore> {
        let mut shares = self.0.lock();
        shares.get(&name).and_then(Weak::upgrade).unwrap_or_else(|| {
            let share = Arc::new(Semaphore::new(bytes));
            shares.retain(|_, share| share.strong_count() > 0);
            shares.insert(name, Arc::downgrade(&share));
            share
        })
    }
}

impl Default for Budget {
    fn default() -> Self {
        Self { total: Arc::new(Semaphore::new(TOTAL_BYTES)), teams: Shares::default(), sandboxes: Shares::default() }
    }
}

impl Budget {
    /// Waits in turn for `bytes`, which is at most an object's size.
    pub async fn reserve(&self, grant: &Grant, bytes: usize) -> Result<Reservation> {
        let Grant { namespace, team, id, .. } = grant;
        let shares = [
            self.sandboxes.get(format!("{namespace}/{id}"), SANDBOX_BYTES),
            self.teams.get(format!("{namespace}/{}", team.as_deref().unwrap_or_default()), TEAM_BYTES),
            self.total.clone(),
        ];
        let reserve = async {
            let mut permits = Vec::new();
            for share in shares {
                let permit = share.acquire_many_owned(bytes.clamp(MIN_CALL_BYTES, SANDBOX_BYTES) as u32).await;
                permits.push(permit.expect("no semaphore is closed"));
            }
            Reservation { _permits: permits }
        };
        tokio::time::timeout(MAX_WAIT, reserve).await.map_err(|_| refuse(Code::Unavailable, "the store is busy"))
    }

    pub fn is_idle(&self) -> bool {
        self.total.available_permits() == TOTAL_BYTES
    }
}
