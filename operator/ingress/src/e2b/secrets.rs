//! Named secrets for network rules. The ingress may write Secrets and not read them, so each has a ConfigMap that
//! describes it and owns it.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::jiff::Timestamp;
use kube::Api;
use kube::api::{DeleteParams, PostParams};
use sandyard_crds::KeyRef;
use serde::{Deserialize, Serialize};

use super::error::{Error, Result};
use super::objects::{self, Kind, Object};
use crate::fleet::team::{Team, refusal, with_api_timeout};
use crate::refusal::Cause;

pub const PLACEHOLDER_START: &str = "${e2b.secrets.";
const ID_PREFIX: &str = "sec_";
const ENTRY: &str = "value";
const MAX_SECRETS: usize = 256;
const MAX_NAME_BYTES: usize = 128;
const MAX_VALUE_BYTES: usize = 16 << 10;
const MAX_METADATA_ENTRIES: usize = 32;
const MAX_METADATA_BYTES: usize = 8192;

pub type Metadata = BTreeMap<String, String>;

/// As the API shows it.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Description {
    #[serde(rename = "secretID")]
    pub secret_id: String,
    pub name: String,
    pub current_version: u64,
    pub metadata: Metadata,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
}

impl Kind for Description {
    const NAME: &str = "secret";
}

/// Where the value of the secret of this name is, or will be.
pub fn key_ref(team: &Team, name: &str) -> KeyRef {
    let name = Object::<Description>::name(&objects::id_for(team, &name.to_lowercase()));
    KeyRef { name, key: ENTRY.to_owned(), optional: None }
}

fn id_of(team: &Team, name_or_id: &str) -> String {
    name_or_id.strip_prefix(ID_PREFIX).map_or_else(|| objects::id_for(team, &name_or_id.to_lowercase()), str::to_owned)
}

fn api(team: &Team) -> Api<Secret> {
    Api::namespaced(team.gateway.client.clone(), &team.fleet.namespace)
}

fn missing(name_or_id: &str) -> Error {
    Error::not_found(format!("secret {name_or_id:?} not found"))
}

pub async fn get(team: &Team, name_or_id: &str) -> Result<Description> {
    Ok(Object::get(team, &id_of(team, name_or_id)).await?.ok_or_else(|| missing(name_or_id))?.value)
}

pub async fn create(team: &Team, name: &str, value: &str, metadata: Metadata) -> Result<Description> {
    let name = name.to_lowercase();
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    if !is_plain || !(1..=MAX_NAME_BYTES).contains(&name.len()) || name.starts_with(ID_PREFIX) {
        let rule = format!("1 to {MAX_NAME_BYTES} letters, digits, hyphens and underscores");
        return Err(Error::invalid(format!("a secret's name has {rule}, and does not start with {ID_PREFIX}")));
    }
    check(value, &metadata)?;
    if Object::<Description>::list(team).await?.len() >= MAX_SECRETS {
        return Err(Error::new(Cause::Conflict, format!("this team is at its limit of {MAX_SECRETS} secrets")));
    }
    let (id, now) = (objects::id_for(team, &name), Timestamp::now());
    let taken = Error::new(Cause::Conflict, format!("secret {name:?} already exists"));
    let secret_id = [ID_PREFIX, &id].concat();
    let description = Description { secret_id, name, current_version: 1, metadata, created_at: now, updated_at: now };
    let made = Object::create(team, &id, description, None).await?.ok_or(taken)?;
    if let Err(error) = write(team, &id, &made, value).await {
        Object::<Description>::delete(team, &id).await?;
        return Err(error);
    }
    Ok(made.value)
}

pub async fn update(team: &Team, name_or_id: &str, value: &str, metadata: Option<Metadata>) -> Result<Description> {
    check(value, metadata.as_ref().unwrap_or(&Metadata::new()))?;
    let id = id_of(team, name_or_id);
    write(team, &id, &Object::get(team, &id).await?.ok_or_else(|| missing(name_or_id))?, value).await?;
    let count = |description: &mut Description| {
        description.current_version += 1;
        description.updated_at = Timestamp::now();
        if let Some(metadata) = &metadata {
            description.metadata.clone_from(metadata);
        }
        Ok(())
    };
    Ok(Object::update(team, &id, count).await?.ok_or_else(|| missing(name_or_id))?.0.value)
}

pub async fn delete(team: &Team, name_or_id: &str) -> Result<()> {
    get(team, name_or_id).await?;
    let id = id_of(team, name_or_id);
    // The garbage collector would take a moment, in which the value would still be sent.
    match with_api_timeout(api(team).delete(&Object::<Description>::name(&id), &DeleteParams::default())).await? {
        Err(kube::Error::Api(status)) if status.code == 404 => {}
        outcome => drop(outcome.map_err(refusal)?),
    }
    Object::<Description>::delete(team, &id).await
}

async fn write(team: &Team, id: &str, description: &Object<Description>, value: &str) -> Result<()> {
    let secret = Secret {
        metadata: Object::<Description>::metadata(team, id, Some(description.as_owner())),
        string_data: Some([(ENTRY.to_owned(), value.to_owned())].into()),
        ..Secret::default()
    };
    let (api, options) = (api(team), PostParams::default());
    let written = match with_api_timeout(api.replace(&Object::<Description>::name(id), &options, &secret)).await? {
        Err(kube::Error::Api(status)) if status.code == 404 => with_api_timeout(api.create(&options, &secret)).await?,
        outcome => outcome,
    };
    Ok(written.map(drop).map_err(refusal)?)
}

fn check(value: &str, metadata: &Metadata) -> Result<()> {
    let metadata_bytes: usize = metadata.iter().map(|(key, value)| key.len() + value.len()).sum();
    if !(1..=MAX_VALUE_BYTES).contains(&value.len()) {
        Err(Error::invalid(format!("a secret's value has 1 to {MAX_VALUE_BYTES} bytes")))
    } else if metadata.len() > MAX_METADATA_ENTRIES || metadata_bytes > MAX_METADATA_BYTES {
        let limit = format!("{MAX_METADATA_ENTRIES} entries and {MAX_METADATA_BYTES} bytes");
        Err(Error::invalid(format!("a secret's metadata has at most {limit}")))
    } else {
        Ok(())
    }
}
