//! `delete`, `suspend` and `resume`.

use anyhow::Result;
use clap::Args;
use kube::ResourceExt;
use kube::api::{DeleteParams, DynamicObject, Patch, PatchParams};
use sandyard_crds::{FILES_KEPT, Phase, Sandbox};
use serde_json::json;

use super::show;
use crate::arguments::sandbox_name;
use crate::cluster::Cluster;
use crate::ingress::Connection;
use crate::{output, waiting};

#[derive(Args)]
#[group(id = "which", required = true, multiple = false)]
struct Selection {
    /// The sandboxes
    #[arg(value_name = "NAME", value_parser = sandbox_name)]
    names: Vec<String>,
    /// Those with these labels, such as team=a
    #[arg(short = 'l', long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    selector: Option<String>,
    /// Every sandbox in the namespace
    #[arg(long)]
    all: bool,
}

impl Selection {
    async fn names(self, cluster: &Cluster) -> Result<Vec<String>> {
        if !self.names.is_empty() {
            return Ok(self.names);
        }
        Ok(show::fetch_all(cluster, false, self.selector).await?.iter().map(ResourceExt::name_any).collect())
    }
}

#[derive(Args)]
pub struct DeleteOptions {
    #[command(flatten)]
    selection: Selection,
    /// Succeed even if a sandbox does not exist
    #[arg(long)]
    ignore_not_found: bool,
}

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    selection: Selection,
    /// Return as soon as the change is stored
    #[arg(long)]
    no_wait: bool,
}

/// Goes on past a failure, as kubectl does. Each is told once, and the last is returned.
pub async fn for_each(names: &[String], act: impl AsyncFn(&str) -> Result<()>) -> Result<()> {
    let mut last = Ok(());
    for name in names {
        if let Err(error) = act(name).await
            && let Err(earlier) = std::mem::replace(&mut last, Err(error))
        {
            output::fail(&earlier);
        }
    }
    last
}

pub async fn delete(cluster: &Cluster, options: DeleteOptions) -> Result<()> {
    for_each(&options.selection.names(cluster).await?, async |name| {
        match cluster.untyped(false).delete(name, &DeleteParams::background()).await {
            Ok(_) => output::print(format_args!("{} deleted", show::qualified(name))),
            Err(kube::Error::Api(status)) if status.is_not_found() && options.ignore_not_found => Ok(()),
            Err(error) => Err(cluster.about(name, error)),
        }
    })
    .await
}

pub async fn suspend(cluster: &Cluster, options: Options) -> Result<()> {
    for_each(&options.selection.names(cluster).await?, async |name| {
        let sandbox = set_suspended(cluster, name, true).await?;
        if let Some(why) = show::condition_problem(&sandbox, FILES_KEPT) {
            let lost = if show::workspace(&sandbox).is_some() { "the files outside its home" } else { "its files" };
            output::note(format_args!("warning: {name} may start again without {lost} ({why})"));
        }
        if !options.no_wait {
            waiting::until(cluster, name, "stop", |sandbox| Ok(is_suspended(sandbox))).await?;
        }
        output::print(format_args!("{} suspended", show::qualified(name)))
    })
    .await
}

pub async fn resume(cluster: &Cluster, options: Options) -> Result<()> {
    for_each(&options.selection.names(cluster).await?, async |name| {
        let mut sandbox = set_suspended(cluster, name, false).await?;
        if sandbox.data["status"]["pausedAt"].is_string() {
            sandbox = super::settings::edit(cluster, name, |_| json!({"spec": {"pause": null}})).await?;
        }
        let sandbox: Sandbox = sandbox.try_parse()?;
        if waiting::current_status(&sandbox).is_some_and(|status| status.is_asleep()) {
            // Only a request wakes it.
            Connection::open(cluster, name).await?;
        } else if !options.no_wait {
            waiting::until_ready(cluster, name).await?;
        }
        output::print(format_args!("{} resumed", show::qualified(name)))
    })
    .await
}

async fn set_suspended(cluster: &Cluster, name: &str, suspended: bool) -> Result<DynamicObject> {
    // Null, so that resuming a sandbox that was never suspended changes nothing.
    let patch = Patch::Merge(json!({"spec": {"suspended": suspended.then_some(true)}}));
    cluster.untyped(false).patch(name, &PatchParams::default(), &patch).await.map_err(|it| cluster.about(name, it))
}

fn is_suspended(sandbox: &Sandbox) -> bool {
    waiting::current_status(sandbox).is_some_and(|status| status.phase == Some(Phase::Suspended))
}
