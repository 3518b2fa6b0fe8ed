//! The control plane's routes, in both of their generations. They check input and shape replies.

mod builds;
mod listing;
mod paging;
mod sandboxes;
mod secrets;
mod templates;

use std::sync::{Arc, LazyLock};

use axum::Router;
use axum::body::Body;
use axum::response::{IntoResponse, Response};
use axum::routing::{any, delete, get, post, put};
use http::request::Parts;
use http::{Method, Request, StatusCode, Uri};
use hyper::body::Incoming;
use sandyard_protocol::{credentials, e2b};
use serde::de::DeserializeOwned;
use tower::ServiceExt;

use super::build::uploads;
use super::error::{Error, Result};
use super::route::E2bRoute;
use crate::call::Call;
use crate::fleet::team::Team;
use crate::origin::Origin;
use crate::refusal::Cause;

const UPLOADS_PATH: &str = "/templates/uploads/";
const MAX_REJECTION_BYTES: usize = 4096;

/// Who calls, and how they reach the ingress.
#[derive(Clone)]
struct Context {
    team: Team,
    /// The control plane's own.
    url: String,
    /// What follows `{port}-{id}.` in a sandbox's host names.
    domain: String,
    idempotency_key: Option<String>,
}

type Caller = axum::Extension<Context>;

static ROUTES: LazyLock<Router> = LazyLock::new(|| {
    let no_volumes = any(async || Error::unsupported("volumes", "a snapshot shares files between sandboxes"));
    let routes = Router::new()
        .route("/sandboxes", get(listing::list_running).post(sandboxes::create_v1))
        .route("/v2/sandboxes", get(listing::list).post(sandboxes::create))
        .route("/sandboxes/{id}", get(listing::describe).delete(sandboxes::kill))
        .route("/sandboxes/{id}/metrics", get(listing::metrics))
        .route("/sandboxes/{id}/connect", post(sandboxes::connect))
        .route("/v2/sandboxes/{id}/connect", post(sandboxes::connect))
        .route("/sandboxes/{id}/resume", post(sandboxes::resume))
        .route("/sandboxes/{id}/timeout", post(sandboxes::set_timeout))
        .route("/sandboxes/{id}/refreshes", post(sandboxes::refresh))
        .route("/sandboxes/{id}/pause", post(sandboxes::pause))
        .route("/sandboxes/{id}/paused-retention", put(sandboxes::set_retention))
        .route("/sandboxes/{id}/network", put(sandboxes::set_network))
        .route("/sandboxes/{id}/fork", post(sandboxes::fork))
        .route("/sandboxes/{id}/snapshots", post(templates::take_snapshot))
        .route("/snapshots", get(templates::list_snapshots))
        .route("/templates", get(templates::list))
        .route("/v2/templates", get(templates::list))
        .route("/v2/templates/{id}", get(templates::describe))
        .route("/templates/{id}", delete(templates::delete))
        .route("/templates/aliases/{name}", get(templates::alias))
        .route("/templates/tags", post(templates::assign_tags).delete(templates::remove_tags))
        .route("/templates/{id}/tags", get(templates::tags))
        .route("/v3/templates", post(builds::request))
        .route("/templates/{id}/files/{hash}", get(builds::upload_link))
        .route("/v2/templates/{id}/builds/{build}", post(builds::start))
        .route("/templates/{id}/builds/{build}/status", get(builds::status))
        .route("/templates/{id}/builds", get(builds::list))
        .route("/secrets", get(secrets::list).post(secrets::create))
        .route("/secrets/{id}", get(secrets::describe).post(secrets::update).delete(secrets::delete))
        .route("/volumes", no_volumes.clone())
        .route("/volumes/{*rest}", no_volumes);
    crate::trace::name_routes(routes)
});

pub async fn serve(
    call: &mut Call,
    origin: &Origin,
    e2b_route: E2bRoute,
    mut request: Parts,
    body: Incoming,
) -> Result<Response> {
    let gateway = call.gateway;
    let fleet = gateway.fleet.as_ref().expect("there is no entrance without the fleet");
    let (path, query) = (e2b_route.path(&request).to_owned(), request.uri.query().unwrap_or_default().to_owned());
    if let Some(hash) = path.strip_prefix(UPLOADS_PATH).filter(|_| request.method == Method::PUT) {
        let team: Arc<str> = uploads::check_link(gateway, hash, &query)?.into();
        (call.credential, call.team) = ("e2b-signature", Some(team.clone()));
        uploads::store(&Team::new(gateway, fleet, team), hash, Body::new(body)).await?;
        return Ok(StatusCode::OK.into_response());
    } else if path.starts_with("/volumecontent/") {
        return Err(Error::unsupported("volumes", "a snapshot shares files between sandboxes"));
    }
    let given = credentials::candidates(&request.headers, None, None).filter(|found| found.source.may_be_key());
    let keys: Vec<String> = given.flat_map(|key| e2b::fleet_keys(&key.value)).collect();
    let team = keys.iter().find_map(|key| gateway.keyring.team_of(key));
    let team = team.ok_or_else(|| Error::unauthorized("this needs a fleet key; `sandyard env e2b` prints one"))?;
    (call.credential, call.team) = ("fleet-key", Some(team.clone()));

    let body = fleet.buffers.read(&team, body).await?;
    let idempotency_key =
        request.headers.get("idempotency-key").map(|key| String::from_utf8_lossy(key.as_bytes()).into());
    let hosts = gateway.site.host_url(origin, "*");
    let domain = hosts.split_once("*.").map_or("", |(_, domain)| domain).to_owned();
    let (team, url) = (Team::new(gateway, fleet, team), origin.url(e2b_route.base));
    request.extensions.insert(Context { team, url, domain, idempotency_key });
    request.uri = Uri::try_from(format!("{path}?{query}")).map_err(Error::invalid)?;
    let route = format!("{} {path}", request.method);
    // A task of its own, so that a caller who leaves does not leave a change half made.
    let answering = ROUTES.clone().oneshot(Request::from_parts(request, Body::from(body.bytes.clone())));
    let answering = tokio::spawn(sandyard_telemetry::in_current_trace(answering));
    let Ok(response) = answering.await.map_err(Error::failed)?;
    match response.status() {
        status if !status.is_client_error() || response.extensions().get::<Cause>().is_some() => Ok(response),
        StatusCode::NOT_FOUND => Err(Error::not_found(format!("Sandyard does not serve {route} of E2B's API"))),
        StatusCode::METHOD_NOT_ALLOWED => {
            Err(Error::new(Cause::MethodNotAllowed, format!("Sandyard does not serve {route} of E2B's API")))
        }
        // The router's own refusals are plain text.
        status => {
            let text = axum::body::to_bytes(response.into_body(), MAX_REJECTION_BYTES).await.unwrap_or_default();
            Err(Error::invalid(String::from_utf8_lossy(&text)).with_status(status))
        }
    }
}

/// No body is an empty object. Unknown fields are ignored, so that newer SDKs work.
fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    let body = if matches!(body.trim_ascii(), b"" | b"null") { b"{}" } else { body };
    serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_slice(body))
        .map_err(|error| Error::invalid(format!("invalid body: {error}")))
}
