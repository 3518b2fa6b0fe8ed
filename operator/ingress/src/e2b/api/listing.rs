//! The routes that read sandboxes, and the shapes in which all routes show one.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Path, Query, RawQuery};
use axum::response::Response;
use axum::{Extension, Json};
use k8s_openapi::jiff::Timestamp;
use percent_encoding::percent_decode_str;
use sandyard_crds::{PauseMode, Quantity};
use sandyard_protocol::e2b::{ENVD_VERSION, SAMPLES_PATH};
use serde::Deserialize;
use serde_json::{Value, json};

use super::paging::{self, Page};
use super::{Caller, Context};
use crate::e2b::envd::Envd;
use crate::e2b::error::{Error, Result};
use crate::e2b::templates::{Reference, Size};
use crate::e2b::{lifecycle, settings};
use crate::fleet::team::member;
use crate::hold;
use crate::record::Record;
use crate::refusal::Cause;

const METRICS_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Filter {
    metadata: Option<String>,
    template: Option<String>,
    started_after: Option<Timestamp>,
}

#[derive(Deserialize)]
pub struct Period {
    start: Option<i64>,
    end: Option<i64>,
}

impl Filter {
    fn apply(&self, caller: &Context) -> Vec<Arc<Record>> {
        // Besides the query's own encoding, the SDKs encode the pairs, and each key and value before that.
        let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let pairs = url::form_urlencoded::parse(self.metadata.as_deref().unwrap_or_default().as_bytes());
        let wanted: Vec<_> = pairs.map(|(key, value)| (decode(&key), decode(&value))).collect();
        let template = self.template.as_ref().map(|text| Reference::parse(&caller.team, text).name);
        let mut sandboxes = lifecycle::list(&caller.team);
        sandboxes.retain(|sandbox| {
            let (config, metadata) = (&settings::of(sandbox).config, &member(sandbox).metadata);
            wanted.iter().all(|(key, value)| metadata.get(key) == Some(value))
                && template
                    .as_ref()
                    .is_none_or(|name| config.template_id == *name || config.alias.as_ref() == Some(name))
                && self.started_after.is_none_or(|time| config.started_at >= time)
        });
        sandboxes
    }
}

pub async fn list(
    Extension(caller): Caller,
    Query(filter): Query<Filter>,
    Query(page): Query<Page>,
    RawQuery(query): RawQuery,
) -> Result<Response> {
    let states = paging::values(query.as_deref(), "state");
    if let Some(unknown) = states.iter().find(|state| !["running", "paused"].contains(&state.as_str())) {
        return Err(Error::invalid(format!("a state is running or paused, not {unknown:?}")));
    }
    let mut sandboxes = filter.apply(&caller);
    sandboxes.retain(|sandbox| states.is_empty() || states.iter().any(|wanted| wanted == state(sandbox)));
    let place = |sandbox: &Arc<Record>| (settings::of(sandbox).config.started_at, settings::of(sandbox).id.to_string());
    page.of(sandboxes, place, |sandbox| listed(sandbox))
}

pub async fn list_running(Extension(caller): Caller, Query(filter): Query<Filter>) -> Json<Vec<Value>> {
    Json(filter.apply(&caller).iter().filter(|it| lifecycle::is_running(it)).map(|it| listed(it)).collect())
}

pub async fn describe(Extension(caller): Caller, Path(id): Path<String>) -> Result<Json<Value>> {
    let sandbox = lifecycle::find(&caller.team, &id).await?;
    let (settings, mut detail) = (settings::of(&sandbox), listed(&sandbox));
    let config = &settings.config;
    let mut network = json!(settings::of(&sandbox).config.egress);
    network.as_object_mut().and_then(|fields| fields.remove("allow_internet_access"));
    network["allowPublicTraffic"] = (config.public && caller.team.gateway.options.e2b_allow_public_traffic).into();
    network["exposeLocalhostPorts"] = true.into();
    set(&mut network, "maskRequestHost", config.mask_request_host.as_deref());
    detail["network"] = network;
    detail["domain"] = caller.domain.as_str().into();
    let on_timeout = if config.auto_pause { "pause" } else { "kill" };
    detail["lifecycle"] = json!({"onTimeout": on_timeout, "autoResume": config.auto_resume});
    set(&mut detail, "allowInternetAccess", config.egress.allow_internet_access);
    let tokens = settings::tokens(&caller.team.gateway.keyring, &sandbox);
    set(&mut detail, "envdAccessToken", tokens.as_ref().map(|tokens| tokens.access.as_str()));
    let mode = settings.pause_mode.filter(|_| !lifecycle::is_running(&sandbox));
    set(&mut detail, "pauseMode", mode.map(|mode| if mode == PauseMode::Full { "full" } else { "filesystem" }));
    Ok(Json(detail))
}

