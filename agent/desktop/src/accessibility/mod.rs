//! The accessibility tree: the bus that applications publish it on, and reading and acting on its nodes.
//!
//! `bridge.py` speaks AT-SPI, in a process that lasts for one call, so the agent links no D-Bus client.

pub mod tree;

use std::fs;
use std::io::{Seek, Write};
use std::path::Path;
use std::time::Duration;

use sandyard_core::Context;
use sandyard_core::helper::{Launch, Ready};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tree::{FlatWindow, Node};
use xkeysym::Keysym;

use crate::error::{Error, Result};
use crate::{Desktop, session};

const BRIDGE: &str = include_str!("bridge.py");
/// The system's own Python, which is the one that has the GObject bindings.
const PYTHON: &str = "/usr/bin/python3";
const BINDINGS: &str = "/usr/lib/python3/dist-packages/gi";
const BUS_CONFIGURATION: &str = "/usr/share/defaults/at-spi2/accessibility.conf";
const BUS_DAEMON: &str = "dbus-daemon";
const BUS_SOCKET: &str = "accessibility.sock";
/// How long the bridge may take on top of the time that a walk is given.
const BRIDGE_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Debug)]
pub enum NodeAction {
    Focus,
    /// The named action, or else the node's first.
    Invoke(Option<String>),
    SetValue(String),
}

/// How much of the tree to read.
pub struct Extent {
    pub whole_desktop: bool,
    pub include_offscreen: bool,
    pub max_depth: u32,
    pub max_nodes: u32,
    pub time: Duration,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Answer<T> {
    Ok(T),
    Error(Refusal),
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Refusal {
    NotInstalled,
    Invalid(String),
    Conflict(String),
    Gone(String),
    Unavailable(String),
}

/// The first package that is needed and that the image lacks.
pub fn missing(context: &Context) -> Option<&'static str> {
    let needs = [
        ("dbus", context.which(BUS_DAEMON).is_some()),
        ("at-spi2-core", Path::new(BUS_CONFIGURATION).exists()),
        ("python3-pyatspi", Path::new(BINDINGS).exists()),
    ];
    needs.into_iter().find(|(_, present)| !present).map(|(package, _)| package)
}

pub fn bus_address(context: &Context) -> Result<String> {
    Ok(format!("unix:path={}", session::runtime_file(context, BUS_SOCKET)?.display()))
}

pub fn plan_bus(context: &Context) -> Result<Launch> {
    let (socket, address) = (session::runtime_file(context, BUS_SOCKET)?, bus_address(context)?);
    let _ = fs::remove_file(&socket);
    let mut command = context.command(BUS_DAEMON);
    command.args(["--nofork", "--config-file", BUS_CONFIGURATION, "--address", &address]);
    // For the registry, which the bus starts.
    command.env("AT_SPI_BUS_ADDRESS", &address);
    Ok(Launch::new(command, Ready::Socket(socket)))
}

impl Desktop {
    pub(crate) async fn read_windows(&self, extent: &Extent) -> Result<Vec<FlatWindow>> {
        let mut focused = Value::Null;
        if !extent.whole_desktop {
            let window = self
                .with_client(|client| client.wait_for_window_manager().and_then(|_| client.active_window()))
                .await?;
            let window = window.ok_or_else(|| Error::Unavailable("no window has the focus".into()))?;
            focused = json!({"process_id": window.process_id, "title": window.title});
        }
        let request = json!({
            "do": "read_windows",
            "focused": focused,
            "include_offscreen": extent.include_offscreen,
            "max_depth": extent.max_depth,
            "max_nodes": extent.max_nodes,
            "timeout_ms": extent.time.as_millis(),
        });
        self.call_bridge(request, extent.time).await
    }

    pub(crate) async fn read_node(&self, id: &str) -> Result<Node> {
        self.call_bridge(json!({"do": "describe", "node_id": id}), Duration::ZERO).await
    }

    /// The caller must hold the input lock.
    pub(crate) async fn act_on_node(&self, id: &str, action: NodeAction) -> Result<()> {
        let ask = |request| self.call_bridge::<Option<bool>>(request, Duration::ZERO);
        match action {
            NodeAction::Focus => ask(json!({"do": "focus", "node_id": id})).await.map(drop),
            NodeAction::Invoke(name) => ask(json!({"do": "invoke", "node_id": id, "action": name})).await.map(drop),
            NodeAction::SetValue(value) => {
                if ask(json!({"do": "set_value", "node_id": id, "value": value})).await? == Some(true) {
                    return Ok(());
                }
                self.tap(vec![Keysym::Control_L, Keysym::a]).await?;
                self.tap(vec![Keysym::BackSpace]).await?;
                self.type_text(value, true, Duration::ZERO).await
            }
        }
    }

    async fn call_bridge<T: DeserializeOwned>(&self, request: Value, time: Duration) -> Result<T> {
        let not_installed = |program| Error::NotInstalled { feature: "the accessibility tree", program };
        self.session.ensure().await?;
        missing(&self.context).map_or(Ok(()), |package| Err(not_installed(package)))?;
        self.session.ensure_bus().await?;

        let mut command = self.context.command(PYTHON);
        command.args(["-I", "-c", BRIDGE, &bus_address(&self.context)?]);
        command.stdin(in_memory_file(request.to_string().as_bytes()).map_err(Error::io("pass on the request"))?);
        let output = command.output(BRIDGE_TIMEOUT + time).await;
        let output = output.map_err(|error| Error::Unavailable(format!("the accessibility bridge failed: {error}")))?;
        let answer = serde_json::from_slice(&output.stdout).map_err(|error| {
            let complaints = String::from_utf8_lossy(&output.stderr);
            let cause = complaints.lines().last().map_or_else(|| error.to_string(), str::to_owned);
            Error::Unavailable(format!("the accessibility bridge failed: {cause}"))
        })?;
        match answer {
            Answer::Ok(value) => Ok(value),
            Answer::Error(Refusal::NotInstalled) => Err(not_installed("python3-pyatspi")),
            Answer::Error(Refusal::Invalid(message)) => Err(Error::Invalid(message)),
            Answer::Error(Refusal::Conflict(message)) => Err(Error::Conflict(message)),
            Answer::Error(Refusal::Gone(message)) => Err(Error::UnknownNode(message)),
            Answer::Error(Refusal::Unavailable(message)) => Err(Error::Unavailable(message)),
        }
    }
}

/// A request can hold a password, or more than an argument may.
fn in_memory_file(content: &[u8]) -> std::io::Result<fs::File> {
    let mut file = fs::File::from(rustix::fs::memfd_create("request", rustix::fs::MemfdFlags::CLOEXEC)?);
    file.write_all(content)?;
    file.rewind()?;
    Ok(file)
}
