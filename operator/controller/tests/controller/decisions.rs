//! Deadlines and changes, decided at chosen times.

use std::sync::Arc;

use sandyard_controller::facts::{PodFacts, PodState};
use sandyard_controller::problem::Problem;
use sandyard_crds::{Phase, READY, Reason, UP_TO_DATE};
use serde_json::json;

use crate::fixtures::{at, template};
use crate::scenario::Scenario;

#[test]
fn a_settled_sandbox_needs_nothing() {
    let mut scenario = Scenario::started(json!({}), None);
    scenario.run(100);
    assert_eq!(scenario.acts, [""; 0]);
    scenario.run(10_000);
    assert_eq!(scenario.acts, ["ask"]);
}

#[test]
fn ttl_counts_from_creation_and_can_be_extended() {
    let mut scenario = Scenario::started(json!({"ttl": "90s"}), None);
    assert_eq!(scenario.run(89), Some(90));
    scenario.edit(json!({"ttl": "2m"}));
    assert_eq!(scenario.run(90), Some(120));
    assert_eq!(scenario.status().expires_at.as_ref().unwrap().0, at(120));
    scenario.run(120);
    assert_eq!(scenario.acts, ["expire"]);
}

#[test]
fn editing_or_deleting_the_template_moves_no_deadline_and_kills_no_pod() {
    let mut scenario = Scenario::started(json!({"template": "pool"}), Some(template(json!({"ttl": "1h"}))));
    for later in [Some(template(json!({"ttl": "5s", "image": "other"}))), None] {
        scenario.template = later;
        scenario.run(60);
        assert!(scenario.status().is_ready() && !scenario.acts.contains(&"delete pod"));
        assert_eq!(scenario.status().expires_at.as_ref().unwrap().0, at(3600));
        assert_eq!(scenario.status().condition(UP_TO_DATE).unwrap().reason, "RestartNeeded");
    }
}

#[test]
fn never_sets_aside_the_templates_duration() {
    let scenario = Scenario::started(json!({"template": "pool", "ttl": "never"}), Some(template(json!({"ttl": "1h"}))));
    assert_eq!(scenario.status().expires_at, None);
}

#[test]
fn use_postpones_sleep_without_a_write() {
    let mut scenario = Scenario::started(json!({"workspace": {}, "idleTimeout": "10s"}), None);
    scenario.last_used = 7;
    assert_eq!((scenario.run(10), &scenario.acts[..]), (Some(17), &["ask"][..]));
    scenario.run(17);
    assert_eq!(scenario.acts, ["ask", "status", "delete pod", "status"]);
    assert!(scenario.status().is_asleep() && scenario.status().phase == Some(Phase::Suspended));
}

#[test]
fn a_sleeping_sandbox_is_deleted_unless_a_wake_came_first() {
    let mut scenario = Scenario::started(json!({"workspace": {}, "idleTimeout": "10s", "deleteAfterIdle": "1m"}), None);
    assert_eq!(scenario.run(10), Some(60));
    scenario.run(60);
    assert_eq!(scenario.acts, ["expire"]);
    scenario.sandbox.status.as_mut().unwrap().wake_requested_at = scenario.sandbox.metadata.creation_timestamp.clone();
    assert_eq!(scenario.run(60), Some(70));
    assert!(scenario.status().is_ready() && scenario.status().wake_requested_at.is_none());
}

#[test]
fn a_wake_for_a_running_pod_binds_it_again() {
    let mut scenario = Scenario::started(json!({"workspace": {}, "idleTimeout": "10s"}), None);
    scenario.sandbox.status.as_mut().unwrap().wake_requested_at = scenario.sandbox.metadata.creation_timestamp.clone();
    assert_eq!((scenario.run(30), &scenario.acts[..]), (Some(40), &["bind", "status"][..]));
}

#[test]
fn a_pod_with_no_workspace_never_sleeps() {
    let mut scenario = Scenario::started(json!({}), None);
    scenario.edit(json!({"workspace": {}, "idleTimeout": "10s"}));
    scenario.run(1000);
    assert!(scenario.status().is_ready());
    assert_eq!(scenario.status().condition(UP_TO_DATE).unwrap().reason, "RestartNeeded");
}

#[test]
fn a_workspace_stays_when_the_spec_stops_asking_for_one() {
    let mut scenario = Scenario::started(json!({"workspace": {}}), None);
    let claim = scenario.pod.take().unwrap().claim.clone();
    scenario.edit(json!({}));
    scenario.run(5);
    assert!(claim.is_some() && scenario.pod.unwrap().claim == claim);
}

#[test]
fn a_bad_edit_leaves_a_running_sandbox_ready() {
    let mut scenario = Scenario::started(json!({}), None);
    scenario.edit(json!({"allowRoot": true}));
    scenario.run(5);
    assert!(scenario.status().is_ready());
    assert_eq!(scenario.status().condition(UP_TO_DATE).unwrap().reason, "InvalidSpec");
}

