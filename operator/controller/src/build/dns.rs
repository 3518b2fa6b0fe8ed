//! A pod asks its own agent for names first, so that host rules can be added while it runs.

use k8s_openapi::api::core::v1::{PodDNSConfig, PodDNSConfigOption};
use sandyard_protocol::egress::NAME_SERVER;

use crate::config::Config;

/// The C library reads no more.
const MAX_NAME_SERVERS: usize = 3;

/// What the kubelet would give a pod of `namespace`, behind the agent. `None` in a cluster that gives no name server.
pub(super) fn dns_config(namespace: &str, config: &Config) -> Option<PodDNSConfig> {
    let words = |keyword: &'static str| {
        let lines = config.resolv_conf.lines().map(str::split_whitespace);
        lines.filter_map(move |mut words| (words.next() == Some(keyword)).then_some(words)).flatten()
    };
    let own_domain = format!("{}.svc.", config.namespace);
    let searches = words("search").map(|domain| match domain.strip_prefix(&own_domain) {
        Some(cluster) => format!("{namespace}.svc.{cluster}"),
        None => domain.to_owned(),
    });
    let options = words("options").map(|option| {
        let (name, value) = option.split_once(':').map_or((option, None), |(name, value)| (name, Some(value)));
        PodDNSConfigOption { name: Some(name.into()), value: value.map(Into::into) }
    });
    let servers = [NAME_SERVER.into()].into_iter().chain(config.name_servers.iter().copied()).take(MAX_NAME_SERVERS);
    (!config.name_servers.is_empty()).then(|| PodDNSConfig {
        nameservers: Some(servers.map(|address: std::net::IpAddr| address.to_string()).collect()),
        searches: Some(searches.filter(|domain| domain != ".").collect()),
        options: Some(options.collect()),
    })
}
