//! Reading what belongs to a sandbox's tenant: its API key and its variables.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::api::{Patch, PatchParams};
use kube::{Api, ResourceExt};
use sandyard_crds::{EnvSource, EnvVar, KeyRef, Reason, Sandbox, labels};
use sandyard_protocol::secrets::{RootSecret, generate_key};

use super::{Env, Key};
use crate::build;
use crate::cluster::{Cluster, Name};
use crate::facts::Owner;
use crate::problem::Problem;

const MAX_KEY_BYTES: usize = 4096;
/// Linux refuses to start a program that has a longer variable.
const MAX_VARIABLE_BYTES: usize = (128 << 10) - 2;

pub fn key_version(cluster: &Cluster, root: &RootSecret, sandbox: &Sandbox) -> Option<String> {
    let revision = cluster.secrets.get(&Name::of(sandbox).sibling(&sandbox.api_key_ref().name))?;
    Some(key_version_at(root, sandbox, &revision.0))
}

/// For this `resourceVersion` of the key's Secret.
pub fn key_version_at(root: &RootSecret, sandbox: &Sandbox, revision: &str) -> String {
    let reference = sandbox.api_key_ref();
    let generated = [u8::from(sandbox.spec.api_key_secret_ref.is_none())];
    let uid = sandbox.uid().unwrap_or_default();
    root.fingerprint(&[
        uid.as_bytes(),
        &generated,
        reference.name.as_bytes(),
        reference.key.as_bytes(),
        revision.as_bytes(),
    ])
}

pub fn env_version(cluster: &Cluster, root: &RootSecret, sandbox: &Name, env: &[EnvVar]) -> String {
    let sources = env.iter().filter_map(|variable| source(variable.value_from.as_ref()?));
    let revisions = sources.map(|(kind, reference)| match kind {
        Kind::Secret => cluster.secrets.get(&sandbox.sibling(&reference.name)).map(|it| it.0.clone()),
        Kind::ConfigMap => cluster.config_maps.get(&sandbox.sibling(&reference.name)).map(|it| it.0.clone()),
    });
    root.fingerprint(&[serde_json::json!([env, revisions.collect::<Vec<_>>()]).to_string().as_bytes()])
}

/// `version` must be from before this read, so that a change in between is noticed.
pub async fn read_key(
    client: &kube::Client,
    root: &RootSecret,
    sandbox: &Sandbox,
    version: Option<String>,
) -> Result<Key, Problem> {
    let (reference, uid) = (sandbox.api_key_ref(), sandbox.uid().unwrap_or_default());
    let (name, entry) = (&reference.name, &reference.key);
    let secrets = Api::<Secret>::namespaced(client.clone(), &sandbox.namespace().unwrap_or_default());
    let secret = secrets.get_opt(name).await.map_err(|error| unreadable(Kind::Secret, name, &error))?;
    let secret = secret.ok_or_else(|| match sandbox.spec.api_key_secret_ref {
        Some(_) => Kind::Secret.missing(format!("the key's Secret {name} does not exist")),
        // The watch is about to say so, and then a new one is made.
        None => Problem::new(Reason::Stopping, "waiting for an earlier key to be deleted"),
    })?;
    let has_label = |label: &str, value: &str| secret.labels().get(label).is_some_and(|it| it == value);
    let is_restored = secret.owner_references().is_empty()
        && has_label(labels::MANAGED_BY, labels::MANAGER)
        && has_label(labels::SANDBOX, &sandbox.name_any());
    match Owner::of(&secret.metadata).unwrap_or_default() {
        owner if owner.uid == uid || sandbox.spec.api_key_secret_ref.is_some() => {}
        _ if is_restored => {
            let metadata = serde_json::json!({
                "metadata": {"resourceVersion": secret.resource_version(), "ownerReferences": build::owned_by(sandbox)},
            });
            let adopted = secrets.patch_metadata(name, &PatchParams::default(), &Patch::Merge(metadata)).await;
            adopted.map_err(|error| Problem {
                reason: Reason::ApiError,
                ..Problem::from_api("take over the restored key", &error)
            })?;
        }
        owner if owner.kind == "Sandbox" && owner.name == sandbox.name_any() => {
            return Err(Problem::new(
                Reason::Stopping,
                "waiting for the key of an earlier sandbox of this name to be deleted",
            ));
        }
        _ => {
            let remedy = "delete it, or name it in spec.apiKeySecretRef";
            let message = format!("the Secret {name} exists and is not this sandbox's: {remedy}");
            return Err(Problem::new(Reason::NameConflict, message));
        }
    }
    let key = secret.data.as_ref().and_then(|data| data.get(entry));
    let key = key
        .ok_or_else(|| Kind::Secret.missing(format!("the key's Secret {name} has no entry {entry}")))?
        .0
        .trim_ascii();
    if key.is_empty()
        || key.len() > MAX_KEY_BYTES
        || !str::from_utf8(key).is_ok_and(|key| !key.contains(char::is_control))
    {
        let message =
            format!("the entry {entry} of the Secret {name} must be one line of text, of 1 to {MAX_KEY_BYTES} bytes");
        return Err(Problem::new(Reason::InvalidKey, message));
    }
    // Whoever had the earlier root secret can still compute a key that was derived from it.
    if secret.annotations().get(labels::DERIVED_KEY).is_some_and(|it| is_from_earlier_root(it, root, key)) {
        let key = generate_key();
        let metadata = serde_json::json!({"resourceVersion": secret.resource_version(), "annotations": {labels::DERIVED_KEY: null}});
        let patch = Patch::Merge(serde_json::json!({"metadata": metadata, "stringData": {entry: key}}));
        let replaced = secrets.patch(name, &PatchParams::default(), &patch).await;
        replaced
            .map_err(|error| Problem { reason: Reason::ApiError, ..Problem::from_api("replace the key", &error) })?;
        return Ok(Key { digest: root.key_digest(&uid, key.as_bytes()).to_hex(), version });
    }
    Ok(Key { digest: root.key_digest(&uid, key).to_hex(), version })
}