#[test]
fn a_sandbox_that_served_while_not_ready_is_not_taken_for_unused() {
    let mut scenario = Scenario::started(json!({"workspace": {}, "deleteAfterIdle": "1h"}), None);
    let stuck = PodState::Stuck(Problem::new(Reason::NodeNotReady, ""));
    scenario.pod = scenario.pod.take().map(|pod| Arc::new(PodFacts { state: stuck, ..(*pod).clone() }));
    scenario.run(10);
    scenario.edit(json!({"workspace": {}, "deleteAfterIdle": "1h", "suspended": true}));
    assert_eq!(scenario.run(7200), Some(10_800));
}

#[test]
fn naming_another_template_leaves_the_old_ones_deadline_behind() {
    let mut scenario = Scenario::started(json!({"template": "pool"}), Some(template(json!({"ttl": "1h"}))));
    scenario.edit(json!({"template": "missing"}));
    scenario.template = None;
    scenario.run(5);
    assert_eq!(scenario.status().expires_at, None);
    assert_eq!(scenario.status().condition(UP_TO_DATE).unwrap().reason, "TemplateNotFound");
}

#[test]
fn a_refused_policy_keeps_no_variable_from_a_running_pod() {
    let mut scenario = Scenario::started(json!({}), None);
    scenario.has_policy = false;
    scenario.edit(json!({"deleteAfterIdle": "1d"}));
    scenario.run(5);
    assert!(scenario.acts.contains(&"bind") && scenario.status().is_ready());
    assert_eq!(scenario.status().condition(UP_TO_DATE).unwrap().reason, "QuotaExceeded");
}

#[test]
fn pods_that_keep_ending_are_replaced_ever_more_slowly() {
    let mut scenario = Scenario::started(json!({}), None);
    scenario.pod = None;
    (0..4).for_each(|_| scenario.history.note_ended_pod("Evicted", at(100)));
    assert_eq!(scenario.run(100), Some(108));
    assert_eq!(scenario.status().condition(READY).unwrap().message, "its pods keep ending: Evicted");
    scenario.run(108);
    assert!(scenario.status().is_ready());
}

#[test]
fn retain_is_heeded_before_an_expiry_and_beside_a_bad_field() {
    let mut scenario = Scenario::started(json!({"workspace": {}}), None);
    scenario.edit(json!({"workspace": {"retain": true}, "ttl": "5s", "allowRoot": true}));
    scenario.run(60);
    assert_eq!(scenario.acts, ["patch claim", "expire"]);
}

#[test]
fn a_sleeping_sandbox_wakes_after_its_template_has_lost_the_workspace() {
    let mut scenario =
        Scenario::started(json!({"template": "pool", "idleTimeout": "10s"}), Some(template(json!({"workspace": {}}))));
    scenario.run(10);
    scenario.template = Some(template(json!({})));
    scenario.sandbox.status.as_mut().unwrap().wake_requested_at = scenario.sandbox.metadata.creation_timestamp.clone();
    scenario.run(20);
    assert!(scenario.status().is_ready() && scenario.pod.unwrap().claim.is_some());
}

#[test]
fn a_binding_describes_the_pod_and_follows_its_network() {
    let mut scenario = Scenario::started(json!({"workspace": {}}), None);
    let info = &scenario.binding_spec.info;
    assert_eq!(
        (info.disk_limit_bytes, info.has_workspace, info.grace_period_seconds),
        (Some(10 << 30), true, Some(10))
    );
    assert_eq!(info.previous_pod_ended, None);
    assert!(info.network.as_ref().unwrap().contains("public internet"));

    let allow = json!([{"namespace": "data", "podLabels": {"app": "db"}, "ports": [5432]}, {"cidr": "10.0.5.7"}]);
    scenario.edit(json!({"workspace": {}, "network": {"egress": "None", "allow": allow}}));
    scenario.run(5);
    let reach = "can reach only: the pods app=db in the namespace data on port 5432; 10.0.5.7.";
    assert!(scenario.binding_spec.info.network.as_ref().unwrap().ends_with(reach), "{:?}", scenario.binding_spec.info);
    assert!(!scenario.acts.contains(&"delete pod"));
}

#[test]
fn a_new_ticket_salt_brings_a_new_binding() {
    let mut scenario = Scenario::started(json!({}), None);
    scenario.sandbox.metadata.annotations = Some([("sandyard.dev/ticket-salt".into(), "1".into())].into());
    scenario.run(5);
    assert_eq!(scenario.acts, ["bind", "status"]);
}

#[test]
fn status_says_retained_only_once_the_claim_is_free() {
    let mut scenario = Scenario::started(json!({"workspace": {}}), None);
    assert!(!scenario.status().workspace_retained);
    scenario.edit(json!({"workspace": {"retain": true}}));
    scenario.run(5);
    assert_eq!((&scenario.acts[..], scenario.status().workspace_retained), (&["patch claim", "status"][..], true));
}
