//! `fork`: a snapshot, and Sandboxes that start from it with the settings of their source.

use std::time::Duration;

use anyhow::{Result, bail};
use clap::Args;
use kube::ResourceExt;
use kube::api::{DynamicObject, ObjectMeta, PostParams};
use sandyard_crds::labels;
use serde_json::json;

use super::settings::METADATA_ANNOTATION;
use super::{lifecycle, show, snapshot};
use crate::arguments::sandbox_name;
use crate::cluster::Cluster;
use crate::output::{self, Format};
use crate::waiting;

/// The snapshot goes after this long even if the command is interrupted before it can delete it.
const SNAPSHOT_TTL: Duration = Duration::from_secs(24 * 3600);
/// Fields of a spec that are about one sandbox alone.
const NOT_COPIED: [&str; 4] = ["apiKeySecretRef", "suspended", "pause", "restoreCount"];
/// Leaves room in a name for a hyphen and the generated ending.
const MAX_PREFIX_LENGTH: usize = 56;

#[derive(Args)]
pub struct Options {
    /// The sandbox to copy
    #[arg(value_parser = sandbox_name)]
    sandbox: String,
    /// A name for each fork [default: generated ones]
    #[arg(value_name = "NAME", value_parser = sandbox_name)]
    names: Vec<String>,
    /// How many forks to make
    #[arg(long, default_value_t = 1, conflicts_with = "names", value_parser = clap::value_parser!(u16).range(1..=1000))]
    count: u16,
    /// How to print them
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

pub async fn run(cluster: &Cluster, Options { sandbox, names, count, output: format }: Options) -> Result<()> {
    let sandboxes = cluster.untyped(false);
    let source = sandboxes.get(&sandbox).await.map_err(|error| cluster.about(&sandbox, error))?;
    for (index, name) in names.iter().enumerate() {
        if names[..index].contains(name) || matches!(sandboxes.get_metadata_opt(name).await, Ok(Some(_))) {
            bail!("sandbox {name} already exists");
        }
    }
    let snapshot = snapshot::take(cluster, &sandbox, None, Some(SNAPSHOT_TTL.into())).await?.name_any();
    let mut made = Vec::new();
    for index in 0..if names.is_empty() { count.into() } else { names.len() } {
        let manifest = manifest(&source, names.get(index).cloned(), &snapshot);
        let fork = sandboxes.create(&PostParams::default(), &manifest).await.map_err(|error| cluster.failure(error))?;
        if format.is_none() {
            output::print(format_args!("{} created", show::qualified(&fork.name_any())))?;
        }
        made.push(fork.name_any());
    }
    lifecycle::for_each(&made, async |name| waiting::until_ready(cluster, name).await.map(drop)).await?;
    snapshot::delete(cluster, &snapshot).await?;
    if format.is_some() {
        let mut forks = Vec::new();
        for name in &made {
            forks.push(sandboxes.get(name).await.map_err(|error| cluster.about(name, error))?);
        }
        show::print_all(forks, format, false)?;
    }
    Ok(())
}

fn manifest(source: &DynamicObject, name: Option<String>, snapshot: &str) -> DynamicObject {
    let mut spec = source.data["spec"].as_object().cloned().unwrap_or_default();
    spec.retain(|field, _| !NOT_COPIED.contains(&field.as_str()));
    spec.insert("snapshot".to_owned(), snapshot.into());
    if let Some(workspace) = spec.get_mut("workspace").and_then(|workspace| workspace.as_object_mut()) {
        // The snapshot fills a volume of the fork's own.
        workspace.remove("existingClaim");
    }
    // Other labels may belong to a tool such as Argo CD, which would prune a fork that has them.
    let team = source.labels().get_key_value(labels::TEAM);
    let own_metadata = source.annotations().get_key_value(METADATA_ANNOTATION);
    let copy = |(name, value): (&String, &String)| [(name.clone(), value.clone())].into();
    let metadata = ObjectMeta {
        generate_name: name.is_none().then(|| format!("{:.MAX_PREFIX_LENGTH$}-", source.name_any())),
        name,
        labels: team.map(copy),
        annotations: own_metadata.map(copy),
        ..ObjectMeta::default()
    };
    DynamicObject { types: source.types.clone(), metadata, data: json!({"spec": spec}) }
}
