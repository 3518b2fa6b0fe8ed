//! The middleware in front of every handler: authentication, activity tracking, the audit log and tracing.

mod access;
mod audit;
mod cors;
mod sign_in;
mod trace;

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

pub use access::Access;
use access::{AccessRequest, Grant};
use audit::Audit;
pub use audit::CalledTool;
use axum::body::Body;
use axum::extract::{DefaultBodyLimit, Request};
use axum::response::{IntoResponse, Response};
use futures::FutureExt;
use http::{HeaderMap, HeaderValue, Method, StatusCode, Uri, header};
use http_body_util::BodyExt;
use sandyard_core::{ActivityGuard, ApiError, Caller, Context, ErrorCode, Origin, notices};
use sandyard_protocol::hello::Identity;
use sandyard_protocol::{cookie, credentials, headers};
use tokio::sync::SetOnce;
use tokio_util::task::TaskTracker;
use trace::Trace;

use crate::endpoint::{self, Address, Endpoint, Target};
use crate::listener::Connection;
use crate::progress::SharedProgress;
use crate::{greeting, tickets};

const ORIGINAL_URI: &str = "x-original-uri";
/// How long a greeting waits for the first binding, so that the ingress need not poll for it.
const BINDING_WAIT: Duration = Duration::from_millis(250);
const YES: HeaderValue = HeaderValue::from_static("1");

pub struct Gate {
    context: Context,
    access: Arc<Access>,
    /// Set once the tenant's setup has run.
    opened: SetOnce<()>,
    progress: SharedProgress,
    handlers: TaskTracker,
}

impl Gate {
    pub fn new(context: Context, access: Arc<Access>, progress: SharedProgress) -> Self {
        Self { context, access, opened: SetOnce::new(), progress, handlers: TaskTracker::new() }
    }

    /// Lets through the calls that need credentials, which have waited until now.
    pub fn open(&self) {
        let _ = self.opened.set(());
    }

    /// Completes when no handler is running. Streams and sockets are not waited for.
    pub async fn drained(&self) {
        self.handlers.close();
        self.handlers.wait().await;
    }

    pub fn is_standalone(&self) -> bool {
        self.access.is_standalone()
    }

    pub async fn wait_for_binding(&self) {
        if self.access.secret().is_none() && !self.is_standalone() {
            let _ = tokio::time::timeout(BINDING_WAIT, self.opened.wait()).await;
        }
    }

