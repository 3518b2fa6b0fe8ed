//! The control port of a pod: the agent proves who it is, takes [`bindings`] from the controller, and gives it
//! [`reports`]. Capabilities add calls of their own.

mod bindings;
mod call_back;
mod reports;

use std::sync::Arc;
use std::time::Duration;

use axum::extract::Request;
use axum::response::{IntoResponse, Response};
pub use bindings::{Bindings, Pod};
use http::{Method, StatusCode};
use hyper::body::{Body as _, Bytes};
use sandyard_core::extract::read_body;
use sandyard_core::{ApiError, Json};
use sandyard_protocol::binding::{BindingError, MAX_SIGNED_BYTES};
use sandyard_protocol::control::{
    BINDING_PATH, BindingReport, CALL_BACK_PATH, IDLE_PATH, IdleQuery, MAX_WAIT, PRELOAD_PATH, PRESTART_PATH, Prestart,
    StaleBinding,
};
use sandyard_protocol::files::Preload;
use sandyard_protocol::headers;
use sandyard_protocol::hello::{self, Identity};
use sandyard_protocol::ticket::Scope;
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout, timeout_at};

use crate::catalog::Catalog;
use crate::greeting::greet;
use crate::hooks::{prestart_while_warm, run_hook};
use crate::progress::{Restore, SharedProgress};

/// A binding is read before its signature can be checked, so those over this size take turns, which bounds the memory.
const SMALL_BINDING_BYTES: u64 = 256 << 10;
const MAX_LARGE_BINDINGS: usize = 2;
const MAX_QUERY_BYTES: usize = 64 << 10;
/// A slow sender must not keep one of the port's few connections.
const CALL_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Control {
    bindings: Bindings,
    catalog: Catalog,
    progress: SharedProgress,
    large_bindings: Semaphore,
}

impl Control {
    pub fn new(bindings: Bindings, catalog: Catalog, progress: SharedProgress) -> Self {
        Self { bindings, catalog, progress, large_bindings: Semaphore::new(MAX_LARGE_BINDINGS) }
    }

    pub async fn answer(self: Arc<Self>, request: Request) -> Response {
        let answering = async {
            match (request.method(), request.uri().path()) {
                (&Method::GET, hello::PATH) => self.hello(&request),
                (&Method::PUT, BINDING_PATH) => self.put_binding(request).await.into_response(),
                (&Method::PUT, PRELOAD_PATH) => self.put_preload(request).await.into_response(),
                (&Method::PUT, PRESTART_PATH) => self.put_prestart(request).await.into_response(),
                (&Method::POST, IDLE_PATH) => self.report_idle(request).await.into_response(),
                (&Method::POST, CALL_BACK_PATH) => call_back::answer(request).await.into_response(),
                (&Method::POST, _) => self.call_handler(request).await.into_response(),
                _ => StatusCode::NOT_FOUND.into_response(),
            }
        };
        timeout(CALL_TIMEOUT, answering).await.unwrap_or_else(|_| StatusCode::REQUEST_TIMEOUT.into_response())
    }

    fn hello(&self, request: &Request) -> Response {
        let nonce = request.headers().get(headers::NONCE);
        let asks_for_sandbox = nonce.is_some_and(|it| it.as_bytes().starts_with(hello::SANDBOX_REQUEST.as_bytes()));
        match self.bindings.access.secret().filter(|_| asks_for_sandbox) {
            Some(secret) => greet(request, Identity::Sandbox(&secret)),
            None => greet(request, Identity::Pod { uid: &self.bindings.pod.uid }),
        }
    }

    async fn read_signed(&self, request: Request) -> Result<String, ApiError> {
        let is_small = request.body().size_hint().upper().is_some_and(|length| length <= SMALL_BINDING_BYTES);
        let _turn = if is_small { None } else { self.large_bindings.acquire().await.ok() };
        let body = read_body(request.into_body(), MAX_SIGNED_BYTES).await?;
        Ok(String::from_utf8_lossy(&body).trim().to_owned())
    }

