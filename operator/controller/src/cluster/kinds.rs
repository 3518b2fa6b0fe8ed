//! What is cached of each kind of object, and what each refers to.

use std::marker::PhantomData;
use std::sync::Arc;

use k8s_openapi::api::core::v1::{ConfigMap, PersistentVolumeClaim, Pod, Secret};
use k8s_openapi::api::networking::v1::NetworkPolicy;
use kube::core::{DeserializeGuard, PartialObjectMeta};
use kube::{Resource, ResourceExt};
use sandyard_crds::{Sandbox, SandboxSnapshot, SandboxTemplate, labels};
use serde::de::DeserializeOwned;

use super::{Cache, Cached, Name, Parsed, Reference};
use crate::facts::{ClaimFacts, Owner, PodFacts};

pub mod relation {
    pub const OWNER: &str = "owner";
    pub const POLICY: &str = "policy";
    pub const TEMPLATE: &str = "template";
    pub const SECRET: &str = "secret";
    pub const CONFIG_MAP: &str = "config map";
    pub const CLAIM: &str = "claim";
    pub const SNAPSHOT: &str = "snapshot";
    /// From a snapshot to the name of the Sandbox that it is taken from.
    pub const SOURCE: &str = "source";
    /// From a pod or claim that has no owner to the name of the Sandbox that it served.
    pub const ORPHAN: &str = "orphan";
}

impl Cached for Parsed<Sandbox> {
    type Source = DeserializeGuard<Sandbox>;
    const OURS_ONLY: bool = false;

    fn project(source: Self::Source) -> Self {
        Self::new(source).packed()
    }

    fn references(&self, namespace: &str) -> Vec<Reference> {
        let Some(sandbox) = self.valid() else { return Vec::new() };
        let inherited = sandbox.status.iter().flat_map(|status| &status.template).flat_map(|template| &template.env);
        let sources = sandbox.spec.env.iter().chain(inherited).filter_map(|variable| variable.value_from.as_ref());
        let reference = |relation, target: &str| Reference::new(relation, namespace, target);
        let mut references = vec![reference(relation::SECRET, &sandbox.api_key_ref().name)];
        references.extend(sandbox.spec.template.iter().map(|name| reference(relation::TEMPLATE, name)));
        let template = sandbox.status.as_ref().and_then(|status| status.template.as_ref());
        for blueprint in template.map(|template| &template.blueprint).into_iter().chain([&sandbox.spec.blueprint]) {
            references.extend(blueprint.snapshot.iter().map(|name| reference(relation::SNAPSHOT, name)));
            let headers = blueprint.network.iter().flat_map(|network| network.header_secrets());
            references.extend(headers.map(|it| reference(relation::SECRET, &it.name)));
        }
        references.extend(Owner::of(&sandbox.metadata).map(|owner| reference(relation::OWNER, &owner.uid)));
        for source in sources {
            references.extend(source.secret_key_ref.iter().map(|it| reference(relation::SECRET, &it.name)));
            references.extend(source.config_map_key_ref.iter().map(|it| reference(relation::CONFIG_MAP, &it.name)));
        }
        references
    }
}

impl Cached for Parsed<SandboxTemplate> {
    type Source = DeserializeGuard<SandboxTemplate>;
    const OURS_ONLY: bool = false;

    fn project(source: Self::Source) -> Self {
        Self::new(source)
    }

    fn references(&self, namespace: &str) -> Vec<Reference> {
        let snapshot = self.valid().and_then(|template| template.spec.blueprint.snapshot.clone());
        snapshot.map(|name| Reference::new(relation::SNAPSHOT, namespace, &name)).into_iter().collect()
    }
}

impl Cached for Parsed<SandboxSnapshot> {
    type Source = DeserializeGuard<SandboxSnapshot>;
    const OURS_ONLY: bool = false;

    fn project(source: Self::Source) -> Self {
        Self::new(source)
    }

    fn references(&self, namespace: &str) -> Vec<Reference> {
        let Some(snapshot) = self.valid() else { return Vec::new() };
        let owner = Owner::of(&snapshot.metadata).map(|owner| Reference::new(relation::OWNER, namespace, &owner.uid));
        // One that is ready no longer depends on its sandbox.
        let source =
            (!snapshot.is_ready()).then(|| Reference::new(relation::SOURCE, namespace, &snapshot.spec.sandbox));
        owner.into_iter().chain(source).collect()
    }
}

impl<K> Cache<Parsed<K>>
where
    Parsed<K>: Cached,
    K: Resource + DeserializeOwned,
{
    pub fn valid(&self, name: &Name) -> Option<Arc<K>> {
        self.get(name)?.valid()
    }

    pub fn valid_referrers(&self, reference: Reference) -> impl Iterator<Item = Arc<K>> + use<K> {
        self.referrers(reference).into_iter().filter_map(|(_, object)| object.valid())
    }

    pub fn owned_by(&self, namespace: &str, owner_uid: &str) -> Vec<Arc<K>> {
        let referrers = self.valid_referrers(Reference::new(relation::OWNER, namespace, owner_uid));
        referrers.filter(|it| Owner::of(it.meta()).is_some_and(|owner| owner.uid == owner_uid)).collect()
    }
}

impl Cached for PodFacts {
    type Source = Pod;
    const OURS_ONLY: bool = true;

    fn project(pod: Pod) -> Self {
        Self::from(&pod)
    }

    fn references(&self, namespace: &str) -> Vec<Reference> {
        let policy = self.network_id.iter().map(|id| Reference::new(relation::POLICY, namespace, id));
        let claim = self.claim.iter().map(|name| Reference::new(relation::CLAIM, namespace, name));
        let orphan = self.orphan_of.iter().map(|name| Reference::new(relation::ORPHAN, namespace, name));
        policy.chain(claim).chain(orphan).chain([Reference::new(relation::OWNER, namespace, &self.owner.uid)]).collect()
    }
}

impl Cached for ClaimFacts {
    type Source = PersistentVolumeClaim;
    const OURS_ONLY: bool = true;

    fn project(claim: PersistentVolumeClaim) -> Self {
        Self::from(&claim)
    }

    fn references(&self, namespace: &str) -> Vec<Reference> {
        let sandbox = self.sandbox.iter().filter(|_| self.restored);
        sandbox.map(|(_, name)| Reference::new(relation::ORPHAN, namespace, name)).collect()
    }
}

pub struct PolicyFacts {
    pub id: String,
    pub uid: String,
    pub rules: String,
}

impl Cached for PolicyFacts {
    type Source = PartialObjectMeta<NetworkPolicy>;
    const OURS_ONLY: bool = true;

    fn project(policy: Self::Source) -> Self {
        let id = policy.labels().get(labels::NETWORK).cloned().unwrap_or_default();
        let rules = policy.annotations().get(labels::RULES).cloned().unwrap_or_default();
        Self { id, rules, uid: policy.uid().unwrap_or_default() }
    }
}

/// That an object exists, and its version. The contents of Secrets and ConfigMaps are never watched or kept.
pub struct Revision<K>(pub Box<str>, PhantomData<K>);

macro_rules! revisions {
    ($($kind:ty),*) => {$(
        impl Cached for Revision<$kind> {
            type Source = PartialObjectMeta<$kind>;
            const OURS_ONLY: bool = false;

            fn project(source: Self::Source) -> Self {
                Self(source.resource_version().unwrap_or_default().into(), PhantomData)
            }
        }
    )*};
}

revisions!(Secret, ConfigMap);
