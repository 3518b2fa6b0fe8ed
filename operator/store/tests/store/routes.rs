//! The store over HTTPS, on loopback.

use std::net::SocketAddr;
use std::time::Duration;

use reqwest::{Client, Method, RequestBuilder};
use sandyard_protocol::secrets::RootSecret;
use sandyard_protocol::store::{Code, Grant, MAX_OBJECT_BYTES, OBJECTS_PATH, OPEN_PATH, Refusal, SAVE_PATH, Save};
use sandyard_protocol::tls;
use sandyard_store::metrics::Metrics;
use sandyard_store::server::Server;
use serde_json::json;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio::time::timeout;

use crate::fixture::{Fixture, ROOMY, grant, id_of};

fn root() -> RootSecret {
    RootSecret::new(b"the root secret of the tests")
}

fn client_of(root: &RootSecret) -> Client {
    let config = tls::client_config(tls::Server::of_store(root).public_key());
    Client::builder().no_proxy().tls_backend_preconfigured(config).build().unwrap()
}

struct Served {
    address: SocketAddr,
    client: Client,
}

impl Served {
    async fn start() -> Self {
        let server =
            Server::new(Fixture::new().store, Metrics::register(&prometheus::Registry::new(), &ROOMY).unwrap());
        server.set_root_secret(root());
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(server.serve(listener));
        Self { address, client: client_of(&root()) }
    }

    fn call(&self, method: Method, path: &str, token: &str) -> RequestBuilder {
        self.client.request(method, format!("https://{}{path}", self.address)).bearer_auth(token)
    }

    /// Announces an upload, and sends none of it.
    async fn announce(&self, token: &str, length: usize) -> impl AsyncRead + Unpin + use<> {
        let mut stream = tls::connect(self.address, tls::Server::of_store(&root()).public_key()).await.unwrap();
        let headers = format!("Authorization: Bearer {token}\r\nContent-Length: {length}\r\nExpect: 100-continue");
        let request = format!("PUT {OBJECTS_PATH}/{} HTTP/1.1\r\nHost: store\r\n{headers}\r\n\r\n", id_of(""));
        stream.write_all(request.as_bytes()).await.unwrap();
        stream
    }
}

async fn status_line(stream: &mut (impl AsyncRead + Unpin)) -> String {
    let mut line = [0; 12];
    stream.read_exact(&mut line).await.unwrap();
    String::from_utf8_lossy(&line).into_owned()
}

async fn refusal(request: RequestBuilder) -> Code {
    let answer = request.send().await.unwrap();
    let (status, refusal) = (answer.status(), answer.json::<Refusal>().await.unwrap());
    assert_eq!(status, refusal.code.status());
    refusal.code
}

#[tokio::test]
async fn an_object_of_the_largest_size_is_saved_and_read_back() {
    let (served, token) = (Served::start().await, grant("a", 1).sign(&root()));
    let bytes = vec![7; MAX_OBJECT_BYTES];
    let (id, path) = (id_of(&bytes), format!("{OBJECTS_PATH}/{}", id_of(&bytes)));
    assert_eq!(refusal(served.call(Method::PUT, &path, &token).body(bytes.clone())).await, Code::NotOpen);
    assert_eq!(served.call(Method::POST, OPEN_PATH, &token).send().await.unwrap().status(), 200);
    assert_eq!(served.call(Method::PUT, &path, &token).body(bytes.clone()).send().await.unwrap().status(), 204);
    let commit = served.call(Method::PUT, SAVE_PATH, &token).json(&json!({"manifest": id, "objects": []}));
    let save: Save = commit.send().await.unwrap().json().await.unwrap();
    assert_eq!((save.manifest, save.bytes), (id, MAX_OBJECT_BYTES as u64));
    assert!(served.call(Method::GET, &path, &token).send().await.unwrap().bytes().await.unwrap() == bytes);
}

#[tokio::test]
async fn a_token_goes_only_to_the_store_of_its_own_installation_and_only_over_tls() {
    let served = Served::start().await;
    let stranger = Served { client: client_of(&RootSecret::new(b"another")), ..served };
    let error = stranger.call(Method::POST, OPEN_PATH, "token").send().await.unwrap_err();
    assert!(format!("{error:?}").contains("it has another key"), "{error:?}");
    assert!(served.client.post(format!("http://{}{OPEN_PATH}", served.address)).send().await.is_err());
}

#[tokio::test]
async fn bad_tokens_and_bad_requests_are_refused() {
    let (served, token) = (Served::start().await, grant("a", 1).sign(&root()));
    let others = grant("b", 1).sign(&root());
    let spliced = format!("{}.{}", others.split_once('.').unwrap().0, token.split_once('.').unwrap().1);
    for token in ["none", &spliced, &grant("a", 1).sign(&RootSecret::new(b"another"))] {
        assert_eq!(refusal(served.call(Method::POST, OPEN_PATH, token)).await, Code::Forbidden);
    }
    let escaping = Grant { from: Some("../sandboxes/b".into()), ..grant("a", 1) }.sign(&root());
    assert_eq!(refusal(served.call(Method::POST, OPEN_PATH, &escaping)).await, Code::Invalid);
    assert_eq!(refusal(served.call(Method::GET, &format!("{OBJECTS_PATH}/..%2fa"), &token)).await, Code::Invalid);
    assert_eq!(refusal(served.call(Method::PUT, SAVE_PATH, &token).body("[")).await, Code::Invalid);
    assert_eq!(status_line(&mut served.announce(&token, MAX_OBJECT_BYTES + 1).await).await, "HTTP/1.1 400");
}

#[tokio::test]
async fn a_sandbox_that_stalls_its_uploads_holds_only_its_share_of_memory() {
    let (served, stalling) = (Served::start().await, grant("a", 1).sign(&root()));
    let mut admitted = Vec::new();
    for _ in 0..2 {
        let mut stream = served.announce(&stalling, MAX_OBJECT_BYTES).await;
        assert_eq!(status_line(&mut stream).await, "HTTP/1.1 100");
        admitted.push(stream);
    }
    let mut waiting = Vec::new();
    for _ in 0..40 {
        waiting.push(served.announce(&stalling, MAX_OBJECT_BYTES).await);
    }

    let other = served.call(Method::POST, OPEN_PATH, &grant("b", 1).sign(&root())).send().await.unwrap();
    assert_eq!(other.status(), 200);
    assert!(timeout(Duration::from_millis(50), status_line(&mut waiting[0])).await.is_err());
    waiting.truncate(1);
    drop(admitted);
    assert_eq!(status_line(&mut waiting[0]).await, "HTTP/1.1 100");
}
