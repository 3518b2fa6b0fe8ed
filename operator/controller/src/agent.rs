//! Calls to an agent's control port. The peer is not trusted, and may be another pod that has the address now.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use anyhow::{Context, bail, ensure};
use bytes::Bytes;
use futures::FutureExt;
use http::{Method, Response, StatusCode};
use sandyard_crds::Reason;
use sandyard_protocol::binding::{Binding, MAX_SIGNED_BYTES, SigningKey, sealed};
use sandyard_protocol::control::{
    BINDING_PATH, BindingReport, IDLE_PATH, IdleQuery, IdleReport, MAX_WAIT, PRELOAD_PATH, SAVE_PATH, SaveReport,
    SaveRequest, StaleBinding,
};
use sandyard_protocol::files::Preload;
use sandyard_protocol::hello::{self, Identity};
use sandyard_protocol::secrets::TicketSecret;
use sandyard_protocol::ticket::{self, KEY_TICKET_LIFETIME, Scope, Ticket};
use sandyard_protocol::{headers, pod};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::connection::Connection;
use crate::facts::PodFacts;
use crate::isolation::Outcome;
use crate::problem::Problem;

const CALL_TIMEOUT: Duration = Duration::from_secs(3);
/// A policy drops packets, so a probe can only wait. Every cold start takes this much longer.
const PROBE_MARGIN: Duration = Duration::from_millis(15);
/// Longer than a mesh's proxy tries to connect.
const PROXY_TIMEOUT: Duration = Duration::from_secs(12);

/// Gives the pod `binding`, under a number newer than the one that it has.
pub async fn bind(pod: &PodFacts, mut binding: Binding, key: &SigningKey) -> Result<BindingReport, Problem> {
    binding.number = SystemTime::now().duration_since(UNIX_EPOCH).map_or(1, |time| time.as_micros() as u64);
    let signed = key.sign(&binding);
    if signed.len() > MAX_SIGNED_BYTES {
        return Err(Problem::new(Reason::InvalidEnv, "the values of spec.env are over the limit of 6 MB in all"));
    }
    long_call(async {
        let mut answer = put_sealed(pod, BINDING_PATH, signed).await?;
        if answer.status() == StatusCode::CONFLICT {
            // An earlier leader's clock was ahead of ours.
            binding.number = parse::<StaleBinding>(&answer)?.current.saturating_add(1);
            answer = put_sealed(pod, BINDING_PATH, key.sign(&binding)).await?;
        }
        ensure!(answer.status().is_success(), "it refused the binding with {}", answer.status());
        if answer.body().is_empty() { Ok(BindingReport::default()) } else { parse(&answer) }
    })
    .await
}

/// Whether the pod proves that it has been given this secret. Another tenant's pod could claim anything.
pub async fn is_bound(pod: &PodFacts, secret: &TicketSecret) -> Result<bool, Problem> {
    call(async {
        let (mut agent, _) = Connection::open(pod, "").await?;
        let nonce = format!("{}{}", hello::SANDBOX_REQUEST, hello::nonce());
        let answer = agent.send(Method::GET, hello::PATH, Some((headers::NONCE, &nonce)), Vec::new()).await?;
        let (proof, identity) = (answer.headers().get(headers::PROOF), Identity::Sandbox(secret));
        Ok(proof.zip(pod.ip).is_some_and(|(proof, ip)| identity.verify(nonce.as_bytes(), ip, proof.as_bytes())))
    })
    .await
}

/// Has a warm pod restore its template's snapshot.
pub async fn preload(pod: &PodFacts, preload: &Preload, key: &SigningKey) -> Result<BindingReport, Problem> {
    long_call(async {
        let answer = put_sealed(pod, PRELOAD_PATH, key.sign(preload)).await?;
        ensure!(answer.status().is_success(), "it refused the snapshot with {}", answer.status());
        if answer.body().is_empty() { Ok(BindingReport::default()) } else { parse(&answer) }
    })
    .await
}

async fn put_sealed(pod: &PodFacts, path: &str, signed: String) -> anyhow::Result<Response<Bytes>> {
    let (mut agent, public_key) = Connection::open(pod, hello::KEY_REQUEST).await?;
    let body = match public_key {
        Some(key) => sealed::seal(&signed, &key).context("its key cannot be used")?,
        // It has proved that it is a pod from before sealing, which an upgrade must not restart.
        None => signed.into_bytes(),
    };
    agent.send(Method::PUT, path, None, body).await
}

/// Tries the API port, which the pod's NetworkPolicy closes to the controller.
pub async fn probe(pod: &PodFacts) -> Outcome {
    let attempt = async {
        let head_start = PROBE_MARGIN + 2 * time_greeting(pod).await?;
        // The port counts as closed once a connection that began later has had its answer from the same agent. A clock
        // alone would take a stalled node, or an agent that has just ended, for a policy.
        let overtaken = async {
            tokio::time::sleep(head_start).await;
            time_greeting(pod).await
        }
        .shared();
        // Two, so that one lost packet does not pass for a policy.
        let answers =
            tokio::join!(answers_on_api_port(pod, overtaken.clone()), answers_on_api_port(pod, overtaken.clone()));
        if answers == (false, false) { overtaken.await.map(|_| Outcome::Blocked) } else { Ok(Outcome::Open) }
    };
    attempt.await.unwrap_or_else(Outcome::Failed)
}

