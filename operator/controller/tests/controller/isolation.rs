//! What probes show of network policies, and what a sandbox does about it.

use sandyard_controller::build;
use sandyard_controller::cluster::Name;
use sandyard_controller::facts::PodFacts;
use sandyard_controller::isolation::{Findings, Isolation, Outcome, Recorded, allows_egress};
use sandyard_controller::problem::Problem;
use sandyard_crds::{ISOLATED, READY, Reason};
use serde_json::{Value, json};

use crate::fixtures::{at, config, plan};
use crate::scenario::Scenario;

/// A pod's node is the first letter of its name.
fn pod(name: &str) -> PodFacts {
    PodFacts { name: name.into(), uid: name.into(), node: name[..1].into(), ..PodFacts::default() }
}

fn record(findings: &mut Findings, name: &str, outcome: Outcome, second: i64) -> (Isolation, Recorded) {
    let recorded = findings.record(&Name::new("team", name), &pod(name), outcome, false, at(second));
    (findings.of("team", &pod(name)), recorded)
}

#[test]
fn a_policy_gets_time_unless_the_cluster_is_known_to_enforce_none() {
    let mut findings = Findings::default();
    assert_eq!(record(&mut findings, "a1", Outcome::Open, 0).0, Isolation::Unknown);
    assert_eq!(record(&mut findings, "a1", Outcome::Open, 9).0, Isolation::Unknown);
    assert_eq!(record(&mut findings, "a1", Outcome::Open, 10).0, Isolation::NotEnforced);
    assert_eq!(record(&mut findings, "a2", Outcome::Open, 11).0, Isolation::NotEnforced);
    assert_eq!(record(&mut findings, "b1", Outcome::Open, 11).0, Isolation::NotEnforced);

    let (verdict, recorded) = record(&mut findings, "a1", Outcome::Blocked, 20);
    assert_eq!((verdict, recorded.contradicted), (Isolation::Enforced, vec![Name::new("team", "a2")]));
    for name in ["a3", "c1"] {
        assert_eq!(record(&mut findings, name, Outcome::Open, 30).0, Isolation::Unknown);
        assert_eq!(record(&mut findings, name, Outcome::Open, 49).0, Isolation::Unknown);
    }
}

#[test]
fn one_open_pod_does_not_shorten_the_wait_beside_an_isolated_one() {
    let mut findings = Findings::default();
    record(&mut findings, "a1", Outcome::Blocked, 0);
    record(&mut findings, "a2", Outcome::Open, 0);
    assert_eq!(record(&mut findings, "a2", Outcome::Open, 20).1.contradicted, [Name::new("team", "a1")]);
    // The two must not keep doubting each other.
    assert_eq!(record(&mut findings, "a1", Outcome::Blocked, 20).1.contradicted, []);
    assert_eq!(record(&mut findings, "a3", Outcome::Open, 21).0, Isolation::Unknown);
}

#[test]
fn silence_on_both_ports_proves_nothing_and_a_verdict_is_for_one_pod() {
    let (mut findings, problem) = (Findings::default(), Problem::new(Reason::AgentUnreachable, "no answer"));
    assert_eq!(record(&mut findings, "a1", Outcome::Failed(problem.clone()), 0).0, Isolation::Unknown);
    assert_eq!(record(&mut findings, "a1", Outcome::Failed(problem.clone()), 10).0, Isolation::Unreachable(problem));
    record(&mut findings, "a1", Outcome::Blocked, 11);
    assert_eq!(findings.of("team", &PodFacts { uid: "another".into(), ..pod("a1") }), Isolation::Unknown);
}

fn explicit_networks() -> [Value; 2] {
    [json!({"network": {"egress": "None"}}), json!({"network": {"allow": [{"namespace": "data"}]}})]
}

#[test]
fn no_pod_is_bound_before_its_policy_has_been_tried() {
    let mut scenario = Scenario { isolation: Isolation::Unknown, ..Scenario::new(json!({})) };
    scenario.run(0);
    assert_eq!((scenario.condition(READY).0, scenario.acts.contains(&"bind")), ("Starting", false));
    scenario.isolation = Isolation::Enforced;
    scenario.run(1);
    assert_eq!((&scenario.acts[..], scenario.condition(ISOLATED).0), (&["bind", "status"][..], "Isolated"));
}

