//! Which of E2B's services a request is for. Its path or host says so: some SDKs send the routing headers to the
//! wrong service.

use http::HeaderName;
use http::request::Parts;
use sandyard_protocol::e2b::{ENVD_PORT, INTERPRETER_PORT, PREFIX};

use crate::address::{HostId, label_under, parse_port, split_port, with_one_slash};
use crate::gateway::Gateway;
use crate::origin::Origin;

pub const SANDBOX_ID: HeaderName = HeaderName::from_static("e2b-sandbox-id");
pub const SANDBOX_PORT: HeaderName = HeaderName::from_static("e2b-sandbox-port");
pub const FILES_PATH: &str = "/files";
pub const HEALTH_PATH: &str = "/health";
const API_LABEL: &str = "api";
/// The first segments of the control plane's paths.
const API_ROOTS: [&str; 8] = ["sandboxes", "v2", "v3", "snapshots", "templates", "secrets", "volumes", "volumecontent"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    Api,
    Envd,
    Interpreter,
    Port(u16),
}

pub struct E2bRoute {
    pub service: Service,
    /// The sandbox that the host name picks.
    pub host_id: Option<String>,
    /// What stands before the service's own path.
    pub base: &'static str,
}

impl E2bRoute {
    pub fn of(gateway: &Gateway, origin: &Origin, request: &Parts) -> Option<Self> {
        gateway.fleet.as_ref()?;
        let label = label_under(split_port(&origin.host).0, &gateway.site.domain);
        if let Some((port, id)) = label.and_then(|label| label.rsplit_once('-')) {
            if HostId::parse(id).is_some() {
                return None;
            } else if let Some(port) = parse_port(port) {
                return Some(Self { service: Service::at(port), host_id: Some(id.to_owned()), base: "" });
            }
        }
        let path = request.uri.path();
        let (service, base) = match path.strip_prefix(PREFIX).filter(|rest| rest.starts_with('/')) {
            Some(rest) => (Service::of(with_one_slash(rest), request), PREFIX),
            // The SDKs drop the prefix from a signed URL.
            None if path == FILES_PATH => (Service::Envd, ""),
            None if label == Some(API_LABEL) && API_ROOTS.contains(&root(path)) => (Service::Api, ""),
            None => return None,
        };
        Some(Self { service, host_id: None, base })
    }

    pub fn path<'a>(&self, request: &'a Parts) -> &'a str {
        let path = request.uri.path();
        if self.base.is_empty() { path } else { with_one_slash(&path[self.base.len()..]) }
    }
}

impl Service {
    fn at(port: u16) -> Self {
        match port {
            ENVD_PORT => Self::Envd,
            INTERPRETER_PORT => Self::Interpreter,
            port => Self::Port(port),
        }
    }

    fn of(path: &str, request: &Parts) -> Self {
        let port = request.headers.get(SANDBOX_PORT).and_then(|port| parse_port(port.to_str().ok()?));
        match (port.map(Self::at), root(path)) {
            (Some(Self::Port(port)), _) => Self::Port(port),
            (_, "execute" | "contexts") => Self::Interpreter,
            (_, "health" | "files" | "envs" | "metrics" | "process.Process" | "filesystem.Filesystem") => Self::Envd,
            _ => Self::Api,
        }
    }

    /// Whether a path is the interpreter's. The agent serves both under one prefix, and their tokens differ.
    pub fn is_interpreters(path: &str) -> bool {
        matches!(root(path), "execute" | "contexts" | "health")
    }
}

fn root(path: &str) -> &str {
    path.split('/').nth(1).unwrap_or_default()
}
