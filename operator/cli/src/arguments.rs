//! The command line. Each command's own options stand beside its code.

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::{Args, CommandFactory, FromArgMatches, Parser, Subcommand};
use sandyard_crds::Span;

use crate::commands::{
    copy, create, doctor, env, exec, fork, key, lifecycle, mcp_config, open, settings, shell, show, snapshot,
};

const EXAMPLES: &str = "Examples:
  sandyard create demo --idle-timeout 15m
  sandyard exec demo -- python3 --version
  sandyard cp ./project demo:project
  sandyard open demo desktop
  sandyard fork demo --count 3";

/// Create and use sandboxes: isolated computers for AI agents, on Kubernetes.
#[derive(Parser)]
#[command(name = "sandyard", version, after_help = EXAMPLES)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub access: Access,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Cluster options")]
pub struct Access {
    /// The namespace of the sandboxes [default: the context's]
    #[arg(short, long, global = true)]
    pub namespace: Option<String>,
    /// The kubeconfig context to use
    #[arg(long, global = true)]
    pub context: Option<String>,
    /// The kubeconfig file to use
    #[arg(long, global = true, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The namespace in which Sandyard is installed
    #[arg(long, global = true, value_name = "NAMESPACE", default_value = "sandyard-system")]
    #[arg(env = "SANDYARD_SYSTEM_NAMESPACE")]
    pub system_namespace: String,
    /// Reach the ingress through the API server, without trying its URL first
    #[arg(long, global = true)]
    pub port_forward: bool,
    /// How long to wait for a sandbox to start or stop
    #[arg(long, global = true, value_name = "DURATION", default_value = "5m", value_parser = duration)]
    pub timeout: Duration,
}

#[derive(Subcommand)]
pub enum Command {
    /// Create a sandbox, and wait until it is ready
    Create(Box<create::Options>),
    /// List sandboxes
    #[command(visible_alias = "ls")]
    List(show::ListOptions),
    /// Show one sandbox, or all if none is named
    Get(show::GetOptions),
    /// Delete sandboxes
    #[command(visible_alias = "rm")]
    Delete(lifecycle::DeleteOptions),
    /// Stop sandboxes, keeping their names, keys and files
    Suspend(lifecycle::Options),
    /// Start sandboxes that are suspended, paused or asleep
    Resume(lifecycle::Options),
    /// Change a sandbox's variables, metadata, limits or network
    Set(Box<settings::Options>),
    /// Save a sandbox's files as a snapshot; or list or delete snapshots
    Snapshot(snapshot::Options),
    /// Put a sandbox's files back as they were in a snapshot
    Restore(snapshot::RestoreOptions),
    /// Make new sandboxes with the files and settings of another
    Fork(fork::Options),
    /// Run a command in a sandbox, with its input, output and exit code
    Exec(exec::Options),
    /// Open a terminal in a sandbox
    Shell(shell::Options),
    /// Copy a file or folder into or out of a sandbox
    Cp(copy::Options),
    /// Open a sandbox's desktop, VS Code or JupyterLab in the browser
    Open(open::Options),
    /// Print or replace an API key
    Key(key::Options),
    /// Print the configuration that connects an MCP client
    McpConfig(mcp_config::Options),
    /// Print the environment variables that point E2B's SDKs at the fleet
    Env(env::Options),
    /// Check the installation, and say how to fix any problems
    Doctor(doctor::Options),
    /// Print a completion script for a shell
    #[command(alias = "completions")]
    Completion { shell: clap_complete::Shell },
}

impl Arguments {
    pub fn read() -> Self {
        let program = std::env::args_os().next().unwrap_or_default();
        let is_plugin = Path::new(&program).file_stem().is_some_and(|name| name == "kubectl-sandyard");
        let matches = Self::command().bin_name(if is_plugin { "kubectl sandyard" } else { "sandyard" }).get_matches();
        Self::from_arg_matches(&matches).unwrap_or_else(|error| error.exit())
    }
}

pub fn completions(shell: clap_complete::Shell) -> String {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "sandyard", &mut script);
    String::from_utf8_lossy(&script).into_owned()
}

pub fn duration(text: &str) -> Result<Duration, String> {
    Span(text.to_owned())
        .length()
        .ok()
        .flatten()
        .ok_or_else(|| "expected a duration such as 90s, 1h30m or 7d".to_owned())
}

/// Takes `demo`, or `sandbox/demo` as `-o name` and kubectl print it.
pub fn sandbox_name(text: &str) -> Result<String, String> {
    let kinds = ["sandbox.sandyard.dev/", "sandboxes/", "sandbox/", "sbx/"];
    let name = kinds.iter().find_map(|kind| text.strip_prefix(kind)).unwrap_or(text);
    let is_plain = name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
    if is_plain && (1..=63).contains(&name.len()) && name.trim_matches('-') == name {
        Ok(name.to_owned())
    } else {
        Err("a sandbox's name has up to 63 lower-case letters, digits and inner hyphens".to_owned())
    }
}

/// Takes `before`, or `sandboxsnapshot/before`.
pub fn snapshot_name(text: &str) -> Result<String, String> {
    let kinds = ["sandboxsnapshot.sandyard.dev/", "sandboxsnapshots/", "sandboxsnapshot/", "sbs/"];
    let name = kinds.iter().find_map(|kind| text.strip_prefix(kind)).unwrap_or(text);
    let is_plain = name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.'));
    if is_plain && (1..=253).contains(&name.len()) && name.trim_matches(['-', '.']) == name {
        Ok(name.to_owned())
    } else {
        Err("a snapshot's name has lower-case letters, digits, and inner hyphens and dots".to_owned())
    }
}

/// A duration, or `never`.
pub fn span(text: &str) -> Result<Span, sandyard_crds::DurationError> {
    let span = Span(text.to_owned());
    span.length().map(|_| span)
}

pub fn entry(text: &str) -> Result<(String, String), String> {
    let (name, value) = text.split_once('=').filter(|(name, _)| !name.is_empty()).ok_or("expected NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}

pub fn variable(text: &str) -> Result<(String, String), String> {
    match text.split_once('=') {
        Some((name, value)) => Ok((name.to_owned(), value.to_owned())),
        None => std::env::var(text)
            .map(|value| (text.to_owned(), value))
            .map_err(|_| "expected NAME=VALUE, or the name of a variable that is set here".to_owned()),
    }
}
