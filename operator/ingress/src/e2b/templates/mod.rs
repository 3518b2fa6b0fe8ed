//! A team's own templates: those that it built, and snapshots of its sandboxes.
//!
//! Each is one ConfigMap, which lists its builds and their tags. A finished build is a SandboxSnapshot that the
//! ConfigMap owns, and a [`Recipe`]. A name that no such template has means the fleet's SandboxTemplate.

mod record;

use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use sandyard_crds::SandboxTemplate;
use sandyard_protocol::e2b::SANDBOX_ID_VARIABLE;

use super::build::Progress;
use super::error::{Error, Result};
use super::objects::{self, Object};
use super::{lifecycle, settings};
use crate::fleet::team::{ResourceRequest, SnapshotRequest, Team};
use crate::record::Record;
use crate::refusal::Cause;
pub use record::{Build, DEFAULT_TAG, Failure, Recipe, Size, Status, Template};

const MAX_NAME_BYTES: usize = 128;

/// `[namespace/]name[:tag]`, where the name may be an id, and the tag a build's id.
pub struct Reference {
    pub name: String,
    pub tag: Option<String>,
}

/// What a sandbox is made from.
pub struct Source {
    pub id: String,
    pub alias: Option<String>,
    pub size: Size,
    pub resources: ResourceRequest,
    pub recipe: Recipe,
    pub template: Arc<SandboxTemplate>,
}

impl Reference {
    pub fn parse(team: &Team, text: &str) -> Self {
        let text = text.trim().to_lowercase();
        let (name, tag) = text.split_once(':').map_or((&*text, None), |(name, tag)| (name, Some(tag.to_owned())));
        let is_own = |namespace: &str| namespace == "e2b" || namespace.eq_ignore_ascii_case(&team.name);
        let name = name.split_once('/').filter(|(namespace, _)| is_own(namespace)).map_or(name, |(_, name)| name);
        Self { name: name.to_owned(), tag }
    }
}

/// For a name or a tag that is to be stored.
pub fn check_word(word: &str, what: &str) -> Result<()> {
    let is_plain = word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
    if is_plain && (1..=MAX_NAME_BYTES).contains(&word.len()) && word.contains(|letter| letter != '.') {
        return Ok(());
    }
    let rule = format!("1 to {MAX_NAME_BYTES} letters, digits, dots, hyphens and underscores");
    Err(Error::invalid(format!("invalid {what} {word:?}: it must have {rule}")))
}

pub fn missing(name: &str) -> Error {
    Error::not_found(format!("template '{name}' not found"))
}

/// The team's own, by name or id.
pub async fn find(team: &Team, name: &str) -> Result<Option<Object<Template>>> {
    if objects::is_id(name)
        && let Some(found) = Object::get(team, name).await?
    {
        return Ok(Some(found));
    }
    Object::get(team, &objects::id_for(team, name)).await
}

pub async fn require(team: &Team, name: &str) -> Result<Object<Template>> {
    find(team, &Reference::parse(team, name).name).await?.ok_or_else(|| missing(name))
}

/// The fleet's SandboxTemplate.
pub async fn shared(team: &Team, name: &str) -> Result<Arc<SandboxTemplate>> {
    team.template(Some(name)).await.map_err(|refusal| match refusal.cause {
        Cause::BadRequest => missing(name),
        _ => refusal.into(),
    })
}

pub async fn resolve(team: &Team, text: &str) -> Result<Source> {
    let Reference { name, tag } = Reference::parse(team, text);
    let tag = tag.as_deref().unwrap_or(DEFAULT_TAG);
    // Harbor waits for a build when it reads "does not exist".
    let no_tag = || Error::not_found(format!("tag '{tag}' does not exist for template '{name}', or is not ready"));
    let (own, shared_one) = tokio::join!(find(team, &name), shared(team, &name));
    let Some(Object { value: own, .. }) = own? else {
        let (template, recipe) = (shared_one?, Recipe { base: name.clone(), ..Recipe::default() });
        let (size, resources) = Default::default();
        let source = Source { id: name.clone(), alias: Some(name.clone()), size, resources, recipe, template };
        return if tag == DEFAULT_TAG { Ok(source) } else { Err(no_tag()) };
    };
    let build = own.ready_build(tag).ok_or_else(no_tag)?;
    let (size, resources, recipe) = (build.size, build.resources(), build.recipe.clone().ok_or_else(no_tag)?);
    Ok(Source { template: shared(team, &recipe.base).await?, id: own.id, alias: own.name, size, resources, recipe })
}

