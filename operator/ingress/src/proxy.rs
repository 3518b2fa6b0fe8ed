//! Carries one request into a sandbox, with a ticket in place of the caller's credential, and its answer back.

use std::sync::Arc;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use http::header::{CONNECTION, COOKIE, EXPECT, HOST, LOCATION, REFERER, UPGRADE};
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, Uri, Version};
use hyper::body::{Body as _, Incoming};
use hyper::upgrade::OnUpgrade;
use percent_encoding::percent_decode;
use sandyard_protocol::credentials::{self, KEY_PARAMETER, Source, split_ticket_prefix};
use sandyard_protocol::ticket::Scope;
use sandyard_protocol::{cookie, headers, hello, paths, pod};

use crate::address::{HostLabel, SandboxPath, parse_port, port_in_path, with_one_slash};
use crate::auth::{AuthRequest, Checker, Proof};
use crate::call::Call;
use crate::deliver::{self, Payload};
use crate::hold::{self, Intent};
use crate::index::Locator;
use crate::isolation::{self, Exposure};
use crate::origin::{FORWARDED_FOR, Origin};
use crate::pages;
use crate::record::Record;
use crate::refusal::{Cause, Refusal};
use crate::tool_name::Observed;
use crate::trace::SHARED_BASE;
use crate::tunnel::Tunnel;

const SERVICE_WORKER: HeaderName = HeaderName::from_static("service-worker");
const MCP_PATHS: [&str; 4] = ["/mcp", "/mcp/", "/v1/mcp", "/v1/mcp/"];
/// It needs a credential, but a scrape is no use of the sandbox.
const METRICS_PATH: &str = "/metrics";

