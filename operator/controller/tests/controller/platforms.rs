//! Imitations of what webhooks, autoscalers, network plugins and distributions do.

use k8s_openapi::api::core::v1::{Node, Pod};
use sandyard_controller::build;
use sandyard_controller::config::{AgentImageVolume, name_servers};
use sandyard_controller::facts::{AgentVolume, PodState};
use sandyard_controller::nodes::Nodes;
use sandyard_controller::problem::Problem;
use sandyard_crds::{Reason, UP_TO_DATE, labels};
use serde_json::{Value, json};

use crate::fixtures::{config, facts, plan, plan_with, sandbox, template, warm_pod};
use crate::scenario::Scenario;

const KARPENTER: &str = "karpenter.sh/do-not-disrupt";
const AUTOSCALER: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";

fn pod(spec: Value) -> Value {
    Scenario::started(spec, None).manifest
}

fn volume<'a>(pod: &'a Value, name: &str) -> &'a Value {
    pod["spec"]["volumes"].as_array().unwrap().iter().find(|volume| volume["name"] == name).unwrap()
}

#[test]
fn memory_volumes_together_leave_room_for_a_restart() {
    let sizes = |memory: &str, volumes: Value| -> Vec<String> {
        let pod = pod(json!({"resources": {"limits": {"memory": memory}}, "pod": {"volumes": volumes}}));
        let all = pod["spec"]["volumes"].as_array().unwrap().iter();
        all.filter_map(|volume| Some(volume["emptyDir"]["sizeLimit"].as_str()?.to_owned())).collect()
    };
    assert_eq!(sizes("4Gi", json!([])), ["32Mi", "1Gi"]);
    assert_eq!(sizes("512Mi", json!([])), ["32Mi", "256Mi"]);
    assert_eq!(sizes("100M", json!([])), ["11Mi", "47Mi"]);
    assert_eq!(sizes("512Mi", json!([{"name": "fast", "emptyDir": {"medium": "Memory"}}])), ["32Mi", "128Mi", "128Mi"]);
    for (own, shm) in [("100Mi", "156Mi"), ("400Mi", "64Mi")] {
        let volumes = json!([{"name": "fast", "emptyDir": {"medium": "Memory", "sizeLimit": own}}]);
        assert_eq!(sizes("512Mi", volumes), ["32Mi", shm, own]);
    }
}

#[test]
fn a_memory_limit_lowered_below_dev_shm_asks_for_a_restart() {
    let mut scenario = Scenario::started(json!({}), None);
    scenario.edit(json!({"resources": {"limits": {"memory": "512Mi"}}}));
    scenario.run(1);
    assert!(scenario.acts.contains(&"resize") && scenario.condition(UP_TO_DATE).1.contains("/dev/shm"));
}

#[test]
fn a_disk_limit_survives_a_cluster_that_lowers_it_to_the_request() {
    let mut scenario = Scenario::new(json!({}));
    scenario.webhook = |it| it["limits"]["ephemeral-storage"] = it["requests"]["ephemeral-storage"].clone();
    scenario.run(0);
    assert_eq!(
        (scenario.binding_spec.info.disk_limit_bytes, scenario.condition(UP_TO_DATE).0),
        (Some(10 << 30), "UpToDate")
    );
}

#[test]
fn a_limit_that_stays_lowered_is_reported_with_no_loop() {
    let mut scenario = Scenario::new(json!({}));
    scenario.webhook =
        |it| ["limits", "requests"].into_iter().for_each(|side| it[side]["ephemeral-storage"] = "1Gi".into());
    scenario.run(0);
    let message = "the cluster lowered the pod's ephemeral-storage limit from 10Gi to 1Gi";
    assert_eq!(
        (scenario.binding_spec.info.disk_limit_bytes, scenario.condition(UP_TO_DATE)),
        (Some(1 << 30), ("LimitLowered", message))
    );
}

