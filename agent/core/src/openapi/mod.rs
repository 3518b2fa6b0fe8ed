//! The OpenAPI documents, made from the route table when they are asked for.

mod signature;

use http::Method;
use sandyard_protocol::openapi::Document;
pub use sandyard_protocol::openapi::Operation;
use serde_json::{Value, json};
pub use signature::{Input, Output, Signature};

use crate::routes::Route;

pub(crate) type Describe = fn(&mut Operation<'_>);

/// Paths under `/v2` stand in the second document, and all others in the first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    V1,
    V2,
}

/// The document for one version. `is_public` tells the paths that need no credential.
pub fn document(routes: &[Route], version: Version, is_public: fn(&str) -> bool) -> Value {
    let mut listed: Vec<&Route> = routes.iter().filter(|route| route.listed).collect();
    listed.retain(|route| route.path.starts_with("/v2/") == (version == Version::V2));
    listed.sort_by_key(|route| &route.path);

    let mut document = Document::default();
    for route in listed {
        let Some(method) = &route.method else { continue };
        let operation = document.add(method, &route.path, heading(route, method), |operation| {
            route.consumes.iter().for_each(|media_type| operation.raw_body(media_type));
            route.produces.iter().for_each(|media_type| operation.raw_answer(media_type));
            route.describers.iter().for_each(|describe| describe(operation));
        });
        if is_public(&route.path) {
            operation["security"] = json!([]);
        }
    }
    let title = if version == Version::V1 { "Sandyard sandbox API, v1" } else { "Sandyard sandbox API, v2" };
    let security_schemes = json!({
        "bearer": {"type": "http", "scheme": "bearer"},
        "apiKey": {"type": "apiKey", "in": "header", "name": "X-AIO-API-Key"},
        "ticket": {"type": "apiKey", "in": "query", "name": "ticket"},
    });
    // The server is relative to this document, so that it holds under any prefix.
    document.finish(title, "..", security_schemes, error_schema())
}

fn heading(route: &Route, method: &Method) -> Value {
    let method = method.as_str().to_lowercase();
    let words = route.path.split(|letter: char| !letter.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let mut heading = json!({
        "operationId": std::iter::once(method.as_str()).chain(words).collect::<Vec<_>>().join("_"),
        "tags": [route.tag.or_else(|| route.path.split('/').find(|segment| !matches!(*segment, "" | "v1" | "v2")))],
        "summary": route.summary,
    });
    if !route.description.is_empty() {
        heading["description"] = route.description.into();
    }
    heading
}

fn error_schema() -> Value {
    let faults = |location: &str, message: &str| {
        json!({"type": "array", "description": "With status 422: the field at fault.", "items": {
            "type": "object",
            "properties": {
                location: {"type": "array", "items": {"type": "string"}},
                message: {"type": "string"},
                "type": {"type": "string"},
            },
        }})
    };
    json!({
        "type": "object",
        "required": ["success", "code", "message"],
        "properties": {
            "success": {"const": false},
            "message": {"type": "string"},
            "data": {},
            "hint": {"type": ["string", "null"]},
            "errors": faults("location", "message"),
            "detail": faults("loc", "msg"),
        },
    })
}
