//! S3, GCS and Azure. Each takes its settings and credentials from the variables that its own tools use.

use std::sync::Arc;
use std::time::Duration;

use anyhow::bail;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey};
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{ClientConfigKey, ObjectStore, RetryConfig};
use url::Url;

/// Callers try again themselves, and should hear of an outage soon.
const MAX_RETRIES: usize = 3;
const RETRY_TIMEOUT: Duration = Duration::from_secs(10);

pub fn open(url: &Url) -> anyhow::Result<Arc<dyn ObjectStore>> {
    let retry = RetryConfig { max_retries: MAX_RETRIES, retry_timeout: RETRY_TIMEOUT, ..RetryConfig::default() };
    // Shuffling addresses needs `getaddrinfo`, which a static program cannot rely on.
    let shuffle = ClientConfigKey::RandomizeAddresses;
    let bucket: Box<dyn ObjectStore> = match url.scheme() {
        "s3" => {
            let builder = AmazonS3Builder::from_env().with_config(AmazonS3ConfigKey::Client(shuffle), "false");
            Box::new(builder.with_url(url.as_str()).with_retry(retry).build()?)
        }
        "gs" => {
            let builder = GoogleCloudStorageBuilder::from_env().with_config(GoogleConfigKey::Client(shuffle), "false");
            Box::new(builder.with_url(url.as_str()).with_retry(retry).build()?)
        }
        "az" => {
            let builder = MicrosoftAzureBuilder::from_env().with_config(AzureConfigKey::Client(shuffle), "false");
            Box::new(builder.with_url(url.as_str()).with_retry(retry).build()?)
        }
        other => bail!("{other}:// is not a supported kind of bucket: use s3://, gs:// or az://"),
    };
    Ok(Arc::new(PrefixStore::new(bucket, Path::from_url_path(url.path())?)))
}
