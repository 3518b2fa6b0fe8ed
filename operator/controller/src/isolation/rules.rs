//! Reads one of Sandyard's own policies, to tell a connection that it allows from a leak.

use std::net::SocketAddr;

use ipnet::IpNet;
use k8s_openapi::api::networking::v1::{NetworkPolicy, NetworkPolicyPeer};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use crate::build::NAMESPACE_LABEL;

/// Whether the policy may let its pods connect to a pod at `address` in `namespace`, whatever that pod's labels.
pub fn allows_egress(policy: &NetworkPolicy, address: SocketAddr, namespace: &str) -> bool {
    let holds_address = |range: &String| range.parse::<IpNet>().is_ok_and(|range| range.contains(&address.ip()));
    let names_pod = |peer: &NetworkPolicyPeer| match (&peer.ip_block, &peer.namespace_selector) {
        (Some(block), _) => holds_address(&block.cidr) && !block.except.iter().flatten().any(holds_address),
        (None, Some(named)) => {
            named.match_labels.iter().any(|it| it.get(NAMESPACE_LABEL).is_some_and(|it| it == namespace))
        }
        (None, None) => policy.metadata.namespace.as_deref() == Some(namespace),
    };
    let port = Some(IntOrString::Int(address.port().into()));
    policy.spec.iter().flat_map(|spec| spec.egress.iter().flatten()).any(|rule| {
        let ports = rule.ports.as_deref().unwrap_or_default();
        (ports.is_empty() || ports.iter().any(|it| it.port == port)) && rule.to.iter().flatten().any(names_pod)
    })
}
