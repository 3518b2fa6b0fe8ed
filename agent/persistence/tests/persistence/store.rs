//! A store in memory that keeps the rules of the real one, and can be made to fail.

use std::collections::HashMap;

use bytes::Bytes;
use parking_lot::{Mutex, MutexGuard};
use sandyard_persistence::Store;
use sandyard_protocol::store::{Code, Commit, ObjectId, Refusal};
use sandyard_snapshot::Hash;

#[derive(Default)]
pub struct MemoryStore(Mutex<State>);

#[derive(Default)]
pub struct State {
    pub objects: HashMap<ObjectId, Vec<u8>>,
    pub latest: Option<ObjectId>,
    pub calls: usize,
    pub uploaded_bytes: usize,
    pub downloaded_bytes: usize,
    /// Every call after this many is refused with this code.
    pub fails_after: Option<(usize, Code)>,
    /// The next commit is taken, and its answer is lost.
    pub loses_answer: bool,
}

impl MemoryStore {
    /// Calls wait while it is held.
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock()
    }

    pub fn fail_after(&self, calls: usize, code: Code) {
        let mut state = self.state();
        state.fails_after = Some((state.calls + calls, code));
    }

    pub fn recover(&self) {
        let mut state = self.state();
        (state.fails_after, state.loses_answer) = (None, false);
    }

    fn call(&self) -> Result<MutexGuard<'_, State>, Refusal> {
        let mut state = self.state();
        state.calls += 1;
        match state.fails_after {
            Some((calls, code)) if state.calls > calls => Err(refusal(code, Vec::new())),
            _ => Ok(state),
        }
    }
}

fn refusal(code: Code, missing: Vec<ObjectId>) -> Refusal {
    Refusal { code, message: format!("{code:?}"), missing }
}

impl Store for MemoryStore {
    fn put(&self, id: ObjectId, bytes: Bytes) -> Result<(), Refusal> {
        assert_eq!(Hash::of(&bytes).0, id.0);
        let mut state = self.call()?;
        state.uploaded_bytes += bytes.len();
        state.objects.insert(id, bytes.to_vec());
        Ok(())
    }

    fn get(&self, id: ObjectId, bytes: &mut Vec<u8>) -> Result<(), Refusal> {
        let mut state = self.call()?;
        bytes.clone_from(state.objects.get(&id).ok_or_else(|| refusal(Code::Missing, vec![id]))?);
        state.downloaded_bytes += bytes.len();
        Ok(())
    }

    fn commit(&self, commit: &Commit) -> Result<(), Refusal> {
        let mut state = self.call()?;
        let named = Vec::from_iter(commit.objects.iter().copied().chain([commit.manifest]));
        let missing = Vec::from_iter(named.iter().copied().filter(|id| !state.objects.contains_key(id)));
        if !missing.is_empty() {
            return Err(refusal(Code::Missing, missing));
        }
        state.objects.retain(|id, _| named.contains(id));
        state.latest = Some(commit.manifest);
        if std::mem::take(&mut state.loses_answer) { Err(refusal(Code::Unavailable, Vec::new())) } else { Ok(()) }
    }
}
