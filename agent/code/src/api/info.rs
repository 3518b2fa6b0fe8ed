//! The routes that say what the image can run, and the entry of `/v1/capabilities`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use sandyard_core::{Api, ApiResult, Context, Reply};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{MAX_V1_TIMEOUT_SECONDS, Shared, State};
use crate::catalog::{self, JAVASCRIPT, PYTHON, Runtime, RuntimeRequest};
use crate::service::{DEFAULT_TIMEOUT_SECONDS, MAX_TIMEOUT_SECONDS};
use crate::sessions::Pool;

const NPM_TIMEOUT: Duration = Duration::from_secs(30);

pub fn register(api: &mut Api<'_, Shared>) {
    api.get("/v1/jupyter/info", jupyter).summary("List the kernels");
    api.get("/v1/nodejs/info", nodejs).summary("Describe Node.js and its packages");
    api.get("/v1/code/info", code_v1).summary("List the languages");
    api.get("/v2/code/info", code_v2).summary("List the languages and limits");
}

struct Installed {
    python: Option<Runtime>,
    node: Option<Runtime>,
    kernels: Vec<catalog::KernelSpec>,
}

impl Installed {
    fn find(context: &Context) -> Self {
        let (python, node) =
            (RuntimeRequest::Python.resolve(context).ok(), RuntimeRequest::Node(None).resolve(context).ok());
        Self { python, node, kernels: catalog::kernels(context) }
    }

    fn runtimes(&self) -> impl Iterator<Item = &Runtime> {
        self.python.iter().chain(&self.node)
    }

    fn kinds(&self, first: Option<&'static str>) -> Vec<&'static str> {
        [first, self.node.as_ref().and(Some("nodejs")), self.kernels.first().and(Some("jupyter"))]
            .into_iter()
            .flatten()
            .collect()
    }
}

fn backend(runtime: &Runtime) -> &'static str {
    if matches!(runtime, Runtime::Kernel(_)) { "kernel" } else { "native" }
}

pub fn capability(context: &Context) -> Value {
    let installed = Installed::find(context);
    let Installed { python, node, kernels } = &installed;
    let can_run = installed.runtimes().next().is_some();
    let python_kernels: Vec<_> = kernels.iter().filter(|spec| spec.language == PYTHON).map(|spec| &spec.name).collect();
    let parts = [("python3", python.is_some()), ("node", node.is_some()), ("ipykernel", !python_kernels.is_empty())];
    json!({
        "status": if can_run || !kernels.is_empty() { "ready" } else { "absent" },
        "kinds": installed.kinds(can_run.then_some("code")),
        "backend": python.as_ref().map(backend),
        "javascript_backend": node.as_ref().map(backend),
        "jupyter_backend": kernels.first().and(Some("kernel")),
        "default_python": python.as_ref().map(|runtime| runtime.program().to_string_lossy()),
        "default_node": node.as_ref().map(|runtime| runtime.program().to_string_lossy()),
        "python_kernels": python_kernels,
        "missing": parts.iter().filter(|(_, present)| !present).map(|(name, _)| name).collect::<Vec<_>>(),
        "warnings": [],
    })
}

#[derive(Serialize, JsonSchema)]
struct JupyterInfo {
    default_kernel: String,
    available_kernels: Vec<String>,
    active_sessions: usize,
    session_timeout_seconds: u64,
    max_sessions: usize,
    description: &'static str,
    kernel_detection: &'static str,
}

async fn jupyter(code: State) -> ApiResult<JupyterInfo> {
    let context = &code.context;
    Ok(Reply::ok(JupyterInfo {
        default_kernel: RuntimeRequest::Kernel(None).resolve(context)?.name().to_owned(),
        available_kernels: catalog::kernels(context).into_iter().map(|spec| spec.name).collect(),
        active_sessions: code.sessions.list(&[Pool::Kernels]).len(),
        session_timeout_seconds: Pool::Kernels.idle_timeout(context).as_secs(),
        max_sessions: Pool::Kernels.max_sessions(context),
        description: "Jupyter kernels, with variables kept in sessions",
        kernel_detection: "kernelspec",
    }))
}

#[derive(Serialize, JsonSchema)]
struct NodeJSInfo {
    node_version: String,
    /// Empty if there is no npm.
    npm_version: String,
    supported_languages: [&'static str; 1],
    description: &'static str,
    /// The workspace, whose packages every cell can `require`.
    runtime_directory: String,
    global_npm_directory: Option<String>,
    runtime_packages: Vec<NodeJSPackage>,
    global_packages: Vec<NodeJSPackage>,
    available_versions: Vec<String>,
    current_version: String,
    /// Set if Node.js is installed but does not run.
    error: Option<String>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize, JsonSchema)]
struct NodeJSPackage {
    name: String,
    version: String,
}

