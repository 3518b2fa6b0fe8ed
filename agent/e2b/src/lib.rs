//! The API that E2B's SDKs call inside a sandbox: processes and files as in envd, E2B's daemon, and the code
//! interpreter.
//!
//! The modules are adapters over the process type of `sandyard_core` and the services of `sandyard_files` and
//! `sandyard_code`. `process` and `filesystem` speak the RPC protocol in [`connect`], `transfer` serves `/files`, and
//! [`interpreter`] serves cells and contexts. `account` picks the user that a call runs as. The ingress has already
//! checked E2B's tokens: see `sandyard_protocol::e2b`.

mod account;
pub mod connect;
mod error;
mod filesystem;
pub mod interpreter;
mod process;
mod samples;
mod transfer;

use std::sync::Arc;

use axum::http::StatusCode;
use sandyard_code::Code;
use sandyard_core::Registry;
use sandyard_files::Files;
use sandyard_protocol::e2b::PREFIX;

pub fn register(registry: &mut Registry, files: Files, code: Arc<Code>) {
    registry.api(()).get(&format!("{PREFIX}/health"), || async { StatusCode::NO_CONTENT }).unlisted().passive();
    process::register(registry);
    filesystem::register(registry, files.clone());
    transfer::register(registry, files);
    interpreter::register(registry, code);
    samples::register(registry);
}
