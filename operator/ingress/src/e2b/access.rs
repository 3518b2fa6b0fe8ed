//! Which sandbox a request is for, and whether it is authorized. An unauthenticated request never reaches a pod.

use std::sync::Arc;
use std::time::Duration;

use http::request::Parts;
use http::{HeaderName, StatusCode};
use k8s_openapi::jiff::Timestamp;
use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::error::{Error, Result};
use super::route::{E2bRoute, FILES_PATH, HEALTH_PATH, SANDBOX_ID, Service};
use super::tokens::{self, ACCESS_HEADER, Signature, TRAFFIC_HEADER};
use super::{lifecycle, settings};
use crate::gateway::Gateway;
use crate::index::Locator;
use crate::record::Record;
use crate::refusal::Cause;

/// How long another replica's write may take to show here.
const WRITE_LAG: Duration = Duration::from_millis(250);
/// A signature that names no sandbox is tried on each, one search at a time. This many may wait their turn.
const MAX_WAITING_SEARCHES: usize = 256;

/// The SDKs know a dead sandbox by this status and these words.
pub fn gone() -> Error {
    Error::not_found("The sandbox was not found").with_status(StatusCode::BAD_GATEWAY)
}

fn header<'a>(request: &'a Parts, name: &HeaderName) -> Option<&'a str> {
    request.headers.get(name)?.to_str().ok()
}

pub async fn find(gateway: &'static Gateway, e2b_route: &E2bRoute, path: &str, request: &Parts) -> Result<Arc<Record>> {
    let in_token = |name: HeaderName| tokens::sandbox_id(header(request, &name)?);
    let named = e2b_route.host_id.as_deref().or_else(|| header(request, &SANDBOX_ID));
    let Some(id) = named.or_else(|| in_token(ACCESS_HEADER)).or_else(|| in_token(TRAFFIC_HEADER)) else {
        return match path {
            FILES_PATH => Box::pin(signer(gateway, read_signature(request)?)).await,
            _ => Err(Error::unauthorized(format!("the request names no sandbox: send {SANDBOX_ID} and a token"))),
        };
    };
    let will_run = |it: &Record| lifecycle::is_running(it) || settings::of(it).config.auto_resume;
    let is_usable = |found: Option<&Record>| found.is_some_and(|it| it.digest.is_some() && will_run(it));
    let mut found = gateway.index.get(Locator::E2b(id));
    if !is_usable(found.as_deref())
        && let Some(_permit) = gateway.limits.hold_anonymous()
    {
        found = Box::pin(gateway.index.wait_until(Locator::E2b(id), Instant::now() + WRITE_LAG, is_usable)).await;
    }
    found.filter(|found| !settings::of(found).has_ended(Timestamp::now())).ok_or_else(gone)
}

fn read_signature(request: &Parts) -> Result<Signature> {
    Signature::read(&request.method, request.uri.query().unwrap_or_default()).map_err(Error::unauthorized)
}

/// The sandbox whose access token made a signature.
async fn signer(gateway: &'static Gateway, signature: Signature) -> Result<Arc<Record>> {
    static WAITING: Semaphore = Semaphore::const_new(MAX_WAITING_SEARCHES);
    static TURN: Semaphore = Semaphore::const_new(1);
    let busy = |_| Error::new(Cause::SandboxBusy, format!("{MAX_WAITING_SEARCHES} signed URLs are being checked"));
    let places = (WAITING.try_acquire().map_err(busy)?, TURN.acquire().await);
    let search = tokio::task::spawn_blocking(move || {
        let _places = places;
        let mut sandboxes = gateway.index.teams().into_iter().flat_map(|team| gateway.index.team(&team));
        sandboxes.find(|it| settings::cached_tokens(&gateway.keyring, it).is_some_and(|it| signature.is_by(&it.access)))
    });
    let found = search.await.expect("checking signatures does not panic");
    let found = found.ok_or_else(|| Error::unauthorized("invalid signature"))?;
    if settings::of(&found).has_ended(Timestamp::now()) { Err(gone()) } else { Ok(found) }
}

/// The kind of credential, for the audit log. `None` for a health check that has none.
pub fn admit(
    gateway: &Gateway,
    sandbox: &Record,
    service: Service,
    path: &str,
    request: &Parts,
) -> Result<Option<&'static str>> {
    let tokens = settings::tokens(&gateway.keyring, sandbox);
    let (access, traffic) = (header(request, &ACCESS_HEADER), header(request, &TRAFFIC_HEADER));
    let has_access = tokens.as_ref().is_some_and(|tokens| tokens::matches(access, &tokens.access));
    let has_traffic = || tokens.as_ref().is_some_and(|tokens| tokens::matches(traffic, &tokens.traffic));
    let is_public = settings::of(sandbox).config.public && gateway.options.e2b_allow_public_traffic;
    match service {
        Service::Port(_) if has_traffic() => Ok(Some("e2b-token")),
        Service::Port(_) if is_public => Ok(Some(crate::call::NO_CREDENTIAL)),
        Service::Port(_) => {
            let fault = if traffic.is_some() { "is invalid" } else { "is missing" };
            let message = format!(
                "this sandbox's ports are private, and the header {TRAFFIC_HEADER} {fault}; to open them, create it \
                 with allowPublicTraffic, where the chart's fleet.e2b.allowPublicTraffic permits that"
            );
            Err(Error::new(Cause::Forbidden, message))
        }
        _ if has_access => Ok(Some("e2b-token")),
        Service::Interpreter if Service::is_interpreters(path) && has_traffic() => Ok(Some("e2b-token")),
        _ if path == HEALTH_PATH => Ok(None),
        Service::Envd if path == FILES_PATH && access.is_none() => match read_signature(request)? {
            signature if !tokens.is_some_and(|it| signature.is_by(&it.access)) => {
                Err(Error::unauthorized("invalid signature"))
            }
            signature if signature.has_expired(Timestamp::now().as_second()) => {
                Err(Error::unauthorized("signature is already expired"))
            }
            _ => Ok(Some("e2b-signature")),
        },
        _ => Err(Error::unauthorized("the access token is missing, or is not this sandbox's")),
    }
}