#[derive(Clone, Copy)]
pub enum AddressForm<'a> {
    SharedPath(SandboxPath<'a>),
    OwnHost(HostLabel<'a>),
}

pub async fn serve(
    call: &mut Call,
    origin: &Origin,
    routing: AddressForm<'_>,
    uri: &Uri,
    mut request: Parts,
    body: Incoming,
) -> Result<Response, Refusal> {
    let gateway = call.gateway;
    let (locator, exposure, base, rest) = match routing {
        AddressForm::SharedPath(SandboxPath { key, rest }) => {
            (Locator::Key(key), Exposure::SharedOrigin, &uri.path()[..SandboxPath::ROOT.len() + key.len()], rest)
        }
        AddressForm::OwnHost(label) => (Locator::Id(label.id), Exposure::OwnHost, "", uri.path()),
    };
    if let Some(trace) = &mut call.trace {
        trace.set_route(if exposure == Exposure::SharedOrigin { SHARED_BASE } else { "" }, "/{*path}");
    }
    if exposure == Exposure::SharedOrigin {
        if request.method == Method::OPTIONS
            && let Some(answer) = isolation::preflight(&request.headers)
        {
            return Ok((StatusCode::NO_CONTENT, answer).into_response());
        }
        if request.headers.contains_key(SERVICE_WORKER) {
            return Err(Refusal::new(Cause::Forbidden, "a service worker needs the sandbox's own host"));
        }
    }
    let (path_ticket, path) = split_ticket_prefix(rest);
    let path = if path_ticket.is_some() { with_one_slash(path) } else { path };
    let has_credential = || credentials::candidates(&request.headers, uri.query(), path_ticket).next().is_some();
    let sandbox = hold::find(gateway, locator, has_credential).await?;
    call.sandbox = Some(sandbox.clone());

    let port = picked_port(routing, &sandbox, &request.headers)?;
    call.preview_port = port.or_else(|| port_in_path(path));
    let own_host = (exposure == Exposure::OwnHost).then_some(origin.host.as_str());
    let wanted = AuthRequest { path, path_ticket, port, own_host };
    let checker = Checker::new(&gateway.keyring, &sandbox);
    let is_public = paths::is_public(&request.method, path, port);
    let is_viewer = || [Scope::Desktop, Scope::Terminal].iter().any(|scope| scope.allows(path, None));
    let host_url = gateway.site.host_url(origin, &sandbox.label);
    let grant = match checker.admit(&request, &wanted) {
        Ok(grant) => Some(grant),
        // A sandbox with no pod cannot serve a viewer's page, and a good credential would wake it.
        Err(_) if is_public && (sandbox.route.is_some() || !is_viewer()) => None,
        Err(denial) => {
            let own_url = own_host.is_none().then(|| [&host_url, path].concat());
            let fleet_url = sandbox.member.is_some().then(|| gateway.site.root_url(origin));
            return Err(pages::deny(denial, own_url, fleet_url));
        }
    };
    if let Some(grant) = &grant {
        call.credential = grant.kind();
        if let Proof::FleetKey(team) = &grant.proof {
            call.team = Some(team.clone());
        }
        let answer = match own_host.is_some() && request.method == Method::POST && path == pages::SIGN_IN_PATH {
            true => pages::sign_in(origin, &wanted, grant, &checker),
            false => pages::redirect(&request, origin, base, &wanted, grant, &checker),
        };
        if let Some(answer) = answer {
            return Ok(answer);
        }
    }
    if call.preview_port == Some(pod::CONTROL_PORT) || (port.is_none() && path == hello::PATH) {
        return Err(Refusal::new(Cause::Forbidden, "this address is for the operator alone"));
    }

    let intent = match &grant {
        None => Intent::Anonymous,
        Some(_) if (is_public && !is_viewer()) || (port.is_none() && path == METRICS_PATH) => Intent::Probe,
        Some(_) => Intent::Use,
    };
    call.share = Some(gateway.limits.request(&sandbox, grant.is_none())?);

    let is_preview = call.preview_port.is_some();
    let carried_key = remove_credentials(&mut request, path, |value| !is_preview || checker.recognises(value))?;
    let upgrade = request.extensions.remove::<OnUpgrade>().filter(|_| asks_for_websocket(&request.headers));
    let prefix =
        [origin.prefix.as_str(), base, path_ticket.map_or("", |_| "/t/"), path_ticket.unwrap_or_default()].concat();
    isolation::strip(&mut request.headers, |name| {
        is_forwarding_header(name) || name == EXPECT || (own_host.is_none() && name == COOKIE)
    });
    set_forwarding_headers(&mut request.headers, call, origin, &prefix, &host_url);
    request.headers.extend(port.map(|port| (headers::PROXY_PORT, port.into())));
    if upgrade.is_some() {
        insert_websocket_upgrade(&mut request.headers);
    }
    let body = if grant.is_none() {
        request.headers.remove(http::header::CONTENT_LENGTH);
        Body::empty()
    } else if body.is_end_stream() {
        Body::empty()
    } else if (gateway.options.audit_log || call.trace.is_some()) && !is_preview && MCP_PATHS.contains(&path) {
        Body::new(Observed::new(body, call.tool.insert(Arc::default()).clone()))
    } else {
        Body::new(body)
    };
    request.version = Version::HTTP_11;

    let proof = grant.as_ref().map(|grant| &grant.proof);
    let payload = Payload::read(body).await?;
    let mut response = deliver::send(call, sandbox.clone(), intent, proof, request, payload).await?;

    if carried_key && response.status().is_redirection() {
        let (from, home) = (origin.url(uri.path()), origin.url(base));
        let port_url = call.preview_port.map(|port| host_url.replacen("://", &format!("://{port}-"), 1));
        let bases = [&*home, &host_url, port_url.as_deref().unwrap_or(&host_url)];
        let stays = |location| isolation::stays_within(location, &from, &bases);
        if !response.headers().get_all(LOCATION).iter().all(stays) {
            return Err(Refusal::new(Cause::BadGateway, "the sandbox redirected to an address outside itself")
                .hint("a client would send its key there; use a ticket in the URL to follow such redirects"));
        }
    }
    isolation::sanitize_response(response.headers_mut(), exposure);
    if grant.as_ref().is_some_and(|grant| grant.source == Source::Cookie) {
        cookie::block_sibling_origins(response.headers_mut());
    }
    *response.version_mut() = Version::HTTP_11;
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        let unasked = || Refusal::new(Cause::BadGateway, "the sandbox switched protocols unasked");
        call.tunnel =
            Some(Tunnel::new(upgrade.ok_or_else(unasked)?, hyper::upgrade::on(&mut response), proof.cloned()));
        insert_websocket_upgrade(response.headers_mut());
    }
    Ok(response.map(Body::new))
}

