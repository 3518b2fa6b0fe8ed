//! `snapshot`, with `list` and `delete`, and `restore`.

use anyhow::{Result, anyhow, bail};
use clap::{Args, Subcommand};
use futures::StreamExt;
use k8s_openapi::jiff::Timestamp;
use kube::api::{DeleteParams, ListParams, ObjectMeta, PostParams};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, ResourceExt};
use sandyard_crds::{Reason, SandboxSnapshot, SandboxSnapshotSpec, Span, labels};
use serde_json::json;

use super::{settings, show};
use crate::arguments::{sandbox_name, snapshot_name, span};
use crate::cluster::Cluster;
use crate::output::{self, Format};
use crate::waiting::{self, Progress};

#[derive(Args)]
#[command(subcommand_negates_reqs = true)]
pub struct Options {
    /// The sandbox, which may be running, asleep or suspended
    #[arg(value_parser = sandbox_name, required = true)]
    sandbox: Option<String>,
    /// The snapshot's name [default: a generated one]
    #[arg(value_parser = snapshot_name)]
    name: Option<String>,
    /// Delete it this long after it is taken
    #[arg(long, value_name = "DURATION", value_parser = span)]
    ttl: Option<Span>,
    /// How to print it
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(Subcommand)]
enum Action {
    /// List snapshots
    #[command(visible_alias = "ls")]
    List {
        /// Only those of this sandbox
        #[arg(value_parser = sandbox_name)]
        sandbox: Option<String>,
        /// How to print them
        #[arg(short, long, value_name = "FORMAT")]
        output: Option<Format>,
    },
    /// Delete snapshots. Sandboxes that started from them are not affected
    #[command(visible_alias = "rm")]
    Delete {
        /// The snapshots
        #[arg(value_name = "NAME", value_parser = snapshot_name, required = true)]
        names: Vec<String>,
    },
}

#[derive(Args)]
pub struct RestoreOptions {
    /// The sandbox
    #[arg(value_parser = sandbox_name)]
    sandbox: String,
    /// The snapshot, which may be of another sandbox
    #[arg(value_parser = snapshot_name)]
    snapshot: String,
    /// Return as soon as the change is stored
    #[arg(long)]
    no_wait: bool,
}

fn qualified(name: &str) -> String {
    format!("sandboxsnapshot.sandyard.dev/{name}")
}

fn missing(cluster: &Cluster, name: &str) -> anyhow::Error {
    anyhow!("there is no snapshot {name} in namespace {}", cluster.namespace)
}

pub async fn run(cluster: &Cluster, options: Options) -> Result<()> {
    match options.action {
        Some(Action::List { sandbox, output }) => list(cluster, sandbox, output).await,
        Some(Action::Delete { names }) => {
            super::lifecycle::for_each(&names, async |name| {
                delete(cluster, name).await?;
                output::print(format_args!("{} deleted", qualified(name)))
            })
            .await
        }
        None => {
            let snapshot = take(cluster, &options.sandbox.unwrap_or_default(), options.name, options.ttl).await?;
            match options.output {
                None => output::print(format_args!("{} created", qualified(&snapshot.name_any()))),
                Some(format @ (Format::Json | Format::Yaml)) => show::print_document(&snapshot, format),
                format => print_all(&[snapshot], format),
            }
        }
    }
}

/// Returns once a sandbox can start from it. One that cannot be taken is deleted, so that its name is free again.
pub async fn take(
    cluster: &Cluster,
    sandbox: &str,
    name: Option<String>,
    ttl: Option<Span>,
) -> Result<SandboxSnapshot> {
    let team = cluster.sandbox(sandbox).await?.labels().get(labels::TEAM).cloned();
    let metadata = ObjectMeta {
        generate_name: name.is_none().then(|| format!("{sandbox}-")),
        name,
        labels: team.map(|team| [(labels::TEAM.to_owned(), team)].into()),
        ..ObjectMeta::default()
    };
    let manifest =
        SandboxSnapshot { metadata, spec: SandboxSnapshotSpec { sandbox: sandbox.to_owned(), ttl }, status: None };
    let api: Api<SandboxSnapshot> = cluster.api();
    let name = api.create(&PostParams::default(), &manifest).await.map_err(|error| cluster.failure(error))?.name_any();

    let mut progress = Progress::default();
    let watching = async {
        let mut changes = watcher::watch_object(api, &name).default_backoff().boxed();
        loop {
            let why = match changes.next().await {
                Some(Ok(Some(mut snapshot))) if snapshot.is_ready() => {
                    snapshot.metadata.managed_fields = None;
                    return Ok(snapshot);
                }
                Some(Ok(Some(snapshot))) => match snapshot.ready_condition() {
                    None => "the controller has not answered yet".to_owned(),
                    Some(ready) => {
                        let why = output::one_line(&format!("{}: {}", ready.reason, ready.message));
                        if ![Reason::SnapshotPending, Reason::SaveFailed].iter().any(|it| it.as_str() == ready.reason) {
                            let _ = delete(cluster, &name).await;
                            bail!("cannot take a snapshot of {sandbox}: {why}");
                        }
                        why
                    }
                },
                Some(Ok(None)) | None => bail!("snapshot {name} was deleted"),
                Some(Err(error)) => output::explain(&error.into()),
            };
            progress.update(format!("Waiting for a snapshot of {sandbox}"), why);
        }
    };
    let limit = cluster.access.timeout;
    let waited = tokio::time::timeout(limit, watching).await;
    waited.map_err(|_| anyhow!("snapshot {name} was not ready within {}: {}", Span::from(limit).0, progress.why))?
}

