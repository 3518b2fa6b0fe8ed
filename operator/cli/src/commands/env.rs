//! `env`.

use anyhow::Result;
use clap::{Args, ValueEnum};
use sandyard_protocol::e2b;
use sandyard_protocol::secrets::API_KEY_ENTRY;

use crate::cluster::Cluster;
use crate::install::Install;
use crate::{ingress, output};

#[derive(Args)]
#[command(after_help = "Example:\n  eval \"$(sandyard env e2b)\"")]
pub struct Options {
    /// Which SDK to print variables for
    client: Client,
    /// The team, which is an entry in the Secret of fleet keys
    #[arg(long, value_name = "ENTRY", default_value = API_KEY_ENTRY)]
    team: String,
    /// Use host names under the chart's domain in place of the two URLs. It needs wildcard DNS and TLS
    #[arg(long)]
    by_domain: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Client {
    /// E2B's SDKs, and the frameworks that use them
    E2b,
}

pub async fn run(cluster: &Cluster, Options { client: Client::E2b, team, by_domain }: Options) -> Result<()> {
    let install = Install::read(cluster).await?;
    let key = cluster.read_key(&cluster.system(), &install.fleet_key(&team)?).await?;
    let public_url = install.public_url()?;
    let port = public_url.parse::<reqwest::Url>()?.port().map(|port| format!(":{port}")).unwrap_or_default();
    let domain = format!("{}{port}", install.setting("--domain=").unwrap_or("localhost"));

    // With the domain always set, a call that ignores the two URLs still never takes the key to E2B's own service.
    let mut variables = vec![("E2B_API_KEY", e2b::api_key(&key)), ("E2B_DOMAIN", domain)];
    if by_domain {
        output::print("unset E2B_API_URL E2B_SANDBOX_URL")?;
    } else {
        let url = format!("{public_url}{}", e2b::PREFIX);
        variables.extend([("E2B_API_URL", url.clone()), ("E2B_SANDBOX_URL", url)]);
    }
    for (name, value) in variables {
        output::print(format_args!("export {name}={}", shlex::try_quote(&value)?))?;
    }
    if ingress::check_ingress(&ingress::client(true)?, public_url).await.is_err() {
        let warning = format!("warning: {public_url} does not answer from here; `sandyard doctor` says what to do");
        output::note(warning);
    }
    Ok(())
}
