//! The store's settings, which the chart renders from its values.

use std::net::SocketAddr;
use std::time::Duration;

use sandyard_crds::Quantity;
use url::Url;

use crate::usage::Limits;

const TEAM_LIMIT_IN_BUCKET: u64 = 1 << 40;

#[derive(Debug, clap::Args)]
pub struct Options {
    /// Where to serve. `[::]` takes IPv4 too.
    #[arg(long, default_value = "[::]:8078")]
    pub listen: SocketAddr,
    /// The namespace of the root secret.
    #[arg(long)]
    pub namespace: String,
    /// The Secret that holds it.
    #[arg(long, default_value = "sandyard-root-secret")]
    pub root_secret: String,
    /// The namespaces in which the store may delete files, separated by commas. The default is all.
    #[arg(long, value_delimiter = ',')]
    pub watch_namespaces: Vec<String>,
    /// Where the files are: a `file:`, `s3:`, `gs:` or `az:` URL.
    #[arg(long)]
    pub url: Url,
    /// Where to copy the files from before serving, unless that has been done.
    #[arg(long)]
    pub move_from: Option<Url>,
    /// Serves what is at --url even if the files have been moved from there.
    #[arg(long, conflicts_with = "move_from")]
    pub ignore_move: bool,
    /// The size of the volume.
    #[arg(long, value_parser = bytes)]
    capacity: Option<u64>,
    /// The most that one sandbox's save may take.
    #[arg(long, value_parser = bytes, default_value = "20Gi")]
    max_sandbox_size: u64,
    /// The most that one team's saves and snapshots may take. The default is 80% of --capacity, or else 1Ti.
    #[arg(long, value_parser = bytes)]
    max_team_size: Option<u64>,
    /// Seconds for which the files of a deleted resource stay.
    #[arg(long, value_parser = seconds, default_value = "600")]
    pub keep_deleted: Duration,
    /// Seconds between collections.
    #[arg(long, value_parser = seconds, default_value = "300")]
    pub collect_every: Duration,
    /// The most seconds for which a store that is told to stop goes on serving sandboxes that still call.
    #[arg(long, value_parser = seconds, default_value = "30")]
    pub drain_timeout: Duration,
}

impl Options {
    pub fn limits(&self) -> Limits {
        let team = self.max_team_size.or(self.capacity.map(|capacity| capacity / 5 * 4));
        Limits { sandbox: self.max_sandbox_size, team: team.unwrap_or(TEAM_LIMIT_IN_BUCKET), capacity: self.capacity }
    }
}

fn bytes(text: &str) -> Result<u64, &'static str> {
    let bytes = Quantity(text.to_owned()).millis().and_then(|millis| u64::try_from(millis / 1000).ok());
    bytes.filter(|bytes| *bytes > 0).ok_or("expected a size such as 20Gi")
}

fn seconds(text: &str) -> Result<Duration, std::num::ParseIntError> {
    text.parse::<u32>().map(|count| Duration::from_secs(count.into()))
}
