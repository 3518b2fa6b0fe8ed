use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::jiff::Timestamp;
use sandyard_controller::build::{self, PodInstance};
use sandyard_controller::config::Config;
use sandyard_controller::facts::{PodFacts, PodState};
use sandyard_controller::plan::{Plan, PlanContext, digest};
use sandyard_controller::problem::Problem;
use sandyard_crds::{FilesImage, Sandbox, SandboxSnapshot, SandboxTemplate, labels};
use serde_json::{Value, json};

pub const CONTROLLER_KEY: &str = "public-key";

pub const STORE: IpAddr = IpAddr::V4(Ipv4Addr::new(10, 96, 0, 78));

/// As the first release's chart rendered it.
pub fn config() -> Config {
    serde_json::from_str(include_str!("stored/config.json")).unwrap()
}

/// Seconds after everything here was created.
pub fn at(seconds: i64) -> Timestamp {
    Timestamp::from_second(1_800_000_000 + seconds).unwrap()
}

fn resource(name: &str, spec: Value) -> Value {
    let metadata = json!({
        "name": name, "namespace": "team", "uid": format!("uid-{name}"), "generation": 1, "creationTimestamp": at(0).to_string(),
    });
    json!({"metadata": metadata, "spec": spec})
}

pub fn sandbox(name: &str, spec: Value) -> Sandbox {
    serde_json::from_value(resource(name, spec)).unwrap()
}

pub fn template(spec: Value) -> SandboxTemplate {
    serde_json::from_value(resource("pool", spec)).unwrap()
}

pub fn plan(blueprint: Value) -> Result<Plan, Problem> {
    plan_with(blueprint, &config())
}

pub fn plan_with(blueprint: Value, config: &Config) -> Result<Plan, Problem> {
    Plan::new(serde_json::from_value(blueprint).unwrap(), config, PlanContext::default())
}

pub fn snapshot(name: &str, spec: Value) -> SandboxSnapshot {
    serde_json::from_value(resource(name, spec)).unwrap()
}

pub fn warm_pod(template: &SandboxTemplate, plan: &Plan, name: &str) -> Value {
    let claim = plan.own_workspace().map(|_| format!("{name}-home"));
    let instance = PodInstance {
        namespace: "team",
        name,
        snapshot: None,
        owners: build::owned_by(template),
        label: (labels::POOL, "pool"),
        claim: claim.as_deref(),
        controller_key: CONTROLLER_KEY,
        reserves_disk: false,
    };
    json!(build::pod(plan, &instance, &config()))
}

pub fn facts(pod: Value) -> PodFacts {
    let facts = PodFacts::from(&serde_json::from_value::<Pod>(pod).unwrap());
    PodFacts { uid: format!("uid-{}", facts.name), ..facts }
}

/// What the kubelet reports of a pod's image, in a registry where no tag has moved.
pub fn pulled(pod: &PodFacts) -> Option<FilesImage> {
    let image_id = format!("sha256:{}", digest(&json!(pod.image)));
    pod.files_image.clone().or(Some(FilesImage {
        image: format!("{}@{image_id}", pod.image),
        image_id,
        root: pod.has_root,
    }))
}

pub fn running(pod: PodFacts) -> Arc<PodFacts> {
    Arc::new(PodFacts { state: PodState::Running, ip: "10.0.0.7".parse().ok(), files_image: pulled(&pod), ..pod })
}