#[test]
fn what_a_webhook_changed_is_not_resized_away() {
    let mut scenario = Scenario { webhook: |it| it["requests"]["cpu"] = "250m".into(), ..Scenario::new(json!({})) };
    scenario.run(0);
    assert!(!scenario.acts.contains(&"resize"));
    scenario.edit(json!({"resources": {"limits": {"memory": "8Gi"}}}));
    scenario.run(1);
    assert_eq!(scenario.acts, ["resize", "bind", "status"]);
    let resources = scenario.resources();
    assert_eq!((&resources["requests"]["cpu"], &resources["limits"]["memory"]), (&json!("250m"), &json!("8Gi")));
}

#[test]
fn autoscalers_may_evict_a_warm_pod_and_no_other() {
    let marks = |it: &Value| {
        [KARPENTER, AUTOSCALER].map(|name| it["metadata"]["annotations"][name].as_str().unwrap_or("").to_owned())
    };
    let plan = plan(json!({})).unwrap();
    let warm = warm_pod(&template(json!({})), &plan, "pool-1");
    assert_eq!(marks(&warm), ["", "true"]);
    assert_eq!(marks(&build::pod_takeover(&sandbox("box", json!({})), &facts(warm), &plan)), ["true", "false"]);
    assert_eq!(marks(&pod(json!({}))), ["true", "false"]);
    assert_eq!(marks(&pod(json!({"pod": {"annotations": {KARPENTER: "false"}}}))), ["false", "false"]);
}

#[test]
fn a_pod_and_a_claim_of_the_released_version_are_only_annotated() {
    let mut scenario = Scenario::started(json!({"workspace": {}}), None);
    let annotations = scenario.manifest["metadata"]["annotations"].as_object_mut().unwrap();
    annotations.retain(|name, _| [labels::BLUEPRINT, labels::MADE_FROM].contains(&name.as_str()));
    scenario.pod = Some(crate::fixtures::running(facts(scenario.manifest.clone())));
    scenario.claims[0]["metadata"]["annotations"] = json!({});
    scenario.sandbox.status.as_mut().unwrap().root = None;
    scenario.store = Some(crate::fixtures::STORE);
    scenario.run(1);
    assert_eq!(scenario.acts, ["patch claim", "patch pod", "status"]);
    assert_eq!((scenario.condition(UP_TO_DATE).0, scenario.condition("FilesKept").0), ("UpToDate", "AgentOutdated"));
    assert!(scenario.status().is_ready() && scenario.status().files.is_none());
}

#[test]
fn a_denial_by_admission_is_forbidden_whatever_its_code() {
    let reason = |code: u16, message: &str| {
        let status = serde_json::from_value(json!({"status": "Failure", "code": code, "message": message})).unwrap();
        Problem::from_api("create the pod", &kube::Error::Api(status)).reason
    };
    assert_eq!(reason(400, "admission webhook \"a.example\" denied the request: over quota"), Reason::Forbidden);
    assert_eq!(reason(422, "ValidatingAdmissionPolicy 'a' with binding 'b' denied request: no"), Reason::Forbidden);
    assert_eq!(reason(422, "metadata.labels: Invalid value"), Reason::InvalidSpec);
}

