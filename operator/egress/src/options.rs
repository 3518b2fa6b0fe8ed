//! The gateway's flags, which the chart renders from its values.

use std::net::SocketAddr;
use std::path::PathBuf;

use ipnet::IpNet;
use sandyard_crds::Network;

#[derive(clap::Args)]
pub struct Options {
    /// Where agents connect.
    #[arg(long, default_value = "[::]:8077")]
    pub listen: SocketAddr,
    /// The namespace of the install.
    #[arg(long)]
    pub namespace: String,
    /// The namespaces whose Sandboxes are served. The default is all.
    #[arg(long, value_delimiter = ',')]
    pub watch_namespaces: Vec<String>,
    /// The Secret that holds the root secret.
    #[arg(long, default_value = "sandyard-root-secret")]
    pub root_secret: String,
    /// The `network` of a Sandbox that has none, as JSON.
    #[arg(long, default_value = "{}", value_parser = network)]
    pub default_network: Network,
    /// Where a name may resolve only if its rule has a `cidr`. The ranges that are never public need not be listed.
    #[arg(long, value_delimiter = ',')]
    pub private_ranges: Vec<IpNet>,
    /// An HTTP proxy, such as `http://proxy.corp.example:3128`, for the hosts whose rule has no `cidr`.
    #[arg(long)]
    pub proxy: Option<http::Uri>,
    /// A folder with the files `username` and `password` for the proxy. They are read for each connection.
    #[arg(long, requires = "proxy")]
    pub proxy_credentials: Option<PathBuf>,
    /// Domains that are reached without the proxy, each with the names below it.
    #[arg(long, value_delimiter = ',')]
    pub no_proxy: Vec<String>,
    /// A ConfigMap with further certificate authorities to trust, in PEM.
    #[arg(long)]
    pub ca_config_map: Option<String>,
    /// The most connections of all sandboxes.
    #[arg(long, default_value_t = 8192)]
    pub max_connections: usize,
    /// The most connections of one sandbox.
    #[arg(long, default_value_t = 256)]
    pub max_connections_per_sandbox: usize,
    /// For how many seconds a stopping gateway still takes new connections.
    #[arg(long, default_value_t = 5)]
    pub handover_delay: u64,
    /// How many seconds open connections are given after that.
    #[arg(long, default_value_t = 600)]
    pub drain_timeout: u64,
}

fn network(json: &str) -> serde_json::Result<Network> {
    serde_json::from_str(json)
}
