//! One kind of object as the controller last saw it, with an index.
//!
//! Unlike kube's store it keeps a small projection of each object, and takes in the answers to our own writes, so
//! that the next decision does not wait for the watch.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fmt::Debug;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use k8s_openapi::NamespaceResourceScope;
use kube::{Resource, ResourceExt};
use parking_lot::RwLock;
use serde::de::DeserializeOwned;

/// `namespace/name`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name(Arc<str>);

impl Name {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self(format!("{namespace}/{name}").into())
    }

    pub fn of(object: &impl Resource) -> Self {
        Self::new(&object.namespace().unwrap_or_default(), &object.name_any())
    }

    pub fn namespace(&self) -> &str {
        self.0.split_once('/').unwrap_or_default().0
    }

    pub fn name(&self) -> &str {
        self.0.split_once('/').unwrap_or_default().1
    }

    pub fn sibling(&self, name: &str) -> Self {
        Self::new(self.namespace(), name)
    }
}

impl std::fmt::Display for Name {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(&self.0)
    }
}

/// An index key for something in a namespace that cached objects refer to. It is a hash, so check what a lookup
/// returns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Reference(u64);

impl Reference {
    pub fn new(relation: &str, namespace: &str, target: &str) -> Self {
        let mut hasher = DefaultHasher::new();
        (relation, namespace, target).hash(&mut hasher);
        Self(hasher.finish())
    }
}

pub trait Cached: Send + Sync + 'static {
    type Source: Resource<DynamicType = (), Scope = NamespaceResourceScope>
        + DeserializeOwned
        + Clone
        + Debug
        + Send
        + Sync;
    /// Whether to watch only what carries the controller's label.
    const OURS_ONLY: bool;

    fn project(source: Self::Source) -> Self;

    fn references(&self, _namespace: &str) -> Vec<Reference> {
        Vec::new()
    }
}

type OnChange<T> = Box<dyn Fn(&Name, Option<&T>, Option<&T>) + Send + Sync>;

pub struct Cache<T> {
    pub(super) client: kube::Client,
    contents: RwLock<Contents<T>>,
    /// Called with the old and the new value.
    on_change: OnChange<T>,
}

struct Contents<T> {
    objects: HashMap<Name, (u64, Arc<T>)>,
    index: BTreeSet<(Reference, Name)>,
    /// The newest version that each watch has delivered, by its namespace. A watch of all has an empty one.
    watched_up_to: HashMap<String, u64>,
}

/// Versions of one resource are integers that grow.
fn version(object: &impl Resource) -> u64 {
    object.meta().resource_version.as_ref().and_then(|text| text.parse().ok()).unwrap_or(0)
}

impl<T: Cached> Cache<T> {
    pub fn new(
        client: &kube::Client,
        on_change: impl Fn(&Name, Option<&T>, Option<&T>) + Send + Sync + 'static,
    ) -> Self {
        let contents = Contents { objects: HashMap::new(), index: BTreeSet::new(), watched_up_to: HashMap::new() };
        Self { client: client.clone(), contents: RwLock::new(contents), on_change: Box::new(on_change) }
    }

    pub fn get(&self, name: &Name) -> Option<Arc<T>> {
        self.contents.read().objects.get(name).map(|(_, value)| value.clone())
    }

    pub fn names(&self) -> Vec<Name> {
        self.contents.read().objects.keys().cloned().collect()
    }

    pub fn referrers(&self, reference: Reference) -> Vec<(Name, Arc<T>)> {
        let contents = self.contents.read();
        contents
            .referrers(reference)
            .filter_map(|name| Some((name.clone(), contents.objects.get(name)?.1.clone())))
            .collect()
    }

    pub fn is_referenced(&self, reference: Reference) -> bool {
        self.contents.read().referrers(reference).next().is_some()
    }

    /// Caches the response to a read or write, unless the watch is ahead of it: the object may have been deleted since.
    pub fn apply_response(&self, source: T::Source) {
        let (name, version) = (Name::of(&source), version(&source));
        let value = T::project(source);
        let mut contents = self.contents.write();
        let passed = ["", name.namespace()].iter().any(|scope| contents.watched_up_to.get(*scope) >= Some(&version));
        if !passed {
            self.store(&mut contents, name, version, Some(value));
        }
    }

    pub fn forget(&self, name: &Name) {
        self.store(&mut self.contents.write(), name.clone(), u64::MAX, None);
    }

    pub fn apply_event(&self, scope: &str, source: T::Source, deleted: bool) {
        let (name, version) = (Name::of(&source), version(&source));
        let value = (!deleted).then(|| T::project(source));
        let mut contents = self.contents.write();
        contents.watched_up_to.insert(scope.to_owned(), version);
        self.store(&mut contents, name, version, value);
    }

    /// Takes in one object of a list. It replaces anything, since versions go back when etcd is restored.
    pub fn apply_listed(&self, source: T::Source) {
        let (name, version) = (Name::of(&source), version(&source));
        let value = T::project(source);
        let mut contents = self.contents.write();
        if let Some((known, _)) = contents.objects.get_mut(&name).filter(|(known, _)| *known > version) {
            *known = 0;
        }
        self.store(&mut contents, name, version, Some(value));
    }

    /// Drops what a whole list of `scope` did not hold.
    pub fn finish_list(&self, scope: &str, listed: &HashSet<Name>) {
        let mut contents = self.contents.write();
        contents.watched_up_to.remove(scope);
        let in_scope = contents.objects.keys().filter(|name| scope.is_empty() || name.namespace() == scope);
        for name in in_scope.filter(|name| !listed.contains(name)).cloned().collect::<Vec<_>>() {
            self.store(&mut contents, name, u64::MAX, None);
        }
    }

    fn store(&self, contents: &mut Contents<T>, name: Name, version: u64, value: Option<T>) {
        let known = contents.objects.get(&name).map(|(known, _)| *known);
        if known > Some(version) || (known == Some(version) && value.is_some()) || (known.is_none() && value.is_none())
        {
            return;
        }
        let (old, new) = (contents.objects.remove(&name).map(|(_, old)| old), value.map(Arc::new));
        for reference in old.iter().flat_map(|old| old.references(name.namespace())) {
            contents.index.remove(&(reference, name.clone()));
        }
        if let Some(new) = &new {
            contents
                .index
                .extend(new.references(name.namespace()).into_iter().map(|reference| (reference, name.clone())));
            contents.objects.insert(name.clone(), (version, new.clone()));
        }
        (self.on_change)(&name, old.as_deref(), new.as_deref());
    }
}

impl<T> Contents<T> {
    fn referrers(&self, reference: Reference) -> impl Iterator<Item = &Name> {
        self.index
            .range((reference, Name("".into()))..)
            .take_while(move |(found, _)| *found == reference)
            .map(|(_, name)| name)
    }
}
