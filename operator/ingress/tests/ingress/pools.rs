use std::collections::BTreeSet;
use std::time::Instant;

use sandyard_ingress::fleet::pools::Pools;
use serde_json::json;

fn offer(pools: &Pools, pods: std::ops::Range<usize>) {
    let pods: Vec<_> = pods.map(|index| json!({"name": format!("pod-{index}"), "podIP": "10.0.0.7"})).collect();
    let template = json!({"metadata": {"name": "fleet"}, "spec": {}, "status": {"warmPods": pods}});
    pools.insert(serde_json::from_value(template).unwrap());
}

#[test]
fn two_replicas_that_know_of_each_other_empty_a_pool_without_picking_a_pod_twice() {
    let replicas = ["one", "two"].map(|name| Pools::new(name.into()));
    for pools in &replicas {
        offer(pools, 0..30);
        replicas.iter().for_each(|other| pools.note_replica(&other.replica, Instant::now()));
    }
    let picked: BTreeSet<_> = (0..30).map(|turn| replicas[usize::from(turn % 3 == 0)].pick("fleet").unwrap()).collect();
    assert_eq!(picked.len(), 30);
}

#[test]
fn a_pod_is_picked_again_only_if_no_sandbox_came_to_name_it() {
    let pools = Pools::new("one".into());
    offer(&pools, 0..1);
    assert_eq!((pools.pick("fleet").as_deref(), pools.pick("fleet")), (Some("pod-0"), None));
    pools.put_back("fleet", "pod-0");
    assert_eq!(pools.pick("fleet").as_deref(), Some("pod-0"));

    pools.mark_taken("fleet", "pod-0");
    pools.put_back("fleet", "pod-0");
    offer(&pools, 0..2);
    assert_eq!((pools.pick("fleet").as_deref(), pools.pick("fleet")), (Some("pod-1"), None));
}

#[test]
fn a_sandbox_that_is_seen_after_the_end_of_its_pods_offer_still_finds_the_pod() {
    let pools = Pools::new("one".into());
    offer(&pools, 0..1);
    offer(&pools, 1..2);
    assert_eq!(pools.mark_taken("fleet", "pod-0").map(|(_, pod)| pod.name).as_deref(), Some("pod-0"));
    assert_eq!((pools.pick("fleet").as_deref(), pools.pick("fleet")), (Some("pod-1"), None));
}
