//! The agent's optional features. Each module is independent of the others, and registers its own routes and tools.
//!
//! `hub` proxies extra MCP servers, `skills` loads `SKILL.md` directories, and `hooks` runs the user's commands at
//! start and shutdown. `observe` samples resource usage, and `outbound_proxy` is the HTTP proxy that the browser can
//! use.

mod hooks;
mod hub;
pub mod observe;
pub mod outbound_proxy;
mod skills;

use sandyard_core::Registry;

pub fn register(registry: &mut Registry) {
    hooks::register(registry);
    hub::register(registry);
    observe::register(registry);
    outbound_proxy::register(registry);
    skills::register(registry);
}
