//! The agent's process and HTTP server: init, authentication, binding, MCP and OpenAPI.
//!
//! A request goes from the [`listener`] through the [`router`] to the [`gate`], which checks credentials and calls the
//! handler. [`control`] receives the controller's bindings, [`startup`] applies them, and [`shutdown`] drains the
//! server. `process` holds the init process, `mcp` and `preview` serve tools and the user's own ports, and `guards`
//! kills a runaway process before a pod limit kills the whole sandbox.

mod about;
mod agent;
mod catalog;
mod control;
mod documents;
mod drain_body;
mod endpoint;
mod gate;
mod greeting;
mod guards;
mod hooks;
mod listener;
mod lost_state;
mod mcp;
mod metrics;
mod options;
mod preview;
mod process;
mod progress;
mod router;
mod routes;
mod shutdown;
mod startup;
mod tickets;

use std::io::Write;
use std::process::ExitCode;

use clap::Parser;
use sandyard_core::{Context, Layout, Registry};
use serde_json::Value;

use crate::options::{Action, Options};
use crate::routes::Capabilities;

/// The whole program, serving what `capabilities` registers. Call it before any thread is started.
pub fn main(capabilities: Capabilities) -> ExitCode {
    let options = Options::parse();
    let outcome = match options.action {
        None => agent::run(&options.serve, capabilities),
        Some(Action::Install { directory }) => process::install(&directory).map(|()| ExitCode::SUCCESS),
        Some(Action::WritePasswd { file }) => process::write_passwd(&file).map(|()| ExitCode::SUCCESS),
        Some(Action::WriteUser { file }) => process::write_user(&file).map(|()| ExitCode::SUCCESS),
        Some(Action::Pause) => loop {
            std::thread::park();
        },
        Some(Action::PrintTools) => print(capabilities, mcp::all_tools),
        Some(Action::PrintRoutes) => print(capabilities, router::table),
        Some(Action::PrintOpenapi { version }) => {
            print(capabilities, |registry| documents::openapi(registry, version.into()))
        }
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("sandyard-agent: {error:#}");
        process::record_exit_cause(&format!("{error:#}"));
        ExitCode::FAILURE
    })
}

fn print(capabilities: Capabilities, describe: impl Fn(&Registry) -> Value) -> anyhow::Result<ExitCode> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let _inside = runtime.enter();
    let catalog = routes::catalog(&Context::new(Layout::current(), std::env::temp_dir()), capabilities, &[]);
    writeln!(std::io::stdout(), "{:#}", describe(&catalog))?;
    Ok(ExitCode::SUCCESS)
}
