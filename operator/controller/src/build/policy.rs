//! Network policies. Pods with the same rules share one, so that taking a warm pod costs no further write.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv6Addr};

use ipnet::{IpNet, Ipv4Net};
use k8s_openapi::api::networking::v1::{
    IPBlock, NetworkPolicy, NetworkPolicyEgressRule, NetworkPolicyIngressRule, NetworkPolicyPeer, NetworkPolicyPort,
    NetworkPolicySpec,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use sandyard_crds::{Egress, EgressRule, Network, labels};
use sandyard_protocol::pod::{API_PORT, CONTROL_PORT, OTHER_API_PORT};
use sandyard_protocol::{egress as gateway, store};
use serde_json::{Value, json};

use super::APP_NAME;
use super::pod::strings;
use crate::config::{Config, NetworkSettings};
use crate::plan::{Plan, digest};
use crate::problem::Problem;

/// Istio's ambient mode carries all traffic between the pods of a mesh to this port.
const MESH_PORT: u16 = 15008;
/// Kubernetes gives each namespace this label, with its name.
pub const NAMESPACE_LABEL: &str = "kubernetes.io/metadata.name";

pub fn policy_name(id: &str) -> String {
    format!("sandyard-{id}")
}

/// The policy for the pods of `plan`. `None` if the chart makes no policies.
///
/// Its name comes from [`policy_id`] alone. What the cluster needs beside that can change with no pod relabelled.
pub fn policy(plan: &Plan, config: &Config) -> Option<NetworkPolicy> {
    let (id, mut spec) = (plan.network_id.as_deref()?, asked_for(&plan.network, config).ok()??);
    for rule in spec.ingress.iter_mut().flatten() {
        let ports = rule.ports.get_or_insert_default();
        if ports.contains(&port("TCP", API_PORT.into())) {
            ports.push(port("TCP", OTHER_API_PORT.into()));
        }
        ports.push(port("TCP", MESH_PORT.into()));
    }
    let egress = spec.egress.get_or_insert_default();
    if plan.network.egress.unwrap_or_default() == Egress::Internet {
        close_nat64(egress);
        egress.extend(name_servers(config));
    }
    // Both take only what a pod's binding grants, so every pod may reach them, and any warm pod suits any host rules.
    let served_by = |name: &str, number: u16| NetworkPolicyEgressRule {
        to: Some(vec![component(name, config)]),
        ports: Some(vec![port("TCP", number.into()), port("TCP", MESH_PORT.into())]),
    };
    egress.extend(config.store.is_some().then(|| served_by(store::COMPONENT, store::PORT)));
    egress.extend(config.gateway.is_some().then(|| served_by(gateway::COMPONENT, gateway::PORT)));
    spec.pod_selector = Some(selector(strings([(labels::NETWORK, id)])));
    let metadata = ObjectMeta {
        name: Some(policy_name(id)),
        labels: Some(strings([(labels::MANAGED_BY, labels::MANAGER), (labels::NETWORK, id)])),
        annotations: Some(strings([(labels::RULES, digest(&json!(spec)).as_str())])),
        ..ObjectMeta::default()
    };
    Some(NetworkPolicy { metadata, spec: Some(spec) })
}

/// The label value that picks the policy for `network`. `None` if the chart makes no policies.
///
/// Running pods carry it, so the fields are hashed in the order in which they were first written.
pub fn policy_id(network: &Network, config: &Config) -> Result<Option<String>, Problem> {
    fn put_first(object: &mut Value, name: &str) {
        if let Some(fields) = object.as_object_mut()
            && let Some(value) = fields.shift_remove(name)
        {
            fields.shift_insert(0, name.to_owned(), value);
        }
    }
    let Some(spec) = asked_for(network, config)? else { return Ok(None) };
    let mut spec = json!({"policyTypes": spec.policy_types, "ingress": spec.ingress, "egress": spec.egress});
    for direction in ["ingress", "egress"] {
        for rule in spec[direction].as_array_mut().into_iter().flatten() {
            put_first(rule, "to");
            let ports = rule.get_mut("ports").and_then(Value::as_array_mut).into_iter().flatten();
            ports.for_each(|port| put_first(port, "protocol"));
            if let Some(own_labels) = rule.pointer_mut("/from/0/podSelector/matchLabels") {
                put_first(own_labels, APP_NAME);
            }
        }
    }
    Ok(Some(digest(&spec)))
}

/// The rules that the spec and the chart ask for, without a selector.
fn asked_for(network: &Network, config: &Config) -> Result<Option<NetworkPolicySpec>, Problem> {
    let Some(settings) = &config.network_policy else { return Ok(None) };
    let from = |name: &str, number: u16| NetworkPolicyIngressRule {
        from: Some(vec![component(name, config)]),
        ports: Some(vec![port("TCP", number.into())]),
    };
    let denied = network.deny.iter().map(|text| range("deny", text)).collect::<Result<Vec<_>, _>>()?;
    let mut egress = match network.egress.unwrap_or_default() {
        Egress::Internet => internet(settings, &denied),
        Egress::None => Vec::new(),
    };
    for rule in network.allow.iter().filter(|rule| rule.host.is_none()) {
        egress.push(allowed(rule)?);
    }
    Ok(Some(NetworkPolicySpec {
        policy_types: Some(vec!["Ingress".into(), "Egress".into()]),
        ingress: Some(vec![from("ingress", API_PORT), from("controller", CONTROL_PORT)]),
        egress: Some(egress),
        pod_selector: None,
    }))
}

/// NAT64 gives each IPv4 address an IPv6 one, which would be a way into the closed ranges.
fn close_nat64(rules: &mut [NetworkPolicyEgressRule]) {
    let blocks = rules.iter_mut().flat_map(|rule| rule.to.iter_mut().flatten()).filter_map(|it| it.ip_block.as_mut());
    let (v6, v4): (Vec<_>, Vec<_>) = blocks.filter(|it| it.except.is_some()).partition(|it| it.cidr.contains(':'));
    let closed = v4.first().and_then(|block| block.except.clone()).unwrap_or_else(|| vec!["0.0.0.0/0".into()]);
    let translated = closed.iter().filter_map(|range| range.parse::<Ipv4Net>().ok()).map(|range| {
        let start = Ipv6Addr::from_bits(gateway::NAT64_PREFIX.to_bits() | u128::from(range.network().to_bits()));
        format!("{start}/{}", 96 + range.prefix_len())
    });
    v6.into_iter().flat_map(|block| &mut block.except).for_each(|except| except.extend(translated.clone()));
}

/// A cache on the node, or the cloud's own resolver, is no pod that a selector could name.
fn name_servers(config: &Config) -> impl Iterator<Item = NetworkPolicyEgressRule> {
    let peers = config.name_servers.iter().map(|address| block(IpNet::from(*address).to_string(), None));
    let given = (!config.name_servers.is_empty()).then(|| to(peers.collect(), &[53]));
    let open_shift = || to(vec![pods(Some("openshift-dns"), None)], &[5353]);
    given.into_iter().chain(config.open_shift.then(open_shift))
}

fn internet(settings: &NetworkSettings, denied: &[IpNet]) -> Vec<NetworkPolicyEgressRule> {
    let closed: Vec<_> = settings.private_ranges.iter().cloned().chain(denied.iter().map(IpNet::to_string)).collect();
    // An exception must be smaller than its block, so a family that is closed whole gets no block.
    let open = ["0.0.0.0/0", "::/0"].into_iter().filter(|everything| !closed.iter().any(|range| range == everything));
    let public = open.map(|everything| {
        let of_family = closed.iter().filter(|range| range.contains(':') == everything.contains(':'));
        block(everything.into(), Some(of_family.cloned().collect()))
    });
    let rules = [to(settings.dns.clone(), &[53]), NetworkPolicyEgressRule { to: Some(public.collect()), ports: None }];
    // A rule with no peers would open every address.
    rules.into_iter().filter(|rule| rule.to.as_ref().is_some_and(|peers| !peers.is_empty())).collect()
}

fn allowed(rule: &EgressRule) -> Result<NetworkPolicyEgressRule, Problem> {
    let peer = match (&rule.cidr, &rule.namespace) {
        (Some(cidr), _) => block(range("allow", cidr)?.to_string(), None),
        (None, None) if rule.pod_labels.is_empty() => {
            return Err(Problem::invalid("spec.network.allow: a rule needs cidr, namespace or podLabels"));
        }
        (None, namespace) => pods(namespace.as_deref(), Some(rule.pod_labels.clone())),
    };
    Ok(to(vec![peer], &rule.ports))
}

fn range(field: &str, text: &str) -> Result<IpNet, Problem> {
    let range = text.parse::<IpNet>().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
    range
        .map(|range| range.trunc())
        .map_err(|_| Problem::invalid(format!("spec.network.{field}: {text} is not a range")))
}

fn to(peers: Vec<NetworkPolicyPeer>, numbers: &[i32]) -> NetworkPolicyEgressRule {
    let ports = numbers.iter().flat_map(|number| ["TCP", "UDP"].map(|protocol| port(protocol, *number)));
    NetworkPolicyEgressRule { to: Some(peers), ports: Some(ports.collect()) }
}

fn port(protocol: &str, number: i32) -> NetworkPolicyPort {
    NetworkPolicyPort { protocol: Some(protocol.into()), port: Some(IntOrString::Int(number)), end_port: None }
}

fn block(cidr: String, except: Option<Vec<String>>) -> NetworkPolicyPeer {
    NetworkPolicyPeer { ip_block: Some(IPBlock { cidr, except }), ..NetworkPolicyPeer::default() }
}

/// The pods of one part of the operator.
fn component(name: &str, config: &Config) -> NetworkPolicyPeer {
    pods(Some(&config.namespace), Some(strings([(APP_NAME, labels::MANAGER), ("app.kubernetes.io/component", name)])))
}

fn pods(namespace: Option<&str>, pod_labels: Option<BTreeMap<String, String>>) -> NetworkPolicyPeer {
    NetworkPolicyPeer {
        namespace_selector: namespace.map(|name| selector(strings([(NAMESPACE_LABEL, name)]))),
        pod_selector: pod_labels.map(selector),
        ip_block: None,
    }
}

fn selector(match_labels: BTreeMap<String, String>) -> LabelSelector {
    LabelSelector { match_labels: Some(match_labels), match_expressions: None }
}
