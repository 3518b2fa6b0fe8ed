//! Pods that end, are taken away or cannot restart, and Sandboxes that come back from a backup.

use std::sync::Arc;

use sandyard_controller::facts::{PodFacts, PodState};
use sandyard_controller::problem::Problem;
use sandyard_crds::{Phase, READY, Reason, UP_TO_DATE, labels};
use serde_json::{Value, json};

use crate::fixtures::at;
use crate::scenario::Scenario;

fn exit(code: i32, reason: &str, message: &str, seconds: i64) -> Value {
    let (started, finished) = (at(0).to_string(), at(seconds).to_string());
    json!({"exitCode": code, "reason": reason, "message": message, "startedAt": started, "finishedAt": finished})
}

fn container(restarts: i32, state: Value, last_exit: Value) -> Value {
    json!({"containerStatuses": [{
        "name": "sandbox", "image": "i", "imageID": "", "ready": false, "restartCount": restarts,
        "state": state, "lastState": {"terminated": last_exit},
    }]})
}

fn waiting(reason: &str, restarts: i32, ran_seconds: i64) -> Value {
    container(restarts, json!({"waiting": {"reason": reason}}), exit(137, "OOMKilled", "", ran_seconds))
}

/// Whether the pod is replaced when it reports this.
fn replaces(scenario: &mut Scenario, second: i64, status: Value) -> bool {
    scenario.set_pod_status(status);
    scenario.run(second);
    scenario.acts.contains(&"delete pod")
}

#[test]
fn the_next_pod_is_told_why_the_previous_one_went() {
    let spec = json!({"workspace": {}, "idleTimeout": "100s"});
    let mut scenario = Scenario::started(spec.clone(), None);
    let cause = |scenario: &mut Scenario, second| {
        scenario.run(second);
        assert!(scenario.status().is_ready());
        scenario.binding_spec.info.previous_pod_ended.clone().unwrap()
    };

    scenario.pod = None;
    assert_eq!(cause(&mut scenario, 1), "its pod was deleted");

    scenario
        .set_pod_status(json!({"conditions": [{"type": "DisruptionTarget", "status": "True", "message": "a drain"}]}));
    scenario.change_pod(|pod| pod.terminating = true);
    scenario.run(2);
    assert_eq!(scenario.condition(READY).1, "waiting for the previous pod to end, after it was evicted: a drain");
    scenario.pod = None;
    assert_eq!(cause(&mut scenario, 3), "it was evicted: a drain");

    scenario.set_pod_status(json!({"phase": "Failed", "reason": "Evicted", "message": "low on disk. "}));
    assert_eq!(cause(&mut scenario, 4), "it was evicted: low on disk.");

    scenario.edit(json!({"workspace": {}, "suspended": true}));
    scenario.run(5);
    scenario.edit(spec);
    assert_eq!(cause(&mut scenario, 6), "it was suspended");

    scenario.run(200);
    scenario.sandbox.status.as_mut().unwrap().wake_requested_at = scenario.sandbox.metadata.creation_timestamp.clone();
    assert_eq!(cause(&mut scenario, 201), "it slept");
}

#[test]
fn with_a_workspace_one_failed_restart_or_a_long_pause_brings_a_new_pod() {
    let mut scenario = Scenario::started(json!({"workspace": {}}), None);
    assert!(!replaces(&mut scenario, 100, waiting("CrashLoopBackOff", 0, 100)));
    assert_eq!((scenario.status().phase, scenario.condition(READY).0), (Some(Phase::Pending), "ContainerFailed"));
    assert!(replaces(&mut scenario, 101, waiting("CrashLoopBackOff", 1, 0)));
    assert!(scenario.status().is_ready());
    let cause = "its container could not restart (OOMKilled, exit code 137: it went over its memory limit)";
    assert_eq!(scenario.binding_spec.info.previous_pod_ended.as_deref(), Some(cause));

    for (second, reason) in [(200, "CrashLoopBackOff"), (300, "CreateContainerError"), (400, "ImagePullBackOff")] {
        scenario.set_pod_status(waiting(reason, 5, 100));
        assert_eq!(scenario.run(second), Some(second + 30), "{reason}");
        assert!(replaces(&mut scenario, second + 30, waiting(reason, 5, 100)), "{reason}");
    }
}

#[test]
fn a_home_with_no_workspace_is_given_up_only_when_restarts_fail() {
    let mut scenario = Scenario::started(json!({}), None);
    // However often it crashes, an agent that comes back keeps its pod.
    for restarts in 0..6 {
        assert!(!replaces(&mut scenario, 10, waiting("CrashLoopBackOff", restarts, 1)));
        assert!(!replaces(&mut scenario, 10, container(restarts + 1, json!({"running": {}}), Value::Null)));
    }
    assert!(!replaces(&mut scenario, 20, waiting("CrashLoopBackOff", 6, 1)));
    assert!(!replaces(&mut scenario, 5000, waiting("ImagePullBackOff", 6, 1)));
    assert!(!replaces(&mut scenario, 5000, waiting("CrashLoopBackOff", 8, 0)));
    assert!(!replaces(&mut scenario, 5000, waiting("CrashLoopBackOff", 9, 3600)));
    assert!(replaces(&mut scenario, 5000, waiting("RunContainerError", 9, 0)));

    assert!(!replaces(&mut scenario, 6000, waiting("CreateContainerError", 0, 100)));
    assert!(replaces(&mut scenario, 6600, waiting("CreateContainerError", 0, 100)));
}

