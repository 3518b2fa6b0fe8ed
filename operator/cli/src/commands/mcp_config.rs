//! `mcp-config`.

use anyhow::{Context, Result};
use clap::{Args, ValueEnum};
use kube::ResourceExt;
use serde_json::{Map, Value, json};

use super::key::{Holder, Owner};
use crate::cluster::Cluster;
use crate::{output, reach};

const TOOL_GROUPS: [&str; 6] = ["shell", "files", "code", "browser", "desktop", "container"];

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    owner: Owner,
    /// The form of the entry
    #[arg(long, default_value = "standard")]
    client: Client,
    /// Only these groups of tools, since a model does better with fewer
    #[arg(long, value_name = "GROUPS", value_delimiter = ',', value_parser = TOOL_GROUPS)]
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
    let query = if options.tools.is_empty() { String::new() } else { format!("?tools={}", options.tools.join(",")) };
    let url = Value::from(format!("{base}/mcp{query}"));
    let mut headers = Map::from_iter([("Authorization".to_owned(), format!("Bearer {}", key.value).into())]);
    headers.extend(options.session.map(|session| ("x-session-id".to_owned(), session.into())));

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
    if reach::check_ingress(&reach::client(true)?, ingress).await.is_err() {
        output::note(format_args!("warning: {ingress} does not answer from here; `sandyard doctor` says what to do"));
    }
    Ok(())
}
