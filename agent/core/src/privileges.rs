//! Acting as another account, one thread at a time.
//!
//! An agent that starts as root takes the default user's real and effective ids, and keeps 0 as its saved id. So all
//! that it does is done as that user, and a child loses root at `exec`. Linux keeps ids for each thread, so one thread
//! can become another account for a moment. What it opens or starts meanwhile, a thread included, is that account's.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::sync::LazyLock;

use rustix::process::{Gid, Uid, getegid, geteuid, getgroups};
use rustix::thread::{self, CapabilitySet, CapabilitySets};

use crate::User;

const ROOT: Identity = Identity { uid: 0, gid: 0, groups: Vec::new() };

#[derive(PartialEq, Eq)]
struct Identity {
    uid: u32,
    gid: u32,
    groups: Vec<u32>,
}

impl Identity {
    fn current() -> Self {
        Self { uid: geteuid().as_raw(), gid: getegid().as_raw(), groups: current_groups() }
    }

    fn of(user: &User) -> Self {
        Self { uid: user.uid, gid: user.gid, groups: user.groups.clone() }
    }

    fn assume(&self) -> io::Result<()> {
        let (uid, gid) = (Uid::from_raw(self.uid), Gid::from_raw(self.gid));
        thread::set_thread_res_uid(None::<Uid>, Uid::ROOT, None::<Uid>)?;
        thread::set_thread_groups(&Vec::from_iter(self.groups.iter().copied().map(Gid::from_raw)))?;
        thread::set_thread_res_gid(gid, gid, gid)?;
        thread::set_thread_res_uid(uid, uid, Uid::ROOT)?;
        if !uid.is_root() {
            // The guards must be able to end any account's process at once, from any thread.
            let sets = thread::capabilities(None)?;
            thread::set_capabilities(None, CapabilitySets { effective: sets.permitted & CapabilitySet::KILL, ..sets })?;
        }
        Ok(())
    }

    fn enter(&self) -> io::Result<Option<IdentityGuard>> {
        let current = Self::current();
        if !has_root() {
            let refusal = || io::Error::new(io::ErrorKind::PermissionDenied, "only root can change identity");
            return if current.uid == self.uid { Ok(None) } else { Err(refusal()) };
        }
        if current == *self {
            return Ok(None);
        }
        let earlier = IdentityGuard(current);
        self.assume()?;
        Ok(Some(earlier))
    }
}

/// Restores the thread's identity when it is dropped.
struct IdentityGuard(Identity);

impl Drop for IdentityGuard {
    fn drop(&mut self) {
        if let Err(error) = self.0.assume()
            && Identity::current() != self.0
        {
            // The thread would go on to serve other calls as the wrong account.
            tracing::error!(%error, "a thread cannot take its identity back");
            std::process::abort();
        }
    }
}

/// This thread's supplementary groups, in rising order.
pub fn current_groups() -> Vec<u32> {
    let mut groups = Vec::from_iter(getgroups().unwrap_or_default().into_iter().map(Gid::as_raw));
    groups.sort_unstable();
    groups.dedup();
    groups
}

/// Whether the agent can act as any account.
pub fn has_root() -> bool {
    static HAS_ROOT: LazyLock<bool> = LazyLock::new(|| {
        let needed = CapabilitySet::SETUID | CapabilitySet::SETGID;
        thread::capabilities(None).is_ok_and(|sets| sets.permitted.contains(needed))
    });
    *HAS_ROOT
}

/// Switches this thread to `user`, keeping root as its saved id. Threads that it starts later inherit that.
pub fn become_user(user: &User) -> io::Result<()> {
    Identity::of(user).assume()
}

/// Runs `work` on this thread as `user`. Without root, that must be the agent's own account.
pub fn as_user<T>(user: &User, work: impl FnOnce() -> T) -> io::Result<T> {
    let _earlier = Identity::of(user).enter()?;
    Ok(work())
}

pub fn as_root<T>(work: impl FnOnce() -> T) -> io::Result<T> {
    let _earlier = enter_root()?;
    Ok(work())
}

/// Runs `work` as root if the agent has root, and otherwise as the agent.
pub fn with_root_if_any<T>(work: impl FnOnce() -> T) -> T {
    let _earlier = enter_root();
    work()
}

/// Makes this thread root permanently, if the agent has root.
pub fn keep_root() {
    if has_root()
        && !geteuid().is_root()
        && let Err(error) = ROOT.assume()
    {
        tracing::warn!(%error, "a thread cannot become root");
    }
}

fn enter_root() -> io::Result<Option<IdentityGuard>> {
    if geteuid().is_root() { Ok(None) } else { ROOT.enter() }
}

/// Runs `work` as the account of a process. In a container even root may not read another's open files in `/proc`.
pub fn as_owner_of<T>(pid: u32, work: impl FnOnce() -> T) -> T {
    let folder = has_root().then(|| std::fs::metadata(format!("/proc/{pid}")).ok()).flatten();
    let other = folder.filter(|it| (it.uid(), it.gid()) != (geteuid().as_raw(), getegid().as_raw()));
    let _earlier = other.map(|it| Identity { uid: it.uid(), gid: it.gid(), groups: Vec::new() }.enter());
    work()
}
