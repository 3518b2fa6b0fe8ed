//! A volume or a bucket, as the few operations that the store needs. [`Backend::compare_and_swap`] is its only synchronisation.

mod bucket;
mod volume;

use std::sync::Arc;

use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt, PutMode, UpdateVersion};
use serde::Serialize;
use serde::de::DeserializeOwned;
use url::Url;

use crate::error::{Error, Result};
use volume::Volume;

pub struct Backend {
    objects: Arc<dyn ObjectStore>,
    volume: Option<Arc<Volume>>,
}

/// The state of a document when it was read.
#[derive(Clone, Debug)]
pub struct Version {
    digest: blake3::Hash,
    in_bucket: UpdateVersion,
}

impl PartialEq for Version {
    fn eq(&self, other: &Self) -> bool {
        self.digest == other.digest
    }
}

impl Backend {
    /// A `file:` URL is a volume, for which this waits until no other process uses it.
    pub async fn open(url: &Url) -> anyhow::Result<Self> {
        match url.to_file_path() {
            Ok(folder) if url.scheme() == "file" => {
                let volume = Volume::open(folder).await?;
                Ok(Self { objects: volume.files.clone(), volume: Some(Arc::new(volume)) })
            }
            _ => bucket::open(url).map(Self::on_bucket),
        }
    }

    /// The bucket must support conditional writes.
    pub fn on_bucket(objects: Arc<dyn ObjectStore>) -> Self {
        Self { objects, volume: None }
    }

    /// What the file system has left. A bucket has no such limit.
    pub fn free_bytes(&self) -> Option<u64> {
        self.volume.as_ref()?.free_bytes()
    }

    pub async fn get(&self, path: &Path) -> Result<Option<Bytes>> {
        Ok(get(&*self.objects, path).await?.map(|(bytes, _)| bytes))
    }

    pub async fn put(&self, path: &Path, bytes: Bytes) -> Result<()> {
        self.objects.put(path, bytes.into()).await?;
        Ok(())
    }

    /// Reads a JSON document.
    pub async fn read<T: DeserializeOwned>(&self, path: &Path) -> Result<Option<(T, Version)>> {
        let Some((bytes, in_bucket)) = get(&*self.objects, path).await? else { return Ok(None) };
        let damaged = |error: serde_json::Error| Error::Damaged { path: path.clone(), cause: error.to_string() };
        let document = serde_json::from_slice(&bytes).map_err(damaged)?;
        Ok(Some((document, Version { digest: blake3::hash(&bytes), in_bucket })))
    }

    /// Writes a JSON document, whatever was there.
    pub async fn write(&self, path: &Path, document: &impl Serialize) -> Result<()> {
        self.put(path, to_json(document)).await
    }

    /// Writes a JSON document if it is still as `expected`, where `None` means absent. Returns whether it was.
    pub async fn compare_and_swap(
        &self,
        path: &Path,
        document: &impl Serialize,
        expected: Option<&Version>,
    ) -> Result<bool> {
        let bytes = to_json(document);
        if let Some(volume) = &self.volume {
            return Ok(volume
                .clone()
                .compare_and_swap(path.clone(), bytes, expected.map(|version| version.digest))
                .await?);
        }
        let mode = expected.map_or(PutMode::Create, |version| PutMode::Update(version.in_bucket.clone()));
        match self.objects.put_opts(path, bytes.into(), mode.into()).await {
            Ok(_) => Ok(true),
            Err(object_store::Error::AlreadyExists { .. } | object_store::Error::Precondition { .. }) => Ok(false),
            Err(error) => Err(error.into()),
        }
    }

    /// Everything below `folder`, at any depth.
    pub fn list(&self, folder: &Path) -> BoxStream<'static, Result<ObjectMeta>> {
        self.objects.list(Some(folder)).err_into().boxed()
    }

    /// The names of the documents in `folder`. None that exists throughout is missed, even if it is being swapped.
    pub async fn documents(&self, folder: &Path) -> Result<Vec<String>> {
        let _no_swaps = match &self.volume {
            Some(volume) => Some(volume.lock_for_listing().await),
            None => None,
        };
        self.list(folder).map_ok(|found| name_of(&found.location)).try_collect().await
    }

    pub async fn folders(&self, folder: &Path) -> Result<Vec<String>> {
        Ok(self.objects.list_with_delimiter(Some(folder)).await?.common_prefixes.iter().map(name_of).collect())
    }

    /// Deleting what is gone is no error.
    pub async fn delete(&self, paths: Vec<Path>) -> Result<()> {
        let mut outcomes = self.objects.delete_stream(stream::iter(paths).map(Ok).boxed());
        while let Some(outcome) = outcomes.next().await {
            match outcome {
                Ok(_) | Err(object_store::Error::NotFound { .. }) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }
}

async fn get(objects: &dyn ObjectStore, path: &Path) -> object_store::Result<Option<(Bytes, UpdateVersion)>> {
    match objects.get(path).await {
        Ok(found) => {
            let version = UpdateVersion { e_tag: found.meta.e_tag.clone(), version: found.meta.version.clone() };
            Ok(Some((found.bytes().await?, version)))
        }
        Err(object_store::Error::NotFound { .. }) => Ok(None),
        Err(error) => Err(error),
    }
}

fn to_json(document: &impl Serialize) -> Bytes {
    serde_json::to_vec(document).expect("a document is plain data").into()
}

pub fn name_of(path: &Path) -> String {
    path.filename().unwrap_or_default().to_owned()
}
