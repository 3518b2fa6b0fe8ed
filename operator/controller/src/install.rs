//! What the controller keeps in place for the install as a whole: its secrets, and the fleet's templates.
//!
//! The chart cannot make these. It must render the same every time, and cannot hold both a CRD and a resource of it.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::future::join_all;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::api::storage::v1::StorageClass;
use kube::api::{ListParams, ObjectMeta, Patch, PatchParams, PostParams};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, ResourceExt};
use sandyard_crds::{Reason, Sandbox, SandboxTemplate, SandboxTemplateSpec, labels};
use sandyard_protocol::binding::{SIGNING_KEY_ENTRY, SigningKey};
use sandyard_protocol::secrets::{
    self, API_KEY_ENTRY, KeyDigest, ROOT_SECRET_ENTRY, RootSecret, TICKET_SALT_ANNOTATION, TicketSecret,
};
use sandyard_protocol::tls;
use serde_json::json;
use tokio::sync::watch;

use crate::cluster::{WatchBackoff, is_status};
use crate::config::{Config, InstallSecret};
use crate::context::Context;
use crate::problem::Problem;

const RETRY: Duration = Duration::from_secs(2);
const FLEET_RECHECK: Duration = Duration::from_secs(30);
/// Anyone who can read a Sandbox could guess a shorter root secret from its digest.
const MIN_SECRET_BYTES: usize = 16;

pub struct Keys {
    pub root: RootSecret,
    pub signing: SigningKey,
    pub public_key: String,
    pub store_key: tls::PublicKey,
}

impl Keys {
    pub fn ticket_secret(&self, sandbox: &Sandbox, key_digest: &str) -> Result<TicketSecret, Problem> {
        let digest =
            KeyDigest::from_hex(key_digest).ok_or(Problem::new(Reason::InvalidKey, "status.keyDigest is damaged"))?;
        Ok(self.root.ticket_secret(&sandbox.uid().unwrap_or_default(), &digest).salted(ticket_salt(sandbox)))
    }
}

/// The fleet sets it to end the tickets of a team whose key has changed.
pub fn ticket_salt(sandbox: &Sandbox) -> Option<&str> {
    sandbox.annotations().get(TICKET_SALT_ANNOTATION).map(String::as_str)
}

/// Keeps the install's Secrets in existence, and publishes the keys whenever they change.
pub async fn ensure_secrets(client: &Client, config: &Config, keys: &watch::Sender<Option<Arc<Keys>>>) {
    let api = Api::<Secret>::namespaced(client.clone(), &config.namespace);
    let values = parking_lot::Mutex::new([None, None]);
    let publish = |index: usize, value: &[u8]| {
        let mut values = values.lock();
        if values[index].replace(value.to_vec()).as_deref() != Some(value)
            && let [Some(root), Some(signing)] = &*values
        {
            let (root, signing) = (RootSecret::new(root), SigningKey::from_secret(signing));
            keys.send_replace(Some(Arc::new(Keys {
                store_key: tls::Server::of_store(&root).public_key().clone(),
                root,
                public_key: signing.public_key(),
                signing,
            })));
        }
    };
    tokio::join!(
        ensure_key(&api, &config.root_secret, ROOT_SECRET_ENTRY, |value| publish(0, value)),
        ensure_key(&api, &config.signing_key, SIGNING_KEY_ENTRY, |value| publish(1, value)),
        async {
            if let Some(fleet) = config.fleet.as_ref().filter(|fleet| fleet.key_secret.generate) {
                ensure_exists(&api, &fleet.key_secret, API_KEY_ENTRY, secrets::generate_key, |_| {}).await;
            }
        }
    );
}

/// Keeps a Secret in existence, and publishes its entry whenever it is read and found long enough.
async fn ensure_key(api: &Api<Secret>, wanted: &InstallSecret, entry: &str, publish: impl Fn(&[u8])) {
    let read = |secret: Secret| match secret.data.unwrap_or_default().get(entry) {
        Some(value) if value.0.trim_ascii().len() >= MIN_SECRET_BYTES => publish(&value.0),
        _ => tracing::error!(secret = wanted.name, entry, "the entry is missing, or under {MIN_SECRET_BYTES} bytes"),
    };
    ensure_exists(api, wanted, entry, secrets::generate_secret, read).await;
}

