//! From what a caller asks for to a Sandbox, and back.

use std::collections::BTreeMap;
use std::sync::Arc;

use kube::api::ObjectMeta;
use sandyard_crds::{Blueprint, EnvVar, Header, Lifetime, Network, Pause, Sandbox, SandboxSpec, SandboxTemplate};
use serde::Deserialize;
use serde_json::json;

use super::headers::{HEADERS_ANNOTATION, HeaderValues, secret_of};
use super::{HeaderRequest, NetworkRequest, ResourceRequest, Rule, Team, member};
use crate::fleet::session::Session;
use crate::fleet::usage::Usage;
use crate::record::{
    CUSTOMIZED_LABEL, FIRST_KEY_ANNOTATION, FIRST_RESOURCES_ANNOTATION, MADE_BY_ANNOTATION, METADATA_ANNOTATION,
    Record, SESSION_ANNOTATION, Stored, TEAM_LABEL, THREAD_ANNOTATION, TITLE_ANNOTATION, USER_ANNOTATION,
};
use crate::refusal::{Cause, ErrorCode, Refusal};

const CALLERS_ANNOTATIONS: [&str; 4] = [TITLE_ANNOTATION, MADE_BY_ANNOTATION, THREAD_ANNOTATION, USER_ANNOTATION];
const MAX_METADATA_KIB: usize = 16;

/// All that a caller may choose of a new sandbox.
#[derive(Clone, Default)]
pub struct CreateRequest {
    pub template: Option<String>,
    /// That template, if the caller has just read it.
    pub known_template: Option<Arc<SandboxTemplate>>,
    pub image: Option<String>,
    pub resources: ResourceRequest,
    /// The resource name of a snapshot that the caller may use. Its image wins over `image`.
    pub snapshot: Option<String>,
    pub network: Option<NetworkRequest>,
    pub metadata: BTreeMap<String, String>,
    pub env: BTreeMap<String, String>,
    pub lifetime: Lifetime,
    pub start_command: Option<String>,
    pub keep_files: Option<bool>,
    pub pause: Option<Pause>,
    pub annotations: BTreeMap<String, String>,
}

/// A request that has passed every check except the quota.
pub(super) struct Prepared {
    pub manifest: Sandbox,
    pub headers: HeaderValues,
    pub size: Usage,
}

impl Team {
    pub fn check_image(&self, image: &str, template: &SandboxTemplate) -> Result<(), Refusal> {
        self.fleet.settings.image(image, &template.spec.blueprint).map(drop)
    }

    /// Whether the caller may choose all of this.
    pub async fn check(&self, request: &CreateRequest) -> Result<(), Refusal> {
        self.prepare(&Session::default(), request.clone()).await.map(drop)
    }

    /// For a request that found its sandbox there already. The caller must not take it for one with another image or
    /// other files, or rely on network rules that it does not have.
    pub async fn check_same(&self, sandbox: &Record, request: &CreateRequest) -> Result<(), Refusal> {
        if request.image.is_none() && request.snapshot.is_none() && request.network.is_none() {
            return Ok(());
        }
        let stored = self.stored(sandbox).await?;
        let present = spec_of(&stored)?.blueprint;
        let request =
            CreateRequest { template: stored.spec["template"].as_str().map(str::to_owned), ..request.clone() };
        let (names_image, names_network) = (request.image.is_some(), request.network.is_some());
        let wanted = self.prepare(&Session::default(), request).await?.manifest.spec.blueprint;
        let destinations = |network: Option<Network>| {
            let mut network = network?;
            network.allow.iter_mut().for_each(|rule| rule.headers.clear());
            Some(network)
        };
        let field = match wanted.snapshot {
            Some(snapshot) if present.snapshot.as_ref() != Some(&snapshot) => "snapshot",
            None if names_image && wanted.image != present.image => "image",
            _ if names_network && destinations(wanted.network) != destinations(present.network) => "network",
            _ => return Ok(()),
        };
        let message = format!("sandbox_id {:?} already exists, with another {field}", member(sandbox).session);
        Err(Refusal::new(Cause::Conflict, message)
            .hint("pick another id, or change or delete that sandbox")
            .code(ErrorCode::AlreadyExists))
    }