#[test]
fn ready_quotes_a_cause_and_never_a_log_line() {
    let log = "{\"message\":\"bound\"}\n";
    for (code, reason, message, cause) in [
        (137, "Error", log, "Error, exit code 137: it was killed by signal 9"),
        (137, "OOMKilled", log, "OOMKilled, exit code 137: it went over its memory limit"),
        (1, "Error", log, "Error, exit code 1"),
        (1, "Error", "starting\nsandyard-agent: no port\n", "Error, exit code 1: sandyard-agent: no port"),
        (1, "Error", "the server keeps ending", "Error, exit code 1: the server keeps ending"),
        (128, "StartError", "no such file", "StartError, exit code 128: no such file"),
    ] {
        let mut scenario = Scenario::started(json!({}), None);
        replaces(&mut scenario, 1, container(1, json!({"running": {}}), exit(code, reason, message, 1)));
        assert_eq!(scenario.condition(READY).1, format!("the agent restarted once ({cause})"));
    }
}

#[test]
fn a_pod_on_a_lost_node_gets_no_successor_until_it_is_gone() {
    let mut scenario = Scenario::started(json!({"workspace": {}}), None);
    scenario.change_pod(|pod| {
        (pod.state, pod.node) = (PodState::Stuck(Problem::new(Reason::NodeNotReady, "")), "two".into())
    });
    for (second, terminating) in [(100, false), (400, true), (100_000, true)] {
        scenario.change_pod(|pod| pod.terminating = terminating);
        scenario.run(second);
        assert_eq!((&scenario.status().starts, scenario.condition(READY).0), (&Some(1), "NodeNotReady"));
        assert!(!scenario.acts.contains(&"delete pod"));
    }
    assert!(scenario.condition(READY).1.contains("unresponsive node two"));
}

#[test]
fn what_the_agent_cannot_honour_shows_until_it_is_fixed() {
    let mut scenario = Scenario::new(json!({}));
    scenario.report.unusable_setting = Some("no\nsuch user".into());
    for second in [0, 1] {
        scenario.run(second);
        assert_eq!(scenario.condition(READY), ("InvalidEnv", "no such user"));
    }
    assert_eq!(scenario.acts, ["bind"]);

    (scenario.report.unusable_setting, scenario.report.unwritable_dir) = (None, Some("/home/gem".into()));
    assert_eq!((scenario.run(2), scenario.condition(READY).0), (Some(17), "NotWritable"));
    scenario.report.unwritable_dir = Some("/data".into());
    scenario.run(17);
    assert_eq!((scenario.condition(READY).0, scenario.condition(UP_TO_DATE).0), ("Running", "NotWritable"));
    scenario.report.unwritable_dir = None;
    scenario.run(32);
    assert_eq!(scenario.condition(UP_TO_DATE).0, "UpToDate");
}

/// The workspace of an earlier Sandbox of the same name, with no owner.
fn left_claim(name: &str, mark: Option<&str>) -> Value {
    let annotations: Value = mark.into_iter().map(|mark| (labels::RETAINED, mark)).collect();
    let labels = json!({labels::SANDBOX: "box", labels::SANDBOX_UID: "uid-earlier"});
    let metadata = json!({"name": name, "uid": "uid-now", "labels": labels, "annotations": annotations});
    json!({"metadata": metadata, "spec": {"resources": {"requests": {"storage": "5Gi"}}}})
}

#[test]
fn a_restored_workspace_is_taken_over_and_a_retained_one_is_not() {
    let mut by_velero = left_claim("left", None);
    by_velero["metadata"]["labels"]["velero.io/restore-name"] = "monday".into();
    for (claim, retain, is_taken) in [
        (left_claim("left", Some("false")), false, true),
        (left_claim("left", Some("uid-before-the-backup")), true, true),
        (by_velero, false, true),
        (left_claim("left", Some("uid-before-the-backup")), false, false),
        (left_claim("left", Some("uid-now")), true, false),
        (left_claim("left", None), true, false),
    ] {
        let mut scenario =
            Scenario { claims: vec![claim.clone()], ..Scenario::new(json!({"workspace": {"retain": retain}})) };
        scenario.run(0);
        assert!(scenario.status().is_ready());
        assert_eq!(scenario.pod.unwrap().claim.as_deref() == Some("left"), is_taken, "{claim}");
        assert_eq!(scenario.claims[0] != claim, is_taken, "{claim}");
    }
}

#[test]
fn of_two_restored_workspaces_none_is_guessed() {
    let claims = vec![left_claim("one", Some("false")), left_claim("two", Some("false"))];
    let mut scenario = Scenario { claims, ..Scenario::new(json!({"workspace": {}})) };
    scenario.run(0);
    assert_eq!((scenario.condition(READY).0, scenario.pod.is_some()), ("NameConflict", false));
}

#[test]
fn a_restored_pod_finishes_starting_and_is_gone_before_the_new_one_starts() {
    let mut scenario = Scenario::new(json!({"workspace": {}}));
    let restored = PodFacts { name: "old".into(), orphan_of: Some("box".into()), ..PodFacts::default() };
    scenario.predecessors = vec![Arc::new(restored.clone())];
    assert_eq!((scenario.run(0), scenario.condition(READY).0, scenario.pod.is_some()), (Some(1), "Stopping", false));
    scenario.predecessors = vec![Arc::new(PodFacts { state: PodState::Running, ..restored })];
    scenario.run(1);
    assert!(scenario.acts[0] == "delete pod" && scenario.status().is_ready());
}

#[test]
fn a_restored_workspace_is_taken_over_after_the_spec_has_stopped_asking_for_one() {
    let mut scenario = Scenario { claims: vec![left_claim("left", Some("false"))], ..Scenario::new(json!({})) };
    scenario.run(0);
    assert_eq!(scenario.pod.unwrap().claim.as_deref(), Some("left"));
}
