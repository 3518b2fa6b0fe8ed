//! The connection pool of one pod. No request or ticket is sent until the pod has proved that it is the sandbox.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::Body;
use http::header::HOST;
use http::{HeaderValue, Request, Response, StatusCode};
use hyper::body::Incoming;
use hyper::client::conn::TrySendError;
use hyper::client::conn::http1::{Builder, SendRequest};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use sandyard_protocol::hello::{self, Channel, Identity};
use sandyard_protocol::secrets::TicketSecret;
use sandyard_protocol::ticket::{self, KEY_TICKET_LIFETIME, Scope, Ticket};
use sandyard_protocol::{headers, tls};

use crate::auth::Proof;
use crate::index::Index;
use crate::refusal::explain;
use crate::socket::{self, MAX_BUFFER_BYTES, MAX_HEAD_BYTES};

/// For connecting and greeting. A call itself may take any time.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// A greeting with a ticket keeps the agent from agreeing to sleep for longer than this, since no `idleTimeout` is
/// under 5 s. So a request sent within it cannot race with falling asleep.
const AWAKE_FOR: Duration = Duration::from_secs(2);
const KEY_TICKET_RENEWAL: Duration = Duration::from_secs(60);
/// Shorter than the agent keeps an idle connection, so that it is never the one to close under a request.
const IDLE_TIMEOUT: Duration = Duration::from_secs(15);
const SWEEP_INTERVAL: Duration = Duration::from_secs(5);
const MAX_IDLE_CONNECTIONS: usize = 128;
const MAX_CAUSE_BYTES: usize = 200;

/// A pod and its idle connections, which close when the last request that knew of it ends.
pub struct Route {
    address: IpAddr,
    port: u16,
    pod: Box<str>,
    idle: Mutex<Vec<Connection>>,
}

struct Connection {
    sender: SendRequest<Body>,
    channel: Channel,
    secret: TicketSecret,
    key_ticket: Option<(HeaderValue, Instant)>,
    kept_awake_at: Option<Instant>,
    used_at: Instant,
    restart_cause: Option<Box<str>>,
}

/// A proven connection, which goes back to its route when dropped.
pub struct Lease {
    route: Arc<Route>,
    connection: Option<Connection>,
}

