//! The sandbox describes itself: the routes and tools over [`system`], [`programs`] and [`packages`].

mod packages;
mod programs;
mod system;

use std::time::Duration;

use axum::extract::State;
use futures::future::join_all;
use packages::Language;
use programs::{Runtimes, ToolCategory};
use sandyard_core::{
    ApiError, ApiResult, Context, Group, Json, NoArguments, Query, Registry, Reply, ToolOutput, ToolResult, VERSION,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use system::System;

use crate::catalog::Catalog;

const CAPABILITIES_SCHEMA: &str = "sandyard.capabilities.v1";
const PROBE_TIMEOUT: Duration = Duration::from_secs(10);

pub fn register(registry: &mut Registry, catalog: &Catalog) {
    let mut api = registry.api(catalog.clone());
    api.get("/health", health).tag("system").summary("Tell that the agent is running, and its version");
    api.get("/v1/ping", async || Reply::ok("pong")).tag("system").summary("Tell that the agent is running");
    api.get("/v1/capabilities", async |State(catalog): State<Catalog>| Reply::ok(capabilities(&catalog).await))
        .tag("sandbox")
        .summary("Report what this image can do, without starting anything");
    api.get("/v2/sandbox", describe_v2).summary("Describe the sandbox and its capabilities");

    let mut api = registry.api(registry.context().clone());
    api.get("/v1/sandbox", describe_v1).summary("Describe the sandbox, in prose and in fields");
    api.get("/v1/sandbox/packages/python", |State(context): State<Context>| list_packages(context, Language::Python))
        .summary("List the installed Python packages");
    api.get("/v1/sandbox/packages/nodejs", |State(context): State<Context>| list_packages(context, Language::Nodejs))
        .summary("List the global Node.js packages");
    api.get("/v2/sandbox/packages", list_packages_v2).summary("List the installed packages of one language");
    api.tool(
        "sandbox_get_context",
        Group::Shell,
        "Describe this sandbox: system, user, whether there is root, what the network allows, home and working \
         directory, Python and Node.js versions, command-line tools and ports in use. Call it first.",
        describe_tool,
    )
    .read_only();
    let description = "Describe this Linux computer: user, root, network, languages, programs and ports in use.";
    api.tool("describe_sandbox", Group::Core, description, describe_tool).read_only();
    api.tool(
        "sandbox_get_packages",
        Group::Code,
        "List the installed Python packages and global Node.js packages with their versions, to see what can be \
         imported without installing it.",
        packages_tool,
    )
    .read_only();
}

#[derive(Serialize, JsonSchema)]
struct Health {
    status: &'static str,
    version: &'static str,
    server: &'static str,
    /// The commit that it was built from, or `unknown`.
    revision: &'static str,
}

async fn health() -> Json<Health> {
    let revision = option_env!("SANDYARD_REVISION").unwrap_or("unknown");
    Json(Health { status: "ok", version: VERSION, server: "sandyard-agent", revision })
}

#[derive(Serialize, JsonSchema)]
struct SandboxDetail {
    system: System,
    runtime: Runtimes,
    utils: Vec<ToolCategory>,
}

impl SandboxDetail {
    async fn of(context: &Context) -> Self {
        Self { runtime: Runtimes::find(context).await, system: System::read(context), utils: programs::tools(context) }
    }

    fn prose(&self) -> String {
        let mut lines = vec![format!("Sandyard sandbox, version {VERSION}")];
        lines.extend(self.system.lines().into_iter().chain(self.runtime.lines()));
        lines.extend(self.utils.iter().map(ToolCategory::line));
        lines.join("\n")
    }
}

async fn describe_tool(context: Context, _: NoArguments) -> ToolResult {
    let (detail, rights) = tokio::join!(SandboxDetail::of(&context), system::rights(&context));
    Ok(ToolOutput::text(format!("{}\n{rights}", detail.prose())))
}

#[derive(Serialize, JsonSchema)]
struct SandboxV1 {
    #[serde(flatten)]
    reply: Reply<String>,
    home_dir: String,
    #[serde(flatten)]
    sandbox: Sandbox,
}

#[derive(Serialize, JsonSchema)]
struct SandboxV2 {
    #[serde(flatten)]
    sandbox: Sandbox,
    capabilities: Map<String, Value>,
}

#[derive(Serialize, JsonSchema)]
struct Sandbox {
    workspace_dir: String,
    workspace: String,
    version: &'static str,
    detail: SandboxDetail,
}

impl From<SandboxDetail> for Sandbox {
    fn from(detail: SandboxDetail) -> Self {
        let workspace = detail.system.workspace.clone();
        Self { workspace_dir: workspace.clone(), workspace, version: VERSION, detail }
    }
}

async fn describe_v1(State(context): State<Context>) -> Json<SandboxV1> {
    let detail = SandboxDetail::of(&context).await;
    Json(SandboxV1 {
        reply: Reply::ok(detail.prose()).with_notices(),
        home_dir: detail.system.home_dir.clone(),
        sandbox: detail.into(),
    })
}

async fn describe_v2(State(catalog): State<Catalog>) -> Reply<SandboxV2> {
    let (detail, capabilities) = tokio::join!(SandboxDetail::of(catalog.context()), capabilities(&catalog));
    Reply::ok(SandboxV2 { sandbox: detail.into(), capabilities })
}

/// Probes are quick, so each answer is fresh.
async fn capabilities(registry: &Registry) -> Map<String, Value> {
    let bins =
        ["bash", "sh", "ps"].map(|name| (name, registry.context().which(name).map(|path| path.display().to_string())));
    let mut all =
        Map::from_iter([("schema".into(), CAPABILITIES_SCHEMA.into()), ("bins".into(), Value::from_iter(bins))]);
    let reports =
        join_all(registry.capabilities.iter().map(|(_, probe)| tokio::time::timeout(PROBE_TIMEOUT, probe()))).await;
    for ((key, _), report) in registry.capabilities.iter().zip(reports) {
        let late = |_| json!({"status": "degraded", "missing": [], "warnings": [format!("no answer within {PROBE_TIMEOUT:?}")]});
        match (all.entry(*key).or_insert(Value::Null), report.unwrap_or_else(late)) {
            (Value::Object(fields), Value::Object(more)) => fields.extend(more),
            (entry, report) => *entry = report,
        }
    }
    all
}

#[derive(Deserialize, JsonSchema)]
struct PackagesQuery {
    /// `python` or `nodejs`.
    lang: String,
}

async fn list_packages(context: Context, language: Language) -> ApiResult<String> {
    Ok(Reply::ok(packages::list(&context, language).await?))
}

async fn list_packages_v2(
    State(context): State<Context>,
    Query(PackagesQuery { lang }): Query<PackagesQuery>,
) -> ApiResult<String> {
    match lang.as_str() {
        "python" => list_packages(context, Language::Python).await,
        "nodejs" => list_packages(context, Language::Nodejs).await,
        _ => Err(ApiError::bad_request(format!("unknown lang {lang:?}: expected python or nodejs"))),
    }
}

#[derive(Deserialize, JsonSchema)]
struct PackagesArguments {
    /// Leave it out for both.
    language: Option<Language>,
}

async fn packages_tool(context: Context, arguments: PackagesArguments) -> ToolResult {
    if let Some(language) = arguments.language {
        return Ok(ToolOutput::text(packages::list(&context, language).await?));
    }
    let (python, node) =
        tokio::join!(packages::list(&context, Language::Python), packages::list(&context, Language::Nodejs));
    let python = python.unwrap_or_else(|error| format!("  ({error})"));
    let node = node.unwrap_or_else(|error| format!("{}\n  ({error})", packages::NODE_HEADING));
    Ok(ToolOutput::text(format!("Python Packages:\n{python}\n\n{node}")))
}

impl From<packages::PackagesError> for ApiError {
    fn from(error: packages::PackagesError) -> Self {
        let hint = "Use an image in which it works, such as sandbox or sandbox-slim.";
        match error {
            packages::PackagesError::Missing(_) => Self::unsupported(error, hint),
            packages::PackagesError::Failed(..) => Self::unavailable(error, hint),
        }
    }
}