/// A sandbox that has no running pod has no samples.
pub async fn metrics(
    Extension(caller): Caller,
    Path(id): Path<String>,
    Query(Period { start, end }): Query<Period>,
) -> Result<Json<Vec<Value>>> {
    let sandbox = lifecycle::find(&caller.team, &id).await?;
    if !lifecycle::is_running(&sandbox) || sandbox.route.is_none() {
        return Ok(Json(Vec::new()));
    }
    let envd = Envd { gateway: caller.team.gateway, sandbox };
    let late =
        |_| Error::new(Cause::NotReady, format!("the sandbox did not answer in {} s", METRICS_TIMEOUT.as_secs()));
    let samples = tokio::time::timeout(METRICS_TIMEOUT, envd.get_json(SAMPLES_PATH)).await.map_err(late)??;
    let period = start.unwrap_or(i64::MIN)..=end.unwrap_or(i64::MAX);
    let is_wanted = |sample: &&Value| sample["timestampUnix"].as_i64().is_some_and(|time| period.contains(&time));
    Ok(Json(samples.as_array().into_iter().flatten().filter(is_wanted).cloned().collect()))
}

/// The reply to a create or a connect, with all that a client needs to reach the sandbox.
pub async fn connection(caller: &Context, sandbox: &Arc<Record>) -> Result<Value> {
    let keyring = &caller.team.gateway.keyring;
    let has_tokens = |now: &Record| settings::tokens(keyring, now).is_some();
    let latest = caller.team.wait(sandbox, hold::NEW_KEY_TIMEOUT, has_tokens).await;
    let tokens = latest.and_then(|latest| settings::tokens(keyring, &latest));
    let tokens = tokens.ok_or_else(|| Error::new(Cause::NotReady, "the sandbox has not been given its key"))?;
    let mut shown = summary(sandbox);
    shown["domain"] = caller.domain.as_str().into();
    (shown["envdAccessToken"], shown["trafficAccessToken"]) = (json!(tokens.access), json!(tokens.traffic));
    Ok(shown)
}

fn state(sandbox: &Record) -> &'static str {
    if lifecycle::is_running(sandbox) { "running" } else { "paused" }
}

fn summary(sandbox: &Record) -> Value {
    let (config, size) = (&settings::of(sandbox).config, Size::of(sandbox));
    let mut shown = json!({
        "sandboxID": config.id,
        "templateID": config.template_id,
        "clientID": "sandyard",
        "envdVersion": ENVD_VERSION,
        "cpuCount": size.cpu_count.unwrap_or(0),
        "memoryMB": size.memory_mb.unwrap_or(0),
    });
    set(&mut shown, "alias", config.alias.as_deref());
    shown
}

fn listed(sandbox: &Record) -> Value {
    let (settings, mut shown) = (settings::of(sandbox), summary(sandbox));
    let disk = settings.disk.as_deref().and_then(|disk| Size::megabytes(&Quantity(disk.to_owned())));
    shown["state"] = state(sandbox).into();
    shown["startedAt"] = time(settings.config.started_at).into();
    shown["endAt"] = time(settings.config.end_at).into();
    shown["diskSizeMB"] = disk.unwrap_or(0).into();
    shown["pausedRetentionSeconds"] = settings.config.retention.into();
    shown["expiresAt"] = settings.config.expires_at().filter(|_| !lifecycle::is_running(sandbox)).map(time).into();
    shown["metadata"] = json!(member(sandbox).metadata);
    shown["volumeMounts"] = json!([]);
    shown
}

/// No finer than every SDK can send back in a filter.
fn time(time: Timestamp) -> String {
    format!("{time:.3}")
}

/// An optional field is left out, as the SDKs take a null for a value.
pub fn set(object: &mut Value, field: &str, value: Option<impl Into<Value>>) {
    if let Some(value) = value {
        object[field] = value.into();
    }
}
