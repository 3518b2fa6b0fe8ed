//! Who gets root, what isolates it, and the pod that results.

use k8s_openapi::api::core::v1::Node;
use sandyard_controller::config::AllowRoot;
use sandyard_controller::nodes::Nodes;
use sandyard_crds::{READY, Root, UP_TO_DATE, labels};
use serde_json::{Value, json};

use crate::fixtures::template;
use crate::scenario::Scenario;

fn node(name: &str, supports: bool, taints: Value) -> Node {
    let status = json!({
        "conditions": [{"type": "Ready", "status": "True"}],
        "runtimeHandlers": [{"name": "", "features": {"userNamespaces": supports}}],
    });
    serde_json::from_value(json!({"metadata": {"name": name}, "spec": {"taints": taints}, "status": status})).unwrap()
}

fn cluster(spec: Value, allow_root: Value, support: &[bool]) -> Scenario {
    let nodes: Vec<_> = support.iter().zip(["a", "b", "c"]).map(|(it, name)| node(name, *it, json!([]))).collect();
    let mut scenario = Scenario { nodes: Nodes::new(&nodes), ..Scenario::new(spec) };
    scenario.config.sandbox.allow_root = serde_json::from_value(allow_root).unwrap();
    scenario.config.sandbox.isolating_runtime_classes = vec!["kata".into()];
    scenario
}

fn started(spec: Value) -> Value {
    let mut scenario = cluster(spec, json!(true), &[]);
    scenario.run(0);
    scenario.manifest["spec"].take()
}

fn variable<'a>(container: &'a Value, name: &str) -> Option<&'a str> {
    container["env"].as_array()?.iter().find(|it| it["name"] == name)?["value"].as_str()
}

fn home_mount(spec: &Value) -> Option<&str> {
    let mut mounts = spec["containers"][0]["volumeMounts"].as_array()?.iter();
    mounts.find(|it| it["name"] == "sandyard-home")?["mountPath"].as_str()
}

#[test]
fn root_is_given_only_where_the_chart_and_the_nodes_offer_it() {
    let (allow, prefer) = (json!({"allowRoot": true}), json!({"preferRoot": true}));
    let isolated = || json!("isolated");
    for (spec, chart, support, root) in [
        (&allow, json!(false), &[true][..], None),
        (&allow, json!(true), &[true], Some(Root::Unisolated)),
        (&allow, isolated(), &[false], None),
        (&allow, isolated(), &[true, false, false], Some(Root::UserNamespace)),
        (&json!({"allowRoot": true, "runtimeClassName": "kata"}), isolated(), &[false], Some(Root::RuntimeClass)),
        (&json!({"allowRoot": true, "runtimeClassName": "other"}), isolated(), &[true], None),
        (&prefer, json!(false), &[true], Some(Root::None)),
        (&prefer, json!(true), &[], Some(Root::Unisolated)),
        (&prefer, isolated(), &[false], Some(Root::None)),
        (&prefer, isolated(), &[true, false], Some(Root::UserNamespace)),
        (&prefer, isolated(), &[true, false, false], Some(Root::None)),
        (&json!({"preferRoot": true, "allowRoot": false}), json!(true), &[], Some(Root::None)),
    ] {
        let mut scenario = cluster(spec.clone(), chart.clone(), support);
        scenario.run(0);
        assert_eq!(scenario.status().root, root, "{spec} {chart} {support:?}");
        assert_eq!(scenario.manifest["spec"]["hostUsers"] == false, root == Some(Root::UserNamespace));
        assert_eq!(scenario.condition(READY).1.contains("sandbox.allowRoot"), root.is_none());
    }
}

