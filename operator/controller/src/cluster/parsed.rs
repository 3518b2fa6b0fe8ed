//! How the cache holds one of our own resources.

use std::collections::BTreeMap;
use std::sync::Arc;

use kube::Resource;
use kube::core::DeserializeGuard;
use kube::core::error_boundary::InvalidObject;
use sandyard_crds::labels;
use sandyard_protocol::secrets::TICKET_SALT_ANNOTATION;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub struct Parsed<K>(Form<K>);

enum Form<K> {
    Object(Arc<K>),
    Json(Box<str>),
    /// One stored object that our types cannot read must not end the watch of all others.
    Invalid(Box<InvalidObject>),
}

impl<K: Resource + DeserializeOwned> Parsed<K> {
    pub(super) fn new(guard: DeserializeGuard<K>) -> Self {
        Self(match guard.0 {
            Ok(mut object) => {
                let metadata = object.meta_mut();
                let only = |all: Option<BTreeMap<String, String>>, names: &[&str]| {
                    let kept = all?.into_iter().filter(|(name, _)| names.contains(&name.as_str()));
                    Some(kept.collect::<BTreeMap<_, _>>()).filter(|kept| !kept.is_empty())
                };
                metadata.managed_fields = None;
                metadata.labels = only(metadata.labels.take(), &[labels::TEAM]);
                metadata.annotations =
                    only(metadata.annotations.take(), &[TICKET_SALT_ANNOTATION, labels::FILES, labels::RESERVED_POD]);
                Form::Object(Arc::new(object))
            }
            Err(invalid) => Form::Invalid(Box::new(invalid)),
        })
    }

    /// For a kind with many objects. Most fields are unset, so JSON takes a fraction of the struct's memory.
    pub(super) fn packed(self) -> Self
    where
        K: Serialize + PartialEq,
    {
        let Form::Object(object) = &self.0 else { return self };
        // Times are written in whole seconds, and one before the year 0 cannot be read again.
        let is_exact = |text: &String| serde_json::from_str::<K>(text).is_ok_and(|read| read == **object);
        let text = serde_json::to_string(object).ok().filter(is_exact);
        text.map_or(self, |text| Self(Form::Json(text.as_str().into())))
    }

    pub fn read(&self) -> Result<Arc<K>, &InvalidObject> {
        match &self.0 {
            Form::Object(object) => Ok(object.clone()),
            Form::Json(text) => Ok(serde_json::from_str(text).expect("it was read when it was packed")),
            Form::Invalid(invalid) => Err(invalid),
        }
    }

    pub fn valid(&self) -> Option<Arc<K>> {
        self.read().ok()
    }
}
