//! The checks of the nodes, and of what runs on them.

use std::collections::HashSet;

use anyhow::Result;
use k8s_openapi::api::core::v1::{Node, Pod};
use k8s_openapi::api::node::v1::RuntimeClass;
use kube::api::{GetParams, ListParams};
use kube::core::Request;
use kube::{Api, ResourceExt};
use serde_json::Value;

use super::{Finding, failed, ok, summarize_names, warning};
use crate::cluster::Cluster;

/// Each is one call through the API server, and the nodes of a cluster are mostly alike.
const MAX_KUBELETS_ASKED: usize = 10;

pub(super) async fn all(cluster: &Cluster) -> Result<Vec<Node>> {
    Ok(Api::<Node>::all(cluster.client.clone()).list(&ListParams::default()).await?.items)
}

fn is_ready(node: &Node) -> bool {
    let mut conditions = node.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}

pub(super) async fn health(cluster: &Cluster) -> Result<Finding> {
    let nodes = all(cluster).await?;
    let silent: Vec<_> = nodes.iter().filter(|node| !is_ready(node)).map(Node::name_any).collect();
    Ok(match silent.is_empty() {
        true => ok(format_args!("{} ready", nodes.len())),
        false => warning(
            format_args!(
                "not ready: {}; the sandboxes there wait, so that no workspace gets two writers",
                summarize_names(&silent)
            ),
            "repair the node, or turn it off and then run `kubectl delete node NAME`",
        ),
    })
}

pub(super) async fn process_limit(cluster: &Cluster) -> Result<Finding> {
    let (nodes, mut unlimited) = (all(cluster).await?, Vec::new());
    for node in nodes.iter().filter(|node| is_ready(node)).take(MAX_KUBELETS_ASKED) {
        let request =
            Request::new(format!("/api/v1/nodes/{}/proxy", node.name_any())).get("configz", &GetParams::default())?;
        let config: Value = cluster.client.request(request).await?;
        if config["kubeletconfig"]["podPidsLimit"].as_i64().is_none_or(|limit| limit <= 0) {
            unlimited.push(node.name_any());
        }
    }
    Ok(match unlimited.is_empty() {
        true => ok("the kubelets limit the processes of each pod"),
        false => warning(
            format_args!("only the agent limits a sandbox's processes on {}", summarize_names(&unlimited)),
            "set the kubelet's podPidsLimit, for example to 4096",
        ),
    })
}

pub(super) async fn runtime(cluster: &Cluster, settings: &Value) -> Result<Finding> {
    let Some(name) = settings["sandbox"]["runtimeClassName"].as_str() else {
        return Ok(ok("sandboxes share their node's kernel; for untrusted code, set the chart's sandbox.gvisor"));
    };
    Ok(match Api::<RuntimeClass>::all(cluster.client.clone()).get_opt(name).await? {
        Some(class) => ok(format_args!("sandboxes use the RuntimeClass {name}, with the handler {}", class.handler)),
        None => failed(
            format_args!("the RuntimeClass {name} does not exist, so no sandbox can start"),
            "install that runtime on the nodes, and create its RuntimeClass",
        ),
    })
}

pub(super) async fn spread(cluster: &Cluster) -> Result<Finding> {
    let nodes = all(cluster).await?.iter().filter(|node| is_ready(node)).count();
    for component in ["ingress", "controller"] {
        let selector = format!("app.kubernetes.io/name=sandyard,app.kubernetes.io/component={component}");
        let pods = cluster.system::<Pod>().list(&ListParams::default().labels(&selector)).await?;
        let used: HashSet<_> = pods.into_iter().filter_map(|pod| pod.spec?.node_name).collect();
        if nodes > 1 && used.len() == 1 {
            let namespace = &cluster.access.system_namespace;
            return Ok(warning(
                format_args!("the {component} runs on one node only"),
                format_args!(
                    "keep 2 replicas, and run `kubectl -n {namespace} rollout restart deployment/sandyard-{component}`"
                ),
            ));
        }
    }
    Ok(ok(if nodes > 1 {
        "the controller and the ingress each run on several nodes"
    } else {
        "there is only one node"
    }))
}