#[test]
fn a_pod_in_a_user_namespace_is_kept_from_nodes_without_one() {
    let tainted = json!([{"key": "gpu", "effect": "NoSchedule"}]);
    let nodes = [node("old", false, json!([])), node("new", true, tainted)];
    let avoided = |pod: Value| {
        let spec = json!({"allowRoot": true, "pod": pod});
        let mut scenario = Scenario { nodes: Nodes::new(&nodes), ..cluster(spec, json!("isolated"), &[]) };
        scenario.run(0);
        let required =
            &scenario.manifest["spec"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
        (scenario.status().is_ready(), required["nodeSelectorTerms"][0]["matchExpressions"][0]["values"].clone())
    };
    assert_eq!(avoided(json!({})), (false, json!(null)));
    assert_eq!(avoided(json!({"tolerations": [{"key": "gpu", "operator": "Exists"}]})), (true, json!(["old"])));
}

#[test]
fn a_pod_that_lost_its_user_namespace_is_never_bound() {
    let mut scenario = cluster(json!({"allowRoot": true}), json!("isolated"), &[true]);
    scenario.isolation = Default::default();
    scenario.run(0);
    scenario.change_pod(|pod| pod.user_namespace = false);
    scenario.isolation = sandyard_controller::isolation::Isolation::Enforced;
    scenario.run(1);
    assert!(scenario.condition(READY).1.contains("hostUsers") && !scenario.acts.contains(&"bind"));
}

#[test]
fn a_namespace_that_refuses_root_still_runs_a_sandbox_that_only_prefers_it() {
    let mut scenario = Scenario { refuses_root: true, ..cluster(json!({"preferRoot": true}), json!(true), &[]) };
    scenario.run(0);
    assert_eq!((scenario.status().is_ready(), scenario.status().root), (true, Some(Root::None)));
}

#[test]
fn an_upgrade_moves_no_sandbox_or_workspace_into_a_user_namespace() {
    let mut scenario = cluster(json!({"template": "pool"}), json!(false), &[true]);
    scenario.template = Some(template(json!({"workspace": {}})));
    scenario.run(0);
    scenario.sandbox.status.as_mut().unwrap().root = None;
    scenario.claims[0]["metadata"]["annotations"].as_object_mut().unwrap().remove(labels::LAYOUT);
    (scenario.config.sandbox.allow_root, scenario.template) =
        (AllowRoot::Isolated, Some(template(json!({"preferRoot": true}))));
    scenario.run(1);
    assert_eq!(scenario.condition(UP_TO_DATE).0, "UpToDate");
    scenario.pod = None;
    scenario.run(2);
    assert_eq!((scenario.status().root, scenario.status().is_ready()), (Some(Root::None), true));

    scenario.edit(json!({"image": "task", "allowRoot": true}));
    scenario.run(3);
    assert!(scenario.condition(UP_TO_DATE).1.contains("workspace of an earlier release"));
    (scenario.config.sandbox.allow_root, scenario.pod) = (AllowRoot::Everywhere(true), None);
    scenario.run(4);
    let spec = &scenario.manifest["spec"];
    assert_eq!((home_mount(spec), &spec["containers"][0]["workingDir"]), (Some("/home/gem"), &json!("/home/gem")));
    assert_eq!(variable(&spec["containers"][0], "SANDYARD_USER"), Some("1000"));
}

#[test]
fn with_root_a_foreign_image_keeps_its_user_and_no_volume_hides_its_files() {
    let spec = started(json!({"image": "task", "allowRoot": true}));
    let (main, writer) = (&spec["containers"][0], &spec["initContainers"][1]);
    assert_eq!(
        (&main["securityContext"]["runAsUser"], home_mount(&spec), variable(main, "HOME")),
        (&json!(0), None, None)
    );
    assert_eq!((&writer["image"], &writer["command"][1]), (&json!("task"), &json!("write-user")));
    let named = json!([spec["securityContext"], writer, main["workingDir"]]).to_string();
    assert!(["runAs", "\"fsGroup\"", "workingDir", "/home"].iter().all(|field| !named.contains(field)), "{named}");

    let spec = started(json!({"image": "task", "allowRoot": true, "workspace": {}}));
    assert_eq!(home_mount(&spec), variable(&spec["containers"][0], "SANDYARD_WORKSPACE_DIR"));
    assert_eq!(home_mount(&spec), Some("/var/lib/sandyard/workspace"));
}

#[test]
fn our_own_image_keeps_its_user_and_an_old_one_never_starts_its_agent_as_root() {
    for (tag, injected) in [("0.1.0", false), ("0.0.9", true)] {
        let spec =
            started(json!({"image": format!("registry.example:5000/sandyard/sandbox-slim:{tag}"), "allowRoot": true}));
        assert_eq!(
            (home_mount(&spec), variable(&spec["containers"][0], "SANDYARD_USER")),
            (Some("/home/gem"), Some("1000"))
        );
        assert_eq!(spec["initContainers"].is_array(), injected);
    }
}

#[test]
fn an_image_that_cannot_run_is_named() {
    let failed = |message| json!({"terminated": {"exitCode": 255, "reason": "Error", "message": message}});
    let waiting = |reason, message| json!({"waiting": {"reason": reason, "message": message}});
    for (state, reason) in [
        (waiting("ErrImagePull", "no match for platform in manifest: not found"), "WrongArchitecture"),
        (failed("exec /bin/sh: exec format error\n"), "WrongArchitecture"),
        (waiting("ErrImagePull", "not found"), "ImagePullFailed"),
        (waiting("CreateContainerError", "no users found"), "ContainerFailed"),
    ] {
        let mut scenario = Scenario { isolation: Default::default(), ..Scenario::new(json!({"image": "task:7"})) };
        scenario.run(0);
        let status = json!({"name": "write-passwd", "image": "task:7", "imageID": "", "ready": false, "restartCount": 0, "state": state});
        scenario.set_pod_status(json!({"initContainerStatuses": [status]}));
        scenario.run(1);
        assert!(
            scenario.condition(READY).0 == reason && scenario.condition(READY).1.contains("task:7"),
            "{:?}",
            scenario.condition(READY)
        );
    }
}

#[test]
fn a_task_image_gets_port_8080_to_itself_and_status_says_where_the_agent_is() {
    for (spec, port) in [
        (json!({"image": "task", "allowRoot": true}), Some(49983)),
        (json!({"image": "task", "allowRoot": true, "agentPort": 8080}), None),
        (json!({"image": "task"}), None),
        (json!({"agentPort": 49983}), Some(49983)),
    ] {
        let mut scenario = cluster(spec.clone(), json!(true), &[]);
        scenario.run(0);
        let told = variable(&scenario.manifest["spec"]["containers"][0], "AIO_PORT").map(|it| it.parse().unwrap());
        assert_eq!((scenario.status().agent_port, told), (port, port), "{spec}");

        let mut other = spec.clone();
        other["agentPort"] = json!(if port.is_some() { 8080 } else { 49983 });
        scenario.edit(other);
        scenario.run(1);
        assert_eq!((scenario.condition(UP_TO_DATE).0, scenario.status().agent_port), ("RestartNeeded", port), "{spec}");
    }
}
