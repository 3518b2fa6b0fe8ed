//! `key` and `key rotate`.

use anyhow::{Result, bail};
use clap::{Args, Subcommand};
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use kube::api::{Patch, PatchParams};
use sandyard_crds::{ApiKeyRef, Sandbox};
use sandyard_protocol::secrets::{API_KEY_ENTRY, generate_key};
use serde_json::json;

use crate::arguments::sandbox_name;
use crate::cluster::Cluster;
use crate::install::Install;
use crate::{output, waiting};

#[derive(Args)]
#[command(subcommand_negates_reqs = true)]
pub struct Options {
    #[command(flatten)]
    owner: Owner,
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(Subcommand)]
enum Action {
    /// Replace the key and print the new one. The old key and its tickets stop working
    Rotate {
        #[command(flatten)]
        owner: Owner,
        /// Replace the key even if it is in your own Secret, which other sandboxes may share
        #[arg(long)]
        force: bool,
    },
}

/// Whose key it is.
#[derive(Args)]
#[group(required = true, multiple = false)]
pub struct Owner {
    /// The sandbox
    #[arg(value_parser = sandbox_name)]
    name: Option<String>,
    /// Use a fleet key, not one sandbox's; ENTRY picks the team
    #[arg(long, value_name = "ENTRY", num_args = 0..=1, require_equals = true, default_missing_value = API_KEY_ENTRY)]
    fleet: Option<String>,
}

pub enum Holder {
    Sandbox(Box<Sandbox>),
    Fleet(Install),
}

pub struct Key {
    pub holder: Holder,
    pub value: String,
    secrets: Api<Secret>,
    reference: ApiKeyRef,
}

impl Owner {
    pub async fn key(&self, cluster: &Cluster) -> Result<Key> {
        let (reference, secrets, holder) = if let Some(name) = &self.name {
            let mut sandbox = cluster.sandbox(name).await?;
            if sandbox.status.is_none() {
                sandbox = waiting::until(cluster, name, "get its key", |it| Ok(it.status.is_some())).await?;
            }
            (sandbox.api_key_ref(), cluster.api(), Holder::Sandbox(sandbox.into()))
        } else {
            let install = Install::read(cluster).await?;
            let reference = install.fleet_key(self.fleet.as_deref().unwrap_or(API_KEY_ENTRY))?;
            (reference, cluster.system(), Holder::Fleet(install))
        };
        Ok(Key { value: cluster.read_key(&secrets, &reference).await?, holder, secrets, reference })
    }
}

pub async fn run(cluster: &Cluster, options: Options) -> Result<()> {
    match options.action {
        None => output::print(options.owner.key(cluster).await?.value),
        Some(Action::Rotate { owner, force }) => rotate(cluster, &owner, force).await,
    }
}

async fn rotate(cluster: &Cluster, owner: &Owner, force: bool) -> Result<()> {
    let Key { holder, secrets, reference: ApiKeyRef { name: secret, key: entry }, .. } = owner.key(cluster).await?;
    if !force && matches!(&holder, Holder::Sandbox(sandbox) if sandbox.spec.api_key_secret_ref.is_some()) {
        bail!("the key is in the Secret {secret}, which others may use too; --force replaces it all the same");
    }
    let key = generate_key();
    let patch = Patch::Merge(json!({"stringData": {entry: key}}));
    secrets.patch(&secret, &PatchParams::default(), &patch).await.map_err(|error| cluster.failure(error))?;
    output::print(key)?;
    if let (Holder::Sandbox(before), Some(name)) = (holder, &owner.name) {
        let digest = |sandbox: &Sandbox| sandbox.status.as_ref().and_then(|status| status.key_digest.clone());
        waiting::until(cluster, name, "take the new key", |now| {
            Ok(digest(now).is_some() && digest(now) != digest(&before))
        })
        .await?;
    }
    Ok(())
}
