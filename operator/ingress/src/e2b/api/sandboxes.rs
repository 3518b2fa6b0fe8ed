//! The routes that make and change sandboxes.

use std::collections::BTreeMap;

use axum::extract::Path;
use axum::{Extension, Json};
use bytes::Bytes;
use http::StatusCode;
use http::uri::Authority;
use serde::Deserialize;
use serde_json::{Value, json};

use super::listing::connection;
use super::{Caller, Context, parse};
use crate::e2b::error::{Error, Result};
use crate::e2b::network::Rules;
use crate::e2b::settings::SandboxConfig;
use crate::e2b::{launch, lifecycle, secrets, templates};
use crate::fleet::team::{Change, CreateRequest, ResourceRequest};
use crate::refusal::Cause;

const DEFAULT_SECONDS: u32 = 300;
/// The default of the older routes, and of a fork.
const SHORT_DEFAULT_SECONDS: u32 = 15;
const MIN_RETENTION_SECONDS: u32 = 3600;
const MAX_FORKS: u32 = 20;

type Reply = Result<(StatusCode, Json<Value>)>;

/// Older SDKs spell out defaults, so it is values that are refused, and not fields.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct NewSandbox {
    #[serde(rename = "templateID")]
    template_id: String,
    timeout: Option<u32>,
    cpu_count: Option<u32>,
    #[serde(rename = "memoryMB")]
    memory_mb: Option<u32>,
    metadata: Option<BTreeMap<String, String>>,
    env_vars: Option<BTreeMap<String, String>>,
    auto_pause: Option<bool>,
    auto_pause_memory: Option<bool>,
    auto_resume: Option<AutoResume>,
    paused_retention_seconds: Option<u32>,
    #[serde(rename = "allow_internet_access")]
    allow_internet_access: Option<bool>,
    network: Option<Network>,
    volume_mounts: Option<Vec<Value>>,
    mcp: Option<Value>,
    iam: Option<Value>,
}

#[derive(Deserialize)]
struct AutoResume {
    #[serde(default)]
    enabled: bool,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Network {
    allow_public_traffic: Option<bool>,
    expose_localhost_ports: Option<bool>,
    mask_request_host: Option<String>,
    https_ports: Option<Vec<u16>>,
    #[serde(flatten)]
    egress: Rules,
}

/// The body of every call that changes a sandbox's run. Each reads the fields that it has.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Options {
    #[serde(alias = "duration")]
    timeout: Option<u32>,
    memory: Option<bool>,
    cpu_count: Option<u32>,
    #[serde(rename = "memoryMB")]
    memory_mb: Option<u32>,
    count: Option<u32>,
    paused_retention_seconds: Option<u32>,
}

impl NewSandbox {
    fn check(&self, network: &Network) -> Result<()> {
        let mask = network.mask_request_host.as_ref().map(|mask| mask.replace("${PORT}", "80"));
        Err(if self.volume_mounts.as_ref().is_some_and(|mounts| !mounts.is_empty()) {
            Error::unsupported("volumes (volumeMounts)", "a snapshot shares files between sandboxes")
        } else if self.mcp.is_some() || self.template_id == "mcp-gateway" {
            Error::unsupported("E2B's MCP gateway (mcp)", "run the MCP server in the sandbox, or use the fleet's /mcp")
        } else if self.iam.as_ref().and_then(|iam| iam["tokens"].as_object()).is_some_and(|it| !it.is_empty()) {
            Error::unsupported("IAM tokens (iam)", "put a secret in network.rules")
        } else if network.expose_localhost_ports == Some(false) {
            Error::unsupported("network.exposeLocalhostPorts: false", "every port opens to the traffic access token")
        } else if network.https_ports.as_ref().is_some_and(|ports| !ports.is_empty()) {
            Error::unsupported("network.httpsPorts", "serve plain HTTP in the sandbox")
        } else if mask.is_some_and(|mask| mask.contains('@') || mask.parse::<Authority>().is_err()) {
            Error::invalid("network.maskRequestHost must be a host name, with or without a port")
        } else if self.resumes() && self.auto_pause_memory == Some(false) {
            Error::invalid("autoResume cannot be combined with autoPauseMemory: false")
        } else {
            return check_retention(self.paused_retention_seconds);
        })
    }

