//! Adds each route to the router and to the OpenAPI document, from the types that its handler takes and returns.

use axum::Router;
use axum::extract::Request;
use axum::response::IntoResponse;
use axum::routing::{MethodFilter, on};
use http::Method;
use http::header::CACHE_CONTROL;
use sandyard_protocol::openapi::{Document, Operation};
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use super::caller::Caller;
use super::{FILTERS, refused};
use crate::refusal::{Cause, Refusal};

const MAX_BODY_BYTES: usize = 256 << 10;

#[derive(Default)]
pub struct Table {
    pub router: Router,
    pub document: Document,
}

/// The routes of one path.
pub struct Path<'a> {
    table: &'a mut Table,
    path: String,
    /// Of the routes that are added next. Any other parameter is refused.
    pub query: &'static [Parameter],
}

pub struct Parameter {
    pub name: &'static str,
    pub description: &'static str,
    kind: &'static str,
}

impl Parameter {
    pub const fn text(name: &'static str, description: &'static str) -> Self {
        Self { name, description, kind: "string" }
    }

    pub const fn number(name: &'static str, description: &'static str) -> Self {
        Self { name, description, kind: "integer" }
    }
}

impl Table {
    pub fn path(&mut self, path: &str) -> Path<'_> {
        Path { table: self, path: path.to_owned(), query: &[] }
    }

    /// A path below one sandbox.
    pub fn sandbox(&mut self, tail: &str) -> Path<'_> {
        Path { table: self, path: format!("/api/sandboxes/{{sandbox_id}}{tail}"), query: FILTERS }
    }
}

impl Path<'_> {
    pub fn add<B, A, F>(&mut self, method: Method, id: &str, summary: &str, handler: fn(Caller, B) -> F) -> &mut Self
    where
        B: Input,
        A: Serialize + JsonSchema,
        F: Future<Output = Result<A, Refusal>> + Send + 'static,
    {
        let (query, heading) = (self.query, json!({"operationId": id, "summary": summary}));
        self.table.document.add(&method, &self.path, heading, |operation| {
            for Parameter { name, description, kind } in query {
                operation.query_parameter(name, false, &json!({"type": kind, "description": description}));
            }
            B::describe(operation);
            operation.json_answer::<A>();
        });
        self.unlisted(method, handler)
    }

    pub fn unlisted<B, A, F>(&mut self, method: Method, handler: fn(Caller, B) -> F) -> &mut Self
    where
        B: Input,
        A: Serialize,
        F: Future<Output = Result<A, Refusal>> + Send + 'static,
    {
        let query = self.query;
        let serve = move |request: Request| async move {
            let arguments = Caller::of(request.into_parts().0, query).await.and_then(|caller| {
                let body = B::parse(caller.body())?;
                Ok((caller, body))
            });
            let (caller, body) = match arguments {
                Ok(arguments) => arguments,
                Err(refusal) => return refused(refusal),
            };
            let answer = handler(caller, body).await;
            answer.map_or_else(refused, |answer| ([(CACHE_CONTROL, "no-store")], axum::Json(answer)).into_response())
        };
        let method = MethodFilter::try_from(method).expect("it is a standard method");
        self.table.router = std::mem::take(&mut self.table.router).route(&self.path, on(method, serve));
        self
    }
}

/// What a handler makes of the request's body.
pub trait Input: Sized + Send + 'static {
    fn parse(body: &[u8]) -> Result<Self, Refusal>;
    fn describe(operation: &mut Operation<'_>);
}

pub struct NoBody;

impl Input for NoBody {
    fn parse(_: &[u8]) -> Result<Self, Refusal> {
        Ok(Self)
    }

    fn describe(_: &mut Operation<'_>) {}
}

impl<T: DeserializeOwned + JsonSchema + Send + 'static> Input for T {
    /// Whatever its content type. Clients send fields that they do not use as empty, so only those with a value count.
    fn parse(body: &[u8]) -> Result<Self, Refusal> {
        if body.len() > MAX_BODY_BYTES {
            return Err(Refusal::new(Cause::TooLarge, format!("the body is over the limit of {MAX_BODY_BYTES} bytes")));
        }
        let body = if body.trim_ascii().is_empty() { b"{}" } else { body };
        let mut fields: Map<String, Value> = serde_json::from_slice(body)
            .map_err(|error| Refusal::bad_request(format!("the body is not a JSON object: {error}")))?;
        let schema = schemars::schema_for!(T);
        let known = &schema.as_value()["properties"];
        let is_empty = |value: &Value| [json!(null), json!(false), json!(""), json!([]), json!({})].contains(value);
        if let Some((name, _)) = fields.iter().find(|(name, value)| known.get(name).is_none() && !is_empty(value)) {
            let names: Vec<&str> = known.as_object().into_iter().flat_map(Map::keys).map(String::as_str).collect();
            return Err(Refusal::bad_request(format!("{name} is not allowed here")).hint(format!(
                "this route takes {}; mounts, Secrets and the pod's settings belong in a template",
                names.join(", ")
            )));
        }
        // An empty `sandbox_id` or `template` is a mistake, and is refused further on.
        let is_unused = |name: &str, value: &Value| {
            value.is_null()
                || (matches!(name, "image" | "snapshot" | "resources" | "metadata" | "network") && is_empty(value))
        };
        fields.retain(|name, value| !is_unused(name, value));
        serde_path_to_error::deserialize(Value::Object(fields)).map_err(Refusal::bad_request)
    }

    fn describe(operation: &mut Operation<'_>) {
        operation.json_body::<T>();
    }
}
