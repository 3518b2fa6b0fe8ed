//! What every capability of the agent builds on.
//!
//! Plain modules use [`Context`], [`process`] and [`helper`]. Their adapters add routes and MCP tools to a
//! [`Registry`], which the server then puts behind its credentials check.

pub mod activity;
pub mod assets;
mod caller;
mod context;
mod envelope;
mod environment;
pub mod extract;
pub mod helper;
pub mod lenient;
pub mod openapi;
pub mod outbound;
pub mod process;
pub mod proxy;
mod registry;
pub mod routes;
pub mod stream;
pub mod tools;
pub mod users;
pub mod utf8;
mod versions;

pub use activity::Busy;
pub use caller::{Caller, Origin, Scope, TicketIssuer};
pub use context::{Context, Event, TenantEnv};
pub use envelope::{ApiError, ApiResult, Reply};
pub use environment::is_private_variable;
pub use extract::{Json, Path, Query};
pub use process::Command;
pub use registry::{Api, CapabilityProbe, Hook, Registry, STOPPING_HOOKS_LIMIT};
pub use tools::{Group, NoArguments, ToolError, ToolOutput, ToolResult};
pub use users::{User, UserError};
pub use versions::VersionCache;

/// The version of the agent, which is that of the whole project.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");
