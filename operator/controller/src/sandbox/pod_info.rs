//! What a binding tells the agent about its pod.

use sandyard_crds::{Egress, EgressRule, Network};
use sandyard_protocol::binding::PodInfo;
use sandyard_protocol::egress::{self, AllowedHost, EgressAccess, OtherNames};

use super::decide::Decision;
use crate::facts::PodFacts;

/// The sentence goes into a model's context.
const MAX_NAMED_RULES: usize = 10;
const DNS_PORTS: [i32; 2] = [53, 5353];

impl Decision<'_> {
    pub(super) fn pod_info(&self, pod: &PodFacts) -> PodInfo {
        let plan = self.observed.desired.plan.as_ref().ok();
        let previous = self.report.status.last_pod_end.as_ref().filter(|end| end.pod_name != pod.name);
        PodInfo {
            network: plan.map(|plan| match self.report.is_isolated() {
                true => describe(&plan.network),
                false => "The sandbox has the same network access as any other pod of its cluster.".to_owned(),
            }),
            disk_limit_bytes: pod.disk_limit,
            memory_limit_bytes: pod.memory_limit,
            has_workspace: pod.claim.is_some(),
            grace_period_seconds: pod.grace_period_seconds,
            previous_pod_ended: previous.map(|end| end.message.clone()),
        }
    }

    /// Without the credential, which the reconciler adds.
    pub(super) fn egress(&self) -> Option<EgressAccess> {
        let (network, gateway) = (&self.observed.desired.network, &self.observed.gateway);
        let hosts: Vec<_> =
            network.host_rules().filter_map(|rule| AllowedHost::new(rule.host.as_ref()?, &rule.ports)).collect();
        let is_open = network.egress.unwrap_or_default() == Egress::Internet;
        let may_open_dns = |rule: &EgressRule| {
            rule.host.is_none() && (rule.ports.is_empty() || DNS_PORTS.iter().any(|port| rule.ports.contains(port)))
        };
        let other_names = match is_open || !self.report.is_isolated() {
            true => OtherNames::Resolve,
            false if network.allow.iter().any(may_open_dns) => OtherNames::Try,
            false => OtherNames::Refuse,
        };
        let own = gateway.authority.iter().filter(|_| network.allow.iter().any(|rule| !rule.headers.is_empty()));
        let authorities =
            own.chain(gateway.upstream_authorities.iter().filter(|_| !hosts.is_empty())).cloned().collect();
        let gateway = gateway.address.map(|address| (address, egress::PORT).into());
        (!is_open || !hosts.is_empty()).then(|| EgressAccess {
            hosts,
            other_names,
            gateway,
            credential: String::new(),
            authorities,
        })
    }
}

fn describe(network: &Network) -> String {
    let mut named: Vec<_> = network.allow.iter().take(MAX_NAMED_RULES).map(destination).collect();
    if network.allow.len() > MAX_NAMED_RULES {
        named.push(format!("and {} more", network.allow.len() - MAX_NAMED_RULES));
    }
    let closed = match &network.deny[..] {
        [] => String::new(),
        denied => format!(" These ranges are closed: {}.", denied[..denied.len().min(MAX_NAMED_RULES)].join(", ")),
    };
    let reach = match (network.egress.unwrap_or_default(), named.join("; ").as_str()) {
        (Egress::Internet, "") => "The sandbox can reach the public internet, and no private address.".to_owned(),
        (Egress::Internet, named) => format!("The sandbox can reach the public internet, and also: {named}."),
        (Egress::None, "") => "The sandbox has no network access, so downloads and package installs fail.".to_owned(),
        (Egress::None, named) => format!("The sandbox has no internet access, and can reach only: {named}."),
    };
    reach + &closed
}

fn destination(rule: &EgressRule) -> String {
    let place = rule.host.clone().or_else(|| rule.cidr.clone()).unwrap_or_else(|| {
        let labels: Vec<_> = rule.pod_labels.iter().map(|(name, value)| format!(" {name}={value}")).collect();
        let namespace = rule.namespace.as_ref().map_or("its own namespace".into(), |it| format!("the namespace {it}"));
        format!("the pods{} in {namespace}", labels.join(","))
    });
    let place = match rule.ports.iter().map(i32::to_string).collect::<Vec<_>>().join(", ").as_str() {
        "" => place,
        ports => format!("{place} on port {ports}"),
    };
    match rule.headers.iter().map(|header| &*header.name).collect::<Vec<_>>().join(", ").as_str() {
        "" => place,
        headers => format!("{place}, with the header {headers} added for you"),
    }
}
