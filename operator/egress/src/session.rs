//! One connection of one program, from its credential to its line in the log.

use std::net::IpAddr;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sandyard_protocol::egress::tunnel::{self, Answer, Challenge, Open, Outcome, Proof};
use sandyard_protocol::egress::{name, relay};
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::gateway::Gateway;
use crate::index::{Record, Subscription};
use crate::limits::Exceeded;
use crate::refusal::Refusal;
use crate::rules::{Destination, Target};
use crate::sniff::{Protocol, classify};
use crate::upstream::Upstream;
use crate::{raw, requests};

const OPEN_TIMEOUT: Duration = Duration::from_secs(10);
/// How far the watch may be behind the agent.
const WATCH_LAG: Duration = Duration::from_secs(3);
/// How long the agent has to read a refusal. Closing sooner, with its bytes unread, could destroy that.
const REFUSAL_LINGER: Duration = Duration::from_secs(2);
/// A program that sends part of a line and then waits for an answer does not speak HTTP.
const PARTIAL_LINE_TIMEOUT: Duration = Duration::from_millis(250);
/// How long a server on a web port has to show, by speaking first, that it is no web server.
const GREETING_TIMEOUT: Duration = Duration::from_secs(2);
const WEB_PORTS: [u16; 2] = [80, 443];
const HTTP2_SETTINGS_FRAME: u8 = 4;

pub struct Session {
    pub gateway: &'static Gateway,
    pub namespace: String,
    pub target: Target,
    pub sent: AtomicU64,
    pub received: AtomicU64,
    pub requests: AtomicU64,
    /// The latest refusal after the agent was answered, such as that of one request.
    pub refusal: Mutex<Option<Refusal>>,
    /// Whether TLS is passed on unread, so that no header can be added.
    is_opaque_tls: AtomicBool,
    protocol: OnceLock<&'static str>,
    destination: OnceLock<Destination>,
}

/// An admitted connection: the sandbox's rules as they change, and where it leads.
pub struct Route {
    pub record: Subscription,
    pub destination: Destination,
}

pub async fn serve(gateway: &'static Gateway, agent: TcpStream, peer: IpAddr) {
    let Some(unauthenticated) = gateway.unauthenticated.iter().find_map(|limit| limit.acquire(peer).ok()) else {
        return gateway.metrics.connections.with_label_values(&["blocked", "too_many_unchecked"]).inc();
    };
    let (started, challenge) = (Instant::now(), Challenge::random());
    let opening = async {
        relay::tune(&agent)?;
        tunnel::send(&agent, &challenge).await?;
        std::io::Result::Ok((tunnel::receive::<Open>(&agent).await?, tunnel::receive::<Proof>(&agent).await?))
    };
    let Ok(Ok((open, proof))) = timeout(OPEN_TIMEOUT, opening).await else { return };
    let Some(host) = name::normalize(&open.host) else { return };
    let session = Arc::new(Session {
        gateway,
        namespace: open.namespace.clone(),
        target: Target { host, port: open.port.unwrap_or(0) },
        sent: AtomicU64::new(0),
        received: AtomicU64::new(0),
        requests: AtomicU64::new(0),
        refusal: Mutex::default(),
        is_opaque_tls: AtomicBool::new(false),
        protocol: OnceLock::new(),
        destination: OnceLock::new(),
    });
    // A relay takes the socket once it has answered the agent.
    let mut agent = Some(agent);
    let mut unauthenticated = Some(unauthenticated);
    let carry = async {
        let record = session.admit(&open, &challenge, &proof).await?;
        let uid = record.borrow().uid.clone();
        let _permit = gateway.connections.acquire(uid).map_err(over_limit)?;
        unauthenticated = None;
        session.connect_and_relay(record, &mut agent).await
    };
    let stopped = || Err(Refusal::failed("stopping", "The gateway is stopping. Try again."));
    let outcome = gateway.stopping.run_until_cancelled(carry).await.unwrap_or_else(stopped);
    session.log(&open.sandbox, outcome.as_ref().err(), started);
    if let (Err(refusal), Some(mut agent)) = (outcome, agent) {
        let refuse = async {
            tunnel::send(&agent, &refusal.answer()).await?;
            tokio::io::copy(&mut agent, &mut tokio::io::sink()).await
        };
        let _ = timeout(REFUSAL_LINGER, refuse).await;
    }
    drop(unauthenticated);
}

