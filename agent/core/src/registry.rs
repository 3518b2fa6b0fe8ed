//! Where each capability adds its routes, tools, capability report and hooks.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::Request;
use axum::handler::Handler;
use axum::response::Response;
use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;
use http::Method;
use rust_embed::RustEmbed;
use sandyard_protocol::binding::Binding;
use sandyard_protocol::control::FilesReport;
use sandyard_protocol::files::Preload;
use schemars::{JsonSchema, SchemaGenerator};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::net::TcpStream;

use crate::openapi::Signature;
use crate::routes::{Route, RouteHandler};
use crate::tools::{Tool, ToolServer};
use crate::{Call, Caller, Context, Group, ToolResult, assets, lenient};

/// How long the hooks of [`Registry::on_stopping`] have, all together.
pub const STOPPING_HOOKS_TIMEOUT: Duration = Duration::from_secs(16);

pub type Hook = Box<dyn Fn() -> BoxFuture<'static, Result<(), String>> + Send + Sync>;
type MessageHook<M> = Box<dyn Fn(Arc<M>) -> BoxFuture<'static, Result<(), String>> + Send + Sync>;
type RestoreHook = Box<dyn Fn() -> BoxFuture<'static, Result<Option<String>, String>> + Send + Sync>;
type FilesReporter = Box<dyn Fn() -> Option<FilesReport> + Send + Sync>;
/// Takes over a connection that was not meant for the agent, or returns it.
pub type ConnectionInterceptor = fn(TcpStream) -> Option<TcpStream>;
pub type ControlHandler = Box<dyn Fn(Bytes) -> BoxFuture<'static, Response> + Send + Sync>;
pub type ToolServers = Box<dyn Fn() -> Vec<Arc<dyn ToolServer>> + Send + Sync>;
pub type CapabilityProbe = Box<dyn Fn() -> BoxFuture<'static, Value> + Send + Sync>;

/// Capabilities fill it through its methods, and the server reads its fields.
pub struct Registry {
    context: Context,
    pub routes: Vec<Route>,
    pub tools: Vec<Tool>,
    pub tool_servers: Option<ToolServers>,
    pub capabilities: Vec<(&'static str, CapabilityProbe)>,
    pub prestarts: Vec<(&'static str, Hook)>,
    pub connection_interceptor: ConnectionInterceptor,
    pub control_routes: Vec<(&'static str, ControlHandler)>,
    pub binding_hooks: Vec<MessageHook<Binding>>,
    pub preload_hook: Option<MessageHook<Preload>>,
    pub files_reporter: Option<FilesReporter>,
    pub restore_hook: Option<RestoreHook>,
    pub setup_hooks: Vec<Hook>,
    pub bound_hooks: Vec<Hook>,
    pub stopping_hooks: Vec<Hook>,
    pub shutdown_hooks: Vec<Hook>,
    pub final_save_hooks: Vec<Hook>,
}

impl Registry {
    pub fn new(context: Context) -> Self {
        Self {
            context,
            routes: Vec::new(),
            tools: Vec::new(),
            tool_servers: None,
            capabilities: Vec::new(),
            prestarts: Vec::new(),
            connection_interceptor: Some,
            control_routes: Vec::new(),
            binding_hooks: Vec::new(),
            preload_hook: None,
            files_reporter: None,
            restore_hook: None,
            setup_hooks: Vec::new(),
            bound_hooks: Vec::new(),
            stopping_hooks: Vec::new(),
            shutdown_hooks: Vec::new(),
            final_save_hooks: Vec::new(),
        }
    }

    pub fn context(&self) -> &Context {
        &self.context
    }

    /// Adds routes and tools whose handlers are given `state`.
    pub fn api<S: Clone + Send + Sync + 'static>(&mut self, state: S) -> Api<'_, S> {
        Api { registry: self, state }
    }

    /// Serves one of our own HTML pages. See [`assets`] for what it must allow for.
    pub fn page(&mut self, path: &str, html: &'static str) {
        self.add_static(path, Arc::new(move |_| std::future::ready(assets::page(html)).boxed()));
    }

    /// Serves the files of a `#[derive(RustEmbed)]` folder under `prefix`, such as `/static/xterm`.
    pub fn assets<E: RustEmbed + 'static>(&mut self, prefix: &'static str) {
        let serve = move |request: Request| {
            let name = request.uri().path().strip_prefix(prefix).unwrap_or_default().trim_start_matches('/');
            std::future::ready(assets::file(name, E::get(name), request.headers())).boxed()
        };
        self.add_static(&format!("{prefix}/{{*file}}"), Arc::new(serve));
    }

    /// Gives the entry `key` of `/v1/capabilities`; objects under one key are merged. It must start no helper.
    pub fn capability<F>(&mut self, key: &'static str, probe: impl Fn() -> F + Send + Sync + 'static)
    where
        F: Future<Output: Serialize> + Send + 'static,
    {
        self.capabilities.push((key, Box::new(move || probe().map(|report| json!(report)).boxed())));
    }

    /// Says how to start `name` of a Sandbox's `prestart`. In a warm pod it runs before there is a tenant.
    pub fn prestart<F, T, E: Display>(&mut self, name: &'static str, start: impl Fn() -> F + Send + Sync + 'static)
    where
        F: Future<Output = Result<T, E>> + Send + 'static,
    {
        let hook = move || start().map(|started| started.map(drop).map_err(|error| error.to_string())).boxed();
        self.prestarts.push((name, Box::new(hook)));
    }

    /// Says which other MCP servers stand behind ours. It is asked at each use.
    pub fn tool_servers(&mut self, servers: impl Fn() -> Vec<Arc<dyn ToolServer>> + Send + Sync + 'static) {
        self.tool_servers = Some(Box::new(servers));
    }

    fn add_static(&mut self, path: &str, handler: RouteHandler) {
        self.add(Some(Method::GET), path, handler).unlisted().passive();
    }

    fn add(&mut self, method: Option<Method>, path: &str, handler: RouteHandler) -> &mut Route {
        self.routes.push_mut(Route::new(method, path, handler))
    }
}

/// Adds routes and tools that share one state.
///
/// Route handlers are ordinary axum handlers with `State<S>`. Route and tool handlers alike are dropped when the
/// client disconnects, so spawn work that must finish.
pub struct Api<'a, S> {
    registry: &'a mut Registry,
    state: S,
}

macro_rules! methods {
    ($($name:ident $method:ident),*) => {$(
        pub fn $name<H, T, A>(&mut self, path: &str, handler: H) -> &mut Route
        where
            H: Handler<T, S> + Signature<A>,
        {
            self.route(Method::$method, path, handler)
        }
    )*};
}

impl<S: Clone + Send + Sync + 'static> Api<'_, S> {
    methods!(get GET, head HEAD, post POST, put PUT, patch PATCH, delete DELETE);