#[test]
fn a_sandbox_that_relies_on_its_policy_does_not_start_without_it() {
    for spec in explicit_networks() {
        for reason in ["NetworkPolicyNotEnforced", "NetworkPolicyDisabled"] {
            let mut scenario = Scenario { isolation: Isolation::NotEnforced, ..Scenario::new(spec.clone()) };
            scenario.config.network_policy.take_if(|_| reason == "NetworkPolicyDisabled");
            scenario.run(0);
            assert_eq!((scenario.condition(READY).0, scenario.acts.contains(&"bind")), (reason, false));
            assert!(scenario.condition(READY).1.contains("networkPolicy.acceptUnenforced"));

            scenario.config.accept_unenforced = true;
            scenario.run(1);
            assert_eq!((scenario.status().is_ready(), scenario.condition(ISOLATED).0), (true, reason));
        }
    }
}

#[test]
fn any_other_sandbox_starts_and_says_so() {
    let mut scenario = Scenario { isolation: Isolation::NotEnforced, ..Scenario::new(json!({})) };
    scenario.run(0);
    assert_eq!((scenario.status().is_ready(), scenario.condition(ISOLATED).0), (true, "NetworkPolicyNotEnforced"));
    assert!(scenario.binding_spec.info.network.unwrap().contains("any other pod"));
}

#[test]
fn a_running_sandbox_outlasts_a_new_leader_and_a_bad_finding() {
    let [spec, _] = explicit_networks();
    let mut scenario = Scenario::started(spec, None);
    scenario.isolation = Isolation::Unknown;
    scenario.run(1);
    assert_eq!(scenario.acts, [""; 0]);
    scenario.isolation = Isolation::NotEnforced;
    scenario.run(2);
    assert_eq!((scenario.status().is_ready(), scenario.condition(ISOLATED).0), (true, "NetworkPolicyNotEnforced"));
    scenario.edit(json!({"suspended": true}));
    scenario.run(3);
    assert_eq!(scenario.status().condition(ISOLATED), None);
}

#[test]
fn a_pod_that_has_not_served_is_not_moved_to_another_policy() {
    let mut scenario = Scenario { isolation: Isolation::Unknown, ..Scenario::new(json!({})) };
    scenario.run(0);
    scenario.edit(json!({"network": {"egress": "None"}}));
    scenario.run(1);
    assert!(scenario.acts.contains(&"delete pod") && !scenario.acts.contains(&"patch pod"));
}

#[test]
fn a_connection_to_the_controller_is_a_leak_unless_a_rule_allows_it() {
    for (network, controller, is_allowed) in [
        (json!({}), "10.244.0.5:40000", false),
        (json!({"egress": "None"}), "203.0.114.5:40000", false),
        (json!({}), "203.0.114.5:40000", true),
        (json!({}), "[fd00::5]:40000", false),
        (json!({}), "[64:ff9b::203.0.114.5]:40000", true),
        (json!({}), "[64:ff9b::10.244.0.5]:40000", false),
        (json!({}), "[64:ff9b::169.254.0.5]:40000", false),
        (json!({"deny": ["203.0.114.0/24"]}), "[64:ff9b::203.0.114.5]:40000", false),
        (json!({"deny": ["0.0.0.0/0"]}), "[64:ff9b::203.0.114.5]:40000", false),
        (json!({"allow": [{"cidr": "10.0.0.0/8"}]}), "10.244.0.5:40000", true),
        (json!({"allow": [{"cidr": "10.0.0.0/8", "ports": [5432]}]}), "10.244.0.5:40000", false),
        (json!({"allow": [{"cidr": "10.0.0.0/16"}]}), "10.244.0.5:40000", false),
        (json!({"allow": [{"namespace": "system"}]}), "10.244.0.5:40000", true),
        (json!({"allow": [{"namespace": "data"}]}), "10.244.0.5:40000", false),
        (json!({"allow": [{"podLabels": {"app": "db"}}]}), "10.244.0.5:40000", false),
    ] {
        let policy = build::policy(&plan(json!({"network": network})).unwrap(), &config()).unwrap();
        assert_eq!(allows_egress(&policy, controller.parse().unwrap(), "system"), is_allowed, "{network} {controller}");
    }
}