async fn nodejs(code: State) -> ApiResult<NodeJSInfo> {
    let context = &code.context;
    let (node, npm) = (RuntimeRequest::Node(None).resolve(context)?, context.which("npm").unwrap_or_default());
    let (node_version, npm_version, global) =
        tokio::join!(catalog::version(context, node.program()), catalog::version(context, &npm), npm_root(context));
    let error = node_version.is_none().then(|| format!("{} did not give its version", node.program().display()));
    let node_version = node_version.unwrap_or_default();
    let current_version = catalog::node_name(&node_version);
    let mut available_versions = catalog::other_nodes(context);
    available_versions.push(current_version.clone());
    available_versions.sort();
    available_versions.dedup();
    Ok(Reply::ok(NodeJSInfo {
        node_version,
        npm_version: npm_version.unwrap_or_default(),
        supported_languages: [JAVASCRIPT],
        description: "Node.js, as a script or in a session that keeps variables",
        runtime_directory: context.workspace().to_string_lossy().into_owned(),
        runtime_packages: packages(&context.workspace().join("node_modules")),
        global_packages: global.as_deref().map(Path::new).map(packages).unwrap_or_default(),
        global_npm_directory: global,
        available_versions,
        current_version,
        error,
    }))
}

async fn npm_root(context: &Context) -> Option<String> {
    let output = context.command("npm").args(["root", "--global"]).output(NPM_TIMEOUT).await.ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

fn packages(node_modules: &Path) -> Vec<NodeJSPackage> {
    let children = |folder: &Path| -> Vec<PathBuf> {
        std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
    };
    let is_scope = |folder: &Path| folder.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"@"));
    let folders =
        children(node_modules).into_iter().flat_map(|top| if is_scope(&top) { children(&top) } else { vec![top] });
    let read = |folder: PathBuf| serde_json::from_slice(&std::fs::read(folder.join("package.json")).ok()?).ok();
    let mut packages: Vec<NodeJSPackage> = folders.filter_map(read).collect();
    packages.sort();
    packages
}

#[derive(Serialize, JsonSchema)]
struct CodeLanguages {
    languages: Vec<CodeLanguage>,
}

#[derive(Serialize, JsonSchema)]
struct CodeLanguage {
    language: String,
    description: &'static str,
    runtime_version: Option<String>,
    default_timeout: u64,
    max_timeout: u64,
    details: CodeLanguageDetails,
}

#[derive(Serialize, JsonSchema)]
struct CodeLanguageDetails {
    /// `kernel` or `native`.
    backend: &'static str,
    program: String,
}

async fn code_v1(code: State) -> Reply<CodeLanguages> {
    let (installed, mut languages) = (Installed::find(&code.context), Vec::new());
    for runtime in installed.runtimes().collect::<Vec<_>>() {
        languages.push(CodeLanguage {
            language: runtime.language().to_owned(),
            description: match runtime {
                Runtime::Kernel(_) => "Python in a Jupyter kernel, with rich output",
                Runtime::PlainPython(_) => "Python, with text output",
                Runtime::Node(_) => "JavaScript in Node.js",
            },
            runtime_version: catalog::version(&code.context, runtime.program()).await,
            default_timeout: DEFAULT_TIMEOUT_SECONDS,
            max_timeout: MAX_V1_TIMEOUT_SECONDS,
            details: CodeLanguageDetails {
                backend: backend(runtime),
                program: runtime.program().to_string_lossy().into_owned(),
            },
        });
    }
    Reply::ok(CodeLanguages { languages })
}

#[derive(Serialize, JsonSchema)]
struct CodeInfo {
    /// What runs Python: `kernel` or `native`.
    backend: Option<&'static str>,
    kinds: Vec<&'static str>,
    languages: Vec<String>,
    python: CodeRuntime,
    node: CodeRuntime,
    /// Of Python.
    max_sessions: usize,
    default_timeout: u64,
    max_timeout: u64,
    /// Python kernels started ahead.
    prewarmed: usize,
}

#[derive(Serialize, JsonSchema)]
struct CodeRuntime {
    available: bool,
    version: Option<String>,
}

async fn describe(context: &Context, runtime: Option<&Runtime>) -> CodeRuntime {
    match runtime {
        Some(runtime) => CodeRuntime { available: true, version: catalog::version(context, runtime.program()).await },
        None => CodeRuntime { available: false, version: None },
    }
}

async fn code_v2(code: State) -> Reply<CodeInfo> {
    let (context, installed) = (&code.context, Installed::find(&code.context));
    let (python, node) =
        tokio::join!(describe(context, installed.python.as_ref()), describe(context, installed.node.as_ref()));
    Reply::ok(CodeInfo {
        backend: installed.python.as_ref().map(backend),
        kinds: installed.kinds(python.available.then_some(PYTHON)),
        languages: installed.runtimes().map(|runtime| runtime.language().to_owned()).collect(),
        python,
        node,
        max_sessions: Pool::Kernels.max_sessions(context),
        default_timeout: DEFAULT_TIMEOUT_SECONDS,
        max_timeout: MAX_TIMEOUT_SECONDS,
        prewarmed: code.prewarmed.is_held().into(),
    })
}
