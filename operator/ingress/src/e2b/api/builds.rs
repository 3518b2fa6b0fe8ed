//! The routes that `Template.build` calls, in the order in which it calls them.

use axum::extract::{Path, Query, RawQuery};
use axum::response::Response;
use axum::{Extension, Json};
use bytes::Bytes;
use http::StatusCode;
use sandyard_crds::SandboxTemplate;
use sandyard_protocol::e2b::ENVD_VERSION;
use serde::Deserialize;
use serde_json::{Value, json};

use super::listing::set;
use super::paging::{self, Page};
use super::{Caller, UPLOADS_PATH, parse};
use crate::e2b::build::{BASE_TEMPLATE, Job, uploads};
use crate::e2b::error::{Error, Result};
use crate::e2b::launch;
use crate::e2b::templates::{self, Build, DEFAULT_TAG, Reference, Size, Template};

const MAX_LOG_ENTRIES: usize = 100;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct NewBuild {
    #[serde(alias = "alias")]
    name: String,
    tags: Option<Vec<String>>,
    min_free_disk_mb: Option<u32>,
    #[serde(flatten)]
    size: Size,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LogPage {
    #[serde(default)]
    logs_offset: usize,
    limit: Option<usize>,
}

/// A SandboxTemplate's limits, and its disk in MiB.
pub fn limits_of(template: &SandboxTemplate) -> (Size, Option<u32>) {
    let limit = |name| template.spec.blueprint.resources.as_ref()?.limits.get(name);
    (Size::of_limits(limit("cpu"), limit("memory")), limit("ephemeral-storage").and_then(Size::megabytes))
}

pub fn checked_tags(tags: impl IntoIterator<Item = String>) -> Result<Vec<String>> {
    let mut checked = Vec::new();
    for tag in tags.into_iter().map(|tag| tag.trim().to_lowercase()) {
        templates::check_word(&tag, "tag")?;
        if uuid::Uuid::try_parse(&tag).is_ok() {
            return Err(Error::invalid(format!("invalid tag {tag:?}: a UUID names a build")));
        }
        checked.push(tag);
    }
    checked.sort();
    checked.dedup();
    Ok(checked)
}

pub async fn request(Extension(caller): Caller, body: Bytes) -> Result<(StatusCode, Json<Value>)> {
    let (team, new) = (&caller.team, parse::<NewBuild>(&body)?);
    let Reference { name, tag } = Reference::parse(team, &new.name);
    let mut tags = checked_tags(tag.into_iter().chain(new.tags.unwrap_or_default()))?;
    if tags.is_empty() {
        tags.push(DEFAULT_TAG.to_owned());
    }
    let resources = launch::resources(new.size.cpu_count, new.size.memory_mb)?;
    let (usual, disk) = limits_of(&*templates::shared(team, BASE_TEMPLATE).await?);
    if let Some(disk) = disk.filter(|disk| new.min_free_disk_mb > Some(*disk)) {
        return Err(Error::invalid(format!("minFreeDiskMb is over the {disk} MiB that the template base gives")));
    }
    let (cpu_count, memory_mb) = (new.size.cpu_count.or(usual.cpu_count), new.size.memory_mb.or(usual.memory_mb));
    let build = Build { disk_mb: disk, ..Build::new(Size { cpu_count, memory_mb, ..new.size }, resources, &tags) };
    let id = templates::ensure(team, Some(&name)).await?.value.id;
    let add = |template: &mut Template| {
        template.builds.push(build.clone());
        Ok(())
    };
    templates::update(team, &id, add).await?;
    let reply = json!({
        "templateID": id, "buildID": build.id, "public": false, "names": [name], "aliases": [name], "tags": tags,
    });
    Ok((StatusCode::ACCEPTED, Json(reply)))
}

pub async fn upload_link(
    Extension(caller): Caller,
    Path((id, hash)): Path<(String, String)>,
) -> Result<(StatusCode, Json<Value>)> {
    templates::require(&caller.team, &id).await?;
    let present = uploads::is_present(&caller.team, &hash).await?;
    let url = format!("{}{UPLOADS_PATH}{hash}?{}", caller.url, uploads::link_query(&caller.team, &hash));
    Ok((StatusCode::CREATED, Json(json!({"present": present, "url": url}))))
}

pub async fn start(
    Extension(caller): Caller,
    Path((template_id, build_id)): Path<(String, String)>,
    body: Bytes,
) -> Result<StatusCode> {
    Job { team: caller.team, template_id, build_id }.start(parse(&body)?).await?;
    Ok(StatusCode::ACCEPTED)
}

pub async fn status(
    Extension(caller): Caller,
    Path((id, build_id)): Path<(String, String)>,
    Query(page): Query<LogPage>,
) -> Result<Json<Value>> {
    let mut template = templates::require(&caller.team, &id).await?.value;
    let build = template.build(&build_id)?.clone();
    let job = Job { team: caller.team, template_id: template.id.clone(), build_id };
    // Read after the status, the log of a finished build is whole.
    let entries = job.follow(build.finished_at.is_none()).await?;
    let limit = page.limit.unwrap_or(MAX_LOG_ENTRIES).min(MAX_LOG_ENTRIES);
    let entries: Vec<_> = entries.into_iter().skip(page.logs_offset).take(limit).collect();
    let mut reply = json!({
        "templateID": template.id, "buildID": build.id, "status": build.status, "logs": [], "logEntries": entries,
    });
    set(&mut reply, "reason", build.failure.map(|failure| json!(failure)));
    Ok(Json(reply))
}

pub async fn list(
    Extension(caller): Caller,
    Path(id): Path<String>,
    Query(page): Query<Page>,
    RawQuery(query): RawQuery,
) -> Result<Response> {
    let [statuses, tags] = ["statuses", "tags"].map(|name| paging::values(query.as_deref(), name));
    let mut builds = templates::require(&caller.team, &id).await?.value.builds;
    builds.retain(|build| {
        (statuses.is_empty() || statuses.iter().any(|status| json!(build.status) == *status))
            && (tags.is_empty() || build.live_tags().any(|tag| tags.iter().any(|it| it.eq_ignore_ascii_case(tag))))
    });
    page.of(builds, |build| (build.created_at, build.id.clone()), show)
}

pub fn show(build: &Build) -> Value {
    let mut shown = json!({
        "buildID": build.id,
        "status": build.status,
        "createdAt": build.created_at,
        "updatedAt": build.finished_at.unwrap_or(build.created_at),
        "cpuCount": build.size.cpu_count.unwrap_or(0),
        "memoryMB": build.size.memory_mb.unwrap_or(0),
        "diskSizeMB": build.disk_mb.unwrap_or(0),
        "envdVersion": ENVD_VERSION,
        "tags": build.live_tags().collect::<Vec<_>>(),
    });
    set(&mut shown, "finishedAt", build.finished_at.map(|time| json!(time)));
    set(&mut shown, "maxCpuCount", build.size.max_cpu_count);
    set(&mut shown, "maxMemoryMB", build.size.max_memory_mb);
    shown
}
