//! One entry of the route table: a handler with its types erased, and what the OpenAPI documents say about it.

use std::sync::Arc;

use axum::extract::Request;
use axum::response::Response;
use futures::future::BoxFuture;
use http::Method;
use schemars::JsonSchema;

use crate::openapi::Describe;

pub type RouteHandler = Arc<dyn Fn(Request) -> BoxFuture<'static, Response> + Send + Sync>;

pub struct Route {
    /// `None` takes every method, as a relay to another server does.
    pub method: Option<Method>,
    /// In axum's syntax: `/v2/pty/sessions/{id}`, `/jupyter/{*rest}`.
    pub path: String,
    pub handler: RouteHandler,
    /// Whether a call keeps the sandbox awake.
    pub is_activity: bool,
    pub(crate) listed: bool,
    pub(crate) summary: &'static str,
    pub(crate) description: &'static str,
    pub(crate) tag: Option<&'static str>,
    pub(crate) consumes: Vec<&'static str>,
    pub(crate) produces: Vec<&'static str>,
    pub(crate) describers: Vec<Describe>,
}

impl Route {
    pub(crate) fn new(method: Option<Method>, path: &str, handler: RouteHandler) -> Self {
        Self {
            listed: method.is_some(),
            method,
            path: path.to_owned(),
            handler,
            is_activity: true,
            summary: "",
            description: "",
            tag: None,
            consumes: Vec::new(),
            produces: Vec::new(),
            describers: Vec::new(),
        }
    }

    pub(crate) fn describe(&mut self, describe: Describe) -> &mut Self {
        self.describers.push(describe);
        self
    }

    /// One line on what it does. Every listed route needs one.
    pub fn summary(&mut self, summary: &'static str) -> &mut Self {
        self.summary = summary;
        self
    }

    pub fn description(&mut self, description: &'static str) -> &mut Self {
        self.description = description;
        self
    }

    /// Its group in the documents. The default is the path's segment after the version.
    pub fn tag(&mut self, tag: &'static str) -> &mut Self {
        self.tag = Some(tag);
        self
    }

    /// Leaves it out of the documents.
    pub fn unlisted(&mut self) -> &mut Self {
        self.listed = false;
        self
    }

    /// Calls do not keep the sandbox awake, as befits probes and scrapes.
    pub fn passive(&mut self) -> &mut Self {
        self.is_activity = false;
        self
    }

    /// It takes a body that is not JSON, such as `application/x-tar`.
    pub fn consumes(&mut self, media_type: &'static str) -> &mut Self {
        self.consumes.push(media_type);
        self
    }

    /// It can answer with something other than JSON, such as `image/png` or `text/event-stream`.
    pub fn produces(&mut self, media_type: &'static str) -> &mut Self {
        self.produces.push(media_type);
        self
    }

    /// The JSON answer of a handler that returns a plain `Response`, such as `returns::<Reply<Output>>()`.
    pub fn returns<T: JsonSchema>(&mut self) -> &mut Self {
        self.describe(|operation| operation.json_answer::<T>())
    }

    /// The JSON body of a handler that reads the request by itself.
    pub fn body<T: JsonSchema>(&mut self) -> &mut Self {
        self.describe(|operation| operation.json_body::<T>())
    }

    /// The fields of a `multipart/form-data` body.
    pub fn form<T: JsonSchema>(&mut self) -> &mut Self {
        self.describe(|operation| operation.form_body::<T>())
    }

    /// The query of a handler that reads the request by itself.
    pub fn query<T: JsonSchema>(&mut self) -> &mut Self {
        self.describe(|operation| operation.query::<T>())
    }

    /// It answers 101. An `Upgrade` argument implies this.
    pub fn websocket(&mut self) -> &mut Self {
        self.describe(|operation| operation.websocket())
    }
}
