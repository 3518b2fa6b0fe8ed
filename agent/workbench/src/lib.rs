//! What a person opens in a browser: VS Code, JupyterLab, and the sandbox's home page.
//!
//! `application` supervises a web application on a Unix socket, and `vscode` and `jupyterlab` configure one each. `api`
//! proxies to them. They have no password of their own, so the agent's authentication is the only way in. `overview`
//! and `ports` supply the navigation bar that all of the agent's pages share.

mod api;
mod application;
mod jupyterlab;
mod overview;
mod ports;
mod vscode;

pub use api::register;