#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    #[error("cannot connect to its pod: {0}")]
    Connect(#[from] io::Error),
    #[error("its pod broke off the greeting: {}", explain(.0))]
    Greeting(#[from] hyper::Error),
    #[error("its pod has not been given the sandbox's current key")]
    Unproven,
    #[error("the TLS handshake with its pod failed")]
    Handshake,
    #[error("its pod is stopping")]
    Asleep,
}

impl PartialEq for Route {
    fn eq(&self, other: &Self) -> bool {
        self.address == other.address && self.port == other.port && self.pod == other.pod
    }
}

impl Route {
    pub fn new(address: IpAddr, port: u16, pod: &str) -> Self {
        Self { address, port, pod: pod.into(), idle: Mutex::default() }
    }

    /// An idle connection that needs no greeting.
    pub fn take_fresh(self: &Arc<Self>, must_stay_awake: bool) -> Option<Lease> {
        let connection = self.take_idle(|connection| !must_stay_awake || connection.is_kept_awake())?;
        Some(Lease { route: self.clone(), connection: Some(connection) })
    }

    /// Takes the one used last, so that those a burst left over grow old and close.
    fn take_idle(&self, suits: impl Fn(&Connection) -> bool) -> Option<Connection> {
        let mut idle = self.idle.lock();
        let position = idle.iter().rposition(|connection| connection.sender.is_ready() && suits(connection))?;
        Some(idle.remove(position))
    }

    /// A connection on which the pod has just said that it takes work.
    pub async fn acquire_connection(
        self: &Arc<Self>,
        secret: TicketSecret,
        must_stay_awake: bool,
    ) -> Result<Lease, ConnectError> {
        let connecting = async {
            let mut connection = match self.take_idle(|_| true) {
                Some(connection) if must_stay_awake => connection,
                Some(mut connection) => connection.greet(None).await.map(|()| connection)?,
                None => self.connect(secret).await?,
            };
            if must_stay_awake {
                let (ticket, sent_at) = (connection.key_ticket(), Instant::now());
                connection.greet(Some(ticket)).await?;
                connection.kept_awake_at = Some(sent_at);
            }
            Ok(Lease { route: self.clone(), connection: Some(connection) })
        };
        tokio::time::timeout(CONNECT_TIMEOUT, connecting).await.map_err(io::Error::from)?
    }

    async fn connect(&self, secret: TicketSecret) -> Result<Connection, ConnectError> {
        let (stream, channel) = tls::connect_to_agent((self.address, self.port).into(), socket::tune).await?;
        let mut builder = Builder::new();
        builder.max_buf_size(MAX_BUFFER_BYTES).max_header_size(MAX_HEAD_BYTES);
        let (sender, driver) = builder.handshake(TokioIo::new(stream)).await?;
        tokio::spawn(driver.with_upgrades());
        let mut connection = Connection {
            sender,
            channel,
            secret,
            key_ticket: None,
            kept_awake_at: None,
            used_at: Instant::now(),
            restart_cause: None,
        };
        // With no ticket: the address may belong to another pod by now.
        connection.greet(None).await?;
        Ok(connection)
    }

    fn sweep(&self) {
        let mut idle = self.idle.lock();
        idle.retain(|connection| !connection.sender.is_closed() && connection.used_at.elapsed() < IDLE_TIMEOUT);
        if idle.is_empty() {
            idle.shrink_to_fit();
        }
    }
}

impl Connection {
    fn is_kept_awake(&self) -> bool {
        self.kept_awake_at.is_some_and(|greeted| greeted.elapsed() < AWAKE_FOR)
    }

    async fn greet(&mut self, ticket: Option<HeaderValue>) -> Result<(), ConnectError> {
        let nonce = self.channel.nonce("");
        let request = Request::get(hello::PATH).header(HOST, "sandbox").header(headers::NONCE, &nonce);
        let mut request = request.body(Body::empty()).expect("a nonce is a header value");
        request.headers_mut().extend(ticket.map(|ticket| (headers::TICKET, ticket)));
        self.sender.ready().await?;
        let answer = self.sender.send_request(request).await?;
        if answer.headers().contains_key(headers::ASLEEP) {
            return Err(ConnectError::Asleep);
        }
        let proves = |proof: &HeaderValue| {
            Identity::Sandbox(&self.secret).verify(nonce.as_bytes(), &self.channel, proof.as_bytes())
        };
        if answer.status() == StatusCode::BAD_REQUEST && self.channel.certificate.is_none() {
            return Err(ConnectError::Handshake);
        }
        if answer.status() != StatusCode::NO_CONTENT || !answer.headers().get(headers::PROOF).is_some_and(proves) {
            return Err(ConnectError::Unproven);
        }
        let cause = answer.headers().get(headers::RESTART_CAUSE).and_then(|cause| cause.to_str().ok());
        self.restart_cause = cause.map(|cause| cause[..cause.len().min(MAX_CAUSE_BYTES)].into());
        Ok(self.sender.ready().await?)
    }

    fn key_ticket(&mut self) -> HeaderValue {
        if let Some((ticket, signed_at)) = &self.key_ticket
            && self.used_at.saturating_duration_since(*signed_at) < KEY_TICKET_RENEWAL
        {
            return ticket.clone();
        }
        let ticket = self.sign(&Ticket::lasting(Scope::Key, KEY_TICKET_LIFETIME, ticket::now()));
        self.key_ticket = Some((ticket.clone(), Instant::now()));
        ticket
    }

    fn sign(&self, ticket: &Ticket) -> HeaderValue {
        ticket.sign(&self.secret).try_into().expect("a ticket is a header value")
    }
}

impl Lease {
    fn connection(&mut self) -> &mut Connection {
        self.connection.as_mut().expect("it is taken only on drop")
    }

    /// Why the agent before this one ended, if its container lived on.
    pub fn restart_cause(&mut self) -> Option<Box<str>> {
        self.connection().restart_cause.clone()
    }

    /// For a pod that takes no more work. Each later request must connect, and so learns that before it is sent.
    pub fn close_all(mut self) {
        self.connection = None;
        self.route.idle.lock().clear();
    }

    /// What the agent is shown in place of the caller's credential.
    pub fn ticket_for(&mut self, proof: &Proof) -> HeaderValue {
        match proof {
            Proof::Key | Proof::FleetKey(_) => self.connection().key_ticket(),
            Proof::Ticket(ticket) => self.connection().sign(ticket),
        }
    }

    /// The error holds the request if none of it was written.
    pub fn send(
        &mut self,
        request: Request<Body>,
    ) -> impl Future<Output = Result<Response<Incoming>, TrySendError<Request<Body>>>> {
        self.connection().sender.try_send_request(request)
    }
}

impl Drop for Lease {
    /// A connection whose exchange was cut short never becomes ready again, so it is never taken.
    fn drop(&mut self) {
        let Some(mut connection) = self.connection.take().filter(|open| !open.sender.is_closed()) else { return };
        connection.used_at = Instant::now();
        let mut idle = self.route.idle.lock();
        if idle.len() >= MAX_IDLE_CONNECTIONS {
            idle.remove(0);
        }
        idle.push(connection);
    }
}

pub async fn close_idle_connections(index: &Index) {
    loop {
        tokio::time::sleep(SWEEP_INTERVAL).await;
        index.for_each(|sandbox| sandbox.route.iter().for_each(|route| route.sweep()));
    }
}
