//! The archives that `COPY` steps unpack.
//!
//! They arrive before the build says which image it wants, at any replica. So they are kept in one sandbox of the
//! team's, which sleeps between builds.

use std::time::Duration;

use axum::body::Body;
use http_body_util::Limited;
use sandyard_crds::{Lifetime, Span};
use sandyard_protocol::ticket;

use super::BASE_TEMPLATE;
use crate::e2b::envd::{Command, Envd};
use crate::e2b::error::{Error, Result};
use crate::e2b::{objects, settings, tokens};
use crate::fleet::session::Session;
use crate::fleet::team::{CreateRequest, Team};
use crate::gateway::Gateway;
use crate::refusal::Cause;

const SESSION: &str = "e2b-build-files";
const FOLDER: &str = "/var/tmp/e2b-build-files";
const SLEEP_AFTER: Duration = Duration::from_secs(120);
/// For the sandbox, and for each archive in it, from its last use.
const KEEP_FOR: Duration = Duration::from_secs(24 * 3600);
const LINK_SECONDS: u64 = 3600;
const MAX_ARCHIVE_GIB: usize = 4;

pub fn check_hash(hash: &str) -> Result<()> {
    match hash.len() == 64 && hash.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        true => Ok(()),
        false => Err(Error::invalid("a hash of files is 64 hex digits")),
    }
}

async fn upload_sandbox(team: &Team) -> Result<Envd> {
    let (idle_timeout, delete_after_idle) = (Some(Span::from(SLEEP_AFTER)), Some(Span::from(KEEP_FOR)));
    let request = CreateRequest {
        template: Some(BASE_TEMPLATE.to_owned()),
        keep_files: Some(true),
        lifetime: Lifetime { idle_timeout, delete_after_idle, ttl: Some(settings::never()) },
        ..CreateRequest::default()
    };
    let session = Session::new(SESSION.as_bytes()).expect("it is a session name");
    Ok(Envd { gateway: team.gateway, sandbox: team.ensure(&session, &request).await?.0 })
}

/// Asking counts as use.
pub async fn is_present(team: &Team, hash: &str) -> Result<bool> {
    check_hash(hash)?;
    let script = r#"mkdir -p "$1"; touch -c "$1/$2"; find "$1" -type f -mmin "+$3" -delete; test -f "$1/$2""#;
    let command = Command::script(script, &[FOLDER, hash, &(KEEP_FOR.as_secs() / 60).to_string()]);
    Ok(upload_sandbox(team).await?.run(&command).await?.code == 0)
}

pub async fn store(team: &Team, hash: &str, archive: Body) -> Result<()> {
    check_hash(hash)?;
    if http_body::Body::size_hint(&archive).lower() > (MAX_ARCHIVE_GIB << 30) as u64 {
        return Err(Error::new(Cause::TooLarge, format!("the files of one COPY are at most {MAX_ARCHIVE_GIB} GiB")));
    }
    // An upload that breaks off must not count as present.
    let (envd, partial) = (upload_sandbox(team).await?, format!("{FOLDER}/partial-{}", objects::random_id()));
    envd.upload(&partial, Body::new(Limited::new(archive, MAX_ARCHIVE_GIB << 30))).await?;
    envd.check(&Command::script(r#"mv -f "$1" "$2""#, &[&partial, &format!("{FOLDER}/{hash}")])).await.map(drop)
}

pub async fn open(team: &Team, hash: &str) -> Result<Body> {
    let found = upload_sandbox(team).await?.download(&format!("{FOLDER}/{hash}")).await;
    found.map_err(|error| Error::failed(format!("cannot read the files that were uploaded for this step: {error}")))
}

/// The query of a link with which the holder may upload this archive. The SDKs send no key with it.
pub fn link_query(team: &Team, hash: &str) -> String {
    let expires = (ticket::now() + LINK_SECONDS).to_string();
    let signature = signature(team.gateway, &team.name, hash, &expires).unwrap_or_default();
    format!("team={}&expires={expires}&signature={signature}", team.name)
}

/// The team that the link was given to.
pub fn check_link(gateway: &Gateway, hash: &str, query: &str) -> Result<String> {
    let pairs: Vec<(String, String)> = serde_urlencoded::from_str(query).map_err(Error::invalid)?;
    let field = |name: &str| pairs.iter().find(|pair| pair.0 == name).map_or("", |pair| pair.1.as_str());
    let expected = signature(gateway, field("team"), hash, field("expires"));
    let is_live = field("expires").parse().is_ok_and(|expires: u64| expires >= ticket::now());
    match expected.is_some_and(|expected| tokens::matches(Some(field("signature")), &expected)) && is_live {
        true => Ok(field("team").to_owned()),
        false => Err(Error::unauthorized("this upload link is not valid, or has expired")),
    }
}

fn signature(gateway: &Gateway, team: &str, hash: &str, expires: &str) -> Option<String> {
    let key = gateway.keyring.fingerprint(team)?;
    Some(gateway.keyring.root().fingerprint(&[b"e2b upload", key.as_bytes(), hash.as_bytes(), expires.as_bytes()]))
}
