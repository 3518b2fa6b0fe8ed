//! The routes that create, list, change and delete sandboxes.

use std::collections::BTreeMap;

use sandyard_crds::{Lifetime, Span};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::caller::{Caller, Page};
use super::table::NoBody;
use super::view::Sandbox;
use crate::e2b;
use crate::fleet::session::{self, Session};
use crate::fleet::team::{self, CreateRequest, NetworkRequest, ResourceRequest, START_TIMEOUT, member};
use crate::fleet::usage;
use crate::hold::{self, Intent};
use crate::record::{THREAD_ANNOTATION, USER_ANNOTATION};
use crate::refusal::{Cause, ErrorCode, Refusal};

/// Any other field that has a value is refused, `extra_mounts` included.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Create {
    /// Any text, which is also the sandbox's `x-session-id` at `/mcp`. Made up if absent.
    sandbox_id: Option<String>,
    /// A SandboxTemplate in the fleet's namespace.
    template: Option<String>,
    /// A container image that the chart's `fleet.allow.images` lists.
    image: Option<String>,
    /// The id or name of a snapshot whose files and image it starts with.
    snapshot: Option<String>,
    resources: ResourceRequest,
    network: Option<NetworkRequest>,
    /// Your own names and values, by which a list can be filtered.
    metadata: BTreeMap<String, String>,
    /// Variables for the sandbox's processes. They are stored in the Sandbox as plain text.
    env: BTreeMap<String, String>,
    /// It is deleted this long after its creation, such as `90s`, `1h30m` or `7d`.
    #[schemars(with = "Option<String>")]
    ttl: Option<Span>,
    /// Kept as the annotation `sandyard.dev/thread-id`.
    thread_id: Option<String>,
    /// Kept as the annotation `sandyard.dev/user-id`.
    user_id: Option<String>,
    /// Answer 409 if `sandbox_id` exists, in place of returning that sandbox.
    fail_if_exists: bool,
}

/// What is not named stays as it is.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Change {
    /// Variables for new processes. `null` removes one.
    env: BTreeMap<String, Option<String>>,
    /// `null` removes an entry.
    metadata: BTreeMap<String, Option<String>>,
    /// It replaces all of the sandbox's rules, and their header values.
    network: Option<NetworkRequest>,
    resources: ResourceRequest,
}

#[derive(Deserialize, JsonSchema)]
pub struct Extend {
    /// It lasts at least this long from now, such as `2h`, or `never` for no end.
    #[schemars(with = "String")]
    ttl: Span,
}

#[derive(Serialize, JsonSchema)]
pub struct List {
    sandboxes: Vec<Sandbox>,
    /// On this page.
    count: usize,
    /// On all pages.
    total: usize,
    /// The `cursor` of the next page, if there is one.
    next_cursor: Option<String>,
    /// The most sandboxes that this key may have.
    limit: Option<u64>,
    usage: TeamUsage,
}

/// What all of this key's sandboxes add up to, and the most that they may.
#[derive(Serialize, JsonSchema)]
pub struct TeamUsage {
    sandboxes: u64,
    cpu_cores: f64,
    max_cpu_cores: Option<f64>,
    memory_bytes: u64,
    max_memory_bytes: Option<u64>,
}

#[derive(Serialize, JsonSchema)]
pub struct Deleted {
    ok: bool,
    sandbox_id: String,
}

/// A made-up one, if none is given.
pub fn session(id: Option<String>) -> Result<Session, Refusal> {
    let session = id.map_or_else(|| Ok(Session::random()), |id| Session::new(id.as_bytes()));
    session.map_err(|error| Refusal::bad_request(format!("sandbox_id {error}")))
}

pub fn check_ttl(ttl: Option<&Span>) -> Result<(), Refusal> {
    ttl.map(Span::length).transpose().map(drop).map_err(|error| Refusal::bad_request(format!("ttl: {error}")))
}

/// A filter is `name=value`, so it could not find a name that has `=` in it.
pub fn check_metadata<'a>(mut names: impl Iterator<Item = &'a String>) -> Result<(), Refusal> {
    match names.find(|name| name.is_empty() || name.contains('=')) {
        Some(name) => Err(Refusal::bad_request(format!("metadata: the name {name:?} is empty or has = in it"))),
        None => Ok(()),
    }
}

