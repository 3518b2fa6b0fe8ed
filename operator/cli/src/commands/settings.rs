//! `set`, and the options that it shares with `create`.

use std::collections::BTreeMap;
use std::net::IpAddr;

use anyhow::Result;
use clap::Args;
use ipnet::IpNet;
use kube::ResourceExt;
use kube::api::{DynamicObject, Patch, PatchParams};
use serde_json::{Value, json};

use super::show;
use crate::arguments::{entry, sandbox_name, variable};
use crate::cluster::Cluster;
use crate::{output, waiting};

/// A JSON object, which the fleet's API shows and filters by too.
pub const METADATA_ANNOTATION: &str = "sandyard.dev/metadata";
/// Each further try follows someone else's write between our read and our write.
const MAX_TRIES: usize = 8;

#[derive(Args)]
pub struct Settings {
    /// The limit on CPUs, such as 2 or 500m
    #[arg(long)]
    pub cpu: Option<String>,
    /// The limit on memory, such as 4Gi
    #[arg(long)]
    pub memory: Option<String>,
    /// Set an environment variable; NAME alone takes its value from your shell
    #[arg(short, long, value_name = "NAME=VALUE", value_parser = variable)]
    env: Vec<(String, String)>,
    /// Set a metadata entry, which `list` can filter by
    #[arg(long, value_name = "NAME=VALUE", value_parser = entry)]
    pub metadata: Vec<(String, String)>,
    /// Allow connections only to this host or range, such as example.com, '*.example.com:8443' or 10.0.5.0/24; may be
    /// repeated
    #[arg(long, value_name = "DESTINATION", value_parser = rule)]
    allow: Vec<Value>,
    /// Block all outgoing connections except those in --allow
    #[arg(long, conflicts_with = "internet")]
    no_internet: bool,
    /// Allow connections to the Internet, in addition to --allow
    #[arg(long)]
    internet: bool,
}

impl Settings {
    pub fn env(&self) -> Vec<Value> {
        self.env.iter().map(|(name, value)| json!({"name": name, "value": value})).collect()
    }

    /// Null if no option is about the network.
    pub fn network(&self) -> Value {
        if self.allow.is_empty() && !self.no_internet && !self.internet {
            return Value::Null;
        }
        let allow = Some(&self.allow).filter(|rules| !rules.is_empty());
        json!({"egress": if self.internet { "Internet" } else { "None" }, "allow": allow})
    }
}

/// The API server checks the host's form.
fn rule(text: &str) -> Result<Value, String> {
    let is_range = |text: &str| text.parse::<IpNet>().is_ok() || text.parse::<IpAddr>().is_ok();
    let (destination, port) = match text.rsplit_once(':').filter(|_| !is_range(text)) {
        Some((destination, port)) => {
            let port = port.parse::<u16>().ok().filter(|port| *port != 0);
            (destination, Some(port.ok_or("expected a host, an address or a range, and optionally :PORT")?))
        }
        None => (text, None),
    };
    let mut rule = if is_range(destination) { json!({"cidr": destination}) } else { json!({"host": destination}) };
    if let Some(port) = port {
        rule["ports"] = json!([port]);
    }
    Ok(rule)
}

pub fn metadata_of(sandbox: &DynamicObject) -> BTreeMap<String, String> {
    sandbox.annotations().get(METADATA_ANNOTATION).and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
}

/// The value of [`METADATA_ANNOTATION`].
pub fn metadata_text(metadata: &BTreeMap<String, String>) -> Option<String> {
    (!metadata.is_empty()).then(|| json!(metadata).to_string())
}

#[derive(Args)]
#[command(arg_required_else_help = true)]
pub struct Options {
    /// The sandbox
    #[arg(value_parser = sandbox_name)]
    name: String,
    #[command(flatten)]
    settings: Settings,
    /// Remove a variable
    #[arg(long, value_name = "NAME")]
    unset_env: Vec<String>,
    /// Remove an entry of its metadata
    #[arg(long, value_name = "NAME")]
    unset_metadata: Vec<String>,
}

pub async fn run(cluster: &Cluster, options: Options) -> Result<()> {
    let name = &options.name;
    edit(cluster, name, |sandbox| patch(sandbox, &options)).await?;
    waiting::until(cluster, name, "take the change", |sandbox| Ok(waiting::current_status(sandbox).is_some())).await?;
    output::print(format_args!("{} changed", show::qualified(name)))
}

/// Applies the merge patch that `change` works out from the sandbox, with no write in between.
pub async fn edit(cluster: &Cluster, name: &str, change: impl Fn(&DynamicObject) -> Value) -> Result<DynamicObject> {
    let (sandboxes, mut tries) = (cluster.untyped(false), 1);
    loop {
        let sandbox = sandboxes.get(name).await.map_err(|error| cluster.about(name, error))?;
        let mut patch = change(&sandbox);
        patch["metadata"]["resourceVersion"] = json!(sandbox.resource_version());
        match sandboxes.patch(name, &PatchParams::default(), &Patch::Merge(patch)).await {
            Err(kube::Error::Api(status)) if status.code == 409 && tries < MAX_TRIES => tries += 1,
            outcome => return outcome.map_err(|error| cluster.about(name, error)),
        }
    }
}

fn patch(sandbox: &DynamicObject, Options { settings, unset_env, unset_metadata, .. }: &Options) -> Value {
    let (spec, mut patch) = (&sandbox.data["spec"], json!({"spec": {}}));
    if !settings.env.is_empty() || !unset_env.is_empty() {
        let changed: Vec<&String> = settings.env.iter().map(|(name, _)| name).chain(unset_env).collect();
        let kept = spec["env"].as_array().into_iter().flatten();
        let kept = kept.filter(|variable| !changed.iter().any(|name| variable["name"] == name.as_str()));
        patch["spec"]["env"] = kept.cloned().chain(settings.env()).collect();
    }
    if !settings.metadata.is_empty() || !unset_metadata.is_empty() {
        let mut metadata = metadata_of(sandbox);
        metadata.retain(|name, _| !unset_metadata.contains(name));
        metadata.extend(settings.metadata.iter().cloned());
        patch["metadata"]["annotations"][METADATA_ANNOTATION] = json!(metadata_text(&metadata));
    }
    if settings.cpu.is_some() || settings.memory.is_some() {
        // A Sandbox's resources replace its template's whole.
        let present = spec.get("resources").unwrap_or(&sandbox.data["status"]["template"]["resources"]);
        let resources = &mut patch["spec"]["resources"];
        *resources = present.clone();
        for (name, limit) in [("cpu", &settings.cpu), ("memory", &settings.memory)] {
            if let Some(limit) = limit {
                resources["limits"][name] = json!(limit);
            }
        }
    }
    let network = settings.network();
    if !network.is_null() {
        patch["spec"]["network"] = network;
    }
    patch
}