async fn ensure_exists(
    api: &Api<Secret>,
    wanted: &InstallSecret,
    entry: &str,
    generate: fn() -> String,
    read: impl Fn(Secret),
) {
    let config = watcher::Config::default().fields(&format!("metadata.name={}", wanted.name));
    let mut events = pin!(watcher(api.clone(), config).backoff(WatchBackoff::default()));
    let mut listed = false;
    while let Some(event) = events.next().await {
        match event {
            Ok(watcher::Event::Init) => listed = false,
            Ok(watcher::Event::InitApply(secret) | watcher::Event::Apply(secret)) => {
                listed = true;
                read(secret);
            }
            Ok(watcher::Event::InitDone) if listed => {}
            Ok(_) if wanted.generate => create(api, &wanted.name, entry, generate()).await,
            Ok(_) => tracing::error!(secret = wanted.name, "waiting for a Secret that the chart's values name"),
            Err(error) => tracing::warn!(secret = wanted.name, %error, "a watch failed"),
        }
    }
}

async fn create(api: &Api<Secret>, name: &str, entry: &str, value: String) {
    let labels = Some(BTreeMap::from([(labels::MANAGED_BY.to_owned(), labels::MANAGER.to_owned())]));
    let secret = Secret {
        metadata: ObjectMeta { name: Some(name.to_owned()), labels, ..ObjectMeta::default() },
        string_data: Some(BTreeMap::from([(entry.to_owned(), value)])),
        ..Secret::default()
    };
    loop {
        match api.create(&PostParams::default(), &secret).await {
            Ok(_) => return tracing::info!(secret = name, "generated a Secret"),
            Err(error) if is_status(&error, 409) => return,
            Err(error) => tracing::warn!(secret = name, %error, "cannot create a Secret"),
        }
        tokio::time::sleep(RETRY).await;
    }
}

/// Applies each of the fleet's templates at start, when it is missing, and when the cluster gains or loses what it
/// needs. In between it is left alone, so that `kubectl scale` and autoscalers work on it.
pub async fn ensure_fleet_templates(context: &Context) {
    let Some(fleet) = &context.config.fleet else { return };
    let templates = Api::<SandboxTemplate>::namespaced(context.client.clone(), &fleet.namespace);
    let keep = async |(name, spec): (&String, &SandboxTemplateSpec)| {
        let mut applied = None;
        loop {
            let outcome = apply_template(&context.client, &templates, name, spec, &mut applied).await;
            if let Err(error) = &outcome {
                tracing::warn!(template = name, %error, "cannot apply one of the fleet's templates");
            }
            tokio::time::sleep(if outcome.is_ok() { FLEET_RECHECK } else { RETRY }).await;
        }
    };
    join_all(fleet.templates.iter().chain([(&fleet.template_name, &fleet.template)]).map(keep)).await;
}

async fn apply_template(
    client: &Client,
    templates: &Api<SandboxTemplate>,
    name: &str,
    spec: &SandboxTemplateSpec,
    applied: &mut Option<bool>,
) -> kube::Result<()> {
    let mut spec = spec.clone();
    let needs_default_class = spec.blueprint.workspace.as_ref().is_some_and(|it| it.storage_class_name.is_none());
    let has_storage = !needs_default_class || {
        let classes = Api::<StorageClass>::all(client.clone()).list(&ListParams::default()).await?;
        let marks = classes.iter().filter_map(|it| it.annotations().get("storageclass.kubernetes.io/is-default-class"));
        marks.into_iter().any(|mark| mark == "true")
    };
    if *applied == Some(has_storage) && templates.get_metadata_opt(name).await?.is_some() {
        return Ok(());
    }
    if !has_storage {
        tracing::warn!(template = name, "the cluster has no default StorageClass, so its sandboxes have no workspace");
        spec.blueprint.workspace = None;
        spec.lifetime.idle_timeout.take_if(|_| spec.blueprint.keep_files == Some(false));
    }
    let template = json!({
        "apiVersion": "sandyard.dev/v1alpha1",
        "kind": "SandboxTemplate",
        "metadata": {"name": name, "labels": {labels::MANAGED_BY: labels::MANAGER}},
        "spec": spec,
    });
    templates.patch_metadata(name, &PatchParams::apply("sandyard-controller").force(), &Patch::Apply(template)).await?;
    *applied = Some(has_storage);
    Ok(())
}
