//! One module for each command or family of commands.

pub mod copy;
pub mod create;
pub mod doctor;
pub mod env;
pub mod exec;
pub mod fork;
pub mod key;
pub mod lifecycle;
pub mod mcp_config;
pub mod open;
pub mod settings;
pub mod shell;
pub mod show;
pub mod snapshot;
