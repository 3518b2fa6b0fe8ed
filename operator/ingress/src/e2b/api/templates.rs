//! The routes of templates, their tags, and snapshots, which E2B takes for templates too.

use std::collections::BTreeMap;

use axum::extract::{Path, Query};
use axum::response::Response;
use axum::{Extension, Json};
use bytes::Bytes;
use http::StatusCode;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use sandyard_protocol::e2b::ENVD_VERSION;
use serde::Deserialize;
use serde_json::{Value, json};

use super::builds::{self, checked_tags};
use super::listing::set;
use super::paging::Page;
use super::{Caller, parse};
use crate::e2b::error::{Error, Result};
use crate::e2b::lifecycle;
use crate::e2b::objects::Object;
use crate::e2b::templates::{self, Build, DEFAULT_TAG, Recipe, Reference, Status, Template};
use crate::fleet::team::Team;

/// The body of a snapshot's creation, or the query of their list.
#[derive(Deserialize)]
pub struct SnapshotFields {
    name: Option<String>,
    #[serde(rename = "sandboxID")]
    sandbox_id: Option<String>,
}

#[derive(Deserialize)]
struct Tags {
    #[serde(alias = "target")]
    name: String,
    tags: Vec<String>,
}

/// The team's own, or else the fleet's SandboxTemplate in the same shape. Says which.
async fn own_or_shared(team: &Team, text: &str) -> Result<(Template, bool)> {
    let name = Reference::parse(team, text).name;
    if let Some(own) = templates::find(team, &name).await? {
        return Ok((own.value, false));
    }
    let shared = templates::shared(team, &name).await?;
    let made_at = shared.creation_timestamp().map(|time| time.0).unwrap_or_default();
    let (size, disk_mb) = builds::limits_of(&shared);
    let mut build = Build::new(size, Default::default(), &[]);
    build.finish(Ok(Recipe::default()));
    let (id, tags) = (shared.uid().unwrap_or_default(), [(DEFAULT_TAG.to_owned(), made_at)].into());
    let builds = vec![Build { id, tags, disk_mb, created_at: made_at, finished_at: Some(made_at), ..build }];
    Ok((Template { id: name.clone(), name: Some(name), created_at: made_at, updated_at: made_at, builds }, true))
}

/// Both generations' fields. Uses are not counted, as that would cost each sandbox a write.
fn show(template: &Template, is_shared: bool) -> Value {
    let default = template.ready_build(DEFAULT_TAG);
    let latest = template.builds.iter().rfind(|build| build.tags.contains_key(DEFAULT_TAG)).or(template.builds.last());
    let size = default.or(latest).map(|build| build.size).unwrap_or_default();
    let mut shown = json!({
        "templateID": template.id,
        "names": template.name.as_slice(),
        "aliases": template.name.as_slice(),
        "public": is_shared,
        "isDefault": is_shared,
        "createdAt": template.created_at,
        "updatedAt": template.updated_at,
        "createdBy": null,
        "lastSpawnedAt": null,
        "spawnCount": 0,
        "buildCount": template.builds.len(),
        "buildStatus": latest.map_or(Status::Waiting, |build| build.status),
        "buildID": default.map_or_else(|| uuid::Uuid::nil().to_string(), |build| build.id.clone()),
        "cpuCount": size.cpu_count.unwrap_or(0),
        "memoryMB": size.memory_mb.unwrap_or(0),
        "diskSizeMB": default.and_then(|build| build.disk_mb).unwrap_or(0),
        "envdVersion": ENVD_VERSION,
    });
    set(&mut shown, "defaultBuild", default.map(builds::show));
    shown
}

pub async fn list(Extension(caller): Caller, Query(page): Query<Page>) -> Result<Response> {
    let mut templates = Object::<Template>::list(&caller.team).await?;
    templates.retain(|template| template.builds.iter().any(|build| build.sandbox_id.is_none()));
    page.of(templates, |template| (template.created_at, template.id.clone()), |template| show(template, false))
}

pub async fn describe(Extension(caller): Caller, Path(id): Path<String>) -> Result<Json<Value>> {
    let (template, is_shared) = own_or_shared(&caller.team, &id).await?;
    Ok(Json(show(&template, is_shared)))
}

pub async fn alias(Extension(caller): Caller, Path(name): Path<String>) -> Result<Json<Value>> {
    let (template, is_shared) = own_or_shared(&caller.team, &name).await?;
    // Callers skip the build of a template that exists, so one with no ready build must not count.
    let exists = match Reference::parse(&caller.team, &name).tag {
        Some(tag) => template.ready_build(&tag).is_some(),
        None => template.builds.iter().any(|build| build.status == Status::Ready),
    };
    exists
        .then(|| Json(json!({"templateID": template.id, "public": is_shared})))
        .ok_or_else(|| templates::missing(&name))
}