pub async fn delete(cluster: &Cluster, name: &str) -> Result<()> {
    match cluster.api::<SandboxSnapshot>().delete(name, &DeleteParams::background()).await {
        Err(kube::Error::Api(status)) if status.is_not_found() => Err(missing(cluster, name)),
        outcome => outcome.map(drop).map_err(|error| cluster.failure(error)),
    }
}

async fn list(cluster: &Cluster, sandbox: Option<String>, format: Option<Format>) -> Result<()> {
    let listed = cluster.api::<SandboxSnapshot>().list(&ListParams::default()).await;
    let mut snapshots = listed.map_err(|error| cluster.failure(error))?.items;
    snapshots.retain(|snapshot| sandbox.as_ref().is_none_or(|sandbox| snapshot.spec.sandbox == *sandbox));
    snapshots.iter_mut().for_each(|snapshot| snapshot.metadata.managed_fields = None);
    snapshots.sort_by_key(|snapshot| snapshot.creation_timestamp().map(|time| time.0));
    if snapshots.is_empty() && format.is_none() {
        output::note(format_args!("No snapshots in namespace {}.", cluster.namespace));
        return Ok(());
    }
    print_all(&snapshots, format)
}

fn print_all(snapshots: &[SandboxSnapshot], format: Option<Format>) -> Result<()> {
    let now = Timestamp::now().as_second();
    let columns = if format.is_some() { 6 } else { 5 };
    let row = |snapshot: &SandboxSnapshot| {
        let status = snapshot.status.clone().unwrap_or_default();
        let cells = [
            Some(snapshot.name_any()),
            Some(snapshot.spec.sandbox.clone()),
            status.size.filter(|_| snapshot.is_ready()).or_else(|| Some(snapshot.ready_condition()?.reason.clone())),
            status.expires_at.map(|time| format!("in {}", show::short_duration(time.0.as_second() - now))),
            snapshot.creation_timestamp().map(|time| show::short_duration(now - time.0.as_second())),
            Some(status.image.image).filter(|image| !image.is_empty()),
        ];
        cells.into_iter().take(columns).map(|cell| cell.unwrap_or_else(|| show::NONE.to_owned())).collect()
    };
    match format {
        Some(format @ (Format::Json | Format::Yaml)) => {
            show::print_document(&json!({"apiVersion": "v1", "kind": "List", "items": snapshots}), format)
        }
        Some(Format::Name) => snapshots.iter().try_for_each(|snapshot| output::print(qualified(&snapshot.name_any()))),
        _ => {
            let heading = ["NAME", "SANDBOX", "SIZE", "EXPIRES", "AGE", "IMAGE"].map(str::to_owned)[..columns].to_vec();
            output::print_table(&std::iter::once(heading).chain(snapshots.iter().map(row)).collect::<Vec<_>>())
        }
    }
}

/// Someone who may not read snapshots can still use one.
pub async fn check_exists(cluster: &Cluster, name: &str) -> Result<()> {
    match cluster.api::<SandboxSnapshot>().get_metadata_opt(name).await {
        Ok(None) => Err(missing(cluster, name)),
        _ => Ok(()),
    }
}

pub async fn restore(cluster: &Cluster, options: RestoreOptions) -> Result<()> {
    let RestoreOptions { sandbox: name, snapshot, no_wait } = options;
    check_exists(cluster, &snapshot).await?;
    let changed = settings::edit(cluster, &name, |sandbox| {
        let count = sandbox.data["spec"]["restoreCount"].as_i64().unwrap_or_default() + 1;
        json!({"spec": {"snapshot": snapshot, "restoreCount": count}})
    });
    let count = changed.await?.data["spec"]["restoreCount"].as_i64();
    if !no_wait {
        waiting::until(cluster, &name, "restore its files", |sandbox| {
            let Some(status) = waiting::current_status(sandbox) else { return Ok(false) };
            waiting::check_can_start(sandbox)?;
            let has_begun = sandbox.files().is_some_and(|files| files.restore_count >= count);
            Ok(has_begun && (status.is_ready() || status.is_asleep() || sandbox.spec.suspended))
        })
        .await?;
    }
    output::print(format_args!("{} restored", show::qualified(&name)))
}
