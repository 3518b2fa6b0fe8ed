//! Each fault ends with the last whole save, or with an error that names it.

use std::sync::Arc;

use sandyard_protocol::store::Code;

use crate::pod::{Pod, noise};
use crate::store::MemoryStore;

#[test]
fn a_save_that_fails_at_any_call_leaves_the_earlier_one() {
    for code in [Code::Unavailable, Code::Full, Code::Replaced] {
        let (store, mut pod) = (Arc::new(MemoryStore::default()), Pod::plain());
        pod.write("file", "first");
        pod.save(&store).unwrap();
        let first = pod.tree();
        pod.write("file", noise(1, 5 << 20));
        for calls in 0.. {
            store.fail_after(calls, code);
            let outcome = pod.save(&store);
            store.recover();
            let Err(error) = outcome else { break };
            assert_eq!(error.to_string(), format!("{code:?}"));
            assert_eq!(pod.wake(&store).tree(), first);
        }
        assert_eq!(pod.wake(&store).tree(), pod.tree());
    }
}

#[test]
fn what_the_store_has_lost_is_sent_again() {
    let (store, mut pod) = (Arc::new(MemoryStore::default()), Pod::plain());
    pod.write("large", noise(1, 1 << 20));
    pod.save(&store).unwrap();
    store.state().objects.clear();
    pod.write("small", "text");
    pod.save(&store).unwrap();
    assert_eq!(pod.wake(&store).tree(), pod.tree());
}

#[test]
fn damage_to_any_object_fails_the_restore() {
    let (store, mut pod) = (Arc::new(MemoryStore::default()), Pod::plain());
    pod.write("large", noise(1, 5 << 20));
    pod.save(&store).unwrap();
    let ids = Vec::from_iter(store.state().objects.keys().copied());
    assert_eq!(ids.len(), 4);
    let mut next = Pod::plain();
    for id in ids {
        let flip = || store.state().objects.get_mut(&id).unwrap()[40] ^= 1;
        flip();
        let error = next.restore(&store).unwrap_err().to_string();
        assert_eq!(error, format!("the save is damaged: the object {id} does not match its hash"));
        assert_eq!(next.tracker.latest(), None);
        flip();
    }
    next.restore(&store).unwrap();
    assert_eq!(next.tree(), pod.tree());
}
