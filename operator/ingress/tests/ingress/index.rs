use std::time::Duration;

use sandyard_crds::Phase;
use sandyard_ingress::address::HostId;
use sandyard_ingress::index::{Index, Locator};
use sandyard_ingress::record::Record;
use serde_json::{Value, json};
use tokio::time::Instant;

pub fn record(key: &str, uid: &str, spec: Value, status: Value) -> Record {
    let (namespace, name) = key.split_once('/').unwrap();
    let metadata = json!({
        "namespace": namespace,
        "name": name,
        "uid": uid,
        "creationTimestamp": "2026-01-01T00:00:00Z",
        "labels": {"sandyard.dev/team": "blue"},
        "annotations": {"sandyard.dev/session": name},
    });
    let stored = serde_json::from_value(json!({"metadata": metadata, "spec": spec, "status": status})).unwrap();
    Record::read(&stored, namespace == "fleet")
}

fn plain(key: &str, uid: &str) -> Record {
    record(key, uid, json!({}), json!({}))
}

#[test]
fn fields_of_the_wrong_type_spoil_nothing_else() {
    let status = json!({"phase": "Running", "conditions": "none", "podIP": 7, "keyDigest": "ab".repeat(32)});
    let read = record("fleet/box", "1", json!({"resources": [1], "idleTimeout": 15}), status);
    assert_eq!((read.phase, read.digest.is_some(), read.can_sleep), (Phase::Running, true, false));
}

#[test]
fn a_sandbox_can_sleep_by_its_template_unless_it_says_never() {
    let status = json!({"template": {"idleTimeout": "15m"}});
    assert!(record("a/box", "1", json!({}), status.clone()).can_sleep);
    assert!(!record("a/box", "1", json!({"idleTimeout": "never"}), status).can_sleep);
}

#[test]
fn a_new_sandbox_of_the_same_name_does_not_inherit_the_host() {
    let index = Index::default();
    index.insert(plain("a/box", "old"), 0);
    index.insert(plain("a/box", "new"), 0);
    assert!(index.get(Locator::Id(HostId::of("old"))).is_none());
    assert_eq!(&*index.get(Locator::Id(HostId::of("new"))).unwrap().uid, "new");
}

#[test]
fn a_listing_drops_missed_deletions_of_its_own_namespace_only() {
    let index = Index::default();
    for key in ["a/gone", "a/kept", "b/other"] {
        index.insert(plain(key, key), 1);
    }
    index.insert(plain("a/kept", "a/kept"), 2);
    index.retain_listed(Some("a"), 2);
    assert_eq!(["a/gone", "a/kept", "b/other"].map(|key| index.get(Locator::Key(key)).is_some()), [false, true, true]);
}

#[test]
fn a_team_is_its_labelled_sandboxes_in_the_fleets_namespace_ranked_by_arrival() {
    let index = Index::default();
    for key in ["fleet/one", "elsewhere/forged", "fleet/two", "fleet/one"] {
        index.insert(plain(key, key), 0);
    }
    let ranks: Vec<_> =
        index.team("blue").iter().map(|sandbox| sandbox.member.as_ref().unwrap().place.sandboxes).collect();
    assert_eq!(ranks, [1, 2]);
}

#[test]
fn a_sandbox_that_grows_goes_to_the_end_of_its_teams_queue_for_that_resource() {
    let index = Index::default();
    let put =
        |key, cpu: &str| index.insert(record(key, key, json!({"resources": {"limits": {"cpu": cpu}}}), json!({})), 0);
    let places = || -> Vec<_> {
        index
            .team("blue")
            .iter()
            .map(|it| it.member.as_ref().unwrap().place)
            .map(|it| (it.sandboxes, it.millicores))
            .collect()
    };
    put("fleet/a", "1");
    put("fleet/b", "2");
    put("fleet/a", "1000m");
    assert_eq!(places(), [(1, 1000), (2, 3000)]);
    put("fleet/a", "4");
    assert_eq!(places(), [(1, 6000), (2, 3000)]);
    index.remove("fleet/b");
    assert_eq!(index.meter("blue").held.millicores, 4000);
}

#[test]
fn a_pause_counts_from_its_time() {
    let is_paused = |pause| {
        let read = record("fleet/box", "1", json!({"pause": pause}), json!({}));
        assert_eq!(read.paused, read.suspended);
        read.paused
    };
    let pauses = [json!(null), json!({}), json!({"at": "2020-01-01T00:00:00Z"}), json!({"at": "2999-01-01T00:00:00Z"})];
    assert_eq!(pauses.map(is_paused), [false, true, true, false]);
}

#[tokio::test]
async fn a_waiter_is_woken_by_the_sandbox_it_waits_for() {
    let index = Index::default();
    let deadline = Instant::now() + Duration::from_secs(60);
    let waiting = index.wait_until(Locator::Id(HostId::of("1")), deadline, |found| found.is_some());
    let (found, _) = tokio::join!(biased; waiting, async { index.insert(plain("a/box", "1"), 0) });
    assert!(found.is_some() && Instant::now() < deadline);
}

#[test]
fn a_provisional_record_never_replaces_what_the_watch_has_brought_since() {
    let index = Index::default();
    let first = index.insert(plain("a/box", "first"), 0);
    index.remove("a/box");
    index.replace(&first, plain("a/box", "first"));
    assert_eq!(index.count(), 0);

    let second = index.insert(plain("a/box", "second"), 0);
    index.replace(&first, plain("a/box", "first"));
    assert_eq!(&*index.get(Locator::Key("a/box")).unwrap().uid, "second");
    index.replace(&second, plain("a/box", "third"));
    assert_eq!(&*index.get(Locator::Key("a/box")).unwrap().uid, "third");
}