impl Session {
    async fn admit(&self, open: &Open, challenge: &Challenge, proof: &Proof) -> Result<Subscription, Refusal> {
        let Gateway { index, root, .. } = self.gateway;
        let key = (open.namespace.clone(), open.sandbox.clone());
        let is_caller =
            |it: &Record| root.read().as_ref().is_some_and(|root| it.caller().verify(root, open, challenge, proof));
        let fits = |record: &Record| (open.port.is_none() || record.rules.covers(&self.target)) && is_caller(record);
        let missing_rule = || Refusal::blocked("no_rule", tunnel::missing_rule(&self.target.host, open.port));
        match index.wait_for(&key, WATCH_LAG, fits).await {
            Some(record) if open.port.is_some() => Ok(record),
            _ if index.get(&key).is_some_and(|record| is_caller(&record.borrow())) => Err(missing_rule()),
            _ => Err(Refusal::blocked("credential", "The gateway knows of no host rules for this sandbox and pod.")),
        }
    }

    async fn connect_and_relay(
        self: &Arc<Self>,
        record: Subscription,
        agent: &mut Option<TcpStream>,
    ) -> Result<(), Refusal> {
        let _open = GaugeGuard::new(&self.gateway.metrics.open_connections);
        let first = record.borrow().clone();
        let upstream = self.gateway.connector.connect(&first.rules, &self.target).await?;
        let destination = *self.destination.get_or_init(|| upstream.destination);
        tokio::select! {
            biased;
            () = self.revoked(first, record.clone(), destination) => {
                let message = format!("The sandbox's network rules changed, which ended its connection to {}.", self.target);
                Err(Refusal::blocked("revoked", message))
            }
            outcome = self.relay(Route { record: record.clone(), destination }, agent, upstream) => outcome,
        }
    }

    /// Completes when the connection could not be opened now as it was then.
    async fn revoked(&self, mut before: Arc<Record>, mut record: Subscription, destination: Destination) {
        loop {
            let now = record.borrow_and_update().clone();
            let [old, new] = [&before, &now].map(|record| record.rules.headers(&self.target, destination, true));
            // An open stream would keep the rights of a header that is gone, and unread TLS cannot gain one.
            let headers_differ = old.iter().any(|header| !new.contains(header))
                || (old != new && self.is_opaque_tls.load(Ordering::Relaxed));
            let is_same_pod = (&now.uid, &now.pod_name) == (&before.uid, &before.pod_name);
            if headers_differ || !is_same_pod || !now.rules.admits(&self.target, destination) {
                return;
            }
            before = now;
            let _ = record.changed().await;
        }
    }

    async fn relay(
        self: &Arc<Self>,
        route: Route,
        agent: &mut Option<TcpStream>,
        upstream: Upstream,
    ) -> Result<(), Refusal> {
        let Some(stream) = agent.as_mut() else { return Ok(()) };
        let is_web_port = WEB_PORTS.contains(&self.target.port);
        let (opening, bytes) = sniff_protocol(stream, &upstream.stream, is_web_port).await;
        let record = route.record.borrow().clone();
        let has_headers = !record.rules.headers(&self.target, route.destination, true).is_empty();
        let protocol = match &opening {
            Protocol::Http { is_http2 } => {
                let _ = self.protocol.set("http");
                return requests::plain(self, route, agent, bytes, upstream, *is_http2).await;
            }
            _ if upstream.forwarding.is_some() => return Err(self.wrong_protocol()),
            Protocol::Tls { server_name, alpn } => {
                self.check_server_name(server_name.as_deref())?;
                if has_headers && let Some(alpn) = requests::http_protocols(alpn) {
                    let _ = self.protocol.set("https");
                    return requests::decrypted(self, route, agent, bytes, upstream.stream, alpn).await;
                }
                self.is_opaque_tls.store(true, Ordering::Relaxed);
                "tls"
            }
            Protocol::Other
                if is_web_port
                    && timeout(GREETING_TIMEOUT, server_speaks_first(&upstream.stream)).await != Ok(true) =>
            {
                return Err(self.wrong_protocol());
            }
            Protocol::Other | Protocol::PartialTls | Protocol::PartialText => "tcp",
        };
        let _ = self.protocol.set(protocol);
        let Some(agent) = accept(agent, None).await else { return Ok(()) };
        raw::relay(self, agent, upstream.stream, opening, bytes).await
    }

