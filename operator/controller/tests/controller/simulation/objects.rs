//! The API server's store of one kind of object, and a controller's view of it.

use std::collections::BTreeMap;
use std::sync::Arc;

use sandyard_controller::facts::{ClaimFacts, PodFacts};
use sandyard_crds::{Sandbox, SandboxSnapshot};

pub trait Versioned: Clone {
    fn set_version(&mut self, version: String);
}

impl Versioned for Sandbox {
    fn set_version(&mut self, version: String) {
        self.metadata.resource_version = Some(version);
    }
}

impl Versioned for SandboxSnapshot {
    fn set_version(&mut self, version: String) {
        self.metadata.resource_version = Some(version);
    }
}

impl Versioned for PodFacts {
    fn set_version(&mut self, version: String) {
        self.version = version;
    }
}

impl Versioned for ClaimFacts {
    fn set_version(&mut self, version: String) {
        self.version = version;
    }
}

/// One kind of object. A version is a place in `history`.
pub struct Store<T> {
    pub now: BTreeMap<String, T>,
    pub history: Vec<(String, Option<T>)>,
}

impl<T: Versioned> Store<T> {
    pub fn new() -> Self {
        Self { now: BTreeMap::new(), history: Vec::new() }
    }

    pub fn put(&mut self, name: &str, mut object: Option<T>) {
        match &mut object {
            Some(object) => {
                object.set_version(self.history.len().to_string());
                self.now.insert(name.to_owned(), object.clone());
            }
            None => drop(self.now.remove(name)),
        }
        self.history.push((name.to_owned(), object));
    }

    pub fn create(&mut self, name: &str, object: T) -> bool {
        let is_free = !self.now.contains_key(name);
        is_free.then(|| self.put(name, Some(object))).is_some()
    }

    pub fn update(&mut self, name: &str, only_if: impl Fn(&T) -> bool, change: impl FnOnce(&mut T)) -> bool {
        let Some(mut object) = self.now.get(name).filter(|it| only_if(it)).cloned() else { return false };
        change(&mut object);
        self.put(name, Some(object));
        true
    }
}

/// What has been heard of a [`Store`].
pub struct View<T> {
    heard: usize,
    pub objects: BTreeMap<String, (usize, Option<Arc<T>>)>,
}

impl<T: Clone> View<T> {
    pub fn list(store: &Store<T>) -> Self {
        let mut view = Self { heard: 0, objects: BTreeMap::new() };
        store.history.iter().for_each(|_| view.receive_event(store));
        view
    }

    pub fn receive_event(&mut self, store: &Store<T>) {
        let Some((name, object)) = store.history.get(self.heard) else { return };
        if self.objects.get(name).is_none_or(|(version, _)| *version < self.heard) {
            self.objects.insert(name.clone(), (self.heard, object.clone().map(Arc::new)));
        }
        self.heard += 1;
    }

    pub fn refresh(&mut self, store: &Store<T>, name: &str) {
        if let Some(version) = store.history.iter().rposition(|(changed, _)| changed == name) {
            self.objects.insert(name.to_owned(), (version, store.history[version].1.clone().map(Arc::new)));
        }
    }

    pub fn get(&self, name: &str) -> Option<Arc<T>> {
        self.objects.get(name)?.1.clone()
    }
}