    fn resumes(&self) -> bool {
        self.auto_resume.as_ref().is_some_and(|resume| resume.enabled)
    }
}

fn check_retention(seconds: Option<u32>) -> Result<()> {
    match seconds {
        Some(..MIN_RETENTION_SECONDS) => {
            Err(Error::invalid(format!("pausedRetentionSeconds must be at least {MIN_RETENTION_SECONDS}")))
        }
        _ => Ok(()),
    }
}

pub async fn create(Extension(caller): Caller, body: Bytes) -> Reply {
    make(caller, &body, DEFAULT_SECONDS).await
}

pub async fn create_v1(Extension(caller): Caller, body: Bytes) -> Reply {
    make(caller, &body, SHORT_DEFAULT_SECONDS).await
}

async fn make(caller: Context, body: &[u8], default_seconds: u32) -> Reply {
    let (team, mut new) = (&caller.team, parse::<NewSandbox>(body)?);
    let network = new.network.take().unwrap_or_default();
    new.check(&network)?;
    let egress = Rules { allow_internet_access: new.allow_internet_access, ..network.egress };
    let rules = egress.to_request(|name| secrets::key_ref(team, name))?;
    let templates::Source { id, alias, size, resources, recipe, template } =
        templates::resolve(team, &new.template_id).await?;
    let chosen = launch::resources(new.cpu_count, new.memory_mb)?;
    let limits = [("cpuCount", new.cpu_count, size.max_cpu_count), ("memoryMB", new.memory_mb, size.max_memory_mb)];
    for (field, asked, most) in limits {
        if let Some(most) = most.filter(|most| asked > Some(*most)) {
            return Err(Error::invalid(format!("{field} is over this template's most, {most}")));
        }
    }
    let key = caller.idempotency_key.as_deref();
    let config = SandboxConfig {
        id: launch::new_id(team, key),
        template_id: id,
        alias,
        timeout: new.timeout.unwrap_or(default_seconds),
        auto_pause: new.auto_pause == Some(true),
        auto_pause_drops_memory: new.auto_pause_memory == Some(false),
        auto_resume: new.resumes(),
        retention: new.paused_retention_seconds,
        ready_command: recipe.ready_command,
        public: network.allow_public_traffic == Some(true) && team.gateway.options.e2b_allow_public_traffic,
        mask_request_host: network.mask_request_host,
        egress: egress.without_values(),
        request: key.map(|_| team.gateway.keyring.root().fingerprint(&[b"e2b request", body])),
        ..SandboxConfig::default()
    };
    let request = CreateRequest {
        template: Some(recipe.base),
        known_template: Some(template),
        snapshot: recipe.snapshot,
        start_command: recipe.start_command,
        resources: ResourceRequest { cpu: chosen.cpu.or(resources.cpu), memory: chosen.memory.or(resources.memory) },
        network: rules,
        metadata: new.metadata.unwrap_or_default(),
        env: recipe.env.into_iter().chain(new.env_vars.unwrap_or_default()).collect(),
        ..CreateRequest::default()
    };
    let sandbox = launch::create(team, request, config).await?;
    Ok((StatusCode::CREATED, Json(connection(&caller, &sandbox).await?)))
}

