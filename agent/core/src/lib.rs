//! The building blocks that every capability crate of the agent shares.
//!
//! [`Context`] is the handle to the sandbox: its user, directories, settings and activity. [`process`] starts and
//! signals processes, [`privileges`] switches users, and [`helper`] supervises long-running programs such as Chromium.
//! A capability adds its `routes`, MCP `tools` and lifecycle `hooks` to a [`Registry`], and `sandyard_server` serves
//! them behind its authentication. `extract` and `envelope` define how requests are parsed and answered.

pub mod activity;
pub mod assets;
mod caller;
pub mod cgroup;
mod context;
mod envelope;
mod environment;
pub mod extract;
pub mod helper;
pub mod home;
mod hooks;
pub mod jobs;
mod layout;
pub mod lenient;
pub mod notices;
pub mod openapi;
pub mod outbound;
pub mod privileges;
pub mod process;
pub mod proxy;
mod registry;
pub mod routes;
pub mod stream;
pub mod tools;
pub mod users;
pub mod utf8;
mod versions;

pub use activity::ActivityGuard;
pub use caller::{Caller, Origin, Scope, TicketIssuer};
pub use context::{Context, Event, Start, StartCommandEnd};
pub use envelope::{ApiError, ApiResult, Reply};
pub use environment::{TenantEnv, is_private_variable};
pub use extract::{Json, Path, Query, Upgrade};
pub use jobs::{Cause, Job, JobKind};
pub use layout::Layout;
pub use process::Command;
pub use registry::{
    Api, CapabilityProbe, ConnectionInterceptor, ControlHandler, Hook, Registry, STOPPING_HOOKS_TIMEOUT,
};
pub use sandyard_protocol::error_code::ErrorCode;
pub use tools::{Call, Group, NoArguments, ToolError, ToolOutput, ToolResult};
pub use users::{User, UserError};
pub use versions::VersionCache;

/// The version of the agent, which is that of the whole project.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");
