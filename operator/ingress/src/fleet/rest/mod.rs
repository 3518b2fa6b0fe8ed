//! The fleet's REST API, which is also a provisioner for deer-flow. Each route is declared once, in [`routes`], for
//! both the router and the OpenAPI document.

mod caller;
mod network;
mod sandboxes;
mod sign_in;
mod snapshots;
mod table;
mod view;

use std::sync::Arc;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Extension, Router};
use bytes::Bytes;
use http::header::ALLOW;
use http::request::Parts;
use http::{Method, Request};
use serde_json::json;
use tower::ServiceExt;

use super::team::Team;
use crate::call::Call;
use crate::origin::Origin;
use crate::refusal::{Cause, Refusal};
use caller::RequestContext;
use table::{Parameter, Table};

const USER_ID: Parameter = Parameter::text("user_id", "Keeps only the sandboxes that were created with this value.");
const THREAD_ID: Parameter = Parameter::text("thread_id", USER_ID.description);
const METADATA: Parameter =
    Parameter::text("metadata", "`name=value` keeps only the sandboxes with that entry. It may be repeated.");
const SANDBOX_ID: Parameter = Parameter::text("sandbox_id", "Keeps only the snapshots of this sandbox.");
const PAGE_SIZE: Parameter = Parameter::number("page_size", "The most to return. The default is all.");
const CURSOR: Parameter = Parameter::text("cursor", "The `next_cursor` of the page before.");
const SIGN_IN: Parameter = Parameter::number("sign_in", "For the fleet page: the second at which `open_url` expires.");
const FILTERS: &[Parameter] = &[USER_ID, THREAD_ID, METADATA];

fn routes() -> Table {
    let mut table = Table::default();
    let mut all = table.path("/api/sandboxes");
    all.add(Method::POST, "create_sandbox", "Create a sandbox, or return the one of that id", sandboxes::create);
    all.query = &[USER_ID, THREAD_ID, METADATA, PAGE_SIZE, CURSOR, SIGN_IN];
    all.add(Method::GET, "list_sandboxes", "List this key's sandboxes, oldest first", sandboxes::list);

    table
        .sandbox("")
        .add(Method::GET, "get_sandbox", "Get a sandbox", sandboxes::get)
        .add(Method::PATCH, "change_sandbox", "Change its variables, metadata, network or size", sandboxes::change)
        .add(Method::DELETE, "delete_sandbox", "Delete it and its files", sandboxes::delete);
    let post = Method::POST;
    table.sandbox("/suspend").add(
        post.clone(),
        "suspend_sandbox",
        "Remove its pod, and keep its files",
        sandboxes::suspend,
    );
    table.sandbox("/resume").add(post.clone(), "resume_sandbox", "Start it again", sandboxes::resume);
    table.sandbox("/extend").add(post.clone(), "extend_sandbox", "Put off its ttl", sandboxes::extend);
    table.sandbox("/network").add(Method::GET, "get_network", "Get its rules and recent hosts", network::get);
    table.sandbox("/snapshots").add(post.clone(), "create_snapshot", "Take a snapshot of its files", snapshots::create);
    table.sandbox("/restore").add(post.clone(), "restore_sandbox", "Go back to a snapshot", snapshots::restore);
    table.sandbox("/fork").add(post.clone(), "fork_sandbox", "Make copies of it", snapshots::fork);

    let mut all = table.path("/api/snapshots");
    all.query = &[SANDBOX_ID, PAGE_SIZE, CURSOR];
    all.add(Method::GET, "list_snapshots", "List this key's snapshots, oldest first", snapshots::list);
    table.path("/api/snapshots/{snapshot_id}").add(Method::GET, "get_snapshot", "Get a snapshot", snapshots::get).add(
        Method::DELETE,
        "delete_snapshot",
        "Delete it. Sandboxes that started from it are not affected",
        snapshots::delete,
    );

    table.path("/api/sign-in").unlisted(post.clone(), sign_in::sign_in);
    table.path("/api/sign-out").unlisted(post, sign_in::sign_out);
    table
}

pub fn router() -> Router {
    let Table { router, document } = routes();
    let security_schemes = json!({
        "bearer": {"type": "http", "scheme": "bearer"},
        "header": {"type": "apiKey", "in": "header", "name": "X-API-Key"},
    });
    let error = json!({
        "type": "object",
        "required": ["success", "code", "message"],
        "properties": {
            "success": {"const": false},
            "message": {"type": "string"},
            "hint": {"type": ["string", "null"]},
        },
    });
    let document = Arc::new(document.finish("Sandyard fleet", "", security_schemes, error));
    let describe = move |Extension(visit): Extension<Arc<RequestContext>>| {
        let mut document = (*document).clone();
        document["servers"][0]["url"] = visit.origin.url("").into();
        async move { axum::Json(document) }
    };
    let wrong_method = |method: Method| async move {
        refused(Refusal::new(Cause::MethodNotAllowed, format!("{method} is not served here")))
    };
    router
        .route("/api/openapi.json", get(describe))
        .method_not_allowed_fallback(wrong_method)
        .fallback(|| async { refused(Refusal::nothing_here()) })
}

/// Carries a refusal through the router, so that the gateway words and counts it like every other.
fn refused(refusal: Refusal) -> Response {
    (refusal.cause.status(), Extension(refusal)).into_response()
}

/// `team` is an error if the request has no fleet key, which some routes do not need.
pub async fn serve(
    router: &Router,
    call: &mut Call,
    origin: &Origin,
    team: Result<Team, Refusal>,
    mut request: Parts,
    body: Bytes,
) -> Result<Response, Refusal> {
    if request.uri.path().starts_with("/api/") && request.uri.path().ends_with('/') {
        let query = request.uri.query().map(|query| format!("?{query}")).unwrap_or_default();
        request.uri =
            [request.uri.path().trim_end_matches('/'), &query].concat().parse().map_err(Refusal::bad_request)?;
    }
    let visit = Arc::new(RequestContext { team, origin: origin.clone(), body, sandbox: Default::default() });
    request.extensions.insert(visit.clone());
    let Ok(mut response) = router.clone().oneshot(Request::from_parts(request, Body::empty())).await;
    call.sandbox = visit.sandbox.lock().take();
    match (response.extensions_mut().remove::<Refusal>(), response.headers().get(ALLOW)) {
        (Some(refusal), Some(methods)) => Err(refusal.allow(methods.to_str().unwrap_or_default())),
        (Some(refusal), None) => Err(refusal),
        (None, _) => Ok(response),
    }
}