#[test]
fn the_kubelet_gets_no_group_to_give_a_users_claim() {
    let extra = |read_only: bool, chown: bool| {
        let claim = json!({"name": "data", "persistentVolumeClaim": {"claimName": "data", "readOnly": read_only}});
        json!({"volumes": [claim, {"name": "key", "secret": {"defaultMode": 0o400}}], "chownVolumes": chown})
    };
    for (spec, has_group, is_gated) in [
        (json!({"workspace": {}}), true, false),
        (json!({"workspace": {"existingClaim": "mine"}}), false, false),
        (json!({"workspace": {"existingClaim": "mine"}, "pod": {"chownVolumes": true}}), true, false),
        (json!({"pod": extra(false, false)}), false, false),
        (json!({"workspace": {}, "pod": extra(false, false)}), false, true),
        (json!({"workspace": {}, "pod": extra(true, false)}), true, false),
        (json!({"workspace": {}, "pod": extra(false, true)}), true, false),
    ] {
        let pod = pod(spec.clone());
        assert_eq!(
            (pod["spec"]["securityContext"]["fsGroup"] == 1000, facts(pod).gated),
            (has_group, is_gated),
            "{spec}"
        );
    }
    let gated = pod(json!({"workspace": {}, "runtimeClassName": "gvisor", "pod": extra(false, false)}));
    assert_eq!(volume(&gated, "key")["secret"]["defaultMode"], 0o404);
    let preparer = json!(build::preparer(&serde_json::from_value(gated).unwrap(), &config().sandbox));
    assert_eq!(preparer["spec"]["securityContext"]["fsGroup"], 1000);
    assert_eq!(preparer["spec"]["containers"][0]["volumeMounts"].as_array().unwrap().len(), 1);
    assert_eq!(preparer["spec"]["runtimeClassName"], "gvisor");
    assert_eq!(preparer["metadata"]["labels"], json!({labels::MANAGED_BY: labels::MANAGER}));
    assert_eq!(volume(&preparer, "data")["persistentVolumeClaim"]["readOnly"], true);
}

#[test]
fn on_openshift_the_pod_names_no_user_or_group() {
    let mut scenario = Scenario::new(json!({"workspace": {}, "image": "busybox"}));
    scenario.config.open_shift = true;
    scenario.run(0);
    let text = scenario.manifest.to_string();
    assert!(["\"runAsUser\"", "\"runAsGroup\"", "\"fsGroup\""].iter().all(|field| !text.contains(field)), "{text}");
}

#[test]
fn dns_is_open_to_the_name_servers_that_pods_are_given() {
    let mut config = config();
    let file = "search a.local\n# nameserver 10.0.0.1\nnameserver 10.96.0.10\r\nnameserver\tfd00::a # two\nnameserver 127.0.0.53";
    (config.name_servers, config.open_shift) = (name_servers(file), true);
    let egress = |network: Value| {
        let before = plan(json!({"network": network})).unwrap();
        let plan = plan_with(json!({"network": network}), &config).unwrap();
        assert_eq!(plan.network_id, before.network_id);
        json!(build::policy(&plan, &config))["spec"]["egress"].clone()
    };
    let rules = egress(json!({}));
    assert_eq!(rules[2]["to"], json!([{"ipBlock": {"cidr": "10.96.0.10/32"}}, {"ipBlock": {"cidr": "fd00::a/128"}}]));
    assert_eq!(rules[2]["ports"], json!([{"protocol": "TCP", "port": 53}, {"protocol": "UDP", "port": 53}]));
    assert_eq!(rules[3]["ports"][0]["port"], 5353);
    assert_eq!(egress(json!({"egress": "None"})), json!([]));
}

#[test]
fn a_rule_names_pods_by_namespace_and_labels_together() {
    let peers = |rule: Value| {
        let plan = plan(json!({"network": {"egress": "None", "allow": [rule]}}))?;
        Ok::<_, Problem>(json!(build::policy(&plan, &config()))["spec"]["egress"][0]["to"].clone())
    };
    let (data, db) =
        (json!({"matchLabels": {"kubernetes.io/metadata.name": "data"}}), json!({"matchLabels": {"app": "db"}}));
    let both = peers(json!({"namespace": "data", "podLabels": {"app": "db"}}));
    assert_eq!(both.unwrap(), json!([{"namespaceSelector": data, "podSelector": db}]));
    assert_eq!(peers(json!({"podLabels": {"app": "db"}})).unwrap(), json!([{"podSelector": db}]));
    assert!(peers(json!({"ports": [80]})).unwrap_err().is_final());
}