    pub(super) async fn prepare(&self, session: &Session, request: CreateRequest) -> Result<Prepared, Refusal> {
        let settings = &self.fleet.settings;
        let template = self.template_for(&request).await?;
        let given = template.as_ref().map(|template| template.spec.blueprint.clone()).unwrap_or_default();
        let CreateRequest { image, resources, snapshot, network, env, lifetime, pause, mut annotations, .. } = request;
        let template_name = request.template.unwrap_or_else(|| self.gateway.options.fleet_template.clone());
        if let Some(snapshot) = snapshot.as_deref().and_then(|name| self.fleet.snapshots.get(name)) {
            super::snapshots::check_root(&snapshot, &template_name, &given)?;
        }
        let mut headers = HeaderValues::new();
        let blueprint = Blueprint {
            image: image.map(|image| settings.image(&image, &given)).transpose()?.flatten(),
            resources: (!resources.is_empty()).then(|| settings.resources(&resources, &given)).transpose()?,
            network: network.map(|network| settings.network(&network, &given, |it| headers.add(it))).transpose()?,
            snapshot,
            start_command: request.start_command,
            keep_files: request.keep_files,
            ..Blueprint::default()
        };

        let maker = self.caller.as_ref().filter(|caller| *caller != session).map(|maker| maker.as_str().to_owned());
        for (name, value) in [
            (SESSION_ANNOTATION, Some(session.as_str().to_owned())),
            (MADE_BY_ANNOTATION, maker.filter(|_| !annotations.contains_key(MADE_BY_ANNOTATION))),
            (FIRST_KEY_ANNOTATION, self.gateway.keyring.fingerprint(&self.name)),
            (FIRST_RESOURCES_ANNOTATION, given.resources.as_ref().map(|it| json!({"limits": it.limits}).to_string())),
            (METADATA_ANNOTATION, metadata_annotation(&request.metadata)?),
            (HEADERS_ANNOTATION, self.seal_headers(&headers)?),
        ] {
            annotations.extend(value.map(|value| (name.to_owned(), value)));
        }
        let mut labels = BTreeMap::from([(TEAM_LABEL.to_owned(), self.name.to_string())]);
        if blueprint.resources.is_some() || blueprint.network.is_some() {
            labels.insert(CUSTOMIZED_LABEL.to_owned(), "true".to_owned());
        }
        let metadata = ObjectMeta {
            name: Some(session.sandbox_name(&self.name)),
            labels: Some(labels),
            annotations: Some(annotations),
            ..ObjectMeta::default()
        };
        let size = settings.size_of(blueprint.resources.as_ref().or(given.resources.as_ref()));
        let spec = SandboxSpec {
            template: Some(template_name),
            blueprint,
            env: env.into_iter().map(|(name, value)| EnvVar { name, value: Some(value), value_from: None }).collect(),
            lifetime,
            pause,
            ..SandboxSpec::default()
        };
        Ok(Prepared { manifest: Sandbox { metadata, spec, status: None }, headers, size })
    }

    /// `None` where nothing depends on it, which saves the commonest creation a call to the API server.
    async fn template_for(&self, request: &CreateRequest) -> Result<Option<Arc<SandboxTemplate>>, Refusal> {
        let CreateRequest { template, known_template, image, resources, snapshot, network, .. } = request;
        let limits = self.limits();
        let is_needed = [template, image, snapshot].iter().any(|choice| choice.is_some())
            || !resources.is_empty()
            || network.is_some()
            || limits.max_cpu.or(limits.max_memory).is_some();
        match known_template {
            None if is_needed => self.template(template.as_deref()).await.map(Some),
            known => Ok(known.clone()),
        }
    }