pub async fn kill(Extension(caller): Caller, Path(id): Path<String>) -> Result<StatusCode> {
    let sandbox = lifecycle::find(&caller.team, &id).await?;
    caller.team.delete(&sandbox).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn connect(Extension(caller): Caller, Path(id): Path<String>, body: Bytes) -> Reply {
    reconnect(&caller, &id, parse(&body)?, DEFAULT_SECONDS).await
}

/// The older form of connect, which is only for a paused sandbox.
pub async fn resume(Extension(caller): Caller, Path(id): Path<String>, body: Bytes) -> Reply {
    if lifecycle::is_running(&*lifecycle::find(&caller.team, &id).await?) {
        return Err(Error::new(Cause::Conflict, format!("sandbox {id:?} is running already")));
    }
    reconnect(&caller, &id, parse(&body)?, SHORT_DEFAULT_SECONDS).await
}

async fn reconnect(caller: &Context, id: &str, options: Options, default_seconds: u32) -> Reply {
    let sandbox = lifecycle::find(&caller.team, id).await?;
    let (seconds, reboot) = (options.timeout.unwrap_or(default_seconds), options.memory == Some(false));
    let resources = launch::resources(options.cpu_count, options.memory_mb)?;
    let (sandbox, was_running) = lifecycle::connect(&caller.team, sandbox, seconds, reboot, resources).await?;
    Ok((if was_running { StatusCode::OK } else { StatusCode::CREATED }, Json(connection(caller, &sandbox).await?)))
}

pub async fn set_timeout(Extension(caller): Caller, Path(id): Path<String>, body: Bytes) -> Result<StatusCode> {
    let seconds = parse::<Options>(&body)?.timeout.ok_or_else(|| Error::invalid("timeout is required"))?;
    lifecycle::set_timeout(&caller.team, &*lifecycle::find(&caller.team, &id).await?, seconds, false).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn refresh(Extension(caller): Caller, Path(id): Path<String>, body: Bytes) -> Result<StatusCode> {
    let seconds = parse::<Options>(&body)?.timeout.unwrap_or(0).max(SHORT_DEFAULT_SECONDS);
    lifecycle::set_timeout(&caller.team, &*lifecycle::find(&caller.team, &id).await?, seconds, true).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn pause(Extension(caller): Caller, Path(id): Path<String>, body: Bytes) -> Result<StatusCode> {
    let keep_processes = parse::<Options>(&body)?.memory != Some(false);
    match lifecycle::pause(&caller.team, &*lifecycle::find(&caller.team, &id).await?, keep_processes).await? {
        true => Ok(StatusCode::NO_CONTENT),
        false => Err(Error::new(Cause::Conflict, format!("sandbox {id:?} is paused already"))),
    }
}

pub async fn set_retention(Extension(caller): Caller, Path(id): Path<String>, body: Bytes) -> Result<StatusCode> {
    let seconds = parse::<Options>(&body)?.paused_retention_seconds;
    check_retention(seconds)?;
    lifecycle::set_retention(&caller.team, &*lifecycle::find(&caller.team, &id).await?, seconds).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn set_network(Extension(caller): Caller, Path(id): Path<String>, body: Bytes) -> Result<StatusCode> {
    let (team, rules) = (&caller.team, parse::<Rules>(&body)?);
    let sandbox = lifecycle::find(team, &id).await?;
    let network = Some(rules.to_request(|name| secrets::key_ref(team, name))?);
    team.change(&sandbox, Change { network, ..Change::default() }).await?;
    let shown = rules.without_values();
    lifecycle::record(team, &sandbox, |config| config.egress = shown.clone()).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn fork(Extension(caller): Caller, Path(id): Path<String>, body: Bytes) -> Reply {
    let (team, options) = (&caller.team, parse::<Options>(&body)?);
    let Some(count @ 1..=MAX_FORKS) = options.count.or(Some(1)) else {
        return Err(Error::invalid(format!("count must be from 1 to {MAX_FORKS}")));
    };
    let source = lifecycle::find(team, &id).await?;
    if !lifecycle::is_running(&source) {
        return Err(Error::new(Cause::Conflict, format!("sandbox {id:?} is paused; resume it before a fork")));
    }
    let key = |index| caller.idempotency_key.as_ref().map(|key| format!("{key}/{id}/{index}"));
    let ids = (0..count).map(|index| launch::new_id(team, key(index).as_deref())).collect();
    let mut results = Vec::new();
    for fork in launch::fork(team, &source, ids, options.timeout.unwrap_or(SHORT_DEFAULT_SECONDS)).await? {
        let shown = async { connection(&caller, &fork?).await }.await;
        results.push(shown.map_or_else(|error| json!({"error": error.to_json()}), |shown| json!({"sandbox": shown})));
    }
    Ok((StatusCode::CREATED, Json(results.into())))
}