async fn time_greeting(pod: &PodFacts) -> Result<Duration, Problem> {
    let started = Instant::now();
    call(Connection::open(pod, "")).await.map(|_| started.elapsed())
}

async fn answers_on_api_port(pod: &PodFacts, give_up: impl Future) -> bool {
    let mut connection = tokio::select! {
        biased;
        Ok(connection) = Connection::to_pod(pod, pod.agent_port.unwrap_or(pod::API_PORT)) => connection,
        _ = give_up => return false,
    };
    // A service mesh's proxy beside the controller accepts every connection, and later hangs up or answers with an
    // error. Silence is a busy agent, so it counts as open.
    let answer = tokio::time::timeout(PROXY_TIMEOUT, connection.send(Method::GET, "/health", None, Vec::new())).await;
    answer.map_or(true, |answer| answer.is_ok_and(|answer| !answer.status().is_server_error()))
}

pub async fn ask_idle(
    pod: &PodFacts,
    secret: &TicketSecret,
    sleep_after: Option<Duration>,
) -> Result<IdleReport, Problem> {
    let query = IdleQuery { sleep_after_ms: sleep_after.map(|it| it.as_millis() as u64) };
    call(post(pod, secret, IDLE_PATH, &query)).await
}

pub async fn save(pod: &PodFacts, secret: &TicketSecret, request: &SaveRequest) -> Result<SaveReport, Problem> {
    long_call(post(pod, secret, SAVE_PATH, request)).await
}

async fn post<T: DeserializeOwned>(
    pod: &PodFacts,
    secret: &TicketSecret,
    path: &str,
    body: &(impl Serialize + Sync),
) -> anyhow::Result<T> {
    let ticket = Ticket::lasting(Scope::Control, KEY_TICKET_LIFETIME, ticket::now()).sign(secret);
    let (mut agent, _) = Connection::open(pod, "").await?;
    let answer = agent.send(Method::POST, path, Some((headers::TICKET, &ticket)), serde_json::to_vec(body)?).await?;
    ensure!(answer.status().is_success(), "it answered {path} with {}", answer.status());
    parse(&answer)
}

async fn call<T>(exchange: impl Future<Output = anyhow::Result<T>>) -> Result<T, Problem> {
    within(CALL_TIMEOUT, exchange).await
}

/// For a call whose answer waits for a restore or a save.
async fn long_call<T>(exchange: impl Future<Output = anyhow::Result<T>>) -> Result<T, Problem> {
    within(CALL_TIMEOUT + MAX_WAIT, exchange).await
}

async fn within<T>(timeout: Duration, exchange: impl Future<Output = anyhow::Result<T>>) -> Result<T, Problem> {
    let outcome = tokio::time::timeout(timeout, exchange).await.context("no answer in time").flatten();
    outcome.map_err(|error| Problem::new(Reason::AgentUnreachable, format!("cannot reach the agent: {error:#}")))
}

/// The error quotes nothing of the answer, which would otherwise end up in status.
fn parse<T: DeserializeOwned>(answer: &Response<Bytes>) -> anyhow::Result<T> {
    serde_json::from_slice(answer.body()).ok().context("its answer cannot be read")
}

impl Connection {
    async fn to_pod(pod: &PodFacts, port: u16) -> anyhow::Result<Self> {
        Self::new((pod.ip.context("the pod has no address")?, port).into()).await
    }

    /// Connects, and has the other end prove that it is this pod before anything is sent to it. Also returns the key
    /// that it gave, if `nonce_prefix` asks for one.
    async fn open(pod: &PodFacts, nonce_prefix: &str) -> anyhow::Result<(Self, Option<String>)> {
        tokio::time::timeout(CALL_TIMEOUT, Self::greet(pod, nonce_prefix)).await.context("no answer in time")?
    }

    async fn greet(pod: &PodFacts, nonce_prefix: &str) -> anyhow::Result<(Self, Option<String>)> {
        let (address, uid) = (pod.ip.context("the pod has no address")?, &pod.uid);
        let mut connection = Self::to_pod(pod, pod::CONTROL_PORT).await?;
        let nonce = format!("{nonce_prefix}{}", hello::nonce());
        let answer = connection.send(Method::GET, hello::PATH, Some((headers::NONCE, &nonce)), Vec::new()).await?;
        let proof = answer.headers().get(headers::PROOF).map_or(&[][..], |proof| proof.as_bytes());
        let key = answer.headers().get(hello::KEY).and_then(|key| key.to_str().ok());
        let identity = key.map_or(Identity::Pod { uid }, |key| Identity::PodWithKey { uid, key });
        if !identity.verify(nonce.as_bytes(), address, proof) {
            bail!("what answers at {address} is not the pod {}", pod.name);
        }
        Ok((connection, key.map(str::to_owned)))
    }
}