pub async fn create(caller: Caller, wanted: Create) -> Result<Sandbox, Refusal> {
    let Create { template, image, resources, network, metadata, env, ttl, thread_id, user_id, .. } = wanted;
    let (team, session) = (&caller.team, session(wanted.sandbox_id)?);
    check_ttl(ttl.as_ref())?;
    check_metadata(metadata.keys())?;
    let lifetime = Lifetime { ttl, ..Lifetime::default() };
    let mut request =
        CreateRequest { template, image, resources, network, metadata, env, lifetime, ..Default::default() };
    for (field, annotation, value) in
        [("thread_id", THREAD_ANNOTATION, thread_id), ("user_id", USER_ANNOTATION, user_id)]
    {
        if value.as_ref().is_some_and(|value| value.len() > session::MAX_BYTES) {
            return Err(Refusal::bad_request(format!("{field} {}", session::SessionError::TooLong)));
        }
        request.annotations.extend(value.map(|value| (annotation.to_owned(), value)));
    }
    let exists = || {
        Refusal::new(Cause::Conflict, format!("sandbox_id {:?} already exists", session.as_str()))
            .code(ErrorCode::AlreadyExists)
    };
    let is_known = team.indexed(session.as_str()).is_some();
    if wanted.fail_if_exists && is_known {
        return Err(exists());
    }
    if let Some(snapshot) = &wanted.snapshot {
        team.start_from(snapshot, &mut request).await?;
    }
    let (sandbox, is_new) = team.ensure(&session, &request).await?;
    if wanted.fail_if_exists && !is_new {
        return Err(exists());
    }
    if !is_new {
        team.check_same(&sandbox, &request).await?;
    }
    // Its URL needs the digest, which another caller's creation may not have reached yet.
    match team.wait(&sandbox, START_TIMEOUT, |now| now.digest.is_some()).await {
        Some(sandbox) if sandbox.digest.is_some() => caller.show(sandbox).await,
        latest => Err(hold::not_ready_error(&latest.unwrap_or(sandbox), Intent::Use, None)),
    }
}

pub async fn list(caller: Caller, _: NoBody) -> Result<List, Refusal> {
    let mut all = caller.team.list();
    all.retain(|sandbox| caller.keeps(sandbox));
    let Page { items, total, next_cursor } =
        caller.page(all, |sandbox| (member(sandbox).created_at.as_second(), sandbox.namespace_and_name().1))?;
    let (used, limits) = (caller.team.usage(), caller.team.limits());
    let cores = |millicores: u64| millicores as f64 / 1000.;
    let usage = TeamUsage {
        sandboxes: used.sandboxes,
        cpu_cores: cores(used.millicores),
        max_cpu_cores: limits.max_cpu.as_ref().map(usage::millicores).map(cores),
        memory_bytes: used.bytes,
        max_memory_bytes: limits.max_memory.as_ref().map(usage::bytes),
    };
    let (count, limit) = (items.len(), limits.max_sandboxes);
    Ok(List { sandboxes: caller.show_all(items).await?, count, total, next_cursor, limit, usage })
}

pub async fn get(caller: Caller, _: NoBody) -> Result<Sandbox, Refusal> {
    caller.show(caller.sandbox().await?).await
}

pub async fn change(caller: Caller, Change { env, metadata, network, resources }: Change) -> Result<Sandbox, Refusal> {
    check_metadata(metadata.iter().filter(|(_, value)| value.is_some()).map(|(name, _)| name))?;
    let change = team::Change { env, metadata, network: network.map(Some), resources };
    caller.show(caller.team.change(&*caller.sandbox().await?, change).await?).await
}

pub async fn delete(caller: Caller, _: NoBody) -> Result<Deleted, Refusal> {
    let sandbox = caller.sandbox().await?;
    caller.team.delete(&sandbox).await?;
    Ok(Deleted { ok: true, sandbox_id: member(&sandbox).session.to_string() })
}

pub async fn suspend(caller: Caller, _: NoBody) -> Result<Sandbox, Refusal> {
    caller.show(caller.team.suspend(&*caller.sandbox().await?).await?).await
}

pub async fn resume(caller: Caller, _: NoBody) -> Result<Sandbox, Refusal> {
    let resumed = match caller.sandbox().await? {
        // E2B's API keeps a deadline of its own, which must move too.
        sandbox if sandbox.e2b.is_some() => e2b::resume(&caller.team, sandbox).await?,
        sandbox => caller.team.resume(&sandbox).await?,
    };
    caller.show(resumed).await
}

pub async fn extend(caller: Caller, Extend { ttl }: Extend) -> Result<Sandbox, Refusal> {
    let sandbox = caller.sandbox().await?;
    let extended = match (&sandbox.e2b, ttl.length()) {
        (Some(_), Ok(length)) => {
            let seconds = length.and_then(|length| length.as_secs().try_into().ok()).unwrap_or(u32::MAX);
            e2b::extend(&caller.team, &sandbox, seconds).await?
        }
        _ => caller.team.extend(&sandbox, &ttl).await?,
    };
    caller.show(extended).await
}
