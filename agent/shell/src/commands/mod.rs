//! Commands on pipes: each is a new process, and a session groups their settings and output.

mod command;
pub mod log;
mod process;
mod recorder;
mod session;

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

pub use command::{Command, Outcome};
use parking_lot::Mutex;
pub use process::{Capture, Printed, Report, Spec, Started};
use sandyard_core::Context;
pub use sandyard_core::process::Stream;
pub use session::{Offsets, Reading, Session, SessionInfo};
use tokio::sync::Semaphore;
use uuid::Uuid;

use crate::{Error, launch};

const DEFAULT_MAX_SESSIONS: usize = 256;
const DEFAULT_IDLE_SECONDS: u64 = 3600;
const MAX_RUNNING: usize = 256;
/// The output kept for all sessions in which nothing runs. Those unused for longest lose theirs first.
const MAX_IDLE_OUTPUT_BYTES: usize = 24 << 20;
/// The same for those in which something runs. A read is a use, so a session that is followed comes last.
const MAX_BUSY_OUTPUT_BYTES: usize = 64 << 20;
/// What a session in which something runs keeps in any case.
const MIN_BUSY_OUTPUT_BYTES: usize = 256 << 10;
/// How much output may come between two checks of those limits, each of which visits every session.
const TRIM_EVERY_BYTES: usize = 256 << 10;

pub type Variables = BTreeMap<String, String>;
/// Sessions with the time since which each was idle, the oldest last.
type Evictions = Vec<(Instant, Weak<Session>)>;

/// What a new session is given. For one that exists, only `user` is looked at.
#[derive(Default)]
pub struct SessionOptions {
    pub id: Option<String>,
    pub directory: Option<PathBuf>,
    pub env: Variables,
    pub user: Option<String>,
    /// A script that is sourced before each command.
    pub prelude: Option<PathBuf>,
}

/// Every session of the sandbox. Cheap to clone.
#[derive(Clone)]
pub struct Commands {
    context: Context,
    sessions: Arc<Mutex<HashMap<String, Arc<Session>>>>,
    /// Every command without a session makes one, so a full table is not searched each time.
    evictions: Arc<Mutex<Evictions>>,
    running: Arc<Semaphore>,
    untrimmed_bytes: Arc<AtomicUsize>,
}

impl Commands {
    pub fn new(context: Context) -> Self {
        let running = Arc::new(Semaphore::new(MAX_RUNNING));
        Self { context, sessions: Arc::default(), evictions: Arc::default(), running, untrimmed_bytes: Arc::default() }
    }

    pub fn context(&self) -> &Context {
        &self.context
    }

    /// Finds or makes a session.
    pub fn open(&self, options: SessionOptions) -> Result<Arc<Session>, Error> {
        let name = launch::session_name(options.id)?;
        let mut sessions = self.sessions.lock();
        if let Some(session) = name.as_ref().and_then(|name| sessions.get(name)) {
            launch::check_user(&self.context, &session.user, options.user.as_deref())?;
            session.touch();
            return Ok(session.clone());
        }
        check_variables(&options.env)?;
        let user = self.context.resolve_user(options.user.as_deref())?;
        self.make_room(&mut sessions)?;
        let directory = options.directory.unwrap_or_else(|| launch::default_directory(&self.context, &user));
        let session = Arc::new(Session::new(name, user, directory, options.env, options.prelude));
        sessions.insert(session.id.clone(), session.clone());
        Ok(session)
    }

    pub fn session(&self, id: &str) -> Result<Arc<Session>, Error> {
        self.sessions.lock().get(id).cloned().inspect(|session| session.touch()).ok_or(Error::NoSession)
    }

    pub fn command(&self, id: &str) -> Result<(Arc<Session>, Arc<Command>), Error> {
        let id = Uuid::try_parse(id).map_err(|_| Error::NoCommand)?;
        let found = self.sessions.lock().values().find_map(|session| Some((session.clone(), session.find(id)?)));
        found.inspect(|(session, _)| session.touch()).ok_or(Error::NoCommand)
    }

    /// Oldest first.
    pub fn list(&self) -> Vec<SessionInfo> {
        let mut sessions = self.sessions.lock();
        self.expire(&mut sessions);
        let mut listed: Vec<_> = sessions.values().map(|session| session.info()).collect();
        listed.sort_by_key(|info| info.created_at);
        listed
    }

    /// Ends a session's running commands, and forgets it.
    pub async fn close(&self, id: &str) -> Result<(), Error> {
        let session = self.sessions.lock().remove(id).ok_or(Error::NoSession)?;
        // In a task of its own, so that a caller who hangs up cannot spare a command the second signal.
        let ending = async move { futures::future::join_all(session.running().iter().map(|it| it.terminate())).await };
        let _ = tokio::spawn(ending).await;
        Ok(())
    }

