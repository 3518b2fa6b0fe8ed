//! The containers of a pod: the sandbox's own, and the init containers that add the agent to an image.

use std::collections::BTreeMap;
use std::path::Path;

use k8s_openapi::api::core::v1::{
    Capabilities, Container, ContainerPort, EnvVar, EnvVarSource, ObjectFieldSelector, ResourceRequirements,
    SecurityContext, VolumeMount,
};
use k8s_openapi::apimachinery::pkg::api::resource;
use sandyard_crds::{PullPolicy, Quantity, Resources};
use sandyard_protocol::pod::{
    API_PORT, API_PORT_VARIABLE, CONTROL_PORT, CONTROLLER_KEY_VARIABLE, HOME, IMAGE_USER_FILE_VARIABLE,
    KEEP_OWNERS_VARIABLE, POD_UID_VARIABLE, PRESTART_VARIABLE, STATE_DIR, STATE_DIR_VARIABLE, USER_VARIABLE,
    WORKSPACE_DIR, WORKSPACE_DIR_VARIABLE, WRITABLE_DIRS_VARIABLE,
};

use super::PodInstance;
use super::volumes::{AGENT_VOLUME, HOME_VOLUME, SHM_VOLUME, STATE_VOLUME};
use crate::config::Defaults;
use crate::plan::{Plan, User};

pub const CONTAINER: &str = "sandbox";
pub const API_PORT_NAME: &str = "api";
pub(super) const INSTALLER: &str = "install-agent";
const WRITE_USER: &str = "write-user";
const WRITE_PASSWD: &str = "write-passwd";
/// The init containers that run the sandbox's own image. Each has the name of the agent's command that it runs.
pub const WRITERS: [&str; 2] = [WRITE_USER, WRITE_PASSWD];
const AGENT_DIR: &str = "/opt/sandyard";
const IMAGE_USER_FILE: &str = "user.json";
const SHM: &str = "/dev/shm";
pub const RESERVED_MOUNTS: [&str; 5] = [HOME, WORKSPACE_DIR, STATE_DIR, AGENT_DIR, SHM];

/// It has no readiness probe: the controller's binding is the test, and comes sooner.
pub(super) fn container(plan: &Plan, resources: &Resources, instance: &PodInstance<'_>) -> Container {
    let port = |name: &str, port: u16| ContainerPort {
        name: Some(name.into()),
        container_port: port.into(),
        ..ContainerPort::default()
    };
    let directory = if plan.injects_agent { AGENT_DIR } else { "/usr/local/bin" };
    Container {
        command: Some(vec![format!("{directory}/sandyard-agent")]),
        working_dir: plan.identity.working_dir.map(Into::into),
        env: Some(variables(plan, instance)),
        ports: Some(vec![port(API_PORT_NAME, plan.agent_port), port("control", CONTROL_PORT)]),
        security_context: Some(security_context(plan.has_root())),
        volume_mounts: Some(mounts(plan, instance)),
        ..base(CONTAINER, plan.image_reference(), plan.pod.image_pull_policy, resources)
    }
}

fn variables(plan: &Plan, instance: &PodInstance<'_>) -> Vec<EnvVar> {
    let uid = ObjectFieldSelector { field_path: "metadata.uid".into(), api_version: None };
    let uid = EnvVarSource { field_ref: Some(uid), ..EnvVarSource::default() };
    let prestart = plan.prestart.iter().map(|helper| helper.name()).collect::<Vec<_>>().join(",");
    let writable =
        home_mount(plan, instance).into_iter().chain(plan.writable_claim_mounts()).collect::<Vec<_>>().join(":");
    let mut variables = vec![
        EnvVar { name: POD_UID_VARIABLE.into(), value: None, value_from: Some(uid) },
        variable(CONTROLLER_KEY_VARIABLE, instance.controller_key),
        variable(STATE_DIR_VARIABLE, STATE_DIR),
        variable(PRESTART_VARIABLE, &prestart),
        variable(WRITABLE_DIRS_VARIABLE, &writable),
    ];
    variables.extend(home_variable(plan));
    variables.extend((plan.agent_port != API_PORT).then(|| variable(API_PORT_VARIABLE, &plan.agent_port.to_string())));
    let keeps_owners = plan.existing_claim().is_some() && !plan.pod.chown_volumes;
    variables.extend(keeps_owners.then(|| variable(KEEP_OWNERS_VARIABLE, "true")));
    variables
        .extend(instance.claim.map(|_| variable(WORKSPACE_DIR_VARIABLE, plan.identity.home.unwrap_or(WORKSPACE_DIR))));
    variables.extend(match plan.identity.user {
        User::OfImage => Some(variable(IMAGE_USER_FILE_VARIABLE, &format!("{AGENT_DIR}/{IMAGE_USER_FILE}"))),
        User::Fixed(uid) if plan.has_root() => Some(variable(USER_VARIABLE, &uid.to_string())),
        User::Fixed(_) | User::Assigned => None,
    });
    variables
}

