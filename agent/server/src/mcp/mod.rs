//! MCP over streamable HTTP: stateless, with or without a handshake, and answered in JSON unless there is progress.
//!
//! A call is looked up in the [`toolbox`], and run by [`calls`], which hands a slow one over to [`jobs`]. Every result
//! then passes [`truncate`], so no tool has to limit its own.

mod bridge;
mod calls;
mod images;
mod jobs;
mod preview_link;
mod result_files;
mod toolbox;
mod truncate;

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use calls::{Client, InFlight};
use http::{HeaderMap, HeaderValue, StatusCode, header};
use parking_lot::Mutex;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ErrorData, Implementation, ListToolsResult,
    PaginatedRequestParams, ServerCapabilities, ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use rmcp::{RoleServer, ServerHandler};
use sandyard_core::extract::read_json;
use sandyard_core::{ApiError, Call, Caller, Json, Query, Registry, ToolOutput};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use toolbox::Selection;

use crate::catalog::Catalog;
use crate::gate::CalledTool;

const MAX_LOGGED_NAME: usize = 128;
/// The TypeScript client, and so most MCP hosts, give up after 60 s.
const DEFAULT_MAX_WAIT: Duration = Duration::from_secs(55);
const MIN_MAX_WAIT: Duration = Duration::from_secs(1);
/// The seconds for which the ingress held the call while the sandbox started.
const WAITED_HEADER: &str = "x-sandyard-waited";
const VERSION_HEADER: &str = "mcp-protocol-version";
/// From this version on, a client cancels a call by closing its request.
const CLOSING_CANCELS_SINCE: &str = "2026-07-28";

pub fn register(registry: &mut Registry, catalog: &Catalog, own_ports: &[u16]) {
    let mut api = registry.api(catalog.clone());
    api.post("/mcp", answer).summary("Send an MCP message (JSON-RPC 2.0)").body::<Value>().returns::<Value>();
    for alias in ["/mcp/", "/v1/mcp", "/v1/mcp/"] {
        api.post(alias, answer).unlisted();
    }
    bridge::register(registry, catalog);
    jobs::register(registry);
    preview_link::register(registry, own_ports);
}

/// Every tool that some image lists, with its group.
pub fn all_tools(registry: &Registry) -> Value {
    let tools = registry.tools.iter().filter(|tool| !tool.is_hidden());
    let tools = tools.map(|tool| json!({"group": tool.group.name(), "tool": tool.definition()}));
    json!({"tools": tools.collect::<Vec<_>>()})
}

#[derive(Deserialize, JsonSchema)]
struct McpQuery {
    /// Groups to keep, separated by commas: `core`, `shell`, `files`, `code`, `browser`, `desktop`, `hub`.
    #[serde(default)]
    tools: Vec<String>,
    /// Keeps the servers whose name holds this: `sandbox`, `browser`, or one of `EXTRA_MCP_SERVERS`.
    search: Option<String>,
    /// The most text in a result; 30000 characters by default, and 0 for no bound.
    max_chars: Option<usize>,
    /// Seconds after which a slow call is answered with its output so far; 55 by default, and 0 for never.
    max_wait: Option<u32>,
}

impl McpQuery {
    fn max_wait(&self, headers: &HeaderMap) -> Option<Duration> {
        let waited = headers.get(WAITED_HEADER).and_then(|seconds| seconds.to_str().ok()?.parse().ok());
        match self.max_wait {
            Some(0) => None,
            Some(seconds) => Some(Duration::from_secs(seconds.into())),
            None => Some(DEFAULT_MAX_WAIT.saturating_sub(Duration::from_secs(waited.unwrap_or(0))).max(MIN_MAX_WAIT)),
        }
    }
}

