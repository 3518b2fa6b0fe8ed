//! `create`.

use anyhow::{Result, bail};
use clap::Args;
use kube::ResourceExt;
use kube::api::{DynamicObject, PostParams};
use sandyard_crds::{SandboxTemplate, Span};
use serde_json::{Value, json};

use super::settings::{METADATA_ANNOTATION, Settings, metadata_text};
use super::{show, snapshot};
use crate::arguments::{sandbox_name, snapshot_name, span};
use crate::cluster::Cluster;
use crate::output::{self, Format};
use crate::waiting;

#[derive(Args)]
pub struct Options {
    /// The sandbox's name [default: a generated one]
    #[arg(value_parser = sandbox_name)]
    name: Option<String>,
    /// A SandboxTemplate in the same namespace, which may have a warm pod waiting
    #[arg(short, long)]
    template: Option<String>,
    /// Any container image [default: the installation's sandbox image]
    #[arg(long)]
    image: Option<String>,
    /// Start with the files and the image of this snapshot
    #[arg(long, conflicts_with = "image", value_parser = snapshot_name)]
    snapshot: Option<String>,
    #[command(flatten)]
    settings: Settings,
    /// A shell command to run in the background after every start and wake
    #[arg(long, value_name = "COMMAND")]
    start_command: Option<String>,
    /// Do not save its files, so that they are lost with its pod
    #[arg(long)]
    no_keep_files: bool,
    /// Keep the home directory on a volume of this size, such as 5Gi
    #[arg(long, value_name = "SIZE")]
    workspace: Option<String>,
    /// Sleep when unused for this long; the next request wakes it
    #[arg(long, value_name = "DURATION", value_parser = span)]
    idle_timeout: Option<Span>,
    /// Delete it when unused for this long
    #[arg(long, value_name = "DURATION", value_parser = span)]
    delete_after_idle: Option<Span>,
    /// Delete it this long after its creation
    #[arg(long, value_name = "DURATION", value_parser = span)]
    ttl: Option<Span>,
    /// Run the image as Docker would, with root, if the installation allows that
    #[arg(long)]
    allow_root: bool,
    /// Start these at once, not on first use: python, desktop, browser, vscode, jupyter
    #[arg(long, value_name = "HELPERS", value_delimiter = ',')]
    prestart: Vec<String>,
    /// Return as soon as the resource exists
    #[arg(long)]
    no_wait: bool,
    /// Check it with the API server and print its manifest, but create nothing
    #[arg(long)]
    dry_run: bool,
    /// How to print it
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

pub async fn run(cluster: &Cluster, options: Options) -> Result<()> {
    // Someone who may not read templates can still use one.
    if let Some(template) = &options.template
        && matches!(cluster.api::<SandboxTemplate>().get_metadata_opt(template).await, Ok(None))
    {
        bail!("there is no template {template} in namespace {}", cluster.namespace);
    }
    if let Some(name) = &options.snapshot {
        snapshot::check_exists(cluster, name).await?;
    }
    let manifest: DynamicObject = serde_json::from_value(manifest(&options))?;
    let sandboxes = cluster.untyped(false);
    let created = sandboxes.create(&PostParams { dry_run: options.dry_run, ..Default::default() }, &manifest).await;
    let mut sandbox = created.map_err(|error| cluster.failure(error))?;
    if options.dry_run {
        return show::print_one(&manifest, options.output.unwrap_or(Format::Yaml));
    }

    let name = sandbox.name_any();
    if options.output.is_none() {
        output::print(format_args!("{} created", show::qualified(&name)))?;
    }
    if !options.no_wait {
        waiting::until_ready(cluster, &name).await?;
        sandbox = sandboxes.get(&name).await.map_err(|error| cluster.about(&name, error))?;
    }
    match (options.output, sandbox.data["status"]["url"].as_str()) {
        (Some(format), _) => show::print_one(&sandbox, format),
        (None, Some(url)) => output::print(format_args!("ready at {url}")),
        (None, None) => Ok(()),
    }
}

fn manifest(options: &Options) -> Value {
    let settings = &options.settings;
    let metadata = metadata_text(&settings.metadata.iter().cloned().collect());
    let mut manifest = json!({
        "apiVersion": "sandyard.dev/v1alpha1",
        "kind": "Sandbox",
        "metadata": {
            "name": options.name,
            "generateName": options.name.is_none().then_some("sandbox-"),
            "annotations": {METADATA_ANNOTATION: metadata},
        },
        "spec": {
            "template": options.template,
            "image": options.image,
            "resources": {"limits": {"cpu": settings.cpu, "memory": settings.memory}},
            "workspace": {"size": options.workspace},
            "network": settings.network(),
            "snapshot": options.snapshot,
            "startCommand": options.start_command,
            "keepFiles": options.no_keep_files.then_some(false),
            "allowRoot": options.allow_root.then_some(true),
            "prestart": options.prestart,
            "env": settings.env(),
            "idleTimeout": options.idle_timeout,
            "deleteAfterIdle": options.delete_after_idle,
            "ttl": options.ttl,
        },
    });
    prune(&mut manifest);
    manifest
}

/// Even an empty field would replace the template's. Returns whether anything is left of `value`.
fn prune(value: &mut Value) -> bool {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| prune(field));
            !fields.is_empty()
        }
        Value::Array(items) => !items.is_empty(),
        other => !other.is_null(),
    }
}
