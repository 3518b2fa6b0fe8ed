//! `open`: a link that needs no key, in the browser.

use std::num::NonZeroU16;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use clap::{Args, ValueEnum};
use reqwest::{Method, Url};
use serde_json::{Value, json};

use crate::arguments::{duration, sandbox_name};
use crate::cluster::Cluster;
use crate::ingress::{self, Connection};
use crate::output;

#[derive(Args)]
pub struct Options {
    /// The sandbox
    #[arg(value_parser = sandbox_name)]
    name: String,
    /// What to open
    #[arg(default_value = "home")]
    page: Page,
    /// Open a web server that listens on this port in the sandbox
    #[arg(long, conflicts_with = "page")]
    port: Option<NonZeroU16>,
    /// How long the link works
    #[arg(long, value_name = "DURATION", default_value = "12h", value_parser = duration)]
    expires: Duration,
    /// Only print the link
    #[arg(long)]
    print: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Page {
    /// The sandbox's home page, which links to all the others
    Home,
    #[value(alias = "vnc")]
    Desktop,
    #[value(alias = "code")]
    Vscode,
    Jupyter,
    Terminal,
}

pub async fn run(cluster: &Cluster, options: Options) -> Result<()> {
    let connection = Connection::open(cluster, &options.name).await?;
    let (path, scope) = match options.page {
        _ if options.port.is_some() => ("/", "preview"),
        Page::Home => ("/index.html", "all"),
        Page::Desktop => ("/vnc/index.html", "desktop"),
        Page::Vscode => ("/code-server/", "all"),
        Page::Jupyter => ("/jupyter/lab", "all"),
        Page::Terminal => ("/terminal", "terminal"),
    };
    let mut link = address(&connection, path, options.port, matches!(scope, "desktop" | "terminal"))?;
    let wanted = json!({"scope": scope, "port": options.port, "expires_in": options.expires.as_secs()});
    let answer = connection.send(connection.request(Method::POST, "/tickets").json(&wanted)).await?;
    let answer: Value = ingress::read_json(answer).await?;
    link.query_pairs_mut().append_pair("ticket", answer["ticket"].as_str().context("the sandbox gave no ticket")?);

    output::print(&link)?;
    if !options.print && launch_browser(&link).is_err() {
        output::note("No browser could be started. Open the link yourself.");
    }
    if connection.forwarded_port.is_some() {
        output::note("The link goes through a forwarded port, and works until you press Ctrl-C.");
        tokio::signal::ctrl_c().await?;
    }
    Ok(())
}

/// On the sandbox's own host if that can be reached. Only our own pages work under a path.
fn address(connection: &Connection, path: &str, port: Option<NonZeroU16>, works_under_path: bool) -> Result<Url> {
    let mut link = connection.host_url.join(path)?;
    let host = link.host_str().unwrap_or_default().to_owned();
    if let Some(port) = port {
        link.set_host(Some(&format!("{port}-{host}")))?;
    }
    match connection.forwarded_port {
        None => {}
        Some(local) if host.ends_with(".localhost") => {
            link.set_scheme("http").and(link.set_port(Some(local))).map_err(|()| anyhow!("{link} has no port"))?;
        }
        Some(_) if works_under_path => link = format!("{}{path}", connection.url).parse()?,
        Some(_) => bail!("this page needs the host {host}, which cannot be reached; desktop and terminal do not"),
    }
    Ok(link)
}

fn launch_browser(link: &Url) -> std::io::Result<()> {
    let usual = if cfg!(target_os = "macos") { "open" } else { "xdg-open" };
    let program = std::env::var_os("BROWSER").filter(|program| !program.is_empty()).unwrap_or_else(|| usual.into());
    let mut browser = Command::new(program);
    browser.arg(link.as_str()).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().map(drop)
}
