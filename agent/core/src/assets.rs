//! Pages and their files, served from the binary.
//!
//! Under the ingress's path form a page has an opaque origin: no cookies and no storage. It must name its files by
//! relative URL, and pass the `ticket` of its own query on to its API calls and sockets.

use std::borrow::Cow;

use axum::response::{IntoResponse, Response};
use base64::Engine;
use http::{HeaderMap, Method, Request, StatusCode, header};
use rust_embed::EmbeddedFile;
use sandyard_protocol::theme::{self, escape};

use crate::{ApiError, ErrorCode, extract, stream};

/// Reloads an error page once its address answers without such an error. A failed connection is no answer.
/// It asks with `HEAD`, since an app's address may be good for only one `GET`.
const RETRY: &str = r#"<p class="quiet" role="status">This page tries again by itself.</p>
<script type="module">
for (let pause = 1000; ; pause = Math.min(pause * 1.5, 10000)) {
  await new Promise((resolve) => setTimeout(resolve, pause));
  if (document.hidden) continue;
  const answer = await fetch(location.href, { method: "HEAD", redirect: "manual" }).catch(() => null);
  if (answer && ![429, 502, 503, 504].includes(answer.status)) break;
}
location.reload();
</script>"#;

/// An HTML page. Its address may hold a ticket, so it is sent to no other site as a referrer.
pub fn page(html: impl Into<Cow<'static, str>>) -> Response {
    let headers = [
        (header::CONTENT_TYPE, "text/html; charset=utf-8"),
        (header::CACHE_CONTROL, "no-cache"),
        (header::REFERRER_POLICY, "no-referrer"),
    ];
    (headers, html.into()).into_response()
}

/// Whether a browser asks for this as a page or a frame, to show to a person.
pub fn opens_page<B>(request: &Request<B>) -> bool {
    // Java's own client asks for HTML unless it is told otherwise.
    let is_java = request.headers().get(header::USER_AGENT).is_some_and(|name| name.as_bytes().starts_with(b"Java/"));
    request.method() == Method::GET && stream::accepts(request.headers(), "text/html") && !is_java
}

/// Turns the answer of an [`ApiError`] into a page with the same status. Any other answer is left as it is.
pub async fn error_as_page(response: Response) -> Response {
    let status = response.status();
    let is_json = response.headers().get(header::CONTENT_TYPE).is_some_and(|kind| kind == "application/json");
    if status.as_u16() < 400 || !is_json {
        return response;
    }
    let (mut parts, body) = response.into_parts();
    let error = extract::read_json(body).await.unwrap_or_default();
    let title = status.canonical_reason().unwrap_or("Error");
    let mut html = format!("<h1>{title}</h1>");
    let invalid = &error["errors"][0];
    for (text, class) in [(&error["message"], "message error"), (&invalid["message"], ""), (&error["hint"], "")] {
        if let Some(text) = text.as_str() {
            html += &format!(r#"<p class="{class}" style="white-space: pre-wrap">{}</p>"#, escape(text));
        }
    }
    if matches!(status.as_u16(), 429 | 502..=504) {
        html += RETRY;
    }
    let (page, body) = page(theme::sheet(title, &html)).into_parts();
    parts.headers.remove(header::CONTENT_LENGTH);
    parts.headers.extend(page.headers);
    Response::from_parts(parts, body)
}

/// An embedded file, or 304 if the client has it, or 404.
pub fn file(name: &str, file: Option<EmbeddedFile>, request_headers: &HeaderMap) -> Response {
    let Some(file) = file else {
        return ApiError::not_found(format!("no such file: {name}")).code(ErrorCode::RouteNotFound).into_response();
    };
    let tag = format!("\"{}\"", base64::prelude::BASE64_URL_SAFE_NO_PAD.encode(&file.metadata.sha256_hash()[..12]));
    let unchanged = request_headers.get(header::IF_NONE_MATCH).is_some_and(|known| *known == *tag);
    let headers = [
        (header::CONTENT_TYPE, media_type(name)),
        (header::CACHE_CONTROL, "no-cache"),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::ETAG, &tag),
    ];
    if unchanged { (StatusCode::NOT_MODIFIED, headers).into_response() } else { (headers, file.data).into_response() }
}

fn media_type(name: &str) -> &'static str {
    match name.rsplit('.').next().unwrap_or_default() {
        "html" => "text/html; charset=utf-8",
        "js" | "mjs" => "text/javascript; charset=utf-8",
        "css" => "text/css; charset=utf-8",
        "json" | "map" => "application/json",
        "svg" => "image/svg+xml",
        "png" => "image/png",
        "ico" => "image/x-icon",
        "woff2" => "font/woff2",
        _ => "text/plain; charset=utf-8",
    }
}
