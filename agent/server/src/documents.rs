//! The API's description: the OpenAPI documents, their page, and a guide for models.

use axum::extract::State;
use http::Method;
use rust_embed::RustEmbed;
use sandyard_core::openapi::{self, Version};
use sandyard_core::{Caller, Json, Registry};
use sandyard_protocol::paths;
use serde_json::{Map, Value};

use crate::catalog::Catalog;

/// By `METHOD /path`, in an order in which all of them work.
const EXAMPLES: &str = include_str!("../web/examples.json");

#[derive(RustEmbed)]
#[folder = "web/docs"]
struct PageFiles;

pub fn register(registry: &mut Registry, catalog: &Catalog) {
    registry.page("/v1/docs", include_str!("../web/docs.html"));
    registry.assets::<PageFiles>("/static/docs");
    let mut api = registry.api(catalog.clone());
    for (path, version) in
        [("/openapi.json", Version::V1), ("/v1/openapi.json", Version::V1), ("/v2/openapi.json", Version::V2)]
    {
        api.get(path, move |State(catalog): State<Catalog>| async move { Json(openapi(&catalog, version)) }).unlisted();
    }
    api.get("/llms.txt", guide)
        .tag("system")
        .summary("Read a short guide to this sandbox, for models")
        .produces("text/plain");
}

pub fn openapi(registry: &Registry, version: Version) -> Value {
    let mut document = openapi::document(&registry.routes, version, |path| paths::is_public(&Method::GET, path, None));
    let examples: Map<String, Value> = serde_json::from_str(EXAMPLES).expect("the examples are a JSON object");
    for (name, example) in examples {
        if let Some((method, path)) = name.split_once(' ')
            && let Some(operation) = document["paths"].get_mut(path).and_then(|it| it.get_mut(method.to_lowercase()))
        {
            add_example(operation, example);
        }
    }
    document
}

/// A field that is named like a parameter is that parameter's example. The others are the JSON body.
fn add_example(operation: &mut Value, mut example: Value) {
    for parameter in operation.get_mut("parameters").and_then(Value::as_array_mut).into_iter().flatten() {
        if let Some(value) = parameter["name"].as_str().and_then(|name| example.as_object_mut()?.remove(name)) {
            parameter["example"] = value;
        }
    }
    if let Some(body) = operation.pointer_mut("/requestBody/content/application~1json") {
        body["example"] = example;
    }
}

async fn guide(State(catalog): State<Catalog>, caller: Caller) -> String {
    let mut text = include_str!("../web/llms.txt").replace("{base}", &caller.plain_url(""));
    let document = openapi(&catalog, Version::V2);
    for (path, operations) in document["paths"].as_object().into_iter().flatten() {
        for (method, operation) in operations.as_object().into_iter().flatten() {
            text += &format!(
                "- `{} {path}`: {}\n",
                method.to_uppercase(),
                operation["summary"].as_str().unwrap_or_default()
            );
        }
    }
    text
}
