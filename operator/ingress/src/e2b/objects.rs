//! A team's templates, builds and secrets as ConfigMaps in the fleet's namespace, where every replica finds them.

use k8s_openapi::api::core::v1::ConfigMap;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::Api;
use kube::api::{DeleteParams, ListParams, ObjectMeta, PostParams};
use ring::digest::{SHA256, digest};
use sandyard_crds::labels;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::error::{Error, Result};
use crate::address::is_dns_label;
use crate::fleet::team::{OWN_PREFIX, Team, refusal, with_api_timeout};
use crate::refusal::Cause;

const KIND_LABEL: &str = "sandyard.dev/e2b";
const ENTRY: &str = "json";
const ID_BYTES: usize = 10;
/// Each further try follows someone else's write.
const MAX_WRITES: usize = 32;

/// What a ConfigMap holds, as JSON. It is stored: add to it, and change nothing.
pub trait Kind: Serialize + DeserializeOwned {
    const NAME: &str;
}

pub struct Object<T> {
    pub metadata: ObjectMeta,
    pub value: T,
}

/// The id of the team's object of this name. Every replica works out the same one.
pub fn id_for(team: &Team, name: &str) -> String {
    hex::encode(&digest(&SHA256, [&team.name, "/", name].concat().as_bytes()).as_ref()[..ID_BYTES])
}

pub fn random_id() -> String {
    sandyard_protocol::secrets::generate_secret()[..2 * ID_BYTES].to_owned()
}

pub fn is_id(text: &str) -> bool {
    text.len() == 2 * ID_BYTES && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn api(team: &Team) -> Api<ConfigMap> {
    Api::namespaced(team.gateway.client.clone(), &team.fleet.namespace)
}

impl<T: Kind> Object<T> {
    pub fn name(id: &str) -> String {
        format!("{OWN_PREFIX}e2b-{}-{id}", T::NAME)
    }

    pub fn metadata(team: &Team, id: &str, owner: Option<OwnerReference>) -> ObjectMeta {
        let labels = [(labels::TEAM, &*team.name), (KIND_LABEL, T::NAME)];
        ObjectMeta {
            name: Some(Self::name(id)),
            labels: Some(labels.map(|(name, value)| (name.to_owned(), value.to_owned())).into()),
            owner_references: owner.map(|owner| vec![owner]),
            ..ObjectMeta::default()
        }
    }

    fn read(team: &Team, ConfigMap { metadata, data, .. }: ConfigMap) -> Option<Self> {
        let is_teams = *metadata.labels.as_ref()?.get(labels::TEAM)? == *team.name;
        let value = serde_json::from_str(data?.get(ENTRY)?).ok().filter(|_| is_teams)?;
        Some(Self { metadata, value })
    }

    fn to_config_map(&self) -> ConfigMap {
        let json = serde_json::to_string(&self.value).expect("it is plain data");
        ConfigMap { metadata: self.metadata.clone(), data: Some([(ENTRY.into(), json)].into()), ..ConfigMap::default() }
    }

    pub async fn get(team: &Team, id: &str) -> Result<Option<Self>> {
        if !is_dns_label(id) {
            return Ok(None);
        }
        let found = with_api_timeout(api(team).get_opt(&Self::name(id))).await?.map_err(refusal)?;
        Ok(found.and_then(|found| Self::read(team, found)))
    }

    pub async fn list(team: &Team) -> Result<Vec<T>> {
        let selector =
            ListParams::default().labels(&format!("{}={},{KIND_LABEL}={}", labels::TEAM, team.name, T::NAME));
        let found = with_api_timeout(api(team).list(&selector)).await?.map_err(refusal)?;
        Ok(found.into_iter().filter_map(|found| Some(Self::read(team, found)?.value)).collect())
    }

    /// `None` if it exists.
    pub async fn create(team: &Team, id: &str, value: T, owner: Option<OwnerReference>) -> Result<Option<Self>> {
        let object = Self { metadata: Self::metadata(team, id, owner), value };
        match with_api_timeout(api(team).create(&PostParams::default(), &object.to_config_map())).await? {
            Err(kube::Error::Api(status)) if status.code == 409 => Ok(None),
            made => Ok(Some(Self { metadata: made.map_err(refusal)?.metadata, ..object })),
        }
    }

    /// False if another has changed or deleted it since it was read.
    pub async fn save(&mut self, team: &Team) -> Result<bool> {
        let name = self.metadata.name.clone().unwrap_or_default();
        match with_api_timeout(api(team).replace(&name, &PostParams::default(), &self.to_config_map())).await? {
            Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => return Ok(false),
            saved => self.metadata = saved.map_err(refusal)?.metadata,
        }
        Ok(true)
    }

    /// Reads, changes and writes, with no other write in between. `None` if there is no such object.
    pub async fn update<R>(team: &Team, id: &str, change: impl Fn(&mut T) -> Result<R>) -> Result<Option<(Self, R)>> {
        for _ in 0..MAX_WRITES {
            let Some(mut object) = Self::get(team, id).await? else { return Ok(None) };
            let outcome = change(&mut object.value)?;
            if object.save(team).await? {
                return Ok(Some((object, outcome)));
            }
        }
        Err(Error::new(Cause::Conflict, format!("this {} is being changed by others; try again", T::NAME)))
    }

    /// What it owns goes too. The id must be known to be the team's.
    pub async fn delete(team: &Team, id: &str) -> Result<()> {
        match with_api_timeout(api(team).delete(&Self::name(id), &DeleteParams::background())).await? {
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(()),
            outcome => Ok(outcome.map(drop).map_err(refusal)?),
        }
    }

    pub fn as_owner(&self) -> OwnerReference {
        OwnerReference {
            api_version: "v1".to_owned(),
            kind: "ConfigMap".to_owned(),
            name: self.metadata.name.clone().unwrap_or_default(),
            uid: self.metadata.uid.clone().unwrap_or_default(),
            ..OwnerReference::default()
        }
    }
}
