//! The MCP servers of `EXTRA_MCP_SERVERS`, whose tools the agent serves beside its own.

mod config;
mod server;
mod session;

use std::sync::Arc;

use config::ServerConfig;
use parking_lot::Mutex;
use sandyard_core::tools::ToolServer;
use sandyard_core::{Context, Registry};
use server::Server;

const SETTING: &str = "EXTRA_MCP_SERVERS";

pub fn register(registry: &mut Registry) {
    let (context, hub) = (registry.context().clone(), Arc::<Mutex<Hub>>::default());
    let stopping = hub.clone();
    registry.on_shutdown(move || {
        stopping.lock().servers.clear();
        std::future::ready(())
    });
    let (starting, at_start) = (hub.clone(), context.clone());
    // So that the first answer reports a fault in the setting.
    registry.on_setup(move || {
        starting.lock().current(&at_start);
        std::future::ready(())
    });
    registry.tool_servers(move || hub.lock().current(&context));
}

#[derive(Default)]
struct Hub {
    /// The text that `servers` was made from.
    setting: Option<String>,
    servers: Vec<Arc<Server>>,
}

impl Hub {
    /// Follows a change of the setting. A server whose entry is the same keeps running.
    fn current(&mut self, context: &Context) -> Vec<Arc<dyn ToolServer>> {
        let setting = context.env(SETTING);
        if setting != self.setting {
            let servers = read(setting.as_deref(), context).into_iter().map(|config| {
                let kept = self.servers.iter().find(|server| server.config == config).cloned();
                kept.unwrap_or_else(|| Arc::new(Server::new(context, config)))
            });
            *self = Self { setting, servers: servers.collect() };
        }
        self.servers.iter().map(|server| server.clone() as Arc<dyn ToolServer>).collect()
    }
}

/// The entries of the setting. Its faults become a notice for the caller.
fn read(setting: Option<&str>, context: &Context) -> Vec<ServerConfig> {
    let configs = match config::parse(setting.filter(|text| !text.trim().is_empty()).unwrap_or("{}")) {
        Ok(configs) => configs,
        Err(reason) => {
            tracing::warn!("ignoring {SETTING}: {reason}");
            context.notices().add(format!("The servers of {SETTING} are missing, because {reason:.500}."));
            // It stands in for the servers that were meant, so that every call to one of their tools says why.
            return vec![ServerConfig { hidden: true, ..ServerConfig::unusable(SETTING.to_owned(), reason) }];
        }
    };
    let fault = |ServerConfig { name, transport, unknown_fields, .. }: &ServerConfig| match transport {
        Err(reason) => Some(format!("{name} is left out, because {reason}")),
        Ok(_) if unknown_fields.is_empty() => None,
        Ok(_) => Some(format!("{name} has fields that are ignored: {}", unknown_fields.join(", "))),
    };
    let faults: Vec<String> = configs.iter().filter_map(fault).collect();
    if !faults.is_empty() {
        context.notices().add(format!("In {SETTING}, {:.1000}.", faults.join("; ")));
    }
    configs
}
