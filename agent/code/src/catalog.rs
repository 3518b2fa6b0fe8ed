//! What this image can run. It is looked up again for each new interpreter, so that a kernel just installed is found.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::time::Duration;

use sandyard_core::{Context, VersionCache};
use serde::Deserialize;

use crate::CodeError;

pub const PYTHON: &str = "python";
pub const JAVASCRIPT: &str = "javascript";
/// Other versions of Node.js are looked for on `PATH` as `node20` and so on.
const NODE_MAJORS: RangeInclusive<u32> = 16..=40;
const VERSION_TIMEOUT: Duration = Duration::from_secs(20);

/// A `kernel.json`.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct KernelSpec {
    #[serde(skip)]
    pub name: String,
    #[serde(skip)]
    pub directory: PathBuf,
    pub argv: Vec<String>,
    #[serde(default)]
    pub language: String,
    #[serde(default)]
    pub interrupt_mode: Option<String>,
    #[serde(default)]
    pub env: Option<BTreeMap<String, String>>,
}

impl KernelSpec {
    pub fn is_ipython(&self) -> bool {
        self.argv.iter().any(|argument| argument == "ipykernel_launcher" || argument == "ipykernel")
    }

    fn read(context: &Context, directory: &Path) -> Option<Self> {
        let text = std::fs::read_to_string(directory.join("kernel.json")).ok()?;
        let mut spec: Self = serde_json::from_str(text.trim_start_matches('\u{feff}'))
            .inspect_err(|error| tracing::warn!(%error, directory = %directory.display(), "ignoring a kernelspec"))
            .ok()?;
        spec.name = directory.file_name()?.to_str()?.to_lowercase();
        spec.language = spec.language.to_lowercase();
        spec.directory = directory.to_owned();
        let program = spec.argv.first_mut()?;
        *program = program.replace("{resource_dir}", directory.to_str()?);
        let found = if program == "python" || program == "python3" {
            // It means the Python that it was installed for: <prefix>/share/jupyter/kernels/<name>.
            let beside = directory.ancestors().nth(4).and_then(|prefix| context.which(prefix.join("bin/python3")));
            beside.filter(|_| !directory.starts_with(user_data(context))).or_else(|| python(context))
        } else {
            context.which(&program)
        };
        *program = found?.to_str()?.to_owned();
        Some(spec)
    }
}

/// A way to run code.
#[derive(Clone, Debug, PartialEq)]
pub enum Runtime {
    Kernel(KernelSpec),
    PlainPython(PathBuf),
    Node(PathBuf),
}

impl Runtime {
    pub fn name(&self) -> &str {
        match self {
            Self::Kernel(spec) => &spec.name,
            Self::PlainPython(_) => PYTHON,
            Self::Node(_) => "node",
        }
    }

    pub fn language(&self) -> &str {
        match self {
            Self::Kernel(spec) => &spec.language,
            Self::PlainPython(_) => PYTHON,
            Self::Node(_) => JAVASCRIPT,
        }
    }

    pub fn program(&self) -> &Path {
        match self {
            Self::Kernel(spec) => Path::new(&spec.argv[0]),
            Self::PlainPython(program) | Self::Node(program) => program,
        }
    }
}

