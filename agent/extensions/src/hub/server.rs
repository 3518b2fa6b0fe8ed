//! One server behind the hub. It is reached on first use, and again on the next use after it was lost.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use rmcp::ServiceError;
use rmcp::model::CallToolRequestParams;
use sandyard_core::tools::ToolServer;
use sandyard_core::{Context, ErrorCode, ToolOutput, outbound};
use serde_json::{Value, json};
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::task::AbortOnDropHandle;

use super::config::ServerConfig;
use super::session::Session;

/// Long enough for a server that downloads itself first.
const START_TIMEOUT: Duration = Duration::from_secs(60);
/// How long one server may hold up the list of all tools.
const LIST_TIMEOUT: Duration = Duration::from_secs(10);
const CALL_TIMEOUT: Duration = Duration::from_secs(30 * 60);

/// A start that goes on when its first caller gives up, and that all callers share.
#[derive(Clone)]
struct Attempt {
    started: Instant,
    outcome: Shared<BoxFuture<'static, Result<Arc<Session>, String>>>,
}

pub struct Server {
    pub config: ServerConfig,
    context: Context,
    attempt: Mutex<Option<Attempt>>,
    /// The input schemas of the tools that it last listed, by name.
    known_tools: Mutex<HashMap<String, Value>>,
    /// Whether the caller has been told that it is down.
    is_reported: AtomicBool,
}

impl Server {
    pub fn new(context: &Context, config: ServerConfig) -> Self {
        let is_reported = AtomicBool::new(config.transport.is_err());
        Self { config, context: context.clone(), attempt: Mutex::default(), known_tools: Mutex::default(), is_reported }
    }

    fn attempt(&self) -> Attempt {
        let mut current = self.attempt.lock();
        let is_lost = |attempt: &mut Attempt| {
            attempt
                .outcome
                .clone()
                .now_or_never()
                .is_some_and(|outcome| !outcome.is_ok_and(|session| session.is_open()))
        };
        current.take_if(is_lost);
        current.get_or_insert_with(|| self.start()).clone()
    }

    fn start(&self) -> Attempt {
        let (context, transport) = (self.context.clone(), self.config.transport.clone());
        let task = AbortOnDropHandle::new(tokio::spawn(async move {
            let transport = transport.map_err(|reason| format!("its entry in EXTRA_MCP_SERVERS is wrong: {reason}"))?;
            let session = timeout(START_TIMEOUT, Session::open(&context, &transport)).await;
            session.map_err(|_| format!("it did not start within {START_TIMEOUT:?}"))?.map(Arc::new)
        }));
        let outcome = task.map(|ended| ended.unwrap_or_else(|error| Err(error.to_string())));
        Attempt { started: Instant::now(), outcome: outcome.boxed().shared() }
    }

    async fn list(&self) -> Result<Vec<Value>, String> {
        let Attempt { started, outcome } = self.attempt();
        let session = timeout_at(started + LIST_TIMEOUT, outcome).await.map_err(|_| "it is still starting")??;
        let tools = timeout(LIST_TIMEOUT, session.peer().list_all_tools()).await;
        let tools = tools
            .map_err(|_| format!("it listed no tools within {LIST_TIMEOUT:?}"))?
            .map_err(|error| outbound::explain(&error))?;
        *self.known_tools.lock() = tools.iter().map(|tool| (tool.name.to_string(), json!(tool.input_schema))).collect();
        Ok(tools.iter().map(|tool| json!(tool)).collect())
    }

    /// Never tried twice, since the first try may have had its effect. Dropping it cancels the call at the server.
    async fn call_once(&self, tool: &str, arguments: Value) -> Result<ToolOutput, String> {
        let Value::Object(arguments) = arguments else { return Err("the arguments are not a JSON object".into()) };
        let session = self.attempt().outcome.await?;
        let call = session.peer().call_tool(CallToolRequestParams::new(tool.to_owned()).with_arguments(arguments));
        match timeout(CALL_TIMEOUT, call).await.map_err(|_| format!("it gave no answer within {CALL_TIMEOUT:?}"))? {
            Ok(result) => serde_json::from_value(json!(result)).map_err(|error| error.to_string()),
            Err(ServiceError::McpError(refusal)) => Ok(ToolOutput::failed(ErrorCode::ExecutionFailed, refusal.message)),
            Err(error) => Err(outbound::explain(&error)),
        }
    }

    fn with_server_name<T>(&self, outcome: Result<T, String>) -> Result<T, String> {
        outcome.map_err(|reason| format!("MCP server {} is not available: {reason}", self.config.name))
    }
}

impl ToolServer for Server {
    fn name(&self) -> &str {
        &self.config.name
    }

    fn prefix(&self) -> Option<&str> {
        self.config.prefix.as_deref()
    }

    fn is_hidden(&self) -> bool {
        self.config.hidden
    }

    fn tools(&self) -> BoxFuture<'_, Result<Vec<Value>, String>> {
        let report = |tools| {
            let tools = self.with_server_name(tools);
            if !self.is_reported.swap(tools.is_err(), Ordering::Relaxed)
                && let Err(error) = &tools
            {
                self.context.notices().add(format!("{error:.1200}. Its tools are not listed."));
            }
            tools
        };
        self.list().map(report).boxed()
    }

    fn known_schema(&self, tool: &str) -> Option<Value> {
        self.known_tools.lock().get(tool).cloned()
    }

    fn has_tool<'a>(&'a self, tool: &'a str) -> BoxFuture<'a, Result<bool, String>> {
        let is_known = move || self.known_tools.lock().contains_key(tool);
        let look = async move {
            if !is_known() {
                self.attempt().outcome.await?;
                self.list().await?;
            }
            Ok(is_known())
        };
        look.map(|found| self.with_server_name(found)).boxed()
    }

    fn call<'a>(&'a self, tool: &'a str, arguments: Value) -> BoxFuture<'a, Result<ToolOutput, String>> {
        self.call_once(tool, arguments).map(|output| self.with_server_name(output)).boxed()
    }
}