    /// What would make an empty sandbox with the same settings.
    pub async fn request_of(&self, sandbox: &Record) -> Result<CreateRequest, Refusal> {
        let stored = self.stored(sandbox).await?;
        let SandboxSpec { template, blueprint, env, lifetime, .. } = spec_of(&stored)?;
        let mut annotations = stored.metadata.annotations.clone().unwrap_or_default();
        annotations.retain(|name, _| CALLERS_ANNOTATIONS.contains(&name.as_str()));
        Ok(CreateRequest {
            known_template: Some(self.template(template.as_deref()).await?),
            template,
            resources: chosen_resources(&blueprint),
            network: blueprint.network.map(|network| self.network_request(network, &stored)).transpose()?,
            image: blueprint.image,
            metadata: self.fleet.record(&stored).member.map(|member| member.metadata).unwrap_or_default(),
            env: env.into_iter().filter_map(|variable| Some((variable.name, variable.value?))).collect(),
            lifetime,
            start_command: blueprint.start_command,
            keep_files: blueprint.keep_files,
            annotations,
            ..CreateRequest::default()
        })
    }

    fn network_request(&self, network: Network, stored: &Stored) -> Result<NetworkRequest, Refusal> {
        let own = self.open_headers(stored).map(|own| own.values).unwrap_or_default();
        let header = |Header { name, prefix, username, value, value_from }| -> Result<_, Refusal> {
            let (value, stored) = match value_from.map(|source| source.secret_key_ref) {
                Some(entry) if Some(&*entry.name) == secret_of(stored) => {
                    let lost = || {
                        Refusal::new(Cause::Conflict, format!("the value of header {name} can no longer be copied"))
                            .hint("set the sandbox's network again")
                    };
                    (own.get(&entry.key).cloned().ok_or_else(lost)?, None)
                }
                entry => (value.unwrap_or_default(), entry),
            };
            Ok(HeaderRequest { name, prefix, username, value, stored })
        };
        let mut allow = Vec::new();
        for rule in network.allow {
            allow.push(Rule {
                host: rule.host,
                cidr: rule.cidr,
                namespace: rule.namespace,
                pod_labels: rule.pod_labels,
                ports: rule.ports.into_iter().filter_map(|port| port.try_into().ok()).collect(),
                headers: rule.headers.into_iter().map(&header).collect::<Result<_, _>>()?,
            });
        }
        Ok(NetworkRequest { egress: network.egress, allow, deny: network.deny })
    }

    /// The rules that apply to it, whether its own, its template's or the chart's.
    pub async fn network_of(&self, sandbox: &Record) -> Result<Network, Refusal> {
        let stored = self.stored(sandbox).await?;
        let network = match spec_of(&stored)?.blueprint.network {
            None => self.blueprint_under(&stored).await?.network,
            own => own,
        };
        Ok(network.unwrap_or_else(|| self.fleet.settings.default_network.clone()))
    }

    /// Its template as the controller last saw it, which serves even if that has been deleted.
    pub(super) async fn blueprint_under(&self, stored: &Stored) -> Result<Blueprint, Refusal> {
        match Blueprint::deserialize(&stored.status["template"]) {
            Ok(blueprint) => Ok(blueprint),
            Err(_) => Ok(self.template(stored.spec["template"].as_str()).await?.spec.blueprint.clone()),
        }
    }
}

pub(super) fn spec_of(stored: &Stored) -> Result<SandboxSpec, Refusal> {
    SandboxSpec::deserialize(&stored.spec).map_err(Refusal::bad_request)
}

pub(super) fn chosen_resources(blueprint: &Blueprint) -> ResourceRequest {
    let limit = |name: &str| blueprint.resources.as_ref()?.limits.get(name).cloned();
    ResourceRequest { cpu: limit("cpu"), memory: limit("memory") }
}

pub(super) fn metadata_annotation(metadata: &BTreeMap<String, String>) -> Result<Option<String>, Refusal> {
    let text = json!(metadata).to_string();
    if text.len() > MAX_METADATA_KIB << 10 {
        return Err(Refusal::bad_request(format!("metadata is over the limit of {MAX_METADATA_KIB} KiB")));
    }
    Ok((!metadata.is_empty()).then_some(text))
}
