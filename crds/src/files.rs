//! Which files in the store belong to a Sandbox. The store deletes what no resource names here.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Sandbox, labels};

/// The sandbox's saved files in the store. Restoring a snapshot starts a new set of saves, with a new `id`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Files {
    /// The id of these files in the store.
    pub id: String,
    /// The fleet team that owns these files.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub team: Option<String>,
    /// The SandboxSnapshot that these files started from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub snapshot: Option<String>,
    /// The id of that snapshot in the store.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub snapshot_id: Option<String>,
    /// The id of the template's snapshot that these files derive from. A warm pod that has restored that snapshot can
    /// be used for them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub base: Option<String>,
    /// The value of `spec.restoreCount` that the controller last applied.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restore_count: Option<i64>,
    #[serde(flatten)]
    pub image: FilesImage,
    /// The `spec.image` or `spec.template` with which these files were saved. New pods keep using the recorded `image`
    /// until the spec names another.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub image_choice: String,
    /// The UID of the pod that created these files, if they did not start from a snapshot.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub first_pod: Option<String>,
    /// The highest `status.starts` of any pod that may have had these files. The next pod gets a higher number.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub start: Option<i64>,
    /// Identifies the workspace volume that already holds the home directory. Any other volume is filled from the
    /// latest save.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub workspace: Option<String>,
    /// True once a pod has been allowed to save.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub saving: bool,
    /// True once the store is known to hold these files. From then on, it is an error if they are missing there.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub stored: bool,
    /// The time of the latest save that the controller knows of. A running sandbox may have saved since.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub saved_at: Option<Time>,
}

// The image on top of which the files were saved.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FilesImage {
    /// The image on top of which the files were saved. It includes the digest if the image can be pulled by digest.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub image: String,
    /// That image's digest.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub image_id: String,
    /// Whether the files were saved by a sandbox that had root.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub root: bool,
}

/// The value of the annotation [`labels::FILES`]. A backup keeps annotations, and loses status and UID.
#[derive(Serialize, Deserialize)]
pub struct FilesAnnotation<T> {
    /// Of the resource, so that a copy under another name takes over nothing.
    pub name: String,
    pub files: T,
}

impl<T: DeserializeOwned> FilesAnnotation<T> {
    pub fn read(resource: &impl ResourceExt) -> Option<T> {
        let annotation: Self = serde_json::from_str(resource.annotations().get(labels::FILES)?).ok()?;
        (annotation.name == resource.name_any()).then_some(annotation.files)
    }
}

impl Sandbox {
    pub fn files(&self) -> Option<&Files> {
        self.status.as_ref()?.files.as_deref()
    }

    /// The series of saves that the store must keep for it.
    pub fn files_id(&self) -> Option<String> {
        let backed_up = || FilesAnnotation::<Files>::read(self).map(|files| files.id);
        self.files().map(|files| files.id.clone()).or_else(backed_up)
    }

    /// The snapshot that the store must keep until that series has been opened.
    pub fn files_from(&self) -> Option<String> {
        self.files()?.snapshot_id.clone()
    }
}
