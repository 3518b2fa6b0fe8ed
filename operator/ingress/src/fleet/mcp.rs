//! `/mcp` for every session. `forward` takes calls to the agent's tools and their cancellations; `rmcp` answers the rest.

use std::sync::{Arc, OnceLock};

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE};
use http::request::Parts;
use http::{HeaderValue, Method, Request, StatusCode};
use parking_lot::Mutex;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ErrorData, Implementation, ListToolsResult,
    PaginatedRequestParams, ServerCapabilities, ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use rmcp::{RoleServer, ServerHandler};
use sandyard_protocol::error_code::MCP_META_KEY;
use serde_json::{Value, json};

use super::containers::{self, Trace};
use super::envelope::Envelope;
use super::forward::Forward;
use super::query::Query;
use super::session::{self, Session};
use super::team::Team;
use super::tools::{self, Selection};
use crate::call::Call;
use crate::origin::Origin;
use crate::refusal::{Cause, Refusal};
use crate::tool_name::MAX_NAME_BYTES;

/// The bound on a result, as in the agent, unless the URL has `max_chars`.
const DEFAULT_MAX_CHARS: u64 = 30_000;
/// A failure's text may quote the caller's input.
const MAX_FAILURE_CHARS: usize = 2000;
/// For the messages that `rmcp` answers, each of which it reads into a tree many times its size.
const MAX_OWN_MESSAGE_KIB: usize = 64;
const JSON: &str = "application/json";
const INSTRUCTIONS: &str = "An isolated Linux computer, made for this session at its first tool call. \
    Its shell, files, code, browser and desktop share one file system.";

pub async fn serve(
    call: &mut Call,
    origin: &Origin,
    team: Team,
    mut request: Parts,
    body: Bytes,
) -> Result<Response, Refusal> {
    if request.method != Method::POST {
        let refusal = Refusal::new(Cause::MethodNotAllowed, "this MCP server keeps no sessions, and takes only POST");
        return Err(refusal.allow("POST"));
    }
    let query = Query::read(request.uri.query(), &tools::PARAMETERS)?;
    let sees_whole_team = query.is_for_whole_team()?;
    let max_chars = usize::try_from(query.number("max_chars")?.unwrap_or(DEFAULT_MAX_CHARS)).unwrap_or(usize::MAX);
    query.number("max_wait")?;
    let selection = Selection::from_query(request.uri.query().unwrap_or_default()).map_err(Refusal::bad_request)?;
    let message = match Envelope::read(&body) {
        Ok(message) => message,
        Err(error) => {
            let text = format!("expected one JSON-RPC message with a method: {error}");
            let error = if error.is_data() {
                ErrorData::invalid_request(text, None)
            } else {
                ErrorData::parse_error(text, None)
            };
            return Ok(protocol_error(&Value::Null, &error));
        }
    };
    let caller = match Session::of_request(&request.headers) {
        Ok(caller) => caller,
        Err(error) => {
            call.refused = Some(Cause::BadRequest);
            return Ok(protocol_error(
                &message.id,
                &ErrorData::invalid_request(format!("{} {error}", session::HEADER), None),
            ));
        }
    };
    let session = caller.clone().unwrap_or_default();
    let team = team.for_session(caller, sees_whole_team);
    // Scripts send neither header as the specification wants it.
    request.headers.insert(ACCEPT, HeaderValue::from_static("application/json, text/event-stream"));
    request.headers.insert(CONTENT_TYPE, HeaderValue::from_static(JSON));

    let tool = message.tool;
    call.tool = tool.clone().filter(|name| name.len() <= MAX_NAME_BYTES).map(|name| Arc::new(OnceLock::from(name)));
    let (path, headers) = (selection.path.clone(), &request.headers);
    let forward = Forward { origin, team: &team, session: &session, path, headers, body: body.clone() };
    if let Some(tool) = tool.filter(|name| selection.is_for_sandbox(name)) {
        let (id, tool) = (message.id, format!("{tool:.MAX_NAME_BYTES$}"));
        let as_failure =
            move |refusal: &Refusal| json!({"jsonrpc": "2.0", "id": id, "result": failure(&tool, refusal)});
        return Ok(forward.call_tool(call, as_failure.clone()).await.unwrap_or_else(|refusal| {
            call.refused = Some(refusal.cause);
            axum::Json(as_failure(&refusal)).into_response()
        }));
    }

    if body.len() > MAX_OWN_MESSAGE_KIB << 10 {
        call.refused = Some(Cause::TooLarge);
        let text = format!("only a call to a sandbox's tool may be over the limit of {MAX_OWN_MESSAGE_KIB} KiB");
        return Ok(protocol_error(&message.id, &ErrorData::invalid_request(text, None)));
    }
    if message.is_cancellation {
        return Ok(forward.cancel(call).await);
    }
    let trace = Arc::<Mutex<Trace>>::default();
    let server = Server { team, session, selection, max_chars, trace: trace.clone() };
    // The fleet key stands in for a list of host names.
    let config = StreamableHttpServerConfig::default()
        .disable_allowed_hosts()
        .with_legacy_session_mode(false)
        .with_json_response(true);
    let service =
        StreamableHttpService::new(move || Ok(server.clone()), Arc::new(NeverSessionManager::default()), config);
    let response = service.handle(Request::from_parts(request, Body::from(body))).await;
    Trace { sandbox: call.sandbox, refused: call.refused } = std::mem::take(&mut *trace.lock());
    Ok(response.map(Body::new))
}

