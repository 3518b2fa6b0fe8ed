//! Rules that name hosts, and what policies open for the store and the gateway.

use sandyard_controller::build;
use sandyard_controller::config::{Config, name_servers};
use sandyard_crds::UP_TO_DATE;
use sandyard_protocol::egress::OtherNames;
use serde_json::{Value, json};

use crate::fixtures::{config, plan, plan_with};
use crate::scenario::Scenario;

fn with_gateway() -> Config {
    let store = serde_json::from_value(json!({"service": "sandyard-store"})).unwrap();
    Config { gateway: Some(Default::default()), store, ..config() }
}

fn fenced(allow: Value) -> Value {
    json!({"network": {"egress": "None", "allow": allow}})
}

#[test]
fn hosts_the_store_and_the_gateway_change_no_digest_and_a_hosts_range_opens_nothing() {
    let config = with_gateway();
    let named = plan_with(fenced(json!([{"host": "git.example", "cidr": "10.0.0.0/8"}])), &config).unwrap();
    assert_eq!(named.whole_digest, plan(fenced(json!([]))).unwrap().whole_digest);
    let rules = json!(build::policy(&named, &config))["spec"]["egress"].take();
    let peers = rules.as_array().unwrap().iter().map(|rule| &rule["to"][0]["podSelector"]["matchLabels"]);
    assert_eq!(peers.map(|it| &it["app.kubernetes.io/component"]).collect::<Vec<_>>(), ["store", "egress"]);
    assert!(plan(fenced(json!([{"host": "git.example"}]))).unwrap_err().message.contains("egress.enabled"));
}

#[test]
fn a_new_host_or_header_reaches_a_running_pod_in_its_binding() {
    let mut scenario = Scenario { config: with_gateway(), ..Scenario::new(fenced(json!([]))) };
    scenario.gateway.authority = ["certificate".to_owned()].into();
    scenario.run(0);
    let egress = scenario.binding_spec.egress.clone().unwrap();
    assert_eq!((egress.other_names, egress.authorities.len()), (OtherNames::Refuse, 0));

    scenario.edit(fenced(json!([{"host": "API.example.", "headers": [{"name": "X-Token", "value": "hidden"}]}])));
    scenario.run(1);
    assert_eq!((&scenario.acts[..], scenario.condition(UP_TO_DATE).0), (&["bind", "status"][..], "UpToDate"));
    let egress = scenario.binding_spec.egress.as_ref().unwrap();
    assert!(egress.hosts[0].allows("api.example", 443) && egress.authorities == ["certificate"]);
    assert!(!json!(scenario.binding_spec).to_string().contains("hidden"));

    scenario.change_pod(|pod| pod.is_current = false);
    scenario.run(2);
    assert_eq!(scenario.condition(UP_TO_DATE).0, "RestartNeeded");
}

#[test]
fn a_pod_asks_its_agent_first_and_searches_its_own_namespace() {
    let mut scenario = Scenario::new(json!({}));
    let file =
        "search sandyard-system.svc.cluster.local svc.cluster.local\nnameserver 10.96.0.10\noptions ndots:5 edns0\n";
    (scenario.config.resolv_conf, scenario.config.name_servers) = (file.into(), name_servers(file));
    scenario.run(0);
    let expected = json!({
        "nameservers": ["127.53.0.1", "10.96.0.10"],
        "options": [{"name": "ndots", "value": "5"}, {"name": "edns0"}],
        "searches": ["team.svc.cluster.local", "svc.cluster.local"],
    });
    assert_eq!(
        (&scenario.manifest["spec"]["dnsPolicy"], &scenario.manifest["spec"]["dnsConfig"]),
        (&json!("None"), &expected)
    );
}

#[test]
fn denying_every_address_leaves_no_rule_without_peers() {
    let public = |deny: Value| {
        let plan = plan(json!({"network": {"deny": deny}})).unwrap();
        json!(build::policy(&plan, &config()))["spec"]["egress"][1].clone()
    };
    assert!(
        public(json!(["8.8.8.8"]))["to"][0]["ipBlock"]["except"].as_array().unwrap().contains(&json!("8.8.8.8/32"))
    );
    assert_eq!(public(json!(["0.0.0.0/0"]))["to"][0]["ipBlock"]["cidr"], "::/0");
    assert_eq!(public(json!(["0.0.0.0/0", "::/0"])), json!(null));
}
