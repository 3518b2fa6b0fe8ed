//! Carries a request to a sandbox's envd, its interpreter or one of its ports.

use std::sync::Arc;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use futures::StreamExt;
use http::header::{CONTENT_LENGTH, COOKIE, EXPECT};
use http::request::Parts;
use http::{HeaderValue, StatusCode, Uri, Version};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::upgrade::OnUpgrade;
use sandyard_protocol::e2b::{PORT_CLOSED, PREFIX};
use sandyard_protocol::ticket::{self, KEY_TICKET_LIFETIME, Scope, Ticket};
use sandyard_protocol::{credentials, headers, pod};

use super::access::{admit, find, gone};
use super::error::{Error, Result};
use super::route::{E2bRoute, FILES_PATH, Service};
use super::tokens::{ACCESS_HEADER, TRAFFIC_HEADER};
use super::{lifecycle, settings};
use crate::address::has_dot_segment;
use crate::auth::{Checker, Proof};
use crate::call::Call;
use crate::deliver::{self, Payload};
use crate::fleet::team::{Team, member};
use crate::gateway::Gateway;
use crate::hold::Intent;
use crate::index::Locator;
use crate::isolation::{self, Exposure};
use crate::origin::Origin;
use crate::proxy;
use crate::record::Record;
use crate::refusal::{Cause, Refusal};
use crate::tunnel::Tunnel;

const MAX_KEPT_BYTES: usize = 64 << 10;

pub async fn serve(
    call: &mut Call,
    origin: &Origin,
    e2b_route: E2bRoute,
    mut request: Parts,
    body: Incoming,
) -> Result<Response> {
    let (gateway, service) = (call.gateway, e2b_route.service);
    let path = e2b_route.path(&request).to_owned();
    if has_dot_segment(&path) {
        return Err(Error::invalid("the path has a . or .. segment"));
    }
    let sandbox = find(gateway, &e2b_route, &path, &request).await?;
    call.sandbox = Some(sandbox.clone());
    if let Service::Port(port) = service {
        call.preview_port = Some(port);
    }
    let Some(credential) = admit(gateway, &sandbox, service, &path, &request)? else {
        // Anyone may ask whether it runs.
        return if lifecycle::is_running(&sandbox) { Ok(StatusCode::NO_CONTENT.into_response()) } else { Err(gone()) };
    };
    call.credential = credential;
    let share = gateway.limits.request(&sandbox, credential == crate::call::NO_CREDENTIAL)?;
    call.share = Some(share);
    let sandbox =
        if lifecycle::is_running(&sandbox) { sandbox } else { Box::pin(auto_resume_sandbox(gateway, sandbox)).await? };

    let exposure = if e2b_route.host_id.is_some() { Exposure::OwnHost } else { Exposure::SharedOrigin };
    let upgrade = request.extensions.remove::<OnUpgrade>().filter(|_| proxy::asks_for_websocket(&request.headers));
    let checker = Checker::new(&gateway.keyring, &sandbox);
    if service == Service::Envd || service == Service::Interpreter {
        request.headers.remove(ACCESS_HEADER);
        request.headers.remove(headers::API_KEY);
    } else {
        credentials::strip_headers(&mut request.headers, |value| checker.recognises(value));
    }
    isolation::strip(&mut request.headers, |name| {
        proxy::is_forwarding_header(name)
            || [EXPECT, TRAFFIC_HEADER, headers::PROXY_PORT].iter().any(|unwanted| unwanted == name)
            || (exposure == Exposure::SharedOrigin && name == COOKIE)
    });
    proxy::set_forwarding_headers(
        &mut request.headers,
        call,
        origin,
        "",
        &gateway.site.host_url(origin, &sandbox.label),
    );
    let (prefix, scope) = match service {
        Service::Port(port) => {
            route_to_port(&mut request, &sandbox, port)?;
            ("", Scope::Preview(port))
        }
        _ => (PREFIX, Scope::All),
    };
    let query = request.uri.query().map_or([""; 2], |query| ["?", query]);
    request.uri = Uri::try_from([prefix, &path, query[0], query[1]].concat()).map_err(Error::invalid)?;
    request.version = Version::HTTP_11;
    if upgrade.is_some() {
        proxy::insert_websocket_upgrade(&mut request.headers);
    }

    let proof = Proof::Ticket(Ticket::lasting(scope, KEY_TICKET_LIFETIME, ticket::now()));
    let is_message = prefix == PREFIX && path != FILES_PATH && !path.ends_with("/StreamInput");
    let payload = if is_message { read_message(body).await? } else { Payload::read(Body::new(body)).await? };
    let sending = deliver::send(call, sandbox.clone(), Intent::Use, Some(&proof), request, payload);
    let mut response = tokio::select! {
        biased;
        answer = sending => answer.map_err(|refusal| undelivered(gateway, &sandbox, refusal))?,
        () = stopped(gateway, sandbox.clone()) => return Err(gone()),
    };
    if response.status() == StatusCode::BAD_GATEWAY && response.headers().contains_key(PORT_CLOSED) {
        return Ok(port_closed(&sandbox, call.preview_port));
    } else if response.status().is_redirection() && !matches!(service, Service::Port(_)) {
        // A client would take its token along. Neither envd nor the interpreter redirects.
        response.headers_mut().remove(http::header::LOCATION);
    }
    isolation::sanitize_response(response.headers_mut(), exposure);
    *response.version_mut() = Version::HTTP_11;
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        let unasked = || Error::new(Cause::BadGateway, "the sandbox switched protocols unasked");
        call.tunnel = Some(Tunnel::new(upgrade.ok_or_else(unasked)?, hyper::upgrade::on(&mut response), Some(proof)));
        proxy::insert_websocket_upgrade(response.headers_mut());
    } else if !response.headers().contains_key(CONTENT_LENGTH) && response.status() == StatusCode::OK {
        return Ok(response.map(|body| abort_body_when(body, stopped(gateway, sandbox))));
    }
    Ok(response.map(Body::new))
}

