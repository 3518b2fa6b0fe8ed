//! One request and its answer: the check of its host, and the headers that are added.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use http::header::{CONNECTION, CONTENT_LENGTH, CONTENT_TYPE, HOST, PROXY_AUTHORIZATION, TRANSFER_ENCODING, UPGRADE};
use http::{HeaderValue, Method, Request, Response, StatusCode, Version};
use http_body_util::{Either, Full};
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use sandyard_protocol::egress::name;
use sandyard_protocol::egress::tunnel::Outcome;

use super::Link;
use crate::refusal::Refusal;
use crate::session::Session;

type Body = Either<Incoming, Full<Bytes>>;

pub enum Sender {
    Http1(tokio::sync::Mutex<http1::SendRequest<Incoming>>),
    Http2(http2::SendRequest<Incoming>),
}

pub struct Exchange {
    session: Arc<Session>,
    link: Link,
    sender: Sender,
    is_upgrading: AtomicBool,
    upgraded: Mutex<Option<(OnUpgrade, OnUpgrade)>>,
}

impl Exchange {
    pub(super) fn new(session: Arc<Session>, link: Link, sender: Sender) -> Self {
        Self { session, link, sender, is_upgrading: AtomicBool::new(false), upgraded: Mutex::default() }
    }

    pub fn is_upgrading(&self) -> bool {
        self.is_upgrading.load(Ordering::Relaxed)
    }

    /// An error closes the connection with no answer, as the server did, so that the program's own retries apply.
    pub async fn answer(self: Arc<Self>, mut request: Request<Incoming>) -> hyper::Result<Response<Body>> {
        let prepared = self.prepare(&mut request).await;
        let outcome = prepared.as_ref().map_or_else(|refusal| refusal.outcome, |()| Outcome::Allowed);
        self.session.requests.fetch_add(1, Ordering::Relaxed);
        self.session.gateway.metrics.requests.with_label_values(&[outcome.as_str()]).inc();
        if let Err(refusal) = prepared {
            return Ok(self.refuse(refusal));
        }
        let program = request.headers().contains_key(UPGRADE).then(|| hyper::upgrade::on(&mut request));
        self.is_upgrading.store(program.is_some(), Ordering::Relaxed);
        let mut response = match &self.sender {
            Sender::Http2(sender) => sender.clone().send_request(request).await?,
            Sender::Http1(sender) => {
                let mut sender = sender.lock().await;
                sender.ready().await?;
                sender.send_request(request).await?
            }
        };
        match program.filter(|_| response.status() == StatusCode::SWITCHING_PROTOCOLS) {
            Some(program) => *self.upgraded.lock() = Some((program, hyper::upgrade::on(&mut response))),
            None => self.is_upgrading.store(false, Ordering::Relaxed),
        }
        Ok(response.map(Either::Left))
    }

    /// Carries the WebSocket, or its like, that the last request opened.
    pub async fn relay_upgraded(&self) {
        let upgraded = self.upgraded.lock().take();
        if let Some((program, server)) = upgraded
            && let Ok((program, server)) = tokio::try_join!(program, server)
        {
            let _ = tokio::io::copy_bidirectional(&mut TokioIo::new(program), &mut TokioIo::new(server)).await;
        }
    }

    async fn prepare(&self, request: &mut Request<Incoming>) -> Result<(), Refusal> {
        let (session, link) = (&*self.session, &self.link);
        self.check_host(request)?;
        let record = link.route.record.borrow().clone();
        let headers = record.rules.headers(&session.target, link.route.destination, link.over_tls);
        // The answer to TRACE is the request, with whatever was added to it.
        let would_echo = request.method() == Method::TRACE && (!headers.is_empty() || link.forwarding.is_some());
        if would_echo || request.method() == Method::CONNECT {
            let message =
                format!("The sandbox's network rules block {} requests to {}.", request.method(), session.target);
            return Err(Refusal::blocked("method", message));
        }
        let added = session.gateway.secrets.render(&session.namespace, headers).await?;
        if (request.version() == Version::HTTP_2) != link.is_http2
            || (!link.is_http2 && self.normalize_http1(request).is_none())
        {
            return Err(session.wrong_protocol());
        }
        for (name, value) in added {
            request.headers_mut().insert(name, value);
        }
        Ok(())
    }

    fn check_host(&self, request: &Request<Incoming>) -> Result<(), Refusal> {
        let target = &self.session.target;
        let headers = request.headers().get_all(HOST).into_iter().map(|value| value.to_str().unwrap_or_default());
        for authority in request.uri().authority().map(|it| it.as_str()).into_iter().chain(headers) {
            let port = authority.rsplit_once(':').filter(|(_, port)| port.bytes().all(|byte| byte.is_ascii_digit()));
            let named = name::normalize(port.map_or(authority, |(host, _)| host));
            if named.as_ref() != Some(&target.host) {
                let named = named.unwrap_or_else(|| "something that is not a host name".into());
                let remedy = "Connect to each host by its own name in network.allow.";
                let message = format!("The sandbox's network rules block a request to {target} for {named}. {remedy}");
                return Err(Refusal::blocked("host", message));
            }
            // A front end may choose among its servers by the port.
            if port.is_some_and(|(_, port)| port.parse() != Ok(target.port)) {
                let message =
                    format!("The sandbox's network rules block a request to {target} that names another port.");
                return Err(Refusal::blocked("host", message));
            }
        }
        let is_named = request.uri().authority().is_some() || !self.link.is_http2;
        if is_named { Ok(()) } else { Err(self.session.wrong_protocol()) }
    }

    /// Makes an HTTP/1 request unambiguous, and prevents an upgrade to a protocol whose host names the gateway cannot
    /// see.
    fn normalize_http1(&self, request: &mut Request<Incoming>) -> Option<()> {
        let host = &self.session.target.host;
        let path = request.uri().path_and_query().map_or("/", |path| path.as_str());
        *request.uri_mut() = match &self.link.forwarding {
            Some(_) if path.starts_with('/') => format!("http://{host}{path}").parse().ok()?,
            None if path.starts_with('/') || path == "*" => path.parse().ok()?,
            _ => return None,
        };
        let headers = request.headers_mut();
        headers.entry(HOST).or_insert(HeaderValue::try_from(host).ok()?);
        if headers.contains_key(TRANSFER_ENCODING) {
            headers.remove(CONTENT_LENGTH);
        }
        let is_http = |value: &HeaderValue| {
            let value = String::from_utf8_lossy(value.as_bytes()).to_ascii_lowercase();
            ["h2", "http/", "tls"].iter().any(|protocol| value.contains(protocol))
        };
        if headers.get_all(UPGRADE).iter().any(is_http) {
            headers.remove(UPGRADE);
            headers.remove(CONNECTION);
            headers.remove("http2-settings");
        }
        if let Some(authorization) = self.link.forwarding.as_ref().and_then(|it| it.authorization.as_ref()) {
            headers.insert(PROXY_AUTHORIZATION, authorization.try_into().ok()?);
        }
        Some(())
    }

    fn refuse(&self, refusal: Refusal) -> Response<Body> {
        let mut response = Response::new(Either::Right(Full::from(format!("{}\n", refusal.message))));
        *response.status_mut() =
            if refusal.outcome == Outcome::Blocked { StatusCode::FORBIDDEN } else { StatusCode::BAD_GATEWAY };
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
        *self.session.refusal.lock() = Some(refusal);
        response
    }
}
