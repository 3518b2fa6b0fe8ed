//! The checks of the cluster's network, and of the proxy in front of the ingress.

use std::net::IpAddr;

use anyhow::Result;
use ipnet::IpNet;
use k8s_openapi::api::apps::v1::{DaemonSet, Deployment};
use k8s_openapi::api::core::v1::{ConfigMap, Service};
use k8s_openapi::api::networking::v1::Ingress;
use kube::api::{ApiResource, DynamicObject, ListParams};
use kube::core::GroupVersionKind;
use kube::{Api, ResourceExt};
use sandyard_crds::{ISOLATED, SandboxTemplate, labels};
use serde_json::Value;

use super::{Finding, Verdict, failed, nodes, ok, summarize_names, warning};
use crate::cluster::Cluster;
use crate::commands::show;

/// Reads what the controller has found by trying the policies of sandboxes and of warm pods.
pub(super) async fn isolation(cluster: &Cluster, settings: &Value) -> Result<Finding> {
    let serious = if settings["acceptUnenforced"] == true { Verdict::Warning } else { Verdict::Failed };
    if settings["networkPolicy"].is_null() {
        let detail = "the chart makes no network policies, so sandboxes can reach each other and the cluster";
        return Ok(warning(detail, "set the chart's networkPolicy.enabled"));
    }
    let mut all = match show::fetch_all(cluster, true, None).await {
        Ok(all) => all,
        Err(_) => show::fetch_all(cluster, false, None).await?,
    };
    let templates = Api::<DynamicObject>::all_with(cluster.client.clone(), &ApiResource::erase::<SandboxTemplate>(&()));
    all.extend(templates.list(&ListParams::default()).await.into_iter().flatten());
    let with_status = |status: &str| -> Vec<String> {
        let found = all.iter().filter(|it| show::condition(it, ISOLATED)["status"] == status);
        found.map(|it| format!("{}/{}", it.namespace().unwrap_or_default(), it.name_any())).collect()
    };
    Ok(match (with_status("False"), with_status("True").len()) {
        (open, _) if !open.is_empty() => {
            let remedy = "use a network plugin that enforces NetworkPolicy, and no policy that opens sandboxes' \
                port 8080 or all of their egress";
            Finding {
                result: serious,
                ..failed(format_args!("NetworkPolicy is not enforced for {}", summarize_names(&open)), remedy)
            }
        }
        (_, 0) => {
            Finding { result: Verdict::Unknown, ..ok("no sandbox or warm pod is running, so no policy has been tried") }
        }
        (_, count) => ok(format_args!("NetworkPolicy was tried and is enforced, for {count} sandboxes and pools")),
    })
}

/// `egress: Internet` opens every address of the cluster that is not in a private range.
pub(super) async fn private_ranges(cluster: &Cluster, settings: &Value) -> Result<Finding> {
    let listed = settings["networkPolicy"]["privateRanges"].as_array().into_iter().flatten();
    let closed: Vec<IpNet> = listed.filter_map(|range| range.as_str()?.parse().ok()).collect();
    let api_server = Api::<Service>::namespaced(cluster.client.clone(), "default").get("kubernetes").await?;
    let mut own = api_server.spec.and_then(|spec| spec.cluster_ips).unwrap_or_default();
    for node in nodes::all(cluster).await? {
        own.extend(node.spec.and_then(|spec| spec.pod_cidrs).unwrap_or_default());
        let addresses = node.status.and_then(|status| status.addresses).unwrap_or_default();
        own.extend(addresses.into_iter().map(|it| it.address));
    }
    own.retain(|text| {
        let range = text.parse::<IpNet>().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
        range.is_ok_and(|range| !closed.iter().any(|closed| closed.contains(&range)))
    });
    Ok(match own.is_empty() {
        true => ok("the addresses of nodes, pods and Services are closed to sandboxes"),
        false => warning(
            format_args!("sandboxes can reach these addresses of the cluster: {}", summarize_names(&own)),
            "add the ranges of your nodes, pods and Services to the chart's networkPolicy.privateRanges",
        ),
    })
}