    pub fn check_server_name(&self, given: Option<&str>) -> Result<(), Refusal> {
        if given == Some(&self.target.host) {
            return Ok(());
        }
        let message = format!(
            "The sandbox's network rules block TLS to {} that names {}. Connect to each host by its own name in network.allow.",
            self.target,
            given.unwrap_or("no host")
        );
        Err(Refusal::blocked("server_name", message))
    }

    pub fn wrong_protocol(&self) -> Refusal {
        let message =
            format!("The sandbox's network rules block a protocol to {} whose host cannot be checked.", self.target);
        Refusal::blocked("protocol", message)
    }

    fn log(&self, sandbox: &str, refusal: Option<&Refusal>, started: Instant) {
        let refusal = refusal.cloned().or_else(|| self.refusal.lock().take());
        let (outcome, reason) = refusal.as_ref().map_or((Outcome::Allowed, "ok"), |it| (it.outcome, it.reason));
        let [sent, received, requests] =
            [&self.sent, &self.received, &self.requests].map(|it| it.load(Ordering::Relaxed));
        let metrics = &self.gateway.metrics;
        metrics.connections.with_label_values(&[outcome.as_str(), reason]).inc();
        metrics.bytes.with_label_values(&["sent"]).inc_by(sent);
        metrics.bytes.with_label_values(&["received"]).inc_by(received);
        let address = self.destination.get().map(|it| it.address().map_or("proxy".to_owned(), |it| it.to_string()));
        tracing::info!(
            target: "audit",
            namespace = self.namespace,
            sandbox,
            host = self.target.host,
            port = (self.target.port != 0).then_some(self.target.port),
            address,
            protocol = self.protocol.get().copied(),
            outcome = outcome.as_str(),
            reason,
            detail = refusal.as_ref().map(|it| it.message.as_str()),
            requests,
            sent,
            received,
            ms = started.elapsed().as_millis() as u64,
            "connection"
        );
    }
}

/// Tells the agent that its connection is allowed, and takes its socket. `None` if it has gone.
pub async fn accept(agent: &mut Option<TcpStream>, message: Option<String>) -> Option<TcpStream> {
    let agent = agent.take()?;
    tunnel::send(&agent, &Answer { outcome: Outcome::Allowed, message }).await.ok()?;
    Some(agent)
}

/// Reads until the protocol is known, or until it is the server's turn to speak.
async fn sniff_protocol(agent: &mut TcpStream, server: &TcpStream, is_web_port: bool) -> (Protocol, Vec<u8>) {
    let mut bytes = Vec::with_capacity(4096);
    loop {
        let opening = classify(&bytes);
        if !matches!(opening, Protocol::PartialTls | Protocol::PartialText) {
            return (opening, bytes);
        }
        let is_silent = bytes.is_empty();
        let may_stall = !is_silent && !is_web_port && opening == Protocol::PartialText;
        let has_more = tokio::select! {
            biased;
            read = agent.read_buf(&mut bytes) => read.is_ok_and(|length| length > 0),
            _ = server_speaks_first(server), if is_silent => false,
            () = tokio::time::sleep(PARTIAL_LINE_TIMEOUT), if may_stall => false,
        };
        if !has_more {
            return (opening, bytes);
        }
    }
}

/// True when the server sends first, and false when it hangs up. The SETTINGS frame of HTTP/2 does not count.
async fn server_speaks_first(server: &TcpStream) -> bool {
    let mut start = [0; 4];
    let length = server.peek(&mut start).await.unwrap_or(0);
    if matches!(start, [0, 0, _, HTTP2_SETTINGS_FRAME]) {
        std::future::pending::<()>().await;
    }
    length > 0
}

fn over_limit(exceeded: Exceeded) -> Refusal {
    match exceeded {
        Exceeded::Each(limit) => Refusal::blocked(
            "sandbox_limit",
            format!(
                "The sandbox is at its limit of {limit} connections to one gateway (egress.maxConnectionsPerSandbox)."
            ),
        ),
        Exceeded::All(limit) => Refusal::blocked(
            "gateway_limit",
            format!("The gateway is at its limit of {limit} connections (egress.maxConnections). Try again."),
        ),
    }
}

struct GaugeGuard<'a>(&'a prometheus::IntGauge);

impl<'a> GaugeGuard<'a> {
    fn new(gauge: &'a prometheus::IntGauge) -> Self {
        gauge.inc();
        Self(gauge)
    }
}

impl Drop for GaugeGuard<'_> {
    fn drop(&mut self) {
        self.0.dec();
    }
}
