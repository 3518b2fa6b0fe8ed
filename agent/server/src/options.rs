//! The command line. Keys have no flag, since every process can read another's arguments.

use std::net::IpAddr;
use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum};
use sandyard_core::openapi::Version;
use sandyard_protocol::pod;
use tracing_subscriber::filter::LevelFilter;

/// Serves a sandbox's shell, files, code, browser and desktop over HTTP and MCP.
///
/// Outside Kubernetes it checks the key in SANDBOX_API_KEY or AIO_API_KEY, and tokens signed for JWT_PUBLIC_KEY.
/// With none of these it makes a key and prints it.
#[derive(Parser)]
#[command(name = "sandyard-agent", version, args_conflicts_with_subcommands = true)]
pub struct Options {
    #[command(subcommand)]
    pub action: Option<Action>,
    #[command(flatten)]
    pub serve: Serve,
}

#[derive(Args)]
pub struct Serve {
    /// The address to listen on [default: all]
    #[arg(long, env = "AIO_HOST")]
    pub host: Option<IpAddr>,
    /// The port to listen on; 0 picks a free one
    #[arg(long, env = "AIO_PORT", default_value_t = pod::API_PORT)]
    pub port: u16,
    /// Let in everyone who can reach the port
    #[arg(long)]
    pub no_auth: bool,
    /// Where sockets and scratch files go [default: the temporary folder]
    #[arg(long, env = "AIO_RUNTIME_DIR")]
    pub runtime_dir: Option<PathBuf>,
    /// off, error, warn, info or debug
    #[arg(long, env = "AIO_RUST_LOG_LEVEL", default_value = "info")]
    pub log_level: LevelFilter,
}

#[derive(Subcommand)]
pub enum Action {
    /// Copy this program to DIRECTORY/sandyard-agent
    Install { directory: PathBuf },
    /// Copy /etc/passwd to FILE and /etc/group beside it, with entries for this user, whose home is $HOME
    WritePasswd { file: PathBuf },
    /// Record this user, with its groups and its home, in FILE
    WriteUser { file: PathBuf },
    /// Do nothing until stopped, which keeps a container's image on its node
    Pause,
    /// Print every MCP tool with its group, as JSON
    PrintTools,
    /// Print every route, those outside the OpenAPI documents included, as JSON
    PrintRoutes,
    /// Print an OpenAPI document
    PrintOpenapi {
        #[arg(default_value = "v1")]
        version: ApiVersion,
    },
}

#[derive(Clone, Copy, ValueEnum)]
pub enum ApiVersion {
    V1,
    V2,
}

impl From<ApiVersion> for Version {
    fn from(version: ApiVersion) -> Self {
        match version {
            ApiVersion::V1 => Self::V1,
            ApiVersion::V2 => Self::V2,
        }
    }
}
