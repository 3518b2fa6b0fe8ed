//! The store, over HTTPS. Its calls block, so they are never made on the runtime's own threads.

use std::net::SocketAddr;
use std::time::Duration;

use bytes::Bytes;
use reqwest::Method;
use sandyard_core::outbound;
use sandyard_protocol::store::{
    Code, Commit, MAX_OBJECT_BYTES, OBJECTS_PATH, OPEN_PATH, ObjectId, Opened, Refusal, SAVE_PATH, SNAPSHOT_PATH,
};
use sandyard_protocol::tls::{self, PublicKey};
use tokio::runtime::Handle;

use crate::Store;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const CALL_TIMEOUT: Duration = Duration::from_secs(70);
/// Less than the time after which the store closes an idle connection.
const IDLE_TIMEOUT: Duration = Duration::from_secs(5);
/// Before each repeat of a call that broke.
const RETRY_DELAYS: [Duration; 2] = [Duration::from_millis(20), Duration::from_millis(500)];

pub struct Client {
    pub http: reqwest::Client,
    pub runtime: Handle,
    pub address: SocketAddr,
    pub token: String,
}

pub fn http(store_key: &PublicKey) -> std::io::Result<reqwest::Client> {
    let builder = outbound::builder().no_proxy().redirect(reqwest::redirect::Policy::none());
    let builder = builder.tls_backend_preconfigured(tls::client_config(store_key));
    let builder = builder.connect_timeout(CONNECT_TIMEOUT).timeout(CALL_TIMEOUT).pool_idle_timeout(IDLE_TIMEOUT);
    builder.build().map_err(std::io::Error::other)
}

impl Client {
    pub fn open(&self) -> Result<Opened, Refusal> {
        let mut answer = Vec::new();
        self.call(&Method::POST, OPEN_PATH, &Bytes::new(), &mut answer)?;
        serde_json::from_slice(&answer)
            .map_err(|error| unavailable(format!("the store's answer is not valid: {error}")))
    }

    /// Makes the latest save the snapshot that the token names.
    pub fn snapshot(&self) -> Result<(), Refusal> {
        self.call(&Method::PUT, SNAPSHOT_PATH, &Bytes::new(), &mut Vec::new())
    }

    fn call(&self, method: &Method, path: &str, body: &Bytes, answer: &mut Vec<u8>) -> Result<(), Refusal> {
        let mut pauses = RETRY_DELAYS.into_iter();
        loop {
            let (refusal, may_pass) = match self.runtime.block_on(self.send(method, path, body, answer)) {
                Ok(None) => return Ok(()),
                Ok(Some(refusal)) => (refusal, true),
                Err(error) => {
                    let is_timeout = error.is_timeout();
                    let cause = outbound::explain(&error.without_url());
                    (unavailable(format!("the store cannot be reached: {cause}")), !is_timeout)
                }
            };
            match pauses.next() {
                Some(pause) if may_pass && refusal.code == Code::Unavailable => std::thread::sleep(pause),
                _ => return Err(refusal),
            }
        }
    }

    async fn send(
        &self,
        method: &Method,
        path: &str,
        body: &Bytes,
        answer: &mut Vec<u8>,
    ) -> reqwest::Result<Option<Refusal>> {
        let mut request = self.http.request(method.clone(), format!("https://{}{path}", self.address));
        if path == SAVE_PATH {
            request = request.header(reqwest::header::CONTENT_TYPE, "application/json");
        }
        let mut response = request.bearer_auth(&self.token).body(body.clone()).send().await?;
        answer.clear();
        answer.reserve(response.content_length().unwrap_or(0).min(MAX_OBJECT_BYTES as u64) as usize);
        while let Some(part) = response.chunk().await? {
            if answer.len() + part.len() > MAX_OBJECT_BYTES {
                return Ok(Some(unavailable("the store's answer is too long".into())));
            }
            answer.extend_from_slice(&part);
        }
        let status = response.status();
        let unexplained = |_| unavailable(format!("the store answered with {status}"));
        Ok((!status.is_success()).then(|| serde_json::from_slice(answer).unwrap_or_else(unexplained)))
    }
}

impl Store for Client {
    fn put(&self, id: ObjectId, bytes: Bytes) -> Result<(), Refusal> {
        self.call(&Method::PUT, &format!("{OBJECTS_PATH}/{id}"), &bytes, &mut Vec::new())
    }

    fn get(&self, id: ObjectId, bytes: &mut Vec<u8>) -> Result<(), Refusal> {
        self.call(&Method::GET, &format!("{OBJECTS_PATH}/{id}"), &Bytes::new(), bytes)
    }

    fn commit(&self, commit: &Commit) -> Result<(), Refusal> {
        let body = serde_json::to_vec(commit).expect("a commit is plain data");
        self.call(&Method::PUT, SAVE_PATH, &body.into(), &mut Vec::new())
    }
}

fn unavailable(message: String) -> Refusal {
    Refusal { code: Code::Unavailable, message, missing: Vec::new() }
}
