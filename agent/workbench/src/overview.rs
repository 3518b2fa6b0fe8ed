//! What all of the agent's pages share: their stylesheet, their bar, and the name and ports that the bar shows.

use axum::http::header;
use axum::response::{IntoResponse, Response};
use rust_embed::RustEmbed;
use sandyard_core::{ApiError, Caller, Json, Origin, Registry, Scope};
use sandyard_protocol::credentials::TICKET_PARAMETER;
use sandyard_protocol::theme;
use serde_json::{Value, json};

use crate::ports;

/// A ticket for one page opens only the paths under that page, so each has the route.
const PATHS: [&str; 4] = ["/overview", "/vnc/overview", "/terminal/overview", "/browser-ui/overview"];

#[derive(RustEmbed)]
#[folder = "web/shared"]
struct SharedFiles;

pub fn register(registry: &mut Registry) {
    registry.assets::<SharedFiles>("/static/shared");
    let mut api = registry.api(());
    api.get("/static/theme.css", stylesheet).unlisted().passive();
    for path in PATHS {
        api.get(path, overview).unlisted().passive();
    }
}

async fn stylesheet() -> Response {
    let headers = [(header::CONTENT_TYPE, "text/css; charset=utf-8"), (header::CACHE_CONTROL, "no-cache")];
    (headers, [theme::STYLESHEET, include_str!("../web/shared/bar.css")].concat()).into_response()
}

/// `ports` is null for a caller whose ticket opens only one page.
async fn overview(caller: Caller) -> Result<Response, ApiError> {
    let mut ports = Value::Null;
    if caller.issuer().is_none() || caller.ticket(Scope::All).is_some() {
        let open = tokio::task::spawn_blocking(ports::listening).await.map_err(ApiError::internal)?;
        let describe = |(port, program)| json!({"port": port, "program": program, "url": preview_link(&caller, port)});
        ports = open.into_iter().map(describe).collect();
    }
    let overview = json!({"name": name(caller.origin()), "ports": ports});
    Ok(([(header::CACHE_CONTROL, "no-store")], Json(overview)).into_response())
}

/// In a cluster the sandbox's own host is `{name}-{id}`. A standalone agent is known by its address.
fn name(origin: &Origin) -> &str {
    let label = origin.host_url.as_deref().and_then(|url| url.split_once("://")?.1.split('.').next());
    label.and_then(|label| label.rsplit_once('-')).map_or(&origin.host, |(name, _)| name)
}

/// By host name where there is one, since an app then has the root path and an origin to itself.
fn preview_link(caller: &Caller, port: u16) -> String {
    let origin = caller.origin();
    let local_port = ["localhost", "127.0.0.1"].iter().find_map(|name| origin.host.strip_prefix(name));
    let local_port = local_port.filter(|rest| rest.is_empty() || rest.starts_with(':'));
    let host_url = match (&origin.host_url, local_port) {
        (Some(url), _) => url.replacen("://", &format!("://{port}-"), 1),
        (None, Some(own_port)) if !origin.https && origin.plain_prefix().is_empty() => {
            format!("http://{port}-sandbox.localhost{own_port}")
        }
        (None, _) => return format!("{}/proxy/{port}/", caller.base_link(Scope::Preview(port))),
    };
    let query = caller.ticket(Scope::Preview(port)).map(|ticket| format!("?{TICKET_PARAMETER}={ticket}"));
    format!("{host_url}/{}", query.unwrap_or_default())
}