    /// A GET route also answers HEAD, unless the path has a HEAD route of its own.
    pub fn route<H, T, A>(&mut self, method: Method, path: &str, handler: H) -> &mut Route
    where
        H: Handler<T, S> + Signature<A>,
    {
        let handler = self.erase(handler);
        self.registry.add(Some(method), path, handler).describe(H::describe)
    }

    /// A relay to another server: it takes every method, is unlisted, and gets no CORS headers from us.
    pub fn any<H: Handler<T, S>, T>(&mut self, path: &str, handler: H) -> &mut Route {
        let handler = self.erase(handler);
        self.registry.add(None, path, handler)
    }

    /// Adds an MCP tool: `async fn(S, Arguments) -> ToolResult`. Field comments become the schema's descriptions.
    pub fn tool<A, F>(
        &mut self,
        name: &'static str,
        group: Group,
        description: &'static str,
        handler: impl Fn(S, A) -> F + Send + Sync + 'static,
    ) -> &mut Tool
    where
        A: DeserializeOwned + JsonSchema,
        F: Future<Output = ToolResult> + Send + 'static,
    {
        self.tool_with_call(name, group, description, move |state, _, arguments| handler(state, arguments))
    }

    /// Adds an MCP tool that hands out URLs: `async fn(S, Caller, Arguments) -> ToolResult`.
    pub fn tool_with_caller<A, F>(
        &mut self,
        name: &'static str,
        group: Group,
        description: &'static str,
        handler: impl Fn(S, Caller, A) -> F + Send + Sync + 'static,
    ) -> &mut Tool
    where
        A: DeserializeOwned + JsonSchema,
        F: Future<Output = ToolResult> + Send + 'static,
    {
        let handler = move |state, call: Call, arguments| handler(state, call.caller().clone(), arguments);
        self.tool_with_call(name, group, description, handler)
    }

    /// Adds an MCP tool that can be slow, or minds the size of its result: `async fn(S, Call, Arguments) -> ToolResult`.
    pub fn tool_with_call<A, F>(
        &mut self,
        name: &'static str,
        group: Group,
        description: &'static str,
        handler: impl Fn(S, Call, A) -> F + Send + Sync + 'static,
    ) -> &mut Tool
    where
        A: DeserializeOwned + JsonSchema,
        F: Future<Output = ToolResult> + Send + 'static,
    {
        let state = self.state.clone();
        let call = move |call, arguments| match lenient::from_value(arguments, "arguments") {
            Ok(arguments) => handler(state.clone(), call, arguments).boxed(),
            Err(error) => std::future::ready(Err(error.into())).boxed(),
        };
        let schema = SchemaGenerator::into_root_schema_for::<A>;
        self.registry.tools.push_mut(Tool::new(name, group, description, schema, Box::new(call)))
    }

    fn erase<H: Handler<T, S>, T>(&self, handler: H) -> RouteHandler {
        let state = self.state.clone();
        Arc::new(move |request| Box::pin(handler.clone().call(request, state.clone())))
    }
}