async fn answer(
    State(catalog): State<Catalog>,
    caller: Caller,
    Query(query): Query<McpQuery>,
    request: Request,
) -> Result<Response, ApiError> {
    let selection = Selection::new(&query.tools, query.search.as_deref())?;
    let (mut head, body) = request.into_parts();
    let mut message = match read_json(body).await {
        Ok(message) if message["method"].is_string() => message,
        Ok(_) => {
            return Ok(protocol_error(ErrorData::invalid_request("expected one JSON-RPC message with a method", None)));
        }
        Err(error) if error.status == StatusCode::UNPROCESSABLE_ENTITY => {
            return Ok(protocol_error(ErrorData::parse_error(error.to_string(), None)));
        }
        Err(error) => return Err(error),
    };
    if message["method"] == "notifications/cancelled" {
        InFlight::of(catalog.context()).cancel(&message["params"]["requestId"]);
    }
    let call = Call::new(caller, query.max_wait(&head.headers));
    query.max_chars.inspect(|max_chars| call.set_max_chars(*max_chars));
    let version = head.headers.get(VERSION_HEADER).and_then(|version| version.to_str().ok());
    let client = Client {
        is_script: version.is_none(),
        cancels_by_closing: version.is_some_and(|version| version >= CLOSING_CANCELS_SINCE),
    };
    let (tool, arguments) = take_call(&mut message).unzip();
    // Scripts send neither header as the specification wants it.
    head.headers.insert(header::ACCEPT, HeaderValue::from_static("application/json, text/event-stream"));
    head.headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    head.headers.remove(header::CONTENT_LENGTH);

    let exchange = Exchange { catalog, call, client, selection, arguments: Arc::new(Mutex::new(arguments)) };
    // The gate's check of credentials stands in for a list of host names.
    let config = StreamableHttpServerConfig::default()
        .disable_allowed_hosts()
        .with_legacy_session_mode(false)
        .with_json_response(true);
    let service =
        StreamableHttpService::new(move || Ok(exchange.clone()), Arc::new(NeverSessionManager::default()), config);
    let mut response = service.handle(Request::from_parts(head, Body::from(message.to_string()))).await.map(Body::new);
    if let Some(tool) = tool {
        response.extensions_mut().insert(tool);
    }
    Ok(response)
}

/// Takes the arguments out of a `tools/call`, so that a large file is parsed once and `null` counts as none.
fn take_call(message: &mut Value) -> Option<(CalledTool, Value)> {
    if message["method"] != "tools/call" {
        return None;
    }
    let parameters = message.as_object_mut()?.entry("params").or_insert(json!({})).as_object_mut()?;
    let name = parameters.entry("name").or_insert("".into()).as_str()?.chars().take(MAX_LOGGED_NAME).collect();
    let arguments = parameters.remove("arguments").filter(|arguments| !arguments.is_null());
    Some((CalledTool(name), arguments.unwrap_or(json!({}))))
}

fn protocol_error(error: ErrorData) -> Response {
    Json(json!({"jsonrpc": "2.0", "id": null, "error": error})).into_response()
}

/// The server, for the length of one message.
#[derive(Clone)]
struct Exchange {
    catalog: Catalog,
    call: Call,
    client: Client,
    selection: Selection,
    arguments: Arc<Mutex<Option<Value>>>,
}

impl ServerHandler for Exchange {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("Sandyard", sandyard_core::VERSION))
            .with_instructions(
                "An isolated Linux computer. Its shell, files, code, browser and desktop share one file system.",
            )
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let tools = self.selection.list(&self.catalog).await.into_iter().map(serde_json::from_value);
        Ok(ListToolsResult::with_all_items(tools.collect::<Result<_, _>>().map_err(internal)?))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let arguments = self.arguments.lock().take().unwrap_or_default();
        let ToolOutput { content, is_error, mut other, .. } =
            calls::answer(self, request.name.into_owned(), arguments, &context).await?;
        other.extend([
            ("content".into(), content.into()),
            ("isError".into(), is_error.into()),
            ("resultType".into(), "complete".into()),
        ]);
        Ok(serde_json::from_value::<CallToolResult>(other.into()).map_err(internal)?.into())
    }
}

fn internal(error: impl ToString) -> ErrorData {
    ErrorData::internal_error(error.to_string(), None)
}