fn protocol_error(id: &Value, error: &ErrorData) -> Response {
    let status = if id.is_null() { StatusCode::BAD_REQUEST } else { StatusCode::OK };
    (status, axum::Json(json!({"jsonrpc": "2.0", "id": id, "error": error}))).into_response()
}

/// `code` is null on success.
fn tool_result(text: &str, code: &Value) -> Value {
    let mut result =
        json!({"content": [{"type": "text", "text": text}], "isError": !code.is_null(), "resultType": "complete"});
    if !code.is_null() {
        result["_meta"] = json!({MCP_META_KEY: code});
    }
    result
}

fn failure(tool: &str, refusal: &Refusal) -> Value {
    tool_result(
        &format!("Tool '{tool}' execution failed: {:.MAX_FAILURE_CHARS$}", refusal.to_string()),
        &json!(refusal.code),
    )
}

/// The server, for the length of one message.
#[derive(Clone)]
struct Server {
    team: Team,
    session: Session,
    selection: Selection,
    max_chars: usize,
    trace: Arc<Mutex<Trace>>,
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("Sandyard", env!("CARGO_PKG_VERSION")))
            .with_instructions(INSTRUCTIONS)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(self.selection.list()))
    }

    async fn call_tool(
        &self,
        call: CallToolRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let Some(tool) = containers::Action::named(&call.name).filter(|_| self.selection.has_containers()) else {
            self.trace.lock().refused = Some(Cause::BadRequest);
            return Err(ErrorData::invalid_params(format!("unknown tool: {:.MAX_NAME_BYTES$}", call.name), None));
        };
        let mut arguments = call.arguments.unwrap_or_default();
        let unknown = tool.remove_unknown(&mut arguments);
        let mut trace = Trace::default();
        let outcome = tool.run(&self.team, &self.session, arguments, self.max_chars, &mut trace).await;
        trace.refused = outcome.as_ref().err().map(|refusal| refusal.cause).or(trace.refused);
        *self.trace.lock() = trace;
        let mut result = match outcome {
            Ok(outcome) => tool_result(&outcome.to_string(), &outcome["code"]),
            Err(refusal) => failure(&call.name, &refusal),
        };
        if let (Some(note), Some(content)) = (unknown, result["content"].as_array_mut()) {
            content.push(json!({"type": "text", "text": format!("{note:.MAX_FAILURE_CHARS$}")}));
        }
        let result: CallToolResult = serde_json::from_value(result).expect("it has the shape of a result");
        Ok(result.into())
    }
}
