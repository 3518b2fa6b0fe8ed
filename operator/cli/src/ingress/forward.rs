//! A local port that leads to an ingress pod through the API server, as `kubectl port-forward` makes.

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{ListParams, Portforwarder};
use kube::{Api, ResourceExt};
use tokio::net::{TcpListener, TcpStream};

use crate::cluster::Cluster;
use crate::output;

/// Only the install's own namespace is searched: anyone can put these labels on a pod elsewhere, and would get keys.
const SELECTOR: &str = "app.kubernetes.io/name=sandyard,app.kubernetes.io/component=ingress";
const INGRESS_PORT: u16 = 8080;

/// Returns the port, which is served until the process ends.
pub async fn start(cluster: &Cluster) -> Result<u16> {
    let pods = cluster.system::<Pod>();
    let mut pod = ready_pod(&pods).await?;
    // Opened now, so that a missing permission is this call's error and not a dropped connection.
    let mut first = Some(pods.portforward(&pod, &[INGRESS_PORT]).await.context("the API server refused")?);
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let port = listener.local_addr()?.port();
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let tunnel = match first.take() {
                Some(tunnel) => Ok(tunnel),
                None => reopen(&pods, &mut pod).await,
            };
            match tunnel {
                Ok(tunnel) => drop(tokio::spawn(relay(client, tunnel))),
                Err(error) => output::note(format_args!("cannot forward a connection: {}", output::explain(&error))),
            }
        }
    });
    Ok(port)
}

/// Moves to another pod if this one has gone.
async fn reopen(pods: &Api<Pod>, pod: &mut String) -> Result<Portforwarder> {
    if let Ok(tunnel) = pods.portforward(pod, &[INGRESS_PORT]).await {
        return Ok(tunnel);
    }
    *pod = ready_pod(pods).await?;
    Ok(pods.portforward(pod, &[INGRESS_PORT]).await?)
}

async fn ready_pod(pods: &Api<Pod>) -> Result<String> {
    let is_ready = |pod: &&Pod| {
        let mut conditions = pod.status.iter().flat_map(|status| &status.conditions).flatten();
        pod.metadata.deletion_timestamp.is_none() && conditions.any(|it| it.type_ == "Ready" && it.status == "True")
    };
    let listed = pods.list(&ListParams::default().labels(SELECTOR)).await?;
    let namespace = pods.namespace().unwrap_or_default();
    let pod = listed.iter().find(is_ready);
    pod.map(Pod::name_any).with_context(|| format!("namespace {namespace} has no ready ingress; see `sandyard doctor`"))
}

async fn relay(mut client: TcpStream, mut tunnel: Portforwarder) {
    let _ = client.set_nodelay(true);
    if let Some(mut upstream) = tunnel.take_stream(INGRESS_PORT) {
        let (mut from_client, mut to_client) = client.split();
        let (mut from_pod, mut to_pod) = tokio::io::split(&mut upstream);
        // The tunnel cannot be half closed, and the ingress must learn at once that a client has gone.
        tokio::select! {
            _ = tokio::io::copy(&mut from_client, &mut to_pod) => {}
            _ = tokio::io::copy(&mut from_pod, &mut to_client) => {}
        }
    }
    tunnel.abort();
}
