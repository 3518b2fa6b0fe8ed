//! How Sandyard is installed, as the ingress's Deployment tells.

use anyhow::{Context, Result};
use k8s_openapi::api::apps::v1::Deployment;
use sandyard_crds::ApiKeyRef;

use crate::cluster::Cluster;

pub const CONTROLLER: &str = "sandyard-controller";
pub const INGRESS: &str = "sandyard-ingress";

pub struct Install {
    arguments: Vec<String>,
}

impl Install {
    pub async fn read(cluster: &Cluster) -> Result<Self> {
        let namespace = &cluster.access.system_namespace;
        let ingress = cluster.system::<Deployment>().get_opt(INGRESS).await.map_err(|error| cluster.failure(error))?;
        let missing = || format!("namespace {namespace} has no Deployment {INGRESS}; see --system-namespace");
        let pod = ingress.with_context(missing)?.spec.and_then(|spec| spec.template.spec).unwrap_or_default();
        Ok(Self { arguments: pod.containers.into_iter().filter_map(|container| container.args).flatten().collect() })
    }

    pub fn public_url(&self) -> Result<&str> {
        Ok(self.setting("--public-url=").context("the ingress has no --public-url")?.trim_end_matches('/'))
    }

    pub fn fleet_key(&self, entry: &str) -> Result<ApiKeyRef> {
        let name = self.setting("--fleet-key-secret=").context("the fleet is off: set the chart's fleet.enabled")?;
        Ok(ApiKeyRef { name: name.to_owned(), key: entry.to_owned() })
    }

    pub fn setting(&self, prefix: &str) -> Option<&str> {
        self.arguments.iter().find_map(|argument| argument.strip_prefix(prefix))
    }
}