/// The runtime that a caller asks for.
#[derive(Clone, Copy, Debug)]
pub enum RuntimeRequest<'a> {
    /// A kernel if there is one, else plain Python.
    Python,
    /// A kernel by name or language. An unknown one gives the default, as in AIO Sandbox.
    Kernel(Option<&'a str>),
    /// A kernel for this language, and no other.
    Language(&'static str),
    /// Node.js of a version such as `node22` or `22`. One that is not installed gives the default.
    Node(Option<&'a str>),
}

impl RuntimeRequest<'_> {
    pub fn resolve(self, context: &Context) -> Result<Runtime, CodeError> {
        let missing = |what: &str, remedy| CodeError::Missing { what: what.to_owned(), remedy };
        match self {
            Self::Python => {
                let plain = context.env("AIO_CODE_BACKEND").is_some_and(|backend| backend == "native");
                let kernel = kernels(context).into_iter().find(|spec| spec.language == PYTHON && !plain);
                let runtime = kernel.map(Runtime::Kernel).or_else(|| python(context).map(Runtime::PlainPython));
                runtime.ok_or_else(|| missing("python3", "install Python, or use the sandbox image"))
            }
            Self::Kernel(name) => {
                let (kernels, name) = (kernels(context), name.unwrap_or_default().to_lowercase());
                let named = kernels.iter().find(|spec| spec.name == name);
                let spoken = || kernels.iter().find(|spec| !name.is_empty() && spec.language == name);
                let remedy = "run `pip install ipykernel`, or use /v1/code/execute, which needs none";
                let kernel = named.or_else(spoken).or(kernels.first()).cloned();
                kernel.map(Runtime::Kernel).ok_or_else(|| missing("Jupyter kernel", remedy))
            }
            Self::Language(language) => {
                let kernel = kernels(context).into_iter().find(|spec| spec.language == language.to_lowercase());
                let remedy = "install the language and its Jupyter kernel, or use the sandbox image";
                kernel.map(Runtime::Kernel).ok_or_else(|| missing(&format!("{language} kernel"), remedy))
            }
            Self::Node(version) => {
                let settings = ["NODE_CODE_EXEC_VERSION", "NODE_VERSION"].map(|name| context.env(name));
                let asked = version.filter(|version| !version.is_empty());
                let versions = asked.into_iter().chain(settings.iter().flatten().map(String::as_str));
                let names = versions.map(node_name).chain(["node".to_owned(), "nodejs".to_owned()]);
                let program = names.into_iter().find_map(|name| context.which(name));
                program.map(Runtime::Node).ok_or_else(|| missing("node", "install Node.js, or use the sandbox image"))
            }
        }
    }

    /// Whether a session's runtime satisfies this request, judged without touching the disk.
    pub(crate) fn is_served_by(self, runtime: &Runtime) -> bool {
        match self {
            Self::Python => runtime.language() == PYTHON,
            Self::Kernel(name) => name.is_none_or(|name| name.eq_ignore_ascii_case(runtime.name())),
            Self::Language(language) => language.eq_ignore_ascii_case(runtime.language()),
            Self::Node(_) => matches!(runtime, Runtime::Node(_)),
        }
    }
}

/// `node22` for any of `22`, `node22` and `v22.1.0`.
pub fn node_name(version: &str) -> String {
    let major = version.split(|letter: char| !letter.is_ascii_digit()).find(|digits| !digits.is_empty());
    format!("node{}", major.unwrap_or_default())
}

/// The names of the versions of Node.js that stand beside the default.
pub fn other_nodes(context: &Context) -> Vec<String> {
    NODE_MAJORS.map(|major| format!("node{major}")).filter(|name| context.which(name).is_some()).collect()
}

/// Every kernel whose program exists, the default first.
pub fn kernels(context: &Context) -> Vec<KernelSpec> {
    let mut kernels: Vec<KernelSpec> = Vec::new();
    for data in data_directories(context) {
        for entry in std::fs::read_dir(data.join("kernels")).into_iter().flatten().flatten() {
            let known = kernels.iter().any(|spec| entry.file_name().eq_ignore_ascii_case(&spec.name));
            kernels.extend(if known { None } else { KernelSpec::read(context, &entry.path()) });
        }
    }
    let version = context.env("PYTHON_CODE_EXEC_VERSION").or_else(|| context.env("PYTHON_VERSION")).unwrap_or_default();
    let minor: Vec<&str> = version.trim_start_matches(PYTHON).split('.').take(2).collect();
    let chosen = format!("{PYTHON}{}", minor.join("."));
    kernels.sort_by_cached_key(|spec| {
        let is_chosen = !version.is_empty() && spec.name == chosen;
        (!is_chosen, spec.name != "python3", spec.language != PYTHON, spec.name.clone())
    });
    kernels
}

fn python(context: &Context) -> Option<PathBuf> {
    context.which("python3").or_else(|| context.which(PYTHON))
}

fn user_data(context: &Context) -> PathBuf {
    context.env("JUPYTER_DATA_DIR").map_or_else(|| context.data_home().join("jupyter"), PathBuf::from)
}

/// Jupyter's own search path, which the tenant's variables can change.
fn data_directories(context: &Context) -> Vec<PathBuf> {
    let mut directories: Vec<PathBuf> = context.env("JUPYTER_PATH").iter().flat_map(std::env::split_paths).collect();
    directories.push(user_data(context));
    // A virtual environment's Python is a link, and both of its ends can have kernels.
    let pythons = python(context).into_iter().flat_map(|program| [Some(program.clone()), program.canonicalize().ok()]);
    directories.extend(pythons.flatten().filter_map(|program| Some(program.parent()?.parent()?.join("share/jupyter"))));
    directories.extend(["/usr/local/share/jupyter", "/usr/share/jupyter"].map(PathBuf::from));
    directories
}

struct Versions(VersionCache);

/// The last word of `program --version`, remembered until the program changes.
pub async fn version(context: &Context, program: &Path) -> Option<String> {
    let versions =
        context.shared(|| Versions(VersionCache::new(VERSION_TIMEOUT, |printed| printed.split_whitespace().last())));
    versions.0.get(context, program).await
}