/// The value of [`labels::DERIVED_KEY`].
pub fn derivation(root: &RootSecret, key: &str) -> String {
    format!("{} {}", fingerprint(&RootSecret::new(key.as_bytes())), fingerprint(root))
}

/// False once the user has put another key in the Secret.
fn is_from_earlier_root(derivation: &str, root: &RootSecret, key: &[u8]) -> bool {
    let (of_key, of_root) = derivation.split_once(' ').unwrap_or_default();
    of_key == fingerprint(&RootSecret::new(key)) && of_root != fingerprint(root)
}

fn fingerprint(secret: &RootSecret) -> String {
    secret.fingerprint(&[labels::DERIVED_KEY.as_bytes()])
}

/// Every variable that can be read, and the problem with one that cannot.
pub async fn read_env(client: &kube::Client, namespace: &str, variables: &[EnvVar], version: String) -> Env {
    let mut env = Env { version, ..Env::default() };
    let mut fetched = HashMap::new();
    for variable in variables {
        let value = match variable.value_from.as_ref().and_then(source) {
            None => Ok(Some(variable.value.clone().unwrap_or_default().into_bytes())),
            Some((kind, reference)) => {
                let object = match fetched.entry((kind, &reference.name)) {
                    Entry::Occupied(known) => known.into_mut(),
                    Entry::Vacant(slot) => slot.insert(fetch(client, namespace, kind, &reference.name).await),
                };
                entry(object, kind, reference, &variable.name)
            }
        };
        match value.and_then(|value| value.map(|value| as_text(&variable.name, value)).transpose()) {
            Ok(value) => env.values.extend(value.map(|value| (variable.name.clone(), value))),
            Err(problem) if problem.reason == Reason::ApiError || env.problem.is_none() => env.problem = Some(problem),
            Err(_) => {}
        }
    }
    env
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Kind {
    Secret,
    ConfigMap,
}

impl Kind {
    fn missing(self, message: String) -> Problem {
        Problem::new(if self == Self::Secret { Reason::SecretNotFound } else { Reason::ConfigMapNotFound }, message)
    }
}

fn source(source: &EnvSource) -> Option<(Kind, &KeyRef)> {
    let secret = source.secret_key_ref.as_ref().map(|reference| (Kind::Secret, reference));
    secret.or(source.config_map_key_ref.as_ref().map(|reference| (Kind::ConfigMap, reference)))
}

type Fetched = Result<Option<BTreeMap<String, Vec<u8>>>, Problem>;

async fn fetch(client: &kube::Client, namespace: &str, kind: Kind, name: &str) -> Fetched {
    let entries = match kind {
        Kind::Secret => Api::<Secret>::namespaced(client.clone(), namespace).get_opt(name).await.map(|found| {
            found.map(|it| it.data.into_iter().flatten().map(|(entry, value)| (entry, value.0)).collect())
        }),
        Kind::ConfigMap => Api::<ConfigMap>::namespaced(client.clone(), namespace).get_opt(name).await.map(|found| {
            found.map(|it| it.data.into_iter().flatten().map(|(entry, value)| (entry, value.into_bytes())).collect())
        }),
    };
    entries.map_err(|error| unreadable(kind, name, &error))
}

fn unreadable(kind: Kind, name: &str, error: &kube::Error) -> Problem {
    Problem { reason: Reason::ApiError, ..Problem::from_api(&format!("read the {kind:?} {name}"), error) }
}

fn entry(object: &Fetched, kind: Kind, reference: &KeyRef, variable: &str) -> Result<Option<Vec<u8>>, Problem> {
    let KeyRef { name, key, optional } = reference;
    let object = object.as_ref().map_err(Clone::clone)?;
    match object.as_ref().map(|entries| entries.get(key)) {
        Some(Some(value)) => Ok(Some(value.clone())),
        _ if *optional == Some(true) => Ok(None),
        Some(None) => Err(kind.missing(format!("the {kind:?} {name} has no entry {key}, which {variable} needs"))),
        None => Err(kind.missing(format!("the {kind:?} {name} does not exist, and {variable} needs it"))),
    }
}

fn as_text(variable: &str, value: Vec<u8>) -> Result<String, Problem> {
    let text = String::from_utf8(value)
        .ok()
        .filter(|it| !it.contains('\0') && variable.len() + it.len() <= MAX_VARIABLE_BYTES);
    text.ok_or_else(|| {
        Problem::new(Reason::InvalidEnv, format!("{variable} must be UTF-8 text with no NUL, under 128 KiB"))
    })
}
