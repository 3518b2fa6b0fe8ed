//! Which sandboxes a caller can see, and which one an id means. Every route and tool asks here.

use std::sync::Arc;

use tokio::time::Instant;

use super::{Team, member};
use crate::fleet::session::Session;
use crate::hold;
use crate::index::Locator;
use crate::record::Record;
use crate::refusal::{Cause, Refusal};

impl Team {
    /// Oldest first. Those of the same second are in the order of their names.
    pub fn list(&self) -> Vec<Arc<Record>> {
        let mut sandboxes = self.gateway.index.team(&self.name);
        sandboxes.retain(|sandbox| self.may_see(sandbox));
        sandboxes.sort_by_key(|sandbox| member(sandbox).created_at);
        sandboxes
    }

    /// A session sees its own sandbox and those that it made.
    pub(super) fn may_see(&self, sandbox: &Record) -> bool {
        let member = member(sandbox);
        self.confined_to().is_none_or(|name| *member.session == *name || member.made_by.as_deref() == Some(name))
    }

    /// The caller's session, unless it may reach all that its team has.
    pub(super) fn confined_to(&self) -> Option<&str> {
        self.caller.as_ref().filter(|_| !self.sees_whole_team).map(Session::as_str)
    }

    /// By session name, Sandbox name or host label. No id is made that has two meanings, but one may be stored.
    pub async fn find(&self, id: &str) -> Result<Option<Arc<Record>>, Refusal> {
        let named = self.named(id);
        let of_session = if named.is_some() { self.indexed(id) } else { self.of_session(id).await };
        match (of_session, named) {
            (Some(one), Some(other)) => {
                let (one, other) = (one.namespace_and_name().1, &member(&other).session);
                Err(Refusal::new(Cause::Conflict, format!("{id:?} is one sandbox's id and another's resource name"))
                    .hint(format!("call the first {one:?} and the second {other:?}")))
            }
            (of_session, named) => Ok(of_session.or(named)),
        }
    }

    /// By the Sandbox's name or host label.
    pub(super) fn named(&self, id: &str) -> Option<Arc<Record>> {
        let has_name = |sandbox: &Arc<Record>| *sandbox.label == *id || sandbox.namespace_and_name().1 == id;
        self.gateway.index.team(&self.name).into_iter().find(has_name).filter(|sandbox| self.may_see(sandbox))
    }

    pub async fn of_session(&self, name: &str) -> Option<Arc<Record>> {
        let key = self.key(&Session::new(name.as_bytes()).ok()?);
        // Another replica may have made it a moment ago.
        let deadline = Instant::now() + hold::INDEX_LAG / 4;
        self.gateway.index.wait_until(Locator::Key(&key), deadline, |found| found.is_some()).await;
        self.indexed(name)
    }

    pub fn indexed(&self, name: &str) -> Option<Arc<Record>> {
        let session = Session::new(name.as_bytes()).ok()?;
        let found = self.gateway.index.get(Locator::Key(&self.key(&session)))?;
        (self.owns(&found, &session) && self.may_see(&found)).then_some(found)
    }

    pub(super) fn key(&self, session: &Session) -> String {
        [&self.fleet.namespace, "/", &session.sandbox_name(&self.name)].concat()
    }

    pub(super) fn owns(&self, sandbox: &Record, session: &Session) -> bool {
        sandbox.member.as_ref().is_some_and(|member| *member.team == *self.name && *member.session == *session.as_str())
    }
}
