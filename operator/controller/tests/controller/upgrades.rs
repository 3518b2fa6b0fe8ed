//! Pods outlive the controller that made them, so what is written on them must keep its meaning.

use sandyard_controller::plan::digest;
use sandyard_crds::Sandbox;
use serde_json::json;

use crate::fixtures::plan;

#[test]
fn an_upgrade_neither_outdates_pods_nor_renames_their_policy() {
    let sandbox: Sandbox = serde_json::from_str(include_str!("stored/sandbox.json")).unwrap();
    let plan = plan(json!(sandbox.spec.blueprint)).unwrap();
    insta::assert_yaml_snapshot!((plan.restart_digest, plan.whole_digest, plan.network_id));
}

#[test]
fn a_stored_sandbox_is_read_whole() {
    let stored: serde_json::Value = serde_json::from_str(include_str!("stored/sandbox.json")).unwrap();
    let sandbox: Sandbox = serde_json::from_value(stored.clone()).unwrap();
    assert_eq!(json!(sandbox), stored);
}

#[test]
fn the_default_pod_and_its_policy_keep_their_digests() {
    let default = plan(json!({})).unwrap();
    assert_eq!((&*default.restart_digest, &*default.whole_digest), ("90b6fcea2fce", "1ff372fecb52"));
    assert_eq!(default.network_id.unwrap(), "9e55d2f12a59");
    let with_rule = plan(json!({"network": {"allow": [{"cidr": "10.0.5.9/24", "ports": [5432]}]}})).unwrap();
    assert_eq!(with_rule.network_id.unwrap(), "85f9d8cae8df");
}

#[test]
fn a_policy_with_pod_labels_and_no_ports_keeps_its_name() {
    let labels = json!({"app.kubernetes.io/component": "db", "app.kubernetes.io/name": "pg", "to": "x"});
    let allow = json!([{"podLabels": labels}, {"namespace": "data"}]);
    let from = |component: &str, port: u16| {
        let namespace = json!({"matchLabels": {"kubernetes.io/metadata.name": "sandyard-system"}});
        let pods =
            json!({"matchLabels": {"app.kubernetes.io/name": "sandyard", "app.kubernetes.io/component": component}});
        json!({"from": [{"namespaceSelector": namespace, "podSelector": pods}], "ports": [{"protocol": "TCP", "port": port}]})
    };
    let data = json!({"matchLabels": {"kubernetes.io/metadata.name": "data"}});
    let released = json!({
        "policyTypes": ["Ingress", "Egress"],
        "ingress": [from("ingress", 8080), from("controller", 8079)],
        "egress": [
            {"to": [{"podSelector": {"matchLabels": labels}}], "ports": []},
            {"to": [{"namespaceSelector": data, "podSelector": {"matchLabels": {}}}], "ports": []},
        ],
    });
    let plan = plan(json!({"network": {"egress": "None", "allow": allow}})).unwrap();
    assert_eq!(plan.network_id.unwrap(), digest(&released));
}