fn home_mount(plan: &Plan, instance: &PodInstance<'_>) -> Option<&'static str> {
    plan.identity.home.or(instance.claim.map(|_| WORKSPACE_DIR))
}

fn home_variable(plan: &Plan) -> Option<EnvVar> {
    plan.identity.home.map(|home| variable("HOME", home))
}

fn mounts(plan: &Plan, instance: &PodInstance<'_>) -> Vec<VolumeMount> {
    let of_agent = |path: &str| VolumeMount { read_only: Some(true), ..mount(AGENT_VOLUME, path) };
    let home = home_mount(plan, instance);
    let mut mounts = Vec::from_iter(home.map(|path| mount(HOME_VOLUME, path)));
    mounts.extend([mount(STATE_VOLUME, STATE_DIR), mount(SHM_VOLUME, SHM)]);
    mounts.extend(plan.injects_agent.then(|| of_agent(AGENT_DIR)));
    let accounts = replaced_accounts(plan);
    mounts
        .extend(accounts.map(|file| VolumeMount { sub_path: Some(file.into()), ..of_agent(&format!("/etc/{file}")) }));
    // Without root, the agent could not change the kubelet's own file.
    let resolver = VolumeMount { sub_path: Some("resolv.conf".into()), ..mount(AGENT_VOLUME, "/etc/resolv.conf") };
    mounts.extend((plan.injects_agent && !plan.has_root() && !is_mounted(plan, "resolv.conf")).then_some(resolver));
    mounts.extend(plan.pod.volume_mounts.iter().cloned());
    mounts
}

/// `ssh` and others find the home in `/etc/passwd`, where a foreign image has no entry for the pod's user. With root,
/// the files must stay writable for `useradd`.
fn replaced_accounts(plan: &Plan) -> impl Iterator<Item = &'static str> {
    ["passwd", "group"].into_iter().filter(|file| plan.lacks_agent && !plan.has_root() && !is_mounted(plan, file))
}

/// Whether one of the user's volumes covers this file of `/etc`.
fn is_mounted(plan: &Plan, file: &str) -> bool {
    plan.pod.volume_mounts.iter().any(|mount| Path::new("/etc").join(file).starts_with(&mount.mount_path))
}

/// They ask for the pod's own amounts, so that they change neither its QoS class nor its share of a quota.
pub(super) fn init_containers(plan: &Plan, resources: &Resources, defaults: &Defaults) -> Vec<Container> {
    let volume_mounts = Some(vec![mount(AGENT_VOLUME, AGENT_DIR)]);
    let installer = Container {
        args: Some(vec!["install".into(), AGENT_DIR.into()]),
        volume_mounts: volume_mounts.clone(),
        ..base(INSTALLER, &defaults.agent_image, defaults.pod.image_pull_policy, resources)
    };
    let writer = |name: &str, file: &str| Container {
        command: Some(vec![format!("{AGENT_DIR}/sandyard-agent"), name.into(), format!("{AGENT_DIR}/{file}")]),
        env: home_variable(plan).map(|home| vec![home]),
        volume_mounts,
        ..base(name, plan.image_reference(), plan.pod.image_pull_policy, resources)
    };
    let writer = match plan.identity.user {
        // It names no user, so the runtime starts it as the image's own.
        User::OfImage => Some(writer(WRITE_USER, IMAGE_USER_FILE)),
        _ => replaced_accounts(plan).next().map(|_| writer(WRITE_PASSWD, "passwd")),
    };
    [installer].into_iter().chain(writer).collect()
}

fn base(name: &str, image: &str, pull_policy: Option<PullPolicy>, resources: &Resources) -> Container {
    let amounts = |side: &BTreeMap<String, Quantity>| {
        let amounts = side.iter().map(|(name, amount)| (name.clone(), resource::Quantity(amount.0.clone())));
        (!side.is_empty()).then(|| amounts.collect())
    };
    Container {
        name: name.into(),
        image: Some(image.into()),
        image_pull_policy: pull_policy.map(policy_name),
        resources: Some(ResourceRequirements {
            limits: amounts(&resources.limits),
            requests: amounts(&resources.requests),
            claims: None,
        }),
        security_context: Some(security_context(false)),
        termination_message_policy: Some("FallbackToLogsOnError".into()),
        ..Container::default()
    }
}

pub(super) fn policy_name(policy: PullPolicy) -> String {
    format!("{policy:?}")
}

fn variable(name: &str, value: &str) -> EnvVar {
    EnvVar { name: name.into(), value: Some(value.into()), value_from: None }
}

pub(super) fn mount(volume: &str, path: &str) -> VolumeMount {
    VolumeMount { name: volume.into(), mount_path: path.into(), ..VolumeMount::default() }
}

/// With root, the pod meets the `baseline` Pod Security Standard; otherwise `restricted`.
pub(super) fn security_context(allow_root: bool) -> SecurityContext {
    let dropped = if allow_root { "NET_RAW" } else { "ALL" };
    SecurityContext {
        run_as_user: allow_root.then_some(0),
        run_as_group: allow_root.then_some(0),
        run_as_non_root: allow_root.then_some(false),
        allow_privilege_escalation: Some(allow_root),
        capabilities: Some(Capabilities { drop: Some(vec![dropped.into()]), add: None }),
        ..SecurityContext::default()
    }
}
