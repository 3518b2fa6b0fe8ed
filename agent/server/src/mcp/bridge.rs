//! The tools of each MCP server over plain REST, under their own names.

use std::sync::Arc;

use axum::extract::State;
use http::StatusCode;
use sandyard_core::tools::{Tool, ToolServer};
use sandyard_core::{ApiError, ApiResult, Call, Caller, Group, Json, Path, Query, Registry, Reply, ToolOutput};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::toolbox::{self, Found, OWN_SERVERS};
use crate::catalog::Catalog;

pub fn register(registry: &mut Registry, catalog: &Catalog) {
    let mut api = registry.api(catalog.clone());
    api.get("/v1/mcp/servers", list_servers).summary("List the MCP servers");
    api.get("/v1/mcp/{server_name}/tools", list_tools).summary("List one MCP server's tools");
    api.post("/v1/mcp/{server_name}/tools/{tool_name}", call_tool)
        .summary("Call a tool, with its arguments as the body");
}

#[derive(Deserialize, JsonSchema)]
struct ServersQuery {
    #[serde(default)]
    include_hidden: bool,
}

#[derive(Serialize, JsonSchema)]
struct ToolList {
    tools: Vec<Value>,
}

async fn list_servers(State(catalog): State<Catalog>, Query(query): Query<ServersQuery>) -> Reply<Vec<String>> {
    let others = toolbox::other_servers(&catalog);
    let own = OWN_SERVERS.into_iter().filter(|name| {
        own_tools(&catalog, name).any(Tool::is_listed) && !others.iter().any(|server| server.name() == *name)
    });
    let shown = others.iter().filter(|server| query.include_hidden || !server.is_hidden()).map(|server| server.name());
    let mut names: Vec<String> = own.map(str::to_owned).collect();
    names.extend(shown.map(str::to_owned));
    Reply::ok(names)
}

async fn list_tools(State(catalog): State<Catalog>, Path(name): Path<String>) -> ApiResult<ToolList> {
    let tools = match other_server(&catalog, &name)? {
        Some(server) => server.tools().await.map_err(unreachable)?,
        None => own_tools(&catalog, &name).filter(|tool| tool.is_listed()).map(Tool::definition).collect(),
    };
    Ok(Reply::ok(ToolList { tools }))
}

async fn call_tool(
    State(catalog): State<Catalog>,
    caller: Caller,
    Path((name, tool)): Path<(String, String)>,
    Json(arguments): Json<Map<String, Value>>,
) -> ApiResult<ToolOutput> {
    let unknown = || ApiError::not_found(format!("MCP server {name} has no tool {tool}"));
    let found = match other_server(&catalog, &name)? {
        Some(server) if !server.has_tool(&tool).await.map_err(unreachable)? => return Err(unknown()),
        Some(server) => Found::Other(server, tool.clone()),
        None => Found::Own(own_tools(&catalog, &name).find(|own| own.answers_to(&tool)).ok_or_else(unknown)?),
    };
    let (call, arguments) = (Call::new(caller, None), Value::from(arguments));
    // A program reads this answer, not a model.
    call.set_max_chars(0);
    let note = found.note_on_unknown(&arguments);
    let output = found.call(call, arguments).await.map_err(unreachable)?;
    let output = note.into_iter().fold(output, ToolOutput::and_text);
    Ok(match output.code() {
        Some(code) => Reply::failed(code, format!("tool {tool} failed"), Some(output)),
        None => Reply::ok(output),
    })
}

/// `None` for one of our own.
fn other_server(registry: &Registry, name: &str) -> Result<Option<Arc<dyn ToolServer>>, ApiError> {
    match toolbox::other_servers(registry).into_iter().find(|server| server.name() == name) {
        None if !OWN_SERVERS.contains(&name) => {
            Err(ApiError::not_found(format!("no such MCP server: {name}")).hint("GET /v1/mcp/servers lists them."))
        }
        server => Ok(server),
    }
}

fn own_tools<'a>(registry: &'a Registry, server: &str) -> impl Iterator<Item = &'a Tool> {
    registry.tools.iter().filter(move |tool| tool.group != Group::Core && toolbox::server_of(tool) == server)
}

fn unreachable(error: String) -> ApiError {
    ApiError::new(StatusCode::BAD_GATEWAY, error)
}
