//! The cache under watches that lag, answers that come late, and lists that start over.

use std::collections::HashSet;
use std::sync::Arc;

use k8s_openapi::api::core::v1::Pod;
use parking_lot::Mutex;
use sandyard_controller::cluster::{Cache, Cached, Name, Parsed, Reference, relation};
use sandyard_controller::facts::PodFacts;
use sandyard_crds::Sandbox;
use serde_json::{Value, json};

/// With each change as `old>new`, by version.
fn cache() -> (Cache<PodFacts>, Arc<Mutex<Vec<String>>>) {
    let no_server =
        tower::service_fn(async |_| Err::<http::Response<kube::client::Body>, _>(std::io::Error::other("unused")));
    let changes = Arc::<Mutex<Vec<String>>>::default();
    let log = changes.clone();
    let cache = Cache::new(&kube::Client::new(no_server, "team"), move |_, old: Option<&PodFacts>, new| {
        let [old, new] = [old, new].map(|pod| pod.map_or("", |pod| pod.version.as_str()));
        log.lock().push(format!("{old}>{new}"));
    });
    (cache, changes)
}

fn pod(namespace: &str, version: u64, owner: &str) -> Pod {
    let owner = json!({"apiVersion": "v1", "kind": "Sandbox", "name": owner, "uid": owner, "controller": true});
    let metadata = json!({"name": "pod", "namespace": namespace, "resourceVersion": version.to_string(), "ownerReferences": [owner]});
    serde_json::from_value(json!({"metadata": metadata})).unwrap()
}

fn version(cache: &Cache<PodFacts>, namespace: &str) -> Option<String> {
    cache.get(&Name::new(namespace, "pod")).map(|pod| pod.version.clone())
}

#[tokio::test]
async fn a_lagging_watch_neither_undoes_nor_repeats_our_own_write() {
    let (cache, changes) = cache();
    cache.apply_response(pod("team", 10, "a"));
    // An earlier pod of that name comes and goes.
    cache.apply_event("", pod("team", 8, "a"), false);
    cache.apply_event("", pod("team", 9, "a"), true);
    cache.apply_event("", pod("team", 10, "a"), false);
    cache.apply_event("", pod("team", 11, "a"), false);
    assert_eq!(*changes.lock(), [">10", "10>11"]);
}

#[tokio::test]
async fn a_late_answer_does_not_bring_back_what_was_deleted() {
    for scope in ["", "team"] {
        let (cache, _) = cache();
        cache.apply_event(scope, pod("team", 5, "a"), false);
        cache.apply_event(scope, pod("team", 7, "a"), true);
        cache.apply_response(pod("team", 6, "a"));
        assert_eq!(version(&cache, "team"), None);
    }
}

#[tokio::test]
async fn one_namespaces_watch_says_nothing_of_another() {
    let (cache, _) = cache();
    cache.apply_event("other", pod("other", 50, "a"), false);
    cache.apply_response(pod("team", 6, "a"));
    cache.finish_list("other", &HashSet::new());
    assert_eq!((version(&cache, "team"), version(&cache, "other")), (Some("6".into()), None));
}

#[tokio::test]
async fn a_list_wins_even_when_versions_have_gone_back() {
    let (cache, changes) = cache();
    cache.apply_event("", pod("gone", 90, "a"), false);
    cache.apply_event("", pod("team", 91, "a"), false);
    cache.apply_listed(pod("team", 3, "a"));
    cache.finish_list("", &HashSet::from([Name::new("team", "pod")]));
    cache.apply_response(pod("team", 4, "a"));
    assert_eq!(*changes.lock(), [">90", ">91", "91>3", "90>", "3>4"]);
}

#[tokio::test]
async fn the_index_follows_each_change() {
    let (cache, _) = cache();
    let counts = || ["a", "b"].map(|owner| cache.referrers(Reference::new(relation::OWNER, "team", owner)).len());
    cache.apply_response(pod("other", 1, "b"));
    cache.apply_response(pod("team", 2, "a"));
    assert_eq!(counts(), [1, 0]);
    cache.apply_response(pod("team", 3, "b"));
    assert_eq!(counts(), [0, 1]);
    cache.forget(&Name::new("team", "pod"));
    assert!(!cache.is_referenced(Reference::new(relation::OWNER, "team", "b")));
}

#[test]
fn a_cached_sandbox_reads_back_whole() {
    let mut stored: Value = serde_json::from_str(include_str!("stored/sandbox.json")).unwrap();
    for time in ["2027-01-15T08:00:00Z", "2027-01-15T08:00:00.9Z", "0000-01-01T00:00:00+01:00"] {
        stored["status"]["wakeRequestedAt"] = time.into();
        let cached = Parsed::<Sandbox>::project(serde_json::from_value(stored.clone()).unwrap()).valid().unwrap();
        let direct: Sandbox = serde_json::from_value(stored.clone()).unwrap();
        assert_eq!(*cached, direct);
    }
}