/// The template of this name, which is made if there is none. With no name, a new one.
pub async fn ensure(team: &Team, name: Option<&str>) -> Result<Object<Template>> {
    name.map(|name| check_word(name, "name")).transpose()?;
    let id = name.map_or_else(objects::random_id, |name| objects::id_for(team, name));
    let template = Template::new(id.clone(), name.map(str::to_owned));
    match Object::create(team, &id, template, None).await? {
        Some(made) => Ok(made),
        None => Object::get(team, &id).await?.ok_or_else(|| Error::new(Cause::Conflict, "it is being deleted")),
    }
}

/// Changes a template, and deletes the builds that nothing needs any longer.
pub async fn update<R>(team: &Team, id: &str, change: impl Fn(&mut Template) -> Result<R>) -> Result<(Template, R)> {
    let change = |template: &mut Template| Ok((change(template)?, template.prune(Timestamp::now())?));
    let (template, (outcome, dropped)) = Object::update(team, id, change).await?.ok_or_else(|| missing(id))?;
    for build in dropped {
        if let Err(error) = delete_build(team, &build).await {
            tracing::warn!(%error, build = build.id, "cannot delete an old build; it goes with its template");
        }
    }
    Ok((template.value, outcome))
}

async fn delete_build(team: &Team, build: &Build) -> Result<()> {
    if let Some(name) = build.recipe.as_ref().and_then(|recipe| recipe.snapshot.as_deref())
        && let Some(snapshot) = team.find_snapshot(name).await
    {
        team.delete_snapshot(&snapshot).await?;
    }
    Object::<Progress>::delete(team, &build.id).await
}

/// Makes the sandbox's current files a build of the template of this name, or of a new one. Returns the tag too.
pub async fn snapshot(team: &Team, sandbox: &Record, name: Option<&str>) -> Result<(Template, String)> {
    lifecycle::require_kept_files(sandbox)?;
    let reference = name.map(|name| Reference::parse(team, name));
    let tag = reference.as_ref().and_then(|it| it.tag.clone()).unwrap_or_else(|| DEFAULT_TAG.to_owned());
    check_word(&tag, "tag")?;
    let like_source = team.request_of(sandbox).await?;
    let template = ensure(team, reference.as_ref().map(|it| it.name.as_str())).await?;
    let wanted = SnapshotRequest { hidden: true, owners: vec![template.as_owner()], ..SnapshotRequest::default() };
    let snapshot = match team.snapshot(sandbox, wanted).await {
        Ok(snapshot) => snapshot,
        Err(refusal) => {
            if template.value.builds.is_empty() {
                Object::<Template>::delete(team, &template.value.id).await?;
            }
            return Err(refusal.into());
        }
    };
    let (config, mut env) = (&settings::of(sandbox).config, like_source.env);
    env.remove(SANDBOX_ID_VARIABLE);
    let recipe = Recipe {
        base: like_source.template.unwrap_or_default(),
        snapshot: snapshot.metadata.name.clone(),
        env,
        start_command: like_source.start_command,
        ready_command: config.ready_command.clone(),
    };
    let mut build = Build::new(Size::of(sandbox), like_source.resources, std::slice::from_ref(&tag));
    build.sandbox_id = Some(config.id.clone());
    build.finish(Ok(recipe));
    let add = |template: &mut Template| {
        template.builds.push(build.clone());
        Ok(())
    };
    Ok((update(team, &template.value.id, add).await?.0, tag))
}
