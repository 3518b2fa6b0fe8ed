//! Calls to an agent's control port. The peer is not trusted, and may be another pod that has the address now.

use std::net::SocketAddr;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, ensure};
use bytes::Bytes;
use http::{Method, Response, StatusCode};
use sandyard_crds::Reason;
use sandyard_protocol::binding::{Binding, MAX_SIGNED_BYTES, SigningKey};
use sandyard_protocol::control::{
    BINDING_PATH, BindingReport, IDLE_PATH, IdleQuery, IdleReport, MAX_WAIT, PRELOAD_PATH, PRESTART_PATH, Prestart,
    SAVE_PATH, SaveReport, SaveRequest, StaleBinding,
};
use sandyard_protocol::files::Preload;
use sandyard_protocol::hello::{self, Channel, Identity};
use sandyard_protocol::secrets::TicketSecret;
use sandyard_protocol::ticket::{self, KEY_TICKET_LIFETIME, Scope, Ticket};
use sandyard_protocol::{explain, headers, pod};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::connection::Connection;
use crate::facts::PodFacts;
use crate::problem::Problem;

const CALL_TIMEOUT: Duration = Duration::from_secs(3);

/// Gives the pod `binding`, under a number newer than the one that it has.
pub async fn bind(pod: &PodFacts, mut binding: Binding, key: &SigningKey) -> Result<BindingReport, Problem> {
    binding.number = SystemTime::now().duration_since(UNIX_EPOCH).map_or(1, |time| time.as_micros() as u64);
    let signed = key.sign(&binding);
    if signed.len() > MAX_SIGNED_BYTES {
        return Err(Problem::new(Reason::InvalidEnv, "the values of spec.env are over the limit of 6 MB in all"));
    }
    long_call(async {
        let mut answer = put(pod, BINDING_PATH, signed).await?;
        if answer.status() == StatusCode::CONFLICT {
            // An earlier leader's clock was ahead of ours.
            binding.number = parse::<StaleBinding>(&answer)?.current.saturating_add(1);
            answer = put(pod, BINDING_PATH, key.sign(&binding)).await?;
        }
        ensure!(answer.status().is_success(), "it refused the binding with {}", answer.status());
        if answer.body().is_empty() { Ok(BindingReport::default()) } else { parse(&answer) }
    })
    .await
}

/// Whether the pod proves that it has been given this secret. Another tenant's pod could claim anything.
pub async fn is_bound(pod: &PodFacts, secret: &TicketSecret) -> Result<bool, Problem> {
    call(async {
        let (mut agent, channel) = open_channel(pod).await?;
        greet(&mut agent, &channel, hello::SANDBOX_REQUEST, Identity::Sandbox(secret)).await
    })
    .await
}

/// Has a warm pod restore its template's snapshot.
pub async fn preload(pod: &PodFacts, preload: &Preload, key: &SigningKey) -> Result<BindingReport, Problem> {
    long_call(async {
        let answer = put(pod, PRELOAD_PATH, key.sign(preload)).await?;
        ensure!(answer.status().is_success(), "it refused the snapshot with {}", answer.status());
        if answer.body().is_empty() { Ok(BindingReport::default()) } else { parse(&answer) }
    })
    .await
}

/// Any answer will do, since the programs also start after a binding.
pub async fn prestart(pod: &PodFacts, key: &SigningKey) -> Result<(), Problem> {
    call(put(pod, PRESTART_PATH, key.sign(&Prestart { prestart_pod_uid: pod.uid.clone() }))).await.map(drop)
}

async fn put(pod: &PodFacts, path: &str, signed: String) -> anyhow::Result<Response<Bytes>> {
    open(pod).await?.send(Method::PUT, path, None, signed.into_bytes()).await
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
    let mut agent = open(pod).await?;
    let answer = agent.send(Method::POST, path, Some((headers::TICKET, &ticket)), serde_json::to_vec(body)?).await?;
    ensure!(answer.status().is_success(), "it answered {path} with {}", answer.status());
    parse(&answer)
}

pub(crate) async fn call<T>(exchange: impl Future<Output = anyhow::Result<T>>) -> Result<T, Problem> {
    within(CALL_TIMEOUT, exchange).await
}

/// For a call whose answer waits for a restore or a save.
async fn long_call<T>(exchange: impl Future<Output = anyhow::Result<T>>) -> Result<T, Problem> {
    within(CALL_TIMEOUT + MAX_WAIT, exchange).await
}

async fn within<T>(timeout: Duration, exchange: impl Future<Output = anyhow::Result<T>>) -> Result<T, Problem> {
    let outcome = tokio::time::timeout(timeout, exchange).await.context("no answer in time").flatten();
    outcome.map_err(|error| {
        Problem::new(Reason::AgentUnreachable, format!("cannot reach the agent: {}", explain(&*error)))
    })
}

/// The error quotes nothing of the answer, which would otherwise end up in status.
fn parse<T: DeserializeOwned>(answer: &Response<Bytes>) -> anyhow::Result<T> {
    serde_json::from_slice(answer.body()).ok().context("its answer cannot be read")
}

pub(crate) fn address(pod: &PodFacts, port: u16) -> anyhow::Result<SocketAddr> {
    Ok((pod.ip.context("the pod has no address")?, port).into())
}

/// Connects, and has the other end prove that it is this pod before anything is sent to it.
pub(crate) async fn open(pod: &PodFacts) -> anyhow::Result<Connection> {
    Ok(open_channel(pod).await?.0)
}

async fn open_channel(pod: &PodFacts) -> anyhow::Result<(Connection, Channel)> {
    let opening = async {
        let (mut agent, channel) = Connection::to_agent(address(pod, pod::CONTROL_PORT)?).await?;
        let is_pod = greet(&mut agent, &channel, "", Identity::Pod { uid: &pod.uid }).await?;
        ensure!(is_pod, "what answers at {} is not the pod {}", channel.address, pod.name);
        Ok((agent, channel))
    };
    tokio::time::timeout(CALL_TIMEOUT, opening).await.context("no answer in time")?
}

/// Whether the other end proves `identity`.
async fn greet(
    agent: &mut Connection,
    channel: &Channel,
    request: &str,
    identity: Identity<'_>,
) -> anyhow::Result<bool> {
    let nonce = channel.nonce(request);
    let answer = agent.send(Method::GET, hello::PATH, Some((headers::NONCE, &nonce)), Vec::new()).await?;
    ensure!(answer.status() != StatusCode::BAD_REQUEST || channel.certificate.is_some(), "the TLS handshake failed");
    let proof = answer.headers().get(headers::PROOF);
    Ok(proof.is_some_and(|proof| identity.verify(nonce.as_bytes(), channel, proof.as_bytes())))
}
