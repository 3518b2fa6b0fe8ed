//! Every tool that can be called: our own, and those of the servers behind the hub.

use std::collections::HashSet;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::join_all;
use sandyard_core::tools::{Tool, ToolServer, schema};
use sandyard_core::{ApiError, Call, ErrorCode, Group, Registry, ToolOutput};
use serde_json::Value;

use crate::gate::PANICKED;

/// The names under which the hub shows our own tools, as AIO Sandbox does.
pub const OWN_SERVERS: [&str; 2] = ["sandbox", "browser"];
/// The tools of other servers.
const HUB_GROUP: &str = "hub";
/// The fleet's lifecycle tools. One sandbox has none, but a client may send it the same query.
const CONTAINER_GROUP: &str = "container";

const MAX_UNKNOWN_NAMED: usize = 10;

/// What the query of `/mcp` leaves of the tools.
#[derive(Clone, Default)]
pub struct Selection {
    /// Empty means all but the core set.
    groups: Vec<String>,
    search: String,
}

impl Selection {
    pub fn new(tools: &[String], search: Option<&str>) -> Result<Self, ApiError> {
        let names = tools.iter().flat_map(|names| names.split(',')).map(str::trim).filter(|name| !name.is_empty());
        let groups: Vec<String> = names.map(str::to_lowercase).collect();
        let known: Vec<&str> = Group::ALL.into_iter().map(Group::name).chain([HUB_GROUP, CONTAINER_GROUP]).collect();
        if let Some(unknown) = groups.iter().find(|group| !known.contains(&group.as_str())) {
            return Err(ApiError::bad_request(format!(
                "no such group of tools: {unknown:?}; pick from {}",
                known.join(", ")
            )));
        }
        Ok(Self { groups, search: search.unwrap_or_default().trim().to_lowercase() })
    }

    fn has(&self, group: &str, server: &str) -> bool {
        let is_default = self.groups.is_empty() && group != Group::Core.name();
        (is_default || self.groups.iter().any(|picked| picked == group)) && server.to_lowercase().contains(&self.search)
    }

    fn own_tools<'a>(&self, registry: &'a Registry) -> impl Iterator<Item = &'a Tool> {
        registry.tools.iter().filter(|tool| self.has(tool.group.name(), server_of(tool)))
    }

    fn servers(&self, registry: &Registry) -> Vec<Arc<dyn ToolServer>> {
        other_servers(registry).into_iter().filter(|server| self.has(HUB_GROUP, server.name())).collect()
    }

    /// Of two tools with one name, ours wins, and then the earlier server's. A server that is down is left out.
    pub async fn list(&self, registry: &Registry) -> Vec<Value> {
        let mut listed: Vec<Value> =
            self.own_tools(registry).filter(|tool| tool.is_listed()).map(Tool::definition).collect();
        let mut servers = self.servers(registry);
        servers.retain(|server| !server.is_hidden() || !self.search.is_empty());
        let mut taken = HashSet::new();
        for (server, tools) in servers.iter().zip(join_all(servers.iter().map(|server| server.tools())).await) {
            let tools = tools.inspect_err(|error| tracing::warn!(error, "leaving out an MCP server's tools"));
            for mut tool in tools.unwrap_or_default() {
                if let Some(name) = tool["name"].as_str().map(|name| outer_name(&**server, name))
                    && !self.own_tools(registry).any(|own| own.answers_to(&name))
                    && taken.insert(name.clone())
                {
                    tool["name"] = name.into();
                    schema::rewrite_refused_keywords(&mut tool["inputSchema"]);
                    listed.push(tool);
                }
            }
        }
        listed
    }

    /// `Ok(None)` if there is no such tool, and an error if a server that might have it is down.
    pub async fn find<'a>(&self, registry: &'a Registry, name: &str) -> Result<Option<Found<'a>>, String> {
        let servers = self.servers(registry);
        if let Some(tool) = self.own_tools(registry).find(|tool| tool.answers_to(name)) {
            return Ok(Some(Found::Own(tool)));
        }
        let mut candidates: Vec<_> =
            servers.into_iter().filter_map(|server| Some((inner_name(&*server, name)?, server))).collect();
        // A server with no prefix might have any tool, but must not hold up the calls that are plainly for another.
        candidates.sort_by_key(|(inner, server)| (server.known_schema(inner).is_none(), server.prefix().is_none()));
        let mut failure = None;
        for (inner, server) in candidates {
            match server.has_tool(inner).await {
                Ok(true) => return Ok(Some(Found::Other(server, inner.to_owned()))),
                Ok(false) if server.prefix().is_some() => _ = failure.get_or_insert(Ok(None)),
                Ok(false) => {}
                Err(error) => _ = failure.get_or_insert(Err(error)),
            }
        }
        failure.unwrap_or(Ok(None))
    }
}

/// A tool that is ready to be called.
pub enum Found<'a> {
    Own(&'a Tool),
    /// With the name that its server knows it by.
    Other(Arc<dyn ToolServer>, String),
}

impl Found<'_> {
    /// Fails if another server gave no answer.
    pub async fn call(&self, call: Call, arguments: Value) -> Result<ToolOutput, String> {
        match self {
            Self::Own(tool) => {
                let output = AssertUnwindSafe(tool.call(call, arguments)).catch_unwind().await;
                Ok(output.unwrap_or_else(|_| ToolOutput::failed(ErrorCode::Internal, PANICKED)))
            }
            Self::Other(server, name) => {
                let output = server.call(name, arguments).await?;
                let code = output.code();
                Ok(output.error_if(code))
            }
        }
    }

    /// Names the arguments that the tool does not take. The call is still made, since some clients add their own.
    pub fn note_on_unknown(&self, arguments: &Value) -> Option<String> {
        let schema = match self {
            Self::Own(tool) => tool.input_schema(),
            Self::Other(server, name) => &server.known_schema(name)?,
        };
        let unknown = schema::unknown_arguments(schema, arguments);
        let unknown = unknown.iter().take(MAX_UNKNOWN_NAMED).map(|name| format!("`{name:.64}`"));
        let unknown = unknown.reduce(|all, name| format!("{all}, {name}"))?;
        let known: Vec<&str> = schema["properties"].as_object()?.keys().map(String::as_str).collect();
        let known = if known.is_empty() { "no arguments".to_owned() } else { known.join(", ") };
        Some(format!("This tool does not know {unknown}, which had no effect. It takes {known:.500}."))
    }
}

pub fn server_of(tool: &Tool) -> &'static str {
    OWN_SERVERS[usize::from(tool.group == Group::Browser)]
}

pub fn other_servers(registry: &Registry) -> Vec<Arc<dyn ToolServer>> {
    registry.tool_servers.as_ref().map(|servers| servers()).unwrap_or_default()
}

fn outer_name(server: &dyn ToolServer, inner: &str) -> String {
    server.prefix().map_or_else(|| inner.to_owned(), |prefix| format!("{prefix}_{inner}"))
}

fn inner_name<'a>(server: &dyn ToolServer, outer: &'a str) -> Option<&'a str> {
    server.prefix().map_or(Some(outer), |prefix| outer.strip_prefix(prefix)?.strip_prefix('_'))
}
