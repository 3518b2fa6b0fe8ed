//! The values of headers. A Secret is watched by name from the first request that needs it, and no other is read.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::{HeaderName, HeaderValue};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use parking_lot::Mutex;
use prometheus::IntCounter;
use sandyard_crds::{Header, KeyRef};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use crate::index::Key;
use crate::refusal::Refusal;
use crate::watch::follow_one;

const FIRST_READ_TIMEOUT: Duration = Duration::from_secs(10);
const UNUSED_AFTER: Duration = Duration::from_secs(300);
const MAX_VALUE_BYTES: usize = 16 << 10;

/// `None` until the API server has answered. A Secret that does not exist has no entries.
type Entries = Option<BTreeMap<String, ByteString>>;

struct Watched {
    entries: watch::Receiver<Entries>,
    used_at: Instant,
    _task: AbortOnDropHandle<()>,
}

pub struct Secrets {
    client: kube::Client,
    watch_errors: IntCounter,
    watched: Mutex<HashMap<Key, Watched>>,
}

impl Secrets {
    pub fn new(client: kube::Client, watch_errors: IntCounter) -> Self {
        Self { client, watch_errors, watched: Mutex::default() }
    }

    /// The headers as they are sent. One whose optional Secret is missing is left out.
    pub async fn render(
        &self,
        namespace: &str,
        headers: Vec<&Header>,
    ) -> Result<Vec<(HeaderName, HeaderValue)>, Refusal> {
        let mut rendered = Vec::with_capacity(headers.len());
        for header in headers {
            let refuse = |cause: String| {
                Refusal::failed("secret", format!("The gateway cannot add the header {}, as {cause}.", header.name))
            };
            let value = match &header.value_from {
                Some(source) => self.read(namespace, &source.secret_key_ref).await.map_err(refuse)?,
                None => header.value.clone().map(String::into_bytes),
            };
            let Some(value) = value else { continue };
            let invalid = || refuse(format!("its value is not one line of at most {MAX_VALUE_BYTES} bytes"));
            rendered.push(format(header, value.trim_ascii()).ok_or_else(invalid)?);
        }
        Ok(rendered)
    }

    pub async fn forget_unused(&self) {
        loop {
            tokio::time::sleep(UNUSED_AFTER).await;
            self.watched.lock().retain(|_, watched| watched.used_at.elapsed() < UNUSED_AFTER);
        }
    }

    async fn read(&self, namespace: &str, reference: &KeyRef) -> Result<Option<Vec<u8>>, String> {
        let KeyRef { name, key, optional } = reference;
        let mut entries = self.watch(namespace, name);
        let Ok(Ok(entries)) = tokio::time::timeout(FIRST_READ_TIMEOUT, entries.wait_for(Option::is_some)).await else {
            return Err(format!("it cannot read the Secret {name}"));
        };
        match entries.as_ref().and_then(|entries| entries.get(key)) {
            None if *optional != Some(true) => Err(format!("the Secret {name} does not exist or has no entry {key}")),
            value => Ok(value.map(|value| value.0.clone())),
        }
    }

    fn watch(&self, namespace: &str, name: &str) -> watch::Receiver<Entries> {
        let mut all = self.watched.lock();
        let watched = all.entry((namespace.to_owned(), name.to_owned())).or_insert_with(|| {
            let (sender, entries) = watch::channel(None);
            let take = move |secret: Option<Secret>| {
                sender.send_replace(Some(secret.and_then(|secret| secret.data).unwrap_or_default()));
            };
            let api = Api::namespaced(self.client.clone(), namespace);
            let task = tokio::spawn(follow_one(api, name.to_owned(), self.watch_errors.clone(), take));
            Watched { entries, used_at: Instant::now(), _task: AbortOnDropHandle::new(task) }
        });
        watched.used_at = Instant::now();
        watched.entries.clone()
    }
}

fn format(header: &Header, value: &[u8]) -> Option<(HeaderName, HeaderValue)> {
    let text = match &header.username {
        Some(username) => basic(username.as_bytes(), value).into_bytes(),
        None => [header.prefix.as_deref().unwrap_or_default().as_bytes(), value].concat(),
    };
    let mut text = HeaderValue::try_from(text).ok().filter(|_| value.len() <= MAX_VALUE_BYTES)?;
    // HTTP/2 then keeps it out of its compression table, where the size of a guessed header would give it away.
    text.set_sensitive(true);
    Some((header.name.parse().ok()?, text))
}

pub fn basic(username: &[u8], password: &[u8]) -> String {
    format!("Basic {}", STANDARD.encode([username, b":", password].concat()))
}
