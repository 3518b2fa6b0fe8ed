//! Runs shell commands, on pipes or in persistent terminals.
//!
//! [`commands`] starts a new process for each call, and [`terminals`] keeps shells alive between calls. Both validate
//! requests with `launch`, and keep output in the bounded buffers of `text`. `start_command` runs the Sandbox's
//! `startCommand`. `api` adapts these to routes and MCP tools.

mod api;
pub mod commands;
mod error;
mod launch;
mod output_tail;
mod start_command;
pub mod terminals;
pub mod text;

pub use api::register;
pub use error::Error;
pub use launch::Shell;
