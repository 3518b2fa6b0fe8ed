//! The command line of `sandyard-operator ingress`.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgAction, value_parser};
use http::Uri;
use ipnet::IpNet;

use crate::fleet::settings::Settings;

/// For the listeners, the API server, the runtime and the log.
const RESERVED_FILES: u64 = 64;
/// The client's, the one to its pod, and room for pods' idle connections and for clients that are being turned away.
const FILES_PER_CONNECTION: u64 = 3;

#[derive(Clone, Debug, clap::Args)]
#[group(id = "ingress")]
pub struct Options {
    /// Where to serve plain HTTP. `[::]` takes IPv4 too.
    #[arg(long, default_value = "[::]:8080")]
    pub listen: SocketAddr,
    /// The namespace of the install's Secrets.
    #[arg(long, default_value = "sandyard-system")]
    pub namespace: String,
    /// The namespaces whose Sandboxes are served, separated by commas. Empty means all.
    #[arg(long, default_value = "", value_parser = names)]
    pub watch_namespaces: ::std::vec::Vec<String>,
    /// The address at which users reach the ingress.
    #[arg(long, default_value = "http://127.0.0.1:8080", value_parser = public_url)]
    pub public_url: Uri,
    /// Each sandbox's own host is one label below this.
    #[arg(long, default_value = "localhost")]
    pub domain: String,
    /// The Secret that holds the entry `root-secret`.
    #[arg(long)]
    pub root_secret: String,
    /// The proxies whose X-Forwarded-* headers are believed: addresses or CIDRs, separated by commas.
    #[arg(long, default_value = "", value_parser = networks)]
    pub trusted_proxies: ::std::vec::Vec<IpNet>,
    /// A folder with tls.crt and tls.key, which are read again when they change. Without it there is no TLS.
    #[arg(long)]
    pub tls_dir: Option<PathBuf>,
    /// Where to serve TLS.
    #[arg(long, default_value = "[::]:8443")]
    pub tls_listen: SocketAddr,
    /// Seconds that a request waits for a sandbox to start or wake.
    #[arg(long, default_value = "50", value_parser = seconds)]
    pub hold_timeout: Duration,
    /// Seconds for which a stopping ingress still takes connections, while load balancers learn that it is going.
    #[arg(long, default_value = "5", value_parser = seconds)]
    pub handover_delay: Duration,
    /// Seconds that calls in progress are given after that.
    #[arg(long, default_value = "600", value_parser = seconds)]
    pub drain_timeout: Duration,
    /// The most connections from clients.
    #[arg(long, default_value_t = 8192, value_parser = value_parser!(u32).range(1..=1 << 24))]
    pub max_connections: u32,
    /// The most requests and WebSockets open to one sandbox.
    #[arg(long, default_value_t = 256, value_parser = value_parser!(u32).range(1..))]
    pub max_connections_per_sandbox: u32,
    /// The most requests waiting for sandboxes. One sandbox may have a quarter of them.
    #[arg(long, default_value_t = 1024, value_parser = value_parser!(u32).range(1..))]
    pub max_held_requests: u32,
    /// Whether to print one line of JSON for each call.
    #[arg(long, default_value_t = true, action = ArgAction::Set)]
    pub audit_log: bool,
    /// The namespace of the fleet's sandboxes. Without it the fleet is off.
    #[arg(long)]
    pub fleet_namespace: Option<String>,
    /// The Secret in which each entry is one team's fleet key.
    #[arg(long, default_value = "sandyard-fleet-key")]
    pub fleet_key_secret: String,
    /// The SandboxTemplate of fleet sandboxes whose caller names none.
    #[arg(long, default_value = "fleet")]
    pub fleet_template: String,
    /// The most fleet sandboxes that one team may have.
    #[arg(long, default_value_t = 100)]
    pub fleet_max_sandboxes: u64,
    /// The teams' other limits and what callers may choose, as JSON in the form of the chart's values.
    #[arg(long, default_value = "{}", value_parser = fleet_settings)]
    pub fleet_settings: Settings,
    /// Whether a caller of E2B's API may open a sandbox's ports to anyone.
    #[arg(long, default_value_t = false, action = ArgAction::Set)]
    pub e2b_allow_public_traffic: bool,
}

impl Options {
    /// Lowers the caps so that a client past them is told so, where it would hang for lack of a file descriptor.
    pub(crate) fn fit_to_open_files(&mut self, limit: u64) {
        let room =
            u32::try_from(limit.saturating_sub(RESERVED_FILES) / FILES_PER_CONNECTION).unwrap_or(u32::MAX).max(2);
        if room < self.max_connections {
            tracing::warn!(limit, connections = room, "the limit on open files allows fewer than --max-connections");
            self.max_connections = room;
            self.max_connections_per_sandbox = self.max_connections_per_sandbox.min(room / 2);
            self.max_held_requests = self.max_held_requests.min(room / 2);
        }
    }
}

// Lists are parsed whole, so that an empty value is an empty list. The full path of `Vec` tells clap so.
fn names(list: &str) -> Result<Vec<String>, String> {
    Ok(list.split(',').map(str::trim).filter(|name| !name.is_empty()).map(str::to_owned).collect())
}

fn networks(list: &str) -> Result<Vec<IpNet>, String> {
    let network = |text: &String| {
        let parsed = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
        parsed.map_err(|_| format!("{text:?} is neither an address nor a CIDR"))
    };
    names(list)?.iter().map(network).collect()
}

fn fleet_settings(json: &str) -> Result<Settings, String> {
    serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(json)).map_err(|error| error.to_string())
}

fn seconds(text: &str) -> Result<Duration, String> {
    let count: u32 = text.parse().map_err(|_| "give a whole number of seconds")?;
    Ok(Duration::from_secs(count.into()))
}

fn public_url(text: &str) -> Result<Uri, String> {
    let url = text.parse().ok().filter(|url: &Uri| matches!(url.scheme_str(), Some("http" | "https")));
    url.ok_or_else(|| "give a URL such as https://sandboxes.example.com".to_owned())
}