fn port_closed(sandbox: &Record, port: Option<u16>) -> Response {
    let mut body = Error::new(Cause::BadGateway, "The sandbox is running but port is not open").to_json();
    (body["sandboxId"], body["port"]) = (settings::of(sandbox).id.as_ref().into(), port.into());
    (StatusCode::BAD_GATEWAY, axum::Extension(Cause::BadGateway), axum::Json(body)).into_response()
}

/// Resumes a paused sandbox that has `autoResume`.
async fn auto_resume_sandbox(gateway: &'static Gateway, sandbox: Arc<Record>) -> Result<Arc<Record>> {
    let settings = settings::of(&sandbox);
    let dropped_memory = settings.pause.as_ref().is_some_and(|pause| pause.keep_processes == Some(false));
    if !settings.config.auto_resume || dropped_memory || (sandbox.suspended && !sandbox.paused) {
        return Err(gone());
    }
    let fleet = gateway.fleet.as_ref().expect("only the fleet has E2B sandboxes");
    let team = Team::new(gateway, fleet, member(&sandbox).team.as_ref().into());
    lifecycle::resume(&team, sandbox).await.map_err(|error| match error.cause {
        Cause::NotFound => gone(),
        _ => error,
    })
}

fn route_to_port(request: &mut Parts, sandbox: &Record, port: u16) -> Result<()> {
    if port == pod::CONTROL_PORT {
        return Err(Error::new(Cause::Forbidden, format!("port {port} is the agent's own; serve on another port")));
    }
    request.headers.insert(headers::PROXY_PORT, port.into());
    if let Some(mask) = &settings::of(sandbox).config.mask_request_host {
        // The agent gives the app this as its Host.
        let host = HeaderValue::try_from(mask.replace("${PORT}", &port.to_string())).map_err(Error::invalid)?;
        request.headers.insert(headers::FORWARDED_HOST, host);
    }
    Ok(())
}

/// The SDKs send even a small message with no length. Read whole, it saves greeting the pod before each call.
async fn read_message(body: Incoming) -> Result<Payload> {
    let (mut chunks, mut start) = (body.into_data_stream(), Vec::new());
    while let Some(chunk) = chunks.next().await {
        start.extend_from_slice(&chunk.map_err(Error::invalid)?);
        if start.len() > MAX_KEPT_BYTES {
            let whole = futures::stream::iter([Ok(bytes::Bytes::from(start))]).chain(chunks);
            return Ok(Payload::Streamed(Body::from_stream(whole)));
        }
    }
    Ok(Payload::Kept(start.into()))
}

fn undelivered(gateway: &Gateway, sandbox: &Record, refusal: Refusal) -> Error {
    let now = gateway.index.get(Locator::Key(&sandbox.key));
    if has_stopped(sandbox, now.as_deref()) { gone() } else { refusal.into() }
}

fn has_stopped(before: &Record, now: Option<&Record>) -> bool {
    now.is_none_or(|now| now.uid != before.uid || now.e2b.is_none() || !lifecycle::is_running(now))
}

/// Completes when the sandbox is killed or paused. Its pod would leave a caller waiting.
async fn stopped(gateway: &'static Gateway, sandbox: Arc<Record>) {
    gateway.index.wait(Locator::Key(&sandbox.key), |now| has_stopped(&sandbox, now)).await;
}

/// The body breaks off with an error, so that a client does not take it for whole.
fn abort_body_when(body: Incoming, end: impl Future<Output = ()> + Send + 'static) -> Body {
    let state = Some((body.into_data_stream(), Box::pin(end)));
    Body::from_stream(futures::stream::unfold(state, |state| async {
        let (mut chunks, mut end) = state?;
        tokio::select! {
            biased;
            () = &mut end => Some((Err(axum::BoxError::from("the sandbox has stopped")), None)),
            chunk = chunks.next() => Some((chunk?.map_err(Into::into), Some((chunks, end)))),
        }
    }))
}