    async fn put_binding(&self, request: Request) -> Result<Response, ApiError> {
        let signed = self.read_signed(request).await?;
        let number = match self.bindings.bind(&signed) {
            Ok(binding) => binding.number,
            Err(BindingError::Stale { current }) => {
                return Ok((StatusCode::CONFLICT, Json(StaleBinding { current })).into_response());
            }
            Err(error) => return Ok(forbidden(error)),
        };
        let (mut progress, deadline) = (self.progress.subscribe(), Instant::now() + MAX_WAIT);
        let _ = progress.wait_for(|it| it.applied >= Some(number)).await;
        let _ = timeout_at(deadline, progress.wait_for(|it| it.restore != Restore::Pending)).await;
        let progress = progress.borrow().clone();
        Ok(reply(reports::after_binding(&self.catalog, progress, &self.bindings.pod.writable_dirs)))
    }

    async fn put_preload(&self, request: Request) -> Result<Response, ApiError> {
        let signed = self.read_signed(request).await?;
        let preload = match Preload::accept(&signed, &self.bindings.pod.controller_key, &self.bindings.pod.uid) {
            Ok(preload) => Arc::new(preload),
            Err(error) => return Ok(forbidden(error)),
        };
        // Under the lock with which the restore looks for a preload, so that the two never run side by side.
        let is_new = self.progress.send_if_modified(|progress| {
            let is_due = matches!(progress.preload, None | Some(Restore::Failed(_)));
            let starts = is_due && !self.catalog.context().is_bound();
            if starts {
                progress.preload = Some(Restore::Pending);
            }
            starts
        });
        if is_new {
            tokio::spawn(run_preload(self.catalog.clone(), self.progress.clone(), preload));
        } else if self.catalog.context().is_bound() {
            return Ok(forbidden("this pod is bound"));
        }
        let mut progress = self.progress.subscribe();
        let _ = timeout(MAX_WAIT, progress.wait_for(|it| it.preload != Some(Restore::Pending))).await;
        let preload = progress.borrow().preload.clone().unwrap_or_default();
        Ok(reply(reports::of_restore(&preload)))
    }

    async fn put_prestart(&self, request: Request) -> Result<Response, ApiError> {
        let signed = self.read_signed(request).await?;
        if let Err(error) = Prestart::accept(&signed, &self.bindings.pod.controller_key, &self.bindings.pod.uid) {
            return Ok(forbidden(error));
        }
        prestart_while_warm(&self.catalog);
        Ok(StatusCode::NO_CONTENT.into_response())
    }

    async fn read_with_ticket(&self, request: Request) -> Result<Bytes, ApiError> {
        if self.bindings.access.header_ticket(request.headers()).is_none_or(|ticket| ticket.scope != Scope::Control) {
            return Err(ApiError::new(StatusCode::FORBIDDEN, "this call needs the controller's ticket"));
        }
        read_body(request.into_body(), MAX_QUERY_BYTES).await.map(Bytes::from)
    }

    async fn report_idle(&self, request: Request) -> Result<Response, ApiError> {
        let query = self.read_with_ticket(request).await?;
        let query: IdleQuery = serde_json::from_slice(&query).map_err(ApiError::bad_request)?;
        if let Some(timeout) = query.sleep_after_ms {
            self.catalog.context().activity().sleep_if_idle(Duration::from_millis(timeout));
        }
        Ok(Json(reports::idle(&self.catalog)).into_response())
    }

    /// Serves a call that a capability has registered.
    async fn call_handler(&self, request: Request) -> Result<Response, ApiError> {
        let Some((_, handler)) = self.catalog.control_routes.iter().find(|(path, _)| *path == request.uri().path())
        else {
            return Ok(StatusCode::NOT_FOUND.into_response());
        };
        let body = self.read_with_ticket(request).await?;
        if self.progress.borrow().restore != Restore::Done {
            return Err(ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "the sandbox's files are not restored yet"));
        }
        tokio::spawn(handler(body)).await.map_err(ApiError::internal)
    }
}

async fn run_preload(catalog: Catalog, progress: SharedProgress, preload: Arc<Preload>) {
    let outcome = match &catalog.preload_hook {
        Some(hook) => run_hook(hook(preload)).await,
        None => Err("this agent cannot restore files".to_owned()),
    };
    if outcome.is_ok() {
        prestart_while_warm(&catalog);
    }
    progress.send_modify(|progress| progress.preload = Some(outcome.map_or_else(Restore::Failed, |()| Restore::Done)));
}

fn reply(report: BindingReport) -> Response {
    if report == BindingReport::default() {
        StatusCode::NO_CONTENT.into_response()
    } else {
        Json(report).into_response()
    }
}

fn forbidden(reason: impl ToString) -> Response {
    (StatusCode::FORBIDDEN, reason.to_string()).into_response()
}