#[test]
fn a_required_runtime_class_cannot_be_left() {
    let mut config = config();
    (config.sandbox.runtime_class_name, config.sandbox.require_runtime_class) = (Some("gvisor".into()), true);
    let class = |spec| plan_with(spec, &config).map(|plan| plan.runtime_class_name.unwrap());
    assert_eq!(class(json!({})).unwrap(), "gvisor");
    assert_eq!(class(json!({"runtimeClassName": "gvisor"})).unwrap(), "gvisor");
    assert!(class(json!({"runtimeClassName": "runc"})).unwrap_err().message.starts_with("spec.runtimeClassName"));
}

#[test]
fn the_agent_is_an_image_volume_only_where_every_node_for_the_pod_should_mount_it() {
    let node = |(index, (kubelet, runtime)): (usize, &(&str, &str))| -> Node {
        let info = json!({"kubeletVersion": kubelet, "containerRuntimeVersion": runtime});
        let status = json!({"conditions": [{"type": "Ready", "status": "True"}], "nodeInfo": info});
        let metadata = json!({"name": index.to_string(), "labels": {"index": index.to_string()}});
        serde_json::from_value(json!({"metadata": metadata, "status": status})).unwrap()
    };
    let (new, old) = (("v1.35.2-eks-4f2d", "containerd://2.1.4-k3s2"), ("v1.35.0", "containerd://2.0.5"));
    let gated = ("v1.34.3", "containerd://2.2.2");
    for (versions, pod, setting, expected) in [
        (&[new][..], json!({}), json!("auto"), true),
        (&[new], json!({}), json!(false), false),
        (&[], json!({}), json!(true), false),
        (&[new, old], json!({}), json!(true), false),
        (&[new, old], json!({"nodeSelector": {"index": "0"}}), json!("auto"), true),
        (&[gated], json!({}), json!("auto"), false),
        (&[gated], json!({"hostUsers": false}), json!(true), true),
        (&[new], json!({"hostUsers": false}), json!(true), false),
        (&[new], json!({"runtimeClassName": "gvisor"}), json!(true), false),
        (&[("v1.35.0", "cri-o://1.35.0")], json!({}), json!(true), false),
    ] {
        let nodes = Nodes::new(&versions.iter().enumerate().map(node).collect::<Vec<_>>());
        let setting: AgentImageVolume = serde_json::from_value(setting).unwrap();
        let spec = serde_json::from_value(pod.clone()).unwrap();
        assert_eq!(nodes.have_image_volumes(&spec, setting), expected, "{versions:?} {pod} {setting:?}");
    }
}

#[test]
fn a_pod_is_given_up_for_its_image_volume_only_if_its_agent_has_never_run() {
    let with_volume = |spec| build::with_agent_volume(&serde_json::from_value::<Pod>(pod(spec)).unwrap());
    assert!(with_volume(json!({})).is_none());
    let mut pod = json!(with_volume(json!({"image": "task"})).unwrap());
    assert_eq!(facts(pod.clone()).agent_volume, None);
    pod["spec"]["nodeName"] = "a".into();
    assert_eq!(facts(pod.clone()).agent_volume, Some(AgentVolume::Waiting));

    // An API server without the feature drops the volume.
    pod["spec"]["volumes"].as_array_mut().unwrap().retain(|volume| volume["image"].is_null());
    let waiting = |reason| json!({"waiting": {"reason": reason}});
    let ended = |reason| json!({"terminated": {"reason": reason, "exitCode": 128}});
    for (writer, earlier_run, is_given_up) in [
        (waiting("CreateContainerError"), json!({}), true),
        (waiting("ImageVolumeMountFailed"), json!({}), true),
        (ended("StartError"), json!({}), true),
        (waiting("ImagePullBackOff"), json!({}), false),
        (ended("StartError"), ended("Unknown"), false),
    ] {
        pod["status"] = json!({
            "podIP": "10.0.0.7",
            "initContainerStatuses": [{"name": "write-passwd", "state": writer}],
            "containerStatuses": [{"name": "sandbox", "state": waiting("PodInitializing"), "lastState": earlier_run}],
        });
        let facts = facts(pod.clone());
        assert_eq!((facts.agent_volume.is_some(), facts.state == PodState::Starting), (is_given_up, is_given_up));
    }
}
