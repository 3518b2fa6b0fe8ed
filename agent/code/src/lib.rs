//! Runs code in Jupyter kernels, in Node.js, and in plain Python where there is no kernel.
//!
//! [`catalog`] finds the runtimes in the image, and an `interpreter` is one running process. `sessions` keeps
//! interpreters between calls, and `prewarm` starts one in advance. A cell's output is collected in an [`outcome`] or
//! streamed through a [`feed`]. The service, [`Code`], ties them together, and `api` adapts it to `/v1`, `/v2` and MCP.

mod api;
pub mod catalog;
mod error;
pub mod feed;
mod interpreter;
pub mod outcome;
mod output;
mod prewarm;
mod service;
mod sessions;

pub use api::register;
pub use error::CodeError;
pub use interpreter::{Cell, Launch};
pub use service::Code;
pub use sessions::Lease;
