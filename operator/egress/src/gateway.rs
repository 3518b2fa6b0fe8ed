//! What all sessions share.

use std::net::IpAddr;

use parking_lot::RwLock;
use sandyard_protocol::secrets::RootSecret;
use tokio_util::sync::CancellationToken;

use crate::Options;
use crate::authority::Authority;
use crate::index::Index;
use crate::limits::Limit;
use crate::metrics::Metrics;
use crate::secrets::Secrets;
use crate::upstream::Connector;

/// How many connections from one address may be waiting for their credential to be checked.
const MAX_UNAUTHENTICATED_PER_ADDRESS: usize = 512;
/// So many more are always taken, so that a few sandboxes with silent connections cannot lock the others out.
const RESERVED_UNAUTHENTICATED_PER_ADDRESS: usize = 8;
/// One such connection may buffer what a hundred others do. Further ones speak HTTP/1.1 if they can.
const MAX_HTTP2_PER_SANDBOX: usize = 32;

pub struct Gateway {
    pub options: Options,
    pub client: kube::Client,
    pub metrics: Metrics,
    pub root: RwLock<Option<RootSecret>>,
    pub index: Index,
    pub secrets: Secrets,
    pub authority: Authority,
    pub connector: Connector,
    /// The reserve, and what all addresses share.
    pub unauthenticated: [Limit<IpAddr>; 2],
    /// By the sandbox's UID.
    pub connections: Limit<String>,
    /// Those of them whose HTTP/2 the gateway reads.
    pub http2_connections: Limit<String>,
    /// Cancelled when connections should close between two requests.
    pub draining: CancellationToken,
    /// Cancelled when they must close at once.
    pub stopping: CancellationToken,
}

impl Gateway {
    pub fn new(options: Options, client: kube::Client, registry: &prometheus::Registry) -> anyhow::Result<Self> {
        let metrics = Metrics::new(registry)?;
        Ok(Self {
            root: RwLock::default(),
            index: Index::default(),
            secrets: Secrets::new(client.clone(), metrics.watch_errors.clone()),
            authority: Authority::default(),
            connector: Connector::new(&options)?,
            unauthenticated: [
                Limit::new(RESERVED_UNAUTHENTICATED_PER_ADDRESS, usize::MAX),
                Limit::new(MAX_UNAUTHENTICATED_PER_ADDRESS, options.max_connections),
            ],
            http2_connections: Limit::new(MAX_HTTP2_PER_SANDBOX, usize::MAX),
            connections: Limit::new(options.max_connections_per_sandbox, options.max_connections),
            draining: CancellationToken::new(),
            stopping: CancellationToken::new(),
            options,
            client,
            metrics,
        })
    }
}
