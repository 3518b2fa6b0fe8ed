//! What the controller keeps in place for the install as a whole: its secrets, and the fleet's template.
//!
//! The chart cannot make these. It must render the same every time, and cannot hold both a CRD and a resource of it.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::api::storage::v1::StorageClass;
use kube::api::{ListParams, ObjectMeta, Patch, PatchParams, PostParams};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, ResourceExt};
use sandyard_crds::{SandboxTemplate, labels};
use sandyard_protocol::binding::{SIGNING_KEY_ENTRY, SigningKey};
use sandyard_protocol::secrets::{self, API_KEY_ENTRY, ROOT_SECRET_ENTRY, RootSecret};
use serde_json::json;
use tokio::sync::watch;

use crate::cluster::{Reconnect, is_status};
use crate::config::{Config, Fleet, InstallSecret};

const RETRY: Duration = Duration::from_secs(2);
const FLEET_RECHECK: Duration = Duration::from_secs(30);
/// Anyone who can read a Sandbox could guess a shorter root secret from its digest.
const MIN_SECRET_BYTES: usize = 16;

pub struct Keys {
    pub root: RootSecret,
    pub signing: SigningKey,
    pub public_key: String,
}

/// Keeps the install's Secrets in existence, and publishes the keys whenever they change.
pub async fn keep_secrets(client: &Client, config: &Config, keys: &watch::Sender<Option<Arc<Keys>>>) {
    let api = Api::<Secret>::namespaced(client.clone(), &config.namespace);
    let values = parking_lot::Mutex::new([None, None]);
    let publish = |index: usize, value: &[u8]| {
        let mut values = values.lock();
        if values[index].replace(value.to_vec()).as_deref() != Some(value)
            && let [Some(root), Some(signing)] = &*values
        {
            let signing = SigningKey::from_secret(signing);
            keys.send_replace(Some(Arc::new(Keys {
                root: RootSecret::new(root),
                public_key: signing.public_key(),
                signing,
            })));
        }
    };
    tokio::join!(
        keep_key(&api, &config.root_secret, ROOT_SECRET_ENTRY, |value| publish(0, value)),
        keep_key(&api, &config.signing_key, SIGNING_KEY_ENTRY, |value| publish(1, value)),
        async {
            if let Some(fleet) = config.fleet.as_ref().filter(|fleet| fleet.key_secret.generate) {
                keep_existing(&api, &fleet.key_secret, API_KEY_ENTRY, secrets::generate_key, |_| {}).await;
            }
        }
    );
}

/// Keeps a Secret in existence, and publishes its entry whenever it is read and found long enough.
async fn keep_key(api: &Api<Secret>, wanted: &InstallSecret, entry: &str, publish: impl Fn(&[u8])) {
    let read = |secret: Secret| match secret.data.unwrap_or_default().get(entry) {
        Some(value) if value.0.trim_ascii().len() >= MIN_SECRET_BYTES => publish(&value.0),
        _ => tracing::error!(secret = wanted.name, entry, "the entry is missing, or under {MIN_SECRET_BYTES} bytes"),
    };
    keep_existing(api, wanted, entry, secrets::generate_secret, read).await;
}

async fn keep_existing(
    api: &Api<Secret>,
    wanted: &InstallSecret,
    entry: &str,
    generate: fn() -> String,
    read: impl Fn(Secret),
) {
    let config = watcher::Config::default().fields(&format!("metadata.name={}", wanted.name));
    let mut events = pin!(watcher(api.clone(), config).backoff(Reconnect::default()));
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

/// Applies the fleet's template at start, when it is missing, and when a default StorageClass comes or goes.
/// In between it is left alone, so that `kubectl scale` and autoscalers work on it.
pub async fn keep_fleet_template(client: &Client, fleet: &Fleet) {
    let mut applied = None;
    loop {
        let outcome = apply_fleet_template(client, fleet, &mut applied).await;
        if let Err(error) = &outcome {
            tracing::warn!(%error, "cannot apply the fleet's template");
        }
        tokio::time::sleep(if outcome.is_ok() { FLEET_RECHECK } else { RETRY }).await;
    }
}

async fn apply_fleet_template(client: &Client, fleet: &Fleet, applied: &mut Option<bool>) -> kube::Result<()> {
    let templates = Api::<SandboxTemplate>::namespaced(client.clone(), &fleet.namespace);
    let mut spec = fleet.template.clone();
    let needs_default_class = spec.blueprint.workspace.as_ref().is_some_and(|it| it.storage_class_name.is_none());
    let has_storage = !needs_default_class || {
        let classes = Api::<StorageClass>::all(client.clone()).list(&ListParams::default()).await?;
        let marks = classes.iter().filter_map(|it| it.annotations().get("storageclass.kubernetes.io/is-default-class"));
        marks.into_iter().any(|mark| mark == "true")
    };
    if *applied == Some(has_storage) && templates.get_metadata_opt(&fleet.template_name).await?.is_some() {
        return Ok(());
    }
    if !has_storage {
        tracing::warn!(
            "the cluster has no default StorageClass, so the fleet's sandboxes have no workspace and never sleep"
        );
        (spec.blueprint.workspace, spec.lifetime.idle_timeout) = (None, None);
    }
    let template = json!({
        "apiVersion": "sandyard.dev/v1alpha1",
        "kind": "SandboxTemplate",
        "metadata": {"name": fleet.template_name, "labels": {labels::MANAGED_BY: labels::MANAGER}},
        "spec": spec,
    });
    let options = PatchParams::apply("sandyard-controller").force();
    templates.patch_metadata(&fleet.template_name, &options, &Patch::Apply(template)).await?;
    *applied = Some(has_storage);
    Ok(())
}
