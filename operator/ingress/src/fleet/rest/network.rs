//! A sandbox's network rules, and the hosts that it has lately reached or been refused.

use std::collections::BTreeMap;

use sandyard_crds::{Egress, EgressRule};
use schemars::JsonSchema;
use serde::Serialize;

use super::caller::Caller;
use super::table::NoBody;
use crate::fleet::team::RecentHost;
use crate::refusal::Refusal;

#[derive(Serialize, JsonSchema)]
pub struct NetworkStatus {
    egress: Egress,
    allow: Vec<RuleStatus>,
    deny: Vec<String>,
    /// Newest first. The sandbox reports them, and forgets them with its pod.
    recent_hosts: Vec<RecentHost>,
    /// Why the sandbox could not be asked for its recent hosts.
    message: Option<String>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RuleStatus {
    host: Option<String>,
    cidr: Option<String>,
    namespace: Option<String>,
    pod_labels: BTreeMap<String, String>,
    ports: Vec<i32>,
    /// The names of the headers that are added. Their values cannot be read.
    header_names: Vec<String>,
}

pub async fn get(caller: Caller, _: NoBody) -> Result<NetworkStatus, Refusal> {
    let sandbox = caller.sandbox().await?;
    let (network, recent) = tokio::join!(caller.team.network_of(&sandbox), caller.team.recent_hosts(&sandbox));
    let network = network?;
    let rule = |EgressRule { host, headers, cidr, namespace, pod_labels, ports }| {
        let header_names = headers.into_iter().map(|header| header.name).collect();
        RuleStatus { host, cidr, namespace, pod_labels, ports, header_names }
    };
    Ok(NetworkStatus {
        egress: network.egress.unwrap_or_default(),
        allow: network.allow.into_iter().map(rule).collect(),
        deny: network.deny,
        message: recent.as_ref().err().map(|refusal| refusal.message().to_owned()),
        recent_hosts: recent.unwrap_or_default(),
    })
}
