//! `mcp-config`.

use anyhow::{Context, Result, bail};
use clap::{Args, ValueEnum};
use kube::ResourceExt;
use serde_json::{Map, Value, json};

use super::key::{Holder, Owner};
use crate::cluster::Cluster;
use crate::{ingress, output};

const TOOL_GROUPS: [&str; 9] = ["core", ALL, "shell", "files", "code", "browser", "desktop", "hub", "container"];
/// What the server lists when the URL names no group.
const ALL: &str = "all";
const DEFAULT_SESSION: &str = "default_session";

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    owner: Owner,
    /// The MCP client whose configuration format to use
    #[arg(long, default_value = "standard")]
    client: Client,
    /// The tools to offer: the small core set, all those of AIO Sandbox and EdgeBox, or some groups of those
    #[arg(long, value_name = "GROUPS", value_delimiter = ',', value_parser = TOOL_GROUPS, default_value = "core")]
    tools: Vec<String>,
    /// With --fleet: the session, which gets a sandbox of its own
    #[arg(long, conflicts_with = "name")]
    session: Option<String>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Client {
    /// `mcpServers`, for Claude Code, Cursor, FastMCP and most others
    Standard,
    /// `servers`, for .vscode/mcp.json
    Vscode,
    /// A table for Codex's config.toml
    Codex,
}

pub async fn run(cluster: &Cluster, options: Options) -> Result<()> {
    let key = options.owner.key(cluster).await?;
    let (name, base, path) = match &key.holder {
        Holder::Fleet(install) => ("sandyard".to_owned(), install.public_url()?, String::new()),
        Holder::Sandbox(sandbox) => {
            let url = sandbox.status.as_ref().and_then(|status| status.url.as_deref());
            let (name, url) = (sandbox.name_any(), url.context("the sandbox has no URL yet")?);
            (format!("sandyard-{name}"), url, format!("/s/{}/{name}", cluster.namespace))
        }
    };
    let query = match options.tools.as_slice() {
        [only] if only == ALL => String::new(),
        groups if groups.iter().any(|group| group == ALL) => bail!("--tools {ALL} cannot be combined with a group"),
        groups => format!("?tools={}", groups.join(",")),
    };
    let url = Value::from(format!("{base}/mcp{query}"));
    let mut headers = Map::from_iter([("Authorization".to_owned(), format!("Bearer {}", key.value).into())]);
    // With no session named, the fleet would let the model reach all of the team's sandboxes.
    let session = options.session.or_else(|| matches!(key.holder, Holder::Fleet(_)).then(|| DEFAULT_SESSION.into()));
    headers.extend(session.map(|session| ("x-session-id".to_owned(), session.into())));

    let server = json!({"type": "http", "url": url, "headers": headers});
    match options.client {
        Client::Standard => output::print_json(&json!({"mcpServers": {name: server}}))?,
        Client::Vscode => output::print_json(&json!({"servers": {name: server}}))?,
        Client::Codex => {
            // A JSON string is a TOML string too.
            let headers: Vec<String> = headers.iter().map(|(header, value)| format!("{header} = {value}")).collect();
            output::print(format_args!(
                "[mcp_servers.{name}]\nurl = {url}\nhttp_headers = {{ {} }}",
                headers.join(", ")
            ))?;
        }
    }
    let ingress = base.strip_suffix(&path).unwrap_or(base);
    if ingress::check_ingress(&ingress::client(true)?, ingress).await.is_err() {
        output::note(format_args!("warning: {ingress} does not answer from here; `sandyard doctor` says what to do"));
    }
    Ok(())
}
