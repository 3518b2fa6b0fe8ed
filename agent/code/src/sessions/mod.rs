//! The table of sessions, with its limits. Kernels and Node.js have a pool each, so one id can name one of each.

mod session;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use sandyard_core::Context;
pub use session::{Lease, Session, Snapshot};

use crate::CodeError;
use crate::catalog::RuntimeRequest;
use crate::interpreter::Launch;
use crate::prewarm::PrewarmedKernel;

const MAX_SESSIONS: usize = 20;
const MAX_PERSISTENT_SESSIONS: usize = 100;
const IDLE_TIMEOUT: Duration = Duration::from_secs(30 * 60);
const MAX_ID_BYTES: usize = 256;
const MAX_EXPIRED_IDS: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pool {
    /// Also plain Python, which stands in for one.
    Kernels,
    Node,
    /// Sessions of any language that last until they are deleted. Whoever made them keeps their list.
    Persistent,
}

impl Pool {
    /// Those that `/v1`, `/v2` and MCP show.
    pub const SHOWN: [Self; 2] = [Self::Kernels, Self::Node];

    pub fn of(wanted: RuntimeRequest<'_>) -> Self {
        if matches!(wanted, RuntimeRequest::Node(_)) { Self::Node } else { Self::Kernels }
    }

    pub fn max_sessions(self, context: &Context) -> usize {
        let name = match self {
            Self::Kernels => "AIO_KERNEL_MAX_SESSIONS",
            Self::Node => "AIO_CODE_MAX_SESSIONS",
            Self::Persistent => return MAX_PERSISTENT_SESSIONS,
        };
        context.setting(&[name]).unwrap_or(MAX_SESSIONS)
    }

    pub fn idle_timeout(self, context: &Context) -> Duration {
        let name = if self == Self::Node { "AIO_CODE_SESSION_TIMEOUT_SECS" } else { "AIO_KERNEL_SESSION_TIMEOUT_SECS" };
        context.setting(&[name]).map_or(IDLE_TIMEOUT, |seconds: u32| Duration::from_secs(seconds.into()))
    }
}

/// A session to make.
pub struct SessionOptions {
    pub pool: Pool,
    /// Made up if absent.
    pub id: Option<String>,
    pub launch: Launch,
    pub idle_timeout: Duration,
    /// The caller asked for no session, and may never use this one again. Until it does, the session can be evicted.
    pub evictable: bool,
}

type Table = Mutex<BTreeMap<(Pool, String), Arc<Session>>>;

/// The sessions that ended without being asked to. A caller that comes back to one is told that its variables are gone.
#[derive(Default)]
struct Expired(Mutex<VecDeque<(Pool, String)>>);

impl Expired {
    fn add(&self, session: &Session) {
        let mut ids = self.0.lock();
        if ids.len() == MAX_EXPIRED_IDS {
            ids.pop_front();
        }
        ids.push_back((session.pool, session.id.clone()));
    }

    fn take(&self, pool: Pool, id: &str) -> bool {
        let mut ids = self.0.lock();
        ids.iter()
            .position(|expired| expired.0 == pool && expired.1 == id)
            .and_then(|index| ids.remove(index))
            .is_some()
    }
}

pub struct Sessions {
    context: Context,
    prewarmed: Arc<PrewarmedKernel>,
    table: Arc<Table>,
    expired: Arc<Expired>,
}

impl Sessions {
    pub fn new(context: &Context, prewarmed: Arc<PrewarmedKernel>) -> Self {
        Self { context: context.clone(), prewarmed, table: Arc::default(), expired: Arc::default() }
    }

    pub fn get(&self, pool: Pool, id: &str) -> Result<Arc<Session>, CodeError> {
        self.table.lock().get(&(pool, id.to_owned())).cloned().ok_or_else(|| CodeError::NoSession(id.to_owned()))
    }

    /// The session, kept from expiry and eviction while the lease is held.
    pub fn lease(&self, pool: Pool, id: &str) -> Option<Lease> {
        self.table.lock().get(&(pool, id.to_owned())).map(Session::revisit)
    }

    pub fn list(&self, pools: &[Pool]) -> Vec<Snapshot> {
        let table = self.table.lock();
        table.values().filter(|session| pools.contains(&session.pool)).map(|session| session.snapshot()).collect()
    }

    /// Makes the session unless another call has just done so. The flag is true if this call did.
    pub fn open(&self, plan: SessionOptions) -> Result<(Lease, bool), CodeError> {
        let (pool, id) = (plan.pool, plan.id.clone().unwrap_or_else(|| uuid::Uuid::new_v4().to_string()));
        if id.len() > MAX_ID_BYTES {
            return Err(CodeError::LongId(MAX_ID_BYTES));
        }
        let mut table = self.table.lock();
        if let Some(session) = table.get(&(pool, id.clone())) {
            return Ok((session.revisit(), false));
        }
        let limit = pool.max_sessions(&self.context);
        let peers = || table.values().filter(|session| session.pool == pool);
        if peers().count() >= limit {
            let evictable = peers().filter_map(|session| Some((session.evictable_since()?, session.clone())));
            let what = if pool == Pool::Kernels { "kernel sessions" } else { "sessions" };
            let (_, oldest) = evictable.min_by_key(|(since, _)| *since).ok_or(CodeError::Full { what, limit })?;
            table.remove(&(pool, oldest.id.clone()));
            self.expired.add(&oldest);
            oldest.begin_closing();
        }
        let lease = Session::spawn(id.clone(), plan, self);
        table.insert((pool, id), lease.session().clone());
        Ok((lease, true))
    }

    /// Ends the sessions of `pools`, all or the one named, and gives their number once their processes have gone.
    pub async fn delete(&self, pools: &[Pool], id: Option<&str>) -> usize {
        let chosen = |(pool, name): &(Pool, String), _: &mut _| pools.contains(pool) && id.is_none_or(|id| id == name);
        let removed: Vec<_> = self.table.lock().extract_if(.., chosen).map(|(_, session)| session).collect();
        futures::future::join_all(removed.iter().map(|session| session.close())).await.len()
    }
}
