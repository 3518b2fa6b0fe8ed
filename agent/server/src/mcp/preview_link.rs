//! The tool that gives a person a link to a server in the sandbox.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::num::NonZeroU16;

use sandyard_core::{Caller, ErrorCode, Group, Registry, Scope, ToolError, ToolOutput, ToolResult};
use sandyard_protocol::credentials::TICKET_PARAMETER;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::net::TcpStream;

pub fn register(registry: &mut Registry, own_ports: &[u16]) {
    let description = "Get a link with which the user can open a web server that runs here. It opens only that port, \
                       for up to 12 hours. For yourself, use localhost.";
    registry.api(own_ports.to_vec()).tool_with_caller("preview_link", Group::Core, description, link).read_only();
}

#[derive(Deserialize, JsonSchema)]
struct Arguments {
    #[schemars(with = "u32")]
    port: NonZeroU16,
}

async fn link(own_ports: Vec<u16>, caller: Caller, Arguments { port }: Arguments) -> ToolResult {
    let (port, scope) = (port.get(), Scope::Preview(port.get()));
    if own_ports.contains(&port) {
        return Err(ToolError::new(
            ErrorCode::Forbidden,
            format!("port {port} is the sandbox's own API: start the server on another port"),
        ));
    }
    let loopback = [SocketAddr::from((Ipv4Addr::LOCALHOST, port)), SocketAddr::from((Ipv6Addr::LOCALHOST, port))];
    if TcpStream::connect(&loopback[..]).await.is_err() {
        return Err(ToolError::new(
            ErrorCode::PortClosed,
            format!("nothing listens on port {port} of localhost: start the server first"),
        ));
    }
    let origin = caller.origin();
    // On a host of its own, an app's absolute paths work. Any name under localhost leads to the same agent.
    let local = || {
        let (name, rest) = origin.host.split_at(origin.host.find(':').unwrap_or(origin.host.len()));
        let is_local = matches!(name, "localhost" | "127.0.0.1") && origin.plain_prefix().is_empty();
        is_local.then(|| format!("{}://sandbox.localhost{rest}", origin.scheme()))
    };
    let Some(host_url) = origin.host_url.clone().or_else(local) else {
        return Ok(ToolOutput::text(caller.link(scope, &format!("/proxy/{port}/"))));
    };
    let ticket = caller.ticket(scope).map(|ticket| format!("?{TICKET_PARAMETER}={ticket}")).unwrap_or_default();
    Ok(ToolOutput::text(format!("{}/{ticket}", host_url.replacen("://", &format!("://{port}-"), 1))))
}