/// Cilium gives each set of labels an identity, and making one can delay a start by many seconds.
pub(super) async fn cilium(cluster: &Cluster) -> Result<Option<Finding>> {
    let named = ListParams::default().fields("metadata.name=cilium-config");
    let Ok(found) = Api::<ConfigMap>::all(cluster.client.clone()).list(&named).await else { return Ok(None) };
    Ok(found.items.into_iter().next().map(|config| {
        let setting = config.data.unwrap_or_default().remove("labels").unwrap_or_default().replace('\\', "");
        let patterns: Vec<_> = setting.split_whitespace().map(|it| it.trim_start_matches("k8s:")).collect();
        let matches = |pattern: &str, label: &str| label.starts_with(pattern.trim_end_matches(['$', '*', '.']));
        // A pattern with no `!` makes Cilium ignore every label that none names.
        let counts = |label: &str| {
            let (excluded, included): (Vec<&str>, Vec<&str>) = patterns.iter().partition(|it| it.starts_with('!'));
            !excluded.iter().any(|it| matches(&it[1..], label))
                && (included.is_empty() || included.iter().any(|it| matches(it, label)))
        };
        let remedy =
            format!("set Cilium's `labels` to exclude these two alone: `!{} !{}`", labels::SANDBOX, labels::POOL);
        match (counts(labels::NETWORK), counts(labels::SANDBOX)) {
            (false, _) => {
                failed(format_args!("Cilium ignores the label {}, which policies select by", labels::NETWORK), remedy)
            }
            (true, true) => warning("Cilium makes an identity for each sandbox, which slows starts", remedy),
            (true, false) => ok("sandboxes share Cilium identities"),
        }
    }))
}

/// Traefik ends a request whose body takes over 60 s to arrive, and no annotation changes that.
pub(super) async fn traefik(cluster: &Cluster) -> Result<Option<Finding>> {
    let Ok(Some(ingress)) = cluster.system::<Ingress>().get_opt("sandyard").await else { return Ok(None) };
    if ingress.spec.and_then(|spec| spec.ingress_class_name).is_some_and(|class| !class.contains("traefik")) {
        return Ok(None);
    }
    let (client, named) = (&cluster.client, ListParams::default().labels("app.kubernetes.io/name=traefik"));
    let deployments = Api::<Deployment>::all(client.clone()).list(&named).await?.into_iter();
    let daemons = Api::<DaemonSet>::all(client.clone()).list(&named).await?.into_iter();
    let pods =
        deployments.filter_map(|it| it.spec?.template.spec).chain(daemons.filter_map(|it| it.spec?.template.spec));
    let arguments: Vec<_> = pods.flat_map(|pod| pod.containers).flat_map(|it| it.args.unwrap_or_default()).collect();
    let is_set = arguments.iter().any(|it| it.to_lowercase().contains("respondingtimeouts.readtimeout"));
    Ok((!arguments.is_empty()).then(|| match is_set {
        true => ok("Traefik's readTimeout is set"),
        false => warning(
            "Traefik cuts off an upload after 60 s",
            "give Traefik --entryPoints.websecure.transport.respondingTimeouts.readTimeout=0",
        ),
    }))
}

/// A Gateway that rejects the chart's HTTPRoute says so only in the route's status.
pub(super) async fn route(cluster: &Cluster) -> Option<Finding> {
    let kind = ApiResource::from_gvk(&GroupVersionKind::gvk("gateway.networking.k8s.io", "v1", "HTTPRoute"));
    let routes = Api::<DynamicObject>::namespaced_with(cluster.client.clone(), &cluster.access.system_namespace, &kind);
    let route = routes.get("sandyard").await.ok()?.data;
    let parents = route["status"]["parents"].as_array().into_iter().flatten();
    let conditions = parents.flat_map(|parent| parent["conditions"].as_array()).flatten();
    let verdicts = conditions.filter(|it| it["type"] == "Accepted" && it["status"] != "Unknown");
    let verdict = verdicts.min_by_key(|it| it["status"] == "True");
    Some(match verdict {
        None => warning("no Gateway has taken up the HTTPRoute", "check the chart's expose.httpRoute.parentRefs"),
        Some(verdict) if verdict["status"] == "True" => ok("the Gateway has accepted the HTTPRoute"),
        Some(verdict) => failed(
            format_args!("the Gateway rejects the HTTPRoute: {}", verdict["message"].as_str().unwrap_or_default()),
            "check its listeners, and if it supports no timeouts, set the chart's expose.httpRoute.disableTimeout to false",
        ),
    })
}