pub async fn delete(Extension(caller): Caller, Path(id): Path<String>) -> Result<StatusCode> {
    let template = templates::require(&caller.team, &id).await?.value;
    Object::<Template>::delete(&caller.team, &template.id).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// A tag that no ready build has is shown on the build that is running for it.
pub async fn tags(Extension(caller): Caller, Path(id): Path<String>) -> Result<Json<Vec<Value>>> {
    let (template, _) = own_or_shared(&caller.team, &id).await?;
    let with = |status| template.builds.iter().filter(move |build| build.status == status);
    let builds = with(Status::Building).chain(with(Status::Ready));
    let tags: BTreeMap<_, _> = builds.flat_map(|it| it.tags.iter().map(move |(tag, at)| (tag, (&it.id, at)))).collect();
    Ok(Json(tags.iter().map(|(tag, (id, at))| json!({"tag": tag, "buildID": id, "createdAt": at})).collect()))
}

pub async fn assign_tags(Extension(caller): Caller, body: Bytes) -> Result<(StatusCode, Json<Value>)> {
    let (team, Tags { name, tags }) = (&caller.team, parse(&body)?);
    let (tags, target) = (checked_tags(tags)?, Reference::parse(team, &name).tag);
    if tags.is_empty() {
        return Err(Error::invalid("give at least one tag"));
    }
    let assign = |template: &mut Template| {
        let target = template.ready_build(target.as_deref().unwrap_or(DEFAULT_TAG));
        let id = target.ok_or_else(|| templates::missing(&name))?.id.clone();
        template.build(&id)?.tags.extend(tags.iter().map(|tag| (tag.clone(), Timestamp::now())));
        Ok(id)
    };
    let id = templates::require(team, &name).await?.value.id;
    let (_, build_id) = templates::update(team, &id, assign).await?;
    Ok((StatusCode::CREATED, Json(json!({"tags": tags, "buildID": build_id}))))
}

pub async fn remove_tags(Extension(caller): Caller, body: Bytes) -> Result<StatusCode> {
    let (team, Tags { name, tags }) = (&caller.team, parse(&body)?);
    let tags = checked_tags(tags)?;
    if tags.iter().any(|tag| tag == DEFAULT_TAG) {
        return Err(Error::invalid(format!("the tag {DEFAULT_TAG} cannot be removed; assign it to another build")));
    }
    let remove = |template: &mut Template| {
        template.builds.iter_mut().for_each(|build| build.tags.retain(|tag, _| !tags.contains(tag)));
        Ok(())
    };
    let id = templates::require(team, &name).await?.value.id;
    templates::update(team, &id, remove).await.map(|_| StatusCode::NO_CONTENT)
}

fn show_snapshot(template: &Template, tag: &str) -> Value {
    let reference = template.reference(tag);
    json!({"snapshotID": reference, "names": template.name.as_ref().map(|_| &reference).as_slice()})
}

/// It holds no memory, whatever the caller asks.
pub async fn take_snapshot(
    Extension(caller): Caller,
    Path(id): Path<String>,
    body: Bytes,
) -> Result<(StatusCode, Json<Value>)> {
    let SnapshotFields { name, .. } = parse(&body)?;
    let sandbox = lifecycle::find(&caller.team, &id).await?;
    let (template, tag) =
        templates::snapshot(&caller.team, &sandbox, name.as_deref().filter(|it| !it.is_empty())).await?;
    Ok((StatusCode::CREATED, Json(show_snapshot(&template, &tag))))
}

pub async fn list_snapshots(
    Extension(caller): Caller,
    Query(filter): Query<SnapshotFields>,
    Query(page): Query<Page>,
) -> Result<Response> {
    let templates = Object::<Template>::list(&caller.team).await?;
    let wanted = filter.name.map(|name| Reference::parse(&caller.team, &name));
    let mut found = Vec::new();
    for template in &templates {
        let is_named = |it: &Reference| template.id == it.name || template.name.as_ref() == Some(&it.name);
        for build in template.builds.iter().filter(|build| build.sandbox_id.is_some()) {
            let is_wanted = |tag: &&String| {
                wanted.as_ref().is_none_or(|it| is_named(it) && it.tag.as_ref().is_none_or(|wanted| wanted == *tag))
                    && (filter.sandbox_id.is_none() || filter.sandbox_id == build.sandbox_id)
            };
            found.extend(build.live_tags().find(is_wanted).map(|tag| (template, build, tag)));
        }
    }
    page.of(
        found,
        |(_, build, _)| (build.created_at, build.id.clone()),
        |(template, _, tag)| show_snapshot(template, tag),
    )
}
