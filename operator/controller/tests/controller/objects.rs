use sandyard_controller::build;
use sandyard_controller::facts::PodState;
use sandyard_crds::Reason;
use serde_json::{Value, json};

use crate::fixtures::{config, facts, plan, template, warm_pod};

fn pod(blueprint: Value) -> Value {
    warm_pod(&template(json!({})), &plan(blueprint).unwrap(), "pool-1")
}

#[test]
fn the_default_pod() {
    insta::assert_yaml_snapshot!(pod(json!({})));
}

#[test]
fn the_default_network_policy() {
    let plan = plan(json!({"network": {"allow": [{"cidr": "10.0.5.9/24", "ports": [5432]}]}})).unwrap();
    insta::assert_yaml_snapshot!(build::policy(&plan, &config()));
}

#[test]
fn only_images_without_the_agent_get_an_init_container() {
    for (image, injected) in [
        ("registry.example:5000/sandyard/sandbox-slim:0.2", false),
        ("registry.example:5000/sandyard/sandbox@sha256:00", false),
        ("registry.example:5000/sandyard/sandbox", false),
        ("registry.example:5000/sandyard/sandbox-mine:1", true),
        ("python:3.13-slim", true),
    ] {
        assert_eq!(pod(json!({"image": image}))["spec"]["initContainers"].is_array(), injected, "{image}");
    }
}

#[test]
fn a_default_gives_way_to_what_the_user_wrote() {
    let resources =
        plan(json!({"resources": {"limits": {"cpu": "20m"}, "requests": {"memory": "8Gi"}}})).unwrap().resources;
    assert_eq!(resources.requests["cpu"].0, "20m");
    assert_eq!(resources.limits["memory"].0, "8Gi");
}

#[test]
fn one_amount_in_two_spellings_fits_the_same_pool() {
    let digest = |cpu: Value| plan(json!({"resources": {"limits": {"cpu": cpu}}})).unwrap().whole_digest;
    assert_eq!(digest(json!(0.5)), digest(json!("500m")));
    assert_ne!(digest(json!(0.5)), digest(json!(1)));
}

#[test]
fn what_would_widen_the_authors_rights_is_refused_by_name() {
    let mount = |name, path| json!({"volumes": [{"name": "v", "emptyDir": {}}], "volumeMounts": [{"name": name, "mountPath": path}]});
    for (blueprint, field) in [
        (json!({"allowRoot": true}), "spec.allowRoot"),
        (
            json!({"resources": {"requests": {"memory": "2Gi"}, "limits": {"memory": "2G"}}}),
            "spec.resources.requests.memory",
        ),
        (json!({"pod": {"serviceAccountName": "admin"}}), "spec.pod.serviceAccountName"),
        (json!({"pod": {"priorityClassName": "system-node-critical"}}), "spec.pod.priorityClassName"),
        (json!({"pod": {"labels": {"sandyard.dev/network": "open"}}}), "spec.pod.labels"),
        (json!({"pod": {"labels": {"app.kubernetes.io/name": "sandyard"}}}), "spec.pod.labels"),
        (
            json!({"pod": {"annotations": {"container.apparmor.security.beta.kubernetes.io/sandbox": "unconfined"}}}),
            "spec.pod.annotations",
        ),
        (json!({"pod": {"volumes": [{"name": "sandyard-state", "emptyDir": {}}]}}), "spec.pod.volumes"),
        (json!({"pod": mount("sandyard-state", "/peek")}), "spec.pod.volumeMounts"),
        (json!({"pod": mount("v", "/home/gem/")}), "spec.pod.volumeMounts"),
    ] {
        let problem = plan(blueprint).unwrap_err();
        assert!(problem.is_final() && problem.message.starts_with(field), "{problem}");
    }
}

#[test]
fn a_pods_status_gives_the_real_reason() {
    let state = |status: Value| {
        let mut pod = pod(json!({}));
        pod["status"] = status;
        facts(pod).state
    };
    let reason = |status| match state(status) {
        PodState::Stuck(problem) => problem.reason,
        other => panic!("{other:?}"),
    };
    let container = |state: Value| json!([{"name": "sandbox", "image": "i", "imageID": "", "ready": true, "restartCount": 0, "state": state}]);
    let waiting = |reason| json!({"containerStatuses": container(json!({"waiting": {"reason": reason}}))});
    assert_eq!(state(waiting("ContainerCreating")), PodState::Starting);
    assert_eq!(reason(waiting("ImagePullBackOff")), Reason::ImagePullFailed);
    assert_eq!(reason(waiting("CrashLoopBackOff")), Reason::ContainerFailed);
    assert_eq!(reason(json!({"conditions": [{"type": "PodScheduled", "status": "False"}]})), Reason::Unschedulable);
    let lost = json!({"conditions": [{"type": "Ready", "status": "False"}], "containerStatuses": container(json!({"running": {}}))});
    assert_eq!(reason(lost), Reason::NodeNotReady);
    assert_eq!(
        state(json!({"phase": "Failed", "reason": "Evicted", "message": "disk"})),
        PodState::Ended("Evicted disk".into())
    );
}
