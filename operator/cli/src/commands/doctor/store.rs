//! The check of the store, from its Deployment, its claim and its metrics.

use anyhow::{Context, Result};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use kube::api::{GetParams, ListParams};
use kube::core::Request;

use super::{Finding, Verdict, deployment, failed, ok, summarize_names, warning};
use crate::cluster::Cluster;

const STORE: &str = "sandyard-store";
const SELECTOR: &str = "app.kubernetes.io/name=sandyard,app.kubernetes.io/component=store";
const PLACE_ANNOTATION: &str = "sandyard.dev/files-in";
const GET_STORAGE: &str = "set the chart's store.volume.storageClassName or store.url";
/// These two are where the chart's alerts fire.
const NEARLY_FULL: f64 = 0.85;
const MISSED_COLLECTIONS: f64 = 4.0;

pub(super) async fn check(cluster: &Cluster) -> Result<Finding> {
    let Some(found) = cluster.system::<Deployment>().get_opt(STORE).await? else {
        let remedy =
            format!("with store.enabled, add a default StorageClass and upgrade the release, or {GET_STORAGE}");
        return Ok(warning("there is no store, so sandboxes' files are not kept", remedy));
    };
    let template = found.spec.unwrap_or_default().template;
    let volumes = template.spec.and_then(|spec| spec.volumes).unwrap_or_default();
    if let Some(name) = volumes.into_iter().find_map(|volume| Some(volume.persistent_volume_claim?.claim_name)) {
        let claim = cluster.system::<PersistentVolumeClaim>().get_opt(&name).await?;
        if claim.and_then(|claim| claim.spec?.volume_name).is_none() {
            return Ok(failed(format_args!("the claim {name} has no volume, so files are not kept"), GET_STORAGE));
        }
    }
    let replicas = deployment(cluster, STORE).await?;
    if replicas.result != Verdict::Ok {
        return Ok(replicas);
    }
    let place = template.metadata.and_then(|metadata| metadata.annotations?.remove(PLACE_ANNOTATION));
    let place = place.filter(|place| place != "volume").unwrap_or_else(|| "its volume".to_owned());
    let log = format!("see `kubectl -n {} logs deployment/{STORE}`", cluster.access.system_namespace);
    Ok(evaluate(&Metrics::read(cluster).await?, &place, &log))
}

fn evaluate(metrics: &Metrics, place: &str, log: &str) -> Finding {
    let (used, limit) = (metrics.highest("volume_used_ratio"), metrics.highest("team_limit_bytes"));
    let since_collection = Timestamp::now().as_second() as f64 - metrics.highest("last_collection_timestamp_seconds");
    let full_teams = metrics.samples("team_bytes").filter(|(_, bytes)| *bytes > NEARLY_FULL * limit);
    let mut full_teams: Vec<_> = full_teams.map(|(labels, _)| labels.to_owned()).collect();
    full_teams.sort();
    full_teams.dedup();

    if metrics.samples("writable").any(|(_, value)| value == 0.0) {
        failed(format_args!("it cannot write to {place}, so no sandbox can save"), log)
    } else if used > NEARLY_FULL {
        let remedy = "raise the chart's store.volume.size, or move to a bucket with store.url";
        warning(format_args!("its volume is {:.0}% full", used * 100.0), remedy)
    } else if metrics.samples("requests_total").any(|(labels, count)| labels.contains("\"Damaged\"") && count > 0.0) {
        warning(format_args!("it has found damaged files in {place}"), log)
    } else if since_collection > MISSED_COLLECTIONS * metrics.highest("collection_interval_seconds") {
        warning("it is not deleting the files that nothing refers to", log)
    } else if !full_teams.is_empty() {
        let remedy = "delete sandboxes or snapshots, or raise the chart's store.maxTeamSize";
        warning(format_args!("at or near the size limit: {}", summarize_names(&full_teams)), remedy)
    } else {
        ok(format_args!("{:.1} GiB in {place}", metrics.highest("stored_bytes") / f64::from(1 << 30)))
    }
}

/// The text of every replica's metrics.
struct Metrics(String);

impl Metrics {
    async fn read(cluster: &Cluster) -> Result<Self> {
        let pods = cluster.system::<Pod>().list(&ListParams::default().labels(SELECTOR)).await?;
        let mut text = String::new();
        for pod in pods.iter().filter(|pod| pod.metadata.deletion_timestamp.is_none()) {
            let (namespace, name) = (&cluster.access.system_namespace, pod.name_any());
            let proxy = Request::new(format!("/api/v1/namespaces/{namespace}/pods/{name}:9090/proxy"));
            let answer = cluster.client.request_text(proxy.get("metrics", &GetParams::default())?).await;
            text += &answer.with_context(|| format!("cannot read the metrics of {name}"))?;
        }
        Ok(Self(text))
    }

    /// The labels, as they are written, and the value of each sample.
    fn samples(&self, name: &str) -> impl Iterator<Item = (&str, f64)> {
        self.0.lines().filter_map(move |line| {
            let (labels, value) = line.strip_prefix("sandyard_store_")?.strip_prefix(name)?.rsplit_once(' ')?;
            Some((labels, value.parse().ok()?))
        })
    }

    fn highest(&self, name: &str) -> f64 {
        self.samples(name).map(|(_, value)| value).fold(0.0, f64::max)
    }
}