    pub fn start(&self, session: &Arc<Session>, spec: Spec<'_>) -> Result<Started, Error> {
        check_variables(&spec.env)?;
        let place = self.running.clone().try_acquire_owned();
        let place = place.map_err(|_| Error::Limit { what: "running commands", limit: MAX_RUNNING })?;
        process::start(self, session, spec, place)
    }

    fn make_room(&self, sessions: &mut HashMap<String, Arc<Session>>) -> Result<(), Error> {
        let limit = self.context.setting(&["AIO_BASH_MAX_SESSIONS", "MAX_BASH_SESSIONS"]);
        let limit = limit.unwrap_or(DEFAULT_MAX_SESSIONS);
        if sessions.len() < limit {
            self.expire(sessions);
        }
        while sessions.len() >= limit {
            let full = Error::Limit { what: "command sessions (AIO_BASH_MAX_SESSIONS)", limit };
            if let Some(session) = self.next_to_evict(sessions) {
                sessions.remove(&session.id);
            } else if !self.expire(sessions) && !self.queue_evictions(sessions) {
                let idle = sessions.values().filter_map(|session| Some((session.idle_since()?, session.id.clone())));
                sessions.remove(&idle.min().ok_or(full)?.1);
            }
        }
        Ok(())
    }

    /// Lists the idle sessions that have no name, which make room first. False if there is none.
    fn queue_evictions(&self, sessions: &HashMap<String, Arc<Session>>) -> bool {
        let unnamed = sessions.values().filter(|session| !session.is_named);
        let mut idle = Vec::from_iter(unnamed.filter_map(|it| Some((it.idle_since()?, Arc::downgrade(it)))));
        idle.sort_unstable_by_key(|(since, _)| Reverse(*since));
        let mut evictions = self.evictions.lock();
        *evictions = idle;
        !evictions.is_empty()
    }

    /// A session that was used since it was listed is newer than all that were not, so it is skipped.
    fn next_to_evict(&self, sessions: &HashMap<String, Arc<Session>>) -> Option<Arc<Session>> {
        let mut evictions = self.evictions.lock();
        std::iter::from_fn(|| evictions.pop()).find_map(|(since, session)| {
            let listed = sessions.get(&session.upgrade()?.id)?;
            (listed.idle_since() == Some(since)).then(|| listed.clone())
        })
    }

    /// Forgets the sessions that have been idle for too long. False if there is none.
    fn expire(&self, sessions: &mut HashMap<String, Arc<Session>>) -> bool {
        let seconds = self.context.setting(&["AIO_BASH_SESSION_TIMEOUT_SECS", "BASH_SESSION_TIMEOUT"]);
        let cutoff = Instant::now().checked_sub(Duration::from_secs(seconds.unwrap_or(DEFAULT_IDLE_SECONDS)));
        let before = sessions.len();
        sessions.retain(|_, session| session.idle_since().zip(cutoff).is_none_or(|(since, cutoff)| since > cutoff));
        sessions.len() < before
    }

    /// Counts output that was logged, or that now falls under the limit for idle sessions.
    fn note_output(&self, bytes: usize) {
        if self.untrimmed_bytes.fetch_add(bytes, Ordering::Relaxed) + bytes >= TRIM_EVERY_BYTES {
            self.untrimmed_bytes.store(0, Ordering::Relaxed);
            self.trim_output();
        }
    }

    fn trim_output(&self) {
        let mut sessions: Vec<_> = self.sessions.lock().values().cloned().collect();
        sessions.sort_by_cached_key(|session| Reverse(session.last_used()));
        let (mut idle_room, mut busy_room) = (MAX_IDLE_OUTPUT_BYTES, MAX_BUSY_OUTPUT_BYTES);
        for session in sessions {
            if session.idle_since().is_some() {
                idle_room -= session.shrink_output_to(idle_room);
            } else {
                busy_room = busy_room.saturating_sub(session.shrink_output_to(busy_room.max(MIN_BUSY_OUTPUT_BYTES)));
            }
        }
    }
}

fn check_variables(variables: &Variables) -> Result<(), Error> {
    match variables.iter().find(|(name, value)| name.is_empty() || name.contains(['=', '\0']) || value.contains('\0')) {
        Some((name, _)) => Err(Error::invalid(format!("env cannot hold {name:?}: it is empty, or has `=` or NUL"))),
        None => Ok(()),
    }
}