/// The port that the host name picks, or else the header.
fn picked_port(routing: AddressForm<'_>, sandbox: &Record, request: &HeaderMap) -> Result<Option<u16>, Refusal> {
    if let AddressForm::OwnHost(label) = routing
        && let Some(port) = label.port(&sandbox.label)
    {
        return Ok(Some(port));
    }
    let invalid = || Refusal::bad_request(format!("{} is not a port from 1 to 65535", headers::PROXY_PORT));
    let port = |value: &HeaderValue| value.to_str().ok().and_then(parse_port).ok_or_else(invalid);
    request.get(headers::PROXY_PORT).map(port).transpose()
}

/// Points the request at `path`, without what `is_ours` picks. Says whether something that can hold a key went:
/// on a redirect, clients repeat their headers, and name the URL that they came from in `Referer`.
fn remove_credentials(request: &mut Parts, path: &str, is_ours: impl Fn(&str) -> bool) -> Result<bool, Refusal> {
    let key_in_header = credentials::strip_headers(&mut request.headers, &is_ours);
    let names_key = |page: &HeaderValue| percent_decode(page.as_bytes()).decode_utf8_lossy().contains(KEY_PARAMETER);
    if request.headers.get_all(REFERER).iter().any(names_key) {
        request.headers.remove(REFERER);
    }
    let key_in_query = url::form_urlencoded::parse(request.uri.query().unwrap_or_default().as_bytes())
        .any(|(name, value)| name == KEY_PARAMETER && is_ours(&value));
    let target = match request.uri.query().map(|query| credentials::strip_query(query, &is_ours)) {
        Some(query) if !query.is_empty() => Uri::try_from([path, "?", &query].concat()),
        _ => Uri::try_from(path),
    };
    request.uri = target.map_err(Refusal::bad_request)?;
    Ok(key_in_query || key_in_header)
}

/// Headers that the agent and previewed apps believe, and that only the ingress may set.
pub fn is_forwarding_header(name: &str) -> bool {
    matches!(name, "forwarded" | "x-real-ip") || name.starts_with("x-forwarded-") || name.starts_with("x-sandyard-")
}

/// Tells the agent how the caller reaches it, so that the URLs it hands out work as given.
pub fn set_forwarding_headers(request: &mut HeaderMap, call: &Call, origin: &Origin, prefix: &str, host_url: &str) {
    // The three values share one allocation.
    let mut texts = Bytes::from([origin.host.as_str(), prefix, host_url].concat());
    let [host, prefix, host_url] = [origin.host.len(), prefix.len(), host_url.len()].map(|length| {
        HeaderValue::from_maybe_shared(texts.split_to(length)).expect("it is made of a checked host and path")
    });
    request.insert(HOST, host.clone());
    request.insert(headers::FORWARDED_HOST, host);
    request.insert(headers::FORWARDED_PROTO, HeaderValue::from_static(origin.scheme()));
    if !prefix.is_empty() {
        request.insert(headers::FORWARDED_PREFIX, prefix);
    }
    request.insert(FORWARDED_FOR, call.peer.describe(call.client));
    request.insert(headers::HOST_URL, host_url);
    request.insert(headers::REQUEST_ID, call.request_id.clone());
}

/// No other protocol is passed on: its traffic would escape the checks on requests and answers.
pub fn asks_for_websocket(request: &HeaderMap) -> bool {
    request.get(UPGRADE).is_some_and(|protocol| protocol.as_bytes().eq_ignore_ascii_case(b"websocket"))
}

pub fn insert_websocket_upgrade(headers: &mut HeaderMap) {
    headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
    headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
}
