//! The interpreters and everyday tools that are on the `PATH` now.

use std::path::{Path, PathBuf};
use std::time::Duration;

use futures::future::join_all;
use sandyard_core::{Context, VersionCache};
use schemars::JsonSchema;
use serde::Serialize;

/// Clients use the description as a readiness probe with a limit of 3 s.
const VERSION_TIMEOUT: Duration = Duration::from_secs(2);
const PYTHON_MINORS: std::ops::RangeInclusive<u8> = 8..=16;
const TOOLS: [(&str, &[&str]); 8] = [
    ("editors", &["vim", "nano", "code-server"]),
    ("network", &["curl", "wget", "ssh", "ping", "nc", "telnet", "nmap"]),
    ("search", &["rg", "grep", "find"]),
    ("text", &["jq", "sed", "awk"]),
    ("files", &["tar", "zip", "unzip", "tree", "rsync"]),
    ("development", &["git", "gh", "pip", "uv", "npm", "gcc", "make", "R", "java", "go", "cargo"]),
    ("media", &["ffmpeg", "convert", "yt-dlp"]),
    ("system", &["ps", "htop", "lsof", "tmux"]),
];

#[derive(Serialize, JsonSchema)]
pub struct Runtimes {
    /// The default comes first.
    python: Vec<Interpreter>,
    nodejs: Vec<Interpreter>,
}

#[derive(Serialize, JsonSchema)]
struct Interpreter {
    ver: Option<String>,
    bin: String,
    /// The commands that start it.
    alias: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct ToolCategory {
    category: &'static str,
    tools: Vec<InstalledTool>,
}

#[derive(Serialize, JsonSchema)]
struct InstalledTool {
    name: &'static str,
}

/// What each program printed, kept until its file changes.
struct Versions(VersionCache);

impl Runtimes {
    pub async fn find(context: &Context) -> Self {
        let pythons = ["python3".into(), "python".into()]
            .into_iter()
            .chain(PYTHON_MINORS.map(|minor| format!("python3.{minor}")));
        let nodes = ["node", "nodejs"].map(String::from);
        let (python, nodejs) =
            tokio::join!(interpreters(context, pythons.collect()), interpreters(context, nodes.into()));
        Self { python, nodejs }
    }

    pub fn lines(&self) -> [String; 2] {
        [("Python", &self.python), ("Node.js", &self.nodejs)].map(|(language, interpreters)| {
            let each = interpreters
                .iter()
                .map(|it| format!("{} ({})", it.ver.as_deref().unwrap_or(&it.bin), it.alias.join(", ")));
            let found = each.collect::<Vec<_>>().join("; ");
            format!("{language}: {}", if found.is_empty() { "not installed" } else { &found })
        })
    }
}

async fn interpreters(context: &Context, commands: Vec<String>) -> Vec<Interpreter> {
    let mut found: Vec<(PathBuf, Interpreter)> = Vec::new();
    for command in commands {
        let Some(path) = context.which(&command) else { continue };
        let file = path.canonicalize().unwrap_or_else(|_| path.clone());
        match found.iter_mut().find(|(known, _)| *known == file) {
            Some((_, interpreter)) => interpreter.alias.push(command),
            None => {
                found.push((file, Interpreter { ver: None, bin: path.display().to_string(), alias: vec![command] }))
            }
        }
    }
    let described =
        found.into_iter().map(async |(_, it)| Interpreter { ver: version(context, it.bin.as_ref()).await, ..it });
    join_all(described.collect::<Vec<_>>()).await
}

async fn version(context: &Context, program: &Path) -> Option<String> {
    let versions = context
        .shared(|| Versions(VersionCache::new(VERSION_TIMEOUT, |printed| printed.lines().next().map(str::trim))));
    versions.0.get(context, program).await
}

pub fn tools(context: &Context) -> Vec<ToolCategory> {
    let categories = TOOLS.into_iter().map(|(category, names)| {
        let installed = names.iter().filter(|name| context.which(name).is_some());
        ToolCategory { category, tools: installed.map(|name| InstalledTool { name }).collect() }
    });
    categories.filter(|category| !category.tools.is_empty()).collect()
}

impl ToolCategory {
    pub fn line(&self) -> String {
        format!("Tools, {}: {}", self.category, self.tools.iter().map(|tool| tool.name).collect::<Vec<_>>().join(", "))
    }
}
