//! E2B's API, so that programs written for its SDKs run on the fleet.
//!
//! `route` tells its requests from others. The control plane is `api`, a thin layer over `launch`, `lifecycle`,
//! `network`, `secrets`, `templates` and `build`, which act through the fleet's `Team`. `traffic` carries all else
//! into a sandbox, once `access` has checked it. An E2B sandbox is an ordinary Sandbox with one annotation, its
//! [`Settings`].

mod access;
mod api;
mod build;
mod envd;
mod error;
mod launch;
mod lifecycle;
pub mod network;
mod objects;
mod route;
mod secrets;
pub mod settings;
mod templates;
pub mod tokens;
mod traffic;

use std::sync::Arc;

use axum::response::{IntoResponse, Response};
use http::header::{ACCESS_CONTROL_EXPOSE_HEADERS, CONTENT_LENGTH};
use http::request::Parts;
use http::{HeaderValue, Method, StatusCode};
use hyper::body::Incoming;

use crate::call::Call;
use crate::fleet::team::Team;
use crate::isolation;
use crate::origin::Origin;
use crate::record::Record;
use crate::refusal::{Cause, Refusal};
pub(crate) use route::E2bRoute;
use route::Service;
pub use settings::Settings;

pub(crate) async fn serve(
    call: &mut Call,
    origin: &Origin,
    e2b_route: E2bRoute,
    request: Parts,
    body: Incoming,
) -> Response {
    let is_ours = !matches!(e2b_route.service, Service::Port(_));
    if is_ours
        && request.method == Method::OPTIONS
        && let Some(answer) = isolation::preflight(&request.headers)
    {
        return (StatusCode::NO_CONTENT, answer, [(CONTENT_LENGTH, "0")]).into_response();
    }
    let outcome = match e2b_route.service {
        Service::Api => api::serve(call, origin, e2b_route, request, body).await,
        _ => traffic::serve(call, origin, e2b_route, request, body).await,
    };
    let mut response = outcome.into_response();
    call.refused = response.extensions().get::<Cause>().copied();
    if is_ours || call.refused.is_some() {
        isolation::allow_any_origin(response.headers_mut());
        response.headers_mut().insert(ACCESS_CONTROL_EXPOSE_HEADERS, HeaderValue::from_static("*"));
    }
    response
}

/// The fleet's own resume, for an E2B sandbox, whose deadlines must follow.
pub(crate) async fn resume(team: &Team, sandbox: Arc<Record>) -> Result<Arc<Record>, Refusal> {
    Ok(lifecycle::resume(team, sandbox).await?)
}

/// The fleet's own extend, for an E2B sandbox: its run lasts at least that many seconds more.
pub(crate) async fn extend(team: &Team, sandbox: &Record, seconds: u32) -> Result<Arc<Record>, Refusal> {
    Ok(lifecycle::set_timeout(team, sandbox, seconds, true).await?)
}