    /// Answers the greeting with which the ingress starts each connection.
    pub fn greet(&self, request: &Request) -> Response {
        let Some(secret) = self.access.secret().filter(|_| !self.is_standalone()) else {
            return ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "this agent is bound to no sandbox").into_response();
        };
        let activity = self.context.activity();
        let _use = self.access.header_ticket(request.headers()).and_then(|_| activity.admit());
        let mut response = greeting::greet(request, Identity::Sandbox(&secret));
        if activity.is_asleep() {
            response.headers_mut().insert(headers::ASLEEP, YES);
        }
        response
    }

    pub async fn pass(self: Arc<Self>, endpoint: Arc<Endpoint>, mut request: Request) -> Response {
        let target = endpoint.target(request.method());
        let is_relay = target.is_some_and(Target::is_relay);
        if !is_relay && let Some(response) = cors::preflight(&request) {
            return response;
        }
        let trace = Trace::begin(&endpoint, &mut request);
        let mut audit = Audit::begin(&self.context, self.access.sandbox(), &endpoint.pattern, &request);
        let wants_page = !is_relay && sandyard_core::assets::opens_page(&request);
        let mut response = self.check(&endpoint, request, &mut audit).await;
        if wants_page {
            response = sandyard_core::assets::error_as_page(response).await;
        }
        if !is_relay {
            cors::allow(response.headers_mut());
            audit.label(response.headers_mut());
        }
        audit.finish(&response);
        match trace {
            Some(trace) => trace.finish(response),
            None => response,
        }
    }

    async fn check(&self, endpoint: &Endpoint, mut request: Request, audit: &mut Audit<'_>) -> Response {
        let address = request.extensions().get::<Address>().cloned().unwrap_or_default();
        let origin = Origin::from_headers(request.headers(), address.path_ticket.as_deref());
        let original = original_uri(&request).filter(|_| tickets::CHECK_PATHS.contains(&endpoint.pattern.as_str()));
        let question = AccessRequest::new(&request, original.as_ref(), &address, &origin.host);
        let is_public = question.is_public();
        let grant = match self.access.authorize(&question) {
            Ok(grant) => grant,
            Err(_) if is_public => None,
            Err(refusal) => return sign_in::refuse(&request, refusal, self.is_standalone()),
        };
        audit.admitted(grant.as_ref().map(|grant| grant.kind), is_public);
        let browser_sign_in =
            grant.as_ref().and_then(|grant| sign_in::browser_sign_in(&self.access, &request, &origin, grant));
        self.remove_credentials(&mut request, &origin);
        if let Some(redirect) =
            browser_sign_in.as_ref().and_then(|browser_sign_in| browser_sign_in.redirect(&request, &origin))
        {
            return redirect;
        }
        let Some(target) = endpoint.target(request.method()) else { return endpoint.refusal(&request) };
        let by_cookie = grant.as_ref().is_some_and(|grant| grant.source == credentials::Source::Cookie);
        request.extensions_mut().insert(Caller::new(origin, grant.map(Grant::issuer)));
        // Notices are for the program that works here. A probe, or a person's open page, must not use them up.
        let gets_notices = target.is_activity && !by_cookie && request.method() != Method::HEAD;
        let mut response = match is_public {
            true => self.call(target, request).await,
            false => self.admit(target, request, gets_notices).await,
        };
        if by_cookie {
            cookie::block_sibling_origins(response.headers_mut());
        }
        if let Some(browser_sign_in) = browser_sign_in {
            browser_sign_in.set_cookie(response.headers_mut());
        }
        response
    }

    async fn admit(&self, target: &Target, request: Request, gets_notices: bool) -> Response {
        let busy = match target.is_activity.then(|| self.context.activity().admit()) {
            Some(None) => {
                let error = match self.context.activity().is_closed() {
                    true => ApiError::unavailable("the sandbox is stopping", "Call again in a moment."),
                    false => ApiError::unavailable("the sandbox is going to sleep", "Call again to wake it."),
                };
                let error = error.code(ErrorCode::SandboxNotReady);
                return ([(headers::ASLEEP, YES), (header::RETRY_AFTER, YES)], error).into_response();
            }
            busy => busy.flatten(),
        };
        if let Err(error) = self.wait_until_open().await {
            return error.into_response();
        }
        if target.is_activity {
            self.context.thawed().await;
        }
        let connection = request.extensions().get::<Arc<Connection>>().cloned();
        let calling = self.call(target, request);
        let response = if gets_notices { notices::deliver_with(&self.context, calling).await } else { calling.await };
        match busy {
            Some(busy) => hold_activity(response, busy, connection.as_deref()),
            None => response,
        }
    }

    async fn wait_until_open(&self) -> Result<(), ApiError> {
        let failure = async {
            let mut progress = self.progress.subscribe();
            let failed = progress.wait_for(|it| it.restore.failure().is_some()).await.ok()?;
            failed.restore.failure().map(str::to_owned)
        };
        tokio::select! {
            biased;
            () = self.opened.wait() => Ok(()),
            Some(cause) = failure => {
                let message = format!("the sandbox's files are not in place: {cause}");
                Err(ApiError::unavailable(message, "The sandbox keeps trying. Call again later.").code(ErrorCode::SandboxNotReady))
            }
        }
    }

    async fn call(&self, target: &Target, mut request: Request) -> Response {
        let _running = self.handlers.token();
        // Each handler names its own limit.
        DefaultBodyLimit::disable().apply(&mut request);
        let answer = AssertUnwindSafe(async { (target.handler)(request).await }).catch_unwind().await;
        let mut response = answer.unwrap_or_else(|_| ApiError::internal(PANICKED).into_response());
        if target.is_relay() {
            sanitize_response(response.headers_mut());
        }
        response
    }

    /// Leaves nothing in the request that would let a handler, or an app behind it, call again.
    fn remove_credentials(&self, request: &mut Request, origin: &Origin) {
        let is_ours = |value: &str| self.access.recognises(value);
        if let Some(query) = request.uri().query()
            && let kept = credentials::strip_query(query, is_ours)
            && kept != query
            && let Ok(uri) = endpoint::join(request.uri().path(), &kept).parse()
        {
            *request.uri_mut() = uri;
        }
        let fields = request.headers_mut();
        credentials::strip_headers(fields, is_ours);
        fields.remove(headers::HOST_URL);
        fields.remove(headers::FORWARDED_PREFIX);
        if let Some(prefix) = HeaderValue::from_str(origin.plain_prefix()).ok().filter(|prefix| !prefix.is_empty()) {
            fields.insert(headers::FORWARDED_PREFIX, prefix);
        }
        if fields
            .get(header::REFERER)
            .is_some_and(|page| holds_credential(&String::from_utf8_lossy(page.as_bytes()), is_ours))
        {
            fields.remove(header::REFERER);
        }
    }
}

/// What a caller is told when a handler panics.
pub const PANICKED: &str = "the agent failed while it served this call; its log has the cause";

fn original_uri(request: &Request) -> Option<Uri> {
    Uri::try_from(request.headers().get(ORIGINAL_URI)?.as_bytes()).ok()
}

fn holds_credential(url: &str, is_ours: impl Fn(&str) -> bool) -> bool {
    let (path, query) = url.split_once('?').unwrap_or((url, ""));
    let has_ticket = |(start, _)| credentials::split_ticket_prefix(&path[start..]).0.is_some();
    // The ingress's key is unknown here, so any counts.
    let has_key = query.split('&').any(|pair| pair.split('=').next() == Some(credentials::KEY_PARAMETER));
    path.match_indices("/t/").any(has_ticket) || has_key || credentials::strip_query(query, is_ours) != query
}

/// Keeps the sandbox awake until the body has been sent or, after an upgrade, the socket has closed.
fn hold_activity(response: Response, busy: ActivityGuard, connection: Option<&Connection>) -> Response {
    if let Some(connection) = connection.filter(|_| response.status() == StatusCode::SWITCHING_PROTOCOLS) {
        let _ = connection.upgraded.set(busy);
        return response;
    }
    response.map(|body| {
        Body::new(body.map_err(move |error| {
            let _lives_with_the_body = &busy;
            error
        }))
    })
}

/// An app's answer may not replace our cookie, report a span, or make the ingress send the request again.
fn sanitize_response(fields: &mut HeaderMap) {
    fields.remove(headers::SPAN);
    fields.remove(headers::ASLEEP);
    let cookies: Vec<HeaderValue> = fields.get_all(header::SET_COOKIE).iter().cloned().collect();
    fields.remove(header::SET_COOKIE);
    for value in cookies.into_iter().filter(|value| !cookie::is_ours(value.as_bytes())) {
        fields.append(header::SET_COOKIE, value);
    }
}
